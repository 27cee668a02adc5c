"""The append-only correction log, and the derivation of a register from it and the measurements."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat, model_validator

from shipdet.errors import check_file_size, wrap_read_errors
from shipdet.geometry.boxes import to_corners
from shipdet.geometry.geodesy import Origin
from shipdet.register.columns import EDITABLE_COLUMNS, HULL_NUMBER_HEADING
from shipdet.register.length_classes import classify_length
from shipdet.register.records import (
    DIMENSIONS,
    MAX_LENGTH_M,
    Box,
    Point,
    SurveyMetadata,
    VesselMeasurement,
    VesselRecord,
)
from shipdet.register.zones import ZoneIndex
from shipdet.utils.serialization import validate_record

MAX_LOG_BYTES = 2**28
INTERVAL_FIELDS = {f"{dimension}_m": (f"{dimension}_low_m", f"{dimension}_high_m") for dimension in DIMENSIONS}
BOUND_FIELDS = frozenset(name for bounds in INTERVAL_FIELDS.values() for name in bounds)
VALUE_RANGES = {
    **dict.fromkeys([*INTERVAL_FIELDS, *BOUND_FIELDS], (0.01, MAX_LENGTH_M)),
    "latitude": (-90, 90),
    "longitude": (-180, 180),
    "speed_m_s": (0, 100),
    "course_deg": (0, 360),
}
REMOVED_SIZE_REASON = "not given by the reviewer"


class CorrectionAction(StrEnum):
    """What a correction does to its vessel."""

    EDIT = "edit"
    ADD = "add"
    REJECT = "reject"
    RESTORE = "restore"  # undoes a rejection
    CONFIRM = "confirm"
    UNDO = "undo"  # of the last transaction that is in effect
    REDO = "redo"


class Correction(BaseModel, frozen=True):
    """One entry of the correction log.

    Attributes:
        values: New values of the fields in `EDITABLE_COLUMNS`. None clears a number.
        attributes: New values of the reviewer's additional columns, by heading. An empty string clears one.
        box: The vessel's new box on the survey plane. Sizes and coordinates in `values` take precedence.
        is_continued: Whether the next entry belongs to the same transaction, such as a merge of two vessels.
        table_revision: The revision of the `vessels.csv` in which it was made, or None if it was made in the page.
        conflicting_reviewer: Who had changed the same cell or vessel after that revision, if anyone.
        overwritten_values: That reviewer's values which it replaces, by field name or attribute heading.
    """

    action: CorrectionAction
    vessel_id: int
    reviewer: str
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    values: dict[str, int | FiniteFloat | str | None] = {}
    attributes: dict[str, str] = {}
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    is_continued: bool = False
    table_revision: int | None = None
    conflicting_reviewer: str = ""
    overwritten_values: dict[str, int | FiniteFloat | str | None] = {}

    @model_validator(mode="after")
    def check_values(self) -> Self:
        """Raise ValueError if a field in `values` is not editable, or its value has the wrong type or range."""
        for name, value in self.values.items():
            if name not in EDITABLE_COLUMNS:
                raise ValueError(f"{name} is not an editable field")
            if isinstance(value, str) != (EDITABLE_COLUMNS[name].decimals is None):
                raise ValueError(f"{name} has the wrong type: {value!r}")
            low, high = VALUE_RANGES.get(name, (-np.inf, np.inf))
            if isinstance(value, int | float) and not low <= value <= high:
                raise ValueError(f"{name} is {value:g}, and must be from {low:g} to {high:g}")
        return self


class History(NamedTuple):
    """The transactions of a log that are in effect, and those that can be redone. The last of each is the next."""

    applied: list[list[Correction]]
    undone: list[list[Correction]]


def join_transaction(corrections: Sequence[Correction]) -> list[Correction]:
    """Return `corrections` as one transaction, which is saved, undone and redone as a whole."""
    return [
        correction.model_copy(update={"is_continued": count < len(corrections)})
        for count, correction in enumerate(corrections, 1)
    ]


def replay_history(corrections: Sequence[Correction]) -> History:
    """Group `corrections` into transactions, and apply their undo and redo entries."""
    applied: list[list[Correction]] = []
    undone: list[list[Correction]] = []
    for correction in corrections:
        if correction.action in (CorrectionAction.UNDO, CorrectionAction.REDO):
            source, target = (applied, undone) if correction.action is CorrectionAction.UNDO else (undone, applied)
            if source:
                target.append(source.pop())
        elif applied and applied[-1][-1].is_continued:
            applied[-1].append(correction)
        else:
            applied.append([correction])
            undone.clear()
    return History(applied, undone)


def list_applied_corrections(corrections: Sequence[Correction]) -> list[Correction]:
    """Return those of `corrections` that are in effect, in order."""
    return [correction for transaction in replay_history(corrections).applied for correction in transaction]


def _find_committed_size(content: bytes) -> int:
    """Return the number of bytes of a log's `content` that precede an interrupted line or transaction."""
    end = len(content)
    for line in reversed(content.splitlines(keepends=True)):
        if line.strip():
            try:
                fields = json.loads(line)
            except ValueError:
                if line.endswith((b"\n", b"\r")):  # it was written whole, and is damaged
                    raise
            else:
                if not validate_record(Correction, fields).is_continued:
                    break
        end -= len(line)
    return end


