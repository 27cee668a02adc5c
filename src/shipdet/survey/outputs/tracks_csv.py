"""Per-frame track boxes, spooled to disk until vessel ids are assigned so that memory use is constant."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from shipdet.errors import wrap_read_errors
from shipdet.geometry.boxes import Array
from shipdet.survey.sources.detections import CORNER_COLUMNS
from shipdet.survey.sources.frames import SampledFrame
from shipdet.utils.files import write_atomically

COLUMNS = ["frame", "time_s", "id", "track", *CORNER_COLUMNS]
SPOOL_FILE_NAME = ".tracks.spool"


class TrackBoxSpool:
    """Appends each sampled frame's boxes to a file in `directory`, which stays until `convert_spool` succeeds."""

    def __init__(self, directory: Path) -> None:
        self._file = (directory / SPOOL_FILE_NAME).open("wb", buffering=0)  # closing must not fail on a full disk

    def close(self) -> None:
        self._file.close()

    def append_boxes(self, sampled_frame: SampledFrame, track_ids: Sequence[int], corners: Array) -> None:
        """Append the `corners` (n, 4, 2), in pixels, of the tracks that are visible in `sampled_frame`."""
        times_s = [*sampled_frame.skipped_times_s, sampled_frame.telemetry_sample.time_s]
        buffer = io.BytesIO()
        np.save(buffer, np.array([sampled_frame.frame_index, *times_s]))
        np.save(buffer, np.column_stack([track_ids, corners.reshape(-1, 8)]).astype(np.float32))
        remaining = buffer.getvalue()
        while remaining:  # an unbuffered write may be partial
            remaining = remaining[self._file.write(remaining) :]


def convert_spool(spool_path: Path, path: Path, vessel_id_by_track: Mapping[int, int]) -> None:
    """Write the tracks in `vessel_id_by_track` as CSV, interpolating over skipped frames, and delete the spool."""
    previous_rows = np.zeros((0, 10))  # vessel id, track id, corners
    previous_s = -1.0
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="ascii", newline="") as file:
        file.write(",".join(COLUMNS) + "\n")
        for (frame_index, *skipped_times_s, current_s), boxes in _read_spool(spool_path):
            all_ids = [vessel_id_by_track.get(track_id, 0) for track_id in boxes[:, 0].astype(int).tolist()]
            vessel_ids, row_indices = np.unique(all_ids, return_index=True)
            current_rows = np.column_stack([vessel_ids, boxes[row_indices]])[vessel_ids > 0]
            _, previous_indices, current_indices = np.intersect1d(
                previous_rows[:, 1], current_rows[:, 1], return_indices=True
            )
            start = previous_rows[previous_indices]
            change = _align_corner_order(current_rows[current_indices], start) - start
            for skipped_index, time_s in enumerate(skipped_times_s, int(frame_index) - len(skipped_times_s)):
                fraction = (time_s - previous_s) / (current_s - previous_s)
                file.write(_format_rows(skipped_index, time_s, start + change * fraction))
            file.write(_format_rows(int(frame_index), current_s, current_rows))
            previous_rows = current_rows
            previous_s = current_s
    spool_path.unlink()


def _read_spool(path: Path) -> Iterator[tuple[list[float], Array]]:
    """Yield the two arrays of each frame that `TrackBoxSpool.append_boxes` wrote completely."""
    with path.open("rb") as file:
        while True:
            try:
                yield np.load(file).tolist(), np.load(file)
            except (EOFError, ValueError):  # the end, or a frame that a full disk truncated
                return


def _format_rows(frame_index: int, time_s: float, rows: Array) -> str:
    """Format the CSV lines of one frame in one call, which is several times faster than `csv.writer`."""
    line_format = f"{frame_index},{round(time_s, 3)},%d,%d{',%.1f' * len(CORNER_COLUMNS)}\n"
    return line_format * len(rows) % tuple(rows.ravel().tolist())


def _align_corner_order(rows: Array, reference_rows: Array) -> Array:
    """Return `rows` with each box's corners cyclically shifted to best match its box in `reference_rows`."""
    orders = np.stack([np.roll(rows[:, 2:], 2 * shift, axis=1) for shift in range(4)])
    best_shifts = np.abs(orders - reference_rows[:, 2:]).sum(axis=2).argmin(axis=0)
    return np.column_stack([rows[:, :2], orders[best_shifts, np.arange(len(rows))]])


def read_tracks(path: Path) -> Iterator[tuple[int, list[int], Array]]:
    """Yield the index, vessel ids and corners (n, 4, 2) of each frame in a `tracks.csv` file."""
    with wrap_read_errors(path, csv.Error, IndexError), path.open(encoding="utf-8-sig", newline="") as file:
        lines = (line for line in file if line.strip(", \r\n"))
        if next(csv.reader(lines), None) != COLUMNS:
            raise ValueError("its columns are not those that the survey wrote")
        for _, frame_lines in groupby(lines, key=lambda line: line.partition(",")[0]):
            table = np.loadtxt(frame_lines, delimiter=",", quotechar='"', comments=None, ndmin=2)
            yield int(table[0, 0]), table[:, 2].astype(int).tolist(), table[:, 4:].reshape(-1, 4, 2)
