"""Selection of the files that make up one flight."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shipdet.errors import InputError
from shipdet.io.discovery import UNSUPPORTED_MEDIA_SUFFIXES, VIDEO_SUFFIXES, list_files
from shipdet.io.images import IMAGE_SUFFIXES
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import compute_distances_m

LENS_PREFERENCE = "WVZTS"  # wide, visible, zoom, thermal, and the controller's screen
# As in DJI_20240523173601_0007_W, DJI_0007_W or DJI_20240523173601_0007_W_point3.
LENS_FILE_STEM = re.compile(rf"(DJI.*?|.*?\d)_([{LENS_PREFERENCE}])((?:[_ ].*)?)", re.IGNORECASE)
STEM_TIMESTAMP = re.compile(r"(?<!\d)\d{14}(?=_\d)")
MAX_LENS_TIME_OFFSET_S = 5  # between the timestamps in the names of one recording's files
MAX_FLIGHT_GAP = timedelta(hours=12)
MAX_FLIGHT_DISTANCE_M = 20_000  # the tangent plane is accurate to a few meters within it
MAX_LISTED_NAME_COUNT = 5


class FlightFiles(NamedTuple):
    paths: list[Path]
    is_photo_sequence: bool
    notes: list[str]  # about files that are redundant, or that belong to other flights
    problems: list[str]  # about files whose content is missing from the survey


def list_flight_files(sources: Sequence[Path]) -> FlightFiles:
    """Return either the videos or the photos in `sources`, one for each recording. Directories are sorted by name."""
    paths_by_target: dict[Path, Path] = {}
    notes = []
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} is not a file or a directory")
        paths = list_files(source) if source.is_dir() else [source]
        for path in paths:
            if source in (path, path.parent):
                paths_by_target.setdefault(path.resolve(), path)
        if subdirectory_names := _list_media_subdirectories(source, paths):
            notes.append(f"Subdirectories are not surveyed: {format_names(subdirectory_names)}.")
    paths = list(paths_by_target.values())
    video_paths = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    photo_paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    media_stems = {path.with_suffix("") for path in video_paths + photo_paths}
    unsupported_names = [
        path.name
        for path in paths
        if path.with_suffix("") not in media_stems  # a raw file beside its JPEG
        and path.suffix.lower() in UNSUPPORTED_MEDIA_SUFFIXES
    ]
    problems = []
    if unsupported_names:
        problems.append(f"Skipped, as the file type is not supported: {format_names(unsupported_names)}.")
    source_names = ", ".join(map(str, sources))
    if video_paths and photo_paths:
        raise InputError(f"{source_names} contains both videos and photos.", hint="Name the files of one kind.")
    if not video_paths and not photo_paths:
        cause = " ".join([f"{source_names}: no video or photo.", *problems, *notes])
        raise InputError(cause, hint="Name a video, or the directory that contains a flight's files.")
    selected_paths, redundant_paths = select_one_lens(video_paths or photo_paths)
    if redundant_paths:
        names = format_names([path.name for path in redundant_paths])
        notes.append(f"One lens is used for each recording, so these files are skipped: {names}.")
    return FlightFiles(selected_paths, bool(photo_paths), notes, problems)


def _list_media_subdirectories(directory: Path, paths: Sequence[Path]) -> list[str]:
    """Return the names of the subdirectories that have videos or photos among `paths`, other than earlier surveys."""
    names = {
        path.relative_to(directory).parts[0]
        for path in paths
        if directory not in (path, path.parent) and path.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES
    }
    return sorted(name for name in names if not (directory / name / "survey.json").exists())


def select_one_lens(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Split `paths` into the preferred file of each recording, and the simultaneous files of its other lenses."""
    lens_files: dict[tuple[Path, str], list[tuple[int, datetime, Path]]] = {}
    for path in paths:
        if match := LENS_FILE_STEM.fullmatch(path.stem):
            prefix, lens, suffix = match.groups()
            key = (path.parent, STEM_TIMESTAMP.sub("", prefix).casefold() + suffix)
            lens_files.setdefault(key, []).append((LENS_PREFERENCE.index(lens.upper()), _parse_stem_time(prefix), path))
    redundant_paths = {
        path
        for group in lens_files.values()
        for rank, time, path in group
        if any(
            other_rank < rank and abs(other_time - time).total_seconds() <= MAX_LENS_TIME_OFFSET_S
            for other_rank, other_time, _ in group
        )
    }
    return [path for path in paths if path not in redundant_paths], sorted(redundant_paths)


def _parse_stem_time(stem: str) -> datetime:
    match = STEM_TIMESTAMP.search(stem)
    try:
        return datetime.strptime(match[0] if match else "", "%Y%m%d%H%M%S")
    except ValueError:
        return datetime.min


def check_same_flight(recordings: Sequence[Recording]) -> None:
    """Raise InputError if `recordings` are too far apart, in time or in space, to be one survey."""
    hint = "Survey each flight separately."
    intervals = sorted(
        (recording.start_time, recording.duration_s, recording.path) for recording in recordings if recording.start_time
    )
    for (first_time, duration_s, first_path), (second_time, _, second_path) in pairwise(intervals):
        if (second_time - first_time - MAX_FLIGHT_GAP).total_seconds() > duration_s:
            raise InputError(
                f"{first_path} is from {first_time:%Y-%m-%d %H:%M} and {second_path} from {second_time:%Y-%m-%d %H:%M}"
                ", so they are from different flights.",
                hint=hint,
            )
    located = [recording for recording in recordings if recording.position]
    if located:
        positions = np.array([recording.position for recording in located])
        distances_m = compute_distances_m(positions[0], positions)
        if distances_m.max() > MAX_FLIGHT_DISTANCE_M:
            raise InputError(
                f"{located[0].path} and {located[distances_m.argmax()].path} were recorded more than "
                f"{MAX_FLIGHT_DISTANCE_M / 1000:g} km apart, so they are from different flights.",
                hint=hint,
            )


def format_names(names: Sequence[str]) -> str:
    """Join the first few of `names`, and count the rest."""
    omitted_count = len(names) - MAX_LISTED_NAME_COUNT
    return ", ".join(names[:MAX_LISTED_NAME_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
