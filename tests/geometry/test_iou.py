import numpy as np
import pytest
import shapely
import torch

from shipdet.geometry.boxes import Detections, to_corners
from shipdet.geometry.iou import compute_iou_matrix, compute_paired_iou
from shipdet.geometry.nms import apply_nms

REFERENCE_BOX = [0, 0, 120, 20, 0]


def compute_shapely_iou(first, second):
    first_polygons, second_polygons = shapely.polygons(to_corners(first))[:, None], shapely.polygons(to_corners(second))
    intersection = shapely.area(shapely.intersection(first_polygons, second_polygons, grid_size=1e-9))
    return intersection / (shapely.area(first_polygons) + shapely.area(second_polygons) - intersection)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (REFERENCE_BOX, REFERENCE_BOX, 1),
        (REFERENCE_BOX, [0, 0, 20, 120, np.pi / 2], 1),
        (REFERENCE_BOX, [0, 0, 132, 20, 0], 0.909),
        (REFERENCE_BOX, [0, 0, 120, 20, np.radians(15)], 0.444),
        (REFERENCE_BOX, [0, 0, 120, 20, np.pi / 2], 400 / 4400),
        (REFERENCE_BOX, [0, 20, 120, 20, 0], 0),
        (REFERENCE_BOX, [0, 0, 0, 0, 0], 0),
        ([0, 0, 10, 10, 0], [0, 0, 10, 10, np.pi / 4], 0.707),
    ],
)
def test_paired_iou_matches_known_values(first, second, expected):
    assert compute_paired_iou(np.array([first], float), np.array([second], float))[0] == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("oriented", [True, False])
def test_iou_matches_shapely_for_random_boxes(random_boxes, oriented):
    first, second = random_boxes(60, oriented=oriented), random_boxes(50, oriented=oriented)
    np.testing.assert_allclose(compute_iou_matrix(first, second), compute_shapely_iou(first, second), atol=1e-6)


def test_iou_matches_shapely_for_coincident_edges_and_corners(rng):
    boxes = np.column_stack([rng.integers(0, 4, (60, 2)), 2 * rng.integers(1, 4, (60, 2)), rng.integers(0, 8, 60)])
    boxes = boxes * [1, 1, 1, 1, np.pi / 4]
    np.testing.assert_allclose(compute_iou_matrix(boxes, boxes), compute_shapely_iou(boxes, boxes), atol=1e-5)


def test_torch_iou_matches_numpy_and_passes_gradcheck(random_boxes):
    first, second = random_boxes(20, spread=10), random_boxes(20, spread=10)
    first_tensor, second_tensor = torch.tensor(first, requires_grad=True), torch.tensor(second)
    np.testing.assert_allclose(
        compute_paired_iou(first_tensor, second_tensor, torch).detach(), compute_paired_iou(first, second)
    )
    assert torch.autograd.gradcheck(
        lambda boxes: compute_paired_iou(boxes, second_tensor, torch), first_tensor, atol=1e-5
    )


def test_iou_and_nms_accept_empty_input(random_boxes):
    assert compute_iou_matrix(random_boxes(0), random_boxes(3)).shape == (0, 3)
    assert len(apply_nms(Detections(random_boxes(0), np.zeros(0, int), np.zeros(0)), 0.5, 10).boxes) == 0


def test_nms_matches_naive_implementation(random_boxes, rng):
    detections = Detections(random_boxes(300), rng.integers(2, size=300), rng.random(300))
    iou, expected = compute_shapely_iou(detections.boxes, detections.boxes), []
    for index in np.argsort(-detections.scores):
        if all(
            iou[index, selected] <= 0.3 or detections.classes[index] != detections.classes[selected]
            for selected in expected
        ):
            expected.append(index)
    assert 50 < len(expected) < 250
    np.testing.assert_array_equal(apply_nms(detections, 0.3, 1000).scores, detections.scores[expected])
    np.testing.assert_array_equal(apply_nms(detections, 0.3, 20).scores, detections.scores[expected[:20]])


def test_suppressed_box_does_not_suppress_others():
    boxes = np.array([[0, y, 100, 20, 0.1] for y in (0, 6, 12)])
    selected = apply_nms(Detections(boxes, np.zeros(3, int), np.array([0.9, 0.8, 0.7])), 0.5, 10)
    assert selected.scores.tolist() == [0.9, 0.7]
