"""Fog as an albumentations transform. The library's implementation is slower than a training step."""

from typing import Any

import albumentations
import cv2
import numpy as np

from shipdet.geometry.boxes import Array

OPACITY_GRID_SHAPE = (4, 4)


class Fog(albumentations.ImageOnlyTransform):
    """Blends the image with light gray. The opacity varies smoothly around a mean sampled from the `density` range."""

    def __init__(self, density: tuple[float, float] = (0.2, 0.6), p: float = 0.5) -> None:
        super().__init__(p=p)
        self.density = density

    def get_params(self) -> dict[str, Any]:
        rng = self.random_generator
        opacity_grid = rng.uniform(*self.density) + rng.uniform(-0.15, 0.15, OPACITY_GRID_SHAPE)
        return {"opacity_grid": opacity_grid.clip(0, 1).astype(np.float32), "airlight": int(rng.integers(190, 240))}

    def apply(self, img: Array, opacity_grid: Array, airlight: int, **_: Any) -> Array:
        opacity = cv2.resize(opacity_grid, (img.shape[1], img.shape[0]))
        return cv2.blendLinear(img, np.full_like(img, airlight), 1 - opacity, opacity)
