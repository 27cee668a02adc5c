"""Reading the vessels' hull numbers in their best full-resolution views."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import compress, takewhile
from pathlib import Path

import numpy as np

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, to_corners
from shipdet.io.images import read_image
from shipdet.register.matching import normalize_hull_number
from shipdet.register.records import SurveyMetadata, VesselMeasurement, VesselObservation
from shipdet.survey.measurement.hull_numbers import HullNumber, TextReader, TextReading, vote_hull_number
from shipdet.survey.measurement.hull_views import HullView, HullViewCache, has_legible_size
from shipdet.survey.sources.frames import FrameSource

logger = logging.getLogger(__name__)

MAX_EMPTY_VIEW_COUNT = 2  # a vessel's other views are skipped if this many show no number
TIME_TOLERANCE_S = 0.002  # stored times are rounded to milliseconds
ZOOM_PHOTO_FRACTION = 0.8  # of each side, around the center
MISSING_EXTRA_NOTE = "Hull numbers were not read: that needs the rapidocr package, from shipdet's ocr extra."


def read_hull_numbers(metadata: SurveyMetadata, frame_source: FrameSource, cache: HullViewCache) -> SurveyMetadata:
    """Return `metadata` with the hull numbers in its vessels' observations and zoom photos."""
    observations = [(vessel.id, observation) for vessel in metadata.vessels for observation in vessel.observations]
    corners = np.array([observation.corners for _, observation in observations]).reshape(-1, 4, 2)
    observations = sorted(compress(observations, has_legible_size(corners)), key=lambda item: item[1].frame_index)
    if frame_source.is_live or not (observations or any(vessel.photo_paths for vessel in metadata.vessels)):
        return metadata
    if not find_spec("rapidocr"):
        return replace(metadata, notes=list(dict.fromkeys([*metadata.notes, MISSING_EXTRA_NOTE])))

    logger.info("Reading hull numbers.")
    reader = TextReader()
    views: dict[int, list[list[TextReading]]] = defaultdict(list)
    for vessel_id, view in _read_views(observations, frame_source, cache):
        if len(views[vessel_id]) < MAX_EMPTY_VIEW_COUNT or vote_hull_number(views[vessel_id]).text:
            views[vessel_id].append(reader.read_text(*view))
    numbers = {
        vessel.id: _vote_with_photos(views[vessel.id], _read_zoom_photos(reader, vessel.photo_paths))
        for vessel in metadata.vessels
    }
    return replace(metadata, vessels=assign_hull_numbers(metadata.vessels, numbers))


def assign_hull_numbers(
    vessels: Sequence[VesselMeasurement], numbers: Mapping[int, HullNumber]
) -> list[VesselMeasurement]:
    """Return `vessels` with their `numbers`, by id.

    A number that several vessels share is only a suggestion, because a box can include a neighbor's hull.
    """
    key_counts = Counter(normalize_hull_number(number.text) for number in numbers.values())
    assigned = []
    for vessel in vessels:
        number = numbers[vessel.id]
        if number.is_confident and key_counts[normalize_hull_number(number.text)] == 1:
            assigned.append(replace(vessel, hull_number_reading=number.text, suggested_hull_number=""))
        else:
            assigned.append(replace(vessel, hull_number_reading="", suggested_hull_number=number.text))
    return assigned


def _vote_with_photos(views: list[list[TextReading]], photo_views: list[list[TextReading]]) -> HullNumber:
    """Vote across all views. A zoom photo has no box, so confidence needs the same number from `views` alone."""
    number = vote_hull_number(views + photo_views)
    is_in_box = normalize_hull_number(vote_hull_number(views).text) == normalize_hull_number(number.text)
    return HullNumber(number.text, number.is_confident and is_in_box)


def _read_zoom_photos(reader: TextReader, paths: Sequence[str]) -> list[list[TextReading]]:
    views = []
    for path in paths:
        try:
            image = read_image(Path(path))
        except InputError as error:
            logger.warning("%s", error)
            continue
        size_px = np.array(image.shape[1::-1])
        box = np.array([[*size_px / 2, *size_px * ZOOM_PHOTO_FRACTION, 0]])
        views.append(reader.read_text(image, to_corners(box)[0]))
    return views


def _read_views(
    observations: Sequence[tuple[int, VesselObservation]], frame_source: FrameSource, cache: HullViewCache
) -> Iterator[tuple[int, HullView]]:
    """Yield the vessel id and the view of each of `observations`. Those that are not in `cache` are decoded last."""
    uncached_boxes: dict[int, list[tuple[int, Array]]] = defaultdict(list)
    times_s: dict[int, float] = {}
    for vessel_id, observation in observations:
        corners = np.array(observation.corners)
        if view := cache.read_view(observation.frame_index, corners):
            yield vessel_id, view
        else:
            uncached_boxes[observation.frame_index].append((vessel_id, corners))
            times_s[observation.frame_index] = observation.time_s
    for frame_index, image in _read_frames(frame_source, times_s):
        for vessel_id, corners in uncached_boxes[frame_index]:
            yield vessel_id, HullView(image, corners)


def _read_frames(frame_source: FrameSource, times_s: Mapping[int, float]) -> Iterator[tuple[int, Array]]:
    """Yield the index and the RGB image of each readable frame in `times_s`, whose keys are ascending frame indices."""
    if frame_source.is_photo_sequence:
        for frame_index in times_s:
            with suppress(InputError):
                yield frame_index, read_image(frame_source.recordings[frame_index].path)
    elif times_s:
        last_index = max(times_s)
        required_s = np.array(list(times_s.values()))
        frames = frame_source.read_lazy_frames(lambda time_s: np.abs(required_s - time_s).min() < TIME_TOLERANCE_S)
        for frame in takewhile(lambda frame: frame.frame_index <= last_index, frames):
            if frame.frame_index in times_s:
                yield frame.frame_index, frame.get_image()
