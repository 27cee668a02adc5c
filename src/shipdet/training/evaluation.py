"""Evaluation of a finished run or an exported model, on a run's recorded dataset or on another one."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import albumentations
import numpy as np
from omegaconf import DictConfig, OmegaConf

from shipdet import pretrained
from shipdet.annotations.samples import SPLITS, Sample, SampleCollection, contains_oriented_boxes
from shipdet.config import instantiate_config, set_trusted
from shipdet.data.holdout import exclude_prelabels, find_training_images
from shipdet.data.run_samples import apply_label_rules, load_run_samples, remap_to_model_classes
from shipdet.data.tiling import select_tile_size
from shipdet.errors import InputError, wrap_write_errors
from shipdet.geometry.boxes import Detections, canonicalize_boxes, concatenate_detections
from shipdet.inference.backends import OnnxBackend
from shipdet.inference.detector import Detector
from shipdet.inference.postprocessing import Decoder
from shipdet.io.images import read_image
from shipdet.runs.directory import FORMAT_VERSION, Run
from shipdet.runs.training_images import list_run_training_images, read_training_images
from shipdet.training.builders import load_trained_network, predict_samples
from shipdet.training.callbacks.prediction_writer import write_predictions
from shipdet.training.metrics import DetectionMetric
from shipdet.utils.files import write_atomically, write_json
from shipdet.utils.logging import track_progress

logger = logging.getLogger(__name__)

Predictions = list[tuple[Sample, Detections]]


@dataclass(frozen=True)
class InferenceSettings:
    """Changes to a model's stored inference settings."""

    image_size: int | None = None  # the long side of the network's input, in pixels
    decode: dict[str, Any] = field(default_factory=dict)  # arguments of `Decoder`
    tta: bool = False  # test-time augmentation: merge the detections in each image and in its mirror image
    tile_size: int | str | None = "auto"  # in pixels; "auto" tiles scenes that need it, and None resizes whole images


DEFAULT_SETTINGS = InferenceSettings()


def evaluate_run(
    run: Run, data: DictConfig, split: str, output_directory: Path, settings: InferenceSettings = DEFAULT_SETTINGS
) -> dict[str, float]:
    """Evaluate `run`, write the metrics and predictions, and return the metrics.

    Args:
        run: A finished run.
        data: A complete `data=` config group, to evaluate on another dataset. Otherwise it has only `root`, the
            location of the run's recorded dataset.
        split: `train`, `val`, `test` or `all`.
        output_directory: The directory to create.
        settings: Changes to the run's inference settings.
    """
    config = run.config
    class_names = run.job["class_names"]
    config.budget.image_size = settings.image_size or config.budget.image_size
    config.decode.merge_with(settings.decode)
    if "source" in data:
        collection = _read_external_dataset(config, data)
        if run.job["format_version"] == 1 and any(len(sample.ignored_boxes) for sample in collection.samples):
            logger.info("This run has format version 1, so difficult objects are labels and crowds are background.")
        collection = apply_label_rules(run, collection)
        samples = _select_samples(collection, split, list_run_training_images(run))
        samples = remap_to_model_classes(samples, collection.class_names, class_names)
    else:
        if data.root is not None:
            config.data.root = data.root
            config.data.source.root = data.root
        splits = load_run_samples(run, data.root, SPLITS if split == "all" else (split,))
        samples = [sample for split_samples in splits.values() for sample in split_samples]
    _check_labeled(samples)
    if settings.tile_size != "auto":
        config.tile_size = settings.tile_size
    elif "source" in data and not config.get("tile_size"):
        config.tile_size = select_tile_size(samples, config.budget.image_size)
    if config.get("tile_size"):
        logger.info("Large scenes are scored whole, from tiles of %d px.", config.tile_size)

    network = load_trained_network(run)
    predictions, metrics = predict_samples(config, network, class_names, samples)
    if settings.tta:
        mirrored, _ = predict_samples(config, network, class_names, samples, [albumentations.HorizontalFlip(p=1)])
        predictions = merge_mirrored_predictions(predictions, mirrored, instantiate_config(config.decode))
        metrics = _compute_metrics(predictions, class_names, network.oriented)
    metadata = {"format_version": run.job["format_version"], "split": split, "tta": settings.tta}
    _write_evaluation(output_directory, config, metadata | {"scores": metrics}, predictions, class_names)
    return metrics


