"""The parameter-free average attention module (YOLOSeaShip, equations 1 to 3)."""

from torch import Tensor, nn


class PfAAM(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        spatial = x.mean(dim=1, keepdim=True)  # (batch, 1, height, width)
        channel = x.mean(dim=(2, 3), keepdim=True)  # (batch, channels, 1, 1)
        return x * (spatial * channel).sigmoid()
