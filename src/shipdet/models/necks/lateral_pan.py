"""The necks of YOLOv3, YOLOv5 and YOLOv6, which reduce channels with a 1×1 convolution before upsampling."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor, nn

from shipdet.models.blocks.c3 import C3
from shipdet.models.blocks.conv import Activation, Conv, ConvFactory, make_conv_stack
from shipdet.models.necks.pan import concat_channels, upsample_nearest


class Yolo3Neck(nn.Module):
    """A top-down path only, with five convolutions per level."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        c3, c4, c5 = channels
        self.channels = p3, p4, p5 = c3 // 2, c4 // 2, c5 // 2
        conv = partial(Conv, act="leaky")

        def make_conv_block(channels_in: int, width: int) -> nn.Module:
            layers = (layer for _ in range(2) for layer in (conv(width, 2 * width, 3), conv(2 * width, width)))
            return nn.Sequential(conv(channels_in, width), *layers)

        self.fusion5 = make_conv_block(c5, p5)
        self.reduce5 = conv(p5, p4)
        self.fusion4 = make_conv_block(p4 + c4, p4)
        self.reduce4 = conv(p4, p3)
        self.fusion3 = make_conv_block(p3 + c3, p3)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        p5 = self.fusion5(c5)
        p4 = self.fusion4(concat_channels(upsample_nearest(self.reduce5(p5)), c4))
        return [self.fusion3(concat_channels(upsample_nearest(self.reduce4(p4)), c3)), p4, p5]


class LateralPan(nn.Module):
    """A path aggregation network whose bottom-up path concatenates the channel-reduced feature maps."""

    def __init__(
        self,
        channels: Sequence[int],
        width: int,
        block: ConvFactory,
        make_upsample: Callable[[int], nn.Module],
        act: Activation,
    ) -> None:
        super().__init__()
        c3, c4, c5 = channels
        self.channels = p3, p4, p5 = width, 2 * width, 4 * width
        conv = partial(Conv, act=act)
        self.reduce5 = conv(c5, p4)
        self.upsample5 = make_upsample(p4)
        self.top_down4 = block(p4 + c4, p4)
        self.reduce4 = conv(p4, p3)
        self.upsample4 = make_upsample(p3)
        self.top_down3 = block(p3 + c3, p3)
        self.downsample3 = conv(p3, p3, 3, 2)
        self.bottom_up4 = block(2 * p3, p4)
        self.downsample4 = conv(p4, p4, 3, 2)
        self.bottom_up5 = block(2 * p4, p5)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        n5 = self.reduce5(c5)
        n4 = self.reduce4(self.top_down4(concat_channels(self.upsample5(n5), c4)))
        p3 = self.top_down3(concat_channels(self.upsample4(n4), c3))
        p4 = self.bottom_up4(concat_channels(self.downsample3(p3), n4))
        return [p3, p4, self.bottom_up5(concat_channels(self.downsample4(p4), n5))]


class Yolo5Neck(LateralPan):
    def __init__(self, channels: Sequence[int], depth: int = 3) -> None:
        block = partial(C3, depth=depth, shortcut=False)
        super().__init__(channels, channels[0], block, lambda _: nn.Upsample(scale_factor=2.0), "silu")


class Yolo6Neck(LateralPan):
    def __init__(self, channels: Sequence[int], depth: int = 4) -> None:
        block = partial(make_conv_stack, depth=depth)
        super().__init__(
            channels,
            channels[0] // 2,
            block,
            lambda channel_count: nn.ConvTranspose2d(channel_count, channel_count, 2, 2),
            "relu",
        )
