from dataclasses import replace

import albumentations
import cv2
import numpy as np
import pytest
import torch

from shipdet.annotations.reader import read_dataset
from shipdet.config import compose_config, instantiate_config
from shipdet.data.augmentation.batched import BatchedPhotometry
from shipdet.data.augmentation.fog import Fog
from shipdet.data.augmentation.pipeline import Augmentation, apply_photometric_transforms
from shipdet.data.loading.batch import Batch, PackedBatch
from shipdet.data.loading.datasets import ResizedImages, SampleKey, TrainingDataset
from shipdet.data.loading.device_augmentation import (
    BatchRenderer,
    ParameterDataset,
    collate_sampled_items,
    supports_device_augmentation,
)
from shipdet.data.loading.device_cache import DeviceImageCache
from shipdet.inference.refinement import extract_box_crops
from shipdet.models.structures import PADDING_BOX

CPU = torch.device("cpu")
TRANSFORMS = [
    albumentations.RandomBrightnessContrast(p=0.8),
    albumentations.HueSaturationValue(p=0.8),
    albumentations.HueSaturationValue(hue_shift_limit=0, val_shift_limit=0, p=0.8),
    albumentations.CoarseDropout(num_holes_range=(2, 6), fill=7, p=0.8),
    albumentations.RandomRain(drop_length=12, blur_value=2, brightness_coefficient=0.85, p=0.8),
    albumentations.RandomRain(blur_value=3, p=0.8),
    Fog(p=0.8),
]


def create_smooth_image(rng, size):
    return cv2.resize(rng.integers(256, size=(size[1] // 6, size[0] // 6, 3), dtype=np.uint8), size)


def compute_absolute_error(actual, expected):
    return (torch.as_tensor(actual).float() - torch.as_tensor(expected).float()).abs()


def create_dataset(directory, *overrides):
    """Return a dataset with a refiner, whose samples include each kind of partial label."""
    samples = read_dataset(directory).samples[:6]
    samples[1] = replace(samples[1], boxes=np.zeros((0, 5)), classes=np.zeros(0, int))
    samples[2] = replace(samples[2], has_angles=False)
    samples[3] = replace(samples[3], is_exhaustive=False)
    augmentation = instantiate_config(compose_config(*overrides).augment)
    return TrainingDataset(ResizedImages(samples, 128, augmentation.oriented, 1e9, True), augmentation, 10)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
def test_batched_transform_matches_albumentations(rng, transform):
    image = create_smooth_image(rng, (96, 64))
    photometry = BatchedPhotometry([transform], (96, 64))
    parameters = np.stack([photometry.sample_parameters(np.random.default_rng(seed)) for seed in range(12)])
    actual = photometry(torch.from_numpy(image).float().expand(12, -1, -1, -1), torch.from_numpy(parameters))
    expected = np.stack([apply_photometric_transforms(image, [transform], np.random.default_rng(i)) for i in range(12)])
    error = compute_absolute_error(actual, expected)
    assert compute_absolute_error(image, expected).mean() > 2
    assert error.mean() < 1
    assert (error > 6).float().mean() < 0.002  # OpenCV quantizes the hue, and clips streaks before it rasterizes them


def test_device_crops_match_inference_crops_at_every_oversampling_factor(rng):
    image = create_smooth_image(rng, (480, 360))
    boxes = np.array([[240, 180, 30, 9, 0.3], [200, 150, 220, 30, -1], [10, 350, 330, 90, 2], [240, 180, 600, 200, 0]])
    cache = DeviceImageCache([(5, 7), (480, 360)], CPU)
    cache.store_image(1, image)
    actual = cache.extract_box_crops(torch.ones(4, dtype=torch.long), torch.from_numpy(boxes).float())
    assert compute_absolute_error(actual, extract_box_crops(image, boxes)).max() < 3


@pytest.mark.parametrize(
    "overrides", ["model=yolo_lfvm augment=standard", "model=yolo_lfvm augment=crops", "model=yolov7 augment=both"]
)
def test_device_batch_matches_cpu_batch(synthetic_dataset, overrides):
    dataset = create_dataset(synthetic_dataset, *overrides.split())
    keys = [SampleKey(0, 1, index) for index in range(len(dataset))]
    expected = Batch.from_examples([dataset[key] for key in keys])
    parameter_dataset = ParameterDataset(dataset)
    items = [parameter_dataset[key] for key in keys]
    tensors = PackedBatch.from_arrays(collate_sampled_items(items, pad=False)).unpack()
    actual = Batch.from_tensors(BatchRenderer(parameter_dataset, CPU).render_batch(tensors))
    assert compute_absolute_error(actual.images, expected.images).mean(dim=(1, 2, 3)).max() < 1.5
    assert compute_absolute_error(actual.crops, expected.crops).mean(dim=(1, 2, 3)).max() < 1.5
    torch.testing.assert_close(actual.crop_targets, expected.crop_targets)
    torch.testing.assert_close(vars(actual.targets), vars(expected.targets))


def test_padded_batches_have_one_layout_and_keep_their_labels(synthetic_dataset):
    dataset = ParameterDataset(create_dataset(synthetic_dataset, "model=yolo_lfvm", "augment=standard"))
    layouts = set()
    for epoch in range(10):
        items = [dataset[SampleKey(0, epoch, index)] for index in (0, epoch % 6)]
        arrays = collate_sampled_items(items, pad=True)
        boxes = np.concatenate([item.labels.boxes for item in items])
        np.testing.assert_array_equal(arrays["boxes"][: len(boxes)], boxes)
        assert (arrays["boxes"][len(boxes) :] == PADDING_BOX).all()
        layouts.add(PackedBatch.from_arrays(arrays).layout)
    assert len(layouts) == 1


def test_device_augmentation_requires_supported_transforms_and_enough_memory(synthetic_dataset):
    dataset = create_dataset(synthetic_dataset, "model=yolo_lfvm")
    assert supports_device_augmentation(dataset, 1e9)
    assert not supports_device_augmentation(dataset, 1e5)
    for transform in (albumentations.ToGray(), albumentations.RandomBrightnessContrast(brightness_by_max=False)):
        dataset.augmentation = Augmentation(True, color=[transform])
        assert not supports_device_augmentation(dataset, 1e9)
