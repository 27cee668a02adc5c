"""Reading of lists of vessels: surveys, tape measurements and license registers."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from shipdet.errors import InputError
from shipdet.io.csv_tables import MISSING_VALUES, TableRow, normalize_column_name, read_table
from shipdet.register.records import MAX_LENGTH_M, VesselRecord
from shipdet.register.storage import METADATA_FILE_NAME, VESSELS_FILE_NAME, read_register
from shipdet.register.units import FOOT_M, METERS_PER_UNIT, parse_coordinate_deg, parse_length_m

logger = logging.getLogger(__name__)

COLUMN_ALIASES = {
    alias: column
    for column, aliases in {
        "id": "no number vessel_id 序号 编号",
        "hull_number": "hull hull_no hull_id registration registration_no registration_number reg_no 船名号 船号 舷号",
        "name": "vessel_name ship_name boat_name 船名",
        "loa": "length_overall overall_length l_o_a actual_length_overall 总长 船舶总长",
        "length": "actual_length vessel_length registered_length 船长 长度",
        "beam": "breadth width molded_breadth moulded_breadth actual_beam actual_molded_breadth 型宽 船宽 宽度",
        "latitude": "lat 纬度",
        "longitude": "lon lng long 经度",
        "unit": "units uom length_unit length_units 长度单位",
    }.items()
    for alias in [column, *aliases.split()]
}
MAPPABLE_COLUMNS = ("hull_number", "length", "beam")
# The values of `scale_flags` with which a size may be wrong by more than its interval states.
UNRELIABLE_SCALE_FLAGS = ("oblique view", "scale disagrees with GPS")
SERIAL_NUMBER_HEADINGS = ("no", "number", "序号")
UNIT_SUFFIX = re.compile(rf"(.+?)(?:_in)?_({'|'.join(filter(str.isalpha, METERS_PER_UNIT))}|deg|degrees|度)")
# The names that a size column can have, in order of preference. A survey measures the length overall.
SIZE_COLUMNS = {
    dimension: tuple(f"{name}{suffix}" for name in names for suffix in [*(f"_{unit}" for unit in METERS_PER_UNIT), ""])
    for dimension, names in {"length": ("loa", "length"), "beam": ("beam",)}.items()
}
FEET_IN_TITLE = re.compile(r"\b(?:in|units?\W*|\()\s*(?:feet|ft)\b|英尺", re.IGNORECASE)
SUMMARY_LABEL = re.compile(
    r"(?:grand_?|sub_?)?(?:totals?|sum|mean|average|avg)(?:_vessels|_length)?|[合总小共]_?计|平均值?"
)


@dataclass(kw_only=True)
class ListedVessel:
    """A vessel in either table of a comparison. Unknown numbers are None.

    Attributes:
        location: The file and line, which identify a vessel that has no id, hull number or name.
        has_assumed_unit: Whether the length was read as meters because the table states no unit.
        has_serial_id: Whether the id's heading may denote a row number, as `No.` does.
        is_size_unreliable: Whether the length was measured with one of `UNRELIABLE_SCALE_FLAGS`.
        is_hull_number_read: Whether the hull number was read from the images, and no reviewer has confirmed it.
        attributes: A license's cells other than its hull number and sizes, by heading.
    """

    id: str = ""
    hull_number: str = ""
    name: str = ""
    location: str = ""
    length_m: float | None = None
    beam_m: float | None = None
    length_low_m: float | None = None
    length_high_m: float | None = None
    position: tuple[float, float] | None = None  # latitude and longitude
    no_size_reason: str = ""
    has_assumed_unit: bool = False
    has_serial_id: bool = False
    is_size_unreliable: bool = False
    is_hull_number_read: bool = False
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def is_unmeasured(self) -> bool:
        """Whether this is a survey's vessel without a size."""
        return bool(self.no_size_reason) and self.length_m is None


@lru_cache(maxsize=1024)
def get_column_name(heading: str) -> str:
    """Map a `heading` to its column name. A size keeps its unit: `Breadth (ft)` is `beam_ft`."""
    name = normalize_column_name(heading)
    match = UNIT_SUFFIX.fullmatch(name)
    if not match or match[1] not in COLUMN_ALIASES:
        return COLUMN_ALIASES.get(name, name)
    column = COLUMN_ALIASES[match[1]]
    return f"{column}_{match[2]}" if match[2] in METERS_PER_UNIT else column


