"""A sample of the frames on which detection ran, which the report shows if it lists no vessel."""

from pathlib import Path

from shipdet.geometry.boxes import Array
from shipdet.io.images import encode_jpeg
from shipdet.utils.files import write_atomically

FRAME_COUNT = 6


class FrameSampler:
    """Selects up to `FRAME_COUNT` evenly spaced frames from a stream of unknown length, in constant memory."""

    def __init__(self) -> None:
        self.searched_count = 0
        self._stride = 1
        self._frames: list[tuple[float, bytes]] = []

    def add_frame(self, time_s: float, image: Array) -> None:
        if self.searched_count % self._stride == 0:
            self._frames.append((time_s, encode_jpeg(image)))
        self.searched_count += 1
        if len(self._frames) > 4 * FRAME_COUNT:
            del self._frames[1::2]
            self._stride *= 2

    def select_frames(self) -> list[tuple[float, bytes]]:
        """Return the time in seconds and the JPEG of each selected frame."""
        if len(self._frames) <= FRAME_COUNT:
            return self._frames
        step = (len(self._frames) - 1) / (FRAME_COUNT - 1)
        return [self._frames[round(index * step)] for index in range(FRAME_COUNT)]

    def write_frames(self, directory: Path) -> None:
        with write_atomically(directory) as temporary_directory:
            temporary_directory.mkdir()
            for index, (_, jpeg) in enumerate(self.select_frames()):
                (temporary_directory / f"{index}.jpg").write_bytes(jpeg)
