"""Version 1 run directories, sweeps, reports, exported models and weights."""

import json
import shutil

import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf

from shipdet.config import instantiate_config
from shipdet.data.run_samples import load_run_samples
from shipdet.data.splits import compute_fingerprint
from shipdet.runs.digests import compute_job_digest
from shipdet.runs.directory import Run, resolve_start_weights
from shipdet.runs.migrations import upgrade_config, upgrade_state_dict
from shipdet.training.builders import evaluate_samples, load_trained_network
from shipdet.training.fine_tuning import load_start_weights


def read_json(path):
    return json.loads(path.read_bytes())


def assert_scores_match(actual, expected, tolerance=1e-3):
    """Later code may add scores, but must keep every stored one."""
    assert expected["mAP50"] > 0.1  # an untrained network would match with scores of zero
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=tolerance, abs=tolerance)


def assert_table_matches(actual_path, expected_path, tolerance):
    """Later code may add columns, but must keep every stored one."""
    expected = pd.read_csv(expected_path)
    pd.testing.assert_frame_equal(pd.read_csv(actual_path)[expected.columns], expected, rtol=0, atol=tolerance)


def score_test_images(run, network, output_directory):
    samples = load_run_samples(run)["test"]
    return evaluate_samples(run.config, network, run.job["class_names"], samples, output_directory, accelerator="cpu")


def test_evaluate_reproduces_the_stored_scores(fixture_directory, run_module):
    output = run_module("evaluate", "run=run", cwd=fixture_directory)
    (scores_path,) = fixture_directory.glob("run/*/evaluations/*/scores.json")
    (result_path,) = fixture_directory.glob("run/*/result.json")
    assert_scores_match(read_json(scores_path)["scores"], read_json(result_path)["test"])
    assert "Warning" not in output
    assert "leaked" not in output


def test_job_and_data_digests_are_stable(fixture_directory):
    """`reuse_old_code=true` finds a run by these digests."""
    run = Run.find_finished(fixture_directory / "run")
    assert compute_fingerprint(instantiate_config(run.config.data.source), None) == run.job["data"]
    assert compute_job_digest(OmegaConf.to_container(run.config), run.job["data"]) == run.job["job"]


def test_stored_weather_reproduces_the_stored_scores(fixture_directory, tmp_path):
    run = Run.find_finished(fixture_directory / "run")
    samples = load_run_samples(run)["test"]
    weather = instantiate_config(run.config.weather.fog)
    scores = evaluate_samples(
        run.config, load_trained_network(run), run.job["class_names"], samples, tmp_path, weather=weather
    )
    assert_scores_match(scores, run.result["weather"]["fog"])


def test_interrupted_run_resumes_to_the_reference_result(fixture_directory, run_module):
    (run_directory,) = fixture_directory.glob("interrupted/keel-*")
    run_module("training.worker", run_directory, cwd=fixture_directory)
    actual, expected = (
        pd.read_csv(path).groupby("epoch")["train/loss"].last().to_dict()
        for path in (run_directory / "logs/version_1/metrics.csv", "reference/resumed_metrics.csv")
    )
    assert min(expected) > 0
    assert actual == pytest.approx(expected, rel=1e-3)
    result = Run(run_directory).result
    expected_result = read_json(fixture_directory / "reference/resumed_result.json")
    assert result["best_epoch"] == expected_result["best_epoch"]
    assert_scores_match(result["test"], expected_result["test"], tolerance=1e-2)


def test_sweep_weights_reproduce_the_stored_scores(fixture_directory, tmp_path):
    runs = Run.list_finished(fixture_directory / "sweep")
    assert {run.config.prune for run in runs} == {None, 0.5}
    assert len({run.result["parameters"] for run in runs}) == 2
    for run in runs:
        assert_scores_match(score_test_images(run, load_trained_network(run), tmp_path), run.result["test"])


@pytest.mark.parametrize(("start", "tolerance"), [("run", 1e-3), ("export/model.safetensors", 2e-2)])
def test_start_loads_the_stored_weights(fixture_directory, tmp_path, start, tolerance):
    """The `.safetensors` file holds the run's weights rounded to float16."""
    run = Run.find_finished(fixture_directory / "run")
    network = instantiate_config(run.config.model, classes=2)
    load_start_weights(resolve_start_weights(start), network, run.job["class_names"])
    assert_scores_match(score_test_images(run, network, tmp_path), run.result["test"], tolerance)


def test_report_replaces_the_stored_report_with_equal_tables(fixture_directory, run_cli, tmp_path):
    sweep_directory = fixture_directory / "sweep"
    expected_directory = shutil.copytree(sweep_directory, tmp_path / "expected")
    run_cli("report", sweep_directory, "--no-pictures")
    assert not (sweep_directory / "earlier").exists()  # files that report.json does not list would move there
    expected_files = read_json(expected_directory / "report.json")["files"]
    assert expected_files.keys() <= read_json(sweep_directory / "report.json")["files"].keys()
    table_names = [name for name in expected_files if name.endswith(".csv")]
    assert "tables/scores.csv" in table_names
    for name in table_names:
        assert_table_matches(sweep_directory / name, expected_directory / name, tolerance=1e-6)


def test_exported_model_reproduces_the_reference_boxes(fixture_directory, run_cli):
    run_cli("detect", "dataset/images", "--model", "export/model.onnx", "--no-tile", "--out", "detected")
    assert_table_matches("detected/boxes.csv", "reference/boxes.csv", tolerance=0.11)


def test_stored_configs_build_networks_that_accept_their_state_dicts(extracted_directory, subtests):
    layouts = read_json(extracted_directory / "model_layouts.json")
    assert len(layouts) == 19
    for variant, layout in layouts.items():
        with subtests.test(variant):
            config = OmegaConf.create(upgrade_config(layout["config"]))
            with torch.device("meta"):
                network = instantiate_config(config.model, classes=2)
            shapes = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
            assert shapes == upgrade_state_dict(layout["shapes"], shapes)
            # A checkpoint's optimizer state is indexed by parameter order.
            parameter_names = list(upgrade_state_dict(dict.fromkeys(layout["parameters"]), shapes))
            assert [name for name, _ in network.named_parameters()] == parameter_names
            for group in ("augment", "decode", "optim"):
                assert type(instantiate_config(config[group])).__name__ == config[group]._target_.rpartition(".")[2]


@pytest.mark.parametrize("module", ["centre", "center"])
def test_renamed_class_is_upgraded_from_either_module_path(module):
    config = upgrade_config({"_target_": f"shipdet.models.heads.{module}.CentreHead"})
    assert config == {"_target_": "shipdet.models.heads.center.CenterHead"}
