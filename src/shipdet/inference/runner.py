"""Runs a detector on an image, a video or a directory of them."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from shipdet.errors import InputError, wrap_write_errors
from shipdet.inference.detector import Detector, LoadedImage
from shipdet.inference.prelabeling import PrelabelLocation, PrelabelWriter
from shipdet.inference.results import DetectionResult
from shipdet.inference.writers import (
    ANNOTATED_DIRECTORY_NAME,
    LABEL_DIRECTORY_NAME,
    FileOutcome,
    ResultWriter,
    is_previous_output,
    open_result_writer,
)
from shipdet.io.discovery import UNSUPPORTED_MEDIA_SUFFIXES, VIDEO_SUFFIXES, list_files, make_output_stems
from shipdet.io.images import IMAGE_SUFFIXES, count_pages, read_image, write_image
from shipdet.utils.files import compute_json_digest, write_text
from shipdet.utils.logging import track_progress
from shipdet.utils.process import map_with_prefetch

logger = logging.getLogger(__name__)

# Labels, telemetry and previews that accompany images and videos, and are skipped without a message.
SIDECAR_SUFFIXES = {".txt", ".json", ".xml", ".yaml", ".yml", ".csv", ".md", ".srt", ".lrf", ".xmp", ".db", ".ini"}
MAX_NAMED_FILES = 10


def run_prediction(
    detector: Detector,
    source: Path,
    output_directory: Path,
    pictures: bool = True,
    labels: bool = False,
    prelabels: PrelabelLocation | None = None,
) -> list[FileOutcome]:
    """Detect vessels in `source`, write the results, and return each file's outcome. Unreadable files are reported.

    Args:
        detector: The detector to run.
        source: An image, a video or a directory of them.
        output_directory: The directory for the results.
        pictures: Whether to write annotated images and videos.
        labels: Whether to write YOLO label files.
        prelabels: Where to write X-AnyLabeling files, or None to write none.
    """
    paths = _collect_source_files(source)
    video_names = [name for name, path in paths.items() if path.suffix.lower() in VIDEO_SUFFIXES]
    image_names = sorted(paths.keys() - video_names)
    if prelabels and not image_names:
        raise InputError(f"{source} has only video, and X-AnyLabeling labels images.", hint="Extract frames first.")
    if prelabels and video_names:
        logger.info("Videos are searched, but not pre-labeled: %s", ", ".join(video_names))
    has_copies = prelabels is PrelabelLocation.WITH_COPIES
    is_enabled = {ANNOTATED_DIRECTORY_NAME: pictures, LABEL_DIRECTORY_NAME: labels or has_copies}
    directory_names = [name for name in is_enabled if is_enabled[name]]
    settings = [detector.info, detector.decoder, detector.tile, detector.refine, detector.gsd_m, pictures, labels]
    input_paths = [*paths.values(), *filter(None, [detector.model_path])]
    job_digest = compute_json_digest([repr([*settings, prelabels]), *map(_get_file_signature, input_paths)])

    with (
        wrap_write_errors(output_directory),
        open_result_writer(output_directory, directory_names, job_digest) as writer,
    ):
        label_directory = writer.directory / LABEL_DIRECTORY_NAME
        job = PredictionJob(
            detector=detector,
            writer=writer,
            paths=paths,
            stems=make_output_stems([name for name, path in paths.items() if not _is_unsupported(path)]),
            annotated_directory=writer.directory / ANNOTATED_DIRECTORY_NAME if pictures else None,
            label_directory=label_directory if labels else None,
            prelabel_writer=PrelabelWriter(source, label_directory if has_copies else None) if prelabels else None,
        )
        for outcome in writer.outcomes:
            _report_error(outcome)
        finished_names = {outcome.name for outcome in writer.outcomes}
        job.process_images([name for name in image_names if name not in finished_names])
        for name in video_names:
            if name not in finished_names:
                job.process_video(name)
    return writer.outcomes


def _is_unsupported(path: Path) -> bool:
    return path.suffix.lower() in UNSUPPORTED_MEDIA_SUFFIXES


def _get_file_signature(path: Path) -> list[object]:
    """Return values that change when the file at `path` is replaced."""
    if not path.exists():
        return [str(path)]
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def _report_error(outcome: FileOutcome) -> None:
    if outcome.error:
        logger.error("Could not read %s", outcome.error)


def _collect_source_files(source: Path) -> dict[str, Path]:
    """Return the image and video files in `source`, keyed by relative path, which is the CSV's `file` column."""
    if source.is_file():
        return {source.name: source}
    if not source.is_dir():
        raise InputError(f"{source} is not a file or a directory")
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    files = [path for path in list_files(source) if path.suffix.lower() not in SIDECAR_SUFFIXES]
    if not is_previous_output(source):
        files = [path for path in files if not is_previous_output(path)]
    paths = {path.relative_to(source).as_posix(): path for path in files}
    if not any(path.suffix.lower() in suffixes for path in files):
        raise InputError(f"{source} holds no images or videos ({', '.join(sorted(suffixes))})")
    media_paths = {
        name: path for name, path in paths.items() if path.suffix.lower() in suffixes or _is_unsupported(path)
    }
    if other_names := sorted(paths.keys() - media_paths.keys()):
        examples = ", ".join(other_names[:MAX_NAMED_FILES])
        logger.warning("Skipped %d files without an image or video suffix, such as: %s", len(other_names), examples)
    return media_paths


