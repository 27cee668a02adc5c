"""Measure hull number reading on real photos of hulls. Each photo gives three simulated frames."""

import argparse
import csv
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from harness import RESULTS_DIRECTORY

from shipdet.io.images import read_image
from shipdet.register.matching import normalize_hull_number
from shipdet.survey.measurement.hull_numbers import HullNumber, TextReader, vote_hull_number
from shipdet.utils.files import write_json
from shipdet.utils.logging import print_table

# Model-labelled. An empty `number` is a hull without one, and "?" is an illegible one.
LABELS_PATH = Path(__file__).with_name("hull_numbers.csv")
FRAME_TRANSFORMS = ((0, 1.0), (3, 0.9), (-3, 0.8))  # the error of the box's angle in degrees, and the scale


def read_number(reader: TextReader, image: np.ndarray, corners: np.ndarray) -> HullNumber:
    views = []
    for angle_deg, scale in FRAME_TRANSFORMS:
        frame = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        rotation = cv2.getRotationMatrix2D(corners.mean(axis=0).tolist(), angle_deg, 1)
        views.append(reader.read_text(frame, scale * cv2.transform(corners[None], rotation)[0]))
    return vote_hull_number(views)


def classify_outcome(number: HullNumber, expected: str) -> str:
    if not number.text:
        return "no reading"
    is_correct = normalize_hull_number(number.text) == normalize_hull_number(expected)
    return f"{'correct' if is_correct else 'wrong'} {'identity' if number.is_confident else 'suggestion'}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="seaships-original and boats_low")
    paths = {path.name: path for directory in parser.parse_args().directories for path in directory.rglob("*.jpg")}
    reader = TextReader()
    counts = {"legible": Counter(), "illegible": Counter(), "none": Counter()}
    for row in csv.DictReader(LABELS_PATH.read_text().splitlines()):
        left, top, right, bottom = (float(row[side]) for side in ("left", "top", "right", "bottom"))
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        number = read_number(reader, read_image(paths[row["image"]]), corners)
        outcome = classify_outcome(number, row["number"])
        counts[{"": "none", "?": "illegible"}.get(row["number"], "legible")][outcome] += 1
        print(f"{row['image']}: expected {row['number']!r}, read {number.text!r}, {outcome}", flush=True)
    write_json(RESULTS_DIRECTORY / "identity.json", counts)
    outcomes = sorted(set().union(*counts.values()))
    print_table([{"number": name} | {key: counter[key] for key in outcomes} for name, counter in counts.items()])
