"""Tests of the features that experiments use: weather transforms, augmentation before splitting, and pruning."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from shipdet.annotations.reader import read_dataset
from shipdet.cli import app
from shipdet.config import compose_config, instantiate_config, normalize_hydra_arguments
from shipdet.data.loading.datasets import ResizedImages
from shipdet.data.run_samples import load_run_samples
from shipdet.io.images import read_image
from shipdet.launcher.preparation import prepare_run
from shipdet.models.refiner import MobileNetRefiner
from shipdet.training.job import train_and_evaluate

REAL_DATA_EXPERIMENTS = {
    "ablation_loss": ("seaships", 6),
    "ablation_gamma": ("seaships", 6),
    "compare_seaships": ("seaships", 8),
    "leakage": ("seaships", 3),
    "compare_obb": ("hrsc2016", 6),
    "ablation_augment": ("hrsc2016", 4),
    "ablation_boxes": ("hrsc2016", 2),
}


def test_weather_is_deterministic_and_differs_between_images(synthetic_dataset):
    samples, weather = (
        read_dataset(synthetic_dataset).samples[:2],
        compose_config("+experiment=ablation_augment").weather,
    )
    clean = ResizedImages(samples, 320, True, 0)
    for transforms in weather.values():
        first, second = (ResizedImages(samples, 320, True, 0, weather=instantiate_config(transforms)) for _ in range(2))
        differences = [first.load_scene(index).image.astype(int) - clean.load_scene(index).image for index in (0, 1)]
        assert np.array_equal(second.load_scene(1).image, first.load_scene(1).image)
        assert np.abs(differences[0]).mean() > 5
        assert np.abs(differences[0] - differences[1]).mean() > 2


def test_split_after_augmentation_leaks_test_images_into_training(synthetic_dataset, tmp_path):
    config = compose_config("data=folder", f"data.root='{synthetic_dataset}'", "data.split=augmented")
    splits = load_run_samples(prepare_run(config, tmp_path, []))
    assert [len(split) for split in splits.values()] == [64, 8, 8]
    train_names, test_names = (
        {sample.name.partition("#")[0] for sample in splits[split]} for split in ("train", "test")
    )
    assert test_names <= train_names
    copies = [sample for split in splits.values() for sample in split if sample.name.startswith("images/00000.jpg")]
    assert len({read_image(sample.image).tobytes() for sample in copies}) == 4
    assert all(np.array_equal(sample.boxes, copies[0].boxes) for sample in copies)


def test_pruned_model_is_evaluated_in_fog_and_exports_smaller_file(synthetic_dataset, tmp_path):
    arguments = ["data=folder", f"data.root={synthetic_dataset}", "budget=smoke", "logger=csv"]
    fog_override = "weather={fog:[{_target_:shipdet.data.augmentation.fog.Fog,density:[0.95,0.95],p:1}]}"
    config = compose_config(*normalize_hydra_arguments(arguments), "start=overhead", "prune=0.25", fog_override)
    run = prepare_run(config, tmp_path, [])
    train_and_evaluate(run, config, [], "", defer_fps=True)
    assert run.result["weather"]["fog"]["loss"] != run.result["test"]["loss"]
    assert len(list(run.directory.glob("weather/fog/labels/**/*.txt"))) == len(run.splits["test"])
    assert run.result["parameters"] < 0.65 * 1_320_000
    assert CliRunner().invoke(app, ["export", str(run.directory)], catch_exceptions=False).exit_code == 0
    refiner_parameter_count = sum(map(torch.numel, MobileNetRefiner().parameters()))  # it is not pruned
    assert (run.directory / "model.onnx").stat().st_size < 4 * (0.65 * 1_320_000 + refiner_parameter_count)  # float32


@pytest.mark.slow
@pytest.mark.parametrize("experiment", REAL_DATA_EXPERIMENTS)
def test_every_experiment_completes_on_real_data(run_module, real_data_directory, tmp_path, experiment):
    dataset_name, variant_count = REAL_DATA_EXPERIMENTS[experiment]
    arguments = [f"+experiment={experiment}", "-m", "budget=smoke", "data.split_seed=0", "hydra.sweep.dir=."]
    arguments += [f"data.root={real_data_directory / dataset_name}", *["data=folder"] * (dataset_name == "hrsc2016")]
    run_module("train", *arguments, cwd=tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary.runs.tolist() == [1] * variant_count
    assert not summary.failed.any()
    assert summary[["precision", "recall", "mAP50", "mAP50_95", "parameters", "gflops", "fps"]].notna().all(axis=None)
    assert all(json.loads(path.read_text())["validation"] for path in tmp_path.glob("*/result.json"))
