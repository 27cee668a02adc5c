"""The camera of each frame, and its uncertainty, from telemetry and command-line options."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shipdet.geometry.camera import MIN_DEPRESSION_DEG, Camera
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import NEAR_NADIR_PITCH_DEG, Telemetry
from shipdet.survey.calibration.assumptions import ScaleFlag, describe_assumptions, list_scale_flags
from shipdet.survey.calibration.camera_correction import CameraCorrection, DeckOffset
from shipdet.survey.calibration.lenses import UNKNOWN_PROFILE, LensSelector
from shipdet.survey.calibration.pitch_estimation import PitchEstimate
from shipdet.survey.calibration.profiles import CameraProfile
from shipdet.survey.components import NoSizeReason
from shipdet.survey.options import MIN_HEIGHT_M, ScaleOptions
from shipdet.survey.sources.frames import SampledFrame

# Heights above the water; each ranges from 0 to this value.
MAX_TYPICAL_TAKEOFF_M = 5.0
MAX_TYPICAL_DECK_M = 3.0
# Standard deviations. See docs/measuring.md for their derivation.
BAROMETER_STD_M = 1.0
BAROMETER_RELATIVE_STD = 0.005
USER_SCALE_STD = 0.015
GIMBAL_STD_DEG = 0.7
USER_PITCH_STD_DEG = 1.5
MAX_DETECTION_GSD_RATIO = 1.5


@dataclass(frozen=True)
class CameraUncertainty:
    """Standard deviations of the systematic errors, which averaging over frames does not reduce."""

    height_m: float = 0
    scale: float = 0  # relative
    focal: float = 0  # relative
    pitch_deg: float = GIMBAL_STD_DEG
    roll_deg: float = GIMBAL_STD_DEG

    def build_prior(self, reference_height: float) -> CameraCorrection:
        """Return these errors, except `scale`, as a zero correction for cameras near `reference_height`."""
        stds = np.array([self.focal, self.height_m / reference_height, self.pitch_deg, self.roll_deg])
        return CameraCorrection.from_stds(stds, reference_height)


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What is known about a flight's camera.

    Attributes:
        profiles: The known profiles of the flight's files, without repetition.
        constant_pitch_deg: Replaces the telemetry's pitch, if it is not None.
        median_height_m: Above the takeoff point; NaN if it is unknown.
        has_pitch: If false, cameras point straight down, and serve only for tracking.
        is_rectified: Whether shapes on the water plane are correct up to a scale.
        is_metric: Whether cameras measure in meters. Otherwise, they measure in pixels.
        is_crop_assumed: Whether the lens rests on a guess of how a video was cropped, which GPS has to confirm.
        has_varying_zoom: If true, a frame whose zoom is unknown is not measured.
        correction: Applies to every camera, and replaces `uncertainty` except for its `scale`. It is set after the
            flight, if the flight gives a scale.
        flight_correction: The same from the flight alone, without the profile and the heights.
        deck_offsets: By vessel index. They are set after the flight, if moored hulls give the scale.
        missing_options: The flags that meters require, as text.
        notes: The assumptions, as sentences for the report.
        default_calibration: The result for the default options, if these options differ.
    """

    options: ScaleOptions
    lens_selector: LensSelector
    profiles: tuple[CameraProfile, ...]
    constant_pitch_deg: float | None
    median_pitch_deg: float
    median_height_m: float
    has_pitch: bool
    is_rectified: bool
    is_metric: bool
    is_crop_assumed: bool
    has_varying_zoom: bool
    uncertainty: CameraUncertainty
    correction: CameraCorrection | None = None
    flight_correction: CameraCorrection | None = None
    deck_offsets: Mapping[int, DeckOffset] = field(default_factory=dict)
    missing_options: str = ""
    scale_flags: tuple[ScaleFlag, ...] = ()
    notes: tuple[str, ...] = ()
    default_calibration: "Calibration | None" = None

    @property
    def requires_telemetry(self) -> bool:
        """Whether the survey is metric, but a frame without telemetry cannot be measured."""
        has_constant_camera = self.options.altitude and self.constant_pitch_deg is not None
        return self.is_metric and not (has_constant_camera and self.lens_selector.user_profile)

    @property
    def typical_height_m(self) -> float:
        """The camera's usual height, or infinity if it is unknown or the drone stayed on the quay."""
        return self.options.altitude or (self.median_height_m if self.median_height_m >= MIN_HEIGHT_M else math.inf)

    @property
    def scale_std(self) -> float:
        """The relative standard deviation of a size in a nadir view from the typical height."""
        uncertainty = self.uncertainty
        return math.hypot(uncertainty.focal, uncertainty.height_m / self.typical_height_m, uncertainty.scale)

    @property
    def focal_variance_fraction(self) -> float:
        """The fraction of the scale's variance that is due to the focal length."""
        return (self.uncertainty.focal / self.scale_std) ** 2 if self.scale_std else 0

    def compute_detection_gsd(self, sampled_frame: SampledFrame) -> float | None:
        """Return the meters per pixel that select the detector's input size, or None if the frame has no scale.

        It ignores the scale options, so that they change neither detections nor vessel ids, unless they change the
        scale by more than `MAX_DETECTION_GSD_RATIO`.
        """
        camera, no_size_reason = self.build_camera(sampled_frame)
        if not self.is_metric or not camera or no_size_reason:
            return None
        gsd_m = camera.compute_max_gsd()
        default_gsd_m = self.default_calibration and self.default_calibration.compute_detection_gsd(sampled_frame)
        if default_gsd_m and 1 / MAX_DETECTION_GSD_RATIO < default_gsd_m / gsd_m < MAX_DETECTION_GSD_RATIO:
            return default_gsd_m
        return gsd_m

    def build_camera(self, sampled_frame: SampledFrame) -> tuple[Camera | None, NoSizeReason | None]:
        """Return the north-facing camera above the origin, and the reason if nothing in the frame is measurable.

        A camera that is returned with a reason is approximate, and serves only to re-identify vessels.
        """
        sample = sampled_frame.telemetry_sample
        options = self.options
        lens = self.lens_selector.build_lens(sampled_frame)
        profile = self.lens_selector.select_profile(sampled_frame.recording)
        pitch_deg = sample.pitch if self.constant_pitch_deg is None else self.constant_pitch_deg
        if math.isnan(pitch_deg) or (self.has_varying_zoom and math.isnan(profile.compute_zoom(sample))):
            return None, NoSizeReason.NO_TELEMETRY
        roll_deg = sample.roll if self.has_pitch and math.isfinite(sample.roll) else 0
        depression_sine = math.sin(math.radians(max(-pitch_deg, MIN_DEPRESSION_DEG)))
        if not self.is_metric:
            height = lens.focal_px * depression_sine
        elif options.meters_per_pixel:
            if pitch_deg > -MIN_DEPRESSION_DEG:  # the scale is given at the frame's center, which is near the horizon
                return None, NoSizeReason.TOO_OBLIQUE
            height_ratio = sample.height_m / self.median_height_m if self.median_height_m >= MIN_HEIGHT_M else 1
            height = options.meters_per_pixel * lens.focal_px * depression_sine * height_ratio
        elif profile is UNKNOWN_PROFILE:
            return None, NoSizeReason.NO_TELEMETRY
        else:
            height = (options.altitude or sample.height_m) + (options.takeoff_height or 0) - (options.deck_height or 0)
        if not math.isfinite(height):
            return None, NoSizeReason.NO_TELEMETRY
        camera = Camera(lens, max(height, MIN_HEIGHT_M), pitch_deg, roll_deg)
        if height < MIN_HEIGHT_M:
            return camera, NoSizeReason.TOO_LOW
        if not self.has_pitch:
            return camera, NoSizeReason.NO_PITCH
        return camera, None if self.is_rectified else NoSizeReason.NO_SCALE


