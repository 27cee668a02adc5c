"""Batched per-track filters: a Kalman filter, and YOLO-LFVM's position, angle and size smoothers (section 4.3).

States are rows of structured arrays, so one call advances every track. A window holds its newest sample last, and
`sample_counts` gives the number of samples that each row has received.
"""

import math
from functools import cache

import numpy as np

from shipdet.geometry.boxes import Array, wrap_angle

POSITION_WINDOW_SIZE = 5
ANGLE_WINDOW_SIZE = 5
SIZE_WINDOW_SIZE = 15
MAX_ANGLE_STEP_RAD = math.radians(10)  # per frame
LOCK_THRESHOLD = 0.01  # relative size change
UNLOCK_THRESHOLD = 0.25

# The constant-velocity Kalman filter of one coordinate. `covariance` is that of the value and the rate.
KALMAN_STATE = np.dtype([(name, float) for name in ("value", "rate", "variance", "covariance", "rate_variance")])
SIZE_LOCK_STATE = np.dtype(
    [("sizes", float, SIZE_WINDOW_SIZE), ("medians", float, SIZE_WINDOW_SIZE), ("value", float), ("is_locked", bool)],
    align=True,
)


def create_kalman_states(values: Array, stds: Array | float, rate_stds: Array | float) -> Array:
    """Return `KALMAN_STATE`s with the shape of `values`, at a rate of 0."""
    states = np.zeros(values.shape, KALMAN_STATE)
    states["value"] = values
    states["variance"] = np.square(stds)
    states["rate_variance"] = np.square(rate_stds)
    return states


def predict_kalman(states: Array, interval_s: float, acceleration_stds: Array | float) -> None:
    """Advance `states` in place. `acceleration_stds` are the standard deviations of the rates' changes in 1 s."""
    process_noise = np.square(acceleration_stds) * interval_s
    states["value"] += states["rate"] * interval_s
    states["variance"] += 2 * interval_s * states["covariance"]
    states["variance"] += interval_s**2 * (states["rate_variance"] + process_noise / 3)
    states["covariance"] += interval_s * (states["rate_variance"] + process_noise / 2)
    states["rate_variance"] += process_noise


def update_kalman(states: Array, innovations: Array, stds: Array | float, *, measures_rate: bool = False) -> None:
    """Apply measurements of the values, or of the rates, to `states` in place.

    `innovations` are the measurements minus the estimates. A measurement with an infinite `stds` has no effect.
    """
    measured, measured_variance = ("rate", "rate_variance") if measures_rate else ("value", "variance")
    other, other_variance = ("value", "variance") if measures_rate else ("rate", "rate_variance")
    innovation_variances = states[measured_variance] + np.square(stds)
    gains = states[measured_variance] / innovation_variances
    cross_gains = states["covariance"] / innovation_variances
    states[measured] += gains * innovations
    states[other] += cross_gains * innovations
    states[other_variance] -= cross_gains * states["covariance"]
    states[measured_variance] *= 1 - gains
    states["covariance"] *= 1 - gains


def append_to_history(histories: Array, lengths: Array, samples: Array) -> None:
    """Append `samples` (n, ...) to `histories` (n, capacity, ...) and increment `lengths` (n,), both in place.

    A full history first drops every second sample except its last, so it always spans the whole track.
    """
    capacity = histories.shape[1]
    retained_indices = [*range(0, capacity - 1, 2), capacity - 1]
    is_full = lengths == capacity
    histories[is_full, : len(retained_indices)] = histories[is_full][:, retained_indices]
    lengths[is_full] = len(retained_indices)
    histories[np.arange(len(lengths)), lengths] = samples
    lengths += 1


