"""MobileNetV4-conv-small (Qin et al., 2024) from timm, without its final expansion convolution."""

from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from shipdet.models.backbones.base import StagedBackbone
from shipdet.models.backbones.timm_backbone import download_weights
from shipdet.models.blocks.conv import fuse_batch_norms

TIMM_MODEL_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Normalizing one pixel (three values) at a time would take a third of an int8 model's inference time.
PIXELS_PER_CHUNK = 32


def _build_stages(state: dict[str, Tensor] | None = None) -> list[nn.Module]:
    """Return the stem (stride 4) and the three following stages, with weights from `state` if given."""
    import timm  # slow to import

    full_model = timm.create_model(TIMM_MODEL_NAME)
    if state:
        full_model.load_state_dict(state)
    stem = nn.Sequential(*map(full_model.get_submodule, ("conv_stem", "bn1", "blocks.0")))
    return [stem, *(full_model.get_submodule(f"blocks.{stage}") for stage in (1, 2, 3))]


class MobileNetV4(StagedBackbone):
    """`freeze` freezes the pretrained stem and 5×5 depthwise kernels, whose gradients are the slowest on a CPU."""

    mean: Tensor
    std: Tensor

    def __init__(self, pretrained: bool = True, freeze: bool = True) -> None:
        stem, *stages = _build_stages()
        super().__init__(stem, stages, (64, 96, 128))
        self.pretrained = pretrained
        self.frozen = pretrained and freeze
        if self.frozen:
            self.stem.requires_grad_(False).eval()
            for weight in self.stages.parameters():
                weight.requires_grad_(weight.shape[1:] != (1, 5, 5))
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN * PIXELS_PER_CHUNK), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD * PIXELS_PER_CHUNK), persistent=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.stem.train(mode and not self.frozen)
        return self

    def load_pretrained(self) -> None:
        """Load the ImageNet weights. Only training calls this, so loading a finished run needs no download."""
        state = load_file(download_weights(f"timm/{TIMM_MODEL_NAME}"))
        for module, pretrained_module in zip([self.stem, *self.stages], _build_stages(state), strict=True):
            module.load_state_dict(pretrained_module.state_dict())

    def fuse(self) -> None:
        fuse_batch_norms(self)

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels = images.permute(0, 2, 3, 1)
        normalized = (pixels.reshape(-1, 3 * PIXELS_PER_CHUNK) - self.mean) / self.std
        return super().forward(normalized.reshape(pixels.shape).permute(0, 3, 1, 2))
