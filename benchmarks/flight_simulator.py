"""A simulated flight over a real overhead image, and the scorer for a survey of it.

The geometry shares no code with shipdet's camera model, so an error there cannot cancel out. World coordinates are
meters east, north and up from the center of the image, which lies flat on the water.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
from pyproj import Proj
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

LOCAL_PROJECTION = Proj(proj="aeqd", lat_0=38.9, lon_0=121.7, ellps="WGS84")
START_TIME = datetime(2026, 5, 4, 9, 30)
FRAME_RATE = 30
NORMALIZED_FOCAL_LENGTH = 0.6933  # in frame widths: a 24 mm equivalent lens on a 4:3 sensor
LAP_COUNT = 1.25  # more than one, so that some vessels are passed twice
ORBIT_RADIUS_FRACTION = 0.225  # of the scene's width and height
GPS_DRIFT_M = 0.4
BAROMETER_DRIFT_M = 0.3
MIN_VISIBLE_S = 1.0  # a vessel that is fully visible for this long must be listed
MIN_MATCH_RADIUS_M = 2.0
MATCH_RADIUS_FRACTION = 0.15  # of the vessel's length
LENGTH_CLASS_LIMITS_M = (12, 24)
CORNER_COLUMNS = [f"{axis}{index}" for index in range(1, 5) for axis in "xy"]


@dataclass(frozen=True, kw_only=True)
class Maneuver:
    """An elliptical orbit. The telemetry lags by `delay_s`, and is held between updates."""

    pitch_deg: float = -90
    yaw_change_deg: float = 0
    altitude_m: float = 100
    delay_s: float = 0
    telemetry_rate_hz: float = FRAME_RATE
    compass_error_deg: float = 0


def simulate_poses(
    maneuver: Maneuver, scene_size_m: np.ndarray, times_s: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the true camera pose at each of `times_s`. The optical axis, not the drone, follows the orbit."""
    progress = times_s / times_s[-1]
    altitude_m = maneuver.altitude_m + sample_oscillation(times_s, 1.5, 21, rng)
    yaw_deg = 20 + maneuver.yaw_change_deg * progress + sample_oscillation(times_s, 3, 12, rng)
    setback_m = altitude_m * np.tan(np.radians(90 + maneuver.pitch_deg))
    orbit_rad = 2 * np.pi * LAP_COUNT * progress
    radius_east_m, radius_north_m = ORBIT_RADIUS_FRACTION * scene_size_m
    return pd.DataFrame(
        {
            "east_m": radius_east_m * np.sin(orbit_rad) - setback_m * np.sin(np.radians(yaw_deg)),
            "north_m": radius_north_m * np.cos(orbit_rad) - setback_m * np.cos(np.radians(yaw_deg)),
            "altitude_m": altitude_m,
            "yaw_deg": yaw_deg,
            "pitch_deg": maneuver.pitch_deg + sample_oscillation(times_s, 0.2, 7, rng),
            "roll_deg": sample_oscillation(times_s, 0.2, 6, rng),
        }
    )


def sample_oscillation(times_s: np.ndarray, amplitude: float, period_s: float, rng: np.random.Generator) -> np.ndarray:
    """Return a sinusoid with a random phase."""
    return amplitude * np.sin(2 * np.pi * (times_s / period_s + rng.random()))


def compute_projection(pose: pd.Series, frame_size: tuple[int, int]) -> np.ndarray:
    """Return the homography (3, 3) from meters east and north on the water to frame pixels."""
    yaw, pitch, roll = np.radians([pose.yaw_deg, pose.pitch_deg, pose.roll_deg])
    forward = np.array([np.sin(yaw) * np.cos(pitch), np.cos(yaw) * np.cos(pitch), np.sin(pitch)])
    level_right = np.array([np.cos(yaw), -np.sin(yaw), 0])
    right = np.cos(roll) * level_right + np.sin(roll) * np.cross(forward, level_right)
    focal_px = NORMALIZED_FOCAL_LENGTH * frame_size[0]
    axes = np.array(
        [
            focal_px * right + frame_size[0] / 2 * forward,
            focal_px * np.cross(forward, right) + frame_size[1] / 2 * forward,
            forward,
        ]
    )
    return np.column_stack([axes[:, :2], -axes @ [pose.east_m, pose.north_m, pose.altitude_m]])


