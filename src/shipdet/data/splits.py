"""Partitioning of a collection into training, validation and test splits."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from shipdet.annotations.samples import SPLITS, Sample, SampleCollection, cache_per_sample
from shipdet.data.augmentation.offline_copies import create_copy_samples
from shipdet.data.duplicates import find_cross_split_duplicates, group_near_duplicates
from shipdet.errors import InputError, wrap_read_errors
from shipdet.utils.files import compute_file_digest, compute_json_digest

logger = logging.getLogger(__name__)

SPLIT_METHODS = ("auto", "predefined", "grouped", "random", "augmented")
LEAKING_SPLIT_METHODS = ("predefined", "random", "augmented")  # these may separate near-duplicates
K_FOLD_METHOD = re.compile(r"([0-9]{1,4})-fold")


@dataclass(frozen=True)
class Split:
    """The samples of each split, and the method that assigned them."""

    samples_by_split: dict[str, list[Sample]]  # train, val and test
    method: str  # "own" (predefined), "grouped", "random" or "augmented"


@cache_per_sample
def compute_image_digest(sample: Sample) -> str:
    """Return the digest of the sample's image file."""
    with wrap_read_errors(sample.image):
        return compute_file_digest(sample.image)


def compute_image_digests(samples: list[Sample]) -> dict[Sample, str]:
    """Return the image digest of each of `samples`, computed in parallel."""
    with ThreadPoolExecutor() as pool:
        return dict(zip(samples, pool.map(compute_image_digest, samples), strict=True))


def subsample_dataset(collection: SampleCollection, max_images: int | None) -> SampleCollection:
    """Return about `max_images` evenly spaced samples, including at least one of each predefined split."""
    if max_images is None or len(collection.samples) <= max_images:
        return collection
    step = len(collection.samples) / max_images
    selected = {collection.samples[int(index * step)] for index in range(max_images)}
    selected |= {
        sample
        for split_samples in collection.predefined_splits.values()
        if not selected.intersection(split_samples)
        for sample in split_samples[:2]
    }
    return collection.replace_samples({sample: sample for sample in collection.samples if sample in selected})


def compute_fingerprint(collection: SampleCollection, max_images: int | None = None) -> str:
    """Return a digest of all labels, the predefined splits and the images that a job with `max_images` can use.

    The digest is independent of the dataset's root directory.
    """
    labels = [_serialize_labels(sample, len(collection.class_names)) for sample in collection.samples]
    predefined_splits = {
        name: sorted(sample.name for sample in split_samples)
        for name, split_samples in collection.predefined_splits.items()
    }
    return compute_json_digest(
        [
            collection.class_names,
            labels,
            predefined_splits,
            list(compute_image_digests(subsample_dataset(collection, max_images).samples).values()),
        ]
    )


def _serialize_labels(sample: Sample, class_count: int) -> list[object]:
    """Ignored regions and flags are omitted at their defaults, so such data keeps its version 1 fingerprint."""
    fields: list[object] = [sample.name, sample.boxes.round(3).tolist(), sample.classes.tolist()]
    if len(sample.ignored_boxes) or not sample.is_exhaustive or not sample.has_angles:
        fields += [sample.ignored_boxes.round(3).tolist(), sample.is_exhaustive, sample.has_angles]
    if class_count > 1 and sample.ignored_classes is not None and len(sample.ignored_classes):
        fields.append(sample.ignored_classes.tolist())
    if sample.is_prelabeled:
        fields.append("prelabeled")
    return fields


def split_collection(collection: SampleCollection, method: str, fractions: Sequence[float], seed: int) -> Split:
    """Split `collection` into train, val and test.

    Args:
        collection: The samples to split.
        method: `grouped` assigns near-duplicates to the same split. `predefined` uses the dataset's splits.
            `auto` also drops the near-duplicates of their test images from train and val, and equals `grouped` if
            that leaves no train or test split. `random` assigns each sample independently. `augmented` adds
            augmented copies, then equals `random`. `5-fold` and the like call `split_k_fold`.
        fractions: The train, val and test fractions, which sum to 1.
        seed: Seed of the random assignment.
    """
    k_fold = K_FOLD_METHOD.fullmatch(str(method))
    if method not in SPLIT_METHODS and not k_fold:
        raise InputError(f"data.split={method} is not one of {', '.join(SPLIT_METHODS)}, or K-fold as in 5-fold")
    if len(fractions) != len(SPLITS) or min(fractions) <= 0 or abs(sum(fractions) - 1) > 0.011:
        raise InputError(f"data.fractions={list(fractions)} must be three positive fractions that sum to 1")
    if k_fold:
        groups = group_near_duplicates(collection.samples, compute_image_digests(collection.samples))
        return Split(split_k_fold(groups, int(k_fold[1]), fractions, seed), "grouped")
    rng = np.random.default_rng(seed)
    if method in ("auto", "predefined"):
        if splits := _resolve_predefined_splits(collection, fractions, rng, drop_near_duplicates=method == "auto"):
            return Split(splits, "own")
        if method == "predefined":
            raise InputError("data.split=predefined, but the dataset defines no training and held-out splits")
    samples = collection.samples
    if method == "augmented":
        samples = [variant for sample in samples for variant in (sample, *create_copy_samples(sample))]
    if method in ("random", "augmented"):
        return Split(
            dict(zip(SPLITS, partition_groups([[sample] for sample in samples], fractions, rng), strict=True)), method
        )
    groups = group_near_duplicates(samples, compute_image_digests(samples))
    return Split(dict(zip(SPLITS, partition_groups(groups, fractions, rng), strict=True)), "grouped")


