"""Adapters for torchvision heads, which use xyxy boxes, a background class and built-in losses."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_convert

from shipdet.models.structures import Predictions, Targets

ImageTargets = list[dict[str, Tensor]]


@dataclass
class TorchvisionPredictions(Predictions):
    """`class_logits` are log probabilities from a softmax that includes the background class."""

    losses: Callable[[ImageTargets], dict[str, Tensor]]

    def compute_scores(self) -> Tensor:
        return self.class_logits.exp()


class TorchvisionLoss(nn.Module):
    """Converts the targets to torchvision's format and calls the head's built-in loss."""

    requires_erased_regions = True  # torchvision's losses treat everything outside the labels as background

    def forward(self, predictions: TorchvisionPredictions, targets: Targets) -> dict[str, Tensor]:
        corners = box_convert(targets.boxes[:, :4], "cxcywh", "xyxy")
        labels = targets.classes + 1
        masks = (targets.image_indices == image_index for image_index in range(len(predictions.boxes)))
        return predictions.losses([{"boxes": corners[mask], "labels": labels[mask]} for mask in masks])


def convert_xyxy_to_boxes(corners: Tensor) -> Tensor:
    """Convert xyxy `corners` (..., 4) to axis-aligned `(cx, cy, w, h, 0)` boxes (..., 5)."""
    return torch.cat([box_convert(corners.float(), "xyxy", "cxcywh"), corners.new_zeros(*corners.shape[:-1], 1)], -1)


def make_empty_image_list(batch_size: int, height: int, width: int) -> ImageList:
    """Return a zero-channel `ImageList` for torchvision's anchor generators, which read only the image size."""
    return ImageList(torch.empty(batch_size, 0, height, width), [(height, width)] * batch_size)
