import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from typer.testing import CliRunner

from shipdet.analysis import comparison
from shipdet.annotations.formats.yolo import format_labels
from shipdet.annotations.reader import read_dataset
from shipdet.cli import app
from shipdet.config import compose_config, normalize_hydra_arguments
from shipdet.data.splits import compute_fingerprint, compute_image_digest, split_collection
from shipdet.geometry.boxes import Detections, convert_box_type
from shipdet.io.discovery import make_output_stems
from shipdet.metrics.evaluation import compute_detection_metrics
from shipdet.metrics.matching import concatenate_matches, match_detections
from shipdet.runs.directory import Run
from shipdet.utils.files import compute_json_digest, write_text

MARKUP_CLASS_NAMES = ["a_b & c% $x^$", "<script>alert(1)</script>", "=1+1 渔船"]


@pytest.fixture(scope="session")
def markup_dataset(synthetic_dataset, tmp_path_factory):
    """The 20-image synthetic data set, with markup in its class names. Copy it before modifying it."""
    directory = shutil.copytree(synthetic_dataset, tmp_path_factory.mktemp("markup_dataset") / "data")
    write_text(directory / "classes.txt", "\n".join(MARKUP_CLASS_NAMES))
    return directory


@pytest.fixture(scope="session")
def make_run(markup_dataset):
    """Return a function that creates a run directory without training.

    The predictions are the labels plus Gaussian noise with standard deviation `noise_std_px`. If that is None, the run
    is left unfinished. `command_line` has the overrides that distinguish the run from others.
    """
    collection = read_dataset(markup_dataset)
    cached_compose = cache(compose_config)
    common_overrides = [
        "model=yolo_lfvm",
        "data=folder",
        f"data.root={markup_dataset}",
        "data.split=random",
        "logger=csv",
    ]
    common_overrides.append("data.fractions=[0.4,0.1,0.5]")

    def create_run(directory, command_line, noise_std_px=None, weather=()):
        overrides = normalize_hydra_arguments([*common_overrides, *command_line.split()])
        group_overrides = [
            override
            for override in overrides
            if override.partition("=")[0] in ("model", "data", "augment", "budget", "logger")
        ]
        value_overrides = [override for override in overrides if override not in group_overrides]
        config = OmegaConf.merge(cached_compose(*group_overrides), OmegaConf.from_dotlist(value_overrides))
        resolved_config = OmegaConf.to_container(config, resolve=True)
        rng = np.random.default_rng(list(command_line.encode()))
        split = split_collection(collection, config.data.split, config.data.fractions, config.data.split_seed)
        job = {
            "id": compute_json_digest(command_line),
            "job": compute_json_digest(command_line),
            "data": compute_fingerprint(collection),
            "overrides": overrides,
        }
        job |= {"class_names": collection.class_names, "split": split.method}
        listing = {
            name: {sample.name: compute_image_digest(sample) for sample in samples}
            for name, samples in split.samples_by_split.items()
        }
        run = Run.create(
            directory / f"{config.model.name}-{compute_json_digest(command_line)}", resolved_config, job, listing
        )
        if noise_std_px is not None:
            prediction_arguments = split.samples_by_split["test"], config.model.oriented, rng
            result = {
                "test": write_predictions(run.directory, *prediction_arguments, noise_std_px),
                "epochs": config.budget.epochs or 3,
                "best_epoch": 2,
            }
            result["weather"] = {
                name: write_predictions(run.directory / "weather" / name, *prediction_arguments, 2 * noise_std_px)
                for name in weather
            }
            log = {"epoch": [0, 1, 2], "train/loss": [3, 2, 1], "train/rpn_loss": [2, 1, 0.5]}
            log |= {"val/mAP50": [0.1, 0.6, 0.5], "val/mAP50_95": [0.05, 0.3 / (1 + noise_std_px), 0.02]}
            write_text(run.directory / "logs/version_0/metrics.csv", pd.DataFrame(log).to_csv(index=False))
            run.write_result(
                result | {"parameters": 1_084_134, "gflops": 2.14, "fps": 30 + noise_std_px, "hardware": "test CPU"}
            )
        return run, overrides

    def write_predictions(directory, samples, oriented, rng, noise_std_px):
        match_results, stems = [], make_output_stems([sample.name for sample in samples])
        for sample in samples:
            box_count = len(sample.boxes)
            boxes = convert_box_type(sample.boxes, oriented) + rng.normal(0, noise_std_px, (box_count, 5)) * [
                1,
                1,
                1,
                0.2,
                0,
            ]
            classes = np.where(rng.random(box_count) < 0.1, rng.integers(3, size=box_count), sample.classes)
            detections = Detections(convert_box_type(boxes, oriented), classes, rng.uniform(0.1, 1, box_count))
            text = format_labels(detections.boxes, detections.classes, sample.size, oriented, detections.scores)
            write_text(directory / "labels" / f"{stems[sample.name]}.txt", text)
            match_results.append(match_detections(detections, sample, 3, oriented))
        return compute_detection_metrics(
            concatenate_matches(match_results), collection.class_names, with_size_errors=True
        )

    return create_run


@pytest.fixture
def allow_verdicts(monkeypatch):
    """Give verdicts from the 10 test images of `make_run`."""
    monkeypatch.setattr(comparison, "MIN_VERDICT_GROUP_COUNT", 10)


@pytest.fixture(scope="session")
def run_report():
    """Return a function that runs `shipdet report`, asserts that its exit code is `status` and returns its output."""

    def invoke_report(*arguments, status=0):
        result = CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke_report
