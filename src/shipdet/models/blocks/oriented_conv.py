"""The block of YOLO-LFVM's orientation-aware feature pyramid: a deformable convolution with a rotated grid."""

import torch
from torch import Tensor, nn

from shipdet.models.blocks.conv import Conv
from shipdet.models.blocks.sampling import sample_at_offsets

POINT_COUNT = 9
MAX_LOG_SCALE = 1.4  # limits the scale factor to about [1/4, 4]


class OrientedDeformableConv(nn.Module):
    """Each cell predicts an angle and two scale factors, which transform its 3×3 sampling grid.

    At initialization it equals a standard 3×3 convolution with a shortcut. The angle is supervised only by the
    detection loss.
    """

    pattern: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pose = nn.Conv2d(channels, 3, 3, padding=1)  # angle and two log scale factors
        nn.init.zeros_(self.pose.weight)
        nn.init.zeros_(self.pose.get_parameter("bias"))
        self.pointwise = Conv(POINT_COUNT * channels, channels)
        grid = torch.cartesian_prod(*[torch.arange(-1.0, 2.0)] * 2).T  # (y, x)
        self.register_buffer("pattern", grid.reshape(2, POINT_COUNT, 1, 1), persistent=False)

    def compute_offsets(self, pose: Tensor) -> tuple[Tensor, Tensor]:
        """Convert `pose` (batch, 3, height, width) to row and column offsets, each (batch, 9, height, width)."""
        angle_rad = pose[:, :1]
        scale = (MAX_LOG_SCALE * pose[:, 1:].tanh()).exp()
        local_x = self.pattern[1] * scale[:, :1]
        local_y = self.pattern[0] * scale[:, 1:]
        return (
            local_x * angle_rad.sin() + local_y * angle_rad.cos(),
            local_x * angle_rad.cos() - local_y * angle_rad.sin(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.pointwise(sample_at_offsets(x, *self.compute_offsets(self.pose(x).float())))
