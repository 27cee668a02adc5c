"""Tests of GPU allocation and job scheduling, with a mock of NVML and a worker that trains nothing."""

import json
import sys
from types import SimpleNamespace

import pynvml
import pytest

from shipdet.config import compose_config
from shipdet.launcher import gpu_locks, job_queue
from shipdet.launcher.preparation import resolve_config
from shipdet.launcher.submission import ObjectiveFuture

GIB = 2**30
# Each job waits until `MOCK_JOB_COUNT` jobs have started. Seed 9 fails on its first attempt.
MOCK_WORKER_SOURCE = """
import json, os, re, sys, time
from pathlib import Path

request = json.loads(sys.stdin.readline())
for directory, config in zip(map(Path, sys.argv[1:]), request["configs"]):
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    result_path = directory / "result.json"
    if request.get("measure_fps"):
        finished_count = len(list(directory.parent.glob("*/result.json")))
        result_path.write_text(json.dumps(json.loads(result_path.read_text()) | {"fps": finished_count}))
        continue
    is_retry = (directory / "started").exists()
    (directory / "started").touch()
    deadline_s = time.monotonic() + 60
    while len(list(directory.parent.glob("*/started"))) < int(os.environ["MOCK_JOB_COUNT"]):
        assert time.monotonic() < deadline_s
        time.sleep(0.01)
    seed = int(re.search(r"^seed: (.*)", config, re.MULTILINE)[1])
    if seed == 9 and not is_retry:
        sys.exit(1)
    result = {"gpus": gpus, "label": request["label"], "fps": None if request["defer_fps"] else 0}
    result_path.write_text(json.dumps(result | {"validation": {"mAP50_95": seed / 10}, "test": {"mAP50_95": 1}}))
"""


@pytest.fixture
def set_gpus(tmp_path, monkeypatch):
    """Return a function that makes NVML report one GPU per (used, total) pair in GiB, or None if unknown."""

    def set_memory(*memory_gib):
        def get_memory_info(index):
            if memory_gib[index] is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return SimpleNamespace(used=memory_gib[index][0] * GIB, total=memory_gib[index][1] * GIB)

        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(memory_gib))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda index: f"GPU-{'abcd'[index] * 2}")
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", get_memory_info)

    monkeypatch.setattr(gpu_locks, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return set_memory


@pytest.fixture
def submit_jobs(synthetic_dataset, tmp_path, monkeypatch):
    """Return a function that queues one job per seed. They finish only if `concurrent_count` run at once."""
    monkeypatch.setattr(job_queue, "WORKER_COMMAND", [sys.executable, "-S", "-c", MOCK_WORKER_SOURCE])
    monkeypatch.setattr(job_queue, "POLL_INTERVAL_S", 0.01)
    monkeypatch.setattr(job_queue, "get_cpu_count", lambda: 16)

    def submit_jobs(seeds, concurrent_count):
        monkeypatch.setenv("MOCK_JOB_COUNT", str(concurrent_count))
        config = compose_config("data=folder", f"data.root='{synthetic_dataset}'")
        resolve_config(config)
        queue = job_queue.JobQueue()
        for seed in seeds:
            job_config = config.copy()
            job_config.seed = seed
            queue.submit_job(job_config, tmp_path / "sweep", [])
        return queue

    return submit_jobs


def acquire_by_uuid(count):
    return {gpu.uuid: lock for gpu, lock in gpu_locks.acquire_gpus(gpu_locks.list_visible_gpus(), count).items()}


def test_gpu_lock_is_exclusive_and_skips_busy_gpu(set_gpus):
    set_gpus((0, 10), (9, 10), (1, 10), None)
    first_locks = acquire_by_uuid(2)
    second_locks = acquire_by_uuid(1)
    assert {*first_locks, *second_locks} == {"GPU-aa", "GPU-cc", "GPU-dd"}
    assert not acquire_by_uuid(1)
    next(iter(second_locks.values())).release()
    assert not acquire_by_uuid(2)
    assert acquire_by_uuid(1).keys() == second_locks.keys()


@pytest.mark.parametrize(("visible", "expected"), [("1", {"GPU-bb"}), ("GPU-c, 0", {"GPU-aa", "GPU-cc"}), ("", set())])
def test_only_visible_gpus_are_locked(set_gpus, monkeypatch, visible, expected):
    set_gpus((0, 10), (9, 10), (1, 10), None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert acquire_by_uuid(len(expected)).keys() == expected
    assert gpu_locks.get_requested_gpu_count("auto", 2) == (2 if expected else None)
    assert gpu_locks.get_requested_gpu_count("cpu", 2) is None
    assert gpu_locks.get_requested_gpu_count("gpu", 2) == 2


def test_jobs_take_free_gpus_before_sharing_and_fps_is_measured_last(set_gpus, submit_jobs):
    set_gpus((0, 24), (0, 24))
    queue = submit_jobs(range(4), concurrent_count=4)
    queue.run_pending_jobs()
    assert [job.run.result["gpus"] for job in queue.jobs] == ["GPU-aa", "GPU-bb", "GPU-aa", "GPU-bb"]
    assert queue.jobs[1].run.result["label"] == "job 2 of 4"
    repeated_queue = submit_jobs(range(4), concurrent_count=4)  # as if the first command had been killed here
    repeated_queue.run_pending_jobs()
    repeated_queue.measure_deferred_fps()
    assert [job.run.result["fps"] for job in queue.jobs] == [4] * 4
    assert len(acquire_by_uuid(2)) == 2


def test_small_gpu_is_not_shared(set_gpus, submit_jobs):
    set_gpus((0, 8))
    queue = submit_jobs(range(2), concurrent_count=1)
    queue.run_pending_jobs()
    assert [job.run.result["fps"] for job in queue.jobs] == [0, 0]


def test_job_that_fails_on_shared_gpu_is_retried_alone(set_gpus, submit_jobs):
    set_gpus((0, 80))
    queue = submit_jobs([9, 1], concurrent_count=2)
    queue.run_pending_jobs()
    assert [job.run.finished for job in queue.jobs] == [True, True]
    assert [job.requires_exclusive_gpu for job in queue.jobs] == [True, False]


def test_objective_is_the_validation_score_and_zero_after_failure(set_gpus, submit_jobs):
    set_gpus()
    queue = submit_jobs([3, 9], concurrent_count=1)
    assert [float(ObjectiveFuture(queue, job)) for job in queue.jobs] == [0.3, 0]
    assert "status 1" in queue.jobs[1].run.error.read_text()


def test_optuna_maximizes_the_validation_score(set_gpus, submit_jobs, synthetic_dataset, tmp_path, monkeypatch):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper", reason="the optuna extra is not installed")
    from shipdet import train

    set_gpus()
    arguments = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "seed=range(1,8)", "hydra.sweep.dir=out"]
    monkeypatch.setattr(sys, "argv", ["train", *arguments, "data=folder", f"data.root={synthetic_dataset}"])
    monkeypatch.setattr(train, "write_sweep_summary", lambda *_: None)
    monkeypatch.setenv("MOCK_JOB_COUNT", "1")
    monkeypatch.chdir(tmp_path)
    train.main()
    scores = [json.loads(path.read_text())["validation"]["mAP50_95"] for path in tmp_path.glob("out/*/result.json")]
    assert len(set(scores)) > 1
    assert f"best_value: {max(scores)}" in (tmp_path / "out/optimization_results.yaml").read_text()
