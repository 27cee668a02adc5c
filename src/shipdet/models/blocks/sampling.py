"""Bilinear feature map sampling for deformable convolutions."""

import torch
from torch import Tensor
from torch.nn import functional


def sample_at_offsets(x: Tensor, rows: Tensor, columns: Tensor, stride: int = 1) -> Tensor:
    """Return bilinear samples (batch, channels × points, height, width) of `x`, with border padding.

    `rows` and `columns` (batch, points, height, width) are offsets from each output cell's position. They must be
    float32, because bfloat16 cannot represent fractional coordinates on a large feature map.
    """
    height, width = rows.shape[2:]
    rows = rows + torch.arange(height, device=x.device)[:, None] * stride
    columns = columns + torch.arange(width, device=x.device) * stride
    grid = torch.stack([(2 * columns + 1) / x.shape[3], (2 * rows + 1) / x.shape[2]], dim=-1) - 1
    samples = functional.grid_sample(x.float(), grid.flatten(1, 2), padding_mode="border", align_corners=False)
    return samples.reshape(x.shape[0], -1, height, width).contiguous(memory_format=torch.channels_last)