def read_corrections(path: Path) -> list[Correction]:
    """Read the log at `path`, if it exists. An incomplete last transaction is ignored."""
    if not path.exists():
        return []
    with wrap_read_errors(path):
        check_file_size(path, MAX_LOG_BYTES)
        content = path.read_bytes()
        lines = content[: _find_committed_size(content)].splitlines()
        return validate_record(list[Correction], [json.loads(line) for line in lines if line.strip()])


def append_corrections(path: Path, corrections: Sequence[Correction]) -> None:
    """Append `corrections` to the log at `path`, and flush them to disk. The caller holds the survey's lock."""
    with path.open("a+b") as file:
        file.seek(0)
        content = file.read()
        size = file.truncate(_find_committed_size(content))  # discard an interrupted write
        if size and not content.endswith(b"\n", 0, size):
            file.write(b"\n")
        file.writelines(f"{correction.model_dump_json()}\n".encode() for correction in corrections)
        file.flush()
        os.fsync(file.fileno())


def derive_records(
    metadata: SurveyMetadata,
    corrections: Sequence[Correction],
    *,
    include_rejected: bool = False,
    vessel_ids: Collection[int] | None = None,
) -> list[VesselRecord]:
    """Apply `corrections` to `metadata.vessels` in order, and derive each interval, length class, outline and flag.

    Every output of a survey is written from this result. A measured interval describes only the measured size, so a
    corrected size has no interval unless a correction gives one that contains it. `vessel_ids` selects the vessels.
    """
    measurements = {measurement.id: measurement for measurement in metadata.vessels}
    changes: dict[int, dict[str, Any]] = {vessel_id: {} for vessel_id in measurements}
    attributes: dict[int, dict[str, str]] = {}
    zone_index = ZoneIndex(metadata.zones)
    rejected_ids = zone_index.find_land_ids(metadata.vessels)  # until a correction restores them
    confirmed_ids = set()
    for correction in list_applied_corrections(corrections):
        vessel_changes = changes.setdefault(correction.vessel_id, {})
        for size_field in INTERVAL_FIELDS.keys() & correction.values.keys():
            for bound_field in INTERVAL_FIELDS[size_field]:
                vessel_changes.pop(bound_field, None)
        vessel_changes.update(correction.values)
        if correction.box:
            vessel_changes["box"] = correction.box
        attributes.setdefault(correction.vessel_id, {}).update(correction.attributes)
        if correction.action is CorrectionAction.REJECT:
            rejected_ids.add(correction.vessel_id)
        elif correction.action is CorrectionAction.RESTORE:
            rejected_ids.discard(correction.vessel_id)
        elif correction.action in (CorrectionAction.CONFIRM, CorrectionAction.ADD):
            confirmed_ids.add(correction.vessel_id)

    records = []
    for vessel_id in sorted(changes if vessel_ids is None else changes.keys() & vessel_ids):
        if vessel_id in rejected_ids and not include_rejected:
            continue
        measurement = measurements.get(vessel_id) or VesselMeasurement(id=vessel_id, class_name="")
        fields = _apply_changes(measurement, changes[vessel_id])
        fields["box"] = _compute_box(measurement, fields, metadata)
        if vessel_id not in measurements:
            fields["corrected"] = "added"
        if attributes.get(vessel_id, {}).get(HULL_NUMBER_HEADING) == "":  # a reviewer cleared it
            fields["hull_number_reading"] = ""
        if fields["suspected_duplicate_of"] in rejected_ids:
            fields["suspected_duplicate_of"] = None
        if (length_m := fields["length_m"]) is None:
            fields["no_size_reason"] = measurement.no_size_reason or REMOVED_SIZE_REASON
        else:
            fields["no_size_reason"] = ""
            fields["length_class"] = classify_length(length_m, metadata.length_limits_m)
        if fields["length_low_m"] is not None:
            classes = {classify_length(fields[name], metadata.length_limits_m) for name in INTERVAL_FIELDS["length_m"]}
            fields["near_class_limit"] = "no" if len(classes) == 1 else "yes"
        record = VesselRecord(
            **fields,
            survey_status="partial" if metadata.problems else "complete",
            zone_name=zone_index.format_zone_names(fields["latitude"], fields["longitude"]),
            measured_length_m=measurement.length_m,
            measured_beam_m=measurement.beam_m,
            outline=_compute_outline(fields["box"]),
            attributes={heading: text for heading, text in attributes.get(vessel_id, {}).items() if text},
            is_confirmed=vessel_id in confirmed_ids and vessel_id not in rejected_ids,
            is_rejected=vessel_id in rejected_ids,
        )
        records.append(record)
    return records


