"""The `LightningModule` that trains and evaluates every detector."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from shipdet.data.loading.batch import Batch, PackedBatch
from shipdet.data.loading.datamodule import ShipDataModule
from shipdet.errors import InputError
from shipdet.geometry.boxes import Detections
from shipdet.inference.pipeline import postprocess_batch
from shipdet.inference.postprocessing import Decoder
from shipdet.models.detector import DetectorNetwork
from shipdet.models.structures import Predictions
from shipdet.training.cuda_graphs import is_capturable
from shipdet.training.metrics import DetectionMetric
from shipdet.training.optimizers import OptimizerConfig, WeightAverage
from shipdet.training.step import ForwardStep, StaticStep, add_total_loss, has_static_shapes

DEFINITION_KEY = "module_definition"  # in a checkpoint


class DetectionModule(lightning.LightningModule):
    """Trains `network`. Validation and testing use the exponential moving average of its weights, in float32.

    While `static_step` is set, `training_step` also runs the backward pass and the optimizer, so that one CUDA graph
    holds them all, and their hooks do nothing. Manual optimization would count steps differently in checkpoints.

    `component_configs` holds the resolved `model`, `decode` and `optim` configs, which checkpoints store.
    """

    def __init__(
        self,
        network: DetectorNetwork,
        class_names: Sequence[str],
        decoder: Decoder,
        optimizer_config: OptimizerConfig,
        has_oriented_labels: bool,
        component_configs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.average = WeightAverage(network)
        self.class_names = class_names
        self.has_oriented_labels = has_oriented_labels
        self.component_configs = component_configs
        self.decoder = decoder
        self.optimizer_config = optimizer_config
        self.forward_step = ForwardStep(network)
        self.static_step: StaticStep | None = None
        self.metric = DetectionMetric(class_names, network.oriented, has_oriented_labels)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.component_configs:
            checkpoint[DEFINITION_KEY] = {
                "config": self.component_configs,
                "class_names": list(self.class_names),
                "has_oriented_labels": self.has_oriented_labels,
            }

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: torch.device | str | None = None
    ) -> "DetectionModule":
        """Return the module in a Lightning checkpoint, in eval mode on `map_location`, by default the CPU."""
        from shipdet.training.builders import load_checkpoint_module  # which imports this module

        return load_checkpoint_module(Path(checkpoint_path)).to(map_location or "cpu").eval()

    def _get_datamodule(self) -> ShipDataModule | None:
        datamodule = getattr(self.trainer, "datamodule", None)
        return datamodule if isinstance(datamodule, ShipDataModule) else None

    def setup(self, stage: str) -> None:
        """Request padded targets if nothing in the network or the trainer prevents a static step."""
        trainer = self.trainer
        if stage == "fit" and (datamodule := self._get_datamodule()):
            datamodule.pad_targets = (
                datamodule.select_step_mode() != "eager"
                and has_static_shapes(self.network)
                and trainer.world_size == 1
                and trainer.precision in ("32-true", "bf16-mixed")  # gradient scaling reads a flag from the device
                and trainer.accumulate_grad_batches == 1
                and not trainer.gradient_clip_val
            )

    def on_train_start(self) -> None:
        datamodule = self._get_datamodule()
        if datamodule is None:
            return
        self.forward_step = ForwardStep(self.network, datamodule.renderer, datamodule.pad_targets)
        (optimizer,) = self.trainer.optimizers
        if datamodule.pad_targets and is_capturable(optimizer):
            self.static_step = StaticStep(
                self.forward_step,
                optimizer,
                self.average,
                self.optimizer_config.max_gradient_norm,
                self.device,
                use_compiler=datamodule.select_step_mode() == "compiled",
            )

    def on_train_end(self) -> None:
        """Release the graphs and the image cache."""
        self.forward_step = ForwardStep(self.network)
        self.static_step = None

    def training_step(self, batch: Batch | PackedBatch, _: int) -> Tensor:
        if self.static_step and isinstance(batch, PackedBatch):
            losses = self.static_step(batch, self.global_step + 1)
        else:
            losses = self.forward_step(batch)
        self._log_losses("train", losses, batch_size=1)  # all training batches have the same size
        return losses["loss"]

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self.static_step:
            super().backward(loss, *args, **kwargs)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Callable[[], Any] | None = None
    ) -> None:
        if self.static_step and optimizer_closure:
            optimizer_closure()
        else:
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)

    def _log_losses(self, stage: str, losses: dict[str, Tensor], batch_size: int) -> None:
        values = {f"{stage}/{name}": value for name, value in losses.items()}
        self.log_dict(values, on_step=False, on_epoch=True, batch_size=batch_size, sync_dist=True)

    def on_train_batch_end(self, *_: Any) -> None:
        if not self.static_step:
            self.average.update(self.network, self.average.compute_update_weight(self.global_step))

    def on_train_epoch_end(self) -> None:
        if not torch.nn.utils.get_total_norm(self.network.parameters()).isfinite():
            raise InputError(
                f"Training diverged in epoch {self.current_epoch + 1}.", hint="Lower budget.learning_rate."
            )

    def forward(self, batch: Batch) -> list[Detections]:
        """Return the detections in each image of an evaluation `batch`, in pixels of the source image."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return self._postprocess_predictions(self.average.network(batch.images), batch)

    def predict_step(self, batch: Batch, _: int) -> list[dict[str, Tensor]]:
        """Return each image's `boxes`, `classes` and `scores`, because Lightning cannot move a frozen dataclass."""
        return [
            {name: torch.from_numpy(array) for name, array in asdict(detections).items()} for detections in self(batch)
        ]

    def validation_step(self, batch: Batch, _: int) -> dict[str, list[Detections]]:
        return self._evaluate_batch("val", batch)

    def test_step(self, batch: Batch, _: int) -> dict[str, list[Detections]]:
        return self._evaluate_batch("test", batch)

    def _postprocess_predictions(self, predictions: Predictions, batch: Batch) -> list[Detections]:
        return postprocess_batch(
            self.decoder,
            predictions.boxes.cpu().numpy(),
            predictions.compute_scores().cpu().numpy(),
            [frame.letterbox for frame in batch.frames],
            [frame.original for frame in batch.frames],
            self.average.network.refine,
            self.average.network.round_crops,
        )

    def _evaluate_batch(self, stage: str, batch: Batch) -> dict[str, list[Detections]]:
        with torch.autocast(self.device.type, enabled=False):
            predictions = self.average.network(batch.images)
            self._log_losses(stage, add_total_loss(self.network.loss(predictions, batch.targets)), len(batch.frames))
        batch_detections = self._postprocess_predictions(predictions, batch)
        for detections, frame in zip(batch_detections, batch.frames, strict=True):
            self.metric.update(detections, frame.sample)
        return {"detections": batch_detections}

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def _log_metrics(self, stage: str) -> None:
        metrics = {f"{stage}/{name}": value for name, value in self.metric.compute().items()}
        self.log_dict(metrics)
        self.metric.reset()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        step_count = int(self.trainer.estimated_stepping_batches)
        optimizer, scheduler = self.optimizer_config.build_optimizer(self.network, step_count)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning's gradient clipping rejects fused optimizers, whose gradients are still scaled under 16-mixed.
        plugin = self.trainer.precision_plugin
        max_norm = self.optimizer_config.max_gradient_norm
        if (
            isinstance(plugin, MixedPrecision)
            and plugin.scaler
            and getattr(optimizer, "_step_supports_amp_scaling", False)
        ):
            max_norm *= plugin.scaler.get_scale()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), max_norm, foreach=self.device.type != "mps")
