"""The review queue: why each vessel needs a reviewer's attention, and in which order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from shipdet.geometry.iou import compute_intersection_over_smaller, compute_paired_iou
from shipdet.register.records import VesselRecord
from shipdet.review.edits import get_hull_number

LOW_CONFIDENCE = 0.5
MIN_OVERLAP = 0.3  # the intersection over the smaller box; rafted boats overlap less
PRIORITY_BY_KIND = {
    "finding": 64,
    "duplicate": 32,
    "overlap": 16,
    "low_confidence": 8,
    "hull_number": 4,
    "no_size": 2,
    "class_limit": 1,
}


class Reason(NamedTuple):
    """A reason to review a vessel. `kind` is a key of `PRIORITY_BY_KIND`, and `other_id` is the vessel it involves."""

    kind: str
    text: str
    other_id: int | None = None


def build_queue(
    records: Sequence[VesselRecord], findings: Mapping[int, Sequence[str]], length_limits_m: Sequence[float]
) -> dict[int, list[Reason]]:
    """Return the reasons of each unconfirmed vessel by id, the most urgent vessel first. A list may be empty.

    `findings` has the descriptions of the vessels' findings, by id.
    """
    overlapping_ids = find_overlaps(records)
    has_sizes = any(record.length_m for record in records)
    queue = []
    for record in records:
        if record.is_confirmed:
            continue
        reasons = [Reason("finding", text) for text in findings.get(record.id, ())]
        reasons += [Reason("overlap", f"Overlaps vessel {key}", key) for key in overlapping_ids.get(record.id, ())]
        reasons += _list_record_reasons(record, has_sizes, length_limits_m)
        priority = sum(PRIORITY_BY_KIND[kind] for kind in {reason.kind for reason in reasons})
        queue.append((-priority, record.confidence or 0, record.id, reasons))
    return {vessel_id: reasons for *_, vessel_id, reasons in sorted(queue)}


def _list_record_reasons(record: VesselRecord, has_sizes: bool, length_limits_m: Sequence[float]) -> Iterator[Reason]:
    if other_id := record.suspected_duplicate_of:
        yield Reason("duplicate", f"May repeat vessel {other_id}", other_id)
    if record.confidence is not None and record.confidence < LOW_CONFIDENCE:
        yield Reason("low_confidence", f"Low confidence ({record.confidence:.0%})")
    if record.suggested_hull_number and not get_hull_number(record):
        yield Reason("hull_number", "Uncertain hull number")
    if has_sizes and record.length_m is None:
        yield Reason("no_size", f"No size: {record.no_size_reason}")
    if record.near_class_limit == "yes":
        limit_m = min(length_limits_m, key=lambda limit_m: abs(limit_m - (record.length_m or 0)))
        yield Reason("class_limit", f"Near the {limit_m:g} m limit")


def find_overlaps(records: Sequence[VesselRecord]) -> dict[int, list[int]]:
    """Return the ids of the stationary vessels that each stationary vessel overlaps, by id."""
    records = [record for record in records if len(record.outline) == 4 and not record.speed_m_s]
    if len(records) < 2:
        return {}
    boxes = np.array([record.box for record in records])
    # A box that overlaps a larger one this much has its center within the larger one's diagonal.
    neighbors = KDTree(boxes[:, :2]).query_ball_point(boxes[:, :2], np.hypot(boxes[:, 2], boxes[:, 3]))
    pairs = np.column_stack([np.repeat(np.arange(len(boxes)), list(map(len, neighbors))), np.concatenate(neighbors)])
    first, second = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0).T
    areas = boxes[:, 2] * boxes[:, 3]
    iou = compute_paired_iou(boxes[first], boxes[second])
    is_overlap = compute_intersection_over_smaller(iou, areas[first], areas[second]) >= MIN_OVERLAP
    overlapping_ids = defaultdict(list)
    for index, other_index in zip(first[is_overlap], second[is_overlap], strict=True):
        overlapping_ids[records[index].id].append(records[other_index].id)
        overlapping_ids[records[other_index].id].append(records[index].id)
    return overlapping_ids
