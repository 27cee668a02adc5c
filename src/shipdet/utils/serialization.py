"""Validated, versioned JSON records."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shipdet.errors import check_format_version, wrap_read_errors

Migration = Callable[[dict[str, Any]], dict[str, Any]]


def validate_record[Record](record_type: type[Record], fields: Any) -> Record:
    """Convert `fields` to `record_type`, a dataclass or pydantic model.

    Raises:
        ValueError: A field is missing or invalid. The message names it.
    """
    try:
        return TypeAdapter(record_type).validate_python(fields)
    except ValidationError as error:
        problems = [(".".join(map(str, problem["loc"])), problem["msg"]) for problem in error.errors()]
        raise ValueError("; ".join(f"{key}: {message}" if key else message for key, message in problems)) from error


def parse_record[Record](
    record_type: type[Record], fields: Any, version: int, migrations: Mapping[int, Migration] | None = None
) -> Record:
    """Upgrade `fields` from their `format_version` to `version`, and validate them. Call it in `wrap_read_errors`.

    Args:
        record_type: A dataclass or pydantic model.
        fields: The stored mapping. The record's `format_version`, if it has one, is the stored version.
        version: The current format version.
        migrations: `migrations[n]` upgrades version `n` to `n + 1`. A version without an entry needs no change.
    """
    if not isinstance(fields, dict) or not isinstance(fields.get("format_version"), int):
        raise ValueError("format_version is missing or is not an integer")
    stored_version = fields["format_version"]
    check_format_version(stored_version, version)
    for source_version, migrate in sorted((migrations or {}).items()):
        if source_version >= stored_version:
            fields = migrate(fields)
    return validate_record(record_type, fields)


def read_record[Record](
    path: Path, record_type: type[Record], version: int, migrations: Mapping[int, Migration] | None = None
) -> Record:
    """Read the JSON file at `path` with `parse_record`. Every failure is an InputError that names `path`."""
    with wrap_read_errors(path):
        return parse_record(record_type, json.loads(path.read_bytes()), version, migrations)
