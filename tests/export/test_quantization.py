import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from shipdet.export.stem_packing import pack_stem
from shipdet.export.weight_rounding import MAX_WEIGHT_LEVEL, round_layer_weights, round_weights


def make_stem_model(rng, activation, stride=2):
    """Return a graph of one convolution, whose normalization maps the gray level 100 to 0."""
    constants = {
        "mean": np.float32(100),
        "std": np.float32([50, 60, 70]).reshape(3, 1, 1),
        "weight": rng.normal(size=(8, 3, 3, 3)).astype(np.float32),
        "bias": rng.normal(size=8).astype(np.float32),
    }
    options = {"strides": [stride, stride], "pads": [1] * 4, "dilations": [1, 1]}
    graph = helper.make_graph(
        [
            helper.make_node("Transpose", ["images"], ["planes"], perm=[0, 3, 1, 2]),
            helper.make_node("Cast", ["planes"], ["pixels"], to=TensorProto.FLOAT),
            helper.make_node("Sub", ["pixels", "mean"], ["centered"]),
            helper.make_node("Div", ["centered", "std"], ["normalized"]),
            helper.make_node("Conv", ["normalized", "weight", "bias"], ["features"], **options),
            helper.make_node(activation, ["features"], ["output"]),
        ],
        "stem",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", "height", "width", 3])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", 8, "rows", "columns"])],
        [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid"])
def test_packed_stem_gives_the_same_outputs(rng, activation):
    model = make_stem_model(rng, activation)
    images = rng.integers(0, 256, (2, 32, 64, 3), np.uint8)
    packed_model, zero_point = pack_stem(model, images[:1, :, :32])
    assert zero_point == 100
    actual, expected = (
        onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"images": images})[0]
        for graph in (packed_model, model)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_other_stem_is_not_packed(rng):
    model = make_stem_model(rng, "Relu", stride=1)
    assert pack_stem(model, np.zeros((1, 32, 32, 3), np.uint8)) == (model, None)


def test_compensated_rounding_halves_the_output_error_of_correlated_inputs(rng):
    inputs = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 36)) + 0.1 * rng.normal(size=(2000, 36))
    weight = rng.normal(size=(16, 36))
    steps = np.abs(weight).max(axis=1, keepdims=True) / MAX_WEIGHT_LEVEL
    rounded = round_weights(weight, (inputs.T @ inputs)[None])
    np.testing.assert_allclose(rounded / steps, np.rint(rounded / steps), atol=1e-9)
    np.testing.assert_allclose(np.abs(rounded).max(axis=1), np.abs(weight).max(axis=1))
    nearest = np.rint(weight / steps) * steps
    assert (inputs @ (rounded - weight).T).std() < 0.55 * (inputs @ (nearest - weight).T).std()


def test_rounding_does_not_bias_a_linear_layer_with_positive_inputs(rng):
    constants = {"weight": rng.normal(size=(32, 512)), "output_weight": np.eye(32)}
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["inputs", "weight"], ["hidden"], "hidden", transB=1),
            helper.make_node("Gemm", ["hidden", "output_weight"], ["output"], "output", transB=1),
        ],
        "linear",
        [helper.make_tensor_value_info("inputs", TensorProto.FLOAT, ["batch", 512])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", 32])],
        [onnx.numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    calibration_inputs, inputs = rng.uniform(0.8, 1.2, (2, 256, 512)).astype(np.float32)
    round_layer_weights(model, ["hidden"], [calibration_inputs])
    (actual,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"inputs": inputs})
    weight = constants["weight"]
    steps = np.abs(weight).max(axis=1, keepdims=True) / MAX_WEIGHT_LEVEL
    actual_bias, nearest_bias = (
        np.abs((outputs - inputs @ weight.T).mean(axis=0)).mean()
        for outputs in (actual, inputs @ (np.rint(weight / steps) * steps).T)
    )
    assert 1e-4 < actual_bias < 0.2 * nearest_bias
