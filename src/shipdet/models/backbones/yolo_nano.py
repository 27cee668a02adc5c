"""The backbones of YOLOv6, YOLOv10 and YOLO11, at the nano size that YOLO-LFVM compares with."""

from functools import partial

from torch import nn

from shipdet.models.backbones.base import StagedBackbone
from shipdet.models.blocks.attention import PartialAttention
from shipdet.models.blocks.c2f import Bottleneck, C2f
from shipdet.models.blocks.c3 import C3k2
from shipdet.models.blocks.cib import DecoupledDown
from shipdet.models.blocks.conv import Conv, make_conv_stack
from shipdet.models.blocks.pooling import SPPF


class Yolo6Backbone(StagedBackbone):
    """Uses standard 3×3 convolutions, the fused form of YOLOv6's RepVGG blocks."""

    def __init__(self) -> None:
        first_stage, *stages = (
            nn.Sequential(Conv(width // 2, width, 3, 2, act="relu"), make_conv_stack(width, width, depth))
            for width, depth in ((32, 2), (64, 4), (128, 6), (256, 2))
        )
        stages[-1].append(SPPF(256, 256, act="relu"))
        super().__init__(nn.Sequential(Conv(3, 16, 3, 2, act="relu"), first_stage), stages, (64, 128, 256))


class Yolo10Backbone(StagedBackbone):
    def __init__(self) -> None:
        block = partial(C2f, bottleneck=partial(Bottleneck, shortcut=True))
        stages = [
            nn.Sequential(Conv(32, 64, 3, 2), block(64, 64, 2)),
            nn.Sequential(DecoupledDown(64, 128), block(128, 128, 2)),
            nn.Sequential(DecoupledDown(128, 256), block(256, 256, 1), SPPF(256, 256), PartialAttention(256)),
        ]
        super().__init__(nn.Sequential(Conv(3, 16, 3, 2), Conv(16, 32, 3, 2), block(32, 32, 1)), stages, (64, 128, 256))


class Yolo11Backbone(StagedBackbone):
    def __init__(self) -> None:
        stem = nn.Sequential(Conv(3, 16, 3, 2), Conv(16, 32, 3, 2), C3k2(32, 64, hidden=0.25))
        stages = [
            nn.Sequential(Conv(64, 64, 3, 2), C3k2(64, 128, hidden=0.25)),
            nn.Sequential(Conv(128, 128, 3, 2), C3k2(128, 128, nested=True)),
            nn.Sequential(Conv(128, 256, 3, 2), C3k2(256, 256, nested=True), SPPF(256, 256), PartialAttention(256)),
        ]
        super().__init__(stem, stages, (128, 128, 256))
