"""Planar similarity transforms, and vector operations on points (..., 2).

As everywhere in the project, x points right and y down, so a positive angle is clockwise.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from shipdet.geometry.boxes import Array


def compute_norms(vectors: Array) -> Array:
    """Return the lengths (...) of `vectors` (..., 2)."""
    return np.hypot(vectors[..., 0], vectors[..., 1])


def compute_angles(vectors: Array) -> Array:
    """Return the directions (...) of `vectors` (..., 2), in radians from the x axis."""
    return np.arctan2(vectors[..., 1], vectors[..., 0])


def compute_rotation_moments(source: Array, target: Array) -> Array:
    """Return the dot and cross products (..., 2) of paired vectors (..., 2).

    The direction of their sum is the least-squares rotation from `source` to `target`.
    """
    cross_products = source[..., 0] * target[..., 1] - source[..., 1] * target[..., 0]
    return np.stack([np.vecdot(source, target), cross_products], axis=-1)


def rotate_vectors(vectors: Array, angles_rad: ArrayLike) -> Array:
    """Rotate `vectors` (..., 2) by `angles_rad` (...)."""
    cos = np.cos(angles_rad)
    sin = np.sin(angles_rad)
    x, y = vectors[..., 0], vectors[..., 1]
    return np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)


def interpolate_points(times_s: ArrayLike, sample_times_s: Array, points: Array) -> Array:
    """Interpolate `points` (n, 2), given at ascending `sample_times_s` (n,), linearly at `times_s` (...)."""
    return np.stack([np.interp(np.asarray(times_s), sample_times_s, values) for values in points.T], axis=-1)


@dataclass(frozen=True)
class Similarity2D:
    """Uniform scaling and rotation about the origin, then translation. Leading dimensions broadcast against points."""

    scale: Array  # (...)
    angle_rad: Array  # (...)
    translation: Array  # (..., 2)

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        """Convert an affine `matrix` (2, 3) that has no shear and no reflection."""
        return cls(compute_norms(matrix[:, 0]), compute_angles(matrix[:, 0]), matrix[:, 2])

    def invert(self) -> Self:
        translation = rotate_vectors(-self.translation, -self.angle_rad) / self.scale[..., None]
        return type(self)(1 / self.scale, -self.angle_rad, translation)

    def transform_vectors(self, vectors: Array) -> Array:
        """Scale and rotate `vectors` (..., 2), without the translation."""
        return rotate_vectors(vectors, self.angle_rad) * self.scale[..., None]

    def transform_points(self, points: Array) -> Array:
        """Transform `points` (..., 2)."""
        return self.transform_vectors(points) + self.translation

    def transform_boxes(self, boxes: Array) -> Array:
        """Transform `boxes` (..., 5). Their angles are not wrapped."""
        sizes = boxes[..., 2:4] * self.scale[..., None]
        angles_rad = boxes[..., 4:] + self.angle_rad[..., None]
        return np.concatenate([self.transform_points(boxes[..., :2]), sizes, angles_rad], axis=-1)
