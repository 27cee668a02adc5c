"""Random access to the frames of a survey's source files, and warping of parts of them."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import av
import cv2
import numpy as np

from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.boxes import Array, Size
from shipdet.geometry.homography import PIXEL_CENTER_SHIFT, transform_points
from shipdet.io.images import read_image
from shipdet.io.video import DEMUXER_OPTIONS, Video, convert_frame_to_rgb
from shipdet.register.records import SurveyMetadata
from shipdet.utils.files import compute_file_fingerprint

SOURCE_DIRECTORY_NAME = "sources"  # in a survey's directory
CACHED_FRAME_COUNT = 8
TIME_TOLERANCE_S = 0.002  # stored times are rounded to milliseconds
SEEK_MARGIN_S = 0.3  # an index may hold decoding times, which precede presentation times

# Given (left, top, right, bottom) in full-resolution pixels and an output size, returns that window in RGB.
type WindowReader = Callable[[tuple[int, int, int, int], Size], Array]


class SourceFrames:
    """The frames of the survey in `directory`. A source that was moved is also looked for in that directory."""

    def __init__(self, directory: Path, metadata: SurveyMetadata) -> None:
        self._directory = directory
        self._metadata = metadata
        self._video_paths = dict(zip(metadata.sources, metadata.videos, strict=False))
        self._paths = {recording.name: recording.path for recording in metadata.recordings} | self._video_paths
        self._fingerprints = dict(zip(metadata.sources, metadata.video_fingerprints, strict=False))
        self.read_frame = lru_cache(CACHED_FRAME_COUNT)(self._read_frame)

    def find_path(self, source: str) -> Path:
        """Return the path of the file named `source`.

        Raises:
            InputError: It is missing, or it is not the file that was surveyed.
        """
        name = Path(source).name
        paths = [self._directory / SOURCE_DIRECTORY_NAME / name, self._directory / name]
        if recorded_path := self._paths.get(source):
            paths.insert(0, Path(recorded_path))
        fingerprint = self._fingerprints.get(source)
        for path in filter(Path.is_file, paths):
            with wrap_read_errors(path):
                if fingerprint is None or compute_file_fingerprint(path) == fingerprint:
                    return path
        raise InputError(
            f"{source} was moved or changed after the survey.", hint=f"To see its frames, copy it to {self._directory}."
        )

    @property
    def is_raster(self) -> bool:
        """Whether the source is an orthomosaic, which may be too large to decode whole."""
        return self._metadata.coverage_wkt is not None

    def open_frame(self, source: str, time_s: float) -> tuple[WindowReader, Size]:
        """Return a reader of the frame of `source` at the flight's `time_s`, and the frame's size."""
        if self.is_raster:
            return _open_raster(self.find_path(source))
        image = self.read_frame(source, time_s)
        return partial(read_array_window, image), (image.shape[1], image.shape[0])

    def list_start_times(self) -> list[float]:
        """Return the flight's time at the start of each video, in seconds."""
        start_times_s = [recording.start_s for recording in self._metadata.recordings if recording.start_s is not None]
        if len(start_times_s) == len(self._video_paths):
            return start_times_s
        durations_s = [Video(self.find_path(source)).duration_s for source in list(self._video_paths)[:-1]]
        return np.cumsum([0.0, *durations_s]).tolist()

    def read_frames(self, source: str, times_s: Sequence[float]) -> Generator[Array]:
        """Yield the RGB frame of `source` at each of the flight's ascending `times_s`."""
        path = self.find_path(source)
        if source not in self._video_paths:
            yield from (read_image(path) for _ in times_s)
            return
        video_index = list(self._video_paths).index(source)
        start_s = self.list_start_times()[video_index] if video_index else 0
        yield from read_video_frames(path, [time_s - start_s for time_s in times_s])

    def _read_frame(self, source: str, time_s: float) -> Array:
        (image,) = self.read_frames(source, [time_s])
        return image


def read_video_frames(path: Path, times_s: Iterable[float]) -> Generator[Array]:
    """Yield the displayed RGB frame at each of the ascending `times_s`, counted from the video's first frame."""
    with wrap_read_errors(path, av.FFmpegError), av.open(path.absolute(), "r", options=DEMUXER_OPTIONS) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        frames = container.decode(stream)
        frame = next(frames, None)
        if frame is None or frame.time is None or not stream.time_base:
            raise ValueError("its frames have no timestamps")
        start_s = frame.time
        for time_s in times_s:
            target_s = start_s + time_s
            # Seeking is faster than decoding onward only if the index has an intra frame in between.
            entry_index = stream.index_entries.search_timestamp(int((target_s - SEEK_MARGIN_S) / stream.time_base))
            if entry_index >= 0 and (entry := stream.index_entries[entry_index]).timestamp > (frame.pts or 0):
                container.seek(entry.timestamp, stream=stream)
                frames = container.decode(stream)
            while frame is not None and (frame.time or 0) < target_s - TIME_TOLERANCE_S:
                frame = next(frames, None)
            if frame is None:
                raise ValueError(f"has no frame at {time_s:.2f} s")
            yield convert_frame_to_rgb(frame, float(stream.sample_aspect_ratio or 1))


def read_array_window(image: Array, window: tuple[int, int, int, int], size: Size) -> Array:
    """The `WindowReader` of an `image` in memory."""
    left, top, right, bottom = window
    return cv2.resize(image[top:bottom, left:right], size, interpolation=cv2.INTER_AREA)


def _open_raster(path: Path) -> tuple[WindowReader, Size]:
    from shipdet.io.geotiff import open_geotiff  # slow to import

    def read_window(window: tuple[int, int, int, int], size: Size) -> Array:
        with open_geotiff(path) as raster:
            return raster.read_rgb(window, size)

    with open_geotiff(path) as raster:
        return read_window, raster.size


def warp_frame(
    read_window: WindowReader,
    frame_size: Size,
    output_to_frame: Array,
    output_size: Size,
    region: Array,
    border_mode: int = cv2.BORDER_CONSTANT,
) -> Array:
    """Return an RGB image of `output_size` that samples a frame through `output_to_frame` (3, 3).

    Only the part of the frame under `region` (n, 2), a convex polygon in output pixels, is read, and at no higher
    resolution than needed. `border_mode` fills the pixels outside that part.
    """
    points = transform_points(output_to_frame, region)
    if not np.isfinite(points).all():
        points = np.array([(0, 0), (frame_size[0], 0), frame_size, (0, frame_size[1])], float)
    left, top = np.clip(np.floor(points.min(axis=0)) - 8, 0, frame_size).astype(int).tolist()
    right, bottom = np.clip(np.ceil(points.max(axis=0)) + 8, 0, frame_size).astype(int).tolist()
    if right <= left or bottom <= top:
        return np.zeros((output_size[1], output_size[0], 3), np.uint8)
    output_area, frame_area = (cv2.contourArea(polygon.astype(np.float32)) for polygon in (region, points))
    scale = min(1.5 * math.sqrt(output_area / max(frame_area, 1)), 1)
    window_size = (max(round((right - left) * scale), 1), max(round((bottom - top) * scale), 1))
    frame_to_window = np.diag([window_size[0] / (right - left), window_size[1] / (bottom - top), 1])
    frame_to_window[:2, 2] = -frame_to_window.diagonal()[:2] * (left, top)
    matrix = np.linalg.inv(PIXEL_CENTER_SHIFT) @ frame_to_window @ output_to_frame @ PIXEL_CENTER_SHIFT
    window = read_window((left, top, right, bottom), window_size)
    return cv2.warpPerspective(
        window, matrix, output_size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border_mode
    )
