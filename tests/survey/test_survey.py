"""End-to-end tests of `shipdet survey` on a synthetic flight."""

import errno
import json
import re
import shutil
import signal
import subprocess
import sys

import av
import numpy as np
import pandas as pd
import pytest
import shapely

from shipdet.io.video import Video
from shipdet.register.storage import read_metadata
from shipdet.survey.outputs.tracks_csv import TrackBoxSpool


def test_register_lists_each_vessel_once_with_correct_size_and_position(moored_pairs, surveyed, truth):
    vessels, true_vessels, distances_m = moored_pairs(surveyed)
    assert true_vessels.id.is_unique
    assert set(truth.query("speed_m_s == 0 and seconds_in_view >= 1.5").id) <= set(true_vessels.id)
    assert vessels.tracks.str.contains(" ").any(), "no vessel was met again"
    assert distances_m.max() < 1.5
    assert list(vessels["class"]) == list(true_vessels["class"])
    np.testing.assert_allclose(vessels[["length_m", "beam_m"]], true_vessels[["length_m", "beam_m"]], rtol=0.008)
    assert (vessels.length_low_m.values < true_vessels.length_m.values).all()
    assert (true_vessels.length_m.values < vessels.length_high_m).all()
    spans_class_limit = [
        any(low < limit < high for limit in (12, 24)) for low, high in vessels[["length_low_m", "length_high_m"]].values
    ]
    assert list(vessels.near_class_limit == "yes") == spans_class_limit


def test_moving_vessels_have_speed_and_course(surveyed, truth):
    measured, true_vessels = (
        table.query("speed_m_s > 0").sort_values("course_deg")
        for table in (pd.read_csv(surveyed / "vessels.csv"), truth)
    )
    np.testing.assert_allclose(measured.speed_m_s, true_vessels.speed_m_s, atol=0.2)
    np.testing.assert_allclose(measured.course_deg, true_vessels.course_deg, atol=4)
    assert (
        pd.read_csv(surveyed / "vessels.csv").query("speed_m_s == 0").course_deg.isna().all()
    )  # a stationary box's heading is ambiguous


def test_geojson_polygons_are_counterclockwise_and_centered(surveyed):
    for feature in json.loads((surveyed / "vessels.geojson").read_text())["features"]:
        polygon, row = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert polygon.exterior.is_ccw
        assert polygon.centroid.coords[0] == pytest.approx((row["longitude"], row["latitude"]), abs=1e-06)
        assert polygon.area * 111_013 * 86_750 == pytest.approx(row["length_m"] * row["beam_m"], rel=0.01)


def test_tracks_match_ground_truth_in_every_frame(surveyed, flight):
    tracks, boxes = pd.read_csv(surveyed / "tracks.csv"), pd.read_csv(flight / "boxes.csv")
    assert set(tracks.frame) == set(range(128))
    assert not tracks.duplicated(["frame", "id"]).any()
    for table in (tracks, boxes):
        table["center"] = table.filter(regex=r"x\d").mean(axis=1) + 1j * table.filter(regex=r"y\d").mean(axis=1)
    pairs = tracks.merge(boxes, on="frame").query("frame % 2 == 1")
    matched_pairs = pairs[(pairs.center_x - pairs.center_y).abs() < 4]
    assert len(matched_pairs) > 0.85 * len(boxes) / 2
    assert matched_pairs.groupby("id_y").id_x.nunique().max() == 1


def test_stored_observations_match_ground_truth_boxes(surveyed, flight):
    boxes = pd.read_csv(flight / "boxes.csv")
    for vessel in read_metadata(surveyed).vessels:
        assert vessel.observations
        for observation in vessel.observations:
            assert observation.source == "flight.MP4"
            assert observation.time_s == pytest.approx(observation.frame_index / 8)
            corners = boxes[boxes.frame == observation.frame_index].filter(regex=r"[xy]\d").values.reshape(-1, 4, 2)
            assert np.abs(corners.mean(axis=1) - np.mean(observation.corners, axis=0)).max(axis=1).min() < 1


def test_annotated_video_uses_published_colors(surveyed):
    frames = list(Video(surveyed / "annotated.mp4"))
    assert len(frames) == 128
    for color in ((255, 221, 0), (0, 230, 118), (255, 61, 61)):
        assert (np.abs(frames[64].image.astype(int) - color).max(axis=2) < 60).sum() > 30


