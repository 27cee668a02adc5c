"""Color descriptors of vessels, for data association and re-identification."""

import numpy as np

from shipdet.geometry.boxes import Array

CELL_COUNT = 6  # along the long axis of the box
DESCRIPTOR_SHAPE = (CELL_COUNT, 3)
LONGITUDINAL_GRID, LATERAL_GRID = np.meshgrid(
    np.linspace(0.08, 0.92, 3 * CELL_COUNT), np.linspace(0.3, 0.7, 3), indexing="ij"
)
# Bilinear weights of the four box corners at each sample point.
CORNER_WEIGHTS = np.stack(
    [
        (1 - LONGITUDINAL_GRID) * (1 - LATERAL_GRID),
        LONGITUDINAL_GRID * (1 - LATERAL_GRID),
        LONGITUDINAL_GRID * LATERAL_GRID,
        (1 - LONGITUDINAL_GRID) * LATERAL_GRID,
    ],
    axis=-1,
)


def compute_descriptors(image: Array, corners: Array) -> Array:
    """Return descriptors (n, CELL_COUNT, 3) of the boxes with `corners` (n, 4, 2), in pixels of `image`.

    A descriptor is the log mean color of each cell along the box, normalized to be nearly invariant to exposure.
    """
    points = np.nan_to_num(CORNER_WEIGHTS.reshape(-1, 4) @ corners).astype(int)
    points = points.clip(0, np.array(image.shape[1::-1]) - 1)
    samples = image[points[..., 1], points[..., 0]]
    colors = samples.reshape(len(corners), CELL_COUNT, LONGITUDINAL_GRID.size // CELL_COUNT, 3).mean(axis=2)
    log_colors = np.log(colors + 30)
    return log_colors - 0.7 * log_colors.mean(axis=(1, 2), keepdims=True)


def blend_descriptors(means: Array, descriptors: Array, weights: Array) -> Array:
    """Return `means` moved toward `descriptors` by `weights` (n,). A descriptor is reversed if that fits better."""
    residuals = descriptors - means
    reversed_residuals = descriptors[:, ::-1] - means
    is_reversed = np.square(reversed_residuals).sum(axis=(1, 2)) < np.square(residuals).sum(axis=(1, 2))
    return means + weights[:, None, None] * np.where(is_reversed[:, None, None], reversed_residuals, residuals)


def compute_descriptor_distance(first: Array, second: Array) -> Array:
    """Return the RMS distance between paired descriptors, minimized over the two directions of `second`.

    Typical values are 0.05 for the same vessel and 0.2 for different vessels.
    """
    squared_errors = [np.square(first - oriented).mean(axis=(-2, -1)) for oriented in (second, second[..., ::-1, :])]
    return np.sqrt(np.minimum(*squared_errors))
