"""The assumptions behind a survey's sizes, as flags for the register and as notes for the report."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import MAX_STEEP_PITCH_DEG
from shipdet.survey.calibration.profiles import CameraProfile
from shipdet.survey.options import ScaleOptions
from shipdet.survey.sources.flight_files import format_names

if TYPE_CHECKING:
    from shipdet.survey.calibration.camera_calibration import Calibration

MAX_CALIBRATED_FOCAL_STD = 0.03


class ScaleFlag(StrEnum):
    """The values of the register's `scale_flags` column."""

    TAKEOFF_HEIGHT_ASSUMED = "take-off height assumed"
    DECK_HEIGHT_ASSUMED = "deck height assumed"
    LENS_NOT_CALIBRATED = "lens not calibrated"
    OBLIQUE_VIEW = "oblique view"
    DIGITAL_ZOOM = "digital zoom"
    CORRECTED_BY_GPS = "scale corrected by GPS"
    DISAGREES_WITH_GPS = "scale disagrees with GPS"


ASSUMED_HEIGHT_NOTES = {
    flag: f"Without {option}, the {name} is assumed to be at water level, and the intervals are wider."
    for flag, option, name in (
        (ScaleFlag.TAKEOFF_HEIGHT_ASSUMED, "--takeoff-height", "take-off point"),
        (ScaleFlag.DECK_HEIGHT_ASSUMED, "--deck-height", "deck"),
    )
}


def list_scale_flags(
    options: ScaleOptions, profiles: Sequence[CameraProfile], median_pitch_deg: float, has_digital_zoom: bool
) -> tuple[ScaleFlag, ...]:
    """Return the flags of a metric survey that are known before the flight is processed."""
    uses_height = not (options.meters_per_pixel or options.known_vessel)
    is_uncalibrated = any(
        profile.focal_std > MAX_CALIBRATED_FOCAL_STD and not profile.known_length_count for profile in profiles
    )
    is_set = {
        ScaleFlag.TAKEOFF_HEIGHT_ASSUMED: uses_height and options.takeoff_height is None,
        ScaleFlag.DECK_HEIGHT_ASSUMED: uses_height and options.deck_height is None,
        ScaleFlag.LENS_NOT_CALIBRATED: uses_height and is_uncalibrated,
        ScaleFlag.OBLIQUE_VIEW: median_pitch_deg > MAX_STEEP_PITCH_DEG,
        ScaleFlag.DIGITAL_ZOOM: has_digital_zoom,
    }
    return tuple(flag for flag, value in is_set.items() if value)


def describe_assumptions(
    calibration: "Calibration", scale_flags: Sequence[ScaleFlag], cropped_recordings: Sequence[Recording]
) -> tuple[str, ...]:
    """Return one sentence or two for each value that `calibration` was given or had to assume."""
    options = calibration.options
    notes = []
    if options.pitch is not None:
        notes.append(f"The camera's pitch was given as {options.pitch:g}° for the whole flight.")
    elif not calibration.has_pitch:
        notes.append("The telemetry gives no pitch, and the images do not show a constant one.")
    elif calibration.constant_pitch_deg is not None:
        notes.append(f"The camera's pitch was estimated from the images as {calibration.constant_pitch_deg:.1f}°.")
    if cropped_recordings:
        names = format_names([recording.path.name for recording in cropped_recordings])
        notes.append(f"The aspect ratio of {names} is not the camera's, so its focal length is lost by cropping.")
    if not calibration.is_metric:
        return tuple(notes)
    if options.meters_per_pixel:
        notes.append(f"The scale was given as {options.meters_per_pixel:.4g} m per pixel, at the median height.")
    else:
        notes += _describe_height_and_lens(options, calibration.profiles)
    if ScaleFlag.LENS_NOT_CALIBRATED in scale_flags:
        notes.append("This camera is not calibrated. `shipdet calibrate` fits its focal length.")
    if ScaleFlag.OBLIQUE_VIEW in scale_flags:
        notes.append(
            f"The camera's median pitch is {calibration.median_pitch_deg:.0f}°. In an oblique view, a box includes "
            "the hull's side and the superstructure, so a tall vessel's size is an upper bound."
        )
    if ScaleFlag.DIGITAL_ZOOM in scale_flags:
        notes.append("The focal length follows the digital zoom that the telemetry reports.")
    return tuple(notes)


def _describe_height_and_lens(options: ScaleOptions, profiles: Sequence[CameraProfile]) -> list[str]:
    notes = []
    if options.altitude:
        notes.append(f"The height was given as {options.altitude:g} m above take-off, for the whole flight.")
    notes += dict.fromkeys(
        f"The focal length is from {profile.name}, with a margin of {profile.margin:.0%}." for profile in profiles
    )
    notes += [
        f"This camera is calibrated, on {profile.known_length_count} known "
        f"{'length' if profile.known_length_count == 1 else 'lengths'}."
        for profile in profiles
        if profile.known_length_count
    ]
    for name, flag, height_m in (
        ("take-off point", ScaleFlag.TAKEOFF_HEIGHT_ASSUMED, options.takeoff_height),
        ("deck", ScaleFlag.DECK_HEIGHT_ASSUMED, options.deck_height),
    ):
        if height_m is None:
            notes.append(ASSUMED_HEIGHT_NOTES[flag])
        else:
            notes.append(f"The {name} is {height_m:g} m above the water.")
    return notes
