"""Tests of `shipdet.evaluate` and of the Python calls that open a run."""

import json
import re
import shutil
from pathlib import Path

import hydra
import numpy as np
import pytest

from shipdet.annotations.samples import Sample
from shipdet.config import CONFIG_DIRECTORY, normalize_hydra_arguments
from shipdet.errors import InputError
from shipdet.evaluate import evaluate_model
from shipdet.geometry.boxes import Detections
from shipdet.inference.postprocessing import Decoder
from shipdet.io.images import write_image
from shipdet.training.evaluation import merge_mirrored_predictions
from shipdet.utils.files import write_text


@pytest.fixture
def run_evaluation(trained_run, tmp_path, monkeypatch):
    """Return a function that evaluates in a directory with a copy of the trained run, and returns `scores.json`."""
    shutil.copytree(trained_run[1].directory, tmp_path / "run", ignore=shutil.ignore_patterns("*.ckpt", "evaluations"))
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        overrides = normalize_hydra_arguments(list(arguments))
        with hydra.initialize_config_dir(str(CONFIG_DIRECTORY)):
            evaluate_model(hydra.compose("evaluate", overrides), overrides)
        return json.loads(
            max(tmp_path.glob("*/evaluations/*/scores.json"), key=lambda path: path.parent.name).read_text()
        )

    return run


def test_moved_run_on_moved_data_reproduces_metrics(run_evaluation, trained_run, synthetic_dataset, capsys):
    shutil.copytree(synthetic_dataset, "data")
    assert run_evaluation("run=run", "data.root=data")["scores"] == pytest.approx(
        trained_run[1].result["test"], abs=1e-5
    )
    assert "fishing vessel" in capsys.readouterr().out


def test_other_dataset_excludes_train_and_val_images(run_evaluation):
    # The first 20 scenes are the run's dataset. It trained or validated on all but its 2 test images.
    assert run_evaluation("run=run", "data=demo", "data.images=24", "data.scene_seed=5")["images"] == 6


@pytest.mark.parametrize(
    "override", ["+budget.image_size=96", "+decode.overlap=0.9", "decode.confidence=0.1", "+tta=true"]
)
def test_setting_changes_the_predictions(run_evaluation, trained_run, tmp_path, override):
    def read_predictions(pattern):
        return [path.read_text() for path in sorted(tmp_path.glob(f"{pattern}/labels/**/*.txt"))]

    run_evaluation("run=run", override)
    assert len(read_predictions("run/evaluations/*")) == len(trained_run[1].splits["test"])
    assert read_predictions("run/evaluations/*") != read_predictions("run")


@pytest.mark.parametrize(
    "overrides",
    [
        "+budget.epochs=3",
        "+decode.iou=0.1",
        "+data.format=voc",
        "data=demo data.split_seed=1",
        "data=demo +data.unknown=1",
        "decode.overlap=2",
        "budget.image_size=auto",
        "split=holdout",
    ],
)
def test_ineffective_or_invalid_override_is_rejected(run_evaluation, overrides):
    with pytest.raises(InputError, match=re.escape(overrides.split()[-1])):
        run_evaluation("run=run", *overrides.split())


def test_pretrained_detector_is_scored_on_a_dataset(run_evaluation):
    record = run_evaluation("detector=overhead", "data=demo", "data.images=2", "budget.image_size=480", "tta=true")
    assert (record["images"], record["image_size"], record["decode"]["confidence"]) == (2, 480, 0.001)
    assert record["scores"]["mAP50"] > 0.5


def test_mirrored_detections_map_back_to_the_same_vessel():
    def create_predictions(boxes, scores):
        sample = Sample("a", None, (200, 100), None, None)
        return [(sample, Detections(np.array(boxes), np.zeros(len(boxes), int), np.array(scores)))]

    mirrored = create_predictions([[149, 30, 60, 10, -0.5], [20, 70, 30, 8, 0.2]], [0.9, 0.4])
    ((_, merged),) = merge_mirrored_predictions(
        create_predictions([[50, 30, 60, 10, 0.5]], [0.6]), mirrored, Decoder(True)
    )
    np.testing.assert_allclose(merged.boxes, [[51, 30, 60, 10, 0.5], [180, 70, 30, 8, -0.2]])


def test_documented_python_calls_reproduce_the_test_metrics(trained_run, monkeypatch, tmp_path):
    run = trained_run[1]
    (source,) = re.findall(
        r"```python\n(.*?)```", (CONFIG_DIRECTORY.parent / "docs/training.md").read_text("utf-8"), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec(source.replace("runs/train/demo-cpu", run.directory.as_posix()), variables)
    assert variables["metrics"]["test/mAP50_95"] == pytest.approx(run.result["test"]["mAP50_95"], abs=1e-5)
    label_path = run.directory / "labels" / Path(next(iter(run.splits["test"]))).with_suffix(".txt").name
    assert len(variables["detections"].scores) == len(label_path.read_text().splitlines())


def test_large_scene_of_another_dataset_is_tiled_by_default(run_evaluation, monkeypatch):
    monkeypatch.setattr("shipdet.data.tiling.MIN_SCENE_SIDE_PX", 200)
    write_image(Path("scenes/images/a.png"), np.zeros((64, 256, 3), np.uint8))
    write_text(Path("scenes/labels/a.txt"), "0 0.5 0.5 0.03 0.05\n")
    write_text(Path("scenes/classes.txt"), "tug\n")
    arguments = ["run=run", "data=folder", "data.root=scenes", "budget.image_size=64"]
    assert run_evaluation(*arguments)["tile_size"] == 64
    assert run_evaluation(*arguments, "++tile_size=null")["tile_size"] is None
