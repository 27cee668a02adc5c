"""Exclusion of training images and pre-labels from the held-out splits."""

from dataclasses import replace

import pytest

from shipdet.annotations.reader import read_dataset
from shipdet.data.duplicates import compute_perceptual_hashes
from shipdet.data.holdout import exclude_prelabels, find_training_images, restrict_held_out_splits
from shipdet.data.splits import compute_image_digest
from shipdet.errors import InputError
from shipdet.io.images import read_image, write_image


@pytest.fixture(scope="module")
def samples(synthetic_dataset):
    return read_dataset(synthetic_dataset).samples


def create_splits(samples, prelabeled_indices):
    flagged = [replace(sample, is_prelabeled=index in prelabeled_indices) for index, sample in enumerate(samples)]
    return {"train": flagged[:12], "val": flagged[12:16], "test": flagged[16:]}


@pytest.mark.parametrize(
    ("method", "expected_sizes"), [("random", [12, 4, 4]), ("grouped", [12, 4, 4]), ("own", [12, 2, 2])]
)
def test_unedited_prelabels_are_not_held_out(samples, method, expected_sizes):
    splits = restrict_held_out_splits(create_splits(samples, range(0, 20, 2)), method, set(), 0)
    assert [len(split_samples) for split_samples in splits.values()] == expected_sizes
    assert len({sample for split_samples in splits.values() for sample in split_samples}) == sum(expected_sizes)
    assert not any(sample.is_prelabeled for sample in splits["val"] + splits["test"])


def test_only_prelabels_train_with_a_warning_but_are_not_evaluated(samples, caplog):
    splits = create_splits(samples, range(20))
    assert restrict_held_out_splits(splits, "grouped", set(), 0) == splits
    assert "not accuracy" in caplog.text
    with pytest.raises(InputError, match="no editor has saved"):
        exclude_prelabels(splits["test"])


def test_reencoded_copy_matches_by_perceptual_hash(samples, tmp_path):
    original, *others = samples
    copy = replace(original, name="copy", image=tmp_path / "copy.jpg")
    write_image(copy.image, read_image(original.image)[::2, ::2])
    digests = {compute_image_digest(original), *compute_perceptual_hashes([original])}
    assert find_training_images([*samples, copy], digests) == {original, copy}
    assert find_training_images([*samples, copy], digests, allow_near_duplicates=True) == {original}
    assert find_training_images([*others, copy], digests, allow_near_duplicates=True) == {copy}
