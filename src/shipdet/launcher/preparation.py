"""Job preparation in the parent process: validate the config and the dataset, and find or create the run directory.

PyTorch is not imported, so dataset errors are reported immediately and rerunning a finished sweep takes seconds.
"""

import logging
import uuid
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from filelock import FileLock
from omegaconf import DictConfig, OmegaConf

from shipdet.annotations.samples import Sample, SampleCollection, contains_oriented_boxes
from shipdet.config import find_targets, instantiate_config
from shipdet.data.augmentation.offline_copies import get_original_name
from shipdet.data.duplicates import compute_perceptual_hashes
from shipdet.data.holdout import find_training_images, restrict_held_out_splits
from shipdet.data.splits import (
    LEAKING_SPLIT_METHODS,
    compute_fingerprint,
    compute_image_digest,
    split_collection,
    subsample_dataset,
)
from shipdet.data.tiling import select_tile_size
from shipdet.errors import InputError, wrap_write_errors
from shipdet.launcher.config_validation import validate_config
from shipdet.launcher.continuation import find_parent_run, list_inherited_files
from shipdet.runs.digests import compute_code_digest, compute_job_digest, get_library_versions
from shipdet.runs.directory import Run, resolve_start_weights
from shipdet.runs.source_code import find_changed_imports, find_source_files, select_user_modules
from shipdet.runs.training_images import read_training_images
from shipdet.utils.files import compute_file_digest, compute_json_digest
from shipdet.utils.trust import record_trusted_config

logger = logging.getLogger(__name__)

MIN_SHIP_LENGTH_PX = 24  # `budget.image_size=auto` makes 75% of the ships at least this long in the network input
AUTO_IMAGE_SIZES_PX = range(320, 641, 32)


def resolve_config(config: DictConfig) -> tuple[SampleCollection, str]:
    """Validate and resolve `config` in place, and return its dataset and the dataset's fingerprint."""
    validate_config(config)
    if config.data.get("root") is not None:  # the stored path must not depend on the working directory
        config.data.root = str(Path(str(config.data.root)).expanduser().resolve())
    source_yaml = OmegaConf.to_yaml(config.data.source, resolve=True)
    collection, data_fingerprint = load_dataset(source_yaml, config.budget.max_images)
    if config.model.oriented is None:
        config.model.oriented = contains_oriented_boxes(collection.samples)
    train_samples = collection.predefined_splits.get("train") or collection.samples
    if config.budget.image_size == "auto":
        config.budget.image_size = select_image_size(train_samples)
    if config.tile_size == "auto":
        config.tile_size = select_tile_size(train_samples, config.budget.image_size)
        if config.tile_size and instantiate_config(config.augment).uses_full_resolution:
            config.tile_size = None  # this augmentation selects its own scales
        if config.tile_size:
            logger.info("Large scenes train on tiles of %d px, and are scored whole.", config.tile_size)
    OmegaConf.resolve(config)
    return collection, data_fingerprint


