"""Path aggregation networks: a top-down path followed by a bottom-up path."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet.models.blocks.c2f import C2f
from shipdet.models.blocks.conv import Activation, Conv, ConvFactory
from shipdet.models.blocks.elan import ELAN, ElanFactory
from shipdet.models.blocks.pooling import SPPCSPC

STRIDED_CONV = partial(Conv, kernel=3, stride=2)


def concat_channels(resampled: Tensor, lateral: Tensor) -> Tensor:
    return torch.cat([resampled, lateral], dim=1)


def upsample_nearest(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")


class C2fNeck(nn.Module):
    """YOLOv8's neck.

    YOLO-LFVM halves `width`, and uses AKConv as `downsample` and C2fRepGhost as `block`. YOLOv10 and YOLO11 set
    `last_block` and `last_downsample`, which replace those two at the coarsest level.
    """

    def __init__(
        self,
        channels: Sequence[int],
        width: int = 64,
        block: ConvFactory = C2f,
        downsample: ConvFactory = STRIDED_CONV,
        last_block: ConvFactory | None = None,
        last_downsample: ConvFactory | None = None,
    ) -> None:
        super().__init__()
        c3, c4, c5 = channels
        self.channels = p3, p4, p5 = width, 2 * width, 4 * width
        self.top_down4 = block(c5 + c4, p4)
        self.top_down3 = block(p4 + c3, p3)
        self.downsample3 = downsample(p3, p3)
        self.bottom_up4 = block(p3 + p4, p4)
        self.downsample4 = (last_downsample or downsample)(p4, p4)
        self.bottom_up5 = (last_block or block)(p4 + c5, p5)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        t4 = self.top_down4(concat_channels(upsample_nearest(c5), c4))
        p3 = self.top_down3(concat_channels(upsample_nearest(t4), c3))
        p4 = self.bottom_up4(concat_channels(self.downsample3(p3), t4))
        return [p3, p4, self.bottom_up5(concat_channels(self.downsample4(p4), c5))]


class ElanNeck(nn.Module):
    """YOLOv7's neck, with pyramid pooling and lateral 1×1 convolutions. The defaults are those of YOLOv7-tiny."""

    def __init__(
        self,
        channels: Sequence[int],
        width: int = 64,
        block: ElanFactory = ELAN,
        context: ConvFactory = SPPCSPC,
        downsample: ConvFactory | None = None,
        act: Activation = "leaky",
    ) -> None:
        super().__init__()
        c3, c4, c5 = channels
        self.channels = p3, p4, p5 = width, 2 * width, 4 * width
        conv = partial(Conv, act=act)
        downsample = downsample or partial(STRIDED_CONV, act=act)
        self.context = context(c5, p5)
        self.reduce5 = conv(p5, p4)
        self.lateral4 = conv(c4, p4)
        self.top_down4 = block(2 * p4, p4 // 2, p4)
        self.reduce4 = conv(p4, p3)
        self.lateral3 = conv(c3, p3)
        self.top_down3 = block(2 * p3, p3 // 2, p3)
        self.downsample3 = downsample(p3, p4)
        self.bottom_up4 = block(2 * p4, p4 // 2, p4)
        self.downsample4 = downsample(p4, p5)
        self.bottom_up5 = block(2 * p5, p5 // 2, p5)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        context = self.context(c5)
        t4 = self.top_down4(concat_channels(upsample_nearest(self.reduce5(context)), self.lateral4(c4)))
        p3 = self.top_down3(concat_channels(upsample_nearest(self.reduce4(t4)), self.lateral3(c3)))
        p4 = self.bottom_up4(concat_channels(self.downsample3(p3), t4))
        return [p3, p4, self.bottom_up5(concat_channels(self.downsample4(p4), context))]
