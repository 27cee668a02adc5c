"""Running a survey, so that repeating the command completes one that was stopped at any point."""

import errno
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shipdet.errors import InputError, OutputExistsError, wrap_read_errors, wrap_write_errors
from shipdet.pretrained import resolve_model_path
from shipdet.register import storage
from shipdet.register.gis_files import GEOPACKAGE_FILE_NAME, KML_FILE_NAME
from shipdet.register.matches_table import MATCHES_FILE_NAME
from shipdet.register.records import RecordingMetadata, SurveyMetadata, VesselRecord
from shipdet.register.references import REFERENCES_FILE_NAME
from shipdet.register.storage import Register
from shipdet.survey.components import SurveyComponent
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.image_track_merging import ListedVessel, UnmeasuredVessel
from shipdet.survey.measurement.keyframes import build_keyframes
from shipdet.survey.measurement.observation_store import ObservationStore
from shipdet.survey.measurement.photo_attachment import attach_photos
from shipdet.survey.measurement.record_builder import MeasurementBuilder
from shipdet.survey.options import StopReason, SurveyOptions
from shipdet.survey.outputs.derived_files import write_derived_files
from shipdet.survey.outputs.tracks_csv import SPOOL_FILE_NAME, TrackBoxSpool
from shipdet.survey.pipeline.checkpoints import CheckpointSchedule
from shipdet.survey.pipeline.frame_loop import FrameLoop
from shipdet.survey.pipeline.identification import read_hull_numbers
from shipdet.survey.sources.frames import SampledFrame
from shipdet.utils.files import (
    check_paths_absent,
    compute_file_digest,
    compute_file_fingerprint,
    compute_json_digest,
    format_timestamp,
    write_atomically,
)

logger = logging.getLogger(__name__)

RESERVE_BYTES = 2**23  # reserved during processing, so that the register can be written if the disk fills
RESERVE_FILE_NAME = ".reserve"
BACKUP_DIRECTORY_NAME = "earlier"
CHECKPOINT_MESSAGE = "This is a checkpoint: the survey was killed, or is still running."
MAX_TRAJECTORY_POINTS = 2000
IMAGE_DIRECTORY_NAMES = (storage.THUMBNAIL_DIRECTORY_NAME, storage.SEARCHED_FRAMES_DIRECTORY_NAME)
DERIVED_FILE_NAMES = (
    storage.VESSELS_FILE_NAME,
    storage.TRACKS_FILE_NAME,
    storage.GEOJSON_FILE_NAME,
    storage.REPORT_FILE_NAME,
)
OUTPUT_NAMES = (
    *DERIVED_FILE_NAMES,
    *IMAGE_DIRECTORY_NAMES,
    GEOPACKAGE_FILE_NAME,
    KML_FILE_NAME,
    storage.VIDEO_FILE_NAME,
    storage.CORRECTIONS_FILE_NAME,
    REFERENCES_FILE_NAME,
    MATCHES_FILE_NAME,
    storage.METADATA_FILE_NAME,  # last, because it marks the directory as a survey while the others are moved
)


class SurveyFinishedError(OutputExistsError):
    """The output directory holds a finished survey of the same sources and options."""


class SurveyResult(NamedTuple):
    """The register that a survey wrote, and why its frame loop ended."""

    records: list[VesselRecord]
    metadata: SurveyMetadata
    stop_reason: StopReason


def survey_flight(sources: Sequence[str], output_directory: Path, options: SurveyOptions) -> SurveyResult:
    """Survey `sources` and write the results to `output_directory`.

    If processing stops early, the measurements so far are saved, and the metadata's `problems` lists the reasons.
    If `output_directory` holds an unfinished survey of the same sources and options, that survey is completed.

    Raises:
        InputError: `output_directory` holds another survey or a finished one, or another command is writing to it.
    """
    frame_loop = FrameLoop(sources, options)
    job_digest = _compute_job_digest(frame_loop)
    with wrap_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    frame_processor = frame_loop.frame_processor
    with storage.lock_survey_directory(output_directory), wrap_write_errors(output_directory), closing(frame_processor):
        if register := _resume_survey(output_directory, job_digest):
            storage.save_register(output_directory, register)
        else:
            check_paths_absent(*(output_directory / name for name in OUTPUT_NAMES))
            register = _measure_vessels(frame_loop, output_directory, job_digest)
        if not register.metadata.is_interrupted and SurveyComponent.HULL_NUMBERS not in options.without:
            metadata = read_hull_numbers(register.metadata, frame_loop.frame_source, frame_processor.hull_views)
            if metadata != register.metadata:
                register = replace(storage.read_register(output_directory), metadata=metadata)
                storage.save_register(output_directory, register)
        write_derived_files(output_directory, register, video=not register.metadata.is_interrupted)
    return SurveyResult(register.records, register.metadata, frame_loop.stop_reason)


