import numpy as np
import pytest

from shipdet.analysis.exhibits.image_grids import (
    EMPTY_DETECTIONS,
    IGNORED_COLOR,
    MISSED_COLOR,
    OUTCOME_COLORS,
    PANEL_SIZE_PX,
    draw_outcome_panel,
    draw_sample_panel,
)
from shipdet.analysis.exhibits.prediction_charts import compute_confusion_matrix, compute_precision_curves
from shipdet.annotations.samples import Sample
from shipdet.geometry.boxes import Detections
from shipdet.metrics.error_analysis import ScoredImage
from shipdet.metrics.matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE


def make_scored_image():
    """By descending score: an ignored detection, a true positive, a false positive. One label is missed."""
    labels = np.array([[50, 50, 40, 40, 0], [50, 150, 40, 10, 0]], float)
    regions = np.array([[600, 300, 200, 200, 0]], float)
    sample = Sample(
        "a.jpg", None, (2 * PANEL_SIZE_PX, PANEL_SIZE_PX), labels, np.zeros(2, int), regions, has_angles=False
    )
    boxes = np.array([[600, 300, 40, 10, 0], [50, 50, 48, 9, np.pi / 4], [300, 50, 40, 10, 0]])
    detections = Detections(boxes, np.zeros(3, int), np.array([0.9, 0.8, 0.7]))
    return ScoredImage(detections, sample, 1, oriented=True)


def test_error_counts_exclude_ignored_detections():
    image = make_scored_image()
    assert image.false_positive_count == 1
    assert image.missed_count == 1


def test_charts_exclude_ignored_detections():
    scored_images = [make_scored_image()]
    assert compute_confusion_matrix(scored_images).tolist() == [[1, 1], [1, 0]]
    assert compute_precision_curves(scored_images)[0].tolist() == [1] * 51 + [0] * 50


@pytest.mark.parametrize(
    ("x", "y", "color"),
    [
        (25, 25, OUTCOME_COLORS[TRUE_POSITIVE]),
        (150, 25, OUTCOME_COLORS[FALSE_POSITIVE]),
        (300, 150, OUTCOME_COLORS[IGNORED]),
        (25, 75, MISSED_COLOR),
    ],
)
def test_outcome_panel_colors_each_outcome(x, y, color):
    panel = draw_outcome_panel(make_scored_image(), np.zeros((PANEL_SIZE_PX, 2 * PANEL_SIZE_PX, 3), np.uint8), " ")
    pixels = panel[y - 5 : y + 5, x - 12 : x + 12].reshape(-1, 3)
    brightest = pixels[pixels.sum(axis=1).argmax()]
    assert brightest / brightest.max() == pytest.approx(np.divide(color, max(color)), abs=0.05)


def test_panel_outlines_ignored_regions():
    image = np.zeros((PANEL_SIZE_PX, 2 * PANEL_SIZE_PX, 3), np.uint8)
    panel = draw_sample_panel(make_scored_image().sample, image, EMPTY_DETECTIONS, ["ship"], "a")
    rows, columns = np.nonzero((panel[50:] > np.divide(IGNORED_COLOR, 3)).all(axis=2))
    xyxy = [columns.min(), rows.min() + 50, columns.max(), rows.max() + 50]
    np.testing.assert_allclose(xyxy, [250, 100, 350, 200], atol=1)
