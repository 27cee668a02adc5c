"""PyTorch datasets that load, resize and augment samples."""

import math
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from shipdet.annotations.samples import Sample
from shipdet.data.augmentation.flight import FlightAugmentation
from shipdet.data.augmentation.pipeline import AnnotatedImage, Augmentation, apply_photometric_transforms
from shipdet.data.loading.refiner_crops import EMPTY_REFINER_EXAMPLES, RefinerExamples, sample_refiner_examples
from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, Size, convert_box_type, from_xyxy, scale_boxes
from shipdet.inference.letterbox import Letterbox, compute_input_size
from shipdet.io.images import read_image, resize_long_side

REFINER_CROPS_PER_IMAGE = 4


def create_scene(sample: Sample, image: Array, scale: float, oriented: bool) -> AnnotatedImage:
    """Pair `image`, which is the sample's image resized by `scale`, with its labels.

    If the labels are not exhaustive, the entire image is an ignored region.
    """
    ignored_boxes = sample.ignored_boxes if sample.is_exhaustive else from_xyxy(np.array([[0, 0, *sample.size]]))
    boxes = scale_boxes(convert_box_type(sample.boxes, oriented), scale)
    has_angles = sample.has_angles or not oriented
    return AnnotatedImage(image, boxes, sample.classes, scale_boxes(ignored_boxes, scale), has_angles, sample.source)


class ResizedImages:
    """Images resized to `long_side_px`. As many as fit in `cache_bytes` are decoded once, before workers fork.

    With `keep_originals`, the full-resolution images are also loaded, for the refiner. The `weather` transforms are
    seeded by sample name, so every model gets the same images. They are not thread-safe, so they require
    `cache_bytes=0`.
    """

    def __init__(
        self,
        samples: list[Sample],
        long_side_px: int,
        oriented: bool,
        cache_bytes: float,
        keep_originals: bool = False,
        weather: Sequence[Any] = (),
    ) -> None:
        self.weather = weather
        self.samples = samples
        self.long_side_px = long_side_px
        self.oriented = oriented
        self.keep_originals = keep_originals
        self.input_size = compute_input_size((sample.size for sample in samples), long_side_px)
        pixel_counts = [math.prod(self.input_size) + keep_originals * math.prod(sample.size) for sample in samples]
        cached_count = int((3 * np.cumsum(pixel_counts) <= cache_bytes).sum())
        with ThreadPoolExecutor(8) as pool:
            self.cache = list(pool.map(self._load_image, samples[:cached_count]))

    def __len__(self) -> int:
        return len(self.samples)

    def _load_image(self, sample: Sample) -> tuple[Array, Array | None]:
        image = read_image(sample.image)
        if image.shape[1::-1] != sample.size:
            raise InputError(f"{sample.image}: its header and its pixels disagree on its size.", hint="Save it again.")
        if self.weather:
            image = apply_photometric_transforms(
                image, self.weather, np.random.default_rng(zlib.crc32(sample.name.encode()))
            )
        return resize_long_side(image, self.long_side_px), image if self.keep_originals else None

    def get_resized_boxes(self, index: int) -> Array:
        """Return the boxes (n, 5) of sample `index`, in pixels of the resized image."""
        sample = self.samples[index]
        return scale_boxes(convert_box_type(sample.boxes, self.oriented), self.long_side_px / max(sample.size))

    def get_resized_size(self, index: int) -> Size:
        """Return the size that `resize_long_side` gives the image of sample `index`, without decoding it."""
        size = self.samples[index].size
        scale = self.long_side_px / max(size)
        return (0, 0) if min(size) * scale <= 0.5 else (round(size[0] * scale), round(size[1] * scale))

    def load_scene(self, index: int) -> AnnotatedImage:
        """Return the resized image and labels of sample `index`."""
        return self.load_with_original(index)[0]

    def load_with_original(self, index: int) -> tuple[AnnotatedImage, Array | None]:
        """Return the resized image and labels of sample `index`, and the full-resolution image if `keep_originals`."""
        image, original = self.cache[index] if index < len(self.cache) else self._load_image(self.samples[index])
        sample = self.samples[index]
        return create_scene(sample, image, self.long_side_px / max(sample.size), self.oriented), original


