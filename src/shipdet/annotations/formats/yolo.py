"""YOLO: one text file per image, with a box, four corners or a polygon on each line."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shipdet.annotations.parsing import parse_finite_numbers, read_rows, read_text
from shipdet.annotations.shapes import Label, make_oriented_label
from shipdet.errors import wrap_read_errors
from shipdet.geometry.boxes import Array, Detections, Size, fit_boxes_to_corners, to_corners
from shipdet.geometry.transforms import clip_axis_aligned_boxes

MAX_CLASSES = 10_000
MAX_FRACTION = 2  # normalized corners may lie outside the image


def read_labels(path: Path, size: Size, class_names: Sequence[str] = (), keypoint_value_count: int = 0) -> list[Label]:
    """Return the labels in `path`. If `class_names` is empty, each class is named by its index.

    In a pose dataset, each box is followed by `keypoint_value_count` values, which are skipped.
    """
    return read_rows(
        path, partial(_read_row, size=size, class_names=class_names, keypoint_value_count=keypoint_value_count)
    )


def _read_row(tokens: list[str], size: Size, class_names: Sequence[str], keypoint_value_count: int) -> Label:
    if keypoint_value_count:
        if len(tokens) not in (5, 5 + keypoint_value_count):
            raise ValueError(
                f"`kpt_shape` requires a class, 4 coordinates and {keypoint_value_count} keypoint values, "
                f"found {len(tokens)} values"
            )
        tokens = tokens[:5]
    numbers = parse_finite_numbers(tokens)
    class_index, values = numbers[0], numbers[1:]
    if len(values) < 4 or len(values) % 2:
        hint = ". If the last is a confidence or an angle, remove it or write corners." if len(values) > 4 else ""
        raise ValueError(f"expected a class and 4 coordinates, or x y pairs, found {len(numbers)} values{hint}")
    class_count = len(class_names) or MAX_CLASSES
    if not class_index.is_integer() or not 0 <= class_index < class_count:
        raise ValueError(f"class {class_index:g} is not an integer from 0 to {class_count - 1}")
    if np.abs(values).max() > MAX_FRACTION:
        raise ValueError("coordinates must be fractions of the image's size, not pixels")
    class_name, points = (
        class_names[int(class_index)] if class_names else str(int(class_index)),
        values.reshape(-1, 2) * size,
    )
    if len(points) > 2:
        return make_oriented_label(class_name, points)
    return Label(class_name, clip_axis_aligned_boxes(np.append(points, 0)[None], (0, 0, *size))[0])


def read_predictions(path: Path, size: Size, oriented: bool, class_count: int) -> Detections:
    """Read a file that `format_labels` wrote with scores."""
    point_count = 4 if oriented else 2
    with wrap_read_errors(path):
        rows = parse_finite_numbers(read_text(path).split()).reshape(-1, 2 * point_count + 2)
        if not np.isin(rows[:, 0], range(class_count)).all():
            raise ValueError(f"a class is not an integer from 0 to {class_count - 1}")
    points_px = rows[:, 1:-1].reshape(-1, point_count, 2) * size
    boxes = (
        fit_boxes_to_corners(points_px)
        if oriented
        else np.column_stack([points_px.reshape(-1, 4), np.zeros(len(rows))])
    )
    return Detections(boxes, rows[:, 0].astype(int), rows[:, -1])


def format_labels(boxes: Array, classes: Array, size: Size, oriented: bool, scores: Array | None = None) -> str:
    """Return the label file for `boxes` (n, 5) in pixels. With `scores`, each line ends with its confidence."""
    return format_points(to_corners(boxes) if oriented else boxes[:, :4].reshape(-1, 2, 2), classes, size, scores)


def format_points(points: Array, classes: Array, size: Size, scores: Array | None = None) -> str:
    """Return the label file for `points` in pixels: corners (n, 4, 2), or centers and sizes (n, 2, 2)."""
    values = (points / size).reshape(-1, 2 * points.shape[1])
    if scores is not None:
        values = np.column_stack([values, scores])
    line_format = "%d" + " %.7g" * values.shape[1] + "\n"
    return "".join(line_format % (class_index, *row) for class_index, row in zip(classes, values.tolist(), strict=True))
