"""Measure the fraction of a nine-job ablation's wall time, start-up included, in which the first GPU runs a kernel."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pynvml

from shipdet.utils.files import write_json

SAMPLE_INTERVAL_S = 0.2
SWEEP_OVERRIDES = (
    "+experiment=ablation_lfvm",  # on three splits
    "model=yolov8n_obb,yolov8n_obb_mnv3,yolo_lfvm",
    "data=folder",
    "logger=csv",
)


def measure_utilization(command: list[str]) -> dict[str, float]:
    """Run `command`, and return its duration and the mean of NVML's utilization samples."""
    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByIndex(0)
    percentages = []
    start_time_s = time.perf_counter()
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            percentages.append(pynvml.nvmlDeviceGetUtilizationRates(device).gpu)
            time.sleep(SAMPLE_INTERVAL_S)
    if process.returncode:
        sys.exit(process.returncode)
    return {
        "seconds": round(time.perf_counter() - start_time_s, 1),
        "utilization": round(statistics.fmean(percentages) / 100, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset with oriented boxes")
    parser.add_argument("overrides", nargs="*", default=["budget.epochs=10"], help="further Hydra overrides")
    parser.add_argument("--output", type=Path, help="a JSON file for the result")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        overrides = [*SWEEP_OVERRIDES, f"data.root={options.data}", f"hydra.sweep.dir={directory}", *options.overrides]
        result = measure_utilization([sys.executable, "-m", "shipdet.train", "-m", *overrides])
    print(json.dumps(result))
    if options.output:
        write_json(options.output, result)


if __name__ == "__main__":
    main()
