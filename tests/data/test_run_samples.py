"""Format version 1 runs preserve their recorded labels, fingerprint and metrics."""

import json
from dataclasses import replace

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from typer.testing import CliRunner

from shipdet.analysis.prediction_cache import PredictionCache
from shipdet.annotations.predictions import read_prediction_source
from shipdet.annotations.reader import read_dataset
from shipdet.cli import app
from shipdet.data.conversion import convert_dataset
from shipdet.data.run_export import export_predictions, open_run_dataset
from shipdet.data.run_samples import apply_label_rules, load_run_samples
from shipdet.data.splits import compute_fingerprint, compute_image_digest
from shipdet.errors import InputError
from shipdet.geometry.boxes import Detections
from shipdet.metrics.evaluation import evaluate_detections
from shipdet.runs.directory import Run
from shipdet.training import evaluation
from shipdet.utils.files import write_json

# Computed by the release that wrote format version 1, from either variant of `write_dataset`.
VERSION_1_FINGERPRINT = "33fa997a713b8c6c"


def write_dataset(directory, variant):
    """Write a one-image COCO dataset. The `flagged` variant marks the first object difficult and adds a crowd."""
    directory.mkdir()
    Image.new("L", (200, 100)).save(directory / "a.bmp")
    annotations = [{"category_id": 2, "bbox": [100, 40, 80, 50]}, {"category_id": 1, "bbox": [10, 10, 40, 20]}]
    if variant == "flagged":
        annotations[0]["difficult"] = 1
        annotations.append({"category_id": 1, "bbox": [0, 50, 90, 50], "iscrowd": 1})
    document = {
        "images": [{"id": 1, "file_name": "a.bmp"}],
        "categories": [{"id": 1, "name": "tug"}, {"id": 2, "name": "barge"}],
        "annotations": [annotation | {"image_id": 1} for annotation in annotations],
    }
    (directory / "instances_test.json").write_text(json.dumps(document))
    return directory


def create_run(run_directory, data_directory, format_version, data_fingerprint):
    collection = read_dataset(data_directory)
    source = {"_target_": "shipdet.data.sources.read_root", "root": str(data_directory), "advice": ""}
    config = {
        "data": {"source": source},
        "budget": {"max_images": None, "image_size": 64},
        "model": {"oriented": False},
        "decode": {},
    }
    job = {
        "id": "a",
        "job": "b",
        "overrides": [],
        "data": data_fingerprint,
        "class_names": collection.class_names,
        "split": "own",
    }
    splits = {
        "train": {},
        "val": {},
        "test": {sample.name: compute_image_digest(sample) for sample in collection.samples},
    }
    run = Run.create(run_directory, config, job, splits)
    write_json(run_directory / "job.json", run.job | {"format_version": format_version})
    return Run(run_directory)


def test_data_without_ignored_regions_keeps_its_fingerprint(tmp_path):
    assert compute_fingerprint(read_dataset(write_dataset(tmp_path / "data", "plain"))) == VERSION_1_FINGERPRINT


def test_fingerprint_depends_on_ignored_regions_and_flags(tmp_path):
    collection = read_dataset(write_dataset(tmp_path / "data", "plain"))
    changes = [{}, {"is_exhaustive": False}, {"has_angles": False}]
    changes += [{"ignored_boxes": np.array([[x, 50, 10, 10, 0.0]])} for x in (20, 21)]
    variants = [replace(collection, samples=[replace(collection.samples[0], **fields)]) for fields in changes]
    assert len(set(map(compute_fingerprint, variants))) == len(changes)


