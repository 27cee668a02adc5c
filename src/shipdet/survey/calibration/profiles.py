"""Camera profiles: focal length, distortion and their uncertainty. See docs/measuring.md for the measurements."""

import math
import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from shipdet.errors import InputError, check_file_size, wrap_read_errors
from shipdet.geometry.boxes import Size
from shipdet.io.telemetry.recording import (
    ASPECT_RATIO_TOLERANCE,
    THERMAL_ASPECT_RATIO,
    VIDEO_ASPECT_RATIO,
    Recording,
    compute_aspect_ratio,
    convert_equivalent_focal_length,
    is_same_aspect_ratio,
)
from shipdet.io.telemetry.series import TelemetrySample
from shipdet.utils.files import write_json
from shipdet.utils.serialization import read_record

FORMAT_VERSION = 1
MAX_PROFILE_BYTES = 2**20
Z95 = 1.96  # z-score of a two-sided 95% confidence interval
FOCAL_RANGE = (0.1, 50.0)  # in long sides: equivalents of 4 to 1,800 mm
MAX_FOCAL_MISMATCH = 3  # the ratio to the 35 mm equivalent beyond which a focal length is in the wrong unit
FACTORY_FOCAL_STD = 0.007
GENERIC_PHOTO_FOCAL_STD = 0.04
GENERIC_VIDEO_FOCAL_STD = 0.06
MAVIC_3T_NAME = re.compile(r"(?:m|mavic ?)3 ?t\b", re.IGNORECASE)

CenterOffset = Annotated[float, Field(ge=-0.5, le=0.5)]


class CameraProfile(BaseModel):
    """Camera intrinsics. Lengths are relative to the image's long side, so they are independent of resolution.

    Attributes:
        focal_std: The focal length's relative standard deviation.
        focal_35mm: The telemetry's value at this focal length; any other implies zoom.
        center: The principal point's offset from the image's center.
        distortion: OpenCV's k1, k2, p1, p2 and k3.
        aspect_ratio: The height over the width of the stored frames that the profile describes, if it is known.
        known_length_count: The number of vessels to which `shipdet calibrate` fitted the focal length.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_by_name=True)

    format_version: int = FORMAT_VERSION
    name: str
    focal: float = Field(gt=0)
    focal_std: float = Field(ge=0, lt=1, validation_alias="error", serialization_alias="error")
    focal_35mm: float | None = Field(default=None, gt=0)
    center: tuple[CenterOffset, CenterOffset] = Field(
        default=(0, 0), validation_alias="centre", serialization_alias="centre"
    )
    distortion: tuple[float, float, float, float, float] = (0, 0, 0, 0, 0)
    aspect_ratio: float | None = Field(default=None, gt=0)
    known_length_count: int = Field(default=0, ge=0)

    @property
    def margin(self) -> float:
        """The relative half-width of the focal length's 95% confidence interval."""
        return Z95 * self.focal_std

    def is_cropped_to(self, stored_size: Size) -> bool:
        """Return whether a frame of `stored_size` is narrower than the frames that the profile describes."""
        width_px, height_px = stored_size
        return height_px / width_px > (self.aspect_ratio or math.inf) + ASPECT_RATIO_TOLERANCE

    def compute_long_side_px(self, stored_size: Size) -> float:
        """Return the profile's unit of length in a frame's pixels, assuming that a crop kept the full height."""
        if self.aspect_ratio and self.is_cropped_to(stored_size):
            return stored_size[1] / min(self.aspect_ratio, 1)
        return max(stored_size)

    def compute_zoom(self, sample: TelemetrySample) -> float:
        """Return the magnification of `sample` relative to the profile, or NaN if the sample does not state it."""
        return sample.focal_35mm / self.focal_35mm if self.focal_35mm and sample.focal_35mm > 0 else sample.digital_zoom

    def save(self, path: Path) -> None:
        """Write the profile to `path` as JSON."""
        write_json(path, self.model_dump(by_alias=True))


