"""Precision-recall curves and average precision (AP), optionally for many weightings of the images at once."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from shipdet.geometry.boxes import Array
from shipdet.metrics.matching import IGNORED, TRUE_POSITIVE


class PrecisionRecallCurve(NamedTuple):
    """One point per true positive. Both fields have shape (true positives,) or (true positives, resamples)."""

    recall: Array
    precision: Array  # interpolated: the maximum at this or any higher recall


def compute_precision_recall_curve(
    outcomes: Array, label_count: Array | int, weights: Array | None = None, group_indices: Array | None = None
) -> PrecisionRecallCurve:
    """Compute the curve of one class at one IoU threshold.

    Args:
        outcomes: The outcome of each detection (n,), in descending order of score.
        label_count: The number of labels. With `weights`, their weighted numbers (resamples,).
        weights: How many times each group of images counts in each resample (groups, resamples).
        group_indices: Each detection's row in `weights` (n,).
    """
    true_positive_rows = np.flatnonzero(outcomes == TRUE_POSITIVE)
    is_counted = outcomes != IGNORED
    if weights is None or group_indices is None:
        true_positive_counts = np.arange(1, len(true_positive_rows) + 1)
        detection_counts = is_counted.cumsum()[true_positive_rows]
    else:
        # Precision peaks only at true positives, so the detections between two of them are summed by group first.
        segment_indices = np.searchsorted(true_positive_rows, np.arange(len(outcomes)))
        shape = (len(true_positive_rows) + 1, len(weights))
        segment_counts = csr_array((is_counted.astype(float), (segment_indices, group_indices)), shape)
        true_positive_counts = weights[group_indices[true_positive_rows]].cumsum(axis=0)
        detection_counts = (segment_counts @ weights).cumsum(axis=0)[:-1]
    precision = true_positive_counts / np.maximum(detection_counts, 1)
    recall = true_positive_counts / np.maximum(label_count, 1)
    return PrecisionRecallCurve(recall, np.maximum.accumulate(precision[::-1])[::-1])


def compute_average_precision(curve: PrecisionRecallCurve, recall_level_count: int | None) -> Array:
    """Return the mean precision at `recall_level_count` evenly spaced recalls, or the area if that is None.

    The result is a scalar, or has shape (resamples,) for a weighted `curve`.
    """
    recall = curve.recall
    if recall_level_count is not None:
        recall = np.searchsorted(np.linspace(0, 1, recall_level_count), recall, side="right") / recall_level_count
    return (curve.precision * np.diff(recall, axis=0, prepend=0)).sum(axis=0)


def interpolate_precision(curve: PrecisionRecallCurve, recall_levels: Array) -> Array:
    """Return the precision of an unweighted `curve` at each of `recall_levels`; 0 beyond its maximum recall."""
    return np.append(curve.precision, 0)[np.searchsorted(curve.recall, recall_levels)]
