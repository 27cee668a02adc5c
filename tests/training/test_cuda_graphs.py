"""Tests of `GraphedStep`'s control flow, with `torch.cuda` replaced by a simulation that runs on the CPU."""

import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

from shipdet.data.loading.batch import PackedBatch
from shipdet.training.cuda_graphs import SYNCHRONIZATION_WARNING, GraphedStep


class SimulatedTraining:
    """A step whose one kernel records its batch's value. A capture defers the kernel to the graph's `replay`."""

    def __init__(self):
        self.trained_values = []
        self.capturing_graph = None
        self.capture_count = 0
        self.host_code = lambda: None

    @contextmanager
    def capture_graph(self, graph, *_, **__):
        self.capturing_graph = graph
        self.capture_count += 1
        try:
            yield
        finally:
            self.capturing_graph = None

    def run_step(self, batch):
        def run_kernel():
            self.trained_values.append(batch.unpack()["values"][0].item())

        self.host_code()
        if self.capturing_graph:
            self.capturing_graph.replay = run_kernel
        else:
            run_kernel()
        return {}

    def train_on_batches(self, lengths):
        step = GraphedStep(self.run_step)
        for index, length in enumerate(lengths):
            step(PackedBatch.from_arrays({"values": np.full(length, index)}))
        return step


@pytest.fixture
def training(monkeypatch):
    simulation = SimulatedTraining()
    cuda = mock.MagicMock(spec=torch.cuda, CUDAGraph=mock.Mock, graph=simulation.capture_graph)
    cuda.default_generators = mock.MagicMock()
    cuda.mem_get_info.return_value = (80, 100)
    cuda.memory_reserved.return_value = 20
    monkeypatch.setattr("shipdet.training.cuda_graphs.torch", mock.Mock(cuda=cuda, get_rng_state=torch.get_rng_state))
    simulation.cuda = cuda
    return simulation


@pytest.mark.parametrize(("reserved_bytes", "expected_capture_count"), [(20, 2), (90, 3)])
def test_each_batch_trains_once_with_one_graph_per_layout(training, reserved_bytes, expected_capture_count):
    training.cuda.memory_reserved.return_value = reserved_bytes
    step = training.train_on_batches([1, 1, 1, 1, 2, 2, 1, 2, 2, 1])
    assert training.trained_values == list(range(10))
    assert training.capture_count == expected_capture_count
    assert step.fallback_cause is None


@pytest.mark.parametrize("cause", ["synchronizes", "random numbers", "capture failed"])
def test_step_that_cannot_be_captured_trains_without_a_graph(training, cause):
    def run_host_code():
        if cause == "synchronizes":
            warnings.warn(SYNCHRONIZATION_WARNING, stacklevel=1)
        elif cause == "random numbers":
            torch.rand(1)
        elif training.capturing_graph:
            raise RuntimeError("operation not permitted when stream is capturing")

    training.host_code = run_host_code
    step = training.train_on_batches([1] * 5)
    assert training.trained_values == list(range(5))
    assert cause in step.fallback_cause
    assert not step.captured_steps
