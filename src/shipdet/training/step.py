"""The computations of a training step, apart from Lightning's loop."""

import copy
import logging
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim import Optimizer

from shipdet.data.loading.batch import Batch, PackedBatch
from shipdet.data.loading.device_augmentation import BatchRenderer
from shipdet.errors import InputError
from shipdet.inference.letterbox import PADDING_VALUE
from shipdet.models.detector import DetectorNetwork
from shipdet.models.losses.partial_labels import erase_ignored_regions
from shipdet.models.structures import CellPredictions, Predictions
from shipdet.training.cuda_graphs import GraphedStep, Step, is_capturing, use_tensor_learning_rates
from shipdet.training.hard_negatives import mine_refiner_examples
from shipdet.training.optimizers import WeightAverage

logger = logging.getLogger(__name__)

CROP_BATCH_MULTIPLE = 32


def has_static_shapes(network: DetectorNetwork) -> bool:
    """Return whether the shapes in a training step of `network` depend only on the shapes of a padded batch."""
    is_mining = network.refiner is not None and network.refiner.mining
    return getattr(network.loss, "supports_padded_targets", False) and not is_mining


def add_total_loss(losses: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the sum of `losses` as `loss`, and each of them as `NAME_loss`."""
    total_loss = torch.stack(list(losses.values())).sum()
    return {"loss": total_loss} | {f"{name}_loss": value for name, value in losses.items()}


class ForwardStep:
    """Computes the losses of a training batch, under the caller's autocast.

    Args:
        network: The network to train.
        renderer: Renders the images of a `PackedBatch` that holds augmentation parameters.
        is_padded: Whether the targets of a `PackedBatch` are padded.
    """

    def __init__(
        self, network: DetectorNetwork, renderer: BatchRenderer | None = None, is_padded: bool = False
    ) -> None:
        self.network = network
        self.renderer = renderer
        self.is_padded = is_padded
        self.run_network: Any = network
        self.run_loss: Any = network.loss
        self.run_refiner: Any = network.refiner

    def compile_stages(self) -> Self:
        """Return a copy whose stages are compiled separately, so that more targets recompile only the loss."""
        compile_stage: Any = partial(torch.compile, dynamic=False)
        compiled = copy.copy(self)
        compiled.run_network = compile_stage(self.run_network)
        compiled.run_loss = compile_stage(self.run_loss)
        compiled.run_refiner = compile_stage(self.run_refiner) if self.run_refiner else None
        compiled.renderer = self.renderer.wrap_stages(compile_stage) if self.renderer else None
        return compiled

    def __call__(self, batch: Batch | PackedBatch) -> dict[str, Tensor]:
        if isinstance(batch, PackedBatch):
            batch = self.unpack_batch(batch)
        images = batch.images
        if getattr(self.network.loss, "requires_erased_regions", False):
            images = erase_ignored_regions(images, batch.targets, PADDING_VALUE)
        predictions = self.run_network(images)
        losses = self._compute_refiner_loss(batch, predictions)
        with torch.autocast(images.device.type, enabled=False):
            return add_total_loss(self.run_loss(predictions, batch.targets) | losses)

    def unpack_batch(self, packed: PackedBatch) -> Batch:
        """Unpack `packed`, and render the images and crops that it holds as parameters."""
        tensors = packed.unpack()
        if self.renderer:
            with torch.autocast(packed.buffer.device.type, enabled=False):
                tensors = self.renderer.render_batch(tensors)
        return Batch.from_tensors(tensors, self.is_padded)

    def _compute_refiner_loss(self, batch: Batch, predictions: Predictions) -> dict[str, Tensor]:
        refiner = self.network.refiner
        if refiner is None:
            return {}
        crops, crop_targets = batch.crops, batch.crop_targets
        if refiner.mining:
            crops, crop_targets = self._add_mined_examples(batch, predictions)
        if crops is None or crop_targets is None or not len(crops):
            return {"refiner": torch.zeros((), device=batch.images.device)}  # every rank must log the same keys
        return {"refiner": refiner.compute_loss(self.run_refiner(crops), crop_targets)}

    def _add_mined_examples(self, batch: Batch, predictions: Predictions) -> tuple[Tensor, Tensor]:
        if not isinstance(predictions, CellPredictions):
            raise InputError(f"model.refiner.mining=true requires an anchor-free head, unlike {self.network.name}")
        with torch.autocast(batch.images.device.type, enabled=False):
            crops, crop_targets = mine_refiner_examples(batch.images, predictions, batch.targets)
        if batch.crops is not None and batch.crop_targets is not None:
            crops = torch.cat([batch.crops, crops])
            crop_targets = torch.cat([batch.crop_targets, crop_targets])
        # cuDNN builds a plan per input shape, so pad the batch with repeats to a multiple of CROP_BATCH_MULTIPLE.
        indices = torch.arange(len(crops) + -len(crops) % CROP_BATCH_MULTIPLE, device=crops.device)
        indices %= max(len(crops), 1)
        return crops[indices], crop_targets[indices]


class StaticStep:
    """A whole step with static shapes: augmentation, forward, loss, backward, clipping, optimizer and weight average.

    It never reads a value from the device. On CUDA it is replayed as a graph; other devices run the same code directly.
    With `use_compiler`, `forward` is compiled. If that fails, training continues without compilation.
    """

    def __init__(
        self,
        forward: ForwardStep,
        optimizer: Optimizer,
        average: WeightAverage,
        max_gradient_norm: float,
        device: torch.device,
        use_compiler: bool = False,
    ) -> None:
        self.forward = forward
        self.use_compiler = use_compiler
        self.compiled_forward: ForwardStep | None = None
        self.optimizer = optimizer
        self.average = average
        self.max_gradient_norm = max_gradient_norm
        self.learning_rates = [torch.zeros((), device=device) for _ in optimizer.param_groups]
        self.average_weight = torch.zeros((), device=device)
        self.run_step: Step = GraphedStep(self._run_step) if device.type == "cuda" else self._run_step

    def __call__(self, batch: PackedBatch, step_count: int) -> dict[str, Tensor]:
        """Train on `batch`, as optimizer step number `step_count` from 1, and return the detached losses."""
        for learning_rate, group in zip(self.learning_rates, self.optimizer.param_groups, strict=True):
            learning_rate.fill_(group["lr"])
        self.average_weight.fill_(self.average.compute_update_weight(step_count))
        return self.run_step(batch)

    def _run_step(self, batch: PackedBatch) -> dict[str, Tensor]:
        network = self.forward.network
        losses = self._run_compiled_passes(batch) or self._run_passes(self.forward, batch)
        with torch.autocast(batch.buffer.device.type, enabled=False):
            torch.nn.utils.clip_grad_norm_(network.parameters(), self.max_gradient_norm)
            with use_tensor_learning_rates(self.optimizer, self.learning_rates):
                self.optimizer.step()
            self.optimizer.zero_grad()
            self.average.update(network, self.average_weight)
        return losses

    def _run_passes(self, forward: ForwardStep, batch: PackedBatch) -> dict[str, Tensor]:
        """Run the forward and backward passes, and return the detached losses."""
        self.optimizer.zero_grad()  # a failed capture or compilation may have left gradients
        losses = forward(batch)
        with torch.autocast(batch.buffer.device.type, enabled=False):
            losses["loss"].backward()
        return {name: value.detach() for name, value in losses.items()}

    def _run_compiled_passes(self, batch: PackedBatch) -> dict[str, Tensor] | None:
        """Apply `_run_passes` to the compiled stages. Returns None if compilation is disabled or fails."""
        if not self.use_compiler:
            return None
        try:
            self.compiled_forward = self.compiled_forward or self.forward.compile_stages()
            return self._run_passes(self.compiled_forward, batch)
        except Exception as error:  # of any type, from the compiler's toolchain; a model's own error recurs without it
            if is_capturing(batch.buffer):
                raise
            logger.warning("Training without torch.compile, which failed: %s", error)
            self.use_compiler = False
            self.compiled_forward = None
            return None
