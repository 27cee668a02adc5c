"""The task-aligned assigner (Feng et al., 2021). Its output shapes depend only on its input shapes."""

from typing import NamedTuple

import torch
from torch import Tensor

from shipdet.models.losses.partial_labels import compute_containment, convert_to_label_box_type
from shipdet.models.losses.rotated import compute_probiou
from shipdet.models.structures import CellPredictions, Targets


class Assignment(NamedTuple):
    """A fixed number of (target, cell) pairs per target. Pairs that are not positives have a `quality` of 0."""

    target_indices: Tensor  # (pairs,)
    image_indices: Tensor  # (pairs,)
    cell_indices: Tensor  # (pairs,), within the pair's image
    quality: Tensor  # (pairs,), the soft class target

    def gather_cells(self, values: Tensor) -> Tensor:
        """Return each pair's entry (pairs, ...) of `values` (batch, cells, ...)."""
        # The gradient of advanced indexing is serial over repeated indices, which padding has. This one is parallel.
        return values.flatten(0, 1).index_select(0, self.image_indices * values.shape[1] + self.cell_indices)


def _compute_candidate_ious(predictions: CellPredictions, targets: Targets) -> Tensor:
    """Return the ProbIoU (targets, cells) of each target with each cell's box. It is 0 outside the target."""
    inside_mask = compute_containment(targets.boxes, predictions.cell_centers)

    def compute_ious(predicted: Tensor, target_indices: Tensor) -> Tensor:
        predicted = convert_to_label_box_type(predicted, targets, target_indices)
        return compute_probiou(predicted, targets.boxes[target_indices]).clamp(min=1e-4)

    if targets.is_padded:
        target_indices = torch.arange(len(targets.boxes), device=inside_mask.device)[:, None]
        return torch.where(inside_mask, compute_ious(predictions.boxes[targets.image_indices], target_indices), 0)
    # Most pairs are outside, and a CPU is faster if it skips them.
    target_indices, cell_indices = inside_mask.nonzero(as_tuple=True)
    ious = compute_ious(predictions.boxes[targets.image_indices[target_indices], cell_indices], target_indices)
    return ious.new_zeros(inside_mask.shape).index_put_((target_indices, cell_indices), ious)


def _select_best_pairs(groups: Tensor, scores: Tensor, group_count: int) -> Tensor:
    """Return the mask (n,) of the first pair with the highest of the non-negative `scores` (n,) in each group."""
    is_best = scores == scores.new_zeros(group_count).scatter_reduce(0, groups, scores, "amax")[groups]
    pair_indices = torch.arange(len(groups), device=groups.device)
    first_indices = groups.new_full((group_count,), len(groups)).scatter_reduce(
        0, groups, torch.where(is_best, pair_indices, len(groups)), "amin"
    )
    return pair_indices == first_indices[groups]


@torch.no_grad()
def assign_task_aligned(predictions: CellPredictions, targets: Targets, top_k: int) -> Assignment:
    """Assign to each target the `top_k` cells inside it with the highest alignment, √score × ProbIoU⁶.

    A cell that several targets select is a positive only for the one with the highest ProbIoU.
    """
    batch_size, cell_count = predictions.boxes.shape[:2]
    top_k = min(top_k, cell_count)
    ious = _compute_candidate_ious(predictions, targets)
    root_scores = predictions.class_logits.sigmoid().clamp(min=1e-12).sqrt().transpose(1, 2)
    alignment = root_scores[targets.image_indices, targets.classes] * (ious**3).square()
    alignment, cell_indices = alignment.topk(top_k, dim=1)
    ious = ious.gather(1, cell_indices)

    image_indices = targets.image_indices[:, None].expand_as(cell_indices).flatten()
    cell_indices = cell_indices.flatten()
    keep_mask = _select_best_pairs(image_indices * cell_count + cell_indices, ious.flatten(), batch_size * cell_count)
    alignment = alignment * keep_mask.view_as(alignment)
    ious = ious * keep_mask.view_as(ious)
    max_alignment = alignment.amax(dim=1, keepdim=True).clamp(min=torch.finfo(alignment.dtype).tiny)
    quality = alignment / max_alignment * ious.amax(dim=1, keepdim=True)
    target_indices = torch.arange(len(cell_indices), device=cell_indices.device) // top_k
    return Assignment(target_indices, image_indices, cell_indices, quality.flatten())
