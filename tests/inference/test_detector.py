import numpy as np
import pandas as pd
import pytest

from shipdet import InputError
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.inference.tiling import compute_window_levels
from shipdet.io.images import read_image, write_image


def compute_windows(size, finest_side_px):
    return [window for level in compute_window_levels(size, finest_side_px) for window in level]


def test_image_near_source_size_has_one_window():
    assert compute_windows((500, 300), 400) == [((0, 0, 500, 300), 500)]


def test_finest_windows_fully_contain_every_small_box(rng):
    for size in rng.integers(600, 6000, (30, 2)).tolist():
        window_xyxy, sides_px = map(np.array, zip(*compute_windows(tuple(size), 400), strict=True))
        assert (window_xyxy[:, :2] >= 0).all()
        assert (window_xyxy[:, 2:] <= size).all()
        finest_xyxy = window_xyxy[sides_px == 400]
        areas = (finest_xyxy[:, 2:] - finest_xyxy[:, :2]).prod(axis=1)
        assert areas.max() <= 801**2
        assert areas.sum() < 1.31 * np.prod(size)
        corners = rng.uniform(0, np.array(size) - 99, (200, 1, 2))
        assert ((finest_xyxy[:, :2] <= corners) & (corners + 99 <= finest_xyxy[:, 2:])).all(axis=2).any(axis=1).all()


def test_window_count_scales_linearly_with_area():
    assert len(compute_windows((12_650, 9490), 800)) < 11 * len(compute_windows((4000, 3000), 800))


@pytest.mark.parametrize("seed", range(5))
def test_tiling_detects_small_and_large_vessels_exactly_once(make_detector, render_boxes, seed):
    rng = np.random.default_rng(seed)
    centers = np.mgrid[100:2900:200, 700:1900:200].reshape(2, -1).T + rng.uniform(-30, 30, (84, 2))
    lengths = rng.uniform(30, 130, 84)
    boxes = np.column_stack([centers, lengths, lengths / 3, rng.uniform(-1.5, 1.5, 84)])
    boxes = np.vstack([boxes, [1500, 300, 2800, 300, 0.05]])
    image = render_boxes(boxes, (3000, 2000))
    detections = make_detector()(image)
    assert len(detections.boxes) == len(boxes)
    assert compute_iou_matrix(boxes, detections.boxes).max(axis=1).min() > 0.6
    assert (np.diff(detections.scores) <= 0).all()
    assert len(make_detector(tile=False)(image).boxes) < len(boxes) / 2


def test_vessel_truncated_by_image_border_is_detected(make_detector, render_boxes):
    detections = make_detector()(render_boxes([[10, 500, 80, 20, 0]], (2000, 1000)))
    np.testing.assert_allclose(detections.boxes[:, :4], [[25, 500, 50, 20]], atol=4)


def test_nms_is_class_agnostic_except_at_low_confidence(make_detector, render_boxes):
    image = render_boxes([[200, 100, 120, 30, 0.4]], (400, 300))
    assert make_detector()(image).classes.tolist() == [0]
    assert make_detector(confidence=0.001)(image).classes.tolist() == [0, 1]
    assert make_detector(confidence=0.95)(image).boxes.shape == (0, 5)


@pytest.mark.parametrize("size", [(1, 1), (5000, 1), (3, 2000), (2000, 2000)])
def test_empty_image_of_any_size_has_no_detections(make_detector, render_boxes, size):
    assert make_detector()(render_boxes([], size)).boxes.shape == (0, 5)


@pytest.mark.parametrize("image", [np.zeros((9, 9, 3)), np.zeros((9, 9), np.uint8), np.zeros((0, 9, 3), np.uint8)])
def test_invalid_image_array_is_rejected(make_detector, image):
    with pytest.raises(InputError, match="8-bit RGB"):
        make_detector()(image)


@pytest.mark.parametrize("confidence", [25, -0.1, float("nan")])
def test_confidence_outside_unit_interval_is_rejected(make_detector, confidence):
    with pytest.raises(InputError, match="from 0 to 1"):
        make_detector(confidence=confidence)


def test_list_gives_the_results_of_single_calls(make_detector, render_boxes, tmp_path):
    sizes = [(400, 300), (300, 400), (1400, 900), (400, 300)] * 9  # more than one batch
    images = [render_boxes([100 + index, 120, 90, 30, 0.3], size) for index, size in enumerate(sizes)]
    write_image(tmp_path / "first.png", images[0])
    detector = make_detector()
    results = detector([tmp_path / "first.png", *images[1:]])
    assert [len(result.boxes) for result in results] == [1] * len(images)
    for result, image in zip(results, images, strict=True):
        np.testing.assert_array_equal(result.boxes, detector(image).boxes)
    assert detector([]) == []


def test_result_plots_and_exports_itself(make_detector, render_boxes, tmp_path):
    write_image(tmp_path / "photo.png", render_boxes([[100, 80, 120, 30, 0], [250, 200, 60, 20, 0]], (400, 300)))
    result = make_detector()(tmp_path / "photo.png")
    long_vessels = result[result.boxes[:, 2] > 100]
    for name in ("plot.png", "boxes.csv", "labels.txt"):
        long_vessels.save(tmp_path / name)
    changed_rows = np.nonzero(read_image(tmp_path / "plot.png") != read_image(tmp_path / "photo.png"))[0]
    assert changed_rows.max() == pytest.approx(95, abs=3)
    (record,) = pd.read_csv(tmp_path / "boxes.csv").to_dict("records")
    assert record["class"] == "'=渔船"
    assert [record[key] for key in ("cx", "cy", "w", "h")] == pytest.approx([100, 80, 120, 30], abs=2.5)
    corners = np.loadtxt(tmp_path / "labels.txt")[1:9].reshape(4, 2)
    np.testing.assert_allclose(corners.mean(axis=0), [100 / 400, 80 / 300], atol=0.005)
    with pytest.raises(InputError, match="source image"):
        result.save(tmp_path / "photo.png")
