"""Train, export and time Ultralytics' detectors.

This file runs in the baseline's virtual environment, never in shipdet's: Ultralytics is AGPL.
"""

import argparse
import itertools
import json
import math
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics import YOLO, __version__
from ultralytics.engine.results import OBB, Boxes
from ultralytics.trackers import BOTSORT
from ultralytics.utils import YAML, IterableSimpleNamespace
from ultralytics.utils.checks import check_yaml

SNAPSHOT_COUNT = 5  # points on the curve of accuracy against time
TRACKED_FRAME_COUNT = 150
EXPORT_OPTIONS = {
    "PyTorch": None,
    "ONNX": {"format": "onnx"},
    "OpenVINO": {"format": "openvino"},
    "OpenVINO int8": {"format": "openvino", "int8": True},
}


def write_predictions(model: YOLO, images: Path, labels: Path, size: int | list[int]) -> None:
    shutil.rmtree(labels, ignore_errors=True)  # save_txt appends
    labels.mkdir(parents=True)
    for result in model.predict(images, imgsz=size, conf=0.001, stream=True, verbose=False):
        result.save_txt(labels / f"{Path(result.path).stem}.txt", save_conf=True)


def train_baseline(model: str, data: Path, out: Path, minutes: float, size: int) -> None:
    """Train from random weights, with the schedule scaled to `minutes`. Validation is excluded from the timing."""
    network, snapshot_times_s = YOLO(f"{model}.yaml"), []

    def save_snapshot(trainer: Any) -> None:
        elapsed_s = time.time() - trainer.train_time_start
        if (
            len(snapshot_times_s) < SNAPSHOT_COUNT - 1
            and elapsed_s >= 60 * minutes * (len(snapshot_times_s) + 1) / SNAPSHOT_COUNT
        ):
            shutil.copy(trainer.last, out / f"{len(snapshot_times_s)}.pt")
            snapshot_times_s.append(elapsed_s)

    network.add_callback("on_train_start", lambda _: torch.set_num_threads(1))
    network.add_callback("on_model_save", save_snapshot)
    network.train(
        data=str(data / "data.yaml"),
        time=minutes / 60,
        imgsz=size,
        batch=16,
        nbs=16,  # no gradient accumulation; the default of 4 batches gives a short run too few steps
        flipud=0.5 if network.task == "obb" else 0.0,
        close_mosaic=5,
        cache="ram",
        pretrained=False,
        val=False,
        plots=False,
        project=str(out),
        name="train",
        exist_ok=True,
    )
    shutil.copy(network.trainer.last, out / f"{len(snapshot_times_s)}.pt")
    snapshot_times_s.append(60 * minutes)
    for index in range(len(snapshot_times_s)):
        write_predictions(YOLO(out / f"{index}.pt"), data / "images/test", out / f"labels{index}", size)
    record = {"seconds": snapshot_times_s, "epochs": network.trainer.epoch + 1, "version": __version__}
    (out / "training.json").write_text(json.dumps(record))


def load_test_images(data: Path, size: int) -> tuple[list[np.ndarray], list[int]]:
    """Return the test images, and the fixed input shape that fits the typical one."""
    images = [cv2.imread(str(path)) for path in sorted((data / "images/test").iterdir())]
    shapes = [[side * size / max(image.shape[:2]) for side in image.shape[:2]] for image in images]
    return images, [32 * math.ceil(statistics.median(sides) / 32) for sides in zip(*shapes, strict=True)]


def measure_latency(model: YOLO, images: list[np.ndarray], shape: list[int]) -> dict[str, float]:
    """Return the median and mean milliseconds from a decoded image to boxes."""
    model.predict(images[0], imgsz=shape, conf=0.25, verbose=False)
    torch.set_num_threads(1)
    durations_ms = []
    for image in images:
        start_time_s = time.perf_counter()
        model.predict(image, imgsz=shape, conf=0.25, verbose=False)
        durations_ms.append(1000 * (time.perf_counter() - start_time_s))
    return {"ms": statistics.median(durations_ms), "mean_ms": statistics.mean(durations_ms)}


