"""Keel's neck: coarse feature maps are upsampled and added to the finest one, which is the only output."""

from collections.abc import Sequence

from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.pooling import SPPF
from shipdet.models.necks.pan import upsample_nearest


class TopDownNeck(nn.Module):
    def __init__(self, channels: Sequence[int], width: int = 64) -> None:
        super().__init__()
        c3, c4, c5 = channels
        self.channels = (width,)
        self.context = nn.Sequential(SPPF(c5, width, act="relu"), Conv(width, width, 3, act="relu"))
        self.lateral4 = Conv(c4, width, act="relu")
        self.fusion4 = Conv(width, width, 3, act="relu")
        self.lateral3 = Conv(c3, width, act="relu")
        self.fusion3 = Conv(width, width, 3, act="relu")

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        t4 = self.fusion4(upsample_nearest(self.context(c5)) + self.lateral4(c4))
        return [self.fusion3(upsample_nearest(t4) + self.lateral3(c3))]
