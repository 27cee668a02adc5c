"""Visual odometry: the camera pose of each frame, on a plane in which moored vessels are stationary.

Image registration gives the motion between frames, with telemetry as the fallback. The plane drifts slowly relative
to the earth; `georeferencing.py` corrects this after the flight.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.geometry.camera import Camera
from shipdet.geometry.geodesy import Origin, wrap_degrees
from shipdet.geometry.similarity import compute_angles, compute_norms, compute_rotation_moments, rotate_vectors
from shipdet.io.telemetry.series import TelemetrySample
from shipdet.tracking.camera_motion import Matches, fit_plane_similarity

MAX_SCALE_CHANGE = 1.3  # between two frames, beyond the change that the telemetry explains
SCALE_DRIFT_DECAY = 0.9  # the per-frame weight of the visual scale; the remainder is the altimeter's
COURSE_DECAY = 0.98  # per frame
MIN_FLIGHT_SPEED_M_S = 3.0
MAX_FLIGHT_SPEED_M_S = 25.0
SEGMENT_OFFSET = 5  # camera heights, enough to be outside the field of view


class CameraPoseSample(NamedTuple):
    """The camera pose of one frame, from odometry and from telemetry. Missing telemetry values are NaN."""

    time_s: float
    position: Array  # (2,), on the plane
    yaw_deg: float  # unwrapped
    scale_drift: float  # odometry height over altimeter height
    is_registered: bool
    gps_position: Array  # (2,), in meters from the origin
    compass_yaw_deg: float
    scale_center_offset: Array = np.zeros(2)  # from the camera position to the fixed point of a scale error
    is_cut: bool = False  # whether the recording was interrupted before this frame


class VisualOdometry:
    """Accumulates camera poses on the odometry plane.

    `focal_variance_fraction` is the fraction of the scale variance due to the focal length rather than the height.
    """

    def __init__(self, origin: Origin | None, focal_variance_fraction: float) -> None:
        self.origin = origin
        self.focal_variance_fraction = focal_variance_fraction
        self.pose_samples: list[CameraPoseSample] = []
        self._previous_camera: Camera | None = None
        self._course_moment = np.zeros(2)  # its direction is the rotation from earth to plane axes

    def update(self, local_camera: Camera, matches: Matches, telemetry: TelemetrySample, may_be_cut: bool) -> Camera:
        """Estimate, record and return the camera pose of the next frame.

        `local_camera` has this frame's lens, height and tilt. `matches` are from the previous frame to this one.
        With `may_be_cut`, a discontinuity in the image or the position is recorded as a recording pause.
        """
        gps_position = np.full(2, np.nan)
        if self.origin:
            gps_position = self.origin.to_local(telemetry.latitude, telemetry.longitude)
        camera = local_camera
        is_registered = False
        is_cut = False
        if previous_camera := self._previous_camera:
            interval_s = telemetry.time_s - self.pose_samples[-1].time_s
            gps_displacement = gps_position - self.pose_samples[-1].gps_position
            gps_distance_m = compute_norms(gps_displacement)
            visual_estimate = _estimate_from_matches(matches, previous_camera, local_camera)
            # Dirt on the lens, or a ship at the drone's velocity on featureless water, gives a false zero motion.
            if (
                visual_estimate
                and gps_distance_m > MIN_FLIGHT_SPEED_M_S * interval_s
                and math.dist(visual_estimate.position, previous_camera.position) < gps_distance_m / 4
            ):
                visual_estimate = None
            is_cut = may_be_cut and bool(not visual_estimate or gps_distance_m > MAX_FLIGHT_SPEED_M_S * interval_s)
            if is_cut and np.isnan(gps_distance_m):  # unknown position: avoid overlap with earlier segments
                max_east = max(sample.position[0] for sample in self.pose_samples)
                camera = replace(local_camera, position=(max_east + SEGMENT_OFFSET * local_camera.height, 0))
            elif visual_estimate and not is_cut:
                camera = visual_estimate
                is_registered = True
                if np.isfinite(gps_distance_m):
                    displacement = np.subtract(camera.position, previous_camera.position)
                    self._course_moment *= COURSE_DECAY
                    self._course_moment += compute_rotation_moments(gps_displacement, displacement)
            else:
                camera = self._estimate_from_telemetry(local_camera, gps_displacement, telemetry.yaw)
        self._previous_camera = camera
        sample = CameraPoseSample(
            time_s=telemetry.time_s,
            position=np.array(camera.position, float),
            yaw_deg=camera.yaw_deg,
            scale_drift=camera.height / local_camera.height,
            is_registered=is_registered,
            gps_position=gps_position,
            compass_yaw_deg=telemetry.yaw,
            # A height error scales the image about the nadir, and a focal length error about the look-at point.
            scale_center_offset=self.focal_variance_fraction * camera.look_at_offset,
            is_cut=is_cut,
        )
        self.pose_samples.append(sample)
        return camera

    def _estimate_from_telemetry(self, local_camera: Camera, gps_displacement: Array, compass_yaw_deg: float) -> Camera:
        previous = self.pose_samples[-1]
        yaw_deg = previous.yaw_deg
        displacement = np.zeros(2)
        if math.isfinite(compass_yaw_deg - previous.compass_yaw_deg):
            yaw_deg += wrap_degrees(compass_yaw_deg - previous.compass_yaw_deg)
            displacement = rotate_vectors(gps_displacement, math.radians(previous.yaw_deg - previous.compass_yaw_deg))
        elif self._course_moment.any():
            displacement = rotate_vectors(gps_displacement, compute_angles(self._course_moment))
        return replace(local_camera, yaw_deg=yaw_deg, position=tuple(previous.position + np.nan_to_num(displacement)))


def _estimate_from_matches(matches: Matches, previous_camera: Camera, local_camera: Camera) -> Camera | None:
    similarity = fit_plane_similarity(matches, previous_camera, local_camera)
    if similarity is None or not 1 / MAX_SCALE_CHANGE < similarity.scale < MAX_SCALE_CHANGE:
        return None
    return replace(
        local_camera,
        height=local_camera.height * float(similarity.scale) ** SCALE_DRIFT_DECAY,
        yaw_deg=previous_camera.yaw_deg + wrap_degrees(math.degrees(similarity.angle_rad) - previous_camera.yaw_deg),
        position=tuple(similarity.translation),
    )
