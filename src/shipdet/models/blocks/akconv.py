"""AKConv (Zhang et al., 2023), a convolution with learned sampling offsets."""

import math

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.sampling import sample_at_offsets


class AKConv(nn.Module):
    """Samples `points` locations per output cell at learned offsets, and combines them with a 1×1 convolution.

    The base sampling grid has round(√points) points per row and starts at the output cell's position.
    """

    pattern: Tensor

    def __init__(self, channels_in: int, channels_out: int, points: int = 3, stride: int = 2) -> None:
        super().__init__()
        self.stride = stride
        self.offsets = nn.Conv2d(channels_in, 2 * points, 3, stride, padding=1)  # row offsets, then columns
        nn.init.zeros_(self.offsets.weight)
        self.pointwise = Conv(points * channels_in, channels_out)
        index = torch.arange(points)
        points_per_row = round(math.sqrt(points))
        pattern = torch.cat([index // points_per_row, index % points_per_row]).float().view(1, -1, 1, 1)
        self.register_buffer("pattern", pattern, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        row_offsets, column_offsets = (self.offsets(x).float() + self.pattern).chunk(2, dim=1)
        return self.pointwise(sample_at_offsets(x, row_offsets, column_offsets, self.stride))
