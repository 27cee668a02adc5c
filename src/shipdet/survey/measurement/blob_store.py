"""Append-only storage of byte strings with bounded memory use."""

import os
import tempfile
from contextlib import suppress
from typing import IO

MAX_MEMORY_BYTES = 2**23  # per store; later blobs go to a temporary file


class BlobStore:
    """Blobs that do not fit on the disk stay in memory, so that a full disk does not lose a survey's vessels."""

    def __init__(self) -> None:
        self._entries: list[bytes | tuple[int, int]] = []  # a blob, or its byte offset and size in the file
        self.total_bytes = 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, blob: bytes) -> int:
        """Store `blob`, and return its index."""
        self._entries.append(blob)
        self.total_bytes += len(blob)
        if self.total_bytes > MAX_MEMORY_BYTES:
            with suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                offset = self._file.seek(0, os.SEEK_END)
                if self._file.write(blob) == len(blob):
                    self._entries[-1] = offset, len(blob)
        return len(self._entries) - 1

    def read(self, index: int) -> bytes:
        entry = self._entries[index]
        if isinstance(entry, bytes):
            return entry
        if self._file is None:
            raise ValueError(f"Cannot read blob {index}: the store is closed")
        self._file.seek(entry[0])
        return self._file.read(entry[1])

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