def benchmark_untrained_model(model: str, data: Path, out: Path, size: int) -> None:
    """Time the OpenVINO int8 export of the architecture `model`, with random weights."""
    images, shape = load_test_images(data, size)
    out.mkdir(parents=True, exist_ok=True)
    export_directory = out / "int8_openvino_model"  # the suffix selects the runtime
    network = YOLO(f"{model}.yaml")
    if not export_directory.exists():
        class_count = len(YAML.load(data / "data.yaml")["names"])
        YAML.save(out / f"{model}.yaml", network.model.yaml | {"nc": class_count})
        options = EXPORT_OPTIONS["OpenVINO int8"] | {"data": str(data / "data.yaml"), "fraction": 0.2}
        shutil.move(YOLO(out / f"{model}.yaml").export(imgsz=shape, **options), export_directory)
    exported_model = YOLO(export_directory, task=network.task)
    (out / "latency.json").write_text(json.dumps(measure_latency(exported_model, images, shape)))


def benchmark_exports(data: Path, out: Path, size: int) -> None:
    """Time each export of the trained model in `out`."""
    images, shape = load_test_images(data, size)
    weights = max(out.glob("?.pt"))
    trained_model, rows = YOLO(weights), []
    for name, options in EXPORT_OPTIONS.items():
        labels = out / f"labels {name}"
        export_path_file = out / f"export {name}.txt"
        if options and not export_path_file.exists():
            calibration = {"data": str(data / "data.yaml")} if "int8" in options else {}
            export_path_file.write_text(str(trained_model.export(imgsz=shape, **options, **calibration)))
        path = export_path_file.read_text() if options else str(weights)
        model = YOLO(path, task=trained_model.task)
        if not labels.exists():
            write_predictions(model, data / "images/test", labels, shape)
        rows.append({"export": name, "labels": str(labels), **measure_latency(model, images, shape)})
        rows[-1] |= {"path": path, "shape": shape}
    (out / "inference.json").write_text(json.dumps(rows))


def run_botsort(data: Path, out: Path) -> None:
    """Run BoT-SORT on precomputed boxes, and write the tracks to `out`.

    `data` is a JSON file with each frame's rows of (x, y, w, h, angle, score), and an optional video path.
    """
    inputs, settings = json.loads(data.read_text()), IterableSimpleNamespace(**YAML.load(check_yaml("botsort.yaml")))
    tracker, video, frames = BOTSORT(settings), inputs["video"] and cv2.VideoCapture(inputs["video"]), []
    for rows in inputs["frames"]:
        image, rows = video.read()[1] if video else None, np.array(rows, np.float32).reshape(-1, 6)
        rows = np.column_stack([rows, np.zeros(len(rows), np.float32)])
        if video:
            frames.append(tracker.update(OBB(rows, image.shape[:2]), image).reshape(-1, 9)[:, :6].tolist())
        else:
            xyxy_rows = np.column_stack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2, rows[:, 5:]])
            tracked = tracker.update(Boxes(xyxy_rows, (1080, 1920))).reshape(-1, 8).tolist()
            frames.append(
                [
                    [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, 0, track_id]
                    for x1, y1, x2, y2, track_id, *_ in tracked
                ]
            )
    out.write_text(json.dumps(frames))


def measure_tracking_fps(data: Path, out: Path) -> None:
    """Measure the frame rate of Ultralytics' `track`, with its fastest export and its default tracker."""
    fastest = min(json.loads((out / "inference.json").read_text()), key=lambda row: row["ms"])
    model, timestamps_s = YOLO(fastest["path"], task="obb"), []
    for _ in itertools.islice(
        model.track(data, imgsz=fastest["shape"], stream=True, verbose=False), TRACKED_FRAME_COUNT
    ):
        timestamps_s.append(time.perf_counter())
    (out / "track.json").write_text(json.dumps((len(timestamps_s) - 1) / (timestamps_s[-1] - timestamps_s[0])))


if __name__ == "__main__":
    TASKS = {"train": train_baseline, "infer": benchmark_exports, "follow": run_botsort, "track": measure_tracking_fps}
    TASKS["latency"] = benchmark_untrained_model
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    for option, option_type in {"data": Path, "out": Path, "size": int, "model": str, "minutes": float}.items():
        parser.add_argument(f"--{option}", type=option_type, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    TASKS[options.pop("task")](**options)
