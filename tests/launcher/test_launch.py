import json
import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image

from shipdet.annotations.reader import read_dataset
from shipdet.annotations.samples import Sample
from shipdet.config import compose_config, find_targets
from shipdet.data.run_samples import load_run_samples, remap_to_model_classes
from shipdet.errors import InputError
from shipdet.launcher import preparation
from shipdet.launcher.config_validation import check_overrides_used
from shipdet.runs.directory import Run
from shipdet.runs.source_code import find_source_files, record_imported_modules
from shipdet.runs.training_images import write_training_images
from shipdet.training.callbacks import checkpoint
from shipdet.training.hardware import choose_precision, has_bfloat16

PLUGIN_OVERRIDE = "+model.backbone.attention._target_=own_block.create_gate"


@pytest.fixture
def prepare_job(synthetic_dataset, tmp_path):
    def prepare_with_overrides(*overrides, root=synthetic_dataset):
        config = compose_config("data=folder", f"data.root='{root}'", "model=yolov7_tiny", *overrides)
        return preparation.prepare_run(config, tmp_path, list(overrides))

    return prepare_with_overrides


@pytest.mark.parametrize(
    "change", ["seed=1", "data.split_seed=1", "budget=smoke", "model.loss.gamma=0.5", "augment=none"]
)
def test_config_change_creates_new_job(prepare_job, change):
    assert prepare_job(change) != prepare_job()


def test_logger_and_loader_settings_do_not_change_job(prepare_job):
    assert prepare_job("logger=csv", "loader.workers=2", "launch.save_every=5") == prepare_job()


def test_job_identity_depends_on_data_content_not_path(prepare_job, synthetic_dataset, tmp_path):
    moved, edited = (shutil.copytree(synthetic_dataset, tmp_path / name) for name in ("moved", "edited"))
    (edited / "labels/00003.txt").write_text("")
    assert prepare_job(root=moved) == prepare_job() != prepare_job(root=edited)


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    """A directory on `sys.path` with a block that imports a package's modules. Importing the block would fail."""
    directory = tmp_path / "plugins"
    (directory / "own_layers").mkdir(parents=True)
    (directory / "own_block.py").write_text("def create_gate():\n    from own_layers import gates\nraise SystemExit")
    (directory / "own_layers/__init__.py").write_text("")
    (directory / "own_layers/gates.py").write_text("import numpy\nfrom .constants import GAIN")
    (directory / "own_layers/constants.py").write_text("GAIN = 1")
    (directory / "own_layers/unused.py").write_text("")
    monkeypatch.syspath_prepend(directory)
    return directory


@pytest.mark.parametrize("name", ["own_block.py", "own_layers/__init__.py", "own_layers/constants.py"])
def test_result_from_changed_code_is_reused_only_on_request(prepare_job, plugin_directory, name):
    first_run = prepare_job(PLUGIN_OVERRIDE)
    first_run.write_result({})
    assert (first_run.directory / "code" / name).read_text() == (plugin_directory / name).read_text()
    (plugin_directory / "own_layers/unused.py").write_text("GAIN = 2")
    assert prepare_job(PLUGIN_OVERRIDE) == first_run
    (plugin_directory / name).write_text("GAIN = 2")
    assert not prepare_job(PLUGIN_OVERRIDE).finished
    assert prepare_job(PLUGIN_OVERRIDE, "reuse_old_code=true") == first_run


def test_interrupted_run_from_changed_code_resumes_on_request(prepare_job, plugin_directory):
    first_run = prepare_job(PLUGIN_OVERRIDE)
    first_run.checkpoint.touch()
    (plugin_directory / "own_block.py").write_text("GAIN = 2")
    assert prepare_job(PLUGIN_OVERRIDE) != first_run
    assert prepare_job(PLUGIN_OVERRIDE, "reuse_old_code=true") == first_run


def test_change_to_dynamically_imported_module_creates_new_run(prepare_job, plugin_directory, monkeypatch):
    path = plugin_directory / "own_layers/unused.py"
    first_run = prepare_job(PLUGIN_OVERRIDE)
    monkeypatch.setitem(sys.modules, "own_dynamic", SimpleNamespace(__file__=str(path)))
    record_imported_modules(first_run)
    assert prepare_job(PLUGIN_OVERRIDE) == first_run
    path.write_text("GAIN = 2")
    second_run = prepare_job(PLUGIN_OVERRIDE)
    assert second_run != first_run
    assert prepare_job(PLUGIN_OVERRIDE) == second_run


def test_code_digest_covers_training_code_and_no_survey_code():
    modules = find_source_files(find_targets(OmegaConf.to_container(compose_config("data=demo"))))
    assert {"shipdet.training.module", "shipdet.models.heads.center", "shipdet.geometry.iou"} <= modules.keys()
    packages = ("survey", "register", "tracking", "analysis", "cli", "export", "io.video", "io.telemetry")
    assert [name for name in modules if name.removeprefix("shipdet.").startswith(packages)] == []


@pytest.mark.parametrize(
    "override", ["+epochs=5", "+budget.epoch=5", "+data.splits=random", "+data.images=9", "++launch.jobs=2"]
)
def test_override_that_nothing_reads_is_rejected(override):
    with pytest.raises(InputError, match=re.escape(override)):
        check_overrides_used(compose_config(override), [override])


