"""Cross-validation splits."""

import numpy as np
import pytest
from PIL import Image

from shipdet.annotations.samples import Sample, SampleCollection
from shipdet.data.splits import split_collection
from shipdet.errors import InputError

FRACTIONS = (0.8, 0.1, 0.1)


@pytest.fixture
def collection(tmp_path):
    """Ten scenes with two identical images each."""
    samples = []
    for index in range(20):
        path = tmp_path / f"{index // 2}-{index % 2}.png"
        Image.fromarray(np.random.default_rng(index // 2).integers(0, 255, (32, 32, 3), np.uint8)).save(path)
        samples.append(Sample(path.name, path, (32, 32), np.zeros((0, 5)), np.zeros(0, int)))
    return SampleCollection(samples, ["ship"])


def test_folds_test_each_sample_once_and_keep_duplicates_together(collection):
    test_names = []
    for seed in range(5):
        parts = split_collection(collection, "5-fold", FRACTIONS, seed).samples_by_split
        assert len(parts["test"]) == 4
        assert sum(map(len, parts.values())) == 20
        assert sum(len({sample.name[0] for sample in samples}) for samples in parts.values()) == 10
        test_names += [sample.name for sample in parts["test"]]
    assert sorted(test_names) == [sample.name for sample in collection.samples]


@pytest.mark.parametrize("method", ["1-fold", "11-fold"])
def test_invalid_fold_count_is_rejected(collection, method):
    with pytest.raises(InputError, match="at least 2 folds"):
        split_collection(collection, method, FRACTIONS, 0)
