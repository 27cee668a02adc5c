"""Parameter and FLOP counts, using the conventions of the papers."""

import copy

import torch
from torch.utils.flop_counter import FlopCounterMode

from shipdet.models.detector import DetectorNetwork

REFERENCE_SIZE_PX = 640


def compute_model_complexity(network: DetectorNetwork) -> dict[str, float]:
    """Return the parameter count before fusion and the GFLOPs for one 640×640 image.

    A multiply-add counts as two operations. Both values exclude the refiner, whose cost depends on the number of
    detections.
    """
    model_copy = copy.deepcopy(network).to("meta").eval().requires_grad_(False)  # shape inference only
    model_copy.refiner = None
    with FlopCounterMode(display=False) as counter:
        model_copy.head.run_for_flop_count(
            model_copy.extract_features(torch.zeros(1, REFERENCE_SIZE_PX, REFERENCE_SIZE_PX, 3, device="meta"))
        )
    return {
        "parameters": sum(parameter.numel() for parameter in model_copy.parameters()),
        "gflops": round(counter.get_total_flops() / 1e9, 2),
    }
