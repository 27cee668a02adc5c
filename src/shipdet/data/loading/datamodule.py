"""The LightningDataModule for every `data=` config group."""

import importlib.util
import itertools
import logging
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from shipdet.annotations.samples import Sample, contains_oriented_boxes
from shipdet.data.augmentation.flight import FlightAugmentation
from shipdet.data.augmentation.pipeline import Augmentation
from shipdet.data.loading.batch import Batch, PackedBatch, collate_examples
from shipdet.data.loading.datasets import EvaluationDataset, ResizedImages, SampleKey, TrainingDataset, repeat_indices
from shipdet.data.loading.device_augmentation import (
    BatchRenderer,
    ParameterDataset,
    collate_sampled_items,
    supports_device_augmentation,
)
from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.utils.process import get_cpu_count

logger = logging.getLogger(__name__)

MAX_WORKERS = 8
STEP_MODES = ("auto", "eager", "graph", "compiled")
MIN_COMPILED_STEPS = 20_000  # a shorter job would spend more time on compilation than it saves
DEVICE_CACHE_FRACTION = 0.1  # of a GPU's memory, which several jobs may share
FULL_SLICE = slice(None)


class EpochBatchSampler(Sampler[list[SampleKey]]):
    """Shuffled batches that depend only on `seed` and the epoch, so a resumed run has the same sample order.

    The last batch is padded with repeated samples, because a very small batch distorts BatchNorm statistics. Each rank
    takes `rank_slice` of every batch, so the global batch is independent of the device count.
    """

    def __init__(
        self,
        sample_count: int,
        batch_size: int,
        seed: int,
        get_epoch: Callable[[], int],
        rank_slice: slice = FULL_SLICE,
    ) -> None:
        self.sample_count = sample_count
        self.batch_size = batch_size
        self.seed = seed
        self.get_epoch = get_epoch
        self.rank_slice = rank_slice

    def __len__(self) -> int:
        return -(-self.sample_count // self.batch_size)

    def __iter__(self) -> Iterator[list[SampleKey]]:
        epoch = self.get_epoch()
        order = np.random.default_rng([self.seed, epoch]).permutation(self.sample_count)
        for batch in np.resize(order, (len(self), self.batch_size)).tolist():
            yield [SampleKey(self.seed, epoch, sample_index) for sample_index in batch[self.rank_slice]]


def _collate_packed(collate: Callable[[Any, bool], dict[str, Array]], pad: bool, items: Sequence[Any]) -> PackedBatch:
    return PackedBatch.from_arrays(collate(items, pad))


def _can_compile_for_gpu() -> bool:
    """Return whether Triton is installed, with the C compiler that it builds its launchers with."""
    return importlib.util.find_spec("triton") is not None and any(map(shutil.which, ("gcc", "clang")))


class ShipDataModule(lightning.LightningDataModule):
    """Data loaders for samples that are already split, so augmentation only has access to training images.

    `step_mode` selects how training runs. `eager` yields a `Batch` that was augmented on the CPU. `graph` yields a
    `PackedBatch`, augments on the device where that is supported, and lets the module capture its step as a CUDA graph.
    `compiled` also compiles the step. `auto` is `eager` without a GPU, and otherwise depends on the number of steps.
    """

    def __init__(
        self,
        splits: dict[str, list[Sample]],
        augmentation: Augmentation | FlightAugmentation,
        image_size: int,
        batch_size: int,
        seed: int = 0,
        workers: int | None = None,
        cache_gb: float = 2,
        refiner: bool = False,
        weather: Sequence[Any] = (),
        repeats: Mapping[str, int] | None = None,
        step_mode: str = "auto",
    ) -> None:
        super().__init__()
        if step_mode not in STEP_MODES:
            raise InputError(f"loader.step_mode={step_mode} is not one of {', '.join(STEP_MODES)}")
        self.augmentation = augmentation
        self.batch_size = batch_size
        self.seed = seed
        self.workers = workers
        self.cache_gb = cache_gb
        self.repeats = repeats
        self.refiner = refiner
        self.step_mode = step_mode
        self.first_epoch = 0
        self.pad_targets = False  # the module sets this if its step has static shapes
        self.renderer: BatchRenderer | None = None  # set by `setup` if augmentation runs on the device
        keep_originals = refiner or augmentation.uses_full_resolution
        self.has_oriented_labels = any(map(contains_oriented_boxes, splits.values()))
        # Test images are read once, so they are not cached.
        cache_bytes = {"train": cache_gb * 2**30, "val": cache_gb * 2**30, "test": 0}
        self.images = {
            name: ResizedImages(samples, image_size, augmentation.oriented, cache_bytes[name], keep_originals, weather)
            for name, samples in splits.items()
        }

    @property
    def epoch_size(self) -> int:
        """The number of training images in one epoch, with repeats."""
        return len(repeat_indices(self.images["train"].samples, self.repeats))

    def get_box_sizes(self) -> Array:
        """Return the width and height (n, 2) of every training box, in input pixels."""
        images = self.images["train"]
        return np.concatenate([images.get_resized_boxes(index)[:, 2:4] for index in range(len(images))])

    def _get_epoch(self) -> int:
        # On resume, workers start prefetching before Lightning has restored `current_epoch`.
        return max(self.first_epoch, self.trainer.current_epoch if self.trainer else 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the next epoch as `first_epoch`, because checkpoints are written at the end of an epoch."""
        return {"first_epoch": self._get_epoch() + 1}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.first_epoch = state_dict["first_epoch"]

    def _get_device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _create_training_dataset(self) -> TrainingDataset:
        epoch_count = max(self.trainer.max_epochs or 1, 1) if self.trainer else sys.maxsize
        return TrainingDataset(self.images["train"], self.augmentation, epoch_count, self.repeats, self.refiner)

    def select_step_mode(self) -> str:
        """Return `step_mode`, with `auto` resolved for the trainer's device and number of steps."""
        if self.step_mode != "auto":
            return self.step_mode
        if self._get_device().type != "cuda":
            return "eager"
        step_count = self._create_training_dataset().epochs * self.epoch_size / self.batch_size
        return "compiled" if step_count >= MIN_COMPILED_STEPS and _can_compile_for_gpu() else "graph"

    def setup(self, stage: str) -> None:
        """Copy the training images to the device, if augmentation can run there."""
        if stage != "fit" or self.select_step_mode() == "eager":
            return
        dataset = self._create_training_dataset()
        device = self._get_device()
        device_bytes = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
        if supports_device_augmentation(dataset, max(self.cache_gb * 2**30, DEVICE_CACHE_FRACTION * device_bytes)):
            self.renderer = BatchRenderer(ParameterDataset(dataset), device)
        else:
            logger.info("Augmenting on the CPU: a transform has no device version, or loader.cache_gb is too low.")

    def teardown(self, stage: str) -> None:
        self.renderer = None

    def train_dataloader(self) -> DataLoader:
        dataset: Any = self._create_training_dataset()
        collate: Callable[[Any], Batch | PackedBatch] = Batch.from_examples
        if self.renderer:
            dataset = ParameterDataset(dataset)
            collate = partial(_collate_packed, collate_sampled_items, self.pad_targets)
        elif self.select_step_mode() != "eager":
            collate = partial(_collate_packed, collate_examples, self.pad_targets)
        # Without a trainer, each iteration of the loader is the next epoch.
        get_epoch = self._get_epoch if self.trainer else itertools.count(self.first_epoch).__next__
        batch_sampler = EpochBatchSampler(len(dataset), self.batch_size, self.seed, get_epoch, self._get_rank_slice())
        return DataLoader(dataset, batch_sampler=batch_sampler, collate_fn=collate, **self._get_loader_options())

    def val_dataloader(self) -> DataLoader:
        return self._create_evaluation_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._create_evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

    def _create_evaluation_loader(self, split: str) -> DataLoader:
        dataset = EvaluationDataset(self.images[split])
        rank_indices = range(len(dataset))[self._get_rank_slice()]
        # A rank without a batch would skip validation and deadlock the other ranks.
        sampler, collate_fn = (
            (rank_indices, Batch.from_letterboxed_samples) if rank_indices else (range(1), Batch.create_placeholder)
        )
        return DataLoader(
            dataset, batch_size=self.batch_size, sampler=sampler, collate_fn=collate_fn, **self._get_loader_options()
        )

    def _get_rank_slice(self) -> slice:
        return slice(self.trainer.global_rank, None, self.trainer.world_size) if self.trainer else FULL_SLICE

    def _get_loader_options(self) -> dict[str, Any]:
        device_type = self._get_device().type
        uses_fork = sys.platform == "linux"  # without fork, each worker would need a copy of the cache
        worker_count = self.workers
        if worker_count is None:
            worker_count = min(MAX_WORKERS, get_cpu_count() - 1) if uses_fork and device_type != "cpu" else 0
        return {
            "num_workers": worker_count,
            "persistent_workers": worker_count > 0,
            "multiprocessing_context": "fork" if worker_count and uses_fork else None,
            "pin_memory": device_type == "cuda",
        }
