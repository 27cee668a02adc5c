"""One job: training, weight selection on the validation split, and evaluation on the test split."""

import logging
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import cv2
import lightning
import torch
from filelock import FileLock, Timeout
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig

from shipdet.annotations.samples import Sample, sample_evenly
from shipdet.config import get_tile_size, instantiate_config
from shipdet.data.loading.datamodule import ShipDataModule
from shipdet.data.loading.datasets import EvaluationDataset, ResizedImages
from shipdet.data.run_samples import load_run_samples
from shipdet.data.tiling import create_training_tiles
from shipdet.errors import InputError
from shipdet.models.complexity import compute_model_complexity
from shipdet.models.detector import DetectorNetwork
from shipdet.models.pruning import prune_channels
from shipdet.runs.directory import Run, resolve_start_weights
from shipdet.runs.migrations import upgrade_state_dict
from shipdet.runs.source_code import record_imported_modules
from shipdet.training import distributed, hardware
from shipdet.training.activation_maps import IMAGE_COUNT, write_activation_maps
from shipdet.training.builders import (
    build_datamodule,
    build_lightning_module,
    build_trainer,
    configure_lightning_logging,
    evaluate_samples,
    load_trained_network,
)
from shipdet.training.callbacks.checkpoint import RunCheckpoint
from shipdet.training.callbacks.progress import JobProgress, StepTimer
from shipdet.training.callbacks.schedule import LearningRateLogger, SeededSteps, ValidationSchedule, compute_epoch_count
from shipdet.training.fine_tuning import load_start_weights
from shipdet.training.loggers import log_predictions_image, open_loggers, open_wandb_run
from shipdet.training.throughput import measure_detection_fps
from shipdet.utils.files import write_text
from shipdet.utils.logging import exit_on_input_error

logger = logging.getLogger(__name__)


def build_initial_network(run: Run, config: DictConfig, datamodule: ShipDataModule) -> DetectorNetwork:
    """Build the network before training. When resuming, its shapes must match the checkpoint that is loaded later."""
    class_names = run.job["class_names"]
    network = instantiate_config(config.model, classes=len(class_names))
    network.head.fit_priors(datamodule.get_box_sizes())
    if config.start:
        load_start_weights(resolve_start_weights(config.start), network, class_names)
    elif network.pretrained and not run.checkpoint.exists():
        network.backbone.load_pretrained()
    if config.prune:
        prune_channels(network, config.prune)
    return network


def _upgrade_module_state(module: torch.nn.Module, state_dict: dict[str, Any], *_: Any) -> None:
    upgraded_state_dict = upgrade_state_dict(state_dict, module.state_dict())
    state_dict.clear()
    state_dict.update(upgraded_state_dict)


def build_optional_callbacks(config: DictConfig, user_callbacks: Any) -> list[lightning.Callback]:
    """Return early stopping, if `config` enables it, and `user_callbacks`: None, a callback, a list or a mapping."""
    if isinstance(user_callbacks, Mapping):
        user_callbacks = list(user_callbacks.values())
    entries = user_callbacks if isinstance(user_callbacks, list) else [user_callbacks]
    callbacks = [entry for entry in entries if entry is not None]
    for callback in callbacks:
        if not isinstance(callback, lightning.Callback):
            raise InputError(f"trainer.callbacks contains {callback!r}, which is not a lightning.Callback")
    if validation_count := config.get("early_stopping"):
        metric_name = config.budget.select
        mode = "min" if metric_name == "loss" else "max"
        callbacks.append(EarlyStopping(f"val/{metric_name}", patience=validation_count, mode=mode))
    return callbacks


