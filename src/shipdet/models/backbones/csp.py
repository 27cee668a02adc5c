"""YOLOv8's backbone."""

from collections.abc import Sequence
from functools import partial

from torch import nn

from shipdet.models.backbones.base import StagedBackbone
from shipdet.models.blocks.c2f import Bottleneck, C2f
from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.pooling import SPPF


class CspBackbone(StagedBackbone):
    """A cross-stage partial backbone. The defaults are those of YOLOv8n."""

    def __init__(self, widths: Sequence[int] = (16, 32, 64, 128, 256), depths: Sequence[int] = (1, 2, 2, 1)) -> None:
        residual_bottleneck = partial(Bottleneck, shortcut=True)
        first_stage, *stages = (
            nn.Sequential(
                Conv(channels_in, channels_out, 3, 2), C2f(channels_out, channels_out, depth, residual_bottleneck)
            )
            for channels_in, channels_out, depth in zip(widths[:-1], widths[1:], depths, strict=True)
        )
        stages[-1].append(SPPF(widths[-1], widths[-1]))
        super().__init__(nn.Sequential(Conv(3, widths[0], 3, 2), first_stage), stages, widths[2:])
