"""The input of the bundle adjustment: the rays to stationary hulls, with the telemetry's pose for each ray."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array, to_corners
from shipdet.geometry.similarity import compute_norms, interpolate_points
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.observation_store import FramePose
from shipdet.survey.measurement.observations import compute_edge_clearance
from shipdet.survey.measurement.track_merging import Vessel
from shipdet.survey.measurement.track_store import FinishedTrack
from shipdet.survey.measurement.visual_odometry import CameraPoseSample

MAX_TRACK_COUNT = 2000  # more tracks do not reduce the error, which GPS drift dominates
MAX_SAMPLE_COUNT = 12  # per track
MIN_BASELINE = 0.05  # camera heights
MAX_SPEED_M_S = 1.0  # a track may be too short to confirm a higher speed, which would then pass for parallax
MAX_PHOTO_GAP_S = 30.0  # between two photos of a hull, for its velocity to count as constant


class HullSamples(NamedTuple):
    """One row for each of n detections. A hull track is one pass over one vessel."""

    track_indices: Array  # (n,), ascending from 0
    vessel_indices: Array  # (n,)
    lengths_m: Array  # (n,), before the scale is corrected
    times_s: Array  # (n,)
    rays: Array  # (n, 2), to the hull's center, in normalized image coordinates
    focals_px: Array  # (n,)
    rotations: Array  # (n, 3, 3), as `Camera.rotation`, from the earth's axes
    heights_m: Array  # (n,), from the altimeter
    gps_positions_m: Array  # (n, 2), after the georeference's delay
    gps_velocities_m_s: Array  # (n, 2)
    gps_residuals_m: Array  # (n,), the distance from the path that odometry has smoothed

    def select_rows(self, rows: Array) -> "HullSamples":
        """Return the samples at `rows`, with consecutive track indices."""
        samples = HullSamples(*(column[rows] for column in self))
        return samples._replace(track_indices=np.unique(samples.track_indices, return_inverse=True)[1])


def collect_hull_samples(
    vessels: Sequence[object],
    tracks: Iterable[FinishedTrack],
    frame_poses: Iterable[FramePose],
    pose_samples: Sequence[CameraPoseSample],
    georeference: Georeference,
    is_video: bool,
) -> HullSamples | None:
    """Return the samples of the stationary `vessels` that the camera passed, or None if there are none."""
    if not georeference.is_georeferenced or len(pose_samples) < 2:
        return None
    table = _tabulate_detections(vessels, tracks, is_video)
    if not len(table):
        return None
    track_indices, vessel_indices, times_s = table[:, :3].T
    boxes = table[:, 3:]

    pose_times_s = georeference.times_s
    gps_path_m = np.array([sample.gps_position for sample in pose_samples])
    if is_video:  # a delayed reading must not be interpolated across a recording pause
        gps_path_m[[sample.is_cut for sample in pose_samples]] = np.nan
    reading_times_s = times_s + georeference.delay_s
    gps_positions_m = interpolate_points(reading_times_s, pose_times_s, gps_path_m)
    is_valid = np.isfinite(gps_positions_m).all(axis=1)
    is_valid &= (reading_times_s >= pose_times_s[0]) & (reading_times_s <= pose_times_s[-1])

    rays = np.zeros((len(table), 2))
    rotations = np.zeros((len(table), 3, 3))
    focals_px = np.zeros(len(table))
    heights_m = np.zeros(len(table))
    camera_by_time = {pose.time_s: pose.camera for pose in frame_poses if pose.camera}
    order = np.argsort(times_s)
    frame_times_s, start_indices = np.unique(times_s[order], return_index=True)
    for time_s, rows in zip(frame_times_s.tolist(), np.split(order, start_indices[1:]), strict=True):
        camera = camera_by_time[time_s]
        pose_index = int(np.searchsorted(pose_times_s, time_s))
        # The center of a box that the frame's edge truncates lags behind the hull, which would bias the parallax.
        is_valid[rows] &= compute_edge_clearance(camera.to_image(to_corners(boxes[rows])), camera.lens.size) >= 0
        rays[rows] = camera.lens.to_rays(camera.to_image(boxes[rows, :2]))
        heading_deg = np.degrees(georeference.headings_rad[pose_index])
        rotations[rows] = replace(camera, yaw_deg=camera.yaw_deg + heading_deg).rotation
        focals_px[rows] = camera.lens.focal_px
        heights_m[rows] = camera.height / pose_samples[pose_index].scale_drift

    velocities_m_s = np.diff(georeference.path, axis=0) / np.diff(pose_times_s).clip(1e-3)[:, None]
    samples = HullSamples(
        track_indices=track_indices.astype(int),
        vessel_indices=vessel_indices.astype(int),
        lengths_m=boxes[:, 2],
        times_s=times_s,
        rays=rays,
        focals_px=focals_px,
        rotations=rotations,
        heights_m=heights_m,
        gps_positions_m=gps_positions_m,
        gps_velocities_m_s=interpolate_points(times_s, (pose_times_s[1:] + pose_times_s[:-1]) / 2, velocities_m_s),
        gps_residuals_m=compute_norms(gps_positions_m - interpolate_points(times_s, pose_times_s, georeference.path)),
    )
    return _select_informative_samples(samples.select_rows(is_valid))


def _tabulate_detections(vessels: Sequence[object], tracks: Iterable[FinishedTrack], is_video: bool) -> Array:
    """Return rows (n, 8) of hull track index, vessel index, time and plane box, ordered by hull track and time."""
    vessel_index_by_track_id = {
        track.id: index
        for index, vessel in enumerate(vessels)
        if isinstance(vessel, Vessel) and not vessel.is_moving and compute_norms(vessel.raw_velocity) <= MAX_SPEED_M_S
        for track in vessel.tracks
    }
    stride = len(vessel_index_by_track_id) // MAX_TRACK_COUNT + 1
    tables = [np.zeros((0, 8))]
    for track in tracks:
        vessel_index = vessel_index_by_track_id.get(track.id)
        if vessel_index is not None and vessel_index % stride == 0:
            table = np.empty((len(track.history), 8))
            table[:, :2] = (track.id if is_video else vessel_index), vessel_index
            table[:, 2:5] = track.history
            table[:, 5:] = track.observations[0].box[2:]
            tables.append(table)
    table = np.concatenate(tables)
    table = table[np.lexsort((table[:, 2], table[:, 0]))]
    is_first = np.diff(table[:, 0], prepend=-1) != 0
    if not is_video:  # a track seldom spans two photos, so re-identification links them
        is_first[1:] |= np.diff(table[:, 2]) > MAX_PHOTO_GAP_S
    table[:, 0] = np.cumsum(is_first)
    return table


def _select_informative_samples(samples: HullSamples) -> HullSamples | None:
    """Keep up to `MAX_SAMPLE_COUNT` samples of each track whose baseline is at least `MIN_BASELINE`."""
    selections = []
    for rows in np.split(np.arange(len(samples.times_s)), np.flatnonzero(np.diff(samples.track_indices)) + 1):
        if len(rows) < 2:
            continue
        if compute_norms(np.ptp(samples.gps_positions_m[rows], axis=0)) >= MIN_BASELINE * samples.heights_m[rows[0]]:
            selections.append(rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_SAMPLE_COUNT)).round().astype(int)])
    return samples.select_rows(np.concatenate(selections)) if selections else None
