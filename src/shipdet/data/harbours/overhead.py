"""Synthetic nadir drone images of a fishing port."""

from typing import NamedTuple

import numpy as np

from shipdet.data.harbours.rasterizer import (
    CARGO_COLORS,
    FOAM_COLOR,
    GLASS_COLOR,
    WHITE,
    Canvas,
    Color,
    SyntheticScene,
    Vessel,
    create_rectangle,
)
from shipdet.geometry.boxes import Array, Size, canonicalize_boxes, to_corners
from shipdet.geometry.iou import compute_iou_matrix

IMAGE_SIZE = (512, 384)
WATER_COLORS = [(28, 66, 84), (45, 88, 86), (70, 92, 84), (25, 50, 80), (88, 98, 88)]
CONCRETE_COLORS = [(150, 148, 140), (125, 122, 118), (165, 155, 135)]
DARK_COLOR = (22, 24, 26)


class VesselType(NamedTuple):
    name: str
    share: float
    length_range_m: tuple[float, float]
    length_beam_ratio: tuple[float, float]  # range of the length-to-beam ratio
    bow_fraction: float  # fraction of the length over which the bow tapers
    hulls: list[Color]
    deck_colors: list[Color]
    cabin_range: tuple[float, float]  # start and end along the hull; the stern is at -0.5


VESSEL_TYPES = [
    VesselType("fishing vessel", 0.6, (11, 36), (3.6, 5.4), 0.3, [(35, 70, 140), (40, 45, 55), (150, 60, 45)],
               [(120, 95, 70), (70, 120, 110), (85, 120, 165)], (-0.36, -0.12)),
    VesselType("law enforcement vessel", 0.2, (22, 44), (5.0, 6.2), 0.42, [WHITE],
               [(185, 192, 196), (150, 170, 165)], (-0.22, 0.2)),
    VesselType("tug", 0.2, (16, 28), (2.6, 3.2), 0.2, [DARK_COLOR],
               [(165, 62, 42), (190, 105, 45)], (-0.02, 0.24)),
]  # fmt: skip
CLASS_NAMES = [vessel_type.name for vessel_type in VESSEL_TYPES]


def box_to_image_coordinates(points: Array, box: Array) -> Array:
    """Transform `points` from normalized coordinates, in which `box` spans -0.5 to 0.5, to image pixels."""
    top_left, top_right, _, bottom_left = to_corners(box[None])[0]
    return box[:2] + points @ np.array([top_right - top_left, bottom_left - top_left])


def create_hull_outline(bow_fraction: float) -> Array:
    """Return a hull polygon in normalized box coordinates.

    It touches all four sides of the box, so the box size is the vessel's exact length and beam.
    """
    bow_positions = np.linspace(0, 1, 7)
    half_outline = np.vstack(
        [
            [(-0.5, 0.36), (-0.42, 0.5)],
            np.column_stack([0.5 - bow_fraction * (1 - bow_positions), (1 - bow_positions**2) / 2]),
        ]
    )
    return np.vstack([half_outline, half_outline[::-1] * (1, -1)])


