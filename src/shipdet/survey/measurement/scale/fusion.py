"""Fusion of the flight's own scale with the camera profile and the given heights, and the fallbacks without it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.io.telemetry.series import NEAR_NADIR_PITCH_DEG
from shipdet.survey.calibration.assumptions import ASSUMED_HEIGHT_NOTES, ScaleFlag
from shipdet.survey.calibration.camera_calibration import Calibration
from shipdet.survey.calibration.camera_correction import CameraCorrection, DeckOffset
from shipdet.survey.calibration.profiles import Z95
from shipdet.survey.calibration.verification import withhold_meters
from shipdet.survey.measurement.dimensions import compute_observed_sizes, compute_size_gradients
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.observation_store import PlaneObservation
from shipdet.survey.measurement.scale.bundle_adjustment import ParallaxFit, adjust_bundle, compute_size_factors
from shipdet.survey.measurement.scale.hull_samples import HullSamples
from shipdet.survey.measurement.track_merging import Vessel

WEAK_PRIOR_STD = 0.3  # of the log focal length and the log height, for the flight's own estimate
MAX_FLIGHT_STD = 0.1  # relative; a larger one counts as no estimate
CONFLICT_Z_SCORE = 2.5
MAX_DRIFT_CHI_SQUARE = 13.8  # exceeded with a probability of 0.001
MIN_DRIFT_SPEED_M_S = 0.15  # the prior of the common velocity covers a lower speed
SURFACE_HEIGHT_STD_M = 3.0  # of the surfaces that image registration follows, relative to the decks
REGISTRATION_STD = 0.02  # relative; a wrong lens distorts the odometry of an oblique view
MAX_OBLIQUE_CROP_ERROR = 0.1  # in an oblique view, a wrong focal length also disturbs tracking
MAX_REFERENCE_COUNT = 30  # vessels whose mean log length defines the scale


class FlightScale(NamedTuple):
    """The flight's own estimate, under the weak prior."""

    correction: CameraCorrection
    log_factor: float  # by which it changes the lengths
    std: float  # of `log_factor`
    source: str  # for the report