@dataclass(kw_only=True)
class PredictionJob:
    """Processes source files by name. A directory or `prelabel_writer` is None if that output is disabled."""

    detector: Detector
    writer: ResultWriter
    paths: dict[str, Path]
    stems: dict[str, str]
    annotated_directory: Path | None
    label_directory: Path | None
    prelabel_writer: PrelabelWriter | None

    def process_images(self, names: list[str]) -> None:
        """Process image files concurrently, and write their table rows in order."""
        for outcome, results in track_progress(map_with_prefetch(self._process_image, names), "Images", len(names)):
            for page_index, result in results.items():
                self.writer.add_rows(outcome, result, page_index)
            _report_error(outcome)
            self.writer.finish_file(outcome)

    def _process_image(self, name: str) -> tuple[FileOutcome, dict[int | None, DetectionResult]]:
        """Return the outcome and the results by page index, which is None for a file with one page."""
        outcome = FileOutcome(name)
        results = {}
        for page_index, image in self._read_pages(outcome):
            stem = self.stems[name] if page_index is None else f"{name}/{page_index:06d}"
            result = results[page_index] = self._detect_image(image, stem)
            if self.annotated_directory:
                write_image(self.annotated_directory / f"{stem}.jpg", result.plot(image.pixels))
            if self.prelabel_writer and page_index is None:
                outcome.is_prelabeled = self.prelabel_writer.write(self.paths[name], stem, result)
            elif self.prelabel_writer and page_index == 0:
                logger.info("%s has several pages, which are searched, but not pre-labeled.", name)
        return outcome, results

    def _read_pages(self, outcome: FileOutcome) -> Iterator[tuple[int | None, LoadedImage]]:
        """Yield the readable pages of an image file, and store any error in `outcome`."""
        path = self.paths[outcome.name]
        try:
            if _is_unsupported(path):
                raise InputError(f"{path}: the format is not supported.", hint="Convert it to JPEG, TIFF or MP4.")
            page_count = count_pages(path)
            if page_count == 1:
                yield None, self.detector.load_image(path)
                return
            for page_index in range(page_count):
                yield page_index, LoadedImage(path, read_image(path, page_index=page_index), self.detector.gsd_m)
        except InputError as error:
            outcome.error = str(error)

    def _detect_image(self, image: LoadedImage, stem: str) -> DetectionResult:
        (result,) = self.detector.detect_images([image])
        if self.label_directory:
            write_text(self.label_directory / f"{stem}.txt", result.to_yolo())
        return result

    def process_video(self, name: str) -> None:
        """Process each frame of a video. The results of the frames before any damage are kept."""
        from shipdet.io.video import Frame, Video, open_video_writer  # FFmpeg is slow to import

        outcome = FileOutcome(name)

        def read_frames(video: Video) -> Iterator[Frame]:
            try:
                yield from video
            except InputError as error:
                outcome.error = str(error)

        def process_frame(indexed_frame: tuple[int, Frame]) -> tuple[DetectionResult, Frame]:
            frame_index, frame = indexed_frame
            result = self._detect_image(self.detector.load_image(frame.image), f"{name}/{frame_index:06d}")
            return result, frame._replace(image=result.plot()) if self.annotated_directory else frame

        try:
            video = Video(self.paths[name])
        except InputError as error:
            outcome.error = str(error)
        else:
            with ExitStack() as stack:
                write_frame = None
                frames = map_with_prefetch(process_frame, enumerate(read_frames(video)))
                for frame_index, (result, frame) in enumerate(track_progress(frames, name, video.frame_count)):
                    self.writer.add_rows(outcome, result, frame_index, frame.time_s)
                    if self.annotated_directory:
                        path = self.annotated_directory / f"{self.stems[name]}.mp4"
                        write_frame = write_frame or stack.enter_context(open_video_writer(path, video.frame_rate))
                        write_frame(frame)
        _report_error(outcome)
        self.writer.finish_file(outcome)
