"""The detector network: a backbone, a neck, a head, a loss and an optional refiner."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from shipdet.inference.refinement import RefinerNetwork
from shipdet.models.blocks.attention_slot import AttentionFactory, create_attention
from shipdet.models.blocks.conv import force_float32_depthwise
from shipdet.models.heads.base import Head
from shipdet.models.refiner import BaseRefiner, MobileNetRefiner, Refiner
from shipdet.models.structures import Predictions


class DetectorNetwork(nn.Module):
    """A detector assembled from its components.

    `neck` and `head` are factories, because each needs the output channel counts of the preceding component. `align`
    creates one block per neck output from that output's channel count, and `attention` one per backbone output.
    """

    def __init__(
        self,
        name: str,
        oriented: bool | None,
        classes: int,
        backbone: Any,
        neck: Callable[[Sequence[int]], Any],
        head: Callable[[Sequence[int], int], Head],
        loss: nn.Module,
        refiner: BaseRefiner | None = None,
        align: Callable[[int], nn.Module] = nn.Identity,
        attention: AttentionFactory = nn.Identity,
    ) -> None:
        super().__init__()
        self.name = name
        self.oriented = oriented is not False
        self.backbone = backbone
        self.attention = nn.ModuleList(create_attention(attention, width) for width in backbone.channels)
        self.neck = neck(backbone.channels)
        self.align = nn.ModuleList(align(width) for width in self.neck.channels)
        self.head = head(self.neck.channels, classes)
        self.loss = loss
        self.refiner = refiner
        force_float32_depthwise(self)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Predictions:
        """Predict from uint8 RGB `images` (batch, height, width, 3), whose layout is already channels-last."""
        return self.head.predict_from_features(self.extract_features(images), (images.shape[2], images.shape[1]))

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the head's input feature maps for `images` (batch, height, width, 3)."""
        backbone_outputs = self.backbone(images.permute(0, 3, 1, 2) / 255)
        neck_outputs = self.neck([block(x) for block, x in zip(self.attention, backbone_outputs, strict=True)])
        return [block(x) for block, x in zip(self.align, neck_outputs, strict=True)]

    @property
    def pretrained(self) -> bool:
        """Whether the backbone uses pretrained weights. If so, it must define `load_pretrained`."""
        return getattr(self.backbone, "pretrained", False)

    @property
    def refine(self) -> RefinerNetwork | None:
        """The refiner as a function of NumPy arrays, or None if there is no refiner."""
        return self.refiner.predict_numpy if self.refiner else None

    @property
    def round_crops(self) -> bool:
        """Whether inference rounds the boxes of the refiner's crops. A plain refiner is too shallow to need it."""
        return isinstance(self.refiner, MobileNetRefiner)

    def match_refiner_type(self, state_keys: Iterable[str]) -> None:
        """Replace a plain refiner by a `MobileNetRefiner` if the weights to load, with `state_keys`, hold one."""
        if isinstance(self.refiner, Refiner) and any(key.startswith("refiner.backbone.") for key in state_keys):
            self.refiner = MobileNetRefiner(self.refiner.gain, self.refiner.mining, fine_tuning=True)

    def create_fused_copy(self) -> Self:
        """Return an eval-mode copy for faster inference, with `fuse` called on every module that defines it."""
        model_copy = copy.deepcopy(self).eval()
        for block in list(model_copy.modules()):
            if callable(fuse := getattr(block, "fuse", None)):
                fuse()
        return model_copy
