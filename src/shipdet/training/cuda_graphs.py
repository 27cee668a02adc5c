"""Capture and replay of a training step as a CUDA graph, which launches its thousands of kernels in one call."""

import logging
import pickle
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, Optimizer

from shipdet.data.loading.batch import PackedBatch, TensorLayout

logger = logging.getLogger(__name__)

# The first step creates the optimizer state and the kernels' plans, and the second shows what a step normally does.
WARM_UP_STEP_COUNT = 2
SYNCHRONIZATION_WARNING = "called a synchronizing CUDA operation"  # from `torch.cuda.set_sync_debug_mode`

Step = Callable[[PackedBatch], dict[str, Tensor]]


def is_capturable(optimizer: Optimizer) -> bool:
    """Return whether `optimizer` keeps all of its state on the device, and accepts tensors as learning rates."""
    return isinstance(optimizer, Adam) and all(group["fused"] for group in optimizer.param_groups)


def is_capturing(tensor: Tensor) -> bool:
    """Return whether operations on `tensor` are being recorded in a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


@contextmanager
def use_tensor_learning_rates(optimizer: Optimizer, learning_rates: Sequence[Tensor]) -> Iterator[None]:
    """Make `optimizer` read `learning_rates`, one scalar per group, because a graph would store numbers as constants.

    Schedulers and checkpoints still see numbers, so a run can resume in any step mode and on any device.
    """
    saved_options = [{"lr": group["lr"], "capturable": group["capturable"]} for group in optimizer.param_groups]
    for group, learning_rate in zip(optimizer.param_groups, learning_rates, strict=True):
        group.update(lr=learning_rate, capturable=is_capturing(learning_rate))
    try:
        yield
    finally:
        for group, options in zip(optimizer.param_groups, saved_options, strict=True):
            group.update(options)


class _CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    input_buffer: Tensor
    outputs: dict[str, Tensor]


class GraphedStep:
    """Calls `step` on the current CUDA device, through one graph per batch layout.

    Warm-up steps are ordinary training steps, and capturing executes nothing, so each batch trains exactly once.
    `step` must discard earlier gradients and return detached tensors, because the graphs share their memory. Its
    outputs are valid until the next call. A step that a graph cannot reproduce, as with some custom blocks, runs
    without one; `fallback_cause` then gives the cause.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.warm_up_counts: Counter[tuple[TensorLayout, ...]] = Counter()
        self.captured_steps: dict[tuple[TensorLayout, ...], _CapturedStep] = {}
        self.fallback_cause: str | None = None

    def __call__(self, batch: PackedBatch) -> dict[str, Tensor]:
        if not self.fallback_cause and batch.layout not in self.captured_steps:
            if self.warm_up_counts[batch.layout] < WARM_UP_STEP_COUNT:
                return self._run_warm_up_step(batch)
            self._capture_step(batch)
        if self.fallback_cause:
            return self.step(batch)
        graph, input_buffer, outputs = self.captured_steps[batch.layout]
        input_buffer.copy_(batch.buffer)
        graph.replay()
        return outputs

    def _disable_graphs(self, cause: str) -> None:
        logger.warning("Training without a CUDA graph, which is slower: %s", cause)
        self.fallback_cause = cause
        self.captured_steps.clear()

    def _run_warm_up_step(self, batch: PackedBatch) -> dict[str, Tensor]:
        self.warm_up_counts[batch.layout] += 1
        is_last = self.warm_up_counts[batch.layout] == WARM_UP_STEP_COUNT
        torch.cuda.synchronize()
        free_bytes, _ = torch.cuda.mem_get_info()
        if free_bytes < torch.cuda.memory_reserved():  # this step cannot use the graphs' memory
            self.captured_steps.clear()
        with torch.cuda.stream(self.stream):  # cuBLAS and cuDNN keep workspaces per stream
            outputs = self._run_checked_step(batch) if is_last else self.step(batch)
        torch.cuda.synchronize()
        return outputs

    def _run_checked_step(self, batch: PackedBatch) -> dict[str, Tensor]:
        """Run `step`, and disable graphs if it depends on values that the host reads or draws."""
        random_state = _serialize_host_random_state()
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self.step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        locations = {
            f"{record.filename}:{record.lineno}" for record in records if SYNCHRONIZATION_WARNING in str(record.message)
        }
        if locations:
            self._disable_graphs(f"the step synchronizes with the host at {', '.join(sorted(locations))}")
        elif _serialize_host_random_state() != random_state:
            self._disable_graphs("the step draws random numbers on the host")
        return outputs

    def _capture_step(self, batch: PackedBatch) -> None:
        graph = torch.cuda.CUDAGraph()
        input_buffer = batch.buffer.clone()
        memory_pool = next((captured.graph.pool() for captured in self.captured_steps.values()), None)
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator_state = generator.clone_state()
        try:
            # After an invalid capture, `torch.cuda.graph` restores neither the current stream nor the generator.
            # In the default error mode, an allocation by the data loader's pinning thread would invalidate it.
            with (
                torch.cuda.stream(self.stream),
                torch.cuda.graph(graph, memory_pool, self.stream, capture_error_mode="thread_local"),
            ):
                outputs = self.step(replace(batch, buffer=input_buffer))
        except RuntimeError as error:
            generator.graphsafe_set_state(generator_state)
            self._disable_graphs(f"the capture failed: {error.__context__ or error}")
        else:
            self.captured_steps[batch.layout] = _CapturedStep(graph, input_buffer, outputs)


def _serialize_host_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
