"""Training augmentation: mosaic, affine transform, then color and weather transforms."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, Size, convert_box_type
from shipdet.geometry.transforms import clip_axis_aligned_boxes, clip_oriented_boxes, clip_regions, transform_boxes
from shipdet.inference.letterbox import PADDING_VALUE, STRIDE

MIN_VISIBLE_FRACTION = 0.15  # a box clipped to less than this fraction of its area is dropped
MIN_CLIPPED_SIDE_PX = 2  # a clipped box with a shorter side is dropped
RANDOM_CROP_PROBABILITY = 0.2  # crops at a random point instead of a box provide land as background


class AnnotatedImage(NamedTuple):
    """An image and its labels. Boxes are (center x, center y, width, height, angle), in pixels and radians."""

    image: Array  # (height, width, 3), 8-bit RGB
    boxes: Array  # (n, 5)
    classes: Array  # (n,)
    ignored_boxes: Array = np.zeros((0, 5))  # (m, 5): regions that are not background, except where `boxes` cover them
    has_angles: Array | bool = True  # (n,), or one value for all. False: the box is only the vessel's extent
    source: str = ""  # see `Sample.source`

    @property
    def angle_mask(self) -> Array:
        """`has_angles` as an array (n,)."""
        return np.broadcast_to(self.has_angles, len(self.boxes))


class Tile(NamedTuple):
    """The sampled geometry of one rectangle of an augmented image."""

    source: AnnotatedImage
    matrix: Array  # (2, 3): the similarity transform from source coordinates to tile coordinates
    origin: tuple[int, int]  # the left and top of the tile in the augmented image
    size: Size


def create_placeholder_image(size: Size) -> Array:
    """Return a black image (height, width, 3) that occupies no memory, for code that reads only its shape."""
    return np.broadcast_to(np.uint8(0), (size[1], size[0], 3))


def merge_labels(tiles: Sequence[AnnotatedImage], origins: Sequence[tuple[int, int]], image: Array) -> AnnotatedImage:
    """Return `image` with the labels of `tiles`, whose top left corners are at `origins`."""
    boxes = []
    ignored_boxes = []
    for tile, (left, top) in zip(tiles, origins, strict=True):
        height, width = tile.image.shape[:2]
        offset = np.array([left, top, 0, 0, 0])
        boxes.append(tile.boxes + offset)
        ignored_boxes.append(clip_regions(tile.ignored_boxes, (width, height)) + offset)
    classes = np.concatenate([tile.classes for tile in tiles])
    has_angles = np.concatenate([tile.angle_mask for tile in tiles])
    return AnnotatedImage(image, np.concatenate(boxes), classes, np.concatenate(ignored_boxes), has_angles)


def paste_images(images: Sequence[Array], origins: Sequence[tuple[int, int]], size: Size) -> Array:
    """Copy `images` into one image of `size`, with their top left corners at `origins`. They must cover it."""
    output = np.empty((size[1], size[0], 3), np.uint8)
    for image, (left, top) in zip(images, origins, strict=True):
        output[top : top + image.shape[0], left : left + image.shape[1]] = image
    return output


def compose_tiles(tiles: Sequence[AnnotatedImage], origins: Sequence[tuple[int, int]], size: Size) -> AnnotatedImage:
    """Combine the images and labels of `tiles` into one image of `size`. See `paste_images`."""
    return merge_labels(tiles, origins, paste_images([tile.image for tile in tiles], origins, size))


@dataclass(frozen=True)
class Augmentation:
    """Geometric and photometric augmentation. `conf/augment/none.yaml` documents the fields."""

    uses_full_resolution: ClassVar[bool] = False

    oriented: bool
    mosaic: float = 0.0
    mosaic_until: float = 0.85
    flip: bool = False
    rotate: bool = False
    scale: float = 0.0
    shift: float = 0.0
    crop: float | None = None
    color: Sequence[Any] = ()

    def __call__(
        self,
        scene: AnnotatedImage,
        sample_scene: Callable[[], AnnotatedImage],
        input_size: Size,
        progress: float,
        rng: np.random.Generator,
    ) -> AnnotatedImage:
        """Return an augmented copy of `scene`.

        Args:
            scene: The image and labels to augment.
            sample_scene: Returns another random training image, for the mosaic.
            input_size: Output (width, height) in pixels, before `crop` is applied.
            progress: Fraction of the epochs that are completed.
            rng: Source of all randomness.
        """
        size = self.compute_output_size(input_size)
        tiles = self.sample_tiles(scene, sample_scene, size, progress, rng)
        image = paste_images([_warp_image(tile) for tile in tiles], [tile.origin for tile in tiles], size)
        return self.transform_labels(tiles, apply_photometric_transforms(image, self.color, rng))

    def compute_output_size(self, input_size: Size) -> Size:
        """Return the size of the augmented images, which is `input_size` unless `crop` is set."""
        if not self.crop:
            return input_size
        width, height = input_size
        crop_size_px = max(round(self.crop * (max(input_size) if self.oriented else height) / STRIDE), 2) * STRIDE
        # In shore images one vessel can span the frame, so axis-aligned crops keep the full width.
        return min(width, crop_size_px) if self.oriented else width, min(height, crop_size_px)

    def sample_tiles(
        self,
        scene: AnnotatedImage,
        sample_scene: Callable[[], AnnotatedImage],
        size: Size,
        progress: float,
        rng: np.random.Generator,
    ) -> list[Tile]:
        """Sample the geometry of an image of `size`, without reading pixels: one tile, or a mosaic's four by rows."""
        if rng.random() < self.mosaic and progress < self.mosaic_until:
            return self._sample_mosaic([scene, sample_scene(), sample_scene(), sample_scene()], size, rng)
        linear = self._sample_linear_transform(rng)
        if self.crop:
            offset = _sample_crop_offset(scene, linear, np.array(size), rng, RANDOM_CROP_PROBABILITY)
        else:
            centering_offset = (size - linear @ scene.image.shape[1::-1]) / 2
            offset = np.floor(centering_offset + rng.uniform(-1, 1, 2) * self.shift * size)
        return [Tile(scene, np.column_stack([linear, offset]), (0, 0), size)]

    def transform_labels(self, tiles: Sequence[Tile], image: Array) -> AnnotatedImage:
        """Return `image`, which is composed of `tiles`, with the transformed and clipped labels of their sources."""
        tile_labels = [self._transform_tile_labels(tile) for tile in tiles]
        if len(tiles) == 1:
            return tile_labels[0]._replace(image=image)
        return merge_labels(tile_labels, [tile.origin for tile in tiles], image)

    def _sample_linear_transform(self, rng: np.random.Generator) -> Array:
        """Return a random matrix (2, 2) that combines flip, rotation and scale."""
        angle_rad = 0.0
        if self.rotate:
            angle_rad = rng.uniform(0, 2 * np.pi) if self.oriented else rng.integers(4) * np.pi / 2
        flip_sign = -1 if self.flip and rng.random() < 0.5 else 1
        cos = np.cos(angle_rad)
        sin = np.sin(angle_rad)
        return (1 + self.scale) ** rng.uniform(-1, 1) * np.array([[flip_sign * cos, -sin], [flip_sign * sin, cos]])

    def _sample_mosaic(self, scenes: list[AnnotatedImage], size: Size, rng: np.random.Generator) -> list[Tile]:
        x, y = (rng.uniform(0.3, 0.7, 2) * size).astype(int).tolist()
        windows = [(0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size)]
        tiles = []
        for scene, (left, top, right, bottom) in zip(scenes, windows, strict=True):
            tile_size = (right - left, bottom - top)
            linear = self._sample_linear_transform(rng)
            offset = _sample_crop_offset(scene, linear, np.array(tile_size), rng)
            tiles.append(Tile(scene, np.column_stack([linear, offset]), (left, top), tile_size))
        return tiles

    def _transform_tile_labels(self, tile: Tile) -> AnnotatedImage:
        source = tile.source
        transformed = convert_box_type(transform_boxes(source.boxes, tile.matrix), self.oriented)
        clipped = (clip_oriented_boxes if self.oriented else clip_axis_aligned_boxes)(transformed, (0, 0, *tile.size))
        visible_fraction = (clipped[:, 2:4] / transformed[:, 2:4]).prod(axis=1)
        keep_mask = (visible_fraction > 0.99) | (
            (visible_fraction >= MIN_VISIBLE_FRACTION) & (clipped[:, 2:4].min(axis=1) >= MIN_CLIPPED_SIDE_PX)
        )
        return AnnotatedImage(
            create_placeholder_image(tile.size),
            convert_box_type(clipped[keep_mask], self.oriented),
            source.classes[keep_mask],
            transform_boxes(source.ignored_boxes, tile.matrix),
            source.angle_mask[keep_mask],
        )


