"""Where and when a survey saw the water, and how certain its detections are."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import shapely

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, to_corners
from shipdet.register.records import SurveyMetadata, VesselRecord

EDGE_MARGIN_M = 2.0  # a vessel is listed only if it is wholly in view
NEIGHBOR_RADIUS_M = 30.0
MIN_CERTAIN_CONFIDENCE = 0.5
UNKNOWN_BOX = (np.nan, np.nan, 0, 0, 0)


def stack_boxes(records: Sequence[VesselRecord]) -> Array:
    """Return the boxes (n, 5) of `records`. An unknown position is NaN, and an unknown size is 0."""
    return np.array([record.box or UNKNOWN_BOX for record in records], float).reshape(-1, 5)


def is_detection_doubtful(record: VesselRecord) -> bool:
    """Return whether `record` may be no vessel, a part of one, or a repetition of another row."""
    if record.is_confirmed:
        return False
    is_weak = record.confidence is not None and record.confidence < MIN_CERTAIN_CONFIDENCE
    return is_weak or record.suspected_duplicate_of is not None or record.length_m is None


def compute_coverage(metadata: SurveyMetadata) -> shapely.Geometry:
    """Return the area that was searched, on the survey plane. Without keyframes, it is the area among the vessels."""
    if metadata.coverage_wkt:
        return shapely.from_wkt(metadata.coverage_wkt)
    if metadata.keyframes:
        footprints = [keyframe.footprint for keyframe in metadata.keyframes if len(keyframe.footprint) > 2]
        return shapely.union_all([shapely.Polygon(footprint).buffer(0) for footprint in footprints])
    corners = to_corners(np.array([vessel.box for vessel in metadata.vessels if vessel.box]).reshape(-1, 5))
    surroundings = shapely.union_all(shapely.buffer(shapely.points(corners.mean(axis=1)), NEIGHBOR_RADIUS_M))
    return shapely.MultiPoint(corners.reshape(-1, 2)).convex_hull.buffer(EDGE_MARGIN_M).intersection(surroundings)


def contains_boxes(coverage: shapely.Geometry, boxes: Array) -> Array:
    """Return whether `coverage` contains the center and corners of each of `boxes` (n, 5), with a margin."""
    corners = to_corners(boxes + np.array([0, 0, 2 * EDGE_MARGIN_M, 2 * EDGE_MARGIN_M, 0]))
    points = np.concatenate([corners, boxes[:, None, :2]], axis=1)
    shapely.prepare(coverage)
    return shapely.contains_xy(coverage, points[..., 0], points[..., 1]).all(axis=1)


def compute_clock_offsets(metadata: SurveyMetadata, utc_offset_h: float | None) -> dict[str, float]:
    """Return the Unix time of the survey's time 0 by the clock of each source file that has one.

    Raises:
        InputError: No file has a time, or `utc_offset_h` is needed and missing, or contradicts a file's own offset.
    """
    offsets_s = {}
    for index, recording in enumerate(metadata.recordings):
        start_s = 0 if recording.start_s is None and index == 0 else recording.start_s
        local_time = datetime.fromisoformat(recording.start_time) if recording.start_time else None
        time = datetime.fromisoformat(recording.start_time_utc) if recording.start_time_utc else None
        if local_time and utc_offset_h is not None:
            given_time = local_time.replace(tzinfo=UTC) - timedelta(hours=utc_offset_h)
            if time and abs(given_time - time) > timedelta(minutes=1):
                stated_offset_h = (local_time.replace(tzinfo=UTC) - time) / timedelta(hours=1)
                raise InputError(
                    f"The UTC offset is {utc_offset_h:g}, but {recording.name} states {stated_offset_h:g}."
                )
            time = time or given_time
        elif local_time and not time:
            raise InputError(
                f"{recording.name} starts at {local_time:%Y-%m-%d %H:%M} local time, and AIS is in UTC.",
                hint="Give the aircraft clock's offset in hours with --utc-offset, such as 8 for China.",
            )
        if time and start_s is not None:
            offsets_s[recording.name] = time.timestamp() - start_s
    if not offsets_s:
        raise InputError(
            "The survey has no date and time, which AIS matching needs.",
            hint="Survey the flight again, with its subtitles or from its original photos.",
        )
    return offsets_s


def compute_vessel_times(
    records: Sequence[VesselRecord], metadata: SurveyMetadata, clock_offsets_s: dict[str, float]
) -> Array:
    """Return the Unix time (n,) of each position, or NaN. An added vessel has the time of the nearest keyframe."""
    times_s = np.full(len(records), np.nan)
    keyframe_centers = None
    for index, record in enumerate(records):
        if record.observations:
            observation = record.observations[0]
            times_s[index] = clock_offsets_s.get(observation.source, np.nan) + observation.time_s
        elif record.box and metadata.keyframes:
            if keyframe_centers is None:
                keyframe_centers = np.array([np.mean(frame.footprint, axis=0) for frame in metadata.keyframes])
            keyframe = metadata.keyframes[np.linalg.norm(keyframe_centers - record.box[:2], axis=1).argmin()]
            times_s[index] = clock_offsets_s.get(keyframe.source, np.nan) + keyframe.time_s
    return times_s
