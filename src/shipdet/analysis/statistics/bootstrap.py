"""Vectorized computation of a run's metrics on bootstrap resamples of its test images.

A resample is a column of weights: the number of times that each group of images is drawn. Matching is not repeated,
because the match results of an image do not depend on the other images.
"""

from collections.abc import Sequence

import numpy as np

from shipdet.analysis.runs.metrics import DETECTION_METRICS, SIZE_ERROR_METRICS
from shipdet.geometry.boxes import Array
from shipdet.metrics.evaluation import compute_class_metrics, iterate_class_rows
from shipdet.metrics.matching import MatchResults, concatenate_matches
from shipdet.metrics.protocols import COCO, ScoringProtocol

RESAMPLE_COUNT = 1000
RESAMPLE_BATCH_SIZE = 250  # resamples that are scored together, which bounds the memory


def sample_bootstrap_weights(group_count: int, rng: np.random.Generator, resample_count: int = RESAMPLE_COUNT) -> Array:
    """Return multinomial bootstrap weights with shape (group_count, resample_count)."""
    return rng.multinomial(group_count, np.full(group_count, 1 / group_count), resample_count).T.astype(float)


def compute_effective_sample_size(group_indices: Array) -> float:
    """Return Kish's effective sample size for `group_indices` (images,). A dominant group makes it small."""
    group_sizes = np.bincount(group_indices)
    return float(group_sizes.sum() ** 2 / np.square(group_sizes).sum())


def compute_bootstrap_metrics(
    image_matches: Sequence[MatchResults], group_indices: Array, weights: Array, protocol: ScoringProtocol = COCO
) -> dict[str, Array]:
    """Return each metric's value (resamples,) in each resample. It is NaN where nothing can be measured.

    Args:
        image_matches: The match results of each test image.
        group_indices: Each image's row in `weights` (images,).
        weights: Bootstrap weights (groups, resamples).
        protocol: The protocol that produced `image_matches`.
    """
    matches = concatenate_matches(image_matches)
    row_groups = np.repeat(group_indices, [len(image.rows) for image in image_matches])
    image_weights = weights[group_indices]
    label_counts = np.array([image.label_counts for image in image_matches]).T @ image_weights  # (classes, resamples)
    totals = {name: np.zeros(weights.shape[1]) for name in DETECTION_METRICS}
    for class_index, row_indices in iterate_class_rows(matches):
        rows = matches.rows[row_indices]
        for start in range(0, weights.shape[1], RESAMPLE_BATCH_SIZE):
            batch = slice(start, start + RESAMPLE_BATCH_SIZE)
            class_metrics = compute_class_metrics(
                rows, label_counts[class_index, batch], protocol, weights[:, batch], row_groups[row_indices]
            )
            for name, total in totals.items():
                total[batch] += class_metrics[name.removeprefix("m")]
    with np.errstate(invalid="ignore"):
        metrics = {name: total / (label_counts > 0).sum(axis=0) for name, total in totals.items()}
        if len(matches.size_errors):
            error_sums = np.array([image.size_errors[:, :2].sum(axis=0) for image in image_matches]).T @ image_weights
            measured_counts = np.array([len(image.size_errors) for image in image_matches]) @ image_weights
            metrics.update(zip(SIZE_ERROR_METRICS, error_sums / measured_counts, strict=True))
    return metrics
