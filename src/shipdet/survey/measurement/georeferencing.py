"""Georeferencing of the visual odometry plane, after the whole flight is processed.

Visual odometry is accurate over seconds, and GPS over minutes. Comparing them also gives the telemetry delay, the
compass bias and the scale error. Each of these, if uncorrected, displaces a vessel by meters.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shipdet.geometry.boxes import Array
from shipdet.geometry.similarity import (
    Similarity2D,
    compute_angles,
    compute_norms,
    compute_rotation_moments,
    interpolate_points,
    rotate_vectors,
)
from shipdet.survey.measurement.smoothing import average_gaussian_window, detrend_piecewise, smooth_locally_linear
from shipdet.survey.measurement.visual_odometry import CameraPoseSample

BASELINE_S = 2.0  # the interval over which displacements are compared
SMOOTHING_STD_S = 6.0
END_MARGIN_S = 0.5  # at both ends of a video, readings are held or missing
DETREND_WINDOW_S = 30.0  # the interval over which odometry drift is approximately linear
COURSE_SMOOTHING_STD_S = 20.0  # without a compass
CANDIDATE_DELAYS_S = np.linspace(-0.6, 0.6, 61)
DISPLACEMENT_STD_M = 0.4
YAW_STD_DEG = 0.3
DELAY_PRIOR_STD_S = 0.3
COMPASS_PRIOR_STD_RAD = math.radians(2.5)
MIN_PATH_LENGTH_M = 20.0  # required to estimate the heading or the scale from the GPS path
MAX_SCALE_RATIO = 2.5
SCALE_ITERATION_COUNT = 3
MAD_TO_STD = 1.4826  # for a normal distribution


class GaussMarkovProcess(NamedTuple):
    """A stationary error whose autocorrelation decays exponentially."""

    std: float
    time_constant_s: float


# On each axis, in meters: 0.21 m in one second. From Rankin (1994), as tabulated by Beard and McLain (2012).
GPS_DRIFT = GaussMarkovProcess(std=0.21 * math.sqrt(1100 / 2), time_constant_s=1100)


@dataclass(frozen=True)
class Georeference:
    """The plane-to-earth similarity at each of n pose samples; the identity unless `is_georeferenced`."""

    times_s: Array  # (n,)
    plane_path: Array  # (n, 2), the camera positions on the plane
    path: Array  # (n, 2), the camera positions on the earth
    scales: Array  # (n,)
    headings_rad: Array  # (n,), unwrapped
    is_georeferenced: bool
    delay_s: float = 0.0
    scale: float | None = None  # GPS distance over the distance from height and lens; None if the path is too short
    scale_std: float | None = None  # relative; it excludes the height of the registered surface above the water
    unregistered_times_s: tuple[float, ...] = ()  # of the pose samples at which image registration failed
    yaws_rad: Array | None = None  # (n,), of the camera on the plane, unwrapped

    def interpolate_transform(self, times_s: ArrayLike) -> Similarity2D:
        """Return the transforms from the plane to the earth for points observed at `times_s` (...)."""
        times_s = np.asarray(times_s)
        scales = np.interp(times_s, self.times_s, self.scales)
        angles_rad = np.interp(times_s, self.times_s, self.headings_rad)
        camera_offsets = rotate_vectors(interpolate_points(times_s, self.times_s, self.plane_path), angles_rad)
        translations = interpolate_points(times_s, self.times_s, self.path) - camera_offsets * scales[..., None]
        return Similarity2D(scales, angles_rad, translations)

    def compute_yaw_range(self, times_s: Array) -> float:
        """Return the angle in radians through which the camera turns during `times_s` (m,)."""
        return 0.0 if self.yaws_rad is None else float(np.ptp(np.interp(times_s, self.times_s, self.yaws_rad)))

    def compute_unregistered_fraction(self, start_s: float, end_s: float) -> float:
        """Return the fraction of the steps from `start_s` to `end_s` in which image registration failed."""
        step_count = bisect(self.times_s, end_s) - bisect(self.times_s, start_s)
        failure_count = bisect(self.unregistered_times_s, end_s) - bisect(self.unregistered_times_s, start_s)
        return failure_count / max(step_count, 1)


class FlightSegment:
    """The pose samples between two recording pauses as arrays, and the baselines over which they are compared.

    A baseline is an interval of `lag` samples with unbroken registration and GPS, from one of `start_indices`.
    """

    def __init__(self, pose_samples: Sequence[CameraPoseSample], is_video: bool) -> None:
        self.is_video = is_video
        self.times_s = np.array([sample.time_s for sample in pose_samples])
        self.positions = np.array([sample.position for sample in pose_samples], float)
        self.yaws_deg = np.array([sample.yaw_deg for sample in pose_samples])
        self.scale_drifts = np.array([sample.scale_drift for sample in pose_samples])
        self.scale_center_offsets = np.array([sample.scale_center_offset for sample in pose_samples])
        self.gps_positions = np.array([sample.gps_position for sample in pose_samples])
        self.compass_yaws_deg = np.array([sample.compass_yaw_deg for sample in pose_samples])
        self.has_position = np.isfinite(self.gps_positions).all(axis=1)
        self.has_yaw = np.isfinite(self.compass_yaws_deg)
        self.interval_s = float(np.median(np.diff(self.times_s))) if len(pose_samples) > 1 else BASELINE_S
        self.lag = max(round(BASELINE_S / self.interval_s), 1)
        self.baseline_weight = 1 / self.lag  # overlapping baselines are strongly correlated

        is_registered = np.array([sample.is_registered for sample in pose_samples])
        failure_counts = np.cumsum(~is_registered | ~self.has_position)
        is_unbroken = failure_counts[self.lag :] == failure_counts[: -self.lag]
        is_usable = is_unbroken & self.has_position[: -self.lag]
        if is_video:  # delayed readings are missing at both ends
            is_usable &= self.times_s[: -self.lag] > self.times_s[0] + CANDIDATE_DELAYS_S[-1]
            is_usable &= self.times_s[self.lag :] < self.times_s[-1] + CANDIDATE_DELAYS_S[0]
        self.start_indices = np.flatnonzero(is_usable)

    def compute_plane_path(self, scale: float) -> Array:
        """Return the camera's plane positions (n, 2), given the factor `scale` that corrects plane distances."""
        return self.positions + self.scale_center_offsets * (1 - 1 / scale)

    def compute_visual_displacements(self, scale: float) -> Array:
        """Return the odometry displacement of each baseline, in meters along the plane's axes."""
        displacements = self._subtract_baseline_ends(self.compute_plane_path(scale))
        return scale * displacements / self.scale_drifts[self.start_indices, None]

    def compute_gps_displacements(self, delay_s: float) -> Array:
        """Return the GPS displacement of each baseline, in meters east and south."""
        return self._subtract_baseline_ends(self.interpolate_gps_positions(delay_s))

    def interpolate_gps_positions(self, delay_s: float) -> Array:
        is_valid = self.has_position
        return interpolate_points(self.times_s + delay_s, self.times_s[is_valid], self.gps_positions[is_valid])

    def compute_yaw_offsets(self, delay_s: float) -> Array:
        """Return the compass yaw minus the odometry yaw (n,), in radians. It is 0 without a compass."""
        if not self.has_yaw.any():
            return np.zeros(len(self.times_s))
        unwrapped_deg = np.unwrap(self.compass_yaws_deg[self.has_yaw], period=360)
        return np.radians(np.interp(self.times_s + delay_s, self.times_s[self.has_yaw], unwrapped_deg) - self.yaws_deg)

    def smooth_readings(self, values: Array, is_known: Array, delay_s: float) -> Array:
        """Smooth `values` (n,) where `is_known`, ignoring the readings that are held at both ends of a video."""
        margin_s = END_MARGIN_S if self.is_video else 0
        reading_times_s = self.times_s + delay_s
        is_valid = is_known & (reading_times_s >= self.times_s[0] + margin_s)
        is_valid &= reading_times_s <= self.times_s[-1] - margin_s
        return smooth_locally_linear(
            values, is_valid if is_valid.any() else is_known, SMOOTHING_STD_S / self.interval_s
        )

    def _subtract_baseline_ends(self, positions: Array) -> Array:
        return positions[self.start_indices + self.lag] - positions[self.start_indices]


