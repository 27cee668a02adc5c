"""The output directory of `shipdet detect`, which is locked while in use and resumes after an interruption."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from shipdet.errors import InputError
from shipdet.inference.results import BOX_COLUMNS, DetectionResult
from shipdet.io.csv_tables import open_csv_writer, write_csv_rows
from shipdet.utils.files import check_paths_absent
from shipdet.utils.serialization import validate_record

logger = logging.getLogger(__name__)

BOXES_FILE_NAME = "boxes.csv"
ERRORS_FILE_NAME = "errors.csv"
ANNOTATED_DIRECTORY_NAME = "pictures"
LABEL_DIRECTORY_NAME = "labels"
STAGING_DIRECTORY_NAME = ".incomplete"
LOCK_FILE_NAME = ".detect.lock"
JOURNAL_FILE_NAME = "journal.jsonl"
COLUMNS = ("file", "frame", "time_s", *BOX_COLUMNS)


@dataclass
class FileOutcome:
    """The outcome for one source file."""

    name: str
    box_count: int = 0
    error: str | None = None  # why the file was not read completely
    is_prelabeled: bool | None = None  # False if it has labels already, and None if pre-labeling does not apply
    table_bytes: int = 0  # the size of the table after this file's rows


class ResultWriter:
    """Writes results to the staging `directory`, with a journal of the finished source files.

    Attributes:
        outcomes: The finished files in order, including those of an interrupted command.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.table_path = directory / BOXES_FILE_NAME
        self.journal_path = directory / JOURNAL_FILE_NAME
        with self.journal_path.open("a+b") as journal:
            journal.seek(0)
            complete_lines, separator, _ = journal.read().rpartition(b"\n")
            journal.truncate(len(complete_lines + separator))
        self.outcomes = [validate_record(FileOutcome, json.loads(line)) for line in complete_lines.splitlines()]
        if self.outcomes:
            with self.table_path.open("r+b") as table:
                table.truncate(self.outcomes[-1].table_bytes)
        else:
            with open_csv_writer(self.table_path, COLUMNS):
                pass

    def add_rows(
        self, outcome: FileOutcome, result: DetectionResult, frame_index: int | None = None, time_s: float | None = None
    ) -> None:
        """Append one table row per box, and count them in `outcome`. A still image has no `frame_index` or `time_s`."""
        source_cells = [outcome.name, frame_index, None if time_s is None else round(time_s, 4)]
        with self.table_path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as table:
            write_csv_rows(table, ([*source_cells, *record.values()] for record in result.to_records()))
        outcome.box_count += len(result.boxes)

    def finish_file(self, outcome: FileOutcome) -> None:
        """Record that all results of a source file are written."""
        outcome.table_bytes = self.table_path.stat().st_size
        with self.journal_path.open("a", encoding="ascii") as journal:
            journal.write(json.dumps(asdict(outcome)) + "\n")
        self.outcomes.append(outcome)


@contextmanager
def open_result_writer(
    output_directory: Path, directory_names: Sequence[str], job_digest: str
) -> Iterator[ResultWriter]:
    """Yield a writer whose outputs appear in `output_directory` when the block succeeds. The table appears last.

    Args:
        output_directory: The destination.
        directory_names: The subdirectories that the block writes in `ResultWriter.directory`.
        job_digest: Identifies the inputs and settings. An interrupted job with the same digest is resumed.

    Raises:
        InputError: If one of the outputs exists, or another command is writing to `output_directory`.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    staging_root = output_directory / STAGING_DIRECTORY_NAME
    staging_directory = staging_root / job_digest
    optional_names = [*directory_names, ERRORS_FILE_NAME]
    with _lock_directory(output_directory):
        check_paths_absent(output_directory / BOXES_FILE_NAME)
        if not (staging_directory / BOXES_FILE_NAME).exists():
            check_paths_absent(*(output_directory / name for name in optional_names))
            shutil.rmtree(staging_root, ignore_errors=True)
            for name in (".", *directory_names):
                (staging_directory / name).mkdir(parents=True, exist_ok=True)
        for temporary_path in staging_directory.rglob(".*"):  # of writes that were killed
            temporary_path.unlink()
        writer = ResultWriter(staging_directory)
        if writer.outcomes:
            logger.info("Resuming after %d finished files.", len(writer.outcomes))
        yield writer
        if errors := [(outcome.name, outcome.error) for outcome in writer.outcomes if outcome.error]:
            with open_csv_writer(staging_directory / ERRORS_FILE_NAME, ("file", "error")) as write_rows:
                write_rows(errors)
        for name in (*optional_names, BOXES_FILE_NAME):
            if (staging_directory / name).exists():  # an interrupted command may have moved it
                (staging_directory / name).replace(output_directory / name)
        shutil.rmtree(staging_root)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    try:
        lock = FileLock(directory / LOCK_FILE_NAME).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another command is writing to {directory}.", hint="Choose another --out.") from error
    with lock:
        yield


def is_previous_output(path: Path) -> bool:
    """Return whether `path` is in the annotated-image or label directory of a previous `shipdet detect` run."""
    return any(
        directory.name in (ANNOTATED_DIRECTORY_NAME, LABEL_DIRECTORY_NAME)
        and (directory.with_name(BOXES_FILE_NAME).is_file() or directory.with_name(STAGING_DIRECTORY_NAME).is_dir())
        for directory in path.parents
    )
