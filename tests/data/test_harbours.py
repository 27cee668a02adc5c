import numpy as np
import pandas as pd
import pytest

from shipdet.annotations.reader import read_dataset
from shipdet.data.harbours import overhead, shore
from shipdet.data.harbours.dataset import write_synthetic_dataset
from shipdet.data.harbours.rasterizer import Canvas
from shipdet.geometry.iou import compute_iou_matrix


@pytest.mark.parametrize("draw", [overhead.render_overhead_scene, shore.render_shore_scene])
def test_scene_is_deterministic_given_seed(draw):
    first, repeated, different = (draw(np.random.default_rng(seed)).image for seed in (1, 1, 2))
    assert (first == repeated).all() and (first != different).any()


@pytest.mark.parametrize("from_above", [True, False])
def test_box_sizes_match_sizes_csv(tmp_path, from_above):
    write_synthetic_dataset(tmp_path / "set", from_above, count=20, seed=0)
    collection, sizes = read_dataset(tmp_path / "set"), pd.read_csv(tmp_path / "set/sizes.csv")
    boxes = np.concatenate([sample.boxes for sample in collection.samples])
    np.testing.assert_allclose(boxes[:, 2] * sizes.metres_per_pixel, sizes.length_m, rtol=1e-4)
    if from_above:
        np.testing.assert_allclose(boxes[:, 3] * sizes.metres_per_pixel, sizes.beam_m, rtol=1e-4)
    assert set(sizes["class"]) == set(collection.class_names)


def test_rendered_hull_spans_its_box(rng):
    canvas, box = Canvas((200, 100), rng), np.array([100, 50, 120, 30, 0])
    canvas.fill_polygon(overhead.box_to_image_coordinates(overhead.create_hull_outline(0.3), box), (255, 255, 255))
    rows, columns = np.nonzero(canvas.pixels[..., 0])
    np.testing.assert_allclose(np.array([np.ptp(columns), np.ptp(rows)]) / 2, [120, 30], atol=0.51)


def test_vessels_are_adjacent_without_overlap(synthetic_dataset):
    has_neighbor = []
    for sample in read_dataset(synthetic_dataset).samples:
        off_diagonal = ~np.eye(len(sample.boxes), dtype=bool)
        assert (compute_iou_matrix(sample.boxes, sample.boxes) * off_diagonal < 1e-3).all()
        widened = sample.boxes + np.array([0, 0, 0, 12, 0])
        has_neighbor += list((compute_iou_matrix(widened, sample.boxes) * off_diagonal > 0).any(axis=1))
    assert np.mean(has_neighbor) > 0.5
