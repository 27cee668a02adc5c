"""Camera pitch estimation from the image motion of the planar water surface."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from shipdet.geometry.camera import Camera, Lens
from shipdet.survey.sources.frames import SampledFrame
from shipdet.tracking.camera_motion import THUMBNAIL_LONG_SIDE_PX, Matches, Thumbnail

INTERVAL_S = 0.5
CANDIDATE_PITCHES_DEG = np.arange(-100.0, -24.0, 2.0)  # extends past -90, so that nadir is an interior minimum
MIN_POINT_COUNT, MIN_PAIR_COUNT = 25, 3
MIN_RESIDUAL_RATIO = 1.5  # of the residual at 10° or more from the best pitch to the best residual
MAX_DEVIATION_DEG = 4.0  # for the 80th percentile of the pairs' deviations from the median


class PitchEstimate(NamedTuple):
    pitch_deg: float
    std_deg: float


def estimate_pitch(
    sampled_frames: Iterable[SampledFrame],
    get_lens: Callable[[SampledFrame], Lens],
    match_points: Callable[[Thumbnail, Thumbnail], Matches],
) -> PitchEstimate | None:
    """Estimate one pitch for the flight. Return None if the drone hovered, saw only water or moved its gimbal."""
    thumbnails_and_lenses = (
        (Thumbnail.from_image(sampled_frame.image), get_lens(sampled_frame)) for sampled_frame in sampled_frames
    )
    pair_estimates = (
        estimate_pair_pitch(match_points(first, second), lens)
        for (first, lens), (second, _) in pairwise(thumbnails_and_lenses)
    )
    pitches_deg = np.array([pitch_deg for pitch_deg in pair_estimates if pitch_deg is not None])
    if len(pitches_deg) < MIN_PAIR_COUNT:
        return None
    median_deg = float(np.median(pitches_deg))
    deviation_deg = float(np.quantile(np.abs(pitches_deg - median_deg), 0.8))
    if deviation_deg > MAX_DEVIATION_DEG:
        return None
    return PitchEstimate(max(median_deg, -90), float(np.hypot(1, deviation_deg / 2)))


def estimate_pair_pitch(matches: Matches, lens: Lens) -> float | None:
    """Return the pitch in degrees at which two frames' projections onto the water differ by a similarity.

    Return None if `matches` does not determine one.
    """
    if len(matches.before) < MIN_POINT_COUNT:
        return None
    homography, inlier_mask = cv2.findHomography(*matches, cv2.RANSAC, 0.7 * max(lens.size) / THUMBNAIL_LONG_SIDE_PX)
    if homography is None or inlier_mask.sum() < MIN_POINT_COUNT:
        return None
    points = np.stack(matches)[:, inlier_mask.ravel() > 0]
    residuals = np.array([_compute_residual(Camera(lens, 1, pitch_deg), points) for pitch_deg in CANDIDATE_PITCHES_DEG])
    best_index = int(residuals.argmin())
    if (
        best_index in (0, len(CANDIDATE_PITCHES_DEG) - 1)
        or not np.isfinite(residuals[best_index - 1 : best_index + 2]).all()
    ):
        return None
    is_distant = np.abs(CANDIDATE_PITCHES_DEG - CANDIDATE_PITCHES_DEG[best_index]) >= 10
    if residuals[is_distant].min() < MIN_RESIDUAL_RATIO * residuals[best_index] + 1e-3:
        return None
    left, middle, right = residuals[best_index - 1 : best_index + 2]
    vertex_offset_deg = (left - right) / (left - 2 * middle + right)  # of the parabola; the step is 2°
    return float(CANDIDATE_PITCHES_DEG[best_index] + vertex_offset_deg)


def _compute_residual(camera: Camera, points: np.ndarray) -> float:
    """Return the mean squared reprojection error, in pixels, of the least-squares similarity on the water plane."""
    positions = camera.to_ground(points) @ (1, 1j)
    is_finite = np.isfinite(positions).all(axis=0)
    if is_finite.sum() < MIN_POINT_COUNT:
        return np.inf
    source, target = positions[:, is_finite]
    centered = source - source.mean()
    transformed = centered * np.vdot(centered, target) / np.vdot(centered, centered) + target.mean()
    return float(
        np.square(camera.to_image(np.column_stack([transformed.real, transformed.imag])) - points[1, is_finite]).mean()
    )
