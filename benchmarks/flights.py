"""Simulated flights for the survey benchmarks. Each is rendered once, over test images, and cached."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from flight_simulator import Maneuver, simulate_flight
from harness import BENCHMARK_CACHE_DIRECTORY

from shipdet.data.harbours.flight import FlightPlan, write_flight
from shipdet.io.images import read_image, write_image
from shipdet.utils.files import write_atomically

TELEMETRY_ERRORS = {"delay_s": 0.2, "telemetry_rate_hz": 5, "compass_error_deg": 1.5}
MANEUVERS = {
    "nadir, turning": Maneuver(yaw_change_deg=60),
    "-60°, turning, telemetry errors": Maneuver(pitch_deg=-60, yaw_change_deg=90, **TELEMETRY_ERRORS),
    "nadir, telemetry errors": Maneuver(**TELEMETRY_ERRORS),
    "-60°": Maneuver(pitch_deg=-60),
}
# Meters per pixel of each dataset. Small craft are then 5 to 15 m long, and the ships fit in the frame.
SCENE_GSD_M = {"hrsc2016": 0.2, "smallcraft": 0.25}


class RenderedFlight(NamedTuple):
    directory: Path
    width: int

    @property
    def video(self) -> Path:
        return self.directory / "flight.MP4"


def select_dense_scenes(shared_directory: Path, name: str, scene_count: int) -> list[Path]:
    """Return the label paths of every third test image, in descending order of vessel count.

    Consecutive images often show the same harbor.
    """
    label_paths = sorted((shared_directory / "data" / name / "labels/test").iterdir())
    return sorted(label_paths, key=lambda path: -len(path.read_text().splitlines()))[: 3 * scene_count : 3]


def create_marina_mosaic(shared_directory: Path) -> Path:
    """Tile four dense test images into a 2x2 mosaic. Return its label path, in the YOLO directory layout."""
    directory, label_paths = (
        BENCHMARK_CACHE_DIRECTORY / "scenes/smallcraft",
        select_dense_scenes(shared_directory, "smallcraft", 4),
    )
    images = [read_image(label_path.parents[2] / f"images/test/{label_path.stem}.jpg") for label_path in label_paths]
    write_image(directory / "images/test/four.jpg", np.vstack([np.hstack(images[:2]), np.hstack(images[2:])]))
    tables = [
        np.loadtxt(label_path) + np.array([0, *[index % 2, index // 2] * 4])
        for index, label_path in enumerate(label_paths)
    ]
    (directory / "labels/test").mkdir(parents=True, exist_ok=True)
    np.savetxt(directory / "labels/test/four.txt", np.vstack(tables) / 2)
    return directory / "labels/test/four.txt"


def render_flight(label_path: Path, maneuver_index: int, width: int = 1920, seconds: int = 20) -> RenderedFlight:
    """Render one of `MANEUVERS` over the test image of `label_path`."""
    dataset_directory = label_path.parents[2]
    name = f"{dataset_directory.name}-{label_path.stem}-{maneuver_index}-{width}-{seconds}"
    directory = BENCHMARK_CACHE_DIRECTORY / "scene-flights" / name
    if not directory.exists():
        with write_atomically(directory) as temporary_directory:
            simulate_flight(
                dataset_directory / f"images/test/{label_path.stem}.jpg",
                label_path,
                temporary_directory,
                list(MANEUVERS.values())[maneuver_index],
                gsd_m=SCENE_GSD_M[dataset_directory.name],
                width_px=width,
                duration_s=seconds,
                seed=maneuver_index,
            )
    return RenderedFlight(directory, width)


def render_field_flight(seed: int) -> RenderedFlight:
    """Render a synthetic flight with the errors of a real one. The seed also selects the pitch and the lens error."""
    plan = FlightPlan(
        duration_s=16,
        width_px=640,
        frame_rate=4,
        pitch_deg=(-90, -60)[seed % 2],
        normalized_focal_length=FlightPlan.normalized_focal_length * (1.1, 0.9)[seed // 2 % 2],
        takeoff_height_m=5,
        deck_height_m=2.25,
        deck_height_range_m=3.5,
        swing_deg=8,
        gps_drift_m=0.21,
        delay_s=0.2,
        compass_error_deg=1.5,
        seed=seed,
    )
    if not (directory := BENCHMARK_CACHE_DIRECTORY / f"flights/field-{seed}").exists():
        write_flight(directory, plan)
    return RenderedFlight(directory, plan.width_px)


def render_synthetic_flight(seed: int, pitch: float) -> tuple[RenderedFlight, FlightPlan]:
    """Render a flight over a synthetic harbor, with swell, raised decks and moving vessels."""
    plan = FlightPlan(duration_s=16, frame_rate=8, pitch_deg=pitch, delay_s=0.2, compass_error_deg=1.5, seed=seed)
    if not (directory := BENCHMARK_CACHE_DIRECTORY / f"flights/generated-{seed}").exists():
        write_flight(directory, plan)
    return RenderedFlight(directory, plan.width_px), plan
