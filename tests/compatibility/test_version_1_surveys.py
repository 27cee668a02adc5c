"""Version 1 surveys and camera profiles."""

import json
import math
import re
from pathlib import Path

import av
import pandas as pd
import pytest

from shipdet.errors import InputError
from shipdet.register.storage import read_register


def read_features(survey_directory):
    return json.loads((survey_directory / "vessels.geojson").read_bytes())["features"]


def find_embedded_images(survey_directory):
    page = (survey_directory / "report.html").read_text(encoding="utf-8")
    return re.findall(r"data:image/jpeg;base64,[\w+/=]+", page)


def count_video_frames(path):
    with av.open(path) as container:
        return sum(1 for _ in container.decode(video=0))


@pytest.mark.parametrize("name", ["survey", "edited_survey"])
def test_report_reproduces_the_stored_outlines_and_images(fixture_directory, run_cli, name):
    directory = fixture_directory / name
    register = pd.read_csv(directory / "vessels.csv")
    expected_features = read_features(directory)
    expected_images = find_embedded_images(directory)
    assert len(expected_images) == len(register) > 2
    if name == "edited_survey":  # version 1 left these as they were before the length was corrected
        derived = {"length_low_m": None, "length_high_m": None, "length_class": "under 12 m", "near_class_limit": ""}
        expected_features[0]["properties"] |= derived
        register.loc[0, list(derived)] = [value or math.nan for value in derived.values()]
    (directory / "vessels.geojson").unlink()
    (directory / "report.html").unlink()

    run_cli("report", directory, "--no-video")

    assert find_embedded_images(directory) == expected_images
    pd.testing.assert_frame_equal(pd.read_csv(directory / "vessels.csv")[register.columns], register)
    for actual, expected in zip(read_features(directory), expected_features, strict=True):
        assert actual["geometry"] == expected["geometry"]
        assert actual["properties"].items() >= expected["properties"].items()


def test_report_keeps_the_corrections(fixture_directory, run_cli):
    run_cli("report", "edited_survey")
    vessels = {feature["properties"]["id"]: feature["properties"] for feature in read_features(Path("edited_survey"))}
    assert vessels[1]["length_m"] == 10
    assert vessels[2]["class"] == "pilot boat"
    assert 3 not in vessels


def test_migration_recovers_the_measurements_and_logs_the_edits(fixture_directory, run_cli):
    for _ in range(2):
        run_cli("report", "edited_survey", "--no-video")
    register = read_register(Path("edited_survey"))
    original = read_register(Path("survey"))
    assert not original.corrections
    assert register.records[0].measured_length_m == pytest.approx(original.records[0].length_m, abs=0.011)
    assert [(entry.action, entry.vessel_id, entry.values) for entry in register.corrections] == [
        ("reject", 3, {}),
        ("edit", 1, {"length_m": 10}),
        ("edit", 2, {"class_name": "pilot boat"}),
    ]


def test_migration_rejects_renumbered_rows(fixture_directory):
    rows = pd.read_csv("survey/vessels.csv")[1:]
    rows.assign(id=rows.id - 1).to_csv("survey/vessels.csv", index=False)
    with pytest.raises(InputError, match="those of id 2"):
        read_register(Path("survey"))


def test_report_redraws_the_video(fixture_directory, run_cli):
    video_path = fixture_directory / "survey/annotated.mp4"
    expected_count = count_video_frames(video_path)
    video_path.write_bytes(b"")
    run_cli("report", "survey")
    assert count_video_frames(video_path) == expected_count


def test_compare_reproduces_the_reference_table(fixture_directory, run_cli):
    run_cli("compare", "survey/vessels.csv", "flight/truth.csv", "--out", "comparison.csv")
    expected = pd.read_csv("reference/comparison.csv")
    pd.testing.assert_frame_equal(pd.read_csv("comparison.csv")[expected.columns], expected)


def test_camera_profile_reproduces_the_stored_sizes(fixture_directory, run_cli):
    """The profile's focal length is 5% from the default, so a survey that ignored it would fail.

    GPS is removed, because the flight's own scale would partly correct the profile, which is deliberately wrong.
    """
    subtitle_path = Path("flight/flight.SRT")
    subtitle_path.write_text(re.sub(r"\[(latitude|longitude): [^]]*\]", "", subtitle_path.read_text()))
    arguments = ["flight/flight.MP4", "--boxes", "flight/boxes.csv", "--takeoff-height", 0, "--deck-height", 1.5]
    run_cli("survey", *arguments, "--camera", "camera.json", "--no-video", "--out", "repeated")
    columns = ["id", "class", "length_m", "beam_m", "length_low_m", "length_high_m", "focal_px"]
    actual, expected = (pd.read_csv(f"{name}/vessels.csv")[columns] for name in ("repeated", "survey"))
    pd.testing.assert_frame_equal(actual, expected, rtol=0.01)
