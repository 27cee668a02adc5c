"""Detection in an orthomosaic, in overlapping windows at several ground sample distances."""

import math
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np
import shapely

from shipdet.geometry.boxes import Array, Detections, Size, canonicalize_boxes, concatenate_detections, scale_boxes
from shipdet.geometry.nms import apply_nms
from shipdet.inference import tiling
from shipdet.inference.detector import Detector
from shipdet.inference.pipeline import detect_batch
from shipdet.inference.refinement import refine_image_detections
from shipdet.register.records import MAX_LENGTH_M
from shipdet.survey.sources.orthomosaic import Orthomosaic
from shipdet.utils.logging import track_progress

PATCH_CONTEXT = 2  # the side of a patch, in vessel lengths
MAX_PATCH_SIDE_PX = 512
PATCH_BATCH_SIZE = 32


class Patch(NamedTuple):
    """A north-up image around one vessel."""

    image: Array
    top_left: Array  # (2,), on the survey plane
    gsd_m: float

    def to_image_boxes(self, boxes: Array) -> Array:
        """Convert `boxes` (n, 5) from the survey plane to the pixels of `image`."""
        return scale_boxes(boxes - (*self.top_left, 0, 0, 0), 1 / self.gsd_m)


class SearchResult(NamedTuple):
    """The detections on the survey plane, and how they were searched for."""

    detections: Detections
    gsd_m: float  # of the finest scale
    window_count: int


def render_patch(mosaic: Orthomosaic, box: Array) -> Patch:
    """Return the patch around `box` (5,) on the survey plane, at up to the raster's resolution."""
    side_m = PATCH_CONTEXT * box[2:4].max()
    side_px = min(math.ceil(side_m / mosaic.gsd_m), MAX_PATCH_SIDE_PX)
    top_left = box[:2] - side_m / 2
    return Patch(mosaic.render_window(top_left, (side_px, side_px), side_m / side_px), top_left, side_m / side_px)


def detect_vessels(mosaic: Orthomosaic, detector: Detector) -> SearchResult:
    """Return one box for each vessel in `mosaic`. One window is in memory at a time."""
    image_size_px = detector.info.image_size
    extent_m = mosaic.bounds[2:] - mosaic.bounds[:2]
    gsd_m = min(max(mosaic.gsd_m, tiling.TARGET_GSD_M), extent_m.max() / image_size_px)
    size = (math.ceil(extent_m[0] / gsd_m), math.ceil(extent_m[1] / gsd_m))
    windows = _list_windows(mosaic, size, gsd_m, image_size_px)
    decoder = detector.decoder.for_refinement() if detector.refine else detector.decoder
    search_decoder = replace(
        decoder,
        confidence=min(decoder.confidence, tiling.MIN_SUPPORT_SCORE),
        max_detections=decoder.max_detections * tiling.MAX_WINDOW_RATIO**2,
    )

    window_detections = []
    for window in track_progress(windows, "Surveying", len(windows)):
        stride = window.side_px / image_size_px
        left, top, right, bottom = window.xyxy
        input_size = (math.ceil((right - left) / stride), math.ceil((bottom - top) / stride))
        image = mosaic.render_window(mosaic.bounds[:2] + np.multiply((left, top), gsd_m), input_size, gsd_m * stride)
        (detections,) = detect_batch(detector.backend, search_decoder, [image], [max(input_size)])
        detections = replace(detections, boxes=scale_boxes(detections.boxes, stride))
        detections = tiling.drop_truncated_detections(detections, window, size)
        is_plausible = detections.boxes[:, 2:4].max(axis=1) * gsd_m <= MAX_LENGTH_M
        window_detections.append(detections[is_plausible])
    window_xyxy = np.array([window.xyxy for window in windows])
    window_scales = image_size_px / np.array([window.side_px for window in windows])
    detections = tiling.merge_window_detections(window_detections, window_xyxy, decoder.overlap, window_scales)
    detections = _to_plane(detections[detections.scores >= decoder.confidence], mosaic.bounds[:2], gsd_m)

    if detector.refine and len(detections.scores):
        detections = _refine_detections(mosaic, detector, detections)
    is_covered = shapely.contains_xy(mosaic.coverage, detections.boxes[:, :2])
    detections = detections[is_covered & (detections.scores >= detector.decoder.confidence)]
    detections = apply_nms(detections, detector.decoder.overlap, len(detections.scores), class_agnostic=True)
    return SearchResult(detections, gsd_m, len(windows))


def _list_windows(mosaic: Orthomosaic, size: Size, gsd_m: float, image_size_px: int) -> list[tiling.Window]:
    """Return the windows with valid pixels, coarsest first, of a north-up grid of `size` at `gsd_m` per pixel."""
    levels = tiling.compute_window_levels(size, image_size_px)
    # The coarsest scale needed is the one whose windows overlap by the longest ship's length.
    while len(levels) > 1 and levels[1][0].side_px * tiling.OVERLAP_FRACTION * gsd_m >= MAX_LENGTH_M:
        del levels[0]
    windows = [window for level in levels for window in level]
    bounds = np.array([window.xyxy for window in windows]) * gsd_m + np.tile(mosaic.bounds[:2], 2)
    return [windows[index] for index in np.flatnonzero(shapely.intersects(mosaic.coverage, shapely.box(*bounds.T)))]


def _to_plane(detections: Detections, top_left: Array, gsd_m: float) -> Detections:
    boxes = scale_boxes(detections.boxes, gsd_m) + np.array([*top_left, 0, 0, 0])
    return replace(detections, boxes=canonicalize_boxes(boxes))


def _refine_detections(mosaic: Orthomosaic, detector: Detector, detections: Detections) -> Detections:
    refined = []
    order = np.argsort(detections.boxes[:, 1]).tolist()  # from north to south, which reuses cached blocks
    for indices in track_progress(list(batched(order, PATCH_BATCH_SIZE, strict=False)), "Measuring", None):
        patches = [render_patch(mosaic, detections.boxes[index]) for index in indices]
        candidates = [
            replace(detections[index : index + 1], boxes=patch.to_image_boxes(detections.boxes[index : index + 1]))
            for index, patch in zip(indices, patches, strict=True)
        ]
        images = [patch.image for patch in patches]
        results = refine_image_detections(images, candidates, detector.backend.refine_crops, oriented=True)
        refined += [
            _to_plane(result, patch.top_left, patch.gsd_m) for result, patch in zip(results, patches, strict=True)
        ]
    return concatenate_detections(refined)
