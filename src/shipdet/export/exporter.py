"""Export of a trained network to an ONNX file, which is kept only if its accuracy matches the checkpoint's."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch

from shipdet.annotations.samples import Sample, sample_evenly
from shipdet.errors import InputError, wrap_write_errors
from shipdet.export.onnx_graph import DenseDetector, convert_network, merge_models
from shipdet.export.quantization import convert_weights_to_float16, quantize_int8
from shipdet.export.sources import MODEL_CONFIG_KEY, ExportSource, format_model_config, load_run_source
from shipdet.geometry.boxes import Array, convert_box_type
from shipdet.inference.backends import METADATA_KEY, InferenceBackend, ModelInfo, OnnxBackend
from shipdet.inference.detector import Detector
from shipdet.inference.letterbox import letterbox_image
from shipdet.inference.refinement import extract_box_crops
from shipdet.io.images import read_image
from shipdet.models.detector import DetectorNetwork
from shipdet.runs.directory import Run
from shipdet.runs.training_images import write_training_images
from shipdet.training.fine_tuning import save_weights
from shipdet.training.metrics import DetectionMetric
from shipdet.utils.files import check_paths_absent, write_atomically
from shipdet.utils.logging import track_progress

CALIBRATION_IMAGE_COUNT = 64
CALIBRATION_CROPS_PER_IMAGE = 8
CALIBRATION_CROPS_PER_BATCH = 16
MAX_VALIDATION_IMAGES = 500
AP_CONFIDENCE = 0.001  # the minimum score that counts towards average precision
# The largest accepted change of each metric, signed in the direction of worse: AP, relative error, and degrees.
METRIC_TOLERANCES = {"mAP50": -0.01, "mAP50_95": -0.01, "length_error": 0.01, "angle_error": 1.0}

Metrics = dict[str, float]


class TorchBackend:
    """An `InferenceBackend` that runs a PyTorch network on the CPU."""

    def __init__(self, network: DetectorNetwork, info: ModelInfo) -> None:
        self.detector = DenseDetector(network).eval()
        self.info = info

    @torch.no_grad()
    def predict_batch(self, images: Array) -> tuple[Array, Array]:
        boxes, scores = self.detector(torch.from_numpy(images))
        return boxes.numpy(), scores.numpy()

    def refine_crops(self, crops: Array) -> Array:
        assert self.detector.network.refiner
        return self.detector.network.refiner.predict_numpy(crops)


def export_run(run: Run, output_path: Path, int8: bool = False) -> tuple[Metrics, Metrics]:
    """Apply `export_model` to a finished `run`."""
    return export_model(load_run_source(run), output_path, int8)


def export_model(
    source: ExportSource,
    output_path: Path,
    int8: bool = False,
    half: bool = False,
    weights: bool = False,
    confidence: float | None = None,
) -> tuple[Metrics, Metrics]:
    """Export `source` to ONNX, and return the validation metrics of the checkpoint and of the exported model.

    Args:
        source: The network and its data.
        output_path: The path of the ONNX file, which must not exist.
        int8: Whether to quantize the detector and the refiner to 8 bits, and to set `ModelInfo.fast_refinement`.
        half: Whether to store large float weights as float16.
        weights: Whether to also write a `.safetensors` file next to `output_path`.
        confidence: The minimum score that the exported model reports by default. Defaults to that of `source`.

    Raises:
        InputError: If a metric degrades by more than its entry in METRIC_TOLERANCES.
    """
    weights_path = output_path.with_suffix(".safetensors")
    check_paths_absent(output_path, *([weights_path] if weights else []))
    info = source.info if confidence is None else replace(source.info, confidence=confidence)
    # A float export reproduces its run's predictions.
    info = replace(info, fast_refinement=int8 and info.refiner, round_crops=source.network.round_crops and not int8)
    models = convert_network(source.network)
    if int8:
        calibration_batches = load_calibration_batches(source.calibration_samples, info)
        models = [quantize_int8(model, calibration_batches[model.graph.input[0].name]) for model in models]
    if half:
        for model in models:
            convert_weights_to_float16(model)
    model = merge_models(models)
    if weights:
        onnx.helper.set_model_props(model, {MODEL_CONFIG_KEY: format_model_config(source.model_config)})

    with wrap_write_errors(output_path), write_atomically(output_path) as temporary_path:
        write_onnx_model(model, info, temporary_path)
        samples = sample_evenly(source.validation_samples, MAX_VALIDATION_IMAGES)
        baseline_metrics = evaluate_backend(TorchBackend(source.network, info), samples)
        export_metrics = evaluate_backend(OnnxBackend(temporary_path, device="cpu"), samples)
        if regressions := find_metric_regressions(baseline_metrics, export_metrics):
            hint = "Export it without --int8 and --half." if int8 or half else ""
            raise InputError(f"Refused: the export loses more than one point: {'; '.join(regressions)}.", hint=hint)
        info = update_size_errors(info, export_metrics)
        write_onnx_model(model, info, temporary_path)
        if weights:
            save_weights(source.network, info.class_names, weights_path)
        if source.training_digests:
            write_training_images(output_path, source.training_digests)
    return baseline_metrics, export_metrics


def update_size_errors(info: ModelInfo, metrics: Metrics) -> ModelInfo:
    """Return `info` with the size errors in `metrics`, where they exceed its own.

    A fine-tuned model's validation labels are often boxes of its start model, which understate its errors.
    """
    return replace(
        info,
        length_error=max(filter(None, [info.length_error, metrics.get("length_error")]), default=None),
        beam_error=max(filter(None, [info.beam_error, metrics.get("beam_error")]), default=None),
    )


def load_calibration_batches(samples: list[Sample], info: ModelInfo) -> dict[str, list[Array]]:
    """Return the input batches, by input name, from evenly spaced `samples` that have labels."""
    labeled_samples = [sample for sample in samples if len(sample.boxes)]
    if not labeled_samples:
        raise InputError("--int8 requires labeled training images, to calibrate the quantization")
    image_batches = []
    crops: list[Array] = []
    for sample in sample_evenly(labeled_samples, CALIBRATION_IMAGE_COUNT):
        image = read_image(sample.image)
        boxes = convert_box_type(sample.boxes[:CALIBRATION_CROPS_PER_IMAGE], info.oriented)
        image_batches.append(letterbox_image(image, info.image_size)[None])
        crops.extend(extract_box_crops(image, boxes))
    batch_count = math.ceil(len(crops) / CALIBRATION_CROPS_PER_BATCH)
    return {"images": image_batches, "crops": [np.stack(crops[start::batch_count]) for start in range(batch_count)]}


def write_onnx_model(model: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    """Write `model` to `path`, with `info` in its metadata."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {METADATA_KEY: info.to_json()})
    path.write_bytes(model.SerializeToString())


def evaluate_backend(backend: InferenceBackend, samples: list[Sample]) -> Metrics:
    """Return the metrics of `backend` on `samples`, without tiling, as in validation."""
    detector = Detector(backend, AP_CONFIDENCE, tile=False)
    metric = DetectionMetric(detector.class_names, backend.info.oriented)
    for sample in track_progress(samples, "Checking", len(samples)):
        metric.update(detector(sample.image), sample)
    return {
        name: float(value) for name, value in metric.compute().items() if name in (*METRIC_TOLERANCES, "beam_error")
    }


def find_metric_regressions(baseline_metrics: Metrics, export_metrics: Metrics) -> list[str]:
    """Describe each metric that degrades by more than its tolerance.

    A metric that is missing from `export_metrics` counts as degraded. Size errors are missing if no ship was detected.
    """
    return [
        f"{name} goes from {value:.3f} to {export_metrics.get(name, float('nan')):.3f}"
        for name, value in baseline_metrics.items()
        if name in METRIC_TOLERANCES
        and not (export_metrics.get(name, float("nan")) - value) / METRIC_TOLERANCES[name] <= 1
    ]
