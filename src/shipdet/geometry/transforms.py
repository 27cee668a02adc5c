"""Geometric transforms and clipping of boxes."""

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, Size, fit_min_area_box, from_xyxy, to_corners, to_xyxy

Window = tuple[float, float, float, float]  # left, top, right, bottom

# A generic hull outline (points, 2) in a unit box. It touches each side of the box at the side's midpoint.
_OUTLINE_ANGLES = np.arange(16) * np.pi / 8
_UNIT_CIRCLE = np.column_stack([np.cos(_OUTLINE_ANGLES), np.sin(_OUTLINE_ANGLES)]).round(12)
HULL_OUTLINE = np.sign(_UNIT_CIRCLE) * np.abs(_UNIT_CIRCLE) ** 0.6 / 2


def _compute_box_axes(angles_rad: Array) -> Array:
    """Return the unit vectors (n, 2, 2) along and across boxes at `angles_rad` (n,), as rows."""
    cos, sin = np.cos(angles_rad), np.sin(angles_rad)
    return np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2)


def project_boxes(boxes: Array, homography: Array) -> Array:
    """Apply `homography` (3, 3) to the hulls in `boxes` (n, 5), and return boxes (n, 5) along their new keel lines.

    The result is exact for a similarity. Projecting the corners would give loose boxes, because a hull does not fill
    the corners of its box. A hull that reaches the horizon gets a size of 0.
    """
    outlines = boxes[:, None, :2] + (HULL_OUTLINE * boxes[:, None, 2:4]) @ _compute_box_axes(boxes[:, 4])
    homogeneous = outlines @ homography[:, :2].T + homography[:, 2]
    in_front = (homogeneous[..., 2] > 1e-3).all(axis=1)
    outlines = homogeneous[..., :2] / homogeneous[..., 2:].clip(1e-3)
    keel = outlines[:, 0] - outlines[:, len(HULL_OUTLINE) // 2]
    angles = np.arctan2(keel[:, 1], keel[:, 0])
    axes = _compute_box_axes(angles)
    local_outlines = outlines @ axes.transpose(0, 2, 1)
    local_min, local_max = local_outlines.min(axis=1), local_outlines.max(axis=1)
    centers = ((local_min + local_max)[:, None] / 2 @ axes)[:, 0]
    return np.column_stack([centers, (local_max - local_min) * in_front[:, None], angles])


def project_regions(regions: Array, homography: Array) -> Array:
    """Apply `homography` (3, 3) to rectangular `regions` (n, 5), and return boxes (n, 5) that cover all of each."""
    homogeneous = to_corners(regions) @ homography[:, :2].T + homography[:, 2]
    corners = homogeneous[..., :2] / homogeneous[..., 2:].clip(0.05)
    return np.array([fit_min_area_box(quadrilateral) for quadrilateral in corners]).reshape(-1, 5)


def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """Apply the similarity transform `matrix` (2, 3) to `boxes` (n, 5).

    The result is exact for any combination of reflection, rotation, uniform scaling and translation.
    """
    linear_part = matrix[:, :2]
    directions = linear_part @ np.stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])])
    scale = np.hypot(*linear_part[0])
    return np.column_stack(
        [boxes[:, :2] @ linear_part.T + matrix[:, 2], boxes[:, 2:4] * scale, np.arctan2(directions[1], directions[0])]
    )


def clip_axis_aligned_boxes(boxes: Array, window: Window) -> Array:
    """Clip axis-aligned `boxes` (n, 5) to `window`. A box outside `window` gets zero area."""
    return from_xyxy(np.clip(to_xyxy(boxes), window[:2] * 2, window[2:] * 2))


def clip_oriented_boxes(boxes: Array, window: Window) -> Array:
    """Shorten each of the canonical `boxes` (n, 5) to the segment of its long axis inside `window`.

    The angle and the beam are preserved. Fitting a new rectangle to the clipped corners would change the angle.
    """
    centers = boxes[:, :2]
    half_lengths = boxes[:, 2] / 2
    directions = np.column_stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])])
    nonzero_directions = np.where(np.abs(directions) < 1e-9, 1e-9, directions)
    t_top_left = (np.array(window[:2]) - centers) / nonzero_directions
    t_bottom_right = (np.array(window[2:]) - centers) / nonzero_directions
    t_start = np.clip(np.minimum(t_top_left, t_bottom_right).max(axis=1), -half_lengths, half_lengths)
    t_end = np.clip(np.maximum(t_top_left, t_bottom_right).min(axis=1), t_start, half_lengths)
    return np.column_stack([centers + directions * (t_start + t_end)[:, None] / 2, t_end - t_start, boxes[:, 3:]])


def clip_regions(regions: Array, size: Size) -> Array:
    """Return the smallest box around each region's part inside an image of `size`, omitting regions outside it."""
    image_corners = to_corners(from_xyxy(np.array([[0.0, 0.0, *size]])))[0].astype(np.float32)
    clipped = []
    for corners in to_corners(regions).astype(np.float32):
        area, polygon = cv2.intersectConvexConvex(corners, image_corners)
        if area > 0:
            clipped.append(fit_min_area_box(polygon[:, 0]))
    return np.array(clipped).reshape(-1, 5)
