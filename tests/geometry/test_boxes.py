import numpy as np
import pytest
import shapely

from shipdet.geometry.boxes import canonicalize_boxes, convert_box_type, fit_min_area_box, to_corners, to_xyxy
from shipdet.geometry.transforms import clip_axis_aligned_boxes, clip_oriented_boxes, transform_boxes


def to_polygons(boxes):
    return shapely.polygons(to_corners(boxes))


def test_positive_angle_is_clockwise_on_screen():
    corners = to_corners(np.array([[10, 20, 8, 2, np.pi / 2]]))[0]
    np.testing.assert_allclose(corners, [[11, 16], [11, 24], [9, 24], [9, 16]])


def test_equivalent_boxes_have_same_canonical_form(random_boxes):
    boxes = random_boxes(200)
    expected = canonicalize_boxes(boxes)
    assert (expected[:, 2] >= expected[:, 3]).all()
    assert ((-np.pi / 2 <= expected[:, 4]) & (expected[:, 4] < np.pi / 2)).all()
    assert (
        shapely.area(shapely.symmetric_difference(to_polygons(boxes), to_polygons(expected), grid_size=1e-6)).max()
        < 1e-3
    )
    for quarter_turns in range(-3, 4):
        equivalent_boxes = boxes[:, [0, 1, 3, 2, 4] if quarter_turns % 2 else slice(None)] + [
            0,
            0,
            0,
            0,
            quarter_turns * np.pi / 2,
        ]
        np.testing.assert_allclose(canonicalize_boxes(equivalent_boxes), expected, atol=1e-9)


def test_min_area_box_is_invariant_to_corner_order(random_boxes):
    boxes = canonicalize_boxes(random_boxes(100, spread=8000))
    for index, (box, corners) in enumerate(zip(boxes, to_corners(boxes), strict=True)):
        outline = np.roll(corners, index, axis=0)[:: 1 if index % 3 else -1]
        np.testing.assert_allclose(fit_min_area_box(outline), box, atol=1e-3)


def test_xyxy_matches_shapely_bounds(random_boxes):
    boxes = random_boxes(100)
    np.testing.assert_allclose(to_xyxy(boxes), shapely.bounds(to_polygons(boxes)), atol=1e-9)
    assert not convert_box_type(boxes, oriented=False)[:, 4].any()


@pytest.mark.parametrize("mirror", [1, -1])
def test_box_transform_matches_corner_transform(random_boxes, mirror):
    boxes = random_boxes(50)
    linear_part = 1.7 * np.array([[np.cos(1), -np.sin(1)], [np.sin(1), np.cos(1)]]) * [mirror, 1]
    expected = shapely.polygons(to_corners(boxes) @ linear_part.T + [5, -9])
    transformed = to_polygons(transform_boxes(boxes, np.column_stack([linear_part, [5, -9]])))
    assert shapely.hausdorff_distance(transformed, expected).max() < 1e-9


def test_oriented_clipping_preserves_angle_and_beam(random_boxes):
    boxes, window = canonicalize_boxes(random_boxes(300)), (20, 30, 70, 90)
    clipped = clip_oriented_boxes(boxes, window)
    corners = to_corners(boxes)
    long_axes = shapely.linestrings(
        np.stack([corners[:, [0, 3]].mean(axis=1), corners[:, [1, 2]].mean(axis=1)], axis=1)
    )
    visible = shapely.intersection(long_axes, shapely.box(*window))
    np.testing.assert_array_equal(clipped[:, 3:], boxes[:, 3:])
    np.testing.assert_allclose(clipped[:, 2], shapely.length(visible), atol=1e-6)
    is_visible = clipped[:, 2] > 0
    np.testing.assert_allclose(
        clipped[is_visible, :2], shapely.get_coordinates(shapely.centroid(visible[is_visible])), atol=1e-6
    )


def test_axis_aligned_clipping_returns_intersection_with_window():
    boxes = np.array([[0, 10, 20, 10, 0], [200, 10, 20, 10, 0]], float)
    np.testing.assert_allclose(
        clip_axis_aligned_boxes(boxes, (0, 0, 100, 100))[:, :4], [[5, 10, 10, 10], [100, 10, 0, 10]]
    )
