"""The heads of Faster R-CNN (Ren et al., 2015) and Mask R-CNN (He et al., 2017), from torchvision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import FasterRCNN, MaskRCNN

from shipdet.geometry.boxes import Size
from shipdet.models.heads.base import Head
from shipdet.models.heads.torchvision_adapter import (
    ImageTargets,
    TorchvisionPredictions,
    convert_xyxy_to_boxes,
    make_empty_image_list,
)


class RcnnHead(Head):
    """A region proposal network and RoI heads. `settings` are keyword arguments of torchvision's model.

    With `masks`, a mask branch trains on the filled ground-truth boxes. It is an auxiliary task and does not run at
    inference.
    """

    exportable = False

    def __init__(self, channels: Sequence[int], classes: int, masks: bool = False, **settings: Any) -> None:
        super().__init__()
        backbone_stub = nn.Identity()
        backbone_stub.out_channels = channels[0]  # type: ignore[assignment]
        full_model = (MaskRCNN if masks else FasterRCNN)(backbone_stub, num_classes=classes + 1, **settings)
        self.masks = masks
        self.rpn = full_model.rpn
        self.roi_heads = full_model.roi_heads

    def run_for_flop_count(self, maps: list[Tensor]) -> None:
        self.rpn.head(maps)
        pooled = maps[0].new_zeros(
            self.rpn.post_nms_top_n(), maps[0].shape[1], *self.roi_heads.box_roi_pool.output_size
        )
        self.roi_heads.box_predictor(self.roi_heads.box_head(pooled))

    def predict_from_features(self, maps: list[Tensor], size: Size) -> TorchvisionPredictions:
        images = make_empty_image_list(len(maps[0]), size[1], size[0])
        device = maps[0].device.type
        levels = {str(level): x.float() for level, x in enumerate(maps)}
        autocast_context = torch.autocast(device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))

        def compute_losses(targets: ImageTargets) -> dict[str, Tensor]:
            if self.masks:
                targets = [target | {"masks": make_box_masks(target["boxes"], size)} for target in targets]
            with self._force_training_mode(), autocast_context:
                proposals, rpn_losses = self.rpn(images, levels, targets)
                _, roi_losses = self.roi_heads(levels, proposals, images.image_sizes, targets)
            return {name.removeprefix("loss_"): value.float() for name, value in (rpn_losses | roi_losses).items()}

        if self.training:  # in training, the loss samples the regions using the targets
            empty = levels["0"].new_zeros(len(maps[0]), 0, 5)
            return TorchvisionPredictions(empty, empty, compute_losses)
        return TorchvisionPredictions(*self._predict_boxes(levels, images), compute_losses)

    def _predict_boxes(self, levels: dict[str, Tensor], images: Any) -> tuple[Tensor, Tensor]:
        """Return boxes and log scores. Box regression is class-specific, so each region has one box per class."""
        roi_heads = self.roi_heads
        proposals = self.rpn(images, levels)[0]
        pooled = roi_heads.box_roi_pool(levels, proposals, images.image_sizes)
        logits, box_deltas = roi_heads.box_predictor(roi_heads.box_head(pooled))
        xyxy = roi_heads.box_coder.decode(box_deltas.float(), proposals)[:, 1:]
        boxes = convert_xyxy_to_boxes(xyxy)  # (regions, classes, 5)
        log_class_mask = torch.eye(boxes.shape[1], device=boxes.device).log()
        scores = logits.float().log_softmax(dim=1)[:, None, 1:] + log_class_mask
        counts = [len(image_proposals) * boxes.shape[1] for image_proposals in proposals]
        return (
            pad_sequence(boxes.flatten(0, 1).split(counts), batch_first=True),
            pad_sequence(scores.flatten(0, 1).split(counts), batch_first=True, padding_value=-torch.inf),
        )

    @contextmanager
    def _force_training_mode(self) -> Iterator[None]:
        """Enable training mode, which torchvision requires for losses. These heads have no BatchNorm to affect."""
        was_training = self.training
        self.train()
        try:
            yield
        finally:
            self.train(was_training)


def make_box_masks(xyxy: Tensor, size: Size) -> Tensor:
    """Return masks (n, height, width) of the pixels whose centers are inside the `xyxy` boxes (n, 4)."""
    x, y = (torch.arange(length, device=xyxy.device) + 0.5 for length in size)
    left, top, right, bottom = xyxy.T[..., None]
    return (((y >= top) & (y < bottom))[:, :, None] & ((x >= left) & (x < right))[:, None]).byte()
