"""Partial convolution (Chen et al., 2023, "Run, Don't Walk")."""

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv


class PConv(nn.Module):
    """A 3×3 convolution on the first quarter of the channels. The other channels are unchanged."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.split_sizes = [channels // 4, channels - channels // 4]
        self.conv = nn.Conv2d(self.split_sizes[0], self.split_sizes[0], 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        conv_input, passthrough = x.split(self.split_sizes, dim=1)
        return torch.cat([self.conv(conv_input), passthrough], dim=1)


class FasterBlock(nn.Module):
    """The FasterNet block: PConv, then two 1×1 convolutions over all channels, with a shortcut."""

    def __init__(self, channels: int, expansion: int = 2) -> None:
        super().__init__()
        self.spatial = PConv(channels)
        self.expand = Conv(channels, channels * expansion, act="leaky")
        self.project = nn.Conv2d(channels * expansion, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.expand(self.spatial(x)))
