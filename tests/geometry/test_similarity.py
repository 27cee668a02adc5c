import numpy as np
import shapely
from shapely import affinity

from shipdet.geometry.boxes import to_corners
from shipdet.geometry.similarity import Similarity2D


def test_batched_box_transform_matches_shapely_and_inverts(rng):
    boxes = rng.uniform(1, 9, (20, 5))
    transform = Similarity2D(rng.uniform(0.2, 5, 20), rng.uniform(-7, 7, 20), rng.normal(0, 50, (20, 2)))
    transformed_boxes = transform.transform_boxes(boxes)
    for index, corners in enumerate(to_corners(boxes)):
        points = affinity.scale(shapely.MultiPoint(corners), *[transform.scale[index]] * 2, origin=(0, 0))
        points = affinity.rotate(points, transform.angle_rad[index], origin=(0, 0), use_radians=True)
        expected = shapely.get_coordinates(points) + transform.translation[index]
        np.testing.assert_allclose(to_corners(transformed_boxes)[index], expected)
    np.testing.assert_allclose(transform.invert().transform_boxes(transformed_boxes), boxes)
