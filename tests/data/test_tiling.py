"""Tiles of large scenes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from shipdet.annotations.samples import Sample
from shipdet.data import tiling
from shipdet.geometry.boxes import Detections, to_xyxy
from shipdet.io.images import read_image


def create_scene(size, boxes, path=Path("scene.png")):
    return Sample(path.name, path, size, np.array(boxes, float), np.zeros(len(boxes), int))


@pytest.mark.parametrize(("side_px", "length_px", "expected"), [(4096, 48, 640), (4096, 400, None), (1920, 20, None)])
def test_only_large_scenes_with_small_ships_are_tiled(side_px, length_px, expected):
    scene = create_scene((side_px, side_px), [[500, 500, length_px, 10, 0]])
    assert tiling.select_tile_size([scene], 320) == expected


@pytest.mark.parametrize("seed", range(30))
def test_merged_tile_labels_give_each_vessel_once(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(300, 3000, 2).tolist())
    length_px = np.exp(rng.uniform(np.log(10), np.log(min(size))))
    box = [*rng.uniform(0, size), length_px, length_px / 5, rng.uniform(-1.5, 1.5)]
    scene = create_scene(size, [box])
    tiles = [(tile, tiling.crop_sample(scene, tile, Path())) for tile in tiling.compute_tiles(size, 400)]
    detections = [Detections(sample.boxes, sample.classes, np.ones(len(sample.boxes))) for _, sample in tiles]
    np.testing.assert_allclose(tiling.merge_tile_detections(size, tiles, detections, 0.5).boxes, [box], atol=1e-6)


def test_training_tile_labels_match_their_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(tiling, "user_cache_path", lambda _: tmp_path / "cache")
    pixels = np.zeros((333, 801, 3), np.uint8)
    pixels[100:110, 180:220] = 255
    pixels[200:240, 400:700] = 255
    Image.fromarray(pixels).save(tmp_path / "scene.png")
    scene = create_scene((801, 333), [[200, 105, 40, 10, 0], [550, 220, 300, 40, 0]], tmp_path / "scene.png")
    samples = tiling.create_training_tiles([scene], 200)
    assert sum(len(sample.boxes) for sample in samples) >= 2
    assert any(len(sample.ignored_boxes) for sample in samples)
    for sample in samples:
        image = read_image(sample.image)
        assert image.shape[1::-1] == sample.size
        for left, top, right, bottom in to_xyxy(sample.boxes).round().astype(int):
            assert image[top:bottom, left:right].mean() > 180
        for left, top, right, bottom in to_xyxy(np.vstack([sample.boxes, sample.ignored_boxes])).round().astype(int):
            image[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = 0
        assert not image.any()
