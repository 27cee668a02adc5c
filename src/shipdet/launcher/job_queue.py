"""Execution of jobs as local subprocesses, sequentially or concurrently."""

import json
import logging
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from filelock import BaseFileLock
from omegaconf import DictConfig, OmegaConf
from platformdirs import user_cache_path

from shipdet.errors import InputError
from shipdet.launcher.gpu_locks import Gpu, acquire_gpus, get_requested_gpu_count, list_visible_gpus
from shipdet.launcher.preparation import prepare_run
from shipdet.runs.directory import Run
from shipdet.utils.files import write_text
from shipdet.utils.process import get_cpu_count

logger = logging.getLogger(__name__)

WORKER_COMMAND = [sys.executable, "-m", "shipdet.training.worker"]
# By default glibc returns the memory of every large tensor to the kernel, and a CPU spends a quarter of each step
# on page faults. These settings keep freed memory for reuse. Other systems ignore them.
ALLOCATOR_ENV = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
POLL_INTERVAL_S = 0.2
# By default, jobs share a GPU only as far as each gets this much memory and this many CPUs.
MAX_JOBS_PER_GPU = 4
MIN_GPU_BYTES_PER_JOB = 12 * 2**30
MIN_CPUS_PER_JOB = 2


@dataclass(eq=False)
class Job:
    """One resolved config to train, and the state of its attempt."""

    config: DictConfig
    sweep_directory: Path
    overrides: list[str]
    index: int = 0
    run: Run | None = None  # prepared when the job is next, so that its code digest is that of the code it executes
    gpus: list[Gpu] = field(default_factory=list)
    is_concurrent: bool = False  # whether other jobs may run at the same time
    has_shared_gpu: bool = False
    requires_exclusive_gpu: bool = False


