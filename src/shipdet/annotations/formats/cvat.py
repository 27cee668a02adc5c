"""CVAT XML for images and for video: one file per job, task or project."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from shipdet.annotations import shapes
from shipdet.annotations.parsing import (
    MAX_BYTES,
    compute_label_scale,
    has_ignore_flag,
    list_attribute_names,
    parse_finite_numbers,
    read_xml,
    wrap_parse_errors,
)
from shipdet.annotations.shapes import AnnotationFile, ImageAnnotationRecord, Label, Shape, UnsupportedShape
from shipdet.geometry.boxes import Array, Size

BOX_LABEL_TYPES = ("any", "bbox", "rectangle", "polygon", "ellipse", "mask")  # label types that convert to boxes

ShapeNodes = list[tuple[str, Element]]  # (class name, shape element) pairs


def read_annotation_file(path: Path) -> AnnotationFile:
    with wrap_parse_errors(path):
        root = read_xml(path, "annotations", MAX_BYTES)
        entries = [
            _build_image_record(
                image.attrib["name"], image.get("subset", ""), image.get("width"), image.get("height"), shape_nodes
            )
            for image in root.iterfind("image")
            for shape_nodes in [[(node.get("label", ""), node) for node in image]]
        ]
        size_by_task = {
            task.findtext("id", "").strip(): _get_declared_size(task) for task in root.iterfind("meta//tasks/task")
        }
        default_size = _get_declared_size(root.find("meta"))
        entries += [
            _build_image_record(f"frame_{frame:06d}", subset, *size_by_task.get(task_id, default_size), shape_nodes)
            for (subset, task_id, frame), shape_nodes in _group_shapes_by_frame(root).items()
        ]
        label_nodes = root.iterfind("meta//labels/label")
        names = [
            node.findtext("name", "").strip() for node in label_nodes if node.findtext("type", "any") in BOX_LABEL_TYPES
        ]
        return AnnotationFile(entries, [name for name in names if name])


def _get_declared_size(node: Element | None) -> tuple[str | None, str | None]:
    """Return the width and height of the first `original_size` under `node`."""
    if node is None:
        return None, None
    return node.findtext(".//original_size/width"), node.findtext(".//original_size/height")


def _group_shapes_by_frame(root: Element) -> dict[tuple[str, str, int], ShapeNodes]:
    """Group track shapes by (subset, task id, frame index). CVAT exports every frame, not only keyframes."""
    frames: dict[tuple[str, str, int], ShapeNodes] = defaultdict(list)
    for track in root.iterfind("track"):
        for node in track:
            shape_nodes = frames[track.get("subset", ""), track.get("task_id", ""), int(node.attrib["frame"])]
            if node.get("outside") != "1":
                node.set("track_id", track.get("id", ""))
                node.attrib.setdefault("group_id", track.get("group_id", ""))
                shape_nodes.append((track.get("label", ""), node))
    return frames


def _build_image_record(
    name: str, subset: str, width: str | None, height: str | None, shape_nodes: ShapeNodes
) -> ImageAnnotationRecord:
    return ImageAnnotationRecord(
        [f"{subset}/{name}" if subset else name], partial(_read_image, width, height, shape_nodes), subset
    )


def _read_image(width: str | None, height: str | None, shape_nodes: ShapeNodes, size: Size) -> list[Shape]:
    scale = compute_label_scale(width, height, size)
    return [_apply_attributes(_read_shape(name.strip(), node, scale, size), node) for name, node in shape_nodes]


def _apply_attributes(shape: Shape, node: Element) -> Shape:
    attributes = {attribute.get("name"): attribute.text for attribute in node.iterfind("attribute")}
    if not isinstance(shape, Label):
        return shape
    other_fields = {"track_id": node.get("track_id"), "occluded": node.get("occluded") == "1"}
    return replace(
        shape, difficult=has_ignore_flag(attributes), attribute_names=list_attribute_names(attributes, other_fields)
    )


def _assign_group(label: Label, node: Element, outline: Array) -> Label:
    group_id = node.get("group_id", "")
    return label if group_id in ("", "0") else replace(label, group_id=group_id, outline=outline)  # 0 means no group


def _read_shape(class_name: str, node: Element, scale: float, size: Size) -> Shape:
    def read_attributes(*keys: str) -> Array:
        return parse_finite_numbers([node.attrib[key] for key in keys])

    angle_deg = parse_finite_numbers([node.get("rotation") or 0])[0]
    if node.tag == "box":
        return shapes.make_rotated_xyxy_label(
            class_name, read_attributes("xtl", "ytl", "xbr", "ybr").reshape(2, 2) * scale, angle_deg, size
        )
    if node.tag == "ellipse":
        box = np.append(read_attributes("cx", "cy", "rx", "ry") * (1, 1, 2, 2) * scale, np.radians(angle_deg))
        return shapes.make_rotated_label(class_name, box, size, traced=True)
    if node.tag == "polygon":
        points = parse_finite_numbers([point.split(",") for point in node.attrib["points"].strip("; ").split(";")])
        if points.shape[1:] != (2,):
            raise ValueError("a polygon's points are not x,y pairs")
        return _assign_group(shapes.make_polygon_label(class_name, points * scale, size), node, points * scale)
    if node.tag == "mask":
        points = shapes.compute_mask_points(
            parse_finite_numbers(node.attrib["rle"].split(",")), int(read_attributes("width")[0])
        )
        if len(points):
            points = (points + read_attributes("left", "top")) * scale
            return _assign_group(shapes.make_oriented_label(class_name, points, traced=True), node, points)
    return UnsupportedShape(class_name, node.tag)
