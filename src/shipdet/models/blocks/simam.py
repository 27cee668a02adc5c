"""SimAM (Yang et al., 2021), a parameter-free attention block."""

from torch import Tensor, nn


class SimAM(nn.Module):
    """Weights each activation by its inverse minimal energy (equations 5 and 6). `regularization` is the paper's λ."""

    def __init__(self, regularization: float = 1e-4) -> None:
        super().__init__()
        self.regularization = regularization

    def forward(self, x: Tensor) -> Tensor:
        squared_deviation = (x - x.mean(dim=(2, 3), keepdim=True)).square()
        variance = squared_deviation.mean(dim=(2, 3), keepdim=True)
        return x * (squared_deviation / (4 * (variance + self.regularization)) + 0.5).sigmoid()
