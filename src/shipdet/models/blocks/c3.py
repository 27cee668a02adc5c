"""The cross-stage partial blocks of YOLOv5 and YOLO11."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from shipdet.models.blocks.c2f import Bottleneck, C2f
from shipdet.models.blocks.conv import Conv


class C3(nn.Module):
    """A bottleneck sequence in parallel with a 1×1 convolution. Each branch has `channels_out // 2` channels."""

    def __init__(
        self, channels_in: int, channels_out: int, depth: int = 1, shortcut: bool = True, first_kernel: int = 1
    ) -> None:
        super().__init__()
        hidden_channels = channels_out // 2
        bottlenecks = (Bottleneck(hidden_channels, shortcut, first_kernel=first_kernel) for _ in range(depth))
        self.body = nn.Sequential(Conv(channels_in, hidden_channels), *bottlenecks)
        self.bypass = Conv(channels_in, hidden_channels)
        self.merge = Conv(2 * hidden_channels, channels_out)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.body(x), self.bypass(x)], dim=1))


class C3k2(C2f):
    """A C2f whose inner block is one half-width bottleneck or, if `nested`, a C3 of depth 2."""

    def __init__(self, channels_in: int, channels_out: int, nested: bool = False, hidden: float = 0.5) -> None:
        make_bottleneck: Callable[[int], nn.Module] = partial(Bottleneck, shortcut=True, hidden=0.5)
        super().__init__(channels_in, channels_out, 1, _make_nested_c3 if nested else make_bottleneck, hidden)


def _make_nested_c3(channels: int) -> nn.Module:
    return C3(channels, channels, depth=2, first_kernel=3)