class SampleKey(NamedTuple):
    """The key of a training item. It seeds the augmentation, so the item is the same in any worker."""

    seed: int
    epoch: int
    sample: int


class TrainingDataset(Dataset[tuple[AnnotatedImage, RefinerExamples]]):
    """One epoch of augmented images. Each image of the source `name` occurs `repeats[name]` times, by default once."""

    def __init__(
        self,
        images: ResizedImages,
        augmentation: Augmentation | FlightAugmentation,
        epochs: int,
        repeats: Mapping[str, int] | None = None,
        refiner: bool = True,
    ) -> None:
        self.images = images
        self.augmentation = augmentation
        self.epochs = epochs
        self.refiner = refiner
        self.sample_indices = repeat_indices(images.samples, repeats)

    def __len__(self) -> int:
        return len(self.sample_indices)

    def _load_scene(self, index: int) -> tuple[AnnotatedImage, AnnotatedImage | None]:
        """Return the augmentation's input, and the full-resolution scene if `images.keep_originals` is true."""
        sample_index = self.sample_indices[index]
        resized, original = self.images.load_with_original(sample_index)
        if original is None:
            return resized, None
        full_resolution = create_scene(self.images.samples[sample_index], original, 1, self.images.oriented)
        return full_resolution if self.augmentation.uses_full_resolution else resized, full_resolution

    def __getitem__(self, key: SampleKey) -> tuple[AnnotatedImage, RefinerExamples]:
        rng = np.random.default_rng(key)

        def sample_scene() -> AnnotatedImage:
            return self._load_scene(int(rng.integers(len(self))))[0]

        scene, original = self._load_scene(key.sample)
        scene = self.augmentation(scene, sample_scene, self.images.input_size, key.epoch / self.epochs, rng)
        if not self.refiner or original is None or not original.angle_mask.any():
            return scene, EMPTY_REFINER_EXAMPLES
        crops, targets = sample_refiner_examples(
            original.image, original.boxes, REFINER_CROPS_PER_IMAGE, self.images.oriented, rng
        )
        return scene, RefinerExamples(
            apply_photometric_transforms(np.vstack(list(crops)), self.augmentation.color, rng).reshape(crops.shape),
            targets,
        )


def repeat_indices(samples: Sequence[Sample], repeats: Mapping[str, int] | None) -> Array:
    """Return the indices of one epoch's `samples`, each repeated as often as `repeats` gives for its source."""
    return np.repeat(np.arange(len(samples)), [(repeats or {}).get(sample.source, 1) for sample in samples])


class LetterboxedSample(NamedTuple):
    """A letterboxed evaluation image, with the transform back to source pixels."""

    scene: AnnotatedImage
    sample: Sample
    letterbox: Letterbox
    original: Array | None


class EvaluationDataset(Dataset[LetterboxedSample]):
    """Letterboxed images for validation and testing, without augmentation."""

    def __init__(self, images: ResizedImages) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> LetterboxedSample:
        sample = self.images.samples[index]
        (scene, original) = self.images.load_with_original(index)
        letterbox = Letterbox(sample.size, self.images.long_side_px, self.images.input_size)
        boxes = letterbox.to_input(convert_box_type(sample.boxes, self.images.oriented))
        ignored_boxes = scene.ignored_boxes + np.array([*letterbox.offset, 0, 0, 0])
        padded = scene._replace(image=letterbox.pad_image(scene.image), boxes=boxes, ignored_boxes=ignored_boxes)
        return LetterboxedSample(padded, sample, letterbox, original)
