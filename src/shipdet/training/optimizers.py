"""The optimizer, its learning rate schedule, and the exponential moving average of the weights."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from shipdet.models.detector import DetectorNetwork
from shipdet.models.refiner import MobileNetRefiner

REFINER_FINE_TUNING_RATE = 0.02  # relative to the learning rate


@dataclass(frozen=True)
class OptimizerConfig:
    """Optimizer and schedule settings. `conf/optim/adamw.yaml` documents the fields."""

    optimizer: Callable[..., Optimizer]
    warmup: float = 0.05
    final_rate: float = 0.01
    max_gradient_norm: float = 10.0
    pretrained_rate: float = 0.2

    def build_optimizer(self, network: DetectorNetwork, total_steps: int) -> tuple[Optimizer, LambdaLR]:
        """Return the optimizer and its scheduler: linear warm-up and cosine decay over `total_steps`."""
        is_fine_tuning = isinstance(network.refiner, MobileNetRefiner) and network.refiner.fine_tuning
        refiner_parameters = dict.fromkeys(network.refiner.parameters() if network.refiner and is_fine_tuning else ())
        parameters = [parameter for parameter in network.parameters() if parameter not in refiner_parameters]
        weights = [parameter for parameter in parameters if parameter.ndim > 1]
        pretrained_parameters = set(network.backbone.parameters()) if network.pretrained else set()
        no_decay_parameters = [parameter for parameter in parameters if parameter.ndim <= 1]
        new_weights = [weight for weight in weights if weight not in pretrained_parameters]
        pretrained_weights = [weight for weight in weights if weight in pretrained_parameters]
        optimizer = self.optimizer([{"params": new_weights}, {"params": no_decay_parameters, "weight_decay": 0.0}])
        if pretrained_weights:
            optimizer.add_param_group(
                {"params": pretrained_weights, "lr": optimizer.defaults["lr"] * self.pretrained_rate}
            )
        if refiner_parameters:
            learning_rate = optimizer.defaults["lr"] * REFINER_FINE_TUNING_RATE
            optimizer.add_param_group({"params": list(refiner_parameters), "lr": learning_rate, "weight_decay": 0.0})

        def compute_lr_factor(step: int) -> float:
            cosine = (1 + math.cos(math.pi * step / total_steps)) / 2
            warmup_factor = min((step + 1) / max(self.warmup * total_steps, 1), 1)
            return warmup_factor * (self.final_rate + (1 - self.final_rate) * cosine)

        return optimizer, LambdaLR(optimizer, compute_lr_factor)


class WeightAverage(nn.Module):
    """An exponential moving average over about the last 1/20 of the steps so far, which suits any run length."""

    WINDOW_DIVISOR = 20

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "WeightAverage":
        return self

    @classmethod
    def compute_update_weight(cls, step_count: int) -> float:
        """Return the weight of the newest parameters after `step_count` optimizer steps."""
        return cls.WINDOW_DIVISOR / (cls.WINDOW_DIVISOR + max(step_count - 1, 0))

    @torch.no_grad()
    def update(self, source_network: nn.Module, weight: float | Tensor) -> None:
        """Move the average toward `source_network` by the fraction `weight`, a number or a scalar tensor."""
        averages = _get_float_tensors(self.network)
        # `_foreach_lerp_` has no overload for one scalar tensor.
        differences = torch._foreach_sub(_get_float_tensors(source_network), averages)
        torch._foreach_mul_(differences, weight)
        torch._foreach_add_(averages, differences)


def _get_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in chain(network.parameters(), network.buffers()) if tensor.is_floating_point()]