def _compute_job_digest(frame_loop: FrameLoop) -> str | None:
    """Return a digest of the source files and the options, or None for a live source, which cannot be repeated."""
    if frame_loop.frame_source.is_live:
        return None
    paths = [recording.path for recording in frame_loop.frame_source.recordings]
    return compute_json_digest([repr(frame_loop.options), [(path.name, path.stat().st_size) for path in paths]])


def _resume_survey(directory: Path, job_digest: str | None) -> Register | None:
    """Return the register of this job in `directory`, if it only lacks files that can be derived from it.

    If this job's frames must be processed again, its results are moved to a backup directory.
    """
    if job_digest is None or not (directory / storage.METADATA_FILE_NAME).exists():
        return None
    metadata = storage.read_metadata(directory)
    if metadata.job_digest != job_digest:
        return None
    has_images = all((directory / name).exists() for name in IMAGE_DIRECTORY_NAMES)
    has_boxes = (directory / storage.TRACKS_FILE_NAME).exists() or (directory / SPOOL_FILE_NAME).exists()
    if metadata.is_interrupted or not has_images or not has_boxes:
        backup_directory = directory / BACKUP_DIRECTORY_NAME / format_timestamp()
        backup_directory.mkdir(parents=True)
        for name in (SPOOL_FILE_NAME, *OUTPUT_NAMES):
            if (directory / name).exists():
                (directory / name).rename(backup_directory / name)
        logger.info("The unfinished survey was moved to %s.", backup_directory)
        return None
    has_video = not metadata.has_annotated_video or (directory / storage.VIDEO_FILE_NAME).exists()
    if has_video and all((directory / name).exists() for name in DERIVED_FILE_NAMES):
        raise SurveyFinishedError(directory / storage.VESSELS_FILE_NAME)
    logger.info("The vessels in %s are already measured. Writing the remaining files.", directory)
    return storage.read_register(directory)


def _measure_vessels(frame_loop: FrameLoop, directory: Path, job_digest: str | None) -> Register:
    """Process the frames, and save everything that cannot be derived later: the register, the boxes and the images."""
    frame_processor = frame_loop.frame_processor
    is_recording = frame_loop.frame_source.is_live and frame_loop.options.video
    video_fingerprints = []
    for video in frame_loop.frame_source.videos:
        with wrap_read_errors(video.path):
            video_fingerprints.append(compute_file_fingerprint(video.path))

    def save_checkpoint() -> None:
        metadata = _build_metadata(
            frame_loop, *frame_loop.collect_vessels(), [CHECKPOINT_MESSAGE], job_digest, video_fingerprints
        )
        storage.save_register(directory, Register(metadata))

    checkpoint_schedule = CheckpointSchedule(save_checkpoint)

    def record_frame(sampled_frame: SampledFrame) -> None:
        tracks = frame_processor.visible_tracks
        box_spool.append_boxes(sampled_frame, tracks.ids.tolist(), tracks.corners)
        checkpoint_schedule.save_if_due()

    stop_messages = []
    with _reserve_disk_space(directory), closing(TrackBoxSpool(directory)) as box_spool:
        try:
            frame_loop.process_frames(record_frame, directory / storage.VIDEO_FILE_NAME if is_recording else None)
        except OSError as error:
            stop_messages.append(f"Cannot write to the output directory: {error.strerror}.")
    if frame_loop.stop_reason.is_interruption:
        stop_messages.append("It was interrupted.")
    vessels, georeference = frame_loop.collect_vessels()
    metadata = _build_metadata(frame_loop, vessels, georeference, stop_messages, job_digest, video_fingerprints)
    register = Register(attach_photos(metadata, frame_loop.options.photo_paths))
    storage.save_register(directory, register)
    try:
        _write_thumbnails(directory, vessels, frame_processor.observation_store)
        frame_processor.frame_sampler.write_frames(directory / storage.SEARCHED_FRAMES_DIRECTORY_NAME)
    except OSError as error:
        remedy = "Free some disk space" if error.errno == errno.ENOSPC else "Correct that"
        raise InputError(
            f"Cannot write the images to {directory}: {error.strerror}. {storage.VESSELS_FILE_NAME} is saved.",
            hint=f"{remedy}, then repeat the command, or run `shipdet report` for a report without images.",
        ) from error
    return register


