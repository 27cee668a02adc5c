"""Augmentation that simulates drone video from still images: varied scales, tilted views and rows of moored hulls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import cv2
import numpy as np

from shipdet.data.augmentation.hull_pasting import HullPaster
from shipdet.data.augmentation.pipeline import AnnotatedImage, apply_photometric_transforms, compose_tiles
from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, Size, canonicalize_boxes, from_xyxy
from shipdet.geometry.homography import PIXEL_CENTER_SHIFT
from shipdet.geometry.iou import compute_ioa_matrix
from shipdet.geometry.transforms import clip_oriented_boxes, project_boxes, project_regions
from shipdet.inference.letterbox import PADDING_VALUE, STRIDE
from shipdet.inference.tiling import SMALL_VESSEL_PX

MIN_VISIBLE_FRACTION = 0.4  # of a vessel's length; a vessel clipped to less becomes an ignored region
MIN_INSIDE_FRACTION = 0.7  # of a clipped box's area
MIN_LENGTH_PX = 9  # a shorter vessel becomes an ignored region
MAX_MAGNIFICATION = 2.5
MAX_ROLL_RAD = np.radians(7)  # of an oblique image
RANDOM_CENTER_PROBABILITY = 0.3  # that a tile is not centered near a vessel


@dataclass(frozen=True)
class FlightAugmentation:
    """A grid of tiles, each a perspective view of one full-resolution image. See `conf/augment/flight.yaml`."""

    uses_full_resolution: ClassVar[bool] = True

    oriented: bool
    crop: float = 0.8
    grid_probabilities: Sequence[float] = (0.4, 0.45, 0.15)
    scale_range: Sequence[float] = (0.7, 2.2)
    tilt_probability: float = 0.3
    max_tilt_deg: float = 50
    oblique_sources: Sequence[str] = ()
    paste: HullPaster | None = None
    color: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if not self.oriented:
            raise InputError("augment=flight requires oriented boxes, but model.oriented is false")

    def __call__(
        self,
        scene: AnnotatedImage,
        sample_scene: Callable[[], AnnotatedImage],
        input_size: Size,
        progress: float,
        rng: np.random.Generator,
    ) -> AnnotatedImage:
        """Return a square image of side `crop * max(input_size)`. `sample_scene` returns another training image."""
        side_px = max(round(self.crop * max(input_size) / STRIDE), 2) * STRIDE
        grid_size = 1 + rng.choice(len(self.grid_probabilities), p=self.grid_probabilities)
        columns, rows = (_sample_grid_lines(side_px, grid_size, rng) for _ in range(2))
        tiles: list[AnnotatedImage] = []
        origins = []
        for top, bottom in pairwise(rows):
            for left, right in pairwise(columns):
                source = sample_scene() if tiles else scene
                # Smaller tiles show smaller vessels, so that most of them fit.
                log_scales = np.log([self.scale_range[0] / grid_size, self.scale_range[1] / grid_size**0.5])
                scale = np.exp(rng.uniform(*log_scales)) * _compute_reference_scale(source, max(input_size))
                tiles.append(
                    self._render_tile(source, min(scale, MAX_MAGNIFICATION), (right - left, bottom - top), rng)
                )
                origins.append((left, top))
        composed = compose_tiles(tiles, origins, (side_px, side_px))
        return composed._replace(image=apply_photometric_transforms(composed.image, self.color, rng))

    def _render_tile(self, scene: AnnotatedImage, scale: float, size: Size, rng: np.random.Generator) -> AnnotatedImage:
        is_nadir = scene.source not in self.oblique_sources
        angle_rad = rng.uniform(-1, 1) * (np.pi if is_nadir else MAX_ROLL_RAD)
        cos = np.cos(angle_rad)
        sin = np.sin(angle_rad)
        flip_sign = rng.choice([-1, 1])
        linear = scale * np.array([[flip_sign * cos, -sin], [flip_sign * sin, cos]])
        homography = np.eye(3)
        homography[:2] = np.column_stack([linear, -linear @ _sample_center(scene, linear, size, rng)])
        if is_nadir and rng.random() < self.tilt_probability:
            homography = (
                create_tilt_homography(np.radians(rng.uniform(0, self.max_tilt_deg)), 1.5 * max(size)) @ homography
            )
        homography = np.array([[1, 0, size[0] / 2], [0, 1, size[1] / 2], [0, 0, 1]]) @ homography
        tile = warp_scene(scene, homography, scale, size)
        return self.paste(tile, rng) if self.paste and is_nadir else tile


def create_tilt_homography(tilt_rad: float, focal_px: float) -> Array:
    """Return the homography (3, 3) of a nadir camera that orbits the origin to `tilt_rad` from the vertical."""
    return np.array([[1, 0, 0], [0, np.cos(tilt_rad), 0], [0, -np.sin(tilt_rad) / focal_px, 1]])


def warp_scene(scene: AnnotatedImage, homography: Array, scale: float, size: Size) -> AnnotatedImage:
    """Apply `homography` (3, 3), whose magnification is about `scale`, and crop the result to `size`."""
    image = scene.image
    to_source = np.eye(3)
    while scale < 0.55 and min(image.shape[:2]) > 1:  # bilinear sampling alone would alias
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        to_source = to_source @ np.diag([2, 2, 1])
        scale *= 2
    # Box coordinates start at the corner of the first pixel, OpenCV coordinates at its center.
    pixel_homography = np.linalg.inv(PIXEL_CENTER_SHIFT) @ homography @ to_source @ PIXEL_CENTER_SHIFT
    image = cv2.warpPerspective(image, pixel_homography, size, borderValue=(PADDING_VALUE,) * 3)

    projected = canonicalize_boxes(project_boxes(scene.boxes, homography))
    clipped = clip_oriented_boxes(projected, (0, 0, *size))
    keep_mask = clipped[:, 2] >= np.maximum(MIN_VISIBLE_FRACTION * projected[:, 2], MIN_LENGTH_PX)
    # Clipping preserves the beam, so a box that is wider than the tile would overlap adjacent tiles.
    tile_box = from_xyxy(np.array([[0, 0, *size]]))
    inside_fraction = compute_ioa_matrix(clipped, tile_box)[:, 0]
    keep_mask &= (inside_fraction >= MIN_INSIDE_FRACTION) & (clipped[:, 3] < min(size))
    center_distances = np.abs(projected[:, :2] - np.array(size) / 2) - np.array(size) / 2
    may_be_visible = (center_distances < projected[:, 2:3] / 2).all(axis=1) & (projected[:, 2] > 0)
    ignored_boxes = np.vstack(
        [project_regions(scene.ignored_boxes, homography), projected[may_be_visible & ~keep_mask]]
    )
    boxes = canonicalize_boxes(clipped[keep_mask])
    return AnnotatedImage(
        image, boxes, scene.classes[keep_mask], ignored_boxes, scene.angle_mask[keep_mask], scene.source
    )


def _compute_reference_scale(scene: AnnotatedImage, input_side_px: int) -> float:
    """Return the scale at which `scene` fits the input, or a larger one, up to 1, that resolves its vessels."""
    resolving_scale = min(SMALL_VESSEL_PX / np.median(scene.boxes[:, 2]), 1) if len(scene.boxes) else 0
    return max(input_side_px / max(scene.image.shape[:2]), float(resolving_scale))


def _sample_grid_lines(side_px: int, grid_size: int, rng: np.random.Generator) -> list[int]:
    inner_lines = (np.arange(1, grid_size) + rng.uniform(-0.3, 0.3, grid_size - 1)) * side_px / grid_size
    return [0, *inner_lines.astype(int).tolist(), side_px]


def _sample_center(scene: AnnotatedImage, linear: Array, size: Size, rng: np.random.Generator) -> Array:
    """Return the source point (2,) for the center of a tile, such that the tile is mostly inside the source image."""
    image_size = np.array(scene.image.shape[1::-1])
    half_extent = np.array(size) / np.hypot(*linear[0]) / 2
    if len(scene.boxes) and rng.random() > RANDOM_CENTER_PROBABILITY:
        center = scene.boxes[rng.integers(len(scene.boxes)), :2] + rng.uniform(-0.7, 0.7, 2) * half_extent
    else:
        center = rng.uniform(0, image_size)
    max_shift = np.abs(image_size / 2 - half_extent)
    return center.clip(image_size / 2 - max_shift, image_size / 2 + max_shift)
