"""Training examples for the refiner: crops around labels that are perturbed to simulate detector errors."""

from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.inference.refinement import (
    CORRECTION_COUNT,
    CORRECTION_SCALES,
    CROP_SIZE,
    FLIP_SIGNS,
    apply_corrections,
    compute_corrections,
    extract_box_crops,
    flip_crops,
)

JITTER_STD = np.array([0.07, 0.18, 0.14, 0.18, 0.5]) / CORRECTION_SCALES  # in the units of the corrections
JITTER_SCALE_RANGE = (0.15, 1.4)  # per-example factor; the second refinement pass only has small errors
OUTLIER_PROBABILITY = 0.12  # outliers are displaced far from their label, to train the IoU output on low values


class RefinerExamples(NamedTuple):
    """The refiner's inputs and target outputs."""

    crops: Array  # (n, height, width, 3)
    targets: Array  # (n, 6): five corrections and the IoU


class RefinerProposals(NamedTuple):
    """The sampled parameters of refiner examples from one image."""

    boxes: Array  # (n, 5): the boxes to crop
    is_flipped: bool  # whether the crops are flipped horizontally
    targets: Array  # (n, 6), with the flip applied


EMPTY_REFINER_EXAMPLES = RefinerExamples(np.zeros((0, CROP_SIZE[1], CROP_SIZE[0], 3), np.uint8), np.zeros((0, 6)))


def compute_refiner_targets(boxes: Array, labels: Array) -> Array:
    """Return the corrections and the IoU (n, 6) of `boxes` (n, 5) for the best-matching of `labels` (m, 5)."""
    if not len(labels):
        return np.zeros((len(boxes), CORRECTION_COUNT + 1))
    ious = compute_iou_matrix(boxes, labels)
    return np.column_stack([compute_corrections(boxes, labels[ious.argmax(axis=1)]).clip(-1, 1), ious.max(axis=1)])


def sample_refiner_examples(
    image: Array, labels: Array, count: int, oriented: bool, rng: np.random.Generator
) -> RefinerExamples:
    """Crop the result of `sample_refiner_proposals` from `image`."""
    proposals = sample_refiner_proposals(labels, count, oriented, rng)
    crops = extract_box_crops(image, proposals.boxes)
    return RefinerExamples(flip_crops(crops) if proposals.is_flipped else crops, proposals.targets)


def sample_refiner_proposals(labels: Array, count: int, oriented: bool, rng: np.random.Generator) -> RefinerProposals:
    """Sample `count` perturbed boxes from `labels`, which are canonical or axis-aligned boxes (n, 5) in pixels."""
    ground_truth = labels[rng.integers(len(labels), size=count)]
    ground_truth[:, 4] += np.pi * rng.integers(2, size=count) * oriented
    jitter_std = JITTER_STD * (1, 1, 1, 1, oriented) * rng.uniform(*JITTER_SCALE_RANGE, (count, 1))
    proposals = apply_corrections(ground_truth, jitter_std * rng.normal(size=(count, 5)))
    is_outlier = rng.random(count) < OUTLIER_PROBABILITY
    proposals[is_outlier, :2] += rng.normal(size=(is_outlier.sum(), 2)) * proposals[is_outlier, 2:3] * 0.6
    targets = compute_refiner_targets(proposals, labels)
    is_flipped = rng.random() < 0.5
    return RefinerProposals(proposals, is_flipped, targets * FLIP_SIGNS if is_flipped else targets)