def split_k_fold(
    groups: list[list[Sample]], fold_count: int, fractions: Sequence[float], seed: int
) -> dict[str, list[Sample]]:
    """Return train, val and test, where test is fold `seed % fold_count` of partition `seed // fold_count`.

    Seeds 0 to `fold_count - 1` therefore test each sample exactly once. No group is divided. The other folds are split
    in the ratio of the train and val `fractions`.
    """
    if not 2 <= fold_count <= len(groups):
        raise InputError(
            f"data.split={fold_count}-fold needs at least 2 folds and at most one per group of near-duplicates, "
            f"of which there are {len(groups)}"
        )
    partition_index, test_fold_index = divmod(seed, fold_count)
    rng = np.random.default_rng(partition_index)
    shuffled_groups = [groups[index] for index in rng.permutation(len(groups))]
    fold_sizes = np.zeros(fold_count, int)
    test: list[Sample] = []
    other_groups = []
    for group in sorted(shuffled_groups, key=len, reverse=True):  # largest first, which balances the folds
        fold_index = fold_sizes.argmin()
        fold_sizes[fold_index] += len(group)
        if fold_index == test_fold_index:
            test += group
        else:
            other_groups.append(group)
    val_fraction = fractions[1] / (fractions[0] + fractions[1])
    train, val = partition_groups(other_groups, (1 - val_fraction, val_fraction), rng)
    return {"train": train, "val": val, "test": sorted(test, key=lambda sample: sample.name)}


def _resolve_predefined_splits(
    collection: SampleCollection, fractions: Sequence[float], rng: np.random.Generator, drop_near_duplicates: bool
) -> dict[str, list[Sample]] | None:
    """Return the predefined splits, made disjoint by image digest, or None if train or test would be empty.

    The test split is never changed, so scores remain those of the dataset's own test images.
    """
    digests = compute_image_digests(collection.samples)

    def exclude_by_digest(samples: list[Sample], others: list[Sample]) -> list[Sample]:
        excluded_digests = {digests[sample] for sample in others}
        return [sample for sample in samples if digests[sample] not in excluded_digests]

    listed, val, test = (collection.predefined_splits.get(name, []) for name in SPLITS)
    unlisted = exclude_by_digest(collection.samples, listed + val + test)
    listed, unlisted = (listed, unlisted) if listed else (unlisted, [])
    val = exclude_by_digest(val, listed)
    test = test or val  # without a test split, the validation split is used for testing
    train, val = exclude_by_digest(listed, test), exclude_by_digest(val, test)
    if not train or not test:
        return None
    if len(train) < len(listed):
        logger.info("Excluded %d images from training, because they are also test images", len(listed) - len(train))
    if unlisted:
        logger.info("Excluded %d images that are in no predefined split", len(unlisted))
    if drop_near_duplicates and (duplicates := find_cross_split_duplicates(test, train + val, digests)):
        train, val = ([sample for sample in samples if sample not in duplicates] for samples in (train, val))
        message = "Excluded %d near-duplicates of test images from training. data.split=predefined keeps them."
        logger.info(message, len(duplicates))
        if not train:
            return None
    if not val:
        train, val = partition_groups(group_near_duplicates(train, digests), (1 - fractions[1], fractions[1]), rng)
    return {"train": train, "val": val, "test": test}


def partition_groups(
    groups: list[list[Sample]], fractions: Sequence[float], rng: np.random.Generator
) -> list[list[Sample]]:
    """Randomly assign each of `groups` to one split. Split sizes approximate `fractions`, and no split is empty."""
    sample_count = sum(map(len, groups))
    if len(groups) < len(fractions):
        hint = "Add other scenes, or accept the leak with data.split=random." if sample_count >= len(fractions) else ""
        raise InputError(
            f"{sample_count} images, in {len(groups)} groups of near-duplicates, are too few to split. {hint}"
        )
    remaining = [groups[index] for index in rng.permutation(len(groups))]
    held_out_splits: list[list[Sample]] = []
    for split_index, fraction in enumerate(fractions[1:], 1):
        capacity = max(round(sample_count * fraction), 1)
        group_indices: list[int] = []
        # Reserve one group for train and for each later split.
        max_group_count = len(remaining) - (len(fractions) - split_index)
        for index, group in enumerate(remaining):
            if len(group) <= capacity and len(group_indices) < max_group_count:
                capacity -= len(group)
                group_indices.append(index)
        selected_indices = set(group_indices or [int(np.argmin([len(group) for group in remaining]))])
        held_out_splits.append([sample for index in selected_indices for sample in remaining[index]])
        remaining = [group for index, group in enumerate(remaining) if index not in selected_indices]
    train = [sample for group in remaining for sample in group]
    return [sorted(split_samples, key=lambda sample: sample.name) for split_samples in (train, *held_out_splits)]