def transform_points(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply `homography` (3, 3) to `points` (..., 2)."""
    homogeneous = points @ homography[:, :2].T + homography[:, 2]
    return homogeneous[..., :2] / homogeneous[..., 2:]


def format_subtitles(poses: pd.DataFrame, maneuver: Maneuver, rng: np.random.Generator) -> str:
    """Return DJI subtitles for `poses`, with sensor drift. They omit the gimbal's vibration."""
    times_s = np.arange(len(poses)) / FRAME_RATE
    longitudes, latitudes = LOCAL_PROJECTION(
        poses.east_m + sample_oscillation(times_s, GPS_DRIFT_M, 37, rng),
        poses.north_m + sample_oscillation(times_s, GPS_DRIFT_M, 48, rng),
        inverse=True,
    )
    altitudes_m = poses.altitude_m + sample_oscillation(times_s, BAROMETER_DRIFT_M, 41, rng)
    yaws_deg = (poses.yaw_deg + maneuver.compass_error_deg + 180) % 360 - 180
    hold_count = round(FRAME_RATE / maneuver.telemetry_rate_hz)
    cues = []
    for frame_index, time_s in enumerate(times_s):
        index = max(frame_index // hold_count * hold_count - round(maneuver.delay_s * FRAME_RATE), 0)
        time_range = " --> ".join(
            (datetime.min + timedelta(seconds=bound_s)).time().isoformat("milliseconds").replace(".", ",")
            for bound_s in (time_s, time_s + 1 / FRAME_RATE)
        )
        timestamp = (START_TIME + timedelta(seconds=time_s)).isoformat(" ", "milliseconds")
        cues.append(
            f"{frame_index + 1}\n{time_range}\n{timestamp}\n[focal_len: 24.00] [dzoom_ratio: 1.00], "
            f"[latitude: {latitudes[index]:.6f}] [longitude: {longitudes[index]:.6f}] "
            f"[rel_alt: {altitudes_m[index]:.3f}] "
            f"[gb_yaw: {yaws_deg[index]:.1f} gb_pitch: {maneuver.pitch_deg:.1f} gb_roll: 0.0]\n"
        )
    return "\n".join(cues)


def write_video(path: Path, scene: np.ndarray, homographies: list[np.ndarray], frame_size: tuple[int, int]) -> None:
    """Encode the BGR `scene` under each of `homographies`, which map its pixels to frame pixels."""
    fill_color = np.median(scene.reshape(-1, 3), axis=0).tolist()
    # OpenCV's origin is the center of the first pixel; ours is its corner.
    from_opencv = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "20", "preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = frame_size
        for homography in homographies:
            matrix = np.linalg.solve(from_opencv, homography @ from_opencv)
            image = cv2.warpPerspective(scene, matrix, frame_size, borderValue=fill_color)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())


def write_ground_truth(directory: Path, corners_m: np.ndarray, corners_px: np.ndarray, frame_size: tuple) -> None:
    """Write `boxes.csv` and `truth.csv` from `corners_m` (vessels, 4, 2) and `corners_px` (frames, vessels, 4, 2)."""
    corner_mask = ((corners_px >= 0) & (corners_px <= frame_size)).all(axis=-1)
    visible_mask = corner_mask.all(axis=-1)
    frame_indices, vessel_indices = visible_mask.nonzero()
    boxes = pd.DataFrame(corners_px[visible_mask].reshape(-1, 8).round(2), columns=CORNER_COLUMNS)
    boxes.insert(0, "id", vessel_indices)
    boxes.insert(0, "frame", frame_indices)
    boxes.to_csv(directory / "boxes.csv", index=False)

    edge_midpoints_m = (corners_m + np.roll(corners_m, -1, axis=1)) / 2
    axis_lengths_m = np.linalg.norm(edge_midpoints_m[:, :2] - edge_midpoints_m[:, 2:], axis=-1)
    longitudes, latitudes = LOCAL_PROJECTION(*corners_m.mean(axis=1).T, inverse=True)
    vessels = pd.DataFrame(
        {
            "length_m": axis_lengths_m.max(axis=1).round(2),
            "beam_m": axis_lengths_m.min(axis=1).round(2),
            "latitude": latitudes,
            "longitude": longitudes,
            "seconds_in_view": visible_mask.sum(axis=0) / FRAME_RATE,
        }
    )
    vessels[corner_mask.any(axis=(0, 2))].to_csv(directory / "truth.csv", index_label="id")


def simulate_flight(
    image_path: Path,
    label_path: Path,
    output_directory: Path,
    maneuver: Maneuver,
    *,
    gsd_m: float,
    width_px: int,
    duration_s: float,
    seed: int,
) -> None:
    """Write `flight.MP4`, `flight.SRT`, `boxes.csv` and `truth.csv` for an image with YOLO-OBB labels.

    Args:
        gsd_m: Meters per pixel of the image.
        width_px: The width of the 16:9 video.
    """
    rng = np.random.default_rng(seed)
    scene = cv2.imread(image_path)
    scene_size_px = np.array(scene.shape[1::-1])
    scene_size_m = scene_size_px * gsd_m
    frame_size = (width_px, width_px * 9 // 16)
    scene_to_world = np.array([[gsd_m, 0, -scene_size_m[0] / 2], [0, -gsd_m, scene_size_m[1] / 2], [0, 0, 1]])
    labels = np.loadtxt(label_path, usecols=range(1, 9)).reshape(-1, 4, 2)
    corners_m = transform_points(scene_to_world, labels * scene_size_px)
    poses = simulate_poses(maneuver, scene_size_m, np.arange(round(duration_s * FRAME_RATE)) / FRAME_RATE, rng)
    projections = [compute_projection(pose, frame_size) for _, pose in poses.iterrows()]

    output_directory.mkdir(parents=True)
    homographies = [projection @ scene_to_world for projection in projections]
    write_video(output_directory / "flight.MP4", scene, homographies, frame_size)
    (output_directory / "flight.SRT").write_text(format_subtitles(poses, maneuver, rng))
    corners_px = np.array([transform_points(projection, corners_m) for projection in projections])
    write_ground_truth(output_directory, corners_m, corners_px, frame_size)


def score_register(flight_directory: Path, register_path: Path) -> tuple[dict[str, float], pd.DataFrame]:
    """Match the rows of a `vessels.csv` one-to-one to the flight's vessels, by position.

    Return the metrics, and the measured rows, with the columns of `truth.csv` under the prefix `true_`.

    `found` and `extra` are fractions of the vessels that were fully visible for `MIN_VISIBLE_S`. A row without a size
    finds nothing. A second row for a vessel is extra.
    """
    expected = pd.read_csv(flight_directory / "truth.csv")
    actual = pd.read_csv(register_path)
    distances_m = cdist(
        *(np.column_stack(LOCAL_PROJECTION(table.longitude, table.latitude)) for table in (expected, actual))
    )
    radii_m = np.maximum(MATCH_RADIUS_FRACTION * expected.length_m.to_numpy(), MIN_MATCH_RADIUS_M)
    costs = np.where(distances_m < radii_m[:, None], distances_m / radii_m[:, None], 1)
    expected_indices, actual_indices = linear_sum_assignment(costs)
    pairs = expected.iloc[expected_indices].add_prefix("true_").set_index(actual_indices).join(actual)
    pairs = pairs[costs[expected_indices, actual_indices] < 1]
    measured = pairs[(pairs.true_seconds_in_view >= MIN_VISIBLE_S) & pairs.length_m.notna()]
    vessel_count = int((expected.seconds_in_view >= MIN_VISIBLE_S).sum())
    length_classes = np.digitize(measured[["length_m", "true_length_m"]], LENGTH_CLASS_LIMITS_M)
    metrics = {
        "found": len(measured) / vessel_count,
        "extra": (len(actual) - len(pairs)) / vessel_count,
        "length_error": (measured.length_m / measured.true_length_m - 1).abs().mean(),
        "beam_error": (measured.beam_m / measured.true_beam_m - 1).abs().mean(),
        "length_class": np.mean(length_classes[:, 0] == length_classes[:, 1]),
        "inside_interval": measured.true_length_m.between(measured.length_low_m, measured.length_high_m).mean(),
        "half_width": ((measured.length_high_m - measured.length_low_m) / measured.length_m / 2).median(),
    }
    return {"vessels": vessel_count} | {name: round(float(value), 4) for name, value in metrics.items()}, measured