def start_worker(
    runs: Sequence[Run], request: dict[str, Any], env: dict[str, str], output: IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    """Start a worker for `runs` and send it `request`. It exits if its stdin closes, as when this process is killed."""
    # The compile cache holds executable code, so it is never stored in a sweep directory, which may be someone else's.
    default_env = ALLOCATOR_ENV | {"TORCHINDUCTOR_CACHE_DIR": str(user_cache_path("shipdet") / "compile")}
    process = subprocess.Popen(
        [*WORKER_COMMAND, *(str(run.directory) for run in runs)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env=default_env | dict(os.environ) | env,
    )
    assert process.stdin
    with suppress(BrokenPipeError):  # the caller reports the exit status
        process.stdin.write(json.dumps(request).encode() + b"\n")
    return process


def _start_training(
    run: Run, config: DictConfig, env: dict[str, str], label: str = "", is_concurrent: bool = False
) -> subprocess.Popen[bytes]:
    logger.info("%s%s: %s", "Resuming" if run.checkpoint.exists() else "Training", label and f" {label}", run.directory)
    run.error.unlink(missing_ok=True)
    request = {"configs": [OmegaConf.to_yaml(config)], "label": label, "defer_fps": is_concurrent}
    with run.output.open("ab") if is_concurrent else nullcontext() as output:
        return start_worker([run], request, env, output)


def _wait_for_worker(process: subprocess.Popen[bytes]) -> int:
    exit_code = process.wait()
    assert process.stdin
    process.stdin.close()
    return exit_code


def _wait_for_training(run: Run, process: subprocess.Popen[bytes]) -> None:
    """Wait for `process`. A failed run stays unfinished, with the cause in `error.txt`."""
    exit_code = _wait_for_worker(process)
    if not run.finished and not run.error.exists():
        with suppress(OSError):  # the disk may be full
            write_text(run.error, f"The job's process ended with status {exit_code}. If that is -9, memory ran out.\n")


def run_single_job(run: Run, config: DictConfig) -> None:
    """Run one job to completion on the devices visible to this process, without locking GPUs."""
    _wait_for_training(run, _start_training(run, config, {}))


class JobQueue:
    """Starts each job as soon as its GPUs and a slot are available. Jobs share a GPU when none is free."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.expected_job_count = 0  # for a sweeper that submits its jobs in batches
        self._pending_jobs: deque[Job] = deque()
        self._processes: dict[Job, subprocess.Popen[bytes]] = {}
        self._gpu_locks: dict[Gpu, BaseFileLock] = {}
        self._is_wait_reported = False

    def submit_job(self, config: DictConfig, sweep_directory: Path, overrides: list[str]) -> Job:
        """Add a job with the resolved `config`. It starts in `run_pending_jobs`."""
        job = Job(config, sweep_directory, overrides, len(self.jobs))
        self.jobs.append(job)
        self._pending_jobs.append(job)
        return job

    def run_pending_jobs(self) -> None:
        """Run all submitted jobs, and return when they have finished or failed."""
        try:
            while self._pending_jobs or self._processes:
                self._collect_exited_jobs()
                if self._pending_jobs and self._try_start(self._pending_jobs[0]):
                    self._pending_jobs.popleft()
                elif self._processes or self._pending_jobs:
                    time.sleep(POLL_INTERVAL_S)
        except InputError:  # in the next job's config, which is no reason to interrupt the others
            self._pending_jobs.clear()
            self.run_pending_jobs()
            raise

    def measure_deferred_fps(self) -> None:
        """Measure the `fps` of the runs that trained concurrently, one at a time, on a GPU that no other job uses."""
        jobs = {job.run: job for job in self.jobs if job.run and job.run.finished and job.run.result.get("fps") is None}
        if not jobs:
            return
        logger.info("Measuring the fps of %d runs, one at a time.", len(jobs))
        job = max(jobs.values(), key=_count_gpus)
        while _count_gpus(job) and not self._lock_gpus(job, 1):
            time.sleep(POLL_INTERVAL_S)
        request = {"configs": [OmegaConf.to_yaml(job.config) for job in jobs.values()], "measure_fps": True}
        if _wait_for_worker(start_worker(list(jobs), request, _get_gpu_env(job))):
            logger.warning("fps is missing from some runs. Repeat the command to measure it.")
        self._release_idle_gpus()

    def _try_start(self, job: Job) -> bool:
        """Start or skip `job` and return True, or return False if it must wait."""
        gpu_count = _count_gpus(job)
        slot_count = self._count_slots(job, gpu_count)
        if len(self._processes) >= slot_count:
            return False
        job.run = job.run or prepare_run(job.config, job.sweep_directory, job.overrides)
        if job.run.finished:
            logger.info("Already finished: %s", job.run.directory)
            return True
        if gpu_count and not (self._lock_gpus(job, gpu_count) or self._share_gpu(job, gpu_count, slot_count)):
            return False
        concurrent_count = min(slot_count, len(self._processes) + len(self._pending_jobs))
        job.is_concurrent = concurrent_count > 1
        env = _get_gpu_env(job)
        if job.is_concurrent and "OMP_NUM_THREADS" not in os.environ:
            env["OMP_NUM_THREADS"] = str(max(get_cpu_count() // concurrent_count, 1))
        job_count = max(self.expected_job_count, len(self.jobs))
        label = f"job {job.index + 1} of {job_count}" if job_count > 1 else ""
        self._processes[job] = _start_training(job.run, job.config, env, label, job.is_concurrent)
        return True

    @staticmethod
    def _count_slots(job: Job, gpu_count: int) -> int:
        """Return how many jobs like `job`, which uses `gpu_count` GPUs, may run at once."""
        if job.config.launch.side_by_side or not gpu_count:
            return job.config.launch.side_by_side or 1
        gpus = list_visible_gpus()
        if gpu_count > 1:
            return len(gpus) // gpu_count
        memory_limit = min(gpu.total_bytes for gpu in gpus) // MIN_GPU_BYTES_PER_JOB
        cpu_limit = get_cpu_count() // (MIN_CPUS_PER_JOB * len(gpus))
        return len(gpus) * max(min(MAX_JOBS_PER_GPU, memory_limit, cpu_limit), 1)

    def _lock_gpus(self, job: Job, count: int) -> bool:
        """Assign `count` free GPUs to `job`, and return whether there were enough."""
        locks = acquire_gpus(list_visible_gpus(), count)
        if not locks and not self._processes and not self._is_wait_reported:
            logger.info("Waiting for a GPU that another command is using.")
            self._is_wait_reported = True
        self._gpu_locks |= locks
        job.gpus = list(locks)
        return bool(locks)

    def _share_gpu(self, job: Job, gpu_count: int, slot_count: int) -> bool:
        """Assign to `job` the least loaded GPU that this queue holds, and return whether one had a free slot."""
        if gpu_count > 1 or job.requires_exclusive_gpu:
            return False
        max_job_count = -(-slot_count // len(list_visible_gpus()))
        jobs_by_gpu = {gpu: [other for other in self._processes if gpu in other.gpus] for gpu in self._gpu_locks}
        for gpu, other_jobs in sorted(jobs_by_gpu.items(), key=lambda item: len(item[1])):
            is_exclusive = any(other.requires_exclusive_gpu or len(other.gpus) > 1 for other in other_jobs)
            if len(other_jobs) < max_job_count and not is_exclusive:
                job.gpus = [gpu]
                for sharing_job in (job, *other_jobs):
                    sharing_job.has_shared_gpu = True
                return True
        return False

    def _collect_exited_jobs(self) -> None:
        for job in [job for job, process in self._processes.items() if process.poll() is not None]:
            assert job.run
            _wait_for_training(job.run, self._processes.pop(job))
            # CUDA libraries report a lack of memory in many ways, so any failure on a shared GPU is retried once.
            if not job.run.finished and job.has_shared_gpu and not job.requires_exclusive_gpu:
                logger.info("Failed on a shared GPU, and will be retried alone: %s", job.run.directory)
                job.requires_exclusive_gpu = True
                self._pending_jobs.append(job)
            elif job.is_concurrent:
                logger.info("%s: %s", "Finished" if job.run.finished else "Failed", job.run.directory)
        self._release_idle_gpus()

    def _release_idle_gpus(self) -> None:
        for gpu in self._gpu_locks.keys() - {gpu for job in self._processes for gpu in job.gpus}:
            self._gpu_locks.pop(gpu).release()


def _count_gpus(job: Job) -> int:
    """Return the number of local GPUs that `job` uses."""
    visible_count = len(list_visible_gpus())
    requested_count = get_requested_gpu_count(job.config.trainer.accelerator, job.config.trainer.devices) or 0
    if 0 < visible_count < requested_count:
        raise InputError(f"trainer.devices={requested_count} is more than the {visible_count} GPUs that are visible")
    return requested_count if visible_count else 0


def _get_gpu_env(job: Job) -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in job.gpus)} if job.gpus else {}
