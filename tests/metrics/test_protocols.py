"""The protocols and error types, against values that their reference implementations gave for `make_scenes`."""

from collections import Counter

import numpy as np
import pytest

from shipdet.annotations.samples import Sample
from shipdet.errors import InputError
from shipdet.geometry.boxes import Detections
from shipdet.metrics.error_analysis import ScoredImage, compute_error_costs
from shipdet.metrics.evaluation import evaluate_detections
from shipdet.metrics.protocols import compute_probiou_matrix, get_protocol


@pytest.mark.parametrize(
    ("protocol", "class_count", "difficult_fraction", "expected"),
    [
        ("dota", 2, 0, (0.45807796, 0.09174008)),
        ("voc07", 2, 0, (0.45807796, 0.09174008)),
        ("voc12", 2, 0, (0.44376421, 0.04961650)),
        ("dota", 1, 0.3, (0.42403444, 0.07851240)),
        ("voc12", 1, 0.3, (0.42444596, 0.06883985)),
    ],
)
def test_voc_protocols_agree_with_dota_devkit(make_scenes, protocol, class_count, difficult_fraction, expected):
    """`dotadevkit.evaluate.task1.voc_eval` 1.3.0, at `ovthresh` 0.5 and 0.75, with and without `use_07_metric`."""
    detections, samples = zip(*make_scenes(True, class_count, difficult_fraction), strict=True)
    metrics = evaluate_detections(detections, samples, ["a", "b"][:class_count], True, get_protocol(protocol))
    assert (metrics["mAP50"], metrics["mAP75"]) == pytest.approx(expected, abs=1e-7)


def test_probiou_protocol_agrees_with_ultralytics(make_scenes):
    """`batch_probiou`, `match_predictions` and `ap_per_class` of Ultralytics 8.4.255."""
    metrics = evaluate_detections(*zip(*make_scenes(True), strict=True), ["a", "b"], True, get_protocol("ProbIoU"))
    assert [metrics[name] for name in ("mAP50", "mAP75", "mAP50_95")] == pytest.approx(
        [0.508502, 0.325784, 0.300102], abs=1e-5
    )


def test_probiou_is_symmetric_and_one_only_for_equal_boxes(random_boxes):
    boxes = random_boxes(30)
    overlaps = compute_probiou_matrix(boxes, boxes)
    assert overlaps == pytest.approx(overlaps.T)
    assert np.isclose(overlaps, 1, atol=1e-6).tolist() == np.eye(30, dtype=bool).tolist()


@pytest.mark.parametrize(("protocol", "recall"), [("coco", 1), ("voc12", 0)])
def test_iou_equal_to_the_threshold_matches_only_under_coco(protocol, recall):
    sample = Sample("a.jpg", None, (99, 99), np.array([[50.0, 50, 40, 10, 0]]), np.zeros(1, int))
    detections = Detections(np.array([[50.0, 50, 20, 10, 0]]), np.zeros(1, int), np.ones(1))
    assert evaluate_detections([detections], [sample], ["a"], False, get_protocol(protocol))["recall"] == recall


def test_unknown_protocol_is_refused():
    with pytest.raises(InputError, match="voc07, voc12"):
        get_protocol("voc")


def test_error_types_and_costs_agree_with_tide(make_scenes):
    """`TIDE.get_main_errors` of tidecv 1.0.1."""
    images = [ScoredImage(detections, sample, 2, False) for detections, sample in make_scenes(False)]
    counts = Counter(str(error_type) for image in images for error_type in image.errors[0] if error_type)
    assert counts == {"classification": 25, "localization": 18, "both": 3, "duplicate": 31, "background": 34}
    expected = [0.08116895, 0.05080738, 0.00351719, 0.03677835, 0.04141294, 0.14749550]
    assert list(compute_error_costs(images).values()) == pytest.approx(expected, abs=1e-7)
