"""Synthetic images from a shore camera. Vessels are parallel to the image plane, so their pixel length is exact."""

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
from shipdet.geometry.boxes import Array, from_xyxy
from shipdet.geometry.iou import compute_iou_matrix

IMAGE_SIZE = (512, 288)
FOCAL_PX = 700
MAX_OCCLUDED_FRACTION = 0.3  # of a vessel's box, by nearer vessels
WATER_COLORS = [(88, 112, 124), (110, 122, 118), (70, 100, 125), (125, 125, 110)]
SKY_COLORS = [(185, 205, 225), (205, 208, 212), (215, 205, 195)]
HULL_COLORS = [(35, 38, 45), (120, 45, 40), (35, 60, 110), (45, 85, 70)]
ColoredPolygon = tuple[Array, Color]  # in vessel lengths: x from -0.5 at the stern, y up from the waterline


class VesselType(NamedTuple):
    name: str
    length_range_m: tuple[float, float]
    length_beam_ratio: float  # length-to-beam ratio
    freeboard: float  # in vessel lengths


VESSEL_TYPES = [
    VesselType("ore carrier", (60, 100), 6.0, 0.035),
    VesselType("bulk cargo carrier", (70, 120), 6.2, 0.065),
    VesselType("general cargo ship", (55, 95), 6.0, 0.06),
    VesselType("container ship", (80, 130), 6.6, 0.055),
    VesselType("fishing boat", (14, 28), 4.0, 0.11),
    VesselType("passenger ship", (30, 55), 4.6, 0.06),
]
CLASS_NAMES = [vessel_type.name for vessel_type in VESSEL_TYPES]


def create_deckhouse(
    aft: float, fore: float, base_y: float, deck_count: int, deck_height: float, canvas: Canvas
) -> list[ColoredPolygon]:
    polygons: list[ColoredPolygon] = []
    for deck_index in range(deck_count):
        inset, floor_y = deck_index * 0.07 * (fore - aft), base_y + deck_index * deck_height
        polygons.append(
            (
                create_rectangle(aft + inset, floor_y, fore - inset, floor_y + deck_height),
                canvas.sample_color([WHITE], 5),
            )
        )
        polygons.append(
            (
                create_rectangle(
                    aft + inset + 0.01, floor_y + 0.45 * deck_height, fore - inset, floor_y + 0.75 * deck_height
                ),
                GLASS_COLOR,
            )
        )
    return polygons


def create_vessel_polygons(vessel_type: VesselType, canvas: Canvas) -> list[ColoredPolygon]:
    rng, deck_y = canvas.rng, vessel_type.freeboard
    polygons: list[ColoredPolygon] = []
    if vessel_type.name == "passenger ship":
        polygons += create_deckhouse(-0.44, 0.34, deck_y, int(rng.integers(2, 4)), 0.06, canvas)
    elif vessel_type.name == "fishing boat":
        polygons += create_deckhouse(-0.3, 0.02, deck_y, 1, 0.15, canvas)
        polygons.append((create_rectangle(0.12, deck_y, 0.145, deck_y + 0.26), canvas.sample_color(HULL_COLORS)))
    else:
        polygons += create_deckhouse(-0.47, -0.33, deck_y, int(rng.integers(3, 5)), 0.03, canvas)
    for x in np.linspace(-0.29, 0.23, 5):
        if vessel_type.name == "ore carrier":
            heap = np.array([(x - 0.01, deck_y), (x + 0.06, deck_y + rng.uniform(0.035, 0.06)), (x + 0.14, deck_y)])
            polygons.append((heap, canvas.sample_color([(150, 120, 85)])))
        elif vessel_type.name == "bulk cargo carrier":
            polygons.append((create_rectangle(x, deck_y, x + 0.1, deck_y + 0.02), canvas.sample_color([(150, 70, 55)])))
        elif vessel_type.name == "general cargo ship" and (x < -0.2 or rng.random() < 0.6):
            crane = [(0, 0), (0, 0.1), (0.11, 0.125), (0.11, 0.115), (0.018, 0.08), (0.018, 0)]
            polygons.append((np.add(crane, (x, deck_y)), canvas.sample_color([(205, 180, 90)])))
        elif vessel_type.name == "container ship":
            for floor_y in deck_y + 0.026 * np.arange(rng.integers(2, 5)):
                polygons.append(
                    (create_rectangle(x, floor_y, x + 0.12, floor_y + 0.025), canvas.sample_color(CARGO_COLORS))
                )
    hull = np.array([(-0.5, deck_y), (0.36, deck_y), (0.39, 1.4 * deck_y), (0.5, 1.5 * deck_y), (0.45, 0), (-0.48, 0)])
    return [*polygons, (hull, canvas.sample_color([WHITE] if vessel_type.name == "passenger ship" else HULL_COLORS))]


