"""Loads the network, metadata and images of an export, from a run or from a weights file."""

import json
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf

from shipdet import pretrained
from shipdet.annotations.reader import read_dataset
from shipdet.annotations.samples import Sample, normalize_class_name
from shipdet.config import compose_config, get_tile_size, instantiate_config, list_model_names, set_trusted
from shipdet.data.run_samples import load_run_samples
from shipdet.data.tiling import create_training_tiles
from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array
from shipdet.inference.backends import METADATA_KEY, ModelInfo, OnnxBackend
from shipdet.models.detector import DetectorNetwork
from shipdet.runs.directory import Run
from shipdet.runs.migrations import upgrade_config
from shipdet.runs.training_images import list_run_training_images, read_training_images
from shipdet.training.builders import load_trained_network
from shipdet.training.fine_tuning import load_start_weights
from shipdet.utils.serialization import validate_record

MODEL_CONFIG_KEY = "shipdet_model_config"  # the ONNX metadata entry that describes the network of the weights file
# The overrides that rebuild a model as it was in version 1, where that differs from its current config.
VERSION_1_OVERRIDES = {"yolo_lfvm": ["model.neck.block.bottleneck_ratio=1", "model.neck.block.se_ratio=0"]}


@dataclass(frozen=True)
class ExportSource:
    """A trained network, with the images that calibrate its quantization and those that check its accuracy."""

    network: DetectorNetwork
    info: ModelInfo  # its size errors are lower bounds for those of the export
    calibration_samples: list[Sample]
    validation_samples: list[Sample]
    training_digests: set[str]  # of the images that must stay out of any later test split
    model_config: DictConfig  # the `model` node that builds `network`


def load_run_source(run: Run, data_root: Path | None = None) -> ExportSource:
    """Load the best weights of a finished `run`, and its data, from `data_root` if that has moved."""
    config = run.config
    root = data_root or config.data.get("root")
    if root and not Path(root).is_dir():
        cause = f"An export is checked on the run's data, but {root} is not a directory."
        raise InputError(cause, hint="Give its location as --data-root.")
    train_samples, val_samples = load_run_samples(run, root and str(root), ("train", "val")).values()
    network = load_trained_network(run)
    if not network.head.exportable:
        raise InputError(f"model={network.name} is a baseline for comparisons, and cannot be exported")
    multiscale = instantiate_config(config.augment).uses_full_resolution
    source_size = config.budget.image_size
    if not multiscale:
        source_size = max(statistics.median_high(max(sample.size) for sample in train_samples), source_size)
    if tile_size := get_tile_size(config):
        source_size = tile_size
        train_samples = create_training_tiles(train_samples, tile_size)
        val_samples = create_training_tiles(val_samples, tile_size)
    info = ModelInfo(
        name=network.name,
        class_names=run.job["class_names"],
        oriented=network.oriented,
        image_size=config.budget.image_size,
        source_size=source_size,
        confidence=CONFIDENCE_THRESHOLD,
        overlap=config.decode.overlap,
        refiner=bool(network.refiner),
        multiscale=multiscale,
    )
    if config.get("start") and (start_info := find_start_info(str(config.start))):
        info = replace(info, length_error=start_info.length_error, beam_error=start_info.beam_error, fine_tuned=True)
    return ExportSource(network, info, train_samples, val_samples, list_run_training_images(run), config.model)


def find_start_info(start: str) -> ModelInfo | None:
    """Return the metadata of the pretrained model or weights file `start`, or None if it has no readable export."""
    weights_path = pretrained.resolve_model_path(start, ".safetensors")
    if weights_path.suffix != ".safetensors":
        return None
    try:
        return OnnxBackend(weights_path.with_suffix(".onnx"), device="cpu").info
    except InputError:
        return None


def load_weights_source(weights_path: Path, data_root: Path) -> ExportSource:
    """Load a file from `shipdet export --weights`, with the metadata of the ONNX file next to it.

    `data_root` is a labeled dataset. Its `train` and `val` splits are used if it has both. Otherwise, the images
    outside its `test` split alternate between calibration and validation.
    """
    onnx_path = weights_path.with_suffix(".onnx")
    backend = OnnxBackend(onnx_path, device="cpu")
    info = backend.info
    metadata = backend.session.get_modelmeta().custom_metadata_map
    if MODEL_CONFIG_KEY in metadata:
        model_config = _parse_model_config(metadata[MODEL_CONFIG_KEY], onnx_path)
    elif info.name in list_model_names():
        model_config = _compose_model_config(info, json.loads(metadata[METADATA_KEY])["format_version"])
    else:
        raise InputError(f"{weights_path} holds the custom model {info.name!r}.", hint="Export its run instead.")
    try:
        network = instantiate_config(model_config, classes=len(info.class_names))
    except InstantiationException as error:
        raise InputError(f"Cannot build the model of {onnx_path}: {error.__cause__ or error}") from error
    load_start_weights(weights_path, network, info.class_names)

    dataset = read_dataset(data_root)
    splits = dataset.predefined_splits
    if splits.get("train") and splits.get("val"):
        sample_groups = [splits["train"], splits["val"]]
    else:
        test_images = {sample.image for sample in splits.get("test", [])}
        samples = [sample for sample in dataset.samples if sample.image not in test_images]
        sample_groups = [samples[::2], samples[1::2]]
    if not any(len(sample.boxes) for sample in sample_groups[1]):
        raise InputError(f"{data_root} has no labeled validation images on which to check the export")
    class_indices = _map_class_names(dataset.class_names, info.class_names, data_root)
    calibration_samples, validation_samples = (
        [replace(sample, classes=class_indices[sample.classes], ignored_classes=None) for sample in group]
        for group in sample_groups
    )
    training_digests = read_training_images(weights_path)
    return ExportSource(network, info, calibration_samples, validation_samples, training_digests, model_config)


def format_model_config(model_config: DictConfig) -> str:
    """Return the resolved `model_config` as JSON, to be stored under MODEL_CONFIG_KEY."""
    return json.dumps(OmegaConf.to_container(model_config, resolve=True))


def _parse_model_config(text: str, path: Path) -> DictConfig:
    """Parse the config stored in the file at `path`. It can instantiate only components and allowed plugins."""
    with wrap_read_errors(path):
        fields = validate_record(dict[str, Any], json.loads(text))
        if "${" in json.dumps(fields):  # an interpolation could call a resolver such as `oc.env`
            raise ValueError(f"{MODEL_CONFIG_KEY} must be resolved, but it contains an interpolation")
        model_config = DictConfig(upgrade_config(fields))
    set_trusted(model_config, False)
    return model_config


def _compose_model_config(info: ModelInfo, format_version: int) -> DictConfig:
    """Return the config of the built-in model `info.name`, for a file that stores none."""
    overrides = VERSION_1_OVERRIDES.get(info.name, []) if format_version == 1 else []
    config = compose_config(f"model={info.name}", f"refiner={'hull' if info.refiner else 'none'}", *overrides)
    config.model.oriented = info.oriented
    return config.model


def _map_class_names(dataset_names: list[str], model_names: list[str], data_root: Path) -> Array:
    """Return the model's class index for each of `dataset_names`. A model with one class detects all of them."""
    if len(model_names) == 1:
        return np.zeros(len(dataset_names), int)
    indices = {normalize_class_name(name): index for index, name in enumerate(model_names)}
    if unknown_names := [name for name in dataset_names if normalize_class_name(name) not in indices]:
        raise InputError(f"{data_root} has classes that the model lacks: {', '.join(unknown_names)}")
    return np.array([indices[normalize_class_name(name)] for name in dataset_names])
