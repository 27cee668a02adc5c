"""MobileNetV3-small (Howard et al., 2019), with the width multiplier that YOLO-LFVM's parameter counts imply."""

import math
from typing import NamedTuple

from torch import Tensor, nn

from shipdet.models.backbones.base import StagedBackbone
from shipdet.models.blocks.conv import Activation, Conv


class BlockConfig(NamedTuple):
    channels: int
    expanded_channels: int
    kernel: int
    stride: int = 1
    use_se: bool = True
    act: Activation = "hswish"


STAGE_CONFIGS = [
    [BlockConfig(16, 16, 3, stride=2, act="relu")],
    [BlockConfig(24, 72, 3, stride=2, use_se=False, act="relu"), BlockConfig(24, 88, 3, use_se=False, act="relu")],
    [
        BlockConfig(40, 96, 5, stride=2),
        BlockConfig(40, 240, 5),
        BlockConfig(40, 240, 5),
        BlockConfig(48, 120, 5),
        BlockConfig(48, 144, 5),
    ],
    [BlockConfig(96, 288, 5, stride=2), BlockConfig(96, 576, 5), BlockConfig(96, 576, 5)],
]


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = channels // reduction
        self.gate = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Hardsigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean(dim=(2, 3)))[:, :, None, None]


class InvertedResidual(nn.Module):
    def __init__(self, channels_in: int, config: BlockConfig) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Conv(channels_in, config.expanded_channels, act=config.act)
            if config.expanded_channels != channels_in
            else nn.Identity(),
            Conv(
                config.expanded_channels,
                config.expanded_channels,
                config.kernel,
                config.stride,
                groups=config.expanded_channels,
                act=config.act,
            ),
            SqueezeExcite(config.expanded_channels) if config.use_se else nn.Identity(),
            Conv(config.expanded_channels, config.channels, act=None),
        )
        self.shortcut = config.stride == 1 and channels_in == config.channels

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.shortcut else self.body(x)


class MobileNetV3(StagedBackbone):
    """`width` scales each block's output channels, rounded up to a multiple of 8. Expanded channels are not scaled."""

    def __init__(self, width: float = 0.25) -> None:
        def scale_channels(channels: int) -> int:
            return math.ceil(channels * width / 8) * 8

        channels = scale_channels(16)
        stem_conv = Conv(3, channels, 3, 2, act="hswish")
        stages = []
        widths = []
        for configs in STAGE_CONFIGS:
            stages.append(nn.Sequential())
            for config in configs:
                stages[-1].append(InvertedResidual(channels, config._replace(channels=scale_channels(config.channels))))
                channels = scale_channels(config.channels)
            widths.append(channels)
        super().__init__(nn.Sequential(stem_conv, stages[0]), stages[1:], widths[1:])