def _warp_image(tile: Tile) -> Array:
    linear = tile.matrix[:, :2]
    offset = tile.matrix[:, 2]
    # Box coordinates start at the corner of the first pixel, OpenCV coordinates at its center.
    pixel_matrix = np.column_stack([linear, offset + linear.sum(axis=1) / 2 - 0.5])
    return cv2.warpAffine(tile.source.image, pixel_matrix, tile.size, borderValue=(PADDING_VALUE,) * 3)


def sample_photometric_parameters(
    image: Array, transforms: Sequence[Any], rng: np.random.Generator
) -> list[dict[str, Any] | None]:
    """Return the parameters that `apply_photometric_transforms` would draw from `rng`; None for a skipped transform.

    The parameters of `transforms` may depend on the shape of `image`, but not on its pixels.
    """
    _seed_transforms(transforms, rng)
    data = {"image": image}
    sampled: list[dict[str, Any] | None] = []
    for transform in transforms:
        parameters = None
        if transform.should_apply():
            parameters = transform.update_transform_params(transform.get_params(), data)
            parameters |= transform.get_params_dependent_on_data(parameters, data)
        sampled.append(parameters)
    return sampled


def apply_photometric_transforms(image: Array, transforms: Sequence[Any], rng: np.random.Generator) -> Array:
    """Apply albumentations `transforms`, which must not move boxes, to `image`."""
    _seed_transforms(transforms, rng)
    for transform in transforms:
        image = transform(image=image)["image"]
    return image


