"""The assignment of AIS targets to surveyed vessels, by position, size and heading at each vessel's own time."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array, wrap_angle
from shipdet.geometry.geodesy import Origin
from shipdet.io.ais import REPORT_INTERVAL_S, AisLog, AisQuery, AisVessel, read_ais_log
from shipdet.register.coverage import compute_clock_offsets, compute_vessel_times, is_detection_doubtful
from shipdet.register.matching import assign_candidates, compute_mismatch_costs, find_neighbors, project_on_axes
from shipdet.register.records import SurveyMetadata, VesselRecord
from shipdet.register.statuses import Reason

logger = logging.getLogger(__name__)

QUERY_MARGIN_S = 1800
QUERY_MARGIN_M = 5000
RECEPTION_RANGE_M = 2000  # a log covers a survey only if it has a target this near
MAX_RECEPTION_GAP_S = 1200
MIN_RECEPTION_S = 180  # the reporting interval of a moored vessel, by ITU-R M.1371
MIN_UNDERWAY_SPEED_M_S = 0.5  # a lower speed is GPS noise
# Standard deviations of the difference between a target and its vessel.
GPS_STD_M = 3.5  # of both receivers
CLOCK_STD_S = 2.0
MANEUVER_STD = 0.15  # per meter traveled since the nearest report
ANTENNA_STD = 0.25  # per meter of hull, if the antenna's location or the heading is not reported
HEADING_STD_RAD = math.radians(15)
MAX_IDENTIFYING_STD_M = 100.0
# Costs are negative log-likelihood ratios.
GATE_STD_COUNT = 4
MAX_POSITION_COST = GATE_STD_COUNT**2 / 2
MAX_LENGTH_COST = 6.0
MAX_BEAM_COST = 2.0
MAX_HEADING_COST = 4.5
AMBIGUITY_MARGIN = 4.0
TYPICAL_LENGTH_M = 40.0  # for the search radius of a target that reports no size


@dataclass(frozen=True, kw_only=True)
class AisTarget:
    """A transponder near a survey. Unknown numbers are None.

    Attributes:
        states: In chronological order, the Unix time, the position (x, y) and the velocity on the survey plane, and
            the hull's angle in radians. The velocity of a vessel under way without a course is (speed, None).
        is_centered: Whether the positions are of the hull's center, rather than of the antenna.
    """

    mmsi: int
    name: str
    length_m: float | None
    beam_m: float | None
    is_centered: bool
    states: list[tuple[float, float, float, float | None, float | None, float | None]]


class TargetStates(NamedTuple):
    """Interpolated states: `positions` (k, 2), the standard deviations (k,) that motion adds, and hull angles (k,)."""

    positions: Array
    stds_m: Array
    angles_rad: Array


@dataclass(frozen=True, kw_only=True)
class AisReference:
    """The part of an AIS log that concerns one survey.

    Attributes:
        clock_offsets_s: The result of `compute_clock_offsets`.
        reception_periods_s: The periods, in Unix time, in which a transponder in the area would have been logged.
    """

    targets: list[AisTarget]
    clock_offsets_s: dict[str, float]
    reception_periods_s: list[tuple[float, float]]

    @cached_property
    def _states(self) -> tuple[Array, Array]:
        """All targets' states (s, 6), and the index (m + 1,) of each target's first."""
        states = np.array([state for target in self.targets for state in target.states], float).reshape(-1, 6)
        return states, np.cumsum([0, *(len(target.states) for target in self.targets)])

    @cached_property
    def dimensions(self) -> Array:
        """The length and beam (m, 2) of each target, or NaN."""
        return np.array([(target.length_m, target.beam_m) for target in self.targets], float).reshape(-1, 2)

    def interpolate_states(self, target_indices: Array, times_s: Array) -> TargetStates:
        """Interpolate each of `target_indices` (k,) to `times_s` (k,). Outside its reports, use dead reckoning."""
        states, starts = self._states
        stride_s = 2**22  # separates the targets, so that one search serves all
        keys = np.repeat(np.arange(len(self.targets)), np.diff(starts)) * stride_s + states[:, 0]
        next_indices = np.searchsorted(keys, target_indices * stride_s + times_s)
        bounds = (starts[target_indices], starts[target_indices + 1] - 1)
        before = states[np.clip(next_indices - 1, *bounds)]
        after = states[np.clip(next_indices, *bounds)]
        gaps_s = after[:, 0] - before[:, 0]
        chord_velocities = (after[:, 1:3] - before[:, 1:3]) / np.maximum(gaps_s, 1)[:, None]
        reported_velocities = np.where(np.isnan(before[:, 4:5]), 0, before[:, 3:5])
        velocities = np.where(gaps_s[:, None] > 0, chord_velocities, reported_velocities)
        positions = before[:, 1:3] + velocities * (times_s - before[:, 0])[:, None]

        nearest = np.where((times_s - before[:, 0] < after[:, 0] - times_s)[:, None], before, after)
        speeds_m_s = np.maximum(np.hypot(*velocities.T), np.hypot(*np.nan_to_num(nearest[:, 3:5]).T))
        traveled_m = speeds_m_s * np.abs(times_s - nearest[:, 0])
        is_course_known = (gaps_s > 0) | np.isfinite(before[:, 4])
        stds_m = np.hypot(CLOCK_STD_S * speeds_m_s, np.where(is_course_known, MANEUVER_STD, 0.5) * traveled_m)
        return TargetStates(positions, stds_m, nearest[:, 5])

    def compute_search_circles(self, start_s: float, end_s: float) -> tuple[Array, Array]:
        """Return the center (m, 2) and radius (m,) of a circle that holds each target's vessel during a period."""
        sample_count = 9
        indices = np.repeat(np.arange(len(self.targets)), sample_count)
        samples = self.interpolate_states(
            indices, np.tile(np.linspace(start_s, end_s, sample_count), len(self.targets))
        )
        positions = samples.positions.reshape(-1, sample_count, 2)
        centers = positions.mean(axis=1)
        states, starts = self._states
        is_inside = (states[:, 0] >= start_s) & (states[:, 0] <= end_s)
        report_distances_m = np.linalg.norm(states[:, 1:3] - np.repeat(centers, np.diff(starts), axis=0), axis=1)
        extents_m = np.maximum(
            np.linalg.norm(positions - centers[:, None], axis=2).max(axis=1),
            np.maximum.reduceat(report_distances_m * is_inside, starts[:-1]),
        )
        antenna_stds_m = ANTENNA_STD * np.nan_to_num(self.dimensions[:, 0], nan=TYPICAL_LENGTH_M)
        motion_stds_m = samples.stds_m.reshape(-1, sample_count).max(axis=1)
        return centers, extents_m + GATE_STD_COUNT * np.sqrt(GPS_STD_M**2 + antenna_stds_m**2 + motion_stds_m**2)


