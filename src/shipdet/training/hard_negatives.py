"""Online mining of refiner examples from the detector's predictions in each training step."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shipdet.data.loading.refiner_crops import compute_refiner_targets
from shipdet.geometry.boxes import Array, canonicalize_boxes
from shipdet.inference.letterbox import PADDING_VALUE
from shipdet.inference.refinement import CROP_CONTEXT, CROP_SIZE
from shipdet.models.losses.partial_labels import compute_coverage
from shipdet.models.structures import CellPredictions, Targets, rotate_vectors

NEGATIVES_PER_IMAGE = 2
POSITIVES_PER_IMAGE = 2
MIN_POSITIVE_SCORE = 0.05
OVERSAMPLING = 2  # anti-aliasing factor
IMAGE_SPACING_PX = 1e5  # separates the boxes of different images, so that one IoU matrix serves the batch


@torch.no_grad()
def mine_refiner_examples(images: Tensor, predictions: CellPredictions, targets: Targets) -> tuple[Tensor, Tensor]:
    """Return crops (n, height, width, 3) of predicted boxes in `images`, and the refiner's target outputs (n, 6).

    Boxes are sampled per image from background cells and from cells inside labels, weighted by score. Cells in an
    ignored region, or in a label without an angle, are never sampled.
    """
    batch_size = len(images)
    centers = predictions.cell_centers
    scores = predictions.compute_scores().amax(dim=2)
    labeled_mask = compute_coverage(targets.boxes, targets.image_indices, centers, batch_size)
    ignored_mask = compute_coverage(targets.ignored_boxes, targets.ignored_image_indices, centers, batch_size)
    negative_weights = scores**3 * ~(labeled_mask | ignored_mask)
    positive_weights = scores * (labeled_mask & (scores >= MIN_POSITIVE_SCORE))
    if targets.has_angles is not None:
        no_angle_mask = ~targets.has_angles
        positive_weights *= ~compute_coverage(
            targets.boxes[no_angle_mask], targets.image_indices[no_angle_mask], centers, batch_size
        )
    sampled_cells = (
        _sample_cells(negative_weights, NEGATIVES_PER_IMAGE),
        _sample_cells(positive_weights, POSITIVES_PER_IMAGE),
    )
    keys, cell_indices = (torch.cat(columns, dim=1) for columns in zip(*sampled_cells, strict=True))
    boxes = predictions.boxes.take_along_dim(cell_indices[..., None], dim=1).flatten(0, 1).cpu().numpy().astype(float)
    if predictions.boxes[..., 4].any():
        boxes = canonicalize_boxes(boxes)

    image_indices = np.arange(batch_size).repeat(cell_indices.shape[1])
    outputs = _compute_target_outputs(
        boxes, image_indices, targets.boxes.cpu().numpy(), targets.image_indices.cpu().numpy()
    )
    crops = crop_boxes(images, predictions.boxes.new_tensor(boxes).view(batch_size, -1, 5))
    valid_mask = keys.flatten() > 0
    return crops[valid_mask], predictions.boxes.new_tensor(outputs)[valid_mask]


def _sample_cells(weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Draw `count` indices per row in proportion to `weights`. Also returns keys that are 0 where the weight is 0."""
    return (weights / torch.empty_like(weights).exponential_().clamp(min=1e-9)).topk(count, dim=1)


def _compute_target_outputs(boxes: Array, image_indices: Array, labels: Array, label_image_indices: Array) -> Array:
    """Return the corrections and the IoU (n, 6) of `boxes` (n, 5) for the best-matching label of the same image."""
    spacing = np.array([IMAGE_SPACING_PX, 0, 0, 0, 0])
    boxes = boxes + image_indices[:, None] * spacing
    labels = labels + label_image_indices[:, None] * spacing
    return compute_refiner_targets(boxes, labels)


def crop_boxes(images: Tensor, boxes: Tensor) -> Tensor:
    """Crop `boxes` (batch, k, 5) from `images` (batch, height, width, 3) on the device, as inference does on the CPU.

    Returns float crops (batch * k, crop height, crop width, 3) with values from 0 to 255.
    """
    batch_size, height, width = images.shape[:3]
    x, y = (
        (torch.arange(size_px * OVERSAMPLING, device=boxes.device) + 0.5) / (size_px * OVERSAMPLING) - 0.5
        for size_px in CROP_SIZE
    )
    unit_grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1) * boxes.new_tensor(CROP_CONTEXT)
    boxes = boxes[:, :, None, None]
    points = boxes[..., :2] + rotate_vectors(unit_grid * boxes[..., 2:4], boxes[..., 4])
    grid = (2 * points / boxes.new_tensor([width, height]) - 1).flatten(1, 2)
    samples = (
        functional.grid_sample(images.permute(0, 3, 1, 2).float() - PADDING_VALUE, grid, align_corners=False)
        + PADDING_VALUE
    )
    crops = functional.avg_pool2d(samples, OVERSAMPLING).permute(0, 2, 3, 1)
    return crops.reshape(batch_size * boxes.shape[1], CROP_SIZE[1], CROP_SIZE[0], 3)
