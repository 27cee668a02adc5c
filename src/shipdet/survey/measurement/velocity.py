"""Velocity estimation and the moving-or-stationary test for plane tracks. Velocities are georeferenced, (2,).

The boxes of a moored vessel also move: the track can switch to a neighbor, the superstructure has parallax, and the
camera pose has errors. A velocity is reported only if none of these explains the displacement.
"""

import numpy as np

from shipdet.geometry.boxes import Array, wrap_angle
from shipdet.geometry.similarity import compute_angles, compute_norms, interpolate_points, rotate_vectors
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.track_store import FinishedTrack

MIN_DISPLACEMENT = 0.4  # hull lengths
MIN_SPEED = 0.004  # camera heights per second: 0.4 m/s at 100 m
MIN_LATERAL_SPEED = 0.02
MIN_FLOW_RATIO = 0.5  # of the optical flow's velocity to the boxes', along the latter
MAX_CENTER_HEIGHT = 0.12  # hull lengths, between the box center and the plane that image registration follows
MIN_CURVE_EXTENT = 2.0  # hull lengths; a vessel that swings at anchor can move less
MAX_CURVE_STRAIGHTNESS = 0.85  # net displacement over path length
CALIBRATION_ERROR = 0.02  # apparent displacement per distance flown or panned, each up to one camera height
TELEMETRY_ERROR = 0.05  # camera heights of apparent displacement, if no frame is registered


def estimate_velocity(
    track: FinishedTrack, georeference: Georeference, axes_rad: Array, length: float, camera_height: float
) -> Array:
    """Return the velocity of a vessel of `length`, whose long axis was observed at `axes_rad`.

    It is 0 if it is not steady, too low, or contradicted by optical flow.
    """
    if len(track.history) < 3:
        return np.zeros(2)
    times_s = track.history[:, 0]
    transform = georeference.interpolate_transform(times_s)
    positions = transform.transform_points(track.history[:, 1:])
    if (turning_velocity := _estimate_turning_velocity(track, positions, length, camera_height)) is not None:
        return turning_velocity
    velocity = _fit_slope(times_s, positions)
    speed = compute_norms(velocity)
    is_lateral = (np.abs(wrap_angle(compute_angles(velocity) - axes_rad)) > np.pi / 4).all()
    if speed <= (MIN_LATERAL_SPEED if is_lateral else MIN_SPEED) * camera_height:
        return np.zeros(2)
    residual_std = compute_norms(np.std(positions - velocity * times_s[:, None], axis=0))
    if residual_std >= speed * np.ptp(times_s) / 4:
        return np.zeros(2)
    if track.flow_velocity is not None:
        plane_residual = _fit_slope(times_s, track.history[:, 1:]) - track.flow_velocity
        flow_velocity = velocity - transform.transform_vectors(plane_residual).mean(axis=0)
        if flow_velocity @ velocity < MIN_FLOW_RATIO * speed**2:
            return np.zeros(2)
    return velocity


def is_displacement_significant(
    track: FinishedTrack, georeference: Georeference, velocity: Array, length: float, camera_height: float
) -> bool:
    """Return whether the displacement at `velocity` exceeds the box noise, the parallax and the pose error."""
    if not velocity.any():
        return False
    times_s = track.history[:, 0]
    duration_s = track.last_s - track.first_s
    displacement = velocity * duration_s
    camera_positions = interpolate_points(times_s, georeference.times_s, georeference.path)
    # A point one unit above the plane is displaced by this much, opposite to the camera.
    parallax = -_fit_slope(times_s, camera_positions) * duration_s / camera_height
    if parallax.any():
        max_height = MAX_CENTER_HEIGHT * length
        displacement -= parallax * np.clip(displacement @ parallax / (parallax @ parallax), -max_height, max_height)
    unregistered_fraction = georeference.compute_unregistered_fraction(track.first_s, track.last_s)
    path_length = compute_norms(np.diff(camera_positions, axis=0)).sum()
    pose_error = TELEMETRY_ERROR * camera_height * unregistered_fraction
    positions = georeference.interpolate_transform(times_s).transform_points(track.history[:, 1:])
    pan_length = georeference.compute_yaw_range(times_s) * compute_norms(positions - camera_positions).mean()
    pose_error += CALIBRATION_ERROR * (min(path_length, camera_height) + min(pan_length, camera_height))
    return bool(compute_norms(displacement) > MIN_DISPLACEMENT * length + pose_error)


def _estimate_turning_velocity(
    track: FinishedTrack, positions: Array, length: float, camera_height: float
) -> Array | None:
    """Return the velocity at the best observation of a vessel whose `positions` (n, 2) are on a curve, or None.

    A line fit underestimates that speed, down to 0 on a full circle. Optical flow must confirm the motion.
    """
    if not track.flow_speed > MIN_LATERAL_SPEED * camera_height:
        return None
    if compute_norms(positions - positions[0]).max() < MIN_CURVE_EXTENT * length + TELEMETRY_ERROR * camera_height:
        return None
    steps = np.diff(positions, axis=0)
    if compute_norms(steps.sum(axis=0)) > MAX_CURVE_STRAIGHTNESS * compute_norms(steps).sum():
        return None
    times_s = track.history[:, 0]
    speed = np.median(compute_norms(steps) / np.diff(times_s))
    if not 0 < MIN_FLOW_RATIO * speed < track.flow_speed:
        return None
    step_index = min(int(np.searchsorted(times_s, track.observations[0].time_s)), len(steps) - 1)
    return rotate_vectors(np.array([speed, 0]), compute_angles(steps[step_index]))


def _fit_slope(times_s: Array, positions: Array) -> Array:
    centered_s = times_s - times_s.mean()
    return centered_s @ positions / (centered_s @ centered_s)
