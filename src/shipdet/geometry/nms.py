"""Greedy non-maximum suppression (NMS) with exact IoU, and box voting."""

from dataclasses import replace

import numpy as np

from shipdet.geometry.boxes import Array, Detections, wrap_angle
from shipdet.geometry.iou import compute_iou_matrix

BLOCK_SIZE = 128  # candidates compared at once; earlier selections suppress most of each later block
MAX_VOTE_ANGLE_RAD = np.pi / 4  # beyond it, the length and the beam of a nearly square box are swapped


def apply_nms(
    candidates: Detections,
    iou_threshold: float,
    max_detections: int,
    class_agnostic: bool = False,
    box_voting: bool = False,
) -> Detections:
    """Select up to `max_detections` of `candidates`, in descending order of score.

    A box is suppressed if its IoU with a selected box of the same class exceeds `iou_threshold`. If `class_agnostic`,
    classes are ignored. A suppressed box suppresses no others, which preserves adjacent boats in a moored row.

    With `box_voting`, a selected box is replaced by the mean of itself and the boxes that it suppresses, weighted by
    their squared scores (after Gidaris and Komodakis, 2015).
    """
    if len(candidates.scores) < 2:
        return candidates[:max_detections]
    boxes = candidates.boxes
    classes = np.zeros_like(candidates.classes) if class_agnostic else candidates.classes

    def compute_overlap_mask(rows: Array, columns: Array) -> Array:
        return (compute_iou_matrix(boxes[rows], boxes[columns], iou_threshold) > iou_threshold) & (
            classes[rows, None] == classes[columns]
        )

    order = np.argsort(-candidates.scores, kind="stable")
    selected = order[:0]
    suppressor_indices = np.arange(len(order))  # a box that is not suppressed has its own index
    for start in range(0, len(order), BLOCK_SIZE):
        block = order[start : start + BLOCK_SIZE]
        if len(selected):
            overlap_mask = compute_overlap_mask(block, selected)
            is_suppressed = overlap_mask.any(axis=1)
            suppressor_indices[block[is_suppressed]] = selected[overlap_mask[is_suppressed].argmax(axis=1)]
            block = block[~is_suppressed]
        suppresses = np.triu(compute_overlap_mask(block, block), 1)
        keep_mask = np.ones(len(block), bool)
        for row in np.flatnonzero(suppresses.any(axis=1)):
            if keep_mask[row]:
                suppressor_indices[block[keep_mask & suppresses[row]]] = block[row]
                keep_mask &= ~suppresses[row]
        selected = np.concatenate([selected, block[keep_mask]])
        if len(selected) >= max_detections:
            break
    if box_voting:
        candidates = replace(candidates, boxes=_average_suppressed_boxes(candidates, suppressor_indices))
    return candidates[selected[:max_detections]]


def _average_suppressed_boxes(candidates: Detections, suppressor_indices: Array) -> Array:
    """Return the boxes (n, 5), each moved to the weighted mean of those that have it in `suppressor_indices` (n,)."""
    offsets = candidates.boxes - candidates.boxes[suppressor_indices]
    offsets[:, 4] = wrap_angle(offsets[:, 4])
    weights = candidates.scores.astype(np.float64) ** 2 * (np.abs(offsets[:, 4]) < MAX_VOTE_ANGLE_RAD)
    offset_sums = np.zeros_like(offsets)
    np.add.at(offset_sums, suppressor_indices, weights[:, None] * offsets)
    weight_sums = np.bincount(suppressor_indices, weights, len(weights))
    return candidates.boxes + offset_sums / weight_sums.clip(np.finfo(float).tiny)[:, None]
