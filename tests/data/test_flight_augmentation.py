import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

from shipdet import InputError
from shipdet.config import compose_config, instantiate_config
from shipdet.data.augmentation.flight import FlightAugmentation, create_tilt_homography, warp_scene
from shipdet.data.augmentation.hull_pasting import HullPaster
from shipdet.data.augmentation.lighting import Dusk, SunGlint
from shipdet.data.augmentation.pipeline import AnnotatedImage, Augmentation, apply_photometric_transforms
from shipdet.geometry.boxes import canonicalize_boxes, to_corners
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.geometry.transforms import clip_regions, project_boxes, transform_boxes

INPUT_SIZE = (320, 320)


def rasterize_boxes(boxes, size, margin_px=0):
    polygons = shapely.buffer(shapely.polygons(to_corners(boxes)), margin_px)
    y, x = np.indices(size[::-1]) + 0.5
    return shapely.contains_xy(shapely.union_all(polygons), x, y)


def create_scene(source=""):
    """Return a scene with a red elliptical hull and a blue ignored region."""
    image = np.zeros((300, 400, 3), np.uint8)
    cv2.ellipse(image, ((150, 110), (110, 30), np.degrees(0.4)), (255, 0, 0), -1)
    image[200:260, 240:340, 2] = 255
    boxes = np.array([[150.5, 110.5, 110, 30, 0.4]])
    return AnnotatedImage(image, boxes, np.array([0]), np.array([[290.0, 230, 100, 60, 0]]), source=source)


def test_similarity_projection_equals_affine_transform(rng):
    boxes = np.column_stack([rng.uniform(0, 99, (50, 2)), rng.uniform(5, 60, (50, 2)), rng.uniform(-1.5, 1.5, 50)])
    similarity = np.array([[-1.2, -0.5, 7], [-0.5, 1.2, -3], [0, 0, 1]])
    np.testing.assert_allclose(project_boxes(boxes, similarity), transform_boxes(boxes, similarity[:2]), atol=1e-6)


def test_tilt_of_60_degrees_halves_distances_along_view_direction():
    projected = project_boxes(np.array([[0, 0, 40, 10, np.pi / 2]]), create_tilt_homography(np.pi / 3, 1e9))
    np.testing.assert_allclose(projected, [[0, 0, 20, 10, np.pi / 2]], atol=1e-5)


def test_clipped_regions_cover_the_intersection_with_the_image():
    regions = np.array([[0.0, 10, 40, 10, 0], [-50, 10, 40, 10, 0.3]])
    np.testing.assert_allclose(clip_regions(regions, (100, 100)), [[10, 10, 20, 10, 0]], atol=1e-4)


@pytest.mark.parametrize(
    "augmentation",
    [FlightAugmentation(True, tilt_probability=0.7), Augmentation(True, mosaic=0.5, flip=True, rotate=True, scale=0.3)],
)
def test_ignored_regions_stay_aligned_with_pixels(rng, augmentation):
    ignored_pixel_count = 0
    for _ in range(15):
        result = augmentation(create_scene(), create_scene, INPUT_SIZE, 0, rng)
        is_blue = result.image[..., 2] > 200
        assert not (is_blue & ~rasterize_boxes(result.ignored_boxes, is_blue.shape[::-1], 1.5)).any()
        ignored_pixel_count += is_blue.sum()
    assert ignored_pixel_count > 10_000


def test_hull_pixels_are_labeled_or_ignored_and_boxes_are_tight(rng):
    label_area_px = hull_area_px = 0
    for _ in range(20):
        result = FlightAugmentation(True, tilt_probability=0.7)(create_scene(), create_scene, INPUT_SIZE, 0, rng)
        is_hull = result.image[..., 0] > 127
        size = is_hull.shape[::-1]
        covered = rasterize_boxes(np.vstack([result.boxes, result.ignored_boxes]), size, 2)
        assert (is_hull & ~covered).sum() <= 0.06 * is_hull.sum()  # the corner that an oblique cut leaves
        labeled = rasterize_boxes(result.boxes, size)
        label_area_px += labeled.sum()
        hull_area_px += (labeled & is_hull).sum()
    assert hull_area_px / label_area_px == pytest.approx(np.pi / 4, abs=0.06)