def _seed_transforms(transforms: Sequence[Any], rng: np.random.Generator) -> None:
    # Share one generator: Compose seeds all transforms identically, which would correlate rain and fog.
    python_rng = random.Random(int(rng.integers(2**32)))
    for transform in transforms:
        transform.set_random_state(rng, python_rng)


def _sample_crop_offset(
    scene: AnnotatedImage, linear: Array, window_size: Array, rng: np.random.Generator, random_probability: float = 0
) -> Array:
    """Return a translation (2,) that moves a random box into a window of `window_size`, with minimal padding.

    With `random_probability`, or if `scene` has no boxes, a random point is used instead of a box center.
    """
    image_size = np.array(scene.image.shape[1::-1])
    use_random_point = not len(scene.boxes) or (random_probability and rng.random() < random_probability)
    target_point = rng.uniform(0, image_size) if use_random_point else scene.boxes[rng.integers(len(scene.boxes)), :2]
    # The position of the image center in window coordinates.
    image_center = rng.uniform(0.1, 0.9, 2) * window_size + linear @ (image_size / 2 - target_point)
    max_shift = np.abs(np.abs(linear) @ image_size - window_size) / 2
    return image_center.clip(window_size / 2 - max_shift, window_size / 2 + max_shift) - linear @ image_size / 2
