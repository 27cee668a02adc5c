"""Channel pruning by BatchNorm weight magnitude, as in network slimming (Liu et al., 2017)."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from shipdet.errors import InputError
from shipdet.models.channel_graph import ChannelGroup, find_prunable_groups
from shipdet.models.detector import DetectorNetwork

PRUNED_BUFFER_NAME = "pruned"  # name of the buffer that marks a state dict as pruned
CHANNEL_MULTIPLE = 8  # convolution kernels process channels in blocks of this size


@torch.no_grad()
def prune_channels(network: DetectorNetwork, fraction: float) -> None:
    """Remove `fraction` of the channels of each prunable group, in place. The refiner is not pruned."""
    if not network.head.exportable:
        raise InputError(f"model={network.name} cannot be pruned")
    was_training = network.training
    groups = find_prunable_groups(network.eval(), torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
    removed_indices: dict[Tensor, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        if not all(tensor.requires_grad for tensor, dim, _ in group.slots if dim):
            continue  # a frozen layer cannot adapt to the removal of its input channels
        keep_count = max(round(group.width * (1 - fraction) / CHANNEL_MULTIPLE), 1) * CHANNEL_MULTIPLE
        least_important = _compute_importance(group).argsort(descending=True, stable=True)[keep_count:]
        for tensor, dim, start in group.slots:
            removed_indices[tensor][dim] += (start + least_important).tolist()
    state = {
        name: _remove_indices(value, removed_indices[value])
        for name, value in network.state_dict(keep_vars=True).items()
    }
    resize_to_state_dict(network, state := state | {PRUNED_BUFFER_NAME: torch.tensor(True)})
    network.load_state_dict(state)
    network.train(was_training)


def _compute_importance(group: ChannelGroup) -> Tensor:
    """Return each channel's summed absolute BatchNorm weight times the L2 norm of the weights that consume it."""
    channel_count = group.width
    norm_scale = torch.stack([tensor[start : start + channel_count].abs() for tensor, _, start in group.gains]).sum(
        dim=0
    )
    squared_norms = [
        tensor[:, start : start + channel_count].square().sum(dim=(0, 2, 3))
        for tensor, dim, start in group.slots
        if dim
    ]
    return norm_scale * torch.stack(squared_norms).sum(dim=0).sqrt()


def _remove_indices(tensor: Tensor, removed_indices: dict[int, list[int]]) -> Tensor:
    for dim, indices in removed_indices.items():
        tensor = tensor.index_select(dim, torch.tensor(sorted(set(range(tensor.shape[dim])) - set(indices))))
    return tensor


def resize_to_state_dict(network: nn.Module, state: dict[str, Tensor]) -> bool:
    """Resize the layers of `network` to the channel counts in `state`. Return whether any layer was resized."""
    if PRUNED_BUFFER_NAME in state:
        network.register_buffer(PRUNED_BUFFER_NAME, torch.tensor(True))
    resized = False
    for path, layer in network.named_modules():
        if not isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
            continue
        shape = state.get(f"{path}.weight", layer.weight).shape
        if shape == layer.weight.shape or shape[2:] != layer.weight.shape[2:]:
            continue
        resized = True
        for name, old_tensor in layer.state_dict(keep_vars=True).items():
            new_tensor = old_tensor.new_zeros(state[f"{path}.{name}"].shape)
            setattr(
                layer,
                name,
                nn.Parameter(new_tensor, old_tensor.requires_grad)
                if isinstance(old_tensor, nn.Parameter)
                else new_tensor,
            )
        if isinstance(layer, nn.BatchNorm2d):
            layer.num_features = len(layer.weight)
        elif isinstance(layer, nn.Linear):
            layer.out_features, layer.in_features = layer.weight.shape
        else:
            layer.groups = len(layer.weight) if layer.groups > 1 else 1
            layer.out_channels, layer.in_channels = len(layer.weight), layer.weight.shape[1] * layer.groups
    network.to(memory_format=torch.channels_last)
    return resized
