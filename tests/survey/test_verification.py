"""Tests of surveys whose files or telemetry are incomplete, edited or inconsistent with the images."""

import json
import shutil
import signal
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from shipdet import InputError
from shipdet.data.harbours.flight import FlightPlan, write_flight
from shipdet.io.orientation import ORIENTATION_BY_EXIF_VALUE
from shipdet.io.telemetry.recording import Recording
from shipdet.survey.calibration.profiles import infer_camera_profile, load_profile
from shipdet.survey.options import StopReason, SurveyOptions
from shipdet.survey.pipeline.focal_calibration import check_vessel_identity
from shipdet.survey.pipeline.frame_loop import FrameLoop
from shipdet.survey.sources.flight_files import list_flight_files, select_one_lens
from shipdet.survey.sources.frames import open_recorded_flight

FRAME_RATE = 4
GSD_M = 0.4  # at a height of 96 m, with a focal length of 240 px
LENGTH_M = 20
SPEED_M_S = 9.6
VESSEL_EASTINGS_M = (10, 45)
CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def write_boxes(path, rows):
    pd.DataFrame(rows, columns=["frame", *(f"{axis}{n}" for n in "1234" for axis in "xy")]).to_csv(path, index=False)


def write_video(path, width_px=320, speed_m_s=SPEED_M_S, exif_orientation=1, get_zoom=lambda time_s: 1):
    """Write 6 s of nadir video, flown east over two moored vessels, and `boxes.csv` in displayed pixels."""
    ground = cv2.resize(np.random.default_rng(0).integers(30, 200, (30, 80, 3), np.uint8), (480, 180))
    size_px = np.array([width_px, 180])
    orientation = np.array(ORIENTATION_BY_EXIF_VALUE[exif_orientation])
    rows = []
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "ultrafast"}, width=width_px, height=180)
        stream.set_display_matrix([*(orientation[:, 0] << 16), 0, *(orientation[:, 1] << 16), 0, 0, 0, 1 << 30])
        for frame_index in range(6 * FRAME_RATE):
            zoom = get_zoom(frame_index / FRAME_RATE)
            camera_px = np.array([speed_m_s * frame_index / FRAME_RATE / GSD_M, 0])
            matrix = np.column_stack([zoom * np.eye(2), size_px / 2 - zoom * (camera_px + np.array([160, 90]))])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.warpAffine(ground, matrix, size_px.tolist()))))
            for east_m in VESSEL_EASTINGS_M:
                corners_px = zoom * ((CORNER_SIGNS * (2, LENGTH_M / 2) + (east_m, 0)) / GSD_M - camera_px)
                if (np.abs(corners_px) < size_px / 2).all():
                    rows.append(
                        [frame_index, *(corners_px @ orientation.T + np.abs(orientation) @ size_px / 2).ravel()]
                    )
        container.mux(stream.encode())
    write_boxes(path.parent / "boxes.csv", rows)


def write_srt(path, duration_s=6, height_m=96, speed_m_s=SPEED_M_S, yaw_deg=0, has_fix=lambda time_s: True):
    cues = []
    for time_s in np.arange(0, duration_s, 1 / FRAME_RATE):
        latitude, longitude = (43.5, 16.4 + speed_m_s * time_s / 80_870) if has_fix(time_s) else (0, 0)
        cues.append(
            f"00:00:{time_s:06.3f} --> 00:00:{time_s + 1 / FRAME_RATE:06.3f}\n[focal_len: 24.00] "
            f"[latitude: {latitude:.7f}] [longitude: {longitude:.7f}] [rel_alt: {height_m:.1f}] "
            f"[gb_yaw: {yaw_deg:.1f} gb_pitch: -90.0 gb_roll: 0.0]\n\n"
        )
    path.write_text("".join(cues))


@pytest.fixture
def survey_clip(shipdet, tmp_path):
    def run_survey(*flags, video=(), srt=(), status=0):
        """Return the output and the register. `video` and `srt` hold the keyword arguments of the two writers."""
        write_video(tmp_path / "a.mp4", **dict(video))
        write_srt(tmp_path / "a.srt", **dict(srt))
        arguments = ["--boxes", tmp_path / "boxes.csv", "--no-video", "--out", tmp_path / "out", *flags]
        return shipdet("survey", tmp_path, *arguments, status=status), pd.read_csv(tmp_path / "out/vessels.csv")

    return run_survey


def assert_true_vessels(vessels):
    np.testing.assert_allclose(vessels.length_m, [LENGTH_M] * 2, rtol=0.02)
    np.testing.assert_allclose((vessels.longitude - 16.4) * 80_870, VESSEL_EASTINGS_M, atol=2)
    np.testing.assert_allclose(vessels.speed_m_s, 0)


