from fractions import Fraction

import cv2
import numpy as np
import pytest

from shipdet.io.video import Frame, open_video_writer
from shipdet.register import storage
from shipdet.register.records import VesselMeasurement
from shipdet.survey.measurement.hull_numbers import HullNumber, TextReading, join_words, vote_hull_number
from shipdet.survey.options import ScaleOptions, SurveyOptions
from shipdet.survey.pipeline.identification import assign_hull_numbers
from shipdet.survey.pipeline.runner import survey_flight


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        ([["KP-2594", "YAMAHA"], ["KP-2594"]], HullNumber("KP-2594", True)),
        ([["浙岱渔03456"], ["浙岱渔 ０３４５６"]], HullNumber("浙岱渔03456", True)),
        ([["KP-2594"], ["KP-2594"], ["KP-2594"], ["KP-2584"]], HullNumber("KP-2594", True)),
        ([["KP-2594"], ["KP-2594"], ["KP-2584"]], HullNumber("KP-2594", False)),
        ([["KP-2594", "KP-2594"], []], HullNumber("KP-2594", False)),
        ([["KP-259"], ["KP-259"], ["KP-259"], ["KP-2594"]], HullNumber("KP-259", False)),
        ([["KP-2594", "KT-566"]] * 3, HullNumber("KP-2594", False)),
        ([["MERCURY 150"]] * 3, HullNumber("MERCURY 150", False)),
        ([["ISLAND QUEEN"]] * 3, HullNumber()),
        ([], HullNumber()),
    ],
)
def test_vote_is_confident_only_for_an_uncontested_registration(views, expected):
    assert vote_hull_number([[TextReading(text, 0.95) for text in view] for view in views]) == expected


def test_low_scores_give_a_suggestion():
    assert vote_hull_number([[TextReading("KP-2594", 0.8)]] * 5) == HullNumber("KP-2594", False)


def test_only_adjacent_words_of_one_line_are_joined():
    words = [TextReading("03456", 0.9), TextReading("浙岱渔", 0.8), TextReading("12", 1), TextReading("34", 1)]
    corners = np.array([(0, 0), (60, 0), (60, 20), (0, 20)]) + np.array([(70, 0), (0, 0), (135, 30), (300, 0)])[:, None]
    assert join_words(words, corners) == [("浙岱渔 03456", 0.8), ("12", 1), ("34", 1)]


def test_number_on_two_vessels_is_a_suggestion_for_both():
    vessels = [VesselMeasurement(id=vessel_id, class_name="boat") for vessel_id in (1, 2, 3)]
    numbers = {1: HullNumber("KP-2594", True), 2: HullNumber("KP 2594", False), 3: HullNumber("KT-566", True)}
    fields = [(item.hull_number_reading, item.suggested_hull_number) for item in assign_hull_numbers(vessels, numbers)]
    assert fields == [("", "KP-2594"), ("", "KP 2594"), ("KT-566", "")]


@pytest.mark.parametrize("is_cached", [True, False])
def test_survey_reads_the_number_inside_the_box(tmp_path, monkeypatch, is_cached):
    if is_cached:
        monkeypatch.setattr("shipdet.survey.sources.frames.VideoSource.read_lazy_frames", None)
    else:
        monkeypatch.setattr("shipdet.survey.measurement.hull_views.MAX_CACHE_BYTES", 0)
    image = np.full((360, 640, 3), (30, 70, 90), np.uint8)
    cv2.rectangle(image, (120, 140), (520, 220), (235, 235, 235), -1)
    cv2.putText(image, "KP 2594", (160, 195), cv2.FONT_HERSHEY_SIMPLEX, 1, (20, 20, 20), 2)
    cv2.putText(image, "KT 5661", (160, 238), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (235, 235, 235), 2)
    with open_video_writer(tmp_path / "flight.mp4", Fraction(2)) as write_frame:
        for frame_index in range(5):
            write_frame(Frame(image, frame_index / 2))
    rows = [f"{frame_index},120,140,520,140,520,220,120,220" for frame_index in range(5)]
    (tmp_path / "boxes.csv").write_text("\n".join(["frame,x1,y1,x2,y2,x3,y3,x4,y4", *rows]))
    options = SurveyOptions(boxes=tmp_path / "boxes.csv", scale=ScaleOptions(gsd=0.03), video=False)
    survey_flight([str(tmp_path / "flight.mp4")], tmp_path / "survey", options)
    (vessel,) = storage.read_metadata(tmp_path / "survey").vessels
    assert vessel.hull_number_reading.replace(" ", "") == "KP2594"
