"""Drone camera telemetry, independent of the source file format."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from shipdet.geometry.boxes import Array

MAX_HOLD_S = 1.1  # a value repeated for less than this is a stale copy between sensor updates
MAX_POSITION_HOLD_S = 0.15  # a position becomes wrong within a fraction of a second
MAX_GAP_S = 3.0  # the longest interval between two samples that is interpolated
MAX_ZOOM_STEP = 0.02  # relative; between samples that differ by more, the zoom is unknown
MAX_HEIGHT_M = 10_000
MAX_STOPPING_SPEED_M_S = 3.0  # a faster aircraft cannot stop between two GPS updates
MIN_FROZEN_UPDATE_COUNT = 5  # missed GPS updates, from which a repeated position counts as a lost fix
NEAR_NADIR_PITCH_DEG = -80  # at steeper pitches, sizes hardly depend on the image's rotation or the lens's center
MAX_STEEP_PITCH_DEG = -75  # at shallower pitches, a box also covers the hull's side and the superstructure
COARSE_DECIMAL_COUNT = 4  # coordinates that are rounded to 11 m jump and repeat, even with a fix
MAX_ATTITUDE_STEP_DEG = 10  # between two samples, for a gimbal that passes through zero
METERS_PER_DEGREE = 111_200  # of a great circle


class TelemetrySample(NamedTuple):
    """One telemetry sample. Missing values are NaN. Angles are the camera's attitude in degrees."""

    time_s: float
    latitude: float = math.nan
    longitude: float = math.nan
    height_m: float = math.nan  # above the takeoff point
    yaw: float = math.nan
    pitch: float = math.nan
    roll: float = math.nan
    focal_35mm: float = math.nan  # includes digital zoom
    digital_zoom: float = math.nan

    def mask_invalid_values(self) -> Self:
        """Return a copy with NaN for values that are out of range, or that aircraft write for "unavailable"."""
        is_valid = {
            ("latitude", "longitude"): is_valid_position(self.latitude, self.longitude),
            ("height_m",): abs(self.height_m) <= MAX_HEIGHT_M,
            ("pitch",): abs(self.pitch) <= 180,
            ("roll",): abs(self.roll) <= 360,
            ("focal_35mm",): self.focal_35mm > 0,
            ("digital_zoom",): self.digital_zoom >= 1,
        }
        return self._replace(**{name: math.nan for names, valid in is_valid.items() if not valid for name in names})

    def normalize_attitude(self) -> Self:
        """Return the equivalent attitude with |roll| <= 90°. At nadir, DJI may offset both yaw and roll by 180°."""
        roll = (self.roll + 180) % 360 - 180 if abs(self.roll) > 180 else self.roll
        if not abs(roll) > 90:
            return self._replace(roll=roll)
        return self._replace(yaw=self.yaw + 180, pitch=-180 - self.pitch, roll=roll % 360 - 180)


TELEMETRY_COLUMNS = TelemetrySample._fields[:-1]  # of `shipdet telemetry`


def is_valid_position(latitude: float, longitude: float) -> bool:
    """Return whether the coordinates are in range, and are not (0, 0), which means that GPS has no fix."""
    return abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude, longitude) != (0, 0)


def compute_distances_m(first: Array, second: Array) -> Array:
    """Return the approximate distances (...,) between positions (..., 2), each a latitude and a longitude."""
    north_deg = second[..., 0] - first[..., 0]
    east_deg = ((second[..., 1] - first[..., 1] + 180) % 360 - 180) * np.cos(np.radians(first[..., 0]))
    return METERS_PER_DEGREE * np.hypot(north_deg, east_deg)


