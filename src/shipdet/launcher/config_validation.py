"""Checks of a composed training config, before any job starts."""

import re
from functools import cache

from omegaconf import DictConfig, OmegaConf

from shipdet.config import CONFIG_DIRECTORY
from shipdet.errors import InputError

SELECTION_METRICS = ("mAP50", "mAP50_95", "loss")
# Config keys that must be positive integers, each with its other allowed values.
POSITIVE_INTEGER_KEYS: dict[str, list[str | None]] = {
    **{f"budget.{key}": [None] for key in ("epochs", "views", "validations", "max_images")},
    "budget.image_size": ["auto"],
    "budget.batch_size": [],
    "early_stopping": [None],
    "tile_size": [None, "auto"],
    "launch.side_by_side": [None],
    "launch.save_every": [],
}
# Arguments of `Trainer` that the job sets, each with the setting to use instead.
RESERVED_TRAINER_ARGUMENTS = {
    "check_val_every_n_epoch": "budget.validations",
    "default_root_dir": "hydra.run.dir",
    "logger": "logger=csv or logger=wandb",
}
# Sections that the code reads key by key. Elsewhere, a constructor rejects an unknown key.
CLOSED_SECTIONS = ("budget", "data", "launch", "logger")


def validate_config(config: DictConfig) -> None:
    """Raise `InputError` if a budget, launch, device or pruning setting is invalid."""
    budget = config.budget
    for key, special_values in POSITIVE_INTEGER_KEYS.items():
        if not _is_positive_integer(value := OmegaConf.select(config, key)) and value not in special_values:
            raise InputError(f"{key}={value} must be a positive integer")
    if budget.select not in SELECTION_METRICS:
        raise InputError(f"budget.select={budget.select} is not one of {', '.join(SELECTION_METRICS)}")
    for name, replacement in RESERVED_TRAINER_ARGUMENTS.items():
        if name in config.trainer:
            raise InputError(f"trainer.{name} cannot be set.", hint=f"Use {replacement}.")
    if not _is_positive_integer(devices := config.trainer.devices):
        raise InputError(
            f"trainer.devices={devices} must be a count.", hint="To choose GPUs, set CUDA_VISIBLE_DEVICES."
        )
    if devices > 1 and (budget.batch_size % devices or budget.batch_size < 2 * devices):
        raise InputError(
            f"trainer.devices={devices} share each batch, so budget.batch_size={budget.batch_size} "
            f"must be a multiple of {devices}, from {2 * devices}"
        )
    if (prune_fraction := config.prune) is not None:
        if not (isinstance(prune_fraction, float) and 0 < prune_fraction < 1):
            raise InputError(f"prune={prune_fraction} must be a fraction of the channels, between 0 and 1")
        if not config.start:
            raise InputError(f"prune={prune_fraction} ranks trained channels.", hint="Add start=, with a finished run.")


def check_overrides_used(config: DictConfig, overrides: list[str]) -> None:
    """Raise `InputError` if one of `overrides` adds a key that neither the code nor the unresolved `config` reads."""
    for override in overrides:
        key = override.partition("=")[0].lstrip("+")
        section, *names = key.split(".")
        if not override.startswith("+") or section not in config:  # Hydra checks other keys, and config groups
            continue
        if section in CLOSED_SECTIONS and names:
            is_read = names[0] in _list_section_keys(section) or _is_interpolated(f"{section}.{names[0]}", config)
        else:
            is_read = section in _list_top_level_keys() or _is_interpolated(section, config)
        if not is_read:
            raise InputError(f"{override} would have no effect: nothing reads {key}.", hint="--cfg job lists the keys.")


def _is_interpolated(key: str, config: object) -> bool:
    """Return whether `config` refers to `key`, as in `${a.b}`, `${oc.select:a.b}` or `${.b}`."""
    pattern = rf"\$\{{([\w.]+:)?({re.escape(key)}|\.+{re.escape(key.rpartition('.')[2])})\b"
    return re.search(pattern, str(config)) is not None


@cache
def _list_top_level_keys() -> set[str]:
    group_names = {path.name for path in CONFIG_DIRECTORY.iterdir() if path.is_dir()}
    return group_names | set(map(str, OmegaConf.load(CONFIG_DIRECTORY / "train.yaml")))


@cache
def _list_section_keys(section: str) -> set[str]:
    """Return the keys of `section` that the code reads: those in packaged config files, except interpolated ones."""
    configs = [OmegaConf.load(path) for path in (CONFIG_DIRECTORY / section).glob("*.yaml")]
    configs.append(OmegaConf.select(OmegaConf.load(CONFIG_DIRECTORY / "train.yaml"), section, default={}))
    keys = {str(key) for config in configs for key in config}
    return {key for key in keys if not any(_is_interpolated(f"{section}.{key}", config) for config in configs)}


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, int) and value > 0
