"""Entry point of a job's process. Its arguments are run directories, and one line on stdin is its request, as JSON.

Without a request, it trains each run with the stored config.
"""

import os
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from omegaconf import DictConfig, OmegaConf
from pydantic import TypeAdapter

from shipdet.runs.directory import Run
from shipdet.utils.logging import exit_on_input_error
from shipdet.utils.process import suspend_garbage_collection


@dataclass(frozen=True)
class WorkerRequest:
    """The launcher's instructions."""

    configs: list[str] = field(default_factory=list)  # for each run, the command's resolved config as YAML
    label: str = ""  # the job's position in its sweep, such as "job 2 of 9"
    defer_fps: bool = False  # other jobs are running, so timing would be wrong
    measure_fps: bool = False  # add the deferred `fps` to finished runs, instead of training


def read_request() -> WorkerRequest:
    """Read the request. From then on, this process exits as soon as the launcher's end of the pipe closes."""
    # On Windows, a blocking read of the standard input handle would also block the loading of libraries.
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb", buffering=0)
    with Path(os.devnull).open("rb") as null_file:
        os.dup2(null_file.fileno(), sys.stdin.fileno())
    if not (line := pipe.readline()):
        return WorkerRequest()
    threading.Thread(target=_exit_at_end_of_file, args=[pipe], daemon=True).start()
    return TypeAdapter(WorkerRequest).validate_json(line)


def _exit_at_end_of_file(pipe: BinaryIO) -> None:
    pipe.read()
    os._exit(1)  # every file is written atomically, so no cleanup is needed


def main() -> None:
    request = read_request()
    with suspend_garbage_collection():
        from shipdet.training import job
        from shipdet.training.builders import configure_lightning_logging

    configure_lightning_logging()
    for index, directory in enumerate(sys.argv[1:]):
        run = Run(Path(directory))
        config = DictConfig(OmegaConf.create(request.configs[index])) if request.configs else run.config
        if request.measure_fps:
            job.add_deferred_fps(run, config)
        else:
            job.run_job_attempt(run, config, request.label, request.defer_fps)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
