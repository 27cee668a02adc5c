"""Compare training and inference on one GPU with Ultralytics, for the same network, input size and batch size.

Each part is a process of `gpu_worker.py`. All start together, so that their compilations overlap, and pause after their
first epoch. They then continue one at a time, and the remaining epochs are timed. Every part trains on the `train`
split from random weights, and its last weights are scored on the `test` split by the same scorer.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import yaml

from shipdet.annotations.reader import read_dataset
from shipdet.annotations.samples import SampleCollection
from shipdet.geometry.boxes import Detections, canonicalize_boxes
from shipdet.training.metrics import DetectionMetric

WORKER_PATH = Path(__file__).with_name("gpu_worker.py")
POLL_INTERVAL_S = 0.2
# Each part's framework and options: Hydra overrides for shipdet, or the value of `compile` for Ultralytics.
PARTS = {
    "default": ("shipdet", []),
    "compiled": ("shipdet", ["++loader.step_mode=compiled"]),
    "eager": ("shipdet", ["++loader.step_mode=eager"]),
    "keel": ("shipdet", ["model=keel", "model.oriented=true", "model.backbone.pretrained=false"]),
    "ultralytics-compiled": ("ultralytics", True),
    "ultralytics": ("ultralytics", False),
}
DEFAULT_PARTS = ("default", "compiled", "keel", "ultralytics-compiled")


class Worker:
    """The process of one part, which appends its measurements to a file of JSON lines."""

    def __init__(self, name: str, options: argparse.Namespace, directory: Path) -> None:
        self.name = name
        self.directory = directory / name
        self.directory.mkdir()
        self.results: dict[str, Any] = {}
        self.line_count = 0
        (self.directory / "results.jsonl").touch()
        framework, part_options = PARTS[name]
        settings = {key: getattr(options, key) for key in ("model", "epochs", "size", "batch_size", "device")}
        settings |= {"framework": framework, "options": part_options, "data": str(directory / "data")}
        python = sys.executable if framework == "shipdet" else options.baseline_python
        environment = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(directory)}
        with (self.directory / "log.txt").open("w") as log:
            self.process = subprocess.Popen(
                [python, WORKER_PATH.absolute(), str(self.directory), json.dumps(settings)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                start_new_session=True,  # so that `kill_process_group` also ends its data loader and compiler processes
            )

    def read_results(self, collection: SampleCollection) -> None:
        """Print and store the measurements that are new."""
        lines = (self.directory / "results.jsonl").read_text().split("\n")[self.line_count : -1]
        self.line_count += len(lines)
        for result in map(json.loads, lines):
            if "detections" in result:
                result = score_detections(result["detections"], collection)
            print(f"{self.name}: {json.dumps(result)}", flush=True)
            self.results |= result

    def kill_process_group(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def report_failure(self, cause: str) -> None:
        """End the process, and print `cause` with the end of its log."""
        self.kill_process_group()
        self.results["error"] = cause
        print(f"{self.name}: {cause}\n{(self.directory / 'log.txt').read_text(errors='replace')[-2500:]}", flush=True)


def score_detections(detections: dict[str, list[list[float]]], collection: SampleCollection) -> dict[str, float]:
    """Score `detections`, which maps each test image's file name to rows of (box, score, class)."""
    metric = DetectionMetric(collection.class_names, True, True)
    for sample in collection.predefined_splits["test"]:
        rows = np.array(detections[sample.image.name]).reshape(-1, 7)
        metric.update(Detections(canonicalize_boxes(rows[:, :5]), rows[:, 6].astype(int), rows[:, 5]), sample)
    scores = metric.compute()
    return {name: round(float(scores[name]), 3) for name in ("mAP50", "mAP50_95")}


def wait_for_result(workers: Sequence[Worker], key: str, timeout_s: float, collection: SampleCollection) -> None:
    """Wait until each of `workers` has reported `key`. One that exits first, or takes too long, has failed."""
    deadline = time.monotonic() + timeout_s
    while pending := [worker for worker in workers if not {key, "error"} & worker.results.keys()]:
        time.sleep(POLL_INTERVAL_S)
        for worker in pending:
            exit_code = worker.process.poll()
            worker.read_results(collection)
            if key in worker.results:
                continue
            if exit_code is not None:
                worker.report_failure(f"exited with code {exit_code}")
            elif time.monotonic() > deadline:
                worker.report_failure(f"did not report {key} within {timeout_s} s")


def prepare_directory(directory: Path, dataset_directory: Path) -> SampleCollection:
    """Copy the dataset, beside which Ultralytics writes caches, and add the font that it would download."""
    data = shutil.copytree(dataset_directory, directory / "data", copy_function=shutil.copyfile)
    for path in (data, *data.rglob("*/")):
        path.chmod(0o755)
    collection = read_dataset(data)
    metadata = {"train": "images/train", "val": "images/test", "test": "images/test", "names": collection.class_names}
    (data / "data.yaml").write_text(yaml.safe_dump(metadata))
    (directory / "Ultralytics").mkdir()
    shutil.copy(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", directory / "Ultralytics/Arial.ttf")
    return collection


def run_parts(options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Run `options.parts`, and return the measurements of each."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        collection = prepare_directory(directory, options.data)
        workers = []
        for name in options.parts:
            try:
                workers.append(Worker(name, options, directory))
            except OSError as error:
                print(f"{name}: {error}", flush=True)
            else:
                stack.callback(workers[-1].kill_process_group)
        wait_for_result(workers, "startup_s", options.startup_timeout, collection)
        for worker in workers:
            worker.process.stdin.close()  # type: ignore[union-attr]
            wait_for_result([worker], "inference_images_per_second", options.part_timeout, collection)
            worker.kill_process_group()
        return {worker.name: worker.results for worker in workers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a YOLO dataset with oriented boxes, images/train and images/test")
    parser.add_argument("--baseline-python", default=".venv-peer/bin/python", help="a Python with Ultralytics")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=DEFAULT_PARTS)
    parser.add_argument("--model", choices=("yolov8n_obb", "yolo11n_obb"), default="yolo11n_obb")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--size", type=int, default=640, help="the input's long side in pixels")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--startup-timeout", type=float, default=180, help="seconds until the first epoch has ended")
    parser.add_argument("--part-timeout", type=float, default=120, help="seconds for the rest of each part")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()
    if options.epochs < 2:
        parser.error("--epochs must be at least 2, because the first epoch is not timed")

    results = run_parts(options)
    rates = {name: result["images_per_second"] for name, result in results.items() if "images_per_second" in result}
    if baseline_rates := [rate for name, rate in rates.items() if PARTS[name][0] == "ultralytics"]:
        for name in ("default", "compiled", "eager"):
            if name in rates:
                results[name]["speedup"] = round(rates[name] / max(baseline_rates), 2)
                print(f"{name}: {results[name]['speedup']} times Ultralytics' training images per second")
    if options.output:
        options.output.write_text(json.dumps(results, indent=2) + "\n")
    sys.exit(len(results) < len(options.parts) or any("error" in result for result in results.values()))


if __name__ == "__main__":
    main()
