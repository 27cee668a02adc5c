"""Strategies that pair the vessels of a survey with those of a reference list."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from shipdet.geometry.boxes import Array
from shipdet.geometry.geodesy import Origin
from shipdet.io.csv_tables import normalize_column_name
from shipdet.register.vessel_lists import ListedVessel

MIN_MATCH_RADIUS_M = 5.0
MATCH_RADIUS_LENGTH_RATIO = 0.3
MAX_CANDIDATE_COUNT = 16  # per surveyed vessel; a list may give all of its vessels the port's coordinates
CANDIDATES_PER_BATCH = 400
AMBIGUITY_MARGIN_M = 2.0  # about the horizontal error of a drone's GPS


class Match(NamedTuple):
    """A pair of vessels.

    Attributes:
        is_ambiguous: Whether either vessel could as well be paired with another.
        is_alternative: Whether this is such another pairing, of a vessel that is otherwise unmatched.
    """

    surveyed_index: int
    reference_index: int
    is_ambiguous: bool = False
    is_alternative: bool = False


def normalize_id(text: str) -> str:
    """Return the key of a row id, which is the same for `ID7`, `007` and `7.0`."""
    numeric_match = re.fullmatch(r"(?:id[ _-]?)?0*(\d{1,20})(?:[.,]0+)?", text.casefold())
    return numeric_match[1] if numeric_match else text.casefold()


@lru_cache(maxsize=2**16)
def normalize_hull_number(text: str) -> str:
    """Return the key of a hull number, which ignores letter case, character width, spaces and punctuation."""
    return "".join(filter(str.isalnum, normalize_column_name(text)))


def match_by_id(surveyed_ids: Sequence[str], reference_ids: Sequence[str]) -> list[Match]:
    """Pair equal, nonempty identifiers. One that is repeated in either list gives ambiguous matches."""
    counts = Counter(surveyed_ids) | Counter(reference_ids)
    surveyed_indices = {key: index for index, key in enumerate(surveyed_ids) if key}
    reference_indices = {key: index for index, key in enumerate(reference_ids) if key}
    matches = [
        Match(index, reference_indices[key], is_ambiguous=counts[key] > 1)
        for index, key in enumerate(surveyed_ids)
        if key in reference_indices
    ]
    return matches + [
        Match(surveyed_indices[key], index, is_ambiguous=True, is_alternative=True)
        for index, key in enumerate(reference_ids)
        if key in surveyed_indices and index != reference_indices[key]
    ]


def match_by_position(surveyed: Sequence[ListedVessel], references: Sequence[ListedVessel]) -> list[Match]:
    """Pair nearby vessels one to one, minimizing the total of their distances and length differences.

    Vessels without a position, and vessels whose hull numbers differ, are not paired. A match is ambiguous if either
    vessel has another candidate that is nearer, or whose cost is less than `AMBIGUITY_MARGIN_M` higher.
    """
    lengths_m = np.array([vessel.length_m for vessel in surveyed], float)
    reference_lengths_m = np.array([vessel.length_m for vessel in references], float)
    radii_m = np.fmax(MIN_MATCH_RADIUS_M, MATCH_RADIUS_LENGTH_RATIO * lengths_m)
    rows, columns, distances_m = _find_candidates(surveyed, references, radii_m)
    length_differences_m = np.nan_to_num(np.abs(lengths_m[rows] - reference_lengths_m[columns]))
    costs = distances_m + np.minimum(length_differences_m, radii_m[rows])
    return assign_candidates(rows, columns, costs, 2 * radii_m + 1e-6, AMBIGUITY_MARGIN_M, distances_m)


def assign_candidates(
    rows: Array, columns: Array, costs: Array, unmatched_costs: Array, margin: float, distances_m: Array | None = None
) -> list[Match]:
    """Select the one-to-one pairs of minimum total cost, and mark those that have an alternative as ambiguous.

    Args:
        rows, columns, costs: The surveyed index, reference index and nonnegative cost (k,) of each candidate pair.
        unmatched_costs: The cost (n,) of leaving each surveyed vessel without a match.
        margin: An unassigned candidate is an alternative if its cost is less than this much higher.
        distances_m: If given (k,), an unassigned candidate that is nearer is an alternative too.
    """
    if not len(rows):
        return []
    row_count = len(unmatched_costs)
    column_count = columns.max() + 1
    is_assigned = select_candidates(rows, columns, costs, unmatched_costs)

    def compute_best_alternative(values: Array) -> Array:
        """Return, for each candidate, the minimum of `values` over unassigned candidates with either of its vessels."""
        row_minima = np.full(row_count, np.inf)
        column_minima = np.full(column_count, np.inf)
        np.minimum.at(row_minima, rows[~is_assigned], values[~is_assigned])
        np.minimum.at(column_minima, columns[~is_assigned], values[~is_assigned])
        return np.minimum(row_minima[rows], column_minima[columns])

    is_ambiguous = compute_best_alternative(costs) < costs + margin
    if distances_m is not None:
        is_ambiguous |= compute_best_alternative(distances_m) <= distances_m
    is_doubtful = is_assigned & is_ambiguous
    is_alternative = np.isin(rows, rows[is_doubtful]) & ~np.isin(columns, columns[is_assigned])
    is_alternative |= np.isin(columns, columns[is_doubtful]) & ~np.isin(rows, rows[is_assigned])
    fields = (rows, columns, is_ambiguous | is_alternative, is_alternative)
    return list(map(Match, *(values[is_assigned | is_alternative].tolist() for values in fields)))


def select_candidates(rows: Array, columns: Array, costs: Array, unmatched_costs: Array) -> Array:
    """Return whether each candidate (k,) is in the optimal assignment. The arguments are `assign_candidates`'s."""
    if not len(rows):
        return np.zeros(0, bool)
    row_count = len(unmatched_costs)
    # The solver's time is quadratic in the row count, so independent groups of vessels are solved in batches.
    graph = coo_array((np.ones(len(rows)), (rows, row_count + columns)), shape=(row_count + columns.max() + 1,) * 2)
    components = connected_components(graph, directed=False)[1][rows]
    batches = (np.cumsum(np.bincount(components)) // CANDIDATES_PER_BATCH)[components]
    order = np.argsort(batches)
    is_assigned = np.zeros(len(rows), bool)
    for indices in np.split(order, np.flatnonzero(np.diff(batches[order])) + 1):
        is_assigned[indices] = _solve_assignment(rows[indices], columns[indices], costs[indices], unmatched_costs)
    return is_assigned


def _solve_assignment(rows: Array, columns: Array, costs: Array, unmatched_costs: Array) -> Array:
    original_rows, rows = np.unique(rows, return_inverse=True)
    original_columns, columns = np.unique(columns, return_inverse=True)
    # Each surveyed vessel has an additional column that stands for no match.
    # A sparse matrix has no edges of weight 0, so 1 is added to every weight.
    all_rows = np.arange(len(original_rows))
    weights = 1 + np.concatenate([costs, unmatched_costs[original_rows]])
    edges = (np.concatenate([rows, all_rows]), np.concatenate([columns, len(original_columns) + all_rows]))
    _, assigned_columns = min_weight_full_bipartite_matching(coo_array((weights, edges)).tocsr())
    return assigned_columns[rows] == columns


def find_neighbors(points: Array, centers: Array, radii: Array) -> tuple[Array, Array]:
    """Return the index pairs (k,) of `points` (n, 2) within `radii` (m,) of `centers` (m, 2). NaN matches nothing."""
    point_indices = np.flatnonzero(np.isfinite(points).all(axis=1))
    center_indices = np.flatnonzero(np.isfinite(centers).all(axis=1))
    groups = KDTree(points[point_indices]).query_ball_point(centers[center_indices], radii[center_indices])
    neighbors = np.fromiter(chain.from_iterable(groups), int)
    return point_indices[neighbors], np.repeat(center_indices, np.fromiter(map(len, groups), int))


def project_on_axes(offsets: Array, angles_rad: Array) -> tuple[Array, Array]:
    """Return the components (k,) of `offsets` (k, 2) along and across hulls whose axes have `angles_rad` (k,)."""
    cos = np.cos(angles_rad)
    sin = np.sin(angles_rad)
    return offsets[:, 0] * cos + offsets[:, 1] * sin, offsets[:, 1] * cos - offsets[:, 0] * sin


def compute_mismatch_costs(differences: Array, stds: Array | float, max_cost: float) -> Array:
    """Return the negative log-likelihood ratios of normal `differences`, up to `max_cost`. NaN costs nothing."""
    return np.minimum(np.nan_to_num(0.5 * (differences / stds) ** 2), max_cost)


def _find_candidates(
    surveyed: Sequence[ListedVessel], references: Sequence[ListedVessel], radii_m: Array
) -> tuple[Array, Array, Array]:
    """Return the surveyed index, reference index and distance (k,) of each admissible pair within `radii_m` (n,)."""
    surveyed_indices, reference_indices = (
        np.flatnonzero([vessel.position is not None for vessel in vessels]) for vessels in (surveyed, references)
    )
    if not len(surveyed_indices) or not len(reference_indices):
        return np.zeros(0, int), np.zeros(0, int), np.zeros(0)
    coordinates, reference_coordinates = (
        np.array([vessel.position for vessel in vessels if vessel.position]) for vessels in (surveyed, references)
    )
    origin = Origin(*coordinates[0])
    tree = KDTree(origin.to_local(*reference_coordinates.T))
    distances_m, neighbors = tree.query(origin.to_local(*coordinates.T), MAX_CANDIDATE_COUNT)
    is_near = distances_m <= radii_m[surveyed_indices, None]
    rows = surveyed_indices[is_near.nonzero()[0]]
    columns = reference_indices[neighbors[is_near]]
    keys, reference_keys = (
        np.array([normalize_hull_number(vessel.hull_number) for vessel in vessels], object)
        for vessels in (surveyed, references)
    )
    is_admissible = (keys[rows] == reference_keys[columns]) | (keys[rows] == "") | (reference_keys[columns] == "")
    return rows[is_admissible], columns[is_admissible], distances_m[is_near][is_admissible]