def test_overrides_that_are_read_are_accepted():
    overrides = ["+experiment=demo", "+width=8", "model.neck.width=${width}", "+data.from_above=true"]
    overrides += ["+trainer.accumulate_grad_batches=2", "++budget.epochs=2", "+logger.wandb.notes=a"]
    assert check_overrides_used(compose_config(*overrides), overrides) is None


@pytest.mark.parametrize(
    "override",
    [
        "budget.epochs=0",
        "budget.image_size=null",
        "budget.select=best",
        "data.split=own",
        "data.fractions=[1,1,1]",
        "start=x",
        "prune=0.5",
        "prune=2",
        "trainer.devices=3",
        "trainer.devices=[0,1]",
        "launch.side_by_side=0",
        "early_stopping=0",
        "resume=absent",
    ],
)
def test_invalid_setting_raises_error_with_its_key(prepare_job, override):
    with pytest.raises(InputError, match=override.split("=")[0]):
        prepare_job(override)


def test_run_loads_recorded_label_format_after_second_format_is_added(prepare_job, synthetic_dataset, tmp_path):
    root = shutil.copytree(synthetic_dataset, tmp_path / "data")
    run = prepare_job(root=root)
    expected_samples = load_run_samples(run)["test"]
    shapes = [{"label": "tug", "shape_type": "rectangle", "points": [[1, 1], [30, 9]]}]
    for image_path in root.glob("images/*.jpg"):
        image_path.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": image_path.name}))
    with pytest.raises(InputError, match="holds both"):
        read_dataset(root)
    assert [sample.boxes.tolist() for sample in load_run_samples(run)["test"]] == [
        sample.boxes.tolist() for sample in expected_samples
    ]


def test_numeric_model_classes_map_to_named_classes_by_index():
    (sample,) = remap_to_model_classes([Sample("a", None, None, None, np.array([1, 0]))], ["tug", "barge"], ["0", "1"])
    assert sample.classes.tolist() == [1, 0]


def test_newer_run_format_version_is_rejected(prepare_job):
    run = prepare_job()
    (run.directory / "job.json").write_text(json.dumps(run.job | {"format_version": run.job["format_version"] + 1}))
    with pytest.raises(InputError, match="newer"):
        _ = Run(run.directory).job


def test_loading_weights_never_unpickles_objects(tmp_path):
    torch.save({"weights": json.JSONEncoder()}, tmp_path / "best.pt")
    with pytest.raises(InputError, match=r"best\.pt"):
        checkpoint.load_state(tmp_path / "best.pt")


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_precision_depends_on_native_bfloat16_support(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr("shipdet.training.hardware.has_bfloat16", has_bfloat16.__wrapped__)
    assert choose_precision("cpu") == expected


@pytest.mark.parametrize(("length", "size"), [(400, 320), (50, 480), (8, 640)])
def test_auto_image_size_makes_most_ships_24_pixels_long(length, size):
    boxes = np.array([[0, 0, width, 5, 0] for width in (4, length, length, length, 900)])
    assert preparation.select_image_size([Sample("a", None, (1000, 600), boxes, None)]) == size


def test_different_start_weights_create_new_job(prepare_job, tmp_path):
    (weights_path := tmp_path / "mine.safetensors").write_text("first")
    first_run = prepare_job(f"start={weights_path}")
    weights_path.write_text("second")
    assert len({first_run, prepare_job(f"start={weights_path}"), prepare_job()}) == 3


@pytest.mark.parametrize("method", ["random", "grouped"])
def test_start_models_training_images_stay_out_of_the_test_split(prepare_job, tmp_path, method):
    def prepare_split(*overrides):
        return prepare_job(f"data.split={method}", "data.fractions=[0.5,0.2,0.3]", *overrides)

    first_run = prepare_split()
    first_run.write_result({})
    first_run.weights.touch()
    assert prepare_split(f"start={first_run.directory}").splits == first_run.splits
    assert prepare_split("data.split_seed=1").splits["test"] != first_run.splits["test"]
    second_run = prepare_split("data.split_seed=1", f"start={first_run.directory}")
    assert second_run.splits["test"].keys() <= first_run.splits["test"].keys()
    assert len(second_run.splits["test"]) >= 2
    assert sorted(name for split in second_run.splits.values() for name in split) == sorted(
        name for split in first_run.splits.values() for name in split
    )

    (weights_path := tmp_path / "exported.safetensors").write_text("weights")
    write_training_images(weights_path, {digest for split in first_run.splits.values() for digest in split.values()})
    with pytest.raises(InputError, match="trained on every image"):
        prepare_split(f"start={weights_path}")


def test_reencoded_training_images_stay_out_of_the_test_split(prepare_job, synthetic_dataset, tmp_path):
    first_run = prepare_job()
    first_run.write_result({})
    first_run.weights.touch()
    root = shutil.copytree(synthetic_dataset, tmp_path / "reencoded")
    for path in (root / "images").iterdir():
        with Image.open(path) as image:
            resized = image.reduce(2)
        resized.save(path, quality=70)
    overrides = [f"data.root='{root}'", "data.split_seed=1"]
    assert not prepare_job(*overrides).splits["test"].keys() <= first_run.splits["test"].keys()
    second_run = prepare_job(*overrides, f"start={first_run.directory}")
    assert second_run.splits["test"].keys() == first_run.splits["test"].keys()
