"""COCO: one JSON file per dataset or split. COCO has no angles, so orientation is derived from the segmentation."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from shipdet.annotations import shapes
from shipdet.annotations.parsing import (
    compute_label_scale,
    has_ignore_flag,
    list_attribute_names,
    parse_finite_numbers,
    read_json,
    wrap_parse_errors,
)
from shipdet.annotations.shapes import AnnotationFile, ImageAnnotationRecord, Label, Shape, UnsupportedShape
from shipdet.geometry.boxes import Array, Detections, Size, to_corners

MAX_RUN_BITS = 60


def read_annotation_file(path: Path) -> AnnotationFile:
    with wrap_parse_errors(path):
        content = read_json(path)
        if "annotations" not in content or any("caption" in annotation for annotation in content["annotations"][:1]):
            return AnnotationFile([])  # an image list without annotations, or a captions file
        names_by_id = {str(category["id"]): str(category["name"]).strip() for category in content["categories"]}
        annotations_by_image = defaultdict(list)
        for annotation in content["annotations"]:
            annotations_by_image[str(annotation["image_id"])].append(annotation)
        images = {str(image["id"]): image for image in content["images"]}
        if len(images) < len(content["images"]) or len(names_by_id) < len(content["categories"]):
            raise ValueError("two images, or two categories, have the same id")
        unlisted_images = {
            image_id: {"file_name": f"the unlisted image id {image_id}"}
            for image_id in annotations_by_image
            if image_id not in images
        }
        entries = [
            ImageAnnotationRecord(
                [str(image["file_name"])], partial(_read_image, image, annotations_by_image[image_id], names_by_id)
            )
            for image_id, image in (images | unlisted_images).items()
        ]
        return AnnotationFile(entries, _read_class_names(content))


def _read_class_names(content: dict[str, Any]) -> list[str]:
    """Return the class names in id order, without the unused background or parent category that some tools add."""
    used_ids = {str(annotation["category_id"]) for annotation in content["annotations"]}
    categories = sorted(content["categories"], key=lambda category: str(category["id"]).zfill(20))
    supercategories = {category.get("supercategory") for category in categories[1:]}
    placeholders = {
        "_background_",
        "__background__",
        "__ignore__",
        *({categories[0]["name"]} & supercategories if used_ids else ()),
    }
    return [
        str(category["name"]).strip()
        for category in categories
        if str(category["id"]) in used_ids or category["name"] not in placeholders
    ]


def _read_image(image: dict[str, Any], annotations: list[Any], names_by_id: dict[str, str], size: Size) -> list[Shape]:
    scale = compute_label_scale(image.get("width"), image.get("height"), size)
    image_shapes = []
    for annotation in annotations:
        if (category_id := str(annotation["category_id"])) not in names_by_id:
            raise ValueError(f"the category_id {category_id} is not among the categories")
        # CVAT, the only tool that writes `attributes`, sets `iscrowd` on every mask.
        is_crowd = annotation.get("iscrowd") == 1 and "attributes" not in annotation
        shape = (_read_crowd if is_crowd else _read_annotation)(annotation, names_by_id[category_id], scale, size)
        if isinstance(shape, Label):
            difficult = has_ignore_flag(annotation, annotation.get("attributes"))
            other_fields = {key: annotation.get(key) for key in ("track_id", "keypoints", "score")}
            attribute_names = list_attribute_names(other_fields, annotation.get("attributes"))
            shape = replace(shape, difficult=difficult, is_crowd=is_crowd, attribute_names=attribute_names)
        image_shapes.append(shape)
    return image_shapes


def _read_crowd(annotation: dict[str, Any], class_name: str, scale: float, size: Size) -> Shape:
    """A quadrilateral keeps its angle. Other polygons give their axis-aligned box, as in COCO's box evaluation."""
    points = _parse_segmentation(annotation.get("segmentation") or [])
    if len(points) > 4:
        return shapes.make_axis_aligned_label(class_name, points * scale, size, traced=True)
    return _read_annotation(annotation, class_name, scale, size)


def _read_annotation(annotation: dict[str, Any], class_name: str, scale: float, size: Size) -> Shape:
    if len(points := _parse_segmentation(annotation.get("segmentation") or [])) >= 3:
        return shapes.make_polygon_label(class_name, points * scale, size)
    box = parse_finite_numbers(annotation.get("bbox") or []) * scale
    if not box.size:
        return UnsupportedShape(class_name, "annotation with no bbox or segmentation")
    if box.shape != (4,):
        raise ValueError(f"a bbox has {box.size} values, not 4. Tools differ on angles, so export corners as polygons.")
    left, top, width, height = box.tolist()
    corners = np.array([[left, top], [left + width, top + height]])
    attributes = annotation.get("attributes")
    angle_deg = parse_finite_numbers([attributes.get("rotation") or 0])[0] if isinstance(attributes, dict) else 0
    return shapes.make_rotated_xyxy_label(class_name, corners, angle_deg, size)


