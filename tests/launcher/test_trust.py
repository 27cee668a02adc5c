"""Tests of what a stored run may instantiate, and of what is sent to W&B."""

import re
import shutil
import sys

import pytest
import yaml
from omegaconf import OmegaConf

from shipdet.config import CONFIG_DIRECTORY, compose_config, instantiate_config
from shipdet.errors import InputError
from shipdet.launcher.preparation import prepare_run
from shipdet.runs.directory import Run
from shipdet.runs.wandb_logging import format_group_name, redact_paths
from shipdet.utils.trust import PLUGINS_VARIABLE, check_component

PLUGIN_SOURCE = "from os import makedirs\ndef create_gate(gain): return {'gain': gain}\n"


@pytest.fixture(autouse=True)
def isolate_trust_records(tmp_path, monkeypatch):
    monkeypatch.setattr("shipdet.utils.trust.user_data_path", lambda name: tmp_path / name)
    monkeypatch.delenv(PLUGINS_VARIABLE, raising=False)


@pytest.fixture
def plugin_path(tmp_path, monkeypatch):
    (tmp_path / "plugins").mkdir()
    path = tmp_path / "plugins/user_gate.py"
    path.write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(path.parent)
    yield path
    sys.modules.pop("user_gate", None)


def write_foreign_run(directory, config):
    directory.mkdir(exist_ok=True)
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    return Run(directory)


def test_every_packaged_target_is_a_component():
    paths = [
        path for path in CONFIG_DIRECTORY.rglob("*.yaml") if "hydra" not in path.relative_to(CONFIG_DIRECTORY).parts
    ]
    targets = {target for path in paths for target in re.findall(r"_target_: ([\w.]+)", path.read_text("utf-8"))}
    assert len(targets) > 50
    for target in targets:
        check_component(target)


@pytest.mark.parametrize(
    "target",
    [
        "os.makedirs",
        "pathlib.Path.touch",
        "hydra.utils.instantiate",
        "torch.load",
        "torch.hub.load",
        "torch.nn.init.zeros_",
        "torch.nn.modules.module.torch.save",
        "torch.utils.cpp_extension.load_inline",
        "timm.create_model",
        "albumentations.load",
        "lightning.pytorch.callbacks.ModelCheckpoint",
        "lightning.pytorch.loggers.CSVLogger",
        "shipdet.utils.files.write_text",
        "shipdet.data.sources.Path",
        "shipdet.data.sources.write_synthetic_dataset",
        "shipdet.data.augmentation.offline_copies.materialize_copy",
        "shipdet.models.detector.torch.package.PackageImporter",
        "shipdet.models.detector.DetectorNetwork.__init__",
        "shipdet.models.absent.Block",
        "",
    ],
)
def test_foreign_config_opens_but_does_not_instantiate_other_targets(tmp_path, target):
    block = {"_target_": "torch.nn.Identity", "nested": [{"_target_": target, "_partial_": True}]}
    config = write_foreign_run(tmp_path, {"model": {"block": block}}).config
    assert config.model.block.nested[0]._target_ == target
    for node in (config.model, config.copy().model.block, config.model.block.nested.copy()):
        with pytest.raises(InputError, match=re.escape(f"_target_: {target},")):
            instantiate_config(node)


@pytest.mark.parametrize("value", ["${oc.env:HOME}", ["a", {"b": "x${other}"}], "\\\\${oc.env:HOME}"])
def test_stored_interpolation_is_rejected(tmp_path, value):
    with pytest.raises(InputError, match=r"config\.yaml.*interpolation"):
        _ = write_foreign_run(tmp_path, {"name": value}).config


@pytest.mark.parametrize(
    "text", ["a: !!python/object/apply:os.getcwd []", "a: [", "- a", "a: " + "[" * 5000 + "]" * 5000], ids=range(4)
)
def test_invalid_stored_config_names_the_file(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=r"config\.yaml"):
        _ = Run(tmp_path).config


def test_foreign_plugin_is_not_imported_unless_listed(tmp_path, plugin_path, monkeypatch):
    nodes = {"gate": {"_target_": "user_gate.create_gate", "gain": 2}, "import": {"_target_": "user_gate.makedirs"}}
    config = write_foreign_run(tmp_path / "run", nodes).config
    with pytest.raises(InputError, match=PLUGINS_VARIABLE):
        instantiate_config(config.gate)
    assert "user_gate" not in sys.modules
    monkeypatch.setenv(PLUGINS_VARIABLE, "other, user_gate")
    assert instantiate_config(config.gate) == {"gain": 2}
    with pytest.raises(InputError, match="not an allowed component"):
        instantiate_config(config["import"])


def test_own_run_and_own_plugin_need_no_setting(tmp_path, plugin_path, synthetic_dataset, monkeypatch):
    gate_override = "+model.gate={_target_:user_gate.create_gate,gain:2}"
    config = compose_config(
        "data=folder",
        f"data.root='{synthetic_dataset}'",
        gate_override,
        "+model.ratio={_target_:fractions.Fraction,_args_:[1,2]}",
    )
    run = Run(shutil.move(prepare_run(config, tmp_path / "sweep", []).directory, tmp_path / "moved"))
    assert instantiate_config(run.config.model.ratio) == 0.5
    edited_config = write_foreign_run(tmp_path / "edited", OmegaConf.to_container(config) | {"seed": 5}).config
    with pytest.raises(InputError, match=r"fractions\.Fraction"):
        instantiate_config(edited_config.model.ratio)
    assert instantiate_config(edited_config.model.gate) == {"gain": 2}
    del sys.modules["user_gate"]
    monkeypatch.syspath_prepend(run.directory / "code")  # another module with the same name
    with pytest.raises(InputError, match="not an allowed component"):
        instantiate_config(edited_config.model.gate)


def test_wandb_config_has_no_paths():
    config = {"start": "overhead", "resume": "first", "data": {"root": "/home/a", "source": {"list": ["C:\\b", "tug"]}}}
    expected = {
        "start": "overhead",
        "resume": "<path>",
        "data": {"root": "<path>", "source": {"list": ["<path>", "tug"]}},
    }
    assert redact_paths(config) == expected


def test_long_wandb_group_names_are_truncated_and_distinct(tmp_path):
    config = OmegaConf.create({"name": "x" * 200, "data": {"name": "demo"}, "budget": {"name": "cpu"}})
    names = {format_group_name(config, tmp_path / name) for name in ("a", "b")}
    assert [len(name) for name in names] == [128, 128]
