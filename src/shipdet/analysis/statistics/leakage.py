"""Detection of test images with a near-duplicate in the training split."""

from collections.abc import Iterable, Mapping

from shipdet.annotations.samples import Sample
from shipdet.data.augmentation.offline_copies import get_original_name
from shipdet.data.duplicates import find_cross_split_duplicates, group_near_duplicates

SplitDigests = Mapping[str, Mapping[str, str]]  # as in splits.json: split name -> image name -> digest


def compute_leakage_fraction(splits: SplitDigests, samples: Iterable[Sample] = ()) -> float:
    """Return the fraction of test images with a near-duplicate in the training split.

    Without `samples`, only exact and augmented copies are detected.
    """
    digests = _get_original_digests(splits)
    train_names = [get_original_name(name) for name in splits["train"]]
    test_names = [get_original_name(name) for name in splits["test"]]
    training_digests = {digests[name] for name in train_names}
    if originals := _index_originals(samples):
        train_samples = [originals[name] for name in dict.fromkeys(train_names)]
        test_samples = [originals[name] for name in dict.fromkeys(test_names)]
        sample_digests = {originals[name]: digest for name, digest in digests.items()}
        duplicates = find_cross_split_duplicates(train_samples, test_samples, sample_digests)
        training_digests |= {sample_digests[sample] for sample in duplicates}
    return sum(digests[name] in training_digests for name in test_names) / len(test_names)


def get_test_group_indices(splits: SplitDigests, samples: Iterable[Sample]) -> list[int]:
    """Return the index of each test image's near-duplicate group. Augmented copies are in their original's group."""
    originals = _index_originals(samples)
    sample_digests = {originals[name]: digest for name, digest in _get_original_digests(splits).items()}
    groups = group_near_duplicates(list(originals.values()), sample_digests)
    group_indices = {sample: index for index, group in enumerate(groups) for sample in group}
    return [group_indices[originals[get_original_name(name)]] for name in splits["test"]]


def _index_originals(samples: Iterable[Sample]) -> dict[str, Sample]:
    """Map each original's name to its sample, or to one of its augmented copies if the original is absent."""
    sorted_samples = sorted(samples, key=lambda sample: sample.name, reverse=True)  # originals overwrite their copies
    return {get_original_name(sample.name): sample for sample in sorted_samples}


def _get_original_digests(splits: SplitDigests) -> dict[str, str]:
    digests = {name: digest for split_digests in splits.values() for name, digest in split_digests.items()}
    return {get_original_name(name): digests.get(get_original_name(name), digest) for name, digest in digests.items()}
