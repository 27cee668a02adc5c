"""The outputs that can be written again at any time from a survey's register."""

import logging
from dataclasses import replace
from pathlib import Path

from shipdet.errors import InputError, wrap_write_errors
from shipdet.register import storage
from shipdet.register.gis_files import write_gis_files
from shipdet.register.html_report import write_report
from shipdet.register.matches_table import update_matches
from shipdet.register.records import SurveyMetadata, Zone
from shipdet.register.storage import Register
from shipdet.survey.outputs.annotated_video import write_annotated_video
from shipdet.survey.outputs.tracks_csv import SPOOL_FILE_NAME, convert_spool
from shipdet.survey.sources.frames import VideoSource
from shipdet.utils.files import compute_file_fingerprint

logger = logging.getLogger(__name__)


def regenerate_outputs(
    directory: Path,
    video: bool = True,
    reviewer: str | None = None,
    *,
    zones: list[Zone] | None = None,
    length_limits_m: tuple[float, ...] | None = None,
) -> Register:
    """Log the edits in the survey's `vessels.csv` as corrections by `reviewer`, and update every output.

    `zones` and `length_limits_m`, if given, replace those of the survey.
    """
    with storage.lock_survey_directory(directory), wrap_write_errors(directory):
        register = storage.read_register(directory, reviewer)
        metadata = replace(
            register.metadata,
            zones=zones or register.metadata.zones,
            length_limits_m=length_limits_m or register.metadata.length_limits_m,
        )
        register = replace(register, metadata=metadata)
        storage.save_register(directory, register)
        write_derived_files(directory, register, video)
    return register


def write_derived_files(directory: Path, register: Register, video: bool) -> None:
    """Write the report, `matches.csv`, the GIS files, a pending `tracks.csv` and, if `video`, the annotated video."""
    metadata = register.metadata
    has_video = metadata.has_annotated_video or (metadata.videos and (directory / storage.VIDEO_FILE_NAME).exists())
    try:
        write_report(directory, register)
        update_matches(directory, register)
        write_gis_files(directory, register)
        if (spool_path := directory / SPOOL_FILE_NAME).exists():
            vessel_ids = {track_id: vessel.id for vessel in metadata.vessels for track_id in vessel.track_ids}
            convert_spool(spool_path, directory / storage.TRACKS_FILE_NAME, vessel_ids)
        if video and has_video:
            if problem := _find_source_problem(directory, metadata):
                logger.warning("The video is not redrawn, as %s.", problem)
            else:
                source = VideoSource(list(map(Path, metadata.videos)))
                write_annotated_video(directory, source, register.records, metadata.class_names, metadata.seconds)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. {storage.VESSELS_FILE_NAME} is saved.",
            hint=f"Once it can be written to, `shipdet report {directory}` writes the remaining files.",
        ) from error


def _find_source_problem(directory: Path, metadata: SurveyMetadata) -> str | None:
    """Return why the annotated video cannot be drawn from the files at `metadata.videos`, or None if it can."""
    if not (tracks_path := directory / storage.TRACKS_FILE_NAME).is_file():
        return f"{tracks_path} is gone"
    for index, path in enumerate(map(Path, metadata.videos)):
        if not path.is_file():
            return f"{path} is gone"
        if metadata.video_fingerprints:
            is_replaced = compute_file_fingerprint(path) != metadata.video_fingerprints[index]
        else:  # a version 1 survey
            is_replaced = path.stat().st_mtime > tracks_path.stat().st_mtime
        if is_replaced:
            return f"{path} was replaced or modified after the survey"
    return None
