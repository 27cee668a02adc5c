"""The six IoU losses for axis-aligned boxes in YOLOSeaShip's Table 3."""

import math

import torch
from torch import Tensor

BOX_LOSSES = ("iou", "giou", "diou", "ciou", "eiou", "focal_eiou")
EPSILON = 1e-7


def axis_aligned_iou_loss(
    predicted: Tensor, target: Tensor, loss_type: str = "iou", gamma: float = 0.4
) -> tuple[Tensor, Tensor]:
    """Return the loss (n,) and the IoU (n,) of paired boxes (n, 4 or more), each `(cx, cy, w, h)`."""
    size = predicted[:, 2:4]
    target_size = target[:, 2:4]
    offset = predicted[:, :2] - target[:, :2]
    intersection_size = torch.minimum((size + target_size) / 2 - offset.abs(), torch.minimum(size, target_size))
    enclosing_size = size + target_size - intersection_size + EPSILON
    intersection = intersection_size.clamp(min=0).prod(dim=1)
    union = size.prod(dim=1) + target_size.prod(dim=1) - intersection + EPSILON
    iou = intersection / union

    loss = 1 - iou
    if loss_type == "giou":
        loss = loss + 1 - union / enclosing_size.prod(dim=1)
    elif loss_type != "iou":
        loss = loss + offset.square().sum(dim=1) / enclosing_size.square().sum(dim=1)
    if loss_type == "ciou":
        aspect_penalty = (2 / math.pi * (torch.atan2(*size.unbind(1)) - torch.atan2(*target_size.unbind(1)))).square()
        loss = loss + aspect_penalty * (aspect_penalty / (1 - iou + aspect_penalty + EPSILON)).detach()
    if loss_type in ("eiou", "focal_eiou"):
        loss = loss + ((size - target_size) / enclosing_size).square().sum(dim=1)
    if loss_type == "focal_eiou":
        # The weight is detached; otherwise a low-IoU box could reduce its loss by moving away from the target.
        loss = loss * iou.detach() ** gamma
    return loss, iou
