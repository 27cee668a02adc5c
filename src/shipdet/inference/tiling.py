"""Tiled inference: overlapping windows at several scales, and merging of their detections."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import (
    Array,
    Detections,
    Size,
    canonicalize_boxes,
    concatenate_detections,
    from_xyxy,
    to_xyxy,
    wrap_angle,
)
from shipdet.geometry.iou import compute_intersection_over_smaller, compute_iou_matrix
from shipdet.inference.letterbox import STRIDE

MAX_UNTILED_RATIO = 1.3  # an image up to this multiple of the training images' size is not tiled
# The maximum window size as a multiple of `Window.side_px`. The networks accept any input size, and larger windows
# reduce the overlapping area.
MAX_WINDOW_RATIO = 2
# The overlap of adjacent windows as a fraction of `Window.side_px`. A longer vessel fits a window of a coarser scale.
OVERLAP_FRACTION = 0.25
EDGE_MARGIN_FRACTION = 0.015  # of `Window.side_px`: a box this close to an interior edge is considered truncated
MIN_COARSE_LENGTH_PX = 80  # input pixels: at a coarse scale, a shorter box is often two small boats or a jetty
TARGET_GSD_M = 0.28  # per input pixel, at which a 4 m boat is 14 px long
MAX_INPUT_SIDE_PX = 1920  # of an image that is processed without windows
MIN_LEVEL_RATIO = 1.4  # below this ratio of input size to model size, `select_input_sides` adds no coarser level
SEARCH_CONFIDENCE = 0.25  # the minimum score of a small vessel that justifies a finer scale
MIN_SCALE = 0.3  # input pixels per image pixel that a multiscale model always reaches when the GSD is unknown
MIN_FULL_IMAGE_SCALE = 0.5  # below it, the full image alone is too coarse, whatever it shows
SMALL_VESSEL_PX = 32  # input pixels: a shorter vessel suggests that others are too small to detect
FRAGMENT_THRESHOLD = 0.7  # the intersection over the smaller area above which one box is a fragment of the other
CONFIDENT_SCORE = 0.8  # a detection with at least this score needs no support from other scales
MIN_SUPPORT_SCORE = 0.1  # the minimum score of a detection that supports one from another scale
MIN_SUPPORT_IOU = 0.4
# A scale's weight in a vessel's score rises with the vessel's length in input pixels, as its recall does.
SCALE_WEIGHT_LENGTHS_PX = (13, 36)
SCALE_WEIGHT_RANGE = (0.05, 1)
MAX_RELIABLE_LENGTH_PX = 256  # input pixels: a longer ship may be detected in sections
MIN_HULL_SCORE = 0.4  # of a coarse detection that replaces the sections of its hull
MIN_SECTION_BEAM_RATIO = 0.5  # a section of a hull has at least this fraction of its beam
MAX_SECTION_ANGLE_RAD = 0.3  # between the axes of a hull and of its section


class Window(NamedTuple):
    """A rectangle of an image, and the scale at which the network processes it."""

    xyxy: tuple[int, int, int, int]  # left, top, right and bottom
    side_px: int  # the length in image pixels that is scaled to the model's `image_size`

    def crop_image(self, image: Array) -> Array:
        """Return a view of this window of `image`."""
        left, top, right, bottom = self.xyxy
        return image[top:bottom, left:right]


def compute_required_scale(gsd_m: float) -> float:
    """Return the input pixels per image pixel that resolve small boats, at `gsd_m` meters per image pixel."""
    return gsd_m / TARGET_GSD_M


def select_input_sides(
    frame_side_px: int, model_side_px: int, gsd_m: float | None, resolution_scale: float = 1.0
) -> list[int]:
    """Return the input long sides at which to run a video frame, in descending order and at most `frame_side_px`.

    Without `gsd_m`, detection runs once, at the model's size: at an unknown scale, a higher resolution turns texture
    into false positives. With it, the first side resolves small craft and the last fits the longest ships.
    `resolution_scale` multiplies the first side.
    """
    required_px = min(frame_side_px * compute_required_scale(gsd_m), MAX_INPUT_SIDE_PX) if gsd_m else 0
    finest_px = min(STRIDE * math.ceil(max(required_px, model_side_px) * resolution_scale / STRIDE), frame_side_px)
    if finest_px / model_side_px < MIN_LEVEL_RATIO:
        return [finest_px]
    return _compute_pyramid_sides(finest_px, model_side_px)


def _compute_pyramid_sides(largest_px: float, smallest_px: float) -> list[int]:
    """Return the shortest geometric sequence from `largest_px` to `smallest_px` whose ratio is at most 2."""
    step_count = math.ceil(math.log2(largest_px / smallest_px))
    return [round(largest_px * (smallest_px / largest_px) ** (step / step_count)) for step in range(step_count + 1)]


def compute_window_levels(size: Size, finest_side_px: float) -> list[list[Window]]:
    """Return the windows of each scale of an image of `size`. The first scale has one window, the full image.

    `Window.side_px` decreases by a factor of at most 2 per scale, down to `finest_side_px`.
    """
    levels = [[Window((0, 0, *size), max(size))]]
    if max(size) > MAX_UNTILED_RATIO * finest_side_px:
        for side_px in _compute_pyramid_sides(max(size), finest_side_px)[1:]:
            columns, rows = (_compute_spans(length_px, side_px) for length_px in size)
            levels.append(
                [Window((left, top, right, bottom), side_px) for top, bottom in rows for left, right in columns]
            )
    return levels


def needs_finer_scale(detections: Detections, scale: float, is_full_image: bool) -> bool:
    """Return whether a multiscale model must search at a larger scale than `scale` input pixels per image pixel.

    `detections` come from that scale. Each finer scale takes four times as long and adds false positives from
    background texture, so it runs only when needed.
    """
    is_small = detections.boxes[:, 2:4].max(axis=1) * scale < SMALL_VESSEL_PX
    min_scale = MIN_FULL_IMAGE_SCALE if is_full_image else MIN_SCALE
    return scale < min_scale or bool((is_small & (detections.scores >= SEARCH_CONFIDENCE)).any())


def _compute_spans(length_px: int, side_px: int) -> list[tuple[int, int]]:
    """Cover `length_px` with the fewest and shortest (start, end) spans, because overlaps are processed twice."""
    overlap_px = math.ceil(OVERLAP_FRACTION * side_px)
    span_count = max(math.ceil((length_px - overlap_px) / (MAX_WINDOW_RATIO * side_px - overlap_px)), 1)
    starts = np.linspace(0, length_px - overlap_px, span_count + 1).round().astype(int).tolist()
    return [(start, end + overlap_px) for start, end in pairwise(starts)]


def drop_truncated_detections(detections: Detections, window: Window, size: Size) -> Detections:
    """Translate the `detections` of `window` to image coordinates, and drop those that an interior edge truncates."""
    translated = replace(detections, boxes=detections.boxes + np.array([*window.xyxy[:2], 0, 0, 0]))
    edge_distances_px = (to_xyxy(translated.boxes) - window.xyxy) * (1, 1, -1, -1)
    is_truncated = (edge_distances_px < EDGE_MARGIN_FRACTION * window.side_px) & np.not_equal(
        window.xyxy, (0, 0, *size)
    )
    return translated[np.flatnonzero(~is_truncated.any(axis=1))]


class OverlappingPairs(NamedTuple):
    """Intersecting detections from different windows. Each pair appears in both orders."""

    first: Array  # (pairs,): indices of detections
    second: Array  # (pairs,)
    ious: Array  # (pairs,)


def merge_window_detections(
    window_detections: list[Detections], window_xyxy: Array, iou_threshold: float, window_scales: Array | None = None
) -> Detections:
    """Return one detection per vessel, in descending order of score.

    Args:
        window_detections: Each window's detections, in image coordinates.
        window_xyxy: The windows (windows, 4). Only detections from windows that intersect are compared.
        iou_threshold: The IoU above which two detections are duplicates. The one with the higher score is kept.
        window_scales: The input pixels per image pixel (windows,). If given, a weak detection's score is lowered
            where other scales disagree, and a ship that is too long for a window replaces its sections there.
    """
    if len(window_detections) == 1:
        return window_detections[0]
    detections = concatenate_detections(window_detections)
    window_indices = np.repeat(np.arange(len(window_xyxy)), [len(item.scores) for item in window_detections])
    pairs = _find_overlapping_pairs(window_detections, window_xyxy)
    first, second, ious = pairs
    areas = detections.boxes[:, 2:4].prod(axis=1)
    is_fragment = compute_intersection_over_smaller(ious, areas[first], areas[second]) > FRAGMENT_THRESHOLD
    keep_mask = np.ones(len(areas), bool)
    if window_scales is not None:
        nested = np.flatnonzero(is_fragment & (ious <= iou_threshold))
        windows = window_indices[first[nested]]
        is_section = (window_scales[windows] > window_scales[window_indices[second[nested]]]) & _is_hull_section(
            detections[first[nested]], detections[second[nested]], window_xyxy[windows], window_scales[windows]
        )
        keep_mask[first[nested[is_section]]] = False
        scores = _compute_consensus_scores(detections, window_indices, pairs, window_xyxy, window_scales)
        detections = replace(detections, scores=scores)

    order = np.argsort(-detections.scores, kind="stable")
    ranks = np.argsort(order)
    is_duplicate = (ious > iou_threshold) | (is_fragment & (detections.classes[first] == detections.classes[second]))
    rank_pairs = np.column_stack([ranks[first], ranks[second]])[is_duplicate & (ranks[first] < ranks[second])]
    keep_mask = keep_mask[order]
    for winner_rank, loser_rank in sorted(rank_pairs.tolist()):
        keep_mask[loser_rank] &= not keep_mask[winner_rank]
    return detections[order[keep_mask]]


def _find_overlapping_pairs(window_detections: list[Detections], window_xyxy: Array) -> OverlappingPairs:
    """Return the pairs, as indices in the concatenation of `window_detections`."""
    counts = [len(detections.scores) for detections in window_detections]
    offsets = np.cumsum([0, *counts])
    nonempty_indices = np.flatnonzero(counts)
    window_boxes = from_xyxy(window_xyxy[nonempty_indices])
    window_pairs = nonempty_indices[np.argwhere(np.triu(compute_iou_matrix(window_boxes, window_boxes), 1))]
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for first_window, second_window in window_pairs:
        iou_matrix = compute_iou_matrix(window_detections[first_window].boxes, window_detections[second_window].boxes)
        rows, columns = np.nonzero(iou_matrix)
        first = offsets[first_window] + rows
        second = offsets[second_window] + columns
        parts += [(first, second, iou_matrix[rows, columns]), (second, first, iou_matrix[rows, columns])]
    return OverlappingPairs(*map(np.concatenate, zip(*parts, strict=True)))


def _is_inside(box_xyxy: Array, window_xyxy: Array) -> Array:
    return ((box_xyxy - window_xyxy) * (1, 1, -1, -1) >= 0).all(axis=1)


def _is_hull_section(fragments: Detections, hulls: Detections, window_xyxy: Array, window_scales: Array) -> Array:
    """Return whether each of `fragments` is a section of the same row of `hulls` that its window cannot show whole.

    A boat in a moored row, or a tug alongside, is not a section: it lies across the longer box, or is much narrower.
    """
    length, beam, angle = canonicalize_boxes(fragments.boxes)[:, 2:].T
    hull_length, hull_beam, hull_angle = canonicalize_boxes(hulls.boxes)[:, 2:].T
    fits_window = _is_inside(to_xyxy(hulls.boxes), window_xyxy) & (
        hull_length * window_scales <= MAX_RELIABLE_LENGTH_PX
    )
    is_aligned = np.abs(wrap_angle(angle - hull_angle)) < MAX_SECTION_ANGLE_RAD
    has_section_size = (length < hull_length) & (beam > MIN_SECTION_BEAM_RATIO * hull_beam)
    return ~fits_window & is_aligned & has_section_size & (hulls.scores >= MIN_HULL_SCORE)


def _compute_consensus_scores(
    detections: Detections, window_indices: Array, pairs: OverlappingPairs, window_xyxy: Array, window_scales: Array
) -> Array:
    """Return the scores (n,), each weak one averaged with its vessel's mean score at the scales that could show it.

    Piers, wakes and ripples rarely resemble a vessel at several scales.
    """
    scales, window_levels = np.unique(window_scales, return_inverse=True)
    levels = window_levels[window_indices]
    source_entries = (levels, np.arange(len(levels)))
    is_visible = np.zeros((len(scales), len(levels)), bool)
    box_xyxy = to_xyxy(detections.boxes)
    for level, xyxy in zip(window_levels, window_xyxy, strict=True):
        is_visible[level] |= _is_inside(box_xyxy, xyxy)
    is_visible[source_entries] = True
    lengths_px = scales[:, None] * detections.boxes[:, 2:4].max(axis=1)
    weights = is_visible * np.interp(lengths_px, SCALE_WEIGHT_LENGTHS_PX, SCALE_WEIGHT_RANGE)

    scores = detections.scores
    level_scores = np.zeros_like(weights)
    level_scores[source_entries] = scores
    is_support = (pairs.ious > MIN_SUPPORT_IOU) & (scores[pairs.second] >= MIN_SUPPORT_SCORE)
    supporters = pairs.second[is_support]
    np.maximum.at(level_scores, (levels[supporters], pairs.first[is_support]), scores[supporters])
    mean_scores = (weights * level_scores).sum(axis=0) / weights.sum(axis=0)
    return np.where(scores >= CONFIDENT_SCORE, scores, np.minimum(scores, (scores + mean_scores) / 2))
