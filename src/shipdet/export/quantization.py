"""INT8 quantization and float16 weight storage for ONNX graphs."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from shipdet.export.onnx_graph import suppress_library_warnings
from shipdet.export.stem_packing import CENTERED_PIXELS_NAME, PACKED_BYTES_NAME, extract_subgraph, pack_stem
from shipdet.export.weight_rounding import round_layer_weights
from shipdet.geometry.boxes import Array

FLOAT16_THRESHOLD_BYTES = 2**13
# A feature map's range is a moving average of each batch's extremes. Clipping outliers gives the rest finer levels.
RANGE_OPTIONS = {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1}


class CalibrationBatchReader(quantization.CalibrationDataReader):
    def __init__(self, input_name: str, batches: Sequence[Array]) -> None:
        order = np.random.default_rng(0).permutation(len(batches))  # the moving average favors the last batches
        self.feeds = ({input_name: batches[index]} for index in order.tolist())

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def quantize_int8(model: onnx.ModelProto, batches: Sequence[Array]) -> onnx.ModelProto:
    """Quantize the weights and feature maps of a single-input `model`, calibrated on its uint8 input `batches`.

    The last layer and the box decoding stay in float, because one scale cannot cover pixels, scores and radians.
    """
    model, zero_point = pack_stem(model, batches[0])
    model = copy.deepcopy(model)
    node_names = _find_feature_nodes(model.graph)
    round_layer_weights(model, node_names, batches)
    overrides = {}
    if zero_point is not None:
        overrides[CENTERED_PIXELS_NAME] = [
            {"scale": np.array(1, np.float32), "zero_point": np.array(zero_point, np.uint8)}
        ]
    # The quantizer logs to the root logger.
    with tempfile.TemporaryDirectory() as directory, suppress_library_warnings(None):
        path = Path(directory, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            CalibrationBatchReader(model.graph.input[0].name, batches),
            per_channel=True,
            reduce_range=True,  # 7-bit weights: with 8 bits, sums saturate on x86 CPUs without VNNI instructions
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=node_names,
            extra_options={"TensorQuantOverrides": overrides, **RANGE_OPTIONS},
        )
        model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] == CENTERED_PIXELS_NAME:  # it restores the image's bytes
            node.CopyFrom(onnx.helper.make_node("Identity", [PACKED_BYTES_NAME], node.output))
    return extract_subgraph(model, [output.name for output in model.graph.output])


def convert_weights_to_float16(model: onnx.ModelProto) -> None:
    """Store large weights as float16, in place. They are cast when the model loads, so computation stays in float32."""
    for initializer in model.graph.initializer:
        if initializer.data_type == onnx.TensorProto.FLOAT and len(initializer.raw_data) > FLOAT16_THRESHOLD_BYTES:
            name = initializer.name
            values = onnx.numpy_helper.to_array(initializer).astype(np.float16)
            initializer.CopyFrom(onnx.numpy_helper.from_array(values, f"{name}.half"))
            cast_node = onnx.helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast_node)


def _find_feature_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the nodes upstream of a convolution or linear layer, excluding AKConv's sampling grid."""
    input_dependent_tensors = {graph.input[0].name}
    input_dependent_nodes = []
    for node in graph.node:
        if not input_dependent_tensors.isdisjoint(node.input):
            input_dependent_tensors.update(node.output)
            input_dependent_nodes.append(node)
    upstream_tensors: set[str] = set()
    node_names = []
    for node in reversed(input_dependent_nodes):
        feeds_layer = not upstream_tensors.isdisjoint(node.output)
        if feeds_layer or node.op_type in ("Conv", "Gemm"):
            upstream_tensors.update(node.input[:1] if node.op_type == "GridSample" else node.input)
        if feeds_layer:
            node_names.append(node.name)
    return node_names