def fuse_scale(
    calibration: Calibration, vessels: Sequence[object], samples: HullSamples | None, georeference: Georeference | None
) -> Calibration:
    """Return the metric `calibration` with the correction, the flags and the notes that the flight gives."""
    measured = {index: vessel for index, vessel in enumerate(vessels) if isinstance(vessel, Vessel)}
    if not measured:
        return _fall_back(calibration, "") if calibration.is_crop_assumed else calibration
    references = [vessel.observations[0] for vessel in measured.values()][:: len(measured) // MAX_REFERENCE_COUNT + 1]
    height_m = float(np.median([observation.camera.height for observation in references]))
    prior = calibration.uncertainty.build_prior(height_m)
    weak_prior = build_weak_prior(prior)
    gradient = _compute_scale_gradient(references, prior)
    prior_std = math.hypot(prior.compute_std(gradient), calibration.uncertainty.scale)

    surface_scale = _estimate_surface_scale(georeference, weak_prior, gradient)
    fit = adjust_bundle(samples, weak_prior) if samples else None
    scale = _summarize_fit(fit, references) if fit else None
    if fit and _is_drifting(fit, scale, surface_scale):
        calibration = _fall_back(calibration, "The hulls drift together, so their parallax gives no scale.")
        is_conflict = scale and calibration.is_metric and _is_conflict(scale, prior_std)
        return _cover_conflict(calibration, scale) if scale and is_conflict else calibration
    if not scale:
        fit = None
        scale = surface_scale
    if not scale:
        reason = "The flight gives no scale: that needs GPS and a long pass over moored vessels, not a hover."
        return _fall_back(calibration, reason)

    options = calibration.options
    calibration = replace(calibration, flight_correction=scale.correction)
    is_conflict = _is_conflict(scale, prior_std)
    if calibration.is_crop_assumed:
        if calibration.median_pitch_deg > NEAR_NADIR_PITCH_DEG and abs(scale.log_factor) > MAX_OBLIQUE_CROP_ERROR:
            return _fall_back(calibration, "")
    elif options.meters_per_pixel or (calibration.lens_selector.user_profile and options.takeoff_height is not None):
        if is_conflict:
            return _cover_conflict(calibration, scale)
        if options.meters_per_pixel:
            return calibration
    is_fused = not (is_conflict or calibration.is_crop_assumed)
    correction = scale.correction.replace_prior(weak_prior, prior) if is_fused else scale.correction
    calibration = replace(calibration, correction=correction)
    if fit:
        size_factors = compute_size_factors(np.array([vessel.box[2] for vessel in measured.values()]))
        deck_offsets = {
            index: DeckOffset(0, fit.deck_std_m * size_factor)
            for index, size_factor in zip(measured, size_factors.tolist(), strict=True)
        }
        for index, offset in fit.deck_offsets.items():
            if options.deck_height is None:
                deck_offsets[index] = offset
            else:  # the given height applies, and the interval widens to cover the fitted one
                deck_offsets[index] = DeckOffset(0, math.hypot(offset.std_m, offset.mean_m / Z95))
        calibration = replace(calibration, deck_offsets=deck_offsets)
    if surface_scale and (difference := abs(scale.log_factor - surface_scale.log_factor)) > surface_scale.std:
        calibration = _widen_intervals(calibration, difference / Z95)  # it may be due to a weak current
    return _describe_correction(calibration, scale, _compute_log_factor(references, correction), prior_std)


def build_weak_prior(prior: CameraCorrection) -> CameraCorrection:
    """Return `prior` with a nearly unknown focal length and height."""
    stds = np.array([WEAK_PRIOR_STD, WEAK_PRIOR_STD, *np.sqrt(prior.covariance.diagonal()[2:])])
    return CameraCorrection.from_stds(stds, prior.reference_height)


def _compute_scale_gradient(references: Sequence[PlaneObservation], correction: CameraCorrection) -> Array:
    return np.mean([compute_size_gradients(observation, correction)[0] for observation in references], axis=0)


def _compute_log_factor(references: Sequence[PlaneObservation], correction: CameraCorrection) -> float:
    ratios = compute_observed_sizes(references, correction.correct_camera) / compute_observed_sizes(references)
    return float(np.log(ratios[:, 0]).mean())


def _summarize_fit(fit: ParallaxFit, references: Sequence[PlaneObservation]) -> FlightScale | None:
    std = fit.correction.compute_std(_compute_scale_gradient(references, fit.correction))
    hull_count = len(fit.deck_offsets)
    source = f"the parallax of {hull_count} moored {'hull' if hull_count == 1 else 'hulls'}"
    scale = FlightScale(fit.correction, _compute_log_factor(references, fit.correction), std, source)
    return scale if std <= MAX_FLIGHT_STD else None


def _estimate_surface_scale(
    georeference: Georeference | None, weak_prior: CameraCorrection, gradient: Array
) -> FlightScale | None:
    """Return the scale of whatever image registration followed: water, quays and roofs as well as decks."""
    if not georeference or not georeference.scale:
        return None
    log_factor = math.log(georeference.scale)
    std = math.hypot(SURFACE_HEIGHT_STD_M / weak_prior.reference_height, georeference.scale_std or 0)
    correction = weak_prior.add_measurement(gradient, log_factor, std)
    return FlightScale(correction, log_factor, std, "the motion of the background")


def _is_drifting(fit: ParallaxFit, scale: FlightScale | None, surface_scale: FlightScale | None) -> bool:
    """Return whether the hulls have a common velocity. Along a straight path, only the background reveals one."""
    if fit.common_velocity_chi_square > MAX_DRIFT_CHI_SQUARE and fit.common_speed_m_s > MIN_DRIFT_SPEED_M_S:
        return True
    if not scale or not surface_scale:
        return False
    tolerance = Z95 * math.hypot(surface_scale.std, scale.std, REGISTRATION_STD)
    return abs(scale.log_factor - surface_scale.log_factor) > tolerance


def _is_conflict(scale: FlightScale, prior_std: float) -> bool:
    return abs(scale.log_factor) > CONFLICT_Z_SCORE * math.hypot(prior_std, scale.std)


def _fall_back(calibration: Calibration, reason: str) -> Calibration:
    if calibration.is_crop_assumed:
        note = "The video's aspect ratio is not the camera's. It was cropped, and GPS does not give its focal length."
        return withhold_meters(calibration, note, "--focal-px")
    if calibration.options.meters_per_pixel or calibration.options.known_vessel:
        return calibration
    return replace(calibration, notes=(*calibration.notes, f"{reason} Sizes rest on the height and the lens."))


def _describe_error(scale: FlightScale) -> str:
    direction = "small" if scale.log_factor > 0 else "large"
    return f"the height and the lens give sizes about {abs(math.expm1(-scale.log_factor)):.0%} too {direction}"


def _widen_intervals(calibration: Calibration, relative_std: float) -> Calibration:
    scale_std = math.hypot(calibration.uncertainty.scale, relative_std)
    return replace(calibration, uncertainty=replace(calibration.uncertainty, scale=scale_std))


def _cover_conflict(calibration: Calibration, scale: FlightScale) -> Calibration:
    """Keep the sizes, and widen their intervals to cover `scale` too."""
    if calibration.options.known_vessel:
        return calibration
    note = (
        f"By the GPS track, {_describe_error(scale)}. They were not changed, and the intervals cover both scales. "
        "Check the scale flags, or omit them."
    )
    return replace(
        _widen_intervals(calibration, abs(scale.log_factor) / Z95 + scale.std),
        scale_flags=(*calibration.scale_flags, ScaleFlag.DISAGREES_WITH_GPS),
        notes=(*calibration.notes, note),
    )


def _describe_correction(
    calibration: Calibration, scale: FlightScale, log_factor: float, prior_std: float
) -> Calibration:
    note = f"The scale was measured to {Z95 * scale.std:.1%}, from {scale.source} against the GPS track. "
    if abs(scale.log_factor) > Z95 * scale.std:
        note += f"Without it, {_describe_error(scale)}. "
    note += f"Sizes were multiplied by {math.exp(log_factor):.3f}."
    # An assumed height no longer matters once the flight has most of the weight.
    obsolete_notes = ASSUMED_HEIGHT_NOTES if scale.std < prior_std else {}
    return replace(
        calibration,
        scale_flags=(
            *(flag for flag in calibration.scale_flags if flag not in obsolete_notes),
            ScaleFlag.CORRECTED_BY_GPS,
        ),
        notes=(*(item for item in calibration.notes if item not in obsolete_notes.values()), note),
    )
