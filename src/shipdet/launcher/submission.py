"""Submission of one command's jobs through any Hydra launcher and sweeper."""

import contextlib
import importlib.util
import json
import logging
import shutil
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsFloat

from hydra.conf import HydraConf
from hydra.types import RunMode
from omegaconf import DictConfig

from shipdet.errors import InputError
from shipdet.launcher.config_validation import check_overrides_used
from shipdet.launcher.job_queue import Job, JobQueue, run_single_job
from shipdet.launcher.preparation import prepare_run, resolve_config
from shipdet.runs.directory import Run
from shipdet.utils.files import write_json
from shipdet.utils.logging import exit_on_input_error

logger = logging.getLogger(__name__)

# For each override that needs a Hydra plugin: the plugin's package. Its extra is named as the override's value.
HYDRA_PLUGINS = {
    "hydra/launcher=slurm": "hydra_submitit_launcher",
    "hydra/launcher=ray": "hydra_ray_launcher",
    "hydra/sweeper=optuna": "hydra_optuna_sweeper",
}


def check_plugins_installed(arguments: list[str]) -> None:
    """Raise `InputError` if `arguments` select a Hydra launcher or sweeper whose plugin is not installed."""
    for override, plugin in HYDRA_PLUGINS.items():
        if override in arguments and not (
            importlib.util.find_spec("hydra_plugins") and importlib.util.find_spec(f"hydra_plugins.{plugin}")
        ):
            extra = override.partition("=")[2]
            raise InputError(f"{override} needs an extra.", hint=f"In the checkout, run: pip install -e '.[{extra}]'")


def get_objective(run: Run | None) -> float:
    """Return the validation mAP that a sweeper maximizes, or 0 for a failed job. Test scores are never used."""
    if run is None or not run.finished:
        return 0.0
    # Losses are not comparable between settings, so `budget.select=loss` chooses only the epoch.
    return run.result["validation"]["mAP50" if run.config.budget.select == "mAP50" else "mAP50_95"]


@dataclass(frozen=True)
class ObjectiveFuture:
    """A job's objective. Converting it to float runs the pending jobs, so a sweeper's batch runs concurrently."""

    queue: JobQueue
    job: Job

    def __float__(self) -> float:
        with exit_on_input_error():  # a sweeper would record the exception as a failed trial, without a message
            self.queue.run_pending_jobs()
        return get_objective(self.job.run)


class SweepSubmitter:
    """Submits jobs and records their runs.

    A cluster launcher sends each job a copy of this object, and Hydra discards the jobs' return values. Remote jobs
    therefore write a submission record to the working directory, which must be on a shared filesystem.
    """

    def __init__(self) -> None:
        self.working_directory = Path.cwd()
        self.remote_records_directory = self.working_directory / f".sweep-{uuid.uuid4().hex[:12]}"
        self.remote_records: list[dict[str, Any]] = []
        self.queue = JobQueue()

    def submit_job(self, config: DictConfig, hydra: HydraConf) -> SupportsFloat:
        """Queue a local job, or run a remote one. Return its objective."""
        is_multirun = hydra.mode == RunMode.MULTIRUN
        for group in ("hydra/launcher", "hydra/sweeper"):
            if not is_multirun and (choice := hydra.runtime.choices[group]) != "basic":
                raise InputError(f"{group}={choice} has no effect on a single job.", hint="Add -m.")
        output_directory = Path(hydra.sweep.dir, str(hydra.sweep.subdir)) if is_multirun else Path(hydra.run.dir)
        sweep_directory = self.working_directory / output_directory
        overrides = list(hydra.overrides.task)
        with contextlib.chdir(self.working_directory):
            if is_multirun and hydra.runtime.choices["hydra/launcher"] != "basic":
                return self._run_remote_job(config, sweep_directory, overrides, hydra.job.num)
            check_overrides_used(config, overrides)
            resolve_config(config)
        self.queue.expected_job_count = hydra.sweeper.get("n_trials", 0) if is_multirun else 0
        return ObjectiveFuture(self.queue, self.queue.submit_job(config, sweep_directory, overrides))

    def _run_remote_job(self, config: DictConfig, sweep_directory: Path, overrides: list[str], index: int) -> float:
        record_path = self.remote_records_directory / f"{index}.json"
        try:
            check_overrides_used(config, overrides)
            run = prepare_run(config, sweep_directory, overrides)
        except InputError as error:
            write_json(record_path, {"error": str(error)})
            return get_objective(None)
        write_json(record_path, {"run": str(run.directory), "overrides": overrides})
        if run.finished:
            logger.info("Already finished: %s", run.directory)
        else:
            run_single_job(run, config)
        return get_objective(run)

    def collect_remote_records(self) -> None:
        """Read and delete the records that remote jobs have written."""
        paths = sorted(self.remote_records_directory.glob("[0-9]*.json"), key=lambda path: int(path.stem))
        self.remote_records += [json.loads(path.read_bytes()) for path in paths]
        shutil.rmtree(self.remote_records_directory, ignore_errors=True)

    def wait_for_jobs(self) -> dict[Path, dict[Run, list[str]]]:
        """Run the queued jobs. Map each sweep directory to its runs, in job order, and each run to its overrides."""
        self.queue.run_pending_jobs()
        self.queue.measure_deferred_fps()
        submissions = [(job.run, job.overrides) for job in self.queue.jobs if job.run]
        for record in self.remote_records:
            if "error" in record:
                raise InputError(record["error"])
            submissions.append((Run(Path(record["run"])), record["overrides"]))
        runs_by_directory: dict[Path, dict[Run, list[str]]] = defaultdict(dict)
        for run, overrides in submissions:
            runs_by_directory[run.directory.parent][run] = overrides
        return runs_by_directory
