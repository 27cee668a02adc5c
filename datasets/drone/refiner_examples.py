"""Refiner examples from the labels of a data set and from a detector's own boxes on its images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from shipdet import Detector
from shipdet.annotations.samples import Sample
from shipdet.data.loading.refiner_crops import JITTER_STD, compute_refiner_targets
from shipdet.geometry.boxes import Array, Detections, concatenate_detections
from shipdet.geometry.iou import compute_ioa_matrix, compute_iou_matrix
from shipdet.inference.pipeline import detect_batch
from shipdet.inference.refinement import (
    CROP_SIZE,
    FLIP_SIGNS,
    apply_corrections,
    extract_box_crops,
)
from shipdet.io.images import read_image
from shipdet.utils.logging import track_progress

MINING_CONFIDENCE = 0.04
MAX_MINED_BOXES = 150  # per image and scale
MINING_MAGNIFICATION = 1.3  # of the finer scale, at which texture causes the most false boxes
MAX_MINING_SIDE_PX = 1024
MIN_LABEL_LENGTH_PX = 8
MIN_POSITIVE_IOU = 0.15
VERTICAL_FLIP_SIGNS = np.array([1, -1, 1, 1, -1, 1])
OVERHEAD_SOURCES = ("hrsc2016", "smallcraft", "boats_nadir", "harbor_nadir", "background_nadir")
# Each source's share of the vessels and of the false boxes in a batch. `seaships` has unlabeled ships.
POSITIVE_SHARES = {
    "hrsc2016": 0.22,
    "smallcraft": 0.28,
    "seaships": 0.02,
    "boats_nadir": 0.08,
    "boats_oblique": 0.08,
    "boats_low": 0.09,
    "harbor_nadir": 0.08,
    "harbor_oblique": 0.15,
}
NEGATIVE_SHARES = {
    "hrsc2016": 0.09,
    "smallcraft": 0.09,
    "boats_nadir": 0.1,
    "boats_oblique": 0.08,
    "boats_low": 0.07,
    "harbor_nadir": 0.03,
    "harbor_oblique": 0.08,
    "background_nadir": 0.17,
    "background_oblique": 0.18,
    "background_low": 0.21,
}

read_cached_image = cache(read_image)

WeightedBoxes = tuple[Sample, Array, Array]  # an image, boxes (n, 5) and their sampling weights (n,)


class BoxPool(NamedTuple):
    """Boxes from which a fixed share of each batch is drawn."""

    samples: list[Sample]  # the image of each box
    boxes: Array
    probabilities: Array
    batch_share: float
    jitter_range: tuple[float, float]  # factors of JITTER_STD


def create_box_pool(
    groups: Sequence[WeightedBoxes], shares: Mapping[str, float], batch_share: float, jitter_range: tuple[float, float]
) -> BoxPool:
    """Pool `groups`, and scale their weights so that each source is drawn in proportion to `shares`."""
    samples = [sample for sample, boxes, _ in groups for _ in boxes]
    weights = np.concatenate([group_weights for *_, group_weights in groups])
    sources, source_indices = np.unique([sample.source for sample in samples], return_inverse=True)
    factors = np.array([shares.get(source, 0) for source in sources]) / np.bincount(source_indices, weights)
    weights = weights * factors[source_indices]
    boxes = np.concatenate([boxes for _, boxes, _ in groups])
    return BoxPool(samples, boxes, weights / weights.sum(), batch_share, jitter_range)


def detect_candidates(detector: Detector, sample: Sample) -> Detections:
    """Return the unrefined boxes in `sample` at two scales, except those on ignored regions."""
    long_sides_px = [detector.info.image_size, min(round(MINING_MAGNIFICATION * max(sample.size)), MAX_MINING_SIDE_PX)]
    decoder = replace(detector.decoder, confidence=MINING_CONFIDENCE, max_detections=MAX_MINED_BOXES)
    images = [read_cached_image(sample.image)] * len(long_sides_px)
    detections = concatenate_detections(detect_batch(detector.backend, decoder, images, long_sides_px))
    is_ignored = compute_ioa_matrix(detections.boxes, sample.ignored_boxes).sum(axis=1) > 0.3
    is_ignored |= compute_best_iou(detections.boxes, sample.ignored_boxes) > MIN_POSITIVE_IOU
    is_ignored &= compute_best_iou(detections.boxes, sample.boxes) < 0.5
    return detections[~is_ignored & (detections.boxes[:, 3] >= 2)]


def compute_best_iou(boxes: Array, labels: Array) -> Array:
    return compute_iou_matrix(boxes, labels).max(axis=1, initial=0)


def mine_box_pools(detector: Detector, samples: Sequence[Sample]) -> list[BoxPool]:
    """Return the pools of labels, of detections on labels and of false detections.

    Confident detections have more weight, and the boxes of a crowded image have less.
    """
    labels, positives, negatives = [], [], []
    for sample in track_progress(samples, "Mining", len(samples)):
        label_weight = max(len(sample.boxes), 1) ** -0.4
        label_boxes = sample.boxes[sample.boxes[:, 2] >= MIN_LABEL_LENGTH_PX]
        labels.append((sample, label_boxes, np.full(len(label_boxes), label_weight)))
        detections = detect_candidates(detector, sample)
        is_positive = compute_best_iou(detections.boxes, sample.boxes) > MIN_POSITIVE_IOU
        true_detections = detections[is_positive]
        positives.append((sample, true_detections.boxes, true_detections.scores**0.5 * label_weight))
        false_detections = detections[~is_positive]
        false_weights = false_detections.scores**0.7 / max(len(is_positive), 1) ** 0.25
        negatives.append((sample, false_detections.boxes, false_weights))
    return [
        create_box_pool(labels, POSITIVE_SHARES, 0.42, (0.1, 1.2)),
        create_box_pool(positives, POSITIVE_SHARES, 0.2, (0, 0.4)),
        create_box_pool(negatives, NEGATIVE_SHARES, 0.38, (0, 0.9)),
    ]


def augment_crop(crop: Array, rng: np.random.Generator) -> Array:
    """Randomly reduce the resolution of `crop`, and change its saturation, hue, contrast and gain."""
    if rng.random() < 0.35:
        scale = np.exp(rng.uniform(np.log(0.15), np.log(0.7)))
        crop = cv2.resize(cv2.resize(crop, None, fx=scale, fy=1.3 * scale, interpolation=cv2.INTER_AREA), CROP_SIZE)
    if rng.random() < 0.2:
        return crop
    saturation = rng.uniform(0.5, 1.5) if rng.random() > 0.05 else 0
    hue_rotation = rng.normal(0, 0.15) * np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    matrix = saturation * np.eye(3) + (1 - saturation) / 3 + hue_rotation
    if rng.random() < 0.1:
        matrix = rng.permutation(matrix)
    contrast = np.exp(rng.normal(0, 0.22))
    gains = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.05, 3))
    return cv2.transform(crop, np.column_stack([contrast * matrix, np.full(3, 110 * (1 - contrast))]) * gains[:, None])


def create_example(sample: Sample, box: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return an augmented crop around `box` (1, 5), and the refiner's target outputs (6,)."""
    (target,) = compute_refiner_targets(box, sample.boxes)
    (crop,) = extract_box_crops(read_cached_image(sample.image), box)
    if rng.random() < 0.5:
        crop, target = cv2.flip(crop, 1), target * FLIP_SIGNS
    if rng.random() < (0.5 if sample.source in OVERHEAD_SOURCES else 0.05):
        crop, target = cv2.flip(crop, 0), target * VERTICAL_FLIP_SIGNS
    return augment_crop(crop, rng), target


def sample_batch(pools: Sequence[BoxPool], batch_size: int, rng: np.random.Generator) -> tuple[Array, Array, list[str]]:
    """Return shuffled crops (n, height, width, 3), their target outputs (n, 6) and the names of their sources."""
    examples = []
    for pool in pools:
        indices = rng.choice(len(pool.boxes), round(pool.batch_share * batch_size), p=pool.probabilities)
        jitter_std = JITTER_STD * rng.uniform(*pool.jitter_range, (len(indices), 1))
        boxes = apply_corrections(pool.boxes[indices], rng.normal(0, jitter_std))
        for index, box in zip(indices, boxes, strict=True):
            examples.append((*create_example(pool.samples[index], box[None], rng), pool.samples[index].source))
    crops, targets, sources = zip(*(examples[index] for index in rng.permutation(len(examples))), strict=True)
    return np.stack(crops), np.array(targets, np.float32), list(sources)
