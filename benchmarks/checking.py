"""Measure whether validation and indexing scale linearly in time and memory, from 7,000 to 70,000 small images.

Validation is `shipdet check`. Indexing is a training job's setup: reading, fingerprinting and a grouped split.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import MACHINE_DESCRIPTION, RESULTS_DIRECTORY, SINGLE_CORE_ENVIRONMENT
from PIL import Image

from shipdet.utils.files import write_json

IMAGE_COUNTS = (7_000, 70_000)
VIEWS_PER_SCENE = 2  # near-duplicates, with file names that are not adjacent in sort order
CHECK_SCRIPT = "from shipdet.cli import app; app(['check', 'data', '--out', 'check.html'])"
INDEX_SCRIPT = """
from shipdet.data.sources import read_root
from shipdet.data.splits import compute_fingerprint, split_collection
collection = read_root("data", "", validate=False)
compute_fingerprint(collection)
parts = split_collection(collection, "grouped", (0.8, 0.1, 0.1), 0).samples_by_split
scenes = [{sample.image.stem.split("-")[1] for sample in part} for part in parts.values()]
print(sum(map(len, scenes)) - len(set.union(*scenes)))
"""


def write_dataset(root: Path, image_count: int) -> None:
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        (root / split).mkdir(parents=True)
    for scene_index in range(image_count // VIEWS_PER_SCENE):
        pixels = rng.integers(20, 236, (24, 24))
        for view_index in range(VIEWS_PER_SCENE):
            path = (
                root
                / ("test" if rng.random() < 0.1 else "train")
                / f"{rng.integers(10**9):09d}-{scene_index}-{view_index}.png"
            )
            Image.fromarray((pixels + rng.integers(-20, 21, pixels.shape)).astype(np.uint8)).save(path)
            path.with_suffix(".txt").write_text("0 0.5 0.5 0.7 0.4\n")
    (root / "classes.txt").write_text("ship\n")


def measure_script(script: str, directory: Path) -> tuple[dict[str, float], str]:
    """Return the CPU time and peak memory of `script`, and its stdout. CPU time depends less on load than wall time."""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=directory, env=os.environ | SINGLE_CORE_ENVIRONMENT, stdout=subprocess.PIPE
    ) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(output)
    return {"cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1), "peak_mb": round(usage.ru_maxrss / 1024)}, output


if __name__ == "__main__":
    result: dict[str, object] = {"machine": MACHINE_DESCRIPTION}
    for image_count in IMAGE_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            write_dataset(Path(directory) / "data", image_count)
            (check_usage, _), (index_usage, leaked_scene_count) = (
                measure_script(script, Path(directory)) for script in (CHECK_SCRIPT, INDEX_SCRIPT)
            )
        result[str(image_count)] = {
            "check": check_usage,
            "index": index_usage,
            "scenes_parted_by_the_split": int(leaked_scene_count),
        }
    write_json(RESULTS_DIRECTORY / "checking.json", result)
    print(json.dumps(result, indent=1))
