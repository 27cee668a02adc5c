"""Synthetic drone video and telemetry over a generated harbor, with exact ground truth.

Vessels are moored along a quay or move parallel to it. Their decks are above the water plane, and heave with the
swell.
Usage: python -m shipdet.data.harbours.flight OUTPUT_DIRECTORY
"""

import copy
import sys
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from shipdet.data.harbours.overhead import CLASS_NAMES, VESSEL_TYPES, WATER_COLORS, PortSceneBuilder
from shipdet.data.harbours.rasterizer import SUPERSAMPLING_FACTOR, Canvas
from shipdet.geometry.boxes import Array, to_corners
from shipdet.geometry.camera import Camera, Lens
from shipdet.geometry.geodesy import Origin, wrap_degrees
from shipdet.io.csv_tables import write_table
from shipdet.io.video import Frame, open_video_writer
from shipdet.utils.files import write_atomically, write_text
from shipdet.utils.logging import track_progress

ORIGIN = Origin(38.9, 121.7)
SCENE_SIZE_PX = (1100, 700)  # width and height of the background
METERS_PER_PIXEL = 0.28
SPRITE_MARGIN_PX = 10  # includes the shadow
SWELL_PERIOD_S = 6.0
SWING_PERIOD_RANGE_S = (40, 120)


