"""Shared benchmark harness: the dataset split, the reference scorer, and cached baseline training runs."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import cpuinfo
import matplotlib
import yaml
from platformdirs import user_cache_path
from reference_scorer import score_directories

from shipdet.annotations.formats.yolo import format_labels
from shipdet.annotations.reader import read_dataset
from shipdet.config import compose_config, normalize_hydra_arguments
from shipdet.data.splits import split_collection
from shipdet.launcher.job_queue import run_single_job
from shipdet.launcher.preparation import prepare_run
from shipdet.runs.directory import Run
from shipdet.utils.files import compute_json_digest, write_atomically

BENCHMARKS_DIRECTORY = Path(__file__).parent.absolute()
IS_ORIENTED = {"hrsc2016": True, "seaships": False}
BASELINES = ("yolo11n", "yolo26n")
BASELINE_PYTHON = BENCHMARKS_DIRECTORY.parent / ".venv-peer/bin/python"
SHIPDET_EXECUTABLE = Path(sys.executable).with_name("shipdet")
BASELINE_MINUTES = 30
BASELINE_IMAGE_SIZE = 416
SINGLE_CORE_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
MACHINE_DESCRIPTION = "{brand_raw}, family {family} model {model}, {count} cores".format_map(
    defaultdict(str, cpuinfo.get_cpu_info())
)
BENCHMARK_CACHE_DIRECTORY = user_cache_path("shipdet") / "benchmarks" / compute_json_digest(MACHINE_DESCRIPTION)[:8]
RESULTS_DIRECTORY = BENCHMARKS_DIRECTORY / "results"


@dataclass(frozen=True)
class BenchmarkContext:
    """Benchmark context for one dataset. `shared` is the directory that contains `data/<name>`."""

    name: str
    shared: Path
    peers: Sequence[str] = BASELINES

    @property
    def cache(self) -> Path:
        return BENCHMARK_CACHE_DIRECTORY / self.name

    @property
    def data(self) -> Path:
        """YOLO dataset directory on which shipdet and the baselines both train. 10% of `train` is held out."""
        root = self.cache / "data"
        if root.exists():
            return root
        collection = read_dataset(self.shared / "data" / self.name)
        splits = split_collection(collection, "predefined", (0.8, 0.1, 0.1), seed=0).samples_by_split
        with write_atomically(root) as directory:
            for split, samples in splits.items():
                for subdirectory in ("images", "labels"):
                    (directory / subdirectory / split).mkdir(parents=True)
                for sample in samples:
                    shutil.copyfile(sample.image, directory / "images" / split / sample.image.name)
                    text = format_labels(sample.boxes, sample.classes, sample.size, IS_ORIENTED[self.name])
                    (directory / "labels" / split / f"{sample.image.stem}.txt").write_text(text)
            metadata = {split: f"images/{split}" for split in splits} | {"names": collection.class_names}
            (directory / "data.yaml").write_text(yaml.safe_dump(metadata))
        return root

    def score_predictions(self, predictions_directory: Path) -> dict[str, float]:
        return run_reference_scorer(self.data, predictions_directory)

    def train_baseline(self, baseline: str) -> Path:
        """Train `baseline`, once per machine, and return its run directory."""
        if not (self.cache / baseline / "training.json").exists():
            model = f"{baseline}-obb" if IS_ORIENTED[self.name] else baseline
            options = {
                "data": self.data,
                "out": self.cache / baseline,
                "size": BASELINE_IMAGE_SIZE,
                "minutes": BASELINE_MINUTES,
            }
            run_baseline_task("train", SINGLE_CORE_ENVIRONMENT, model=model, **options)
        return self.cache / baseline

    def train_keel(self, *overrides: str) -> Run:
        """Train Keel with its defaults and `overrides`. A finished run is reused until the code changes."""
        data_overrides = ("data=folder", f"data.root={self.data}", "data.split=predefined")
        return train_cached_run(self.cache / "keel", *data_overrides, *overrides)


def run_baseline_task(task: str, environment: dict[str, str] | None = None, **options: object) -> None:
    # Ultralytics downloads Arial.ttf unless the file exists.
    (BENCHMARK_CACHE_DIRECTORY / "Ultralytics").mkdir(parents=True, exist_ok=True)
    shutil.copy(
        Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf",
        BENCHMARK_CACHE_DIRECTORY / "Ultralytics/Arial.ttf",
    )
    # CI=true disables the telemetry of OpenVINO's converter.
    offline_environment = {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(BENCHMARK_CACHE_DIRECTORY),
        "CI": "true",
    }
    command = [
        BASELINE_PYTHON,
        BENCHMARKS_DIRECTORY / "ultralytics_baseline.py",
        task,
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    subprocess.run(
        command, env=os.environ | offline_environment | (environment or {}), cwd=BENCHMARK_CACHE_DIRECTORY, check=True
    )


def measure_command(*command: object, repeats: int = 1) -> dict[str, float]:
    """Return the median duration and peak memory of `command`. Each repeat runs in a new temporary directory."""
    measurements = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as directory:
            output = subprocess.check_output(
                [sys.executable, BENCHMARKS_DIRECTORY / "timing.py", *map(str, command)], cwd=directory
            )
        measurements.append(json.loads(output))
    seconds, megabytes = zip(*measurements, strict=True)
    return {"seconds": round(statistics.median(seconds), 3), "megabytes": round(max(megabytes))}


def run_reference_scorer(dataset_directory: Path, predictions_directory: Path) -> dict[str, float]:
    """Score `predictions_directory` on the test split of a YOLO dataset."""
    return score_directories(
        dataset_directory / "labels/test", predictions_directory, dataset_directory / "images/test"
    )


def train_cached_run(output_directory: Path, *overrides: str) -> Run:
    overrides = ("logger=csv", "budget.validations=1", *overrides)
    config = compose_config(*normalize_hydra_arguments(list(overrides)))
    if not (run := prepare_run(config, output_directory, list(overrides))).finished:
        with mock.patch.dict(os.environ, SINGLE_CORE_ENVIRONMENT):
            run_single_job(run, config)
    if not run.finished:
        raise SystemExit(run.error.read_text())
    return run


def parse_benchmark_contexts(description: str) -> list[BenchmarkContext]:
    """Parse the command line, and return one context per selected dataset."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shared", type=Path, help="a directory with data/hrsc2016 and data/seaships")
    parser.add_argument("--data", nargs="+", choices=IS_ORIENTED, default=IS_ORIENTED)
    parser.add_argument("--peers", nargs="+", choices=BASELINES, default=BASELINES)
    options = parser.parse_args()
    return [BenchmarkContext(name, options.shared.resolve(), options.peers) for name in options.data]