def import_ais_log(path: Path, metadata: SurveyMetadata, origin: Origin, utc_offset_h: float | None) -> AisReference:
    """Read the targets near the survey of `metadata` from the log at `path`."""
    clock_offsets_s = compute_clock_offsets(metadata, utc_offset_h)
    points = np.array([(0, 0), *metadata.path, *(vessel.box[:2] for vessel in metadata.vessels if vessel.box)])
    low = points.min(axis=0)
    high = points.max(axis=0)
    north, west = origin.to_geodetic(low - QUERY_MARGIN_M)
    south, east = origin.to_geodetic(high + QUERY_MARGIN_M)
    start_s = min(clock_offsets_s.values())
    end_s = max(clock_offsets_s.values()) + metadata.seconds
    query = AisQuery(
        start_s=start_s, end_s=end_s, margin_s=QUERY_MARGIN_S, south=south, north=north, west=west, east=east
    )
    log = read_ais_log(path, query)
    if log.invalid_line_count:
        logger.warning("%s: %d invalid lines were skipped.", path, log.invalid_line_count)

    targets = []
    is_area_covered = False
    for mmsi, vessel in sorted(log.vessels.items()):
        target = _convert_vessel(mmsi, vessel, origin)
        positions = np.array([state[1:3] for state in target.states])
        distance_m = np.linalg.norm(positions - positions.clip(low, high), axis=1).min()
        is_area_covered |= distance_m < RECEPTION_RANGE_M
        if distance_m < RECEPTION_RANGE_M or any(state[3] or state[4] for state in target.states):
            targets.append(target)
    periods_s = _find_reception_periods(log) if is_area_covered else []
    if not any(first_s <= start_s and end_s <= last_s for first_s, last_s in periods_s):
        extent = f"has reports within {QUERY_MARGIN_M / 1000:g} km from {{}} to {{}} UTC"
        logger.warning(
            "%s does not cover the whole survey, which starts at %s UTC. It %s.",
            path,
            _format_time(start_s),
            extent.format(_format_time(log.first_time_s), _format_time(log.last_time_s))
            if math.isfinite(log.first_time_s)
            else "has no report from this area",
        )
    return AisReference(targets=targets, clock_offsets_s=clock_offsets_s, reception_periods_s=periods_s)


