"""Camera poses from the stationary vessels in a survey's `tracks.csv`."""

import csv
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from pathlib import Path

import cv2
import numpy as np

from shipdet.errors import wrap_read_errors
from shipdet.geometry.boxes import Array, Size
from shipdet.geometry.homography import orient_homography, transform_points
from shipdet.register.records import Keyframe, SurveyMetadata, VesselObservation
from shipdet.survey.measurement.keyframes import create_keyframe, select_keyframes
from shipdet.survey.outputs.tracks_csv import read_tracks

MIN_ALIGNMENT_POINT_COUNT = 3
SAMPLE_INTERVAL_S = 0.5
MIN_HOMOGRAPHY_POINT_COUNT = 8
MIN_SPREAD = 0.08  # the standard deviation of the points along their narrowest axis, over the frame's short side
INLIER_DISTANCE = 3.0  # on the survey plane


def read_keyframe_boxes(tracks_path: Path, keyframes: Sequence[Keyframe]) -> dict[int, dict[int, Array]]:
    """Return the corners (4, 2) of the vessels that were tracked in `keyframes`, by frame index and vessel id."""
    frame_indices = {keyframe.frame_index for keyframe in keyframes}
    last_frame_index = max(frame_indices, default=-1)
    tracked_frames = takewhile(lambda frame: frame[0] <= last_frame_index, read_tracks(tracks_path))
    return {
        frame_index: dict(zip(vessel_ids, corners, strict=True))
        for frame_index, vessel_ids, corners in tracked_frames
        if frame_index in frame_indices
    }


def align_keyframes(tracks_path: Path, metadata: SurveyMetadata) -> list[Keyframe]:
    """Return `metadata.keyframes`, each translated so that its stationary vessels lie under their outlines.

    A keyframe's pose has the GPS drift of its moment, whereas a vessel's position is an average over the flight.
    """
    positions = _get_stationary_positions(metadata)
    tracked_corners = read_keyframe_boxes(tracks_path, metadata.keyframes)
    aligned_keyframes = []
    for keyframe in metadata.keyframes:
        homography = np.array(keyframe.homography)
        offsets = [
            positions[vessel_id] - transform_points(homography, corners).mean(axis=0)
            for vessel_id, corners in tracked_corners.get(keyframe.frame_index, {}).items()
            if vessel_id in positions
        ]
        offsets = [offset for offset in offsets if np.isfinite(offset).all()]
        shift = np.median(offsets, axis=0) if len(offsets) >= MIN_ALIGNMENT_POINT_COUNT else np.zeros(2)
        homography[:2] += np.outer(shift, homography[2])
        footprint = list(map(tuple, (keyframe.footprint + shift).tolist()))
        aligned_keyframes.append(
            replace(keyframe, homography=list(map(tuple, homography.tolist())), footprint=footprint)
        )
    return aligned_keyframes


def _get_stationary_positions(metadata: SurveyMetadata) -> dict[int, tuple[float, float]]:
    return {vessel.id: vessel.box[:2] for vessel in metadata.vessels if vessel.box and not vessel.speed_m_s}


def recover_poses(
    tracks_path: Path, metadata: SurveyMetadata, start_times_s: Sequence[float], frame_size: Size
) -> SurveyMetadata:
    """Return `metadata` with keyframes that are fitted to the stationary vessels, and an observation of each vessel.

    It is for a survey that stores no poses. `start_times_s` has the start of each of `metadata.sources`.
    """
    positions = _get_stationary_positions(metadata)
    candidates = []
    best_observations: dict[int, tuple[float, VesselObservation]] = {}
    for frame_index, time_s, vessel_ids, corners in _sample_tracks(tracks_path):
        source = metadata.sources[bisect(start_times_s, time_s, lo=1) - 1]
        centers = corners.mean(axis=1)
        offsets_px = np.linalg.norm(centers - np.array(frame_size) / 2, axis=1).tolist()
        for vessel_id, offset_px, points in zip(vessel_ids, offsets_px, corners.tolist(), strict=True):
            if vessel_id not in best_observations or offset_px < best_observations[vessel_id][0]:
                observation = VesselObservation(source=source, frame_index=frame_index, time_s=time_s, corners=points)
                best_observations[vessel_id] = (offset_px, observation)
        is_known = [vessel_id in positions for vessel_id in vessel_ids]
        plane_points = np.array([positions[vessel_id] for vessel_id in vessel_ids if vessel_id in positions])
        if (homography := _fit_homography(centers[is_known], plane_points, frame_size)) is not None:
            candidates.append(create_keyframe(source, frame_index, time_s, frame_size, homography))
    vessels = [
        replace(vessel, observations=[best_observations[vessel.id][1]])
        if vessel.id in best_observations and not vessel.observations
        else vessel
        for vessel in metadata.vessels
    ]
    return replace(metadata, vessels=vessels, keyframes=select_keyframes(candidates))


def _sample_tracks(path: Path) -> Iterator[tuple[int, float, list[int], Array]]:
    """Yield the index, time, vessel ids and corners (n, 4, 2) of frames that are `SAMPLE_INTERVAL_S` apart."""
    next_time_s = 0.0
    with wrap_read_errors(path, csv.Error, IndexError), path.open(encoding="utf-8-sig", newline="") as file:
        rows = filter(any, csv.reader(file))
        next(rows, None)
        for (frame_index, time_s), frame_rows in groupby(rows, key=lambda row: (int(row[0]), float(row[1]))):
            if time_s >= next_time_s:
                next_time_s = time_s + SAMPLE_INTERVAL_S
                table = np.array(list(frame_rows), float)
                yield frame_index, time_s, table[:, 2].astype(int).tolist(), table[:, 4:].reshape(-1, 4, 2)


def _fit_homography(pixels: Array, plane_points: Array, frame_size: Size) -> Array | None:
    """Fit a homography (3, 3) to points that span the frame, and a similarity to few or nearly collinear points."""
    if len(pixels) < 3:
        return None
    spread_px = np.sqrt(max(np.linalg.eigvalsh(np.cov(pixels.T))[0], 0))
    if len(pixels) >= MIN_HOMOGRAPHY_POINT_COUNT and spread_px > MIN_SPREAD * min(frame_size):
        homography, _ = cv2.findHomography(pixels, plane_points, cv2.RANSAC, INLIER_DISTANCE)
        return None if homography is None else orient_homography(homography, pixels)
    matrix, _ = cv2.estimateAffinePartial2D(pixels, plane_points, ransacReprojThreshold=INLIER_DISTANCE)
    return None if matrix is None else np.vstack([matrix, (0, 0, 1)])
