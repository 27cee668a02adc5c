"""Ship detection from shore cameras and drones."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shipdet.errors import InputError
    from shipdet.inference.detector import Detector

__all__ = ["Detector", "InputError"]

# These libraries read the environment on import, so the variables must be set first.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Import the public names lazily, so that each command imports only the modules that it needs."""
    if name == "Detector":
        from shipdet.inference.detector import Detector

        return Detector
    if name == "InputError":
        from shipdet.errors import InputError

        return InputError
    if name == "__version__":
        from importlib import metadata

        return metadata.version("shipdet")
    raise AttributeError(f"module 'shipdet' has no attribute '{name}'")
