"""Allocation of local GPUs to jobs. A GPU's file lock applies across commands, and ends with its process."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass

import pynvml
from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path

logger = logging.getLogger(__name__)

BUSY_MEMORY_FRACTION = 0.25  # above this fraction of used memory, a GPU is assumed to be in use by another program


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU. Both sizes are 0 if the driver does not report them."""

    uuid: str
    used_bytes: int
    total_bytes: int

    @property
    def used_fraction(self) -> float:
        return self.used_bytes / max(self.total_bytes, 1)

    def try_lock(self) -> BaseFileLock | None:
        """Return the acquired lock of this GPU, or None if it is already held."""
        lock = FileLock(user_cache_path("shipdet") / "leases" / self.uuid)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock


def query_gpus() -> list[Gpu]:
    """Return all GPUs in the driver's order, or an empty list without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        return [_query_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
    finally:
        pynvml.nvmlShutdown()


def _query_gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError:  # unified memory, or a partitioned GPU
        return Gpu(uuid, 0, 0)
    return Gpu(uuid, memory.used, memory.total)


def list_visible_gpus() -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, in ascending order of the fraction of memory used."""
    gpus = query_gpus()
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        device_ids = [device_id.strip() for device_id in visible_devices.split(",")]
        uuid_prefixes = tuple(device_id for device_id in device_ids if device_id.startswith("GPU-"))
        gpus = [gpu for index, gpu in enumerate(gpus) if str(index) in device_ids or gpu.uuid.startswith(uuid_prefixes)]
    return sorted(gpus, key=lambda gpu: gpu.used_fraction)


def get_requested_gpu_count(accelerator: str, devices: int) -> int | None:
    """Return the number of GPUs that one job requests, or None (as Hydra's launchers expect) for no GPU."""
    return devices if accelerator in ("gpu", "cuda") or (accelerator == "auto" and list_visible_gpus()) else None


def acquire_gpus(gpus: Sequence[Gpu], count: int) -> dict[Gpu, BaseFileLock]:
    """Lock `count` of `gpus` and return their locks, or an empty dict if too few are available.

    GPUs that other programs use are selected only if there are fewer than `count` other GPUs.
    """
    locks = {gpu: lock for gpu in gpus if (lock := gpu.try_lock())}
    busy_gpus = [gpu for gpu in locks if gpu.used_fraction > BUSY_MEMORY_FRACTION]
    excluded_gpus = busy_gpus if len(gpus) - len(busy_gpus) >= count else []
    available_gpus = [gpu for gpu in locks if gpu not in excluded_gpus]
    selected_gpus = available_gpus[:count] if len(available_gpus) >= count else []
    for gpu, lock in locks.items():
        if gpu not in selected_gpus:
            lock.release()
        elif gpu in busy_gpus:
            logger.warning("Another program holds %.0f%% of the memory of %s.", 100 * gpu.used_fraction, gpu.uuid)
    return {gpu: locks[gpu] for gpu in selected_gpus}
