"""Surveys of oblique views, of clips without telemetry, and of flights without vessels."""

import base64
import json
import re
import shutil
from fractions import Fraction

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from shipdet.io.video import Frame, open_video_writer
from shipdet.survey.sources.detections import CORNER_COLUMNS, select_input_sides

WIDTH_PX, HEIGHT_PX, FOCAL_PX, FRAME_RATE = 640, 360, 480, 4
ORIGIN_DEG, METERS_PER_DEGREE = np.array([39.0, 121.7]), np.array([111_015.0, 86_626.0])
CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
SCALE_FLAGS = ["--focal-px", FOCAL_PX, "--takeoff-height", 0, "--deck-height", 0]


def create_texture(seed, size_px, low, high):
    cells = np.random.default_rng(seed).integers(low, high, (size_px[1] // 4, size_px[0] // 4, 3), np.uint8)
    return cv2.resize(cells, size_px, interpolation=cv2.INTER_CUBIC)


def create_water_image(seed):
    return create_texture(seed, (WIDTH_PX, HEIGHT_PX), 40, 80)


def create_corners(center, length, beam):
    return np.asarray(center) + CORNER_SIGNS * (length / 2, beam / 2)


def draw_vessel(image, corners, seed=0):
    source_corners = create_corners((24, 8), 48, 16).astype(np.float32)
    homography = cv2.getPerspectiveTransform(source_corners, corners.astype(np.float32))
    sprite = create_texture(seed, (48, 16), 130, 256)
    cv2.warpPerspective(sprite, homography, (WIDTH_PX, HEIGHT_PX), image, borderMode=cv2.BORDER_TRANSPARENT)


def project_points(points_m, north_m, height_m, yaw_deg, pitch_deg):
    """Project (north, east) points on the water with a pinhole camera that is independent of `shipdet.geometry`."""
    offsets_m = np.column_stack([points_m - (north_m, 0), np.full(len(points_m), height_m)])
    rays = Rotation.from_euler("ZY", [yaw_deg, pitch_deg], degrees=True).inv().apply(offsets_m)
    depths = np.where(rays[:, :1] > 0, rays[:, :1], np.nan)
    return FOCAL_PX * rays[:, 1:] / depths + (WIDTH_PX / 2, HEIGHT_PX / 2)


def write_clip(directory, images, detections):
    """`detections` holds (frame index, corners, score)."""
    with open_video_writer(directory / "clip.mp4", Fraction(FRAME_RATE)) as add_frame:
        for index, image in enumerate(images):
            add_frame(Frame(image, index / FRAME_RATE))
    rows = [[index, *corners.ravel(), score] for index, corners, score in detections]
    pd.DataFrame(rows, columns=["frame", *CORNER_COLUMNS, "confidence"]).to_csv(directory / "boxes.csv", index=False)


def write_telemetry(directory, poses):
    cues = []
    for index, (north_m, height_m, yaw_deg, pitch_deg) in enumerate(poses):
        timestamps = (f"00:00:{frame / FRAME_RATE:06.3f}".replace(".", ",") for frame in (index, index + 1))
        latitude_deg, longitude_deg = ORIGIN_DEG + (north_m, 0) / METERS_PER_DEGREE
        cues.append(
            f"{index + 1}\n{' --> '.join(timestamps)}\n[latitude: {latitude_deg:.7f}] [longitude: {longitude_deg:.7f}] "
            f"[rel_alt: {height_m:.2f}] [gb_yaw: {yaw_deg:.1f} gb_pitch: {pitch_deg:.1f} gb_roll: 0.0]\n\n"
        )
    (directory / "clip.SRT").write_text("".join(cues))


def write_moored_flight(directory, poses, vessels, undetected_indices=()):
    """`poses` holds the arguments of `project_points`, and `vessels` (north, east, length) in meters."""
    images = []
    detections = []
    for index, pose in enumerate(poses):
        image = np.full((HEIGHT_PX, WIDTH_PX, 3), 60, np.uint8)
        image[: max(round(HEIGHT_PX / 2 + FOCAL_PX * np.tan(np.radians(pose[3]))), 0)] = 200
        for seed, (north_m, east_m, length_m) in enumerate(vessels):
            corners = project_points(create_corners((east_m, north_m), length_m, length_m / 3)[:, ::-1], *pose)
            if ((corners > 0) & (corners < (WIDTH_PX, HEIGHT_PX))).all():
                draw_vessel(image, corners, seed)
                if index not in undetected_indices:
                    detections.append((index, corners, 0.9))
        images.append(image)
    write_clip(directory, images, detections)
    write_telemetry(directory, poses)


@pytest.fixture(scope="module")
def run_survey(shipdet):
    def run(directory, *flags):
        output_directory = directory / "survey"
        shipdet("survey", directory / "clip.mp4", "--boxes", directory / "boxes.csv", "--out", output_directory, *flags)
        return pd.read_csv(output_directory / "vessels.csv")

    return run


@pytest.fixture(scope="module")
def horizon_directory(run_survey, tmp_path_factory):
    """A survey from 40 m with the horizon in view, of vessels 34°, 22° and 4° below it."""
    directory = tmp_path_factory.mktemp("horizon")
    poses = [(index / 4, 40, 0, -18) for index in range(12)]
    write_moored_flight(directory, poses, [(60, -10, 9), (100, 20, 12), (600, -100, 60)])
    run_survey(directory, *SCALE_FLAGS)
    return directory / "survey"


def test_vessels_are_counted_to_the_horizon_and_measured_only_in_steep_views(horizon_directory):
    vessels = pd.read_csv(horizon_directory / "vessels.csv")
    assert vessels.no_size_reason.fillna("").tolist() == ["", "view too oblique", "view too oblique"]
    assert vessels.length_m[0] == pytest.approx(9, rel=0.02)
    assert vessels.loc[1:, ["length_m", "beam_m", "length_class", "speed_m_s"]].isna().all(axis=None)
    positions_m = (vessels[["latitude", "longitude"]].values - ORIGIN_DEG) * METERS_PER_DEGREE
    np.testing.assert_allclose(positions_m, [[60, -10], [100, 20], [np.nan, np.nan]], atol=1)
    assert pd.read_csv(horizon_directory / "tracks.csv").groupby("id").size().tolist() == [12, 12, 12]


def test_report_and_geojson_include_unmeasured_vessels(shipdet, horizon_directory, tmp_path):
    directory = shutil.copytree(horizon_directory, tmp_path / "survey")
    shipdet("report", directory)
    report_html = (directory / "report.html").read_text()
    assert report_html == (horizon_directory / "report.html").read_text()
    assert report_html.count("No size: view too oblique") == 2
    assert 'id="unmeasured">2<' in report_html
    assert 'id="searched-frames"' not in report_html
    features = json.loads((directory / "vessels.geojson").read_text())["features"]
    assert [feature["geometry"] and feature["geometry"]["type"] for feature in features] == ["Polygon", "Point", None]


def test_compare_matches_by_position_despite_unmeasured_rows(shipdet, horizon_directory, tmp_path):
    licenses = pd.DataFrame(ORIGIN_DEG + [[100, 20], [60, -10]] / METERS_PER_DEGREE, columns=["latitude", "longitude"])
    licenses.assign(id=[1, 2], length_m=[12, 9]).to_csv(tmp_path / "licenses.csv", index=False)
    output = shipdet(
        "compare", horizon_directory / "vessels.csv", tmp_path / "licenses.csv", "--out", tmp_path / "c.csv"
    )
    rows = pd.read_csv(tmp_path / "c.csv").fillna({"reference_id": 0, "flag": ""})
    assert rows[["reference_id", "flag"]].values.tolist() == [[2, ""], [1, "unmeasured"], [0, "unmeasured"]]
    assert "Unmeasured: 2." in output


def test_calibrate_rejects_an_unmeasured_vessel(shipdet, horizon_directory, tmp_path):
    directory = horizon_directory.parent
    flags = ["--boxes", directory / "boxes.csv", *SCALE_FLAGS, "--vessel", 2, "--length", 12]
    output = shipdet("calibrate", directory / "clip.mp4", *flags, "--out", tmp_path / "camera.json", status=1)
    assert "view too oblique" in output


@pytest.mark.parametrize("undetected_indices", [(), range(10, 36)])
def test_distant_vessel_that_is_approached_is_listed_once_with_its_size(run_survey, tmp_path, undetected_indices):
    poses = [(3 * index, 40, 0, -30) for index in range(48)]
    write_moored_flight(tmp_path, poses, [(175, 5, 12)], undetected_indices)
    (vessel,) = run_survey(tmp_path, *SCALE_FLAGS, "--no-video").itertuples()
    assert vessel.length_m == pytest.approx(12, rel=0.02)
    assert vessel.first_seen_s == 0
    assert vessel.speed_m_s == 0


def test_distant_vessels_are_listed_once_after_full_camera_rotation(run_survey, tmp_path):
    poses = [(0, 40, 7.5 * index - 30, 0) for index in range(58)]
    write_moored_flight(tmp_path, poses, [(300, 0, 30), (300, 60, 30)])
    vessels = run_survey(tmp_path, *SCALE_FLAGS, "--no-video")
    assert len(vessels) == 2
    assert (vessels.last_seen_s - vessels.first_seen_s).min() > 12


def test_frames_below_the_minimum_height_are_searched(run_survey, tmp_path):
    write_moored_flight(tmp_path, [(0, 2.5, 0, -10)] * 8, [(15, 0, 6)])
    assert run_survey(tmp_path, *SCALE_FLAGS, "--no-video").no_size_reason.tolist() == ["camera too low"]


@pytest.mark.parametrize("flags", [[], ["--pitch", -90]])
@pytest.mark.parametrize("is_water_rigid", [True, False])
def test_followed_vessel_without_telemetry_is_listed_once(run_survey, tmp_path, is_water_rigid, flags):
    """The water passes at 4 vessel lengths per second. Detections have gaps and two false positives in the wake."""
    images = []
    detections = []
    for index in range(48):
        image = np.roll(create_water_image(0), -40 * index, axis=1) if is_water_rigid else create_water_image(index)
        center_px = 320 + 120 * np.sin(index / 9), 180 + 50 * np.cos(index / 7)
        corners = create_corners(center_px, 40, 14)
        draw_vessel(image, corners)
        images.append(image)
        if index % 5 and not 20 <= index < 28:
            detections.append((index, corners, 0.8))
        if index in (11, 33):
            detections.append((index, corners - (90, 0), 0.6))
    write_clip(tmp_path, images, detections)
    (vessel,) = run_survey(tmp_path, "--no-video", *flags).itertuples()
    assert vessel.last_seen_s - vessel.first_seen_s > 11
    assert vessel.length_px == pytest.approx(40, abs=1)
    assert vessel.no_size_reason == ("scale unknown" if flags else "camera pitch unknown")


def test_similar_vessels_that_cross_the_frame_sequentially_are_listed_separately(run_survey, tmp_path):
    images = [create_water_image(index) for index in range(48)]
    detections = [(index, create_corners((40 + 35 * (index % 16), 200), 50, 16), 0.8) for index in range(48)]
    for index, corners, _ in detections:
        draw_vessel(images[index], corners)
    write_clip(tmp_path, images, detections)
    assert run_survey(tmp_path, "--no-video").first_seen_s.tolist() == [0, 4, 8]


@pytest.mark.parametrize(
    ("flags", "has_part", "expected_reason"),
    [(["--pitch", -90, "--gsd", 0.1], False, "not wholly in view"), ([], True, "camera pitch unknown")],
)
def test_truncated_ship_is_listed_once(run_survey, tmp_path, flags, has_part, expected_reason):
    ship_corners = create_corners((440, 180), 400, 100)
    image = create_water_image(0)
    draw_vessel(image, ship_corners)
    detections = [(index, ship_corners, 0.8) for index in range(8)]
    if has_part:
        detections += [(index, create_corners((320, 180), 120, 80), 0.6) for index in range(8)]
    write_clip(tmp_path, [image] * 8, detections)
    vessels = run_survey(tmp_path, *flags, "--no-video")
    assert vessels.no_size_reason.tolist() == [expected_reason]


@pytest.mark.parametrize("is_moving", [False, True])
def test_speed_uses_optical_flow_and_ignores_box_drift(run_survey, tmp_path, is_moving):
    """In both cases the boxes advance at 2 m/s. They cover either a row of moored vessels or one moving vessel."""
    images = []
    detections = []
    for index in range(24):
        corners = create_corners((200 + 2.5 * index, 180), 48, 16)
        image = create_water_image(0)
        for vessel_corners in [corners] if is_moving else [create_corners((x, 180), 48, 16) for x in (200, 250)]:
            draw_vessel(image, vessel_corners)
        images.append(image)
        detections.append((index, corners, 0.8))
    write_clip(tmp_path, images, detections)
    vessels = run_survey(tmp_path, "--pitch", -90, "--gsd", 0.2, "--no-video")
    assert vessels.speed_m_s.max() == pytest.approx(2 * is_moving, abs=0.05)


@pytest.mark.parametrize("turn_rate_rad_s", [0, 0.6])
def test_fast_vessel_speed_is_measured_on_straight_and_circular_paths(run_survey, tmp_path, turn_rate_rad_s):
    """An 8 m vessel at 10 m/s, at 0.2 m per pixel."""
    images = [create_water_image(0) for _ in range(42)]
    detections = []
    center_px = complex(320 if turn_rate_rad_s else 50, 80)
    for index, image in enumerate(images):
        direction = np.exp(1j * turn_rate_rad_s * index / FRAME_RATE)
        center_px += direction * 50 / FRAME_RATE
        points = center_px + direction * (create_corners((0, 0), 40, 14) @ (1, 1j))
        corners = np.column_stack([points.real, points.imag])
        draw_vessel(image, corners)
        detections.append((index, corners, 0.8))
    write_clip(tmp_path, images, detections)
    (vessel,) = run_survey(tmp_path, "--pitch", -90, "--gsd", 0.2, "--no-video").itertuples()
    assert vessel.speed_m_s == pytest.approx(10, rel=0.05)


def test_speed_is_unknown_without_gps_or_image_registration(run_survey, tmp_path):
    """The camera drifts over featureless water, so a moored vessel moves in the frame."""
    images = [np.full((HEIGHT_PX, WIDTH_PX, 3), 60, np.uint8) for _ in range(24)]
    detections = [(index, create_corners((200 + 8 * index, 180), 16, 6), 0.8) for index in range(24)]
    write_clip(tmp_path, images, detections)
    (vessel,) = run_survey(tmp_path, "--pitch", -90, "--gsd", 0.5, "--no-video").itertuples()
    assert vessel.length_m == pytest.approx(8, rel=0.01)
    assert np.isnan(vessel.speed_m_s)


def test_unrelated_photos_are_counted_separately_and_need_a_high_score(shipdet, tmp_path):
    corners = create_corners((300, 200), 60, 20).ravel()
    for index in range(3):
        Image.fromarray(create_water_image(index)).save(tmp_path / f"{index}.jpg")
    rows = [[index, *corners, score] for index, score in enumerate((0.8, 0.35, 0.8))]
    pd.DataFrame(rows, columns=["frame", *CORNER_COLUMNS, "confidence"]).to_csv(tmp_path / "boxes.csv", index=False)
    shipdet("survey", tmp_path, "--boxes", tmp_path / "boxes.csv", "--out", tmp_path / "survey")
    assert pd.read_csv(tmp_path / "survey/vessels.csv").confidence.tolist() == [0.8, 0.8]


def test_empty_report_shows_evenly_sampled_frames(run_survey, tmp_path):
    images = [np.full((HEIGHT_PX, WIDTH_PX, 3), 4 * index, np.uint8) for index in range(61)]
    write_clip(tmp_path, images, [(0, create_corners((300, 200), 60, 20), 0.01)])
    assert run_survey(tmp_path).empty
    report_html = (tmp_path / "survey/report.html").read_text()
    frames = re.findall(r'base64,([^"]+)" alt="Frame at ([\d.]+) s"', report_html)
    brightnesses = [cv2.imdecode(np.frombuffer(base64.b64decode(data), np.uint8), 0).mean() for data, _ in frames]
    times_s = np.array([float(time_s) for _, time_s in frames])
    np.testing.assert_allclose(times_s, np.linspace(0, 15, 6), atol=1)
    np.testing.assert_allclose(brightnesses, 4 * FRAME_RATE * times_s, atol=4)
    assert "6 of the 61 searched frames" in report_html


def test_version_1_survey_opens(shipdet, tmp_path):
    record = {
        "format_version": 1, "sources": ["DJI_0001.MP4"], "videos": [], "model": "overhead", "class_names": ["ship"],
        "metric": True, "origin": [39.0, 121.7], "seconds": 9.0, "path": [[0, 0], [20, 5]],
        "hulls": {"1": [10, 4, 12.5, 3.5, 0.3]}, "notes": [], "problems": [],
    }  # fmt: skip
    (tmp_path / "survey.json").write_text(json.dumps(record))
    (tmp_path / "vessels.csv").write_text("id,class,length_m,beam_m\n1,ship,12.5,3.5\n")
    assert "Vessels: 1." in shipdet("report", tmp_path)
    (feature,) = json.loads((tmp_path / "vessels.geojson").read_text())["features"]
    assert feature["geometry"]["type"] == "Polygon"


@pytest.mark.parametrize(
    ("frame_side_px", "gsd_m", "expected_sides_px"),
    [(3840, None, [640]), (500, None, [500]), (3840, 0.01, [640]), (3840, 0.08, [1120, 640]), (700, 2.0, [700])],
)
def test_input_sides_follow_the_gsd_and_never_magnify(frame_side_px, gsd_m, expected_sides_px):
    assert select_input_sides(frame_side_px, 640, gsd_m) == expected_sides_px


def test_vessel_ids_do_not_depend_on_scale_flags(run_survey, tmp_path):
    """The first vessel enters from the edge, where only a survey without a scale tracks it."""
    images = [create_water_image(0) for _ in range(12)]
    detections = [(index, create_corners((10 * index - 10, 100), 60, 20), 0.8) for index in range(12)]
    detections += [(index, create_corners((400, 250), 40, 14), 0.8) for index in range(2, 12)]
    for index, corners, _ in detections:
        draw_vessel(images[index], corners)
    write_clip(tmp_path, images, detections)
    for flags in ([], ["--pitch", -90, "--gsd", 0.2]):
        assert run_survey(tmp_path, "--no-video", *flags).length_px.tolist() == pytest.approx([40, 60], abs=0.5)
        shutil.rmtree(tmp_path / "survey")


def test_vessel_that_changes_berth_is_flagged_in_the_register(run_survey, tmp_path):
    images = [create_water_image(0) for _ in range(40)]
    detections = [(index, create_corners((150, 100), 48, 16), 0.8) for index in range(16)]
    detections += [(index, create_corners((450, 250), 48, 16), 0.8) for index in range(34, 40)]
    for index, corners, _ in detections:
        draw_vessel(images[index], corners)
    write_clip(tmp_path, images, detections)
    vessels = run_survey(tmp_path, "--pitch", -90, "--gsd", 0.2, "--no-video")
    assert vessels.suspected_duplicate_of.fillna(0).tolist() == [0, 1]
