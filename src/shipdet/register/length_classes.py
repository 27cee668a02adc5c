"""Length classes, which are defined by ascending limits in meters."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from shipdet.errors import InputError
from shipdet.register.records import CLASS_LIMITS_M, MAX_LENGTH_M

MAX_LIMIT_COUNT = 20


def list_length_classes(limits_m: Sequence[float] = CLASS_LIMITS_M) -> list[str]:
    """Return the names of the classes that `limits_m` separates, in ascending order."""
    inner_names = [f"{low_m:g} to {high_m:g} m" for low_m, high_m in pairwise(limits_m)]
    last_name = f"over {limits_m[-1]:g} m" if inner_names else f"{limits_m[-1]:g} m and over"
    return [f"under {limits_m[0]:g} m", *inner_names, last_name]


def classify_length(length_m: float, limits_m: Sequence[float] = CLASS_LIMITS_M) -> str:
    """Return the name of the class of `length_m`. A class includes its lower limit, unless it is named "over"."""
    index = bisect_right(limits_m, length_m)
    if len(limits_m) > 1 and length_m == limits_m[-1]:
        index -= 1
    return list_length_classes(limits_m)[index]


def parse_length_limits(text: str) -> tuple[float, ...]:
    """Parse a value of `--length-classes`, such as `10,12,24`."""
    error = InputError(
        f"--length-classes is '{text[:80]}', and must be up to {MAX_LIMIT_COUNT} ascending limits "
        f"above 0 and below {MAX_LENGTH_M} m, like 7.5,12,24"
    )
    try:
        limits_m = tuple(map(float, text.replace("\N{FULLWIDTH COMMA}", ",").split(",")))
    except ValueError:
        raise error from None
    if len(limits_m) > MAX_LIMIT_COUNT or not all(low < high for low, high in pairwise([0, *limits_m, MAX_LENGTH_M])):
        raise error
    return limits_m