def _apply_changes(measurement: VesselMeasurement, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of `measurement` after `changes`, with valid intervals and the `corrected` mark."""
    measured = vars(measurement)
    fields = measured | dict(changes)
    for size_field, (low_field, high_field) in INTERVAL_FIELDS.items():
        size, low, high = fields[size_field], fields[low_field], fields[high_field]
        is_stale = size != measured[size_field] and not changes.keys() & {low_field, high_field}
        if is_stale or None in (size, low, high) or not low <= size <= high:
            fields[low_field] = None
            fields[high_field] = None
    fields["corrected"] = " ".join(
        column.heading
        for name, column in EDITABLE_COLUMNS.items()
        if name in changes and fields[name] != measured[name]
    )
    return fields


def _compute_box(measurement: VesselMeasurement, fields: Mapping[str, Any], metadata: SurveyMetadata) -> Box | None:
    """Return the value of `VesselRecord.box` for the corrected `fields` of `measurement`."""
    box = np.array(fields["box"] or (np.nan, np.nan, 0, 0, 0), float)
    position = (fields["latitude"], fields["longitude"])
    if metadata.origin and position != (measurement.latitude, measurement.longitude):
        box[:2] = np.nan if None in position else Origin(*metadata.origin).to_local(*position)
    if metadata.metric and box[2] > 0:  # without a measured box, the heading is unknown
        box[2:4] = (fields["length_m"] or 0, fields["beam_m"] or 0)
    return tuple(box.tolist()) if np.isfinite(box).all() else None


def _compute_outline(box: Box | None) -> list[Point]:
    if box is None:
        return []
    return [(x, y) for x, y in to_corners(np.array([box]))[0].tolist()] if box[2] and box[3] else [box[:2]]
