import sys
import tomllib

import hydra
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

from shipdet.config import CONFIG_DIRECTORY, compose_config, instantiate_config, normalize_hydra_arguments
from shipdet.errors import InputError


@pytest.mark.parametrize(
    ("experiment", "variants", "data", "split"),
    [
        ("ablation_pfaam", 3, "seaships", "random"),
        ("ablation_loss", 6, "seaships", "random"),
        ("ablation_gamma", 6, "seaships", "random"),
        ("compare_seaships", 8, "seaships", "random"),
        ("ablation_lfvm", 4, "dalian", "random"),
        ("compare_obb", 6, "dalian", "random"),
        ("ablation_augment", 4, "dalian", "grouped"),
        ("ablation_boxes", 2, "dalian", "grouped"),
        ("leakage", 3, "seaships", "grouped"),
    ],
)
def test_each_experiment_sweeps_distinct_variants_over_three_splits(experiment, variants, data, split):
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY)):
        sweep = hydra.compose("train", [f"+experiment={experiment}"], return_hydra_config=True).hydra.sweeper.params
    (seed_key, seeds), (key, values) = sweep.items()
    assert (seed_key, seeds) == ("data.split_seed", "0,1,2")
    configs = [compose_config(f"+experiment={experiment}", f"{key}={value}") for value in values.split(",")]
    assert len(set(map(str, configs))) == variants
    assert (configs[0].data.name, configs[0].data.split, configs[0].budget.name) == (data, split, "paper")


def test_command_line_overrides_experiment():
    config = compose_config("+experiment=ablation_lfvm", "data=folder", "budget=cpu", "data.split=auto", "augment=none")
    assert (config.data.name, config.budget.name, config.data.split) == ("folder", "cpu", "auto")
    assert not config.augment.color


def test_synthetic_viewpoint_depends_on_model_except_in_box_ablation():
    overhead_flags = [
        compose_config("data=demo", *overrides.split()).data.source.overhead
        for overrides in ("model=keel", "model=yoloseaship", "+experiment=ablation_boxes model.oriented=false")
    ]
    assert overhead_flags == [None, False, True]


def test_paper_budget_uses_published_hyperparameters():
    yoloseaship, yolo_lfvm = (compose_config(f"model={name}", "budget=paper") for name in ("yoloseaship", "yolo_lfvm"))
    assert (yoloseaship.trainer.max_epochs, yoloseaship.budget.select, yoloseaship.augment.mosaic) == (300, "loss", 1)
    assert yoloseaship.optim.optimizer._target_ == "torch.optim.Adam"
    assert (yolo_lfvm.trainer.max_epochs, yolo_lfvm.augment.mosaic, len(yolo_lfvm.augment.color)) == (100, 0, 5)
    assert [compose_config(f"budget={name}").augment.crop for name in ("cpu", "paper")] == [0.6, None]
    assert {(config.budget.batch_size, config.optim.optimizer.lr) for config in (yoloseaship, yolo_lfvm)} == {
        (16, 0.001)
    }


@pytest.mark.parametrize("name", ["SeaShips(7000)", "数据 集", "it's", "a,b", "2024", "a=b"])
def test_directory_name_with_special_characters_is_parsed_unchanged(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    override, flag = normalize_hydra_arguments(["-m", f"data.root={name}"])
    assert (OverridesParser.create().parse_override(override).value(), flag) == (name, "-m")


def test_comma_separated_paths_remain_a_sweep():
    (override,) = normalize_hydra_arguments(["data.root=/a,/b"])
    assert OverridesParser.create().parse_override(override).is_sweep_override()


def test_no_op_config_group_adds_no_key():
    """A new key would change the digest of every finished job."""
    assert compose_config("neck=plain") == compose_config("~neck") != compose_config("neck=deformable")


@pytest.fixture
def user_package(tmp_path, monkeypatch):
    """An importable package that re-exports a callable class and a factory from a submodule."""
    (tmp_path / "user_blocks").mkdir()
    (tmp_path / "user_blocks/__init__.py").write_text("from user_blocks.gates import Gate, create_gate\n")
    (tmp_path / "user_blocks/gates.py").write_text(
        "class Gate:\n"
        "    def __init__(self, gain): self.gain = gain\n"
        "    def __call__(self, value): return self.gain * value\n"
        "def create_gate(gain): return Gate(gain)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield "user_blocks"
    for name in ("user_blocks", "user_blocks.gates"):
        sys.modules.pop(name, None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Gate", "gates.Gate", "create_gate"])
def test_build_instantiates_user_targets_without_warnings(user_package, name):
    target = {"_target_": f"{user_package}.{name}"}
    node = OmegaConf.create({"blocks": [target | {"gain": 2}], "factory": target | {"_partial_": True}})
    instances = instantiate_config(node)
    assert instances["blocks"][0](3) == 6
    assert instances["factory"](gain=5)(3) == 15


def test_build_reports_an_invalid_argument(user_package):
    with pytest.raises(InstantiationException, match="unexpected keyword argument 'bias'"):
        instantiate_config(OmegaConf.create({"_target_": f"{user_package}.Gate", "gain": 2, "bias": 1}))


def test_build_propagates_input_errors(tmp_path):
    with pytest.raises(InputError, match="absent"):
        instantiate_config(
            compose_config("data=folder", *normalize_hydra_arguments([f"data.root={tmp_path / 'absent'}"])).data.source
        )


def test_field_requirements_match_the_project_dependencies():
    repository = CONFIG_DIRECTORY.parent
    dependencies = tomllib.loads((repository / "pyproject.toml").read_text())["project"]["dependencies"]
    requirements = [line for line in (repository / "field.txt").read_text().splitlines() if not line.startswith("#")]
    assert set(requirements) <= set(dependencies)