def draw_background(canvas: Canvas, horizon_y: float, quay_y: float) -> None:
    """Draw the sky, hills and a quay. Its sheds and cranes are hard negatives that resemble deckhouses."""
    rng, width = canvas.rng, IMAGE_SIZE[0]
    sky_color = canvas.sample_color(SKY_COLORS)
    canvas.fill_polygon(create_rectangle(0, 0, width, horizon_y), sky_color)
    ridge = np.column_stack([np.linspace(0, width, 12), horizon_y - rng.uniform(0.3, 1, 12) * rng.uniform(0, 60)])
    canvas.fill_polygon(
        np.vstack([ridge, [(width, quay_y), (0, quay_y)]]), (sky_color + canvas.sample_color([(70, 100, 80)])) / 2
    )
    for x in rng.uniform(-20, width, rng.integers(8, 30)):
        color = 0.35 * sky_color + 0.65 * canvas.sample_color([*CARGO_COLORS, WHITE, WHITE])
        if rng.random() < 0.25:
            canvas.fill_polygon(create_rectangle(x, quay_y - 40, x + 3, quay_y), color)
            canvas.fill_polygon(create_rectangle(x - 8, quay_y - 38, x + 26, quay_y - 36), color)
        else:
            canvas.fill_polygon(create_rectangle(x, quay_y - rng.uniform(6, 34), x + rng.uniform(8, 45), quay_y), color)
    canvas.fill_polygon(create_rectangle(0, quay_y - 4, width, quay_y), canvas.sample_color([(125, 122, 118)]))


def sample_vessels(rng: np.random.Generator) -> list[tuple[int, float, float, float, bool]]:
    """Return (class_index, length_m, distance_m, center_x_px, is_moving) per vessel, by increasing distance."""
    vessels = []
    if rng.random() < 0.6:  # fishing boats moored bow to stern
        class_index, distance_m, x = CLASS_NAMES.index("fishing boat"), rng.uniform(330, 400), rng.uniform(30, 300)
        for _ in range(rng.integers(2, 6)):
            length_m = rng.uniform(18, 28)
            half_length_px = length_m * FOCAL_PX / distance_m / 2
            vessels.append((class_index, length_m, distance_m, x + half_length_px, False))
            x += 2 * half_length_px + rng.uniform(1, 6)
    for class_index in rng.integers(len(VESSEL_TYPES), size=rng.integers(2, 6)).tolist():
        length_m = rng.uniform(*VESSEL_TYPES[class_index].length_range_m)
        distance_m = np.clip(length_m * rng.uniform(3, 6), 110, 390)
        vessels.append((class_index, length_m, distance_m, rng.uniform(0.22, 0.78) * IMAGE_SIZE[0], True))
    return sorted(vessels, key=lambda vessel: vessel[2])


def render_shore_scene(rng: np.random.Generator) -> SyntheticScene:
    """Render a random shore scene."""
    canvas = Canvas(IMAGE_SIZE, rng)
    horizon_y, camera_height_m = rng.uniform(60, 110), rng.uniform(16, 25)
    canvas.draw_water(canvas.sample_color(WATER_COLORS), flatten=3)
    draw_background(canvas, horizon_y, horizon_y + FOCAL_PX * camera_height_m / 420)
    vessels: list[Vessel] = []
    layers: list[tuple[Array, Color, float]] = []  # (outline, color, opacity), in back-to-front order
    for class_index, length_m, distance_m, x, is_moving in sample_vessels(rng):
        length_px = length_m * FOCAL_PX / distance_m
        origin = np.array([x, horizon_y + FOCAL_PX * camera_height_m / distance_m])
        scale = np.array([rng.choice([-1, 1]) * length_px, -length_px])
        polygons = [
            (origin + outline * scale, color, 1.0)
            for outline, color in create_vessel_polygons(VESSEL_TYPES[class_index], canvas)
        ]
        points = np.vstack([outline for outline, _, _ in polygons])
        box = from_xyxy(np.hstack([points.min(axis=0), points.max(axis=0)])[None])
        foreground_boxes = np.array([vessel.box for vessel in vessels]).reshape(-1, 5)
        iou = compute_iou_matrix(box, foreground_boxes)[0]
        occluded_fraction = (iou / (1 + iou) * (1 + foreground_boxes[:, 2:4].prod(axis=1) / box[0, 2:4].prod())).sum()
        if (points < 0).any() or (points > IMAGE_SIZE).any() or occluded_fraction > MAX_OCCLUDED_FRACTION:
            continue
        reflection = origin + create_rectangle(-0.47, -0.04, 0.44, 0) * scale
        wake = origin + np.array([(0.46, 0), (-rng.uniform(0.8, 1.5), 0.004), (-0.6, -0.018)]) * scale
        layers = [(reflection, GLASS_COLOR, 0.3), (wake, FOAM_COLOR, 0.6 * is_moving), *polygons, *layers]
        vessels.append(
            Vessel(
                class_index,
                box[0],
                length_m,
                length_m / VESSEL_TYPES[class_index].length_beam_ratio,
                distance_m / FOCAL_PX,
            )
        )
    for layer in layers:
        canvas.fill_polygon(*layer)
    return SyntheticScene(canvas.render_image(), vessels)
