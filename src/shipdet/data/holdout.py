"""Exclusion of images that cannot be scored from the held-out splits.

Those are the images that the model has already been trained on, and those whose labels are a model's own predictions.
"""

import logging
from collections.abc import Collection

import numpy as np

from shipdet.annotations.samples import Sample
from shipdet.data.duplicates import HASH_LENGTH, compute_perceptual_hashes, find_hash_matches, group_near_duplicates
from shipdet.data.splits import compute_image_digests
from shipdet.errors import InputError

logger = logging.getLogger(__name__)

SamplesBySplit = dict[str, list[Sample]]


def find_training_images(
    samples: list[Sample], training_digests: Collection[str], allow_near_duplicates: bool = False
) -> set[Sample]:
    """Return the `samples` whose image is in `training_digests`, which holds file digests and perceptual hashes.

    With `allow_near_duplicates`, a training image whose own file is among `samples` matches only that file.
    """
    if not training_digests:
        return set()
    copies = {sample for sample, digest in compute_image_digests(samples).items() if digest in training_digests}
    hashes = {digest for digest in training_digests if len(digest) == HASH_LENGTH}
    if allow_near_duplicates:
        hashes.difference_update(compute_perceptual_hashes(list(copies)))
    return copies | find_hash_matches(samples, list(hashes))


def exclude_prelabels(samples: list[Sample]) -> list[Sample]:
    """Return `samples` without those that have unedited pre-labels. Raises `InputError` if that leaves none."""
    labeled_samples = [sample for sample in samples if not sample.is_prelabeled]
    if excluded_count := len(samples) - len(labeled_samples):
        if not labeled_samples:
            cause = "Every image to be scored has a model's pre-labels that no editor has saved."
            raise InputError(cause, hint="Review and save them. To score them as they are, select the split `all`.")
        logger.info("Excluded %d images whose pre-labels no editor has saved.", excluded_count)
    return labeled_samples


def restrict_held_out_splits(
    splits: SamplesBySplit, method: str, start_samples: set[Sample], seed: int
) -> SamplesBySplit:
    """Return `splits` without the `start=` model's images in test, and without unedited pre-labels in val and test.

    A split keeps its pre-labels, with a warning, if it would otherwise have no ship.

    Args:
        splits: The samples of train, val and test.
        method: `Split.method`. A predefined split (`"own"`) only loses images. Otherwise they move to train, in
            exchange for eligible training images. For `"grouped"`, near-duplicates move together.
        start_samples: The samples that the `start=` model was trained on.
        seed: Seed of the selection of replacements.
    """
    if leaked_count := len(start_samples.intersection(splits["test"])):
        previous_size = len(splits["test"])
        splits = _replace_samples(splits, "test", start_samples, method, seed)
        if not splits["test"]:
            cause = "The start= model was trained on every image that could form the test split."
            raise InputError(cause, hint="Add new images, or use the split that it was trained with.")
        message = "Removed %d images that the start= model was trained on from the test split, which now has %d of %d."
        logger.info(message, leaked_count, len(splits["test"]), previous_size)
    prelabeled_samples = {sample for samples in splits.values() for sample in samples if sample.is_prelabeled}
    for name, excluded in (("test", prelabeled_samples | start_samples), ("val", prelabeled_samples)):
        if not (prelabeled_count := len(prelabeled_samples.intersection(splits[name]))):
            continue
        restricted_splits = _replace_samples(splits, name, excluded, method, seed)
        if any(len(sample.boxes) for sample in restricted_splits[name]):
            splits = restricted_splits
            logger.info("Removed %d images with unedited pre-labels from the %s split.", prelabeled_count, name)
        else:
            message = (
                "Too few images have been saved by an editor, so %d of the %d %s images have unedited pre-labels. "
                "Their scores measure agreement with the pre-labeling model, not accuracy."
            )
            logger.warning(message, prelabeled_count, len(splits[name]), name)
    return splits


def _replace_samples(
    splits: SamplesBySplit, name: str, excluded: set[Sample], method: str, seed: int
) -> SamplesBySplit:
    """Remove `excluded` from the split `name`, and refill it from train, up to its previous size."""
    if method == "own":
        return splits | {name: [sample for sample in splits[name] if sample not in excluded]}
    digests = compute_image_digests(splits["train"] + splits[name])

    def list_eligible_groups(samples: list[Sample]) -> list[list[Sample]]:
        groups = group_near_duplicates(samples, digests) if method == "grouped" else [[sample] for sample in samples]
        return [group for group in groups if excluded.isdisjoint(group)]

    held_out = {sample for group in list_eligible_groups(splits[name]) for sample in group}
    groups = list_eligible_groups(splits["train"])
    for index in np.random.default_rng(seed).permutation(len(groups)):
        if len(held_out) + len(groups[index]) <= len(splits[name]):
            held_out.update(groups[index])
    train_samples = [sample for sample in digests if sample not in held_out]
    return splits | {"train": train_samples, name: sorted(held_out, key=lambda sample: sample.name)}
