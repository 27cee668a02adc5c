"""Measure the time and memory of every command and the Python API, on small and large inputs. Use an idle machine."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from flights import render_synthetic_flight
from harness import MACHINE_DESCRIPTION, RESULTS_DIRECTORY, SHIPDET_EXECUTABLE, measure_command
from huggingface_hub.constants import HF_HUB_CACHE

from shipdet.io.csv_tables import write_table
from shipdet.utils.files import write_json

TRAIN_COMMAND, EVALUATE_COMMAND = ([sys.executable, "-m", f"shipdet.{name}"] for name in ("train", "evaluate"))
PYTHON_API_SCRIPT = (
    "import shipdet, sys, pathlib; find = shipdet.Detector()\n"
    "for path in pathlib.Path(sys.argv[1]).rglob('*.jpg'): find(path)"
)


def copy_subset(dataset_directory: Path, directory: Path, image_count: int) -> Path:
    """Copy the first `image_count` training images of a YOLO dataset, and their labels, to `directory`."""
    for image in sorted((dataset_directory / "images/train").iterdir())[:image_count]:
        for path in (image, dataset_directory / f"labels/train/{image.stem}.txt"):
            (directory / path.parents[1].name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, directory / path.parents[1].name)
    return directory


def write_register(path: Path, vessel_count: int) -> Path:
    lengths_m = np.random.default_rng(0).uniform(5, 40, vessel_count)
    rows = [
        {"id": index, "length_m": length_m, "latitude": 39 + index // 100 * 2e-4, "longitude": 121 + index % 100 * 2e-4}
        for index, length_m in enumerate(lengths_m)
    ]
    write_table(path, list(rows[0]), rows)
    return path


def build_image_commands(dataset_directory: Path, directory: Path, image_count: int) -> dict[str, list]:
    images = copy_subset(dataset_directory, directory / str(image_count), image_count)
    return {
        f"check, {image_count} images": [SHIPDET_EXECUTABLE, "check", images],
        f"convert, {image_count} images": [SHIPDET_EXECUTABLE, "convert", images, "out", "--to", "coco"],
        f"detect, {image_count} images": [SHIPDET_EXECUTABLE, "detect", images / "images"],
        f"Detector(), {image_count} images": [sys.executable, "-c", PYTHON_API_SCRIPT, images],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="a folder with the sets in data/")
    dataset_directory = parser.parse_args().shared.resolve() / "data/hrsc2016"
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, flight = Path(temporary_directory), render_synthetic_flight(1, -90)[0]
        train_command = [
            *TRAIN_COMMAND,
            "data=folder",
            f"data.root={dataset_directory}",
            "budget=smoke",
            f"hydra.run.dir={directory / 'run'}",
        ]
        subprocess.check_output(
            [SHIPDET_EXECUTABLE, "survey", flight.video, "--no-video", "--out", directory / "survey"]
        )
        small_register, large_register = (write_register(directory / f"{count}.csv", count) for count in (20, 20_000))
        commands = {
            "--help": [SHIPDET_EXECUTABLE, "--help"],
            "models": [SHIPDET_EXECUTABLE, "models"],
            "models, again": [SHIPDET_EXECUTABLE, "models"],
        }
        commands |= build_image_commands(dataset_directory, directory, 40) | build_image_commands(
            dataset_directory, directory, 400
        )
        commands |= {
            "telemetry": [SHIPDET_EXECUTABLE, "telemetry", flight.video],
            "report, a survey": [SHIPDET_EXECUTABLE, "report", directory / "survey"],
            "compare, 20 vessels": [SHIPDET_EXECUTABLE, "compare", small_register, small_register],
            "compare, 20,000 vessels": [SHIPDET_EXECUTABLE, "compare", large_register, large_register],
            "train, a smoke job": train_command,
            "train, already finished": train_command,
            "evaluate": [*EVALUATE_COMMAND, f"run={directory / 'run'}"],
            "export": [SHIPDET_EXECUTABLE, "export", directory / "run"],
            "report, a run": [SHIPDET_EXECUTABLE, "report", directory / "run"],
        }
        os.environ["XDG_CACHE_HOME"], os.environ["HF_HUB_CACHE"] = str(directory / "cache"), HF_HUB_CACHE  # cold cache
        result = {"machine": MACHINE_DESCRIPTION} | {
            name: measure_command(*command) for name, command in commands.items()
        }
    write_json(RESULTS_DIRECTORY / "commands.json", result)
    print(json.dumps(result, indent=1))
