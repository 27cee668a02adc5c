"""SSD's head (Liu et al., 2016), from torchvision."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_iou

from shipdet.geometry.boxes import Size
from shipdet.models.heads.base import Head
from shipdet.models.heads.torchvision_adapter import (
    ImageTargets,
    TorchvisionPredictions,
    convert_xyxy_to_boxes,
    make_empty_image_list,
)

# SSD300's default boxes per level: aspect ratios in addition to 1, and sizes as fractions of the image size.
ASPECT_RATIOS = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
SCALES = [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05]


class SsdHead(Head):
    exportable = False

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        backbone_stub = nn.Identity()
        backbone_stub.out_channels = list(channels)  # type: ignore[assignment]
        self.ssd = SSD(backbone_stub, DefaultBoxGenerator(ASPECT_RATIOS, scales=SCALES), (300, 300), classes + 1)

    def run_for_flop_count(self, maps: list[Tensor]) -> None:
        self.ssd.head(maps)

    def predict_from_features(self, maps: list[Tensor], size: Size) -> TorchvisionPredictions:
        ssd = self.ssd
        outputs = {name: value.float() for name, value in ssd.head(maps).items()}
        anchors = ssd.anchor_generator(make_empty_image_list(len(maps[0]), size[1], size[0]), [x.float() for x in maps])

        def match_anchors(boxes: Tensor) -> Tensor:
            unmatched = torch.full([len(anchors[0])], -1, device=boxes.device)
            return ssd.proposal_matcher(box_iou(boxes, anchors[0])) if len(boxes) else unmatched

        def compute_losses(targets: ImageTargets) -> dict[str, Tensor]:
            return ssd.compute_loss(targets, outputs, anchors, [match_anchors(target["boxes"]) for target in targets])

        xyxy = torch.stack(
            [ssd.box_coder.decode_single(box_deltas, anchors[0]) for box_deltas in outputs["bbox_regression"]]
        )
        return TorchvisionPredictions(
            convert_xyxy_to_boxes(xyxy), outputs["cls_logits"].log_softmax(dim=-1)[..., 1:], compute_losses
        )
