"""Pinhole camera model above a planar water surface.

Ground points are `(x, y)` = (east, south), so the ground plane has the same axes and box convention as an image.
Camera angles follow DJI's convention, in degrees: yaw clockwise from north, pitch 0 at the horizon and -90 at nadir,
then roll.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shipdet.geometry.boxes import Array, Size, fit_boxes_to_corners

MIN_DEPRESSION_DEG = 15  # degrees below the horizon; at lower angles, a small pitch error causes a large range error
MIN_DISTANT_DEPRESSION_DEG = 0.3
UNDISTORT_ITERATIONS = 40


@dataclass(frozen=True)
class Lens:
    size: Size
    focal_px: float
    principal_offset_px: tuple[float, ...] = (0, 0)  # of the principal point from the image center
    distortion: tuple[float, ...] = (0, 0, 0, 0, 0)  # Brown's k1, k2, p1, p2, k3, as in OpenCV
    # The orthogonal matrix from sensor axes to the axes of the displayed image of `size`, if it is rotated or mirrored.
    orientation: tuple[tuple[int, int], tuple[int, int]] = ((1, 0), (0, 1))

    def to_pixels(self, rays: Array) -> Array:
        """Convert normalized image coordinates `rays` (..., 2), right and down at unit depth, to pixels."""
        if any(self.distortion):
            radial, tangential = self._compute_distortion(rays)
            rays = rays * radial + tangential
        sensor_pixels = rays * self.focal_px + self.principal_offset_px
        return sensor_pixels @ np.transpose(self.orientation) + np.array(self.size) / 2

    def to_rays(self, pixels: Array) -> Array:
        """Convert `pixels` (..., 2) to undistorted normalized image coordinates."""
        sensor_pixels = (pixels - np.array(self.size) / 2) @ np.array(self.orientation)
        distorted_rays = (sensor_pixels - self.principal_offset_px) / self.focal_px
        rays = distorted_rays
        for _ in range(UNDISTORT_ITERATIONS * any(self.distortion)):
            radial, tangential = self._compute_distortion(rays)
            rays = (distorted_rays - tangential) / radial
        return rays

    def _compute_distortion(self, rays: Array) -> tuple[Array, Array]:
        """Return the radial factor (..., 1) and the tangential offset (..., 2) at `rays` (..., 2)."""
        k1, k2, p1, p2, k3 = self.distortion
        x, y = rays[..., 0], rays[..., 1]
        # Far outside the frame the polynomial is not monotonic and would map distant points into it: clamp r2.
        r2 = np.minimum(x * x + y * y, 2 * np.square(self.size).sum() / (2 * self.focal_px) ** 2)
        tangential = [2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y]
        return (1 + r2 * (k1 + r2 * (k2 + r2 * k3)))[..., None], np.stack(tangential, axis=-1)


@dataclass(frozen=True)
class Camera:
    """Lens and pose. `height` is relative to the measurement plane, and sets the unit of every length."""

    lens: Lens
    height: float
    pitch_deg: float = -90.0
    roll_deg: float = 0.0
    yaw_deg: float = 0.0
    position: tuple[float, ...] = (0, 0)  # east and south, of the nadir point

    @cached_property
    def rotation(self) -> Array:
        """Rotation matrix (3, 3). Rows: the camera's right, down and forward axes. Columns: east, south and down."""
        angles = np.radians([self.yaw_deg, self.pitch_deg, self.roll_deg])
        cos_y, cos_p, cos_r = np.cos(angles)
        sin_y, sin_p, sin_r = np.sin(angles)
        right = np.array([cos_y, sin_y, 0])
        forward = np.array([sin_y * cos_p, -cos_y * cos_p, -sin_p])
        down = np.array([sin_y * sin_p, -cos_y * sin_p, cos_p])
        return np.array([cos_r * right + sin_r * down, cos_r * down - sin_r * right, forward])

    @property
    def look_at_offset(self) -> Array:
        """Ground offset (2,) from the nadir point to the optical axis, at no less than `MIN_DEPRESSION_DEG`."""
        optical_axis = self.rotation[2]
        return optical_axis[:2] * self.height / max(optical_axis[2], np.sin(np.radians(MIN_DEPRESSION_DEG)))

    def to_ground(self, pixels: Array) -> Array:
        """Project `pixels` (..., 2) onto the ground plane. NaN where the depression is below `MIN_DEPRESSION_DEG`."""
        rays = self._cast_rays(pixels)
        min_down = np.sin(np.radians(MIN_DEPRESSION_DEG)) * np.linalg.norm(rays, axis=-1, keepdims=True)
        down = np.where(rays[..., 2:] >= min_down, rays[..., 2:], np.nan)
        return rays[..., :2] * self.height / down + self.position

    def to_distant_ground(self, pixels: Array) -> Array:
        """Like `to_ground`, but finite at and above the horizon. The range is inaccurate at low depression angles."""
        rays = self._cast_rays(pixels)
        min_down = np.sin(np.radians(MIN_DISTANT_DEPRESSION_DEG)) * np.linalg.norm(rays, axis=-1, keepdims=True)
        return rays[..., :2] * self.height / np.maximum(rays[..., 2:], min_down) + self.position

    def compute_depression_deg(self, pixels: Array) -> Array:
        """Return the angle below the horizon of the ray through each of `pixels` (..., 2)."""
        rays = self._cast_rays(pixels)
        return np.degrees(np.arctan2(rays[..., 2], np.linalg.norm(rays[..., :2], axis=-1)))

    def compute_gsd(self, points: Array) -> Array:
        """Return the ground sample distance across the line of sight at `points` (..., 2). NaN behind the camera."""
        depths = self._to_camera_axes(points)[..., 2]
        return np.where(depths > 0, depths, np.nan) / self.lens.focal_px

    def compute_max_gsd(self) -> float:
        """Return the largest ground sample distance on the sensor's vertical axis, to `MIN_DEPRESSION_DEG`."""
        center_px = np.array(self.lens.size) / 2
        half_axis_px = center_px * np.array(self.lens.orientation)[:, 1]
        rays = self._cast_rays(np.linspace(center_px - half_axis_px, center_px + half_axis_px, 16))
        min_down = np.sin(np.radians(MIN_DEPRESSION_DEG)) * np.linalg.norm(rays, axis=-1)
        return float(self.height / np.maximum(rays[:, 2], min_down).min() / self.lens.focal_px)

    def _cast_rays(self, pixels: Array) -> Array:
        """Return directions (..., 3) as east, south and down, with unit depth along the optical axis."""
        return self.lens.to_rays(pixels) @ self.rotation[:2] + self.rotation[2]

    def to_image(self, points: Array) -> Array:
        """Project ground `points` (..., 2) to pixels. NaN behind the camera."""
        camera_points = self._to_camera_axes(points)
        depths = camera_points[..., 2:]
        return self.lens.to_pixels(camera_points[..., :2] / np.where(depths > 0, depths, np.nan))

    def _to_camera_axes(self, points: Array) -> Array:
        """Return ground `points` (..., 2) as offsets (..., 3) right of, below and ahead of the camera."""
        return (points - self.position) @ self.rotation[:, :2].T + self.height * self.rotation[:, 2]

    def to_ground_boxes(self, corners: Array) -> Array:
        """Return canonical ground boxes (n, 5) from their image `corners` (n, 4, 2)."""
        return fit_boxes_to_corners(self.to_ground(corners))
