"""Label types, and conversion of annotated shapes to boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shipdet.geometry.boxes import Array, Size, canonicalize_boxes, fit_min_area_box, from_xyxy, to_corners
from shipdet.geometry.transforms import clip_axis_aligned_boxes

TOLERANCE_PX = 1e-3  # maximum difference between coordinates that are treated as equal


@dataclass(frozen=True, slots=True)
class Label:
    """One object in a label file."""

    class_name: str
    box: Array  # (5,)
    quad: Array | None = None  # (4, 2): annotated corners of an oriented label, not necessarily a rectangle
    traced: bool = False  # whether the box approximates a polygon, an ellipse or a mask
    difficult: bool = False  # flagged as difficult, or as an object to ignore
    is_crowd: bool = False  # COCO's `iscrowd`: a region with any number of objects
    group_id: str | None = None  # polygons of one class with the same id are parts of one object
    outline: Array | None = None  # (n, 2): the vertices of a polygon or mask that has a `group_id`
    attribute_names: tuple[str, ...] = ()  # of the object's other attributes in the file, whose values are not read

    @property
    def is_ignored(self) -> bool:
        """Whether this is an ignored region, which is neither an object nor background."""
        return self.difficult or self.is_crowd

    @property
    def corners(self) -> Array:
        return to_corners(self.box[None])[0] if self.quad is None else self.quad


@dataclass(frozen=True)
class UnsupportedShape:
    """A shape that cannot be converted to a box. It is reported as a warning."""

    class_name: str
    kind: str  # such as "line"


Shape = Label | UnsupportedShape
ShapeReader = Callable[[Size], Sequence[Shape] | None]  # returns None for an unlabeled image


@dataclass(frozen=True)
class ImageAnnotationRecord:
    """One image's record in a dataset-level annotation file."""

    names: list[str]  # candidate image paths, most probable first
    read: ShapeReader
    subset: str = ""


@dataclass(frozen=True)
class AnnotationFile:
    """An annotation file that covers multiple images."""

    entries: list[ImageAnnotationRecord]
    class_names: list[str] = field(default_factory=list)


def make_axis_aligned_label(name: str, points: Array, size: Size, traced: bool = False) -> Label:
    """Return the axis-aligned bounding box of `points` (n, 2), clipped to the image `size`."""
    xyxy = np.hstack([points.min(axis=0), points.max(axis=0)])
    return Label(name, clip_axis_aligned_boxes(from_xyxy(xyxy[None]), (0, 0, *size))[0], traced=traced)


def make_oriented_label(name: str, points: Array, traced: bool = False) -> Label:
    """Return the minimum-area rectangle of `points` (n, 2). It is not clipped, which would change its angle."""
    box = fit_min_area_box(points)
    if len(points) == 5 and (points[0] == points[4]).all():  # some tools repeat the first point to close the polygon
        points = points[:4]
    if len(points) == 4 and not traced:
        return Label(name, box, points)
    return Label(name, box, to_corners(box[None])[0], traced=True)


def make_polygon_label(name: str, points: Array, size: Size) -> Label:
    """Convert a polygon (n, 2) to a label: axis-aligned for an axis-aligned rectangle in the image, else oriented."""
    label = make_oriented_label(name, points)
    if not label.traced and is_inside_image(label.corners, size):
        axis_aligned_label = make_axis_aligned_label(name, points, size)
        if are_corners_equal(axis_aligned_label.corners, label.corners):
            return axis_aligned_label
    return label


def make_rotated_label(name: str, box: Array, size: Size, traced: bool = False) -> Label:
    """Build a label from `box`: (cx, cy, w, h, angle), with the angle in radians clockwise about the center."""
    corners = to_corners(box[None])[0]
    if box[4] == 0:
        return make_axis_aligned_label(name, corners, size, traced)
    return Label(name, canonicalize_boxes(box[None])[0], corners, traced)


def make_rotated_xyxy_label(name: str, points: Array, angle_deg: float, size: Size) -> Label:
    """Convert a CVAT box in any export format: opposite corners (2, 2), rotated by `angle_deg` about their center."""
    box = np.array([*points.mean(axis=0), *np.ptp(points, axis=0), np.radians(angle_deg % 360)])
    return make_rotated_label(name, box, size)


def merge_grouped_labels(labels: Sequence[Label]) -> list[Label]:
    """Replace the parts of each grouped object by one label that encloses them, at the index of the first part."""
    groups: dict[object, list[Label]] = {}
    for index, label in enumerate(labels):
        key = index if label.group_id is None else (label.class_name, label.group_id)
        groups.setdefault(key, []).append(label)
    return [parts[0] if len(parts) == 1 else _merge_parts(parts) for parts in groups.values()]


def _merge_parts(parts: Sequence[Label]) -> Label:
    points = np.vstack([part.corners if part.outline is None else part.outline for part in parts])
    label = make_oriented_label(parts[0].class_name, points, traced=True)
    attribute_names = tuple(dict.fromkeys(name for part in parts for name in part.attribute_names))
    return replace(label, difficult=any(part.difficult for part in parts), attribute_names=attribute_names)


def compute_mask_points(runs: Array, stride: int) -> Array:
    """Return points (n, 2) that span a run-length encoded mask, as (offset in line, line index).

    `runs` alternate between background and foreground, starting with background. `stride` is the line length in pixels.
    The mask is never rasterized, so memory use does not depend on its declared size.
    """
    if stride < 1 or runs.ndim != 1 or (runs < 0).any():
        raise ValueError("a mask's size or run lengths are not valid")
    run_bounds = np.cumsum(runs.astype(np.int64))[: len(runs) // 2 * 2].reshape(-1, 2)
    first, last = (run_bounds[run_bounds[:, 1] > run_bounds[:, 0]] - (0, 1)).T
    wraps = first // stride < last // stride
    # A multi-line run is spanned by its endpoints and the pixels on both sides of its first and last line breaks.
    line_starts = np.concatenate([first[wraps] // stride + 1, last[wraps] // stride]) * stride
    line_indices, offsets = np.divmod(np.concatenate([first, last, line_starts, line_starts - 1]), stride)
    return (
        (np.column_stack([offsets, line_indices])[:, None] + [(0, 0), (1, 0), (1, 1), (0, 1)])
        .reshape(-1, 2)
        .astype(float)
    )


def is_inside_image(points: Array, size: Size) -> bool:
    """Return whether all `points` (n, 2) are within the image `size`, up to `TOLERANCE_PX`."""
    return bool(points.min() > -TOLERANCE_PX and (points - size).max() < TOLERANCE_PX)


def are_corners_equal(first: Array, second: Array, tolerance: float = TOLERANCE_PX) -> bool:
    """Return whether two corner arrays (n, 2) are equal within `tolerance` pixels, in any order."""
    distances = np.abs(first[:, None] - second).max(axis=2)
    return bool(max(distances.min(axis=0).max(), distances.min(axis=1).max()) < tolerance)


def format_coordinate(value: float) -> str:
    """Format a coordinate with up to 3 decimals. Integers have no decimal point, as strict parsers require."""
    return f"{value:.3f}".rstrip("0").rstrip(".")
