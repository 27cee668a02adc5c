"""The check of surveyed vessels against a license list, which is joined by hull number."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from shipdet.register.matching import normalize_hull_number
from shipdet.register.statuses import Reason
from shipdet.register.vessel_lists import ListedVessel

# A bound at 2.75 standard deviations accuses 0.3% of the vessels whose length equals their license, whereas the lower
# end of a 95% interval, at 1.96, would accuse 2.5%.
BOUND_INTERVAL_RATIO = 2.75 / 1.96
MIN_RELATIVE_MARGIN = 0.02  # fenders and fittings are in the image, but not in the licensed length
DEFAULT_RELATIVE_MARGIN = 0.05  # for a length without a confidence interval
MAX_COMPLIANT_RATIO = 1.1  # the interval of a compliant vessel excludes this multiple of its licensed length
MAX_UNDERSIZE_RATIO = 0.95
MIN_UNRELATED_COUNT = 5  # of surveyed hull numbers; if a list has none of them, it is not this harbor's
CONFUSABLE_CHARACTERS = str.maketrans("oilzsb", "011258")
LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
MIN_PARTIAL_KEY_LENGTH = 3


def compute_length_bounds(vessel: ListedVessel) -> tuple[float, float]:
    """Return the bounds on the length of a measured `vessel` that are certain enough for an accusation."""
    length_m = vessel.length_m or 0
    if not vessel.length_low_m or not vessel.length_high_m:
        return length_m * (1 - DEFAULT_RELATIVE_MARGIN), length_m * (1 + DEFAULT_RELATIVE_MARGIN)
    low_ratio = min((vessel.length_low_m / length_m) ** BOUND_INTERVAL_RATIO, 1 - MIN_RELATIVE_MARGIN)
    high_ratio = max((vessel.length_high_m / length_m) ** BOUND_INTERVAL_RATIO, 1 + MIN_RELATIVE_MARGIN)
    return length_m * low_ratio, length_m * high_ratio


def judge_length(vessel: ListedVessel, licensed_length_m: float | None) -> Reason:
    """Compare the length of an identified `vessel` with its license."""
    if not vessel.length_m:
        return Reason.NOT_MEASURED
    if not licensed_length_m:
        return Reason.NO_LICENSED_LENGTH
    if vessel.is_size_unreliable:
        return Reason.SCALE_UNRELIABLE
    low_m, high_m = compute_length_bounds(vessel)
    if low_m > licensed_length_m:
        return Reason.TOO_LONG
    if high_m < MAX_UNDERSIZE_RATIO * licensed_length_m:
        return Reason.TOO_SHORT
    is_compliant = (vessel.length_high_m or high_m) < MAX_COMPLIANT_RATIO * licensed_length_m
    return Reason.LENGTH_AGREES if is_compliant else Reason.LENGTH_UNCERTAIN


class LicenseIndex:
    """A license list by normalized hull number."""

    def __init__(self, licenses: Sequence[ListedVessel]) -> None:
        self.licenses: dict[str, ListedVessel] = {}
        self.conflicting_keys: set[str] = set()
        self._similar_keys: dict[tuple[str, bool], set[str]] = {}
        for entry in licenses:
            key = normalize_hull_number(entry.hull_number)
            if self.licenses.setdefault(key, entry).length_m != entry.length_m:  # a renewal repeats the same length
                self.conflicting_keys.add(key)

    @cached_property
    def _keys_by_variant(self) -> dict[str, list[str]]:
        keys_by_variant = defaultdict(list)
        for key in self.licenses:
            folded_key = _fold_key(key)
            for variant in [*_list_suffixes(folded_key), f"^{folded_key}", *_list_edit_patterns(key)]:
                keys_by_variant[variant].append(key)
        return keys_by_variant

    def find_similar_keys(self, key: str, may_be_misread: bool) -> set[str]:
        """Return the licensed keys that `key` may stand for.

        They differ from it in confusable characters, leading zeros or a prefix, or if `may_be_misread`, by one edit.
        """
        if (key, may_be_misread) not in self._similar_keys:
            folded_key = _fold_key(key)
            variants = [folded_key, *(f"^{suffix}" for suffix in _list_suffixes(folded_key))]
            variants += _list_edit_patterns(key) if may_be_misread else []
            similar_keys = {other for variant in variants for other in self._keys_by_variant.get(variant, ())}
            self._similar_keys[key, may_be_misread] = similar_keys
        return self._similar_keys[key, may_be_misread]


def _fold_key(key: str) -> str:
    return LEADING_ZEROS.sub("", LEADING_ZEROS.sub("", key).translate(CONFUSABLE_CHARACTERS))


def _list_suffixes(key: str) -> list[str]:
    return [key, *(key[start:] for start in range(1, len(key) - MIN_PARTIAL_KEY_LENGTH + 1))]


def _list_edit_patterns(key: str) -> list[str]:
    """Return `key` with a wildcard at or before each character. Keys that are one edit apart share a pattern."""
    return [f"{key[:index]}?{key[index + width :]}" for index in range(len(key) + 1) for width in (0, 1)]


def check_licenses(vessels: Sequence[ListedVessel], index: LicenseIndex) -> list[tuple[Reason, ListedVessel | None]]:
    """Return the reason for each of `vessels`, and its license if that is certain."""
    keys = [normalize_hull_number(vessel.hull_number) for vessel in vessels]
    key_counts = Counter(filter(None, keys))
    is_unrelated = len(key_counts) >= MIN_UNRELATED_COUNT and key_counts.keys().isdisjoint(index.licenses)

    def check_vessel(vessel: ListedVessel, key: str) -> tuple[Reason, ListedVessel | None]:
        if not key:
            return Reason.NO_HULL_NUMBER, None
        if key_counts[key] > 1:
            return Reason.REPEATED_HULL_NUMBER, None
        if key in index.conflicting_keys:
            return Reason.CONFLICTING_LICENSES, None
        if entry := index.licenses.get(key):
            return judge_length(vessel, entry.length_m), entry
        if any(other not in key_counts for other in index.find_similar_keys(key, vessel.is_hull_number_read)):
            return Reason.SIMILAR_LICENSE, None
        return Reason.UNRELATED_LIST if is_unrelated else Reason.NOT_LISTED, None

    return list(map(check_vessel, vessels, keys))
