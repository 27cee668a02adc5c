"""The head of YOLOv3, YOLOv5 and YOLOv7: three anchor boxes per cell, each with an objectness score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.cluster.vq import kmeans
from torch import Tensor, nn
from torch.nn import functional

from shipdet.geometry.boxes import Array
from shipdet.models.blocks.conv import Conv, ConvFactory
from shipdet.models.heads.base import Head, flatten_levels, make_cell_grid
from shipdet.models.structures import STRIDES, Predictions

ANCHORS_PER_CELL = 3
LEAKY_CONV_3X3 = partial(Conv, kernel=3, act="leaky")
# YOLOv7-tiny's anchors: width and height in pixels, by level.
COCO_ANCHORS = [
    [(10, 13), (16, 30), (33, 23)],
    [(30, 61), (62, 45), (59, 119)],
    [(116, 90), (156, 198), (373, 326)],
]


@dataclass
class AnchorBasedPredictions(Predictions):
    """Predictions ordered by level, row, column and anchor."""

    object_logits: Tensor  # (batch, predictions)
    anchors: Tensor  # (levels, ANCHORS_PER_CELL, 2)
    shapes: list[tuple[int, int]]  # (rows, columns) per level
    cell_centers: Tensor  # (cells, 2)

    def compute_scores(self) -> Tensor:
        objectness = self.object_logits.sigmoid()[..., None]
        # With one class the class logit is not trained.
        return objectness if self.class_logits.shape[-1] == 1 else objectness * super().compute_scores()


class AnchorBasedLevel(nn.Module):
    """The prediction layers of one level: an optional 3×3 convolution `expand`, then a 1×1 convolution.

    `implicit` enables YOLOv7's learned offset before the 1×1 convolution and learned scale after it.
    """

    def __init__(self, channels: int, classes: int, stride: int, expand: ConvFactory | None, implicit: bool) -> None:
        super().__init__()
        output_channels = ANCHORS_PER_CELL * (5 + classes)
        self.expand, width = (expand(channels, 2 * channels), 2 * channels) if expand else (nn.Identity(), channels)
        self.implicit_offset = nn.Parameter(0.02 * torch.randn(width)) if implicit else None
        self.predict = nn.Conv2d(width, output_channels, 1)
        self.implicit_scale = nn.Parameter(1 + 0.02 * torch.randn(output_channels)) if implicit else None
        bias = self.predict.get_parameter("bias").data.view(ANCHORS_PER_CELL, -1)
        bias[:, 4] += math.log(8 / (640 / stride) ** 2)  # about eight objects in a 640 px image
        bias[:, 5:] += math.log(0.6 / (classes - 0.99))

    def forward(self, x: Tensor) -> Tensor:
        if self.implicit_offset is None or self.implicit_scale is None:
            return self.predict(self.expand(x))
        # Fold the offset and the scale into the weights, which are much smaller than the feature maps.
        weight = self.predict.weight
        bias = self.predict.get_parameter("bias")
        shifted_bias = bias + (weight.flatten(1) * self.implicit_offset).sum(dim=1)
        return functional.conv2d(
            self.expand(x), weight * self.implicit_scale.view(-1, 1, 1, 1), shifted_bias * self.implicit_scale
        )


class AnchorBasedHead(Head):
    anchors: Tensor

    def __init__(
        self,
        channels: Sequence[int],
        classes: int,
        kmeans_anchors: bool = True,
        expand: ConvFactory | None = LEAKY_CONV_3X3,
        implicit: bool = True,
    ) -> None:
        super().__init__()
        self.kmeans_anchors = kmeans_anchors
        self.levels = nn.ModuleList(
            AnchorBasedLevel(width, classes, stride, expand, implicit)
            for width, stride in zip(channels, STRIDES, strict=True)
        )
        self.register_buffer("anchors", torch.tensor(COCO_ANCHORS, dtype=torch.float32))

    def fit_priors(self, box_sizes: Array) -> None:
        if self.kmeans_anchors and len(box_sizes):
            fitted_anchors = fit_anchors(box_sizes, len(STRIDES) * ANCHORS_PER_CELL)
            self.anchors.copy_(torch.from_numpy(fitted_anchors).view_as(self.anchors))

    def forward(self, maps: list[Tensor]) -> AnchorBasedPredictions:
        outputs = flatten_levels(level(x) for level, x in zip(self.levels, maps, strict=True))
        outputs = outputs.unflatten(2, (ANCHORS_PER_CELL, -1))  # (batch, cells, anchors, 5 + classes)
        centers, strides = make_cell_grid(maps)
        shapes = [(x.shape[2], x.shape[3]) for x in maps]
        anchors = torch.cat(
            [self.anchors[i].expand(rows * columns, -1, -1) for i, (rows, columns) in enumerate(shapes)]
        )
        offset, scale = (2 * outputs[..., :4].sigmoid()).chunk(2, dim=-1)
        box_centers = centers[:, None] + (offset - 1) * strides[:, None]
        boxes = torch.cat([box_centers, scale.square() * anchors, torch.zeros_like(outputs[..., :1])], dim=-1)
        outputs = outputs.flatten(1, 2)
        return AnchorBasedPredictions(
            boxes.flatten(1, 2), outputs[..., 5:], outputs[..., 4], self.anchors, shapes, centers
        )


def fit_anchors(box_sizes: Array, count: int) -> Array:
    """Return `count` k-means centroids (count, 2) of `box_sizes` (n, 2), in ascending order of area.

    Clustering is in log space, because anchors are matched by size ratio.
    """
    log_sizes = np.log(box_sizes.clip(min=2))
    centroids, _ = kmeans(log_sizes, min(count, len(log_sizes)), iter=5, rng=0)
    centroids = np.resize(centroids, (count, 2))  # with few distinct boxes, some anchors repeat
    return np.exp(centroids[np.argsort(centroids.sum(axis=1))])