class ScaleEstimate(NamedTuple):
    scale: float
    relative_std: float


class DelayEstimate(NamedTuple):
    cost: float
    delay_s: float
    compass_bias_rad: float
    scale_correction: float


def estimate_georeference(pose_samples: Sequence[CameraPoseSample], is_video: bool) -> Georeference:
    """Estimate the georeference of a flight from its `pose_samples`.

    Only video has a telemetry delay. Each segment between recording pauses is fitted separately, so that smoothing
    does not cross the discontinuity. The returned `delay_s` and `scale` are those of the longest segment.
    """
    cut_indices = [index for index, sample in enumerate(pose_samples) if sample.is_cut]
    boundaries = pairwise([0, *cut_indices, len(pose_samples)])
    segments = [_georeference_segment(FlightSegment(pose_samples[start:end], is_video)) for start, end in boundaries]
    if len(segments) > 1 and not all(segment.is_georeferenced for segment in segments):
        segments = [_georeference_segment(FlightSegment(pose_samples, is_video))]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(segment, name) for segment in segments])
        for name in ("times_s", "plane_path", "path", "scales", "headings_rad")
    }
    fields["headings_rad"] = np.unwrap(fields["headings_rad"])
    fields["yaws_rad"] = np.radians([sample.yaw_deg for sample in pose_samples])
    fields["unregistered_times_s"] = tuple(sample.time_s for sample in pose_samples if not sample.is_registered)
    return replace(max(segments, key=lambda segment: len(segment.times_s)), **fields)


