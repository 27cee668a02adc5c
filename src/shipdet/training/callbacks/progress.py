"""Callbacks for training time and progress."""

import logging
import time
from datetime import timedelta
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from shipdet.utils.logging import console

logger = logging.getLogger(__name__)


class StepTimer(Callback):
    """Accumulates the time in training steps and the time between them, which is spent waiting for data.

    Args:
        batch_size: The number of images in each step, over all ranks.
    """

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.totals = {"image_count": 0.0, "step_time_s": 0.0, "data_wait_time_s": 0.0}
        self.start_time_s = 0.0

    def _restart_timer(self) -> float:
        """Restart the timer and return the seconds since the previous restart."""
        previous_time_s = self.start_time_s
        self.start_time_s = time.perf_counter()
        return self.start_time_s - previous_time_s

    def on_train_epoch_start(self, *_: Any) -> None:
        self._restart_timer()

    def on_train_batch_start(self, *_: Any) -> None:
        self.totals["data_wait_time_s"] += self._restart_timer()
        self.totals["image_count"] += self.batch_size

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if trainer.is_last_batch and module.device.type == "cuda":
            torch.cuda.synchronize(module.device)  # steps are asynchronous
        self.totals["step_time_s"] += self._restart_timer()

    def compute_metrics(self) -> dict[str, float]:
        """Return the timing metrics of all attempts so far, under their keys in `result.json`."""
        total_time_s = self.totals["step_time_s"] + self.totals["data_wait_time_s"]
        return {
            "train_seconds": total_time_s,
            "images_per_second": self.totals["image_count"] / total_time_s,
            "data_wait_share": self.totals["data_wait_time_s"] / total_time_s,
        }

    def state_dict(self) -> dict[str, Any]:
        return self.totals

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = state_dict


class JobProgress(Callback):
    """Shows a progress bar on a terminal, and logs one line after each epoch that validates.

    Args:
        label: The job's position in its sweep, such as "job 2 of 9", or an empty string.
    """

    def __init__(self, label: str = "") -> None:
        self.label = label
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        is_visible = console.is_terminal and logger.isEnabledFor(logging.INFO)
        self.bar = Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not is_visible)
        self.task = self.bar.add_task("")
        self.loss_text = ""  # the mean of the last complete epoch, because reading a step's loss would stall a GPU
        self.has_validated = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar.reset(self.task, total=trainer.estimated_stepping_batches, completed=trainer.global_step)
        self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.bar.update(self.task, completed=trainer.global_step, description=self._format_status(trainer))

    def on_validation_end(self, *_: Any) -> None:
        self.has_validated = True

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        metrics = trainer.callback_metrics
        if "train/loss" in metrics:
            self.loss_text = f"  training loss {metrics['train/loss']:.3f}"
        if self.has_validated:
            scores = "  ".join(f"{name} {metrics[f'val/{name}']:.3f}" for name in ("loss", "mAP50", "mAP50_95"))
            remaining_time = timedelta(seconds=self.bar.tasks[0].time_remaining or 0)
            logger.info("%s  validation %s  %s left", self._format_status(trainer), scores, remaining_time)
            self.has_validated = False

    def on_train_end(self, *_: Any) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _format_status(self, trainer: Trainer) -> str:
        label = f" ({self.label})" if self.label else ""
        return f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}{label}{self.loss_text}"
