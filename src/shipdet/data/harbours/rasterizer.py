"""Rasterization primitives for the overhead and shore scenes."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, Size

SUPERSAMPLING_FACTOR = 2  # supersampling factor, which antialiases edges without shifting them
SUBPIXEL_BITS = 4
type Color = Sequence[float] | Array
FOAM_COLOR, WHITE, GLASS_COLOR = (225, 235, 238), (232, 232, 228), (35, 45, 60)
CARGO_COLORS = np.array([(170, 60, 45), (40, 85, 150), (200, 160, 60), (60, 125, 90), (190, 190, 190), (205, 110, 40)])


@dataclass(frozen=True)
class Vessel:
    label: int
    box: Array  # (5,), pixels
    length_m: float
    beam_m: float
    metres_per_pixel: float  # at the vessel's distance


@dataclass(frozen=True)
class SyntheticScene:
    image: Array  # 8-bit RGB
    vessels: list[Vessel]


def create_rectangle(left: float, top: float, right: float, bottom: float) -> Array:
    """Return the corners (4, 2) of an axis-aligned rectangle."""
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


class Canvas:
    """A supersampled RGB drawing surface. All coordinates are in pixels of the output image."""

    def __init__(self, size: Size, rng: np.random.Generator) -> None:
        self.size, self.rng = size, rng
        self.pixels = np.zeros((size[1] * SUPERSAMPLING_FACTOR, size[0] * SUPERSAMPLING_FACTOR, 3), np.uint8)

    def sample_noise(self, scale_x_px: float, scale_y_px: float) -> Array:
        """Return smooth noise (height, width, 1) with a standard deviation of about 1 and the given feature size."""
        coarse = self.rng.standard_normal(
            (int(self.size[1] / scale_y_px) + 2, int(self.size[0] / scale_x_px) + 2), np.float32
        )
        return cv2.resize(coarse, self.size, interpolation=cv2.INTER_CUBIC)[..., None]

    def draw_water(self, color: Color, flatten: float = 1.0) -> None:
        """Fill the canvas with swell, ripples and patches of sun glint. `flatten` is the waves' horizontal stretch."""
        rng = self.rng
        ripples = self.sample_noise(4 * flatten, 2)
        shade = (
            5 * self.sample_noise(120, 90)
            + rng.uniform(1, 5) * self.sample_noise(18 * flatten, 7)
            + rng.uniform(2, 7) * ripples
        )
        glint = (ripples + 0.6 * self.sample_noise(150, 110) - rng.uniform(1.8, 3.2)).clip(0, 1) * 260
        surface = (np.asarray(color, np.float32) + shade + glint).clip(0, 255).astype(np.uint8)
        self.pixels[:] = cv2.resize(surface, self.pixels.shape[1::-1])

    def fill_polygon(self, outline: Array, color: Color, opacity: float = 1.0) -> None:
        """Fill the polygon `outline` (n, 2) with `color`."""
        points = outline * SUPERSAMPLING_FACTOR - 0.5
        left, top = np.floor(points.min(axis=0)).astype(int).clip(0)
        right, bottom = (points.max(axis=0) + 2).astype(int).clip(0)
        region = self.pixels[top:bottom, left:right]
        if not region.size:
            return
        overlay = region.copy()
        fixed_points = np.rint((points - (left, top)) * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(overlay, [fixed_points], np.clip(color, 0, 255).tolist(), shift=SUBPIXEL_BITS)
        region[:] = cv2.addWeighted(overlay, opacity, region, 1 - opacity, 0)

    def sample_color(self, colors: Sequence[Color] | Array, std: float = 10) -> Array:
        """Return a random one of `colors`, with Gaussian noise of `std` in brightness and `std / 2` per channel."""
        return self.rng.choice(np.array(colors)) + self.rng.normal(0, std) + self.rng.normal(0, std / 2, 3)

    def render_image(self) -> Array:
        """Return the downsampled 8-bit RGB image, with haze, uneven illumination and sensor noise."""
        rng = self.rng
        image = cv2.resize(self.pixels, self.size, interpolation=cv2.INTER_AREA).astype(np.float32)
        haze = rng.uniform(0, 0.25)
        light = rng.uniform(0.8, 1.15) + 0.04 * self.sample_noise(160, 160)
        return ((image * (1 - haze) + 200 * haze) * light + 2.5 * self.sample_noise(1, 1)).clip(0, 255).astype(np.uint8)
