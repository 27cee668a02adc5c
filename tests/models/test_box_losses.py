"""Box losses against values that are worked from their papers' equations."""

import math

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from shipdet.errors import InputError
from shipdet.models.losses.axis_aligned_iou import axis_aligned_iou_loss
from shipdet.models.losses.box_losses import (
    BOX_LOSS_CLASSES,
    GWDLoss,
    NWDLoss,
    SIoULoss,
    WIoULoss,
    compute_box_losses,
    compute_wasserstein_distance,
    resolve_box_loss,
)
from shipdet.models.structures import PADDING_BOX, rotate_vectors

# The centers are 3 and 4 apart. The intersection is 6×4, the union is 116, and the enclosing box is 12×12.
PREDICTED = torch.tensor([[3.0, 4, 8, 10, 0]])
TARGET = torch.tensor([[0.0, 0, 10, 6, 0]])
IOU_LOSS = 1 - 24 / 116
SQUARED_WASSERSTEIN_DISTANCE = 3**2 + 4**2 + 1**2 + 2**2


def test_siou_matches_worked_value():
    gamma = 2 - (1 - 2 * math.sin(math.asin(3 / 5) - math.pi / 4) ** 2)
    distance_cost = sum(1 - math.exp(-gamma * rho) for rho in ((3 / 12) ** 2, (4 / 12) ** 2))
    shape_cost = sum((1 - math.exp(-omega)) ** 4 for omega in (2 / 10, 4 / 10))
    assert SIoULoss()(PREDICTED, TARGET).item() == pytest.approx(IOU_LOSS + (distance_cost + shape_cost) / 2, rel=1e-5)


def test_wiou_matches_worked_value():
    loss = WIoULoss().eval()
    loss.mean_iou_loss.fill_(0.4)
    beta = IOU_LOSS / 0.4
    expected = beta / (3 * 1.9 ** (beta - 3)) * math.exp(25 / (12**2 + 12**2)) * IOU_LOSS
    assert loss(PREDICTED, TARGET).item() == pytest.approx(expected, rel=1e-5)
    assert loss.mean_iou_loss.item() == pytest.approx(0.4)


def test_wiou_running_mean_ignores_pairs_that_are_not_positive():
    loss = WIoULoss(momentum=0.5)
    compute_box_losses(loss, torch.cat([PREDICTED, TARGET]), TARGET.repeat(2, 1), torch.tensor([True, False]))
    assert loss.mean_iou_loss.item() == pytest.approx((1 + IOU_LOSS) / 2)


def test_nwd_and_gwd_match_worked_values():
    distance_px = math.sqrt(SQUARED_WASSERSTEIN_DISTANCE)
    assert NWDLoss()(PREDICTED, TARGET).item() == pytest.approx(1 - math.exp(-distance_px / 12.8))
    assert GWDLoss()(PREDICTED, TARGET).item() == pytest.approx(1 - 1 / (2 + distance_px))


def test_wasserstein_distance_matches_matrix_square_roots(random_boxes):
    def compute_covariance_root(box):
        rotation = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
        return rotation @ np.diag(box[2:4] / 2) @ rotation.T

    box_pairs = np.stack([random_boxes(20), random_boxes(20)]).astype(float)
    distances = compute_wasserstein_distance(*torch.from_numpy(box_pairs))
    for first, second, distance in zip(*box_pairs, distances, strict=True):
        root, other_root = compute_covariance_root(first), compute_covariance_root(second)
        trace = np.trace(root @ root + other_root @ other_root - 2 * sqrtm(root @ other_root @ other_root @ root))
        assert distance.item() ** 2 == pytest.approx(np.square(first[:2] - second[:2]).sum() + trace)


@pytest.mark.parametrize("name", BOX_LOSS_CLASSES)
def test_loss_is_unchanged_by_rotating_both_boxes(name):
    angle_rad = torch.tensor([0.7])
    rotated = [
        torch.cat([rotate_vectors(box[:, :2], angle_rad), box[:, 2:4], angle_rad[:, None]], dim=1)
        for box in (PREDICTED, TARGET)
    ]
    torch.testing.assert_close(resolve_box_loss(name)(*rotated), resolve_box_loss(name)(PREDICTED, TARGET))


@pytest.mark.parametrize("name", BOX_LOSS_CLASSES)
def test_gradients_are_finite_for_identical_disjoint_and_padding_boxes(name):
    predicted = torch.tensor([[0.0, 0, 10, 6, 0], [500, 500, 1e-3, 1e-3, 1], [9, 9, 400, 30, 1]], requires_grad=True)
    target = torch.tensor([[0.0, 0, 10, 6, 0], [0, 0, 10, 6, 0], PADDING_BOX])
    resolve_box_loss(name)(predicted, target).sum().backward()
    assert predicted.grad.isfinite().all()


def test_wiou_gradient_of_concentric_boxes_is_a_multiple_of_the_iou_gradient():
    predicted = torch.tensor([[0.0, 0, 8, 10, 0]], requires_grad=True)
    (gradient,) = torch.autograd.grad(WIoULoss().eval()(predicted, TARGET).sum(), predicted)
    iou_loss, _ = axis_aligned_iou_loss(predicted, TARGET)
    (iou_gradient,) = torch.autograd.grad(iou_loss.sum(), predicted)
    gain = iou_loss.item() / (3 * 1.9 ** (iou_loss.item() - 3))
    torch.testing.assert_close(gradient[:, :4], gain * iou_gradient[:, :4])


def test_unknown_name_is_rejected():
    with pytest.raises(InputError, match=r"box=xiou is not one of .*siou"):
        resolve_box_loss("xiou")