def fit_network(
    run: Run, config: DictConfig, splits: dict[str, list[Sample]], loggers: list[Logger], label: str
) -> tuple[lightning.Trainer, dict[str, Any], dict[str, float]]:
    """Train, and return the trainer, a summary of the best epoch, and the timing metrics."""
    lightning.seed_everything(config.seed, verbose=False)
    datamodule = build_datamodule(config, {split: splits[split] for split in ("train", "val")})
    network = build_initial_network(run, config, datamodule)
    module = build_lightning_module(config, network, run.job["class_names"], datamodule.has_oriented_labels)
    module.register_load_state_dict_pre_hook(_upgrade_module_state)
    budget = config.budget
    epoch_count = config.trainer.max_epochs or compute_epoch_count(budget.views, datamodule.epoch_size)
    timer = StepTimer(budget.batch_size)
    checkpoint = RunCheckpoint(run, budget.select, config.launch.save_every)
    settings = {"strategy": distributed.select_strategy(config.trainer.devices)} | instantiate_config(config.trainer)
    settings["max_epochs"] = epoch_count
    settings["callbacks"] = [
        timer,
        SeededSteps(config.seed),
        LearningRateLogger(),
        JobProgress(label),
        ValidationSchedule(budget.validations),
        *build_optional_callbacks(config, settings.get("callbacks")),
        checkpoint,
    ]
    synchronizes_batch_norm = settings.pop("sync_batchnorm", None)
    # `ValidationSchedule` replaces the interval. Any value but 1 makes `EarlyStopping` check only after a validation.
    trainer = build_trainer(
        **settings, default_root_dir=run.directory, logger=loggers or False, check_val_every_n_epoch=2
    )
    device_type = trainer.strategy.root_device.type
    if trainer.world_size > 1 and device_type == "cuda" and synchronizes_batch_norm is not False:
        distributed.synchronize_batch_norms(network)
    if trainer.is_global_zero:
        record_imported_modules(run)
    split_sizes = ", ".join(f"{len(samples)} {name}" for name, samples in splits.items())
    logger.info(
        "Images: %s (%s split). %d epochs at %d px.", split_sizes, run.job["split"], epoch_count, budget.image_size
    )
    if budget.name == "paper" and device_type == "cpu":
        logger.warning("Without a GPU, budget=paper takes days on a full dataset. budget=cpu takes minutes.")
    trainer.fit(module, datamodule=datamodule, ckpt_path=run.checkpoint if run.checkpoint.exists() else None)
    distributed.shut_down_process_group()
    summary = {"validation": checkpoint.best_scores, "epochs": epoch_count, "best_epoch": checkpoint.best_epoch}
    if checkpoint.stopped_epoch:
        logger.info(
            "Stopped early after epoch %d. The best epoch is %d.", checkpoint.stopped_epoch, checkpoint.best_epoch
        )
        summary["stopped_epoch"] = checkpoint.stopped_epoch
    return trainer, summary, timer.compute_metrics()


def evaluate_test_split(
    run: Run, config: DictConfig, network: DetectorNetwork, test_samples: list[Sample]
) -> dict[str, Any]:
    """Evaluate on `test_samples`, without and with each `config.weather` entry. Always uses one device."""
    evaluate_to_directory = partial(
        evaluate_samples, config, network, run.job["class_names"], test_samples, accelerator=config.trainer.accelerator
    )
    result: dict[str, Any] = {"test": evaluate_to_directory(run.directory)}
    for name, weather_config in (config.weather or {}).items():
        metrics = evaluate_to_directory(run.directory / "weather" / name, weather=instantiate_config(weather_config))
        result.setdefault("weather", {})[name] = metrics
    return result


def measure_fps(config: DictConfig, network: DetectorNetwork, samples: list[Sample], device: torch.device) -> float:
    """Return the frames per second of `network` on `samples`, at the input size and thresholds of `config`."""
    images = ResizedImages(samples, config.budget.image_size, network.oriented, 0, bool(network.refiner))
    return measure_detection_fps(network, instantiate_config(config.decode), EvaluationDataset(images), device)


