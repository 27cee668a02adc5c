"""Benchmark the pretrained models through the CLI: metrics on each test set, and time and memory for one image."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import (
    MACHINE_DESCRIPTION,
    RESULTS_DIRECTORY,
    SHIPDET_EXECUTABLE,
    BenchmarkContext,
    measure_command,
    run_reference_scorer,
)

from shipdet import Detector
from shipdet.annotations.reader import read_dataset
from shipdet.utils.files import write_json

REPEAT_COUNT = 7


def evaluate_pretrained_model(model_name: str, dataset_directory: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as output_directory:
        options = [
            "--model",
            model_name,
            "--out",
            output_directory,
            "--format",
            "yolo",
            "--confidence",
            "0.001",
            "--no-pictures",
        ]
        subprocess.run([SHIPDET_EXECUTABLE, "detect", dataset_directory / "images/test", *options], check=True)
        dataset_classes, model_classes = (
            read_dataset(dataset_directory).class_names,
            Detector(model_name).class_names,
        )
        for path in (Path(output_directory) / "labels").iterdir():  # remap the model's class indices to the dataset's
            lines = (line.split(" ", 1) for line in path.read_text().splitlines())
            path.write_text(
                "".join(
                    f"{dataset_classes.index(model_classes[int(label)])} {box_fields}\n" for label, box_fields in lines
                )
            )
        return run_reference_scorer(dataset_directory, Path(output_directory) / "labels")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="a directory with the data sets in data/")
    shared_directory = parser.parse_args().shared.resolve()
    datasets = {name: ("overhead", shared_directory / "data" / name) for name in ("hrsc2016", "smallcraft")}
    datasets["seaships"] = "shore", BenchmarkContext("seaships", shared_directory).data
    result = {
        "machine": MACHINE_DESCRIPTION,
        "import torch": measure_command(sys.executable, "-c", "import torch", repeats=REPEAT_COUNT),
    }
    for name, (model_name, dataset_directory) in datasets.items():
        image_path = min((dataset_directory / "images/test").iterdir())
        result[name] = {
            "one photo": measure_command(
                SHIPDET_EXECUTABLE, "detect", image_path, "--model", model_name, repeats=REPEAT_COUNT
            )
        }
        result[name] |= evaluate_pretrained_model(model_name, dataset_directory)
    write_json(RESULTS_DIRECTORY / "starters.json", result)
    print(json.dumps(result, indent=1))
