import json
import sys

import huggingface_hub.utils
import pytest
import torch
from typer.testing import CliRunner

from shipdet.cli import app
from shipdet.config import compose_config, instantiate_config, list_model_names
from shipdet.errors import InputError
from shipdet.models.backbones.mobilenetv4 import MobileNetV4
from shipdet.models.backbones.timm_backbone import download_weights
from shipdet.models.structures import Targets

M = 2**20  # YOLOSeaShip reports parameter counts in units of 2**20
YOLOSEASHIP_PARAMETER_COUNTS = {
    **{"yolov7_tiny": 5.75 * M, "yolov7_tiny_pconv": 4.78 * M, "yoloseaship": 4.78 * M},
    **{"faster_rcnn": 39.56 * M, "mask_rcnn": 42 * M, "ssd": 13.11 * M},
    **{"yolov3": 58.81 * M, "yolov5": 34.5 * M, "yolov7": 34.82 * M},
}
YOLO_LFVM_PARAMETER_COUNTS = {
    **{"yolov8n_obb": 3.08e6, "yolov8n_obb_mnv3": 1.21e6, "yolov8n_obb_mnv3_akconv": 1.18e6, "yolo_lfvm": 1.08e6},
    **{"yolov6n_obb": 4.17e6, "yolov10n_obb": 2.34e6, "yolo11n_obb": 2.65e6},
}
PUBLISHED_GFLOPS = {"yolov7_tiny": 13.2, "yoloseaship": 10.9, "yolov7": 102.53, "ssd": 2 * 15.32}
PUBLISHED_GFLOPS |= {"yolov6n_obb": 11.5, "yolov8n_obb": 8.4, "yolov10n_obb": 6.8, "yolo11n_obb": 6.6}
DEEP_MODELS = (
    "yolov5",
    "yolov7",
    "yolov10n_obb",
    "yolo11n_obb",
)  # these amplify rounding errors when BatchNorm statistics come from two small images
FEW_PROPOSALS_OVERRIDES = "model.head.box_batch_size_per_image=8 model.head.rpn_post_nms_top_n_test=8"
LOW_COST_OVERRIDES = {
    "faster_rcnn": FEW_PROPOSALS_OVERRIDES,
    "mask_rcnn": FEW_PROPOSALS_OVERRIDES,
    "ssd": "model.backbone.input_size_px=96",
}
VARIANTS = [f"model={name} {LOW_COST_OVERRIDES.get(name, '')}" for name in list_model_names()] + [
    "model=yolo_lfvm model.head.angle=cos_sin model.loss.box=iou_kld",
    "model=yolo_lfvm refiner=hull neck=deformable",
    "model=keel model.oriented=false refiner=none",
    "model=yoloseaship model.backbone.block.first=pconv model.loss.box=ciou",
]


def test_models_command_matches_published_parameter_counts_and_gflops():
    """YOLO-LFVM has three classes. Using six adds less than 0.1% to its models' parameter counts."""
    output = CliRunner().invoke(app, ["models", "--classes", "6", "--json"]).stdout
    rows = {row["name"]: row for row in json.loads(output)}
    assert CliRunner().invoke(app, ["models", "--classes", "6", "--json"]).stdout == output  # from the cache
    assert rows.keys() == {"keel", *YOLOSEASHIP_PARAMETER_COUNTS, *YOLO_LFVM_PARAMETER_COUNTS}
    for name, expected_count in (YOLOSEASHIP_PARAMETER_COUNTS | YOLO_LFVM_PARAMETER_COUNTS).items():
        assert type(rows[name]["parameters"]) is int
        assert rows[name]["parameters"] == pytest.approx(expected_count, rel=0.025)
    assert rows["keel"]["parameters"] <= 1.5e6
    assert {name: rows[name]["gflops"] for name in PUBLISHED_GFLOPS} == pytest.approx(PUBLISHED_GFLOPS, rel=0.025)


@pytest.mark.parametrize("overrides", VARIANTS)
def test_trainable_parameters_get_finite_gradients_and_fusion_preserves_outputs(overrides):
    torch.manual_seed(0)
    network = instantiate_config(compose_config(*overrides.split()).model, classes=3)
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    assert len(trainable) > 0.9 * len(list(network.parameters()))
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    boxes = torch.tensor([[40, 30, 50, 14, 0.4 * network.oriented], [60, 20, 20, 12, 0]])
    for box_count in (0, 2):
        targets = Targets(boxes[:box_count], torch.tensor([2, 0])[:box_count], torch.tensor([0, 1])[:box_count])
        with torch.autocast("cpu", enabled=box_count == 2):
            predictions = network(images)
        sum(network.loss(predictions, targets).values()).backward()
        if refiner := network.refiner:
            refiner.compute_loss(
                refiner(torch.randint(256, (2, 64, 160, 3), dtype=torch.uint8)), torch.rand(2, 6)
            ).backward()
        assert all(parameter.grad.isfinite().all() for parameter in trainable)
    assert predictions.boxes.dtype == torch.float32
    assert trainable[0].grad.any()

    for module in network.modules():  # use batch statistics, so activations do not vanish in eval mode
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    for module in network.modules():
        module.training = True  # including a frozen stem
    with torch.no_grad():
        network(images)
        fused_network = network.eval().create_fused_copy()
        unfused = network(images)
        fused = fused_network(images)
    tolerance_factor = 10 if network.name in DEEP_MODELS else 1
    torch.testing.assert_close(fused.boxes, unfused.boxes, atol=0.05 * tolerance_factor, rtol=1e-3 * tolerance_factor)
    torch.testing.assert_close(fused.class_logits, unfused.class_logits, atol=5e-3 * tolerance_factor, rtol=0)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in fused_network.modules())
    assert "mmcv._ext" not in sys.modules


def test_weights_download_limits_the_metadata_timeout_to_the_range_of_poll(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 2**31)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
    timeout_s = download_weights("timm/resnet18.a1_in1k")
    assert 3600 < timeout_s < 2**31 / 1000


def test_dropped_connection_during_weights_download_is_an_input_error(monkeypatch):
    def drop_connection(*_):
        raise huggingface_hub.utils.httpx.RemoteProtocolError("peer closed connection")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", drop_connection)
    with pytest.raises(InputError, match=r"Could not download .*pretrained=false"):
        MobileNetV4().load_pretrained()
