"""Collation of samples into batch tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from shipdet.data.augmentation.pipeline import AnnotatedImage
from shipdet.data.loading.datasets import REFINER_CROPS_PER_IMAGE, LetterboxedSample
from shipdet.data.loading.refiner_crops import RefinerExamples
from shipdet.geometry.boxes import Array
from shipdet.models.structures import PADDING_BOX, Targets

MIN_TARGET_CAPACITY = 128  # padded targets have this length or a higher power of 2, so few shapes occur
ALIGNMENT_BYTES = 16


def repeat_to_length(array: Array, length: int) -> Array:
    """Repeat the rows of the non-empty `array` cyclically, until there are `length`."""
    return array[np.arange(length) % len(array)]


def collate_targets(scenes: Sequence[AnnotatedImage], pad: bool) -> dict[str, Array]:
    """Return the fields of `Targets` for `scenes`. With `pad`, all have the same length, which is a power of 2."""
    image_indices = np.arange(len(scenes))
    arrays = {
        "boxes": np.concatenate([scene.boxes for scene in scenes]),
        "classes": np.concatenate([scene.classes for scene in scenes]),
        "image_indices": image_indices.repeat([len(scene.boxes) for scene in scenes]),
        "has_angles": np.concatenate([scene.angle_mask for scene in scenes]),
        "ignored_boxes": np.concatenate([scene.ignored_boxes for scene in scenes]),
        "ignored_image_indices": image_indices.repeat([len(scene.ignored_boxes) for scene in scenes]),
    }
    if not pad:
        if arrays["has_angles"].all():
            del arrays["has_angles"]
        return arrays
    capacity = 1 << (max(MIN_TARGET_CAPACITY, *map(len, arrays.values())) - 1).bit_length()
    for name, array in arrays.items():
        arrays[name] = np.full((capacity, *array.shape[1:]), PADDING_BOX if array.ndim == 2 else 0, array.dtype)
        arrays[name][: len(array)] = array
    return arrays


def collate_examples(examples: Sequence[tuple[AnnotatedImage, RefinerExamples]], pad: bool) -> dict[str, Array]:
    """Stack items of the training dataset. With `pad`, repeated crops replace those that items lack."""
    scenes, refiner_examples = zip(*examples, strict=True)
    arrays = _collate_scenes(scenes, pad)
    crops, crop_targets = map(np.concatenate, zip(*refiner_examples, strict=True))
    if len(crops):
        crop_count = len(scenes) * REFINER_CROPS_PER_IMAGE if pad else len(crops)
        arrays["crops"] = repeat_to_length(crops, crop_count)
        arrays["crop_targets"] = repeat_to_length(crop_targets, crop_count)
    return arrays


def _collate_scenes(scenes: Sequence[AnnotatedImage], pad: bool) -> dict[str, Array]:
    return collate_targets(scenes, pad) | {"images": np.stack([scene.image for scene in scenes])}


def _convert_to_tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    return {
        name: torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
        for name, array in arrays.items()
    }


@dataclass
class Batch:
    """Images and their targets."""

    images: Tensor  # (batch, height, width, 3), 8-bit RGB
    targets: Targets
    crops: Tensor | None = None  # (n, crop height, crop width, 3): the refiner's inputs
    crop_targets: Tensor | None = None  # (n, 6): the refiner's target outputs
    frames: Sequence[LetterboxedSample] = ()  # empty during training

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], is_padded: bool = False) -> Self:
        """Build a batch from `tensors`, whose keys are the field names of this class and of `Targets`."""
        targets = Targets(
            boxes=tensors["boxes"],
            classes=tensors["classes"],
            image_indices=tensors["image_indices"],
            has_angles=tensors.get("has_angles"),
            ignored_boxes=tensors["ignored_boxes"],
            ignored_image_indices=tensors["ignored_image_indices"],
            is_padded=is_padded,
        )
        return cls(tensors["images"], targets, tensors.get("crops"), tensors.get("crop_targets"))

    @classmethod
    def from_examples(cls, examples: Sequence[tuple[AnnotatedImage, RefinerExamples]]) -> Self:
        """Collate items of the training dataset."""
        return cls.from_tensors(_convert_to_tensors(collate_examples(examples, pad=False)))

    @classmethod
    def from_letterboxed_samples(cls, frames: Sequence[LetterboxedSample]) -> Self:
        """Collate items of the evaluation dataset."""
        return replace(cls.create_placeholder(frames), frames=frames)

    @classmethod
    def create_placeholder(cls, frames: Sequence[LetterboxedSample]) -> Self:
        """Collate a placeholder batch. Its `frames` is empty, so it does not contribute to metrics."""
        return cls.from_tensors(_convert_to_tensors(_collate_scenes([frame.scene for frame in frames], pad=False)))

    def _map_tensors(self, transform: Callable[[Tensor], Tensor]) -> Self:
        targets = self.targets
        tensors = {
            "images": self.images,
            "crops": self.crops,
            "crop_targets": self.crop_targets,
            "boxes": targets.boxes,
            "classes": targets.classes,
            "image_indices": targets.image_indices,
            "has_angles": targets.has_angles,
            "ignored_boxes": targets.ignored_boxes,
            "ignored_image_indices": targets.ignored_image_indices,
        }
        transformed = {name: transform(tensor) for name, tensor in tensors.items() if tensor is not None}
        return replace(self.from_tensors(transformed, targets.is_padded), frames=self.frames)

    def to(self, device: torch.device) -> Self:
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return self._map_tensors(Tensor.pin_memory)


class TensorLayout(NamedTuple):
    """The location of one tensor in the buffer of a `PackedBatch`."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    start: int  # in bytes
    stop: int


@dataclass
class PackedBatch:
    """The tensors of a training batch in one buffer, so that passing it from a worker to the GPU takes one transfer.

    Batches with equal `layout`s have equal shapes, and can replay the same CUDA graph.
    """

    buffer: Tensor  # (bytes,), uint8
    layout: tuple[TensorLayout, ...]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Pack `arrays`, with float64 converted to float32."""
        tensors = _convert_to_tensors(arrays)
        layout = []
        start = 0
        for name, tensor in tensors.items():
            layout.append(TensorLayout(name, tensor.dtype, tuple(tensor.shape), start, start + tensor.nbytes))
            start += tensor.nbytes + -tensor.nbytes % ALIGNMENT_BYTES
        batch = cls(torch.empty(start, dtype=torch.uint8), tuple(layout))
        for name, view in batch._get_views().items():
            view.copy_(tensors[name])
        return batch

    def _get_views(self) -> dict[str, Tensor]:
        return {
            name: self.buffer[start:stop].view(dtype).view(shape) for name, dtype, shape, start, stop in self.layout
        }

    def unpack(self) -> dict[str, Tensor]:
        """Return copies of the tensors, because `torch.compile` restricts inputs that share memory."""
        return {name: view.clone() for name, view in self._get_views().items()}

    def to(self, device: torch.device) -> Self:
        return replace(self, buffer=self.buffer.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return replace(self, buffer=self.buffer.pin_memory())
