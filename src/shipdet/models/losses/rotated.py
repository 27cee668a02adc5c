"""Losses between paired oriented boxes (n, 5). ProbIoU and KLD model a box as a Gaussian with the same moments."""

import torch
from torch import Tensor

from shipdet.geometry.iou import compute_paired_iou
from shipdet.models.structures import rotate_vectors

EPSILON = 1e-7


def _transform_to_target_frame(predicted: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the center offset (..., 2) in the target's frame, both boxes' variances and the angle difference (..., 1).

    Variances (..., 2) are along each box's principal axes.
    """
    offset = rotate_vectors(predicted[..., :2] - target[..., :2], -target[..., 4])
    variance, target_variance = (boxes[..., 2:4].square() / 12 + 1e-4 for boxes in (predicted, target))
    return offset, variance, target_variance, predicted[..., 4:] - target[..., 4:]


def compute_probiou(predicted: Tensor, target: Tensor) -> Tensor:
    """Return 1 minus the Hellinger distance (Llerena et al., 2021) of boxes (..., 5), which are broadcast.

    It is suitable as a loss, and too lenient as a metric.
    """
    offset, variance, target_variance, rotation_rad = _transform_to_target_frame(predicted, target)
    x, y = offset.unbind(dim=-1)
    # The sum of the two covariances is [[xx, xy], [xy, yy]].
    xx, yy = (target_variance + torch.lerp(variance, variance.flip(-1), rotation_rad.sin().square())).unbind(dim=-1)
    xy = (variance[..., 0] - variance[..., 1]) * (2 * rotation_rad[..., 0]).sin() / 2
    determinant = (xx * yy - xy.square()).clamp(min=EPSILON)
    mean_term = (yy * x.square() + xx * y.square() - 2 * xy * x * y) / (4 * determinant)
    # Not `Tensor.prod`, whose gradient synchronizes with the host to look for zeros.
    variance_product = variance[..., 0] * variance[..., 1] * (target_variance[..., 0] * target_variance[..., 1])
    covariance_term = (determinant / (4 * variance_product.sqrt())).log() / 2
    bhattacharyya_distance = (mean_term + covariance_term).clamp(EPSILON, 100)
    return 1 - (1 + EPSILON - (-bhattacharyya_distance).exp()).sqrt()


def compute_kl_divergence(predicted: Tensor, target: Tensor) -> Tensor:
    """Return KL(predicted ‖ target) (Yang et al., 2021)."""
    offset, variance, target_variance, rotation_rad = _transform_to_target_frame(predicted, target)
    rotated_variance = torch.lerp(variance, variance.flip(1), rotation_rad.sin().square())
    terms = (offset.square() + rotated_variance) / target_variance + (target_variance / variance).log() - 1
    return terms.sum(dim=1).clamp(min=0) / 2


def probiou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    return 1 - compute_probiou(predicted, target)


def iou_kld_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return YOLO-LFVM's joint loss: the mean of the exact IoU loss and the KL divergence normalized to [0, 1)."""
    kl_similarity = 1 / (1 + compute_kl_divergence(predicted, target).log1p())
    return 1 - (compute_paired_iou(predicted, target, torch) + kl_similarity) / 2


def angle_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return an angle loss for near-square boxes, whose Gaussians are isotropic. It decays with the aspect ratio."""
    aspect_weight = (-(target[:, 2] / target[:, 3]).log().square() / 9).exp()
    return aspect_weight * (2 * (predicted[:, 4] - target[:, 4])).sin().square()
