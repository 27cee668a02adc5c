"""Initialization from a pretrained model, a run, or the weights that `shipdet export --weights` writes."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from shipdet.annotations.samples import normalize_class_name
from shipdet.errors import InputError, check_format_version, wrap_read_errors
from shipdet.models.detector import DetectorNetwork
from shipdet.models.pruning import PRUNED_BUFFER_NAME, resize_to_state_dict
from shipdet.runs.directory import Run
from shipdet.runs.migrations import upgrade_state_dict
from shipdet.training.callbacks import checkpoint
from shipdet.utils.files import write_atomically

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2


def save_weights(network: DetectorNetwork, class_names: Sequence[str], path: Path) -> None:
    """Write a safetensors file. Weights are float16; 1-D tensors are not, because a variance can underflow it."""
    state_dict = {
        name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in network.state_dict().items()
    }
    metadata = {"format_version": str(FORMAT_VERSION), "class_names": json.dumps(list(class_names))}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(state_dict, metadata))


def _read_weights(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    if path.suffix == ".pt":
        return checkpoint.load_state(path), Run(path.parent).job["class_names"]
    with (
        wrap_read_errors(path, safetensors.SafetensorError, KeyError, TypeError),
        safetensors.safe_open(path, "pt") as file,
    ):
        check_format_version(int(file.metadata()["format_version"]), FORMAT_VERSION)
        return safetensors.torch.load_file(path), json.loads(file.metadata()["class_names"])


def load_start_weights(path: Path, network: DetectorNetwork, class_names: Sequence[str]) -> None:
    """Load the weights at `path` into `network`, matching `class_names` to the source classes by name.

    A matched class keeps its classifier weights. A new class is initialized with the mean over all source classes.
    """
    state_dict, source_classes = _read_weights(path)
    class_indices = {normalize_class_name(name): index for index, name in enumerate(source_classes)}
    source_indices = [class_indices.get(normalize_class_name(name)) for name in class_names]
    network.match_refiner_type(state_dict)
    target_state = network.state_dict()
    state_dict = upgrade_state_dict(state_dict, target_state)
    # A refiner only in the source is dropped. A refiner only in `network` keeps its initial weights.
    initial_refiner_state = {name: value for name, value in target_state.items() if name.startswith("refiner.")}
    try:
        if source_indices != list(range(len(source_classes))):
            if PRUNED_BUFFER_NAME in state_dict:
                raise InputError(
                    f"start={path} is pruned, so it requires its original classes: {', '.join(source_classes)}"
                )
            head_state = {
                name.removeprefix("head."): value for name, value in state_dict.items() if name.startswith("head.")
            }
            state_dict |= {
                f"head.{name}": value
                for name, value in network.head.remap_class_weights(head_state, source_indices).items()
            }
        resized = resize_to_state_dict(network, state_dict)
        network.load_state_dict(
            initial_refiner_state
            | {name: value for name, value in state_dict.items() if name in target_state or name == PRUNED_BUFFER_NAME}
        )
        if resized:
            _check_forward_pass(network)
            logger.info("The network takes its layer widths from start=.")
    except (RuntimeError, KeyError) as error:
        raise InputError(f"start={path} holds another network than model={network.name}. Name its model.") from error


@torch.no_grad()
def _check_forward_pass(network: DetectorNetwork) -> None:
    """Raise RuntimeError if the channel counts of consecutive layers disagree."""
    was_training = network.training
    network.eval()(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
    network.train(was_training)
