"""A rewrite of a network's first convolution that lets an int8 kernel read the image's bytes directly.

Int8 kernels require a multiple of four input channels, so a convolution of three color channels is several times
slower than its arithmetic implies. The rewrite views each row of four RGB pixels as one cell of 12 channels,
computes two output pixels per cell, and folds the input normalization into the weights. Both views need no copy.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from shipdet.geometry.boxes import Array

PIXELS_PER_CELL = 4
OUTPUTS_PER_CELL = 2
PACKED_BYTES_NAME = "stem/bytes"  # the uint8 view (batch, 12, height, width / 4)
CENTERED_PIXELS_NAME = "stem/centered"  # the same values as floats, minus the zero point
STEM_ATTRIBUTES = {"strides": [2, 2], "pads": [1, 1, 1, 1], "dilations": [1, 1]}


def extract_subgraph(model: onnx.ModelProto, output_names: list[str]) -> onnx.ModelProto:
    """Return the part of `model` that computes `output_names`."""
    return onnx.utils.Extractor(model).extract_model([model.graph.input[0].name], output_names)


def pack_stem(model: onnx.ModelProto, image: Array) -> tuple[onnx.ModelProto, int | None]:
    """Rewrite the first convolution of `model`, if it is a 3×3 convolution of normalized pixels with a stride of 2.

    The outputs are unchanged, except that the convolution's padding becomes one gray level instead of the mean color.

    Args:
        model: A graph with one uint8 input (batch, height, width, 3). It is not modified.
        image: An example input, of which only the shape is used.

    Returns:
        The graph and that gray level, or `model` and None if it has another stem.
    """
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = list(model.graph.node)
    stem = next(node for node in nodes if node.op_type == "Conv")
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in stem.attribute}
    if not initializers.keys() >= set(stem.input[1:]) or not attributes.items() >= STEM_ATTRIBUTES.items():
        return model, None
    weight, *bias = (numpy_helper.to_array(initializers[name]) for name in stem.input[1:])
    if weight.shape[1:] != (3, 3, 3) or not (normalization := _fit_normalization(model, stem.input[0], image.shape)):
        return model, None
    gains, offsets = normalization
    zero_point = round(float(np.mean(-offsets / gains).clip(0, 255)))
    folded_bias = sum(bias) + weight.sum(axis=(2, 3)) @ (gains * zero_point + offsets)
    constants = {
        "stem/weight": _pack_weight(weight * gains[:, None, None]).astype(np.float32),
        "stem/bias": np.tile(folded_bias, OUTPUTS_PER_CELL).astype(np.float32),
        "stem/scale": np.array(1, np.float32),
        "stem/zero_point": np.array(zero_point, np.uint8),
        "stem/cell_shape": np.array([0, 0, -1, 3 * PIXELS_PER_CELL]),
        "stem/pixel_shape": np.array([0, 0, -1, len(weight)]),
    }
    # A ReLU must directly follow the convolution to be fused with it.
    consumers = [node for node in nodes if stem.output[0] in node.input]
    activations = consumers if [node.op_type for node in consumers] == ["Relu"] else []
    replaced_nodes = [stem, *activations]
    steps: list[tuple[str, list[str], str, dict[str, Any]]] = [
        ("Reshape", ["stem/cell_shape"], "stem/cells", {}),
        ("Transpose", [], PACKED_BYTES_NAME, {"perm": [0, 3, 1, 2]}),
        ("DequantizeLinear", ["stem/scale", "stem/zero_point"], CENTERED_PIXELS_NAME, {}),
        ("Conv", ["stem/weight", "stem/bias"], "stem/features", {"strides": [2, 1], "pads": [1, 1, 1, 0]}),
        *(("Relu", [], "stem/activations", {}) for _ in activations),
        ("Transpose", [], "stem/output_cells", {"perm": [0, 2, 3, 1]}),
        ("Reshape", ["stem/pixel_shape"], "stem/output_pixels", {}),
        ("Transpose", [], replaced_nodes[-1].output[0], {"perm": [0, 3, 1, 2]}),
    ]
    packed_model = onnx.ModelProto()
    packed_model.CopyFrom(model)
    graph = packed_model.graph
    del graph.node[:]
    input_name = graph.input[0].name
    for operator, constant_names, output_name, options in steps:
        graph.node.append(
            helper.make_node(operator, [input_name, *constant_names], [output_name], output_name, **options)
        )
        input_name = output_name
    graph.node.extend(node for node in nodes if node not in replaced_nodes)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return extract_subgraph(packed_model, [output.name for output in graph.output]), zero_point


def _fit_normalization(model: onnx.ModelProto, tensor_name: str, shape: tuple[int, ...]) -> tuple[Array, Array] | None:
    """Return the gains and offsets (3,) that map pixels to `tensor_name`, or None if that mapping is not affine."""
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    evaluator = ReferenceEvaluator(extract_subgraph(model, [tensor_name]))
    black, white, actual = (
        evaluator.run(None, {model.graph.input[0].name: pixels})[0].transpose(0, 2, 3, 1)  # type: ignore[index]
        for pixels in (np.zeros_like(image), np.full_like(image, 255), image)
    )
    offsets = black[0, 0, 0]
    gains = (white[0, 0, 0] - offsets) / 255
    is_affine = actual.shape == image.shape and np.allclose(actual, image * gains + offsets, atol=1e-4)
    return (gains, offsets) if is_affine else None


def _pack_weight(weight: Array) -> Array:
    """Convert `weight` (channels, 3, 3, 3) to a kernel (2 * channels, 12, 3, 2) over the previous and current cell."""
    packed = np.zeros((OUTPUTS_PER_CELL, len(weight), 3, 3, 2 * PIXELS_PER_CELL))
    for output_index in range(OUTPUTS_PER_CELL):
        first_column = PIXELS_PER_CELL - 1 + 2 * output_index
        packed[output_index, ..., first_column : first_column + 3] = weight
    # From (output, color, row, cell, pixel) to (output, pixel, color, row, cell).
    packed = packed.reshape(-1, 3, 3, 2, PIXELS_PER_CELL).transpose(0, 4, 1, 2, 3)
    return packed.reshape(-1, 3 * PIXELS_PER_CELL, 3, 2)
