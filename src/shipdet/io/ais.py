"""Streaming readers of AIS logs: NMEA with tag blocks, and the CSV files of NOAA and the Danish Maritime Authority.

Values that ITU-R M.1371 defines as unavailable (91° of latitude, a size of 0, a heading of 511°) are read as NaN.
"""

import csv
import gzip
import io
import math
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

from shipdet.errors import wrap_read_errors
from shipdet.io.csv_tables import MAX_TITLE_LINES, SEPARATORS, normalize_column_name
from shipdet.io.text import detect_encoding

MAX_LINE_LENGTH = 2**14
ENCODING_SAMPLE_BYTES = 2**16
MAX_PENDING_FRAGMENTS = 1000
REPORT_INTERVAL_S = 10  # one report is kept per vessel in each such interval
METERS_PER_SECOND_PER_KNOT = 1852 / 3600
VESSEL_MMSI_RANGE = range(200_000_000, 800_000_000)  # excludes coast stations, aircraft and aids to navigation
POSITION_MESSAGE_TYPES = frozenset([1, 2, 3, 18, 19, 27])
STATIC_MESSAGE_TYPES = frozenset([5, 19, 24])
NMEA_SENTENCE = re.compile(r"![A-Z]{2}VD[MO],(\d),(\d),(\d?),(\w?),[^*]*\*[0-9A-Fa-f]{2}")
# Unix time in a tag block, or in a receiver's field before or after the sentence. It may have milliseconds.
NMEA_TIME = re.compile(r"(?:\bc:|^|\*\w\w,(?:[^,]*,)*?)(\d{10})(?:\d{3})?\b")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:?\d\d)?")
YEAR_LAST_TIME = re.compile(r"(\d\d?)([./])(\d\d?)\2(\d{4}) (\d\d?:\d\d:\d\d)")
# Each field's normalized headings in NOAA's files, before and since 2025, and in the Danish files.
CSV_HEADINGS = {
    "mmsi": ("mmsi",),
    "time": ("basedatetime", "base_date_time", "timestamp"),
    "latitude": ("lat", "latitude"),
    "longitude": ("lon", "longitude"),
    "speed": ("sog",),
    "course": ("cog",),
    "heading": ("heading",),
    "name": ("vesselname", "vessel_name", "name"),
    "length": ("length",),
    "beam": ("width",),
    "to_bow": ("a",),
    "to_stern": ("b",),
    "to_port": ("c",),
    "to_starboard": ("d",),
}
REQUIRED_FIELDS = ("mmsi", "time", "latitude", "longitude")


class PositionReport(NamedTuple):
    """The position of a vessel's GPS antenna at `time_s`, in Unix time. Angles are clockwise from true north."""

    time_s: float
    latitude: float
    longitude: float
    speed_m_s: float
    course_deg: float
    heading_deg: float


@dataclass
class AisVessel:
    """A vessel's static data, and its selected reports in chronological order.

    Attributes:
        center_offset_m: The hull's center, in meters ahead and to starboard of the antenna.
    """

    name: str = ""
    length_m: float = math.nan
    beam_m: float = math.nan
    center_offset_m: tuple[float, float] = (0.0, 0.0)
    reports: list[PositionReport] = field(default_factory=list)

    def set_dimensions(self, to_bow_m: float, to_stern_m: float, to_port_m: float, to_starboard_m: float) -> None:
        """Set the size from the antenna's distances. Zeros for the bow and port mean that its location is unknown."""
        if to_bow_m + to_stern_m > 0:
            self.length_m = to_bow_m + to_stern_m
        if to_port_m + to_starboard_m > 0:
            self.beam_m = to_port_m + to_starboard_m
        offset_m = ((to_bow_m - to_stern_m) / 2, (to_starboard_m - to_port_m) / 2)
        if (to_bow_m > 0 or to_port_m > 0) and all(map(math.isfinite, offset_m)):
            self.center_offset_m = offset_m