def prepare_run(config: DictConfig, sweep_directory: Path, overrides: list[str]) -> Run:
    """Resolve `config` in place, and return its run in `sweep_directory`, creating it if necessary."""
    collection, data_fingerprint = resolve_config(config)
    resolved_config = cast(dict[str, Any], OmegaConf.to_container(config))
    parent_run = find_parent_run(resolved_config, data_fingerprint) if config.resume else None
    input_digests = {
        "start": compute_file_digest(resolve_start_weights(config.start)) if config.start else None,
        "resume": parent_run.job["id"] if parent_run else None,
    }
    job_digest = compute_job_digest(resolved_config | input_digests, data_fingerprint)
    targets = set(find_targets(resolved_config))
    source_files = find_source_files(targets)
    user_modules = select_user_modules(source_files)
    record_trusted_config(resolved_config, [target for target in targets if target.rpartition(".")[0] in user_modules])
    stem = f"{config.model.name}-split{config.data.split_seed}-{job_digest[:10]}"
    code_digest = compute_code_digest(source_files)
    while changed_imports := find_changed_imports(run := Run(sweep_directory / f"{stem}-{code_digest[:6]}")):
        code_digest = compute_json_digest([code_digest, changed_imports])

    with wrap_write_errors(sweep_directory):
        sweep_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(sweep_directory / ".lock"):
        if not run.finished and (previous_run := _find_previous_run(sweep_directory, job_digest)) not in (None, run):
            assert previous_run
            if config.reuse_old_code:
                return previous_run
            verb = "use" if previous_run.finished else "resume"
            message = "The code has changed since %s ran. To %s it, add reuse_old_code=true."
            logger.info(message, previous_run.directory.name, verb)
        if run.directory.exists():
            return run
        start_images = read_training_images(resolve_start_weights(config.start)) if config.start else set()
        split_method, splits = (
            (parent_run.job["split"], parent_run.splits)
            if parent_run
            else _split_dataset(config, collection, start_images)
        )
        training_names = set(map(get_original_name, splits["train"] | splits["val"]))
        training_samples = [sample for sample in collection.samples if sample.name in training_names]
        metadata = {
            "id": uuid.uuid4().hex[:12],
            "job": job_digest,
            "data": data_fingerprint,
            "code": code_digest,
            "versions": get_library_versions(),
            "overrides": overrides,
            "class_names": collection.class_names,
            "split": split_method,
            "start_images": sorted(start_images),
            "image_hashes": sorted(compute_perceptual_hashes(training_samples)),
        }
        copied_files = {_format_copy_name(name, path): path for name, path in user_modules.items()}
        if parent_run:
            copied_files |= list_inherited_files(parent_run)
        return Run.create(run.directory, resolved_config, metadata, splits, copied_files)


def _find_previous_run(sweep_directory: Path, job_digest: str) -> Run | None:
    """Return the job's latest finished run under any code version, or else its latest interrupted run."""
    for filename in ("result.json", "last.ckpt"):
        if paths := list(sweep_directory.glob(f"*-{job_digest[:10]}-*/{filename}")):
            return Run(max(paths, key=lambda path: path.stat().st_mtime).parent)
    return None


def _format_copy_name(module_name: str, path: Path) -> str:
    """Return the path, relative to a run directory, of the copy of the module whose source is at `path`."""
    packages = module_name.split(".") if path.stem == "__init__" else module_name.split(".")[:-1]
    return "/".join(["code", *packages, path.name])


def _split_dataset(
    config: DictConfig, collection: SampleCollection, start_images: set[str]
) -> tuple[str, dict[str, dict[str, str]]]:
    """Return the split method, and for each split a mapping from image name to file digest."""
    split = split_collection(collection, config.data.split, config.data.fractions, config.data.split_seed)
    all_samples = [sample for samples in split.samples_by_split.values() for sample in samples]
    start_samples = find_training_images(all_samples, start_images, config.data.split in LEAKING_SPLIT_METHODS)
    splits = restrict_held_out_splits(split.samples_by_split, split.method, start_samples, config.data.split_seed)
    digests = {}
    for name, samples in splits.items():
        if not any(len(sample.boxes) for sample in samples):
            raise InputError(
                f"No {name} image shows a ship.", hint="Label more images, or try another data.split_seed."
            )
        digests[name] = {sample.name: compute_image_digest(sample) for sample in samples}
    if config.model.oriented and not contains_oriented_boxes(collection.samples):
        logger.warning(
            "Every label is an axis-aligned box, so this oriented model cannot learn true lengths or angles."
        )
    return split.method, digests


@cache
def load_dataset(source_yaml: str, max_images: int | None) -> tuple[SampleCollection, str]:
    """Return the subsampled dataset and its fingerprint. `source_yaml` is hashable, so a sweep loads it only once."""
    collection = instantiate_config(OmegaConf.create(source_yaml))
    return subsample_dataset(collection, max_images), compute_fingerprint(collection, max_images)


def select_image_size(samples: list[Sample]) -> int:
    """Return the smallest input size at which 75% of the ships reach `MIN_SHIP_LENGTH_PX`, or else the largest."""
    relative_lengths = np.concatenate([sample.boxes[:, 2:4].max(axis=1) / max(sample.size) for sample in samples])
    lower_quartile = np.quantile(relative_lengths, 0.25) if len(relative_lengths) else 1
    return next(
        (size for size in AUTO_IMAGE_SIZES_PX if size * lower_quartile >= MIN_SHIP_LENGTH_PX), AUTO_IMAGE_SIZES_PX[-1]
    )
