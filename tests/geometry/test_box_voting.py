import numpy as np
import pytest

from shipdet.geometry.boxes import Detections, canonicalize_boxes
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.geometry.nms import apply_nms


def apply_voting(boxes, scores):
    candidates = Detections(np.array(boxes, float), np.zeros(len(boxes), int), np.array(scores))
    return apply_nms(candidates, 0.5, len(boxes), box_voting=True)


def test_votes_are_weighted_by_squared_scores():
    result = apply_voting([[55, 50, 110, 20, 0], [50, 50, 100, 20, 0], [50, 90, 100, 20, 0]], [0.4, 0.8, 0.3])
    np.testing.assert_allclose(result.boxes, [[51, 50, 102, 20, 0], [50, 90, 100, 20, 0]])


def test_angles_are_averaged_across_the_wraparound():
    result = apply_voting([[0, 0, 100, 30, np.pi / 2 - 0.05], [0, 0, 100, 30, 0.05 - np.pi / 2]], [0.5, 0.5])
    assert result.boxes[0, 4] == pytest.approx(np.pi / 2)


def test_square_box_with_swapped_axes_does_not_vote():
    result = apply_voting([[0, 0, 41, 40, 0], [0, 0, 41, 40, 1.5]], [0.6, 0.5])
    np.testing.assert_allclose(result.boxes, [[0, 0, 41, 40, 0]])


def test_voting_across_blocks_matches_a_sequential_reference(rng):
    boxes = canonicalize_boxes(rng.uniform((0, 0, 50, 15, -0.2), (150, 60, 70, 25, 0.2), (400, 5)))
    scores = np.sort(rng.uniform(0.1, 1, 400))[::-1]
    overlaps = compute_iou_matrix(boxes, boxes) > 0.5
    remaining = np.ones(400, bool)
    expected_boxes = []
    while remaining.any():
        members = remaining & overlaps[remaining.argmax()]
        expected_boxes.append(np.average(boxes[members], axis=0, weights=scores[members] ** 2))
        remaining &= ~members
    np.testing.assert_allclose(apply_voting(boxes, scores).boxes, expected_boxes, atol=1e-9)
