"""Offline augmentation for `data.split=augmented`, which augments before splitting as YOLO-LFVM does."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from omegaconf import OmegaConf
from platformdirs import user_cache_path

from shipdet.annotations.samples import Sample
from shipdet.config import CONFIG_DIRECTORY, instantiate_config
from shipdet.data.augmentation.pipeline import apply_photometric_transforms
from shipdet.io.images import read_image, write_image
from shipdet.utils.files import compute_file_digest

COPY_COUNT = 3  # per image, excluding the original
AUGMENTATION_CONFIG_PATH = CONFIG_DIRECTORY / "augment" / "box_safe.yaml"


def create_copy_samples(sample: Sample) -> list[Sample]:
    """Return copies of `sample` named `name#1`, `name#2`, etc. They reference the original file, which runs record."""
    return [replace(sample, name=f"{sample.name}#{copy_index}") for copy_index in range(1, COPY_COUNT + 1)]


def get_original_name(name: str) -> str:
    """Return `name` without the `#N` suffix of a copy."""
    return re.sub(r"#\d+$", "", name)


def materialize_copy(copy: Sample, image_digest: str) -> Sample:
    """Return `copy` with the path of its augmented image, which is generated on first use and cached.

    The augmentation is seeded with the original's `image_digest` and the copy's index.
    """
    copy_index = int(copy.name.rpartition("#")[2])
    path = (
        user_cache_path("shipdet")
        / f"copies-{compute_file_digest(AUGMENTATION_CONFIG_PATH)[:8]}"
        / f"{image_digest}-{copy_index}.jpg"
    )
    if not path.exists():
        write_image(
            path,
            apply_photometric_transforms(
                read_image(copy.image), _load_transforms(), np.random.default_rng([int(image_digest, 16), copy_index])
            ),
        )
    return replace(copy, image=path)


@cache
def _load_transforms() -> list[Any]:
    return instantiate_config(OmegaConf.load(AUGMENTATION_CONFIG_PATH).color)
