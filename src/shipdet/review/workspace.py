"""The surveys that one server may open. Requests name them by key, and never by path."""

import threading
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.register import storage
from shipdet.register.findings import Finding, derive_findings
from shipdet.register.references import REFERENCES_FILE_NAME, References, read_references
from shipdet.review.embeddings import read_embeddings
from shipdet.review.jobs import SurveyJob, check_file_name
from shipdet.review.mosaic import Mosaic
from shipdet.review.session import ReviewSession, Snapshot
from shipdet.survey.matching.reference_import import import_references
from shipdet.utils.files import compute_json_digest


def compute_survey_key(directory: Path) -> str:
    """Return the identifier of the survey in `directory` in the page's addresses."""
    return compute_json_digest(str(directory.resolve()))


class OpenSurvey:
    """A survey's editing session, imagery and reference lists."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.session = ReviewSession(directory)
        self.mosaic = Mosaic(directory, self.session.read_snapshot().metadata)
        self._references: tuple[int | None, References] | None = None
        threading.Thread(target=self.mosaic.extract_keyframes, daemon=True).start()

    @cached_property
    def embeddings(self) -> dict[int, Array]:
        """The appearance embeddings of the measured vessels, by id."""
        return read_embeddings(self.directory, self.mosaic.metadata.vessels)

    def read_references(self) -> References:
        """Return the stored reference lists, which `shipdet match` may have replaced since the last call."""
        path = self.directory / REFERENCES_FILE_NAME
        modified_ns = path.stat().st_mtime_ns if path.exists() else None
        if not self._references or self._references[0] != modified_ns:
            self._references = (modified_ns, read_references(self.directory))
        return self._references[1]

    def derive_findings(self, snapshot: Snapshot) -> list[Finding]:
        """Return the findings of `snapshot` against the stored reference lists."""
        return derive_findings(snapshot.to_register(), self.read_references())

    def import_references(self, paths: Mapping[str, Path], utc_offset_h: float | None) -> None:
        """Store the lists in `paths`, whose keys are among `licenses`, `ais` and `previous`."""
        with self.session.lock_snapshot() as snapshot:
            import_references(
                self.directory,
                snapshot.to_register(),
                licenses=paths.get("licenses"),
                ais=paths.get("ais"),
                previous=paths.get("previous"),
                utc_offset_h=utc_offset_h,
            )
        self.session.schedule_flush()


class Workspace:
    """The surveys in `library_directory`, where new ones are created, and the one in `survey_directory`."""

    def __init__(self, library_directory: Path, survey_directory: Path | None = None) -> None:
        self.library_directory = library_directory.resolve()
        self.jobs: dict[str, SurveyJob] = {}
        self._survey_directory = survey_directory.resolve() if survey_directory else None
        self._open_surveys: dict[str, OpenSurvey] = {}
        self._lock = threading.Lock()

    def find_directories(self) -> dict[str, Path]:
        """Return the directory of each survey, by key. A link out of the library is not followed."""
        patterns = (f"{'*/' * depth}{storage.METADATA_FILE_NAME}" for depth in (1, 2))
        directories = [path.parent.resolve() for pattern in patterns for path in self.library_directory.glob(pattern)]
        directories = [directory for directory in directories if directory.is_relative_to(self.library_directory)]
        if self._survey_directory:
            directories.append(self._survey_directory)
        busy_directories = {job.directory for job in list(self.jobs.values()) if job.status == "running"}
        return {compute_survey_key(path): path for path in directories if not busy_directories & {path, path.parent}}

    def summarize_surveys(self) -> list[dict[str, Any]]:
        """Return a row for each survey, the latest flight first. One that cannot be read has an `error`."""
        summaries = [{"key": key, **_summarize_survey(path)} for key, path in self.find_directories().items()]
        return sorted(summaries, key=lambda summary: summary["date"], reverse=True)

    def open_survey(self, key: str) -> OpenSurvey | None:
        """Return the survey with `key`, or None if there is none."""
        with self._lock:
            if key not in self._open_surveys and (directory := self.find_directories().get(key)):
                self._open_surveys[key] = OpenSurvey(directory)
            return self._open_surveys.get(key)

    def create_job(self, name: str) -> str:
        """Create the directory of a new survey, and return its key."""
        check_file_name(name)
        job = SurveyJob(self.library_directory / name)
        key = compute_survey_key(job.directory)
        self.jobs[key] = job
        self._open_surveys.pop(key, None)  # of a deleted survey of that name
        return key

    def close(self) -> None:
        """Stop the jobs, and bring the files of the open surveys up to date."""
        for job in self.jobs.values():
            job.cancel_survey()
        for survey in self._open_surveys.values():
            survey.session.flush_outputs()


def _summarize_survey(directory: Path) -> dict[str, Any]:
    modified = datetime.fromtimestamp(directory.stat().st_mtime)
    summary = {"name": directory.name, "date": modified.isoformat()}
    try:
        register = storage.read_register(directory)
    except InputError as error:
        return summary | {"error": str(error)}
    start_times = (recording.start_time for recording in register.metadata.recordings)
    return summary | {
        "date": next(filter(None, start_times), summary["date"]),
        "vessel_count": len(register.records),
        "confirmed_count": sum(record.is_confirmed for record in register.records),
        "is_partial": bool(register.metadata.problems),
    }