@pytest.mark.parametrize(
    ("video", "srt"),
    [
        ({"exif_orientation": 2}, {}),
        ({"exif_orientation": 6}, {}),
        ({"width_px": 240}, {}),
        ({"width_px": 120}, {}),
        ({}, {"height_m": 72}),
        ({}, {"duration_s": 12}),
        ({}, {"has_fix": lambda time_s: time_s > 1.5}),
        ({}, {"has_fix": lambda time_s: time_s < 4}),
    ],
    ids=["mirrored", "rotated", "4:3 crop", "portrait crop", "cliff", "trimmed end", "late GPS", "lost GPS"],
)
def test_recoverable_input_gives_true_vessels(survey_clip, video, srt):
    assert_true_vessels(survey_clip(video=video, srt=srt)[1])


@pytest.mark.parametrize(
    ("video", "srt", "message"),
    [
        ({}, {"speed_m_s": 0}, "contradict the motion"),
        ({"speed_m_s": 0}, {}, "contradict the motion"),
        ({}, {"yaw_deg": 180}, "contradict the motion"),
        ({}, {"duration_s": 20, "height_m": 60}, "does not confirm"),
        ({"speed_m_s": 0, "width_px": 240}, {"speed_m_s": 0}, "--focal-px"),
    ],
)
def test_unverifiable_scale_gives_no_meters(survey_clip, video, srt, message):
    output, vessels = survey_clip(video=video, srt=srt)
    assert message in output
    assert len(vessels) > 0
    assert vessels.length_m.isna().all()


@pytest.mark.parametrize(
    ("flags", "video", "srt"),
    [
        (["--focal-px", 240, "--takeoff-height", 0], {}, {"height_m": 72}),
        ([], {"get_zoom": lambda time_s: 1 if time_s < 3 else 1.6}, {}),
    ],
    ids=["wrong height", "unreported zoom"],
)
def test_intervals_cover_a_scale_that_disagrees_with_gps(survey_clip, flags, video, srt):
    output, vessels = survey_clip(*flags, video=video, srt=srt)
    assert "GPS track" in output
    assert vessels.length_low_m.max() < LENGTH_M < vessels.length_high_m.min()


def test_reversing_flight_confirms_its_telemetry(tmp_path):
    write_flight(tmp_path / "a", FlightPlan(duration_s=5, width_px=480, frame_rate=4))
    flight = FrameLoop([str(tmp_path / "a")], SurveyOptions(boxes=tmp_path / "a/boxes.csv"))
    flight.process_frames()
    flight.collect_vessels()
    assert flight.calibration.is_metric


def test_empty_srt_is_accepted_if_flags_replace_it(survey_clip):
    output, vessels = survey_clip("--altitude", 96, "--pitch", -90, "--focal-px", 240, srt={"duration_s": 0})
    assert "a.srt contains no subtitle cues" in output
    np.testing.assert_allclose(vessels.length_m, [LENGTH_M] * 2, rtol=0.01)


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.wmv"], ids=["no telemetry", "unreadable", "unsupported"])
def test_unmeasured_file_is_named_in_a_partial_survey(survey_clip, tmp_path, name):
    if name == "b.mp4":
        write_video(tmp_path / name)
    else:
        (tmp_path / name).write_bytes(b"not a video")
    output, vessels = survey_clip(status=1)
    assert name in output
    assert set(vessels.survey) == {"partial"}


def test_sigterm_stops_the_loop_after_the_current_frame(tmp_path):
    write_video(tmp_path / "a.mp4")
    write_srt(tmp_path / "a.srt")
    flight = FrameLoop([str(tmp_path)], SurveyOptions(boxes=tmp_path / "boxes.csv"))
    flight.process_frames(lambda frame: signal.raise_signal(signal.SIGTERM) if frame.frame_index == 8 else None)
    assert flight.stop_reason is StopReason.TERMINATED
    assert flight.elapsed_s == 2


