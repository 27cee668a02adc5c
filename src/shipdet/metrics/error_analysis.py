"""Where a detector fails: AP by size and aspect ratio, and error types with the AP that each costs.

The error types are those of TIDE (Bolya et al., https://arxiv.org/abs/2008.08115), at IoU 0.5.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array, Detections
from shipdet.metrics.evaluation import compute_detection_metrics
from shipdet.metrics.matching import (
    FALSE_POSITIVE,
    IGNORED,
    IOU_THRESHOLDS,
    TRUE_POSITIVE,
    Assignment,
    GroundTruth,
    MatchResults,
    assign_detections,
    compute_overlaps,
    concatenate_matches,
    convert_for_comparison,
    sort_by_score,
    summarize_assignment,
)
from shipdet.metrics.protocols import COCO, ScoringProtocol

BACKGROUND_IOU = 0.1  # a detection that overlaps no label by more than this is on the background


class ErrorType(StrEnum):
    CLASSIFICATION = "classification"  # the right box with the wrong class
    LOCALIZATION = "localization"  # the right class, with an IoU from BACKGROUND_IOU to 0.5
    BOTH = "both"
    DUPLICATE = "duplicate"  # of a label that a detection with a higher score has matched
    BACKGROUND = "background"
    MISSED = "missed"  # an unmatched label that no classification or localization error explains


class BoxRange(NamedTuple):
    """The boxes whose size (the square root of the area) or aspect ratio (long over short side) is in [low, high)."""

    name: str
    quantity: Literal["size_px", "aspect_ratio"]
    low: float
    high: float = math.inf

    def select_boxes(self, boxes: Array) -> Array:
        """Return the mask (n,) of those `boxes` (n, 5) that are in the range."""
        short_sides, long_sides = np.sort(boxes[:, 2:4], axis=1).T
        if self.quantity == "size_px":
            values = np.sqrt(long_sides * short_sides)
        else:
            values = long_sides / np.maximum(short_sides, 1e-9)
        return (self.low <= values) & (values < self.high)


BOX_RANGES = (
    BoxRange("small", "size_px", 0, 32),  # COCO's three sizes
    BoxRange("medium", "size_px", 32, 96),
    BoxRange("large", "size_px", 96),
    BoxRange("aspect ratio below 3", "aspect_ratio", 0, 3),
    BoxRange("aspect ratio 3 to 6", "aspect_ratio", 3, 6),
    BoxRange("aspect ratio from 6", "aspect_ratio", 6),
)


@dataclass(frozen=True, eq=False)
class ScoredImage[Labels: GroundTruth]:
    """One image's detections, matched to its labels. The arguments are those of `match_detections`."""

    detections: Detections  # sorted by descending score on construction
    sample: Labels
    class_count: int
    oriented: bool
    protocol: ScoringProtocol = COCO

    def __post_init__(self) -> None:
        object.__setattr__(self, "detections", sort_by_score(self.detections))

    @cached_property
    def assignment(self) -> Assignment:
        return assign_detections(self.detections, self.sample, self.oriented, protocol=self.protocol)

    @cached_property
    def matches(self) -> MatchResults:
        return summarize_assignment(self.detections, self.sample, self.assignment, self.class_count)

    @cached_property
    def overlaps(self) -> Array:
        """The overlap (detections, labels), regardless of class."""
        return compute_overlaps(self.detections, self.sample.boxes, self.sample, self.oriented, self.protocol)

    @property
    def is_confident(self) -> Array:
        """Whether each detection (detections,) counts in precision and recall."""
        return self.detections.scores >= CONFIDENCE_THRESHOLD

    @property
    def is_missed(self) -> Array:
        """Whether each label (labels,) has no confident match at IoU 0.5."""
        return ~np.isin(np.arange(len(self.sample.boxes)), self.assignment.label_indices[self.is_confident, 0])

    @property
    def missed_count(self) -> int:
        return int(self.is_missed.sum())

    @property
    def false_positive_count(self) -> int:
        """The number of confident false positives at IoU 0.5."""
        return int((self.assignment.outcomes[self.is_confident, 0] == FALSE_POSITIVE).sum())

    @cached_property
    def errors(self) -> tuple[Array, Array]:
        """Each detection's ErrorType or "", and the label that correcting it would match or -1. Both (detections,)."""
        is_false = self.assignment.outcomes[:, 0] == FALSE_POSITIVE
        # The added column gives an image without labels a maximum.
        overlaps = np.pad(self.overlaps, ((0, 0), (0, 1)))
        is_same_class = self.detections.classes[:, None] == np.append(self.sample.classes, -1)
        same_class = overlaps * is_same_class
        other_class = overlaps * ~is_same_class
        best_same_class = same_class.max(axis=1)
        threshold = IOU_THRESHOLDS[0]
        conditions = {
            "": ~is_false,
            ErrorType.LOCALIZATION: (best_same_class >= BACKGROUND_IOU) & (best_same_class <= threshold),
            ErrorType.CLASSIFICATION: other_class.max(axis=1) >= threshold,
            ErrorType.DUPLICATE: best_same_class > threshold,
            ErrorType.BACKGROUND: overlaps.max(axis=1) <= BACKGROUND_IOU,
        }
        error_types = np.select(list(conditions.values()), list(map(str, conditions)), str(ErrorType.BOTH))
        label_indices = np.select(
            [error_types == ErrorType.LOCALIZATION, error_types == ErrorType.CLASSIFICATION],
            [same_class.argmax(axis=1), other_class.argmax(axis=1)],
            -1,
        )
        return error_types, label_indices

    def correct_errors(self, error_type: ErrorType) -> MatchResults:
        """Return the matches at IoU 0.5 as they would be without the errors of `error_type`.

        A classification or localization error becomes a true positive if its label is unmatched and has no such error
        with a higher score. Other false positives are ignored, and missed labels are removed.
        """
        error_types, label_indices = self.errors
        rows, size_errors, label_counts = self.matches
        matched_labels = self.assignment.label_indices[:, 0]
        if error_type is ErrorType.MISSED:
            is_explained = np.isin(np.arange(len(self.sample.boxes)), [matched_labels, label_indices])
            label_counts = np.bincount(self.sample.classes[is_explained], minlength=self.class_count)
            return MatchResults(rows, size_errors, label_counts)
        rows = rows.copy()
        rows[error_types == error_type, 2] = IGNORED
        labels, first_rows = np.unique(label_indices, return_index=True)
        is_recovered = (labels >= 0) & ~np.isin(labels, matched_labels) & (error_types[first_rows] == error_type)
        rows[first_rows[is_recovered], 1] = self.sample.classes[labels[is_recovered]]
        rows[first_rows[is_recovered], 2] = TRUE_POSITIVE
        return MatchResults(rows, size_errors, label_counts)

    def restrict_matches(self, box_range: BoxRange) -> MatchResults:
        """Return the matches for the labels in `box_range`, as COCO does for its sizes.

        A detection is ignored if it matches a label outside the range, or if it is unmatched and outside the range.
        """
        is_label_selected = box_range.select_boxes(
            convert_for_comparison(self.sample.boxes, self.sample, self.oriented)
        )
        is_selected = box_range.select_boxes(convert_for_comparison(self.detections.boxes, self.sample, self.oriented))
        label_indices, outcomes = self.assignment
        if is_label_selected.any() and not is_label_selected.all():
            label_indices, outcomes = assign_detections(
                self.detections, self.sample, self.oriented, protocol=self.protocol, is_preferred=is_label_selected
            )
        is_counted = np.where(
            label_indices >= 0, np.append(is_label_selected, False)[label_indices], is_selected[:, None]
        )
        rows = np.column_stack([self.matches.rows[:, :2], np.where(is_counted, outcomes, IGNORED)])
        label_counts = np.bincount(self.sample.classes[is_label_selected], minlength=self.class_count)
        return MatchResults(rows, np.zeros((0, 3)), label_counts)


