"""Comparison of a survey with tape measurements (the paper's Table 4), a license register or an earlier survey."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shipdet.errors import InputError
from shipdet.register.license_check import DEFAULT_RELATIVE_MARGIN
from shipdet.register.matching import Match, match_by_id, match_by_position, normalize_hull_number, normalize_id
from shipdet.register.records import DIMENSIONS
from shipdet.register.strategies import MatchingStrategy
from shipdet.register.units import FOOT_M
from shipdet.register.vessel_lists import ListedVessel, read_vessel_list

logger = logging.getLogger(__name__)

MAX_LOG_RATIO_DEVIATION = 0.15  # the median absolute deviation of log length ratios, if the pairs are the same vessels
SAME_REGION_DEG = 0.5


class ComparisonFlag(StrEnum):
    """The finding for one row of a comparison."""

    NONE = ""
    NEW = "new"
    MISSING = "missing"
    OVERSIZE = "oversize"
    INCONCLUSIVE = "inconclusive"
    UNMEASURED = "unmeasured"
    AMBIGUOUS = "ambiguous"
    UNIDENTIFIED = "unidentified"


class ComparisonRow(NamedTuple):
    """One vessel of either table. The field names are the output's columns, and `actual` is the reference."""

    id: str
    reference_id: str
    actual_length_m: float | None
    length_m: float | None
    actual_beam_m: float | None
    beam_m: float | None
    length_error_percent: float | None
    beam_error_percent: float | None
    flag: ComparisonFlag
    hull_number: str


class Comparison(NamedTuple):
    """The result of `compare_registers`."""

    rows: list[ComparisonRow]
    strategy: MatchingStrategy


def compare_registers(survey_path: Path, reference_path: Path, by: MatchingStrategy | None = None) -> Comparison:
    """Pair the vessels of two tables with the strategy `by`, and return a row for each vessel in either.

    Raises:
        InputError: A table is invalid, or `by` is None and the tables do not determine the strategy.
    """
    surveyed = read_vessel_list(survey_path)
    references = _restore_coordinate_order(read_vessel_list(reference_path), surveyed)
    if surveyed and not any(vessel.length_m for vessel in surveyed):
        raise InputError(f"{survey_path}: it has no lengths in meters.", hint="Survey the flight again, with a scale.")
    strategy = by or select_strategy(surveyed, references, reference_path)
    surveyed_keys = _list_keys(surveyed, strategy, survey_path)
    reference_keys = _list_keys(references, strategy, reference_path)
    if strategy == MatchingStrategy.POSITION:
        matches = match_by_position(surveyed, references)
    else:
        matches = match_by_id(surveyed_keys, reference_keys)
    pairs = [
        (surveyed[match.surveyed_index], references[match.reference_index])
        for match in matches
        if not match.is_ambiguous
    ]
    check_length_ratios(pairs, reference_path, is_identity_assumed=by is None and strategy == MatchingStrategy.ID)
    return Comparison(_build_rows(surveyed, references, surveyed_keys, reference_keys, matches), strategy)


