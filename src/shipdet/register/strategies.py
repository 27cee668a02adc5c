"""The values of `shipdet compare --by`, in a module that the command line can import without NumPy."""

from enum import StrEnum


class MatchingStrategy(StrEnum):
    """What identifies a vessel in both tables of a comparison."""

    ID = "id"
    POSITION = "place"
    HULL_NUMBER = "hull_number"
