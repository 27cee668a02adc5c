"""The comparison of a survey with an earlier one: which vessels are new, moved or missing where both flew."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from shipdet.geometry.boxes import Array
from shipdet.register.coverage import contains_boxes, is_detection_doubtful
from shipdet.register.matching import (
    compute_mismatch_costs,
    find_neighbors,
    normalize_hull_number,
    project_on_axes,
    select_candidates,
)
from shipdet.register.records import Box, VesselRecord
from shipdet.register.statuses import Reason

GATE_STD_COUNT = 3.5
MAX_POSITION_COST = GATE_STD_COUNT**2 / 2
SURGE_STDS = np.array([0.08, 0.04])  # of a moored hull's center, along and across its axis, per meter of length
LOG_LENGTH_STD = 0.1
MAX_LENGTH_COST = 4.5
SAME_SIZE_TOLERANCES = np.array([0.05, 0.12])  # of the log length and log beam


@dataclass(frozen=True, kw_only=True)
class EarlierVessel:
    """A vessel of the earlier survey.

    Attributes:
        box: On the later survey's plane, after registration.
        is_covered: Whether the later survey searched its position.
    """

    id: int
    hull_number: str
    box: Box
    is_doubtful: bool
    is_covered: bool


@dataclass(frozen=True, kw_only=True)
class EarlierSurvey:
    """An earlier survey, registered to the plane of a later one.

    Attributes:
        coverage_wkt: The area that it searched.
        position_std_m: The error of the registration.
        previously_visible_ids: The later survey's vessels that it does not list, but that its images show.
        still_visible_ids: Its vessels that the later survey does not list, but that the later images show.
    """

    vessels: list[EarlierVessel]
    coverage_wkt: str
    position_std_m: float
    previously_visible_ids: list[int] = field(default_factory=list)
    still_visible_ids: list[int] = field(default_factory=list)

    @cached_property
    def boxes(self) -> Array:
        return np.array([vessel.box for vessel in self.vessels], float).reshape(-1, 5)

    @cached_property
    def keys(self) -> list[str]:
        return [normalize_hull_number(vessel.hull_number) for vessel in self.vessels]

    @cached_property
    def coverage(self) -> shapely.Geometry:
        return shapely.from_wkt(self.coverage_wkt)


class Change(NamedTuple):
    """The result for one vessel of either survey. `earlier` is the vessel itself, or its match."""

    reason: Reason
    earlier: EarlierVessel | None = None
    distance_m: float | None = None


class Pairing(NamedTuple):
    """The relation of n later vessels to m earlier ones.

    Attributes:
        columns: The earlier index (n,) of each later vessel, or -1.
        is_displaced: Whether each later vessel (n,) is paired, by hull number, with one at another position.
        overlaps, earlier_overlaps: Whether each vessel, (n,) and (m,), may be a part of one in the other survey.
    """

    columns: Array
    is_displaced: Array
    overlaps: Array
    earlier_overlaps: Array


def check_changes(
    records: Sequence[VesselRecord], boxes: Array, keys: Sequence[str], survey: EarlierSurvey
) -> tuple[list[Change], list[Change]]:
    """Return the change of each of `records`, and of each earlier vessel that matches none of them.

    `boxes` (n, 5) and `keys` are the records' boxes and normalized hull numbers.
    """
    columns, is_displaced, overlaps, earlier_overlaps = _pair_vessels(boxes, keys, survey)
    previously_visible_ids = set(survey.previously_visible_ids)
    still_visible_ids = set(survey.still_visible_ids)

    reasons = [Reason.MOVED if has_moved else Reason.UNCHANGED for has_moved in is_displaced.tolist()]
    unmatched_rows = np.flatnonzero(columns < 0).tolist()
    for row, is_covered in zip(unmatched_rows, contains_boxes(survey.coverage, boxes[unmatched_rows]), strict=True):
        if records[row].id in previously_visible_ids:
            reasons[row] = Reason.PREVIOUSLY_VISIBLE
        elif overlaps[row]:
            reasons[row] = Reason.OVERLAPS_OTHER
        elif not is_covered:
            reasons[row] = Reason.NOT_COVERED_EARLIER
        else:
            reasons[row] = Reason.DOUBTFUL_DETECTION if is_detection_doubtful(records[row]) else Reason.ARRIVED
    earlier_reasons = {}
    for column in np.setdiff1d(np.arange(len(survey.vessels)), columns).tolist():
        vessel = survey.vessels[column]
        if vessel.id in still_visible_ids:
            earlier_reasons[column] = Reason.STILL_VISIBLE
        elif earlier_overlaps[column]:
            earlier_reasons[column] = Reason.OVERLAPS_OTHER
        elif not vessel.is_covered:
            earlier_reasons[column] = Reason.NOT_COVERED_NOW
        else:
            earlier_reasons[column] = Reason.DOUBTFUL_DETECTION if vessel.is_doubtful else Reason.DEPARTED

    arrived_rows = [row for row in unmatched_rows if reasons[row] is Reason.ARRIVED]
    for row, column in _pair_unique_sizes(boxes[:, 2:4], survey.boxes[:, 2:4], arrived_rows):
        if earlier_reasons.get(column) is Reason.DEPARTED and not (keys[row] and survey.keys[column]):
            columns[row] = column
            reasons[row] = Reason.MOVED_BY_SIZE
            del earlier_reasons[column]

    earlier_points = np.vstack([survey.boxes[:, :2], (np.nan, np.nan)])  # the index -1 selects the added row
    distances_m = np.linalg.norm(boxes[:, :2] - earlier_points[columns], axis=1)
    matches = map([*survey.vessels, None].__getitem__, columns.tolist())
    changes = list(map(Change, reasons, matches, np.where(np.isnan(distances_m), np.array(None), distances_m)))
    return changes, [Change(reason, survey.vessels[column]) for column, reason in earlier_reasons.items()]


def _pair_vessels(boxes: Array, keys: Sequence[str], survey: EarlierSurvey) -> Pairing:
    """Pair vessels by hull number, then by position and length."""
    codes = {"": 0}
    later_codes, earlier_codes = (
        np.array([codes.setdefault(key, len(codes)) for key in group], int) for group in (keys, survey.keys)
    )
    is_unique = (np.bincount(later_codes, minlength=len(codes)) == 1) & (
        np.bincount(earlier_codes, minlength=len(codes)) == 1
    )
    is_unique[0] = False
    columns_by_code = np.full(len(codes), -1)
    columns_by_code[earlier_codes] = np.arange(len(earlier_codes))
    paired_columns = np.where(is_unique, columns_by_code, -1)[later_codes]

    stds_m = np.hypot(survey.position_std_m, SURGE_STDS * survey.boxes[:, 2:3])
    radii_m = np.maximum(GATE_STD_COUNT * stds_m[:, 0], survey.boxes[:, 2] / 2)
    rows, columns = find_neighbors(boxes[:, :2], survey.boxes[:, :2], radii_m)
    may_be_same = (later_codes[rows] == earlier_codes[columns]) | (later_codes[rows] * earlier_codes[columns] == 0)
    rows = rows[may_be_same]
    columns = columns[may_be_same]
    later = boxes[rows]
    earlier = survey.boxes[columns]
    offsets_m = np.column_stack(project_on_axes(later[:, :2] - earlier[:, :2], earlier[:, 4]))
    later_offsets_m = np.column_stack(project_on_axes(later[:, :2] - earlier[:, :2], later[:, 4]))
    position_costs = 0.5 * np.square(offsets_m / stds_m[columns]).sum(axis=1)
    has_sizes = (later[:, 2] > 0) & (earlier[:, 2] > 0)
    log_ratios = np.log(np.divide(later[:, 2], earlier[:, 2], out=np.ones(len(rows)), where=has_sizes))
    length_costs = compute_mismatch_costs(log_ratios, LOG_LENGTH_STD, MAX_LENGTH_COST)

    is_near = position_costs < MAX_POSITION_COST
    is_displaced = (paired_columns >= 0) & np.isfinite(boxes[:, 0])
    is_displaced[rows[is_near & (paired_columns[rows] == columns)]] = False
    is_free = ~is_unique[later_codes[rows]] & ~is_unique[earlier_codes[columns]]
    is_candidate = is_near & is_free & (length_costs < MAX_LENGTH_COST)
    costs = (position_costs + length_costs)[is_candidate]
    unmatched_costs = np.full(len(boxes), MAX_POSITION_COST + MAX_LENGTH_COST)
    is_candidate[is_candidate] = select_candidates(rows[is_candidate], columns[is_candidate], costs, unmatched_costs)
    paired_columns[rows[is_candidate]] = columns[is_candidate]

    contains_later = (np.abs(offsets_m) < earlier[:, 2:4] / 2).all(axis=1)
    contains_earlier = (np.abs(later_offsets_m) < later[:, 2:4] / 2).all(axis=1)
    is_overlapping = contains_later | contains_earlier
    overlaps = np.isin(np.arange(len(boxes)), rows[is_overlapping])
    earlier_overlaps = np.isin(np.arange(len(survey.vessels)), columns[is_overlapping])
    return Pairing(paired_columns, is_displaced, overlaps, earlier_overlaps)


def _pair_unique_sizes(sizes_m: Array, other_sizes_m: Array, indices: list[int]) -> list[tuple[int, int]]:
    """Pair `indices` of `sizes_m` (n, 2) with those of `other_sizes_m` (m, 2) that agree with them and no third."""
    if not indices:
        return []
    points, other_points = (np.log(sizes.clip(0.01)) / SAME_SIZE_TOLERANCES for sizes in (sizes_m, other_sizes_m))
    distances, neighbors = KDTree(other_points).query(points[indices], 2, distance_upper_bound=1)
    is_unique = np.isfinite(distances[:, 0]) & np.isinf(distances[:, 1])
    other_indices = neighbors[is_unique, 0]
    other_distances, _ = KDTree(points).query(other_points[other_indices], 2, distance_upper_bound=1)
    pairs = zip(compress(indices, is_unique), other_indices.tolist(), strict=True)
    return list(compress(pairs, np.isinf(other_distances[:, 1])))