def resolve_calibration(
    options: ScaleOptions,
    telemetry: Telemetry,
    recordings: Sequence[Recording],
    lens_selector: LensSelector,
    pitch_estimate: PitchEstimate | None = None,
) -> Calibration:
    """Combine the options, the telemetry and the files' metadata. This function reads no file.

    Args:
        options: The user's values, which take precedence.
        telemetry: Of the whole flight.
        recordings: The metadata of the flight's files.
        lens_selector: Holds the user's profile.
        pitch_estimate: From the images, for a flight whose options and telemetry give no pitch.
    """
    default_calibration = None
    if options != ScaleOptions():
        default_calibration = resolve_calibration(ScaleOptions(), telemetry, recordings, LensSelector(), pitch_estimate)
    if options.pitch is not None:
        pitch_estimate = PitchEstimate(options.pitch, USER_PITCH_STD_DEG)
    has_pitch = pitch_estimate is not None or "pitch" in telemetry.series
    constant_pitch_deg = pitch_estimate.pitch_deg if pitch_estimate else None if has_pitch else -90
    median_pitch_deg = telemetry.compute_median("pitch") if constant_pitch_deg is None else constant_pitch_deg
    is_near_nadir = median_pitch_deg <= NEAR_NADIR_PITCH_DEG

    recording_profiles = [(recording, lens_selector.select_profile(recording)) for recording in recordings]
    profiles = tuple(dict.fromkeys(profile for _, profile in recording_profiles if profile is not UNKNOWN_PROFILE))
    has_height = options.altitude is not None or "height_m" in telemetry.series
    has_direct_scale = options.meters_per_pixel is not None
    has_reference_scale = has_direct_scale or options.known_vessel is not None
    requires_lens = not (has_reference_scale and is_near_nadir)
    is_rectified = has_pitch and (bool(profiles) or is_near_nadir)
    is_metric = is_rectified and (has_direct_scale or (has_height and bool(profiles)))
    cropped_recordings = [
        recording
        for recording, profile in recording_profiles
        if profile.is_cropped_to(recording.stored_size) or (recording.is_cropped and profile is UNKNOWN_PROFILE)
    ]
    zoom_series = [values for name, (_, values) in telemetry.series.items() if name in ("focal_35mm", "digital_zoom")]

    focal_std = max(profile.focal_std for profile in profiles or [UNKNOWN_PROFILE])
    pitch_std_deg = pitch_estimate.std_deg if pitch_estimate else GIMBAL_STD_DEG
    calibration = Calibration(
        options=options,
        lens_selector=lens_selector,
        profiles=profiles,
        constant_pitch_deg=constant_pitch_deg,
        median_pitch_deg=median_pitch_deg,
        median_height_m=telemetry.compute_median("height_m"),
        has_pitch=has_pitch,
        is_rectified=is_rectified,
        is_metric=is_metric,
        is_crop_assumed=requires_lens and any(not recording.is_cropped for recording in cropped_recordings),
        has_varying_zoom=bool(profiles) and any(np.ptp(values) > 0 for values in zoom_series),
        uncertainty=_compute_uncertainty(options, is_metric, focal_std, pitch_std_deg),
        missing_options=_format_missing_options(
            has_pitch, has_height or has_reference_scale, bool(profiles) or not requires_lens
        ),
        default_calibration=default_calibration,
    )
    has_digital_zoom = "digital_zoom" in telemetry.series and telemetry.series["digital_zoom"][1].max() > 1
    scale_flags = list_scale_flags(options, profiles, median_pitch_deg, has_digital_zoom) if is_metric else ()
    notes = describe_assumptions(calibration, scale_flags, cropped_recordings if requires_lens else [])
    return replace(calibration, scale_flags=scale_flags, notes=notes)


