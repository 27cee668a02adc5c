"""Length and beam estimation from a vessel's observations, with 95% confidence intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shipdet.geometry.boxes import Array, fit_boxes_to_corners
from shipdet.geometry.camera import Camera
from shipdet.survey.calibration.camera_correction import CameraCorrection, DeckOffset
from shipdet.survey.calibration.profiles import Z95
from shipdet.survey.measurement.observation_store import PlaneObservation

MAX_LOG_LENGTH_DEVIATION = 0.08  # from the median; an observation beyond it shows a different object
DIFFERENCE_STEP = 1e-4


class SizeMeasurement(NamedTuple):
    size: Array  # length and beam
    relative_std: Array

    @property
    def low(self) -> Array:
        return self.size * np.exp(-Z95 * self.relative_std)

    @property
    def high(self) -> Array:
        return self.size * np.exp(Z95 * self.relative_std)


def select_consistent_observations(observations: Sequence[PlaneObservation]) -> list[PlaneObservation]:
    """Return the observations whose length is near the score-weighted median, in descending order of quality."""
    log_lengths = np.log([observation.box[2] for observation in observations])
    weights = np.array([observation.score for observation in observations]) + 1e-6
    weighted_median = log_lengths[(np.abs(log_lengths - log_lengths[:, None]) @ weights).argmin()]
    inliers = compress(observations, np.abs(log_lengths - weighted_median) <= MAX_LOG_LENGTH_DEVIATION)
    return sorted(inliers, key=lambda observation: -observation.quality)


def compute_observed_sizes(
    observations: Sequence[PlaneObservation], transform_camera: Callable[[Camera], Camera] = lambda camera: camera
) -> Array:
    """Return each observation's length and beam (n, 2), after applying `transform_camera` to its camera."""
    corners = [transform_camera(item.camera).to_distant_ground(item.corners) for item in observations]
    return fit_boxes_to_corners(np.array(corners))[:, 2:4]


def compute_size_gradients(observation: PlaneObservation, correction: CameraCorrection) -> Array:
    """Return the derivatives (2, 4) of the log length and the log beam by the parameters of `correction`."""
    steps = np.vstack([np.zeros(4), DIFFERENCE_STEP * np.eye(4)])
    cameras = [replace(correction, mean=correction.mean + step).correct_camera(observation.camera) for step in steps]
    log_sizes = np.log(compute_observed_sizes([observation._replace(camera=camera) for camera in cameras]))
    return (log_sizes[1:] - log_sizes[0]).T / DIFFERENCE_STEP


def estimate_vessel_size(
    observations: Sequence[PlaneObservation],
    correction: CameraCorrection,
    deck_offset: DeckOffset,
    other_stds: ArrayLike,
) -> SizeMeasurement:
    """Return the quality-weighted mean length and beam of `observations`, and their relative standard deviations.

    The error of `correction` is systematic: it affects all observations equally and does not decrease with their
    count, so it is propagated through the best one only. `other_stds` (2,) are relative, such as the detector's.
    """
    sizes = compute_observed_sizes(observations, partial(correction.correct_camera, deck_offset_m=deck_offset.mean_m))
    camera_stds = list(map(correction.compute_std, compute_size_gradients(observations[0], correction)))
    deck_std = deck_offset.std_m / observations[0].camera.height
    sampling_variance = np.log(sizes).var(axis=0) / max(len(observations) - 1, 1)
    variance = np.square(camera_stds) + deck_std**2 + np.square(other_stds) + sampling_variance
    weights = [observation.quality for observation in observations]
    return SizeMeasurement(np.average(sizes, axis=0, weights=weights), np.sqrt(variance))
