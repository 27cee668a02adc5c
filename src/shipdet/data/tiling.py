"""Tiles of large scenes for training and scoring, and merging of the tiles' detections.

Each level's tiles are twice as large as the previous level's. A level handles the vessels that are too long for the
overlap of the previous one, so every vessel is whole in at least one tile.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from shipdet.annotations.samples import Sample, sample_evenly
from shipdet.data.splits import compute_image_digest
from shipdet.geometry.boxes import Array, Detections, Size, scale_boxes, to_xyxy
from shipdet.geometry.transforms import clip_regions
from shipdet.inference.tiling import (
    MAX_UNTILED_RATIO,
    OVERLAP_FRACTION,
    Window,
    drop_truncated_detections,
    merge_window_detections,
)
from shipdet.io.images import read_image, resize_long_side, write_image
from shipdet.utils.logging import track_progress

MIN_SCENE_SIDE_PX = 2048  # a dataset without larger images is never tiled by default
MIN_UNTILED_LENGTH_PX = 12  # input pixels: tiling starts when 25% of the ships are shorter
TARGET_LENGTH_PX = 24  # input pixels that 75% of the ships reach in a tile
MAX_TILES_PER_SIDE = 16  # before overlap, in a typical scene
# Of the previous level's overlap. The margin covers boxes that `drop_truncated_detections` drops near an edge.
MIN_EXTENT_FRACTION = 0.75


class Tile(NamedTuple):
    """A window of a scene, and the vessels for which it is responsible."""

    window: Window
    scale: float  # pixels of the tile's image per pixel of the scene
    min_extent_px: float  # in the scene; a vessel with a smaller axis-aligned extent belongs to a finer level


@dataclass(frozen=True, eq=False, kw_only=True)
class SceneTile(Sample):
    """The sample of one `tile`, whose detections are scored against the labels of the whole `scene`."""

    scene: Sample
    tile: Tile


def select_tile_size(samples: Sequence[Sample], image_size: int) -> int | None:
    """Return the tile side in pixels at which ships are resolvable at `image_size`, or None if whole images suffice."""
    samples = [sample for sample in samples if len(sample.boxes)]
    if not samples:
        return None
    lengths_px = np.concatenate([sample.boxes[:, 2:4].max(axis=1) for sample in samples])
    scene_sides_px = np.repeat([max(sample.size) for sample in samples], [len(sample.boxes) for sample in samples])
    is_unresolved = lengths_px * image_size / scene_sides_px < MIN_UNTILED_LENGTH_PX
    is_unresolved &= scene_sides_px >= MIN_SCENE_SIDE_PX
    if is_unresolved.mean() < 0.25:
        return None
    side_px = np.quantile(lengths_px, 0.25) * image_size / TARGET_LENGTH_PX
    return round(max(side_px, image_size, np.median(scene_sides_px) / MAX_TILES_PER_SIDE))


def compute_tiles(size: Size, tile_size: int) -> list[Tile]:
    """Return the tiles of a scene of `size`, from the finest level to the whole scene."""
    tiles = []
    side_px = tile_size
    min_extent_px = 0.0
    while max(size) > MAX_UNTILED_RATIO * side_px:
        for top, bottom in _compute_spans(size[1], side_px):
            for left, right in _compute_spans(size[0], side_px):
                tiles.append(Tile(Window((left, top, right, bottom), side_px), tile_size / side_px, min_extent_px))
        min_extent_px = MIN_EXTENT_FRACTION * OVERLAP_FRACTION * side_px
        side_px *= 2
    return [*tiles, Tile(Window((0, 0, *size), max(size)), tile_size / side_px, min_extent_px)]


def _compute_spans(length_px: int, side_px: int) -> list[tuple[int, int]]:
    """Cover `length_px` with (start, end) spans of `side_px` that overlap by `OVERLAP_FRACTION` or more."""
    last_start = max(length_px - side_px, 0)
    span_count = math.ceil(last_start / ((1 - OVERLAP_FRACTION) * side_px)) + 1
    starts = np.linspace(0, last_start, span_count).round().astype(int).tolist()
    return [(start, min(start + side_px, length_px)) for start in starts]


def _compute_extents(boxes: Array) -> Array:
    xyxy = to_xyxy(boxes)
    return (xyxy[:, 2:] - xyxy[:, :2]).max(axis=1)


def crop_sample(scene: Sample, tile: Tile, image_path: Path) -> Sample:
    """Return the sample of `tile`, whose image is to be at `image_path`. A truncated vessel is an ignored region."""
    left, top, right, bottom = tile.window.xyxy
    window_size = (right - left, bottom - top)
    long_side_px = round(max(window_size) * tile.scale)
    scale = long_side_px / max(window_size)
    offset = np.array([left, top, 0, 0, 0])
    xyxy = to_xyxy(scene.boxes).clip(0, scene.size * 2)  # the scene's own border truncates nothing
    is_contained = ((xyxy[:, :2] >= (left, top)) & (xyxy[:, 2:] <= (right, bottom))).all(axis=1)
    is_visible = ((xyxy[:, 2:] > (left, top)) & (xyxy[:, :2] < (right, bottom))).all(axis=1)
    regions = np.vstack([scene.ignored_boxes, scene.boxes[is_visible & ~is_contained]])
    return replace(
        scene,
        name=f"{scene.name}@{left}_{top}_{tile.window.side_px}",
        image=image_path,
        size=(round(window_size[0] * scale), round(window_size[1] * scale)),
        boxes=scale_boxes(scene.boxes[is_contained] - offset, scale),
        classes=scene.classes[is_contained],
        ignored_boxes=scale_boxes(clip_regions(regions - offset, window_size), scale),
        ignored_classes=None,
        version_1_labels=None,
    )


def _crop_samples(scene: Sample, tile_size: int, directory: Path) -> Iterator[tuple[Tile, Sample]]:
    for tile in compute_tiles(scene.size, tile_size):
        yield tile, crop_sample(scene, tile, directory / f"{'_'.join(map(str, tile.window.xyxy))}-{tile_size}.png")


def _write_tile_images(image: Array, tiles: Sequence[tuple[Tile, Sample]]) -> None:
    for tile, sample in tiles:
        write_image(sample.image, resize_long_side(tile.window.crop_image(image), max(sample.size)))


def _get_cache_directory(scene: Sample) -> Path:
    return user_cache_path("shipdet") / "tiles" / compute_image_digest(scene)


def _write_missing_tile_images(scene: Sample, tiles: Sequence[tuple[Tile, Sample]]) -> None:
    if missing_tiles := [(tile, sample) for tile, sample in tiles if not sample.image.exists()]:
        _write_tile_images(read_image(scene.image), missing_tiles)


def create_training_tiles(scenes: Sequence[Sample], tile_size: int) -> list[Sample]:
    """Replace each large scene by its tiles that have vessels, and as many background tiles, but at least one.

    The tiles' images are stored in the user cache directory.
    """
    samples = []
    for scene in track_progress(scenes, "Tiling", len(scenes)):
        if max(scene.size) <= MAX_UNTILED_RATIO * tile_size:
            samples.append(scene)
            continue
        selected = []
        background = []
        for tile, sample in _crop_samples(scene, tile_size, _get_cache_directory(scene)):
            if (_compute_extents(sample.boxes) >= tile.min_extent_px * tile.scale).any():
                selected.append((tile, sample))
            elif not len(sample.boxes):
                background.append((tile, sample))
        selected += sample_evenly(background, max(len(selected), 1))
        _write_missing_tile_images(scene, selected)
        samples += [sample for _, sample in selected]
    return samples


def create_validation_tiles(scenes: Sequence[Sample], tile_size: int) -> list[Sample]:
    """Return every tile of `scenes` as a `SceneTile`. The images are stored like those of `create_training_tiles`."""
    samples: list[Sample] = []
    for scene in track_progress(scenes, "Tiling", len(scenes)):
        tiles = list(_crop_samples(scene, tile_size, _get_cache_directory(scene)))
        _write_missing_tile_images(scene, tiles)
        samples += [SceneTile(**vars(sample), scene=scene, tile=tile) for tile, sample in tiles]
    return samples


def create_scoring_tiles(
    scene: Sample, tile_size: int, directory: Path, transform: Callable[[Array, np.random.Generator], Array]
) -> list[tuple[Tile, Sample]]:
    """Write every tile of `scene` to `directory`, after applying `transform`, seeded by name, to the whole image."""
    tiles = list(_crop_samples(scene, tile_size, directory))
    rng = np.random.default_rng(zlib.crc32(scene.name.encode()))
    _write_tile_images(transform(read_image(scene.image), rng), tiles)
    return tiles


def merge_tile_detections(
    size: Size, tiles: Sequence[tuple[Tile, Sample]], detections: Sequence[Detections], iou_threshold: float
) -> Detections:
    """Return the detections in a scene of `size`, given the `detections` in the image of each of its `tiles`."""
    scene_detections = []
    for (tile, sample), tile_detections in zip(tiles, detections, strict=True):
        left, top, right, bottom = tile.window.xyxy
        boxes = scale_boxes(tile_detections.boxes, max(right - left, bottom - top) / max(sample.size))
        selected = replace(tile_detections, boxes=boxes)[_compute_extents(boxes) >= tile.min_extent_px]
        scene_detections.append(drop_truncated_detections(selected, tile.window, size))
    return merge_window_detections(scene_detections, np.array([tile.window.xyxy for tile, _ in tiles]), iou_threshold)