def _format_missing_options(has_pitch: bool, has_height: bool, has_lens: bool) -> str:
    is_given = {
        "--pitch (-90 is straight down)": has_pitch,
        "--altitude": has_height,
        "--camera or --focal-px": has_lens,
    }
    text = " and ".join(flag for flag, given in is_given.items() if not given)
    return text if has_height else f"{text}. --gsd or --known-length can replace the altitude"


def _compute_uncertainty(
    options: ScaleOptions, is_metric: bool, focal_std: float, pitch_std_deg: float
) -> CameraUncertainty:
    if not is_metric:
        return CameraUncertainty(focal=focal_std, pitch_deg=pitch_std_deg)
    if options.meters_per_pixel:
        return CameraUncertainty(scale=USER_SCALE_STD, pitch_deg=pitch_std_deg)
    # Each height that is not given is uniformly distributed. The biases of the two partly cancel.
    takeoff_range_m = MAX_TYPICAL_TAKEOFF_M if options.takeoff_height is None else 0
    deck_range_m = MAX_TYPICAL_DECK_M if options.deck_height is None else 0
    bias_m = (takeoff_range_m - deck_range_m) / 2
    height_std_m = math.hypot(BAROMETER_STD_M, bias_m, takeoff_range_m / math.sqrt(12), deck_range_m / math.sqrt(12))
    return CameraUncertainty(height_std_m, BAROMETER_RELATIVE_STD, focal_std, pitch_std_deg)
