"""The columns of `vessels.csv`, which are also the GeoJSON properties."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from shipdet.register.records import VesselRecord


class Column(NamedTuple):
    """A column of the register.

    Attributes:
        heading: Its name in files.
        field: The attribute of `VesselRecord` that it shows.
        decimals: The precision of a numeric column, or None for text.
        is_editable: Whether a correction may set it.
    """

    heading: str
    field: str
    decimals: int | None = None
    is_editable: bool = True


COLUMNS = (
    Column("id", "id", 0, is_editable=False),
    Column("class", "class_name"),
    Column("length_m", "length_m", 2),
    Column("beam_m", "beam_m", 2),
    Column("length_low_m", "length_low_m", 2),
    Column("length_high_m", "length_high_m", 2),
    Column("length_class", "length_class", is_editable=False),
    Column("latitude", "latitude", 7),
    Column("longitude", "longitude", 7),
    Column("first_seen_s", "first_seen_s", 2),
    Column("last_seen_s", "last_seen_s", 2),
    Column("views", "observation_count", 0),
    Column("length_px", "length_px", 1),
    Column("beam_px", "beam_px", 1),
    Column("height_m", "height_m", 2),
    Column("focal_px", "focal_px", 1),
    Column("pitch_deg", "pitch_deg", 1),
    Column("beam_low_m", "beam_low_m", 2),
    Column("beam_high_m", "beam_high_m", 2),
    Column("near_class_limit", "near_class_limit", is_editable=False),
    Column("speed_m_s", "speed_m_s", 2),
    Column("course_deg", "course_deg", 0),
    Column("confidence", "confidence", 2),
    Column("tracks", "tracks"),
    Column("survey", "survey_status", is_editable=False),
    Column("no_size_reason", "no_size_reason", is_editable=False),
    Column("suspected_duplicate_of", "suspected_duplicate_of", 0),
    Column("corrected", "corrected", is_editable=False),
    Column("measured_length_m", "measured_length_m", 2, is_editable=False),
    Column("measured_beam_m", "measured_beam_m", 2, is_editable=False),
    Column("scale_flags", "scale_flags", is_editable=False),
    Column("zone_name", "zone_name", is_editable=False),
)
HULL_NUMBER_HEADING = "hull_number"  # of an attribute
EDITABLE_COLUMNS = {column.field: column for column in COLUMNS if column.is_editable}
DECIMALS_BY_FIELD = {column.field: column.decimals for column in COLUMNS if column.decimals is not None}


def round_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` of a vessel with each number at its column's precision, and None in place of NaN."""
    rounded = dict(fields)
    for name in fields.keys() & DECIMALS_BY_FIELD.keys():
        is_known = fields[name] is not None and math.isfinite(fields[name])
        rounded[name] = round(float(fields[name]), DECIMALS_BY_FIELD[name] or None) if is_known else None
    return rounded


def format_record(record: VesselRecord) -> dict[str, Any]:
    """Return the cells of `record` by heading, followed by its attributes."""
    return {column.heading: getattr(record, column.field) for column in COLUMNS} | record.attributes
