"""Batched PyTorch versions of photometric transforms, which apply parameters that were sampled on the host.

Each has the result of the albumentations transform that it wraps, up to 8-bit rounding. Shapes are static, and a row
of zeros is the identity, so a batch needs no control flow for the images that skip a transform.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import albumentations
import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shipdet.data.augmentation.fog import OPACITY_GRID_SHAPE, Fog
from shipdet.data.augmentation.pipeline import create_placeholder_image, sample_photometric_parameters
from shipdet.geometry.boxes import Array, Size


class BatchedTransform(ABC):
    """The device version of `transform`, for images of `size`."""

    def __init__(self, transform: Any, size: Size) -> None:
        self.transform = transform
        self.size = size

    @staticmethod
    def supports(transform: Any) -> bool:
        """Return whether the options of `transform` are implemented."""
        return True

    @property
    @abstractmethod
    def parameter_count(self) -> int:
        """The length of one image's row of parameters."""

    @abstractmethod
    def encode_parameters(self, parameters: dict[str, Any]) -> Sequence[float] | Array:
        """Convert the `parameters` that the transform sampled to at most `parameter_count` values."""

    @abstractmethod
    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        """Transform float `images` (n, height, width, 3), in [0, 255], by `parameters` (n, parameter_count)."""


def _split_scalars(parameters: Tensor) -> tuple[Tensor, ...]:
    """Split `parameters` (n, k) into k tensors (n, 1, 1, 1), which broadcast with images."""
    return parameters[:, None, None].split(1, dim=3)


class BatchedBrightnessContrast(BatchedTransform):
    parameter_count = 2

    @staticmethod
    def supports(transform: Any) -> bool:
        return transform.brightness_by_max  # otherwise the parameters depend on the pixels

    def encode_parameters(self, parameters: dict[str, Any]) -> Sequence[float]:
        return parameters["alpha"] - 1, parameters["beta"]

    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        contrast, brightness = _split_scalars(parameters)
        return torch.addcmul(brightness, images, 1 + contrast).clamp(0, 255)


class BatchedHueSaturationValue(BatchedTransform):
    parameter_count = 3

    def encode_parameters(self, parameters: dict[str, Any]) -> Sequence[float]:
        # OpenCV's hue has 30 units per sextant, and albumentations rounds the shifted hue down.
        return np.floor(parameters["hue_shift"]) / 30, parameters["sat_shift"] / 255, parameters["val_shift"]

    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        hue_shift, saturation_shift, value_shift = _split_scalars(parameters)
        red, green, blue = images.split(1, dim=3)
        value = red.maximum(green).maximum(blue)
        chroma = value - red.minimum(green).minimum(blue)
        nonzero_chroma = chroma.clamp(min=1e-6)
        # Each channel is value * (1 - saturation * weight), and the weights depend only on the hue.
        if any(self.transform.hue_shift_limit):
            hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
            hue = torch.where(value == red, green - blue, hue) / nonzero_chroma + hue_shift
            sextants = (hue + torch.arange(5, 0, -2, device=images.device)) % 6
            weights = (2 - (sextants - 2).abs()).clamp(0, 1)
        else:
            weights = (value - images) / nonzero_chroma
        saturation = chroma / value.clamp(min=1e-6)
        is_gray = chroma < 0.5  # in 8 bits; such a pixel has no hue
        saturation = torch.where(is_gray, saturation, (saturation + saturation_shift).clamp(0, 1))
        value = (value + value_shift).clamp(0, 255)
        return torch.addcmul(value, weights, -value * saturation)


class BatchedCoarseDropout(BatchedTransform):
    @staticmethod
    def supports(transform: Any) -> bool:
        return isinstance(transform.fill, int | float)

    @property
    def parameter_count(self) -> int:
        return 4 * self.transform.num_holes_range[1]

    def encode_parameters(self, parameters: dict[str, Any]) -> Array:
        return parameters["holes"].ravel()

    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        left, top, right, bottom = parameters.unflatten(1, (-1, 4, 1)).unbind(dim=2)
        x, y = (torch.arange(length, device=images.device) for length in self.size)
        column_masks = (x >= left) & (x < right)  # (n, holes, width)
        row_masks = (y >= top) & (y < bottom)
        hole_counts = row_masks.float().mT @ column_masks.float()
        return images.masked_fill(hole_counts[..., None] > 0, self.transform.fill)


