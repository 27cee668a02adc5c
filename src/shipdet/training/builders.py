"""Builders of Lightning objects from a run's config, shared by training and evaluation."""

import logging
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from omegaconf import DictConfig, OmegaConf
from torch import Tensor

from shipdet.annotations.samples import Sample
from shipdet.config import get_tile_size, instantiate_config, set_trusted
from shipdet.data.loading.datamodule import ShipDataModule
from shipdet.data.tiling import create_training_tiles, create_validation_tiles
from shipdet.errors import InputError
from shipdet.geometry.boxes import Detections
from shipdet.models.detector import DetectorNetwork
from shipdet.models.pruning import resize_to_state_dict
from shipdet.runs.directory import Run
from shipdet.runs.migrations import upgrade_config, upgrade_state_dict
from shipdet.training.callbacks import checkpoint
from shipdet.training.callbacks.prediction_writer import PredictionCollector, write_predictions
from shipdet.training.hardware import choose_precision
from shipdet.training.module import DEFINITION_KEY, DetectionModule
from shipdet.training.tiled_prediction import SceneMetric, predict_tiled_scenes


def build_datamodule(config: DictConfig, splits: dict[str, list[Sample]]) -> ShipDataModule:
    """Build the data module for `splits`, which maps each split name to its samples. It applies `config.tile_size`."""
    if tile_size := get_tile_size(config):
        splits = {
            name: (create_training_tiles if name == "train" else create_validation_tiles)(samples, tile_size)
            for name, samples in splits.items()
        }
    return _build_untiled_datamodule(config, splits)


def _build_untiled_datamodule(
    config: DictConfig, splits: dict[str, list[Sample]], weather: Sequence[Any] = ()
) -> ShipDataModule:
    budget = config.budget
    return ShipDataModule(
        splits,
        instantiate_config(config.augment),
        budget.image_size,
        budget.batch_size,
        config.seed,
        refiner=bool(config.model.get("refiner")),
        weather=weather,
        repeats=config.data.get("repeats"),
        **config.loader,
    )


def _adapt_architecture(network: DetectorNetwork, state_dict: dict[str, Tensor]) -> None:
    """Give `network` the refiner and the channel counts in `state_dict`, which `start=` or pruning changed."""
    network.match_refiner_type(state_dict)
    resize_to_state_dict(network, state_dict)


def load_trained_network(run: Run, config: DictConfig | None = None) -> DetectorNetwork:
    """Build the network of `run` from `config`, by default the stored one, and load its best weights."""
    try:
        network = instantiate_config((config or run.config).model, classes=len(run.job["class_names"]))
    except InstantiationException as error:
        hint = f"Its plugins must be on PYTHONPATH. {run.directory / 'code'} has a copy of them, if it used any."
        raise InputError(
            f"Cannot build the model of {run.directory}: {error.__cause__ or error}.", hint=hint
        ) from error
    try:
        state_dict = upgrade_state_dict(checkpoint.load_state(run.weights), network.state_dict())
        _adapt_architecture(network, state_dict)
        network.load_state_dict(state_dict)
    except (RuntimeError, KeyError) as error:
        raise InputError(f"{run.weights} does not fit the model that the current code builds: {error}") from error
    return network


def build_lightning_module(
    config: DictConfig, network: DetectorNetwork, class_names: list[str], has_oriented_labels: bool
) -> DetectionModule:
    """Wrap `network` with the decoder and the optimizer settings of `config`."""
    component_configs = {key: OmegaConf.to_container(config[key], resolve=True) for key in ("model", "decode", "optim")}
    decoder = instantiate_config(config.decode)
    optimizer_config = instantiate_config(config.optim)
    module = DetectionModule(network, class_names, decoder, optimizer_config, has_oriented_labels, component_configs)
    module.metric = SceneMetric(class_names, network.oriented, has_oriented_labels, decoder.overlap)
    return module


def load_checkpoint_module(path: Path) -> DetectionModule:
    """Build the module that the checkpoint at `path` defines, and load its weights. Its config is untrusted."""
    state = checkpoint.load_state(path)
    if DEFINITION_KEY not in state:
        raise InputError(f"{path} does not define its model.", hint="Pass its run directory to load_run.")
    definition = state[DEFINITION_KEY]
    config = DictConfig(upgrade_config(definition["config"]))
    set_trusted(config, False)
    network = instantiate_config(config.model, classes=len(definition["class_names"]))
    state_dict = state["state_dict"]
    network_keys = [key for key in state_dict if key.startswith("network.")]
    _adapt_architecture(network, {key.removeprefix("network."): state_dict[key] for key in network_keys})
    module = build_lightning_module(config, network, definition["class_names"], definition["has_oriented_labels"])
    module.load_state_dict(state_dict)
    return module


def configure_lightning_logging() -> None:
    """Suppress Lightning's tips and its `num_workers` warnings, which do not apply. Only entry points call this."""
    for logger_name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(logger_name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", module="lightning.pytorch.utilities._pytree")  # a deprecation inside Lightning


def build_trainer(**settings: Any) -> Trainer:
    """Build a `Trainer` from `settings`. `precision="auto"` selects the precision for the hardware."""
    if settings.get("precision") == "auto":
        settings["precision"] = choose_precision(settings["accelerator"])
    defaults: dict[str, Any] = {
        # An explicit environment stops Lightning from inferring ranks from a Slurm job's single task, and from
        # handling Slurm's signals.
        "plugins": [checkpoint.SafeCheckpointIO(), LightningEnvironment()],
        "use_distributed_sampler": False,  # its padding would evaluate some images twice
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(**(defaults | settings))


def predict_samples(
    config: DictConfig,
    network: DetectorNetwork,
    class_names: list[str],
    samples: list[Sample],
    weather: Sequence[Any] = (),
    accelerator: str = "auto",
) -> tuple[list[tuple[Sample, Detections]], dict[str, float]]:
    """Run `network` on one device, and return each of `samples` with its detections, and the metrics by name.

    The `weather` transforms are applied to each image before inference.
    """
    predict = partial(_run_test_loop, config, network, class_names, accelerator)
    if get_tile_size(config):
        return predict_tiled_scenes(config, class_names, samples, weather, predict)
    return predict(samples, weather)


def _run_test_loop(
    config: DictConfig,
    network: DetectorNetwork,
    class_names: list[str],
    accelerator: str,
    samples: list[Sample],
    weather: Sequence[Any] = (),
) -> tuple[list[tuple[Sample, Detections]], dict[str, float]]:
    datamodule = _build_untiled_datamodule(config, {"test": samples}, weather)
    collector = PredictionCollector()
    trainer = build_trainer(
        accelerator=accelerator, devices=1, logger=False, enable_checkpointing=False, callbacks=[collector]
    )
    module = build_lightning_module(config, network, class_names, datamodule.has_oriented_labels)
    trainer.test(module, datamodule=datamodule, verbose=False)
    metrics = {name.removeprefix("test/"): float(value) for name, value in trainer.callback_metrics.items()}
    return collector.predictions, metrics


def evaluate_samples(
    config: DictConfig,
    network: DetectorNetwork,
    class_names: list[str],
    samples: list[Sample],
    output_directory: Path,
    weather: Sequence[Any] = (),
    accelerator: str = "auto",
) -> dict[str, float]:
    """Call `predict_samples`, write the predictions to `output_directory`, and return the metrics."""
    predictions, metrics = predict_samples(config, network, class_names, samples, weather, accelerator)
    write_predictions(output_directory, predictions, class_names, network.oriented)
    return metrics
