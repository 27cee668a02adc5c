"""Verification of the telemetry against the images, after the flight.

The camera's velocity is known twice: from GPS, and from the image motion with the height and the lens. A constant
ratio between them is a scale error, which `measurement/scale` corrects.
Any other disagreement means that the telemetry does not describe these images.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.geometry.camera import Camera
from shipdet.geometry.geodesy import Origin, wrap_degrees
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import Telemetry, TelemetrySample
from shipdet.survey.calibration.assumptions import ScaleFlag
from shipdet.survey.calibration.camera_calibration import Calibration
from shipdet.survey.calibration.profiles import Z95
from shipdet.tracking.camera_motion import MIN_INLIER_COUNT, Thumbnail, match_optical_flow

MOTION_SAMPLE_INTERVAL_S = 0.7
MAX_FRAME_INTERVAL_S = 0.6
GPS_HALF_WINDOW_S = 2.0  # long enough for coordinates that are rounded to 11 m
GPS_SHORT_HALF_WINDOW_S = 0.6
# Waves are not rigid, and a passing ship fills only part of the frame: neither can contradict GPS.
MIN_RIGID_INLIER_FRACTION = 0.6
MIN_COVERED_CELL_COUNT = 6  # of a 3 x 3 grid
MIN_SPEED_M_S = 2.0
MAX_SPEED_RATIO = 2.5
MAX_CONFIRMING_SPEED_RATIO = 1.25
MAX_COURSE_ERROR_DEG = 45
MIN_SAMPLE_COUNT = 2
DURATION_TOLERANCE_S = 2.5  # cues may be one second apart, and the last ones are often missing
SCALE_TOLERANCE = 0.04  # a smaller difference may be due to registering on quays rather than on decks
MAX_STEADY_CHANGE = 0.15  # relative, between the mean GPS velocities of the two windows
MAX_SCALE_RANGE = 1.3  # within a flight; a smaller ratio may be due to buildings under the path


class MotionSample(NamedTuple):
    """The camera's velocity at one time, by two methods."""

    image_speed_m_s: float
    gps_speed_m_s: float
    course_error_deg: float  # NaN without a compass
    is_rigid_scene: bool
    is_steady: bool  # whether the GPS velocity is constant, so that its mean equals its value at this time

    @property
    def is_moving(self) -> bool:
        return max(self.image_speed_m_s, self.gps_speed_m_s) > MIN_SPEED_M_S

    def is_consistent(self, max_speed_ratio: float) -> bool:
        """Return whether the two velocities agree in direction, and in speed up to `max_speed_ratio`."""
        low_m_s, high_m_s = sorted((self.image_speed_m_s, self.gps_speed_m_s))
        return high_m_s <= max_speed_ratio * low_m_s and not abs(self.course_error_deg) > MAX_COURSE_ERROR_DEG


class MotionFrame(NamedTuple):
    video_index: int
    telemetry_sample: TelemetrySample
    thumbnail: Thumbnail
    camera: Camera  # in meters, above the origin and facing north


