"""Generation of a synthetic dataset in YOLO format."""

import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock

from shipdet.annotations.formats.yolo import format_labels
from shipdet.data.harbours import overhead, shore
from shipdet.io.images import write_image
from shipdet.utils.files import write_atomically, write_text
from shipdet.utils.logging import track_progress

SIZE_COLUMNS = ["image", "class", "length_m", "beam_m", "metres_per_pixel"]


def write_synthetic_dataset(output_directory: Path, from_above: bool, count: int, seed: int) -> None:
    """Write `count` images, their labels and `sizes.csv` (one row per label), unless `output_directory` exists."""
    render_scene, class_names = (
        (overhead.render_overhead_scene, overhead.CLASS_NAMES)
        if from_above
        else (shore.render_shore_scene, shore.CLASS_NAMES)
    )

    def write_sample(root: Path, index: int) -> list[list[object]]:
        scene, stem = render_scene(np.random.default_rng([seed, index])), f"{index:05d}"
        boxes = np.array([vessel.box for vessel in scene.vessels]).reshape(-1, 5)
        classes = np.array([vessel.label for vessel in scene.vessels])
        write_image(root / "images" / f"{stem}.jpg", scene.image)
        size = scene.image.shape[1], scene.image.shape[0]
        write_text(root / "labels" / f"{stem}.txt", format_labels(boxes, classes, size, from_above))
        return [
            [f"{stem}.jpg", class_names[vessel.label], vessel.length_m, vessel.beam_m, vessel.metres_per_pixel]
            for vessel in scene.vessels
        ]

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{output_directory}.lock"):
        if output_directory.exists():
            return
        with write_atomically(output_directory) as root, ThreadPoolExecutor(2) as pool:
            write_text(root / "classes.txt", "\n".join(class_names) + "\n")
            size_rows = pool.map(write_sample, [root] * count, range(count))
            with (root / "sizes.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(SIZE_COLUMNS)
                for rows in track_progress(size_rows, "Drawing harbours", count):
                    writer.writerows(rows)
