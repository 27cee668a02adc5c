"""Focal length calibration from vessels of known length."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from shipdet.errors import InputError
from shipdet.survey.calibration.camera_calibration import BAROMETER_RELATIVE_STD, Calibration
from shipdet.survey.calibration.camera_correction import LOG_FOCAL, NO_DECK_OFFSET, CameraCorrection
from shipdet.survey.calibration.profiles import GENERIC_PHOTO_FOCAL_STD, Z95, CameraProfile
from shipdet.survey.measurement.dimensions import SizeMeasurement, compute_size_gradients, estimate_vessel_size
from shipdet.survey.measurement.image_track_merging import ListedVessel, UnmeasuredVessel
from shipdet.survey.measurement.scale.bundle_adjustment import DECK_STD_M
from shipdet.survey.measurement.scale.fusion import CONFLICT_Z_SCORE, WEAK_PRIOR_STD, build_weak_prior
from shipdet.survey.measurement.track_merging import Vessel
from shipdet.survey.options import SurveyOptions
from shipdet.survey.pipeline.frame_loop import FrameLoop

logger = logging.getLogger(__name__)

MAX_FOCAL_RATIO = 1.6  # a larger ratio to the initial estimate indicates a wrong vessel or length
MAX_DEVIATION = 3.0  # standard deviations, of a known length from the flight's scale or from the other lengths
ITERATION_COUNT = 4  # for a nadir view, one is exact
MAX_CANDIDATE_COUNT = 3


def calibrate_focal_length(
    sources: Sequence[str],
    options: SurveyOptions,
    lengths_m: Sequence[float],
    vessel_ids: Sequence[int],
    profile_name: str,
) -> CameraProfile:
    """Return the camera profile that best fits the known `lengths_m` of `vessel_ids`, the parallax and the heights.

    `vessel_ids` refer to a survey of the same flight. They may be empty if it has only one vessel. The profile's error
    is below that of the initial one, unless the lengths refute that.
    """
    _check_known_lengths(lengths_m, vessel_ids)
    flight = FrameLoop(sources, options)
    calibration = flight.calibration
    _check_calibration(calibration)
    with closing(flight.frame_processor):
        flight.process_frames()
        if flight.stop_reason.is_interruption:
            raise KeyboardInterrupt
        if flight.problems:  # the missing frames may hold the known vessel, and the ids of the others change
            raise InputError(" ".join(flight.problems), hint="Calibrate on a complete recording.")
        vessels, _ = flight.collect_vessels()
    if not flight.calibration.is_metric and not calibration.is_crop_assumed:
        raise InputError(" ".join(flight.calibration.notes))
    _check_vessel_ids(vessels, vessel_ids)
    known_lengths_m = dict(zip(vessel_ids or [1], lengths_m, strict=True))
    focal_fit = FocalLengthFit(flight.calibration, vessels, flight.detection_source.size_stds)
    focal_fit.check_known_lengths(known_lengths_m)
    log_ratio, focal_std = focal_fit.fit_focal_length(known_lengths_m)

    profile = calibration.profiles[0]
    width_px, height_px = flight.frame_source.recordings[0].stored_size
    unit_ratio = profile.compute_long_side_px((width_px, height_px)) / max(width_px, height_px)
    return profile.model_copy(
        update={
            "name": profile_name,
            "focal": profile.focal * unit_ratio * math.exp(log_ratio),
            "focal_std": focal_std,
            "center": tuple(offset * unit_ratio for offset in profile.center),
            "aspect_ratio": height_px / width_px,
            "known_length_count": len(known_lengths_m),
        }
    )


class FocalLengthFit:
    """Adds known lengths, by vessel id, to what a finished flight's `calibration` says about the camera."""

    def __init__(
        self, calibration: Calibration, vessels: Sequence[ListedVessel], box_stds: tuple[float, float]
    ) -> None:
        self.calibration = calibration
        self.vessels = {key: vessel for key, vessel in enumerate(vessels, 1) if isinstance(vessel, Vessel)}
        self.box_stds = box_stds
        height_m = float(np.median([vessel.observations[0].camera.height for vessel in self.vessels.values()]))
        if calibration.flight_correction:
            height_m = calibration.flight_correction.reference_height
        self.prior = calibration.uncertainty.build_prior(height_m)
        weak_prior = build_weak_prior(self.prior)
        self.flight_correction = calibration.flight_correction or weak_prior
        # The initial focal length may be far off, so it is first left out.
        lens_free_prior = replace(calibration.uncertainty, focal=WEAK_PRIOR_STD).build_prior(height_m)
        self.lens_free_correction = self.flight_correction.replace_prior(weak_prior, lens_free_prior)

    def _estimate_size(self, vessel_id: int, correction: CameraCorrection) -> SizeMeasurement:
        deck_offset = self.calibration.deck_offsets.get(vessel_id - 1, NO_DECK_OFFSET)
        other_stds = np.hypot(self.box_stds, BAROMETER_RELATIVE_STD)
        return estimate_vessel_size(self.vessels[vessel_id].observations, correction, deck_offset, other_stds)

    def _measure_length(self, vessel_id: int, correction: CameraCorrection) -> tuple[float, float]:
        """Return a vessel's length at the mean of `correction`, and the relative error that is its own."""
        measurement = self._estimate_size(vessel_id, replace(correction, covariance=np.zeros((4, 4))))
        return float(measurement.size[0]), float(measurement.relative_std[0])

    def check_known_lengths(self, known_lengths_m: Mapping[int, float]) -> None:
        """Raise InputError if a known length contradicts the flight's scale, or the other known lengths."""
        has_flight_scale = self.calibration.flight_correction is not None
        correction = self.flight_correction if has_flight_scale else self.prior
        measurements = {key: self._estimate_size(key, correction) for key in self.vessels}
        lengths_m = {key: float(measurement.size[0]) for key, measurement in measurements.items()}
        for vessel_id, known_length_m in known_lengths_m.items():
            std = float(measurements[vessel_id].relative_std[0])
            tolerance = MAX_DEVIATION * std if has_flight_scale else Z95 * max(std, GENERIC_PHOTO_FOCAL_STD)
            max_error = tolerance if has_flight_scale else math.log(MAX_FOCAL_RATIO)
            check_vessel_identity(lengths_m, vessel_id, known_length_m, tolerance, max_error)
            logger.info("Vessel %d measures %.1f m before calibration.", vessel_id, lengths_m[vessel_id])
        errors = {key: math.log(lengths_m[key] / length_m) for key, length_m in known_lengths_m.items()}
        extreme_ids = min(errors, key=errors.__getitem__), max(errors, key=errors.__getitem__)
        spread = errors[extreme_ids[1]] - errors[extreme_ids[0]]
        independent_std = math.hypot(*(self._measure_length(key, correction)[1] for key in extreme_ids))
        if spread > MAX_DEVIATION * math.hypot(independent_std, DECK_STD_M / correction.reference_height):
            raise InputError(
                f"The lengths of vessels {extreme_ids[0]} and {extreme_ids[1]} give scales that differ by "
                f"{math.expm1(spread):.0%}.",
                hint="Check each --vessel and its --length.",
            )

    def fit_focal_length(self, known_lengths_m: Mapping[int, float]) -> tuple[float, float]:
        """Return the log ratio of the fitted focal length to the initial one, and its standard deviation."""
        posterior = self.lens_free_correction
        for _ in range(ITERATION_COUNT):
            linearization = posterior
            posterior = self.lens_free_correction
            for vessel_id, known_length_m in known_lengths_m.items():
                length_m, std = self._measure_length(vessel_id, linearization)
                gradient = compute_size_gradients(self.vessels[vessel_id].observations[0], linearization)[0]
                innovation = math.log(known_length_m / length_m) - gradient @ (posterior.mean - linearization.mean)
                posterior = posterior.add_measurement(gradient, innovation, std)
        gradient = np.eye(4)[LOG_FOCAL]
        log_ratio = posterior.mean[LOG_FOCAL]
        initial_std = self.prior.compute_std(gradient)
        is_refuted = abs(log_ratio) > CONFLICT_Z_SCORE * math.hypot(initial_std, posterior.compute_std(gradient))
        if not is_refuted and not self.calibration.is_crop_assumed:
            posterior = posterior.add_measurement(gradient, -log_ratio, initial_std)
        return float(posterior.mean[LOG_FOCAL]), posterior.compute_std(gradient)


