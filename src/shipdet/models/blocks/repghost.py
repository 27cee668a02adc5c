"""RepGhost (Chen et al., 2022): two branches in training, fused into one convolution for inference."""

from functools import partial

import torch
from torch import Tensor, nn

from shipdet.models.blocks.c2f import C2f
from shipdet.models.blocks.conv import BATCH_NORM_KWARGS, Conv


class RepGhost(nn.Module):
    """A 1×1 convolution, then the sum of a depthwise 3×3 branch and a BatchNorm-only branch."""

    def __init__(self, channels_in: int, channels_out: int, relu: bool = True) -> None:
        super().__init__()
        self.primary = Conv(channels_in, channels_out, act="relu" if relu else None)
        self.cheap = Conv(channels_out, channels_out, 3, groups=channels_out, act=None)
        self.identity: nn.BatchNorm2d | None = nn.BatchNorm2d(channels_out, **BATCH_NORM_KWARGS)
        self.activate = nn.ReLU() if relu else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.primary(x)
        return self.activate(self.cheap(x) if self.identity is None else self.cheap(x) + self.identity(x))

    @torch.no_grad()
    def fuse(self) -> None:
        """Fold the BatchNorm-only branch into the depthwise kernel's center element. Exact in eval mode."""
        if (norm := self.identity) is None:
            return
        self.cheap.fuse()
        norm_state = norm.state_dict()
        conv_state = self.cheap.conv.state_dict()
        scale = norm_state["weight"] / (norm_state["running_var"] + norm.eps).sqrt()
        conv_state["weight"][:, 0, 1, 1] += scale
        conv_state["bias"] += norm_state["bias"] - scale * norm_state["running_mean"]
        self.identity = None


class RepGhostBottleneck(nn.Module):
    """Two RepGhost modules with a shortcut. `hidden_ratio` is the ratio of intermediate channels to `channels`.

    If `se_ratio` is positive, a squeeze-and-excitation block with that reduction ratio lies between the modules.
    """

    def __init__(self, channels: int, hidden_ratio: float = 1, se_ratio: float = 0) -> None:
        super().__init__()
        hidden_channels = int(channels * hidden_ratio)
        self.body = nn.Sequential(RepGhost(channels, hidden_channels))
        if se_ratio:
            from timm.layers import SEModule  # slow to import

            self.body.append(SEModule(hidden_channels, se_ratio, rd_divisor=4, gate_layer="hard_sigmoid"))
        self.body.append(RepGhost(hidden_channels, channels, relu=False))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class C2fRepGhost(C2f):
    """C2f with RepGhost bottlenecks. The defaults build the network of stored runs whose config has neither ratio."""

    def __init__(
        self, channels_in: int, channels_out: int, depth: int = 1, bottleneck_ratio: float = 1, se_ratio: float = 0
    ) -> None:
        bottleneck = partial(RepGhostBottleneck, hidden_ratio=bottleneck_ratio, se_ratio=se_ratio)
        super().__init__(channels_in, channels_out, depth, bottleneck)
