"""Tests of the private PyTorch APIs that training relies on, so that an upgrade which changes one fails here."""

import pytest
import torch

from shipdet.training.hardware import has_bfloat16
from shipdet.training.muon import Muon
from shipdet.training.optimizers import WeightAverage


def test_bfloat16_detection_agrees_with_onednn():
    assert torch.cpu._is_avx512_bf16_supported() in (True, False)
    assert torch.cpu._is_amx_tile_supported() in (True, False)
    assert not has_bfloat16("cpu") or torch.ops.mkldnn._is_mkldnn_bf16_supported()


@pytest.mark.parametrize(("optimizer_class", "is_unscaled_before_step"), [(Muon, True), (torch.optim.AdamW, False)])
def test_amp_scaling_flag_decides_whether_step_gets_unscaled_gradients(optimizer_class, is_unscaled_before_step):
    weight = torch.ones(3, requires_grad=True)
    optimizer = optimizer_class([weight], fused=True)
    gradients = []
    optimizer.register_step_pre_hook(lambda *_: gradients.append(weight.grad[0].item()))
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    assert optimizer._step_supports_amp_scaling is not is_unscaled_before_step
    assert gradients[0] == (1 if is_unscaled_before_step else 8)


@pytest.mark.parametrize("weight", [0.25, torch.tensor(0.25)])
def test_weight_average_interpolates_parameters_and_buffers(weight):
    network = torch.nn.BatchNorm1d(2)
    average = WeightAverage(network)
    network.weight.data.fill_(5)
    network.running_mean.fill_(8)
    average.update(network, weight)
    assert average.network.weight.tolist() == [2, 2]
    assert average.network.running_mean.tolist() == [2, 2]
