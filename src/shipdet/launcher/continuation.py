"""Continuation of a finished run for more epochs: `resume=DIRECTORY budget.epochs=N`."""

from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from shipdet.errors import InputError
from shipdet.runs.digests import select_hashed_settings
from shipdet.runs.directory import Run

# The settings in which a continuation may differ from its parent run.
SCHEDULE_KEYS = (
    "resume",
    "early_stopping",
    "trainer.max_epochs",
    "budget.epochs",
    "budget.views",
    "budget.validations",
)


def find_parent_run(config: dict[str, Any], data_fingerprint: str) -> Run:
    """Return the longest finished run at or in `config["resume"]` that has the same settings, and fewer epochs."""
    directory = Path(str(config["resume"])).expanduser()
    prefix = f"resume={directory}"
    if not (epoch_count := config["trainer"]["max_epochs"]):
        raise InputError(f"{prefix} requires budget.epochs, the total number of epochs")
    runs = [Run.find_finished(directory)] if (directory / "job.json").is_file() else Run.list_finished(directory)
    if not runs:
        raise InputError(f"{prefix} holds no finished run")
    differences = {run: _list_differences(run, config, data_fingerprint) for run in runs}
    if closest_differences := min(differences.values(), key=len):
        raise InputError(
            f"{prefix} holds no run with these settings. The closest differs in {', '.join(closest_differences)}.",
            hint="Repeat its command with a larger budget.epochs, or fine-tune its weights with start=.",
        )
    shorter_runs = [run for run in runs if not differences[run] and run.result["epochs"] < epoch_count]
    if not shorter_runs:
        raise InputError(f"{prefix} has already trained for budget.epochs={epoch_count}, which is the total, or longer")
    parent_run = max(shorter_runs, key=lambda run: run.result["epochs"])
    if not parent_run.checkpoint.is_file():
        raise InputError(f"{prefix}: {parent_run.checkpoint} is missing.", hint="Fine-tune its weights with start=.")
    return parent_run


def list_inherited_files(parent_run: Run) -> dict[str, Path]:
    """Return the files that a continuation starts with, by their paths relative to the run directory."""
    paths = [parent_run.checkpoint, parent_run.weights, *parent_run.directory.glob("logs/*/metrics.csv")]
    return {path.relative_to(parent_run.directory).as_posix(): path for path in paths}


def _list_differences(run: Run, config: dict[str, Any], data_fingerprint: str) -> list[str]:
    stored_config = cast(dict[str, Any], OmegaConf.to_container(run.config))
    stored = _flatten_settings(select_hashed_settings(stored_config))
    requested = _flatten_settings(select_hashed_settings(config))
    keys = sorted(key for key in {*stored, *requested} - {*SCHEDULE_KEYS} if stored.get(key) != requested.get(key))
    return keys if run.job["data"] == data_fingerprint else [*keys, "its images or labels"]


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat_settings: dict[str, Any] = {}
    for key, value in settings.items():
        flat_settings |= (
            _flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
        )
    return flat_settings
