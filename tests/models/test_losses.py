import math

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from shipdet.models.assigners import anchor_based
from shipdet.models.assigners.anchor_based import rank_in_group, resolve_assignment_conflicts
from shipdet.models.assigners.task_aligned import assign_task_aligned
from shipdet.models.heads.anchor_based import AnchorBasedHead, fit_anchors
from shipdet.models.heads.oriented import OrientedHead
from shipdet.models.losses import rotated, task_aligned
from shipdet.models.losses.axis_aligned_iou import axis_aligned_iou_loss
from shipdet.models.structures import STRIDES, Targets

# (0, 0, 4, 2) and (1, 1, 2, 4): intersection 4, union 12, a 4×4 enclosing box, center distance √2.
ASPECT_PENALTY = 4 / math.pi**2 * (math.atan(2) - math.atan(0.5)) ** 2
EIOU = 2 / 3 + 2 / 32 + 4 / 16 + 4 / 16
EXPECTED_LOSSES = {
    "iou": 2 / 3,
    "giou": 2 / 3 + 4 / 16,
    "diou": 2 / 3 + 2 / 32,
    "ciou": 2 / 3 + 2 / 32 + ASPECT_PENALTY**2 / (2 / 3 + ASPECT_PENALTY),
    "eiou": EIOU,
    "focal_eiou": (1 / 3) ** 0.4 * EIOU,
}


def make_boxes(*rows):
    return torch.tensor(rows, dtype=torch.float32)


