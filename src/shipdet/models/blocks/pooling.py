"""Blocks built on max-pooling."""

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Activation, Conv


class SPPF(nn.Module):
    """Concatenates a feature map with its 5×5, 9×9 and 13×13 max-pools, computed faster as sequential 5×5 pools."""

    def __init__(
        self, channels_in: int, channels_out: int, act: Activation = "silu", hidden: int | None = None
    ) -> None:
        super().__init__()
        hidden = hidden or channels_in // 2
        self.reduce = Conv(channels_in, hidden, act=act)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = Conv(4 * hidden, channels_out, act=act)

    def forward(self, x: Tensor) -> Tensor:
        feature_maps = [self.reduce(x)]
        for _ in range(3):
            feature_maps.append(self.pool(feature_maps[-1]))
        return self.merge(torch.cat(feature_maps, dim=1))


class SPPCSPC(nn.Module):
    """YOLOv7-tiny's variant: spatial pyramid pooling in parallel with a 1×1 convolution."""

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        self.pyramid = SPPF(channels_in, channels_out, act="leaky")
        self.bypass = Conv(channels_in, channels_out, act="leaky")
        self.merge = Conv(2 * channels_out, channels_out, act="leaky")

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.pyramid(x), self.bypass(x)], dim=1))


class DeepSPPCSPC(nn.Module):
    """The full YOLOv7's variant, with a 3×3 convolution before and after the pyramid pooling."""

    def __init__(self, channels_in: int, width: int) -> None:
        super().__init__()
        pyramid = SPPF(width, width, hidden=width)
        self.body = nn.Sequential(Conv(channels_in, width), Conv(width, width, 3), pyramid, Conv(width, width, 3))
        self.bypass = Conv(channels_in, width)
        self.merge = Conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.body(x), self.bypass(x)], dim=1))


class PoolAndStride(nn.Module):
    """The full YOLOv7's 2× downsampling: a max-pool branch and a strided 3×3 branch, each with half the channels."""

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        branch_channels = channels_out // 2
        self.pooled = nn.Sequential(nn.MaxPool2d(2), Conv(channels_in, branch_channels))
        self.strided = nn.Sequential(Conv(channels_in, branch_channels), Conv(branch_channels, branch_channels, 3, 2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.strided(x), self.pooled(x)], dim=1)
