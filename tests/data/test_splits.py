import shutil
from dataclasses import replace

import numpy as np
import pytest

from shipdet.annotations.reader import read_dataset
from shipdet.data.splits import compute_fingerprint, partition_groups, split_collection, subsample_dataset
from shipdet.errors import InputError
from shipdet.io.images import read_image, write_image

FRACTIONS = (0.6, 0.2, 0.2)


def get_names_by_split(collection, method="auto", seed=0):
    splits = split_collection(collection, method, FRACTIONS, seed).samples_by_split
    return {name: {sample.name for sample in split_samples} for name, split_samples in splits.items()}


def test_random_split_is_seeded_and_matches_fractions(synthetic_dataset):
    collection = read_dataset(synthetic_dataset)
    first = get_names_by_split(collection, "random")
    assert [len(split_samples) for split_samples in first.values()] == [12, 4, 4]
    assert len(set.union(*first.values())) == 20
    assert first == get_names_by_split(collection, "random") != get_names_by_split(collection, "random", seed=1)


def test_near_duplicates_are_assigned_to_one_split(synthetic_dataset, tmp_path, rng):
    root = shutil.copytree(synthetic_dataset, tmp_path / "video")
    for image in sorted((root / "images").iterdir()):
        next_frame = np.roll(read_image(image), 2, axis=1) * 0.9 + rng.normal(0, 3, (384, 512, 3))
        write_image(image.with_stem(f"{image.stem}b"), next_frame.clip(0, 255).astype(np.uint8))
        shutil.copy(root / "labels" / f"{image.stem}.txt", root / "labels" / f"{image.stem}b.txt")
    collection = read_dataset(root)

    def count_scenes_per_split(method, seed):
        return [
            len({name[:12] for name in split_samples})
            for split_samples in get_names_by_split(collection, method, seed).values()
        ]

    assert all(count_scenes_per_split("auto", seed) == [12, 4, 4] for seed in range(5))
    assert sum(count_scenes_per_split("random", 0)) > 20


def test_consecutive_real_frames_are_assigned_to_one_split(real_data_directory):
    collection = read_dataset(real_data_directory / "seaships")
    consecutive_frames = {f"JPEGImages/{frame_index:06d}.jpg" for frame_index in range(642, 646)}
    for seed in range(5):
        splits = get_names_by_split(collection, "grouped", seed)
        assert any(consecutive_frames <= split_samples for split_samples in splits.values())
        assert [len(split_samples) for split_samples in splits.values()] == [539, 179, 179]


def test_predefined_splits_are_preserved(synthetic_dataset):
    collection = read_dataset(synthetic_dataset)
    predefined_splits = {
        "train": collection.samples[:10],
        "val": collection.samples[10:13],
        "test": collection.samples[13:],
    }
    assert (
        split_collection(
            replace(collection, predefined_splits=predefined_splits), "auto", FRACTIONS, 3
        ).samples_by_split
        == predefined_splits
    )
    assert len(get_names_by_split(replace(collection, predefined_splits=predefined_splits), "random")["test"]) == 4


@pytest.mark.parametrize(("method", "expected_sizes"), [("auto", [10, 3, 7]), ("predefined", [11, 4, 7])])
def test_near_duplicates_of_predefined_test_images_are_dropped(synthetic_dataset, tmp_path, method, expected_sizes):
    collection = read_dataset(synthetic_dataset)
    samples = collection.samples
    copies = [replace(samples[index], name=f"{index}.png", image=tmp_path / f"{index}.png") for index in (13, 14)]
    for copy, original in zip(copies, samples[13:15], strict=True):
        write_image(copy.image, read_image(original.image))
    predefined_splits = {"train": samples[:10] + copies[:1], "val": samples[10:13] + copies[1:], "test": samples[13:]}
    collection = replace(collection, samples=samples + copies, predefined_splits=predefined_splits)
    splits = split_collection(collection, method, FRACTIONS, 0).samples_by_split
    assert splits["test"] == samples[13:]
    assert [len(split_samples) for split_samples in splits.values()] == expected_sizes


def test_predefined_method_requires_predefined_splits(synthetic_dataset):
    with pytest.raises(InputError, match="defines no training"):
        get_names_by_split(read_dataset(synthetic_dataset), "predefined")


@pytest.mark.parametrize("case", ["missing", "test", "copies of test", "train", "only held out"])
def test_unusable_validation_images_are_replaced_from_train(synthetic_dataset, tmp_path, case):
    collection = read_dataset(synthetic_dataset)
    train, test = collection.samples[:15], collection.samples[15:]
    copies = [replace(sample, name=f"val/{sample.name}") for sample in test]
    predefined_splits = {
        "missing": {"train": train, "test": test},
        "test": {"train": train, "val": test, "test": test},
        "copies of test": {"train": train, "val": copies, "test": test},
        "train": {"train": train, "val": train, "test": test},
        "only held out": {"train": train, "val": test},
    }[case]
    samples = collection.samples + copies * (case == "copies of test")
    splits = split_collection(
        replace(collection, samples=samples, predefined_splits=predefined_splits), "auto", FRACTIONS, 0
    ).samples_by_split
    assert splits["test"] == test
    assert len(splits["val"]) == 3
    assert sorted(splits["train"] + splits["val"], key=lambda sample: sample.name) == train


def test_test_images_are_excluded_from_train_and_val(synthetic_dataset):
    collection = read_dataset(synthetic_dataset)
    splits = get_names_by_split(
        replace(collection, predefined_splits={"train": collection.samples, "test": collection.samples[:5]})
    )
    assert len(splits["test"]) == 5
    assert not splits["test"] & (splits["train"] | splits["val"])


def test_partition_has_no_empty_split_and_preserves_groups(synthetic_dataset, rng):
    samples = read_dataset(synthetic_dataset).samples
    for _ in range(100):
        boundaries = np.sort(rng.choice(np.arange(1, 20), rng.integers(2, 8), replace=False))
        groups = [list(group) for group in np.split(np.array(samples), boundaries)]
        splits = [set(split_samples) for split_samples in partition_groups(groups, FRACTIONS, rng)]
        assert all(splits) and sum(map(len, splits)) == 20
        assert all(any(set(group) <= split_samples for split_samples in splits) for group in groups)
    with pytest.raises(InputError, match="too few to split"):
        partition_groups([samples[:10], samples[10:]], FRACTIONS, rng)


def test_subsampling_retains_every_predefined_split(synthetic_dataset):
    collection = read_dataset(synthetic_dataset)
    subsampled = subsample_dataset(
        replace(collection, predefined_splits={"train": collection.samples[:19], "test": collection.samples[19:]}), 5
    )
    assert [len(split_samples) for split_samples in subsampled.predefined_splits.values()] == [5, 1]


def test_fingerprint_depends_on_content_and_not_on_root(synthetic_dataset, tmp_path):
    root = shutil.copytree(synthetic_dataset, tmp_path / "moved")
    fingerprints = [compute_fingerprint(read_dataset(synthetic_dataset))]
    assert compute_fingerprint(read_dataset(root)) == fingerprints[0]
    shutil.copy(root / "images/00001.jpg", root / "images/00000.jpg")
    fingerprints.append(compute_fingerprint(read_dataset(root)))
    (root / "labels/00000.txt").write_text("")
    assert len({*fingerprints, compute_fingerprint(read_dataset(root))}) == 3
