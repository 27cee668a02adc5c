"""Tests of distributed training, concurrent jobs and cluster launchers."""

import os
import shutil

import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf

from shipdet.data.harbours.dataset import write_synthetic_dataset
from shipdet.runs.directory import Run
from shipdet.training.callbacks import checkpoint
from shipdet.training.evaluation import evaluate_run

TIMING_COLUMNS = ["fps"]


@pytest.fixture(scope="module")
def sweep_arguments(synthetic_dataset):
    arguments = ["-m", "model=yolo_lfvm", "data=folder", f"data.root={synthetic_dataset}", "budget=smoke", "logger=csv"]
    return [*arguments, "budget.epochs=1", "budget.image_size=64", "seed=0,1", "hydra.sweep.dir=out"]


@pytest.fixture(scope="module")
def launcher_results():
    """The summary and the test losses from each launcher tested so far."""
    return []


def assert_matches_other_launchers(launcher_results, directory):
    summary = pd.read_csv(directory / "out/summary.csv").drop(columns=TIMING_COLUMNS)
    assert summary[["variant", "runs", "failed"]].to_numpy().tolist() == [["yolo_lfvm", 2, 0]]
    losses = {run.config.seed: run.result["test"]["loss"] for run in Run.list_finished(directory / "out")}
    launcher_results.append((summary, losses))
    pd.testing.assert_frame_equal(summary, launcher_results[0][0])
    assert losses == launcher_results[0][1]
    assert losses[0] != losses[1]
    assert not list(directory.glob(".sweep*"))


def test_concurrent_jobs_measure_fps_after_training(run_module, sweep_arguments, launcher_results, tmp_path):
    output = run_module("train", *sweep_arguments, "launch.side_by_side=2", cwd=tmp_path, env={"OMP_NUM_THREADS": "1"})
    assert output.index("Training job 2 of 2") < output.index("Finished: ")
    assert output.rindex("Finished: ") < output.index("Measuring the fps of 2 runs")
    assert all(run.result["fps"] > 0 for run in Run.list_finished(tmp_path / "out"))
    assert_matches_other_launchers(launcher_results, tmp_path)


@pytest.mark.parametrize("launcher", ["ray", "slurm"])
def test_cluster_launcher_produces_same_summary(run_module, sweep_arguments, launcher_results, tmp_path, launcher):
    """Unless SHIPDET_TEST_SLURM is set, submitit's local executor replaces Slurm."""
    if launcher == "ray":
        pytest.importorskip("hydra_plugins.hydra_ray_launcher", reason="the ray extra is not installed")
    if launcher == "slurm" and not os.environ.get("SHIPDET_TEST_SLURM"):
        launcher = "submitit_local"
    local_ray_env = {"RAY_ADDRESS": "local", "OMP_NUM_THREADS": "1"}
    run_module("train", *sweep_arguments, f"hydra/launcher={launcher}", cwd=tmp_path, env=local_ray_env)
    assert_matches_other_launchers(launcher_results, tmp_path)


def test_invalid_data_on_cluster_reports_error_without_traceback(run_module, tmp_path):
    arguments = ["-m", "data=folder", "data.root=absent", "hydra/launcher=submitit_local"]
    output = run_module("train", *arguments, cwd=tmp_path, succeeds=False)
    assert "absent is not a " in output
    assert "Traceback" not in output


@pytest.fixture(scope="module")
def distributed_runs(run_module, tmp_path_factory):
    """Two jobs on two ranks. Rank 1 has ten validation images without ships in the first, and none in the second."""
    cwd = tmp_path_factory.mktemp("ranks")
    write_synthetic_dataset(cwd / "21", from_above=True, count=30, seed=1)
    for label_path in sorted(cwd.glob("21/labels/*.txt"))[1:29:2]:
        label_path.write_text("")
    shutil.copytree(cwd / "21", cwd / "1")
    for val_count in (21, 1):
        (split_directory := cwd / f"{val_count}/ImageSets/Main").mkdir(parents=True)
        for split, indices in {"val": range(val_count), "train": range(21, 29), "test": [29]}.items():
            (split_directory / f"{split}.txt").write_text("\n".join(f"{index:05d}" for index in indices))
    arguments = ["-m", "trainer=ddp", "trainer.accelerator=cpu", "data=folder", f"data.root={cwd / '21'},{cwd / '1'}"]
    arguments += ["start=overhead", "budget=smoke", "budget.image_size=256", "budget.batch_size=4", "budget.epochs=1"]
    run_module("train", *arguments, "budget.learning_rate=1e-6", "logger=csv", "hydra.sweep.dir=out", cwd=cwd)
    return cwd, sorted(Run.list_finished(cwd / "out"), key=lambda run: -len(run.splits["val"]))


def test_distributed_job_has_one_run_directory_and_one_log(distributed_runs):
    cwd, runs = distributed_runs
    assert [len(run.splits["val"]) for run in runs] == [21, 1]
    assert sorted(path.parent for path in cwd.rglob("job.json")) == sorted(run.directory for run in runs)
    assert {path.name for path in cwd.iterdir() if path.is_dir()} == {"21", "1", "out"}
    assert len(list(cwd.rglob("metrics.csv"))) == 2
    assert all(torch.isfinite(value).all() for value in checkpoint.load_state(runs[1].weights).values())
    assert runs[1].result["validation"]["loss"] > 0


def test_distributed_ap_matches_single_device_ap(distributed_runs):
    _, (run, _) = distributed_runs
    metrics = evaluate_run(run, OmegaConf.create({"root": None}), "val", run.directory / "evaluation")
    single_device_metrics = {name: value for name, value in metrics.items() if "loss" not in name}
    assert single_device_metrics["mAP50"] > 0.1
    assert {name: run.result["validation"][name] for name in single_device_metrics} == pytest.approx(
        single_device_metrics, abs=1e-4
    )
