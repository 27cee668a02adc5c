"""Tests of the survey's metric scale and calibration."""

import json
import re
import shutil
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import shapely

from shipdet.io.video import Video, open_video_writer
from shipdet.survey.calibration.profiles import CameraProfile


def compute_length_ratio(directory, reference_directory):
    return np.median(pd.read_csv(directory / "vessels.csv").length_m) / np.median(
        pd.read_csv(reference_directory / "vessels.csv").length_m
    )


@pytest.fixture
def video_without_telemetry(flight, tmp_path):
    """Copy of the flight's video, without its SRT file."""
    return shutil.copy(flight / "flight.MP4", tmp_path)


def test_sizes_are_in_pixels_without_scale(shipdet, flight, video_without_telemetry, tmp_path):
    output = shipdet(
        "survey", video_without_telemetry, "--out", tmp_path / "out", "--boxes", flight / "boxes.csv", "--no-video"
    )
    assert all(flag in output for flag in ("--altitude", "--focal-px", "--gsd"))
    vessels = pd.read_csv(tmp_path / "out/vessels.csv")
    assert vessels.length_px.min() > 30
    assert vessels[["length_m", "latitude", "length_class"]].isna().all(axis=None)


def test_pitch_is_estimated_from_frames(shipdet, video_without_telemetry, exact, surveyed, tmp_path):
    output = shipdet(
        "survey", video_without_telemetry, "--out", tmp_path / "out", *exact, "--altitude", 100, "--no-video"
    )
    assert float(re.search(r"estimated from the images as (\S+)°", output)[1]) == pytest.approx(-65, abs=1.5)
    assert compute_length_ratio(tmp_path / "out", surveyed) == pytest.approx(1, abs=0.03)


def test_stationary_camera_yields_no_pitch_or_metric_sizes(shipdet, flight, exact, tmp_path):
    first_frame = next(iter(Video(flight / "flight.MP4")))
    with open_video_writer(tmp_path / "hover.mp4", Fraction(8)) as write_frame:
        for frame in range(24):
            write_frame(first_frame._replace(time_s=frame / 8))
    output = shipdet(
        "survey", tmp_path / "hover.mp4", "--out", tmp_path / "out", *exact, "--altitude", 100, "--no-video"
    )
    assert "For meters, add --pitch" in output
    assert pd.read_csv(tmp_path / "out/vessels.csv").length_m.isna().all()


@pytest.mark.parametrize(
    ("flags", "ratio"),
    [
        ("--gsd 0.1815", 1),  # 98.7 m over 600 px, along a ray at 65°
        ("--known-length 18.15 --known-pixels 100", 1),
        ("--takeoff-height 10", 108.7 / 98.7),
        ("--wave-factor 1.02", 1.02),
        ("--motion orb", 1),
        ("--without motion", 1),
    ],
)
def test_scale_and_motion_flags_give_expected_length_ratio(shipdet, flight, exact, surveyed, tmp_path, flags, ratio):
    shipdet("survey", flight / "flight.MP4", "--out", tmp_path, *exact, "--no-video", *flags.split())
    max_lengths_m = (pd.read_csv(directory / "vessels.csv").length_m.max() for directory in (tmp_path, surveyed))
    assert next(max_lengths_m) / next(max_lengths_m) == pytest.approx(ratio, abs=0.01)


def test_known_vessel_and_class_factor_rescale_sizes(shipdet, flight, exact, surveyed, tmp_path):
    baseline = pd.read_csv(surveyed / "vessels.csv")
    reference_flags = ["--known-vessel", 2, "--known-length", 2 * baseline.length_m[1], "--class-factor", "TUG=1.1"]
    shipdet("survey", flight / "flight.MP4", "--out", tmp_path, *exact, "--no-video", *reference_flags)
    ratios = pd.read_csv(tmp_path / "vessels.csv").beam_m / baseline.beam_m
    np.testing.assert_allclose(ratios, np.where(baseline["class"] == "tug", 2.2, 2), rtol=0.01)
    for feature in json.loads((tmp_path / "vessels.geojson").read_text())["features"]:
        position = shapely.Point(feature["properties"]["longitude"], feature["properties"]["latitude"])
        assert shapely.geometry.shape(feature["geometry"]).contains(position)


def compute_mean_margin(directory):
    return pd.read_csv(directory / "vessels.csv").eval("length_high_m / length_m - 1").mean()


def test_parallax_replaces_unspecified_heights(shipdet, flight, exact, surveyed, tmp_path):
    assert "parallax" in shipdet("survey", flight / "flight.MP4", "--out", tmp_path, *exact[:4], "--no-video")
    assert compute_length_ratio(tmp_path, surveyed) == pytest.approx(1, abs=0.005)
    assert 0.015 < compute_mean_margin(surveyed) < compute_mean_margin(tmp_path) < 0.03


def test_calibration_recovers_focal_length(shipdet, flight, exact, surveyed, tmp_path):
    lengths_m = pd.read_csv(surveyed / "vessels.csv").length_m
    flags = [*exact[:2], *exact[4:]]
    reference_flags = ["--vessel", 1, "--length", lengths_m[0], "--vessel", 4, "--length", lengths_m[3]]
    shipdet(
        "calibrate", flight / "flight.MP4", *flags, "--focal-px", 550, *reference_flags, "--out", tmp_path / "lens.json"
    )
    assert json.loads((tmp_path / "lens.json").read_text())["focal"] == pytest.approx(0.75, rel=0.01)
    output = shipdet(
        "survey", flight / "flight.MP4", *flags, "--camera", tmp_path / "lens.json", "--out", tmp_path, "--no-video"
    )
    assert "is calibrated, on 2 known lengths" in output
    assert compute_length_ratio(tmp_path, surveyed) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("wrong", "error_percent", "ratio"), [("lens", 8, 1), ("height", 25, 0.745)])
def test_scale_error_is_reported_and_preserves_ids_and_positions(
    moored_pairs, shipdet, flight, exact, surveyed, tmp_path, wrong, error_percent, ratio
):
    """An uncertain lens is corrected. Sizes from a given height and lens are kept, with wider intervals."""
    CameraProfile(name="a guess", focal=650 / 800, focal_std=0.06).save(tmp_path / "lens.json")
    flags = {"lens": [*exact[:2], *exact[4:], "--camera", tmp_path / "lens.json"], "height": [*exact, "--altitude", 75]}
    output = shipdet("survey", flight / "flight.MP4", "--out", tmp_path, *flags[wrong], "--no-video")
    vessels, true_vessels, distances_m = moored_pairs(tmp_path)
    assert list(true_vessels.id) == list(moored_pairs(surveyed)[1].id)
    assert distances_m.max() < 2.5
    assert int(re.search(r"about (\d+)% too small", output)[1]) == pytest.approx(error_percent, abs=2)
    assert np.median(vessels.length_m.values / true_vessels.length_m.values) == pytest.approx(ratio, abs=0.01)
    assert (true_vessels.length_m.values < vessels.length_high_m).all()