def add_deferred_fps(run: Run, config: DictConfig) -> None:
    """Measure the `fps` of a finished `run`, and add it to its result and its W&B run."""
    device = build_trainer(accelerator=config.trainer.accelerator, devices=1, logger=False).strategy.root_device
    samples = load_run_samples(run, config.data.get("root"), ("test",))["test"]
    fps = measure_fps(config, load_trained_network(run, config), samples, device)
    run.write_result(run.result | {"fps": fps, "hardware": hardware.describe_device(device)})
    if config.logger.wandb:
        with open_wandb_run(run, config) as wandb_run:
            wandb_run.summary["fps"] = fps


def train_and_evaluate(run: Run, config: DictConfig, loggers: list[Logger], label: str, defer_fps: bool) -> None:
    """Train on every rank. Rank 0 then evaluates the best weights and finishes `run`."""
    splits = load_run_samples(run, config.data.get("root"))
    trainer, training_summary, timing_metrics = fit_network(run, config, splits, loggers, label)
    if not trainer.is_global_zero:
        return
    network = load_trained_network(run, config)
    result = evaluate_test_split(run, config, network, splits["test"])
    map_samples = splits["test"]
    if tile_size := get_tile_size(config):
        map_samples = create_training_tiles(sample_evenly(map_samples, IMAGE_COUNT), tile_size)
    try:
        write_activation_maps(network, map_samples, config.budget.image_size, run.directory)
    except RuntimeError as error:  # a plugin's scores may not be differentiable, which must not fail a trained job
        logger.warning("No activation maps were drawn: %s", error)
    device = trainer.strategy.root_device
    cost_metrics = timing_metrics | compute_model_complexity(network)
    if not defer_fps:
        cost_metrics["fps"] = measure_fps(config, network, splits["test"], device)
    test_metrics = {f"test/{name}": value for name, value in result["test"].items()}
    for metrics_logger in loggers:
        metrics_logger.log_metrics(test_metrics, trainer.global_step)
        metrics_logger.log_metrics(cost_metrics, trainer.global_step)
        metrics_logger.save()
    if config.logger.get("upload_images"):
        log_predictions_image(loggers, run.directory / "predictions.jpg")
    record_imported_modules(run)
    environment = {"hardware": hardware.describe_device(device), "precision_mode": trainer.precision}
    run.write_result(result | training_summary | {"fps": None} | cost_metrics | environment)
    if not config.launch.get("keep_checkpoint"):
        run.checkpoint.unlink(missing_ok=True)


def run_rank(rank: int, run: Run, config: DictConfig, label: str, defer_fps: bool) -> None:
    """Run the job in the process of one rank. The first exception of any rank is written to the run's `error.txt`."""
    cv2.setNumThreads(0)  # on images this small, OpenCV's threads only contend with PyTorch's
    configure_lightning_logging()
    with exit_on_input_error():
        if rank > 0:
            logging.getLogger("shipdet").setLevel(logging.ERROR)
        try:
            with ExitStack() as stack:
                loggers = stack.enter_context(open_loggers(run, config)) if rank == 0 else []
                train_and_evaluate(run, config, loggers, label, defer_fps)
        except Exception as error:
            if not run.error.exists():  # the first rank to fail has the root cause
                with suppress(OSError):  # the disk may be full
                    write_text(run.error, f"{error}\n" if isinstance(error, InputError) else traceback.format_exc())
            raise


def run_job_attempt(run: Run, config: DictConfig, label: str = "", defer_fps: bool = False) -> None:
    """Lock `run` and train it with `config`, unless it has finished. `label` prefixes its progress lines."""
    lock = FileLock(run.directory / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.info("Another command is training this job. Waiting for it.")
        lock.acquire()
    try:
        if run.finished:
            return
        run.error.unlink(missing_ok=True)
        for path in [*run.directory.glob(".*.ckpt"), *run.directory.glob(".*.pt")]:  # left by a killed attempt
            path.unlink()
        distributed.run_on_all_ranks(config.trainer.devices, run_rank, run, config, label, defer_fps)
    finally:
        lock.release()
