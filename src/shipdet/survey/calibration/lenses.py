"""The choice of a camera profile and a lens for each frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shipdet.errors import InputError
from shipdet.geometry.camera import Lens
from shipdet.io.orientation import HORIZONTAL_FLIP, IDENTITY, Orientation, get_stored_size, is_mirrored
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import Telemetry
from shipdet.survey.calibration.profiles import FOCAL_RANGE, CameraProfile, infer_camera_profile, load_profile
from shipdet.survey.options import ScaleOptions
from shipdet.survey.sources.frames import SampledFrame

# Suffices for tracking, and for nadir sizes at a known scale.
UNKNOWN_PROFILE = CameraProfile(name="no lens data", focal=0.75, focal_std=0.15)
USER_FOCAL_STD = 0.005


@dataclass(frozen=True)
class LensSelector:
    """Selects the user's profile, or else the one that each file's metadata implies.

    Attributes:
        is_focal_in_pixels: Whether `user_profile` is from `--focal-px`, which also holds for a cropped photo.
    """

    user_profile: CameraProfile | None = None
    is_focal_in_pixels: bool = False

    def select_profile(self, recording: Recording | None) -> CameraProfile:
        """Return the profile of `recording`, which is None in a live stream, or `UNKNOWN_PROFILE`."""
        if recording and recording.is_cropped and not self.is_focal_in_pixels:
            return UNKNOWN_PROFILE
        return self.user_profile or (infer_camera_profile(recording) if recording else None) or UNKNOWN_PROFILE

    def build_lens(self, sampled_frame: SampledFrame) -> Lens:
        """Return the lens that maps the frame's displayed pixels to rays."""
        recording = sampled_frame.recording
        profile = self.select_profile(recording)
        size = (sampled_frame.image.shape[1], sampled_frame.image.shape[0])
        unit_px = profile.compute_long_side_px(get_stored_size(size, recording.orientation if recording else IDENTITY))
        zoom = profile.compute_zoom(sampled_frame.telemetry_sample)
        focal_px = profile.focal * unit_px * (zoom if math.isfinite(zoom) else 1)
        center_px = tuple(unit_px * offset for offset in profile.center)
        return Lens(size, focal_px, center_px, profile.distortion, _get_camera_orientation(recording))


def _get_camera_orientation(recording: Recording | None) -> Orientation:
    """Return the orientation of the displayed image relative to the camera's right and down axes.

    Gimbal angles describe the stored pixels. Without them, a rotation is assumed to make the image upright.
    """
    if not recording:
        return IDENTITY
    if recording.has_gimbal_angles:
        return recording.orientation
    return HORIZONTAL_FLIP if is_mirrored(recording.orientation) else IDENTITY


def load_lens_selector(options: ScaleOptions, telemetry: Telemetry, recordings: Sequence[Recording]) -> LensSelector:
    """Return the selector for `--camera` or `--focal-px`. The latter describes the first recording's median zoom."""
    focal_35mm = telemetry.compute_median("focal_35mm")
    zoom = telemetry.compute_median("digital_zoom") if "digital_zoom" in telemetry.series else 1
    if not options.focal_px:
        return LensSelector(load_profile(options.camera, focal_35mm / zoom) if options.camera else None)
    long_side_px = max(recordings[0].size)
    focal = options.focal_px / long_side_px
    if focal < FOCAL_RANGE[0]:
        raise InputError(
            f"--focal-px is {options.focal_px:g}, which is too small for frames of {long_side_px} px.",
            hint="Give it in pixels, not in millimeters.",
        )
    if math.isnan(focal_35mm):
        focal /= zoom
    profile = CameraProfile(
        name="--focal-px", focal=focal, focal_std=USER_FOCAL_STD, focal_35mm=focal_35mm if focal_35mm > 0 else None
    )
    return LensSelector(profile, is_focal_in_pixels=True)