def test_version_1_run_keeps_its_fingerprint(tmp_path):
    data_directory = write_dataset(tmp_path / "data", "flagged")
    run = create_run(tmp_path / "run", data_directory, 1, VERSION_1_FINGERPRINT)
    collection = read_dataset(data_directory)
    assert compute_fingerprint(collection) != run.job["data"]
    assert compute_fingerprint(apply_label_rules(run, collection)) == run.job["data"]

    (data_directory / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n")  # now only the fingerprint identifies the format
    (sample,) = load_run_samples(run)["test"]
    assert sample.classes.tolist() == [1, 0]


def test_version_1_run_on_pose_labels_opens_and_explains_its_recorded_scores(tmp_path):
    """Version 1 read the line as a polygon, so the run has another fingerprint and other metrics."""
    Image.new("L", (200, 100)).save(tmp_path / "a.bmp")
    (tmp_path / "data.yaml").write_text("kpt_shape: [2, 2]\nnames: [tug]\n")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.4 0.2 0.3 0.5 0.7 0.5\n")
    run = create_run(tmp_path / ".run", tmp_path, 1, "0" * 16)
    (run.directory / "labels").mkdir()
    (run.directory / "labels/a.txt").write_text("0 0.5 0.35 0.4 0.3 0.9\n")
    run.write_result({"test": {"mAP50": 1, "mAP50_95": 1}})
    assert load_run_samples(run)["test"][0].boxes.tolist() == [[100, 50, 80, 20, 0]]
    with pytest.raises(InputError, match="misread YOLO pose labels"):
        PredictionCache().score_images(run)


@pytest.mark.parametrize(("format_version", "expected"), [(1, [0.25, 0.5, 0.25]), (2, [1, 1, 1])])
def test_metrics_depend_on_run_format_version(tmp_path, format_version, expected):
    """One tug is detected in the crowd, and then the labeled one. The difficult barge is missed."""
    run = create_run(tmp_path / "run", write_dataset(tmp_path / "data", "flagged"), format_version, "")
    (sample,) = load_run_samples(run)["test"]
    boxes = np.array([[30, 70, 40, 20, 0], [30, 20, 40, 20, 0]], float)
    detections = Detections(boxes, np.zeros(2, int), np.array([0.9, 0.8]))
    metrics = evaluate_detections([detections], [sample], run.job["class_names"], oriented=False)
    assert [metrics[name] for name in ("precision", "recall", "mAP50")] == expected


@pytest.mark.parametrize("uses_other_data", [False, True])
@pytest.mark.parametrize(("format_version", "label_count", "ignored_count"), [(1, 2, 0), (2, 1, 2)])
def test_evaluation_uses_the_labels_of_the_format_version(
    tmp_path, monkeypatch, uses_other_data, format_version, label_count, ignored_count
):
    def count_labels(config, network, class_names, samples):
        return [], {"labels": len(samples[0].boxes), "ignored": len(samples[0].ignored_boxes)}

    monkeypatch.setattr(evaluation, "load_trained_network", lambda run: None)
    monkeypatch.setattr(evaluation, "predict_samples", count_labels)
    monkeypatch.setattr(evaluation, "write_predictions", lambda directory, *_: directory.mkdir(exist_ok=True))
    run = create_run(tmp_path / "run", write_dataset(tmp_path / "data", "flagged"), format_version, "")
    data = run.config.data if uses_other_data else OmegaConf.create({"root": None})
    assert evaluation.evaluate_run(run, data, "test", tmp_path / "output") == {
        "labels": label_count,
        "ignored": ignored_count,
    }
    assert json.loads((tmp_path / "output/scores.json").read_text())["format_version"] == format_version


@pytest.mark.parametrize("label_format", ["yolo", "coco", "dota"])
def test_exported_predictions_refer_to_the_exported_splits(tmp_path, label_format):
    run = create_run(tmp_path / "run", write_dataset(tmp_path / "data", "flagged"), 2, "")
    (run.directory / "labels").mkdir()
    (run.directory / "labels/a.txt").write_text("1 0.5 0.5 0.4 0.2 0.75\n")
    run.write_result({})
    for name, options in (("splits", []), ("predictions", ["--predictions"])):
        arguments = ["convert", str(run.directory), str(tmp_path / name), "--to", label_format, *options]
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.output
    collection = read_dataset(tmp_path / "splits")
    (sample,) = collection.predefined_splits["test"]
    assert [30, 20, 40, 20, 0] in sample.boxes.round(3).tolist()
    path = tmp_path / "predictions" / ("results.json" if label_format == "coco" else "")
    (detections,) = read_prediction_source(path, [sample], collection.class_names)
    np.testing.assert_allclose(detections.boxes, [[100, 50, 80, 20, 0]], atol=1e-3)
    assert collection.class_names[detections.classes[0]] == "barge"
    assert detections.scores.tolist() == [0.75]


def test_exported_coco_results_are_scored_by_pycocotools(tmp_path):
    run = create_run(tmp_path / "run", write_dataset(tmp_path / "data", "plain"), 2, "")
    (run.directory / "labels").mkdir()
    (run.directory / "labels/a.txt").write_text("0 0.15 0.2 0.2 0.2 0.9\n1 0.7 0.65 0.4 0.5 0.8\n")
    run.write_result({})
    convert_dataset(open_run_dataset(run.directory), tmp_path / "splits", "coco")
    export_predictions(run.directory, tmp_path / "predictions", "coco")
    ground_truth = COCO(str(tmp_path / "splits/annotations/instances_test.json"))
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(tmp_path / "predictions/results.json")), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[0] == pytest.approx(1)
