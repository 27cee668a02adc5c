"""Read and write video files as 8-bit RGB frames with square pixels, rotated and mirrored as players show them."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from shipdet.errors import wrap_read_errors
from shipdet.geometry.boxes import Array, Size
from shipdet.io.orientation import IDENTITY, ORIENTATION_BY_EXIF_VALUE, Orientation, apply_orientation
from shipdet.utils.files import write_atomically

# FFmpeg detects the format from the content, and a playlist would make it open other files and URLs.
DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts", "protocol_whitelist": "file"}
# The fastest preset, with CABAC and deblocking re-enabled: both are cheap and matter most to file size and quality.
ENCODER_OPTIONS = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=1"}
CONSTANT_QUALITY = {"crf": "25"}
CONSTANT_QUANTIZER = {"qp": "28"}  # needs no lookahead, which is a third of the encoding time
TIME_BASE_S = Fraction(1, 90_000)  # duration of one timestamp unit
MAX_PIXEL_ASPECT_RATIO = 4
UNSPECIFIED_COLORSPACE = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED
HD_HEIGHT_PX = 720
TRUNCATION_TOLERANCE_S = 0.25  # between the header's duration and the end of the last packet, beyond one frame


type TimePredicate = Callable[[float], bool]


class Frame(NamedTuple):
    image: Array  # RGB (height, width, 3); the writer also accepts I420 (height * 3 / 2, width)
    time_s: float  # relative to the first frame


class LazyFrame(NamedTuple):
    """A decoded frame whose conversion to RGB is deferred."""

    frame_index: int  # zero-based; it counts undecoded frames
    time_s: float
    get_image: Callable[[], Array]  # deferred because RGB conversion takes as long as decoding
    skipped_times_s: list[float]  # of the undecoded frames immediately before this one
    read_yuv: Callable[[int], Array]  # `convert_frame_to_yuv`, given `max_long_side_px`


class Video:
    """A video file. Reading raises `InputError`, after the last usable frame if the file is truncated or corrupt.

    Attributes:
        frame_rate: In frames per second.
        frame_count: None if the container does not store it.
        duration_s: 0 if it is unknown.
        has_stored_duration: Whether the header states the duration. Otherwise, truncation cannot be detected.
        tags: The container's metadata, with lowercase keys.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_container() as container:
            stream = container.streams.video[0]
            self.frame_rate = _to_fraction(stream.guessed_rate) or Fraction(30)
            self.frame_count = stream.frames or None
            self.tags = {key.lower(): value for key, value in container.metadata.items()}
            if container.format.name == "avi":  # FFmpeg scales a truncated AVI's duration down, but not its frame count
                self.duration_s = float(stream.frames * (stream.time_base or 0))
            elif stream.duration and stream.time_base:
                self.duration_s = float(stream.duration * stream.time_base)
            else:
                self.duration_s = (container.duration or 0) / av.time_base
            self.has_stored_duration = self.duration_s > 0 and container.format.name != "mpegts"
            self._pixel_aspect_ratio = _get_pixel_aspect_ratio(stream)

    @contextmanager
    def _open_container(self) -> Iterator[av.container.InputContainer]:
        with wrap_read_errors(self.path, av.FFmpegError):
            try:
                container = av.open(self.path.absolute(), "r", options=DEMUXER_OPTIONS)
            except av.InvalidDataError as error:
                raise ValueError(self._describe_invalid_header()) from error
            with container:
                if not container.streams.video:
                    raise ValueError("contains no video stream")
                yield container

    def _describe_invalid_header(self) -> str:
        with self.path.open("rb") as file:
            if file.read(8)[4:] != b"ftyp":
                return "not a video file, or its header is damaged"
        return (
            "the MP4 index (the moov box) is missing or damaged, so the recording or the copy was interrupted. "
            "Copy the file again, or repair it with a tool such as untrunc."
        )

    def read_frame_geometry(self) -> tuple[Size, Orientation]:
        """Return the displayed (width, height) in pixels and the orientation of the first frame."""
        with self._open_container() as container:
            for frame in container.decode(video=0):
                height, width = convert_frame_to_rgb(frame, self._pixel_aspect_ratio).shape[:2]
                return (width, height), get_frame_orientation(frame)
            raise ValueError("none of its frames can be decoded")

    def read_subtitles(self) -> list[tuple[float, str]]:
        """Return (time_s, text) for each cue in the first subtitle track."""
        with self._open_container() as container:
            if not container.streams.subtitles:
                return []
            video_stream = container.streams.video[0]
            start_s = (video_stream.start_time or 0) * (video_stream.time_base or 0)
            prefix_size = 2 if "mp4" in container.format.name else 0  # MP4 cues start with the text's length
            cues = []
            for packet in container.demux(container.streams.subtitles[0]):
                if packet.size > prefix_size and packet.pts is not None and packet.time_base:
                    time_s = round(float(packet.pts * packet.time_base - start_s), 3)
                    cues.append((time_s, bytes(packet)[prefix_size:].decode(errors="replace")))
            return cues

    def __iter__(self) -> Iterator[Frame]:
        return (Frame(frame.get_image(), frame.time_s) for frame in self.read_lazy_frames())

    def read_lazy_frames(self, is_required: TimePredicate | None = None) -> Iterator[LazyFrame]:
        """Yield the frames.

        In H.264 in MP4, a non-reference frame is not decoded if `is_required` is false for its time in seconds. Half of
        the frames may be non-reference frames.
        """
        with self._open_container() as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            # In H.265, a higher temporal layer may still reference a frame that is marked as non-reference.
            can_skip = "mp4" in container.format.name and stream.codec_context.name == "h264"
            stream_start_s = float((stream.start_time or 0) * (stream.time_base or 0))
            start_s = None
            corrupt_time_s = None
            frame_index = -1
            pending_times_s: list[float] = []  # min-heap of the times of packets that have not produced a frame
            for packet_index, packet in enumerate(self._read_packets(container)):
                if is_required and can_skip and packet.pts is not None and packet.time_base and not packet.is_discard:
                    packet_time_s = float(packet.pts * packet.time_base)
                    heapq.heappush(pending_times_s, packet_time_s)
                    is_decoded = packet_time_s <= stream_start_s or is_required(packet_time_s - stream_start_s)
                    stream.codec_context.skip_frame = "DEFAULT" if is_decoded else "NONREF"
                for frame in stream.decode(packet):
                    time_s = float(packet_index / self.frame_rate) if frame.time is None else frame.time
                    start_s = time_s if start_s is None else start_s
                    if corrupt_time_s is None and (frame.is_corrupt or frame.decode_error_flags):
                        corrupt_time_s = time_s - start_s
                    elapsed_times_s = []
                    while pending_times_s and pending_times_s[0] < time_s + TIME_BASE_S:
                        elapsed_times_s.append(heapq.heappop(pending_times_s) - start_s)
                    skipped_times_s = [skipped_s for skipped_s in elapsed_times_s[:-1] if skipped_s > 0]
                    frame_index += len(skipped_times_s) + 1
                    yield LazyFrame(
                        frame_index,
                        time_s - start_s,
                        partial(convert_frame_to_rgb, frame, self._pixel_aspect_ratio),
                        skipped_times_s,
                        partial(convert_frame_to_yuv, frame, self._pixel_aspect_ratio),
                    )
            if start_s is None:
                raise ValueError("none of its frames can be decoded")
            if corrupt_time_s is not None:
                raise ValueError(f"has corrupt frames, the first at {corrupt_time_s:.1f} s")

    def _read_packets(self, container: av.container.InputContainer) -> Iterator[av.Packet]:
        """Yield the video packets and the decoder's flush packet. Then raise ValueError if the file is truncated."""
        stream = container.streams.video[0]
        is_mp4 = "mp4" in container.format.name
        packet_count = 0
        end_s = 0.0
        # A Matroska file's duration is that of its longest stream.
        for packet in container.demux(stream) if is_mp4 else container.demux():
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is not None and packet.time_base:
                end_s = max(end_s, float((timestamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index == stream.index:
                packet_count += packet.size > 0
                yield packet
        if is_mp4:
            if packet_count < len(stream.index_entries):
                raise ValueError(f"cut short after {packet_count} of its {len(stream.index_entries)} frames")
        elif self.has_stored_duration and end_s < self.duration_s - TRUNCATION_TOLERANCE_S - 1 / self.frame_rate:
            raise ValueError(f"cut short after {end_s:.1f} of its {self.duration_s:.1f} seconds")


def _to_fraction(rational: av.AVRational | Fraction | None) -> Fraction | None:
    return Fraction(rational.numerator, rational.denominator) if rational else None


def _get_pixel_aspect_ratio(stream: av.VideoStream) -> float:
    ratio = float(_to_fraction(stream.sample_aspect_ratio) or 1)
    if not 1 / MAX_PIXEL_ASPECT_RATIO <= ratio <= MAX_PIXEL_ASPECT_RATIO:
        raise ValueError(f"the pixel aspect ratio is {ratio:g}, beyond the limit of {MAX_PIXEL_ASPECT_RATIO} to 1")
    return ratio


def get_frame_orientation(frame: av.VideoFrame) -> Orientation:
    """Return the orientation nearest to the display matrix. `frame.rotation` reports a reflection as a rotation."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return IDENTITY
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].T  # FFmpeg multiplies row vectors
    return max(ORIENTATION_BY_EXIF_VALUE.values(), key=lambda orientation: np.vdot(orientation, matrix))


def convert_frame_to_rgb(frame: av.VideoFrame, pixel_aspect_ratio: float = 1.0) -> Array:
    """Convert `frame` to the displayed RGB array (height, width, 3). `pixel_aspect_ratio` scales the stored width."""
    image = frame.to_ndarray(width=max(round(frame.width * pixel_aspect_ratio), 1), format="rgb24")
    return apply_orientation(image, get_frame_orientation(frame))


def convert_frame_to_yuv(frame: av.VideoFrame, pixel_aspect_ratio: float, max_long_side_px: int) -> Array:
    """Convert `frame` to the displayed I420 array (height * 3 / 2, width), in limited-range BT.709.

    The array is a writable copy, has even dimensions, and is downscaled to at most `max_long_side_px`.
    """
    if get_frame_orientation(frame) != IDENTITY:
        frame = av.VideoFrame.from_ndarray(convert_frame_to_rgb(frame, pixel_aspect_ratio), format="rgb24")
        pixel_aspect_ratio = 1
    elif frame.format.name == "yuv420p" and frame.colorspace == UNSPECIFIED_COLORSPACE and frame.height >= HD_HEIGHT_PX:
        frame.colorspace = Colorspace.ITU709  # as players assume, which also avoids a slow conversion
        frame.color_range = frame.color_range or ColorRange.MPEG
    size_px = np.array([frame.width * pixel_aspect_ratio, frame.height])
    width_px, height_px = np.round(size_px * min(max_long_side_px / size_px.max(), 1)).clip(1).astype(int).tolist()
    if (frame.format.name, frame.colorspace, frame.color_range) == ("yuv420p", Colorspace.ITU709, ColorRange.MPEG):
        return _resize_planes(frame, width_px + width_px % 2, height_px + height_px % 2)
    return np.array(_convert_to_bt709(VideoReformatter(), frame, width_px, height_px).to_ndarray())


def _resize_planes(frame: av.VideoFrame, width: int, height: int) -> Array:
    """Return a YUV 4:2:0 `frame` as an I420 array with the even `width` and `height`. It is faster than swscale."""
    image = np.empty((height * 3 // 2, width), np.uint8)
    output_planes = image[:height], *image[height:].reshape(2, height // 2, width // 2)
    for plane, output_plane in zip(frame.planes, output_planes, strict=True):
        pixels = np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]
        cv2.resize(pixels, output_plane.shape[::-1], dst=output_plane)
    return image


def _convert_to_bt709(reformatter: VideoReformatter, frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    """Convert `frame` to YUV 4:2:0. The dimensions are rounded up to even numbers, as H.264 requires."""
    return reformatter.reformat(
        frame,
        width + width % 2,
        height + height % 2,
        "yuv420p",
        dst_colorspace=Colorspace.ITU709,
        dst_color_range=ColorRange.MPEG,
    )


@contextmanager
def open_video_writer(
    path: Path, frame_rate: Fraction, rate_control: Mapping[str, str] = CONSTANT_QUALITY
) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that appends a frame, with its `time_s` as the timestamp, to an H.264 MP4 file in BT.709."""
    with write_atomically(path) as temporary_path, av.open(temporary_path.absolute(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", frame_rate, {**ENCODER_OPTIONS, **rate_control})
        codec = stream.codec_context
        codec.time_base = TIME_BASE_S
        codec.colorspace = Colorspace.ITU709
        codec.color_primaries = ColorPrimaries.BT709
        codec.color_trc = ColorTrc.BT709
        codec.color_range = ColorRange.MPEG
        reformatter = VideoReformatter()
        last_pts = -1

        def write_frame(frame: Frame) -> None:
            nonlocal last_pts
            is_rgb = frame.image.ndim == 3
            video_frame = av.VideoFrame.from_ndarray(frame.image, format="rgb24" if is_rgb else "yuv420p")
            if is_rgb:
                video_frame = _convert_to_bt709(reformatter, video_frame, video_frame.width, video_frame.height)
            if last_pts < 0:
                codec.width = video_frame.width
                codec.height = video_frame.height
            last_pts = max(round(frame.time_s / TIME_BASE_S), last_pts + 1)
            video_frame.pts = last_pts
            video_frame.time_base = TIME_BASE_S
            container.mux(stream.encode(video_frame))

        yield write_frame
        if last_pts >= 0:
            container.mux(stream.encode())
