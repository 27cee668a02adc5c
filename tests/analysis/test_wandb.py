"""Tests of the sweep summary and the dashboard against the W&B libraries, in offline mode."""

import json
import re
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest
import wandb
from wandb_workspaces.workspaces import Workspace, internal

from shipdet.analysis import report, wandb_summary
from shipdet.analysis.dashboard import build_workspace
from shipdet.analysis.runs.training_logs import read_metrics_log
from shipdet.analysis.summary import write_sweep_summary
from shipdet.training.loggers import open_loggers
from shipdet.utils.logging import configure_logging


@pytest.fixture(scope="module", autouse=True)
def set_offline_mode():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        yield
    wandb.teardown()


@pytest.fixture(scope="module")
def uploaded_sweep(make_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sent")
    runs = dict(make_run(directory, f"logger=wandb model.neck.width={width}", 8 / width) for width in (2, 4))
    write_sweep_summary(directory, runs)
    return directory, runs


def test_summary_is_logged_once_to_job_group(uploaded_sweep):
    directory, runs = uploaded_sweep
    write_sweep_summary(directory, runs)
    (path,) = directory.glob("wandb/offline-run-*/files/media/table/sweep/summary*.table.json")
    table = json.loads(path.read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [row["mAP50"] for row in rows] == [round(run.result["test"]["mAP50"], 4) for run in runs]
    assert rows[0]["status"] == "not trained at full budget; randomly split"
    assert rows[0]["mAP50_std"] is None
    run = next(iter(runs))
    with open_loggers(run, run.config) as (_, logger):
        group = logger.experiment.group
    (log_path,) = directory.glob("wandb/offline-run-*/*.wandb")
    assert group.encode() in log_path.read_bytes()


@pytest.mark.parametrize("upload_images", [False, True])
def test_dataset_images_are_uploaded_only_on_request(make_run, tmp_path, monkeypatch, upload_images):
    wandb_run = MagicMock()
    monkeypatch.setattr(wandb_summary, "start_wandb_run", lambda *_, **__: nullcontext(wandb_run))
    monkeypatch.setattr(report, "SECTIONS", report.ERROR_ANALYSIS_SECTIONS)
    options = "logger=wandb logger.upload_images=true" if upload_images else "logger=wandb"
    write_sweep_summary(tmp_path, dict(make_run(tmp_path, f"{options} seed={seed}", 3) for seed in (0, 1)))
    (payload,) = wandb_run.log.call_args.args
    assert "sweep/error-types" in payload
    assert any(isinstance(value, wandb.Image) for value in payload.values()) == upload_images


def test_wandb_failure_preserves_summary_and_disabled_logger_skips_upload(make_run, tmp_path, monkeypatch, capsys):
    def raise_os_error(**_):
        raise OSError("no room")

    configure_logging()
    monkeypatch.setattr(wandb, "init", raise_os_error)
    runs = dict(make_run(tmp_path, f"logger=wandb seed={seed}", 1) for seed in (0, 1))
    for logger_override in ("logger=csv", "logger.wandb=null"):
        write_sweep_summary(tmp_path, {run: [*overrides, logger_override] for run, overrides in runs.items()})
    assert "sent to W&B" not in capsys.readouterr().out
    (tmp_path / "summary.csv").unlink()
    write_sweep_summary(tmp_path, runs)
    assert "no room" in capsys.readouterr().out
    assert (tmp_path / "summary.csv").is_file()
    assert not list(tmp_path.glob("wandb/*.sent"))


def test_dashboard_serialization_round_trips():
    view = build_workspace("harbor-lab", "shipdet")._to_model()
    serialized = view.spec.model_dump_json(by_alias=True, exclude_none=True)
    restored = Workspace._from_model(
        view.model_copy(update={"spec": internal.WorkspaceViewspec.model_validate_json(serialized)})
    )
    actual, expected = (
        [(section.name, [type(panel) for panel in section.panels]) for section in dashboard.sections]
        for dashboard in (restored, build_workspace("harbor-lab", "shipdet"))
    )
    assert actual == [*expected, ("Hidden Panels", [])]  # W&B appends this section to every new workspace
    assert (restored.entity, restored.project) == ("harbor-lab", "shipdet")
    assert [key.name for key in view.spec.section.run_sets[0].grouping] == ["group", "jobType"]


def test_dashboard_references_only_logged_keys(uploaded_sweep, trained_run):
    media_keys = {
        f"sweep/{path.name.split('_')[0]}"
        for path in uploaded_sweep[0].glob("wandb/offline-run-*/files/media/*/sweep/*")
    }
    logged_keys = {*read_metrics_log(trained_run[1]), *trained_run[1].result, *media_keys, "test/predictions"}
    referenced_keys = set()
    for panel in (panel for section in build_workspace("a", "b").sections for panel in section.panels):
        for field in ("y", "metrics", "media_keys", "table_name"):
            keys = getattr(panel, field, [])
            referenced_keys |= {getattr(key, "name", key) for key in (keys if isinstance(keys, list) else [keys])}
        if pattern := getattr(panel, "metric_regex", None):
            assert sum(bool(re.search(pattern, key)) for key in logged_keys) > 1
    assert media_keys < referenced_keys <= logged_keys
