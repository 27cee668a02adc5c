"""Conversion of tracked vessels to the measurements of a register."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shipdet.annotations.samples import normalize_class_name
from shipdet.geometry.boxes import fit_boxes_to_corners, scale_boxes
from shipdet.geometry.geodesy import Origin
from shipdet.register.columns import round_fields
from shipdet.register.records import DIMENSIONS, VesselMeasurement, VesselObservation
from shipdet.survey.calibration.camera_calibration import USER_SCALE_STD, Calibration
from shipdet.survey.calibration.camera_correction import NO_DECK_OFFSET
from shipdet.survey.components import NoSizeReason
from shipdet.survey.measurement.box_errors import predict_box_stds
from shipdet.survey.measurement.dimensions import SizeMeasurement, estimate_vessel_size
from shipdet.survey.measurement.image_track_merging import ListedVessel, UnmeasuredVessel
from shipdet.survey.measurement.track_merging import Vessel
from shipdet.survey.sources.detections import DetectionSource
from shipdet.survey.sources.frames import FrameSource

MAX_STORED_OBSERVATIONS = 5


class MeasurementBuilder:
    """Builds vessel measurements, applying the camera uncertainty and the user's correction factors.

    Attributes:
        origin: The geodetic position of the survey plane's origin, if it is known.
        meters_per_unit: The size of one unit of the survey plane, or None if the scale is unknown.
        notes: Sentences about the known vessel and the factors that were applied.
    """

    def __init__(
        self,
        calibration: Calibration,
        detection_source: DetectionSource,
        frame_source: FrameSource,
        vessels: Sequence[ListedVessel],
        origin: Origin | None,
    ) -> None:
        options = calibration.options
        self.calibration = calibration
        self.detection_source = detection_source
        self.frame_source = frame_source
        self.origin = origin
        self.meters_per_unit = 1.0 if calibration.is_metric else None
        self.notes: list[str] = []
        self._uncertainty = calibration.uncertainty
        self._correction = calibration.correction
        self._scale_flags = calibration.scale_flags
        self._class_factors = {normalize_class_name(name): factor for name, factor in options.class_factors.items()}
        if options.known_vessel and options.known_length and calibration.is_rectified:
            self._scale_to_known_vessel(vessels, options.known_vessel, options.known_length)
        if self.meters_per_unit and (options.wave_factor != 1 or self._class_factors):
            class_factor_text = "".join(f", {name} × {factor:g}" for name, factor in options.class_factors.items())
            self.notes.append(f"Factors were applied: lengths × {options.wave_factor:g} for waves{class_factor_text}.")

    def _scale_to_known_vessel(self, vessels: Sequence[ListedVessel], vessel_id: int, length_m: float) -> None:
        self.meters_per_unit = None
        if vessel_id > len(vessels):
            self.notes.append(f"--known-vessel is {vessel_id}, but only {len(vessels)} were found.")
        elif isinstance(reference := vessels[vessel_id - 1], UnmeasuredVessel):
            reason = reference.no_size_reason
            self.notes.append(f"--known-vessel is {vessel_id}, which cannot be measured: {reason}.")
        else:
            self.meters_per_unit = length_m / float(self._estimate_size(vessel_id, reference, length_m).size[0])
            length_std, _ = predict_box_stds(self.detection_source, reference.score, length_m)
            scale_std = math.hypot(USER_SCALE_STD, length_std)
            self._uncertainty = replace(self._uncertainty, height_m=0, focal=0, scale=scale_std)
            if self._correction:  # the known length replaces the scale's error, but not that of the decks
                prior = self._uncertainty.build_prior(self._correction.reference_height)
                self._correction = replace(self._correction, covariance=prior.covariance)
            self._scale_flags = ()
            self.notes.append(f"Sizes are scaled so that vessel {vessel_id} is {length_m:g} m long.")

    @property
    def position_scale(self) -> float:
        """The scale factor for positions. With an `origin` it is 1, as they are already in GPS meters."""
        return 1 if self.origin else self.meters_per_unit or 1

    def _estimate_size(self, vessel_id: int, vessel: Vessel, approximate_length_m: float) -> SizeMeasurement:
        """Return the length and beam in units of the survey plane."""
        return estimate_vessel_size(
            vessel.observations,
            self._correction or self._uncertainty.build_prior(vessel.observations[0].camera.height),
            self.calibration.deck_offsets.get(vessel_id - 1, NO_DECK_OFFSET),
            np.hypot(
                self._uncertainty.scale, predict_box_stds(self.detection_source, vessel.score, approximate_length_m)
            ),
        )

    def measure_vessel(self, vessel_id: int, vessel: Vessel) -> SizeMeasurement | None:
        """Return the corrected length and beam in meters, or None if the scale is unknown."""
        if not self.meters_per_unit:
            return None
        size, relative_std = self._estimate_size(vessel_id, vessel, vessel.box[2] * self.position_scale)
        class_key = normalize_class_name(self.detection_source.class_names[vessel.label])
        factor = self.meters_per_unit * self._class_factors.get(class_key, 1)
        return SizeMeasurement(size * factor * (self.calibration.options.wave_factor, 1), relative_std)

    def build_measurement(self, vessel_id: int, vessel: ListedVessel) -> VesselMeasurement:
        """Return the measurement of `vessel`, rounded to the precision of the register."""
        tracks = vessel.all_tracks
        fields: dict[str, Any] = {
            "id": vessel_id,
            "class_name": self.detection_source.class_names[vessel.label],
            "first_seen_s": vessel.first_s,
            "last_seen_s": vessel.last_s,
            "confidence": vessel.score,
            "tracks": " ".join(f"T{track.id}" for track in tracks),
            "track_ids": vessel.track_ids,
            "suspected_duplicate_of": vessel.suspected_duplicate_of,
            "observations": self._build_observations(vessel),
        }
        if vessel.box is not None:
            box = scale_boxes(vessel.box, self.position_scale).round(4)
            if self.meters_per_unit and isinstance(vessel, UnmeasuredVessel):
                box[2:] = 0
            fields["box"] = tuple(box.tolist())
            if self.origin:
                fields["latitude"], fields["longitude"] = self.origin.to_geodetic(vessel.box[:2])
        if isinstance(vessel, UnmeasuredVessel):
            fields |= self._build_unmeasured_fields(vessel)
        else:
            fields |= self._build_measured_fields(vessel_id, vessel)
        return VesselMeasurement(**round_fields(fields))

    def _build_observations(self, vessel: ListedVessel) -> list[VesselObservation]:
        is_photo_sequence = self.frame_source.is_photo_sequence
        return [
            VesselObservation(
                source=self.frame_source.names[
                    observation.frame_index if is_photo_sequence else observation.source_index
                ],
                frame_index=int(observation.frame_index),
                time_s=round(float(observation.time_s), 3),
                corners=[(x, y) for x, y in observation.corners.astype(float).round(1).tolist()],
            )
            for observation in vessel.observations[:MAX_STORED_OBSERVATIONS]
        ]

    def _build_unmeasured_fields(self, vessel: UnmeasuredVessel) -> dict[str, Any]:
        box = vessel.observations[0].box
        camera = vessel.observations[0].camera
        fields = {
            "observation_count": 0,
            "length_px": box[2],
            "beam_px": box[3],
            "no_size_reason": str(vessel.no_size_reason),
        }
        if camera and self.calibration.has_pitch:
            fields["pitch_deg"] = camera.pitch_deg
        return fields

    def _build_measured_fields(self, vessel_id: int, vessel: Vessel) -> dict[str, Any]:
        observation = vessel.observations[0]
        length_px, beam_px = fit_boxes_to_corners(observation.corners[None])[0, 2:4]
        fields = {"observation_count": len(vessel.observations), "length_px": length_px, "beam_px": beam_px}
        if self.origin and vessel.is_moving:
            east, south = vessel.velocity
            fields["course_deg"] = round(math.degrees(math.atan2(east, -south))) % 360
        if not self.meters_per_unit or not (measurement := self.measure_vessel(vessel_id, vessel)):
            return fields | {"no_size_reason": str(NoSizeReason.NO_SCALE)}
        for index, dimension in enumerate(DIMENSIONS):
            fields[f"{dimension}_m"] = measurement.size[index]
            fields[f"{dimension}_low_m"] = measurement.low[index]
            fields[f"{dimension}_high_m"] = measurement.high[index]
        camera = observation.camera
        if self._correction:
            deck_offset = self.calibration.deck_offsets.get(vessel_id - 1, NO_DECK_OFFSET)
            camera = self._correction.correct_camera(camera, deck_offset.mean_m)
        fields["height_m"] = camera.height * self.meters_per_unit
        fields["focal_px"] = camera.lens.focal_px
        fields["pitch_deg"] = camera.pitch_deg
        fields["scale_flags"] = "; ".join(self._scale_flags)
        if vessel.is_speed_known:
            fields["speed_m_s"] = math.hypot(*vessel.velocity) * self.position_scale
        return fields
