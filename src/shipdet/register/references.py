"""`references.json`: the licenses, AIS targets and earlier survey that a survey was matched against.

Findings are derived from this file and the corrected register, so they follow every correction.
"""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from shipdet.errors import check_file_size, wrap_read_errors
from shipdet.register.ais_check import AisReference
from shipdet.register.change_check import EarlierSurvey
from shipdet.register.license_check import LicenseIndex
from shipdet.register.vessel_lists import ListedVessel
from shipdet.utils.files import write_text
from shipdet.utils.serialization import read_record

FORMAT_VERSION = 1
MAX_REFERENCES_BYTES = 2**30
REFERENCES_FILE_NAME = "references.json"


@dataclass(frozen=True, kw_only=True)
class References:
    """The contents of `references.json`. A reference that was never given is None.

    Attributes:
        sources: The file name of each reference, by the name of its field.
        utc_offset_h: The offset of the aircraft's clock, as the user gave it.
    """

    sources: dict[str, str] = field(default_factory=dict)
    utc_offset_h: float | None = None
    licenses: list[ListedVessel] | None = None
    ais: AisReference | None = None
    previous: EarlierSurvey | None = None

    @cached_property
    def license_index(self) -> LicenseIndex:
        return LicenseIndex(self.licenses or [])


def read_references(directory: Path) -> References:
    """Read the references of the survey in `directory`, which are empty if it was never matched."""
    path = directory / REFERENCES_FILE_NAME
    if not path.exists():
        return References()
    with wrap_read_errors(path):
        check_file_size(path, MAX_REFERENCES_BYTES)
    return read_record(path, References, FORMAT_VERSION)


def write_references(directory: Path, references: References) -> None:
    """Write `references` to the survey `directory`. The caller holds its lock."""
    content = {"format_version": FORMAT_VERSION, **_get_nondefault_fields(references)}
    write_text(directory / REFERENCES_FILE_NAME, json.dumps(content, default=_get_nondefault_fields))


def _get_nondefault_fields(record: Any) -> dict[str, Any]:
    return {item.name: value for item in fields(record) if (value := getattr(record, item.name)) != item.default}
