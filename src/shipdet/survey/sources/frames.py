"""Frame sources for recorded flights: videos or photos, with their telemetry."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.io.images import read_image
from shipdet.io.telemetry.exif import PhotoMetadata, read_photo_metadata, sort_by_capture_time
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import Telemetry, TelemetrySample
from shipdet.io.telemetry.srt import parse_cue, parse_start_time, read_cues, read_srt
from shipdet.io.video import LazyFrame, TimePredicate, Video
from shipdet.survey.sources.flight_files import check_same_flight, list_flight_files

MIN_SPARSE_STRIDE = 5  # in frames; from this stride on, a neighboring frame may replace the exact one
DEFAULT_PHOTO_INTERVAL_S = 2.0  # between photos without a timestamp
MIN_PHOTO_INTERVAL_S = 0.01  # between photos with equal timestamps


class SampledFrame(NamedTuple):
    """A frame that is selected for processing, with its telemetry."""

    image: Array  # (height, width, 3), as it is displayed
    frame_index: int  # zero-based, across all files of the flight
    telemetry_sample: TelemetrySample
    skipped_times_s: Sequence[float] = ()  # of the frames since the previous sampled frame
    recording: Recording | None = None  # None in a live stream
    video_index: int = 0


class FrameSource(ABC):
    """The frames of one flight.

    Attributes:
        is_live: Whether frames arrive in real time, and can be read only once.
        is_photo_sequence: Whether frames are separate photos, which may overlap little or not at all.
        names: The names of the files or of the stream.
        recordings: The metadata of each readable file.
        start_times_s: The start of each recording, on the flight's timeline.
        videos: The video files; empty for photos and streams.
        frame_count: None if it is unknown.
        notes: Messages about the files that do not make the survey incomplete.
        problems: Messages about the files that were skipped or only partly read, so far.
    """

    is_live = False
    is_photo_sequence = False

    def __init__(self) -> None:
        self.names: list[str] = []
        self.recordings: list[Recording] = []
        self.start_times_s = [0.0]
        self.videos: list[Video] = []
        self.frame_count: int | None = None
        self.telemetry = Telemetry([])
        self.notes: list[str] = []
        self.problems: list[str] = []

    @abstractmethod
    def sample_frames(self, get_interval_s: Callable[[], float]) -> Generator[SampledFrame]:
        """Yield frames that are about `get_interval_s()` apart, or every photo."""

    def read_lazy_frames(self, is_required: TimePredicate | None = None) -> Iterator[LazyFrame]:
        """Yield the frames of `videos`. One for whose time `is_required` is false may be skipped."""
        return iter(())

    def request_stop(self) -> None:  # noqa: B027
        """End `sample_frames` if it is waiting for a frame. Files never wait."""

    @contextmanager
    def _record_read_errors(self) -> Iterator[None]:
        """Add an InputError to `problems`, once, although a flight is read more than once."""
        try:
            yield
        except InputError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))


class VideoSource(FrameSource):
    """One flight in one or more video files. Timestamps are contiguous across files, even if recording paused."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        samples_by_video = []
        for path in paths:
            with self._record_read_errors():
                video = Video(path)
                recording, samples = self._read_metadata(video)
                self.videos.append(video)
                self.recordings.append(recording)
                samples_by_video.append(samples)
        if not self.videos:
            raise InputError(self.problems[0])
        self.names = [video.path.name for video in self.videos]
        self.frame_count = sum(video.frame_count or 0 for video in self.videos) or None
        self.start_times_s = list(accumulate((video.duration_s for video in self.videos[:-1]), initial=0.0))
        self._telemetries = []  # one per file, to avoid interpolating across files
        flight_samples = []
        for start_s, samples in zip(self.start_times_s, samples_by_video, strict=True):
            shifted_samples = [sample._replace(time_s=start_s + sample.time_s) for sample in samples]
            self._telemetries.append(Telemetry(shifted_samples))
            flight_samples += shifted_samples
        self.telemetry = Telemetry(flight_samples) if len(self.videos) > 1 else self._telemetries[0]

    def _read_metadata(self, video: Video) -> tuple[Recording, list[TelemetrySample]]:
        size, orientation = video.read_frame_geometry()
        cues = read_video_cues(video)
        if not cues and (sidecar_path := find_sidecar_path(video.path)):
            self.notes.append(f"{sidecar_path.name} contains no subtitle cues, so it gives no telemetry.")
        samples = [parse_cue(*cue) for cue in cues]
        focal_lengths_35mm = sorted(sample.focal_35mm for sample in samples if sample.focal_35mm > 0)
        positions = ((sample.latitude, sample.longitude) for sample in samples if math.isfinite(sample.latitude))
        models = (video.tags.get(key, "") for key in ("model", "encoder"))
        recording = Recording(
            path=video.path,
            size=size,
            orientation=orientation,
            has_telemetry=any(math.isfinite(sample.height_m) for sample in samples),
            has_gimbal_angles=any(abs(sample.pitch) + abs(sample.yaw) > 0 for sample in samples),
            focal_35mm=focal_lengths_35mm[len(focal_lengths_35mm) // 2] if focal_lengths_35mm else math.nan,
            aircraft=next((model[3:].strip() for model in models if model.startswith("DJI")), None) or None,
            start_time=parse_start_time(cues),
            position=next(positions, None),
            duration_s=video.duration_s,
            has_stored_duration=video.has_stored_duration,
            telemetry_duration_s=max((sample.time_s for sample in samples), default=0),
        )
        return recording, samples

    def read_lazy_frames(self, is_required: TimePredicate | None = None) -> Iterator[LazyFrame]:
        """Yield the frames of all files. A file ends at its first error, which is added to `problems`."""
        return (frame for _, frame in self._read_indexed_frames(is_required))

    def _read_indexed_frames(self, is_required: TimePredicate | None) -> Iterator[tuple[int, LazyFrame]]:
        frame_index = -1
        for video_index, (video, start_s) in enumerate(zip(self.videos, self.start_times_s, strict=True)):
            first_index = frame_index + 1
            with self._record_read_errors():
                for frame in video.read_lazy_frames(is_required and partial(_shift_predicate, is_required, start_s)):
                    frame_index = first_index + frame.frame_index
                    time_s = start_s + frame.time_s
                    skipped_times_s = [start_s + skipped_s for skipped_s in frame.skipped_times_s]
                    yield video_index, LazyFrame(frame_index, time_s, frame.get_image, skipped_times_s, frame.read_yuv)

    def sample_frames(self, get_interval_s: Callable[[], float]) -> Generator[SampledFrame]:
        skipped_times_s: list[float] = []
        next_sample_s = 0.0
        is_sparse = get_interval_s() * self.videos[0].frame_rate >= MIN_SPARSE_STRIDE
        for video_index, frame in self._read_indexed_frames((lambda _: False) if is_sparse else None):
            skipped_times_s += frame.skipped_times_s
            if frame.time_s < next_sample_s:
                skipped_times_s.append(frame.time_s)
                continue
            yield self._build_sampled_frame(video_index, frame, skipped_times_s)
            next_sample_s = frame.time_s + get_interval_s() - 0.005  # treats 29.97 fps as 30 fps
            skipped_times_s = []
        if skipped_times_s:
            yield self._build_sampled_frame(video_index, frame, skipped_times_s[:-1])

    def _build_sampled_frame(self, video_index: int, frame: LazyFrame, skipped_times_s: list[float]) -> SampledFrame:
        sample = self._telemetries[video_index].interpolate_sample(frame.time_s)
        recording = self.recordings[video_index]
        return SampledFrame(frame.get_image(), frame.frame_index, sample, skipped_times_s, recording, video_index)


def _shift_predicate(predicate: TimePredicate, start_s: float, time_s: float) -> bool:
    return predicate(start_s + time_s)


class PhotoSource(FrameSource):
    """One flight as a sequence of photos, sorted by capture time."""

    is_photo_sequence = True

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        photos = []
        for path in paths:
            with self._record_read_errors():
                photos.append(read_photo_metadata(path))
        if not photos:
            raise InputError(self.problems[0])
        self._photos: list[PhotoMetadata] = []
        time_s = -math.inf
        for recording, sample in sort_by_capture_time(photos):
            if math.isfinite(sample.time_s):
                time_s = max(sample.time_s, time_s + MIN_PHOTO_INTERVAL_S)
            else:
                time_s = max(time_s + DEFAULT_PHOTO_INTERVAL_S, 0)
            self._photos.append(PhotoMetadata(recording, sample.normalize_attitude()._replace(time_s=time_s)))
        self.start_times_s = [photo.telemetry_sample.time_s for photo in self._photos]
        self.recordings = [photo.recording for photo in self._photos]
        self.names = [recording.path.name for recording in self.recordings]
        self.frame_count = len(self._photos)
        self.telemetry = Telemetry([photo.telemetry_sample for photo in self._photos])

    def sample_frames(self, get_interval_s: Callable[[], float]) -> Generator[SampledFrame]:
        for frame_index, (recording, sample) in enumerate(self._photos):
            image = None
            with self._record_read_errors():
                image = read_image(recording.path)
            if image is not None:
                yield SampledFrame(image, frame_index, sample, recording=recording)


def open_recorded_flight(sources: Sequence[Path]) -> FrameSource:
    """Return the source for the videos or photos in `sources`, which are files or directories."""
    files = list_flight_files(sources)
    frame_source = PhotoSource(files.paths) if files.is_photo_sequence else VideoSource(files.paths)
    check_same_flight(frame_source.recordings)
    frame_source.notes += files.notes
    frame_source.problems += files.problems
    return frame_source


def find_sidecar_path(video_path: Path) -> Path | None:
    """Return the `.SRT` file that has the video's name, in any letter case."""
    expected_name = f"{video_path.stem}.srt".casefold()
    return min((path for path in video_path.parent.iterdir() if path.name.casefold() == expected_name), default=None)


def read_video_cues(video: Video) -> Sequence[tuple[float, str]]:
    """Return (time_s, text) for each cue of the video's `.SRT` sidecar file, or else of its subtitle track."""
    sidecar_path = find_sidecar_path(video.path)
    return (read_cues(sidecar_path) if sidecar_path else []) or video.read_subtitles()


def read_telemetry(source: Path) -> list[TelemetrySample]:
    """Return one unprocessed telemetry sample for each subtitle cue or photo."""
    if source.suffix.lower() == ".srt":
        return read_srt(source)
    files = list_flight_files([source])
    if files.is_photo_sequence:
        photos = sort_by_capture_time([read_photo_metadata(path) for path in files.paths])
        return [photo.telemetry_sample for photo in photos]
    if len(files.paths) > 1:
        raise InputError(f"{source} contains several videos.", hint="Name one.")
    if not (cues := read_video_cues(Video(files.paths[0]))):
        raise InputError(f"{files.paths[0]} has no subtitle cues, in a track or in an .SRT file of the same name")
    return [parse_cue(*cue) for cue in cues]