@dataclass(frozen=True, kw_only=True)
class AisQuery:
    """A period in Unix time, and an area in degrees. `west` exceeds `east` if the area crosses the antimeridian.

    Attributes:
        margin_s: Each vessel's last report before the period and first report after it are selected within this time.
    """

    start_s: float
    end_s: float
    south: float
    north: float
    west: float
    east: float
    margin_s: float = 0

    def contains_position(self, latitude: float, longitude: float) -> bool:
        if not (self.south <= latitude <= self.north and abs(longitude) <= 180) or latitude == longitude == 0:
            return False
        if self.west <= self.east:
            return self.west <= longitude <= self.east
        return longitude >= self.west or longitude <= self.east


@dataclass
class AisLog:
    """The result of a query.

    Attributes:
        vessels: By MMSI, the vessels with a report in the query's area and period.
        first_time_s, last_time_s: The period of all of the file's reports in the query's area. They are infinite if
            there is no such report.
        reception_times_s: The start of each interval of the period and its margins that has a report from the area.
        invalid_line_count: Lines that could not be parsed, such as sentences with a wrong checksum.
    """

    vessels: dict[int, AisVessel] = field(default_factory=lambda: defaultdict(AisVessel))
    first_time_s: float = math.inf
    last_time_s: float = -math.inf
    reception_times_s: set[float] = field(default_factory=set)
    invalid_line_count: int = 0
    _reports: dict[int, dict[float, PositionReport]] = field(default_factory=lambda: defaultdict(dict), repr=False)

    def add_report(self, mmsi: int, report: PositionReport, query: AisQuery) -> bool:
        """Add a `report` from the area of `query`, and return whether it is a vessel's, in the period or a margin."""
        self.first_time_s = min(self.first_time_s, report.time_s)
        self.last_time_s = max(self.last_time_s, report.time_s)
        if not query.start_s - query.margin_s <= report.time_s <= query.end_s + query.margin_s:
            return False
        key = report.time_s // REPORT_INTERVAL_S * REPORT_INTERVAL_S
        self.reception_times_s.add(key)
        if mmsi not in VESSEL_MMSI_RANGE:
            return False
        if report.time_s < query.start_s:
            key = -math.inf
        elif report.time_s > query.end_s:
            key = math.inf
        # Of the reports with one key, the nearest to the period's start is kept, in whichever order they are logged.
        stored_report = self._reports[mmsi].setdefault(key, report)
        if abs(report.time_s - query.start_s) < abs(stored_report.time_s - query.start_s):
            self._reports[mmsi][key] = report
        return True

    def collect_reports(self) -> None:
        """Move the added reports to `vessels`, and remove the vessels that have none."""
        for mmsi, reports in self._reports.items():
            self.vessels[mmsi].reports = sorted(reports.values(), key=attrgetter("time_s"))
        self.vessels = {mmsi: self.vessels[mmsi] for mmsi in self._reports}
        self._reports.clear()


def read_ais_log(path: Path, query: AisQuery) -> AisLog:
    """Read the reports that match `query` from a text, .gz or .zip file. Memory use depends only on the result."""
    log = AisLog()
    with wrap_read_errors(path, csv.Error, EOFError, zipfile.BadZipFile, zlib.error), _open_lines(path) as lines:
        first_lines = [line.removeprefix("\N{BYTE ORDER MARK}") for line in islice(lines, MAX_TITLE_LINES)]
        if any(map(NMEA_SENTENCE.search, first_lines)):
            _read_nmea(chain(first_lines, lines), query, log)
        else:
            _read_csv(chain(first_lines, lines), query, log)
    log.collect_reports()
    return log


@contextmanager
def _open_lines(path: Path) -> Iterator[Iterator[str]]:
    """Yield the nonblank lines of `path`. A line over `MAX_LINE_LENGTH` characters is split."""
    with ExitStack() as stack:
        file: Any
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
            if len(names) != 1:
                raise ValueError(f"the archive holds {len(names)} files. Extract the AIS log from it.")
            file = archive.open(names[0])
        else:
            file = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        text_file = stack.enter_context(_wrap_text(stack.enter_context(file)))
        yield (line for line in iter(partial(text_file.readline, MAX_LINE_LENGTH), "") if not line.isspace())