def read_vessel_list(path: Path) -> list[ListedVessel]:
    """Read the table at `path`. A survey's own `vessels.csv` is read through its register, with its corrections."""
    if path.name == VESSELS_FILE_NAME and path.with_name(METADATA_FILE_NAME).is_file():
        register = read_register(path.parent)
        if register.metadata.problems:
            logger.warning("The survey in %s is partial, so it may lack vessels that were present.", path.parent)
        return list(map(convert_record, register.records))
    return _parse_rows(read_table(path, [("length_m", *SIZE_COLUMNS["length"])], get_column_name))


def read_license_list(path: Path, headings: Mapping[str, str] | None = None) -> list[ListedVessel]:
    """Read a table that has hull numbers and lengths. `headings` gives the heading of any of `MAPPABLE_COLUMNS`."""
    headings = headings or {}
    if unknown_columns := headings.keys() - set(MAPPABLE_COLUMNS):
        raise InputError(f"'{min(unknown_columns)}' cannot be mapped.", hint=f"Use {', '.join(MAPPABLE_COLUMNS)}.")
    required_columns: list[str | tuple[str, ...]] = ["hull_number", ("length", *SIZE_COLUMNS["length"])]
    if "beam" in headings:
        required_columns.append(("beam", *SIZE_COLUMNS["beam"]))
    licenses = _parse_rows(read_table(path, required_columns, partial(_get_license_column_name, headings)))
    if not any(entry.hull_number for entry in licenses):
        raise InputError(f"{path}: no row has a hull number.")
    if locations := [entry.location for entry in licenses if not entry.hull_number]:
        logger.warning("Licenses without a hull number are skipped: %d, the first at %s.", len(locations), locations[0])
    return [entry for entry in licenses if entry.hull_number]


def _get_license_column_name(headings: Mapping[str, str], heading: str) -> str:
    """Return the column name of `heading`. A column that matching does not use gets a name that is never parsed."""
    name = normalize_column_name(heading)
    for column, mapped_heading in headings.items():
        if normalize_column_name(mapped_heading) == name:
            match = UNIT_SUFFIX.fullmatch(name)
            return f"{column}_{match[2]}" if match and column in SIZE_COLUMNS else column
    column = get_column_name(heading)
    meaning = next((dimension for dimension, names in SIZE_COLUMNS.items() if column in names), column)
    is_used = meaning in (*MAPPABLE_COLUMNS, "unit", "单位", "") and meaning not in headings
    return column if is_used else f"other_{name}"


def _parse_rows(rows: list[TableRow]) -> list[ListedVessel]:
    rows = _merge_unit_row(rows)
    if not rows:
        return []
    length_column, beam_column = (
        next((name for name in names if name in rows[0].headings), "") for names in SIZE_COLUMNS.values()
    )
    vessels = [_parse_vessel(row, length_column, beam_column) for row in rows if not _is_summary_row(row)]
    return [vessel for vessel in vessels if not _is_footnote(vessel)]


def convert_record(record: VesselRecord) -> ListedVessel:
    """Return `record` as a `ListedVessel`, with the hull number and name among its attributes."""
    attributes = {get_column_name(heading): text for heading, text in record.attributes.items()}
    entered_hull_number = attributes.get("hull_number", "")
    hull_number = entered_hull_number or record.hull_number_reading
    return ListedVessel(
        id=str(record.id),
        hull_number="" if hull_number.casefold() in MISSING_VALUES else hull_number,
        name=attributes.get("name", ""),
        length_m=record.length_m,
        beam_m=record.beam_m,
        length_low_m=record.length_low_m,
        length_high_m=record.length_high_m,
        position=None if record.latitude is None or record.longitude is None else (record.latitude, record.longitude),
        no_size_reason=record.no_size_reason,
        # A length that is drawn on the mosaic has the survey's scale. Only an entered interval shows another source.
        is_size_unreliable=_has_unreliable_scale(record.scale_flags) and "length_low_m" not in record.corrected,
        is_hull_number_read=not entered_hull_number and not record.is_confirmed,
    )


@lru_cache(maxsize=256)
def _has_unreliable_scale(scale_flags: str) -> bool:
    return any(flag in scale_flags for flag in UNRELIABLE_SCALE_FLAGS)


