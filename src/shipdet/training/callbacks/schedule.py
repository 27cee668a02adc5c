"""The epoch count, the validation schedule and per-step seeding."""

import math
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

MAX_EPOCHS = 300


def compute_epoch_count(image_budget: int, epoch_size: int) -> int:
    """Return the number of epochs that process `image_budget` images, at most `MAX_EPOCHS`."""
    return min(math.ceil(image_budget / epoch_size), MAX_EPOCHS)


class ValidationSchedule(Callback):
    """Validates about `count` times, always including the last epoch, which Lightning's fixed interval can skip."""

    def __init__(self, count: int | None) -> None:
        self.count = count

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        epoch_count = trainer.max_epochs or 1
        epoch = trainer.current_epoch + 1
        should_validate = (epoch_count - epoch) % math.ceil(epoch_count / (self.count or epoch_count)) == 0
        trainer.check_val_every_n_epoch = epoch if should_validate else epoch + 1


class SeededSteps(Callback):
    """Seeds PyTorch per step and rank, so that sampling in a model (R-CNN proposals) is reproducible on resume."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        seed_sequence = np.random.SeedSequence([self.seed, trainer.global_step, trainer.global_rank])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))


class LearningRateLogger(Callback):
    """Logs the first parameter group's learning rate at the end of each epoch, in the same row as the losses."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        learning_rate = float(trainer.optimizers[0].param_groups[0]["lr"])
        module.log("train/learning_rate", learning_rate, sync_dist=True)
