"""Training augmentation on the device: workers sample parameters and labels, and the device renders the pixels."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from shipdet.data.augmentation.batched import BatchedPhotometry, has_batched_version
from shipdet.data.augmentation.pipeline import AnnotatedImage, Augmentation, create_placeholder_image
from shipdet.data.loading.batch import collate_targets, repeat_to_length
from shipdet.data.loading.datasets import REFINER_CROPS_PER_IMAGE, SampleKey, TrainingDataset, create_scene
from shipdet.data.loading.device_cache import DeviceImageCache, count_cached_pixels
from shipdet.data.loading.refiner_crops import sample_refiner_proposals
from shipdet.geometry.boxes import Array, Size, convert_box_type
from shipdet.inference.refinement import CROP_SIZE

UPLOAD_CHUNK_SIZE = 64  # the number of decoded images that may wait for their upload


class SampledItem(NamedTuple):
    """A training item without its pixels."""

    labels: AnnotatedImage  # its image is a placeholder
    image_parameters: dict[str, Array]
    crop_parameters: dict[str, Array] | None  # None if the item has no refiner examples


def _list_cached_sizes(dataset: TrainingDataset) -> list[Size]:
    """Return the sizes of the resized images, followed by those of the originals if the refiner needs them."""
    images = dataset.images
    sizes = [images.get_resized_size(index) for index in range(len(images))]
    return sizes + [sample.size for sample in images.samples] if dataset.refiner else sizes


def supports_device_augmentation(dataset: TrainingDataset, max_cache_bytes: float) -> bool:
    """Return whether every transform of `dataset` has a device version, and its images fit in `max_cache_bytes`."""
    return (
        type(dataset.augmentation) is Augmentation
        and all(map(has_batched_version, dataset.augmentation.color))
        and 3 * sum(map(count_cached_pixels, _list_cached_sizes(dataset))) <= max_cache_bytes
    )


class ParameterDataset(Dataset[SampledItem]):
    """The items of `dataset` as parameters, from the same random draws. It reads no image."""

    def __init__(self, dataset: TrainingDataset) -> None:
        assert isinstance(dataset.augmentation, Augmentation)
        self.dataset = dataset
        self.augmentation = dataset.augmentation
        images = dataset.images
        self.output_size = self.augmentation.compute_output_size(images.input_size)
        self.tile_count = 4 if self.augmentation.mosaic else 1
        self.image_photometry = BatchedPhotometry(self.augmentation.color, self.output_size)
        # The crops of one image are transformed together, stacked vertically.
        crop_stack_size = (CROP_SIZE[0], REFINER_CROPS_PER_IMAGE * CROP_SIZE[1])
        self.crop_photometry = BatchedPhotometry(self.augmentation.color, crop_stack_size)
        self.scenes = [
            create_scene(
                sample,
                create_placeholder_image(images.get_resized_size(index)),
                images.long_side_px / max(sample.size),
                images.oriented,
            )
            for index, sample in enumerate(images.samples)
        ]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, key: SampleKey) -> SampledItem:
        rng = np.random.default_rng(key)
        sample_indices = self.dataset.sample_indices
        source_indices = [sample_indices[key.sample]]

        def sample_scene() -> AnnotatedImage:
            source_indices.append(sample_indices[rng.integers(len(self))])
            return self.scenes[source_indices[-1]]

        progress = key.epoch / self.dataset.epochs
        scene = self.scenes[source_indices[0]]
        tiles = self.augmentation.sample_tiles(scene, sample_scene, self.output_size, progress, rng)
        matrices = [cv2.invertAffineTransform(tile.matrix + np.outer(tile.origin, (0, 0, 1))) for tile in tiles]
        image_parameters = {
            "tile_image_indices": repeat_to_length(np.array(source_indices), self.tile_count),
            "tile_matrices": repeat_to_length(np.array(matrices), self.tile_count),
            "mosaic_centers": np.array(tiles[0].size, np.float32),
            "image_photometry": self.image_photometry.sample_parameters(rng),
        }
        labels = self.augmentation.transform_labels(tiles, self.image_photometry.placeholder_image)
        has_crops = self.dataset.refiner and scene.angle_mask.any()
        crop_parameters = self._sample_crop_parameters(source_indices[0], rng) if has_crops else None
        return SampledItem(labels, image_parameters, crop_parameters)

    def _sample_crop_parameters(self, sample_index: int, rng: np.random.Generator) -> dict[str, Array]:
        images = self.dataset.images
        labels = convert_box_type(images.samples[sample_index].boxes, images.oriented)
        proposals = sample_refiner_proposals(labels, REFINER_CROPS_PER_IMAGE, images.oriented, rng)
        return {
            "crop_image_indices": np.full(REFINER_CROPS_PER_IMAGE, len(images) + sample_index),
            "crop_boxes": proposals.boxes * (1, 1, -1 if proposals.is_flipped else 1, 1, 1),
            "crop_targets": proposals.targets,
            "crop_photometry": self.crop_photometry.sample_parameters(rng),
        }


def collate_sampled_items(items: Sequence[SampledItem], pad: bool) -> dict[str, Array]:
    """Stack the parameters and labels of `items`. With `pad`, repeated crops replace those that items lack."""
    arrays = collate_targets([item.labels for item in items], pad)
    arrays |= {name: np.array([item.image_parameters[name] for item in items]) for name in items[0].image_parameters}
    if crop_parameters := [item.crop_parameters for item in items if item.crop_parameters]:
        for name in crop_parameters[0]:
            stacked = np.array([parameters[name] for parameters in crop_parameters])
            arrays[name] = repeat_to_length(stacked, len(items)) if pad else stacked
    return arrays


class BatchRenderer:
    """Keeps the images of `dataset` on `device`, and renders batches from their sampled parameters."""

    def __init__(self, dataset: ParameterDataset, device: torch.device) -> None:
        self.output_size = dataset.output_size
        self.image_photometry = dataset.image_photometry
        self.crop_photometry = dataset.crop_photometry
        self.cache = DeviceImageCache(_list_cached_sizes(dataset.dataset), device)
        images = dataset.dataset.images
        with ThreadPoolExecutor(8) as pool:
            for indices in batched(range(len(images)), UPLOAD_CHUNK_SIZE):
                for index, (scene, original) in zip(indices, pool.map(images.load_with_original, indices), strict=True):
                    self.cache.store_image(index, scene.image)
                    if original is not None:
                        self.cache.store_image(len(images) + index, original)

    def render_images(self, image_indices: Tensor, matrices: Tensor, centers: Tensor, photometry: Tensor) -> Tensor:
        """Return uint8 images (n, height, width, 3). See `DeviceImageCache.warp_tiles`."""
        images = self.cache.warp_tiles(image_indices, matrices, centers, self.output_size)
        return self.image_photometry(images, photometry)

    def render_crops(self, image_indices: Tensor, boxes: Tensor, photometry: Tensor) -> Tensor:
        """Return uint8 crops (n * k, height, width, 3) of `boxes` (n, k, 5), with one row of `photometry` per k."""
        crops = self.cache.extract_box_crops(image_indices.flatten(), boxes.flatten(0, 1))
        stacks = self.crop_photometry(crops.reshape(len(boxes), -1, CROP_SIZE[0], 3), photometry)
        return stacks.reshape(crops.shape)

    def render_batch(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert the output of `collate_sampled_items` to the input of `Batch.from_tensors`."""
        names = ("tile_image_indices", "tile_matrices", "mosaic_centers", "image_photometry")
        rendered = {"images": self.render_images(*(tensors[name] for name in names))}
        if "crop_boxes" in tensors:
            crop_names = ("crop_image_indices", "crop_boxes", "crop_photometry")
            rendered["crops"] = self.render_crops(*(tensors[name] for name in crop_names))
            rendered["crop_targets"] = tensors["crop_targets"].flatten(0, 1)
        return tensors | rendered

    def wrap_stages(self, wrap: Callable[[Any], Any]) -> Self:
        """Return a renderer with the same cache, whose `render_images` and `render_crops` are passed through `wrap`."""
        renderer: Any = copy.copy(self)
        renderer.render_images = wrap(self.render_images)
        renderer.render_crops = wrap(self.render_crops)
        return renderer
