"""Matching of one image's detections to its labels, at each IoU threshold."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from shipdet.geometry.boxes import (
    CONFIDENCE_THRESHOLD,
    Array,
    Detections,
    canonicalize_boxes,
    convert_box_type,
    wrap_angle,
)
from shipdet.geometry.iou import compute_ioa_matrix, compute_iou_matrix
from shipdet.metrics.protocols import COCO, ScoringProtocol

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
TRUE_POSITIVE = 1
FALSE_POSITIVE = 0
IGNORED = -1  # neither a true nor a false positive
IOA_TOLERANCE = 1e-9  # rounding error must not exclude an intersection over area that equals a threshold


class GroundTruth(Protocol):
    """One image's labels. `shipdet.annotations.samples.Sample` implements this protocol and documents the fields."""

    @property
    def boxes(self) -> Array: ...
    @property
    def classes(self) -> Array: ...
    @property
    def ignored_boxes(self) -> Array: ...
    @property
    def ignored_classes(self) -> Array | None: ...
    @property
    def is_exhaustive(self) -> bool: ...
    @property
    def has_angles(self) -> bool: ...


class Assignment(NamedTuple):
    """The label and the outcome of each detection at each of IOU_THRESHOLDS."""

    label_indices: Array  # (detections, thresholds); -1 if unmatched
    outcomes: Array  # (detections, thresholds): TRUE_POSITIVE, FALSE_POSITIVE or IGNORED


class MatchResults(NamedTuple):
    """What the metrics require of one or more images."""

    rows: Array  # (detections, 12): score, class, and the outcome at each threshold
    size_errors: Array  # (confident true positives, 3): relative length and beam errors, angle error in degrees
    label_counts: Array  # (classes,)


def sort_by_score(detections: Detections) -> Detections:
    """Return `detections` in descending order of score. Ties keep their order."""
    return detections[np.argsort(-detections.scores, kind="stable")]


def convert_for_comparison(boxes: Array, ground_truth: GroundTruth, oriented: bool) -> Array:
    """Return `boxes` (n, 5) as axis-aligned bounding boxes, unless both the model and the labels have angles."""
    return convert_box_type(boxes, oriented and ground_truth.has_angles)


def compute_overlaps(
    detections: Detections, boxes: Array, ground_truth: GroundTruth, oriented: bool, protocol: ScoringProtocol
) -> Array:
    """Return the overlap (detections, m) with `boxes` (m, 5) of `ground_truth`, regardless of class."""
    use_angles = oriented and ground_truth.has_angles
    compute_overlap = protocol.compute_oriented_overlap if use_angles else compute_iou_matrix
    return compute_overlap(convert_box_type(detections.boxes, use_angles), convert_box_type(boxes, use_angles))


def match_greedily(iou: Array, is_preferred: Array | bool = True) -> Array:
    """Return the matched label's index or -1, as (detections, thresholds), given `iou` (detections, labels).

    The rows must be in descending order of score. Each detection takes the unmatched label with the highest IoU.
    Labels marked in `is_preferred` (labels,) take precedence over the others.
    """
    label_indices = np.full((len(iou), len(IOU_THRESHOLDS)), -1)
    is_available = np.ones((len(IOU_THRESHOLDS), iou.shape[1]), bool)
    for row in np.flatnonzero((iou >= IOU_THRESHOLDS[0]).any(axis=1)):
        is_candidate = is_available & (iou[row] >= IOU_THRESHOLDS[:, None])
        is_matched = is_candidate.any(axis=1)
        label_indices[row, is_matched] = ((iou[row] + is_preferred) * is_candidate).argmax(axis=1)[is_matched]
        is_available[is_matched, label_indices[row, is_matched]] = False
    return label_indices


