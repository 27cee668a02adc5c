"""Creation of a Weights & Biases run for a job or for a sweep summary."""

import logging
import os
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from shipdet.config import PATH_KEYS, is_trusted
from shipdet.pretrained import MODEL_NAMES
from shipdet.utils.files import compute_json_digest

logger = logging.getLogger(__name__)

MAX_GROUP_LENGTH = 128  # W&B's limit
PATH_PLACEHOLDER = "<path>"
# Without these, W&B uploads the host name, local paths, the command line, the package list and the Git remote.
PRIVACY_SETTINGS: dict[str, Any] = {
    "host": "",
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


def format_group_name(config: DictConfig, sweep_directory: Path) -> str:
    """Return the W&B group of the sweep in `sweep_directory`, at most `MAX_GROUP_LENGTH` characters long."""
    suffix = f"-{compute_json_digest(str(sweep_directory))[:6]}"
    return f"{config.name}-{config.data.name}-{config.budget.name}"[: MAX_GROUP_LENGTH - len(suffix)] + suffix


def redact_paths(node: Any, key: str = "") -> Any:
    """Return a copy of `node`, the config tree at the dotted `key`, with each local path replaced."""
    if isinstance(node, dict):
        return {name: redact_paths(child, f"{key}.{name}".lstrip(".")) for name, child in node.items()}
    if isinstance(node, list):
        return [redact_paths(child, key) for child in node]
    if isinstance(node, str) and node not in MODEL_NAMES and (key in PATH_KEYS or "/" in node or "\\" in node):
        return PATH_PLACEHOLDER
    return node


def start_wandb_run(config: DictConfig, sweep_directory: Path, logged_config: Any = None, **init_kwargs: Any) -> Any:
    """Start a W&B run in the sweep's group: online if the user is logged in, otherwise offline.

    `logged_config`, without its paths, becomes the W&B run's config. `init_kwargs` are passed to `wandb.init`.
    """
    import wandb

    # Another person's config must not choose the account that receives the run, or where its files are written.
    destination = config.logger.wandb if is_trusted(config.logger) else {"project": config.logger.wandb.project}

    def init_run(mode: Any) -> Any:
        return wandb.init(
            **destination,
            **init_kwargs,
            config=redact_paths(logged_config),
            mode=mode,
            resume="allow" if mode == "online" else None,
            group=format_group_name(config, sweep_directory),
            settings=wandb.Settings(silent=True, init_timeout=30, **PRIVACY_SETTINGS),
        )

    mode = os.environ.get("WANDB_MODE", "online")
    try:
        return init_run("offline" if mode == "online" and not wandb.login(prompt=False, verify=False) else mode)
    except wandb.Error as error:
        logger.warning("W&B is logging offline, because it could not start online: %s", error)
        wandb.teardown()
        return init_run("offline")
