"""Sun glint and dusk as albumentations transforms."""

from typing import Any

import albumentations
import cv2
import numpy as np

from shipdet.geometry.boxes import Array

GLINT_PATCH_GRID = (4, 4)


class SunGlint(albumentations.ImageOnlyTransform):
    """Adds bright specks of a few pixels, in patches, and the haze around them."""

    def get_params(self) -> dict[str, Any]:
        rng = self.random_generator
        patches = rng.uniform(-1, 1, GLINT_PATCH_GRID).clip(0).astype(np.float32)
        return {"patches": patches, "speck_size_px": rng.uniform(1.5, 5, 2), "seed": int(rng.integers(2**32))}

    def apply(self, img: Array, patches: Array, speck_size_px: Array, seed: int, **_: Any) -> Array:
        size = img.shape[1], img.shape[0]
        noise_shape = np.maximum(np.array(img.shape[:2]) / speck_size_px, 1).astype(int)
        noise = np.random.default_rng(seed).random(noise_shape, np.float32)
        density = cv2.resize(patches, noise.shape[::-1])
        brightness = np.where(noise < 0.15 * density, 255, 50 * density).astype(np.uint8)
        return cv2.add(img, cv2.cvtColor(cv2.resize(brightness, size), cv2.COLOR_GRAY2RGB))


class Dusk(albumentations.ImageOnlyTransform):
    """Darkens the image, with a color cast between blue and orange."""

    def get_params(self) -> dict[str, Any]:
        rng = self.random_generator
        channel_gains = rng.uniform(0.35, 0.9) * (1 + rng.uniform(-0.3, 0.3) * np.array([1, 0, -1]))
        return {"channel_gains": channel_gains, "gamma": rng.uniform(0.9, 1.5)}

    def apply(self, img: Array, channel_gains: Array, gamma: float, **_: Any) -> Array:
        lookup_table = 255 * np.linspace(0, 1, 256)[:, None, None] ** gamma * channel_gains
        return cv2.LUT(img, lookup_table.clip(0, 255).astype(np.uint8))
