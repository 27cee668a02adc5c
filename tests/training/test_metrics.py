import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shipdet.annotations.formats.yolo import format_labels
from shipdet.annotations.samples import Sample
from shipdet.geometry.boxes import Detections, to_xyxy
from shipdet.training.metrics import DetectionMetric

CLASS_NAMES = ["a", "b", "c", "never labeled"]
IMAGE_SIZE = (400, 300)
REFERENCE_SCORER = Path(__file__).parents[2] / "benchmarks" / "reference_scorer.py"


def compute_metrics(images, oriented, class_names=CLASS_NAMES):
    metric = DetectionMetric(class_names, oriented)
    for detections, boxes, classes in images:
        metric.update(detections, Sample("a", None, IMAGE_SIZE, boxes, classes))
    return {name: value.item() for name, value in metric.compute().items()}


@pytest.fixture
def make_noisy_predictions(rng, random_boxes):
    """A factory of images with jittered, duplicate, misclassified and false detections, or no labels or detections."""

    def make_images(oriented):
        images = []
        for _ in range(40):
            boxes = random_boxes(rng.integers(8), 150, oriented)
            classes = rng.integers(3, size=len(boxes))
            label_indices = np.repeat(np.arange(len(boxes)), rng.integers(3, size=len(boxes)))
            jittered_boxes = boxes[label_indices] + rng.normal(0, 1, (len(label_indices), 5)).clip(-2, 2) * [
                1,
                1,
                1.5,
                1.5,
                0.05 * oriented,
            ]
            predicted_boxes = np.vstack(
                [jittered_boxes, random_boxes(false_positive_count := rng.integers(3), 150, oriented)]
            )
            predicted_classes = np.append(classes[label_indices], rng.integers(4, size=false_positive_count))
            predicted_classes[rng.random(len(predicted_boxes)) < 0.1] = 0
            images.append(
                (Detections(predicted_boxes, predicted_classes, rng.random(len(predicted_boxes))), boxes, classes)
            )
        return images

    return make_images


def test_metrics_match_hand_computed_values():
    target_boxes = np.array([[50, 50, 100, 20, 0.3], [200, 50, 100, 20, 0], [200, 150, 100, 20, 0]])
    predicted_boxes = np.array(
        [[50, 50, 110, 20, 0.3], [0, 200, 10, 10, 0], [200, 50, 100, 25, 0], [200, 150, 100, 20, 0]]
    )
    detections = Detections(predicted_boxes, np.zeros(4, int), np.array([0.9, 0.8, 0.25, 0.2]))
    metrics = compute_metrics([(detections, target_boxes, np.zeros(3, int))], oriented=True)
    assert (metrics["precision"], metrics["recall"]) == pytest.approx((2 / 3, 2 / 3))
    assert metrics["mAP50"] == metrics["AP50/a"] == pytest.approx((34 + 67 * 0.75) / 101)
    assert (metrics["length_error"], metrics["beam_error"]) == pytest.approx((0.05, 0.125))


def test_axis_aligned_size_errors_are_relative_to_oriented_label():
    """The axis-aligned bounding box of a 100×20 box at 45° is a square with side 120/√2."""
    metric, side_px = DetectionMetric(["a"], oriented=False, has_oriented_labels=True), 120 / np.sqrt(2)
    detections = Detections(np.array([[0, 0, side_px, side_px, 0]]), np.zeros(1, int), np.ones(1))
    metric.update(detections, Sample("a", None, IMAGE_SIZE, np.array([[0, 0, 100, 20, np.pi / 4]]), np.zeros(1, int)))
    metrics = [metric.compute()[name].item() for name in ("mAP50_95", "length_error", "beam_error")]
    assert metrics == pytest.approx([1, 1 - side_px / 100, side_px / 20 - 1])


def test_box_rotated_15_degrees_does_not_match():
    rotated_detections = Detections(np.array([[0, 0, 120, 20, np.radians(15)]]), np.zeros(1, int), np.ones(1))
    metrics = compute_metrics([(rotated_detections, np.array([[0, 0, 120, 20, 0.0]]), np.zeros(1, int))], oriented=True)
    assert metrics["mAP50"] == 0
    assert "length_error" not in metrics


@pytest.mark.parametrize("oriented", [True, False])
def test_metrics_match_reference_scorer(make_noisy_predictions, tmp_path, oriented):
    images = make_noisy_predictions(oriented)
    for directory_name in ("labels", "predictions", "images"):
        (tmp_path / directory_name).mkdir()
    for index, (detections, boxes, classes) in enumerate(images):
        (tmp_path / f"labels/{index}.txt").write_text(format_labels(boxes, classes, IMAGE_SIZE, oriented))
        text = format_labels(detections.boxes, detections.classes, IMAGE_SIZE, oriented, detections.scores)
        (tmp_path / f"predictions/{index}.txt").write_text(text)
        Image.new("L", IMAGE_SIZE).save(tmp_path / f"images/{index}.png")
    command = [sys.executable, REFERENCE_SCORER, "labels", "predictions", *["--images", "images"] * oriented]
    expected = json.loads(subprocess.check_output(command, cwd=tmp_path))
    expected.pop("measured", None)
    metrics = compute_metrics(images, oriented)
    assert 0.1 < expected["mAP50_95"] < expected["mAP50"] < 0.9
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_metrics_match_pycocotools_on_axis_aligned_boxes(make_noisy_predictions):
    images = make_noisy_predictions(oriented=False)

    def to_coco_annotations(image_id, boxes, classes):
        coco_boxes = np.hstack([to_xyxy(boxes)[:, :2], boxes[:, 2:4]]).tolist()
        return [
            {"image_id": image_id, "category_id": int(label), "bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0}
            for bbox, label in zip(coco_boxes, classes, strict=True)
        ]

    labels = [
        annotation
        for index, (_, boxes, classes) in enumerate(images)
        for annotation in to_coco_annotations(index, boxes, classes)
    ]
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(images))],
        "categories": [{"id": index} for index in range(len(CLASS_NAMES))],
        "annotations": [annotation | {"id": annotation_id} for annotation_id, annotation in enumerate(labels, 1)],
    }
    ground_truth.createIndex()
    results = [
        annotation | {"score": confidence}
        for index, (detections, _, _) in enumerate(images)
        for annotation, confidence in zip(
            to_coco_annotations(index, detections.boxes, detections.classes), detections.scores, strict=True
        )
    ]
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    metrics = compute_metrics(images, oriented=False)
    assert [metrics[name] for name in ("mAP50_95", "mAP50", "mAP75")] == pytest.approx(evaluator.stats[:3], abs=1e-6)
