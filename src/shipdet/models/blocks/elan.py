"""The efficient layer aggregation blocks of YOLOv7-tiny and YOLOv7."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.pconv import FasterBlock, PConv

SpatialLayerType = Literal["conv", "pconv", "faster"]
ElanFactory = Callable[[int, int, int], nn.Module]  # channels in, hidden and out

SPATIAL_LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "conv": lambda channels: Conv(channels, channels, 3, act="leaky"),
    "pconv": PConv,
    "faster": FasterBlock,
}


class ELAN(nn.Module):
    """Two 1×1 branches, one of which feeds two sequential 3×3 layers. All four outputs are concatenated and merged.

    `first` and `second` select the types of the 3×3 layers. YOLOSeaShip uses PConv for them.
    """

    def __init__(
        self,
        channels_in: int,
        hidden: int,
        channels_out: int,
        first: SpatialLayerType = "conv",
        second: SpatialLayerType = "conv",
    ) -> None:
        super().__init__()
        self.bypass = Conv(channels_in, hidden, act="leaky")
        self.entry = Conv(channels_in, hidden, act="leaky")
        self.first = SPATIAL_LAYERS[first](hidden)
        self.second = SPATIAL_LAYERS[second](hidden)
        self.merge = Conv(4 * hidden, channels_out, act="leaky")

    def forward(self, x: Tensor) -> Tensor:
        entry = self.entry(x)
        first = self.first(entry)
        return self.merge(torch.cat([self.second(first), first, entry, self.bypass(x)], dim=1))


class DeepELAN(nn.Module):
    """The full YOLOv7's ELAN, with four sequential 3×3 convolutions.

    It merges every second convolution's output. With `merge_all`, it merges all, each with half the channels.
    """

    def __init__(self, channels_in: int, hidden: int, channels_out: int, merge_all: bool = False) -> None:
        super().__init__()
        branch_channels, self.step = (2 * hidden, 1) if merge_all else (hidden, 2)
        self.bypass = Conv(channels_in, branch_channels)
        self.entry = Conv(channels_in, branch_channels)
        self.chain = nn.ModuleList(Conv(width, hidden, 3) for width in (branch_channels, hidden, hidden, hidden))
        self.merge = Conv(2 * branch_channels + 4 // self.step * hidden, channels_out)

    def forward(self, x: Tensor) -> Tensor:
        feature_maps = [self.entry(x)]
        for conv in self.chain:
            feature_maps.append(conv(feature_maps[-1]))
        return self.merge(torch.cat([self.bypass(x), *feature_maps[:: self.step]], dim=1))
