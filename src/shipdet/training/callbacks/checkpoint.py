"""Checkpoint I/O. Files are written atomically, and loading never unpickles arbitrary objects."""

import io
import math
import pickle
from pathlib import Path
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from shipdet.errors import InputError, wrap_write_errors
from shipdet.runs.directory import Run
from shipdet.runs.migrations import upgrade_checkpoint
from shipdet.training.module import DetectionModule
from shipdet.utils.files import write_atomically


def save_state(state: dict[str, Any], path: Path) -> None:
    """Write `state` to `path` atomically."""
    buffer = io.BytesIO()  # `torch.save` would report a full disk as an internal error
    torch.save(state, buffer)
    with wrap_write_errors(path), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def load_state(path: Path) -> dict[str, Any]:
    """Read a file from `save_state` to the CPU. It may contain only tensors and built-in containers."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is missing, is damaged, or holds more than tensors") from error


class SafeCheckpointIO(TorchCheckpointIO):
    """Atomic checkpoint I/O. Lightning writes via the system's temporary directory: not atomic across filesystems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_state(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return upgrade_checkpoint(load_state(Path(path)))


class RunCheckpoint(Checkpoint):
    """Saves the training state and the best averaged weights.

    Args:
        run: The run to write to.
        metric_name: The validation metric that selects the best weights. `loss` is minimized, any other is maximized.
        interval_epochs: The interval between checkpoints. One is also saved after each validation.

    Attributes:
        best_epoch: The 1-based epoch of the best weights.
        best_scores: Their validation metrics.
        stopped_epoch: The 1-based epoch after which a callback stopped training, or 0.
    """

    def __init__(self, run: Run, metric_name: str, interval_epochs: int) -> None:
        self.run = run
        self.metric_name = metric_name
        self.interval_epochs = interval_epochs
        self.best_objective = -math.inf
        self.best_epoch = 0
        self.best_scores: dict[str, float] = {}
        self.stopped_epoch = 0
        self.is_save_due = False

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        metrics = trainer.callback_metrics.items()
        scores = {name.removeprefix("val/"): float(value) for name, value in metrics if name.startswith("val/")}
        objective = -scores["loss"] if self.metric_name == "loss" else scores[self.metric_name]
        self.is_save_due = True  # the checkpoint's best score must match the best weights on disk
        if objective >= self.best_objective:
            self.best_objective = objective
            self.best_epoch = trainer.current_epoch + 1
            self.best_scores = scores
            if trainer.is_global_zero:
                save_state(cast(DetectionModule, module).average.network.state_dict(), self.run.weights)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        if trainer.should_stop and epoch != trainer.max_epochs:
            self.stopped_epoch = epoch
        if self.is_save_due or epoch % self.interval_epochs == 0:
            trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
            self.is_save_due = False

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # An attempt that stopped early may have been interrupted before it wrote the result.
        self.load_state_dict(checkpoint["callbacks"][self.state_key])
        trainer.should_stop = self.stopped_epoch > 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "best_objective": self.best_objective,
            "best_epoch": self.best_epoch,
            "best_scores": self.best_scores,
            "stopped_epochs": {self.run.job["id"]: self.stopped_epoch},  # a continuation has another id
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_objective = state_dict["best_objective"]
        self.best_epoch = state_dict["best_epoch"]
        self.best_scores = state_dict["best_scores"]
        self.stopped_epoch = state_dict.get("stopped_epochs", {}).get(self.run.job["id"], 0)
