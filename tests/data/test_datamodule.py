import json
import shutil

import numpy as np
import pytest

from shipdet.annotations.reader import read_dataset
from shipdet.config import compose_config, instantiate_config
from shipdet.data.loading.datamodule import EpochBatchSampler
from shipdet.data.loading.datasets import ResizedImages, SampleKey, TrainingDataset
from shipdet.data.splits import split_collection
from shipdet.geometry.boxes import to_corners


def test_sampler_covers_all_samples_and_reshuffles_each_epoch():
    def get_sample_order(epoch):
        return [key.sample for batch in EpochBatchSampler(21, 8, 0, lambda: epoch) for key in batch]

    assert len(get_sample_order(0)) == 24
    assert set(get_sample_order(0)) == set(range(21))
    assert get_sample_order(0) == get_sample_order(0) != get_sample_order(1)


def test_cache_respects_size_limit_and_does_not_affect_items(synthetic_dataset):
    samples = read_dataset(synthetic_dataset).samples
    partly_cached, fully_cached = (ResizedImages(samples, 128, True, cache_bytes) for cache_bytes in (200_000, 1e9))
    assert 0 < sum(image.nbytes for image, _ in partly_cached.cache) <= 200_000
    assert len(fully_cached.cache) == 20
    augmentation = instantiate_config(compose_config("model=yolo_lfvm", "augment=standard").augment)
    first, second = (TrainingDataset(images, augmentation, 10) for images in (partly_cached, fully_cached))
    np.testing.assert_array_equal(first[SampleKey(0, 1, 19)][0].image, second[SampleKey(0, 1, 19)][0].image)
    assert (first[SampleKey(0, 1, 19)][0].image != first[SampleKey(0, 2, 19)][0].image).any()


def test_seaships_config_uses_published_class_order(real_data_directory):
    collection = instantiate_config(
        compose_config(f"data.root='{real_data_directory / 'seaships-original'}'").data.source
    )
    assert collection.class_names[0::5] == ["ore carrier", "passenger ship"]
    assert collection.samples[0].classes.tolist() == [0]
    np.testing.assert_allclose(collection.samples[0].boxes, [[1142.5, 503.5, 389, 55, 0]])


def test_dalian_config_reads_and_splits_anylabeling_dataset(real_data_directory, tmp_path):
    originals = read_dataset(real_data_directory / "hrsc2016").samples[:30]
    for index, sample in enumerate(originals):
        shutil.copy(sample.image, tmp_path / f"DJI_{index:04d}.JPG")
        class_name = ["fishing vessel", "law enforcement vessel", "tug"][index % 3]
        shapes = [
            {"label": class_name, "shape_type": "rotation", "points": corners.tolist()}
            for corners in to_corners(sample.boxes)
        ]
        (tmp_path / f"DJI_{index:04d}.json").write_text(json.dumps({"shapes": shapes}))
    data_config = compose_config("data=dalian", f"data.root='{tmp_path}'").data
    collection = instantiate_config(data_config.source)
    for index, (sample, original) in enumerate(zip(collection.samples, originals, strict=True)):
        assert sample.boxes == pytest.approx(original.boxes, abs=1e-2)
        assert set(sample.classes) <= {index % 3}
    splits = split_collection(collection, data_config.split, data_config.fractions, 0).samples_by_split
    assert [len(split_samples) for split_samples in splits.values()] == [24, 3, 3]
