"""Selection of the survey pipeline for the sources of a command: one flight, an SD card or an orthomosaic."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from shipdet.errors import InputError, wrap_read_errors
from shipdet.survey.options import SurveyOptions
from shipdet.survey.pipeline.runner import SurveyFinishedError, SurveyResult, survey_flight
from shipdet.survey.sources.sd_card import MEDIA_SUFFIXES, CardFlight, group_flights, list_card_files
from shipdet.survey.sources.stream import is_live_source

logger = logging.getLogger(__name__)

TIFF_SUFFIXES = (".tif", ".tiff", ".geotiff")


def survey_sources(
    sources: Sequence[str], output_directory: Path, options: SurveyOptions
) -> Iterator[tuple[Path, SurveyResult]]:
    """Survey `sources`, and yield the directory and the result of each survey as it finishes.

    The results go to `output_directory`, or to one subdirectory for each flight if an SD card has several.
    """
    paths = [Path(source) for source in sources if not is_live_source(source)]
    if len(sources) == 1 and paths and paths[0].is_dir() and (card_paths := list_card_files(paths[0])) is not None:
        flights = group_flights(card_paths)
        if not flights:
            raise InputError(f"{paths[0]}: its DCIM directory has no video or photo")
        if len(flights) == 1:
            yield output_directory, _survey_card_flight(flights[0], output_directory, options)
        else:
            yield from _survey_card_flights(flights, output_directory, options)
    elif orthomosaic_path := _find_orthomosaic(paths):
        from shipdet.survey.pipeline.orthomosaic import survey_orthomosaic  # imports rasterio, which is slow

        yield output_directory, survey_orthomosaic(orthomosaic_path, output_directory, options)
    else:
        yield output_directory, survey_flight(sources, output_directory, options)


def _find_orthomosaic(sources: Sequence[Path]) -> Path | None:
    """Return the georeferenced TIFF among `sources` or directly in them. It must be the only video or image."""
    paths = []
    for source in sources:
        with wrap_read_errors(source):
            paths += sorted(source.glob("[!.]*")) if source.is_dir() else [source]
    tiff_paths = [path for path in paths if path.suffix.lower() in TIFF_SUFFIXES]
    if not tiff_paths:
        return None
    from shipdet.io.geotiff import is_georeferenced_tiff

    path = next(filter(is_georeferenced_tiff, tiff_paths), None)
    if path and any(other != path and other.suffix.lower() in MEDIA_SUFFIXES for other in paths):
        raise InputError(f"{path} is an orthomosaic, which cannot be surveyed with other files.", hint="Name one file.")
    return path


def _survey_card_flight(flight: CardFlight, directory: Path, options: SurveyOptions) -> SurveyResult:
    return survey_flight(list(map(str, flight.paths)), directory, replace(options, photo_paths=flight.zoom_photo_paths))


def _survey_card_flights(
    flights: Sequence[CardFlight], output_directory: Path, options: SurveyOptions
) -> Iterator[tuple[Path, SurveyResult]]:
    """Survey each of `flights` that has no finished survey. An error in one flight is raised after the others."""
    if options.boxes or options.scale.known_vessel:
        raise InputError(
            f"The card has {len(flights)} flights, and --boxes and --known-vessel describe only one.",
            hint="Name one flight's files.",
        )
    error_messages = []
    for number, flight in enumerate(flights, 1):
        directory = output_directory / f"flight-{flight.name}"
        logger.info("Flight %d of %d, from %s:", number, len(flights), flight.paths[0].name)
        try:
            result = _survey_card_flight(flight, directory, options)
        except SurveyFinishedError:
            logger.info("It is already surveyed in %s, which is left unchanged.", directory)
            continue
        except InputError as error:
            error_messages.append(f"{directory.name}: {error}")
            continue
        yield directory, result
        if result.stop_reason.is_interruption:
            return
    if error_messages:
        summary = f"{len(error_messages)} of the {len(flights)} flights could not be surveyed."
        raise InputError("\n".join([summary, *error_messages]))