def _merge_unit_row(rows: list[TableRow]) -> list[TableRow]:
    """If the first row holds the units of the size columns, remove it and add the units to the column names."""
    names = {}
    for column, cell in rows[0].cells.items() if rows else ():
        unit = cell.casefold().strip("()[]（）.")
        if any(column in choices for choices in SIZE_COLUMNS.values()) and unit in METERS_PER_UNIT:
            names[column] = f"{column.partition('_')[0]}_{unit}"
    if not names:
        return rows
    headings = {names.get(column, column): heading for column, heading in rows[0].headings.items()}
    return [
        replace(row, headings=headings, cells={names.get(column, column): cell for column, cell in row.cells.items()})
        for row in rows[1:]
    ]


def _is_summary_row(row: TableRow) -> bool:
    first_cell = next(filter(None, row.cells.values()), "")
    has_hull_number = row.cells.get("hull_number", "") not in ("", first_cell)
    return bool(SUMMARY_LABEL.fullmatch(normalize_column_name(first_cell))) and not has_hull_number


def _is_footnote(vessel: ListedVessel) -> bool:
    has_values = vessel.length_m or vessel.beam_m or vessel.position or vessel.no_size_reason
    return not has_values and not re.fullmatch(r"\S*\d\S*", vessel.id) and not vessel.hull_number


def _parse_vessel(row: TableRow, length_column: str, beam_column: str) -> ListedVessel:
    length_m = _parse_size_m(row, length_column)
    low_m = parse_length_m(row, "length_low_m")
    high_m = parse_length_m(row, "length_high_m")
    is_interval_valid = length_m and low_m and high_m and low_m <= length_m <= high_m  # the length may be edited
    hull_number = row.get_text("hull_number")
    return ListedVessel(
        id=row.get_text("id"),
        hull_number="" if hull_number.casefold() in MISSING_VALUES else hull_number,
        name=row.get_text("name"),
        location=row.location,
        length_m=length_m,
        beam_m=_parse_size_m(row, beam_column) if beam_column else None,
        length_low_m=low_m if is_interval_valid else None,
        length_high_m=high_m if is_interval_valid else None,
        position=_parse_position(row),
        no_size_reason=row.get_text("no_size_reason"),
        has_serial_id=normalize_column_name(row.headings.get("id", "")) in SERIAL_NUMBER_HEADINGS,
        has_assumed_unit=not _find_meters_per_unit(row, length_column) and not row.parse_quantity(length_column)[1],
        is_size_unreliable=_has_unreliable_scale(row.get_text("scale_flags")),
        attributes={
            heading: row.get_text(column)
            for column, heading in row.headings.items()
            if column not in ("hull_number", length_column, beam_column)
        },
    )


def _parse_size_m(row: TableRow, column: str) -> float | None:
    """Return the size in `column`, or None if it is empty or 0, which registers write for an unknown size."""
    size_m = parse_length_m(row, column, _find_meters_per_unit(row, column) or 1.0)
    if size_m and not 0 < size_m <= MAX_LENGTH_M:
        raise row.make_error(column, f"which is not from 0 to {MAX_LENGTH_M} m. If its unit is not m, name it")
    return size_m or None


def _find_meters_per_unit(row: TableRow, column: str) -> float | None:
    """Return the size of the unit that the heading, a unit column or the title gives for `column`, if any does."""
    heading_factor = METERS_PER_UNIT.get(column.partition("_")[2])
    # 单位 is also the usual heading for the organization that owns a vessel.
    unit = (row.get_text("unit") or row.get_text("单位")).casefold().rstrip(".")
    row_factor = METERS_PER_UNIT.get(unit)
    if heading_factor and row_factor and heading_factor != row_factor:
        raise InputError(f"{row.location}: the unit is '{unit}', but the heading is '{row.headings[column]}'.")
    if row.get_text("unit") and not (row_factor or heading_factor):
        raise row.make_error("unit", "which is not known. Use m or ft")
    return heading_factor or row_factor or (FOOT_M if FEET_IN_TITLE.search(row.title) else None)


def _parse_position(row: TableRow) -> tuple[float, float] | None:
    latitude = parse_coordinate_deg(row, "latitude")
    longitude = parse_coordinate_deg(row, "longitude")
    if latitude is None or longitude is None or latitude == longitude == 0:  # 0, 0 stands for an unknown position
        return None
    if abs(latitude) > 90 >= abs(longitude):  # only the swapped order is valid
        latitude, longitude = longitude, latitude
    if abs(latitude) > 90 or abs(longitude) > 180:
        raise InputError(f"{row.location}: latitude {latitude:g}, longitude {longitude:g} is not a WGS 84 position.")
    return latitude, longitude
