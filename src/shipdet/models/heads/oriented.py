"""YOLOv8's oriented head: each cell predicts its distances to a box's four edges, an angle and class scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv
from shipdet.models.heads.base import Head, flatten_levels, make_cell_grid
from shipdet.models.structures import STRIDES, CellPredictions, rotate_vectors

DISTANCE_BIN_COUNT = 16  # an edge is 0 to 15 strides from the cell center


@dataclass
class OrientedPredictions(CellPredictions):
    distance_logits: Tensor  # (batch, cells, 4, DISTANCE_BIN_COUNT): left, top, right, bottom in the box's frame
    strides: Tensor  # (cells, 1)


def make_tower(channels: int, width: int, bias: Tensor, separable: bool = False) -> nn.Sequential:
    predict = nn.Conv2d(width, len(bias), 1)
    predict.bias = nn.Parameter(bias.clone())
    if not separable:
        return nn.Sequential(Conv(channels, width, 3), Conv(width, width, 3), predict)
    layers = (
        layer
        for channels_in in (channels, width)
        for layer in (Conv(channels_in, channels_in, 3, groups=channels_in), Conv(channels_in, width))
    )
    return nn.Sequential(*layers, predict)


class OrientedHead(Head):
    """An anchor-free head for oriented boxes.

    `angle` selects the encoding: `sigmoid` is YOLOv8's single value from -45° to 135°, and `cos_sin` is YOLO-LFVM's
    equation 3. `cos_sin` encodes twice the angle, so boxes that differ by 180° have the same encoding.

    `separable` uses the depthwise separable convolutions of YOLOv10 and YOLO11 in the class towers.
    """

    def __init__(
        self,
        channels: Sequence[int],
        classes: int,
        angle: Literal["sigmoid", "cos_sin"] = "sigmoid",
        separable: bool = False,
    ) -> None:
        super().__init__()
        self.angle = angle
        finest_channels = channels[0]
        angle_bias = {"sigmoid": torch.zeros(1), "cos_sin": torch.tensor([0.0, 0.5])}[angle]  # both initially 45°
        self.distance_towers = nn.ModuleList()
        self.class_towers = nn.ModuleList()
        self.angle_towers = nn.ModuleList()
        for width, stride in zip(channels, STRIDES, strict=True):
            prior_logit = math.log(5 / classes / (640 / stride) ** 2)  # about five objects in a 640 px image
            self.distance_towers.append(
                make_tower(width, max(4 * DISTANCE_BIN_COUNT, finest_channels // 4), torch.ones(4 * DISTANCE_BIN_COUNT))
            )
            self.class_towers.append(
                make_tower(
                    width, max(finest_channels, min(classes, 100)), torch.full([classes], prior_logit), separable
                )
            )
            self.angle_towers.append(make_tower(width, finest_channels // 4, angle_bias))

    def forward(self, maps: list[Tensor]) -> OrientedPredictions:
        distance_logits, class_logits, angle_encoding = (
            flatten_levels(level(x) for level, x in zip(towers, maps, strict=True))
            for towers in (self.distance_towers, self.class_towers, self.angle_towers)
        )
        distance_logits = distance_logits.unflatten(2, (4, DISTANCE_BIN_COUNT))
        centers, strides = make_cell_grid(maps)
        boxes = self.decode_boxes(distance_logits, angle_encoding, centers, strides)
        return OrientedPredictions(boxes, class_logits, centers, distance_logits, strides)

    def decode_boxes(self, distance_logits: Tensor, angle_encoding: Tensor, centers: Tensor, strides: Tensor) -> Tensor:
        if self.angle == "sigmoid":
            angle_rad = (angle_encoding[..., 0].sigmoid() - 0.25) * math.pi
        else:
            angle_rad = torch.atan2(angle_encoding[..., 1].tanh(), angle_encoding[..., 0].tanh()) / 2
        bins = torch.arange(DISTANCE_BIN_COUNT, dtype=distance_logits.dtype, device=distance_logits.device)
        left_top, right_bottom = ((distance_logits.softmax(dim=-1) * bins).sum(dim=-1) * strides).chunk(2, dim=-1)
        return torch.cat(
            [
                centers + rotate_vectors((right_bottom - left_top) / 2, angle_rad),
                left_top + right_bottom,
                angle_rad[..., None],
            ],
            dim=-1,
        )
