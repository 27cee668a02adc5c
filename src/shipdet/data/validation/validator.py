"""Label, image and duplicate checks in addition to those of the dataset reader."""

import logging
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.reader import AnnotatedDataset
from shipdet.annotations.samples import SPLITS, Sample, SampleCollection
from shipdet.data import duplicates
from shipdet.data.splits import compute_image_digests
from shipdet.data.validation.label_checks import (
    find_degenerate_boxes,
    find_duplicate_boxes,
    find_out_of_bounds_boxes,
    find_similar_names,
)
from shipdet.errors import wrap_read_errors
from shipdet.io import images
from shipdet.utils.disk_cache import load_or_compute
from shipdet.utils.files import compute_file_digest
from shipdet.utils.logging import track_progress

logger = logging.getLogger(__name__)

BOX_CHECKS = {
    "Duplicate boxes, kept": find_duplicate_boxes,
    "Nearly empty boxes, a pixel across or less, kept": find_degenerate_boxes,
    "Boxes outside their image, kept": find_out_of_bounds_boxes,
}


@dataclass(frozen=True)
class ValidationResult:
    """The samples that the HTML report can display."""

    decodable_samples: list[Sample]  # samples whose images can be decoded
    suspect: dict[Sample, str]  # the warning category of each sample with a suspect box
    near_duplicates: dict[Sample, Sample]  # maps a held-out sample to a near-duplicate in another split


def validate_dataset(dataset: AnnotatedDataset) -> ValidationResult:
    """Run all checks and add the results to `dataset.diagnostics`. No sample is modified or removed."""
    suspect_samples = _check_labels(dataset.collection, dataset.diagnostics)
    decodable_samples = _check_images(dataset.collection.samples, dataset.diagnostics)
    return ValidationResult(
        decodable_samples,
        suspect_samples,
        _check_duplicates(decodable_samples, dataset.collection.predefined_splits, dataset.diagnostics),
    )


def validate_before_training(dataset: AnnotatedDataset) -> SampleCollection:
    """Validate `dataset`, log the warnings and return its samples. Raise `InputError` if there are errors.

    The results of the image checks are cached until an image, a box or a split changes.
    """
    collection, diagnostics = dataset.collection, dataset.diagnostics

    def compute_image_warnings() -> dict[str, list[str]]:
        image_diagnostics = Diagnostics()
        decodable_samples = _check_images(collection.samples, image_diagnostics)
        image_diagnostics.raise_errors()
        _check_duplicates(decodable_samples, collection.predefined_splits, image_diagnostics)
        return image_diagnostics.warnings

    if not diagnostics.errors:
        _check_labels(collection, diagnostics)
        with diagnostics.collect_errors():
            diagnostics.warnings |= load_or_compute("checked", _compute_cache_key(collection), compute_image_warnings)
    diagnostics.log_warnings()
    diagnostics.raise_errors()
    if diagnostics.warnings:
        logger.info(
            'For the full list, with images: shipdet check "%s" --format %s', dataset.root, dataset.label_format
        )
    return collection


def _compute_cache_key(collection: SampleCollection) -> list[object]:
    def get_sample_key(sample: Sample) -> list[object]:
        with wrap_read_errors(sample.image):
            file_stat = sample.image.stat()
        return [str(sample.image), sample.name, file_stat.st_size, file_stat.st_mtime_ns, sample.boxes.tolist()]

    source_digests = [compute_file_digest(Path(path)) for path in (__file__, duplicates.__file__, images.__file__)]
    splits = {
        name: [sample.name for sample in split_samples] for name, split_samples in collection.predefined_splits.items()
    }
    return [source_digests, splits, [get_sample_key(sample) for sample in collection.samples]]


def _check_labels(collection: SampleCollection, diagnostics: Diagnostics) -> dict[Sample, str]:
    for first, second in find_similar_names(collection.class_names):
        diagnostics.add_warning("Near-identical class names, not merged", f"'{first}' and '{second}'")
    suspect_samples = {}
    for category, find_boxes in BOX_CHECKS.items():
        for sample, box_indices in find_boxes(collection.samples):
            names = " and ".join(f"'{collection.class_names[sample.classes[box_index]]}'" for box_index in box_indices)
            x, y = sample.boxes[box_indices[0], :2]
            diagnostics.add_warning(category, f"{sample.name}: {names} at ({x:.0f}, {y:.0f})")
            suspect_samples[sample] = category
    return suspect_samples


def _check_images(samples: list[Sample], diagnostics: Diagnostics) -> list[Sample]:
    """Return the samples whose images can be decoded, and record an error for each of the others.

    A file with a valid header can have corrupt data, so each image is decoded. This also caches the signatures that the
    duplicate check uses.
    """

    decodable_samples = []
    pool = ThreadPoolExecutor()
    try:
        futures = [(sample, pool.submit(duplicates.compute_sample_signatures, sample)) for sample in samples]
        for sample, future in track_progress(futures, "Checking images", len(futures)):
            with diagnostics.collect_errors():
                future.result()
                decodable_samples.append(sample)
    finally:
        pool.shutdown(cancel_futures=True)  # on Ctrl-C, do not wait for pending futures
    return decodable_samples


def _check_duplicates(
    samples: list[Sample], splits: dict[str, list[Sample]], diagnostics: Diagnostics
) -> dict[Sample, Sample]:
    digests, names_by_digest = compute_image_digests(samples), defaultdict(list)
    for sample, image_digest in digests.items():
        names_by_digest[image_digest].append(sample.name)
    for names in (names for names in names_by_digest.values() if len(names) > 1):
        diagnostics.add_warning("Images that are copies of one file", " and ".join(names))
    train, val, test = ([sample for sample in splits.get(split_name, []) if sample in digests] for split_name in SPLITS)
    test_set = set(test)
    near_duplicates: dict[Sample, Sample] = {}
    val = [sample for sample in val if sample not in test_set]  # datasets often list test images under val too
    for split_name, reference_samples, held_out in (("val", val, test), ("train", train, val + test)):
        matches = duplicates.find_cross_split_duplicates(reference_samples, held_out, digests)
        for sample, match in matches.items():
            category = f"Images of {'test' if sample in test_set else 'val'} with a near-duplicate in {split_name}"
            diagnostics.add_warning(f"{category}, which inflates their scores", f"{sample.name} and {match.name}")
        near_duplicates |= matches
    return near_duplicates
