"""An open survey: its register in memory, kept consistent with the files in its directory."""

import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from shipdet.errors import InputError, wrap_write_errors
from shipdet.register import storage
from shipdet.register.corrections import Correction, CorrectionAction, derive_records, join_transaction, replay_history
from shipdet.register.records import SurveyMetadata, VesselRecord
from shipdet.register.storage import Register
from shipdet.review.edits import EditRequest, build_corrections
from shipdet.survey.outputs.derived_files import write_derived_files
from shipdet.utils.files import compute_json_digest

logger = logging.getLogger(__name__)

FLUSH_DELAY_S = 5.0  # after the last edit, until vessels.csv and the other outputs are rewritten
WATCHED_FILE_NAMES = (storage.METADATA_FILE_NAME, storage.CORRECTIONS_FILE_NAME, storage.VESSELS_FILE_NAME)
SPREADSHEET_REVIEWER_SUFFIX = f" ({storage.VESSELS_FILE_NAME})"


class RevisionConflictError(Exception):
    """The register changed after the revision that an edit is based on."""


class Snapshot(NamedTuple):
    """An immutable state of a register. `records` includes the rejected vessels."""

    metadata: SurveyMetadata
    log: list[Correction]
    records: dict[int, VesselRecord]
    attribute_headings: Collection[str]

    @property
    def revision(self) -> str:
        """An identifier that changes with each log entry, and if the survey is repeated."""
        return compute_json_digest([len(self.log), len(self.metadata.vessels), self.metadata.seconds])

    @property
    def listed_records(self) -> list[VesselRecord]:
        """The vessels that are not rejected, in order of id."""
        return [record for _, record in sorted(self.records.items()) if not record.is_rejected]

    def to_register(self) -> Register:
        """Return the same state as a `Register`, whose records need not be derived again."""
        register = Register(self.metadata, self.log, (), list(self.attribute_headings))
        vars(register)["records"] = self.listed_records  # the cached property
        return register


