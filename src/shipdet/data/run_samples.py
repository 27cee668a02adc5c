"""Loading and verification of the samples that a run directory lists."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from shipdet.annotations.diagnostics import suppress_dataset_warnings
from shipdet.annotations.samples import SPLITS, Sample, SampleCollection, normalize_class_name
from shipdet.config import instantiate_config
from shipdet.data import sources
from shipdet.data.augmentation.offline_copies import create_copy_samples, materialize_copy
from shipdet.data.splits import compute_fingerprint, compute_image_digests
from shipdet.errors import AmbiguousFormatError, InputError
from shipdet.runs.directory import Run


def load_run_samples(
    run: Run, root: str | None = None, split_names: tuple[str, ...] = SPLITS
) -> dict[str, list[Sample]]:
    """Return the samples of each split named in `split_names`, with the class indices of its model.

    `root` overrides the run's `data.root`. Raises `InputError` if an image is missing or its digest has changed.
    """
    collection = _load_collection(run, root)
    digests_by_split = {split: run.splits[split] for split in split_names}
    expected_digests = {
        name: image_digest for digests in digests_by_split.values() for name, image_digest in digests.items()
    }
    is_augmented = run.job["split"] == "augmented"
    copies = {copy for sample in collection.samples for copy in create_copy_samples(sample)} if is_augmented else set()
    actual_digests = compute_image_digests(
        [sample for sample in (*collection.samples, *copies) if sample.name in expected_digests]
    )
    intact_names = {sample.name for sample, digest in actual_digests.items() if expected_digests[sample.name] == digest}
    if missing_names := sorted(expected_digests.keys() - intact_names):
        raise InputError(
            f"{len(missing_names)} of the run's images are missing or changed, such as {missing_names[0]}. "
            "To score other data, select its config group too, as in data=folder data.root=/path/to/folder."
        )
    samples = [
        materialize_copy(sample, image_digest) if sample in copies else sample
        for sample, image_digest in actual_digests.items()
    ]
    samples = remap_to_model_classes(samples, collection.class_names, run.job["class_names"])
    samples_by_name = {sample.name: sample for sample in samples}
    return {split: [samples_by_name[name] for name in names] for split, names in digests_by_split.items()}


def _load_collection(run: Run, root: str | None) -> SampleCollection:
    """Load the run's dataset. If it has labels in several formats, use the one that matches the run's fingerprint."""
    config = run.config
    if root is not None:
        config.data.source.root = root

    is_built_in = config.data.source._target_.rpartition(".")[0] == sources.__name__
    options = {"validate": False} if is_built_in else {}  # the launcher has validated the dataset

    def read_collection(**kwargs: str) -> SampleCollection:
        with suppress_dataset_warnings():
            return restore_run_collection(run, instantiate_config(config.data.source, **options, **kwargs))

    try:
        return read_collection()
    except AmbiguousFormatError as error:
        for label_format in error.formats:
            with suppress(InputError):
                collection = read_collection(label_format=label_format)
                if compute_fingerprint(collection, config.budget.max_images) == run.job["data"]:
                    return collection
        raise


def restore_run_collection(run: Run, collection: SampleCollection) -> SampleCollection:
    """Return the images and objects of `collection` that `run` was trained and scored on. It must be the run's data."""
    if run.job["format_version"] == 1:
        collection = collection.version_1_collection or collection
    return apply_label_rules(run, collection)


def apply_label_rules(run: Run, collection: SampleCollection) -> SampleCollection:
    """Return `collection` with its labels as the format version of `run` defines them.

    In version 1, difficult objects are ordinary labels, and everything else is background.
    """
    if run.job["format_version"] > 1:
        return collection
    return collection.replace_samples({sample: _to_version_1(sample) for sample in collection.samples})


def _to_version_1(sample: Sample) -> Sample:
    boxes, classes = sample.version_1_labels or (sample.boxes, sample.classes)
    return Sample(sample.name, sample.image, sample.size, boxes, classes, source=sample.source)


def remap_to_model_classes(samples: list[Sample], class_names: list[str], model_class_names: list[str]) -> list[Sample]:
    """Return `samples` with their class indices remapped from `class_names` to `model_class_names`.

    Classes are matched by name, since two datasets may order them differently. If only the model's class names are
    numeric, they are matched by index.
    """
    index_by_key = {normalize_class_name(name): model_index for model_index, name in enumerate(model_class_names)}
    match_by_index = all(map(str.isdecimal, model_class_names)) and not any(map(str.isdecimal, class_names))
    keys = [
        str(class_index) if match_by_index else normalize_class_name(name)
        for class_index, name in enumerate(class_names)
    ]
    mapping = np.array([index_by_key.get(key, -1) for key in keys], np.int64)
    for sample in samples:
        if unknown_names := [class_names[class_index] for class_index in sample.classes if mapping[class_index] < 0]:
            raise InputError(
                f"{sample.image} shows a '{unknown_names[0]}', but the model knows only {model_class_names}"
            )
    # A region of a class that the model lacks matches no detection. The last entry maps -1 to itself.
    region_mapping = np.append(np.where(mapping < 0, len(model_class_names), mapping), -1)
    return [
        replace(
            sample,
            classes=mapping[sample.classes],
            ignored_classes=None if sample.ignored_classes is None else region_mapping[sample.ignored_classes],
        )
        for sample in samples
    ]
