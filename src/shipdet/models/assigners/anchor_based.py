"""Assigners for anchor-based heads: SimOTA (Ge et al., 2021) and YOLOv5's assignment by anchor shape.

Candidate (target, prediction) pairs are stored as flat tensors, whose length depends on the labels.
"""

import torch
from torch import Tensor
from torch.nn import functional

from shipdet.models.heads.anchor_based import ANCHORS_PER_CELL, AnchorBasedPredictions
from shipdet.models.losses.axis_aligned_iou import axis_aligned_iou_loss
from shipdet.models.structures import STRIDES, Targets

MAX_ANCHOR_RATIO = 4  # the maximum size ratio between a box and its anchor, in either direction


def rank_in_group(groups: Tensor, scores: Tensor) -> Tensor:
    """Return each item's rank (n,) within its group, where rank 0 has the highest of `scores` (n,)."""
    order = scores.argsort(descending=True, stable=True)
    sorted_groups, group_order = groups[order].sort(stable=True)
    ranks = torch.empty_like(groups)
    ranks[order[group_order]] = torch.arange(len(groups), device=groups.device) - torch.searchsorted(
        sorted_groups, sorted_groups
    )
    return ranks


def resolve_assignment_conflicts(selected_mask: Tensor, prediction_indices: Tensor, scores: Tensor) -> Tensor:
    """Return the indices of the pairs in `selected_mask` that have the highest score for their prediction."""
    (indices,) = selected_mask.nonzero(as_tuple=True)
    return indices[rank_in_group(prediction_indices[indices], scores[indices]) == 0]


def find_candidate_anchors(predictions: AnchorBasedPredictions, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find the anchors within `MAX_ANCHOR_RATIO` of each of `boxes` (n, 5), in its cell and the two nearest cells.

    Returns, per candidate, the target index, the prediction index, and whether the anchor is the best shape match for
    the target.
    """
    ratio = boxes[:, None, None, 2:4] / predictions.anchors
    max_ratio = torch.maximum(ratio, 1 / ratio).amax(dim=-1)  # (targets, levels, anchors)
    is_best_anchor = max_ratio == max_ratio.amin(dim=(1, 2), keepdim=True)
    is_match = (max_ratio < MAX_ANCHOR_RATIO) | is_best_anchor  # else an unmatched target is trained as background

    grid_sizes = torch.tensor(predictions.shapes, device=boxes.device).flip(1)  # (levels, 2): columns, rows
    position = boxes[:, None, :2] / boxes.new_tensor(STRIDES)[:, None]  # (targets, levels, 2)
    direction = torch.where(position % 1 < 0.5, -1, 1)
    cell_offsets = torch.tensor([[0, 0], [1, 0], [0, 1]], device=boxes.device)
    cells = position.long()[:, :, None] + direction[:, :, None] * cell_offsets  # (targets, levels, 3, 2)
    in_bounds = ((cells >= 0) & (cells < grid_sizes[:, None])).all(dim=-1)

    target_indices, level_indices, neighbor_indices, anchor_indices = (
        in_bounds[..., None] & is_match[:, :, None]
    ).nonzero(as_tuple=True)
    column, row = cells[target_indices, level_indices, neighbor_indices].unbind(dim=1)
    level_offsets = grid_sizes.prod(dim=1).cumsum(dim=0) - grid_sizes.prod(dim=1)
    cell_indices = level_offsets[level_indices] + row * grid_sizes[level_indices, 0] + column
    prediction_indices = cell_indices * ANCHORS_PER_CELL + anchor_indices
    return target_indices, prediction_indices, is_best_anchor[target_indices, level_indices, anchor_indices]


@torch.no_grad()
def assign_simota(predictions: AnchorBasedPredictions, targets: Targets) -> tuple[Tensor, Tensor]:
    """Return the target indices and prediction indices of the SimOTA positives.

    Each target gets its k lowest-cost candidates, where k is the sum of its ten highest IoUs, and one candidate of its
    best-matching anchor. Without the latter, a level with poor predictions is never selected again and stops training.
    """
    target_indices, prediction_indices, is_best_anchor = find_candidate_anchors(predictions, targets.boxes)
    image_indices = targets.image_indices[target_indices]
    _, iou = axis_aligned_iou_loss(predictions.boxes[image_indices, prediction_indices], targets.boxes[target_indices])
    top_ious = iou * (rank_in_group(target_indices, iou) < 10)
    dynamic_k = iou.new_zeros(len(targets.boxes)).index_add(0, target_indices, top_ious).long()

    logits = predictions.class_logits[image_indices, prediction_indices]
    objectness = predictions.object_logits[image_indices, prediction_indices, None].sigmoid()
    joint_score = (logits.sigmoid() * objectness).sqrt()
    class_targets = functional.one_hot(targets.classes[target_indices], logits.shape[1]).float()
    class_cost = functional.binary_cross_entropy_with_logits(
        joint_score.logit(eps=1e-6), class_targets, reduction="none"
    )
    match_score = 3 * (iou + 1e-8).log() - class_cost.sum(dim=1)
    selected_mask = rank_in_group(target_indices, match_score) < dynamic_k[target_indices]
    selected_mask |= is_best_anchor & (rank_in_group(2 * target_indices + is_best_anchor, match_score) == 0)
    keep_indices = resolve_assignment_conflicts(
        selected_mask, image_indices * predictions.boxes.shape[1] + prediction_indices, match_score
    )
    return target_indices[keep_indices], prediction_indices[keep_indices]


@torch.no_grad()
def assign_by_shape(predictions: AnchorBasedPredictions, targets: Targets) -> tuple[Tensor, Tensor]:
    """Assign every candidate as a positive. A prediction that matches several targets gets the one of highest IoU."""
    target_indices, prediction_indices, _ = find_candidate_anchors(predictions, targets.boxes)
    image_indices = targets.image_indices[target_indices]
    _, iou = axis_aligned_iou_loss(predictions.boxes[image_indices, prediction_indices], targets.boxes[target_indices])
    keep_indices = resolve_assignment_conflicts(
        iou >= 0, image_indices * predictions.boxes.shape[1] + prediction_indices, iou
    )
    return target_indices[keep_indices], prediction_indices[keep_indices]