class MotionSampler:
    """Collects a `MotionSample` every `MOTION_SAMPLE_INTERVAL_S` from consecutive video frames."""

    def __init__(self, telemetry: Telemetry) -> None:
        self.telemetry = telemetry
        self.samples_by_video: dict[int, list[MotionSample]] = defaultdict(list)
        self._previous: MotionFrame | None = None
        self._next_sample_s = 0.0

    def add_frame(self, frame: MotionFrame) -> None:
        """Add the next frame that has a metric camera."""
        previous = self._previous
        self._previous = frame
        time_s = frame.telemetry_sample.time_s
        if not previous or previous.video_index != frame.video_index or time_s < self._next_sample_s:
            return
        interval_s = time_s - previous.telemetry_sample.time_s
        if not 0 < interval_s < MAX_FRAME_INTERVAL_S or math.isnan(frame.telemetry_sample.latitude):
            return
        self._next_sample_s = time_s + MOTION_SAMPLE_INTERVAL_S
        long_velocity, short_velocity = (
            _compute_gps_velocity(self.telemetry, time_s - half_window_s, time_s + half_window_s)
            for half_window_s in (GPS_HALF_WINDOW_S, GPS_SHORT_HALF_WINDOW_S)
        )
        if long_velocity is None or short_velocity is None:
            return
        if not (motion := _estimate_camera_displacement(previous, frame)):
            return
        displacement_m, is_rigid_scene = motion
        image_speed_m_s = math.hypot(*displacement_m) / interval_s
        image_course_deg = _compute_course_deg(displacement_m) + previous.telemetry_sample.yaw
        is_steady = math.dist(short_velocity, long_velocity) < MAX_STEADY_CHANGE * math.hypot(*long_velocity)
        candidates = []
        # A turn biases the long window, and rounded coordinates the short one, so either may agree with the images.
        for velocity in [long_velocity] if is_steady else [long_velocity, short_velocity]:
            course_error_deg = wrap_degrees(image_course_deg - _compute_course_deg(velocity))
            candidates.append(
                MotionSample(image_speed_m_s, math.hypot(*velocity), course_error_deg, is_rigid_scene, is_steady)
            )
        sample = min(
            candidates,
            key=lambda sample: (not sample.is_consistent(MAX_SPEED_RATIO), abs(sample.gps_speed_m_s - image_speed_m_s)),
        )
        self.samples_by_video[frame.video_index].append(sample)


def _compute_course_deg(vector: Array) -> float:
    """Return the direction of `vector` (2,), east and south, in degrees clockwise from north."""
    return math.degrees(math.atan2(vector[0], -vector[1]))


def _compute_gps_velocity(telemetry: Telemetry, start_s: float, end_s: float) -> Array | None:
    """Return the mean velocity (2,) in the interval, east and south in meters per second."""
    times_s = telemetry.series["latitude"][0]
    window_s = np.clip([start_s, end_s], times_s[0], times_s[-1])
    first, last = map(telemetry.interpolate_sample, window_s)
    displacement_m = Origin(first.latitude, first.longitude).to_local(last.latitude, last.longitude)
    return displacement_m / np.ptp(window_s) if np.isfinite(displacement_m).all() and np.ptp(window_s) >= 1 else None


def _estimate_camera_displacement(first: MotionFrame, second: MotionFrame) -> tuple[Array, bool] | None:
    """Return the displacement (2,) in meters, on the first camera's plane, and whether a rigid scene fills the view."""
    first_px, second_px = match_optical_flow(first.thumbnail, second.thumbnail)
    targets = first.camera.to_ground(first_px)
    sources = second.camera.to_ground(second_px)
    is_finite = np.isfinite(sources + targets).all(axis=1)
    if is_finite.sum() < MIN_INLIER_COUNT:
        return None
    tolerance_m = first.thumbnail.scale * first.camera.compute_max_gsd()
    matrix, inlier_mask = cv2.estimateAffinePartial2D(
        sources[is_finite], targets[is_finite], ransacReprojThreshold=tolerance_m
    )
    if matrix is None or inlier_mask.sum() < MIN_INLIER_COUNT:
        return None
    inliers_px = first_px[is_finite][inlier_mask.ravel() > 0]
    covered_cell_count = len(np.unique((3 * inliers_px / first.camera.lens.size).astype(int), axis=0))
    is_rigid = float(inlier_mask.mean()) >= MIN_RIGID_INLIER_FRACTION
    return matrix[:, 2], is_rigid and covered_cell_count >= MIN_COVERED_CELL_COUNT


def compute_telemetry_excess_s(recording: Recording) -> float:
    """Return by how much the telemetry outlasts the video, or 0 within the tolerance. It is negative if it is short."""
    if not recording.has_telemetry or not recording.duration_s:
        return 0
    excess_s = recording.telemetry_duration_s - recording.duration_s
    return excess_s if abs(excess_s) > DURATION_TOLERANCE_S else 0