def _check_known_lengths(lengths_m: Sequence[float], vessel_ids: Sequence[int]) -> None:
    for length_m in lengths_m:
        if not 0 < length_m < 1000:
            raise InputError(f"--length is {length_m:g}, and must be from 0 to 1000 meters")
    if len(lengths_m) != max(len(vessel_ids), 1):
        raise InputError(
            f"{len(lengths_m)} --length and {len(vessel_ids)} --vessel values were given.",
            hint="Give one of each for every known vessel, in the same order.",
        )
    if len(set(vessel_ids)) < len(vessel_ids):
        raise InputError("--vessel names a vessel twice")


def _check_vessel_ids(vessels: Sequence[ListedVessel], vessel_ids: Sequence[int]) -> None:
    if max(vessel_ids, default=1) > len(vessels) or (not vessel_ids and len(vessels) > 1):
        raise InputError(
            f"{len(vessels)} vessels were found.", hint="Survey the flight, and give the known vessel's id as --vessel."
        )
    for vessel_id in vessel_ids or [1]:
        if isinstance(vessel := vessels[vessel_id - 1], UnmeasuredVessel):
            raise InputError(f"Vessel {vessel_id} cannot be measured: {vessel.no_size_reason}.")


def _check_calibration(calibration: Calibration) -> None:
    if not calibration.is_metric:
        raise InputError(
            "Calibration requires a height, a pitch and an initial estimate of the lens.",
            hint=f"Add {calibration.missing_options}.",
        )
    if len(calibration.profiles) > 1:
        raise InputError("The files were recorded with different lenses.", hint="Calibrate on the files of one lens.")


def check_vessel_identity(
    lengths_m: Mapping[int, float], vessel_id: int, known_length_m: float, tolerance: float, max_error: float
) -> None:
    """Raise InputError if `vessel_id` is unlikely to be the known vessel, as when the id is from another survey.

    Args:
        lengths_m: The measured length of each vessel, by id.
        vessel_id: The user's choice.
        known_length_m: The user's length.
        tolerance: The log ratio within which a length matches. A match with another vessel alone is an error.
        max_error: The log ratio beyond which the choice is an error, even if no other vessel matches.
    """
    errors = {key: abs(math.log(length_m / known_length_m)) for key, length_m in lengths_m.items()}
    matching_ids = sorted((key for key in errors if errors[key] <= tolerance), key=errors.__getitem__)
    if vessel_id in matching_ids or (not matching_ids and errors[vessel_id] <= max_error):
        return
    candidates = ", ".join(f"{key} ({lengths_m[key]:.1f} m)" for key in matching_ids[:MAX_CANDIDATE_COUNT])
    raise InputError(
        f"Vessel {vessel_id} measures {lengths_m[vessel_id]:.1f} m, too far from --length {known_length_m:g}."
        + (f" Vessels that match it: {candidates}." if candidates else ""),
        hint="Take --vessel from a survey of these files, with the same model.",
    )
