"""The box refinement networks. `inference/refinement.py` defines their inputs and outputs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet.geometry.boxes import Array
from shipdet.inference.refinement import CORRECTION_COUNT, CROP_SIZE
from shipdet.models.backbones.mobilenetv4 import MobileNetV4
from shipdet.models.blocks.conv import Conv, force_float32_depthwise
from shipdet.models.structures import STRIDES

WIDTHS = (16, 24, 24, 48, 48, 64, 64)
DOWNSAMPLE_FLAGS = (True, True, False, True, False, True, False)
CORRECTION_GAIN = 0.25  # applied to the last layer, because corrections are small
# The floor of `MobileNetRefiner`'s IoU output. Without it, an unfamiliar hull loses a confident detector's score.
MIN_PREDICTED_IOU = 0.3


class BaseRefiner(nn.Module):
    """Maps uint8 RGB crops (n, height, width, 3), one around each box, to five corrections and a predicted IoU (n, 6).

    With `mining`, it also trains on the detector's predicted boxes, and so learns to reject false positives.
    """

    predict: nn.Linear

    def __init__(self, gain: float = 2.0, mining: bool = False) -> None:
        super().__init__()
        self.gain = gain
        self.mining = mining

    @torch.no_grad()
    def predict_numpy(self, crops: Array) -> Array:
        """Run `forward` on a NumPy array, without gradients or autocast."""
        with torch.autocast(self.predict.weight.device.type, enabled=False):
            return self(torch.from_numpy(crops).to(self.predict.weight.device)).cpu().numpy()

    def compute_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the L1 loss of `outputs` (n, 6). Corrections count only where the IoU in `targets` exceeds 0.15."""
        error = functional.l1_loss(outputs, targets, reduction="none")
        correctable = targets[:, CORRECTION_COUNT:] > 0.15
        return self.gain * ((error[:, :CORRECTION_COUNT] * correctable).sum(dim=1) + error[:, CORRECTION_COUNT]).mean()


class Refiner(BaseRefiner):
    """A plain convolutional refiner, which learns from random weights in minutes."""

    def __init__(
        self, hidden: int = 128, gain: float = 2.0, widths: Sequence[int] = WIDTHS, mining: bool = False
    ) -> None:
        super().__init__(gain, mining)
        layer_specs = zip(pairwise([3, *widths]), DOWNSAMPLE_FLAGS, strict=True)
        self.features = nn.Sequential(
            *(Conv(*channel_pair, 3, 1 + downsample, act="relu") for channel_pair, downsample in layer_specs)
        )
        cell_count = CROP_SIZE[0] * CROP_SIZE[1] // 4 ** sum(DOWNSAMPLE_FLAGS)
        self.hidden = nn.Linear(widths[-1] * cell_count, hidden)
        self.predict = nn.Linear(hidden, CORRECTION_COUNT + 1)
        nn.init.zeros_(self.predict.weight)

    def forward(self, crops: Tensor) -> Tensor:
        features = self.features(crops.permute(0, 3, 1, 2) / 127.5 - 1).permute(0, 2, 3, 1).flatten(1)
        return self.predict(self.hidden(features).relu()).float() * CORRECTION_GAIN


class MobileNetRefiner(BaseRefiner):
    """A refiner on ImageNet features, which rejects more false positives at unseen sites, at 2.5 times the cost.

    With `fine_tuning`, its weights are already trained. Its BatchNorm statistics are frozen, and the optimizer uses a
    low learning rate. Labels are often its own boxes, whose bias a higher rate would amplify.
    """

    def __init__(
        self,
        gain: float = 2.0,
        mining: bool = False,
        hidden: int = 128,
        reduced_width: int = 32,
        fine_tuning: bool = False,
    ) -> None:
        super().__init__(gain, mining)
        self.fine_tuning = fine_tuning
        self.backbone = MobileNetV4()
        _, spatial_width, semantic_width = self.backbone.channels
        self.reduce = Conv(spatial_width, reduced_width, act="relu")
        cell_count = CROP_SIZE[0] * CROP_SIZE[1] // STRIDES[1] ** 2
        self.hidden = nn.Linear(reduced_width * cell_count + semantic_width, hidden)
        self.predict = nn.Linear(hidden, CORRECTION_COUNT + 1)
        nn.init.zeros_(self.predict.weight)
        nn.init.zeros_(self.predict.bias)
        force_float32_depthwise(self)
        self.to(memory_format=torch.channels_last)
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.fine_tuning)

    def forward(self, crops: Tensor) -> Tensor:
        corrections, iou_logits = self.predict_logits(crops)
        return torch.cat([corrections, MIN_PREDICTED_IOU + (1 - MIN_PREDICTED_IOU) * iou_logits.sigmoid()], dim=1)

    def predict_logits(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return the corrections (n, 5), and the logits (n, 1) of the IoU before its floor is applied."""
        _, spatial_map, semantic_map = self.backbone(crops.permute(0, 3, 1, 2) / 255)
        spatial_features = self.reduce(spatial_map).permute(0, 2, 3, 1).flatten(1)
        features = torch.cat([spatial_features, semantic_map.mean(dim=(2, 3))], dim=1)
        corrections, iou_logits = self.predict(self.hidden(features).relu()).float().split(CORRECTION_COUNT, dim=1)
        return corrections * CORRECTION_GAIN, iou_logits
