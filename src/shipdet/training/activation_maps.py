"""Class activation maps by LayerCAM (Jiang et al., https://doi.org/10.1109/TIP.2021.3089943)."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shipdet.annotations.samples import Sample, sample_evenly
from shipdet.geometry.boxes import Array
from shipdet.inference.letterbox import Letterbox
from shipdet.io.images import read_image, resize_long_side, write_image
from shipdet.models.detector import DetectorNetwork
from shipdet.visualization.activation_maps import ACTIVATION_MAPS_FILENAME, overlay_activation_map
from shipdet.visualization.boxes import make_image_grid, resize_for_display

IMAGE_COUNT = 4
PANEL_SIZE_PX = 448
MIN_RELATIVE_SCORE = 0.5  # predictions with at least this fraction of the image's highest score are explained


def compute_activation_map(network: DetectorNetwork, image: Tensor) -> Tensor:
    """Return the contribution (height, width), in [0, 1], of each position to the image's highest scores.

    The maps of the head's input feature maps are summed. Unlike Grad-CAM, LayerCAM weights each position by its own
    gradient, so a detection does not activate similar features elsewhere.

    Args:
        network: A network in eval mode.
        image: A letterboxed uint8 RGB image (height, width, 3), on the network's device.
    """
    features: list[Tensor] = []

    def capture_output(_module: torch.nn.Module, _inputs: object, output: Tensor) -> Tensor:
        features.append(output.detach().requires_grad_())
        return features[-1]

    handles = [block.register_forward_hook(capture_output) for block in network.align]
    try:
        with torch.enable_grad():
            scores = network(image[None]).compute_scores().flatten()
            target = scores[scores >= MIN_RELATIVE_SCORE * scores.max()].sum()
            gradients = torch.autograd.grad(target, features, materialize_grads=True)
    finally:
        for handle in handles:
            handle.remove()
    layer_maps = [
        functional.interpolate(
            (gradient.relu() * feature.detach()).sum(1, keepdim=True).relu(), image.shape[:2], mode="bilinear"
        )
        for feature, gradient in zip(features, gradients, strict=True)
    ]
    activation = torch.stack(layer_maps).sum(0)[0, 0]
    return activation / activation.max().clamp(min=torch.finfo(activation.dtype).tiny)


def draw_activation_panel(network: DetectorNetwork, image: Array, image_size: int) -> Array:
    """Return the RGB `image` with its activation map, computed on the CPU at a long side of `image_size` pixels."""
    letterbox = Letterbox.fit((image.shape[1], image.shape[0]), image_size)
    resized = resize_long_side(image, image_size)
    activation = compute_activation_map(network, torch.from_numpy(letterbox.pad_image(resized))).numpy()
    left, top = letterbox.offset
    activation = activation[top : top + resized.shape[0], left : left + resized.shape[1]]
    return resize_for_display(overlay_activation_map(resized, np.clip(activation, 0, 1)), PANEL_SIZE_PX)


def write_activation_maps(
    network: DetectorNetwork, samples: Sequence[Sample], image_size: int, directory: Path
) -> None:
    """Write a row of maps for IMAGE_COUNT evenly spaced labeled `samples` to `directory`. `network` is unchanged."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
    selected_samples = sample_evenly([sample for sample in samples if len(sample.boxes)] or samples, IMAGE_COUNT)
    panels = [draw_activation_panel(network, read_image(sample.image), image_size) for sample in selected_samples]
    write_image(directory / ACTIVATION_MAPS_FILENAME, make_image_grid(panels, IMAGE_COUNT))
