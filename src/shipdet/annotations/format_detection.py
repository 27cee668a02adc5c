"""Detect a label file's format from its content, without parsing it."""

import re
from pathlib import Path

from shipdet.annotations.formats import dota
from shipdet.annotations.formats.yolo import MAX_FRACTION
from shipdet.annotations.parsing import MAX_BYTES

HEAD_BYTES = 2**12
XML_ROOTS = {"annotation": "voc", "hrsc_image": "hrsc", "annotations": "cvat"}
XML_ROOT = re.compile(rf"<(?:\w+:)?({'|'.join(XML_ROOTS)})[\s/>]", re.IGNORECASE)
NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# The format of a JSON file is the first entry whose keys all occur in it.
JSON_KEYS = [
    ("anylabeling", ["shapes"]),
    ("coco", ["images", "file_name"]),
    ("coco", ["categories", "annotations"]),
    ("labelstudio", ["original_width"]),
    ("labelstudio", ["annotations", "data"]),
    ("labelstudio", ["completions", "data"]),
]


def detect_label_format(path: Path) -> str | None:
    """Return the format name, or None if the file is empty, corrupt or not a label file."""
    suffix = path.suffix.lower()
    try:
        head = _read_head(path, HEAD_BYTES) if path.is_file() else ""
        if suffix == ".json":
            needs_full_read = '"shapes"' not in head and head and path.stat().st_size <= MAX_BYTES
            return _detect_json_format(_read_head(path, path.stat().st_size) if needs_full_read else head)
    except (OSError, MemoryError):
        return None
    if suffix == ".xml":
        return XML_ROOTS.get(root[1].lower()) if (root := XML_ROOT.search(head)) else None
    return _detect_text_format(head.lstrip())


def _read_head(path: Path, byte_count: int) -> str:
    """Read the ASCII content in any encoding, so that a wrongly encoded file is still detected and reported."""
    with path.open("rb") as file:
        return file.read(byte_count).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1")


def _detect_json_format(text: str) -> str | None:
    return next((name for name, keys in JSON_KEYS if all(re.search(rf'"{key}"\s*:', text) for key in keys)), None)


def _detect_text_format(text: str) -> str | None:
    if dota.HEADER.match(text):
        return "dota"
    tokens = text.splitlines()[0].split() if text else []
    numeric_count = next((index for index, token in enumerate(tokens) if not NUMBER.fullmatch(token)), len(tokens))
    if numeric_count == 8 < len(tokens):
        return "dota"
    if (
        numeric_count == len(tokens) == 10
        and tokens[9] in dota.DIFFICULTIES
        and max(map(float, tokens[1:8])) > MAX_FRACTION
    ):
        return "dota"  # with a numeric class name
    is_truncated = len(tokens) > 100  # a long polygon may extend past HEAD_BYTES
    return (
        "yolo"
        if numeric_count >= 5 and (is_truncated or (numeric_count == len(tokens) and numeric_count % 2))
        else None
    )