def fit_significant_velocities(histories: Array, lengths: Array, window_size: int, stds: Array) -> Array:
    """Return the least-squares velocities (n, 2) of the last `window_size` samples of `histories` (n, capacity, 3).

    A sample is a time and a position. A velocity within three standard errors of 0, given position errors `stds` (n,),
    is returned as 0.
    """
    indices = lengths[:, None] + np.arange(-window_size, 0)
    is_valid = indices >= 0
    samples = histories[np.arange(len(lengths))[:, None], indices.clip(0)]
    samples -= samples[:, :1]
    mean_times_s = np.mean(samples[..., 0], axis=1, where=is_valid, keepdims=True)
    centered_times_s = (samples[..., 0] - mean_times_s) * is_valid
    time_moments = np.square(centered_times_s).sum(axis=1, keepdims=True)
    cross_moments = (centered_times_s[..., None] * samples[..., 1:]).sum(axis=1)
    is_significant = np.square(cross_moments).sum(axis=1, keepdims=True) > 9 * stds[:, None] ** 2 * time_moments
    return np.divide(cross_moments, time_moments, out=np.zeros_like(cross_moments), where=is_significant)


def smooth_positions(windows: Array, sample_counts: Array, time_s: float, positions: Array, velocities: Array) -> Array:
    """Add `positions` (n, 2) to `windows` (n, 3, size), and return their means with linearly decaying weights.

    Samples are extrapolated to `time_s` at `velocities` (n, 2), which removes the lag.
    """
    _push_samples(windows, np.column_stack([np.full(len(positions), time_s), positions]))
    window_size = windows.shape[-1]
    weights = (np.minimum(sample_counts, window_size)[:, None] + np.arange(1 - window_size, 1)).clip(0)
    extrapolated = windows[:, 1:] + velocities[..., None] * (time_s - windows[:, :1])
    return np.vecdot(extrapolated, weights[:, None]) / weights.sum(axis=1, keepdims=True)


def smooth_angles(windows: Array, sample_counts: Array, angles_rad: Array) -> Array:
    """Add `angles_rad` (n,) to `windows` (n, size), unwrapped and rate-limited, and return their Hann means."""
    steps_rad = wrap_angle(angles_rad - windows[:, -1]).clip(-MAX_ANGLE_STEP_RAD, MAX_ANGLE_STEP_RAD)
    _push_samples(windows, np.where(sample_counts > 1, windows[:, -1] + steps_rad, angles_rad))
    return _compute_hann_means(windows, sample_counts)


def smooth_sizes(states: Array, sample_counts: Array, sizes: Array) -> Array:
    """Add `sizes` (n,) to the `SIZE_LOCK_STATE`s (n,), and return the Hann means of their running medians.

    An output locks once it converges, and unlocks if the estimate differs by more than `UNLOCK_THRESHOLD`.
    """
    _push_samples(states["sizes"], sizes)
    # Unused samples are 0, so they sort before every size.
    sorted_sizes = np.sort(states["sizes"], axis=1)
    used_counts = np.minimum(sample_counts, SIZE_WINDOW_SIZE)[:, None]
    middle_indices = SIZE_WINDOW_SIZE - used_counts + (used_counts - (1, 0)) // 2
    _push_samples(states["medians"], np.take_along_axis(sorted_sizes, middle_indices, axis=1).mean(axis=1))
    estimates = _compute_hann_means(states["medians"], sample_counts)
    changes = np.abs(estimates - states["value"])
    is_free = ~states["is_locked"] | (changes > UNLOCK_THRESHOLD * states["value"])
    has_converged = (sample_counts >= SIZE_WINDOW_SIZE) & (changes < LOCK_THRESHOLD * states["value"])
    states["is_locked"] = ~is_free | has_converged
    states["value"] = np.where(is_free, estimates, states["value"])
    return states["value"].copy()


def _push_samples(windows: Array, samples: Array) -> None:
    windows[..., :-1] = windows[..., 1:]
    windows[..., -1] = samples


def _compute_hann_means(windows: Array, sample_counts: Array) -> Array:
    window_size = windows.shape[-1]
    return np.vecdot(windows, _create_hann_table(window_size)[np.minimum(sample_counts, window_size)])


@cache
def _create_hann_table(window_size: int) -> Array:
    """Return a table whose row `k` holds the normalized Hann weights of the last `k` samples of a window."""
    table = np.zeros((window_size + 1, window_size))
    for sample_count in range(1, window_size + 1):
        weights = np.hanning(sample_count + 2)[1:-1]
        table[sample_count, -sample_count:] = weights / weights.sum()
    return table
