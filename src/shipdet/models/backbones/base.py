"""The base class for backbones."""

from collections.abc import Sequence

from torch import Tensor, nn


class StagedBackbone(nn.Module):
    """A stem with stride 4, followed by stages that each downsample by 2. Returns every stage's output."""

    def __init__(self, stem: nn.Module, stages: Sequence[nn.Module], channels: Sequence[int]) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.ModuleList(stages)
        self.channels = tuple(channels)

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = [self.stem(images)]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]