def estimate_scale(segment: FlightSegment) -> ScaleEstimate | None:
    """Return the median ratio of GPS to visual displacement, over the baselines well above the GPS error.

    Return None if their weighted total is below `MIN_PATH_LENGTH_M`.
    """
    gps_distances_m = compute_norms(segment.compute_gps_displacements(0))
    scale = 1.0
    for _ in range(SCALE_ITERATION_COUNT):  # the camera's plane positions depend on the scale
        ratios = gps_distances_m / np.maximum(compute_norms(segment.compute_visual_displacements(scale)), 1e-9)
        is_usable = (ratios > 1 / MAX_SCALE_RATIO) & (ratios < MAX_SCALE_RATIO)
        is_usable &= gps_distances_m > 5 * DISPLACEMENT_STD_M
        if segment.baseline_weight * gps_distances_m[is_usable].sum() < MIN_PATH_LENGTH_M:
            return None
        scale *= float(np.median(ratios[is_usable]))

    log_ratios = np.log(ratios[is_usable])
    ratio_std = MAD_TO_STD * np.median(np.abs(log_ratios - np.median(log_ratios)))
    independent_count = segment.baseline_weight * len(log_ratios)
    sampling_std = ratio_std * math.sqrt(math.pi / 2 / independent_count)  # the standard error of a median
    # Drift does not average out: it changes the extent of the whole path.
    start_indices = segment.start_indices[is_usable]
    indices = np.concatenate([start_indices, start_indices + segment.lag])
    decorrelation = 1 - math.exp(-np.ptp(segment.times_s[indices]) / GPS_DRIFT.time_constant_s)
    extent_m = compute_norms(np.ptp(segment.gps_positions[indices], axis=0))
    drift_std = GPS_DRIFT.std * math.sqrt(2 * decorrelation) / extent_m
    return ScaleEstimate(scale, math.hypot(sampling_std, drift_std))


def estimate_delay(segment: FlightSegment, scale: float) -> DelayEstimate:
    """Return the most probable telemetry delay, with the compass bias and the correction of `scale` at that delay."""
    displacements = segment.compute_visual_displacements(scale)
    delays_s = CANDIDATE_DELAYS_S.tolist() if segment.is_video else [0.0]
    return min(_evaluate_delay(segment, displacements, delay_s) for delay_s in delays_s)