def _compute_mean_metrics(matches: Sequence[MatchResults], protocol: ScoringProtocol) -> dict[str, float]:
    combined = concatenate_matches(matches)
    class_names = list(map(str, range(len(combined.label_counts))))
    metrics = compute_detection_metrics(combined, class_names, False, protocol)
    return {"labels": int(combined.label_counts.sum()), "mAP50": metrics["mAP50"], "mAP50_95": metrics["mAP50_95"]}


def compute_range_metrics(images: Sequence[ScoredImage]) -> dict[str, dict[str, float]]:
    """Return `labels` (their number), `mAP50` and `mAP50_95` for each of BOX_RANGES that has a label, by name."""
    metrics_by_range = {
        box_range.name: _compute_mean_metrics(
            [image.restrict_matches(box_range) for image in images], images[0].protocol
        )
        for box_range in BOX_RANGES
    }
    return {name: metrics for name, metrics in metrics_by_range.items() if metrics["labels"]}


def compute_error_costs(images: Sequence[ScoredImage]) -> dict[ErrorType, float]:
    """Return the mAP50 that correcting each type of error alone would gain. The gains do not sum to 1 - mAP50."""
    protocol = images[0].protocol
    baseline = _compute_mean_metrics([image.matches for image in images], protocol)["mAP50"]
    costs = {}
    for error_type in ErrorType:
        corrected = _compute_mean_metrics([image.correct_errors(error_type) for image in images], protocol)
        costs[error_type] = max(corrected["mAP50"] - baseline, 0.0)
    return costs
