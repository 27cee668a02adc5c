"""An independent check of shipdet's metric: COCO-style AP from shapely polygons, in plain Python.

    python benchmarks/reference_scorer.py LABELS PREDICTIONS [--images IMAGES]

LABELS and PREDICTIONS are directories of YOLO text files with equal stems. A line is a class, then a normalized
center and size or four corners, then a score in PREDICTIONS. A missing file has no boxes. With --images, the result
also has the mean relative length and beam errors. It is printed as JSON. This script imports nothing from shipdet.
"""

import argparse
import json
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()  # linspace rounds as pycocotools does
RECALL_LEVELS = np.linspace(0, 1, 101).tolist()
MIN_MEASURED_SCORE = 0.25


class Shape(NamedTuple):
    class_index: int
    polygon: shapely.Polygon  # in normalized coordinates, which leave IoU unchanged
    score: float


def read_shapes(path: Path, has_scores: bool) -> list[Shape]:
    """Return the shapes in `path` by descending score."""
    shapes = []
    for line in path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []:
        if not line.strip():
            continue
        class_index, *numbers = map(float, line.split())
        score = numbers.pop() if has_scores else 1.0
        if len(numbers) == 4:
            x, y, width, height = numbers
            polygon = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            polygon = shapely.Polygon(zip(numbers[::2], numbers[1::2], strict=True))
        shapes.append(Shape(int(class_index), polygon, score))
    return sorted(shapes, key=lambda shape: -shape.score)


def find_candidates(predictions: list[Shape], labels: list[Shape]) -> list[list[tuple[float, int]]]:
    """Return, for each prediction, the IoU and index of each label of its class that it touches, best first."""
    label_polygons = [shapely.make_valid(label.polygon) for label in labels]
    tree = shapely.STRtree(label_polygons)
    candidates = []
    for prediction in predictions:
        polygon = shapely.make_valid(prediction.polygon)
        overlaps = []
        for index in sorted(tree.query(polygon).tolist()):
            area = polygon.intersection(label_polygons[index]).area
            if area and labels[index].class_index == prediction.class_index:
                overlaps.append((area / (polygon.area + label_polygons[index].area - area), index))
        candidates.append(sorted(overlaps, key=lambda overlap: -overlap[0]))
    return candidates


def match_predictions(candidates: list[list[tuple[float, int]]], threshold: float) -> dict[int, int]:
    """Return the label index of each matched prediction. Each takes its best label that is still unmatched."""
    prediction_by_label: dict[int, int] = {}
    for prediction_index, overlaps in enumerate(candidates):
        for iou, label_index in overlaps:
            if iou >= threshold and label_index not in prediction_by_label:
                prediction_by_label[label_index] = prediction_index
                break
    return {prediction_index: label_index for label_index, prediction_index in prediction_by_label.items()}


def compute_average_precision(results: list[tuple[float, bool]], label_count: int) -> float:
    """Return the 101-point AP, given each prediction's score and whether it is a true positive."""
    ranked = sorted(results, key=lambda result: -result[0])
    true_positive_counts = list(accumulate(int(is_true_positive) for _, is_true_positive in ranked))
    recalls = [count / label_count for count in true_positive_counts]
    precisions = [count / rank for rank, count in enumerate(true_positive_counts, 1)]
    best_later_precisions = list(accumulate(reversed(precisions), max, initial=0.0))[::-1]
    return fmean(best_later_precisions[bisect_left(recalls, level)] for level in RECALL_LEVELS)


def measure_sides(shape: Shape, image_size: tuple[int, int]) -> list[float]:
    """Return the length and beam of a quadrilateral in pixels, each the mean of two opposite edges."""
    corners = (shapely.get_coordinates(shape.polygon) * image_size).tolist()
    edges = [math.dist(corners[index], corners[index + 1]) for index in range(4)]
    return sorted([fmean(edges[::2]), fmean(edges[1::2])], reverse=True)


def score_directories(
    label_directory: Path, prediction_directory: Path, image_directory: Path | None = None
) -> dict[str, float]:
    """Return `mAP50`, `mAP75` and `mAP50_95`; with `image_directory`, `length_error`, `beam_error` and `measured`."""
    image_paths = {path.stem: path for path in image_directory.iterdir()} if image_directory else {}
    stems = {path.stem for directory in (label_directory, prediction_directory) for path in directory.glob("*.txt")}
    label_counts: Counter[int] = Counter()
    results = defaultdict(list)
    size_errors = []
    for stem in sorted(stems - {"classes"}):
        labels = read_shapes(label_directory / f"{stem}.txt", has_scores=False)
        predictions = read_shapes(prediction_directory / f"{stem}.txt", has_scores=True)
        label_counts.update(label.class_index for label in labels)
        candidates = find_candidates(predictions, labels)
        matches = {threshold: match_predictions(candidates, threshold) for threshold in IOU_THRESHOLDS}
        for threshold, matched in matches.items():
            for index, prediction in enumerate(predictions):
                results[prediction.class_index, threshold].append((prediction.score, index in matched))
        if stem in image_paths:
            with Image.open(image_paths[stem]) as image:
                size_errors += [
                    np.divide(measure_sides(predictions[index], image.size), measure_sides(labels[label], image.size))
                    - 1
                    for index, label in matches[0.5].items()
                    if predictions[index].score >= MIN_MEASURED_SCORE
                ]
    means = [
        fmean(compute_average_precision(results[index, threshold], count) for index, count in label_counts.items())
        for threshold in IOU_THRESHOLDS
    ]
    metrics = {"mAP50": means[0], "mAP75": means[5], "mAP50_95": fmean(means)}
    if size_errors:
        length_error, beam_error = np.abs(size_errors).mean(axis=0).tolist()
        metrics |= {"length_error": length_error, "beam_error": beam_error, "measured": len(size_errors)}
    return metrics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--images", type=Path)
    arguments = parser.parse_args()
    print(json.dumps(score_directories(arguments.labels, arguments.predictions, arguments.images)))
