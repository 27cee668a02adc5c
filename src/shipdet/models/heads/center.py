"""Keel's single-level head: each cell predicts the offset to a box center, the box size and its orientation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv
from shipdet.models.heads.base import Head, flatten_levels, make_cell_grid
from shipdet.models.structures import CellPredictions

BASE_SIZE_PX = 32  # the predicted size at initialization
PRIOR_LOGIT = math.log(0.01 / 0.99)  # gives an initial score of 0.01
BOX_CHANNELS = 6  # output channels that precede the class logits


@dataclass
class CenterPredictions(CellPredictions):
    angle_encoding: Tensor | None  # (batch, cells, 2): cos 2θ and sin 2θ; None for axis-aligned boxes


class CenterHead(Head):
    """Predicts sizes in log space, so that one level covers all box sizes up to the full image."""

    def __init__(self, channels: Sequence[int], classes: int, oriented: bool | None = True) -> None:
        super().__init__()
        (width,) = channels
        self.oriented = oriented is not False
        self.body = Conv(width, width, 3, act="relu")
        self.predict = nn.Conv2d(width, BOX_CHANNELS + classes, 1)
        nn.init.normal_(self.predict.weight, std=0.01)
        self.predict.bias = nn.Parameter(torch.tensor([0.0] * BOX_CHANNELS + [PRIOR_LOGIT] * classes))

    def remap_class_weights(self, trained: dict[str, Tensor], sources: Sequence[int | None]) -> dict[str, Tensor]:
        state = dict(trained)
        for name in ("predict.weight", "predict.bias"):
            box_rows = trained[name][:BOX_CHANNELS]
            class_rows = trained[name][BOX_CHANNELS:]
            remapped_rows = [
                class_rows.mean(dim=0) if source_index is None else class_rows[source_index] for source_index in sources
            ]
            state[name] = torch.cat([box_rows, torch.stack(remapped_rows)])
        return state

    def forward(self, maps: list[Tensor]) -> CenterPredictions:
        features = self.body(maps[0])
        # bfloat16 would add 1% rounding error to sizes. The meta device, used to count FLOPs, has no autocast.
        with torch.autocast("cpu" if features.is_meta else features.device.type, enabled=False):
            outputs = flatten_levels([self.predict(features.float())])
        centers, strides = make_cell_grid(maps)
        offset = outputs[..., :2] * 2 * strides
        angle_encoding = outputs[..., 4:6]
        size = outputs[..., 2:4].clamp(-5, 5).exp() * BASE_SIZE_PX
        if self.oriented:
            angle_rad = torch.atan2(angle_encoding[..., 1:], angle_encoding[..., :1] + 1e-6) / 2
        else:
            angle_rad = 0 * outputs[..., :1]
        boxes = torch.cat([centers + offset, size, angle_rad], dim=-1)
        return CenterPredictions(boxes, outputs[..., BOX_CHANNELS:], centers, angle_encoding if self.oriented else None)
