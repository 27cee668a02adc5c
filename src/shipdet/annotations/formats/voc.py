"""Pascal VOC: one XML file per image. roLabelImg and several ship datasets extend it with oriented boxes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from shipdet.annotations import shapes
from shipdet.annotations.parsing import (
    compute_label_scale,
    get_child_text,
    is_flag_set,
    list_attribute_names,
    parse_child_numbers,
    read_xml,
    wrap_parse_errors,
)
from shipdet.annotations.shapes import Label, format_coordinate
from shipdet.geometry.boxes import Array, Size, scale_boxes, to_corners

XYXY_TAGS = ("xmin", "ymin", "xmax", "ymax")
ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")
DIOR_CORNERS = [
    f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
]
NUMBERED_CORNERS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
ONE_BASED_OFFSET = np.array([(1, 1), (0, 0)])  # VOC coordinates are 1-based and inclusive


def read_labels(path: Path, size: Size) -> list[Label]:
    with wrap_parse_errors(path):
        root = read_xml(path, "annotation")
        scale = compute_label_scale(root.findtext("size/width"), root.findtext("size/height"), size)
        nodes = (node for node in root.iter("object") if not is_flag_set(node, "deleted"))  # kept by web LabelMe
        return [_apply_attributes(_read_object(node, scale, size), node) for node in nodes]


def _apply_attributes(label: Label, node: Element) -> Label:
    attributes = {item.findtext("name"): item.findtext("value") for item in node.iterfind("attributes/attribute")}
    flags = {flag: is_flag_set(node, flag) for flag in ("truncated", "occluded")}
    flags["pose"] = node.findtext("pose", "").strip().lower() not in ("", "unspecified")
    return replace(
        label, difficult=is_flag_set(node, "difficult"), attribute_names=list_attribute_names(attributes, flags)
    )


def _read_object(node: Element, scale: float, size: Size) -> Label:
    class_name, has_bndbox = get_child_text(node, "name"), node.find("bndbox") is not None
    if (box := node.find("robndbox")) is not None and (not has_bndbox or node.findtext("type") == "robndbox"):
        if box.find(DIOR_CORNERS[0]) is not None:
            return shapes.make_polygon_label(
                class_name, parse_child_numbers(box, *DIOR_CORNERS).reshape(4, 2) * scale, size
            )
        return shapes.make_rotated_label(
            class_name, scale_boxes(parse_child_numbers(box, *ROTATED_BOX_TAGS), scale), size
        )
    if not has_bndbox and (points := _read_polygon(node)) is not None:
        return shapes.make_polygon_label(class_name, points * scale, size)
    corners = np.sort(parse_child_numbers(node, *(f"bndbox/{tag}" for tag in XYXY_TAGS)).reshape(2, 2), axis=0)
    points = (corners - ONE_BASED_OFFSET) * scale
    rotation_node = node.find("attributes/attribute[name='rotation']")  # CVAT's export of a rotated box
    if rotation_node is not None and (angle_deg := parse_child_numbers(rotation_node, "value")[0]):
        return shapes.make_rotated_xyxy_label(class_name, points, angle_deg, size)
    return shapes.make_axis_aligned_label(class_name, points, size)


def _read_polygon(node: Element) -> Array | None:
    """Return the numbered corners of SSDD's `rotated_bndbox` or the points of web LabelMe's `polygon`, if any."""
    if (box := node.find("*[x1]")) is not None:
        return parse_child_numbers(box, *NUMBERED_CORNERS).reshape(4, 2)
    points = [parse_child_numbers(point, "x", "y") for point in node.iterfind("polygon/pt")]
    return np.array(points) if points else None


def format_labels(labels: Sequence[Label], image_name: str, size: Size) -> str:
    """Return the XML for one image. Every object has a `bndbox`; oriented and subpixel boxes add a `robndbox`."""
    root = Element("annotation")
    _add_children(root, {"folder": "JPEGImages", "filename": image_name})
    _add_children(SubElement(root, "size"), {"width": size[0], "height": size[1], "depth": 3})
    for label in labels:
        node = SubElement(root, "object")
        is_bndbox = label.quad is None and label.box[2:4].min() >= 1
        _add_children(
            node, {"type": "bndbox" if is_bndbox else "robndbox", "name": label.class_name, "pose": "Unspecified"}
        )
        _add_children(node, {"truncated": 0, "difficult": int(label.is_ignored)})
        xyxy = np.sort(label.corners, axis=0)[[0, -1]].clip(0, size) + ONE_BASED_OFFSET
        _add_children(
            SubElement(node, "bndbox"), dict(zip(XYXY_TAGS, map(format_coordinate, xyxy.ravel()), strict=True))
        )
        if not is_bndbox:
            _add_children(SubElement(node, "robndbox"), _format_rotated_box(label))
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _format_rotated_box(label: Label) -> dict[str, object]:
    values = [*map(format_coordinate, label.box[:4]), f"{label.box[4] % np.pi:.7f}"]
    fields: dict[str, object] = dict(zip(ROTATED_BOX_TAGS, values, strict=True))
    if not shapes.are_corners_equal(label.corners, to_corners(label.box[None])[0], tolerance=0.02):
        fields |= zip(DIOR_CORNERS, map(format_coordinate, label.corners.ravel()), strict=True)
    return fields


def _add_children(parent: Element, fields: dict[str, object]) -> None:
    for tag, value in fields.items():
        SubElement(parent, tag).text = str(value)
