"""What a video or photo file states about its camera and its time."""

import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from shipdet.geometry.boxes import Size
from shipdet.io.orientation import IDENTITY, Orientation, get_stored_size

FILM_DIAGONAL_MM = math.hypot(36, 24)
# Aspect ratios are the short side over the long side.
VIDEO_ASPECT_RATIO = 9 / 16
THERMAL_ASPECT_RATIO = 4 / 5
PHOTO_ASPECT_RATIOS = (3 / 4, 2 / 3, VIDEO_ASPECT_RATIO, THERMAL_ASPECT_RATIO)
ASPECT_RATIO_TOLERANCE = 0.012  # covers rounding, and 1088 rows in place of 1080


class LensCalibration(NamedTuple):
    """Factory lens calibration. `focal` and `center` are in image widths, so they also apply to a resized image."""

    focal: float
    center: tuple[float, float]
    distortion: tuple[float, float, float, float, float]


@dataclass(frozen=True, kw_only=True)
class Recording:
    """The metadata of one video, photo or stream. What the file does not state is None or NaN."""

    path: Path
    size: Size  # displayed width and height in pixels
    orientation: Orientation = IDENTITY
    is_photo: bool = False
    is_cropped: bool = False  # a photo whose aspect ratio is not its camera's
    has_telemetry: bool = False
    has_gimbal_angles: bool = False
    focal_35mm: float = math.nan  # the median
    lens_calibration: LensCalibration | None = None
    aircraft: str | None = None  # the model's name, such as "M3T"
    start_time: datetime | None = None  # the aircraft's local time, without a time zone
    start_time_utc: datetime | None = None
    position: tuple[float, float] | None = None  # the first latitude and longitude
    duration_s: float = 0.0
    has_stored_duration: bool = True  # otherwise, a truncated video looks complete
    telemetry_duration_s: float = 0.0

    @property
    def stored_size(self) -> Size:
        """The width and height in pixels before `orientation` is applied."""
        return get_stored_size(self.size, self.orientation)


def compute_aspect_ratio(size: Size) -> float:
    """Return the short side over the long side."""
    return min(size) / max(size)


def is_same_aspect_ratio(first: float, second: float) -> bool:
    return abs(first - second) <= ASPECT_RATIO_TOLERANCE


def convert_equivalent_focal_length(focal_35mm: float, aspect_ratio: float) -> float:
    """Convert a 35 mm equivalent focal length to units of the image's long side."""
    sensor_aspect_ratio = aspect_ratio if aspect_ratio > 0.6 else 3 / 4  # 16:9 reports the equivalent of its 4:3 sensor
    return focal_35mm * math.hypot(1, sensor_aspect_ratio) / FILM_DIAGONAL_MM
