"""The survey directory: its file names, its lock, and reading and writing its register."""

import getpass
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from filelock import FileLock, Timeout

from shipdet.errors import InputError, check_file_size, wrap_read_errors, wrap_write_errors
from shipdet.register.corrections import (
    Correction,
    append_corrections,
    derive_records,
    join_transaction,
    list_applied_corrections,
    read_corrections,
)
from shipdet.register.migrations import recover_measurements
from shipdet.register.records import SurveyMetadata, VesselRecord
from shipdet.register.vessel_table import (
    describe_conflict,
    find_corrections,
    parse_attributes,
    parse_table_revision,
    read_vessel_rows,
    write_vessel_table,
)
from shipdet.utils.files import remove_temporary_files, write_json, write_text
from shipdet.utils.serialization import read_record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
MAX_METADATA_BYTES = 2**28
METADATA_FILE_NAME = "survey.json"
CORRECTIONS_FILE_NAME = "corrections.jsonl"
VESSELS_FILE_NAME = "vessels.csv"
TRACKS_FILE_NAME = "tracks.csv"
VIDEO_FILE_NAME = "annotated.mp4"
GEOJSON_FILE_NAME = "vessels.geojson"
REPORT_FILE_NAME = "report.html"
THUMBNAIL_DIRECTORY_NAME = "vessel-pictures"
SEARCHED_FRAMES_DIRECTORY_NAME = "searched-frames"
LOCK_FILE_NAME = ".shipdet.lock"
CHECKPOINT_FILE_NAME = ".vessels.checkpoint"


@dataclass(frozen=True)
class TableCheckpoint:
    """Marks a `vessels.csv` that is behind the correction log. It is stored only until the table is rewritten.

    Attributes:
        correction_count: The table's revision, for a table whose revision column was removed.
    """

    correction_count: int


@dataclass(frozen=True)
class Register:
    """A survey's measurements and corrections.

    Attributes:
        logged_corrections: Those in the correction log.
        pending_corrections: Those that `save_register` will append to it.
        attribute_headings: The columns that a reviewer added to `vessels.csv`, in their order.
        is_table_outdated: Whether `vessels.csv` lacks some of `logged_corrections`.
    """

    metadata: SurveyMetadata
    logged_corrections: Sequence[Correction] = ()
    pending_corrections: Sequence[Correction] = ()
    attribute_headings: Sequence[str] = ()
    is_table_outdated: bool = False

    @property
    def corrections(self) -> list[Correction]:
        """The corrections that are in effect, in order."""
        return list_applied_corrections([*self.logged_corrections, *self.pending_corrections])

    @cached_property
    def records(self) -> list[VesselRecord]:
        """The vessels that are not rejected, in order of id."""
        return derive_records(self.metadata, self.corrections)


@contextmanager
def lock_survey_directory(directory: Path) -> Iterator[None]:
    """Hold the exclusive right to write to `directory`, and delete the temporary files of a killed command.

    Raises:
        InputError: Another process holds the lock.
    """
    lock = FileLock(directory / LOCK_FILE_NAME, timeout=0)
    with wrap_write_errors(directory):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another shipdet command is writing to {directory}.", hint="Wait until it ends."
            ) from None
    try:
        remove_temporary_files(directory)
        yield
    finally:
        lock.release()


def read_metadata(directory: Path) -> SurveyMetadata:
    """Read the `survey.json` in `directory`, upgrading an earlier format in memory."""
    path = directory / METADATA_FILE_NAME
    # Some version 2 files also predate stored measurements, so the migration applies to both versions.
    migrations = {FORMAT_VERSION: partial(recover_measurements, directory / VESSELS_FILE_NAME)}
    with wrap_read_errors(path, LookupError, TypeError, AttributeError):
        check_file_size(path, MAX_METADATA_BYTES)
        return read_record(path, SurveyMetadata, FORMAT_VERSION, migrations)


def read_register(directory: Path, reviewer: str | None = None) -> Register:
    """Read the survey in `directory` without changing any file.

    Edits in `vessels.csv` become pending corrections by `reviewer`, by default the user's login name.
    """
    metadata = read_metadata(directory)
    logged = read_corrections(directory / CORRECTIONS_FILE_NAME)
    if not (directory / VESSELS_FILE_NAME).exists():
        return Register(metadata, logged)
    rows = read_vessel_rows(directory / VESSELS_FILE_NAME)
    attribute_headings = list(parse_attributes(rows[0])) if rows else []
    if (revision := parse_table_revision(rows, len(logged))) is None:
        checkpoint = _read_checkpoint(directory)
        revision = checkpoint.correction_count if checkpoint else len(logged)
    pending = find_corrections(rows, metadata, logged, revision, reviewer or get_login_name())
    return Register(metadata, logged, join_transaction(pending), attribute_headings, revision < len(logged))


def _read_checkpoint(directory: Path) -> TableCheckpoint | None:
    path = directory / CHECKPOINT_FILE_NAME
    return read_record(path, TableCheckpoint, FORMAT_VERSION) if path.exists() else None


def log_corrections(directory: Path, logged_count: int, corrections: Sequence[Correction]) -> None:
    """Append `corrections` to a log of `logged_count` entries, and leave `vessels.csv` to a later `save_register`.

    The caller holds the lock. The table's pending corrections are logged before any others.
    """
    if (directory / VESSELS_FILE_NAME).exists() and not (directory / CHECKPOINT_FILE_NAME).exists():
        checkpoint = TableCheckpoint(logged_count)
        write_json(directory / CHECKPOINT_FILE_NAME, {"format_version": FORMAT_VERSION, **vars(checkpoint)})
    append_corrections(directory / CORRECTIONS_FILE_NAME, corrections)


def get_login_name() -> str:
    """Return the name of the default reviewer."""
    try:
        return getpass.getuser()
    except OSError:  # a container's user may have no name
        return "unknown"


def save_register(directory: Path, register: Register) -> None:
    """Write the measurements, the pending corrections and `vessels.csv`. The caller holds the lock.

    The table is replaced last, so its edits are never lost if this is interrupted.
    """
    fields = {"format_version": FORMAT_VERSION, **vars(register.metadata)}
    write_text(directory / METADATA_FILE_NAME, json.dumps(fields, default=vars))
    if register.pending_corrections:
        log_corrections(directory, len(register.logged_corrections), register.pending_corrections)
    for correction in register.pending_corrections:
        if correction.conflicting_reviewer:
            logger.warning("%s", describe_conflict(correction))
    revision = len(register.logged_corrections) + len(register.pending_corrections)
    table_path = directory / VESSELS_FILE_NAME
    try:
        write_vessel_table(table_path, register.records, register.attribute_headings, revision)
        (directory / CHECKPOINT_FILE_NAME).unlink(missing_ok=True)
    except PermissionError:  # on Windows, a spreadsheet application locks the file that it has open
        logger.warning(
            "%s is in use, so its derived columns are not updated. Close it and repeat the command.", table_path
        )
