import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from shipdet import InputError
from shipdet.inference.backends import CPU_PROVIDER, CUDA_PROVIDER, METADATA_KEY, ModelInfo, OnnxBackend

INFO = ModelInfo("first pixel", ["ship"], True, 64, 64, 0.25, 0.5, refiner=False)


def write_model(path, batch_size="batch", metadata=None):
    """Write a model whose boxes and scores are the first five bytes of each image."""
    constants = {"shape": [0, 1, -1], "start": [0], "end": [5], "axis": [2]}
    graph = helper.make_graph(
        [
            helper.make_node("Reshape", ["images", "shape"], ["rows"]),
            helper.make_node("Slice", ["rows", "start", "end", "axis"], ["bytes"]),
            *(helper.make_node("Cast", ["bytes"], [name], to=TensorProto.FLOAT) for name in ("boxes", "scores")),
        ],
        "first pixel",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, [batch_size, "height", "width", 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("boxes", "scores")],
        [onnx.numpy_helper.from_array(np.array(values), name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    helper.set_model_props(model, {METADATA_KEY: INFO.to_json()} if metadata is None else metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("batch_size", [1, "batch"])
def test_any_batch_runs_with_a_fixed_or_dynamic_batch_size(batch_size, rng, tmp_path):
    images = rng.integers(0, 256, (50, 64, 96, 3), np.uint8)
    boxes, _ = OnnxBackend(write_model(tmp_path / "model.onnx", batch_size)).predict_batch(images)
    np.testing.assert_array_equal(boxes[:, 0], images.reshape(50, -1)[:, :5])


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "not one from"),
        ({METADATA_KEY: '{"format_version": 3}'}, "newer shipdet"),
        ({METADATA_KEY: INFO.to_json().replace('"image_size": 64', '"image_size": 0')}, "image_size"),
    ],
)
def test_invalid_metadata_is_rejected_with_the_file_name(tmp_path, metadata, message):
    with pytest.raises(InputError, match=rf"other\.onnx.*{message}"):
        OnnxBackend(write_model(tmp_path / "other.onnx", metadata=metadata))


def test_truncated_file_is_rejected_with_its_name(tmp_path):
    path = write_model(tmp_path / "other.onnx")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"other\.onnx: not a usable ONNX"):
        OnnxBackend(path)


def test_gpu_provider_that_does_not_start_is_reported(tmp_path, monkeypatch, caplog):
    create_session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA_PROVIDER, CPU_PROVIDER])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    # ONNX Runtime continues on the CPU if it cannot load the provider's libraries.
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda model, *_, **__: create_session(model))
    monkeypatch.setattr(logging.getLogger("shipdet"), "handlers", [caplog.handler])
    path = write_model(tmp_path / "model.onnx")
    assert OnnxBackend(path).provider == CPU_PROVIDER
    assert "CUDAExecutionProvider did not start" in caplog.text
    with pytest.raises(InputError, match="CUDAExecutionProvider did not start"):
        OnnxBackend(path, device="gpu")
