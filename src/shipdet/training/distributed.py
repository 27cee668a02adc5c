"""Distributed training of one job on several devices of one machine.

The job's process spawns one process per rank. Lightning's launcher would re-execute the command line, and therefore the
entire sweep.
"""

import os
import sys
import threading
from collections.abc import Callable
from multiprocessing import parent_process
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed, multiprocessing

from shipdet.models.detector import DetectorNetwork


def run_on_all_ranks(world_size: int, function: Callable[..., None], *args: Any) -> None:
    """Call `function(rank, *args)` on each of `world_size` ranks. If one rank fails, the others are terminated."""
    if world_size == 1:
        return function(0, *args)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(find_free_network_port()), WORLD_SIZE=str(world_size))
    os.environ["OMP_NUM_THREADS"] = str(max(torch.get_num_threads() // world_size, 1))
    # DDP otherwise warns that it searches for unused parameters, which `select_strategy` requests on purpose.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    try:
        multiprocessing.spawn(_run_rank_process, (function, *args), world_size)
    except multiprocessing.ProcessExitedException as error:
        sys.exit(error.exit_code)


def _run_rank_process(rank: int, function: Callable[..., None], *args: Any) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), NODE_RANK="0")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    function(rank, *args)


def _exit_with_parent() -> None:
    """Exit when the job's process does, even if the main thread is blocked in a collective operation."""
    parent = parent_process()
    assert parent
    parent.join()
    os._exit(1)


def synchronize_batch_norms(network: DetectorNetwork) -> None:
    """Make the detector's BatchNorm layers use the statistics of all ranks' images. PyTorch supports this on GPUs.

    Lightning's conversion would drop the activations inside timm's layers. The refiner is not converted, because a
    rank without crops skips it, and the other ranks would wait for it forever.
    """
    from timm.layers import convert_sync_batchnorm  # slow to import

    for name, child in list(network.named_children()):
        if child is not network.refiner:
            setattr(network, name, convert_sync_batchnorm(child))


def select_strategy(world_size: int) -> str | DDPStrategy:
    """Return the Lightning strategy. DDP allows unused parameters: the refiner and some heads skip empty batches."""
    return DDPStrategy(find_unused_parameters=True) if world_size > 1 else "auto"


def shut_down_process_group() -> None:
    """Wait for all ranks and destroy the process group, so that later code runs without synchronization."""
    if distributed.is_available() and distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
