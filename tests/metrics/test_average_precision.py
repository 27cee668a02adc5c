from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import Polygon

from shipdet.annotations.samples import Sample
from shipdet.geometry.boxes import Detections, to_corners, to_xyxy
from shipdet.geometry.iou import compute_ioa_matrix
from shipdet.metrics.error_analysis import ScoredImage, compute_range_metrics
from shipdet.metrics.evaluation import evaluate_detections
from shipdet.metrics.matching import (
    FALSE_POSITIVE,
    IGNORED,
    TRUE_POSITIVE,
    match_detections,
)

CLASS_NAMES = ["tug", "barge"]


def make_sample(boxes, **fields):
    return Sample("a.jpg", None, (400, 300), np.reshape(boxes, (-1, 5)), np.zeros(len(boxes), int), **fields)


def make_detections(boxes):
    """Return detections of class 0, in descending order of score, all above the confidence threshold."""
    return Detections(np.reshape(boxes, (-1, 5)), np.zeros(len(boxes), int), np.linspace(0.9, 0.5, len(boxes)))


def evaluate_images(images, oriented=True):
    return evaluate_detections(*zip(*images, strict=True), CLASS_NAMES, oriented)


def to_coco_annotations(image_id, boxes, classes, is_crowd=0):
    bboxes = np.hstack([to_xyxy(boxes)[:, :2], boxes[:, 2:4]]).tolist()
    return [
        {"image_id": image_id, "category_id": int(index), "bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": is_crowd}
        for bbox, index in zip(bboxes, classes, strict=True)
    ]


def evaluate_with_pycocotools(images):
    annotations = []
    results = []
    for image_id, (detections, sample) in enumerate(images):
        annotations += to_coco_annotations(image_id, sample.boxes, sample.classes)
        for class_index in range(len(CLASS_NAMES)):  # a COCO crowd applies to one class
            classes = [class_index] * len(sample.ignored_boxes)
            annotations += to_coco_annotations(image_id, sample.ignored_boxes, classes, is_crowd=1)
        predicted = to_coco_annotations(image_id, detections.boxes, detections.classes)
        results += [result | {"score": score} for result, score in zip(predicted, detections.scores, strict=True)]
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(images))],
        "categories": [{"id": index} for index in range(len(CLASS_NAMES))],
        "annotations": [annotation | {"id": index} for index, annotation in enumerate(annotations, 1)],
    }
    ground_truth.createIndex()
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[:6]


def test_ignored_regions_agree_with_pycocotools_crowds(rng, random_boxes):
    images = []
    for _ in range(60):
        boxes = random_boxes(rng.integers(5), 150, False)
        classes = rng.integers(2, size=len(boxes))
        regions = random_boxes(rng.integers(3), 150, False) * [1, 1, 3, 3, 1]
        indices = np.repeat(np.arange(len(boxes)), rng.integers(3, size=len(boxes)))
        noise = rng.normal(size=(len(indices), 5)).clip(-2, 2) * [1, 1, 1.5, 1.5, 0]
        predicted = np.vstack([boxes[indices] + noise, random_boxes(4, 150, False)])
        detections = Detections(predicted, np.append(classes[indices], [0, 0, 1, 1]), rng.random(len(predicted)))
        images.append((detections, Sample("a.jpg", None, (400, 300), boxes, classes, regions)))
    metrics = evaluate_images(images, oriented=False)
    expected = evaluate_with_pycocotools(images)
    assert [metrics[name] for name in ("mAP50_95", "mAP50", "mAP75")] == pytest.approx(expected[:3], abs=1e-9)
    without_regions = [(detections, replace(sample, ignored_boxes=np.zeros((0, 5)))) for detections, sample in images]
    assert metrics["mAP50"] > evaluate_images(without_regions, oriented=False)["mAP50"] + 0.02


