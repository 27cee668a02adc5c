"""YOLOv8-OBB's loss with the task-aligned assigner (Feng et al., 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet.geometry.boxes import wrap_angle
from shipdet.models.assigners.task_aligned import Assignment, assign_task_aligned
from shipdet.models.heads.oriented import DISTANCE_BIN_COUNT, OrientedPredictions
from shipdet.models.losses.box_losses import BoxLoss, compute_box_losses, resolve_box_loss
from shipdet.models.losses.partial_labels import compute_loss_weights, convert_to_label_box_type, get_angle_weights
from shipdet.models.losses.rotated import angle_loss
from shipdet.models.structures import CellPredictions, Targets, rotate_vectors


def classification_loss(predictions: CellPredictions, targets: Targets, assignment: Assignment) -> Tensor:
    """Return the binary cross-entropy summed over non-ignored cells. Targets are `assignment.quality`, else 0."""
    class_logits = predictions.class_logits
    batch_size, cell_count, class_count = class_logits.shape
    flat_cell_indices = assignment.image_indices * cell_count + assignment.cell_indices
    flat_indices = flat_cell_indices * class_count + targets.classes[assignment.target_indices]
    class_targets = class_logits.new_zeros(class_logits.numel()).scatter_add(0, flat_indices, assignment.quality)
    weights = compute_loss_weights(targets, predictions.cell_centers, batch_size)
    return functional.binary_cross_entropy_with_logits(
        class_logits,
        class_targets.view_as(class_logits),
        None if weights is None else weights[..., None],
        reduction="sum",
    )


def distribution_focal_loss(distance_logits: Tensor, distances: Tensor) -> Tensor:
    """Return the distribution focal loss (n,) of `distance_logits` (n, 4, bins).

    The target is a linear interpolation between the two bins adjacent to each of `distances` (n, 4), in strides.
    """
    bins = torch.arange(DISTANCE_BIN_COUNT, device=distances.device)
    weights = (1 - (distances.clamp(0, DISTANCE_BIN_COUNT - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(weights * distance_logits.log_softmax(dim=-1)).sum(dim=-1).mean(dim=-1)


class TaskAlignedLoss(nn.Module):
    """The box, class, distribution and angle losses. `box` is a loss or its name; each target has `top_k` cells."""

    supports_padded_targets = True

    def __init__(
        self,
        box: str | BoxLoss = "probiou",
        top_k: int = 10,
        box_gain: float = 7.5,
        class_gain: float = 0.5,
        distribution_gain: float = 1.5,
        angle_gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.box_loss = resolve_box_loss(box)
        self.top_k = top_k
        self.gains = {"box": box_gain, "class": class_gain, "distribution": distribution_gain, "angle": angle_gain}

    def forward(self, predictions: OrientedPredictions, targets: Targets) -> dict[str, Tensor]:
        assignment = assign_task_aligned(predictions, targets, self.top_k)
        target_indices, _, cell_indices, quality = assignment
        target_boxes = targets.boxes[target_indices]
        predicted = convert_to_label_box_type(assignment.gather_cells(predictions.boxes), targets, target_indices)
        oriented_quality = quality * get_angle_weights(targets, target_indices)

        # A box has two local frames, 180° apart. Edge distances use the one closer to the predicted angle.
        predicted_angle_rad = predicted[:, 4].detach()
        frame_angle_rad = predicted_angle_rad + wrap_angle(target_boxes[:, 4] - predicted_angle_rad)
        offset = rotate_vectors(predictions.cell_centers[cell_indices] - target_boxes[:, :2], -frame_angle_rad)
        half_sizes = target_boxes[:, 2:4] / 2
        distances = torch.cat([half_sizes + offset, half_sizes - offset], dim=1) / predictions.strides[cell_indices]
        distribution_losses = distribution_focal_loss(assignment.gather_cells(predictions.distance_logits), distances)

        loss_sums = {
            "box": (compute_box_losses(self.box_loss, predicted, target_boxes, quality > 0) * quality).sum(),
            "class": classification_loss(predictions, targets, assignment),
            "distribution": (distribution_losses * oriented_quality).sum(),
            "angle": (angle_loss(predicted, target_boxes) * oriented_quality).sum(),
        }
        normalizer = quality.sum().clamp(min=1)
        return {name: self.gains[name] * value / normalizer for name, value in loss_sums.items()}
