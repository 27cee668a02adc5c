"""The CSV logger and the optional Weights & Biases logger."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from omegaconf import DictConfig, OmegaConf

from shipdet.runs.directory import Run
from shipdet.runs.wandb_logging import start_wandb_run


def open_wandb_run(run: Run, config: DictConfig) -> Any:
    """Start or resume the W&B run of `run`. It is a context manager."""
    init_kwargs = {"id": run.job["id"], "name": run.directory.name, "job_type": config.model.name, "dir": run.directory}
    return start_wandb_run(config, run.directory.parent, OmegaConf.to_container(config), **init_kwargs)


@contextmanager
def open_loggers(run: Run, config: DictConfig) -> Iterator[list[Logger]]:
    """Yield the loggers for `run`. If the block raises, the W&B run is marked as failed."""
    csv_logger = CSVLogger(run.directory, name="logs")  # one version_N per attempt, so resuming overwrites no log
    if not config.logger.wandb:
        yield [csv_logger]
        return
    with open_wandb_run(run, config) as wandb_run:
        wandb_run.define_metric("*", step_metric="trainer/global_step")
        yield [csv_logger, WandbLogger(experiment=wandb_run)]


def log_predictions_image(loggers: Sequence[Logger], path: Path) -> None:
    """Send the image at `path` to W&B, if that is one of `loggers`."""
    for logger in loggers:
        if isinstance(logger, WandbLogger):
            logger.log_image("test/predictions", [str(path)])
