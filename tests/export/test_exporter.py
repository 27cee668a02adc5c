"""End-to-end tests of ONNX export and of detection with the exported model."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from shipdet import Detector, InputError, pretrained
from shipdet.cli import app
from shipdet.config import PACKAGE_DIRECTORY, compose_config, instantiate_config, is_trusted
from shipdet.export import exporter, onnx_graph, sources
from shipdet.inference.backends import OnnxBackend
from shipdet.runs.directory import Run
from shipdet.runs.training_images import read_training_images


@pytest.fixture(scope="module")
def onnx_path(trained_run, synthetic_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("导出")
    shutil.copytree(trained_run[1].directory, directory / "run")
    shutil.copytree(synthetic_dataset, directory / "moved")
    result = CliRunner().invoke(app, ["export", str(directory / "run"), "--data-root", str(directory / "moved")])
    assert "mAP50_95" in result.output
    return directory / "run/model.onnx"


@pytest.mark.parametrize("options", ["model=yoloseaship", "model=yolo_lfvm model.head.angle=cos_sin"])
def test_onnx_output_matches_network_at_any_batch_and_input_size(options, rng):
    torch.manual_seed(0)
    network = instantiate_config(compose_config(*options.split()).model, classes=3)
    for _ in range(40):  # until the batch norm statistics converge, every image gives the same output
        with torch.no_grad():
            network(torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8))
    session = onnxruntime.InferenceSession(onnx_graph.convert_network(network.eval())[0].SerializeToString())
    for shape in [(1, 32, 160, 3), (3, 224, 96, 3)]:
        image = rng.integers(0, 256, shape, np.uint8)
        with torch.no_grad():
            expected_outputs = onnx_graph.DenseDetector(network)(torch.from_numpy(image))
        for actual, expected in zip(session.run(None, {"images": image}), expected_outputs, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 * float(expected.max()))


def test_detect_reproduces_run_predictions_without_pytorch(onnx_path, trained_run, synthetic_dataset, tmp_path):
    run = trained_run[1]
    image_path = synthetic_dataset / next(iter(run.splits["test"]))
    arguments = [
        "detect",
        image_path,
        "--model",
        onnx_path,
        "--out",
        tmp_path,
        "--format",
        "yolo",
        "--confidence",
        "0.001",
    ]
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "shipdet.cli", *arguments], capture_output=True)
    assert result.returncode == 0
    assert b"onnxruntime" in result.stderr
    assert b" torch" not in result.stderr
    actual, expected = (
        np.loadtxt(directory / f"labels/{image_path.stem}.txt")[:10] for directory in (tmp_path, run.directory)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    detections = Detector(onnx_path, confidence=0.001)(image_path)
    np.testing.assert_allclose(
        detections.boxes[:, :4], pd.read_csv(tmp_path / "boxes.csv")[["cx", "cy", "w", "h"]], atol=0.01
    )


def test_pretrained_model_fine_tunes_offline_and_exports_with_refiner(run_module, synthetic_dataset, tmp_path):
    arguments = [
        "model=keel",
        "data=folder",
        f"data.root={synthetic_dataset}",
        "budget=smoke",
        "logger=csv",
        "hydra.run.dir=out",
    ]
    offline_env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    output = run_module("train", *arguments, cwd=tmp_path, env=offline_env, succeeds=False)
    assert "model.backbone.pretrained=false" in output
    assert "Traceback" not in output
    budget_overrides = ["budget.epochs=12", "budget.batch_size=4", "budget.image_size=320", "budget.validations=1"]
    run_module("train", *arguments, *budget_overrides, "start=overhead", cwd=tmp_path, env=offline_env)
    run = Run.find_finished(tmp_path / "out")
    baseline_metrics, export_metrics = exporter.export_model(
        sources.load_run_source(run), tmp_path / "keel.onnx", weights=True, confidence=0.4
    )
    assert Detector(tmp_path / "keel.onnx").decoder.confidence == 0.4
    assert Detector(tmp_path / "keel.onnx").info.fine_tuned
    assert (tmp_path / "keel.safetensors").stat().st_size < 0.6 * (tmp_path / "keel.onnx").stat().st_size
    assert baseline_metrics["mAP50"] > 0.3
    assert export_metrics == pytest.approx(baseline_metrics, abs=2e-3)
    image_path = synthetic_dataset / next(iter(run.splits["test"]))
    refined, unrefined = (
        Detector(tmp_path / "keel.onnx", 0.001, refine=refine)(image_path) for refine in (True, False)
    )
    np.testing.assert_allclose(
        refined.scores[:5], np.loadtxt(run.directory / f"labels/{image_path.stem}.txt")[:5, -1], atol=0.01
    )
    assert refined.scores[0] != unrefined.scores[0]


def test_onnx_file_has_metadata_and_no_local_paths(onnx_path):
    (metadata_property,) = onnx.load(onnx_path).metadata_props
    fields = json.loads(metadata_property.value)
    assert all(error is None or 0 < error < 1 for error in (fields.pop("length_error"), fields.pop("beam_error")))
    assert fields == {
        "format_version": 2,
        "name": "yolov8n_obb",
        "class_names": ["fishing vessel", "law enforcement vessel", "tug"],
        "oriented": True,
        "image_size": 160,
        "source_size": 512,
        "confidence": 0.25,
        "overlap": 0.5,
        "refiner": False,
        "multiscale": False,
        "fast_refinement": False,
        "round_crops": False,
        "fine_tuned": False,
    }
    assert read_training_images(onnx_path) >= set(Run(onnx_path.parent).splits["train"].values())
    assert str(PACKAGE_DIRECTORY).encode() not in onnx_path.read_bytes()
    with pytest.raises(InputError, match="there already"):
        exporter.export_run(Run(onnx_path.parent), onnx_path)


def test_packaged_weights_export_to_int8_within_the_tolerances(synthetic_dataset, tmp_path):
    weights_path = pretrained.resolve_model_path("overhead", ".safetensors")
    source = sources.load_weights_source(weights_path, synthetic_dataset)
    samples = source.calibration_samples + source.validation_samples
    source = replace(source, calibration_samples=samples[:8], validation_samples=samples)
    baseline_metrics, export_metrics = exporter.export_model(
        source, tmp_path / "int8.onnx", int8=True, half=True, weights=True
    )
    reloaded = sources.load_weights_source(tmp_path / "int8.safetensors", synthetic_dataset)
    assert reloaded.info.fast_refinement
    assert not is_trusted(reloaded.model_config)  # it came from the file
    assert reloaded.model_config == source.model_config
    assert baseline_metrics["mAP50"] > 0.5
    assert export_metrics["mAP50"] >= baseline_metrics["mAP50"] - 0.01
    assert export_metrics["mAP50_95"] >= baseline_metrics["mAP50_95"] - 0.01
    float32_bytes = 4 * sum(parameter.numel() for parameter in source.network.parameters())
    assert (tmp_path / "int8.onnx").stat().st_size < float32_bytes / 3
    # The documented inputs run both networks in one call.
    inputs = {"images": np.zeros((2, 64, 96, 3), np.uint8), "crops": np.zeros((3, 64, 160, 3), np.uint8)}
    outputs = OnnxBackend(tmp_path / "int8.onnx").session.run(["boxes", "scores", "corrections"], inputs)
    assert [output.shape for output in outputs] == [(2, 96, 5), (2, 96, 1), (3, 6)]


def test_half_precision_storage_halves_the_file(onnx_path, tmp_path, rng):
    model = onnx.load(onnx_path)
    exporter.convert_weights_to_float16(model)
    onnx.save(model, tmp_path / "half.onnx")
    assert (tmp_path / "half.onnx").stat().st_size < 0.55 * onnx_path.stat().st_size
    images = rng.integers(0, 256, (1, 64, 64, 3), np.uint8)
    actual, expected = (OnnxBackend(path).predict_batch(images)[1] for path in (tmp_path / "half.onnx", onnx_path))
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_export_rejects_accuracy_regression(onnx_path, trained_run, tmp_path, monkeypatch):
    def load_zeroed_graph(_):
        graph = onnx.load(onnx_path)
        largest_tensor = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
        for tensor in graph.graph.initializer:
            if len(tensor.dims) == len(largest_tensor.dims):
                tensor.raw_data = bytes(len(tensor.raw_data))
        return [graph]

    monkeypatch.setattr(exporter, "convert_network", load_zeroed_graph)
    with pytest.raises(InputError, match="loses more than one point: mAP50 goes from"):
        exporter.export_run(trained_run[1], tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("export_metrics", "expected_names"),
    [
        ({"mAP50": 0.795, "length_error": 0.055, "angle_error": 2.9}, []),
        ({"mAP50": 0.9, "length_error": 0.01, "angle_error": 0.5}, []),
        ({"mAP50": 0.78, "length_error": 0.05, "angle_error": 3.1}, ["mAP50", "angle_error"]),
        ({"mAP50": 0.8, "length_error": 0.061, "angle_error": 2.0}, ["length_error"]),
        ({"mAP50": 0.8}, ["length_error", "angle_error"]),
    ],
)
def test_regressions_are_reported_only_beyond_tolerance(export_metrics, expected_names):
    baseline_metrics = {"mAP50": 0.8, "length_error": 0.05, "angle_error": 2.0}
    assert [
        line.split()[0] for line in exporter.find_metric_regressions(baseline_metrics, export_metrics)
    ] == expected_names
