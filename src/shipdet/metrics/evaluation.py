"""Precision, recall, AP and size errors of a set of images."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array, Detections
from shipdet.metrics.average_precision import compute_average_precision, compute_precision_recall_curve
from shipdet.metrics.matching import (
    IGNORED,
    TRUE_POSITIVE,
    GroundTruth,
    MatchResults,
    concatenate_matches,
    match_detections,
)
from shipdet.metrics.protocols import COCO, ScoringProtocol

CLASS_METRIC_NAMES = ("precision", "recall", "AP50", "AP75", "AP50_95")
SIZE_ERROR_NAMES = ("length_error", "beam_error", "angle_error")


def evaluate_detections(
    detections: Iterable[Detections],
    ground_truths: Iterable[GroundTruth],
    class_names: Sequence[str],
    oriented: bool,
    protocol: ScoringProtocol = COCO,
) -> dict[str, float]:
    """Return the metrics of `compute_detection_metrics`, given one item of each iterable per image.

    `oriented` says whether the detections have angles. If so, the result includes size errors.
    """
    matches = [
        match_detections(image_detections, ground_truth, len(class_names), oriented, protocol)
        for image_detections, ground_truth in zip(detections, ground_truths, strict=True)
    ]
    return compute_detection_metrics(concatenate_matches(matches), class_names, oriented, protocol)


def compute_detection_metrics(
    matches: MatchResults, class_names: Sequence[str], with_size_errors: bool, protocol: ScoringProtocol = COCO
) -> dict[str, float]:
    """Return the metrics averaged over the classes that have labels, and each class's metrics as `metric/class`.

    Precision and recall count confident detections at IoU 0.5. Size errors are means over confident true positives.
    """
    metrics_by_class = {
        class_names[class_index]: compute_class_metrics(
            matches.rows[row_indices], matches.label_counts[class_index], protocol
        )
        for class_index, row_indices in iterate_class_rows(matches)
    }
    metrics = {
        name.replace("AP", "mAP"): float(
            np.mean([values[name] for values in metrics_by_class.values()] or [np.zeros(())])
        )
        for name in CLASS_METRIC_NAMES
    }
    if with_size_errors and len(matches.size_errors):
        metrics.update(zip(SIZE_ERROR_NAMES, matches.size_errors.mean(axis=0).tolist(), strict=True))
    for class_name, values in metrics_by_class.items():
        metrics |= {f"{name}/{class_name}": float(value) for name, value in values.items()}
    return metrics


def iterate_class_rows(matches: MatchResults) -> Iterator[tuple[int, Array]]:
    """Yield the index of each class that has labels, and its indices in `matches.rows` by descending score."""
    order = np.argsort(-matches.rows[:, 0], kind="stable")
    classes = matches.rows[order, 1]
    for class_index in np.flatnonzero(matches.label_counts).tolist():
        yield class_index, order[classes == class_index]


def compute_class_metrics(
    rows: Array,
    label_count: Array | int,
    protocol: ScoringProtocol,
    weights: Array | None = None,
    group_indices: Array | None = None,
) -> dict[str, Array]:
    """Return CLASS_METRIC_NAMES for the `rows` of one class, which are in descending order of score.

    The other arguments are those of `compute_precision_recall_curve`. With `weights`, each value is (resamples,).
    """
    outcomes = rows[:, 2:]

    def count_confident(mask: Array) -> Array:
        mask = mask & (rows[:, 0] >= CONFIDENCE_THRESHOLD)
        if weights is None or group_indices is None:
            return np.asarray(mask.sum())
        return np.bincount(group_indices[mask], minlength=len(weights)) @ weights

    curves = (compute_precision_recall_curve(column, label_count, weights, group_indices) for column in outcomes.T)
    average_precisions = [compute_average_precision(curve, protocol.recall_level_count) for curve in curves]
    true_positive_count = count_confident(outcomes[:, 0] == TRUE_POSITIVE)
    return {
        "precision": true_positive_count / np.maximum(count_confident(outcomes[:, 0] != IGNORED), 1),
        "recall": true_positive_count / np.maximum(label_count, 1),
        "AP50": average_precisions[0],
        "AP75": average_precisions[5],
        "AP50_95": np.mean(average_precisions, axis=0),
    }
