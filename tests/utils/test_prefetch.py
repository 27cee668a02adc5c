"""Iteration in a background thread."""

from itertools import count

import pytest

from shipdet.utils.prefetch import iterate_in_background


@pytest.mark.parametrize("items", [[], [None], [0, [], "", 3, 4, 5]])
def test_all_items_are_yielded_in_order(items):
    assert list(iterate_in_background(items, 2)) == items


def test_error_is_raised_after_the_earlier_items():
    results = iterate_in_background((6 // divisor for divisor in (3, 2, 0, 1)), 4)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_closing_stops_the_producer_within_the_buffer_size():
    numbers = count()
    results = iterate_in_background(numbers, 2)
    next(results)
    results.close()
    assert next(numbers) <= 3
