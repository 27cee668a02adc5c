import numpy as np
import pytest
from PIL import ExifTags, Image

from shipdet import InputError
from shipdet.geometry.boxes import Detections
from shipdet.inference.tiling import merge_window_detections

IMAGE_SIZE = (2560, 1440)  # searched at the scales 1/8, 1/4, 1/2 and 1
LARGE_BOX = [600, 400, 400, 100, 0.3]
SMALL_BOX = [1500, 900, 40, 14, 0.2]  # 20 input pixels at scale 1/2
TINY_BOX = [2000, 300, 18, 7, 0]  # detectable only at scale 1


@pytest.fixture
def count_detections(make_detector, render_boxes):
    def run_detector(boxes, **settings):
        detector = make_detector({"source_size": 320, "multiscale": True}, **settings)
        return len(detector(render_boxes(boxes, IMAGE_SIZE)).boxes)

    return run_detector


def test_finest_scale_is_searched_only_after_small_detections(count_detections):
    assert count_detections([LARGE_BOX, TINY_BOX]) == 1
    assert count_detections([LARGE_BOX, SMALL_BOX, TINY_BOX]) == 3


@pytest.mark.parametrize(("gsd_m", "expected_count"), [(0.02, 1), (0.1, 2), (0.3, 3)])
def test_ground_sample_distance_sets_finest_scale(count_detections, gsd_m, expected_count):
    assert count_detections([LARGE_BOX, SMALL_BOX, TINY_BOX], gsd_m=gsd_m) == expected_count


def test_photo_tags_set_finest_scale(make_detector, render_boxes, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 24
    image = Image.fromarray(render_boxes([LARGE_BOX, TINY_BOX], IMAGE_SIZE))
    detector = make_detector({"source_size": 320, "multiscale": True})
    for height_m, expected_count in [(40, 1), (500, 2)]:  # about 0.02 and 0.3 m per pixel
        xmp = f'<x drone-dji:RelativeAltitude="+{height_m}" drone-dji:GimbalPitchDegree="-90"/>'
        image.save(tmp_path / "drone.jpg", exif=exif, xmp=xmp.encode(), quality=95)
        assert len(detector(tmp_path / "drone.jpg").boxes) == expected_count


def merge_scales(coarse_rows, fine_rows):
    """Merge rows of a box and a score, from a full image at scale 1/4 and from its left half at scale 1."""
    tables = [np.array(rows, float).reshape(-1, 6) for rows in (coarse_rows, fine_rows)]
    window_detections = [Detections(table[:, :5], np.zeros(len(table), int), table[:, 5]) for table in tables]
    window_xyxy = np.array([[0, 0, 2000, 1000], [0, 0, 1000, 1000]])
    return merge_window_detections(window_detections, window_xyxy, 0.5, np.array([0.25, 1]))


@pytest.mark.parametrize(
    ("length_px", "coarse_score", "fine_score", "expected_score"),
    [
        (200, None, 0.9, 0.9),  # confident
        (200, None, 0.4, 0.3),  # the mean of 0.4 and the scales' mean, 0.2
        (200, 0.4, 0.4, 0.4),
        (200, 0.2, 0.4, 0.35),
        (40, None, 0.42, 0.41),  # too short for the coarse scale, whose weight is 0.05
    ],
)
def test_score_of_a_window_detection_depends_on_other_scales(length_px, coarse_score, fine_score, expected_score):
    box = [500, 500, length_px, 20, 0.3]
    merged = merge_scales([[*box, coarse_score]] if coarse_score else [], [[*box, fine_score]])
    assert merged.scores == pytest.approx([expected_score])


def test_scale_without_a_window_around_a_vessel_does_not_lower_its_score():
    assert merge_scales([[1000, 500, 400, 60, 0, 0.4]], []).scores == pytest.approx([0.4])


def test_ship_longer_than_a_window_replaces_its_higher_scoring_section():
    hull = [900, 500, 1400, 200, 0]
    merged = merge_scales([[*hull, 0.5]], [[500, 500, 400, 180, 0.05, 0.9]])
    np.testing.assert_array_equal(merged.boxes, [hull])


def test_moored_row_replaces_a_lower_scoring_box_around_it():
    boats = [[x, 500, 180, 50, np.pi / 2, 0.9] for x in range(300, 900, 60)]
    merged = merge_scales([[900, 500, 1400, 200, 0, 0.5]], boats)
    np.testing.assert_array_equal(merged.boxes, np.array(boats)[:, :5])


@pytest.mark.parametrize("gsd_m", [0, -1, float("nan"), float("inf")])
def test_invalid_ground_sample_distance_is_rejected(make_detector, gsd_m):
    with pytest.raises(InputError, match="meters per pixel"):
        make_detector(gsd_m=gsd_m)
