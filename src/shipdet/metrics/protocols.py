"""Named scoring protocols: how overlap is measured, how detections are matched and how AP is integrated."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.geometry.iou import compute_iou_matrix

EPSILON = 1e-7


def compute_probiou_matrix(first: Array, second: Array) -> Array:
    """Return the ProbIoU (n, m) of `first` (n, 5) and `second` (m, 5): 1 minus the Hellinger distance.

    Each box is the Gaussian with the mean and covariance of its area (Llerena et al., https://arxiv.org/abs/2106.06072).
    """
    first_covariances = _compute_covariances(first)[:, None]
    second_covariances = _compute_covariances(second)[None]
    xx, yy, xy = np.moveaxis(first_covariances + second_covariances, -1, 0) / 2
    dx, dy = np.moveaxis(first[:, None, :2] - second[None, :, :2], -1, 0)
    determinant = np.maximum(xx * yy - xy**2, EPSILON)
    squared_mahalanobis = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinant
    determinant_geometric_mean = np.outer(first[:, 2] * first[:, 3], second[:, 2] * second[:, 3]) / 144
    bhattacharyya = squared_mahalanobis / 8 + np.log(determinant / np.maximum(determinant_geometric_mean, EPSILON)) / 2
    return 1 - np.sqrt(1 - np.exp(-np.maximum(bhattacharyya, 0)))


def _compute_covariances(boxes: Array) -> Array:
    """Return the xx, yy and xy entries (n, 3) of the covariance of a uniform distribution over each box."""
    along, across = boxes[:, 2:4].T ** 2 / 12
    cos = np.cos(boxes[:, 4])
    sin = np.sin(boxes[:, 4])
    return np.column_stack(
        [along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin]
    )


@dataclass(frozen=True, kw_only=True)
class ScoringProtocol:
    """The rules that turn detections and labels into an AP.

    Attributes:
        name: The value of `--protocol`.
        description: Names the protocol in a table's caption.
        recall_level_count: AP is the mean precision at this many evenly spaced recalls. None: the exact area.
        uses_voc_matching: If true, a detection can match only the label that it overlaps most, by more than the
            threshold, and ignored regions compete as difficult objects. If false, it matches the best label that is
            still unmatched, and ignored regions are crowds.
        compute_oriented_overlap: The pairwise overlap of oriented boxes. Axis-aligned boxes always use IoU.
    """

    name: str
    description: str
    recall_level_count: int | None
    uses_voc_matching: bool = False
    compute_oriented_overlap: Callable[[Array, Array], Array] = compute_iou_matrix


COCO = ScoringProtocol(name="coco", description="COCO (101-point AP, exact IoU)", recall_level_count=101)
VOC07 = ScoringProtocol(
    name="voc07", description="VOC07 (11-point AP, exact IoU)", recall_level_count=11, uses_voc_matching=True
)
VOC12 = replace(VOC07, name="voc12", description="VOC12 (all-point AP, exact IoU)", recall_level_count=None)
DOTA = replace(VOC07, name="dota", description="DOTA task 1 (11-point AP, exact IoU)")
PROBIOU = replace(
    COCO,
    name="probiou",
    description="Ultralytics (101-point AP, ProbIoU for oriented boxes)",
    compute_oriented_overlap=compute_probiou_matrix,
)
PROTOCOLS = {protocol.name: protocol for protocol in (COCO, VOC07, VOC12, DOTA, PROBIOU)}


def get_protocol(name: str) -> ScoringProtocol:
    """Return the protocol called `name`, in any letter case."""
    if name.lower() not in PROTOCOLS:
        raise InputError(f"The protocol '{name}' is not one of {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name.lower()]
