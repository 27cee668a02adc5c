"""YOLOv10's depthwise blocks (Wang et al., 2024)."""

from torch import Tensor, nn

from shipdet.models.blocks.c2f import C2f
from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.repconv import RepConv


class DecoupledDown(nn.Sequential):
    """SCDown: a 1×1 convolution to `channels_out`, then a depthwise 3×3 convolution with stride 2."""

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__(
            Conv(channels_in, channels_out), Conv(channels_out, channels_out, 3, 2, groups=channels_out, act=None)
        )


class CompactInverted(nn.Module):
    """Compact inverted block (CIB): alternating depthwise and 1×1 convolutions.

    The middle layer has `2 * channels` channels and a 7×7 kernel.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        expanded_channels = 2 * channels
        self.body = nn.Sequential(
            Conv(channels, channels, 3, groups=channels),
            Conv(channels, expanded_channels),
            RepConv(expanded_channels, expanded_channels, kernels=(7, 3), groups=expanded_channels),
            Conv(expanded_channels, channels),
            Conv(channels, channels, 3, groups=channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class C2fCIB(C2f):
    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__(channels_in, channels_out, 1, CompactInverted)
