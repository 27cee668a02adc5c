"""Data structures shared by data loading, heads and losses. Boxes are `(cx, cy, w, h, angle)` in input pixels."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

STRIDES = (8, 16, 32)
PADDING_BOX = (-64.0, -64.0, 8.0, 8.0, 0.0)  # outside the image, so it contains no cell and is never assigned


@dataclass
class Targets:
    """The ground-truth boxes of a batch, concatenated over its images.

    If `is_padded`, the boxes and the ignored regions end with copies of `PADDING_BOX`, and a loss must not create a
    tensor whose shape depends on their values.
    """

    boxes: Tensor  # (n, 5)
    classes: Tensor  # (n,)
    image_indices: Tensor  # (n,), each box's image in the batch
    has_angles: Tensor | None = None  # (n,). False: the box is only the vessel's extent. None: all are True
    ignored_boxes: Tensor = field(default_factory=lambda: torch.zeros(0, 5))  # (regions, 5): not background
    ignored_image_indices: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))  # (regions,)
    is_padded: bool = False


@dataclass
class Predictions:
    """The dense output of a head. Subclasses add the fields that their loss requires."""

    boxes: Tensor  # (batch, predictions, 5)
    class_logits: Tensor  # (batch, predictions, classes)

    def compute_scores(self) -> Tensor:
        """Return confidence scores (batch, predictions, classes) in [0, 1]."""
        return self.class_logits.sigmoid()


@dataclass
class CellPredictions(Predictions):
    """The output of an anchor-free head, which predicts one box per grid cell."""

    cell_centers: Tensor  # (cells, 2)


def rotate_vectors(vectors: Tensor, angle_rad: Tensor) -> Tensor:
    """Rotate `vectors` (..., 2) by `angle_rad` (...), clockwise in image coordinates."""
    x, y = vectors.unbind(dim=-1)
    cos = angle_rad.cos()
    sin = angle_rad.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)
