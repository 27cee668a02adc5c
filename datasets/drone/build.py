"""Build the `overhead` model's data set from public repositories and the labels in this directory. See README.md."""

import argparse
import hashlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from platformdirs import user_cache_path

from shipdet.annotations.reader import read_dataset
from shipdet.annotations.samples import SPLITS
from shipdet.geometry.boxes import Array, to_corners
from shipdet.io.images import read_image
from shipdet.utils.files import check_paths_absent
from shipdet.utils.logging import exit_on_input_error

LABELS_DIRECTORY = Path(__file__).with_name("labels")
CLONES_DIRECTORY = user_cache_path("shipdet") / "repositories"
HARBOR_SOURCE = "fishing_harbor"
MIN_HARBOR_VESSEL_COUNT = 10  # an image of another source with this many vessels is sampled as often as a harbor
VALIDATION_FRACTION = 0.07  # of the training images of hrsc2016 and smallcraft
SEASHIPS_STEP = 2  # consecutive frames are near-duplicates
JPEG_QUALITY = 95

Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def get_image_name(record: Record) -> str:
    """Return a file stem that is stable when other records are added or removed."""
    return hashlib.sha256(f"{record['repository']}/{record['path']}#{record['frame']}".encode()).hexdigest()[:12]


def get_directory_name(source: str, record: Record) -> str:
    """Group images by what training must know of them: their sampling weight, and whether they can be rotated."""
    if source == HARBOR_SOURCE or len(record["boxes"]) >= MIN_HARBOR_VESSEL_COUNT:
        return f"harbor_{'nadir' if record['view'] == 'nadir' else 'oblique'}"
    return f"{'boats' if record['boxes'] else 'background'}_{record['view']}"


def write_sample(directory: Path, split: str, name: str, image: Array, boxes: Any, ignored_boxes: Any) -> None:
    """Write an RGB `image` and a DOTA label file, in which ignored regions are `difficult` objects."""
    lines = [
        f"{' '.join(f'{value:.2f}' for value in corners.ravel())} ship {difficult}\n"
        for difficult, group in enumerate([boxes, ignored_boxes])
        for corners in to_corners(np.array(group, float).reshape(-1, 5))
    ]
    for kind in ("images", "labels"):
        (directory / kind / split).mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(directory / "images" / split / f"{name}.jpg", quality=JPEG_QUALITY)
    (directory / "labels" / split / f"{name}.txt").write_text("".join(lines))


def clone_repository(repository: str, clones_directory: Path) -> Path:
    """Return a bare clone that downloads each file when it is first read."""
    path = clones_directory / repository
    if not path.exists():
        url = f"https://github.com/{repository}"
        subprocess.run(["git", "clone", "--quiet", "--bare", "--filter=blob:none", url, path], check=True)
    return path


def extract_source_file(record: Record, clones_directory: Path, directory: Path) -> Path:
    """Write the record's file from its repository's clone into `directory`."""
    command = ["git", "-C", clones_directory / record["repository"], "show", f"{record['commit']}:{record['path']}"]
    path = directory / Path(record["path"]).name
    path.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return path