@dataclass(frozen=True)
class FlightPlan:
    """Parameters of a round trip along the quay.

    Attributes:
        turn_deg: The change of yaw over the flight.
        sweep_m: The amplitude of the path along the quay.
        normalized_focal_length: In image widths. The telemetry implies 0.75, whatever this value is.
        deck_height_range_m: The width of the uniform distribution of the decks, centered on `deck_height_m`.
        swell_m: The amplitude of the heave.
        swing_deg: The amplitude with which each moored vessel swings about a point one length ahead of its center.
        takeoff_height_m: Above the water. The telemetry's altitude is relative to it.
        delay_s: The lag of the telemetry.
        height_error_m: Is added to the telemetry's altitude, as `compass_error_deg` is to its yaw.
        gps_drift_m: The standard deviation of the GPS error's change in one second, on each axis.
    """

    duration_s: float = 20.0
    width_px: int = 1920
    frame_rate: int = 30
    altitude_m: float = 100.0
    pitch_deg: float = -90.0
    turn_deg: float = 40.0
    sweep_m: float = 45.0
    normalized_focal_length: float = 0.75
    deck_height_m: float = 1.5
    deck_height_range_m: float = 0.0
    swell_m: float = 0.3
    swing_deg: float = 0.0
    takeoff_height_m: float = 0.0
    delay_s: float = 0.0
    height_error_m: float = 0.0
    compass_error_deg: float = 0.0
    gps_drift_m: float = 0.0
    seed: int = 0

    def compute_camera(self, time_s: float) -> Camera:
        """Return the camera at `time_s`, with its height relative to the water plane."""
        lens = Lens((self.width_px, self.width_px * 9 // 16), self.normalized_focal_length * self.width_px)
        elapsed_fraction = time_s / self.duration_s
        height_m = self.altitude_m + np.sin(0.4 * time_s)
        yaw_deg = self.turn_deg * (elapsed_fraction - 0.5) + 2 * np.sin(0.7 * time_s)
        look_at_offset = -1j * np.exp(1j * np.radians(yaw_deg)) * height_m / np.tan(np.radians(-self.pitch_deg))
        phase_rad = 2 * np.pi * elapsed_fraction
        position = -self.sweep_m * np.cos(phase_rad) + 3j * np.sin(phase_rad) - look_at_offset
        return Camera(lens, height_m, self.pitch_deg, 0, yaw_deg, (position.real, position.imag))


class SimulatedVessel(NamedTuple):
    label: int
    box: Array  # (5,), in meters at time 0, without swing; the angle is the bow's direction
    speed_m_s: float
    sprite: Array  # RGBA with premultiplied alpha
    sprite_size_m: Array
    deck_height_m: float = 0.0
    swing_rad: float = 0.0
    swing_period_s: float = 1.0
    swing_phase_rad: float = 0.0

    def compute_box(self, time_s: float) -> Array:
        """Return the box (5,) at `time_s`, in meters."""
        swing_rad = self.swing_rad * np.sin(2 * np.pi * time_s / self.swing_period_s + self.swing_phase_rad)
        heading = np.exp(1j * self.box[4])
        offset_m = heading * (self.speed_m_s * time_s + self.box[2] * (1 - np.exp(1j * swing_rad)))
        return self.box + np.array([offset_m.real, offset_m.imag, 0, 0, swing_rad])


def write_flight(output_directory: Path, plan: FlightPlan) -> None:
    """Render `plan` to `flight.MP4`, `flight.SRT`, `truth.csv` and `boxes.csv` in `output_directory`.

    `boxes.csv` has the corners of each fully visible vessel in each frame.
    """
    background, vessels = _generate_scene(np.random.default_rng([plan.seed, 1]), plan.duration_s)
    rng = np.random.default_rng([plan.seed, 2])
    vessels = [_sample_deck_and_swing(vessel, plan, rng) for vessel in vessels]
    cues = []
    box_rows = []
    visible_frame_counts = np.zeros(len(vessels))
    frame_count = round(plan.duration_s * plan.frame_rate)
    # A random walk. Over a flight of minutes, it bounds the Gauss-Markov drift of a receiver.
    gps_errors_m = rng.normal(0, plan.gps_drift_m / np.sqrt(plan.frame_rate), (frame_count, 2)).cumsum(axis=0)
    with write_atomically(output_directory) as temporary_directory:
        with open_video_writer(temporary_directory / "flight.MP4", Fraction(plan.frame_rate)) as write_frame:
            for frame_index in track_progress(range(frame_count), "Rendering", frame_count):
                time_s = frame_index / plan.frame_rate
                image, vessel_corners = _render_frame(plan, time_s, background, vessels)
                write_frame(Frame(image, time_s))
                cues.append(_format_srt_cue(plan, frame_index, gps_errors_m[frame_index]))
                is_visible = ((vessel_corners > 0) & (vessel_corners < image.shape[1::-1])).all(axis=(1, 2))
                for vessel_index in np.flatnonzero(is_visible):
                    corners = {
                        f"{axis}{corner_index + 1}": vessel_corners[vessel_index, corner_index, axis_index].round(2)
                        for corner_index in range(4)
                        for axis_index, axis in enumerate("xy")
                    }
                    box_rows.append(
                        {
                            "frame": frame_index,
                            "id": vessel_index,
                            **corners,
                            "class": CLASS_NAMES[vessels[vessel_index].label],
                        }
                    )
                    visible_frame_counts[vessel_index] += 1
        write_text(temporary_directory / "flight.SRT", "".join(cues))
        write_table(temporary_directory / "boxes.csv", list(box_rows[0]), box_rows)
        ground_truth_rows = [
            _make_ground_truth_row(vessel_index, vessel, visible_frame_counts[vessel_index] / plan.frame_rate)
            for vessel_index, vessel in enumerate(vessels)
        ]
        write_table(temporary_directory / "truth.csv", list(ground_truth_rows[0]), ground_truth_rows)


def _generate_scene(rng: np.random.Generator, duration_s: float) -> tuple[Array, list[SimulatedVessel]]:
    builder = PortSceneBuilder(rng, SCENE_SIZE_PX)
    builder.metres_per_pixel = METERS_PER_PIXEL
    builder.canvas.draw_water(builder.canvas.sample_color(WATER_COLORS, 6))
    builder.draw_quay(builder.add_quay(260, 120, 0))
    background = builder.canvas.pixels
    vessel_states = [
        (label, (box - (*np.array(SCENE_SIZE_PX) / 2, 0, 0, 0)) * (*[METERS_PER_PIXEL] * 4, 1), 0.0)
        for label, box in builder.vessel_placements
    ]
    for lane_y_m, course in ((-18, 0), (-29, np.pi)):  # south of the center; x = 0 at mid-flight
        label, length, beam = builder.sample_hull_size()
        speed = rng.uniform(2, 4)
        start_x_m = -np.cos(course) * speed * duration_s / 2
        vessel_states.append(
            (label, np.array([start_x_m, lane_y_m, length * METERS_PER_PIXEL, beam * METERS_PER_PIXEL, course]), speed)
        )
    return background, [
        SimulatedVessel(label, box, speed, *_render_sprite(builder, label, box)) for label, box, speed in vessel_states
    ]


def _sample_deck_and_swing(vessel: SimulatedVessel, plan: FlightPlan, rng: np.random.Generator) -> SimulatedVessel:
    return vessel._replace(
        deck_height_m=plan.deck_height_m + plan.deck_height_range_m * rng.uniform(-0.5, 0.5),
        swing_rad=0 if vessel.speed_m_s else np.radians(plan.swing_deg),
        swing_period_s=rng.uniform(*SWING_PERIOD_RANGE_S),
        swing_phase_rad=rng.uniform(0, 2 * np.pi),
    )


def _render_sprite(builder: PortSceneBuilder, label: int, box: Array) -> tuple[Array, Array]:
    """Return a premultiplied RGBA sprite and its size in meters. Alpha comes from rendering on black and on white."""
    hull_size_px = box[2:4] / METERS_PER_PIXEL
    sprite_size_px = np.ceil(hull_size_px).astype(int) + 2 * SPRITE_MARGIN_PX
    layers = []
    rng = builder.rng
    for background_value in (0, 255):
        builder.rng = copy.deepcopy(rng)
        builder.canvas = Canvas((sprite_size_px[0], sprite_size_px[1]), builder.rng)
        builder.canvas.pixels[:] = background_value
        builder.render_vessel(VESSEL_TYPES[label], np.array([*sprite_size_px / 2, *hull_size_px, 0]))
        layers.append(builder.canvas.pixels)
    return np.dstack([layers[0], 255 - cv2.subtract(layers[1], layers[0])[..., 0]]), sprite_size_px * METERS_PER_PIXEL


def _render_frame(
    plan: FlightPlan, time_s: float, background: Array, vessels: list[SimulatedVessel]
) -> tuple[Array, Array]:
    """Return the frame at `time_s`, and each vessel's corners (n, 4, 2) in pixels."""
    camera = plan.compute_camera(time_s)
    size = np.array(camera.lens.size)
    frame_corners = to_corners(np.array([[*size / 2, *size, 0]]))[0]
    background_corners = (
        camera.to_ground(frame_corners) / METERS_PER_PIXEL + np.array(SCENE_SIZE_PX) / 2
    ) * SUPERSAMPLING_FACTOR
    image = cv2.warpPerspective(
        background,
        _compute_homography(background_corners, frame_corners),
        camera.lens.size,
        borderMode=cv2.BORDER_REPLICATE,
    )
    vessel_corners = []
    for vessel in vessels:
        box = vessel.compute_box(time_s)
        heave_m = plan.swell_m * np.sin(2 * np.pi * time_s / SWELL_PERIOD_S + box[0] / 10)
        deck_camera = replace(camera, height=camera.height - vessel.deck_height_m - heave_m)
        hull_corners, sprite_corners = deck_camera.to_image(
            to_corners(np.array([box, [*box[:2], *vessel.sprite_size_m, box[4]]]))
        )
        vessel_corners.append(hull_corners)
        _composite_sprite(image, vessel.sprite, sprite_corners)
    return image, np.array(vessel_corners)


def _composite_sprite(image: Array, sprite: Array, corners: Array) -> None:
    top_left = np.nan_to_num(corners.min(axis=0)).clip(0, image.shape[1::-1]).astype(int)
    bottom_right = np.nan_to_num(corners.max(axis=0) + 1).clip(0, image.shape[1::-1]).astype(int)
    if (region := image[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]]).size:
        size_px = np.array(sprite.shape[1::-1])
        source_corners = to_corners(np.array([[*size_px / 2, *size_px, 0]]))[0]
        layer = cv2.warpPerspective(
            sprite, _compute_homography(source_corners, corners - top_left), region.shape[1::-1]
        )
        transparency = cv2.cvtColor(255 - layer[..., 3], cv2.COLOR_GRAY2RGB)
        region[:] = cv2.add(cv2.multiply(region, transparency, scale=1 / 255), cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))