@contextmanager
def _reserve_disk_space(directory: Path) -> Iterator[None]:
    path = directory / RESERVE_FILE_NAME
    try:
        path.write_bytes(np.random.default_rng().bytes(RESERVE_BYTES))  # a file system could compress zeros
        yield
    finally:
        path.unlink(missing_ok=True)


def _build_metadata(
    frame_loop: FrameLoop,
    vessels: list[ListedVessel],
    georeference: Georeference | None,
    stop_messages: list[str],
    job_digest: str | None,
    video_fingerprints: list[str],
) -> SurveyMetadata:
    frame_source = frame_loop.frame_source
    frame_sampler = frame_loop.frame_processor.frame_sampler
    origin = frame_loop.frame_processor.origin if georeference and georeference.is_georeferenced else None
    builder = MeasurementBuilder(frame_loop.calibration, frame_loop.detection_source, frame_source, vessels, origin)
    trajectory = np.zeros((0, 2))
    if georeference:
        positions = georeference.path[:: len(georeference.path) // MAX_TRAJECTORY_POINTS + 1]
        trajectory = positions * builder.position_scale
    recordings = [
        RecordingMetadata(
            name=recording.path.name,
            start_time=recording.start_time.isoformat() if recording.start_time else None,
            start_time_utc=recording.start_time_utc.isoformat() if recording.start_time_utc else None,
            aircraft=recording.aircraft,
            path=str(recording.path.resolve()),
            start_s=start_s,
        )
        for recording, start_s in zip(frame_source.recordings, frame_source.start_times_s, strict=True)
    ]
    model_path = resolve_model_path(frame_loop.options.model, ".onnx")
    poses = frame_loop.frame_processor.observation_store.frame_poses.values()
    return SurveyMetadata(
        sources=frame_source.names,
        videos=[str(video.path.resolve()) for video in frame_source.videos],
        model=frame_loop.detection_source.name,
        class_names=frame_loop.detection_source.class_names,
        metric=bool(builder.meters_per_unit),
        origin=(origin.latitude, origin.longitude) if origin else None,
        seconds=frame_loop.elapsed_s,
        path=[(x, y) for x, y in trajectory.round(2).tolist()],
        notes=[*frame_loop.notes, *builder.notes, *_describe_missing_values(builder, vessels)],
        problems=[*frame_loop.problems, *stop_messages],
        vessels=[builder.build_measurement(vessel_id, vessel) for vessel_id, vessel in enumerate(vessels, 1)],
        recordings=recordings,
        searched_frame_count=frame_sampler.searched_count,
        searched_frame_times_s=[round(time_s, 3) for time_s, _ in frame_sampler.select_frames()],
        video_fingerprints=video_fingerprints,
        keyframes=build_keyframes(poses, georeference, builder.position_scale, frame_source),
        model_digest=None if frame_loop.options.boxes else compute_file_digest(model_path),
        software_version=version("shipdet"),
        zones=list(frame_loop.options.zones),
        length_limits_m=frame_loop.options.length_classes,
        job_digest=job_digest,
        is_interrupted=bool(stop_messages),
        has_annotated_video=frame_loop.options.video and bool(frame_source.videos),
    )


def _describe_missing_values(builder: MeasurementBuilder, vessels: list[ListedVessel]) -> list[str]:
    notes = []
    if not builder.meters_per_unit:
        notes.append(f"Sizes are in pixels. For meters, add {builder.calibration.missing_options or 'a scale'}.")
    elif not builder.origin:
        notes.append(
            "Vessels have no latitude or longitude: that needs GPS, a height, and a compass or a moving drone."
        )
    reason_counts = Counter(vessel.no_size_reason for vessel in vessels if isinstance(vessel, UnmeasuredVessel))
    if reason_counts and builder.meters_per_unit:
        summary = ", ".join(f"{reason} ({count})" for reason, count in reason_counts.most_common())
        notes.append(f"Some vessels have no size: {summary}.")
    return [*notes, "A vessel is listed only if it was wholly in view, or large in the frame."]


def _write_thumbnails(directory: Path, vessels: list[ListedVessel], observation_store: ObservationStore) -> None:
    with write_atomically(directory / storage.THUMBNAIL_DIRECTORY_NAME) as temporary_directory:
        temporary_directory.mkdir()
        for vessel_id, vessel in enumerate(vessels, 1):
            jpeg = observation_store.read_thumbnail(vessel.best_track_id)
            (temporary_directory / f"{vessel_id}.jpg").write_bytes(jpeg)
