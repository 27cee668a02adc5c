"""The sample and dataset types that every label format is parsed into."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from shipdet.geometry.boxes import Array, Size

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Sample:
    """One labeled image."""

    name: str  # path relative to the dataset root, with forward slashes
    image: Path
    size: Size  # after EXIF rotation
    boxes: Array  # (n, 5), in image pixels
    classes: Array  # (n,), indices into the collection's class names
    # (m, 5): regions that are neither objects nor background, such as `difficult` objects, crowds and unreviewed areas
    ignored_boxes: Array = field(default_factory=lambda: np.zeros((0, 5)))
    is_exhaustive: bool = True  # False if the image may contain vessels outside `boxes` and `ignored_boxes`
    has_angles: bool = True  # False if `boxes` are the axis-aligned extents of vessels whose angles are unknown
    source: str = ""  # name of the source dataset, in a collection that combines several
    # `boxes` and `classes` with the difficult objects included, in file order, as version 1 runs use them.
    # None if the image has no difficult object.
    version_1_labels: tuple[Array, Array] | None = None
    # (m,): the class whose detections each of `ignored_boxes` excludes from scores, or -1 for all. None means all -1.
    ignored_classes: Array | None = None
    is_prelabeled: bool = False  # True if the labels are a model's predictions that no editor has saved


@dataclass(frozen=True)
class SampleCollection:
    """A labeled dataset."""

    samples: list[Sample]
    class_names: list[str]
    predefined_splits: dict[str, list[Sample]] = field(default_factory=dict)  # predefined splits; may overlap
    # The images and objects that version 1 runs list: unlabeled images are background, and the parts of a grouped
    # object are separate objects. None if that equals this collection.
    version_1_collection: "SampleCollection | None" = None

    def replace_samples(self, replacements: Mapping[Sample, Sample]) -> "SampleCollection":
        """Return a collection of the values of `replacements`, in their keys' splits. Other samples are dropped."""
        splits = {
            name: [replacements[sample] for sample in samples if sample in replacements]
            for name, samples in self.predefined_splits.items()
        }
        nonempty_splits = {name: samples for name, samples in splits.items() if samples}
        return SampleCollection(list(replacements.values()), self.class_names, nonempty_splits)


def cache_per_sample[Result](function: Callable[[Sample], Result]) -> Callable[[Sample], Result]:
    """Memoize `function` for as long as its argument is alive."""
    results: WeakKeyDictionary[Sample, Result] = WeakKeyDictionary()

    @wraps(function)
    def get_result(sample: Sample) -> Result:
        if sample not in results:
            results[sample] = function(sample)
        return results[sample]

    return get_result


def sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` evenly spaced `items`, which avoids the selection bias of a manual choice."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def contains_oriented_boxes(samples: Iterable[Sample]) -> bool:
    """Return whether any box in `samples` has a nonzero angle."""
    return any(sample.boxes[:, 4].any() for sample in samples)


def normalize_class_name(name: str) -> str:
    """Normalize a class name for comparison, so that `Fishing_Boat` equals `fishing boat`, also in full width."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
