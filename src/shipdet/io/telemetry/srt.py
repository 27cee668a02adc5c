"""Parse DJI telemetry subtitles from an `.SRT` file or a subtitle track. docs/telemetry.md lists the dialects."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from shipdet.errors import InputError, wrap_read_errors
from shipdet.io.telemetry.series import TelemetrySample
from shipdet.io.text import read_text

MAX_BYTES = 2**28  # 7 hours at 30 cues per second
MAX_CUES = 2_000_000
MAX_CUE_LENGTH = 4096  # in characters; the rest is ignored
METERS_PER_FOOT = 0.3048
NUMBER = r"[-+]?\d{1,9}+(?:\.\d{1,20}+)?+(?!\d)"
LOCALIZED_NUMBER = r"[-+]?\d{1,9}+(?:[.,]\d{1,20}+)?+(?!\d)"  # may have a decimal comma
# Cue text may contain blank lines and bare numbers, so only the timecode identifies the start of a cue.
TIMECODE = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3})[ \t\xa0]{0,9}-->")
FIELD = re.compile(
    r"\b(latitude|longt?itude|rel_alt|barometer|hb|h|gb_yaw|gb_pitch|gb_roll|focal_len|dzoom_ratio|dzoom)"
    rf"(?:\s{{0,9}}[:=]\s{{0,9}}|\s{{1,9}})({LOCALIZED_NUMBER})\s?(ft|m\b)?"
)
TRIPLE = rf"\s?\(\s?({NUMBER})°?,\s?({NUMBER})°?(?:,\s?({NUMBER})°?(m?))?\s?\)"
POSITION = re.compile(rf"\b(?:gps|rtk){TRIPLE}")
GIMBAL = re.compile(rf"\bg\.pry{TRIPLE}")
CLOCK_TIME = re.compile(r"\b(\d{4})[-./](\d\d?)[-./](\d\d?)[ T](\d\d?):(\d\d):(\d\d)(?:[.,](\d{3}))?")
CUE_END = re.compile(r"\n\r?\n[\s\d:,.>-]{0,40}\Z")  # a blank line, and at most the start of the next timecode
TRAILING_NUMBER = re.compile(r"[-+\d.]{1,40}\Z")
BASE_FOCAL_LENGTHS_MM = (24, 40)  # wide-angle and thermal lenses, without zoom
MIN_FOCAL_LENGTH_MM = 20  # no lens that has a digital zoom is wider


class Cue(NamedTuple):
    time_s: float
    text: str


def read_cues(path: Path) -> list[Cue]:
    """Return the cues of an `.SRT` file, without a last one that is cut short. The list may be empty."""
    with wrap_read_errors(path):
        text = read_text(path, MAX_BYTES).rstrip("\0")  # a power loss leaves zeros in the last block
        if text.count("-->") > MAX_CUES:
            raise ValueError(f"more than the limit of {MAX_CUES:,} cues")
    timecodes = list(TIMECODE.finditer(text))
    end_offsets = [timecode.start() for timecode in timecodes[1:]] + [len(text)]
    cues = []
    for timecode, end_offset in zip(timecodes, end_offsets, strict=False):
        hours, minutes, seconds, fraction = timecode.groups()
        time_s = round(3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}"), 3)
        cues.append(Cue(time_s, text[timecode.end() : min(end_offset, timecode.end() + MAX_CUE_LENGTH)]))
    return cues[:-1] if cues and _is_last_cue_truncated(cues) else cues


def _is_last_cue_truncated(cues: Sequence[Cue]) -> bool:
    """Return whether the file ends inside a field, or before a field that the preceding cue has."""
    text = cues[-1].text
    previous_text = cues[-2].text if len(cues) > 1 else ""
    if CUE_END.search(text):
        return False
    if text.rfind("[") > text.rfind("]") or text.rfind("(") > text.rfind(")"):
        return True
    names, previous_names = ([field[0] for field in FIELD.findall(cue.lower())] for cue in (text, previous_text))
    if len(names) < len(previous_names) and names == previous_names[: len(names)]:
        return True
    if not (number := TRAILING_NUMBER.search(text)):
        return False
    # Without a terminator, a number is complete only if it has the format of the preceding cue's last number.
    previous_lines = [line for line in previous_text.splitlines() if line.strip() and not line.strip().isdecimal()]
    previous_number = TRAILING_NUMBER.search(previous_lines[-1].rstrip()) if previous_lines else None
    decimal_count = len(number[0].partition(".")[2])
    return not (previous_number and 0 < decimal_count == len(previous_number[0].partition(".")[2]))


def read_srt(path: Path) -> list[TelemetrySample]:
    """Return one telemetry sample per cue. Raises `InputError` if the file has no cues or exceeds a size limit."""
    if not (cues := read_cues(path)):
        raise InputError(f"{path}: contains no subtitle cues")
    return [parse_cue(*cue) for cue in cues]


def parse_start_time(cues: Sequence[tuple[float, str]]) -> datetime | None:
    """Return the aircraft's local time at cue time 0, from the first cue. Subtitles do not state the time zone."""
    if cues and (match := CLOCK_TIME.search(cues[0][1])):
        year, month, day, hour, minute, second, millisecond = map(int, match.groups("0"))
        with suppress(ValueError, OverflowError):
            return datetime(year, month, day, hour, minute, second, 1000 * millisecond) - timedelta(seconds=cues[0][0])
    return None


def parse_cue(time_s: float, text: str) -> TelemetrySample:
    """Parse the `text` of the cue at `time_s`. Missing fields are NaN."""
    text = text.lower()
    numbers: dict[str, str] = {}
    for name, number, unit in FIELD.findall(text):
        number = number.replace(",", ".")
        if unit or name != "h":
            numbers.setdefault(name, str(float(number) * METERS_PER_FOOT) if unit == "ft" else number)

    def get_float(*names: str) -> float:
        return next((float(numbers[name]) for name in names if name in numbers), math.nan)

    latitude = get_float("latitude")
    longitude = get_float("longitude", "longtitude")
    if position := POSITION.search(text):
        longitude, latitude = map(float, position.groups()[:2])
        if position[4]:  # only legacy M300 firmware writes a unit, and only it puts the latitude first
            latitude, longitude = longitude, latitude
    yaw, pitch, roll = map(get_float, ("gb_yaw", "gb_pitch", "gb_roll"))
    if (gimbal := GIMBAL.search(text)) and gimbal[3]:
        pitch, roll, yaw = map(float, gimbal.groups()[:3])
    zoom = get_float("dzoom", "dzoom_ratio")
    if zoom >= 10_000:  # an integer ratio is in units of 0.0001
        zoom /= 10_000
    focal_35mm = _parse_focal_length(numbers.get("focal_len", "nan"), zoom if zoom > 1 else 1)
    height_m = get_float("h", "rel_alt", "barometer", "hb")
    sample = TelemetrySample(time_s, latitude, longitude, height_m, yaw, pitch, roll, focal_35mm, zoom)
    return sample.mask_invalid_values()


def _parse_focal_length(number: str, zoom: float) -> float:
    """Return the 35 mm equivalent focal length in millimeters, including the digital `zoom`.

    An integer is in units of 0.1 mm and excludes zoom. A decimal is in millimeters. It includes zoom, unless it is a
    base focal length or would imply an implausibly wide lens.
    """
    focal_35mm = float(number)
    if "." not in number:
        return round(focal_35mm / 10 * zoom, 4)
    if focal_35mm in BASE_FOCAL_LENGTHS_MM or focal_35mm / zoom < MIN_FOCAL_LENGTH_MM:
        return round(focal_35mm * zoom, 4)
    return focal_35mm
