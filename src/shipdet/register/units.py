"""Parsing of lengths and coordinates in the units and notations of vessel lists."""

import math
import re

from shipdet.io.csv_tables import TableRow

FOOT_M = 0.3048
METERS_PER_UNIT = {
    **dict.fromkeys(["m", "meter", "meters", "metre", "metres", "mtr", "mtrs", "米", "公尺"], 1.0),
    **dict.fromkeys(["ft", "feet", "foot", "英尺", "呎", "'", "\N{PRIME}", "\N{RIGHT SINGLE QUOTATION MARK}"], FOOT_M),
    **dict.fromkeys(["cm", "厘米"], 0.01),
    **dict.fromkeys(["mm", "毫米"], 0.001),
    **dict.fromkeys(["in", "inch", "inches", "英寸"], FOOT_M / 12),
    **dict.fromkeys(["yd", "yard", "yards"], FOOT_M * 3),
}
MINUTE_MARK = "['\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}]"
SECOND_MARK = f'(?:["\N{RIGHT DOUBLE QUOTATION MARK}]|{MINUTE_MARK}{{2}})'
NUMBER = r"(\d{1,2}(?:\.\d{1,20})?)"
# Both patterns match the text after a cell's first number.
FEET_AND_INCHES = re.compile(rf"(?:ft\.?|feet|{MINUTE_MARK})[ -]*{NUMBER} ?(?:in\.?|inches|{SECOND_MARK})?")
MINUTES_AND_SECONDS = re.compile(rf"°? ?(?:{NUMBER} ?{MINUTE_MARK}? ?(?:{NUMBER} ?{SECOND_MARK}?)?)?? ?([nsew]?)")


def parse_length_m(row: TableRow, column: str, meters_per_unit: float = 1.0) -> float | None:
    """Return the length in `column` in meters, or None if empty. A unit in the cell overrides `meters_per_unit`."""
    value, suffix = row.parse_quantity(column)
    if math.isnan(value):
        return None
    if inches := FEET_AND_INCHES.fullmatch(suffix):
        return (value + float(inches[1]) / 12) * FOOT_M
    if suffix and suffix.rstrip(".") not in METERS_PER_UNIT:
        raise row.make_error(column, "whose unit is not known. Use m or ft")
    return value * METERS_PER_UNIT.get(suffix.rstrip("."), meters_per_unit)


def parse_coordinate_deg(row: TableRow, column: str) -> float | None:
    """Return the latitude or longitude in `column`, such as `-16.5` or `16°30'0" S`, or None if it is empty."""
    degrees, suffix = row.parse_quantity(column)
    if math.isnan(degrees):
        return None
    if not (match := MINUTES_AND_SECONDS.fullmatch(suffix)):
        raise row.make_error(column, "which is not an angle in degrees")
    minutes, seconds, hemisphere = match.groups("0")
    magnitude = abs(degrees) + float(minutes) / 60 + float(seconds) / 3600
    return math.copysign(magnitude, -1 if hemisphere in ("s", "w") else degrees)
