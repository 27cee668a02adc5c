"""Exceptions that are reported to the user as a message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path


class InputError(Exception):
    """An invalid file or setting that the user can correct.

    Attributes:
        cause: Names the file or setting, and what is wrong with it.
        hint: How to correct it. The exception's message is `cause` followed by `hint`.
    """

    def __init__(self, cause: str, *, hint: str = "") -> None:
        super().__init__(f"{cause} {hint}".rstrip())
        self.cause = cause
        self.hint = hint


class MissingDataError(InputError):
    """The specified path contains no labeled data."""


class OutputExistsError(InputError):
    """An output would overwrite `path`."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is there already.", hint="Choose another --out, or remove it.")


class AmbiguousFormatError(InputError):
    """A dataset directory is ambiguous: it can be read in each of `formats`."""

    def __init__(self, message: str, formats: list[str]) -> None:
        super().__init__(message)
        self.formats = formats


@contextmanager
def wrap_read_errors(path: Path | str, *extra_error_types: type[Exception]) -> Iterator[None]:
    """Convert a failure to read or parse `path`, or one of `extra_error_types`, to an InputError that names `path`."""
    error_types: tuple[type[Exception], ...] = (OSError, ValueError, *extra_error_types)
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    except JSONDecodeError as error:
        raise InputError(f"{path}: not valid JSON. {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
    except MemoryError as error:
        raise InputError(f"{path}: too large for the memory that is free") from error
    except error_types as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise InputError(f"{path}: {cause}") from error


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError, such as a full disk or a read-only directory, to an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}") from error


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raise ValueError if the file at `path` exceeds `max_bytes`. Call it inside `wrap_read_errors`."""
    if path.stat().st_size > max_bytes:
        raise ValueError(f"larger than the limit of {max_bytes / 2**20:g} MiB for such a file")


def check_format_version(version: int, max_supported_version: int) -> None:
    """Raise ValueError if a file's format `version` is unsupported. Call it inside `wrap_read_errors`."""
    if version > max_supported_version:
        raise ValueError("written by a newer shipdet. Upgrade to open it.")
