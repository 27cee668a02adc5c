"""Label counts and box size statistics of a dataset."""

from collections import Counter

import numpy as np

from shipdet.annotations.reader import AnnotatedDataset
from shipdet.annotations.samples import SPLITS, SampleCollection
from shipdet.geometry.boxes import Array


def format_dataset_summary(dataset: AnnotatedDataset) -> str:
    """Return the label format and the image, box and split counts of the dataset as one line."""
    samples, splits = dataset.collection.samples, dataset.collection.predefined_splits
    labels = [label for sample_labels in dataset.labels.values() for label in sample_labels if not label.is_ignored]
    ignored_counts = [len(sample.ignored_boxes) for sample in samples if len(sample.ignored_boxes)]
    ignored_summary = f"Ignored regions: {sum(ignored_counts)}, in {len(ignored_counts)} of the images. "
    split_summary = ", ".join(f"{name} {len(splits[name])}" for name in SPLITS if name in splits) or "none"
    return (
        f"Format: {dataset.label_format}. Images: {len(samples)}, "
        f"{sum(not len(sample.boxes) and not len(sample.ignored_boxes) for sample in samples)} without ships. "
        f"Boxes: {len(labels)}, {sum(label.quad is not None for label in labels)} oriented. "
        f"{ignored_summary if ignored_counts else ''}Own splits: {split_summary}."
    )


def get_box_sides_by_class(collection: SampleCollection) -> list[Array]:
    """Return, for each class, the long and short sides (n, 2) of its boxes in pixels."""
    sides_by_class: list[list[list[float]]] = [[] for _ in collection.class_names]
    for sample in collection.samples:
        for class_index, box_sides in zip(sample.classes.tolist(), sample.boxes[:, 2:4].tolist(), strict=True):
            sides_by_class[class_index].append(sorted(box_sides, reverse=True))
    return [np.array(box_sides).reshape(-1, 2) for box_sides in sides_by_class]


def compute_class_statistics(collection: SampleCollection) -> list[dict[str, object]]:
    """Return one table row per class: image count, box counts in total and per split, and box size statistics."""
    image_counts = Counter(class_index for sample in collection.samples for class_index in set(sample.classes.tolist()))
    box_counts_by_split = {
        name: Counter(
            class_index for sample in collection.predefined_splits[name] for class_index in sample.classes.tolist()
        )
        for name in SPLITS
        if name in collection.predefined_splits
    }
    return [
        {"class": name, "images": image_counts[class_index], "boxes": len(sides)}
        | {split: counts[class_index] for split, counts in box_counts_by_split.items()}
        | {
            "length px (least, median, most)": _format_min_median_max(sides[:, 0]),
            "width px": _format_min_median_max(sides[:, 1]),
        }
        for class_index, (name, sides) in enumerate(
            zip(collection.class_names, get_box_sides_by_class(collection), strict=True)
        )
    ]


def _format_min_median_max(values: Array) -> str:
    return ", ".join(f"{quantile:.0f}" for quantile in np.quantile(values, [0, 0.5, 1])) if len(values) else ""
