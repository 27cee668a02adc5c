"""`vessels.csv`: writing it, and reading a reviewer's edits of it as corrections."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shipdet.annotations.samples import normalize_class_name
from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.geodesy import Origin
from shipdet.io.csv_tables import TableRow, read_table, write_table
from shipdet.register.columns import COLUMNS, EDITABLE_COLUMNS, format_record, round_fields
from shipdet.register.corrections import BOUND_FIELDS, INTERVAL_FIELDS, Correction, CorrectionAction, derive_records
from shipdet.register.records import SurveyMetadata, VesselMeasurement, VesselRecord
from shipdet.register.units import parse_coordinate_deg, parse_length_m
from shipdet.utils.serialization import validate_record

REVISION_HEADING = "table_revision"  # the number of log entries that the table reflects
HEADINGS = [*(column.heading for column in COLUMNS), REVISION_HEADING]
POSITION_FIELDS = ("latitude", "longitude")
# Groups of fields whose values tell which vessel a row describes, the most reliable first.
IDENTIFYING_FIELDS = (("tracks",), POSITION_FIELDS, ("length_px", "beam_px"), ("length_m", "beam_m"))
ADDED_VESSEL_FIELDS = ("class_name", "length_m", "beam_m", *POSITION_FIELDS, "speed_m_s", "course_deg")
MAX_ORIGIN_DISTANCE_M = 100_000  # of an edited position


def write_vessel_table(
    path: Path, records: Sequence[VesselRecord], attribute_headings: Iterable[str] = (), revision: int = 0
) -> None:
    """Write `records` to `path`. The columns of `attribute_headings` are written even if they are empty."""
    record_headings = (heading for record in records for heading in record.attributes)
    headings = dict.fromkeys([*HEADINGS, *attribute_headings, *record_headings])
    write_table(path, list(headings), (format_record(record) | {REVISION_HEADING: revision} for record in records))


def read_vessel_rows(path: Path) -> list[TableRow]:
    """Return the rows of the `vessels.csv` at `path`."""
    return read_table(path, ["id", "class", "length_m"])


def parse_vessel_id(row: TableRow) -> int | None:
    """Return the id of `row`, or None if the cell is empty."""
    if math.isnan(value := row.parse_number("id")):
        return None
    if not value.is_integer() or not 0 < value < 2**31:
        raise row.make_error("id", "which is not a positive integer")
    return int(value)


def parse_table_revision(rows: Sequence[TableRow], log_length: int) -> int | None:
    """Return the revision at which the table of `rows` was written, or None if no row has a valid one.

    A row that was pasted from an earlier copy has a lower revision, and a row without an id was typed.
    """
    revisions = [row.parse_number(REVISION_HEADING) for row in rows if row.get_text("id")]
    return max((int(revision) for revision in revisions if 0 <= revision <= log_length), default=None)


def parse_editable_fields(row: TableRow) -> dict[str, Any]:
    """Return the values of the editable columns that the table of `row` has, by field name."""
    fields: dict[str, Any] = {}
    for name, column in EDITABLE_COLUMNS.items():
        if column.heading not in row.headings:
            continue
        if column.decimals is None:
            fields[name] = row.get_text(column.heading)
        elif name in POSITION_FIELDS:
            fields[name] = parse_coordinate_deg(row, column.heading)
        elif name.endswith("_m"):
            fields[name] = parse_length_m(row, column.heading)
        else:
            fields[name] = row.parse_number(column.heading)
    return round_fields(fields)


def parse_attributes(row: TableRow) -> dict[str, str]:
    """Return the cells of the columns that a reviewer added, by heading."""
    if row.cells.get(""):
        raise InputError(f"{row.location}: the column of '{row.get_text('')[:80]}' has no heading.", hint="Name it.")
    return {heading: row.get_text(name) for name, heading in row.headings.items() if name not in HEADINGS}


def make_renumbering_error(row: TableRow, expected_id: int) -> InputError:
    """Return the error for a `row` that describes the vessel `expected_id` under another id."""
    return InputError(
        f"{row.location}: the id is '{row.get_text('id')}', but the other cells are those of id {expected_id}.",
        hint="Ids link rows to outlines and images. Restore them, and put your own numbers in a new column.",
    )


def find_corrections(
    rows: Sequence[TableRow], metadata: SurveyMetadata, log: Sequence[Correction], revision: int, reviewer: str
) -> list[Correction]:
    """Return the changes that were made in the table `rows` after it was written, at `revision` of `log`.

    A changed cell is an edit, an absent row is a rejection, and a row with a new or empty id is an added vessel.
    This is a three-way merge: later entries of `log` are not reverted, and an earlier save of the same table is not
    repeated. A change of a value that a later entry also changed takes precedence, and records the conflict.

    Raises:
        InputError: A value is invalid, or an id is repeated or belongs to another row.
    """
    saved_entries = [entry for entry in log[revision:] if entry.table_revision == revision]
    base_log = [*log[:revision], *saved_entries]
    records = {record.id: record for record in derive_records(metadata, base_log, include_rejected=True)}
    listed_ids = {record.id for record in records.values() if not record.is_rejected}
    measurements = {measurement.id: measurement for measurement in metadata.vessels}
    row_ids = list(map(parse_vessel_id, rows))
    row_fields = list(map(parse_editable_fields, rows))
    _check_ids(rows, row_ids, row_fields, records)
    logged_ids = {entry.vessel_id for entry in log}
    unused_ids = itertools.count(max([0, *records, *logged_ids, *filter(None, row_ids)]) + 1)
    # The page may have given the id of a new row to another vessel.
    row_ids = [row_id if row_id in records or row_id not in logged_ids else None for row_id in row_ids]
    added_ids = {entry.vessel_id for entry in saved_entries if entry.action is CorrectionAction.ADD}
    row_ids = _identify_added_rows(row_ids, row_fields, [records[key] for key in sorted(added_ids & listed_ids)])
    class_names = [*metadata.class_names, *(record.class_name for record in records.values())]
    class_spellings = {normalize_class_name(name): name for name in reversed(class_names)}

    corrections = [
        Correction(action=CorrectionAction.REJECT, vessel_id=vessel_id, reviewer=reviewer, table_revision=revision)
        for vessel_id in sorted(listed_ids - set(row_ids))
    ]
    for row, row_id, fields in zip(rows, row_ids, row_fields, strict=True):
        if not (class_name := fields["class_name"]):
            raise InputError(f"{row.location}: class is empty.", hint="To reject a vessel, delete its row.")
        vessel_id = row_id or next(unused_ids)
        record = records.get(vessel_id)
        if not record or class_name != record.class_name:
            fields["class_name"] = class_spellings.setdefault(normalize_class_name(class_name), class_name)
        if not record or vessel_id in added_ids:
            fields = {name: fields[name] for name in ADDED_VESSEL_FIELDS if name in fields}
        attributes = {heading: text for heading, text in parse_attributes(row).items() if text}
        if record:
            action = CorrectionAction.EDIT if vessel_id in listed_ids else CorrectionAction.RESTORE
            values = _find_changed_fields(fields, record, measurements.get(vessel_id))
            attributes = dict.fromkeys(record.attributes, "") | attributes
            attributes = {key: text for key, text in attributes.items() if text != record.attributes.get(key)}
        else:
            action = CorrectionAction.ADD
            values = {name: value for name, value in fields.items() if value is not None}
        if action is not CorrectionAction.EDIT or values or attributes:
            entry = {"action": action, "vessel_id": vessel_id, "values": values, "attributes": attributes}
            with wrap_read_errors(row.location):
                corrections.append(
                    validate_record(Correction, entry | {"reviewer": reviewer, "table_revision": revision})
                )
                if values.keys() & set(POSITION_FIELDS):
                    _check_position(fields.get("latitude"), fields.get("longitude"), metadata)
    later_reviewers = {entry.vessel_id: entry.reviewer for entry in log[revision:] if entry.table_revision != revision}
    changed_ids = {correction.vessel_id for correction in corrections} & records.keys()
    if len(log) == len(base_log) or not changed_ids:
        return corrections
    latest = {
        record.id: record for record in derive_records(metadata, log, include_rejected=True, vessel_ids=changed_ids)
    }
    return [
        _mark_conflict(entry, records[key], latest.get(key), later_reviewers.get(key, log[-1].reviewer))
        if (key := entry.vessel_id) in changed_ids
        else entry
        for entry in corrections
    ]


def _identify_added_rows(
    row_ids: Sequence[int | None], row_fields: Sequence[Mapping[str, Any]], added_records: Sequence[VesselRecord]
) -> list[int | None]:
    """Return `row_ids` with the ids of `added_records`, which an earlier save of the table added from rows without one.

    Rows are paired with records by their size and position, and the remainder in order.
    """
    names = ADDED_VESSEL_FIELDS[1:]
    present_ids = set(row_ids)
    unpaired = {record.id: record for record in added_records if record.id not in present_ids}
    ids_by_key: dict[tuple[Any, ...], list[int]] = {}
    for record in reversed(unpaired.values()):
        ids_by_key.setdefault(tuple(getattr(record, name) for name in names), []).append(record.id)
    identified_ids = list(row_ids)
    for index, fields in enumerate(row_fields):
        if not row_ids[index] and (candidate_ids := ids_by_key.get(tuple(map(fields.get, names)))):
            identified_ids[index] = unpaired.pop(candidate_ids.pop()).id
    remaining_ids = iter(unpaired)
    return [row_id or next(remaining_ids, None) for row_id in identified_ids]


def _mark_conflict(
    correction: Correction, base: VesselRecord, latest: VesselRecord | None, latest_reviewer: str
) -> Correction:
    """Return `correction` of the record `base`, marked if it contradicts the changes that led to `latest`."""
    if latest is None:  # its addition was undone
        return correction.model_copy(update={"conflicting_reviewer": latest_reviewer})
    overwritten_values = {
        name: latest_value
        for name, value in correction.values.items()
        if (latest_value := getattr(latest, name)) not in (value, getattr(base, name))
    } | {
        heading: latest_text
        for heading, text in correction.attributes.items()
        if (latest_text := latest.attributes.get(heading, "")) not in (text, base.attributes.get(heading, ""))
    }
    if correction.action is CorrectionAction.REJECT:
        is_conflict = not latest.is_rejected and latest != base
    else:
        is_conflict = bool(overwritten_values) or (latest.is_rejected and not base.is_rejected)
    marks = {"conflicting_reviewer": latest_reviewer, "overwritten_values": overwritten_values}
    return correction.model_copy(update=marks) if is_conflict else correction


def describe_conflict(correction: Correction) -> str:
    """Return a sentence about a `correction` that has a `conflicting_reviewer`."""
    prefix = (
        f"Vessel {correction.vessel_id} was changed by {correction.conflicting_reviewer} while vessels.csv was open"
    )
    if correction.action is CorrectionAction.REJECT:
        return f"{prefix}. Its row was deleted there, so it is now rejected."
    new_values = correction.values | correction.attributes
    changes = [
        f"{EDITABLE_COLUMNS[name].heading if name in correction.values else name} is now '{new_values[name] or ''}', "
        f"in place of '{value or ''}'"
        for name, value in correction.overwritten_values.items()
    ]
    return f"{prefix}: {'; '.join(changes) or 'it had been removed, and its row has been edited'}."


def _find_changed_fields(
    fields: Mapping[str, Any], record: VesselRecord, measurement: VesselMeasurement | None
) -> dict[str, Any]:
    changes = {name: value for name, value in fields.items() if value != getattr(record, name)}
    values = {name: value for name, value in changes.items() if name not in BOUND_FIELDS}
    if measurement and values.get("suspected_duplicate_of") == measurement.suspected_duplicate_of is not None:
        del values["suspected_duplicate_of"]  # the record lacks it only because that vessel is rejected
    for size_field, bound_fields in INTERVAL_FIELDS.items():
        if not changes.keys() & set(bound_fields):
            continue
        bounds = {name: fields.get(name) for name in bound_fields}
        # A copy of the table from before a size correction still has the measured interval, which is not an edit.
        is_measured_interval = measurement and all(getattr(measurement, name) == bounds[name] for name in bounds)
        if not is_measured_interval or fields.get(size_field) == getattr(measurement, size_field):
            values |= bounds
    return values


def _check_ids(
    rows: Sequence[TableRow],
    row_ids: Sequence[int | None],
    row_fields: Sequence[Mapping[str, Any]],
    records: Mapping[int, VesselRecord],
) -> None:
    """Raise InputError if an id is repeated, or if a row has another vessel's values and is not a copy of its row."""
    present_ids = set()
    for row, row_id in zip(rows, row_ids, strict=True):
        if row_id in present_ids:
            raise InputError(f"{row.location}: the id '{row_id}' is repeated.", hint="Leave a new vessel's id empty.")
        if row_id:
            present_ids.add(row_id)
    ids_by_key: dict[tuple[Any, ...], set[int]] = {}
    for record in records.values():
        for key in _list_identifying_keys(vars(record)):
            ids_by_key.setdefault(key, set()).add(record.id)
    for row, row_id, fields in zip(rows, row_ids, row_fields, strict=True):
        expected_ids = next(filter(None, map(ids_by_key.get, _list_identifying_keys(fields))), None)
        if not expected_ids or row_id in expected_ids:
            continue
        is_measured = row_id and row_id in records and records[row_id].corrected != "added"
        is_new = row_id not in records and all(records[index].corrected != "added" for index in expected_ids)
        if is_measured or (is_new and not expected_ids & present_ids):
            raise make_renumbering_error(row, min(expected_ids))


def _list_identifying_keys(fields: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    keys = [(names, *map(fields.get, names)) for names in IDENTIFYING_FIELDS]
    return [key for key in keys if all(key)]


def _check_position(latitude: float | None, longitude: float | None, metadata: SurveyMetadata) -> None:
    if latitude is None and longitude is None:
        return
    if latitude is None or longitude is None:
        raise ValueError("a position needs both latitude and longitude")
    distance_m = math.hypot(*Origin(*metadata.origin).to_local(latitude, longitude)) if metadata.origin else 0
    if distance_m > MAX_ORIGIN_DISTANCE_M:
        raise ValueError(f"the position is {distance_m / 1000:.0f} km from the flight. Are its coordinates swapped?")
