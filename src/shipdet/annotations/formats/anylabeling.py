"""X-AnyLabeling and LabelMe, from which it derives: one JSON file per image."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shipdet.annotations.parsing import (
    compute_label_scale,
    has_ignore_flag,
    list_attribute_names,
    parse_finite_numbers,
    read_text,
    wrap_parse_errors,
)
from shipdet.annotations.shapes import Label, Shape, UnsupportedShape, make_axis_aligned_label, make_oriented_label
from shipdet.geometry.boxes import Size

VERSION = "2.4.0"  # the X-AnyLabeling version whose schema is written
PRELABEL_DESCRIPTION = "model-labelled"
IGNORE_CLASS = "__ignore__"  # LabelMe's class name for ignored regions
# Minimum point count of each shape type that converts to a box.
AXIS_ALIGNED_MIN_POINTS = {"rectangle": 2, "mask": 2, "circle": 2}
ORIENTED_MIN_POINTS = {"rotation": 3, "oriented_rectangle": 3, "quadrilateral": 3, "polygon": 3}


def read_labels(path: Path, size: Size) -> list[Shape]:
    with wrap_parse_errors(path):
        content = json.loads(read_text(path))
        if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
            raise ValueError('not an X-AnyLabeling or LabelMe file: it has no "shapes" list')
        scale = compute_label_scale(content.get("imageWidth"), content.get("imageHeight"), size)
        return [_read_shape(shape, scale, size) for shape in content["shapes"]]


def is_unedited_prelabel(path: Path) -> bool:
    """Return whether the label file at `path` is still as pre-labeling wrote it."""
    with wrap_parse_errors(path):
        text = read_text(path)
        # Editors keep the description, but save with another indentation.
        return f'"description": "{PRELABEL_DESCRIPTION}"' in text and text == _serialize_file(json.loads(text))


def _read_shape(shape: Any, scale: float, size: Size) -> Shape:
    if not isinstance(shape, dict) or shape.get("label") is None or "points" not in shape:
        raise ValueError('a shape has no "label" or no "points"')
    class_name, shape_type = str(shape["label"]).strip(), str(shape.get("shape_type") or "polygon").strip().lower()
    if not (min_point_count := (AXIS_ALIGNED_MIN_POINTS | ORIENTED_MIN_POINTS).get(shape_type)):
        return UnsupportedShape(class_name, shape_type)
    points = parse_finite_numbers(shape["points"]) * scale
    if points.shape[1:] != (2,) or len(points) < min_point_count:
        raise ValueError(f"'{class_name}' has too few points for a {shape_type}, or they are not (x, y) pairs")
    if shape_type == "circle":  # the points are the center and one point on the circumference
        points = points[0] + np.hypot(*(points[1] - points[0])) * np.array([[-1], [1]])
    # The points of a `rotation` shape are already rotated, so `direction` is not applied.
    label = (
        make_axis_aligned_label(class_name, points, size, traced=shape_type != "rectangle")
        if shape_type in AXIS_ALIGNED_MIN_POINTS
        else make_oriented_label(class_name, points)
    )
    if shape_type == "polygon" and shape.get("group_id") not in (None, ""):
        label = replace(label, group_id=str(shape["group_id"]), outline=points)
    is_flagged = has_ignore_flag(shape, shape.get("flags"), shape.get("attributes"))
    other_fields = {key: shape.get(key) for key in ("description", "group_id", "score")}
    return replace(
        label,
        difficult=is_flagged or class_name == IGNORE_CLASS,
        attribute_names=list_attribute_names(other_fields, shape.get("flags"), shape.get("attributes")),
    )


def format_labels(labels: Sequence[Label], image_name: str, size: Size, scores: Sequence[float] | None = None) -> str:
    """Return the JSON annotation file for `image_name`. With `scores`, it is marked as model-generated."""
    content: dict[str, Any] = {
        "version": VERSION,
        "flags": {},
        "shapes": [_serialize_shape(label, scores[index] if scores else None) for index, label in enumerate(labels)],
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": size[1],
        "imageWidth": size[0],
        "description": "" if scores is None else PRELABEL_DESCRIPTION,
    }
    return _serialize_file(content)


def _serialize_file(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"


def _serialize_shape(label: Label, score: float | None) -> dict[str, Any]:
    corners = label.corners
    shape = {
        "label": label.class_name,
        "score": score,
        "points": corners.round(3).tolist(),
        "group_id": None,
        "description": "",
        "difficult": label.is_ignored,
        "shape_type": "rectangle" if label.quad is None else "rotation",
        "flags": {},
        "attributes": {},
    }
    dx, dy = corners[1] - corners[0]
    return shape if label.quad is None else shape | {"direction": round(math.atan2(dy, dx), 7) % math.tau}
