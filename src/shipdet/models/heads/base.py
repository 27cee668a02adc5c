"""The base class and grid utilities for detection heads."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from shipdet.geometry.boxes import Array, Size
from shipdet.models.structures import STRIDES, Predictions


class Head(nn.Module):
    exportable = True  # whether the head is a static graph, which export and pruning require

    def predict_from_features(self, maps: list[Tensor], size: Size) -> Predictions:
        """Predict from `maps`. Override this if the image `size` is required; otherwise define `forward`."""
        return self(maps)

    def run_for_flop_count(self, maps: list[Tensor]) -> None:
        """Run the layers for one image on meta-device `maps`, so that their FLOPs can be counted."""
        self(maps)

    def fit_priors(self, box_sizes: Array) -> None:
        """Fit any priors to `box_sizes` (n, 2), the training boxes' widths and heights in input pixels."""

    def remap_class_weights(self, trained: dict[str, Tensor], sources: Sequence[int | None]) -> dict[str, Tensor]:
        """Return a state dict for this head from `trained`, the state dict of a head with different classes.

        `sources` holds each class's index in the source head, or None for a new class. By default, tensors whose shapes
        differ keep their initial values.
        """
        initial_state = self.state_dict()
        return {
            name: trained[name] if trained[name].shape == value.shape else value
            for name, value in initial_state.items()
        }


def flatten_levels(maps: Iterable[Tensor]) -> Tensor:
    """Flatten `maps` (batch, channels, height, width) to float32 (batch, cells, channels), row-major."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1).float()


def make_cell_grid(maps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return each cell's center (cells, 2) and stride (cells, 1) in pixels, in the order of `flatten_levels`."""
    centers = []
    strides = []
    for level, stride in zip(maps, STRIDES[: len(maps)], strict=True):
        rows, columns = (torch.arange(length, device=level.device) + 0.5 for length in level.shape[2:])
        centers.append(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).view(-1, 2) * stride)
        strides.append(torch.full_like(centers[-1][:, :1], stride))
    return torch.cat(centers), torch.cat(strides)
