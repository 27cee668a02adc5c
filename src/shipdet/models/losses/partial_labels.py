"""Partial labels in losses: ignored regions, and boxes that give a vessel's extent without its angle."""

import torch
from torch import Tensor

from shipdet.models.structures import STRIDES, Targets


def compute_containment(boxes: Tensor, points: Tensor) -> Tensor:
    """Return whether (n, m) each of `boxes` (n, 5) contains each of `points` (m, 2).

    Sides are widened to 1.5 strides, so that every box contains a cell center.
    """
    half_sizes = boxes[:, 2:4].clamp(min=1.5 * STRIDES[0]) / 2
    width_axis = torch.stack([boxes[:, 4].cos(), boxes[:, 4].sin()], dim=1)
    height_axis = torch.stack([-width_axis[:, 1], width_axis[:, 0]], dim=1)
    inside = [
        (axis @ points.T).sub_((axis * boxes[:, :2]).sum(dim=1, keepdim=True)).abs_() < half_sizes[:, dimension, None]
        for dimension, axis in enumerate([width_axis, height_axis])
    ]
    return inside[0] & inside[1]


def compute_coverage(boxes: Tensor, image_indices: Tensor, points: Tensor, batch_size: int) -> Tensor:
    """Return whether (batch_size, m) each of `points` (m, 2) is inside any of its image's `boxes` (n, 5)."""
    counts = points.new_zeros(batch_size, len(points))
    return counts.index_add_(0, image_indices, compute_containment(boxes, points).to(counts.dtype)) > 0


def compute_loss_weights(targets: Targets, points: Tensor, batch_size: int) -> Tensor | None:
    """Return weights (batch_size, m) that are 0 for `points` (m, 2) in an ignored region and outside every label.

    The result is None if the batch has no ignored region.
    """
    if not len(targets.ignored_boxes):
        return None
    ignored = compute_coverage(targets.ignored_boxes, targets.ignored_image_indices, points, batch_size)
    labeled = compute_coverage(targets.boxes, targets.image_indices, points, batch_size)
    return (labeled | ~ignored).float()


def convert_to_label_box_type(predicted: Tensor, targets: Targets, target_indices: Tensor) -> Tensor:
    """Replace each of `predicted` (..., 5) whose label has no angle with its extent along that label's axes.

    The extent has no gradient with respect to the predicted angle, so such a label does not train the angle.
    """
    if targets.has_angles is None:
        return predicted
    label_angles = targets.boxes[:, 4:][target_indices].expand_as(predicted[..., 4:])
    rotation = (predicted[..., 4:] - label_angles).detach()
    sizes = predicted[..., 2:4] * rotation.cos().abs() + predicted[..., 2:4].flip(-1) * rotation.sin().abs()
    extents = torch.cat([predicted[..., :2], sizes, label_angles], dim=-1)
    return torch.where(targets.has_angles[target_indices][..., None], predicted, extents)


def get_angle_weights(targets: Targets, target_indices: Tensor) -> Tensor:
    """Return 1 (n,) for each label in `target_indices` that has an angle, and 0 for the others."""
    if targets.has_angles is None:
        return torch.ones(len(target_indices), device=target_indices.device)
    return targets.has_angles[target_indices].float()


def erase_ignored_regions(images: Tensor, targets: Targets, value: int) -> Tensor:
    """Fill the ignored pixels of `images` (batch, height, width, 3) with `value`, for a loss that cannot skip them."""
    batch_size, height, width = images.shape[:3]
    step = STRIDES[0] // 2
    rows, columns = ((torch.arange(length // step, device=images.device) + 0.5) * step for length in (height, width))
    weights = compute_loss_weights(targets, torch.cartesian_prod(rows, columns).flip(1), batch_size)
    if weights is None:
        return images
    erased = (weights == 0).view(batch_size, len(rows), len(columns), 1)
    return images.masked_fill(erased.repeat_interleave(step, dim=1).repeat_interleave(step, dim=2), value)
