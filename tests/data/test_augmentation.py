import cv2
import numpy as np
import pytest

from shipdet.config import compose_config, instantiate_config
from shipdet.data.augmentation.pipeline import AnnotatedImage, Augmentation
from shipdet.geometry.boxes import to_corners, wrap_angle

INPUT_SIZE = (320, 256)


def rasterize_boxes(boxes, size):
    """Return the mask (height, width) of the pixels whose centers are inside any of `boxes`."""
    points = np.dstack(np.indices(size[::-1])[::-1]) + 0.5
    mask = np.zeros(size[::-1], bool)
    for corners in to_corners(boxes):
        normalized_coordinates = [(points - corners[0]) @ edge / (edge @ edge) for edge in corners[[1, 3]] - corners[0]]
        mask |= (np.abs(np.array(normalized_coordinates) - 0.5) < 0.5).all(axis=0)
    return mask


def create_hull_scene(angle_rad):
    box = np.array([[150, 110, 110, 26, angle_rad]])
    image = np.zeros((240, 320, 3), np.uint8)
    image[rasterize_boxes(box, (320, 240)), 0] = 255
    return AnnotatedImage(image, box, np.array([0]))


def get_hull_coverage(image):
    return (image[..., 0].astype(float) - image[..., 1]) / 255


@pytest.mark.parametrize("oriented", [True, False])
def test_affine_transform_keeps_boxes_aligned_with_pixels(rng, oriented):
    scene = create_hull_scene(0.4 * oriented)
    augmentation = Augmentation(oriented, flip=True, rotate=True, scale=0.3, shift=0.05)
    for _ in range(30):
        result = augmentation(scene, None, INPUT_SIZE, 0, rng)
        hull_coverage = get_hull_coverage(result.image)
        label_mask = rasterize_boxes(result.boxes, INPUT_SIZE)
        assert ((hull_coverage > 0.5) & label_mask).sum() / ((hull_coverage > 0.5) | label_mask).sum() > 0.95
        moments = cv2.moments(hull_coverage)
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        np.testing.assert_allclose(result.boxes[0, :2], centroid, atol=0.1)
        assert oriented or result.boxes[0, 4] == 0


@pytest.mark.parametrize("oriented", [True, False])
def test_mosaic_boxes_cover_hulls_and_preserve_angles(rng, oriented):
    scene = create_hull_scene(0.4 * oriented)
    box_counts = []
    ious = []
    for _ in range(20):
        result = Augmentation(oriented, mosaic=1, scale=0.5)(scene, lambda: scene, INPUT_SIZE, 0, rng)
        hull_coverage = get_hull_coverage(result.image) > 0.5
        label_mask = rasterize_boxes(result.boxes, INPUT_SIZE)
        ious.append((hull_coverage & label_mask).sum() / (hull_coverage | label_mask).sum())
        box_counts.append(len(result.boxes))
        long_boxes = result.boxes[result.boxes[:, 2] > 45]
        np.testing.assert_allclose(wrap_angle(long_boxes[:, 4] - 0.4 * oriented), 0, atol=1e-9)
    assert min(ious) > 0.85
    assert np.mean(box_counts) > 3.5


def test_mosaic_is_disabled_after_mosaic_until(rng):
    scene = create_hull_scene(0.4)
    assert len(Augmentation(True, mosaic=1)(scene, lambda: scene, INPUT_SIZE, 0.9, rng).boxes) == 1


def test_disabled_augmentation_equals_letterbox(rng):
    scene = create_hull_scene(0.4)
    result = instantiate_config(compose_config("model=yolo_lfvm", "augment=none").augment)(
        scene, None, INPUT_SIZE, 0, rng
    )
    np.testing.assert_array_equal(result.image[8:-8], scene.image)
    np.testing.assert_allclose(result.boxes, [[150, 118, 110, 26, 0.4]])


def test_box_safe_transforms_change_pixels_and_preserve_boxes(rng):
    scene = create_hull_scene(0.4)._replace(image=rng.integers(60, 200, (240, 320, 3), np.uint8))
    transforms = instantiate_config(compose_config("augment=box_safe").augment).color
    assert len(transforms) == 5
    for transform in transforms:
        transform.p = 1
        results = [
            Augmentation(True, color=[transform])(scene, None, (320, 240), 0, np.random.default_rng(seed))
            for seed in (1, 1, 2)
        ]
        np.testing.assert_allclose(results[0].boxes, scene.boxes)
        assert (results[0].image == results[1].image).all()
        assert (results[0].image != results[2].image).any()


@pytest.mark.parametrize("group", ["box_safe", "mosaic", "geometry", "standard"])
def test_augmentation_accepts_image_without_boxes(rng, group):
    scene = AnnotatedImage(np.zeros((240, 320, 3), np.uint8), np.zeros((0, 5)), np.zeros(0, int))
    result = instantiate_config(compose_config(f"augment={group}").augment)(scene, lambda: scene, INPUT_SIZE, 0, rng)
    assert (result.image.shape, result.boxes.shape) == ((256, 320, 3), (0, 5))


@pytest.mark.parametrize(("oriented", "shape"), [(True, (192, 192, 3)), (False, (160, 320, 3))])
def test_most_crops_contain_a_correctly_labeled_vessel(rng, oriented, shape):
    image = np.zeros((256, 320, 3), np.uint8)
    image[30:50, 240:300] = 255
    scene = AnnotatedImage(image, np.array([[270.0, 40, 60, 20, 0]]), np.array([0]))
    augmentation = Augmentation(oriented, flip=True, rotate=oriented, scale=0.3, crop=0.6)
    crops = [augmentation(scene, lambda: scene, (320, 256), 0, rng) for _ in range(100)]
    assert {crop.image.shape for crop in crops} == {shape}
    center_values = [crop.image[int(y), int(x), 0] for crop in crops for x, y in crop.boxes[:, :2]]
    assert 60 < len(center_values) < 100
    assert min(center_values) == 255
