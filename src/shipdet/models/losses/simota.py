"""YOLOv7's loss with the SimOTA assigner (Ge et al., 2021), and YOLOv5's loss, which assigns by anchor shape only."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet.models.assigners.anchor_based import assign_by_shape, assign_simota
from shipdet.models.heads.anchor_based import ANCHORS_PER_CELL, AnchorBasedPredictions
from shipdet.models.losses.axis_aligned_iou import BOX_LOSSES, axis_aligned_iou_loss
from shipdet.models.losses.box_losses import BoxLoss, resolve_box_loss
from shipdet.models.losses.partial_labels import compute_loss_weights
from shipdet.models.structures import STRIDES, Targets

LEVEL_WEIGHTS = (4.0, 1.0, 0.4)  # objectness loss weights, from the finest level to the coarsest


class SimOtaLoss(nn.Module):
    """The default gains are YOLOv7-tiny's. As there, they apply to 80 classes at 640 px and are scaled from that."""

    def __init__(
        self,
        box: str | BoxLoss = "focal_eiou",
        gamma: float = 0.4,
        box_gain: float = 0.05,
        object_gain: float = 1.0,
        class_gain: float = 0.5,
        by_shape: bool = False,
    ) -> None:
        super().__init__()
        self.box = box if box in BOX_LOSSES else resolve_box_loss(box, BOX_LOSSES)
        self.gamma = gamma
        self.assign = assign_by_shape if by_shape else assign_simota
        self.box_gain = box_gain
        self.object_gain = object_gain
        self.class_gain = class_gain

    def forward(self, predictions: AnchorBasedPredictions, targets: Targets) -> dict[str, Tensor]:
        target_indices, prediction_indices = self.assign(predictions, targets)
        image_indices = targets.image_indices[target_indices]
        # YOLOv7 sums per-level means. In a small batch, a level with a single positive would then dominate the loss.
        weight = len(STRIDES) / max(len(target_indices), 1)
        box_pairs = predictions.boxes[image_indices, prediction_indices], targets.boxes[target_indices]
        if isinstance(self.box, str):
            box_loss, iou = axis_aligned_iou_loss(*box_pairs, self.box, self.gamma)
        else:
            box_loss = self.box(*box_pairs)
            _, iou = axis_aligned_iou_loss(*box_pairs)

        logits = predictions.class_logits[image_indices, prediction_indices]
        class_count = logits.shape[1]
        class_targets = functional.one_hot(targets.classes[target_indices], class_count).float()
        class_loss = functional.binary_cross_entropy_with_logits(logits, class_targets, reduction="none").mean(dim=1)

        object_targets = torch.zeros_like(predictions.object_logits)
        object_targets[image_indices, prediction_indices] = iou.detach()
        object_loss = functional.binary_cross_entropy_with_logits(
            predictions.object_logits, object_targets, reduction="none"
        )
        cell_weights = compute_loss_weights(targets, predictions.cell_centers, len(object_loss))
        if cell_weights is not None:
            object_loss = object_loss * cell_weights.repeat_interleave(ANCHORS_PER_CELL, dim=1).maximum(
                (object_targets > 0).float()
            )
        cell_counts = [rows * columns for rows, columns in predictions.shapes]
        level_losses = torch.stack(
            [level.mean() for level in object_loss.split([ANCHORS_PER_CELL * n for n in cell_counts], dim=1)]
        )
        area_ratio = cell_counts[0] * STRIDES[0] ** 2 / 640**2
        return {
            "box": self.box_gain * weight * box_loss.sum(),
            "object": self.object_gain * area_ratio * level_losses @ level_losses.new_tensor(LEVEL_WEIGHTS),
            "class": self.class_gain * (class_count > 1) * class_count / 80 * weight * class_loss.sum(),
        }
