"""The packaged pretrained models. Each has an ONNX file for inference and a weights file for fine-tuning."""

import os
from pathlib import Path

MODEL_DIRECTORY = Path(__file__).parent
MODEL_NAMES = ("overhead", "shore")
DEFAULT_MODEL = "overhead"


def resolve_model_path(model: str | os.PathLike[str], suffix: str) -> Path:
    """Return the packaged `suffix` file if `model` is in MODEL_NAMES, else `model` as a path, such as `./shore`."""
    return MODEL_DIRECTORY / f"{model}{suffix}" if model in MODEL_NAMES else Path(model).expanduser()
