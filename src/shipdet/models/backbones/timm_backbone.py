"""Any of timm's feature extractors as a backbone."""

import copy
import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet.errors import InputError
from shipdet.models.blocks.conv import Conv, fuse_batch_norms
from shipdet.models.structures import STRIDES

logger = logging.getLogger(__name__)

PROBE_SIZE_PX = (64, 96)  # the height and width of the image that checks output shapes and fusion
FUSION_TOLERANCE = 2e-3  # relative to the norm of a feature map
MAX_METADATA_TIMEOUT_S = 86_400  # httpcore2 passes it to poll(), which overflows above 2**31 ms
RANDOM_WEIGHTS_HINT = "To start from random weights, add model.backbone.pretrained=false."


def download_weights(repository: str) -> str:
    """Return the path of the weights in a Hugging Face `repository`, downloading them only if they are not cached."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HTTPError

    if isinstance(path := try_to_load_from_cache(repository, "model.safetensors"), str):
        return path
    logger.info("Downloading pretrained weights, once: %s from Hugging Face", repository)
    # The environment variable of this name takes precedence over the `etag_timeout` argument.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_METADATA_TIMEOUT_S)
    try:
        return hf_hub_download(repository, "model.safetensors")
    except (OSError, HTTPError) as error:  # a dropped connection is not an OSError
        raise InputError(f"Could not download {repository}.", hint=RANDOM_WEIGHTS_HINT) from error


def _create_feature_extractor(name: str, **arguments: Any) -> Any:
    import timm  # slow to import

    # `create_model` also accepts a repository or a directory, which a stored config must not make it read.
    if not timm.is_model(name):
        raise InputError(f"model.backbone.name={name} is not a timm model.", hint="timm.list_models() lists them.")
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            arguments["strict_img_size"] = False
        return timm.create_model(name, features_only=True, **arguments)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"timm cannot build {name} as a feature extractor for any input size: {error}") from error


class TimmBackbone(nn.Module):
    """Normalizes RGB images in [0, 1] with the statistics of a timm model's weights, and returns its feature maps.

    Args:
        name: A timm model, optionally with the tag of its weights, as in `resnet50.a1_in1k`.
        pretrained: Whether training starts from those weights.
        strides: The strides of the feature maps to return.
        extra_channels: The widths of further feature maps, each a stride-2 convolution of the previous one.
        input_size_px: If set, images are resized to a square with this side, as SSD requires.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        pretrained: bool = True,
        strides: Sequence[int] = STRIDES,
        extra_channels: Sequence[int] = (),
        input_size_px: int | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.pretrained = pretrained
        self.input_size_px = input_size_px
        self.body = _create_feature_extractor(name)
        feature_info = self.body.feature_info
        index_by_stride = {stride: index for index, stride in enumerate(feature_info.reduction())}
        if not index_by_stride.keys() >= set(strides):
            raise InputError(
                f"{name} has feature maps at strides {list(index_by_stride)}, and the model needs {list(strides)}"
            )
        self.output_indices = [index_by_stride[stride] for stride in strides]
        self.channels = (*(feature_info.channels()[index] for index in self.output_indices), *extra_channels)
        self.extra_stages = nn.ModuleList(
            Conv(*widths, 3, 2, act="relu") for widths in pairwise(self.channels[len(strides) - 1 :])
        )
        self.register_buffer("mean", torch.tensor(self.body.pretrained_cfg.get("mean", (0.5,) * 3)))
        self.register_buffer("std", torch.tensor(self.body.pretrained_cfg.get("std", (0.5,) * 3)))
        self._check_output_sizes(strides)

    def _check_output_sizes(self, strides: Sequence[int]) -> None:
        message = f"{self.name} does not divide every input size by its strides, as the necks and heads require"
        try:
            feature_maps = self._run_probe(self.body)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{message}: {error}") from error
        for feature_map, stride in zip(feature_maps, strides, strict=True):
            if feature_map.shape[2:] != tuple(side_px // stride for side_px in PROBE_SIZE_PX):
                raise InputError(message)

    def _extract_features(self, body: nn.Module, images: Tensor) -> list[Tensor]:
        outputs = body(images)
        feature_maps = [outputs[index] for index in self.output_indices]
        is_channels_last = getattr(body, "output_fmt", None) == "NHWC"
        return [x.permute(0, 3, 1, 2) for x in feature_maps] if is_channels_last else feature_maps

    @torch.no_grad()
    def _run_probe(self, body: nn.Module) -> list[Tensor]:
        """Return the eval-mode feature maps of a fixed random image."""
        image = torch.randn(1, 3, *PROBE_SIZE_PX, generator=torch.Generator().manual_seed(0)).to(self.mean)
        feature_maps = self._extract_features(body.eval(), image)
        body.train(self.training)
        return feature_maps

    def load_pretrained(self) -> None:
        """Load timm's weights. Only training calls this, so loading a finished run needs no download."""
        if not (repository := self.body.pretrained_cfg.get("hf_hub_id")):
            raise InputError(f"timm has no pretrained weights for {self.name}.", hint=RANDOM_WEIGHTS_HINT)
        overlay = {"file": download_weights(repository), "custom_load": False}
        source = _create_feature_extractor(self.name, pretrained=True, pretrained_cfg_overlay=overlay)
        self.body.load_state_dict(source.state_dict())

    def fuse(self) -> None:
        """Fold each BatchNorm into the preceding convolution, unless that changes the output.

        In some models, such as pre-activation ResNets, the order of the modules is not their order of execution.
        """
        fused_body = copy.deepcopy(self.body)
        try:
            fuse_batch_norms(fused_body)
            output_pairs = list(zip(self._run_probe(fused_body), self._run_probe(self.body), strict=True))
        except RuntimeError:  # a BatchNorm has another channel count than the preceding convolution
            return
        if all((fused - expected).norm() <= FUSION_TOLERANCE * expected.norm() for fused, expected in output_pairs):
            self.body = fused_body

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.input_size_px:
            images = functional.interpolate(images, (self.input_size_px, self.input_size_px), mode="bilinear")
        feature_maps = self._extract_features(self.body, (images - self.mean[:, None, None]) / self.std[:, None, None])
        for stage in self.extra_stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps
