"""Evaluate a model: `python -m shipdet.evaluate run=DIR [data=folder data.root=/other/data]`."""

import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from shipdet.annotations.samples import SPLITS
from shipdet.config import CONFIG_DIRECTORY, normalize_hydra_arguments
from shipdet.errors import InputError
from shipdet.runs.directory import Run
from shipdet.utils.files import format_timestamp
from shipdet.utils.logging import console, exit_on_input_error, print_table
from shipdet.utils.process import suspend_garbage_collection

METRIC_COLUMNS = ["precision", "recall", "AP50", "AP75", "AP50_95"]
THRESHOLD_KEYS = ("confidence", "overlap")
SETTING_KEYS = (
    "run",
    "detector",
    "split",
    "data",
    "data.root",
    "budget.image_size",
    "decode.confidence",
    "decode.overlap",
    "tta",
    "tile_size",
)
TRAINING_DATA_KEYS = ("data.split", "data.split_seed", "data.fractions", "data.repeats")  # only training reads them


def validate_config(config: DictConfig, overrides: list[str]) -> None:
    """Raise `InputError` if a setting is invalid, or if one of `overrides` would have no effect."""
    has_dataset = "source" in config.data
    for override in overrides:
        key = override.partition("=")[0].lstrip("+~")
        is_dataset_key = has_dataset and key.startswith("data.") and key not in TRAINING_DATA_KEYS
        is_new_key = override.startswith("+") and not key.startswith("data.source.")
        if key not in SETTING_KEYS and (is_new_key or not is_dataset_key):
            raise InputError(f"{override} would have no effect.", hint=f"The settings are {', '.join(SETTING_KEYS)}.")
    if (config.run is None) == (config.detector is None):
        raise InputError("Name one model.", hint="Use run=DIRECTORY, detector=overhead or detector=FILE.onnx.")
    if config.detector is not None and not has_dataset:
        raise InputError(f"detector={config.detector} has no dataset.", hint="Add data=folder data.root=DIRECTORY.")
    if config.split not in (*SPLITS, "all"):
        raise InputError(f"split={config.split} is not one of {', '.join(SPLITS)}, all")
    if not isinstance(config.tta, bool | None):
        raise InputError(f"tta={config.tta} must be true or false")
    if (size := config.budget.image_size) is not None and not (isinstance(size, int) and 32 <= size <= 8192):
        raise InputError(f"budget.image_size={size} must be an integer from 32 to 8192")
    if (tile_size := config.get("tile_size")) not in ("auto", None):
        if config.detector is not None:
            raise InputError(f"tile_size={tile_size} must be auto or null, since a detector selects its own windows")
        if not isinstance(tile_size, int) or tile_size < 32:
            raise InputError(f"tile_size={tile_size} must be auto, null or an integer from 32")
    for key in THRESHOLD_KEYS:
        if (value := config.decode[key]) is not None and not (isinstance(value, int | float) and 0 <= value <= 1):
            raise InputError(f"decode.{key}={value} must be a number from 0 to 1")


def print_metrics(metrics: dict[str, float]) -> None:
    """Print one row per class, their mean, and the size errors."""
    headers = [key.replace("AP", "mAP") for key in METRIC_COLUMNS]
    class_names = [key.removeprefix("AP50/") for key in metrics if key.startswith("AP50/")]
    rows = [(name, [f"{key}/{name}" for key in METRIC_COLUMNS]) for name in class_names] + [("all", headers)]
    print_table(
        [
            {"class": name} | {header: f"{metrics[key]:.3f}" for header, key in zip(headers, keys, strict=True)}
            for name, keys in rows
        ]
    )
    if "length_error" in metrics:
        console.print(f"Length error {metrics['length_error']:.1%}, beam error {metrics['beam_error']:.1%}")


def evaluate_model(config: DictConfig, overrides: list[str]) -> None:
    """Evaluate the model that `config` names, and print its metrics."""
    validate_config(config, overrides)
    run = None if config.run is None else Run.find_finished(Path(str(config.run)).expanduser())
    with suspend_garbage_collection():  # deferred, so that argument errors are reported immediately
        from shipdet.training.builders import configure_lightning_logging
        from shipdet.training.evaluation import InferenceSettings, evaluate_detector, evaluate_run

    configure_lightning_logging()
    thresholds = {key: config.decode[key] for key in THRESHOLD_KEYS if config.decode[key] is not None}
    settings = InferenceSettings(
        config.budget.image_size, thresholds, bool(config.tta), config.get("tile_size", "auto")
    )
    output_directory = (run.directory if run else Path("runs")) / "evaluations" / format_timestamp()
    if run:
        print_metrics(evaluate_run(run, config.data, config.split, output_directory, settings))
    else:
        print_metrics(evaluate_detector(str(config.detector), config.data, config.split, output_directory, settings))
    console.print(f"Scores and predictions: {output_directory}")


@hydra.main(str(CONFIG_DIRECTORY), "evaluate")
def main(config: DictConfig) -> None:
    with exit_on_input_error():
        evaluate_model(config, list(HydraConfig.get().overrides.task))


if __name__ == "__main__":
    sys.argv[1:] = normalize_hydra_arguments(sys.argv[1:])
    main()
