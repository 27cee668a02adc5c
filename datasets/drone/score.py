"""Score a model with default settings on the real drone images that build.py writes, by site."""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from build import Record, get_directory_name, get_image_name, iterate_records

from shipdet import Detector
from shipdet.annotations.samples import SPLITS, Sample
from shipdet.geometry.boxes import Detections, to_corners
from shipdet.geometry.iou import compute_ioa_matrix, compute_iou_matrix
from shipdet.metrics.matching import FALSE_POSITIVE, TRUE_POSITIVE, assign_detections
from shipdet.utils.logging import exit_on_input_error, track_progress

BORDER_PX = 2  # a vessel whose box is at least this far inside the image is wholly visible
LOOSE_IOU = 0.25


def create_sample(record: Record, image_path: Path) -> Sample:
    boxes, ignored_boxes = (np.array(record[key], float).reshape(-1, 5) for key in ("boxes", "ignored_boxes"))
    return Sample(image_path.name, image_path, tuple(record["size"]), boxes, np.zeros(len(boxes), int), ignored_boxes)


def count_outcomes(detections: Detections, sample: Sample) -> Counter[str]:
    """Count one image's labels and detections. Each label matches at most one detection, at a polygon IoU of 0.5."""
    label_indices, outcomes = (values[:, 0] for values in assign_detections(detections, sample, True, True))
    corners = to_corners(sample.boxes)
    is_visible = ((corners >= BORDER_PX) & (corners <= np.array(sample.size) - BORDER_PX)).all(axis=(1, 2))
    false_boxes = detections.boxes[outcomes == FALSE_POSITIVE]
    is_boatless = not len(sample.boxes)
    return Counter(
        images=1,
        vessels=len(sample.boxes),
        true_positives=int((outcomes == TRUE_POSITIVE).sum()),
        false_positives=len(false_boxes),
        visible_vessels=int(is_visible.sum()),
        visible_true_positives=int(is_visible[label_indices[label_indices >= 0]].sum()),
        boatless_images=int(is_boatless),
        boatless_false_positives=len(false_boxes) * is_boatless,
        located_vessels=int(
            (compute_iou_matrix(sample.boxes, detections.boxes).max(axis=1, initial=0) >= LOOSE_IOU).sum()
        ),
        background_boxes=int((compute_ioa_matrix(false_boxes, sample.boxes).sum(axis=1) < LOOSE_IOU).sum()),
    )


def summarize_counts(counts: Counter[str]) -> dict[str, float | None]:
    """`located` and `background_boxes` separate missed vessels and boxes on no vessel from boxes that fit badly."""

    def compute_ratio(numerator: int, denominator: int) -> float | None:
        return round(numerator / denominator, 3) if denominator else None

    return {
        "images": counts["images"],
        "vessels": counts["vessels"],
        "recall": compute_ratio(counts["true_positives"], counts["vessels"]),
        "precision": compute_ratio(counts["true_positives"], counts["true_positives"] + counts["false_positives"]),
        "false_per_boatless_image": compute_ratio(counts["boatless_false_positives"], counts["boatless_images"]),
        "recall_wholly_visible": compute_ratio(counts["visible_true_positives"], counts["visible_vessels"]),
        "located": compute_ratio(counts["located_vessels"], counts["vessels"]),
        "background_boxes": counts["background_boxes"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--model", default="overhead")
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--source", help="score only the images of this label file, such as fishing_harbor")
    arguments = parser.parse_args()
    detector = Detector(arguments.model)
    records = [item for item in iterate_records([arguments.split]) if arguments.source in (None, item[1])]
    counts_by_site: dict[str, Counter[str]] = defaultdict(Counter)
    for split, source, record in track_progress(records, "Images", len(records)):
        directory = arguments.data_directory / get_directory_name(source, record) / "images" / split
        sample = create_sample(record, directory / f"{source}-{get_image_name(record)}.jpg")
        counts = count_outcomes(detector(sample.image), sample)
        counts_by_site["all"].update(counts)
        counts_by_site[record["site"]].update(counts)
    print(json.dumps({site: summarize_counts(counts) for site, counts in counts_by_site.items()}, indent=1))


if __name__ == "__main__":
    with exit_on_input_error():
        main()
