"""Keel's loss: task-aligned assignment and classification, with ProbIoU and L1 box regression."""

import torch
from torch import Tensor, nn

from shipdet.models.assigners.task_aligned import assign_task_aligned
from shipdet.models.heads.center import CenterPredictions
from shipdet.models.losses.box_losses import BoxLoss, compute_box_losses, resolve_box_loss
from shipdet.models.losses.partial_labels import convert_to_label_box_type, get_angle_weights
from shipdet.models.losses.task_aligned import classification_loss
from shipdet.models.structures import STRIDES, Targets, rotate_vectors


class CenterLoss(nn.Module):
    """The class, box and shape losses. Each target has at most `top_k` positive cells."""

    supports_padded_targets = True

    def __init__(
        self,
        top_k: int = 10,
        class_gain: float = 0.5,
        box_gain: float = 2.0,
        shape_gain: float = 0.5,
        box: str | BoxLoss = "probiou",
    ) -> None:
        super().__init__()
        self.box_loss = resolve_box_loss(box)
        self.top_k = top_k
        self.gains = {"class": class_gain, "box": box_gain, "shape": shape_gain}

    def forward(self, predictions: CenterPredictions, targets: Targets) -> dict[str, Tensor]:
        assignment = assign_task_aligned(predictions, targets, self.top_k)
        target_indices = assignment.target_indices
        target_boxes = targets.boxes[target_indices]
        predicted = convert_to_label_box_type(assignment.gather_cells(predictions.boxes), targets, target_indices)

        # The L1 terms supply the gradients that ProbIoU lacks: for a distant box, and for the angle of a square.
        offset = rotate_vectors(predicted[:, :2] - target_boxes[:, :2], -target_boxes[:, 4])
        target_sizes = target_boxes[:, 2:4]
        residuals = [2 * offset / target_sizes.clamp(min=STRIDES[0]), (predicted[:, 2:4] / target_sizes).log()]
        if predictions.angle_encoding is not None:
            target_encoding = torch.stack([(2 * target_boxes[:, 4]).cos(), (2 * target_boxes[:, 4]).sin()], dim=1)
            encoding_error = assignment.gather_cells(predictions.angle_encoding) - target_encoding
            residuals.append(encoding_error * get_angle_weights(targets, target_indices)[:, None])

        total_quality = assignment.quality.sum()
        weights = assignment.quality / total_quality.clamp(min=1e-6)
        terms = {
            "class": classification_loss(predictions, targets, assignment) / total_quality.clamp(min=4),
            "box": (compute_box_losses(self.box_loss, predicted, target_boxes, weights > 0) * weights).sum(),
            "shape": (torch.cat(residuals, dim=1).abs().sum(dim=1) * weights).sum(),
        }
        return {name: self.gains[name] * value for name, value in terms.items()}
