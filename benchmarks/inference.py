"""Compare the single-core latency of `Detector` and of Ultralytics' OpenVINO int8 exports, from decoded image to boxes.

The packaged models are compared with untrained baselines at the same input size. Those report no boxes, so their
latency is a lower bound. After time_to_accuracy.py, its trained models are also compared, with their accuracy.
Use an idle machine.
"""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import (
    BASELINE_IMAGE_SIZE,
    IS_ORIENTED,
    MACHINE_DESCRIPTION,
    RESULTS_DIRECTORY,
    SINGLE_CORE_ENVIRONMENT,
    BenchmarkContext,
    parse_benchmark_contexts,
    run_baseline_task,
)

from shipdet import Detector
from shipdet.export.exporter import AP_CONFIDENCE, export_run
from shipdet.inference.runner import run_prediction
from shipdet.io.images import read_image
from shipdet.utils.files import write_json
from shipdet.utils.logging import exit_on_input_error, print_table

PACKAGED_MODELS = {"hrsc2016": "overhead", "seaships": "shore"}
DETECTOR_SETTINGS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "tile=False": {"tile": False},
    "tile=False, refine=False": {"tile": False, "refine": False},
}

Rows = list[dict[str, Any]]


def measure_latency(context: BenchmarkContext, detector: Detector) -> dict[str, float]:
    """Return the median and mean milliseconds per test image. The mean reflects images that need more scales."""
    images = [read_image(path) for path in sorted((context.data / "images/test").iterdir())]
    detector(images[0])
    durations_ms = []
    for image in images:
        start_time_s = time.perf_counter()
        detector(image)
        durations_ms.append(1000 * (time.perf_counter() - start_time_s))
    return {"ms": statistics.median(durations_ms), "mean_ms": statistics.mean(durations_ms)}


def add_speedups(rows: Rows, baseline_rows: Rows) -> Rows:
    """Return all rows, each with its speed relative to the fastest baseline."""
    fastest_ms = min(row["ms"] for row in baseline_rows)
    return [row | {"times_faster": fastest_ms / row["ms"]} for row in rows + baseline_rows]


def compare_packaged_model(context: BenchmarkContext) -> Rows:
    model = PACKAGED_MODELS[context.name]
    image_size_px = Detector(model).info.image_size
    rows = [
        {"model": f"{model}, {image_size_px} px, {name}", **measure_latency(context, Detector(model, **settings))}
        for name, settings in DETECTOR_SETTINGS.items()
    ]
    baseline_rows = []
    for baseline in context.peers:
        architecture = f"{baseline}-obb" if IS_ORIENTED[context.name] else baseline
        directory = context.cache / f"{architecture}-untrained-{image_size_px}"
        options = {"model": architecture, "data": context.data, "out": directory, "size": image_size_px}
        run_baseline_task("latency", SINGLE_CORE_ENVIRONMENT, **options)
        latency = json.loads((directory / "latency.json").read_text())
        baseline_rows.append({"model": f"{architecture}, {image_size_px} px, OpenVINO int8, untrained", **latency})
    return add_speedups(rows, baseline_rows)


def compare_trained_models(context: BenchmarkContext) -> Rows:
    run = context.train_keel()
    rows = []
    for precision in ("float", "int8"):
        model_path = run.directory / f"{precision}.onnx"
        if not model_path.exists():
            export_run(run, model_path, int8=precision == "int8")
        with tempfile.TemporaryDirectory() as directory:
            detector = Detector(model_path, AP_CONFIDENCE)
            run_prediction(detector, context.data / "images/test", Path(directory), pictures=False, labels=True)
            metrics = context.score_predictions(Path(directory, "labels"))
        name = f"Keel, {detector.info.image_size} px, {precision}"
        rows.append({"model": name, **measure_latency(context, Detector(model_path)), **metrics})
    baseline_rows = []
    for baseline in context.peers:
        baseline_directory = context.train_baseline(baseline)
        options = {"data": context.data, "out": baseline_directory, "size": BASELINE_IMAGE_SIZE}
        run_baseline_task("infer", SINGLE_CORE_ENVIRONMENT, **options)
        baseline_rows += [
            {"model": f"{baseline}, {row['export']}", "ms": row["ms"], **context.score_predictions(Path(row["labels"]))}
            for row in json.loads((baseline_directory / "inference.json").read_text())
        ]
    return add_speedups(rows, baseline_rows)


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # the baseline process inherits the affinity
    for context in parse_benchmark_contexts(__doc__):
        rows = compare_packaged_model(context)
        if all((context.cache / baseline / "training.json").exists() for baseline in context.peers):
            rows += compare_trained_models(context)
        write_json(RESULTS_DIRECTORY / f"inference-{context.name}.json", {"machine": MACHINE_DESCRIPTION, "rows": rows})
        metric_names = ("ms", "mean_ms", "times_faster", "mAP50", "mAP50_95")
        print_table(
            [
                {context.name: row["model"]} | {key: f"{row[key]:.3f}" if key in row else "" for key in metric_names}
                for row in rows
            ]
        )


if __name__ == "__main__":
    with exit_on_input_error():
        main()
