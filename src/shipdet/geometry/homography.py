"""Homographies between an image and a plane."""

import numpy as np

from shipdet.geometry.boxes import Array

PIXEL_CENTER_SHIFT = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # OpenCV's integer coordinates are pixel centers


def transform_points(homography: Array, points: Array) -> Array:
    """Apply `homography` (3, 3) to `points` (..., 2). The result is NaN where the third coordinate is not positive."""
    homogeneous = points @ homography[:, :2].T + homography[:, 2]
    return homogeneous[..., :2] / np.where(homogeneous[..., 2:] > 0, homogeneous[..., 2:], np.nan)


def orient_homography(homography: Array, pixels: Array) -> Array:
    """Return `homography` (3, 3) or its negative, so that the third coordinate is positive amid `pixels` (n, 2)."""
    return homography * np.sign(homography[2, :2] @ pixels.mean(axis=0) + homography[2, 2])
