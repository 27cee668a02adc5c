"""The backbones of YOLOv3 and YOLOv5."""

from collections.abc import Sequence

from torch import nn

from shipdet.models.backbones.base import StagedBackbone
from shipdet.models.blocks.c2f import Bottleneck
from shipdet.models.blocks.c3 import C3
from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.pooling import SPPF


class Darknet53(StagedBackbone):
    def __init__(self) -> None:
        def make_stage(width: int, depth: int) -> nn.Module:
            bottlenecks = (Bottleneck(width, True, hidden=0.5, first_kernel=1, act="leaky") for _ in range(depth))
            return nn.Sequential(Conv(width // 2, width, 3, 2, act="leaky"), *bottlenecks)

        stem = nn.Sequential(Conv(3, 32, 3, act="leaky"), make_stage(64, 1), make_stage(128, 2))
        super().__init__(stem, [make_stage(256, 8), make_stage(512, 8), make_stage(1024, 4)], (256, 512, 1024))
        _zero_init_residuals(self)


class CspDarknet(StagedBackbone):
    """`width` is the stem's channel count, which doubles at each stage. The defaults are those of YOLOv5l."""

    def __init__(self, width: int = 64, depths: Sequence[int] = (3, 6, 9, 3)) -> None:
        widths = [width * 2**stage for stage in range(1, 5)]
        first_stage, *stages = (
            nn.Sequential(Conv(channels_out // 2, channels_out, 3, 2), C3(channels_out, channels_out, depth))
            for channels_out, depth in zip(widths, depths, strict=True)
        )
        stages[-1].append(SPPF(widths[-1], widths[-1]))
        super().__init__(nn.Sequential(Conv(3, width, 6, 2), first_stage), stages, widths[1:])
        _zero_init_residuals(self)


def _zero_init_residuals(backbone: nn.Module) -> None:
    """Zero each residual branch's last BatchNorm weight.

    Otherwise about twenty residual branches would amplify small changes in the BatchNorm statistics.
    """
    for block in backbone.modules():
        if isinstance(block, Bottleneck):
            nn.init.zeros_(block.body.get_parameter("1.bn.weight"))