def find_contradiction(recording: Recording, samples: Sequence[MotionSample]) -> str | None:
    """Return why the telemetry of `recording` does not describe its images, or None if it may.

    Telemetry of the video's duration is trusted unless the image motion refutes it. Telemetry of another duration
    must be confirmed, except that a short file is accepted if both show a hover.
    """
    moving_samples = [sample for sample in samples if sample.is_moving]
    refuting_count = sum(
        sample.is_rigid_scene and not sample.is_consistent(MAX_SPEED_RATIO) for sample in moving_samples
    )
    if refuting_count >= max(MIN_SAMPLE_COUNT, len(moving_samples) / 2, len(samples) / 4):
        return "its GPS track and heading contradict the motion of the images"
    excess_s = compute_telemetry_excess_s(recording)
    confirming_count = sum(sample.is_consistent(MAX_CONFIRMING_SPEED_RATIO) for sample in moving_samples)
    is_confirmed = confirming_count >= max(MIN_SAMPLE_COUNT, len(moving_samples) / 2)
    if is_confirmed or not excess_s or (excess_s < 0 and len(moving_samples) < MIN_SAMPLE_COUNT):
        return None
    return (
        f"it lasts {recording.telemetry_duration_s:.0f} s and the video {recording.duration_s:.0f} s, "
        "and the motion of the images does not confirm it"
    )


def reject_telemetry(calibration: Calibration, recording: Recording, contradiction: str) -> Calibration:
    """Return `calibration` without meters, unless the options replace the telemetry's scale and pitch."""
    options = calibration.options
    note = (
        f"The telemetry of {recording.path.name} does not match the video: {contradiction}. "
        "Check that the .SRT file is this video's, and that the video was not trimmed, rotated or mirrored."
    )
    if options.pitch is not None and (options.altitude or options.meters_per_pixel or options.known_vessel):
        return replace(calibration, notes=(*calibration.notes, note))
    return withhold_meters(calibration, note, "--altitude and --pitch")


def withhold_meters(calibration: Calibration, note: str, missing_options: str) -> Calibration:
    """Return `calibration` without a scale, with `note` as the reason and `missing_options` as the remedy."""
    return replace(
        calibration, is_metric=False, is_rectified=False, missing_options=missing_options, scale_flags=(), notes=(note,)
    )


def cover_scale_changes(calibration: Calibration, samples: Sequence[MotionSample]) -> Calibration:
    """Widen the intervals if the image scale changes in a way that the telemetry does not explain, as by a zoom."""
    log_ratios = [
        math.log(sample.image_speed_m_s / sample.gps_speed_m_s)
        for sample in samples
        if sample.is_rigid_scene
        and sample.is_steady
        and sample.gps_speed_m_s > MIN_SPEED_M_S
        and sample.image_speed_m_s > MIN_SPEED_M_S
    ]
    if not calibration.is_metric or len(log_ratios) < 2 * MIN_SAMPLE_COUNT:
        return calibration
    outlier_count = max(len(log_ratios) // 10, 1)
    log_range = float(np.ptp(sorted(log_ratios)[outlier_count:-outlier_count]))
    if log_range <= math.log(MAX_SCALE_RANGE):
        return calibration
    note = (
        f"Relative to the GPS track, the image scale varies by a factor of {math.exp(log_range):.1f}, as from a zoom "
        "that the telemetry does not report, or from high ground. The intervals cover that factor."
    )
    scale_std = math.hypot(calibration.uncertainty.scale, (log_range + SCALE_TOLERANCE) / Z95)
    return replace(
        calibration,
        uncertainty=replace(calibration.uncertainty, scale=scale_std),
        scale_flags=tuple(dict.fromkeys((*calibration.scale_flags, ScaleFlag.DISAGREES_WITH_GPS))),
        notes=(*calibration.notes, note),
    )
