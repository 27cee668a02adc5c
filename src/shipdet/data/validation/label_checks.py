"""Detection of labels that are syntactically valid but probably unintended."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from shipdet.annotations.samples import Sample, normalize_class_name
from shipdet.geometry.boxes import Array, to_xyxy
from shipdet.geometry.iou import compute_paired_iou

DUPLICATE_IOU_THRESHOLD = 0.9
MIN_BOX_SIDE_PX = 1.01
MIN_NAME_LENGTH, MAX_NAME_LENGTH = 4, 80  # characters; shorter names often differ intentionally by one

BoxMatches = Iterator[tuple[Sample, list[int]]]  # a sample and indices into its boxes


def find_similar_names(class_names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of names that are equal after deleting at most one character from each, ignoring spaces.

    Such pairs usually result from a typo, a plural or a missing space.
    """
    names_by_variant = defaultdict(list)
    for name in class_names:
        key = normalize_class_name(name).replace(" ", "")[:MAX_NAME_LENGTH]
        deletions = (key[:index] + key[index + 1 :] for index in range(len(key)) if len(key) >= MIN_NAME_LENGTH)
        for variant in dict.fromkeys([key, *deletions]):
            names_by_variant[variant].append(name)
    pairs = dict.fromkeys(pair for names in names_by_variant.values() for pair in pairwise(names))
    return [(first, second) for first, second in pairs if _mask_digits(first) != _mask_digits(second)]


def _mask_digits(name: str) -> str:
    return re.sub(r"\d+", "0", normalize_class_name(name))  # `type 1` and `type 2` are distinct classes


def find_duplicate_boxes(samples: list[Sample]) -> BoxMatches:
    """Yield each box and its nearest neighbor if their IoU exceeds `DUPLICATE_IOU_THRESHOLD`, regardless of class."""
    boxes, sample_indices, box_indices = _concatenate_boxes(samples)
    if len(boxes) < 2:
        return
    features = np.column_stack(
        [sample_indices * 1e10, to_xyxy(boxes), np.sin(2 * boxes[:, 4]) * (boxes[:, 2] - boxes[:, 3])]
    )
    # A k-d tree cannot partition identical points, so exact duplicates are paired first.
    unique_features, first_indices, inverse_indices = np.unique(
        features, axis=0, return_index=True, return_inverse=True
    )
    neighbors = first_indices[inverse_indices]
    if len(unique_features) > 1:
        neighbors[first_indices] = first_indices[KDTree(unique_features).query(unique_features, 2)[1][:, 1]]
    is_duplicate = (
        (neighbors != np.arange(len(boxes)))
        & (sample_indices == sample_indices[neighbors])
        & (compute_paired_iou(boxes, boxes[neighbors]) > DUPLICATE_IOU_THRESHOLD)
    )
    for pair in np.unique(np.sort(np.column_stack([np.flatnonzero(is_duplicate), neighbors[is_duplicate]])), axis=0):
        yield samples[sample_indices[pair[0]]], box_indices[pair].tolist()


def find_degenerate_boxes(samples: list[Sample]) -> BoxMatches:
    """Yield boxes with a side shorter than `MIN_BOX_SIDE_PX`, which usually result from an accidental click.

    VOC coordinates are inclusive, so even a single point has a nonzero area.
    """
    boxes, sample_indices, box_indices = _concatenate_boxes(samples)
    for index in np.flatnonzero(boxes[:, 2:4].min(axis=1) < MIN_BOX_SIDE_PX):
        yield samples[sample_indices[index]], [int(box_indices[index])]


def find_out_of_bounds_boxes(samples: list[Sample]) -> BoxMatches:
    """Yield boxes that are entirely outside their image. This can occur because oriented boxes are not clipped."""
    boxes, sample_indices, box_indices = _concatenate_boxes(samples)
    xyxy, image_sizes = to_xyxy(boxes), np.array([sample.size for sample in samples]).reshape(-1, 2)[sample_indices]
    for index in np.flatnonzero(((xyxy[:, 2:] <= 0) | (xyxy[:, :2] >= image_sizes)).any(axis=1)):
        yield samples[sample_indices[index]], [int(box_indices[index])]


def _concatenate_boxes(samples: list[Sample]) -> tuple[Array, Array, Array]:
    """Return all boxes (n, 5), each box's sample index (n,) and its index within that sample (n,)."""
    counts = np.array([len(sample.boxes) for sample in samples], int)
    sample_indices = np.repeat(np.arange(len(samples)), counts)
    box_indices = np.arange(len(sample_indices)) - (np.cumsum(counts) - counts)[sample_indices]
    return np.vstack([np.empty((0, 5)), *(sample.boxes for sample in samples)]), sample_indices, box_indices
