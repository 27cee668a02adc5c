"""Construction of attention blocks, which may or may not take a channel count."""

import inspect
from collections.abc import Callable

from torch import nn

AttentionFactory = Callable[..., nn.Module]


def create_attention(factory: AttentionFactory, channels: int, fill_optional: bool = True) -> nn.Module:
    """Call `factory`, with `channels` if its first parameter has no default.

    With `fill_optional`, a first parameter that has a default also receives the count, if it is named `channels`.
    """
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return factory()
    takes_channels = first.default is first.empty or (fill_optional and first.name == "channels")
    return factory(channels) if takes_channels else factory()
