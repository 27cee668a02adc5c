"""RepVGG's block (Ding et al., 2021): two parallel kernels in training, fused into one for inference."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet.models.blocks.conv import Conv


class RepConv(nn.Module):
    def __init__(self, channels_in: int, channels_out: int, kernels: tuple[int, int] = (3, 1), groups: int = 1) -> None:
        super().__init__()
        self.large = Conv(channels_in, channels_out, kernels[0], groups=groups, act=None)
        self.small: Conv | None = Conv(channels_in, channels_out, kernels[1], groups=groups, act=None)
        self.margin = (kernels[0] - kernels[1]) // 2

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(self.large(x) if self.small is None else self.large(x) + self.small(x))

    @torch.no_grad()
    def fuse(self) -> None:
        """Add the zero-padded small kernel to the large kernel. Exact in eval mode."""
        if self.small is None:
            return
        self.large.fuse()
        self.small.fuse()
        large_state = self.large.conv.state_dict()
        small_state = self.small.conv.state_dict()
        large_state["weight"] += functional.pad(small_state["weight"], [self.margin] * 4)
        large_state["bias"] += small_state["bias"]
        self.small = None
