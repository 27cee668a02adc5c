"""The digests of the images that a model has been trained or validated on, which must stay out of its test split.

A digest is that of a file (16 hexadecimal digits), or a perceptual hash (64), which also identifies re-encoded copies.
"""

import re
from pathlib import Path

from shipdet.errors import wrap_read_errors
from shipdet.runs.directory import Run
from shipdet.utils.files import write_text

SUFFIX = ".images.txt"  # of the file next to an exported or pretrained model that lists one digest per line


def list_run_training_images(run: Run) -> set[str]:
    """Return the digests of the images that `run` and its `start=` model were trained or validated on."""
    file_digests = {*run.splits["train"].values(), *run.splits["val"].values()}
    return file_digests.union(run.job.get("image_hashes", ()), run.job.get("start_images", ()))


def read_training_images(model_path: Path) -> set[str]:
    """Return the digests for a run's `best.pt`, or a `.safetensors` or `.onnx` file. Empty if they are not recorded."""
    if model_path.suffix == ".pt":
        return list_run_training_images(Run(model_path.parent))
    path = model_path.with_suffix(SUFFIX)
    with wrap_read_errors(path):
        digests = set(path.read_text(encoding="utf-8-sig").lower().split()) if path.exists() else set()
        for digest in digests:
            if not re.fullmatch("[0-9a-f]+", digest):
                raise ValueError(f"{digest[:80]!r} is not a hexadecimal digest")
    return digests


def write_training_images(model_path: Path, digests: set[str]) -> None:
    """Record `digests` next to the exported model at `model_path`."""
    write_text(model_path.with_suffix(SUFFIX), "".join(f"{digest}\n" for digest in sorted(digests)))
