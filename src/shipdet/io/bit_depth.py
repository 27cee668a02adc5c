"""Conversion of decoded image bands of any bit depth to 8-bit RGB."""

import math

import cv2
import numpy as np

from shipdet.geometry.boxes import Array

MAX_SAMPLE_COUNT = 2**20  # pixels from which the value range is estimated
OUTLIER_PERCENT = 0.01  # at each end of the range, such as defective pixels
NODATA_BELOW = -999  # fill values such as -9999
FLOAT_OVERSHOOT = 1.25  # reflectances and resampled values may exceed their nominal maximum by this factor
MIN_RELATIVE_RANGE = 0.25  # a single band whose range is a smaller fraction of its maximum has an offset


def convert_to_uint8_rgb(bands: Array) -> Array:
    """Convert `bands` (height, width, n) to a uint8 RGB array (height, width, 3).

    The first three bands are the colors, or the first is a gray level. Others, such as alpha, are ignored. Values that
    are not uint8 are scaled from the range that `estimate_value_range` gives, and NaN becomes black.
    """
    bands = bands[..., :3] if bands.shape[2] >= 3 else bands[..., :1]
    if bands.dtype != np.uint8:
        black_level, white_level = estimate_value_range(bands)
        values = np.nan_to_num(bands.astype(np.float32), copy=False, nan=black_level)
        np.clip(values, black_level, white_level, out=values)
        values -= black_level
        values *= 255 / (white_level - black_level)
        bands = np.rint(values, out=values).astype(np.uint8)
    bands = np.ascontiguousarray(bands)
    return bands if bands.shape[2] == 3 else cv2.cvtColor(bands, cv2.COLOR_GRAY2RGB)


def estimate_value_range(bands: Array) -> tuple[float, float]:
    """Return the values of `bands` (height, width, n) that represent black and white.

    A file's sample type is often wider than its data, as with 12-bit values in 16 bits. So white is the maximum of the
    smallest bit depth that holds the data, which restores an ordinary photo's 8-bit values. Data with an offset, such
    as temperatures or decibels, is stretched between its extremes.
    """
    stride = math.ceil(math.sqrt(bands.shape[0] * bands.shape[1] / MAX_SAMPLE_COUNT))
    values = bands[::stride, ::stride].astype(np.float64)
    is_float = bands.dtype.kind == "f"
    type_maximum = float((np.finfo if is_float else np.iinfo)(bands.dtype).max)
    values = values[(values > NODATA_BELOW) & (values < type_maximum) & (values != 0)]
    if not len(values):
        return 0, 1 if is_float else type_maximum
    low, high = np.percentile(values, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT]).tolist()
    has_offset = bands.shape[2] == 1 and high - low < MIN_RELATIVE_RANGE * high
    if np.median(values) < 0 or (has_offset and low < high):
        return low, max(high, low + 1e-3 * abs(low))
    bit_count = math.ceil(math.log2(max(high / FLOAT_OVERSHOOT, 2**-20) if is_float else high + 1))
    if is_float and bit_count < 6:
        return 0, 2.0**bit_count
    return 0, 2 ** (16 if bit_count == 15 else max(bit_count, 8)) - 1