def test_pretrained_survey_does_not_import_pytorch(moored_pairs, flight, truth, tmp_path):
    arguments = ["survey", flight / "flight.MP4", "--out", tmp_path, "--no-video"]
    process = subprocess.run([sys.executable, "-X", "importtime", "-m", "shipdet.cli", *arguments], capture_output=True)
    assert process.returncode == 0
    assert b"not calibrated" in process.stdout
    assert not re.search(rb"\| +(torch|hydra|pandas|onnx)\b(?!r)", process.stderr)
    vessels, true_vessels, distances_m = moored_pairs(tmp_path)
    assert (distances_m < 2).sum() > 0.6 * len(truth)
    assert np.median(np.abs(vessels.length_m.values / true_vessels.length_m.values - 1)) < 0.06


def test_thumbnails_spilled_to_disk_are_unchanged(shipdet, flight, exact, surveyed, tmp_path, monkeypatch):
    monkeypatch.setattr("shipdet.survey.measurement.blob_store.MAX_MEMORY_BYTES", 10_000)
    shipdet("survey", flight / "flight.MP4", "--out", tmp_path, *exact, "--no-video")
    thumbnails = sorted((surveyed / "vessel-pictures").iterdir())
    assert len({path.read_bytes() for path in thumbnails}) == len(thumbnails) > 5
    assert all(path.read_bytes() == (tmp_path / "vessel-pictures" / path.name).read_bytes() for path in thumbnails)


def assert_partial_survey(directory, surveyed):
    vessels = pd.read_csv(directory / "vessels.csv")
    assert 3 < len(vessels) < len(pd.read_csv(surveyed / "vessels.csv"))
    assert set(vessels.survey) == {"partial"}
    assert "This survey is partial" in (directory / "report.html").read_text()


@pytest.mark.parametrize(("fault", "status"), [("Ctrl-C", 130), ("full disk", 1)])
def test_interrupted_survey_writes_partial_results(
    shipdet, flight, exact, surveyed, tmp_path, monkeypatch, fault, status
):
    original_add = TrackBoxSpool.append_boxes

    def add_with_fault(self, sampled_frame, *boxes):
        if sampled_frame.frame_index == 24 and fault == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)
        elif sampled_frame.frame_index == 24:
            raise OSError(errno.ENOSPC, "No space left on device")
        original_add(self, sampled_frame, *boxes)

    monkeypatch.setattr(TrackBoxSpool, "append_boxes", add_with_fault)
    shipdet("survey", flight / "flight.MP4", "--out", tmp_path, *exact, status=status)
    assert_partial_survey(tmp_path, surveyed)
    assert pd.read_csv(tmp_path / "tracks.csv").frame.max() >= 20


def test_truncated_video_yields_partial_survey(shipdet, flight, exact, surveyed, tmp_path):
    with (
        av.open(flight / "flight.MP4") as source,
        av.open(tmp_path / "cut.mp4", "w", options={"movflags": "faststart"}) as destination,
    ):
        stream = destination.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            destination.mux(packet)
    content = (tmp_path / "cut.mp4").read_bytes()
    (tmp_path / "cut.mp4").write_bytes(content[: len(content) // 4])
    shutil.copy(flight / "flight.SRT", tmp_path / "cut.SRT")
    assert "cut.mp4" in shipdet("survey", tmp_path / "cut.mp4", "--out", tmp_path / "out", *exact, status=1)
    assert_partial_survey(tmp_path / "out", surveyed)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pitch 60", "--pitch is 60"),
        ("--gsd nan", "--gsd is nan"),
        ("--known-length 12", "--known-pixels"),
        ("--camera nope", "mavic3t-video"),
        ("--model shore", "axis-aligned boxes"),
        ("--class-factor tug=1.1", "the classes are"),
    ],
)
def test_invalid_flag_is_reported_without_output(shipdet, flight, tmp_path, flags, message):
    assert message in shipdet("survey", flight / "flight.MP4", "--out", tmp_path / "out", *flags.split(), status=1)
    assert not (tmp_path / "out").exists()


def test_existing_survey_is_not_overwritten(shipdet, flight, surveyed):
    assert "there already" in shipdet("survey", flight / "flight.MP4", "--out", surveyed, status=1)