MAVIC_3T_VIDEO = CameraProfile(
    name="mavic3t-video", focal=2880 / 3840, focal_std=0.04, focal_35mm=24, aspect_ratio=VIDEO_ASPECT_RATIO
)
MAVIC_3T_PHOTO = CameraProfile(name="mavic3t-photo", focal=2703 / 4000, focal_std=0.02, focal_35mm=24)
MAVIC_3T_THERMAL = CameraProfile(
    name="mavic3t-thermal", focal=754 / 640, focal_std=0.02, focal_35mm=40, distortion=(-0.37, 0, 0, 0, 0)
)
BUILT_IN_PROFILES = {profile.name: profile for profile in (MAVIC_3T_VIDEO, MAVIC_3T_PHOTO, MAVIC_3T_THERMAL)}


def load_profile(name: str, telemetry_focal_35mm: float = math.nan) -> CameraProfile:
    """Return the built-in profile `name`, or load the profile file at that path.

    Raises:
        InputError: The file is invalid, or its `focal` contradicts its `focal_35mm` or else `telemetry_focal_35mm`.
    """
    if name in BUILT_IN_PROFILES:
        return BUILT_IN_PROFILES[name]
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"--camera {name} is not a file from `shipdet calibrate`, or one of {', '.join(BUILT_IN_PROFILES)}"
        )
    with wrap_read_errors(path):
        check_file_size(path, MAX_PROFILE_BYTES)
    profile = read_record(path, CameraProfile, FORMAT_VERSION)
    low, high = FOCAL_RANGE
    if (focal_35mm := profile.focal_35mm or telemetry_focal_35mm) > 0:
        expected_focal = convert_equivalent_focal_length(focal_35mm, VIDEO_ASPECT_RATIO)
        low = expected_focal / MAX_FOCAL_MISMATCH
        high = expected_focal * MAX_FOCAL_MISMATCH
    if not low <= profile.focal <= high:
        raise InputError(
            f"{path}: focal is {profile.focal:g}, and must be from {low:.2g} to {high:.2g}.",
            hint="It is the focal length in pixels, divided by the image's long side.",
        )
    return profile


def infer_camera_profile(recording: Recording) -> CameraProfile | None:
    """Infer a profile from a file's metadata. Return None if it gives no usable calibration or focal length."""
    if calibration := recording.lens_calibration:
        return CameraProfile(
            name="the photos' factory calibration", focal_std=FACTORY_FOCAL_STD, **calibration._asdict()
        )
    focal_35mm = recording.focal_35mm
    if not 1 <= focal_35mm < math.inf or recording.is_cropped:
        return None
    aspect_ratio = compute_aspect_ratio(recording.size)
    if recording.is_photo:
        return _build_generic_profile(focal_35mm, aspect_ratio, GENERIC_PHOTO_FOCAL_STD)
    if is_same_aspect_ratio(aspect_ratio, THERMAL_ASPECT_RATIO) and focal_35mm >= 40:
        is_known_lens = focal_35mm % 40 == 0  # the same sensor and lens are in the M30T
        profile = _build_generic_profile(focal_35mm, aspect_ratio, GENERIC_VIDEO_FOCAL_STD)
        return MAVIC_3T_THERMAL if is_known_lens else profile
    if recording.has_gimbal_angles and 24 <= focal_35mm < 160:  # only enterprise aircraft log both
        if not recording.aircraft:
            name = "mavic3t-video (the aircraft is not stated)"
            return MAVIC_3T_VIDEO.model_copy(update={"name": name, "focal_std": GENERIC_VIDEO_FOCAL_STD})
        if MAVIC_3T_NAME.search(recording.aircraft):
            return MAVIC_3T_VIDEO
    profile = _build_generic_profile(focal_35mm, VIDEO_ASPECT_RATIO, GENERIC_VIDEO_FOCAL_STD)
    return profile.model_copy(update={"aspect_ratio": VIDEO_ASPECT_RATIO})


def _build_generic_profile(focal_35mm: float, aspect_ratio: float, focal_std: float) -> CameraProfile:
    focal = convert_equivalent_focal_length(focal_35mm, aspect_ratio)
    return CameraProfile(name="the 35 mm equivalent", focal=focal, focal_std=focal_std, focal_35mm=focal_35mm)
