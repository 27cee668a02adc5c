"""Grouping of the recordings on a drone's SD card into flights."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shipdet.errors import InputError, wrap_read_errors
from shipdet.io.discovery import UNSUPPORTED_MEDIA_SUFFIXES, VIDEO_SUFFIXES, list_files
from shipdet.io.images import IMAGE_SUFFIXES
from shipdet.io.telemetry.exif import read_photo_metadata
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import compute_distances_m
from shipdet.survey.sources.flight_files import (
    LENS_FILE_STEM,
    MAX_FLIGHT_DISTANCE_M,
    MAX_LENS_TIME_OFFSET_S,
    STEM_TIMESTAMP,
    format_names,
    select_one_lens,
)
from shipdet.survey.sources.frames import VideoSource

logger = logging.getLogger(__name__)

MEDIA_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES
SKIPPED_DIRECTORY_NAMES = {"panorama", "hyperlapse"}  # the source frames of composite images
MAX_RECORDING_GAP = timedelta(minutes=15)  # within one flight, which allows for a battery change
MIN_ZOOM_FOCAL_35MM = 65  # DJI's wide lenses have 24 mm, and its telephoto lenses at least 70 mm
MIN_MAPPING_PHOTO_COUNT = 5  # from which the wide photos of a flight that also has video get a survey of their own


class CardFile(NamedTuple):
    """A video or a photo. Times are the aircraft's local time."""

    start_time: datetime
    path: Path
    end_time: datetime
    position: tuple[float, float] | None
    is_zoom_photo: bool


class CardFlight(NamedTuple):
    """The input of one survey."""

    name: str  # unique on the card, and usable as a directory name
    paths: list[Path]  # videos or photos, in order of time
    zoom_photo_paths: list[Path]


def list_card_files(directory: Path) -> list[Path] | None:
    """Return the files below each `DCIM` directory in `directory`, or None if it is not a card or a copy of one.

    A directory with media files of its own is one flight, unless it is in `DCIM` and has both videos and photos.
    """
    directory = directory.resolve()
    with wrap_read_errors(directory):
        suffixes = {path.suffix.lower() for path in directory.iterdir() if not path.name.startswith(".")}
    paths = list_files(directory)
    is_mixed = suffixes & VIDEO_SUFFIXES and suffixes & IMAGE_SUFFIXES
    if directory.name.upper() == "DCIM" or (directory.parent.name.upper() == "DCIM" and is_mixed):
        return paths
    if suffixes & MEDIA_SUFFIXES:
        return None
    return [path for path in paths if "DCIM" in map(str.upper, path.relative_to(directory).parts[:-1])] or None


def group_flights(paths: Sequence[Path]) -> list[CardFlight]:
    """Return the flights among a card's `paths`, in order of time, and log the files that belong to none."""
    excluded_directories = {path.parent for path in paths if path.name == "survey.json"}
    excluded_directories |= {
        parent for path in paths for parent in path.parents[:2] if parent.name.lower() in SKIPPED_DIRECTORY_NAMES
    }
    if excluded_directories:
        logger.info("Skipped directories: %s.", format_names(sorted(path.name for path in excluded_directories)))
    paths = [path for path in paths if excluded_directories.isdisjoint(path.parents)]
    media_stems = {path.with_suffix("") for path in paths if path.suffix.lower() in MEDIA_SUFFIXES}
    unsupported_names = [
        path.name
        for path in paths
        if path.suffix.lower() in UNSUPPORTED_MEDIA_SUFFIXES and path.with_suffix("") not in media_stems
    ]
    if unsupported_names:
        logger.warning("Skipped, as the file type is not supported: %s.", format_names(unsupported_names))

    videos, other_lens_videos = select_one_lens([path for path in paths if _is_video(path)])
    photos, other_lens_photos = select_one_lens([path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES])
    zoom_photos = list(filter(_has_zoom_name, other_lens_photos))
    if skipped_names := [path.name for path in sorted({*other_lens_videos, *other_lens_photos} - {*zoom_photos})]:
        logger.info("One lens is used for each recording, so these files are skipped: %s.", format_names(skipped_names))
    files = sorted(map(_read_card_file, [*videos, *photos, *zoom_photos]))
    flights = [flight for group in _split_at_gaps(files) for flight in _select_surveys(group)]
    return [flight._replace(name=f"{number:02}-{flight.name}") for number, flight in enumerate(flights, 1)]


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _has_zoom_name(path: Path) -> bool:
    match = LENS_FILE_STEM.fullmatch(path.stem)
    return bool(match and match[2].upper() == "Z")


def _read_card_file(path: Path) -> CardFile:
    """Read the time from the metadata, the name or the file system. A damaged file is left to its survey to report."""
    recording = Recording(path=path, size=(0, 0))
    with suppress(InputError):
        recording = VideoSource([path]).recordings[0] if _is_video(path) else read_photo_metadata(path).recording
    duration = timedelta(seconds=recording.duration_s)
    start_time = recording.start_time
    if not start_time and (match := STEM_TIMESTAMP.search(path.stem)):
        with suppress(ValueError):
            start_time = datetime.strptime(match[0], "%Y%m%d%H%M%S")
    if not start_time:
        with wrap_read_errors(path):
            start_time = datetime.fromtimestamp(path.stat().st_mtime) - duration
    is_zoom_photo = not _is_video(path) and (_has_zoom_name(path) or recording.focal_35mm >= MIN_ZOOM_FOCAL_35MM)
    return CardFile(start_time, path, start_time + duration, recording.position, is_zoom_photo)


def _split_at_gaps(files: Sequence[CardFile]) -> list[list[CardFile]]:
    """Split `files`, which are in order of time, at each gap in time or in position."""
    groups: list[list[CardFile]] = []
    end_time = datetime.min
    first_position = None
    for file in files:
        distance_m = 0.0
        if first_position and file.position:
            distance_m = float(compute_distances_m(np.array(first_position), np.array(file.position)))
        if not groups or file.start_time - end_time > MAX_RECORDING_GAP or distance_m > MAX_FLIGHT_DISTANCE_M:
            groups.append([])
            first_position = None
        groups[-1].append(file)
        end_time = max(end_time, file.end_time)
        first_position = first_position or file.position
    return groups


def _select_surveys(files: Sequence[CardFile]) -> list[CardFlight]:
    """Return the survey of one flight's videos, of its photos, or one of each."""
    name = f"{files[0].start_time:%Y%m%d-%H%M}"
    videos = [file.path for file in files if _is_video(file.path)]
    zoom_photos = [file for file in files if file.is_zoom_photo]
    wide_photos = [file for file in files if not file.is_zoom_photo and not _is_video(file.path)]
    zoom_paths = [file.path for file in zoom_photos]
    wide_paths = [file.path for file in wide_photos]
    if not videos:
        return [CardFlight(name, wide_paths, zoom_paths) if wide_paths else CardFlight(name, zoom_paths, [])]
    # A wide photo that was saved together with a zoom photo is not part of a mapping pattern.
    mapping_photo_count = sum(
        all(abs(photo.start_time - zoom.start_time).total_seconds() > MAX_LENS_TIME_OFFSET_S for zoom in zoom_photos)
        for photo in wide_photos
    )
    if mapping_photo_count >= MIN_MAPPING_PHOTO_COUNT:
        return [CardFlight(name, videos, zoom_paths), CardFlight(f"{name}-photos", wide_paths, zoom_paths)]
    if wide_paths:
        names = format_names([path.name for path in wide_paths])
        logger.info("The flight of %s is surveyed from its video, without these wide photos: %s.", name, names)
    return [CardFlight(name, videos, zoom_paths)]