def read_source_image(record: Record, clones_directory: Path) -> Array:
    """Return the record's image or video frame as RGB, at the size that its boxes refer to."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = extract_source_file(record, clones_directory, Path(temporary_directory))
        image = read_image(path) if record["frame"] is None else read_video_frame(path, record["frame"])
    return cv2.resize(image, record["size"], interpolation=cv2.INTER_AREA)


def read_video_frame(path: Path, frame_index: int) -> Array:
    import av  # not needed for still images

    with av.open(path) as container:
        return next(islice(container.decode(video=0), frame_index, None)).to_ndarray(format="rgb24")


def iterate_records(splits: Sequence[str] = SPLITS) -> Iterator[tuple[str, str, Record]]:
    """Yield the split, the source and the record of each labeled image."""
    for split in splits:
        for path in sorted((LABELS_DIRECTORY / split).glob("*.jsonl")):
            for record in read_records(path):
                yield split, path.stem, record


def write_drone_images(output_directory: Path, load_image: Callable[[Record], Array], splits: Sequence[str]) -> None:
    def write_record(split: str, source: str, record: Record) -> None:
        directory = output_directory / get_directory_name(source, record)
        name = f"{source}-{get_image_name(record)}"
        write_sample(directory, split, name, load_image(record), record["boxes"], record["ignored_boxes"])

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda item: write_record(*item), iterate_records(splits)))


def write_base_dataset(base_directory: Path, name: str, output_directory: Path) -> None:
    """Convert the training images of hrsc2016, smallcraft or seaships to one class, with our ignored regions.

    The last images of the overhead sets become validation images. Neighboring tiles of smallcraft share a scene.
    """
    samples = read_dataset(base_directory / name).predefined_splits["train"]
    samples = sorted(samples, key=lambda sample: sample.name)[:: SEASHIPS_STEP if name == "seaships" else 1]
    training_count = len(samples) if name == "seaships" else round(len(samples) * (1 - VALIDATION_FRACTION))
    ignored_path = LABELS_DIRECTORY / "ignored" / f"{name}.jsonl"
    records = read_records(ignored_path) if ignored_path.exists() else []
    ignored_boxes = {record["image"]: record["ignored_boxes"] for record in records}

    def write_indexed(index: int) -> None:
        sample, split = samples[index], "train" if index < training_count else "val"
        stem, image = sample.image.stem, read_image(sample.image)
        write_sample(output_directory / name, split, stem, image, sample.boxes, ignored_boxes.get(stem, []))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_indexed, range(len(samples))))


def write_cutouts(output_directory: Path) -> None:
    """Write an RGBA image of each hull in `cutouts.jsonl`, whose outline is in the frame of its box, from 0 to 1."""
    (output_directory / "cutouts").mkdir()
    training_images = {path.stem: path for path in output_directory.glob("*/images/train/*.jpg")}
    for index, record in enumerate(read_records(LABELS_DIRECTORY / "cutouts.jsonl")):
        box = np.array([record["box"]])
        size = box[0, 2:4].round().astype(int)
        frame = (np.array([[0, 0], [1, 0], [1, 1]]) * size - 0.5).astype(np.float32)
        matrix = cv2.getAffineTransform((to_corners(box)[0, :3] - 0.5).astype(np.float32), frame)
        colors = cv2.warpAffine(read_image(training_images[record["image"]]), matrix, size.tolist())
        alpha = np.zeros(colors.shape[:2], np.uint8)
        vertices = (16 * (np.array(record["outline"]) * size - 0.5)).round().astype(np.int32)
        cv2.fillPoly(alpha, [vertices], 255, cv2.LINE_AA, shift=4)
        Image.fromarray(np.dstack([colors, alpha])).save(output_directory / "cutouts" / f"{index:04d}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--base", type=Path, help="holds hrsc2016, smallcraft and seaships; omit to skip training data")
    parser.add_argument("--clones", type=Path, default=CLONES_DIRECTORY)
    arguments = parser.parse_args()
    check_paths_absent(arguments.output_directory)
    splits = SPLITS if arguments.base else ("val", "test")
    for repository in sorted({record["repository"] for _, _, record in iterate_records(splits)}):
        clone_repository(repository, arguments.clones)
    partial_directory = arguments.output_directory.with_name(f"{arguments.output_directory.name}.partial")
    shutil.rmtree(partial_directory, ignore_errors=True)
    write_drone_images(partial_directory, lambda record: read_source_image(record, arguments.clones), splits)
    if arguments.base:
        for name in ("hrsc2016", "smallcraft", "seaships"):
            write_base_dataset(arguments.base, name, partial_directory)
        write_cutouts(partial_directory)
    partial_directory.rename(arguments.output_directory)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
