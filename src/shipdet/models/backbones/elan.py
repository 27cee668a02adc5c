"""The backbones of YOLOv7-tiny and YOLOv7."""

from torch import nn

from shipdet.models.backbones.base import StagedBackbone
from shipdet.models.blocks.attention_slot import AttentionFactory, create_attention
from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.elan import ELAN, DeepELAN, ElanFactory
from shipdet.models.blocks.pooling import PoolAndStride


class ElanBackbone(StagedBackbone):
    """YOLOv7-tiny's backbone. An `attention` block follows each max-pool; YOLOSeaShip uses PfAAM."""

    def __init__(self, block: ElanFactory = ELAN, attention: AttentionFactory = nn.Identity) -> None:
        stem = nn.Sequential(Conv(3, 32, 3, 2, act="leaky"), Conv(32, 64, 3, 2, act="leaky"), block(64, 32, 64))
        channels = (128, 256, 512)
        # Filling an optional `channels` would change the weight shapes of stored runs, as ECA's kernel size.
        stages = [
            nn.Sequential(
                nn.MaxPool2d(2),
                create_attention(attention, channels_out // 2, fill_optional=False),
                block(channels_out // 2, channels_out // 2, channels_out),
            )
            for channels_out in channels
        ]
        super().__init__(stem, stages, channels)


class DeepElanBackbone(StagedBackbone):
    def __init__(self) -> None:
        convs = Conv(3, 32, 3), Conv(32, 64, 3, 2), Conv(64, 64, 3), Conv(64, 128, 3, 2)
        stage_channels = (256, 128, 512), (512, 256, 1024), (1024, 256, 1024)  # channels in, hidden and out
        stages = [nn.Sequential(PoolAndStride(widths[0], widths[0]), DeepELAN(*widths)) for widths in stage_channels]
        super().__init__(
            nn.Sequential(*convs, DeepELAN(128, 64, 256)), stages, [channels_out for *_, channels_out in stage_channels]
        )
