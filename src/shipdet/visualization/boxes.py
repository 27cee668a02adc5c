"""Draws boxes and captions on images."""

from collections.abc import Sequence

import cv2
import numpy as np

from shipdet.annotations.samples import Sample
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array, Detections, convert_box_type, scale_boxes, to_corners
from shipdet.io.images import read_image
from shipdet.visualization.text import Color, render_text

CLASS_PALETTE = [(255, 221, 0), (0, 230, 118), (255, 61, 61), (0, 200, 255), (255, 128, 255), (255, 150, 40)]  # RGB
WHITE = (255, 255, 255)
SUBPIXEL_BITS = 4
MAX_CAPTIONS = 8  # more captions would occlude the vessels; the color still identifies the class
MAX_ANTIALIASED_OUTLINES = 60  # antialiasing all outlines in a marina takes longer than decoding the video
REFERENCE_SIDE_PX = 800  # above this long side, the line width and font size scale with the image
GUTTER_PX = 4  # between the panels of an image grid


def _compute_drawing_scale(image: Array) -> float:
    return max(max(image.shape[:2]) / REFERENCE_SIDE_PX, 1)


def format_captions(detections: Detections, class_names: Sequence[str], with_scores: bool = True) -> list[str]:
    """Return each detection's class name and optional score, or empty strings if there are more than MAX_CAPTIONS."""
    if len(detections.classes) > MAX_CAPTIONS:
        return [""] * len(detections.classes)
    pairs = zip(detections.classes, detections.scores, strict=True)
    return [class_names[class_index] + (f" {score:.2f}" if with_scores else "") for class_index, score in pairs]


def draw_caption(image: Array, text: str, x: int, y: int, color: Color = WHITE) -> None:
    """Draw `text` on a black background with its bottom left corner at (`x`, `y`), clamped to `image`, in place."""
    text_image = render_text(text, color, _compute_drawing_scale(image))[: image.shape[0], : image.shape[1]]
    height, width = text_image.shape[:2]
    left = min(max(x, 0), image.shape[1] - width)
    top = min(max(y - height, 0), image.shape[0] - height)
    image[top : top + height, left : left + width] = text_image


def draw_boxes(image: Array, boxes: Array, classes: Array, captions: Sequence[str]) -> Array:
    """Return a copy of the RGB `image` with each of `boxes` (n, 5) drawn in its class's color."""
    annotated_image = image.copy()
    draw_outlines(
        annotated_image,
        to_corners(boxes),
        [CLASS_PALETTE[class_index % len(CLASS_PALETTE)] for class_index in classes],
        captions,
    )
    return annotated_image


def draw_outlines(image: Array, outlines: Array, colors: Sequence[Color], captions: Sequence[str]) -> None:
    """Draw `outlines` (n, 4, 2) and their `captions` on `image` in place."""
    fixed_point = np.rint((outlines - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
    line_type = cv2.LINE_AA if len(outlines) <= MAX_ANTIALIASED_OUTLINES else cv2.LINE_8
    for points, color in zip(fixed_point, colors, strict=True):
        cv2.polylines(image, [points], True, color, round(_compute_drawing_scale(image)), line_type, SUBPIXEL_BITS)
    for corners, color, caption in zip(outlines, colors, captions, strict=True):
        if caption:
            x, y = corners[corners[:, 1].argmin()]
            draw_caption(image, caption, int(x), int(y), color)


def labels_to_detections(sample: Sample, oriented: bool) -> Detections:
    """Return the labels of `sample` as detections with a score of 1."""
    return Detections(convert_box_type(sample.boxes, oriented), sample.classes, np.ones(len(sample.boxes)))


def resize_for_display(image: Array, long_side_px: int) -> Array:
    """Resize `image` to `long_side_px`. The short side is at least 1 pixel."""
    scale = long_side_px / max(image.shape[:2])
    width, height = (max(round(length_px * scale), 1) for length_px in image.shape[1::-1])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def draw_panel(
    image: Array,
    detections: Detections,
    class_names: Sequence[str],
    title: str,
    long_side_px: int,
    with_scores: bool = True,
) -> Array:
    """Return `image` resized to `long_side_px`, with `detections` and `title` drawn on it."""
    scale = long_side_px / max(image.shape[:2])
    image = resize_for_display(image, long_side_px)
    captions = format_captions(detections, class_names, with_scores)
    panel = draw_boxes(image, scale_boxes(detections.boxes, scale), detections.classes, captions)
    draw_caption(panel, title, 0, 0)
    return panel


def make_image_grid(panels: Sequence[Array], column_count: int) -> Array:
    """Arrange `panels` in a grid on a white background. Each row has the height of its tallest panel."""
    rows = [panels[start : start + column_count] for start in range(0, len(panels), column_count)]
    column_stride_px = max(panel.shape[1] for panel in panels) + GUTTER_PX
    row_offsets_px = np.cumsum([0, *(max(len(panel) for panel in row) + GUTTER_PX for row in rows)])
    grid = np.full((row_offsets_px[-1] - GUTTER_PX, len(rows[0]) * column_stride_px - GUTTER_PX, 3), 255, np.uint8)
    for top, row in zip(row_offsets_px, rows, strict=False):
        for column_index, panel in enumerate(row):
            grid[top:, column_index * column_stride_px :][: panel.shape[0], : panel.shape[1]] = panel
    return grid


def draw_comparison(
    predictions: Sequence[tuple[Sample, Detections]],
    class_names: Sequence[str],
    oriented: bool,
    pairs_per_row: int = 1,
    long_side_px: int = 640,
) -> Array:
    """Return a grid that shows each sample twice: its labels on the left, its confident detections on the right."""
    panels = []
    for sample, sample_detections in predictions:
        image = read_image(sample.image)
        labels = labels_to_detections(sample, oriented)
        confident_detections = sample_detections[sample_detections.scores >= CONFIDENCE_THRESHOLD]
        panels += [
            draw_panel(image, labels, class_names, f"{sample.name}: labels", long_side_px, with_scores=False),
            draw_panel(image, confident_detections, class_names, f"{sample.name}: predictions", long_side_px),
        ]
    return make_image_grid(panels, 2 * pairs_per_row)
