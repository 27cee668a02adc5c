import copy

import pytest
import torch

from shipdet.config import compose_config, instantiate_config
from shipdet.errors import InputError
from shipdet.models.channel_graph import find_prunable_groups
from shipdet.models.complexity import compute_model_complexity
from shipdet.models.pruning import prune_channels, resize_to_state_dict

IMAGES = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
MODELS = ["keel model.backbone.freeze=false", "yolo_lfvm", "yoloseaship", "yolo11n_obb", "yolov10n_obb", "yolov6n_obb"]


def build_calibrated_network(model):
    torch.manual_seed(0)
    network = instantiate_config(compose_config(*f"model={model}".split()).model, classes=2)
    for module in network.modules():
        module.training = True
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network(IMAGES)
    return network.eval()


@pytest.mark.parametrize("model", MODELS)
@torch.no_grad()
def test_pruning_unused_channels_preserves_outputs(model):
    network = build_calibrated_network(model)
    for group in find_prunable_groups(network, IMAGES):
        unused_channels = torch.randperm(group.width)[max(round(group.width / 16), 1) * 8 :]
        for tensor, dim, start in group.slots:
            if dim == 1:
                tensor[:, start + unused_channels] = 0
    pruned = copy.deepcopy(network)
    prune_channels(pruned, 0.5)
    torch.testing.assert_close(pruned(IMAGES).boxes, network(IMAGES).boxes, atol=0.05, rtol=1e-3)
    torch.testing.assert_close(pruned(IMAGES).compute_scores(), network(IMAGES).compute_scores(), atol=1e-4, rtol=1e-2)
    before = compute_model_complexity(network)
    after = compute_model_complexity(pruned)
    assert after["parameters"] < 0.7 * before["parameters"]
    assert after["gflops"] < 0.7 * before["gflops"]

    resize_to_state_dict(network, pruned.state_dict())
    network.load_state_dict(pruned.state_dict())
    torch.testing.assert_close(network.create_fused_copy()(IMAGES).boxes, pruned(IMAGES).boxes, atol=0.05, rtol=1e-3)


def test_pruning_preserves_input_channels_of_frozen_layers():
    network = build_calibrated_network("keel")
    pixels = IMAGES.permute(0, 3, 1, 2) / 255
    before = network.backbone.stem(pixels).flatten(2).transpose(0, 1).flatten(1)
    prune_channels(network, 0.5)
    after = network.backbone.stem(pixels).flatten(2).transpose(0, 1).flatten(1)
    assert len(after) == len(before) / 2
    assert (after[:, None] - before).abs().amax(dim=2).amin(dim=1).max() < 1e-4


def test_pruning_preserves_input_channels_of_deformable_neck():
    network = build_calibrated_network("yolo_lfvm neck=deformable")
    prune_channels(network, 0.5)
    assert network.align[0].pose.in_channels == 32
    assert network.head.distance_towers[0][0].conv.out_channels == 32
    assert network(IMAGES).boxes.isfinite().all()


def test_pruning_torchvision_model_raises_input_error():
    with pytest.raises(InputError, match="ssd cannot be pruned"):
        prune_channels(instantiate_config(compose_config("model=ssd").model, classes=1), 0.5)
