"""Optimal assignment of detections to tracks."""

from scipy.optimize import linear_sum_assignment

from shipdet.geometry.boxes import Array


def solve_assignment(affinities: Array) -> tuple[Array, Array]:
    """Return the rows and columns that maximize the sum of `affinities` (n, m). Pairs with affinity 0 are omitted."""
    rows, columns = linear_sum_assignment(affinities, maximize=True)
    is_match = affinities[rows, columns] > 0
    return rows[is_match], columns[is_match]
