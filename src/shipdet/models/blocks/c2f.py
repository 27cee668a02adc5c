"""YOLOv8's cross-stage partial block."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Activation, Conv


class Bottleneck(nn.Module):
    """Two convolutions with an optional shortcut. `hidden` is the ratio of intermediate channels to `channels`."""

    def __init__(
        self, channels: int, shortcut: bool = False, hidden: float = 1, first_kernel: int = 3, act: Activation = "silu"
    ) -> None:
        super().__init__()
        hidden_channels = int(channels * hidden)
        self.body = nn.Sequential(
            Conv(channels, hidden_channels, first_kernel, act=act), Conv(hidden_channels, channels, 3, act=act)
        )
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.shortcut else self.body(x)


class C2f(nn.Module):
    """Projects the input to two branches, chains bottlenecks on one, and merges both with each bottleneck's output."""

    def __init__(
        self,
        channels_in: int,
        channels_out: int,
        depth: int = 1,
        bottleneck: Callable[[int], nn.Module] = Bottleneck,
        hidden: float = 0.5,
    ) -> None:
        super().__init__()
        hidden_channels = int(channels_out * hidden)
        # Two convolutions instead of one followed by a split, which costs two copies in channels-last memory.
        self.bypass = Conv(channels_in, hidden_channels)
        self.entry = Conv(channels_in, hidden_channels)
        self.bottlenecks = nn.ModuleList(bottleneck(hidden_channels) for _ in range(depth))
        self.merge = Conv((2 + depth) * hidden_channels, channels_out)

    def forward(self, x: Tensor) -> Tensor:
        feature_maps = [self.bypass(x), self.entry(x)]
        for bottleneck in self.bottlenecks:
            feature_maps.append(bottleneck(feature_maps[-1]))
        return self.merge(torch.cat(feature_maps, dim=1))
