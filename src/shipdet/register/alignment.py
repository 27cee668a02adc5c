"""Registration of an earlier survey to a later one. Their GPS errors differ by more than the width of a berth."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from shipdet.geometry.boxes import Array, wrap_angle
from shipdet.register.matching import compute_mismatch_costs, find_neighbors

MAX_SHIFT_M = 15.0
BIN_SIZE_M = 0.25
VOTE_STD_M = 0.8
SHIFT_STD_M = 10.0  # of the prior, which decides between the equally good shifts of a row of identical boats
INLIER_RADIUS_M = 1.5
MIN_INLIER_COUNT = 3
MIN_INLIER_FRACTION = 0.25  # of the vessels that have a similar one within `MAX_SHIFT_M`
NEIGHBOR_COUNT = 9
ITERATION_COUNT = 10
MAX_SHAPE_COST = 4.0


class ShiftField(NamedTuple):
    """The displacements `shifts` (k, 2) of the vessels at `anchors` (k, 2) that both surveys list."""

    anchors: Array
    shifts: Array

    def transform_points(self, points: Array) -> Array:
        """Displace each of `points` (n, 2) by the median shift of the nearest anchors."""
        if not len(self.anchors):
            return points
        ranks = np.arange(min(NEIGHBOR_COUNT, len(self.anchors))) + 1
        _, neighbors = KDTree(self.anchors).query(np.nan_to_num(points), ranks)
        return points + np.median(self.shifts[neighbors], axis=1)


def estimate_shift_field(earlier_boxes: Array, boxes: Array) -> ShiftField:
    """Return the displacement of `earlier_boxes` (m, 5) to `boxes` (n, 5). It is empty if too few vessels agree.

    Pairs of similar hulls vote for one shift. The pairs that agree with it then refine it locally, which follows GPS
    drift and small errors of heading and scale.
    """
    rows, columns = find_neighbors(boxes[:, :2], earlier_boxes[:, :2], np.full(len(earlier_boxes), MAX_SHIFT_M))
    has_sizes = (boxes[rows, 2] > 0) & (earlier_boxes[columns, 2] > 0)
    later = boxes[rows[has_sizes]]
    columns = columns[has_sizes]
    earlier = earlier_boxes[columns]
    costs = compute_mismatch_costs(np.log(later[:, 2] / earlier[:, 2]), 0.08, MAX_SHAPE_COST)
    costs += compute_mismatch_costs(wrap_angle(later[:, 4] - earlier[:, 4]), np.radians(8), MAX_SHAPE_COST)
    is_similar = costs < MAX_SHAPE_COST
    points = earlier[is_similar, :2]
    shifts = later[is_similar, :2] - points

    edges = np.arange(-MAX_SHIFT_M, MAX_SHIFT_M + BIN_SIZE_M, BIN_SIZE_M)
    votes, *_ = np.histogram2d(shifts[:, 0], shifts[:, 1], [edges, edges], weights=np.exp(-costs[is_similar]))
    grid = np.stack(np.meshgrid(edges[:-1], edges[:-1], indexing="ij"), axis=-1) + BIN_SIZE_M / 2
    prior = np.exp(-0.5 * np.square(grid / SHIFT_STD_M).sum(axis=-1))
    scores = gaussian_filter(votes, VOTE_STD_M / BIN_SIZE_M, mode="constant") * prior
    predicted_shifts = grid.reshape(-1, 2)[scores.argmax()]
    for _ in range(ITERATION_COUNT):
        is_inlier = np.linalg.norm(shifts - predicted_shifts, axis=1) < INLIER_RADIUS_M
        field = ShiftField(points[is_inlier], shifts[is_inlier])
        predicted_shifts = field.transform_points(points) - points
    if len(field.anchors) < max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(set(columns[is_similar]))):
        return ShiftField(np.zeros((0, 2)), np.zeros((0, 2)))
    return field
