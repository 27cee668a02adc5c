"""Partial self-attention, the last backbone block of YOLOv10 (PSA) and YOLO11 (C2PSA)."""

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv

VALUE_DIM, KEY_DIM = 64, 32  # channels per attention head


class SelfAttention(nn.Module):
    """Global multi-head self-attention. A depthwise 3×3 convolution of the values is the positional encoding."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(channels // VALUE_DIM, 1)
        self.queries, self.keys = (Conv(channels, self.heads * KEY_DIM, act=None) for _ in range(2))
        self.values = Conv(channels, channels, act=None)
        self.position = Conv(channels, channels, 3, groups=channels, act=None)
        self.project = Conv(channels, channels, act=None)

    def forward(self, x: Tensor) -> Tensor:
        value_map = self.values(x)
        queries, keys, values = (  # (batch, heads, width, cells)
            projection.flatten(2).unflatten(1, (self.heads, -1))
            for projection in (self.queries(x), self.keys(x), value_map)
        )
        weights = (keys.mT @ queries / KEY_DIM**0.5).softmax(dim=2)
        return self.project(self.position(value_map) + (values @ weights).reshape(value_map.shape))


class PartialAttention(nn.Module):
    """A transformer layer on half of the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.bypass = Conv(channels, hidden_channels)
        self.entry = Conv(channels, hidden_channels)
        self.merge = Conv(2 * hidden_channels, channels)
        self.attend = SelfAttention(hidden_channels)
        self.feed_forward = nn.Sequential(
            Conv(hidden_channels, 2 * hidden_channels), Conv(2 * hidden_channels, hidden_channels, act=None)
        )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.entry(x)
        branch = branch + self.attend(branch)
        return self.merge(torch.cat([self.bypass(x), branch + self.feed_forward(branch)], dim=1))
