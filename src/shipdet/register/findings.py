"""The findings for a register, which are derived from its corrected records and its references."""

from collections.abc import Mapping
from operator import attrgetter
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from shipdet.geometry.geodesy import Origin
from shipdet.io.telemetry.series import MAX_STEEP_PITCH_DEG
from shipdet.register.ais_check import check_ais
from shipdet.register.change_check import Change, check_changes
from shipdet.register.coverage import is_detection_doubtful, stack_boxes
from shipdet.register.license_check import check_licenses
from shipdet.register.matching import normalize_hull_number
from shipdet.register.references import References
from shipdet.register.statuses import VIOLATIONS, Reason, Status
from shipdet.register.storage import Register
from shipdet.register.vessel_lists import ListedVessel, convert_record

__all__ = ["Finding", "Reason", "Status", "derive_findings", "describe_finding", "list_vessels"]

NO_ATTRIBUTES: Mapping[str, str] = MappingProxyType({})


class Finding(NamedTuple):
    """The results of all checks for one vessel. Unknown values are None.

    Attributes:
        vessel_id: None for a vessel that only the earlier survey lists.
        reasons: One for each reference that the vessel was checked against.
        license_attributes: The other cells of its license, by heading.
        previous_id: Its id in the earlier survey.
        distance_m: From its position in the earlier survey.
    """

    vessel_id: int | None
    hull_number: str
    latitude: float | None
    longitude: float | None
    length_m: float | None
    reasons: tuple[Reason, ...]
    licensed_length_m: float | None = None
    licensed_beam_m: float | None = None
    license_attributes: Mapping[str, str] = NO_ATTRIBUTES
    mmsi: int | None = None
    ais_name: str = ""
    previous_id: int | None = None
    distance_m: float | None = None

    @property
    def status(self) -> Status:
        """The most severe status among `reasons`."""
        return min(self.reasons, key=attrgetter("rank")).status

    @property
    def is_violation(self) -> bool:
        return self.status in VIOLATIONS


def list_vessels(register: Register) -> list[ListedVessel]:
    """Convert the records of `register`, and mark each size that cannot support an accusation."""
    vessels = list(map(convert_record, register.records))
    has_scale_flags = bool(register.metadata.recordings)  # a version 1 survey has neither
    for vessel, record in zip(vessels, register.records, strict=True):
        is_oblique = not has_scale_flags and record.pitch_deg is not None and record.pitch_deg > MAX_STEEP_PITCH_DEG
        is_box_doubtful = record.length_m == record.measured_length_m and is_detection_doubtful(record)
        vessel.is_size_unreliable |= is_oblique or is_box_doubtful
    return vessels


def derive_findings(register: Register, references: References) -> list[Finding]:
    """Return a finding for each record, then for each earlier vessel that matches none. Without references, none."""
    if not (references.licenses or references.ais or references.previous):
        return []
    records = register.records
    vessels = list_vessels(register)
    boxes = stack_boxes(records)
    unchecked = [(None, None)] * len(records)
    license_results = check_licenses(vessels, references.license_index) if references.licenses else unchecked
    ais_results = check_ais(records, boxes, register.metadata, references.ais) if references.ais else unchecked
    changes: list[Change] = []
    absences: list[Change] = []
    if references.previous:
        keys = [normalize_hull_number(vessel.hull_number) for vessel in vessels]
        changes, absences = check_changes(records, boxes, keys, references.previous)

    findings = []
    for index, record in enumerate(records):
        license_reason, entry = license_results[index]
        ais_reason, target = ais_results[index]
        change_reason, earlier, distance_m = changes[index] if changes else (None, None, None)
        finding = Finding(
            record.id,
            vessels[index].hull_number,
            record.latitude,
            record.longitude,
            record.length_m,
            tuple(filter(None, (license_reason, ais_reason, change_reason))),
            entry.length_m if entry else None,
            entry.beam_m if entry else None,
            entry.attributes if entry else NO_ATTRIBUTES,
            target.mmsi if target else None,
            target.name if target else "",
            earlier.id if earlier else None,
            distance_m,
        )
        findings.append(finding)
    if absences and register.metadata.origin:
        findings += _describe_absences(absences, Origin(*register.metadata.origin))
    return findings


def _describe_absences(absences: list[Change], origin: Origin) -> list[Finding]:
    vessels = [absence.earlier for absence in absences if absence.earlier]
    coordinates = np.round(origin.to_geodetic(np.array([vessel.box[:2] for vessel in vessels])), 7).T.tolist()
    return [
        Finding(
            None,
            vessel.hull_number,
            latitude,
            longitude,
            vessel.box[2] or None,
            (absence.reason,),
            previous_id=vessel.id,
        )
        for absence, vessel, (latitude, longitude) in zip(absences, vessels, coordinates, strict=True)
    ]


def describe_finding(finding: Finding) -> str:
    """Return the reasons of `finding` in English, the most severe first."""
    values = finding._asdict()
    return " ".join(reason.template.format_map(values) for reason in sorted(finding.reasons, key=attrgetter("rank")))
