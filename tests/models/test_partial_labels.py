import math

import pytest
import torch

from shipdet.config import compose_config, instantiate_config
from shipdet.models.losses.partial_labels import compute_loss_weights, convert_to_label_box_type, erase_ignored_regions
from shipdet.models.structures import Targets

LABEL = torch.tensor([[24.0, 24, 32, 16, 0]])
LEFT_HALF = torch.tensor([[32.0, 48, 64, 96, 0]])  # of a 128×96 image
FIRST_IMAGE = torch.tensor([0])


def create_targets(has_angles=None, ignored_boxes=LEFT_HALF[:0]):
    return Targets(LABEL, FIRST_IMAGE, FIRST_IMAGE, has_angles, ignored_boxes, FIRST_IMAGE[: len(ignored_boxes)])


def build_and_run_network(model):
    torch.manual_seed(0)
    network = instantiate_config(compose_config(f"model={model}").model, classes=1)
    return network, network(torch.randint(256, (2, 96, 128, 3), dtype=torch.uint8))


def test_weights_are_zero_only_in_ignored_regions_of_the_same_image_outside_labels():
    points = torch.tensor([[24.0, 24], [24, 80], [100, 24]])
    assert compute_loss_weights(create_targets(ignored_boxes=LEFT_HALF), points, 2).tolist() == [[1, 0, 1], [1, 1, 1]]
    assert compute_loss_weights(create_targets(), points, 2) is None


@pytest.mark.parametrize(
    ("model", "logits_name"),
    [("keel", "class_logits"), ("yolov8n_obb", "class_logits"), ("yolov7_tiny", "object_logits")],
)
def test_scores_in_an_ignored_region_get_no_gradient(model, logits_name):
    network, predictions = build_and_run_network(model)
    loss = sum(network.loss(predictions, create_targets(ignored_boxes=LEFT_HALF)).values())
    (gradient,) = torch.autograd.grad(loss, getattr(predictions, logits_name))
    gradient = gradient.reshape(2, len(predictions.cell_centers), -1).abs().sum(dim=2)
    x, y = predictions.cell_centers.T
    assert not gradient[0, (x < 64) & (y > 64)].any()
    assert gradient[0, x > 64].all()
    assert gradient[0, ((x - 24).abs() < 16) & ((y - 24).abs() < 8)].all()
    assert gradient[1].all()


def test_prediction_is_converted_to_extent_for_label_without_angle():
    predicted = torch.tensor([[24.0, 24, 40, 10, math.pi / 6]])
    extent = convert_to_label_box_type(predicted, create_targets(torch.tensor([False])), FIRST_IMAGE)
    assert extent[0].tolist() == pytest.approx([24, 24, 20 * 3**0.5 + 5, 20 + 5 * 3**0.5, 0], abs=1e-4)
    assert torch.equal(
        convert_to_label_box_type(predicted, create_targets(torch.tensor([True])), FIRST_IMAGE), predicted
    )


@pytest.mark.parametrize("has_angle", [True, False])
def test_angle_gradient_is_nonzero_only_for_label_with_angle(has_angle):
    network, predictions = build_and_run_network("keel")
    sum(network.loss(predictions, create_targets(torch.tensor([has_angle]))).values()).backward()
    gradient = network.head.predict.bias.grad
    assert gradient[[0, 1, 2, 3, 6]].all()
    assert bool(gradient[4:6].any()) == has_angle


def test_erase_ignored_regions_fills_only_unlabeled_ignored_pixels():
    erased = erase_ignored_regions(torch.zeros(2, 96, 128, 3), create_targets(ignored_boxes=LEFT_HALF), 114)
    expected = torch.zeros(2, 96, 128, 3)
    expected[0, :, :64] = 114
    expected[0, 16:32, 8:40] = 0
    assert torch.equal(erased, expected)
