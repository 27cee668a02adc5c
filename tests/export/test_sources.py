"""Loading of a weights file as the source of an export."""

import json
from dataclasses import asdict

import onnx
import pytest
import torch

from shipdet import InputError
from shipdet.config import compose_config, instantiate_config
from shipdet.export.exporter import update_size_errors
from shipdet.export.sources import MODEL_CONFIG_KEY, find_start_info, format_model_config, load_weights_source
from shipdet.inference.backends import METADATA_KEY, ModelInfo
from shipdet.training.fine_tuning import save_weights


def write_metadata(path, model_name, format_version, model_config=None):
    """Write an ONNX file that has an export's metadata and an identity graph."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        graph (uint8[1] images) => (uint8[1] boxes) { boxes = Identity(images) }
    """)
    info = ModelInfo(model_name, ["ship"], True, 64, 64, 0.25, 0.5, refiner=False)
    metadata = {METADATA_KEY: json.dumps({"format_version": format_version, **asdict(info)})}
    onnx.helper.set_model_props(model, metadata | ({MODEL_CONFIG_KEY: model_config} if model_config else {}))
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("format_version", "overrides"),
    [
        (1, "model.neck.block.bottleneck_ratio=1 model.neck.block.se_ratio=0"),
        (2, "model/backbone=timm model.backbone.name=mobilenetv3_small_050 model/attention=eca"),
    ],
)
def test_weights_rebuild_the_network_that_wrote_them(format_version, overrides, synthetic_dataset, tmp_path):
    config = compose_config("model=yolo_lfvm", *overrides.split())
    network = instantiate_config(config.model, classes=1)
    save_weights(network, ["ship"], tmp_path / "model.safetensors")
    model_config = format_model_config(config.model) if format_version == 2 else None
    write_metadata(tmp_path / "model.onnx", "yolo_lfvm", format_version, model_config)
    source = load_weights_source(tmp_path / "model.safetensors", synthetic_dataset)
    torch.testing.assert_close(source.network.state_dict(), network.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("model_config", "message"),
    [
        ('{"_target_": "builtins.dict"}', "not an allowed component"),
        ('{"name": "${oc.env:SHIPDET_UNSET}"}', "interpolation"),
        ("[]", "model.onnx"),
    ],
)
def test_invalid_stored_config_is_rejected(model_config, message, tmp_path):
    write_metadata(tmp_path / "model.onnx", "keel", 2, model_config)
    with pytest.raises(InputError, match=message):
        load_weights_source(tmp_path / "model.safetensors", tmp_path)


def test_size_errors_are_at_least_those_of_the_start_model():
    start_info = find_start_info("overhead")
    info = update_size_errors(start_info, {"length_error": 0.001, "beam_error": 0.5})
    assert (info.length_error, info.beam_error) == (start_info.length_error, 0.5)


@pytest.mark.parametrize("name", ["moved.safetensors", "run"])
def test_start_without_an_export_has_no_metadata(name, tmp_path):
    assert find_start_info(str(tmp_path / name)) is None
