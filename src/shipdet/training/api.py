"""Python calls that open a finished run as Lightning objects."""

import os
from pathlib import Path

from shipdet.data.loading.datamodule import ShipDataModule
from shipdet.data.run_samples import load_run_samples
from shipdet.runs.directory import Run
from shipdet.training.builders import build_datamodule, build_lightning_module, load_trained_network
from shipdet.training.module import DetectionModule


def load_run(directory: str | os.PathLike[str]) -> DetectionModule:
    """Return the model of the finished run at or in `directory`, with its best weights, in eval mode on the CPU."""
    run = Run.find_finished(Path(directory).expanduser())
    has_oriented_labels = "length_error" in run.result["test"]
    return build_lightning_module(
        run.config, load_trained_network(run), run.job["class_names"], has_oriented_labels
    ).eval()


def load_datamodule(
    directory: str | os.PathLike[str], data_root: str | os.PathLike[str] | None = None
) -> ShipDataModule:
    """Return the data module of the finished run at or in `directory`, with its splits and augmentation.

    `data_root` is the location of the run's dataset, if it has moved.
    """
    run = Run.find_finished(Path(directory).expanduser())
    return build_datamodule(run.config, load_run_samples(run, os.fspath(data_root) if data_root else None))
