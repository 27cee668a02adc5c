import cv2
import numpy as np
import pytest

from shipdet.data.loading.refiner_crops import sample_refiner_examples
from shipdet.geometry.boxes import Detections, canonicalize_boxes, to_corners
from shipdet.geometry.camera import Camera, Lens
from shipdet.geometry.iou import compute_paired_iou
from shipdet.inference.pipeline import refine_batch
from shipdet.inference.postprocessing import Decoder
from shipdet.inference.refinement import (
    CROP_CONTEXT,
    CROP_SIZE,
    apply_corrections,
    compute_corrections,
    extract_box_crops,
)

TARGET_BOX = np.array([[600, 500, 520, 90, 0.7]])


def run_oracle_refiner(crops):
    """Compute refiner outputs from the image moments of each crop's white box, independently of the code under test."""
    outputs = []
    for crop in crops:
        rows, columns = np.mgrid[: CROP_SIZE[1], : CROP_SIZE[0]]
        points = (np.column_stack([columns.ravel(), rows.ravel()]) + 0.5) / CROP_SIZE * CROP_CONTEXT - CROP_CONTEXT / 2
        weights = (crop[..., 0].ravel() - 30.0).clip(0)
        (longitudinal, lateral), covariance = (
            np.average(points, 0, weights),
            np.cov(points.T, aweights=weights, bias=True),
        )
        slope = covariance[0, 1] / covariance[0, 0]
        length, beam = np.sqrt(12 * np.array([covariance[0, 0], covariance[1, 1] - slope * covariance[0, 1]]))
        outputs.append([2 * longitudinal, lateral, np.log(length), np.log(beam), slope / 2, 0.9])
    return np.array(outputs)


def test_computed_corrections_map_boxes_to_targets(random_boxes):
    boxes, targets = canonicalize_boxes(random_boxes(200)), canonicalize_boxes(random_boxes(200))
    np.testing.assert_allclose(
        compute_paired_iou(apply_corrections(boxes, compute_corrections(boxes, targets)), targets), 1, atol=1e-6
    )


@pytest.mark.parametrize("scale", [1, 0.25])
def test_box_is_horizontal_and_centered_in_crop(render_boxes, scale):
    box = TARGET_BOX * (scale, scale, scale, scale, 1)
    outputs = run_oracle_refiner(extract_box_crops(render_boxes(box, (1200, 1000)), box))
    np.testing.assert_allclose(outputs[0, :5], 0, atol=0.015 / scale)


def test_refined_boxes_converge_and_duplicates_are_suppressed(render_boxes):
    initial_boxes = np.array([[620, 500, 450, 100, 0.74], [590, 505, 590, 80, 0.66], [100, 100, 50, 10, 0]])
    detections = Detections(initial_boxes, np.zeros(3, int), np.array([0.64, 0.3, 0.01]))
    image = render_boxes(TARGET_BOX, (1200, 1000))
    (refined,) = refine_batch(Decoder(oriented=True), [image], [detections], run_oracle_refiner)
    assert refined.scores == pytest.approx([0.64**0.75 * 0.9**1.5, 0.01])
    np.testing.assert_allclose(refined.boxes, [TARGET_BOX[0], initial_boxes[2]], rtol=0.02, atol=0.005)


def test_only_unconverged_boxes_get_a_third_pass(render_boxes):
    batch_sizes = []

    def run_refiner(crops):
        batch_sizes.append(len(crops))
        return run_oracle_refiner(crops)

    boxes = np.vstack([TARGET_BOX, TARGET_BOX * (1, 1, 0.45, 1, 1)])  # the second crop shows two thirds of the hull
    detections = Detections(boxes, np.zeros(2, int), np.ones(2))
    refine_batch(
        Decoder(oriented=True), [render_boxes(TARGET_BOX, (1200, 1000))], [detections], run_refiner, stop_early=True
    )
    assert batch_sizes == [2, 2, 1]


@pytest.mark.parametrize("round_crops", [False, True])
def test_rounded_crops_do_not_depend_on_floating_point_noise(rng, round_crops):
    image = rng.integers(0, 256, (1000, 1200, 3), np.uint8)
    crops = []

    def record_crops(batch):
        crops.append(batch)
        return np.zeros((len(batch), 6))

    for boxes in (TARGET_BOX, TARGET_BOX + np.array([1e-3, 1e-3, 1e-3, 1e-3, 1e-5])):
        detections = Detections(boxes, np.zeros(1, int), np.ones(1))
        refine_batch(Decoder(oriented=True), [image], [detections], record_crops, round_crops=round_crops)
    assert np.array_equal(crops[:3], crops[3:]) == round_crops


def test_crops_of_a_batch_come_from_their_own_images(render_boxes):
    target_boxes = [TARGET_BOX, np.zeros((0, 5)), TARGET_BOX * (0.5, 0.6, 0.5, 0.5, -1)]
    images = [render_boxes(boxes, (1200, 1000)) for boxes in target_boxes]
    candidates = [
        Detections(boxes * (1.01, 1, 0.9, 1.1, 1), np.zeros(len(boxes), int), np.ones(len(boxes)))
        for boxes in target_boxes
    ]
    refined = refine_batch(Decoder(oriented=True), images, candidates, run_oracle_refiner)
    for detections, expected_boxes in zip(refined, target_boxes, strict=True):
        np.testing.assert_allclose(detections.boxes, expected_boxes, rtol=0.03)


def test_training_targets_match_crop_contents(render_boxes, rng):
    crops, targets = sample_refiner_examples(
        render_boxes([[1200, 1200, 520, 90, 0.7]], (2400, 2400)),
        TARGET_BOX + np.array([600, 700, 0, 0, 0]),
        80,
        True,
        rng,
    )
    has_high_iou = targets[:, 5] > 0.65
    assert 20 < has_high_iou.sum() < 80
    assert targets[:, 5].min() < 0.15
    np.testing.assert_allclose(run_oracle_refiner(crops[has_high_iou])[:, :5], targets[has_high_iou, :5], atol=0.03)


def test_axis_aligned_box_remains_axis_aligned_after_refinement(render_boxes, rng):
    box = np.array([[600, 500, 120, 300, 0.0]])
    image, detections = (
        render_boxes(box, (1200, 1000)),
        Detections(np.array([[610, 480, 140, 260, 0.0]]), np.zeros(1, int), np.ones(1)),
    )
    (refined,) = refine_batch(Decoder(oriented=False), [image], [detections], run_oracle_refiner)
    np.testing.assert_allclose(refined.boxes, box, rtol=0.02)
    assert not sample_refiner_examples(image, box, 20, False, rng).targets[:, 4].any()


def test_ground_plane_crop_rectifies_camera_tilt(render_boxes):
    camera, box = Camera(Lens((1200, 1000), 900), 100, pitch_deg=-50), np.array([[10, -80, 40, 9, 0.7]])
    image = np.full((1000, 1200, 3), 30, np.uint8)
    cv2.fillConvexPoly(
        image, np.rint((camera.to_image(to_corners(box))[0] - 0.5) * 16).astype(np.int32), (255,) * 3, shift=4
    )
    np.testing.assert_allclose(run_oracle_refiner(extract_box_crops(image, box, camera.to_image))[0, :5], 0, atol=0.04)
