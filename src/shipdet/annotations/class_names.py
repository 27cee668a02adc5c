"""Collect, order and normalize a dataset's class names."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.samples import normalize_class_name
from shipdet.errors import InputError


def merge_class_names(declared_names: Sequence[str], used_names: Collection[str]) -> list[str]:
    """Return `declared_names` in order, followed by the remaining `used_names` sorted, without duplicates."""
    names: dict[str, str] = {}
    for name in [*declared_names, *sorted(used_names, key=lambda name: (normalize_class_name(name), name))]:
        names.setdefault(normalize_class_name(name), name)
    return list(names.values())


def make_numeric_class_names(used_names: Collection[str]) -> list[str]:
    """Return the names "0" to "N", where N is the largest class index in `used_names`."""
    return [str(index) for index in range(max(map(int, used_names), default=-1) + 1)]


def validate_class_names(root: Path, class_names: Sequence[str]) -> list[str]:
    """Normalize Unicode and whitespace. Raises `InputError` for an empty, duplicate or non-printable name."""
    # Pasted names may contain no-break spaces, and macOS stores accented characters decomposed (NFD).
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in class_names]
    if "" in names:
        raise InputError(f"{root}: class {names.index('')} has an empty name in {names}")
    if len(set(map(normalize_class_name, names))) < len(names):
        raise InputError(f"{root}: two classes have the same name in {names}")
    for name in names:
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
            raise InputError(f"{root}: the class {name!r} holds a character that is not text. Are its files UTF-8?")
    return names


def warn_about_spelling_variants(used_names: Collection[str], diagnostics: Diagnostics) -> None:
    """Add a warning for each group of `used_names` that normalize to the same class."""
    spellings = defaultdict(list)
    for name in sorted(used_names):
        spellings[normalize_class_name(name)].append(f"'{name}'")
    for variants in spellings.values():
        if len(variants) > 1:
            diagnostics.add_warning("Spellings that are read as one class", " and ".join(variants))
