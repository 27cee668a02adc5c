"""The necks of the torchvision models."""

from collections.abc import Sequence

from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool


class FeaturePyramid(nn.Module):
    """A feature pyramid network with one extra output: the coarsest feature map, downsampled by 2."""

    def __init__(self, channels: Sequence[int], width: int = 256) -> None:
        super().__init__()
        self.channels = (width,) * (len(channels) + 1)
        self.pyramid = FeaturePyramidNetwork(list(channels), width, LastLevelMaxPool())

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return list(self.pyramid({str(level): x for level, x in enumerate(maps)}).values())


class NoNeck(nn.Identity):
    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.channels = tuple(channels)
