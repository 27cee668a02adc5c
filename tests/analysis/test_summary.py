import json

import pandas as pd
import pytest
from omegaconf import OmegaConf

from shipdet.analysis.runs.metrics import DETECTION_METRICS
from shipdet.analysis.summary import write_sweep_summary
from shipdet.config import compose_config
from shipdet.runs.directory import Run
from shipdet.utils.logging import exit_on_input_error


@pytest.fixture
def make_runs(tmp_path):
    """Return a function that creates finished runs from a mapping of command line to score."""

    def create_runs(scores):
        runs = {}
        for command_line, score in scores.items():
            config = OmegaConf.to_container(
                compose_config("model=yoloseaship", "data=folder", "data.root=a", *command_line.split()), resolve=True
            )
            job = {"id": command_line, "job": command_line, "overrides": [], "class_names": ["ship"], "split": "random"}
            run = Run.create(tmp_path / command_line, config, job | {"data": config["data"]["root"]}, {})
            run.write_result(
                {
                    "test": dict.fromkeys(DETECTION_METRICS, score),
                    "validation": {"mAP50": 1 - score, "mAP50_95": 1 - score},
                    "parameters": 1234567,
                    "gflops": 1,
                    "fps": 9,
                    "epochs": 2,
                }
            )
            runs[run] = command_line.split()
        return runs

    return create_runs


def test_variants_are_averaged_over_splits_and_seeds(make_runs, tmp_path):
    scores = {
        "model.loss.box=iou data.split_seed=0": 0.5,
        "model.loss.box=iou data.split_seed=1": 0.6,
        "model.loss.box=iou data.split_seed=1 seed=1": 0.7,
        "model.loss.box=giou data.split_seed=0": 0.9,
    }
    write_sweep_summary(tmp_path, make_runs(scores))
    first, second = pd.read_csv(tmp_path / "summary.csv").to_dict("records")
    assert (first["variant"], first["runs"]) == ("yoloseaship model.loss.box=iou", 3)
    assert (first["mAP50"], first["mAP50_std"], first["parameters"]) == (0.6, 0.1, 1234567)
    assert (second["runs"], second["recall"]) == (1, 0.9)
    assert pd.isna(second["recall_std"])


@pytest.mark.parametrize("other", ["budget=smoke", "data.root=b"])
def test_summary_is_split_by_budget_and_dataset(make_runs, tmp_path, other):
    write_sweep_summary(tmp_path, make_runs({"seed=0": 0.5, other: 0.1}))
    assert sorted(pd.read_csv(path).mAP50.item() for path in tmp_path.glob("summary*.csv")) == [0.1, 0.5]


def test_tuning_sweep_is_ranked_by_validation_scores(make_runs, tmp_path, capsys):
    """The fixture's validation scores are in the opposite order to its test scores."""
    with exit_on_input_error():
        write_sweep_summary(tmp_path, make_runs({"budget.learning_rate=0.1": 0.9, "budget.learning_rate=0.2": 0.6}))
    output = capsys.readouterr().out
    assert output.index("learning_rate=0.2") < output.index("learning_rate=0.1")
    assert "Best on validation: yoloseaship budget.learning_rate=0.2" in output
    assert pd.read_csv(tmp_path / "summary.csv").val_rank.tolist() == [2, 1]


def test_summary_has_leak_fraction(make_run, tmp_path):
    run, overrides = make_run(tmp_path, "seed=0", 1)
    splits = {split: dict(digests) for split, digests in run.splits.items()}
    splits["train"] |= dict(list(splits["test"].items())[:3])
    (run.directory / "splits.json").write_text(json.dumps(splits))
    write_sweep_summary(tmp_path, {Run(run.directory): overrides})
    assert pd.read_csv(tmp_path / "summary.csv").leak_fraction.tolist() == [0.3]


def test_previous_summary_is_backed_up(make_runs, tmp_path):
    write_sweep_summary(tmp_path, make_runs({"seed=0": 0.5}))
    write_sweep_summary(tmp_path, make_runs({"seed=1": 0.7}))
    assert pd.read_csv(tmp_path / "summary.csv").mAP50.tolist() == [0.7]
    assert [pd.read_csv(path).mAP50.item() for path in tmp_path.glob("earlier/*")] == [0.5]


def test_execution_overrides_do_not_create_variants(make_runs, tmp_path):
    command_lines = ["seed=0", "seed=1 logger=csv loader.workers=2", "seed=2 launch.side_by_side=2"]
    runs = make_runs(dict.fromkeys([*command_lines, "seed=3 optim=adamw loader.workers=1"], 0.5))
    write_sweep_summary(
        tmp_path, {run: [*overrides, f"hydra.job.name={overrides[0]}"] for run, overrides in runs.items()}
    )
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary[["variant", "runs"]].to_numpy().tolist() == [["yoloseaship", 3], ["yoloseaship optim=adamw", 1]]


def test_summary_has_validation_and_weather_columns(make_run, tmp_path):
    runs = dict(
        [make_run(tmp_path, "augment=none", 2, weather=["rain", "fog"]), make_run(tmp_path, "augment=mosaic", 2)]
    )
    log_only_run, recorded_run = runs
    recorded_run.write_result(recorded_run.result | {"validation": {"mAP50": 0.9, "mAP50_95": 0.8}})
    write_sweep_summary(tmp_path, runs)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary[["val_mAP50", "val_mAP50_95"]].to_numpy().tolist() == [[0.6, 0.1], [0.9, 0.8]]
    assert summary.mAP50_95_fog[0] == round(log_only_run.result["weather"]["fog"]["mAP50_95"], 4)
    assert summary.mAP50_rain.notna().tolist() == [True, False]


def test_summary_prints_fps_below_one(make_runs, tmp_path, capsys):
    runs = make_runs({"seed=0": 0.5})
    for run in runs:
        run.write_result(run.result | {"fps": 0.4})
    with exit_on_input_error():
        write_sweep_summary(tmp_path, runs)
    (row,) = [line for line in capsys.readouterr().out.splitlines() if "1,234,567" in line]
    assert row.split()[-1] == "0.4"