def _format_time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=time_s):%Y-%m-%d %H:%M}"


def _convert_vessel(mmsi: int, vessel: AisVessel, origin: Origin) -> AisTarget:
    times_s, latitudes, longitudes, speeds_m_s, courses_deg, headings_deg = np.array(vessel.reports).T
    is_underway = speeds_m_s >= MIN_UNDERWAY_SPEED_M_S
    courses_rad = np.radians(courses_deg - 90)  # on the survey plane, angles are clockwise from east
    velocities = speeds_m_s * np.array([np.nan_to_num(np.cos(courses_rad), nan=1), np.sin(courses_rad)])
    angles_rad = np.where(np.isnan(headings_deg) & is_underway, courses_rad, np.radians(headings_deg - 90))
    positions = origin.to_local(latitudes, longitudes)
    forward_m, starboard_m = vessel.center_offset_m
    is_centered = bool(forward_m or starboard_m) and bool(np.isfinite(angles_rad).all())
    if is_centered:
        offsets = np.tile(vessel.center_offset_m, (len(positions), 1))
        positions += np.column_stack(project_on_axes(offsets, -angles_rad))
    states = np.column_stack([times_s, positions, np.where(is_underway, velocities, 0).T, angles_rad]).round(2)
    is_stationary = not is_underway.any() and np.ptp(positions, axis=0).max() < GPS_STD_M
    if is_stationary:
        states = states[[len(states) // 2]]
    return AisTarget(
        mmsi=mmsi,
        name=vessel.name,
        length_m=vessel.length_m if math.isfinite(vessel.length_m) else None,
        beam_m=vessel.beam_m if math.isfinite(vessel.beam_m) else None,
        is_centered=is_centered,
        states=list(map(tuple, np.where(np.isfinite(states), states, np.array(None)).tolist())),
    )


def _find_reception_periods(log: AisLog) -> list[tuple[float, float]]:
    times_s = np.array(sorted(log.reception_times_s))
    runs = np.split(times_s, np.flatnonzero(np.diff(times_s) > MAX_RECEPTION_GAP_S) + 1)
    return [(float(run[0]), float(run[-1] + REPORT_INTERVAL_S)) for run in runs if np.ptp(run) >= MIN_RECEPTION_S]


def check_ais(
    records: Sequence[VesselRecord], boxes: Array, metadata: SurveyMetadata, reference: AisReference
) -> list[tuple[Reason, AisTarget | None]]:
    """Return the reason for each of `records`, whose `boxes` are (n, 5), and its target if only one fits."""
    times_s = compute_vessel_times(records, metadata, reference.clock_offsets_s)
    is_located = np.isfinite(times_s) & np.isfinite(boxes[:, 0])
    results: dict[int, tuple[Reason, AisTarget | None]] = {}
    if reference.targets and is_located.any():
        results = _match_targets(np.where(is_located[:, None], boxes, np.nan), times_s, reference)
    is_covered = np.zeros(len(records), bool)
    for first_s, last_s in reference.reception_periods_s:
        is_covered |= (first_s <= times_s) & (times_s <= last_s)

    def explain_absence(index: int) -> Reason:
        if not is_located[index]:
            return Reason.AIS_NO_POSITION
        if not is_covered[index]:
            return Reason.AIS_NOT_COVERED
        return Reason.AIS_DOUBTFUL_DETECTION if is_detection_doubtful(records[index]) else Reason.AIS_ABSENT

    return [results.get(index) or (explain_absence(index), None) for index in range(len(records))]


def _match_targets(boxes: Array, times_s: Array, reference: AisReference) -> dict[int, tuple[Reason, AisTarget | None]]:
    centers, radii_m = reference.compute_search_circles(np.nanmin(times_s), np.nanmax(times_s))
    rows, columns = find_neighbors(boxes[:, :2], centers, radii_m)
    # The antenna of a long vessel is outside the circle of a target that reports no size, or a wrong one.
    long_indices = np.flatnonzero(boxes[:, 2] > TYPICAL_LENGTH_M)
    distances_m = np.linalg.norm(boxes[long_indices, None, :2] - centers, axis=2) - radii_m
    long_rows, long_columns = np.nonzero((distances_m > 0) & (distances_m < boxes[long_indices, 2:3] / 2))
    rows = np.concatenate([rows, long_indices[long_rows]])
    columns = np.concatenate([columns, long_columns])

    states = reference.interpolate_states(columns, times_s[rows])
    sizes_m = np.where(boxes[rows, 2:4] > 0, boxes[rows, 2:4], np.nan)
    target_sizes_m = reference.dimensions[columns]
    is_centered = np.array([target.is_centered for target in reference.targets])[columns]
    antenna_stds_m = np.where(is_centered, 0.05, ANTENNA_STD)[:, None] * np.nan_to_num(np.fmax(sizes_m, target_sizes_m))
    antenna_stds_m[:, 1] = np.where(np.isnan(sizes_m[:, 0]), antenna_stds_m[:, 0], antenna_stds_m[:, 1])  # no axis
    stds_m = np.sqrt(GPS_STD_M**2 + states.stds_m[:, None] ** 2 + antenna_stds_m**2)
    offsets_m = np.column_stack(project_on_axes(states.positions - boxes[rows, :2], boxes[rows, 4]))
    position_costs = 0.5 * np.square(offsets_m / stds_m).sum(axis=1)

    size_stds_m = 0.7 + np.array([0.05, 0.15]) * sizes_m  # AIS states whole meters, as the installer entered them
    length_costs, beam_costs = (
        compute_mismatch_costs(sizes_m[:, axis] - target_sizes_m[:, axis], size_stds_m[:, axis], max_cost)
        for axis, max_cost in enumerate([MAX_LENGTH_COST, MAX_BEAM_COST])
    )
    angles_rad = np.where(np.isnan(sizes_m[:, 0]), np.nan, wrap_angle(states.angles_rad - boxes[rows, 4]))
    heading_costs = compute_mismatch_costs(angles_rad, HEADING_STD_RAD, MAX_HEADING_COST)
    costs = position_costs + length_costs + beam_costs + heading_costs

    is_candidate = position_costs < MAX_POSITION_COST
    # An uncertain target is no evidence of identity, though it still prevents an accusation.
    is_vague = states.stds_m > MAX_IDENTIFYING_STD_M
    is_assignable = is_candidate & ~is_vague
    max_cost = MAX_POSITION_COST + MAX_LENGTH_COST + MAX_BEAM_COST + MAX_HEADING_COST
    matches = assign_candidates(
        rows[is_assignable],
        columns[is_assignable],
        costs[is_assignable],
        np.full(len(boxes), max_cost),
        AMBIGUITY_MARGIN,
    )
    is_size_different = length_costs >= MAX_LENGTH_COST
    results: dict[int, tuple[Reason, AisTarget | None]]
    results = dict.fromkeys(rows[is_candidate & is_vague & ~is_size_different].tolist(), (Reason.AIS_CONTESTED, None))
    is_reported = is_assignable & is_size_different
    different_pairs = set(zip(rows[is_reported].tolist(), columns[is_reported].tolist(), strict=True))
    for row, column, is_ambiguous, _ in matches:
        if is_ambiguous:
            results[row] = (Reason.AIS_CONTESTED, None)
        else:
            reason = Reason.AIS_SIZE_DIFFERS if (row, column) in different_pairs else Reason.AIS_MATCHED
            results[row] = (reason, reference.targets[column])
    return results
