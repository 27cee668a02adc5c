"""One optimizer that applies Muon (Jordan et al., 2024) to weight matrices and AdamW to all other parameters."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW

from shipdet.training.hardware import has_bfloat16

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # map singular values to about 1 in five iterations
ADAMW_UPDATE_RMS = 0.2  # typical value; matching it lets Muon and AdamW share one learning rate
MIN_RANK = 16  # matrices of lower rank are depthwise kernels and output layers, which train better with AdamW


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return matrices with the singular vectors of `matrices` (n, rows, columns) and singular values near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.to(torch.bfloat16 if has_bfloat16(x.device.type) else x.dtype)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class Muon(AdamW):
    """Unlike `torch.optim.Muon`, supports convolutions, needs no second optimizer, and does not force bfloat16.

    Weights of the same shape are orthogonalized in one batch. The learning rate may be a tensor on their device.
    """

    def __init__(self, params: Any, momentum: float = 0.9, **adamw_kwargs: Any) -> None:
        super().__init__(params, **adamw_kwargs)
        self.momentum = momentum
        self._step_supports_amp_scaling = False  # `step` requires unscaled gradients

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None and _is_muon_parameter(weight)]
            if weights:
                self._apply_muon_update(weights, group["lr"], group["weight_decay"])
            for weight in weights:
                weight.grad = None  # AdamW skips parameters without a gradient
        super().step()
        return loss

    @torch.no_grad()
    def _apply_muon_update(self, weights: list[Any], learning_rate: float | Tensor, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # AdamW requires `step` to load a state dict
                self.state[weight].update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        weights = sorted(weights, key=Tensor.size)
        gradients = [weight.grad for weight in weights]
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, velocities, self.momentum)  # Nesterov momentum
        updates: list[Tensor] = []
        for _, same_shape_gradients in groupby(gradients, key=Tensor.size):
            # Channels-last order matches the memory format of the weights.
            stacked = torch.stack([gradient.movedim(1, -1) for gradient in same_shape_gradients]).contiguous()
            orthogonal = orthogonalize_matrices(stacked.flatten(2))
            scale = ADAMW_UPDATE_RMS * max(orthogonal.shape[1:]) ** 0.5
            stacked.flatten(2).copy_(orthogonal).mul_(scale)
            updates += stacked.movedim(-1, 2).unbind()
        torch._foreach_add_(updates, weights, alpha=weight_decay)
        torch._foreach_mul_(updates, learning_rate)
        torch._foreach_sub_(weights, updates)


def _is_muon_parameter(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) >= MIN_RANK
