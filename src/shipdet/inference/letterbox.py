"""Letterboxing: resizing and padding an image to a network's input size while preserving its aspect ratio."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from shipdet.geometry.boxes import Array, Size
from shipdet.io.images import resize_long_side

STRIDE = 32  # the input's width and height are multiples of this
PADDING_VALUE = 114  # the gray level of the padding


def compute_input_size(sizes: Iterable[Size], long_side_px: int) -> Size:
    """Return the smallest input size that contains each of `sizes` after scaling to `long_side_px`."""
    image_sizes = np.array(list(sizes))
    max_size = (image_sizes * long_side_px / image_sizes.max(axis=1, keepdims=True)).max(axis=0)
    width, height = (math.ceil(max(round(length_px), 1) / STRIDE) * STRIDE for length_px in max_size)
    return width, height


@dataclass(frozen=True)
class Letterbox:
    """The transform that scales an image of `image_size` to `long_side_px` and centers it in `input_size`."""

    image_size: Size
    long_side_px: int
    input_size: Size

    @classmethod
    def fit(cls, image_size: Size, long_side_px: int) -> Self:
        """Return the transform with the smallest input size."""
        return cls(image_size, long_side_px, compute_input_size([image_size], long_side_px))

    @property
    def scale(self) -> float:
        return self.long_side_px / max(self.image_size)

    @cached_property
    def offset(self) -> Array:
        return (np.array(self.input_size) - np.rint(np.array(self.image_size) * self.scale).astype(int)) // 2

    def pad_image(self, resized: Array) -> Array:
        """Pad `resized`, the output of `resize_long_side`, to the input size."""
        padded = np.full((self.input_size[1], self.input_size[0], 3), PADDING_VALUE, np.uint8)
        left, top = self.offset
        padded[top : top + resized.shape[0], left : left + resized.shape[1]] = resized
        return padded

    def to_input(self, boxes: Array) -> Array:
        """Convert `boxes` (n, 5) from image coordinates to input coordinates."""
        return np.hstack([boxes[:, :2] * self.scale + self.offset, boxes[:, 2:4] * self.scale, boxes[:, 4:]])

    def to_image(self, boxes: Array) -> Array:
        """Convert `boxes` (n, 5) from input coordinates to image coordinates."""
        return np.hstack([(boxes[:, :2] - self.offset) / self.scale, boxes[:, 2:4] / self.scale, boxes[:, 4:]])


def letterbox_image(image: Array, long_side_px: int) -> Array:
    """Return `image` letterboxed to the smallest input size for `long_side_px`."""
    letterbox = Letterbox.fit((image.shape[1], image.shape[0]), long_side_px)
    return letterbox.pad_image(resize_long_side(image, long_side_px))