def test_calibration_rejects_an_incomplete_recording(shipdet, tmp_path):
    write_video(tmp_path / "a.mkv")
    write_srt(tmp_path / "a.srt")
    content = (tmp_path / "a.mkv").read_bytes()
    (tmp_path / "a.mkv").write_bytes(content[: len(content) * 3 // 4])
    flags = ["--boxes", tmp_path / "boxes.csv", "--length", 20, "--vessel", 1, "--out", tmp_path / "camera.json"]
    assert "cut short" in shipdet("calibrate", tmp_path / "a.mkv", *flags, status=1)


def test_calibration_rejects_an_id_if_only_another_vessel_matches():
    lengths_m = {1: 24.1, 2: 20.3, 3: 8.0}
    check_vessel_identity(lengths_m, 2, 20, tolerance=0.1, max_error=0.5)
    with pytest.raises(InputError, match=r"match it: 2 \(20.3 m\)"):
        check_vessel_identity(lengths_m, 1, 20, tolerance=0.1, max_error=0.5)


def write_photo(path, exif_orientation=1, latitude=43.5, time="2026:05:01 10:00:00"):
    exif = Image.Exif()
    exif[0x0112] = exif_orientation
    exif.get_ifd(0x8769).update({0xA405: 24, 0x9003: time})
    fields = {"GpsLatitude": latitude, "GpsLongitude": 16.4, "RelativeAltitude": 100}
    fields |= {"GimbalYawDegree": 30, "GimbalPitchDegree": -60, "GimbalRollDegree": 0}
    xmp = " ".join(f'drone-dji:{name}="{value}"' for name, value in fields.items())
    Image.new("RGB", (400, 300)).save(path, exif=exif, xmp=xmp.encode())


def test_exif_orientation_changes_no_size_or_position(shipdet, tmp_path):
    rows = []
    for value in (1, 6, 7):
        orientation = ORIENTATION_BY_EXIF_VALUE[value]
        write_photo(tmp_path / "a.jpg", value)
        corners_px = (CORNER_SIGNS * (30, 8) + (80, -40)) @ np.transpose(orientation) + np.abs(orientation) @ (200, 150)
        write_boxes(tmp_path / "boxes.csv", [[0, *corners_px.ravel()]])
        shipdet("survey", tmp_path / "a.jpg", "--boxes", tmp_path / "boxes.csv", "--out", tmp_path / "out")
        rows += pd.read_csv(tmp_path / "out/vessels.csv")[["length_m", "latitude", "longitude"]].values.tolist()
        shutil.rmtree(tmp_path / "out")
    np.testing.assert_allclose(rows, [rows[0]] * 3, atol=1e-6, rtol=0, equal_nan=False)


@pytest.mark.parametrize("change", [{"latitude": 44.5}, {"time": "2026:05:03 10:00:00"}])
def test_photos_of_different_flights_are_rejected(tmp_path, change):
    write_photo(tmp_path / "a.jpg")
    write_photo(tmp_path / "b.jpg", **change)
    with pytest.raises(InputError, match=r"a\.jpg.*b\.jpg.*different flights"):
        open_recorded_flight([tmp_path])


@pytest.mark.parametrize(
    ("selected", "redundant"),
    [
        ("DJI_0001_W DJI_0002_T", "DJI_0001_S DJI_0001_T DJI_0002_S"),
        ("DJI_20260501100000_0001_V", "DJI_20260501095959_0001_T"),
        ("DJI_20260501100000_0001_W DJI_20260501110000_0001_T", ""),
        ("pier_S pier_W", ""),
    ],
)
def test_one_lens_is_selected_for_each_recording(selected, redundant):
    expected = tuple([Path(f"{stem}.MP4") for stem in stems.split()] for stems in (selected, redundant))
    assert select_one_lens(sorted(expected[0] + expected[1])) == expected


def test_skipped_files_are_named_and_repeated_files_are_read_once(tmp_path):
    (tmp_path / "day2").mkdir()
    for name in ("DJI_1_W.JPG", "DJI_1_W.DNG", "DJI_1_T.JPG", "DJI_2_W.DNG", "day2/a.jpg"):
        (tmp_path / name).touch()
    files = list_flight_files([tmp_path, tmp_path / "DJI_1_W.JPG"])
    assert files.paths == [tmp_path / "DJI_1_W.JPG"]
    assert [note.rpartition(": ")[2] for note in files.notes + files.problems] == [
        "day2.",
        "DJI_1_T.JPG.",
        "DJI_2_W.DNG.",
    ]


@pytest.mark.parametrize(
    ("key", "value"), [("focal", 480), ("focal", 24), ("error", -0.1), ("focal_35mm", -24), ("centre", [320, 180])]
)
def test_invalid_profile_value_is_named(tmp_path, key, value):
    fields = {"format_version": 1, "name": "a", "focal": 0.75, "error": 0.01, "focal_35mm": 24, "centre": [0, 0]}
    (tmp_path / "a.json").write_text(json.dumps(fields | {key: value}))
    with pytest.raises(InputError, match=rf"a\.json: {key}"):
        load_profile(str(tmp_path / "a.json"))


@pytest.mark.parametrize(
    ("aircraft", "expected"), [("M3T", (0.75, 0.04)), (None, (0.75, 0.06)), ("M30T", (0.693, 0.06))]
)
def test_mavic_3t_profile_depends_on_the_stated_aircraft(aircraft, expected):
    recording = Recording(path=Path(), size=(1920, 1080), has_gimbal_angles=True, focal_35mm=24, aircraft=aircraft)
    profile = infer_camera_profile(recording)
    assert (profile.focal, profile.focal_std) == pytest.approx(expected, abs=1e-3)
