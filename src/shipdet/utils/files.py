"""Atomic writes and digests."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from shipdet.errors import OutputExistsError

TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{12}(\.\w+)?")  # as `write_atomically` generates it
FINGERPRINT_BLOCK_COUNT = 16
FINGERPRINT_BLOCK_BYTES = 2**16


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        _remove_path(temporary_path)


def remove_temporary_files(directory: Path) -> None:
    """Delete what `write_atomically` left in `directory` when it was killed. The caller must be the only writer."""
    for path in directory.iterdir():
        if TEMPORARY_NAME.fullmatch(path.name):
            _remove_path(path)


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def format_timestamp(time: datetime | None = None) -> str:
    """Format `time`, by default the current time, for use as a file or directory name."""
    return (time or datetime.now()).strftime("%Y%m%d-%H%M%S-%f")


def check_paths_absent(*paths: Path) -> None:
    """Raise OutputExistsError if any of `paths` exists."""
    for path in paths:
        if path.exists():
            raise OutputExistsError(path)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically, as JSON."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def escape_spreadsheet_formula(text: str) -> str:
    """Escape a CSV cell so that a spreadsheet displays `text` instead of evaluating it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def compute_json_digest(value: Any) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of a JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def compute_file_fingerprint(path: Path) -> str:
    """Return a digest of the size and of evenly spaced blocks of a file that is too large to read whole."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    last_offset = max(size - FINGERPRINT_BLOCK_BYTES, 0)
    with path.open("rb") as file:
        for index in range(FINGERPRINT_BLOCK_COUNT):
            file.seek(last_offset * index // (FINGERPRINT_BLOCK_COUNT - 1))
            digest.update(file.read(FINGERPRINT_BLOCK_BYTES))
    return digest.hexdigest()[:16]


def compute_source_digest(directory: Path) -> str:
    """Return a digest of the relative paths and contents of all Python files under `directory`."""
    return compute_json_digest(
        {path.relative_to(directory).as_posix(): compute_file_digest(path) for path in directory.rglob("*.py")}
    )
