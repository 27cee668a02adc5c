"""Error-compensated rounding of convolution and linear weights, as in GPTQ (Frantar et al., 2023).

Each weight's rounding error is offset by the weights that are not yet rounded, according to the correlation of their
inputs. With 7-bit weights, rounding to the nearest level would be most of an int8 model's error.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from shipdet.geometry.boxes import Array

MAX_WEIGHT_LEVEL = 64  # that of ONNX Runtime's quantizer with `reduce_range`
PATCHES_PER_BATCH = 256
DAMPING = 0.01  # added to the diagonal of the inputs' second moments, as a fraction of its mean


def round_layer_weights(model: onnx.ModelProto, node_names: Sequence[str], batches: Sequence[Array]) -> None:
    """Move the weights of the convolutions and linear layers in `node_names` to their quantization levels, in place.

    `batches` are calibration inputs of `model`.
    """
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [
        node
        for node in model.graph.node
        if _has_outputs_on_first_weight_axis(node) and node.name in node_names and node.input[1] in initializers
    ]
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    tensor_names = sorted({node.input[0] for node in layers})
    probe.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in tensor_names)
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    rng = np.random.default_rng(0)
    moments: dict[str, Array | float] = {}
    for batch in batches:
        tensors = dict(zip(tensor_names, session.run(tensor_names, {model.graph.input[0].name: batch}), strict=True))
        for node in layers:
            patches = _sample_patches(tensors[node.input[0]], initializers[node.input[1]].dims[1:], rng)
            moments[node.input[1]] = moments.get(node.input[1], 0.0) + patches.transpose(0, 2, 1) @ patches
    for name, moment in moments.items():
        weight = round_weights(onnx.numpy_helper.to_array(initializers[name]), np.asarray(moment, np.float64))
        initializers[name].CopyFrom(onnx.numpy_helper.from_array(weight, name))


def _has_outputs_on_first_weight_axis(node: onnx.NodeProto) -> bool:
    is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    return node.op_type == "Conv" or (node.op_type == "Gemm" and is_transposed)


def _sample_patches(features: Array, kernel_shape: Sequence[int], rng: np.random.Generator) -> Array:
    """Return random patches (groups, n, kernel size) of `features` (batch, channels, height, width).

    The patches of a linear layer's `features` (batch, channels) are its rows.
    """
    if features.ndim == 2:
        return features[None]
    group_channels, height, width = kernel_shape
    padded = np.pad(features, [(0, 0), (0, 0), (height // 2, height // 2), (width // 2, width // 2)])
    windows = sliding_window_view(padded, (height, width), axis=(2, 3))
    images, rows, columns = (rng.integers(windows.shape[axis], size=PATCHES_PER_BATCH) for axis in (0, 2, 3))
    patches = windows[images, :, rows, columns].reshape(PATCHES_PER_BATCH, -1, group_channels * height * width)
    return np.ascontiguousarray(patches.transpose(1, 0, 2))


def round_weights(weight: Array, moments: Array) -> Array:
    """Round `weight` (outputs, ...) to each output's levels, given its inputs' second `moments` (groups, n, n)."""
    group_count, input_count, _ = moments.shape
    values = weight.reshape(group_count, -1, input_count).astype(np.float64)
    steps = np.abs(values).max(axis=2, keepdims=True).clip(1e-20) / MAX_WEIGHT_LEVEL
    values /= steps
    # The largest weight keeps its level, so that the quantizer derives the same step.
    is_largest = np.abs(values) > MAX_WEIGHT_LEVEL - 1e-6
    levels = np.rint(values)
    mean_moments = np.trace(moments, axis1=1, axis2=2)[:, None, None] / input_count
    damped_moments = moments + (DAMPING * mean_moments + 1e-12) * np.eye(input_count)
    factors = np.linalg.cholesky(np.linalg.inv(damped_moments), upper=True)
    for index in range(input_count):
        nearest_levels = np.rint(values[..., index]).clip(-MAX_WEIGHT_LEVEL, MAX_WEIGHT_LEVEL)
        levels[..., index] = np.where(is_largest[..., index], levels[..., index], nearest_levels)
        errors = (values[..., index] - levels[..., index]) / factors[:, index, index, None]
        values[..., index:] -= errors[..., None] * factors[:, None, index, index:]
    return (levels * steps).reshape(weight.shape).astype(weight.dtype)
