"""Surveys that are started from the page: their uploaded files, and the `shipdet survey` process."""

import contextlib
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Literal

import numpy as np

from shipdet.errors import InputError, wrap_write_errors
from shipdet.io.discovery import VIDEO_SUFFIXES
from shipdet.io.images import IMAGE_SUFFIXES
from shipdet.io.video import Video
from shipdet.register.storage import METADATA_FILE_NAME
from shipdet.survey.outputs.tracks_csv import SPOOL_FILE_NAME
from shipdet.survey.sources.source_frames import SOURCE_DIRECTORY_NAME

SOURCE_SUFFIXES = {*VIDEO_SUFFIXES, *IMAGE_SUFFIXES, ".srt"}
OPTION_BY_SUFFIX = {".onnx": "--model", ".json": "--camera"}
RESERVED_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)
MAX_NAME_BYTES = 200
MAX_ERROR_LENGTH = 1000


def check_file_name(name: str) -> None:
    """Raise InputError unless `name` is a single, visible path component on every operating system."""
    if RESERVED_NAME.search(name) or len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        raise InputError(f"'{name[:80]}' cannot be used as a name.", hint="Use letters, digits, spaces and hyphens.")


class SurveyJob:
    """A survey in the new directory `directory`, which also receives a copy of the source files."""

    def __init__(self, directory: Path) -> None:
        if directory.exists():
            raise InputError(f"A survey named '{directory.name}' exists already.", hint="Choose another name.")
        with wrap_write_errors(directory):
            (directory / SOURCE_DIRECTORY_NAME).mkdir(parents=True)
        self.directory = directory
        self.status: Literal["copying", "running", "finished", "failed", "canceled"] = "copying"
        self.error = ""
        self._process: subprocess.Popen[str] | None = None
        self._is_canceled = False
        self._option_paths: dict[str, Path] = {}
        self._frame_count = 0
        self._frame_index = 0
        self._spool_offset = 0

    def write_chunk(self, name: str, offset: int, content: IO[bytes]) -> None:
        """Append `content` to the file `name`, whose size must be `offset` bytes."""
        check_file_name(name)
        suffix = Path(name).suffix.lower()
        if self.status != "copying" or suffix not in {*SOURCE_SUFFIXES, *OPTION_BY_SUFFIX}:
            raise InputError(f"{name} cannot be added to this survey.")
        path = self.directory / SOURCE_DIRECTORY_NAME / name
        if option := OPTION_BY_SUFFIX.get(suffix):
            check_file_name(Path(name).stem)
            path = self._option_paths[option] = self.directory / f"{option.lstrip('-')}-{name}"
        with wrap_write_errors(path), path.open("ab") as file:
            if file.tell() != offset:
                raise InputError(f"Two of the files are named {name}.", hint="Survey them separately.")
            shutil.copyfileobj(content, file)

    def start_survey(self, options: dict[str, float]) -> None:
        """Start the survey of the uploaded files, with the values of the command-line `options`."""
        if self.status != "copying":
            raise InputError("This survey has been started already.")
        source = self.directory / SOURCE_DIRECTORY_NAME
        paths = list(source.iterdir())
        if len(paths) == 1:  # an orthomosaic must be named itself
            source = paths[0]
        for path in paths:
            with contextlib.suppress(InputError):  # the survey reports an unreadable video
                self._frame_count += (Video(path).frame_count or 0) if path.suffix.lower() in VIDEO_SUFFIXES else 0
        self._frame_count = self._frame_count or sum(path.suffix.lower() in IMAGE_SUFFIXES for path in paths)
        arguments = [f"{option}={value}" for option, value in (options | self._option_paths).items()]
        command = [sys.executable, "-P", "-X", "utf8", "-m", "shipdet.cli", "survey", str(source), "--no-video"]
        self._process = subprocess.Popen(
            [*command, f"--out={self.directory}", *arguments],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl+C reaches only the server, which then cancels the job once
        )
        self.status = "running"
        threading.Thread(target=self._wait_for_exit, args=(self._process,)).start()

    def cancel_survey(self) -> None:
        """Stop the job. A running survey saves the vessels that it has found."""
        self._is_canceled = True
        if self._process:
            self._process.terminate()
        elif self.status == "copying":
            self.status = "canceled"
            shutil.rmtree(self.directory, ignore_errors=True)

    def _wait_for_exit(self, process: subprocess.Popen[str]) -> None:
        _, error_output = process.communicate()
        if any(self.directory.rglob(METADATA_FILE_NAME)):  # a card's flights each have a subdirectory
            self.status = "finished"
            return
        shutil.rmtree(self.directory, ignore_errors=True)  # it holds only the uploaded copies
        self.error = error_output.strip()[-MAX_ERROR_LENGTH:].removeprefix("Error: ")
        self.status = "canceled" if self._is_canceled else "failed"

    def read_progress(self) -> float | None:
        """Return the fraction of the frames that is processed, or None if it is unknown."""
        spool_path = self.directory / SPOOL_FILE_NAME  # absent for an orthomosaic, and for a card of several flights
        with contextlib.suppress(OSError, EOFError, ValueError), spool_path.open("rb") as file:
            file.seek(self._spool_offset)
            while True:  # until the end of the file, or a frame that is partly written
                self._frame_index = int(np.load(file)[0])
                np.load(file)
                self._spool_offset = file.tell()
        return min(self._frame_index / self._frame_count, 1) if self._frame_index and self._frame_count else None
