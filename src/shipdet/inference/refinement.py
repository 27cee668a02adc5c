"""Second-stage box refinement on box-aligned crops of the full-resolution image.

A refiner takes the crop around a box and predicts five corrections in the box's coordinate frame: the longitudinal
offset in lengths, the lateral offset in beams, the log ratios of the length and the beam, and the rotation as the
lateral displacement of one end relative to the other, in beams. The sixth output is the predicted IoU of the input box
with the hull.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from shipdet.geometry.boxes import CORNER_SIGNS, Array, Detections, concatenate_detections, to_corners, wrap_angle
from shipdet.inference.letterbox import PADDING_VALUE

CROP_SIZE = (160, 64)  # width, height in pixels
CROP_CONTEXT = np.array([1.5, 2.2])  # the extent of a crop, in box lengths and beams
CORRECTION_COUNT = 5
CORRECTION_SCALES = np.array([0.5, 1, 1, 1, 2])  # per correction, so that all have a similar magnitude
FLIP_SIGNS = np.array([-1, 1, 1, 1, -1, 1])  # the factor that a horizontal flip applies to each output
DEFAULT_PASS_COUNT = 3
FINAL_STEP_SIZE = 0.5  # the fraction of the last correction that is applied, which averages two predictions
CONVERGED_CORRECTION = 0.1  # after the first pass, a box whose corrections are all smaller needs no further pass
MIN_REFINER_SCORE = 0.05  # boxes with lower scores are not refined, to save time
# The refined score is a product of powers. The predicted IoU is more informative than the detector's score.
SCORE_EXPONENT = 0.75
IOU_EXPONENT = 1.5
MAX_OVERSAMPLING = 2  # samples per crop pixel and axis, which reduce aliasing. More gain no accuracy
WARP_OPTIONS: dict[str, Any] = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderValue": (PADDING_VALUE,) * 3}
# In pixels and radians. Without rounding, the floating-point differences between backends or batch sizes change a
# crop's 8-bit pixels, and each pass of a deep refiner amplifies them.
CROP_BOX_STEPS = np.array([1 / 16, 1 / 16, 1 / 16, 1 / 16, 1 / 2048])
MAX_BATCH_CROPS = 256  # in memory at once

RefinerNetwork = Callable[[Array], Array]  # crops (n, height, width, 3) to outputs (n, 6)


def extract_box_crops(image: Array, boxes: Array, to_image: Callable[[Array], Array] | None = None) -> Array:
    """Return crops (n, height, width, 3) of `image` in which each of `boxes` (n, 5) is horizontal and centered.

    If `boxes` are not in image coordinates, `to_image` must map their points to image coordinates.
    """
    crops = np.empty((len(boxes), CROP_SIZE[1], CROP_SIZE[0], 3), np.uint8)
    corners = to_corners(boxes * (1, 1, *CROP_CONTEXT, 1))
    corners = (np.nan_to_num(to_image(corners)) if to_image else corners) - 0.5  # OpenCV's origin is a pixel center
    extents_px = np.linalg.norm(corners[:, 1:3] - corners[:, :2], axis=2)
    sizes = np.rint(extents_px / CROP_SIZE).clip(1, MAX_OVERSAMPLING).astype(int) * CROP_SIZE
    crop_corners = ((CORNER_SIGNS + 1) / 2 * sizes[:, None] - 0.5).astype(np.float32)
    corners = corners.astype(np.float32)
    for crop, destination_corners, source_corners, size in zip(
        crops, crop_corners, corners, sizes.tolist(), strict=True
    ):
        if to_image:
            oversampled = cv2.warpPerspective(
                image, cv2.getPerspectiveTransform(destination_corners, source_corners), size, **WARP_OPTIONS
            )
        else:
            oversampled = cv2.warpAffine(
                image, cv2.getAffineTransform(destination_corners[:3], source_corners[:3]), size, **WARP_OPTIONS
            )
        cv2.resize(oversampled, CROP_SIZE, dst=crop)  # at a factor of 1 or 2, bilinear equals area averaging
    return crops


def flip_crops(crops: Array) -> Array:
    """Flip `crops` (n, height, width, 3) horizontally."""
    return cv2.flip(crops.reshape(-1, *crops.shape[2:]), 1).reshape(crops.shape)


def apply_corrections(boxes: Array, corrections: Array) -> Array:
    """Apply `corrections` (n, 5) to `boxes` (n, 5)."""
    x, y, length, beam, angle = boxes.T
    longitudinal, lateral, log_length_ratio, log_beam_ratio, rotation = (corrections * CORRECTION_SCALES).T
    cos, sin = np.cos(angle), np.sin(angle)
    longitudinal = longitudinal * length
    lateral = lateral * beam
    center = x + longitudinal * cos - lateral * sin, y + longitudinal * sin + lateral * cos
    return np.column_stack(
        [*center, length * np.exp(log_length_ratio), beam * np.exp(log_beam_ratio), angle + rotation * beam / length]
    )


def compute_corrections(boxes: Array, target_boxes: Array) -> Array:
    """Return the corrections (n, 5) with which `apply_corrections` maps `boxes` (n, 5) to `target_boxes` (n, 5)."""
    length, beam, angle = boxes[:, 2:].T
    dx, dy = (target_boxes[:, :2] - boxes[:, :2]).T
    cos, sin = np.cos(angle), np.sin(angle)
    offset = (dx * cos + dy * sin) / length, (dy * cos - dx * sin) / beam
    rotation = wrap_angle(target_boxes[:, 4] - angle) * length / beam
    return np.column_stack([*offset, np.log(target_boxes[:, 2:4] / boxes[:, 2:4]), rotation]) / CORRECTION_SCALES


def refine_detections(
    extract_crops: Callable[[Array], Array],
    detections: Detections,
    network: RefinerNetwork,
    oriented: bool,
    passes: int = DEFAULT_PASS_COUNT,
    mirrored: bool = False,
) -> Detections:
    """Refine the boxes with a score of at least MIN_REFINER_SCORE, and rescore them by their predicted IoU.

    Args:
        extract_crops: Maps boxes (n, 5) to crops (n, height, width, 3).
        detections: The detections to refine.
        network: The refiner.
        oriented: Whether to correct the angle.
        passes: The number of refinement iterations.
        mirrored: Whether the first pass flips the crops horizontally.
    """
    return _run_refinement_passes(
        lambda boxes, _: extract_crops(boxes), detections, network, oriented, passes, mirrored
    )


def refine_image_detections(
    images: Sequence[Array],
    batch_detections: Sequence[Detections],
    network: RefinerNetwork,
    oriented: bool,
    stop_early: bool = False,
    round_crops: bool = False,
) -> list[Detections]:
    """Apply `refine_detections` to the detections of several `images`, whose crops share the network's batches.

    With `stop_early`, a box that has converged skips its remaining passes. With `round_crops`, each crop's box is
    rounded to `CROP_BOX_STEPS`.
    """
    if not images:
        return []
    image_indices = np.repeat(np.arange(len(images)), [len(detections.scores) for detections in batch_detections])

    def extract_crops(boxes: Array, rows: Array) -> Array:
        if round_crops:
            boxes = np.round(boxes / CROP_BOX_STEPS) * CROP_BOX_STEPS
        row_images = image_indices[rows]  # ascending
        return np.concatenate(
            [extract_box_crops(images[index], boxes[row_images == index]) for index in np.unique(row_images).tolist()]
        )

    refined = _run_refinement_passes(
        extract_crops,
        concatenate_detections(batch_detections),
        network,
        oriented,
        DEFAULT_PASS_COUNT,
        tolerance=CONVERGED_CORRECTION if stop_early else 0.0,
    )
    return [refined[image_indices == index] for index in range(len(images))]


def _run_refinement_passes(
    extract_crops: Callable[[Array, Array], Array],
    detections: Detections,
    network: RefinerNetwork,
    oriented: bool,
    pass_count: int,
    mirrored: bool = False,
    tolerance: float = 0.0,
) -> Detections:
    """`extract_crops` takes boxes (n, 5) and their row indices (n,) in `detections`.

    From the second pass on, a box's refinement ends when all its corrections are below `tolerance`.
    """
    boxes = detections.boxes.copy()
    scores = detections.scores.copy()
    selected_rows = np.flatnonzero(scores >= MIN_REFINER_SCORE)
    for start in range(0, len(selected_rows), MAX_BATCH_CROPS):
        rows = selected_rows[start : start + MAX_BATCH_CROPS]
        for pass_index in range(pass_count):
            crops = extract_crops(boxes[rows], rows)
            # Alternate passes flip the crops, which decorrelates their errors.
            outputs = network(flip_crops(crops)) * FLIP_SIGNS if (pass_index + mirrored) % 2 else network(crops)
            corrections = outputs[:, :CORRECTION_COUNT].clip(-1, 1) * (1, 1, 1, 1, oriented)
            has_converged = (np.abs(corrections).max(axis=1) < tolerance) & (pass_index > 0)
            is_final = has_converged | (pass_index == pass_count - 1)
            step_sizes = np.where(is_final, FINAL_STEP_SIZE, 1)
            boxes[rows] = apply_corrections(boxes[rows], step_sizes[:, None] * corrections)
            ious = outputs[is_final, CORRECTION_COUNT].clip(0, 1)
            scores[rows[is_final]] = scores[rows[is_final]] ** SCORE_EXPONENT * ious**IOU_EXPONENT
            rows = rows[~is_final]
            if not len(rows):
                break
    return replace(detections, boxes=boxes, scores=scores)
