"""DOTA: one text file per image. Each line has four corners in pixels, a class name and a difficulty."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shipdet.annotations.parsing import parse_finite_numbers, read_rows
from shipdet.annotations.shapes import Label, format_coordinate, make_polygon_label
from shipdet.geometry.boxes import Detections, Size, to_corners

HEADER = re.compile(r"(imagesource|gsd|acquisition dates?) ?:", re.IGNORECASE)
DIFFICULTIES = ("0", "1", "2")  # the DOTA devkit assigns 2 to objects truncated by tiling


def read_labels(path: Path, size: Size) -> list[Label]:
    return [label for label in read_rows(path, partial(_read_row, size=size)) if label]


def _read_row(tokens: list[str], size: Size) -> Label | None:
    if HEADER.match(" ".join(tokens[:3])):
        return None
    if len(tokens) < 9:
        raise ValueError(f"expected 8 coordinates and a class, found {len(tokens)} values")
    name_tokens = tokens[8:]
    difficulty = name_tokens.pop() if len(name_tokens) > 1 and name_tokens[-1] in DIFFICULTIES else "0"
    label = make_polygon_label(" ".join(name_tokens), parse_finite_numbers(tokens[:8]).reshape(4, 2), size)
    return replace(label, difficult=difficulty != "0")


def format_task_1(images: Sequence[tuple[str, Detections]], class_index: int) -> str:
    """Return the task 1 result file of one class, for `images`, each (file stem, detections)."""
    lines = []
    for stem, detections in images:
        selected = detections[detections.classes == class_index]
        for score, corners in zip(selected.scores, to_corners(selected.boxes), strict=True):
            lines.append(f"{stem} {score:.7g} {' '.join(map(format_coordinate, corners.ravel()))}\n")
    return "".join(lines)


def format_labels(labels: Sequence[Label]) -> str:
    """Return the text of a label file. Spaces in class names become hyphens, as in DOTA's class names."""
    rows = (
        [*map(format_coordinate, label.corners.ravel()), label.class_name.replace(" ", "-"), str(int(label.is_ignored))]
        for label in labels
    )
    return "".join(" ".join(row) + "\n" for row in rows)
