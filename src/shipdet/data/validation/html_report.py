"""The self-contained HTML report of `shipdet check`."""

from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from shipdet.annotations.reader import AnnotatedDataset
from shipdet.annotations.samples import Sample, sample_evenly
from shipdet.data.validation import statistics
from shipdet.data.validation.validator import ValidationResult
from shipdet.geometry.boxes import to_corners
from shipdet.io.images import encode_jpeg, read_image
from shipdet.visualization import html
from shipdet.visualization.boxes import CLASS_PALETTE, MAX_CAPTIONS, resize_for_display

THUMBNAIL_SIZE_PX = 560  # long side
SAMPLE_COUNT, EXAMPLE_COUNT = 24, 6  # images displayed in the sample grid, and in each section of warnings
MAX_LISTED_CASES = 1000  # per diagnostic category
LENGTH_BIN_EDGES_PX = 2 ** np.arange(2, 12.1, 0.5)  # the outer bins also count out-of-range lengths


def write_validation_report(path: Path, dataset: AnnotatedDataset, result: ValidationResult) -> None:
    """Write the validation report of `dataset` to `path`."""
    collection = dataset.collection
    lengths = (
        sides[:, 0].clip(LENGTH_BIN_EDGES_PX[0], LENGTH_BIN_EDGES_PX[-1])
        for sides in statistics.get_box_sides_by_class(collection)
    )
    decodable_samples = set(result.decodable_samples)
    html.write_html_page(
        path,
        Path(__file__).with_suffix(".html.j2"),
        root=dataset.root,
        headline=statistics.format_dataset_summary(dataset),
        diagnostics=dataset.diagnostics,
        max_listed=MAX_LISTED_CASES,
        class_names=collection.class_names,
        colors=CLASS_PALETTE,
        rows=statistics.compute_class_statistics(collection),
        bars=[np.histogram(class_lengths, LENGTH_BIN_EDGES_PX)[0].tolist() for class_lengths in lengths],
        steps=LENGTH_BIN_EDGES_PX.round().astype(int).tolist(),
        samples=_select_samples(result.decodable_samples),
        suspect=[case for case in result.suspect.items() if case[0] in decodable_samples][:EXAMPLE_COUNT],
        near_duplicates=list(islice(result.near_duplicates.items(), EXAMPLE_COUNT)),
        create_thumbnail=cache(_create_thumbnail),
    )


def _select_samples(samples: list[Sample]) -> list[Sample]:
    """Return one sample per class, then evenly spaced samples, up to `SAMPLE_COUNT` in total."""
    sample_by_class = {class_index: sample for sample in reversed(samples) for class_index in sample.classes.tolist()}
    selected = dict.fromkeys(sample_by_class[class_index] for class_index in sorted(sample_by_class)[:SAMPLE_COUNT])
    return list(selected | dict.fromkeys(sample_evenly(samples, SAMPLE_COUNT - len(selected))))


def _create_thumbnail(sample: Sample) -> dict[str, Any]:
    """Return a thumbnail's template data. The browser draws boxes and names, since its fonts cover any language."""
    scale = THUMBNAIL_SIZE_PX / max(sample.size)
    image = resize_for_display(read_image(sample.image), THUMBNAIL_SIZE_PX)
    return {
        "size": image.shape[1::-1],
        "jpeg": encode_jpeg(image),
        "boxes": list(zip(sample.classes.tolist(), (to_corners(sample.boxes) * scale).round(1).tolist(), strict=True)),
        "ignored_regions": (to_corners(sample.ignored_boxes) * scale).round(1).tolist(),
        "captioned": len(sample.boxes) <= MAX_CAPTIONS,
    }