def estimate_heading(segment: FlightSegment, scale: float, delay: DelayEstimate) -> Array | None:
    """Return the rotation (n,) from the plane to the earth, in radians, from the compass or else the GPS course.

    Return None if there is no compass and the path is shorter than `MIN_PATH_LENGTH_M`.
    """
    if segment.has_yaw.any():
        offsets_rad = segment.compute_yaw_offsets(delay.delay_s) + delay.compass_bias_rad
        return segment.smooth_readings(offsets_rad, segment.has_yaw, delay.delay_s)
    displacements = segment.compute_visual_displacements(scale)
    if segment.baseline_weight * compute_norms(displacements).sum() < MIN_PATH_LENGTH_M:
        return None
    moments = np.zeros((len(segment.times_s), 2))
    gps_displacements = segment.compute_gps_displacements(delay.delay_s)
    moments[segment.start_indices + segment.lag // 2] = compute_rotation_moments(displacements, gps_displacements)
    window_std = COURSE_SMOOTHING_STD_S / segment.interval_s
    local_moments = np.column_stack([average_gaussian_window(values, window_std) for values in moments.T])
    return compute_angles(local_moments + 0.01 * moments.mean(axis=0))


def _evaluate_delay(segment: FlightSegment, displacements: Array, delay_s: float) -> DelayEstimate:
    """Fit a rotation and a scale from the visual `displacements` to GPS at `delay_s`, and compute the robust cost."""
    has_compass = segment.has_yaw.any()
    yaw_offsets_rad = segment.compute_yaw_offsets(delay_s)[segment.start_indices]
    visual = rotate_vectors(displacements, yaw_offsets_rad)
    gps = segment.compute_gps_displacements(delay_s)
    is_inlier = np.abs(compute_norms(visual) - compute_norms(gps)) < 0.2 * compute_norms(gps)

    # The prior is one more pair of equal vectors.
    prior_weight = (DISPLACEMENT_STD_M / COMPASS_PRIOR_STD_RAD) ** 2 if has_compass else 1e-9
    moment = segment.baseline_weight * compute_rotation_moments(visual, gps)[is_inlier].sum(axis=0) + (prior_weight, 0)
    total_weight = segment.baseline_weight * np.square(visual[is_inlier]).sum() + prior_weight
    bias_rad = float(compute_angles(moment))
    scale_correction = float(compute_norms(moment) / total_weight)

    residuals_m = compute_norms(gps - scale_correction * rotate_vectors(visual, bias_rad))
    # Odometry yaw drifts slowly, so the detrended offset is attributed to an error in `delay_s`.
    yaw_residuals_deg = np.degrees(detrend_piecewise(yaw_offsets_rad, round(DETREND_WINDOW_S / segment.interval_s)))
    residuals = np.concatenate([residuals_m / DISPLACEMENT_STD_M, yaw_residuals_deg / YAW_STD_DEG])
    prior_cost = (delay_s / DELAY_PRIOR_STD_S) ** 2
    if has_compass:
        prior_cost += (bias_rad / COMPASS_PRIOR_STD_RAD) ** 2
    cost = segment.baseline_weight * np.log1p(residuals**2).sum() + prior_cost / 2
    return DelayEstimate(cost, delay_s, bias_rad, scale_correction)


def _georeference_segment(segment: FlightSegment) -> Georeference:
    times_s = segment.times_s
    identity = Georeference(
        times_s, segment.positions, segment.positions, np.ones(len(times_s)), np.zeros(len(times_s)), False
    )
    if not segment.has_position.any():
        return identity
    scale_estimate = estimate_scale(segment)
    scale = scale_estimate.scale if scale_estimate else 1.0
    delay = estimate_delay(segment, scale)
    headings_rad = estimate_heading(segment, scale, delay)
    if headings_rad is None:
        return identity
    scale *= delay.scale_correction
    scales = scale / segment.scale_drifts
    plane_path = segment.compute_plane_path(scale)
    steps = rotate_vectors(np.diff(plane_path, axis=0, prepend=plane_path[:1]), headings_rad) * scales[:, None]
    odometry_path = np.cumsum(steps, axis=0)
    residuals = segment.interpolate_gps_positions(delay.delay_s) - odometry_path
    drift = [segment.smooth_readings(values, segment.has_position, delay.delay_s) for values in residuals.T]
    path = odometry_path + np.column_stack(drift)
    georeference = Georeference(times_s, plane_path, path, scales, headings_rad, True, delay.delay_s)
    return replace(georeference, scale=scale, scale_std=scale_estimate.relative_std) if scale_estimate else georeference
