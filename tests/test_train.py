"""End-to-end tests of the training command."""

import json
import shutil
import struct
import subprocess
import sys
import time
from collections import defaultdict

import pandas as pd
import pytest
import torch
from wandb.proto.wandb_internal_pb2 import Record

from shipdet.analysis.runs.training_logs import read_metrics_log
from shipdet.config import compose_config, normalize_hydra_arguments
from shipdet.errors import InputError
from shipdet.launcher.preparation import prepare_run
from shipdet.runs.directory import Run
from shipdet.training.job import train_and_evaluate
from shipdet.training.loggers import open_loggers


def make_job_arguments(data_root):
    return ["model=yolo_lfvm", "data=folder", f"data.root={data_root}", "budget=smoke", "augment=standard"]


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("*/**/*") if path.is_file()}


def read_wandb_records(run):
    """Return an offline run's records by type. The file is a LevelDB log: 7-byte fragment headers, 32 KiB blocks."""
    (path,) = run.directory.glob("wandb/offline-run-*/*.wandb")
    data, offset, payload, records = path.read_bytes(), 7, b"", defaultdict(list)
    while offset + 7 <= len(data):
        _, length, fragment_type = struct.unpack_from("<IHB", data, offset)
        payload += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        offset += padding if (padding := -offset % 32768) < 7 else 0
        if fragment_type in (1, 4):  # FULL or LAST: the record is complete
            record, payload = Record.FromString(payload), b""
            records[record.WhichOneof("record_type")].append(getattr(record, record.WhichOneof("record_type")))
    return records


@pytest.fixture(scope="module")
def sweep(run_module, tmp_path_factory):
    """One variant of YOLOSeaShip's ablation on two splits, with overrides on both sides of -m."""
    cwd = tmp_path_factory.mktemp("sweep")
    arguments = ["+experiment=ablation_pfaam", "-m", "data=demo", "budget=smoke", "model=yoloseaship"]
    arguments += ["data.split_seed=0,1", "budget.image_size=64", "budget.epochs=1", "logger.upload_images=true"]
    output = run_module("train", *arguments, cwd=cwd)
    directory = cwd / "runs/ablation_pfaam/demo-smoke"
    return cwd, arguments, output, directory, [Run(path.parent) for path in sorted(directory.glob("*/job.json"))]


def test_sweep_prints_and_writes_summary_table(sweep):
    _, _, output, directory, runs = sweep
    (row,) = pd.read_csv(directory / "summary.csv").to_dict("records")
    assert (row["variant"], row["runs"], row["data"], row["budget"]) == ("yoloseaship", 2, "demo", "smoke")
    assert (row["parameters"], row["gflops"]) == (5_031_910, 10.74)
    assert row["fps"] > 0
    assert "data=demo, budget=smoke" in output
    assert "5,031,910" in output
    assert "Epoch 1/1 (job 2 of 2)  training loss" in output
    assert " left" in output
    assert runs[0].splits["test"] != runs[1].splits["test"]
    for run in runs:
        log = pd.read_csv(run.directory / "logs/version_0/metrics.csv")
        assert {"train/box_loss", "train/learning_rate", "val/mAP50", "test/mAP50_95"} <= set(log)
        assert (run.directory / "predictions.jpg").is_file()


def test_each_job_has_separate_offline_wandb_run_in_one_group(sweep):
    records = [read_wandb_records(run) for run in sweep[-1]]
    run_records = [record["run"][0] for record in records]
    assert len({run_record.run_id for run_record in run_records}) == 2
    assert len({run_record.run_group for run_record in run_records}) == 1
    assert run_records[0].run_group.startswith("ablation_pfaam")
    for record in records:
        logged_keys = {
            key for history in record["history"] for item in history.item for key in (item.key, *item.nested_key)
        }
        assert {"train/loss", "val/mAP50", "test/predictions"} <= logged_keys
        assert record["exit"][0].exit_code == 0


def test_rerunning_finished_sweep_modifies_no_files(sweep, run_module):
    cwd, arguments, _, directory, _ = sweep
    modification_times, summary_csv = get_modification_times(directory), (directory / "summary.csv").read_text()
    assert run_module("train", *arguments, cwd=cwd).count("Already finished") == 2
    assert get_modification_times(directory) == modification_times
    assert (directory / "summary.csv").read_text() == summary_csv