def test_ap_by_size_agrees_with_pycocotools(make_scenes):
    scenes = make_scenes(oriented=False)
    metrics = compute_range_metrics([ScoredImage(detections, sample, 2, False) for detections, sample in scenes])
    actual = [metrics[name]["mAP50_95"] for name in ("small", "medium", "large")]
    assert actual == pytest.approx(evaluate_with_pycocotools(scenes)[3:], abs=1e-9)


def test_ap_by_aspect_ratio_separates_slender_vessels():
    wide = [50, 50, 40, 20, 0.3]
    slender = [200, 200, 140, 20, 0.3]
    metrics = compute_range_metrics([ScoredImage(make_detections([wide]), make_sample([wide, slender]), 1, True)])
    assert {name: values["mAP50"] for name, values in metrics.items() if name.startswith("aspect")} == {
        "aspect ratio below 3": 1,
        "aspect ratio from 6": 0,
    }


def test_ioa_agrees_with_shapely(random_boxes):
    boxes = random_boxes(30, 100, True)
    regions = random_boxes(10, 100, True) * [1, 1, 3, 3, 1]
    expected = [
        [box.intersection(Polygon(region)).area / box.area for region in to_corners(regions)]
        for box in map(Polygon, to_corners(boxes))
    ]
    assert compute_ioa_matrix(boxes, regions) == pytest.approx(np.array(expected), abs=1e-6)


def test_label_takes_precedence_over_ignored_region():
    box = [50, 50, 40, 10, 0.4]
    sample = make_sample([box], ignored_boxes=np.array([[50, 50, 100, 100, 0]]))
    half_inside = [100, 50, 40, 10, 0]
    matches = match_detections(make_detections([box, box, half_inside, [300, 50, 40, 10, 0]]), sample, 1, True)
    assert matches.rows[:, 2].tolist() == [TRUE_POSITIVE, IGNORED, IGNORED, FALSE_POSITIVE]
    assert matches.rows[:, 3].tolist() == [TRUE_POSITIVE, IGNORED, FALSE_POSITIVE, FALSE_POSITIVE]


def test_axis_aligned_detection_of_rotated_ignored_object_is_ignored():
    side_px = 120 / np.sqrt(2)
    sample = make_sample([], ignored_boxes=np.array([[50, 50, 100, 20, np.pi / 4]]))
    matches = match_detections(make_detections([[50, 50, side_px, side_px, 0]]), sample, 1, oriented=False)
    assert matches.rows[0, 2:].tolist() == [IGNORED] * 10


def test_image_without_detections_has_no_rows():
    sample = make_sample([[50, 50, 40, 10, 0]], ignored_boxes=np.array([[50, 50, 100, 100, 0]]))
    assert match_detections(make_detections([]), sample, 1, True).rows.shape == (0, 12)


@pytest.mark.parametrize(("is_exhaustive", "precision"), [(True, 0.5), (False, 1)])
def test_only_exhaustive_labels_give_false_positives(is_exhaustive, precision):
    sample = make_sample([[50, 50, 40, 10, 0], [50, 150, 40, 10, 0]], is_exhaustive=is_exhaustive)
    metrics = evaluate_images([(make_detections([[300, 50, 40, 10, 0], [50, 50, 40, 10, 0]]), sample)])
    assert metrics["precision"] == precision
    assert metrics["recall"] == 0.5
    assert metrics["mAP50"] == pytest.approx(precision * 51 / 101)


@pytest.mark.parametrize(("has_angles", "expected"), [(True, 0), (False, 1)])
def test_labels_without_angles_match_by_extent_and_give_no_size_errors(has_angles, expected):
    """A 100x20 box at 45 degrees has a square extent of side 120 / sqrt(2), with which its IoU is 0.28."""
    side_px = 120 / np.sqrt(2)
    sample = make_sample([[50, 50, side_px, side_px, 0]], has_angles=has_angles)
    metrics = evaluate_images([(make_detections([[50, 50, 100, 20, np.pi / 4]]), sample)])
    assert metrics["mAP50_95"] == expected
    assert metrics["recall"] == expected
    assert "length_error" not in metrics
