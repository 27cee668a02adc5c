"""Scoring of large scenes by tiles."""

import albumentations
import cv2
import numpy as np
import pytest
from omegaconf import OmegaConf

from shipdet.annotations.samples import Sample
from shipdet.data import tiling
from shipdet.geometry.boxes import Detections
from shipdet.io.images import read_grayscale_image, write_image
from shipdet.training.tiled_prediction import SceneMetric, predict_tiled_scenes


def detect_bright_regions(samples):
    predictions = []
    for sample in samples:
        mask = (read_grayscale_image(sample.image) > 127).astype(np.uint8)
        left, top, width, height, _ = cv2.connectedComponentsWithStats(mask)[2][1:].T
        boxes = np.column_stack([left + width / 2, top + height / 2, width, height, np.zeros(len(left))])
        predictions.append((sample, Detections(boxes, np.zeros(len(boxes), int), np.ones(len(boxes)))))
    return predictions, {}


@pytest.mark.parametrize(("weather", "expected_x"), [([], 200), ([albumentations.HorizontalFlip(p=1)], 600)])
def test_ship_on_a_tile_border_is_detected_once_in_scene_pixels(tmp_path, weather, expected_x):
    pixels = np.zeros((300, 800, 3), np.uint8)
    pixels[100:110, 185:215] = 255
    write_image(tmp_path / "a.png", pixels)
    expected_boxes = np.array([[expected_x, 105, 30, 10, 0]], float)
    scenes = [Sample(name, tmp_path / "a.png", (800, 300), expected_boxes, np.zeros(1, int)) for name in "ab"]
    config = OmegaConf.create({"tile_size": 200, "model": {"oriented": False}, "decode": {"overlap": 0.5}})
    predictions, metrics = predict_tiled_scenes(config, ["ship"], scenes, weather, detect_bright_regions)
    assert [detections.boxes.tolist() for _, detections in predictions] == [expected_boxes.tolist()] * 2
    assert metrics["mAP50_95"] == pytest.approx(1)


def test_validation_tiles_are_scored_as_whole_scenes(tmp_path, monkeypatch):
    monkeypatch.setattr(tiling, "user_cache_path", lambda _: tmp_path / "cache")
    pixels = np.zeros((300, 800, 3), np.uint8)
    pixels[120:130, 160:190] = 255  # in several tiles
    pixels[20:30, 740:770] = 255  # a false positive in a tile without labels
    write_image(tmp_path / "a.png", pixels)
    boxes = np.array([[175, 125, 30, 10, 0], [40, 280, 30, 10, 0], [500, 280, 30, 10, 0]], float)
    tiles = tiling.create_validation_tiles([Sample("a", tmp_path / "a.png", (800, 300), boxes, np.zeros(3, int))], 200)
    metric = SceneMetric(["ship"], oriented=False, has_oriented_labels=False, iou_threshold=0.5)
    for _ in range(2):
        for sample, detections in detect_bright_regions(tiles)[0]:
            metric.update(detections, sample)
        metrics = metric.compute()
        assert float(metrics["precision"]) == pytest.approx(1 / 2)
        assert float(metrics["recall"]) == pytest.approx(1 / 3)
        metric.reset()
        assert not metric.tile_predictions