def test_failed_job_is_reported_and_other_jobs_continue(run_module, synthetic_dataset, tmp_path):
    arguments = [*make_job_arguments(synthetic_dataset), "model.neck.width=-1,32", "hydra.sweep.dir=扫描", "-m"]
    output = run_module("train", *arguments, "budget.image_size=64", "budget.epochs=1", cwd=tmp_path, succeeds=False)
    summary = pd.read_csv(tmp_path / "扫描/summary.csv")
    assert summary[["variant", "runs", "failed"]].to_numpy().tolist() == [
        ["yolo_lfvm model.neck.width=-1", 0, 1],
        ["yolo_lfvm model.neck.width=32", 1, 0],
    ]
    assert "1 FAILED" in output
    (error_path,) = tmp_path.glob("扫描/*/error.txt")
    assert "negative dimension" in error_path.read_text()
    assert read_wandb_records(Run(error_path.parent))["exit"][0].exit_code == 1
    finished_run = Run.find_finished(tmp_path / "扫描")
    assert not list(finished_run.directory.glob("wandb/**/*.jpg"))
    assert [path.name for path in finished_run.directory.glob("wandb/offline-run-*/files/*")] == []
    sent_text = str(dict(read_wandb_records(finished_run)))
    assert "yolo_lfvm" in sent_text
    assert tmp_path.parent.name not in sent_text  # it contains both the dataset and the run
    assert sys.prefix not in sent_text


@pytest.mark.parametrize("data", ["data=seaships", "data=dalian data.root=absent", "data=folder data.root=."])
def test_missing_dataset_reports_instructions(run_module, tmp_path, data):
    output = run_module("train", "+experiment=ablation_lfvm", "-m", *data.split(), cwd=tmp_path, succeeds=False)
    assert output.count("data.root=") == 1
    assert "data=demo" in output
    assert "Traceback" not in output
    assert ("github.com/jiaming-wang/SeaShips" in output) == (data == "data=seaships")
    assert not list(tmp_path.rglob("job.json"))


def test_killed_launcher_ends_its_worker_and_job_resumes_to_identical_weights(run_module, synthetic_dataset, tmp_path):
    arguments = [*make_job_arguments(synthetic_dataset), "logger=csv"]
    arguments += ["budget.epochs=10", "budget.image_size=64", "budget.validations=5"]
    config = compose_config(*normalize_hydra_arguments(arguments))
    expected = prepare_run(config, tmp_path / "uninterrupted", [])
    with open_loggers(expected, config) as loggers:
        train_and_evaluate(expected, config, loggers, "", defer_fps=True)

    arguments.append("hydra.run.dir=out")
    command = [sys.executable, "-m", "shipdet.train", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*/best.pt")):  # the end of epoch 2
            time.sleep(0.02)
        process.kill()
        process.communicate(timeout=600)  # the pipe stays open until the worker has exited
    with pytest.raises(InputError, match="has not finished"):
        Run.find_finished(tmp_path / "out" / expected.directory.name)

    assert "Resuming" in run_module("train", *arguments, "loader.workers=1", cwd=tmp_path)
    resumed = Run.find_finished(tmp_path / "out")
    assert resumed.result["test"] == expected.result["test"]
    torch.testing.assert_close(torch.load(resumed.weights), torch.load(expected.weights), rtol=0, atol=0)
    assert pd.read_csv(resumed.directory / "logs/version_1/metrics.csv").epoch.min() >= 1  # zero-based
    losses = [read_metrics_log(run)["train/loss"].loc[[1, 10]].tolist() for run in (resumed, expected)]
    assert losses[0] == losses[1]


def test_run_metrics_match_reference_scorer(trained_run, synthetic_dataset, reference_scorer, tmp_path):
    run = trained_run[1]
    for name in run.splits["test"]:
        shutil.copy(synthetic_dataset / name.replace("images", "labels").replace(".jpg", ".txt"), tmp_path)
    expected = json.loads(
        subprocess.check_output([sys.executable, reference_scorer, tmp_path, run.directory / "labels"])
    )
    assert expected["mAP50"] > 0.02
    assert {name: run.result["test"][name] for name in expected} == pytest.approx(expected, abs=1e-3)
