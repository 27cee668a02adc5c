"""Label Studio JSON and JSON-MIN exports: one file per project, with coordinates in percent of the image size."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from shipdet.annotations import shapes
from shipdet.annotations.parsing import compute_label_scale, parse_finite_numbers, read_json, wrap_parse_errors
from shipdet.annotations.shapes import AnnotationFile, ImageAnnotationRecord, Shape, UnsupportedShape
from shipdet.geometry.boxes import Array, Size
from shipdet.io.images import IMAGE_SUFFIXES

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

Fields = dict[str, Any]


def read_annotation_file(path: Path) -> AnnotationFile:
    with wrap_parse_errors(path):
        content = read_json(path)
        tasks = _merge_annotation_rows(content if isinstance(content, list) else [content])
        return AnnotationFile(
            [ImageAnnotationRecord(_get_image_names(task), partial(_read_task, task)) for task in tasks]
        )


def _merge_annotation_rows(rows: list[Fields]) -> list[Fields]:
    """Return tasks in the full JSON schema. JSON-MIN has one row per annotation, with the `id` of its task."""
    tasks: dict[object, Fields] = {}
    for index, row in enumerate(rows):
        if "data" in row:
            tasks[index] = row
            continue
        key = (row["id"], _get_image_names(row)[0]) if "id" in row else index
        task = tasks.setdefault(key, {"id": row.get("id"), "data": row, "annotations": []})
        regions = [item for value in row.values() if isinstance(value, list) for item in value if _is_region(item)]
        task["annotations"].append(row | {"result": [{"value": region} for region in regions]})
    return list(tasks.values())


def _get_image_names(task: Fields) -> list[str]:
    """Return candidate image paths. The image field's key is project-specific, and uploads get a name prefix."""
    fields = {key: _parse_url_path(value) for key, value in task.get("data", task).items() if isinstance(value, str)}
    names = [name for name in fields.values() if PureWindowsPath(name).suffix.lower() in IMAGE_SUFFIXES][:1]
    names = names or [
        name
        for name in (task.get("file_upload"), fields.get("file_upload"), fields.get("image"))
        if isinstance(name, str)
    ]
    if not names:
        raise ValueError(f"task {task.get('id')} names no image")
    return [*names, *(UPLOAD_PREFIX.sub("", PureWindowsPath(name).name) for name in names)]


def _parse_url_path(url: str) -> str:
    if "/local-files/" in url and (query_paths := parse_qs(urlsplit(url).query).get("d")):
        return query_paths[0]
    return unquote(url.partition("?")[0])


def _read_task(task: Fields, size: Size) -> list[Shape] | None:
    completed = [
        annotation
        for annotation in task.get("annotations") or task.get("completions") or []
        if not annotation.get("was_cancelled")
    ]
    if not completed:
        return None
    *earlier_annotations, selected = sorted(
        completed, key=lambda annotation: (bool(annotation.get("ground_truth")), str(annotation.get("updated_at", "")))
    )
    skipped_shapes = [
        UnsupportedShape(_get_class_name(region), "earlier annotation")
        for annotation in earlier_annotations
        for region in _merge_regions(annotation)
    ]
    return [*(_read_region(region, size) for region in _merge_regions(selected)), *skipped_shapes]


def _merge_regions(annotation: Fields) -> list[Fields]:
    """Return the regions of `annotation`. A shape and its class may be two results with the same id."""
    merged: dict[object, Fields] = defaultdict(dict)
    for index, result in enumerate(annotation["result"]):
        value = result.get("value", {})
        position = str([value.get(key) for key in ("x", "y", "points")])  # imported regions may share an id
        merged[result.get("id") or index, position] |= result | value
    return list(filter(_is_region, merged.values()))


def _is_region(fields: Any) -> bool:
    return isinstance(fields, dict) and not fields.keys().isdisjoint({"x", "points", "rle", "vertices", "sequence"})


def _get_class_name(region: Fields) -> str:
    label_values = (value for key, value in region.items() if key.endswith("labels") or key == "choices")
    return next((str(value[0] if isinstance(value, list) else value).strip() for value in label_values if value), "")


def _read_region(region: Fields, size: Size) -> Shape:
    def read_pixels(*keys: str) -> Array:
        return parse_finite_numbers([region[key] for key in keys]) * size / 100

    compute_label_scale(region.get("original_width"), region.get("original_height"), size)  # validates the aspect ratio
    class_name, angle_rad = (
        _get_class_name(region),
        np.radians(parse_finite_numbers([region.get("rotation") or 0])[0] % 360),
    )
    if "points" in region:
        points = parse_finite_numbers(region["points"])
        if points.shape[1:] != (2,):
            raise ValueError("a polygon's points are not (x, y) pairs")
        return shapes.make_polygon_label(class_name, points * size / 100, size)
    if "radiusX" in region:
        box = np.array([*read_pixels("x", "y"), *2 * read_pixels("radiusX", "radiusY"), angle_rad])
        return shapes.make_rotated_label(class_name, box, size, traced=True)
    if "height" in region:
        box_size, cos, sin = read_pixels("width", "height"), np.cos(angle_rad), np.sin(angle_rad)
        center = read_pixels("x", "y") + box_size @ [[cos, sin], [-sin, cos]] / 2  # rotation is about the first corner
        return shapes.make_rotated_label(class_name, np.array([*center, *np.abs(box_size), angle_rad]), size)
    return UnsupportedShape(class_name, str(region.get("type", "point or brush")).removesuffix("labels"))
