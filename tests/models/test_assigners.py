from collections import defaultdict

import numpy as np
import pytest
import torch

from shipdet.data.augmentation.pipeline import AnnotatedImage
from shipdet.data.loading.batch import Batch, PackedBatch, collate_targets
from shipdet.models.assigners.task_aligned import assign_task_aligned
from shipdet.models.heads.center import CenterHead
from shipdet.models.heads.oriented import OrientedHead
from shipdet.models.losses.center import CenterLoss
from shipdet.models.losses.partial_labels import compute_containment, convert_to_label_box_type
from shipdet.models.losses.rotated import compute_probiou
from shipdet.models.losses.task_aligned import TaskAlignedLoss
from shipdet.models.structures import STRIDES


def create_targets(seed, box_counts, pad):
    """Return overlapping boxes in 128×96 images, some without angles, with a duplicate and ignored regions."""
    rng = np.random.default_rng(seed)
    scenes = []
    for count in box_counts:
        boxes = rng.uniform([0, 0, 20, 2, -1.5], [128, 96, 90, 20, 1.5], (count, 5))
        has_angles = rng.random(count) < 0.7
        boxes[-1:] = boxes[:1]
        has_angles[-1:] = has_angles[:1]
        scenes.append(AnnotatedImage(None, boxes, rng.integers(2, size=count), boxes[:2] * 1.2, has_angles))
    tensors = PackedBatch.from_arrays(collate_targets(scenes, pad)).unpack()
    return Batch.from_tensors(tensors | {"images": None}, pad).targets


def run_head(head_class, strides):
    torch.manual_seed(0)
    head = head_class([8] * len(strides), 2)
    return head, head([torch.randn(3, 8, 96 // stride, 128 // stride) for stride in strides])


def assign_with_loops(predictions, targets, top_k):
    """Return the quality of each positive (target, cell), by the definition of task-aligned assignment."""
    winners = {}
    for target, (box, image) in enumerate(zip(targets.boxes, targets.image_indices.tolist(), strict=True)):
        (cells,) = compute_containment(box[None], predictions.cell_centers)[0].nonzero(as_tuple=True)
        predicted = convert_to_label_box_type(predictions.boxes[image, cells], targets, torch.full_like(cells, target))
        ious = compute_probiou(predicted, box.expand_as(predicted)).clamp(min=1e-4)
        alignments = predictions.class_logits[image, cells, targets.classes[target]].sigmoid().sqrt() * ious**6
        candidates = sorted(zip(alignments.tolist(), ious.tolist(), cells.tolist(), strict=True), reverse=True)
        for alignment, iou, cell in candidates[:top_k]:
            if iou > winners.get((image, cell), (0,))[0]:
                winners[image, cell] = (iou, alignment, target)
    positives = defaultdict(list)
    for (_, cell), (iou, alignment, target) in winners.items():
        positives[target].append((cell, iou, alignment))
    return {
        (target, cell): alignment / max(row[2] for row in rows) * max(row[1] for row in rows)
        for target, rows in positives.items()
        for cell, _, alignment in rows
    }


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_task_aligned_assignment_matches_loop_implementation(seed, pad):
    _, predictions = run_head(OrientedHead, STRIDES)
    assignment = assign_task_aligned(predictions, create_targets(seed, (9, 0, 4), pad), 10)
    pairs = zip(assignment.target_indices.tolist(), assignment.cell_indices.tolist(), strict=True)
    actual = {pair: quality for pair, quality in zip(pairs, assignment.quality.tolist(), strict=True) if quality}
    expected = assign_with_loops(predictions, create_targets(seed, (9, 0, 4), pad=False), 10)
    assert len(expected) > 40
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("box_counts", [(9, 0, 4), (0, 0, 0), (130, 1, 0)])
@pytest.mark.parametrize(
    ("head_class", "strides", "loss"),
    [
        (OrientedHead, STRIDES, TaskAlignedLoss()),
        (OrientedHead, STRIDES, TaskAlignedLoss("iou_kld")),
        (CenterHead, STRIDES[:1], CenterLoss()),
    ],
)
def test_padding_changes_neither_losses_nor_gradients(head_class, strides, loss, box_counts):
    head, predictions = run_head(head_class, strides)
    results = []
    for pad in (False, True):
        losses = loss(predictions, create_targets(0, box_counts, pad))
        results.append((losses, torch.autograd.grad(sum(losses.values()), list(head.parameters()), retain_graph=True)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
