"""The policy for what a stored config may instantiate.

A config that one of the user's own commands wrote is trusted. Any other may name only components: network layers, image
transforms, optimizers, dataset readers and the user's plugins.
"""

import hashlib
import importlib.util
import inspect
import json
import os
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from shipdet.errors import InputError

PLUGINS_VARIABLE = "SHIPDET_PLUGINS"
# A target must be named and defined in one of these packages, and derive from the base class given for it.
COMPONENT_BASE_CLASSES = {
    "shipdet.models": "builtins.object",
    "shipdet.data.augmentation": "builtins.object",
    "shipdet.inference.postprocessing": "builtins.object",
    "shipdet.training.optimizers": "builtins.object",
    "shipdet.training.muon": "torch.optim.Optimizer",
    "torch.nn": "torch.nn.Module",
    "torch.optim": "torch.optim.Optimizer",
    "torchvision.ops": "torch.nn.Module",
    "timm.layers": "torch.nn.Module",
    "timm.optim": "torch.optim.Optimizer",
    "albumentations": "albumentations.BasicTransform",
}
DATASET_READER_MODULE = "shipdet.data.sources"


def record_trusted_config(config: dict[str, Any], plugin_targets: Iterable[str]) -> None:
    """Record that the user's own command named `config`, and `plugin_targets` in modules that the user wrote."""
    for entry in (config, *map(_describe_plugin, plugin_targets)):
        path = _get_record_path(entry)
        with suppress(OSError):  # a read-only home directory must not prevent training
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


def is_trusted_config(config: dict[str, Any]) -> bool:
    """Return whether `record_trusted_config` has recorded exactly this `config`."""
    return _get_record_path(config).exists()


def check_component(target: str) -> None:
    """Raise `InputError` unless an untrusted config may instantiate `target`. Only allowed packages are imported."""
    try:
        is_allowed = _is_component(target) or _is_plugin(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The run's config.yaml names _target_: {target}, which cannot be imported: {error}"
        ) from error
    if not is_allowed:
        raise InputError(
            f"The run's config.yaml names _target_: {target}, which is not an allowed component.",
            hint=f"If it is a plugin that you trust, add its module to the environment variable {PLUGINS_VARIABLE}.",
        )


def _is_component(target: str) -> bool:
    if target.rpartition(".")[0] == DATASET_READER_MODULE:
        reader = _resolve_definition(target, DATASET_READER_MODULE)
        if not inspect.isfunction(reader):
            return False
        return getattr(inspect.signature(reader).return_annotation, "__name__", None) == "SampleCollection"
    for package, base_name in COMPONENT_BASE_CLASSES.items():
        if target.startswith(f"{package}."):
            component = _resolve_definition(target, package)
            return inspect.isclass(component) and issubclass(component, pkgutil.resolve_name(base_name))
    return False


def _is_plugin(target: str) -> bool:
    packages = [name.strip() for name in os.environ.get(PLUGINS_VARIABLE, "").split(",")]
    if any(target.startswith(f"{package}.") and _resolve_definition(target, package) for package in packages):
        return True
    return _get_record_path(_describe_plugin(target)).exists()


def _resolve_definition(target: str, package: str) -> Any:
    """Return the object named `target`, or None if it is private or if `package` merely imports it."""
    if any(name.startswith("_") for name in target.split(".")):
        return None
    definition = pkgutil.resolve_name(target)
    return definition if f"{getattr(definition, '__module__', '')}.".startswith(f"{package}.") else None


def _describe_plugin(target: str) -> list[str | None]:
    """Return `target` and the location of its package, so that another module with the same name is not trusted."""
    spec = importlib.util.find_spec(target.partition(".")[0])
    return [target, spec.origin, *(spec.submodule_search_locations or ())] if spec else [target]


def _get_record_path(entry: Any) -> Path:
    digest = hashlib.sha256(json.dumps(entry, default=repr).encode()).hexdigest()
    return user_data_path("shipdet") / "trusted" / digest