def run_head(head_class):
    torch.manual_seed(0)
    return head_class([8] * 3, 2)([torch.randn(2, 8, 96 // stride, 128 // stride) for stride in STRIDES])


@pytest.mark.parametrize("kind", EXPECTED_LOSSES)
def test_axis_aligned_losses_match_reference_values(kind):
    loss, iou = axis_aligned_iou_loss(
        make_boxes([0, 0, 4, 2], [5, 5, 3, 7]), make_boxes([1, 1, 2, 4], [5, 5, 3, 7]), kind
    )
    assert loss.tolist() == pytest.approx([EXPECTED_LOSSES[kind], 0], abs=1e-5)
    assert iou.tolist() == pytest.approx([1 / 3, 1])


def test_focal_eiou_gradient_moves_low_iou_box_toward_target():
    predicted = make_boxes([9, 0, 10, 10]).requires_grad_()
    axis_aligned_iou_loss(predicted, make_boxes([0, 0, 10, 10]), "focal_eiou")[0].backward()
    assert predicted.grad[0, 0] > 0


def test_probiou_matches_reference_values():
    predicted = make_boxes([0, 0, 132, 20, 0], [0, 0, 120, 20, math.radians(15)], [0, 0, 120, 60, 0])
    iou = rotated.compute_probiou(predicted, make_boxes([0, 0, 120, 20, 0]).expand(3, 5))
    assert iou.tolist() == pytest.approx([0.952, 0.551, 0.525], abs=1e-3)


def test_gaussian_distances_match_the_matrix_formulas(random_boxes):
    first, second = (torch.tensor(random_boxes(50, spread=20)) for _ in range(2))

    def to_gaussian(box):
        cos = box[:, 4].cos()
        sin = box[:, 4].sin()
        axes = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2) * box[:, None, 2:4] / 12**0.5
        return MultivariateNormal(box[:, :2], axes @ axes.mT)

    p = to_gaussian(first)
    q = to_gaussian(second)
    torch.testing.assert_close(rotated.compute_kl_divergence(first, second), kl_divergence(p, q), rtol=1e-3, atol=1e-3)
    mean = (p.covariance_matrix + q.covariance_matrix) / 2
    offset = (p.loc - q.loc)[..., None]
    distance = (offset.mT @ mean.inverse() @ offset).flatten() / 8
    distance += (mean.logdet() - (p.covariance_matrix.logdet() + q.covariance_matrix.logdet()) / 2) / 2
    torch.testing.assert_close(
        rotated.compute_probiou(first, second), 1 - (1 - (-distance).exp()).sqrt(), rtol=0, atol=1e-3
    )


def compute_octagon_loss(angle_rad):
    """The IoU-KLD loss of a square rotated about its center. The intersection is an octagon, and the KLD is 0."""
    intersection = 2 / (1 + math.sin(angle_rad) + math.cos(angle_rad))
    return (1 - intersection / (2 - intersection)) / 2


@pytest.mark.parametrize(
    ("loss", "closed_form"),
    [
        (rotated.angle_loss, lambda angle: math.sin(2 * angle) ** 2),
        (rotated.iou_kld_loss, compute_octagon_loss),
    ],
)
def test_rotated_square_has_closed_form_loss_and_angle_gradient(loss, closed_form):
    angle_rad = math.radians(30)
    predicted = make_boxes([0, 0, 20, 20, angle_rad]).requires_grad_()
    value = loss(predicted, make_boxes([0, 0, 20, 20, 0]))
    value.backward()
    expected_gradient = (closed_form(angle_rad + 1e-6) - closed_form(angle_rad - 1e-6)) / 2e-6
    assert value.item() == pytest.approx(closed_form(angle_rad), rel=1e-4)
    assert predicted.grad[0, 4].item() == pytest.approx(expected_gradient, rel=1e-3)


def test_group_ranking_and_conflict_resolution_prefer_highest_score():
    groups = torch.tensor([7, 2, 7, 2, 7])
    scores = torch.tensor([0.1, 0.5, 0.9, 0.2, 0.3])
    assert rank_in_group(groups, scores).tolist() == [2, 0, 0, 1, 1]
    assert resolve_assignment_conflicts(torch.tensor([True, True, False, True, True]), groups, scores).tolist() == [
        1,
        4,
    ]


def test_task_aligned_assigns_cells_inside_targets_including_small_ones():
    predictions = run_head(OrientedHead)
    target_boxes = make_boxes([60, 40, 90, 30, 0.5], [32, 64, 6, 2, 0], [60, 40, 90, 30, 0.5])
    targets = Targets(target_boxes, torch.tensor([0, 1, 0]), torch.tensor([0, 0, 1]))
    assignment = assign_task_aligned(predictions, targets, top_k=10)
    is_positive = assignment.quality > 0
    assert assignment.target_indices[is_positive].bincount().tolist() == [10, 4, 10]
    offset = predictions.cell_centers[assignment.cell_indices[assignment.target_indices == 2]] - target_boxes[2, :2]
    assert (offset @ torch.tensor([-math.sin(0.5), math.cos(0.5)])).abs().max() < 15


def test_distribution_loss_equals_entropy_at_target_distribution():
    target_distribution = torch.zeros(1, 4, 16)
    target_distribution[..., 3] = 0.75
    target_distribution[..., 4] = 0.25
    loss = task_aligned.distribution_focal_loss((target_distribution + 1e-9).log(), torch.full((1, 4), 3.25))
    assert loss.item() == pytest.approx(-0.75 * math.log(0.75) - 0.25 * math.log(0.25), abs=1e-5)


def test_simota_candidates_are_center_cell_and_two_nearest_neighbors():
    predictions = run_head(AnchorBasedHead)
    _, prediction_indices, _ = anchor_based.find_candidate_anchors(
        predictions, make_boxes([42, 22, 12, 14, 0])
    )  # cell 5.25, 2.75 at stride 8
    cells = {divmod(index // 3, 16) for index in prediction_indices.tolist()}
    assert cells == {(2, 5), (2, 4), (3, 5)}  # every coarser anchor exceeds MAX_ANCHOR_RATIO


def test_simota_assigns_distinct_predictions_to_every_target():
    target_boxes = make_boxes([42, 22, 12, 14, 0], [64, 60, 120, 2, 0], [43, 22, 30, 20, 0])
    targets = Targets(target_boxes, torch.tensor([0, 1, 0]), torch.tensor([1, 1, 1]))
    target_indices, prediction_indices = anchor_based.assign_simota(run_head(AnchorBasedHead), targets)
    assert set(target_indices.tolist()) == {0, 1, 2}
    assert len(set(prediction_indices.tolist())) == len(prediction_indices)


def test_simota_assigns_best_anchor_on_level_with_low_objectness():
    predictions = run_head(AnchorBasedHead)
    coarsest_start = predictions.boxes.shape[1] - 3 * math.prod(predictions.shapes[-1])
    predictions.object_logits.data[:, coarsest_start:] = -20
    targets = Targets(
        make_boxes([64, 48, 116, 90, 0]), torch.tensor([0]), torch.tensor([0])
    )  # that level's first anchor
    assert (anchor_based.assign_simota(predictions, targets)[1] >= coarsest_start).sum() == 1


def test_kmeans_anchors_recover_cluster_sizes(rng):
    sizes = np.array([[12, 4], [60, 12], [300, 70]])
    observed = np.repeat(sizes, 100, axis=0) * rng.normal(1, 0.03, (300, 2))
    np.testing.assert_allclose(fit_anchors(observed, 3), sizes, rtol=0.02)
    assert fit_anchors(sizes[:2], 9).shape == (9, 2)