class Telemetry:
    """Telemetry fields as piecewise linear functions of time.

    Attributes:
        series: The times in seconds and the values of each field that has any.
    """

    def __init__(self, samples: Sequence[TelemetrySample]) -> None:
        rows = sorted(sample.normalize_attitude() for sample in samples)
        table = np.array(rows, float).reshape(-1, len(TelemetrySample._fields))
        table[_find_frozen_positions(table[:, 0], table[:, 1:3]), 1:3] = np.nan
        table[_find_placeholder_attitudes(table[:, 4:7]), 4:7] = np.nan
        self.series: dict[str, tuple[Array, Array]] = {}
        for name, column in zip(TelemetrySample._fields[1:], table.T[1:], strict=True):
            times_s = table[np.isfinite(column), 0]
            values = column[np.isfinite(column)]
            if not len(values):
                continue
            if name in ("yaw", "longitude"):
                values = np.unwrap(values, period=360)
            is_zoom = name in ("focal_35mm", "digital_zoom")
            selection = slice(None) if is_zoom else _compute_update_mask(times_s, values)
            self.series[name] = times_s[selection], values[selection]

    def compute_median(self, name: str) -> float:
        """Return the median of the field `name`, or NaN if it has no value."""
        return float(np.median(self.series[name][1])) if name in self.series else math.nan

    def interpolate_sample(self, time_s: float) -> TelemetrySample:
        """Return the sample at `time_s`. In a gap over `MAX_GAP_S`, and past either end, values are held briefly."""
        return TelemetrySample(time_s, **{name: self._interpolate_field(name, time_s) for name in self.series})

    def _interpolate_field(self, name: str, time_s: float) -> float:
        times_s, values = self.series[name]
        next_index = int(times_s.searchsorted(time_s))
        neighbors = slice(max(next_index - 1, 0), next_index + 1)
        neighbor_times_s = times_s[neighbors]
        neighbor_values = values[neighbors]
        is_zooming = name in ("focal_35mm", "digital_zoom") and (
            np.ptp(neighbor_values) > MAX_ZOOM_STEP * neighbor_values.min()
        )
        if len(neighbor_values) == 2 and np.ptp(neighbor_times_s) <= MAX_GAP_S and not is_zooming:
            return float(np.interp(time_s, neighbor_times_s, neighbor_values))
        max_hold_s = MAX_POSITION_HOLD_S if is_zooming or name in ("latitude", "longitude") else MAX_HOLD_S
        ages_s = np.abs(neighbor_times_s - time_s)
        return float(neighbor_values[ages_s.argmin()]) if ages_s.min() <= max_hold_s else math.nan


def _compute_update_mask(times_s: Array, values: Array) -> Array:
    """Return a mask of the samples that change the value, or precede the next change by more than `MAX_HOLD_S`.

    Low-rate sensors repeat a value in every frame, so interpolating all samples would turn a ramp into steps.
    """
    is_changed = np.append(True, np.diff(values) != 0)
    next_change_s = np.append(times_s[is_changed][1:], np.inf)[np.cumsum(is_changed) - 1]
    return is_changed | (next_change_s - times_s > MAX_HOLD_S)


def _find_placeholder_attitudes(attitudes_deg: Array) -> Array:
    """Return a mask (n,) of the all-zero `attitudes_deg` (n, 3) that the gimbal did not reach continuously."""
    magnitudes_deg = np.abs((attitudes_deg + 180) % 360 - 180).max(axis=1)
    is_zero = magnitudes_deg == 0
    # Each run of zeros lies between the non-zero samples `run_indices` and `run_indices + 1` of the padded array.
    run_indices = np.cumsum(~is_zero)
    is_near_zero = np.pad(magnitudes_deg[~is_zero] <= MAX_ATTITUDE_STEP_DEG, 1)
    return is_zero & ~(is_near_zero[run_indices] | is_near_zero[np.minimum(run_indices + 1, len(is_near_zero) - 1)])


def _find_frozen_positions(times_s: Array, positions: Array) -> Array:
    """Return the indices of the `positions` (n, 2) that repeat the last fix of a moving aircraft that lost GPS."""
    indices = np.flatnonzero(np.isfinite(positions).all(axis=1))
    if np.allclose(positions[indices], positions[indices].round(COARSE_DECIMAL_COUNT), atol=1e-9, rtol=0):
        return indices[:0]
    is_changed = np.append(True, np.diff(positions[indices], axis=0).any(axis=1))
    update_indices = indices[is_changed]
    update_times_s = times_s[update_indices]
    hold_times_s = np.diff(update_times_s, append=times_s[indices[-1]])
    # The speed is measured over about one second, which averages out the rounding of the coordinates.
    earlier = np.maximum(update_times_s.searchsorted(update_times_s - 1, side="right") - 1, 0)
    elapsed_s = update_times_s - update_times_s[earlier]
    distances_m = compute_distances_m(positions[update_indices[earlier]], positions[update_indices])
    update_intervals_s = np.diff(update_times_s, prepend=update_times_s[0])
    is_frozen = distances_m > MAX_STOPPING_SPEED_M_S * elapsed_s
    is_frozen &= hold_times_s > np.maximum(MIN_FROZEN_UPDATE_COUNT * update_intervals_s, MAX_HOLD_S)
    return indices[is_frozen[np.cumsum(is_changed) - 1] & ~is_changed]