class BatchedRain(BatchedTransform):
    """A row holds 1, the pixel offsets of one streak, and the position of each drop."""

    def __init__(self, transform: Any, size: Size) -> None:
        super().__init__(transform, size)
        self.max_slant_px = int(np.abs(transform.slant_range).max()) + 1
        self.streak_pixel_count = (transform.drop_length or max(size[1] // 8, 1)) + self.max_slant_px + 1

    @staticmethod
    def supports(transform: Any) -> bool:
        return transform.rain_type == "default" and transform.drop_width == 1 and len(set(transform.drop_color)) == 1

    @property
    def parameter_count(self) -> int:
        return 1 + 2 * self.streak_pixel_count + 2 * (self.size[1] // 3)

    def encode_parameters(self, parameters: dict[str, Any]) -> Array:
        start_x = self.max_slant_px
        length_px = parameters["drop_length"]
        streak = np.zeros((length_px + 1, 2 * start_x + 1), np.uint8)
        cv2.line(streak, (start_x, 0), (int(start_x + parameters["slant"]), length_px), (1,), 1, cv2.LINE_4)
        offsets = np.resize(np.argwhere(streak)[:, ::-1] - (start_x, 0), (self.streak_pixel_count, 2))
        return np.concatenate([[1], offsets.ravel(), parameters["rain_drops"].ravel()])

    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        width, height = self.size
        (is_applied,) = _split_scalars(parameters[:, :1])
        points = parameters[:, 1:].long().unflatten(1, (-1, 2))
        offsets = points[:, : self.streak_pixel_count]
        drops = points[:, self.streak_pixel_count :]
        x, y = (drops[:, :, None] + offsets[:, None]).flatten(1, 2).unbind(dim=2)
        # One extra column on each side receives the pixels that are outside the image.
        pixel_indices = y * (width + 2) + x.clamp(-1, width) + 1
        streaks = images.new_zeros(len(images), height * (width + 2)).scatter(1, pixel_indices, 1.0)
        streaks = streaks.view(-1, 1, height, width + 2)[..., 1:-1]
        kernel = max(self.transform.blur_value, 1)
        streaks = functional.pad(streaks, (kernel // 2, (kernel - 1) // 2) * 2, mode="reflect")
        streaks = functional.avg_pool2d(streaks, kernel, stride=1).permute(0, 2, 3, 1)
        brightness = 1 + is_applied * (self.transform.brightness_coefficient - 1)
        images = torch.addcmul(images, streaks, is_applied * self.transform.drop_color[0])
        return images.clamp(max=255) * brightness


class BatchedFog(BatchedTransform):
    parameter_count = 1 + OPACITY_GRID_SHAPE[0] * OPACITY_GRID_SHAPE[1]

    def encode_parameters(self, parameters: dict[str, Any]) -> Array:
        return np.array([parameters["airlight"], *parameters["opacity_grid"].flat])

    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        (airlight,) = _split_scalars(parameters[:, :1])
        opacity_grid = parameters[:, 1:].reshape(-1, 1, *OPACITY_GRID_SHAPE)
        opacity = functional.interpolate(opacity_grid, self.size[::-1], mode="bilinear").permute(0, 2, 3, 1)
        return torch.lerp(images, airlight, opacity)


BATCHED_TRANSFORMS: dict[type, type[BatchedTransform]] = {
    albumentations.RandomBrightnessContrast: BatchedBrightnessContrast,
    albumentations.HueSaturationValue: BatchedHueSaturationValue,
    albumentations.CoarseDropout: BatchedCoarseDropout,
    albumentations.RandomRain: BatchedRain,
    Fog: BatchedFog,
}


def has_batched_version(transform: Any) -> bool:
    """Return whether `BatchedPhotometry` supports the albumentations `transform`."""
    return type(transform) in BATCHED_TRANSFORMS and BATCHED_TRANSFORMS[type(transform)].supports(transform)


class BatchedPhotometry:
    """A sequence of albumentations `transforms` for images of `size`, sampled per image and applied per batch."""

    def __init__(self, transforms: Sequence[Any], size: Size) -> None:
        self.transforms = list(transforms)
        self.placeholder_image = create_placeholder_image(size)
        self.batched_transforms = [BATCHED_TRANSFORMS[type(transform)](transform, size) for transform in transforms]
        self.offsets: list[int] = np.cumsum([0, *(item.parameter_count for item in self.batched_transforms)]).tolist()

    def sample_parameters(self, rng: np.random.Generator) -> Array:
        """Return one image's row of parameters, from the same draws of `rng` as `apply_photometric_transforms`."""
        row = np.zeros(self.offsets[-1], np.float32)
        sampled = sample_photometric_parameters(self.placeholder_image, self.transforms, rng)
        for transform, offset, parameters in zip(self.batched_transforms, self.offsets, sampled, strict=False):
            if parameters is not None:
                values = transform.encode_parameters(parameters)
                row[offset : offset + len(values)] = values
        return row

    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        """Apply one row of `parameters` to each of the float `images` (n, height, width, 3), and return uint8."""
        for transform, offset in zip(self.batched_transforms, self.offsets, strict=False):
            images = transform(images, parameters[:, offset : offset + transform.parameter_count])
        return images.round().clamp(0, 255).to(torch.uint8)
