"""Tables of where the variants fail: by size and aspect ratio, by error type, by image and by box."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from shipdet.analysis.exhibits.score_tables import VARIANT_COLUMN
from shipdet.analysis.exhibits.table import Column, Record, Table
from shipdet.analysis.runs.metrics import MAP_METRICS, METRIC_HEADINGS
from shipdet.analysis.sweep import Sweep
from shipdet.annotations.samples import Sample
from shipdet.errors import InputError
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array
from shipdet.metrics.error_analysis import (
    BOX_RANGES,
    ErrorType,
    ScoredImage,
    compute_error_costs,
    compute_range_metrics,
)
from shipdet.metrics.matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE

WORST_IMAGE_COUNT = 6
MIN_LISTED_SCORE = 0.05  # unmatched detections below this are most of all detections, and change AP little
OUTCOME_NAMES = {TRUE_POSITIVE: "true positive", FALSE_POSITIVE: "false positive", IGNORED: "ignored"}
COUNTING_NOTE = (
    f"Detections count from a score of {CONFIDENCE_THRESHOLD}, at IoU 0.5. A wrong class is missed and false."
)


def _average_runs(run_metrics: Sequence[Mapping[Any, float]]) -> dict[str, float]:
    frame = pd.DataFrame(run_metrics).rename(columns=str)
    return {**frame.mean(), **frame.std().add_suffix("_std")}


def tabulate_range_metrics(sweep: Sweep) -> Table:
    """Tabulate each variant's mAP for small, medium and large vessels, and by aspect ratio."""
    records = []
    for name, runs in sweep.require_finished().items():
        metrics_by_range = defaultdict(list)
        for run in runs:
            for range_name, metrics in compute_range_metrics(sweep.prediction_cache.score_images(run)).items():
                metrics_by_range[range_name].append(metrics)
        records += [
            {"variant": name, "range": box_range.name, **_average_runs(metrics_by_range[box_range.name])}
            for box_range in BOX_RANGES
            if box_range.name in metrics_by_range
        ]
    columns = [VARIANT_COLUMN, Column("range", "Vessels"), Column("labels", "Labels", ".0f")]
    columns += [Column(key, METRIC_HEADINGS[key], ".3f") for key in MAP_METRICS]
    note = "Small is an area below 32×32 px in the original image, and large is from 96×96 px. Means over the runs."
    return Table("size-ap", "Test scores by size and aspect ratio", records, columns, [note], sweep.context)


def tabulate_error_types(sweep: Sweep) -> Table:
    """Tabulate the mAP50 that each variant would gain without each type of error."""
    records = [
        {
            "variant": name,
            **_average_runs([compute_error_costs(sweep.prediction_cache.score_images(run)) for run in runs]),
        }
        for name, runs in sweep.require_finished().items()
    ]
    columns = [VARIANT_COLUMN, *(Column(error_type.value, error_type.capitalize(), ".3f") for error_type in ErrorType)]
    note = "The gain from correcting one type alone, as in TIDE, averaged over the runs. The gains are not additive."
    return Table("error-types", "mAP50 lost to each type of error", records, columns, [note], sweep.context)


def _count_errors(image: ScoredImage[Sample]) -> dict[str, int | str]:
    return {
        "image": image.sample.name,
        "ships": len(image.sample.boxes),
        "missed": image.missed_count,
        "false": image.false_positive_count,
    }


def tabulate_images(sweep: Sweep) -> Table:
    """Tabulate the labels, misses and false positives of every test image in every run."""
    records: list[Record] = [
        {"variant": name, "run": run_number, **_count_errors(image)}
        for name, runs in sweep.require_finished().items()
        for run_number, run in enumerate(runs, 1)
        for image in sweep.prediction_cache.score_images(run)
    ]
    columns = [Column(key, key.capitalize()) for key in records[0]]
    notes = ["A variant's runs are numbered in job order.", COUNTING_NOTE]
    return Table("images", "Errors by test image", records, columns, notes, sweep.context, is_listing=True)


def select_worst_images(images: Sequence[ScoredImage[Sample]]) -> list[ScoredImage[Sample]]:
    """Return up to WORST_IMAGE_COUNT images with the most misses plus false positives, worst first."""
    ranked = sorted(images, key=lambda image: (-image.missed_count - image.false_positive_count, -image.missed_count))
    return [image for image in ranked[:WORST_IMAGE_COUNT] if image.missed_count or image.false_positive_count]


def tabulate_worst_images(sweep: Sweep) -> Table:
    """Tabulate the test images with the most errors in each variant's first run."""
    records = [
        {"variant": name, **_count_errors(image)}
        for name, runs in sweep.require_finished().items()
        for image in select_worst_images(sweep.prediction_cache.score_images(runs[0]))
    ]
    if not records:
        raise InputError("No test image has a missed ship or a false positive.")
    columns = [Column(key, key.capitalize()) for key in records[0]]
    notes = ["In each variant's first run.", COUNTING_NOTE]
    return Table("worst", "The test images with most errors", records, columns, notes, sweep.context)


def _describe_box(box: Array) -> dict[str, float]:
    return dict(zip(("cx", "cy", "w", "h", "angle_deg"), [*box[:4].tolist(), float(np.degrees(box[4]))], strict=True))


def _iterate_box_records(image: ScoredImage[Sample], class_names: Sequence[str], min_score: float) -> Iterator[Record]:
    detections = image.detections
    label_indices, outcomes = (values[:, 0] for values in image.assignment)
    best_overlaps = image.overlaps.max(axis=1, initial=0)
    for index in np.flatnonzero((detections.scores >= min_score) | (label_indices >= 0)):
        yield {
            "class": class_names[detections.classes[index]],
            "outcome": OUTCOME_NAMES[outcomes[index]],
            "error_type": str(image.errors[0][index]),
            "score": float(detections.scores[index]),
            "iou": float(
                image.overlaps[index, label_indices[index]] if label_indices[index] >= 0 else best_overlaps[index]
            ),
            **_describe_box(detections.boxes[index]),
        }
    for index in np.setdiff1d(np.arange(len(image.sample.boxes)), label_indices):
        yield {
            "class": class_names[image.sample.classes[index]],
            "outcome": "missed",
            "error_type": "",
            **_describe_box(image.sample.boxes[index]),
        }


def tabulate_boxes(sweep: Sweep, min_score: float = MIN_LISTED_SCORE) -> Table:
    """Tabulate each variant's first run: true positives, other detections from `min_score`, and unmatched labels."""
    records = [
        {"variant": name, "image": image.sample.name, **record}
        for name, runs in sweep.require_finished().items()
        for image in sweep.prediction_cache.score_images(runs[0])
        for record in _iterate_box_records(image, sweep.class_names, min_score)
    ]
    columns = [
        Column(key, key.replace("_", " ").capitalize())
        for key in ("variant", "image", "class", "outcome", "error_type")
    ]
    columns += [Column("score", "Score", ".3f"), Column("iou", "IoU", ".3f")]
    note = (
        f"In each variant's first run, at IoU 0.5: all true positives, other detections with a score from {min_score}, "
        "and the labels that nothing matches. IoU is with the matched label, or else the highest with any label."
    )
    return Table("boxes", "Detections and missed labels", records, columns, [note], sweep.context, is_listing=True)