def _parse_segmentation(segmentation: Any) -> Array:
    """Return the points (n, 2) of all polygons in `segmentation`, or points that span its RLE mask."""
    if isinstance(segmentation, dict):
        counts, height = segmentation["counts"], int(parse_finite_numbers(segmentation["size"])[0])
        run_lengths = parse_finite_numbers(_decode_rle_counts(counts) if isinstance(counts, str) else counts)
        return shapes.compute_mask_points(run_lengths, height)[:, ::-1]  # COCO masks are column-major
    polygons = segmentation if segmentation and isinstance(segmentation[0], list) else [segmentation]
    coordinates = [parse_finite_numbers(polygon) for polygon in polygons]
    if any(polygon.size % 2 for polygon in coordinates):
        raise ValueError("a segmentation has an odd number of coordinates")
    point_arrays: list[Array] = [polygon.reshape(-1, 2) for polygon in coordinates]
    return np.concatenate(point_arrays)


def _decode_rle_counts(text: str) -> list[int]:
    """Decode compressed RLE counts: signed integers with 5 data bits per character.

    From index 3, each value is a delta from the run length two positions earlier.
    """
    run_lengths: list[int] = []
    value = bit_count = 0
    for character in text:
        continuation, digit = divmod(ord(character) - ord("0"), 32)
        if continuation not in (0, 1) or bit_count > MAX_RUN_BITS:
            raise ValueError("a mask's compressed counts are damaged")
        value, bit_count = value + (digit << bit_count), bit_count + 5
        if not continuation:
            signed_value = value - (1 << bit_count if digit >= 16 else 0)
            run_lengths.append(signed_value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = bit_count = 0
    return run_lengths


def format_annotation_file(images: Sequence[tuple[str, Size, Sequence[Label]]], class_names: Sequence[str]) -> str:
    """Return the COCO JSON for `images`, each (file_name, size, labels). Oriented boxes become 4-point polygons."""
    category_ids = {name: category_id for category_id, name in enumerate(class_names, 1)}
    image_records, annotations = [], []
    for image_id, (name, size, labels) in enumerate(images, 1):
        image_records.append({"id": image_id, "file_name": name, "width": size[0], "height": size[1]})
        for label in labels:
            annotations.append(
                {
                    "image_id": image_id,
                    "category_id": category_ids[label.class_name],
                    **_serialize_geometry(label, size),
                }
            )
    content = {
        "info": {},
        "licenses": [],
        "categories": [
            {"id": category_id, "name": name, "supercategory": ""} for name, category_id in category_ids.items()
        ],
        "images": image_records,
        "annotations": [{"id": annotation_id, **annotation} for annotation_id, annotation in enumerate(annotations, 1)],
    }
    return json.dumps(content, ensure_ascii=False) + "\n"


def format_results(images: Sequence[tuple[str, Size, Detections]], oriented: bool) -> str:
    """Return COCO results for `images`, each (file_name, size, detections). Ids are as in `format_annotation_file`."""
    results = []
    for image_id, (name, size, detections) in enumerate(images, 1):
        rows = zip(
            detections.boxes,
            to_corners(detections.boxes),
            detections.classes.tolist(),
            detections.scores.tolist(),
            strict=True,
        )
        for box, corners, class_index, score in rows:
            geometry = _serialize_geometry(Label("", box, corners), size)
            result = {"image_id": image_id, "file_name": name, "category_id": class_index + 1, "score": score}
            results.append(
                result | {key: geometry[key] for key in (("bbox", "segmentation") if oriented else ("bbox",))}
            )
    return json.dumps(results, ensure_ascii=False) + "\n"


def _serialize_geometry(label: Label, size: Size) -> dict[str, Any]:
    corners = label.corners
    clipped_corners: Array = corners.clip(0, size)
    top_left: Array = clipped_corners.min(axis=0)
    extent: Array = np.ptp(clipped_corners, axis=0)
    bbox: Array = np.hstack([top_left, extent])
    polygon: list[float] = corners.round(3).ravel().tolist()
    contour: Array = corners.astype(np.float32)
    area = cv2.contourArea(contour)
    return {
        "bbox": bbox.round(3).tolist(),
        "segmentation": [] if label.quad is None else [polygon],
        "area": round(area, 3),
        "iscrowd": int(label.is_ignored),
        **({"difficult": 1} if label.difficult else {}),
    }
