"""Exact intersection over union (IoU) and related ratios for oriented boxes."""

from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from shipdet.geometry.boxes import Array, to_xyxy

EPSILON_PX = 1e-6


def compute_paired_iou(first: Any, second: Any, xp: ModuleType = np) -> Any:
    """Return the polygon IoU (n,) of each box in `first` (n, 5) with the same row of `second` (n, 5).

    `xp` is the array module, numpy or torch. With torch, the result is differentiable.

    In the second box's coordinate frame, clamping the first box's outline to the second box gives a path that encloses
    exactly their intersection. Its area is the integral of x dy along the four edges. Unlike polygon clipping, this
    needs no special case for coincident edges or corners.
    """
    cos, sin = xp.cos(second[:, 4]), xp.sin(second[:, 4])
    dx, dy = first[:, 0] - second[:, 0], first[:, 1] - second[:, 1]
    relative_angle = first[:, 4] - second[:, 4]
    half_width, half_height = first[:, 2] / 2, first[:, 3] / 2
    # The closed outline, (5, n).
    local_x = xp.stack([-half_width, half_width, half_width, -half_width, -half_width])
    local_y = xp.stack([-half_height, -half_height, half_height, half_height, -half_height])
    x = dx * cos + dy * sin + local_x * xp.cos(relative_angle) - local_y * xp.sin(relative_angle)
    y = dy * cos - dx * sin + local_x * xp.sin(relative_angle) + local_y * xp.cos(relative_angle)
    edge_dx = x[1:] - x[:4]
    edge_dy = y[1:] - y[:4]
    x, y = x[:4], y[:4]
    x_limit, y_limit = second[:, 2] / 2, second[:, 3] / 2

    def intersect_slab(start: Any, delta: Any, limit: Any) -> list[Any]:
        """Return the parameters t at which `start + t * delta` enters and exits the slab [-limit, limit]."""
        delta = xp.where(abs(delta) < EPSILON_PX, EPSILON_PX, delta)
        t_lower, t_upper = (-limit - start) / delta, (limit - start) / delta
        return [xp.minimum(t_lower, t_upper), xp.maximum(t_lower, t_upper)]

    # Outside the y slab, the clamped path has dy = 0. Inside it, the path has three linear segments.
    t_enter, t_exit = (xp.clip(t, 0, 1) for t in intersect_slab(y, edge_dy, y_limit))
    breakpoints = [t_enter, *(xp.clip(t, t_enter, t_exit) for t in intersect_slab(x, edge_dx, x_limit)), t_exit]
    points = [(t, xp.clip(x + t * edge_dx, -x_limit, x_limit)) for t in breakpoints]
    integral = sum((t1 - t0) * (x0 + x1) / 2 for (t0, x0), (t1, x1) in pairwise(points))
    intersection = abs((integral * edge_dy).sum(0))
    return intersection / xp.clip(
        first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - intersection, EPSILON_PX**2, None
    )


def compute_iou_matrix(first: Array, second: Array, min_iou: float = 0.0) -> Array:
    """Return the exact pairwise IoU (n, m) of `first` (n, 5) and `second` (m, 5).

    Pairs whose upper bound does not exceed `min_iou` are skipped and set to 0.
    """
    first_xyxy = to_xyxy(first).T[:, :, None]
    second_xyxy = to_xyxy(second).T[:, None]
    width = np.minimum(first_xyxy[2], second_xyxy[2]) - np.maximum(first_xyxy[0], second_xyxy[0])
    height = np.minimum(first_xyxy[3], second_xyxy[3]) - np.maximum(first_xyxy[1], second_xyxy[1])
    first_areas = first[:, 2:3] * first[:, 3:4]
    second_areas = second[:, 2] * second[:, 3]
    max_intersection = np.minimum(width.clip(0) * height.clip(0), np.minimum(first_areas, second_areas))
    # Exact for axis-aligned boxes, and an upper bound for oriented boxes.
    iou = max_intersection / np.maximum(first_areas + second_areas - max_intersection, EPSILON_PX**2)
    iou[iou <= min_iou] = 0
    if first[:, 4].any() or second[:, 4].any():
        rows, columns = np.nonzero(iou)
        iou[rows, columns] = compute_paired_iou(first[rows], second[columns])
    return iou


def compute_ioa_matrix(boxes: Array, regions: Array) -> Array:
    """Intersection over area (n, m): the fraction of each of `boxes` (n, 5) that lies in each of `regions` (m, 5)."""
    iou = compute_iou_matrix(boxes, regions)
    box_areas = boxes[:, 2:3] * boxes[:, 3:4]
    intersections = iou / (1 + iou) * (box_areas + regions[:, 2] * regions[:, 3])
    return intersections / np.maximum(box_areas, EPSILON_PX**2)


def compute_intersection_over_smaller(iou: Array, area: Array, other_area: Array) -> Array:
    """Return the intersection of two boxes divided by the smaller area, given their `iou` and their areas."""
    return iou / (1 + iou) * (area + other_area) / np.minimum(area, other_area)
