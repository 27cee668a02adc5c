"""The convolution, normalization and activation block that all models use."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, Self

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

Activation = Literal["silu", "leaky", "relu", "hswish"]
ConvFactory = Callable[[int, int], nn.Module]  # channels in, channels out

BATCH_NORM_KWARGS: dict[str, Any] = {"eps": 0.001, "momentum": 0.03}
ACTIVATIONS = {
    "silu": {"type": "SiLU"},
    "leaky": {"type": "LeakyReLU", "negative_slope": 0.1},
    "relu": {"type": "ReLU"},
    "hswish": {"type": "HSwish"},
}


class Depthwise(nn.Conv2d):
    """A convolution that runs in float32 on a CPU, where most depthwise kernels train 3 to 9× slower in bfloat16."""

    @classmethod
    def from_conv(cls, conv: Any) -> Self:
        """Return a layer with the options and the parameters of `conv`, an `nn.Conv2d`."""
        layer = cls(
            conv.in_channels,
            conv.out_channels,
            conv.kernel_size,
            conv.stride,
            conv.padding,
            conv.dilation,
            conv.groups,
            padding_mode=conv.padding_mode,
            device="meta",  # its initialization then draws no random numbers
        )
        layer.weight = conv.weight
        layer.bias = conv.bias
        return layer.train(conv.training)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == torch.bfloat16:
            with torch.autocast("cpu", enabled=False):
                return super().forward(x.float()).to(x.dtype)
        return super().forward(x)


def force_float32_depthwise(network: nn.Module) -> None:
    """Replace every grouped `nn.Conv2d` in `network` with a `Depthwise` that has the same parameters."""
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Conv2d and layer.groups > 1:
                setattr(parent, name, Depthwise.from_conv(layer))


class Conv(ConvModule):
    """A bias-free convolution with 'same' padding, BatchNorm and an activation."""

    conv: nn.Conv2d

    def __init__(
        self,
        channels_in: int,
        channels_out: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        act: Activation | None = "silu",
    ) -> None:
        super().__init__(
            channels_in,
            channels_out,
            kernel,
            stride,
            padding=(kernel - 1) // 2,
            groups=groups,
            norm_cfg={"type": "BN", **BATCH_NORM_KWARGS},
            act_cfg=ACTIVATIONS[act] if act else None,
        )
        # The YOLO models use PyTorch's default initialization. That of mmcv has a larger variance.
        self.conv.reset_parameters()

    def fuse(self) -> None:
        """Fold the BatchNorm into the convolution. Exact in eval mode."""
        if self.with_norm:
            self.conv = fuse_conv_bn_eval(self.conv, self.norm)
            delattr(self, self.norm_name)
            self.with_norm: bool = False


def make_conv_stack(channels_in: int, channels_out: int, depth: int) -> nn.Sequential:
    """Return `depth` 3×3 convolutions with ReLU. The first maps `channels_in` to `channels_out`."""
    widths = [channels_in] + [channels_out] * depth
    return nn.Sequential(*(Conv(*channel_pair, 3, act="relu") for channel_pair in pairwise(widths)))


def fuse_batch_norms(network: nn.Module) -> None:
    """Apply the equivalent of `Conv.fuse` to a third-party `network`.

    Each BatchNorm must be registered directly after its convolution.
    """
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms include an activation