class PortSceneBuilder:
    """The layout and the canvas of one overhead scene."""

    def __init__(self, rng: np.random.Generator, size: Size = IMAGE_SIZE) -> None:
        self.rng, self.size, self.canvas = rng, size, Canvas(size, rng)
        self.metres_per_pixel = rng.uniform(0.22, 0.36)
        self.shadow_offset_px = rng.normal(0, 2, 2)
        self.occupied_boxes = np.zeros((0, 5))
        self.vessel_placements: list[tuple[int, Array]] = []  # (class index, box whose angle points to the bow)

    def sample_hull_size(self) -> tuple[int, float, float]:
        """Return a random class index, length and beam, in pixels."""
        class_index = int(self.rng.choice(len(VESSEL_TYPES), p=[vessel_type.share for vessel_type in VESSEL_TYPES]))
        length_px = self.rng.uniform(*VESSEL_TYPES[class_index].length_range_m) / self.metres_per_pixel
        return class_index, length_px, length_px / self.rng.uniform(*VESSEL_TYPES[class_index].length_beam_ratio)

    def try_add_vessel(self, class_index: int, box: Array) -> bool:
        """Add a vessel if `box` is inside the image and overlaps no occupied box. Return whether it was added."""
        corners = to_corners(box[None])[0]
        if (
            (corners < 0).any()
            or (corners > self.size).any()
            or compute_iou_matrix(box[None], self.occupied_boxes).any()
        ):
            return False
        self.occupied_boxes = np.vstack([self.occupied_boxes, box])
        self.vessel_placements.append((class_index, box))
        return True

    def add_quay(self, depth_px: float, distance_px: float, angle_rad: float) -> Array:
        """Add a quay with its edge `distance_px` from the image center, and a row of moored vessels. Return its box."""
        rng = self.rng
        tangent, normal = (
            np.array([np.cos(angle_rad), np.sin(angle_rad)]),
            np.array([-np.sin(angle_rad), np.cos(angle_rad)]),
        )
        edge_center = np.array(self.size) / 2 + normal * distance_px
        half_length_px = 300 * self.size[0] / IMAGE_SIZE[0]
        quay = np.array([*(edge_center + normal * depth_px / 2), half_length_px * 8 / 3, depth_px, angle_rad])
        self.occupied_boxes = np.vstack([self.occupied_boxes, quay])
        position_px, skew_rad = -half_length_px, rng.normal(0, 0.08)
        while position_px < half_length_px:
            class_index, length_px, beam_px = self.sample_hull_size()
            center = edge_center + tangent * (position_px + beam_px / 2) - normal * (length_px / 2 + rng.uniform(3, 7))
            self.try_add_vessel(
                class_index,
                np.array([*center, length_px, beam_px, angle_rad + skew_rad + rng.choice([-1, 1]) * np.pi / 2]),
            )
            position_px += beam_px + (rng.uniform(1, 5) if rng.random() < 0.8 else rng.uniform(20, 90))
        return quay

    def draw_quay(self, quay: Array) -> None:
        """Draw `quay` with sheds, containers and trucks: hard negatives with the size and brightness of vessels."""
        rng, canvas = self.rng, self.canvas
        canvas.fill_polygon(to_corners(quay[None])[0] + self.shadow_offset_px, DARK_COLOR, 0.4)
        canvas.fill_polygon(to_corners(quay[None])[0], canvas.sample_color(CONCRETE_COLORS))
        for _ in range(int(quay[3] / 6)):
            size_px = np.array([rng.uniform(5, 24), rng.uniform(2.2, 7)]) / self.metres_per_pixel
            is_perpendicular = rng.random() < 0.3
            if (max_offset := 0.5 - (size_px[0 if is_perpendicular else 1] / 2 + 3) / quay[3]) > 0:
                center = box_to_image_coordinates(rng.uniform(-1, 1, 2) * (0.45, max_offset), quay)
                cargo_box = np.array([*center, *size_px, quay[4] + is_perpendicular * np.pi / 2])
                self.draw_with_shadow(
                    create_rectangle(-0.5, -0.5, 0.5, 0.5), cargo_box, canvas.sample_color([*CARGO_COLORS, WHITE])
                )

    def draw_with_shadow(self, outline: Array, box: Array, color: Color) -> None:
        self.canvas.fill_polygon(box_to_image_coordinates(outline, box) + self.shadow_offset_px, DARK_COLOR, 0.45)
        self.canvas.fill_polygon(box_to_image_coordinates(outline, box), color)

    def draw_wake(self, box: Array) -> None:
        wake_length = self.rng.uniform(0.8, 2.2)
        for segment_length in np.linspace(0.25, 1, 5) * wake_length:
            foam_outline = np.array(
                [(-0.45, -0.35), (-0.45, 0.35), (-0.5 - segment_length, 0.5), (-0.5 - segment_length, -0.5)]
            )
            self.canvas.fill_polygon(
                box_to_image_coordinates(foam_outline + self.rng.normal(0, 0.04, (4, 2)), box), FOAM_COLOR, 0.13
            )
        for side_sign in (1, -1):
            wave_outline = np.array([(0.48, 0), (-wake_length, 1.6 * wake_length), (0.1, 0.45)]) * (1, side_sign)
            self.canvas.fill_polygon(box_to_image_coordinates(wave_outline, box), FOAM_COLOR, 0.3)

    def render_vessel(self, vessel_type: VesselType, box: Array) -> None:
        rng, canvas, hull = self.rng, self.canvas, create_hull_outline(vessel_type.bow_fraction)
        self.draw_with_shadow(hull, box, canvas.sample_color(vessel_type.hulls))
        canvas.fill_polygon(
            box_to_image_coordinates(hull * (0.94, 0.76), box), canvas.sample_color(vessel_type.deck_colors)
        )
        for _ in range(rng.integers(2, 7)):  # hatches, nets and winches
            x, y = rng.uniform(-0.42, 0.2), rng.uniform(-0.28, 0.08)
            canvas.fill_polygon(
                box_to_image_coordinates(create_rectangle(x, y, x + rng.uniform(0.03, 0.1), y + 0.2), box),
                canvas.sample_color(CARGO_COLORS),
            )
        aft, fore = np.array(vessel_type.cabin_range) + rng.normal(0, 0.02, 2)
        self.draw_with_shadow(create_rectangle(aft, -0.27, fore, 0.27), box, canvas.sample_color([WHITE]))
        canvas.fill_polygon(
            box_to_image_coordinates(create_rectangle(fore - 0.045, -0.22, fore - 0.02, 0.22), box), GLASS_COLOR
        )

    def create_vessel(self, label: int, box: Array) -> Vessel:
        """Return the ground truth of the vessel in `box`."""
        length_m, beam_m = box[2:4] * self.metres_per_pixel
        return Vessel(label, canonicalize_boxes(box[None])[0], length_m, beam_m, self.metres_per_pixel)


def render_overhead_scene(rng: np.random.Generator) -> SyntheticScene:
    """Render a random overhead scene."""
    port = PortSceneBuilder(rng)
    port.canvas.draw_water(port.canvas.sample_color(WATER_COLORS, 6))
    angle_rad, quays = rng.uniform(0, 2 * np.pi), []
    if rng.random() < 0.85:
        quays.append(port.add_quay(260, rng.uniform(70, 150), angle_rad))
        if rng.random() < 0.4:  # a narrow pier across the basin
            quays.append(port.add_quay(rng.uniform(12, 30), rng.uniform(130, 180), angle_rad + np.pi))
    for _ in range(rng.integers(3, 9)):
        class_index, length_px, beam_px = port.sample_hull_size()
        box = np.array([*rng.uniform(0, IMAGE_SIZE), length_px, beam_px, rng.uniform(0, 2 * np.pi)])
        if port.try_add_vessel(class_index, box) and rng.random() < 0.7:
            port.draw_wake(box)
    for quay in quays:
        port.draw_quay(quay)
    for class_index, box in port.vessel_placements:
        port.render_vessel(VESSEL_TYPES[class_index], box)
    return SyntheticScene(
        port.canvas.render_image(),
        [port.create_vessel(class_index, box) for class_index, box in port.vessel_placements],
    )