def evaluate_detector(
    model: str, data: DictConfig, split: str, output_directory: Path, settings: InferenceSettings = DEFAULT_SETTINGS
) -> dict[str, float]:
    """Like `evaluate_run`, for a pretrained model's name or an ONNX file. It runs as in `shipdet detect`."""
    model_path = pretrained.resolve_model_path(model, ".onnx")
    backend = OnnxBackend(model_path)
    backend.info = replace(backend.info, image_size=settings.image_size or backend.info.image_size)
    info = backend.info
    detector = Detector(backend, tile=settings.tile_size is not None)
    detector.decoder = replace(Decoder(info.oriented, overlap=info.overlap), **settings.decode)
    decode = {"confidence": detector.decoder.confidence, "overlap": detector.decoder.overlap} | settings.decode
    config = DictConfig(
        {"model": {"oriented": info.oriented}, "budget": {"image_size": info.image_size}, "decode": decode}
    )
    config.tile_size = settings.tile_size
    collection = _read_external_dataset(config, data)
    samples = _select_samples(collection, split, read_training_images(model_path))
    if len(info.class_names) == 1:  # a model with one class detects every kind of vessel
        samples = [replace(sample, classes=np.zeros_like(sample.classes), ignored_classes=None) for sample in samples]
    else:
        samples = remap_to_model_classes(samples, collection.class_names, info.class_names)
    _check_labeled(samples)

    def predict_transformed(transform: Callable[[np.ndarray], np.ndarray]) -> Predictions:
        predictions = []
        for sample in track_progress(samples, "Detecting", len(samples)):
            result = detector(np.ascontiguousarray(transform(read_image(sample.image))))
            predictions.append((sample, Detections(result.boxes, result.classes, result.scores)))
        return predictions

    predictions = predict_transformed(np.asarray)
    if settings.tta:
        predictions = merge_mirrored_predictions(predictions, predict_transformed(np.fliplr), detector.decoder)
    metrics = _compute_metrics(predictions, info.class_names, info.oriented)
    metadata = {"format_version": FORMAT_VERSION, "detector": model, "split": split, "tta": settings.tta}
    _write_evaluation(output_directory, config, metadata | {"scores": metrics}, predictions, info.class_names)
    return metrics


def merge_mirrored_predictions(predictions: Predictions, mirrored: Predictions, decoder: Decoder) -> Predictions:
    """Add to `predictions` the detections in the same images flipped left to right, and suppress the duplicates."""
    merged = []
    for (sample, detections), (_, mirrored_detections) in zip(predictions, mirrored, strict=True):
        boxes = mirrored_detections.boxes * (-1, 1, 1, 1, -1) + (sample.size[0], 0, 0, 0, 0)
        boxes = canonicalize_boxes(boxes) if decoder.oriented else boxes
        candidates = concatenate_detections([detections, replace(mirrored_detections, boxes=boxes)])
        merged.append((sample, decoder.apply_nms(candidates, sample.size)))
    return merged


def _read_external_dataset(config: DictConfig, data: DictConfig) -> SampleCollection:
    """Put the command's `data` group in `config`, against which its interpolations resolve, and read all of it."""
    config.data = data
    config.budget.max_images = None
    set_trusted(config.data, True)
    return instantiate_config(config.data.source)


def _select_samples(collection: SampleCollection, split: str, training_digests: Collection[str]) -> list[Sample]:
    """Return the samples of `split`, or all samples if `collection` has no predefined splits.

    Unedited pre-labels are excluded unless `split="all"`, and for `split="test"` also the `training_digests`' images.
    """
    predefined_splits = collection.predefined_splits
    samples = collection.samples
    if predefined_splits and split != "all":
        samples = predefined_splits.get(split) or predefined_splits.get("val" if split == "test" else split, [])
    if split != "all":
        samples = exclude_prelabels(samples)
    if split == "test" and (training_samples := find_training_images(samples, training_digests)):
        samples = [sample for sample in samples if sample not in training_samples]
        logger.info("Excluded %d images that this model was trained or validated on.", len(training_samples))
    if not samples:
        raise InputError(f"split={split} leaves no images to score.", hint="To score every image, use split=all.")
    return samples


def _check_labeled(samples: list[Sample]) -> None:
    if not any(len(sample.boxes) for sample in samples):
        raise InputError("None of the images to be scored shows a ship")


def _compute_metrics(predictions: Predictions, class_names: list[str], oriented: bool) -> dict[str, float]:
    metric = DetectionMetric(class_names, oriented, contains_oriented_boxes([sample for sample, _ in predictions]))
    for sample, detections in predictions:
        metric.update(detections, sample)
    return {name: float(value) for name, value in metric.compute().items()}


def _write_evaluation(
    directory: Path, config: DictConfig, record: dict[str, Any], predictions: Predictions, class_names: list[str]
) -> None:
    """Create `directory` atomically, with `predictions`, and `record` and the settings of `config` in `scores.json`."""
    settings = {
        "data": OmegaConf.to_container(config.data, resolve=True),
        "images": len(predictions),
        "image_size": config.budget.image_size,
        "tile_size": config.get("tile_size"),
        "decode": {key: value for key, value in config.decode.items() if key != "_target_"},
    }
    with wrap_write_errors(directory), write_atomically(directory) as temporary_directory:
        write_predictions(temporary_directory, predictions, class_names, config.model.oriented)
        write_json(temporary_directory / "scores.json", settings | record)