def assign_detections(
    detections: Detections,
    ground_truth: GroundTruth,
    oriented: bool,
    class_agnostic: bool = False,
    protocol: ScoringProtocol = COCO,
    is_preferred: Array | bool = True,
) -> Assignment:
    """Match `detections` to the labels of `ground_truth`.

    An unmatched detection is IGNORED if the labels are not exhaustive, or if it matches an ignored region. Under COCO
    matching, that is when at least the threshold's fraction of its area lies in the region.

    Args:
        detections: In descending order of score.
        ground_truth: The image's labels.
        oriented: Whether the detections have angles. See `convert_for_comparison`.
        class_agnostic: Whether a detection can match a label of another class.
        protocol: Selects the overlap measure and the matching rule.
        is_preferred: See `match_greedily`. VOC matching has no choice of label, and does not use it.
    """
    iou = compute_overlaps(detections, ground_truth.boxes, ground_truth, oriented, protocol)
    if not class_agnostic:
        iou = iou * (detections.classes[:, None] == ground_truth.classes)
    region_overlap = _compute_region_overlap(detections, ground_truth, oriented, protocol, class_agnostic)[:, None]
    if protocol.uses_voc_matching:
        is_difficult = region_overlap > iou.max(axis=1, keepdims=True, initial=0)
        is_best = iou == iou.max(axis=1, keepdims=True, initial=0)
        is_first_best = is_best & (is_best.cumsum(axis=1) == 1)
        # The next smaller float turns the comparison with a threshold from >= into >.
        label_indices = match_greedily(np.nextafter(iou, 0) * (is_first_best & ~is_difficult))
        is_ignored = is_difficult & (region_overlap > IOU_THRESHOLDS)
    else:
        label_indices = match_greedily(iou, is_preferred)
        is_ignored = region_overlap >= IOU_THRESHOLDS - IOA_TOLERANCE
    outcomes = np.where(is_ignored | (not ground_truth.is_exhaustive), IGNORED, FALSE_POSITIVE)
    outcomes[label_indices >= 0] = TRUE_POSITIVE
    return Assignment(label_indices, outcomes)


def _compute_region_overlap(
    detections: Detections, ground_truth: GroundTruth, oriented: bool, protocol: ScoringProtocol, class_agnostic: bool
) -> Array:
    """Return each detection's largest overlap (detections,) with an ignored region that applies to its class."""
    if not len(ground_truth.ignored_boxes):
        return np.zeros(len(detections.boxes))
    compute_overlap = compute_iou_matrix if protocol.uses_voc_matching else compute_ioa_matrix
    overlaps = compute_overlap(
        convert_for_comparison(detections.boxes, ground_truth, oriented),
        convert_for_comparison(ground_truth.ignored_boxes, ground_truth, oriented),
    )
    if not class_agnostic and (region_classes := ground_truth.ignored_classes) is not None:
        overlaps = overlaps * ((region_classes < 0) | (detections.classes[:, None] == region_classes))
    return overlaps.max(axis=1)


def summarize_assignment(
    detections: Detections, ground_truth: GroundTruth, assignment: Assignment, class_count: int
) -> MatchResults:
    """Reduce the `assignment` of `detections` to what the metrics require.

    Size errors are relative to the oriented labels, even for an axis-aligned model. Labels without angles give none.
    """
    label_indices = assignment.label_indices[:, 0]
    is_measured = (label_indices >= 0) & (detections.scores >= CONFIDENCE_THRESHOLD) & ground_truth.has_angles
    predicted = canonicalize_boxes(detections.boxes[is_measured])
    expected = canonicalize_boxes(ground_truth.boxes[label_indices[is_measured]])
    angle_errors_deg = np.degrees(wrap_angle(predicted[:, 4] - expected[:, 4]))
    size_errors = np.column_stack([predicted[:, 2:4] / expected[:, 2:4] - 1, angle_errors_deg])
    rows = np.column_stack([detections.scores, detections.classes, assignment.outcomes])
    return MatchResults(rows, np.abs(size_errors), np.bincount(ground_truth.classes, minlength=class_count))


def match_detections(
    detections: Detections,
    ground_truth: GroundTruth,
    class_count: int,
    oriented: bool,
    protocol: ScoringProtocol = COCO,
) -> MatchResults:
    """Score one image's `detections`, in any order, by the rules of `assign_detections`."""
    detections = sort_by_score(detections)
    assignment = assign_detections(detections, ground_truth, oriented, protocol=protocol)
    return summarize_assignment(detections, ground_truth, assignment, class_count)


def concatenate_matches(matches: Sequence[MatchResults]) -> MatchResults:
    """Combine the `matches` of several images into one result."""
    rows, size_errors, label_counts = zip(*matches, strict=True)
    return MatchResults(np.concatenate(rows), np.concatenate(size_errors), np.sum(label_counts, axis=0))
