"""Conversion of a network to ONNX graphs."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from shipdet.inference.letterbox import STRIDE
from shipdet.inference.refinement import CROP_SIZE
from shipdet.models.detector import DetectorNetwork

OPSET = 18


class DenseDetector(nn.Module):
    """Maps images (batch, height, width, 3) to boxes (batch, n, 5) and scores (batch, n, classes), before NMS."""

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        predictions = self.network(images)
        return predictions.boxes, predictions.compute_scores()


@contextmanager
def suppress_library_warnings(logger_name: str | None) -> Iterator[None]:
    """Hide Python warnings and the logger's warnings, which concern the internals of the conversion libraries."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def convert_network(network: DetectorNetwork) -> list[onnx.ModelProto]:
    """Return the graph of the fused detector, followed by the refiner's if there is one.

    The batch sizes are dynamic. So are the detector's height and width, which must be multiples of `STRIDE`. If a
    block makes the batch size a constant, as `len(x)` does, the detector's batch size is 1.
    """
    network = network.create_fused_copy().to(memory_format=torch.contiguous_format)
    dimension = torch.export.Dim
    size_axes = {1: STRIDE * dimension("rows"), 2: STRIDE * dimension("columns")}
    convert_detector = partial(_convert_module, DenseDetector(network), "images", output_names=["boxes", "scores"])
    image_shape = (4 * STRIDE, 6 * STRIDE, 3)
    detector = convert_detector((2, *image_shape), {0: dimension("batch"), **size_axes})
    if detector.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        detector = convert_detector((1, *image_shape), size_axes)
    models = [detector]
    if network.refiner:
        crop_shape = (2, CROP_SIZE[1], CROP_SIZE[0], 3)
        models.append(_convert_module(network.refiner, "crops", crop_shape, {0: dimension("hulls")}, ["corrections"]))
    return models


def _convert_module(
    module: nn.Module, input_name: str, shape: tuple[int, ...], dynamic_axes: Mapping[int, Any], output_names: list[str]
) -> onnx.ModelProto:
    with suppress_library_warnings("torch.onnx"):
        program = torch.onnx.export(
            module.eval(),
            (torch.zeros(shape, dtype=torch.uint8),),
            input_names=[input_name],
            output_names=output_names,
            dynamic_shapes=[dynamic_axes],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for item in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        del item.metadata_props[:]  # stack traces, which contain paths of the exporting machine
    return model


def merge_models(models: list[onnx.ModelProto]) -> onnx.ModelProto:
    """Combine independent single-input `models` into one graph, which skips each model whose input is empty."""
    if len(models) == 1:
        return models[0]
    graph = helper.make_graph(
        [node for model in models for node in _make_conditional_nodes(model.graph)],
        "shipdet",
        [model.graph.input[0] for model in models],
        [output for model in models for output in model.graph.output],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=models[0].ir_version)


def _make_conditional_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return nodes that run `graph` if its input has elements, and otherwise give empty outputs."""
    input_name = graph.input[0].name
    then_branch = onnx.compose.add_prefix_graph(graph, f"{input_name}/")
    # A branch has no inputs, and reads those of the enclosing graph.
    then_branch.node.insert(0, helper.make_node("Identity", [input_name], [then_branch.input.pop().name]))
    else_branch = helper.make_graph([], f"{input_name}/empty", [], [])
    for output in graph.output:
        name = f"empty/{output.name}"
        shape = [axis.dim_value for axis in output.type.tensor_type.shape.dim]  # 0 for a dynamic axis
        value = onnx.numpy_helper.from_array(np.zeros(shape, np.float32))
        else_branch.node.append(helper.make_node("Constant", [], [name], value=value))
        else_branch.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    size_name = f"{input_name}_size"
    condition_name = f"has_{input_name}"
    output_names = [output.name for output in graph.output]
    return [
        helper.make_node("Size", [input_name], [size_name]),
        helper.make_node("Cast", [size_name], [condition_name], to=onnx.TensorProto.BOOL),
        helper.make_node("If", [condition_name], output_names, then_branch=then_branch, else_branch=else_branch),
    ]