def _wrap_text(file: IO[bytes]) -> IO[str]:
    sample = file.read(ENCODING_SAMPLE_BYTES)
    file.seek(0)
    if len(sample) == ENCODING_SAMPLE_BYTES and b"\0" not in sample:
        sample = sample.rpartition(b"\n")[0]  # the sample must not end inside a multibyte character
    return io.TextIOWrapper(file, detect_encoding(sample), errors="replace")


def _create_report(
    time_s: float, latitude: float, longitude: float, speed_kn: float, course_deg: float, heading_deg: float
) -> PositionReport:
    speed_m_s = speed_kn * METERS_PER_SECOND_PER_KNOT if 0 <= speed_kn < 102.25 else math.nan
    course_deg, heading_deg = (angle if 0 <= angle < 360 else math.nan for angle in (course_deg, heading_deg))
    return PositionReport(time_s, latitude, longitude, speed_m_s, course_deg, heading_deg)


@lru_cache(maxsize=1024)
def _parse_time(text: str, is_day_first: bool = False) -> float:
    """Return the Unix time of a timestamp, which is UTC unless it states an offset.

    Unless `is_day_first`, as in the Danish format, a date that could start with its day or its month is refused.
    """
    if match := YEAR_LAST_TIME.fullmatch(text := text.strip()):
        first, separator, second, year, clock = match.groups()
        day, month = sorted([int(first), int(second)], reverse=True)
        if is_day_first or separator == ".":
            day, month = int(first), int(second)
        elif month < day <= 12:
            raise ValueError(f"the date '{text}' may start with its day or its month. Use the file as it was published")
        text = f"{year}-{month:02}-{day:02} {clock:0>8}"
    time = datetime.fromisoformat(text.replace("/", "-"))
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _parse_number(text: str) -> float:
    return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").strip() or "nan")


def _parse_optional_number(text: str) -> float:
    """Return NaN for text such as `Unknown`. Dropping its row could make a vessel seem to have no transponder."""
    try:
        value = _parse_number(text)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _find_csv_header(lines: Iterator[str]) -> tuple[str, dict[str, int], bool]:
    """Consume `lines` up to the header. Return the separator, each field's index, and whether dates are day-first."""
    for line in islice(lines, MAX_TITLE_LINES):
        separator = max(SEPARATORS, key=line.count)
        headings = [normalize_column_name(cell) for cell in next(csv.reader([line], delimiter=separator))]
        indices = {
            name: headings.index(heading)
            for name, candidates in CSV_HEADINGS.items()
            for heading in candidates
            if heading in headings
        }
        if indices.keys() >= set(REQUIRED_FIELDS):
            return separator, indices, "timestamp" in headings
    raise ValueError("neither NMEA sentences nor a table with the columns MMSI, Timestamp, Latitude and Longitude")


def _read_csv(lines: Iterator[str], query: AisQuery, log: AisLog) -> None:
    separator, indices, is_day_first = _find_csv_header(lines)
    latitude_index = indices["latitude"]
    longitude_index = indices["longitude"]
    first_error = None
    has_valid_position = False
    has_invalid_report = False
    for line in lines:
        # Each line is parsed alone, because a vessel's name may have an unbalanced quote.
        cells = next(csv.reader([line], delimiter=separator)) if '"' in line else line.split(separator)
        is_in_area = False
        try:
            position = (_parse_number(cells[latitude_index]), _parse_number(cells[longitude_index]))
            has_valid_position = True
            if is_in_area := query.contains_position(*position):
                fields = defaultdict(str, {name: cells[index] for name, index in indices.items() if index < len(cells)})
                _add_csv_row(fields, _parse_time(fields["time"], is_day_first), position, query, log)
        except (ValueError, IndexError) as error:
            log.invalid_line_count += 1
            first_error = first_error or error
            has_invalid_report |= is_in_area
            if not has_valid_position and log.invalid_line_count == MAX_TITLE_LINES:
                break
    if first_error and (not has_valid_position or (has_invalid_report and math.isinf(log.first_time_s))):
        raise ValueError(f"{log.invalid_line_count} rows are invalid, and none can be used: {first_error}")


