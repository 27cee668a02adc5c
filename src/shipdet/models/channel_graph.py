"""Channel dependency analysis: traces one forward pass to find the channels that must be pruned together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Operations that process each channel independently. Channels passed to an operation that this module does not handle
# are never pruned.
CHANNELWISE_OPS = {
    *("relu", "silu", "leaky_relu", "hardswish", "hardsigmoid", "sigmoid"),
    *("max_pool2d", "adaptive_avg_pool2d", "interpolate", "dropout", "float", "to", "contiguous"),
}
ELEMENTWISE_BINARY_OPS = {"add", "mul"}


class ChannelSlice(NamedTuple):
    """The offset `start` of a channel group along dimension `dim` of a parameter or buffer."""

    tensor: Tensor
    dim: int
    start: int


@dataclass(eq=False)
class ChannelGroup:
    """The output channels of one convolution, and of all convolutions added to or multiplied with them.

    Groups form a union-find structure, in which `joined` is the parent. A `pinned` group cannot be pruned.
    """

    width: int
    slots: list[ChannelSlice] = field(default_factory=list)
    gains: list[ChannelSlice] = field(default_factory=list)  # BatchNorm weights
    pinned: bool = False
    joined: "ChannelGroup | None" = None

    @property
    def root(self) -> "ChannelGroup":
        return self.joined.root if self.joined else self

    def merge_group(self, other: "ChannelGroup") -> None:
        """Merge the root of `other` into the root of this group."""
        root = self.root
        other = other.root
        if root is not other:
            root.slots, root.gains = root.slots + other.slots, root.gains + other.gains
            root.pinned, other.joined = root.pinned or other.pinned, root


class _ChannelTracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.groups: list[ChannelGroup] = []
        self.maps: dict[Tensor, list[ChannelGroup]] = {}  # each feature map's groups, in channel order

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        inputs = list(_iter_tensors([args, list((kwargs or {}).values())]))
        if inputs and any(_ is not None for _ in _iter_tensors(result)):
            layout = self._propagate_layout(function.__name__.strip("_"), inputs, args, kwargs or {}, result)
            if layout:
                self.maps[result] = layout
            else:
                self.pin_groups(inputs)
        return result

    def pin_groups(self, tensors: list[Tensor]) -> None:
        for group in (group for tensor in tensors for group in self.maps.get(tensor, [])):
            group.root.pinned = True

    def _get_layout(self, x: Tensor) -> list[ChannelGroup]:
        return self.maps.get(x) or [ChannelGroup(x.shape[1], pinned=True)]

    def _register_slices(
        self, x: Tensor, tensors: list[Tensor], dim: int, norm_weight: Tensor | None = None
    ) -> list[ChannelGroup]:
        """Record that each of `tensors` has one entry along `dim` per channel of `x`, and return the groups of `x`."""
        start = 0
        for group in (layout := self._get_layout(x)):
            group.root.slots += [ChannelSlice(tensor, dim, start) for tensor in tensors]
            group.root.gains += [] if norm_weight is None else [ChannelSlice(norm_weight, 0, start)]
            start += group.width
        return layout

    def _propagate_layout(
        self, name: str, inputs: list[Tensor], args: Any, kwargs: Any, result: Any
    ) -> list[ChannelGroup] | None:
        """Return the channel groups of `result`, or None if operation `name` is unsupported for these inputs."""
        x, *other_inputs = inputs
        if x.ndim != 4 or not isinstance(result, Tensor):
            return None
        if name == "conv2d" and isinstance(weight := other_inputs[0], nn.Parameter):
            if weight.shape[1] == x.shape[1]:
                self._register_slices(x, [weight], dim=1)
                self.groups.append(ChannelGroup(len(weight), [ChannelSlice(tensor, 0, 0) for tensor in other_inputs]))
                return self.groups[-1:]
            return self._register_slices(x, other_inputs, dim=0) if weight.shape[:2] == (x.shape[1], 1) else None
        if name == "batch_norm":
            return self._register_slices(
                x, other_inputs, 0, next(tensor for tensor in other_inputs if isinstance(tensor, nn.Parameter))
            )
        if name == "cat" and kwargs.get("dim", args[-1]) == 1:
            return [group for operand in inputs for group in self._get_layout(operand)]
        if name in ELEMENTWISE_BINARY_OPS and len(other_inputs) == 1 and other_inputs[0].ndim == 4:
            left_groups = self._get_layout(x)
            right_groups = self._get_layout(other_inputs[0])
            if [group.width for group in left_groups] != [group.width for group in right_groups]:
                return None
            for left, right in zip(left_groups, right_groups, strict=True):
                left.merge_group(right)
            return left_groups
        is_spatial_mean = name == "mean" and result.shape == (*x.shape[:2], 1, 1)
        return (
            self.maps.get(x)
            if not other_inputs and (name in CHANNELWISE_OPS | ELEMENTWISE_BINARY_OPS or is_spatial_mean)
            else None
        )


def _iter_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_tensors(item)


@torch.no_grad()
def find_prunable_groups(network: nn.Module, example_input: Tensor) -> list[ChannelGroup]:
    """Trace `network` on `example_input` and return its prunable channel groups. `network` must be in eval mode."""
    with _ChannelTracer() as tracer:
        network(example_input)
    return [group for group in tracer.groups if group.root is group and group.gains and not group.pinned]