def _compute_homography(source: Array, target: Array) -> Array:
    """Return the homography from `source` to `target` (4, 2), in OpenCV's pixel-center coordinates."""
    return cv2.getPerspectiveTransform((source - 0.5).astype(np.float32), (target - 0.5).astype(np.float32))


def _format_srt_cue(plan: FlightPlan, frame_index: int, gps_error_m: Array) -> str:
    camera = plan.compute_camera(frame_index / plan.frame_rate - plan.delay_s)
    latitude, longitude = ORIGIN.to_geodetic(camera.position + gps_error_m)
    altitude_m = camera.height - plan.takeoff_height_m + plan.height_error_m
    start_ms, end_ms = (round(1000 * index / plan.frame_rate) for index in (frame_index, frame_index + 1))
    time_range = " --> ".join(
        f"{time_ms // 3_600_000:02}:{time_ms // 60_000 % 60:02}:{time_ms // 1000 % 60:02},{time_ms % 1000:03}"
        for time_ms in (start_ms, end_ms)
    )
    return (
        f"{frame_index + 1}\n{time_range}\n[focal_len: 24.00] [dzoom_ratio: 1.00], [latitude: {latitude:.6f}] "
        f"[longitude: {longitude:.6f}] [rel_alt: {altitude_m:.3f}] "
        f"[gb_yaw: {wrap_degrees(camera.yaw_deg + plan.compass_error_deg):.1f} "
        f"gb_pitch: {camera.pitch_deg:.1f} gb_roll: 0.0]\n\n"
    )


def _make_ground_truth_row(vessel_index: int, vessel: SimulatedVessel, seconds_in_view: float) -> dict[str, object]:
    """Return a row of `truth.csv`. A moving vessel's position is that at time 0."""
    latitude, longitude = ORIGIN.to_geodetic(np.array(vessel.box[:2]))
    return {
        "id": vessel_index,
        "class": CLASS_NAMES[vessel.label],
        "length_m": vessel.box[2],
        "beam_m": vessel.box[3],
        "latitude": latitude,
        "longitude": longitude,
        "speed_m_s": vessel.speed_m_s,
        "course_deg": (np.degrees(vessel.box[4]) + 90) % 360,
        "seconds_in_view": seconds_in_view,
    }


if __name__ == "__main__":
    if not (output_directory := Path(sys.argv[1])).exists():
        write_flight(output_directory, FlightPlan())
