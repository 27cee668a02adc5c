"""`shipdet score`: the metrics of any tool's prediction files on a labeled data set."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shipdet.annotations.predictions import read_prediction_source
from shipdet.annotations.samples import Sample, SampleCollection, contains_oriented_boxes
from shipdet.data.holdout import exclude_prelabels
from shipdet.errors import InputError
from shipdet.geometry.boxes import Detections
from shipdet.metrics.evaluation import evaluate_detections
from shipdet.metrics.protocols import COCO, ScoringProtocol

ALL_IMAGES = "all"


def contains_angles(detections: Iterable[Detections]) -> bool:
    """Return whether any box in `detections` has a nonzero angle."""
    return any(image_detections.boxes[:, 4].any() for image_detections in detections)


def score_prediction_sources(
    collection: SampleCollection, paths: Sequence[Path], split: str | None = None, protocol: ScoringProtocol = COCO
) -> list[dict[str, Any]]:
    """Score each of `paths` on the same images. An image without predictions has no detections.

    Boxes are compared as oriented if both the labels and a source have angles, and otherwise by their extents.

    Args:
        collection: The labeled data set.
        paths: Prediction sources, in the formats of `read_prediction_source`.
        split: A predefined split or ALL_IMAGES. By default, `_infer_split` selects it. Unedited pre-labels are scored
            only with an explicit ALL_IMAGES.
        protocol: The scoring rules.

    Returns:
        For each source, what was scored, followed by the metrics of `evaluate_detections`.
    """
    splits = {name: samples for name, samples in collection.predefined_splits.items() if samples}
    splits[ALL_IMAGES] = collection.samples
    if split is not None and split not in splits:
        raise InputError(f"--split is '{split}', but the data set has only: {', '.join(splits)}.")
    preferred_samples = splits[split or _infer_split(splits, set())]
    sources = []
    for path in paths:
        detections = read_prediction_source(path, collection.samples, collection.class_names, preferred_samples)
        sources.append(dict(zip(collection.samples, detections, strict=True)))
    predicted_samples = {sample for source in sources for sample in source if len(source[sample].boxes)}
    includes_prelabels = split == ALL_IMAGES
    split = split or _infer_split(splits, predicted_samples)
    samples = splits[split] if includes_prelabels else exclude_prelabels(splits[split])
    if not any(len(sample.boxes) for sample in samples):
        raise InputError(f"No image of the split '{split}' has a label, so AP is undefined.")
    has_oriented_labels = contains_oriented_boxes(collection.samples)
    records = []
    for path, source in zip(paths, sources, strict=True):
        detections = [source[sample] for sample in samples]
        empty_count = sum(not len(image_detections.boxes) for image_detections in detections)
        if empty_count == len(samples) and any(len(other.boxes) for other in source.values()):
            raise InputError(f"{path} has predictions, but none in the split '{split}'.", hint="Set --split.")
        oriented = has_oriented_labels and contains_angles(detections)
        record = {
            "source": str(path),
            "protocol": protocol.name,
            "split": split,
            "box_type": "oriented" if oriented else "axis-aligned",
            "images": len(samples),
            "images_without_detections": empty_count,
        }
        records.append(record | evaluate_detections(detections, samples, collection.class_names, oriented, protocol))
    return records


def _infer_split(splits: Mapping[str, list[Sample]], predicted_samples: set[Sample]) -> str:
    """Return the predefined split that contains all `predicted_samples`, or else the held-out one, or ALL_IMAGES."""
    containing = [
        name for name in ("test", "val", "train") if name in splits and predicted_samples <= set(splits[name])
    ]
    held_out = [name for name in ("test", "val") if name in splits]
    return [*containing, *held_out, ALL_IMAGES][0]
