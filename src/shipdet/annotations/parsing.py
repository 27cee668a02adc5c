"""Parse label files as text, numbers, JSON and XML, with size and nesting limits."""

import json
import reprlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from shipdet.errors import InputError, check_file_size, wrap_read_errors
from shipdet.geometry.boxes import Array, Size
from shipdet.io.text import read_text as read_any_encoding

MAX_BYTES = 2**28  # a file may annotate an entire dataset or embed its image
MAX_IMAGE_BYTES = 2**24  # for a per-image text or XML file; allows at least 50,000 boxes
MAX_LINES = 100_000  # for a per-image label file
MAX_XML_DEPTH = 100
IGNORE_FLAGS = ("difficult", "ignore", "is_crowd")
MAX_NUMBER = 1e9


def wrap_parse_errors(location: Path | str) -> AbstractContextManager[None]:
    """Convert read errors, and errors from missing or mistyped fields, to an `InputError` that names `location`."""
    return wrap_read_errors(location, ParseError, TypeError, LookupError, AttributeError, OverflowError)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    check_file_size(path, max_bytes)
    return path.read_bytes().decode("utf-8-sig")


def read_list(path: Path) -> list[str]:
    """Return the stripped, non-empty lines of a class list or image list."""
    with wrap_read_errors(path):
        return [line.strip() for line in read_any_encoding(path, MAX_BYTES).splitlines() if line.strip()]


def read_rows[Item](path: Path, read_row: Callable[[list[str]], Item]) -> list[Item]:
    """Apply `read_row` to the tokens of each non-empty line. Errors include the line number."""
    with wrap_read_errors(path):
        lines = read_text(path, MAX_IMAGE_BYTES).splitlines()
        if len(lines) > MAX_LINES:
            raise ValueError(f"more than the limit of {MAX_LINES:,} lines")
    rows = []
    for line_number, line in enumerate(lines, 1):
        try:
            if tokens := line.split():
                rows.append(read_row(tokens))
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
    return rows


def read_json(path: Path) -> Any:
    return json.loads(read_text(path))


class _NormalizingTreeBuilder(TreeBuilder):
    """Converts tags to lowercase, strips namespaces and enforces `MAX_XML_DEPTH`."""

    depth = 0

    def start(self, tag: Any, attributes: Any) -> Element:
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise ValueError(f"nested deeper than the limit of {MAX_XML_DEPTH} levels")
        return super().start(tag.rpartition("}")[2].lower(), attributes)

    def end(self, tag: Any) -> Element:
        self.depth -= 1
        return super().end(tag)


def read_xml(path: Path, root_tag: str, max_bytes: int = MAX_IMAGE_BYTES) -> Element:
    """Parse an XML file of at most `max_bytes` whose root element is `root_tag`. Entities are rejected."""
    check_file_size(path, max_bytes)
    parser = ElementTree.XMLParser(target=_NormalizingTreeBuilder())
    try:
        parser.feed(path.read_bytes().lstrip())
        root = parser.close()
    except DefusedXmlException as error:
        raise ValueError("it declares XML entities, which are refused") from error
    except ParseError as error:
        raise ValueError(f"not well-formed XML in UTF-8 or the encoding that it declares: {error}") from error
    if root.tag != root_tag:
        raise ValueError(f"it starts with <{root.tag}>, not <{root_tag}>")
    return root


def get_child_text(node: Element, tag: str) -> str:
    """Return the stripped text of the child element `tag`. Raises `ValueError` if it is missing or empty."""
    if not (text := node.findtext(tag, "").strip()):
        raise ValueError(f"an <{node.tag}> has no {tag}")
    return text


def is_flag_set(node: Element, flag: str) -> bool:
    return is_true(node.findtext(flag))


def is_true(value: object) -> bool:
    """Return whether `value` is 1 or true, as a JSON value or as text."""
    return str(value).strip().lower() in ("1", "1.0", "true")


def has_ignore_flag(*attribute_maps: object) -> bool:
    """Return whether any of `attribute_maps` is a dictionary in which one of `IGNORE_FLAGS` is set."""
    return any(
        str(key).lower() in IGNORE_FLAGS and is_true(value)
        for attributes in attribute_maps
        if isinstance(attributes, dict)
        for key, value in attributes.items()
    )


def list_attribute_names(*attribute_maps: object) -> tuple[str, ...]:
    """Return the keys that have a value in the dictionaries among `attribute_maps`, except those that are read."""
    return tuple(
        str(key)
        for attributes in attribute_maps
        if isinstance(attributes, dict)
        for key, value in attributes.items()
        if str(key).lower() not in (*IGNORE_FLAGS, "rotation")
        and value is not False
        and value not in (None, "", "false", [])
    )


def parse_child_numbers(node: Element, *tags: str) -> Array:
    return parse_finite_numbers([get_child_text(node, tag) for tag in tags])


def parse_finite_numbers(values: Sequence[object]) -> Array:
    """Convert `values` to a float array. Raises `ValueError` unless every magnitude is below `MAX_NUMBER`."""
    numbers = np.array(values, dtype=float)
    if not (np.abs(numbers) < MAX_NUMBER).all():
        raise ValueError(f"{reprlib.repr(values)} are not all finite numbers below {MAX_NUMBER:g}")
    return numbers


def compute_label_scale(width: Any, height: Any, image_size: Size) -> float:
    """Return the scale from the `width` and `height` in a label file to `image_size`, for resized images.

    The scale is 1 if either dimension is missing or 0. Raises `ValueError` if the aspect ratios differ.
    """
    declared = parse_finite_numbers([str(dimension or "").strip() or 0 for dimension in (width, height)])
    if not declared.all():
        return 1.0
    scale = max(image_size) / max(float(declared.max()), 1.0)
    if np.abs(declared * scale - image_size).max() > 1.5:
        raise ValueError(
            f"labels are for a {declared[0]:g}x{declared[1]:g} image, but the image is {image_size[0]}x{image_size[1]} "
            "after EXIF rotation. Was it rotated or cropped after labeling?"
        )
    return scale
