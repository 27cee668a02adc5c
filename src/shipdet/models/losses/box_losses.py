"""The box losses that `model.loss.box` selects. Each maps paired boxes (n, 5), in input pixels, to losses (n,).

SIoU and WIoU were published for axis-aligned boxes. For oriented boxes they use the exact IoU, and measure offsets and
extents along the target's axes, which gives the published value when both angles are 0.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from shipdet.errors import InputError
from shipdet.geometry.iou import compute_paired_iou
from shipdet.models.losses.rotated import EPSILON, iou_kld_loss, probiou_loss
from shipdet.models.structures import rotate_vectors

BoxLoss = Callable[..., Tensor]


def _measure_along_target_axes(predicted: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the absolute center offset, the extent of `predicted` and the extent of both boxes, each (n, 2)."""
    offset = rotate_vectors(predicted[:, :2] - target[:, :2], -target[:, 4]).abs()
    rotation_rad = predicted[:, 4:] - target[:, 4:]
    size = predicted[:, 2:4] * rotation_rad.cos().abs() + predicted[:, 2:4].flip(1) * rotation_rad.sin().abs()
    enclosing_size = torch.maximum((size + target[:, 2:4]) / 2 + offset, torch.maximum(size, target[:, 2:4]))
    return offset, size, enclosing_size + EPSILON


def compute_wasserstein_distance(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the 2-Wasserstein distance (n,), in pixels, of Gaussians whose standard deviations are the half sides."""
    std = predicted[:, 2:4] / 2
    target_std = target[:, 2:4] / 2
    aligned_term = (predicted[:, :2] - target[:, :2]).square().sum(dim=1) + (std - target_std).square().sum(dim=1)
    # The trace term, rearranged so that no two large numbers are subtracted when the boxes nearly coincide.
    std_product = (std * target_std).sum(dim=1)
    anisotropy = std.square().diff(dim=1)[:, 0] * target_std.square().diff(dim=1)[:, 0]
    misalignment = anisotropy * (predicted[:, 4] - target[:, 4]).sin().square()
    rotated_product = (std_product.square() - misalignment).clamp(min=EPSILON).sqrt()
    return (aligned_term + 2 * misalignment / (std_product + rotated_product)).clamp(min=EPSILON).sqrt()


class SIoULoss(nn.Module):
    """SIoU (Gevorgyan, 2022): the IoU loss, an angle-aware distance cost, and a shape cost with exponent `theta`."""

    def __init__(self, theta: float = 4.0) -> None:
        super().__init__()
        self.theta = theta

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        offset, size, enclosing_size = _measure_along_target_axes(predicted, target)
        # The paper's 1 - 2 sin²(α - π/4) equals sin 2α, which needs no arcsine.
        angle_cost = 2 * offset[:, :1] * offset[:, 1:] / (offset.square().sum(dim=1, keepdim=True) + EPSILON)
        distance_cost = 1 - ((angle_cost - 2) * (offset / enclosing_size).square()).exp()
        size_error = (size - target[:, 2:4]).abs() / (torch.maximum(size, target[:, 2:4]) + EPSILON)
        shape_cost = (1 - (-size_error).exp()) ** self.theta
        return 1 - compute_paired_iou(predicted, target, torch) + (distance_cost + shape_cost).sum(dim=1) / 2


class WIoULoss(nn.Module):
    """Wise-IoU v3 (Tong et al., 2023), which lowers the gain of both the best boxes and the outliers.

    A box's outlier degree is its IoU loss over the running mean, which training updates with `momentum` from the pairs
    that `is_positive` (n,) selects. The gain is 1 at degree `delta`, and `alpha` is the base of its decay.
    """

    mean_iou_loss: Tensor

    def __init__(self, alpha: float = 1.9, delta: float = 3.0, momentum: float = 0.01) -> None:
        super().__init__()
        self.alpha = alpha
        self.delta = delta
        self.momentum = momentum
        self.register_buffer("mean_iou_loss", torch.tensor(1.0))

    def forward(self, predicted: Tensor, target: Tensor, is_positive: Tensor | None = None) -> Tensor:
        offset, _, enclosing_size = _measure_along_target_axes(predicted, target)
        iou_loss = 1 - compute_paired_iou(predicted, target, torch)
        distance_gain = (offset.square().sum(dim=1) / enclosing_size.detach().square().sum(dim=1)).exp()
        with torch.no_grad():
            if self.training:
                weights = torch.ones_like(iou_loss) if is_positive is None else is_positive
                mean_change = ((iou_loss - self.mean_iou_loss) * weights).sum() / weights.sum().clamp(min=1)
                self.mean_iou_loss.add_(self.momentum * mean_change)
            outlier_degree = iou_loss / self.mean_iou_loss
            focusing_gain = outlier_degree / (self.delta * self.alpha ** (outlier_degree - self.delta))
        return focusing_gain * distance_gain * iou_loss


class NWDLoss(nn.Module):
    """1 minus the normalized Wasserstein distance (Wang et al., 2021).

    `scale_px` is the paper's C, the mean object size in input pixels. The default is that of its AI-TOD data set.
    """

    def __init__(self, scale_px: float = 12.8) -> None:
        super().__init__()
        self.scale_px = scale_px

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        return 1 - (-compute_wasserstein_distance(predicted, target) / self.scale_px).exp()


class GWDLoss(nn.Module):
    """The Gaussian Wasserstein distance loss (Yang et al., 2021), 1 - 1 / (`tau` + f(d²)), with f the square root."""

    def __init__(self, tau: float = 2.0) -> None:
        super().__init__()
        self.tau = tau

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        return 1 - 1 / (self.tau + compute_wasserstein_distance(predicted, target))


BOX_LOSS_FUNCTIONS = {"probiou": probiou_loss, "iou_kld": iou_kld_loss}
BOX_LOSS_CLASSES = {"siou": SIoULoss, "wiou": WIoULoss, "nwd": NWDLoss, "gwd": GWDLoss}


def resolve_box_loss(box: str | BoxLoss, other_names: Sequence[str] = ()) -> BoxLoss:
    """Return `box` if it is callable, or else the loss of that name. An error also lists the caller's `other_names`."""
    if callable(box):
        return box
    names = [*other_names, *BOX_LOSS_FUNCTIONS, *BOX_LOSS_CLASSES]
    if box not in names:
        raise InputError(f"model.loss.box={box} is not one of {', '.join(names)}, or a _target_")
    return BOX_LOSS_FUNCTIONS.get(box) or BOX_LOSS_CLASSES[box]()


def compute_box_losses(box_loss: BoxLoss, predicted: Tensor, target: Tensor, is_positive: Tensor) -> Tensor:
    """Return the losses (n,) of all pairs. Pairs that are not `is_positive` must not affect a loss's running state."""
    return box_loss(predicted, target, is_positive) if isinstance(box_loss, WIoULoss) else box_loss(predicted, target)