class ReviewSession:
    """Applies edits to the survey in `directory`. All methods are thread-safe.

    An edit is appended to the correction log before it returns. The other files are rewritten by `flush_outputs`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock = threading.RLock()
        self._flush_lock = threading.Lock()
        self._is_directory_locked = False
        self._flush_timer: threading.Timer | None = None
        self._file_states: list[tuple[int, int] | None] = []
        self._reload_register()

    def read_snapshot(self) -> Snapshot:
        """Return the current state, after logging any edits that were made in `vessels.csv`."""
        with self._lock:
            if self._read_file_states() != self._file_states:
                self._reload_register()
            return self._snapshot

    def apply_edit(self, request: EditRequest) -> tuple[Snapshot, set[int]]:
        """Log `request`. Return the new state, and the ids of the vessels that changed or no longer exist.

        Raises:
            RevisionConflictError: `request.revision` is not the current revision.
            InputError: The request is invalid, or the log cannot be written.
        """
        with self.lock_snapshot() as snapshot:
            if request.revision != snapshot.revision:
                raise RevisionConflictError
            entries, vessel_ids = _build_log_entries(request, snapshot)
            if not entries:
                return snapshot, set()
            storage.log_corrections(self.directory, len(snapshot.log), entries)
            self._file_states[1] = self._read_file_states()[1]  # only the log: the table may have been saved meanwhile
            log = [*snapshot.log, *entries]
            # A record's `suspected_duplicate_of` depends on whether that vessel is rejected.
            vessel_ids |= {
                vessel.id for vessel in snapshot.metadata.vessels if vessel.suspected_duplicate_of in vessel_ids
            }
            vessel_ids |= {entry.vessel_id for entry in log if entry.values.get("suspected_duplicate_of") in vessel_ids}
            records = {key: record for key, record in snapshot.records.items() if key not in vessel_ids}
            for record in derive_records(snapshot.metadata, log, include_rejected=True, vessel_ids=vessel_ids):
                records[record.id] = record
            self._snapshot = snapshot._replace(log=log, records=records)
            self.schedule_flush()
            return self._snapshot, vessel_ids

    def schedule_flush(self) -> None:
        """Call `flush_outputs` after `FLUSH_DELAY_S`, in place of any earlier scheduled call."""
        with self._lock:
            if self._flush_timer:
                self._flush_timer.cancel()
            self._flush_timer = threading.Timer(FLUSH_DELAY_S, self.flush_outputs)
            self._flush_timer.daemon = True
            self._flush_timer.start()

    def flush_outputs(self) -> None:
        """Rewrite `vessels.csv` and the derived files, except the video, if they are behind the log."""
        with self._flush_lock, ExitStack() as stack:
            if not self._flush_timer:
                return
            try:
                stack.enter_context(self._lock_directory())
                with self.lock_snapshot() as snapshot:
                    timer = self._flush_timer
                    register = snapshot.to_register()
                    storage.save_register(self.directory, register)
                    self._file_states = self._read_file_states()
                write_derived_files(self.directory, register, video=False)  # slow, so edits do not wait for it
            except InputError as error:
                logger.warning("The edits are logged, but the survey's other files are not updated. %s", error)
                return
            with self._lock:
                timer.cancel()
                if self._flush_timer is timer:  # no edit was made meanwhile
                    self._flush_timer = None

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Hold the directory's lock. An edit shares it with a running `flush_outputs`."""
        stack = ExitStack()
        with self._lock:
            if not self._is_directory_locked:
                stack.enter_context(storage.lock_survey_directory(self.directory))
                stack.callback(setattr, self, "_is_directory_locked", False)
                self._is_directory_locked = True
        try:
            with wrap_write_errors(self.directory):
                yield
        finally:
            with self._lock:
                stack.close()

    @contextmanager
    def lock_snapshot(self) -> Iterator[Snapshot]:
        """Yield the current state, holding the exclusive right to write to the survey's directory."""
        with self._lock:
            snapshot = self.read_snapshot()
            with self._lock_directory():
                if self._read_file_states() != self._file_states:
                    raise InputError(f"Another program is writing to {self.directory}.", hint="Try again.")
                yield snapshot

    def _read_file_states(self) -> list[tuple[int, int] | None]:
        paths = (self.directory / name for name in WATCHED_FILE_NAMES)
        return [(path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None for path in paths]

    def _reload_register(self) -> None:
        reviewer = storage.get_login_name() + SPREADSHEET_REVIEWER_SUFFIX
        file_states = self._read_file_states()
        register = storage.read_register(self.directory, reviewer)
        if register.pending_corrections:
            with self._lock_directory():
                register = storage.read_register(self.directory, reviewer)
                storage.save_register(self.directory, register)
                file_states = self._read_file_states()
        log = [*register.logged_corrections, *register.pending_corrections]
        records = {record.id: record for record in derive_records(register.metadata, log, include_rejected=True)}
        self._snapshot = Snapshot(register.metadata, log, records, register.attribute_headings)
        self._file_states = file_states
        if register.pending_corrections or register.is_table_outdated:
            self.schedule_flush()


def _build_log_entries(request: EditRequest, snapshot: Snapshot) -> tuple[list[Correction], set[int]]:
    """Return the entries that `request` appends to the log, and the ids of the vessels that they affect."""
    if request.action in ("undo", "redo"):
        history = replay_history(snapshot.log)
        if not (transactions := history.applied if request.action == "undo" else history.undone):
            return [], set()
        action = CorrectionAction(request.action)
        entry = Correction(action=action, vessel_id=transactions[-1][0].vessel_id, reviewer=request.reviewer)
        return [entry], {correction.vessel_id for correction in transactions[-1]}
    unused_id = max([0, *snapshot.records, *(entry.vessel_id for entry in snapshot.log)]) + 1
    try:
        entries = build_corrections(request, snapshot.records, snapshot.metadata, unused_id)
    except ValueError as error:
        raise InputError(f"The edit was not saved: {str(error).removeprefix('Value error, ')}.") from error
    return join_transaction(entries), {entry.vessel_id for entry in entries}
