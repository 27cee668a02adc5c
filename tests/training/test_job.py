"""Tests of jobs that train a very small network in this process."""

import errno
from importlib import metadata
from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer

import shipdet
from shipdet.analysis.runs.training_logs import read_metrics_log
from shipdet.config import compose_config, instantiate_config
from shipdet.errors import InputError
from shipdet.launcher.preparation import prepare_run
from shipdet.training.api import load_datamodule, load_run
from shipdet.training.callbacks import checkpoint
from shipdet.training.distributed import synchronize_batch_norms
from shipdet.training.job import build_optional_callbacks, train_and_evaluate
from shipdet.training.loggers import open_loggers
from shipdet.training.module import DetectionModule

SMALL_JOB = [
    "model.backbone._target_=shipdet.models.backbones.csp.CspBackbone",
    "~model.backbone.pretrained",
    "~model.backbone.freeze",
    "+model.backbone.widths=[8,8,8,8,8]",
    "+model.backbone.depths=[1,1,1,1]",
    "model.neck.width=8",
    "refiner=none",
    "augment=none",
    "budget=smoke",
    "budget.image_size=64",
    "budget.batch_size=16",
    "logger=csv",
    "data=folder",
]
STOPPING_CALLBACK = "{_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/loss,min_delta:1000,patience:1}"


@pytest.fixture
def train_job(synthetic_dataset, tmp_path):
    def train(*overrides):
        config = compose_config(*SMALL_JOB, f"data.root='{synthetic_dataset}'", *overrides)
        run = prepare_run(config, tmp_path, [])
        if not run.finished:
            with open_loggers(run, config) as loggers:
                train_and_evaluate(run, config, loggers, "", defer_fps=True)
        return run

    return train


def test_checkpoint_loads_outside_its_run_and_works_with_a_plain_trainer(train_job, tmp_path):
    run = train_job("budget.epochs=1")
    module = DetectionModule.load_from_checkpoint(run.checkpoint.rename(tmp_path / "moved.ckpt"))
    torch.testing.assert_close(module.average.state_dict(), load_run(run.directory).average.state_dict())
    datamodule = load_datamodule(run.directory)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (metrics,) = trainer.test(module, datamodule=datamodule, verbose=False)
    assert metrics["test/loss"] == pytest.approx(run.result["test"]["loss"])
    assert metrics["test/mAP50"] == run.result["test"]["mAP50"]
    (predictions,) = trainer.predict(module, datamodule=datamodule)
    assert len(predictions) == len(datamodule.images["test"])
    with pytest.raises(InputError, match="does not define its model"):
        DetectionModule.load_from_checkpoint(run.weights)


def test_version_is_that_of_the_installed_distribution():
    assert shipdet.__version__ == metadata.version("shipdet")


def test_finished_run_continues_in_a_new_directory(train_job, tmp_path):
    parent_run = train_job()
    assert (parent_run.directory / "activation-maps.jpg").is_file()
    parent_checkpoint = parent_run.checkpoint.read_bytes()
    run = train_job(f"resume='{tmp_path}'", "budget.epochs=4")
    log = read_metrics_log(run)
    assert log.index.tolist() == [1, 2, 3, 4]
    assert log["train/loss"][2] == read_metrics_log(parent_run)["train/loss"][2]
    assert checkpoint.load_state(run.checkpoint)["global_step"] == 4
    assert log["train/learning_rate"][3] > log["train/learning_rate"][4] > 0
    assert parent_run.checkpoint.read_bytes() == parent_checkpoint
    assert train_job(f"resume='{tmp_path}'", "budget.epochs=4") == run
    with pytest.raises(InputError, match="differs in seed"):
        train_job(f"resume='{tmp_path}'", "budget.epochs=4", "seed=1")
    with pytest.raises(InputError, match="already trained"):
        train_job(f"resume='{tmp_path}'", "budget.epochs=2")


def test_added_callback_stops_training_and_resuming_trains_no_further(train_job):
    overrides = ["budget.epochs=8", "budget.validations=4", f"+trainer.callbacks=[{STOPPING_CALLBACK}]"]
    run = train_job(*overrides)
    result = run.result
    assert result["stopped_epoch"] == 4  # the second validation
    (run.directory / "result.json").unlink()
    assert train_job(*overrides).result == result
    assert read_metrics_log(run).index.max() == 4


@pytest.mark.parametrize(("metric_name", "mode"), [("loss", "min"), ("mAP50", "max")])
def test_early_stopping_monitors_the_selection_metric(metric_name, mode):
    config = compose_config("early_stopping=3", f"budget.select={metric_name}")
    user_callback = Callback()
    first, second = build_optional_callbacks(config, {"own": user_callback, "disabled": None})
    assert first is user_callback
    assert (second.monitor, second.mode, second.patience) == (f"val/{metric_name}", mode, 3)
    with pytest.raises(InputError, match=r"trainer\.callbacks"):
        build_optional_callbacks(config, ["text"])


def test_full_disk_keeps_the_previous_checkpoint(tmp_path, monkeypatch):
    def raise_disk_full(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "last.ckpt"
    checkpoint.save_state({"epoch": 1}, path)
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(InputError, match=r"last\.ckpt: No space"):
        checkpoint.save_state({"epoch": 2}, path)
    assert checkpoint.load_state(path) == {"epoch": 1}
    assert list(tmp_path.iterdir()) == [path]


def test_synchronized_batch_norm_keeps_outputs_and_keys_and_skips_the_refiner():
    network = instantiate_config(compose_config().model, classes=2).eval()
    images = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    expected_logits = network(images).class_logits
    expected_keys = list(network.state_dict())
    synchronize_batch_norms(network)
    torch.testing.assert_close(network(images).class_logits, expected_logits, rtol=0, atol=0)
    assert list(network.state_dict()) == expected_keys
    layer_types = {name: type(layer) for name, layer in network.named_modules() if hasattr(layer, "running_mean")}
    for name, layer_type in layer_types.items():
        assert issubclass(layer_type, torch.nn.SyncBatchNorm) != name.startswith("refiner."), name
