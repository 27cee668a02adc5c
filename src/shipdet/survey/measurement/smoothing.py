"""Smoothing and detrending of evenly sampled series."""

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval

from shipdet.geometry.boxes import Array

SLOPE_RIDGE = 0.01  # regularizes the slope of a local line, in squared window widths
MAX_WINDOW_RADIUS = 3000  # samples


def detrend_piecewise(values: Array, window_size: int) -> Array:
    """Return the residuals of a separate line fit to each window of about `window_size` of the `values` (n,)."""
    # `scipy.signal.detrend` is equivalent, but importing it would slow the start of every survey.
    if len(values) < 3:
        return np.zeros(len(values))
    residuals = []
    for window in np.array_split(values, max(len(values) // max(window_size, 3), 1)):
        indices = np.arange(len(window))
        residuals.append(window - polyval(indices, polyfit(indices, window, 1)))
    return np.concatenate(residuals)


def average_gaussian_window(values: Array, window_std: float, power: int = 0) -> Array:
    """Return the Gaussian-weighted mean of `values * (offset / window_std) ** power` at each index, zero-padded."""
    radius = min(int(3 * window_std), len(values) - 1, MAX_WINDOW_RADIUS)
    offsets = np.arange(radius, -radius - 1, -1) / window_std
    weights = np.exp(-0.5 * offsets**2)
    return np.convolve(np.pad(values, radius), weights * offsets**power / weights.sum(), "valid")


def smooth_locally_linear(values: Array, is_valid: Array, window_std: float) -> Array:
    """Fit a line to the valid `values` (n,) in a Gaussian window of `window_std` samples around each index.

    Unlike a filter with reflected ends, this keeps a steady trend and does not copy the errors of the end samples.
    """
    indices = np.arange(len(values))
    weights = np.where(is_valid, 1, 1e-6)  # in a gap longer than the window, interpolated values remain
    values = np.interp(indices, indices[is_valid], values[is_valid])
    total, first_moment, second_moment = (average_gaussian_window(weights, window_std, power) for power in range(3))
    value_sum, value_moment = (average_gaussian_window(weights * values, window_std, power) for power in range(2))
    second_moment += SLOPE_RIDGE * total
    return (second_moment * value_sum - first_moment * value_moment) / (total * second_moment - first_moment**2)
