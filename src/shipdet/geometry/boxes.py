"""The box representation `(cx, cy, w, h, angle)` and its conversions.

Coordinates are pixels from the image's top left corner. The angle is in radians, clockwise on screen.
An axis-aligned box has angle 0. An oriented box is canonical when `w >= h` and its angle is in [-π/2, π/2).
The angle gives the hull's axis, and does not distinguish bow from stern.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
Size = tuple[int, int]  # width, height in pixels

CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
# The default minimum score of a detection that is reported, drawn, and counted in precision and recall.
CONFIDENCE_THRESHOLD = 0.25


@dataclass(frozen=True)
class Detections:
    """The detections in one image, in descending order of score."""

    boxes: Array  # (n, 5)
    classes: Array  # (n,)
    scores: Array  # (n,)

    def __getitem__(self, index: Array | slice) -> Self:
        return replace(self, boxes=self.boxes[index], classes=self.classes[index], scores=self.scores[index])


def concatenate_detections(groups: Sequence[Detections]) -> Detections:
    """Join one or more `groups` in order, without sorting them by score."""
    columns = zip(*((group.boxes, group.classes, group.scores) for group in groups), strict=True)
    return Detections(*map(np.concatenate, columns))


def wrap_angle(angle: Any) -> Any:
    """Wrap `angle` (radians; an array or a tensor) to [-π/2, π/2), modulo π."""
    return (angle + np.pi / 2) % np.pi - np.pi / 2


def canonicalize_boxes(boxes: Array) -> Array:
    """Return boxes (n, 5) that are equivalent to `boxes`, with `w >= h` and the angle in [-π/2, π/2)."""
    x, y, w, h, angle = boxes.T
    return np.column_stack([x, y, np.maximum(w, h), np.minimum(w, h), wrap_angle(angle + (h > w) * np.pi / 2)])


def scale_boxes(boxes: Array, factor: float) -> Array:
    """Multiply the centers and sizes of `boxes` (..., 5) by `factor`."""
    return boxes * (factor, factor, factor, factor, 1)


def to_corners(boxes: Array) -> Array:
    """Convert `boxes` (n, 5) to corners (n, 4, 2), ordered clockwise on screen."""
    local_x, local_y = (CORNER_SIGNS * boxes[:, None, 2:4] / 2).transpose(2, 0, 1)
    cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
    return boxes[:, None, :2] + np.stack([local_x * cos - local_y * sin, local_x * sin + local_y * cos], axis=-1)


def fit_boxes_to_corners(corners: Array) -> Array:
    """Fit canonical boxes (n, 5) to quadrilaterals (n, 4, 2). The long axis joins the short edges' midpoints."""
    edges = np.roll(corners, -1, axis=1) - corners
    first_axis, second_axis = ((edges[:, :2] - edges[:, 2:]) / 2).transpose(1, 0, 2)
    is_first_longer = np.hypot(*first_axis.T) >= np.hypot(*second_axis.T)
    long_axis = np.where(is_first_longer[:, None], first_axis, second_axis)
    length = np.hypot(*long_axis.T)
    area = np.abs(first_axis[:, 0] * second_axis[:, 1] - first_axis[:, 1] * second_axis[:, 0])
    beam = area / np.maximum(length, 1e-12)
    angle = np.arctan2(long_axis[:, 1], long_axis[:, 0])
    return canonicalize_boxes(np.column_stack([corners.mean(axis=1), length, beam, angle]))


def fit_min_area_box(points: Array) -> Array:
    """Return the canonical box (5,) of minimum area that encloses `points` (n, 2)."""
    centroid = points.mean(axis=0)  # OpenCV computes in float32, which is most precise near the origin
    center, size, angle_deg = cv2.minAreaRect((points - centroid).astype(np.float32))
    return canonicalize_boxes(np.array([[*(centroid + center), *size, np.radians(angle_deg)]]))[0]


def to_xyxy(boxes: Array) -> Array:
    """Return the axis-aligned bounds (n, 4) of `boxes` (n, 5), as left, top, right and bottom."""
    cos, sin = np.abs(np.cos(boxes[:, 4:])), np.abs(np.sin(boxes[:, 4:]))
    half_sizes = (boxes[:, 2:4] * cos + boxes[:, 3:1:-1] * sin) / 2
    return np.hstack([boxes[:, :2] - half_sizes, boxes[:, :2] + half_sizes])


def from_xyxy(xyxy: Array) -> Array:
    """Convert `xyxy` (n, 4), as left, top, right and bottom, to axis-aligned boxes (n, 5)."""
    top_left, bottom_right = xyxy[:, :2], xyxy[:, 2:]
    return np.hstack([(top_left + bottom_right) / 2, bottom_right - top_left, np.zeros((len(xyxy), 1))])


def convert_box_type(boxes: Array, oriented: bool) -> Array:
    """Return `boxes` (n, 5) in canonical form if `oriented`, and otherwise their axis-aligned bounding boxes."""
    return canonicalize_boxes(boxes) if oriented else from_xyxy(to_xyxy(boxes))
