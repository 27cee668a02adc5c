import copy

import pytest
import torch

from shipdet.training.muon import Muon, orthogonalize_matrices


@pytest.mark.parametrize("shape", [(16, 70), (70, 16)])
def test_orthogonalization_preserves_singular_vectors_and_normalizes_singular_values(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    projected = left.T @ orthogonalize_matrices(torch.stack([100 * matrix.flip(0), matrix]))[1].float() @ right.T
    assert projected.diag().min() > 0.6
    assert projected.diag().max() < 1.25
    assert (projected - projected.diag().diag()).abs().max() < 0.08


def test_muon_update_matches_pytorch_muon_and_adamw():
    torch.manual_seed(0)
    actual_layer = torch.nn.Linear(40, 20)
    reference_layer = copy.deepcopy(actual_layer)
    initial_weight = actual_layer.weight.detach().clone()
    hyperparameters = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(actual_layer.parameters(), momentum=0.9, fused=True, **hyperparameters),
        torch.optim.Muon([reference_layer.weight], momentum=0.9, adjust_lr_fn="match_rms_adamw", **hyperparameters),
        torch.optim.AdamW([reference_layer.bias], **hyperparameters),
    ]
    for _ in range(4):
        gradients = torch.randn(20, 40), torch.randn(20)
        for layer in (actual_layer, reference_layer):
            layer.weight.grad, layer.bias.grad = (gradient.clone() for gradient in gradients)
        for optimizer in optimizers:
            optimizer.step()
        optimizers[0].load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
    assert (actual_layer.weight - reference_layer.weight).norm() < 0.05 * (
        reference_layer.weight - initial_weight
    ).norm()
    torch.testing.assert_close(actual_layer.bias, reference_layer.bias)


def test_batched_update_equals_separate_updates():
    torch.manual_seed(0)
    shapes = [(16, 16, 3, 3), (32, 16, 1, 1), (16, 16, 3, 3), (16, 32, 1, 1)]
    together = [torch.randn(shape).to(memory_format=torch.channels_last) for shape in shapes]
    separate = copy.deepcopy(together)
    for first, second in zip(together, separate, strict=True):
        first.grad = torch.randn_like(first)
        second.grad = first.grad.clone()
    Muon(together, lr=torch.tensor(0.1)).step()
    for weight in separate:
        Muon([weight], lr=0.1).step()
    torch.testing.assert_close(together, separate, atol=5e-3, rtol=0)
