"""The timm backbone, the attention slot and the box loss slot."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from shipdet.config import compose_config, instantiate_config, set_trusted
from shipdet.errors import InputError
from shipdet.models.backbones import timm_backbone
from shipdet.models.backbones.elan import ElanBackbone
from shipdet.models.backbones.timm_backbone import TimmBackbone
from shipdet.models.blocks.repghost import C2fRepGhost
from shipdet.models.blocks.simam import SimAM
from shipdet.models.structures import Targets

SMALL_TIMM_BACKBONE = "model/backbone=timm model.backbone.name=test_resnet model.backbone.pretrained=false"


@pytest.mark.parametrize(
    "overrides",
    [
        "model=keel refiner=none model.oriented=true model/attention=se +model.loss.box=gwd",
        "model=yolo_lfvm model/attention=cbam model.loss.box=wiou",
        "model=yolov8n_obb_mnv3 model/attention=simam model.loss.box=siou",
        "model=yoloseaship model/attention=coordinate model.loss.box=siou",
        "model=yolov5 model/attention=pfaam model.loss.box={_target_:shipdet.models.losses.box_losses.NWDLoss}",
        "model=ssd model/attention=eca",
        "model=faster_rcnn +model.neck.width=8 model.head.box_batch_size_per_image=8 model/attention=se",
    ],
)
def test_untrusted_config_with_timm_backbone_attention_and_box_loss_has_finite_gradients(overrides):
    config = compose_config(*overrides.split(), *SMALL_TIMM_BACKBONE.split())
    set_trusted(config, False)
    network = instantiate_config(config.model, classes=2)
    targets = Targets(torch.tensor([[40.0, 30, 50, 14, 0]]), torch.tensor([1]), torch.tensor([0]))
    sum(network.loss(network(torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)), targets).values()).backward()
    assert not isinstance(network.attention[0], nn.Identity)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_pretrained_backbone_returns_timm_features_of_normalized_images(tmp_path, monkeypatch):
    source = timm.create_model("test_resnet.r160_in1k").eval()
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(timm_backbone, "download_weights", lambda _: str(tmp_path / "model.safetensors"))
    backbone = TimmBackbone("test_resnet.r160_in1k").eval()
    backbone.load_pretrained()
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(backbone(images)[-1], source.forward_features((images - 0.5) / 0.5))
    assert TimmBackbone("mobilenetv3_small_050.lamb_in1k").mean.tolist() == pytest.approx([0.485, 0.456, 0.406])


@pytest.mark.parametrize(("name", "is_fusable"), [("test_resnet", True), ("test_nfnet", False)])
def test_fusion_preserves_features(name, is_fusable):
    backbone = TimmBackbone(name).eval()
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight)
    images = torch.rand(1, 3, 64, 64)
    expected = backbone(images)
    key_count = len(backbone.state_dict())
    backbone.fuse()
    torch.testing.assert_close(backbone(images), expected, atol=1e-4, rtol=1e-4)
    assert (len(backbone.state_dict()) < key_count) == is_fusable


def test_fusion_is_skipped_if_a_batch_norm_is_registered_after_another_convolution():
    backbone = TimmBackbone("test_resnet").eval()
    block = backbone.body.layer1[0]
    block.conv2 = block._modules.pop("conv2")
    block.bn1 = block._modules.pop("bn1")  # now follows conv2, but runs after conv1
    nn.init.ones_(block.bn2.weight)
    nn.init.uniform_(block.bn1.bias)
    backbone.fuse()
    assert isinstance(backbone.body.layer1[0].bn1, nn.BatchNorm2d)


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet5", "not a timm model"), ("local-dir:weights", "not a timm model"), ("test_vit", "test_vit")],
)
def test_unusable_backbone_is_rejected(name, message):
    with pytest.raises(InputError, match=message):
        TimmBackbone(name)


def test_elan_slot_passes_the_channel_count_only_to_blocks_that_require_it():
    assert ElanBackbone(attention=timm.layers.SEModule).stages[1][1].fc1.in_channels == 128
    assert ElanBackbone(attention=SimAM).stages[1][1].regularization == 1e-4


def test_simam_matches_worked_value():
    x = torch.tensor([0.0, 0, 0, 4]).view(1, 1, 2, 2)  # the mean is 1 and the variance is 3
    minimal_energy = 4 * (3 + 0.5) / ((4 - 1) ** 2 + 2 * 3 + 2 * 0.5)
    assert SimAM(0.5)(x)[0, 0, 1, 1].item() == pytest.approx(4 * torch.tensor(1 / minimal_energy).sigmoid().item())


def test_repghost_bottleneck_matches_parameter_count_of_timm_reference():
    reference = timm.models.repghost.RepGhostBottleneck(32, 16, 32, se_ratio=0.25)
    (bottleneck,) = C2fRepGhost(64, 64, bottleneck_ratio=0.5, se_ratio=0.25).bottlenecks
    assert sum(map(torch.numel, bottleneck.parameters())) == sum(map(torch.numel, reference.parameters()))