def _add_csv_row(
    fields: dict[str, str], time_s: float, position: tuple[float, float], query: AisQuery, log: AisLog
) -> None:
    mmsi = int(fields["mmsi"].strip().removesuffix(".0"))
    motion = [_parse_optional_number(fields[name]) for name in ("speed", "course", "heading")]
    if not log.add_report(mmsi, _create_report(time_s, *position, *motion), query):
        return
    vessel = log.vessels[mmsi]
    vessel.name = fields["name"].strip() or vessel.name
    distance_names = ("to_bow", "to_stern", "to_port", "to_starboard")
    vessel.set_dimensions(*(_parse_optional_number(fields[name]) for name in distance_names))
    if (length_m := _parse_optional_number(fields["length"])) > 0:
        vessel.length_m = length_m
    if (beam_m := _parse_optional_number(fields["beam"])) > 0:
        vessel.beam_m = beam_m


def _assemble_messages(lines: Iterable[str], log: AisLog) -> Iterator[tuple[float, list[str]]]:
    """Yield the Unix time, or NaN, and the sentences of each complete message."""
    pending: dict[tuple[str, str], tuple[float, list[str]]] = {}
    for line in lines:
        if not (sentence := NMEA_SENTENCE.search(line)):
            log.invalid_line_count += "VDM," in line  # logs also hold GPS sentences and comments
            continue
        fragment_count, fragment_number, *message_id = sentence.groups()
        key = (message_id[0], message_id[1])
        if fragment_number == "1":
            if unix_time := NMEA_TIME.search(line):
                time_s = float(unix_time[1])
            else:
                time_s = _parse_time(iso_time[0]) if (iso_time := ISO_TIME.search(line)) else math.nan
            message = (time_s, [sentence[0]])
        elif key in pending and len(pending[key][1]) + 1 == int(fragment_number):
            message = pending.pop(key)
            message[1].append(sentence[0])
        else:
            continue
        if fragment_number == fragment_count:
            yield message
        elif len(pending) < MAX_PENDING_FRAGMENTS:
            pending[key] = message


def _read_nmea(lines: Iterable[str], query: AisQuery, log: AisLog) -> None:
    import pyais  # slow to import
    from pyais.exceptions import AISBaseException

    has_times = False
    for time_s, sentences in _assemble_messages(lines, log):
        has_times = has_times or math.isfinite(time_s)
        try:
            message: Any = pyais.decode(*sentences, error_if_checksum_invalid=True)
        except (AISBaseException, ValueError):
            log.invalid_line_count += 1
            continue
        if message.msg_type in STATIC_MESSAGE_TYPES and message.mmsi is not None:
            vessel = log.vessels[message.mmsi]
            vessel.name = getattr(message, "shipname", None) or vessel.name
            distance_names = ("to_bow", "to_stern", "to_port", "to_starboard")
            vessel.set_dimensions(*(getattr(message, name, None) or 0 for name in distance_names))
        if message.msg_type in POSITION_MESSAGE_TYPES and math.isfinite(time_s):
            values = [getattr(message, name, None) for name in ("lat", "lon", "speed", "course", "heading")]
            if message.msg_type == 27 and values[2] == 63:  # the long-range message's value for an unavailable speed
                values[2] = None
            report = _create_report(time_s, *(math.nan if value is None else float(value) for value in values))
            if query.contains_position(report.latitude, report.longitude):
                log.add_report(message.mmsi, report, query)
    if not has_times:
        raise ValueError("its NMEA sentences have no timestamps. Log them with tag blocks (c:) or a time on each line.")
