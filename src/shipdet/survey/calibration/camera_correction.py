"""A Gaussian estimate of the errors that all cameras of a flight share."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.geometry.camera import Camera

LOG_FOCAL, LOG_HEIGHT, PITCH_DEG, ROLL_DEG = range(4)  # indices of the parameters
MIN_PRIOR_STD = 1e-5  # keeps a covariance invertible
MIN_HEIGHT_FRACTION = 0.1  # keeps a camera of a low frame above the plane


class DeckOffset(NamedTuple):
    """The height of one vessel's deck above the mean deck of the flight, at the uncorrected scale."""

    mean_m: float = 0.0
    std_m: float = 0.0


NO_DECK_OFFSET = DeckOffset()


@dataclass(frozen=True, kw_only=True)
class CameraCorrection:
    """The mean (4,) and the covariance (4, 4) of the corrections to focal length, height, pitch and roll.

    The first two are log ratios, so that the size in a nadir view is linear in both. The height ratio holds at
    `reference_height`, and cameras at other heights move by the same distance.
    """

    mean: Array = field(default_factory=lambda: np.zeros(4))
    covariance: Array
    reference_height: float

    @classmethod
    def from_stds(cls, stds: Array, reference_height: float) -> Self:
        """Return the zero correction with the independent standard deviations `stds` (4,)."""
        return cls(covariance=np.diag(np.maximum(stds, MIN_PRIOR_STD) ** 2), reference_height=reference_height)

    def correct_camera(self, camera: Camera, deck_offset_m: float = 0) -> Camera:
        """Return the corrected `camera`, with its height relative to a deck `deck_offset_m` above the mean one."""
        height = camera.height + self.reference_height * math.expm1(self.mean[LOG_HEIGHT])
        height *= 1 - deck_offset_m / camera.height
        return replace(
            camera,
            lens=replace(camera.lens, focal_px=camera.lens.focal_px * math.exp(self.mean[LOG_FOCAL])),
            height=max(height, MIN_HEIGHT_FRACTION * camera.height),
            pitch_deg=camera.pitch_deg + self.mean[PITCH_DEG],
            roll_deg=camera.roll_deg + self.mean[ROLL_DEG],
        )

    def compute_std(self, gradient: Array) -> float:
        """Return the standard deviation of a quantity whose derivative by the parameters is `gradient` (4,)."""
        return math.sqrt(gradient @ self.covariance @ gradient)

    def add_measurement(self, gradient: Array, innovation: float, std: float) -> Self:
        """Return the Kalman update for a quantity that was measured `innovation` above its value at `mean`."""
        cross_covariance = self.covariance @ gradient
        gain = cross_covariance / (gradient @ cross_covariance + std**2)
        return replace(
            self, mean=self.mean + gain * innovation, covariance=self.covariance - np.outer(gain, cross_covariance)
        )

    def replace_prior(self, old_prior: Self, new_prior: Self) -> Self:
        """Return the estimate that the same measurements give with `new_prior`. Both priors have a mean of 0."""
        information = np.linalg.inv(self.covariance)
        change = np.linalg.inv(new_prior.covariance) - np.linalg.inv(old_prior.covariance)
        covariance = np.linalg.inv(information + change)
        return replace(self, mean=covariance @ information @ self.mean, covariance=covariance)
