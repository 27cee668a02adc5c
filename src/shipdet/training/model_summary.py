"""The model summary that `shipdet models` prints."""

from functools import partial
from importlib import metadata
from typing import Any

from shipdet.config import CONFIG_DIRECTORY, PACKAGE_DIRECTORY, compose_config, instantiate_config, list_model_names
from shipdet.utils.disk_cache import load_or_compute
from shipdet.utils.files import compute_file_digest, compute_source_digest
from shipdet.utils.logging import track_progress
from shipdet.utils.process import suspend_garbage_collection


def summarize_models(classes: int, speed: bool) -> list[dict[str, Any]]:
    """Return one row per model with its complexity and, if `speed` is true, its throughput.

    Complexity depends only on the code and the configs, so rows without throughput are cached in the user's cache
    directory.
    """
    if speed:
        return _measure_models(classes, speed)
    config_digests = {str(path): compute_file_digest(path) for path in CONFIG_DIRECTORY.rglob("*.yaml")}
    library_versions = [metadata.version(name) for name in ("torch", "torchvision", "timm")]
    cache_key = [compute_source_digest(PACKAGE_DIRECTORY), config_digests, library_versions, classes]
    return load_or_compute("models", cache_key, partial(_measure_models, classes, speed))


def _measure_models(classes: int, speed: bool) -> list[dict[str, Any]]:
    with suspend_garbage_collection():
        import torch

        from shipdet.models.complexity import compute_model_complexity
        from shipdet.training.throughput import measure_forward_fps

    rows = []
    for name in track_progress(list_model_names(), "Measuring", len(list_model_names())):
        with torch.device("cpu" if speed else "meta"):  # counting parameters and FLOPs needs no weight values
            network = instantiate_config(compose_config(f"model={name}").model, classes=classes)
        rows.append(
            {
                "name": name,
                **compute_model_complexity(network),
                **({"fps": round(measure_forward_fps(network), 1)} if speed else {}),
            }
        )
    return rows
