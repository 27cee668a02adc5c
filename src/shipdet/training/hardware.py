"""Hardware detection and precision selection."""

import platform
from functools import cache

import torch


@cache
def has_bfloat16(device_type: str) -> bool:
    """Return whether bfloat16 is supported natively. Emulated, it is about ten times slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def choose_precision(accelerator: str) -> str:
    """Return the fastest Lightning precision mode that `accelerator` supports natively."""
    if accelerator != "cpu" and torch.cuda.is_available():
        return "bf16-mixed" if has_bfloat16("cuda") else "16-mixed"
    return "bf16-mixed" if has_bfloat16("cpu") else "32-true"


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {device.type}, {torch.get_num_threads()} threads"
