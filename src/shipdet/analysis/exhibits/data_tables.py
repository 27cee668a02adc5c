"""Tables about the images of a sweep: ship counts and train-test leakage."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shipdet.analysis.exhibits.table import Column, Record, Table, format_number
from shipdet.analysis.runs.published_results import load_published_results
from shipdet.analysis.statistics.leakage import compute_leakage_fraction
from shipdet.analysis.sweep import Sweep
from shipdet.annotations.samples import SPLITS, Sample, normalize_class_name
from shipdet.errors import InputError
from shipdet.utils.files import compute_json_digest

ShipCounts = dict[str, list[int]]  # by class name, the count in each split

SPLIT_HEADINGS = {"train": "Training", "val": "Validation", "test": "Test", "total": "Total"}
NEAR_DUPLICATES_NOTE = "Near-duplicates are copies of one image, or frames that show the same scene or ship."
LEAKAGE_TITLE = "Test images with a near-duplicate in training"
COPIES_ONLY = "copies only"


def _format_leakage(record: Record) -> str:
    text = format_number(record["share"], ".1%", record.get("share_std"))
    return f"at least {text}" if record.get("counted") == COPIES_ONLY else text


LEAKAGE_COLUMNS = (
    Column("variant", "Variant"),
    Column("split", "Split"),
    Column("test_images", "Test images", ","),
    Column("share", "With a near-duplicate", _format_leakage),
)


def count_ships(samples_by_split: Mapping[str, Sequence[Sample]], class_names: Sequence[str]) -> ShipCounts:
    """Return the number of ships of each class in each split."""
    split_classes = [np.concatenate([sample.classes for sample in samples_by_split[split]]) for split in SPLITS]
    return {
        name: [int((classes == index).sum()) for classes in split_classes] for index, name in enumerate(class_names)
    }


def _name_split_counts(counts: Sequence[int], prefix: str = "") -> dict[str, int]:
    return {prefix + key: count for key, count in zip(SPLIT_HEADINGS, [*counts, sum(counts)], strict=True)}


def _sum_class_counts(class_counts: ShipCounts) -> list[int]:
    return np.sum(list(class_counts.values()), axis=0).tolist()


def build_count_table(
    counts_by_method: Mapping[str, tuple[ShipCounts, list[int]]], notes: list[str], with_paper: bool = False
) -> Table:
    """Build the equivalent of YOLO-LFVM's Table 1.

    Args:
        counts_by_method: For each split method, the result of `count_ships` and the number of images in each split.
        notes: The notes below the table.
        with_paper: Whether to add the published counts even if no class name matches the paper's.
    """
    paper = load_published_results()["YOLO-LFVM"]
    published = paper["counts"]["rows"]
    class_keys = {normalize_class_name(name) for class_counts, _ in counts_by_method.values() for name in class_counts}
    with_paper = with_paper or bool(class_keys & published.keys())
    records = []
    for method, (class_counts, image_counts) in counts_by_method.items():
        rows = [(name, counts, published.get(normalize_class_name(name))) for name, counts in class_counts.items()]
        if class_counts:
            rows.append(("all ships", _sum_class_counts(class_counts), _sum_class_counts(published)))
        rows.append(("images", image_counts, paper["counts"]["images"]))
        for name, counts, published_counts in rows:
            record: dict[str, Any] = {"split": method, "class": name, **_name_split_counts(counts)}
            if published_counts and with_paper:
                record |= _name_split_counts(published_counts, "paper_")
            records.append(record)
    columns = [Column("split", "Split")] if len(counts_by_method) > 1 else []
    columns.append(Column("class", "Class"))
    for key, heading in SPLIT_HEADINGS.items():
        columns += [Column(key, heading, ","), Column(f"paper_{key}", "Paper", ",")]
    if with_paper:
        notes = [*notes, f"Paper: YOLO-LFVM, Table 1, on {paper['data']}."]
    return Table("counts", "Ships and images in each split", records, columns, notes)


def tabulate_split_counts(sweep: Sweep) -> Table:
    """Tabulate the ship and image counts of each variant's first run. Variants with identical splits share rows."""
    counts_by_method: dict[str, tuple[ShipCounts, list[int]]] = {}
    visited_digests = set()
    for name, (run, *_) in sweep.trained_variants.items():
        if (split_digest := compute_json_digest(run.splits)) in visited_digests:
            continue
        visited_digests.add(split_digest)
        try:
            class_counts = count_ships(sweep.prediction_cache.load_samples(run), run.job["class_names"])
        except InputError:
            class_counts = {}
        method = run.job["split"]
        image_counts = [len(run.splits[split]) for split in SPLITS]
        counts_by_method[f"{method}, for {name}" if method in counts_by_method else method] = class_counts, image_counts
    notes = [f"For data.split_seed={sweep.config['data.split_seed']}."]
    if not all(class_counts for class_counts, _ in counts_by_method.values()):
        notes.append("Ships are not counted, because the data is unavailable.")
    return build_count_table(counts_by_method, notes, sweep.published_table.paper == "YOLO-LFVM")


def tabulate_leakage(sweep: Sweep) -> Table:
    """Tabulate the fraction of each variant's test images with a near-duplicate in the training split."""
    records = []
    for name, runs in sweep.trained_variants.items():
        try:
            fractions = [sweep.prediction_cache.get_leakage_fraction(run) for run in runs]
            counted = "near-duplicates"
        except InputError:
            fractions = [compute_leakage_fraction(run.splits) for run in runs]
            counted = COPIES_ONLY
        records.append(
            {
                "variant": name,
                "split": runs[0].job["split"],
                "test_images": round(np.mean([len(run.splits["test"]) for run in runs])),
                "share": float(np.mean(fractions)),
                "share_std": float(np.std(fractions, ddof=1)) if len(fractions) > 1 else None,
                "counted": counted,
            }
        )
    notes = [NEAR_DUPLICATES_NOTE, "A model can memorize such test images, which inflates its scores."]
    if any(record["counted"] == COPIES_ONLY for record in records):
        notes.append("Without the data, only exact and augmented copies are found.")
    return Table("leakage", LEAKAGE_TITLE, records, LEAKAGE_COLUMNS, notes)