def select_strategy(
    surveyed: Sequence[ListedVessel], references: Sequence[ListedVessel], reference_path: Path
) -> MatchingStrategy:
    """Return the strategy that the columns of both lists imply, or raise InputError if ids may be unrelated."""
    has_reference_hull_numbers = any(vessel.hull_number for vessel in references)
    if has_reference_hull_numbers and all(vessel.hull_number for vessel in surveyed):
        return MatchingStrategy.HULL_NUMBER
    unlocated = [vessel for vessel in (*references, *surveyed) if not vessel.position and not vessel.is_unmeasured]
    if not unlocated:
        return MatchingStrategy.POSITION
    if has_reference_hull_numbers and any(vessel.hull_number for vessel in surveyed):
        return MatchingStrategy.HULL_NUMBER
    id_hint = "or --by id if its ids are the survey's."
    if any(vessel.position for vessel in references):
        location = unlocated[0].location or f"Vessel {unlocated[0].id}"
        raise InputError(
            f"{location} has no latitude and longitude, though rows of {reference_path} do.",
            hint=f"Add --by place to match the rows that have coordinates, {id_hint}",
        )
    if has_reference_hull_numbers:
        raise InputError(
            f"{reference_path} identifies vessels by hull number, and the survey has none.",
            hint=f"Add a hull_number column to the survey's vessels.csv, {id_hint}",
        )
    if any(vessel.name and vessel.has_serial_id for vessel in references):
        raise InputError(
            f"{reference_path} identifies vessels by name, and its ids may be serial numbers.",
            hint=f"Give both tables a hull_number column, {id_hint}",
        )
    if any(vessel.length_low_m for vessel in references):
        raise InputError(
            f"{reference_path} is a survey without positions, and ids differ between flights.",
            hint="If they are the same, add --by id.",
        )
    return MatchingStrategy.ID


def compute_mean_errors(rows: Sequence[ComparisonRow]) -> dict[str, float]:
    """Return the mean length and beam errors in percent, omitting a dimension that no matched pair has."""
    mean_errors = {}
    for dimension in DIMENSIONS:
        errors = [error for row in rows if (error := getattr(row, f"{dimension}_error_percent")) is not None]
        if errors:
            mean_errors[dimension] = float(np.mean(errors))
    return mean_errors


def _restore_coordinate_order(references: list[ListedVessel], surveyed: Sequence[ListedVessel]) -> list[ListedVessel]:
    """Swap the latitude and longitude of each reference that lies in the survey's region only when they are swapped."""
    if not (survey_position := next((vessel.position for vessel in surveyed if vessel.position), None)):
        return references
    restored = []
    for vessel in references:
        if vessel.position and math.dist(vessel.position, survey_position) > 2 * SAME_REGION_DEG:
            swapped_position = (vessel.position[1], vessel.position[0])
            if math.dist(swapped_position, survey_position) < SAME_REGION_DEG:
                vessel = replace(vessel, position=swapped_position)
        restored.append(vessel)
    if restored != references:
        logger.warning("Latitude and longitude are swapped in the reference table, and were read in the other order.")
    return restored


def _list_keys(vessels: Sequence[ListedVessel], strategy: MatchingStrategy, path: Path) -> list[str]:
    """Return what identifies each vessel under `strategy`, or an empty string if the vessel lacks it."""
    if strategy == MatchingStrategy.POSITION:
        keys = [str(vessel.position or "") for vessel in vessels]
    elif strategy == MatchingStrategy.HULL_NUMBER:
        keys = [normalize_hull_number(vessel.hull_number) for vessel in vessels]
    else:
        keys = [normalize_id(vessel.id) for vessel in vessels]
        if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
            raise InputError(f"{path}: the id '{repeated[0]}' is repeated.")
    if keys and not any(keys):
        columns = "latitude and longitude" if strategy == MatchingStrategy.POSITION else strategy
        raise InputError(f"{path}: matching by {strategy} needs {columns}, which no row has.")
    return keys


def check_length_ratios(
    pairs: Sequence[tuple[ListedVessel, ListedVessel]], reference_path: Path, is_identity_assumed: bool
) -> None:
    """Raise InputError if the lengths of `pairs` show that the reference's ids are unrelated, or its unit is feet."""
    log_ratios = np.log([other.length_m / one.length_m for one, other in pairs if one.length_m and other.length_m])
    if len(log_ratios) < 2:
        return
    median = np.median(log_ratios)
    if is_identity_assumed and len(log_ratios) > 2 and np.median(np.abs(log_ratios - median)) > MAX_LOG_RATIO_DEVIATION:
        raise InputError(
            f"{reference_path}: rows with the survey's ids have unrelated lengths, so its ids may be serial numbers.",
            hint="Give both tables hull_number, or latitude and longitude. If the ids are the survey's, add --by id.",
        )
    is_unit_assumed = any(reference.has_assumed_unit for _, reference in pairs)
    if is_unit_assumed and abs(median + math.log(FOOT_M)) < 2 * MAX_LOG_RATIO_DEVIATION:
        raise InputError(
            f"{reference_path}: its lengths have no unit, and are {math.exp(median):.1f} times the survey's.",
            hint="If they are in feet, write the heading as Length (ft); otherwise as Length (m).",
        )


