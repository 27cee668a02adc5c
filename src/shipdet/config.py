"""Discovery, composition and instantiation of the Hydra configs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf

from shipdet.errors import InputError
from shipdet.utils.trust import check_component

PACKAGE_DIRECTORY = Path(__file__).parent
# conf/ is inside the package in a wheel, and at the repository root in a checkout.
CONFIG_DIRECTORY = (
    PACKAGE_DIRECTORY / "conf" if (PACKAGE_DIRECTORY / "conf").is_dir() else PACKAGE_DIRECTORY.parents[1] / "conf"
)
PATH_KEYS = ("data.root", "start", "resume", "run", "detector", "hydra.sweep.dir", "hydra.run.dir")
# Hydra also checks what a target returns, and a factory function may return a module from any of these packages.
COMPONENT_PACKAGES = ("shipdet", "torch", "torchvision", "timm", "mmcv", "albumentations")
UNTRUSTED_FLAG = "shipdet_untrusted"  # an OmegaConf flag, which every node inherits from its parent


def normalize_hydra_arguments(arguments: list[str]) -> list[str]:
    """Reorder and quote command-line `arguments` so that Hydra's parser accepts them.

    Hydra rejects overrides on both sides of a flag such as `-m`, and unquoted paths like `SeaShips(7000)` or `数据`.
    """
    flags, overrides = [], []
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key in PATH_KEYS and value not in ("", "null") and value[0] not in "'\"":
            # Commas mean a sweep, unless they are part of a path that exists.
            paths = [value] if Path(value).exists() else value.split(",")
            overrides.append(f"{key}=" + ",".join(QuotedString(path, Quote.single).with_quotes() for path in paths))
        elif not argument.startswith("-") and ("=" in argument or (argument.startswith("~") and "/" not in argument)):
            overrides.append(argument)
        else:
            flags.append(argument)
    return overrides + flags


def compose_config(*overrides: str) -> DictConfig:
    """Compose the training config with `overrides`, as `python -m shipdet.train` does."""
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY)):
        return hydra.compose("train", list(overrides))


def list_model_names() -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIRECTORY / "model").glob("*.yaml"))


def find_targets(node: Any) -> Iterator[str]:
    """Yield every `_target_` in a tree of dicts and lists."""
    if isinstance(node, dict):
        if isinstance(node.get("_target_"), str):
            yield node["_target_"]
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from find_targets(child)


def set_trusted(node: DictConfig, trusted: bool) -> None:
    """Set whether `node` and its descendants may name any `_target_`, or only those that `check_component` allows."""
    node._set_flag(UNTRUSTED_FLAG, not trusted)


def is_trusted(node: Any) -> bool:
    """Return False if `node` belongs to a stored config that none of the user's own commands wrote."""
    return not (OmegaConf.is_config(node) and node._get_flag(UNTRUSTED_FLAG))


def instantiate_config(node: Any, **arguments: Any) -> Any:
    """Instantiate the `_target_`s in `node`, passing `arguments` to the outermost one.

    Raises:
        InputError: A target raised it, or `node` is untrusted and names a target that is not a component.
        InstantiationException: A target cannot be imported, is rejected by Hydra or raised any other exception.
    """
    targets = set(find_targets(OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node))
    if not is_trusted(node):
        for target in sorted(targets):
            check_component(target)
    packages = {target.partition(".")[0] for target in targets}.union(COMPONENT_PACKAGES)
    whitelist = sorted(targets | {f"{package}.*" for package in packages})
    try:
        return hydra.utils.instantiate(node, _convert_="all", _execution_whitelist_=whitelist, **arguments)
    except (InputError, InstantiationException):
        raise
    except Exception as error:
        raise InstantiationException(f"Cannot instantiate the config: {error!r}") from error


def get_tile_size(config: DictConfig) -> int | None:
    """Return the tile size in pixels, or None if images are used whole. The launcher resolves `auto` from the data."""
    tile_size = config.get("tile_size")
    return None if tile_size == "auto" else tile_size
