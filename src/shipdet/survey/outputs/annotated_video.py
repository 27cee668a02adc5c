"""The annotated video, as in YOLO-LFVM: vessel ids, sizes and per-class counts."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import compress, count, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.io.video import CONSTANT_QUANTIZER, Frame, LazyFrame, open_video_writer
from shipdet.register.html_report import assign_class_colors
from shipdet.register.records import VesselRecord
from shipdet.register.storage import TRACKS_FILE_NAME, VIDEO_FILE_NAME
from shipdet.survey.components import NoSizeReason
from shipdet.survey.outputs.tracks_csv import read_tracks
from shipdet.survey.sources.frames import VideoSource
from shipdet.utils.logging import track_progress
from shipdet.utils.prefetch import iterate_in_background
from shipdet.utils.process import map_with_prefetch
from shipdet.visualization.text import Color
from shipdet.visualization.yuv import YuvCanvas

MAX_LONG_SIDE_PX = 1920  # larger videos are downscaled to this size
TARGET_FRAME_RATE = 15  # a faster video is decimated by the nearest integer factor
DRAWN_BUFFER_SIZE = 4  # frames that wait for the encoder
MAX_FULL_CAPTION_COUNT = 30  # with more vessels in the frame, captions show only the id


class FrameAnnotations(NamedTuple):
    corners: Array  # (n, 4, 2), in full-resolution pixels
    records: list[VesselRecord]
    class_counts: dict[str, int]  # of the vessels seen so far


def layout_class_counts(class_counts: Mapping[str, int], long_side_px: int) -> Iterator[tuple[str, str, int, int]]:
    """Yield the class name, the text, and the x and y of each line of the class counts in a frame's top left corner."""
    line_height_px = long_side_px // 44 + 4
    for row, (name, vessel_count) in enumerate(class_counts.items(), 1):
        yield name, f"{name}: {vessel_count}", line_height_px // 3, row * line_height_px


def write_annotated_video(
    directory: Path,
    frame_source: VideoSource,
    vessel_records: Sequence[VesselRecord],
    class_names: Sequence[str],
    duration_s: float,
) -> None:
    """Write the annotated video in a second pass, so that each frame shows the final vessel ids and sizes."""
    colors = assign_class_colors([*class_names, *(record.class_name for record in vessel_records)])
    source_rate = frame_source.videos[0].frame_rate
    stride = max(round(source_rate / TARGET_FRAME_RATE), 1)
    source_frames = _decimate_frames(frame_source, float(source_rate), stride)
    lazy_frames = takewhile(lambda frame: frame.time_s <= duration_s, source_frames)
    annotations = _read_annotations(directory / TRACKS_FILE_NAME, vessel_records)

    def draw_frame(item: tuple[LazyFrame, FrameAnnotations]) -> Frame:
        frame, frame_annotations = item
        recording = frame_source.recordings[bisect(frame_source.start_times_s, frame.time_s, lo=1) - 1]
        image = frame.read_yuv(MAX_LONG_SIDE_PX)
        scale = min(MAX_LONG_SIDE_PX / max(recording.size), 1)
        _draw_annotations(YuvCanvas(image), frame_annotations, scale, colors)
        return Frame(image, frame.time_s)

    drawn_frames = map_with_prefetch(draw_frame, _attach_annotations(lazy_frames, annotations))
    with (
        closing(iterate_in_background(drawn_frames, DRAWN_BUFFER_SIZE)) as frames,
        open_video_writer(directory / VIDEO_FILE_NAME, source_rate / stride, CONSTANT_QUANTIZER) as write_frame,
    ):
        for frame in track_progress(frames, "Drawing the video", round(duration_s * source_rate / stride)):
            write_frame(frame)


def _decimate_frames(frame_source: VideoSource, frame_rate: float, stride: int) -> Iterator[LazyFrame]:
    """Yield the first frame in each interval of `stride` frame periods. The actual frame rate may vary."""
    if stride == 1:
        yield from frame_source.read_lazy_frames()
        return
    last_interval_index = -1
    for frame in frame_source.read_lazy_frames(lambda time_s: round(time_s * frame_rate) % stride == 0):
        if (interval_index := round(frame.time_s * frame_rate) // stride) > last_interval_index:
            last_interval_index = interval_index
            yield frame


def _attach_annotations(
    frames: Iterable[LazyFrame], annotations: Iterator[FrameAnnotations]
) -> Iterator[tuple[LazyFrame, FrameAnnotations]]:
    """Pair each of `frames` with its item of `annotations`, which has one for every frame index."""
    next_index = 0
    for frame in frames:
        yield frame, next(islice(annotations, frame.frame_index - next_index, None))
        next_index = frame.frame_index + 1


def _read_annotations(tracks_path: Path, records: Sequence[VesselRecord]) -> Iterator[FrameAnnotations]:
    """Yield the annotations of frame 0, 1 and so on, without end. Boxes of vessels without a record are omitted."""
    record_by_id = {record.id: record for record in records}
    class_counts = Counter(dict.fromkeys((record.class_name for record in records), 0))
    counted_ids: set[int] = set()
    tracked_frames = read_tracks(tracks_path)
    next_frame = next(tracked_frames, None)
    for frame_index in count():
        if not next_frame or next_frame[0] != frame_index:
            yield FrameAnnotations(np.zeros((0, 4, 2)), [], dict(class_counts))
            continue
        _, vessel_ids, corners = next_frame
        keep_mask = [vessel_id in record_by_id for vessel_id in vessel_ids]
        frame_records = [record_by_id[vessel_id] for vessel_id in compress(vessel_ids, keep_mask)]
        class_counts.update(record.class_name for record in frame_records if record.id not in counted_ids)
        counted_ids.update(vessel_ids)
        yield FrameAnnotations(corners[keep_mask], frame_records, dict(class_counts))
        next_frame = next(tracked_frames, None)


def _draw_annotations(
    canvas: YuvCanvas, annotations: FrameAnnotations, scale: float, colors: Mapping[str, Color]
) -> None:
    records = annotations.records
    is_crowded = len(records) > MAX_FULL_CAPTION_COUNT
    captions = [str(record.id) if is_crowded else _format_caption(record) for record in records]
    canvas.draw_outlines(annotations.corners * scale, [colors[record.class_name] for record in records], captions)
    for name, text, x, y in layout_class_counts(annotations.class_counts, max(canvas.width, canvas.height)):
        canvas.draw_caption(text, x, y, colors[name])


def _format_caption(record: VesselRecord) -> str:
    caption = f"ID {record.id}"
    if record.length_m:
        beam = f" x {record.beam_m:.1f}" if record.beam_m else ""
        return f"{caption}  {record.length_m:.1f}{beam} m"
    has_pixel_size = record.length_px and record.beam_px
    if has_pixel_size and record.no_size_reason in ("", NoSizeReason.NO_SCALE, NoSizeReason.NO_PITCH):
        return f"{caption}  {record.length_px:.1f} x {record.beam_px:.1f} px"
    return caption
