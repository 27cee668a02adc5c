"""Optical flow inside boxes. It gives a vessel's displacement independently of the detector and of data association."""

from collections.abc import Sequence

import cv2
import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.tracking.camera_motion import Thumbnail

# Sample points relative to the box center, in lengths and beams.
SAMPLE_OFFSETS = np.array([[-0.36, 0], [-0.16, 0.15], [0, 0], [0.16, -0.15], [0.36, 0]])
MIN_VALID_SAMPLE_COUNT = 3
WINDOW_SIZE_PX = (11, 11)
PYRAMID_LEVELS = (2, 1)  # for each initial estimate; at coarser levels the background dominates a small vessel
PATCH_OFFSETS_PX = np.mgrid[-4:5, -4:5].reshape(2, -1).astype(np.float32)
MIN_CORRELATION = 0.75
MAX_BOX_COUNT = 4000  # `cv2.remap` accepts fewer than 32,767 rows


def compute_box_flow(source: Thumbnail, target: Thumbnail, corners: Array, initial_shifts: Sequence[Array]) -> Array:
    """Return the displacement (n, 2) of each box's content from `source` to `target`, or NaN if it is not found.

    `corners` (n, 4, 2) and the result are in full-resolution pixels. `initial_shifts` holds up to two estimates
    (n, 2) of the result; the second is used for the boxes for which the first fails.
    """
    shifts = np.full((len(corners), 2), np.nan)
    if source.gray.shape != target.gray.shape:
        return shifts
    axes = np.stack([corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]], axis=1)
    points = (corners.mean(axis=1, keepdims=True) + SAMPLE_OFFSETS @ axes) / source.scale - 0.5
    for initial_shift, pyramid_level in zip(initial_shifts, PYRAMID_LEVELS, strict=False):
        pending = np.flatnonzero(np.isnan(shifts[:, 0]) & np.isfinite(initial_shift).all(axis=1))[:MAX_BOX_COUNT]
        if not len(pending):
            continue
        estimates = points[pending] + initial_shift[pending, None] / source.scale
        sample_shifts = _track_points(source.gray, target.gray, points[pending], estimates, pyramid_level)
        valid_counts = np.isfinite(sample_shifts[..., 0]).sum(axis=1)
        # NaN sorts last. `np.nanmedian` is many times slower on short rows.
        middle_indices = (valid_counts[:, None] - (1, 0)) // 2
        medians = np.take_along_axis(np.sort(sample_shifts, axis=1), middle_indices[..., None], axis=1).mean(axis=1)
        is_valid = valid_counts >= MIN_VALID_SAMPLE_COUNT
        shifts[pending[is_valid]] = medians[is_valid] * source.scale
    return shifts


def _track_points(source: Array, target: Array, points: Array, estimates: Array, pyramid_level: int) -> Array:
    """Return Lucas-Kanade displacements with the shape of `points`, NaN where the two patches do not correlate."""
    start = points.reshape(-1, 2).astype(np.float32)
    end, status, _ = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        start,
        estimates.reshape(-1, 2).astype(np.float32),
        winSize=WINDOW_SIZE_PX,
        maxLevel=pyramid_level,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    correlations = np.vecdot(_sample_patches(source, start), _sample_patches(target, end))
    is_inside = ((end >= 0) & (end < target.shape[::-1]) & (start >= 0) & (start < source.shape[::-1])).all(axis=1)
    is_valid = (status.ravel() > 0) & is_inside & (correlations >= MIN_CORRELATION)
    return np.where(is_valid[:, None], end - start, np.nan).reshape(points.shape)


def _sample_patches(image: Array, centers: Array) -> Array:
    """Return one flattened patch per center, with zero mean and unit norm. A uniform patch is all zeros."""
    x, y = np.ascontiguousarray(centers.T)[..., None] + PATCH_OFFSETS_PX[:, None]
    patches = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    patches -= patches.mean(axis=1, keepdims=True)
    return patches / np.maximum(np.sqrt(np.vecdot(patches, patches)), 1e-6)[:, None]