def _build_rows(
    surveyed: Sequence[ListedVessel],
    references: Sequence[ListedVessel],
    surveyed_keys: Sequence[str],
    reference_keys: Sequence[str],
    matches: Sequence[Match],
) -> list[ComparisonRow]:
    match_by_index = {match.surveyed_index: match for match in matches if not match.is_alternative}
    surveyed_candidates = {match.surveyed_index for match in matches}
    reference_candidates = {match.reference_index for match in matches}
    rows = []
    for index, vessel in enumerate(surveyed):
        if match := match_by_index.get(index):
            reference = references[match.reference_index]
            rows.append(_build_row(vessel, reference, _flag_pair(vessel, reference, match.is_ambiguous)))
        else:
            flag = ComparisonFlag.NEW if surveyed_keys[index] else ComparisonFlag.UNIDENTIFIED
            rows.append(
                _build_row(vessel, ListedVessel(), ComparisonFlag.AMBIGUOUS if index in surveyed_candidates else flag)
            )
    matched_indices = {match.reference_index for match in match_by_index.values()}
    for index, reference in enumerate(references):
        if index not in matched_indices:
            flag = ComparisonFlag.MISSING if reference_keys[index] else ComparisonFlag.UNIDENTIFIED
            rows.append(
                _build_row(
                    ListedVessel(), reference, ComparisonFlag.AMBIGUOUS if index in reference_candidates else flag
                )
            )
    return rows


def _flag_pair(vessel: ListedVessel, reference: ListedVessel, is_ambiguous: bool) -> ComparisonFlag:
    hull_numbers = {normalize_hull_number(vessel.hull_number), normalize_hull_number(reference.hull_number)} - {""}
    if is_ambiguous or len(hull_numbers) > 1:
        return ComparisonFlag.AMBIGUOUS
    if not vessel.length_m or not reference.length_m:
        return ComparisonFlag.NONE
    min_length_m = vessel.length_low_m or vessel.length_m * (1 - DEFAULT_RELATIVE_MARGIN)
    if min_length_m <= (reference.length_high_m or reference.length_m):
        return ComparisonFlag.NONE
    is_unreliable = vessel.is_size_unreliable or reference.is_size_unreliable
    return ComparisonFlag.INCONCLUSIVE if is_unreliable else ComparisonFlag.OVERSIZE


def _build_row(vessel: ListedVessel, reference: ListedVessel, flag: ComparisonFlag) -> ComparisonRow:
    if vessel.is_unmeasured or reference.is_unmeasured:  # its position is too imprecise to flag it as new or missing
        flag = ComparisonFlag.UNMEASURED

    def compute_error_percent(size_m: float | None, reference_size_m: float | None) -> float | None:
        if not size_m or not reference_size_m or flag is ComparisonFlag.AMBIGUOUS:
            return None
        return 100 * abs(size_m / reference_size_m - 1)

    return ComparisonRow(
        id=_get_label(vessel),
        reference_id=_get_label(reference),
        actual_length_m=reference.length_m,
        length_m=vessel.length_m,
        actual_beam_m=reference.beam_m,
        beam_m=vessel.beam_m,
        length_error_percent=compute_error_percent(vessel.length_m, reference.length_m),
        beam_error_percent=compute_error_percent(vessel.beam_m, reference.beam_m),
        flag=flag,
        hull_number=vessel.hull_number or reference.hull_number,
    )


def _get_label(vessel: ListedVessel) -> str:
    return vessel.id or vessel.hull_number or vessel.name or vessel.location.rpartition(", ")[2]