def test_vessel_below_min_length_is_ignored():
    result = warp_scene(create_scene(), np.diag([0.05, 0.05, 1]), 0.05, (64, 64))
    assert len(result.boxes) == 0
    np.testing.assert_allclose(result.ignored_boxes[-1], [7.525, 5.525, 5.5, 1.5, 0.4], atol=1e-6)


@pytest.mark.parametrize(
    ("length_px", "expected_length_px"),
    [(400, 80), (100, 32), (20, 20)],  # the image fits the input; it is reduced less; it is never enlarged
)
def test_large_image_is_sampled_at_a_scale_that_resolves_its_vessels(rng, length_px, expected_length_px):
    boxes = np.array([[800, 800, length_px, length_px / 4, 0.0]])
    scene = AnnotatedImage(np.zeros((1600, 1600, 3), np.uint8), boxes, np.array([0]), np.zeros((0, 5)))
    augmentation = FlightAugmentation(True, crop=1, grid_probabilities=[1], scale_range=[1, 1], tilt_probability=0)
    lengths_px = np.concatenate([augmentation(scene, None, INPUT_SIZE, 0, rng).boxes[:, 2] for _ in range(10)])
    assert lengths_px.max() == pytest.approx(expected_length_px)


def test_oblique_sources_are_not_rotated(rng):
    augmentation = FlightAugmentation(True, oblique_sources=["shore"])
    results = [
        augmentation(create_scene("shore"), lambda: create_scene("shore"), INPUT_SIZE, 0, rng) for _ in range(20)
    ]
    angles = np.concatenate([result.boxes[result.boxes[:, 2] > 2 * result.boxes[:, 3], 4] for result in results])
    assert len(angles) > 10
    assert np.abs(np.abs(angles) - 0.4).max() <= np.radians(7)


def test_pasted_hull_boxes_match_pasted_pixels(rng, tmp_path):
    Image.new("RGBA", (90, 30), (0, 255, 0, 255)).save(tmp_path / "hull.png")
    paster = HullPaster(str(tmp_path), probability=1)
    scene = create_scene()
    row_sizes = []
    for _ in range(15):
        result = paster(scene, rng)
        pasted = result.boxes[1:]
        is_green = result.image[..., 1] > 60
        assert not (is_green & ~rasterize_boxes(pasted, (400, 300), 1.5)).any()
        assert is_green[rasterize_boxes(pasted, (400, 300), -1.5)].all()
        assert np.triu(compute_iou_matrix(result.boxes, result.boxes), 1).max() < 0.12
        np.testing.assert_allclose(pasted, canonicalize_boxes(pasted), atol=1e-9)
        row_sizes.append(len(pasted))
    assert max(row_sizes) >= 5
    assert not scene.image[..., 1].any()


def test_empty_cutout_directory_raises_input_error(rng, tmp_path):
    with pytest.raises(InputError, match="contains no PNG file"):
        HullPaster(str(tmp_path))(create_scene(), rng)


def test_glint_only_brightens_and_dusk_darkens(rng):
    image = np.full((96, 128, 3), 100, np.uint8)
    glint = apply_photometric_transforms(image, [SunGlint(p=1)], rng)
    assert glint.min() >= 100
    assert 0 < (glint > 220).mean() < 0.2
    assert apply_photometric_transforms(image, [Dusk(p=1)], rng).mean() < 100


def test_flight_config_builds_and_rejects_axis_aligned_models(rng):
    augmentation = instantiate_config(compose_config("augment=flight", "model.oriented=true").augment)
    assert augmentation(create_scene(), create_scene, INPUT_SIZE, 0, rng).image.shape == (256, 256, 3)
    with pytest.raises(InputError, match="requires oriented boxes"):
        instantiate_config(compose_config("augment=flight", "model.oriented=false").augment)
