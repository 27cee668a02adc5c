"""`matches.csv`, and the same findings as properties for the GIS files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shipdet.io.csv_tables import write_table
from shipdet.register.columns import COLUMNS
from shipdet.register.findings import Finding, derive_findings, describe_finding
from shipdet.register.references import REFERENCES_FILE_NAME, read_references
from shipdet.register.storage import Register

logger = logging.getLogger(__name__)

MATCHES_FILE_NAME = "matches.csv"
REGISTER_HEADINGS = ("id", "latitude", "longitude", "length_m")
EMPTY_FINDING = Finding(None, "", None, None, None, ())


def format_finding(finding: Finding) -> dict[str, Any]:
    """Return the cells of `finding` by heading. A license's own headings get a prefix if they would collide."""
    statuses = {reason.check: str(reason.status) for reason in finding.reasons}
    cells = {
        "id": finding.vessel_id,
        "hull_number": finding.hull_number,
        "mmsi": finding.mmsi,
        "latitude": finding.latitude,
        "longitude": finding.longitude,
        "status": str(finding.status) if finding.reasons else "",
        "reason": describe_finding(finding),
        "length_m": _round_length(finding.length_m),
        "licensed_length_m": _round_length(finding.licensed_length_m),
        "licensed_beam_m": _round_length(finding.licensed_beam_m),
        "license_status": statuses.get("license", ""),
        "ais_status": statuses.get("ais", ""),
        "ais_name": finding.ais_name,
        "previous_status": statuses.get("previous", ""),
        "previous_id": finding.previous_id,
        "moved_m": _round_length(finding.distance_m),
    }
    for heading, text in finding.license_attributes.items():
        while heading.casefold() in RESERVED_HEADINGS or heading in cells:
            heading = f"listed_{heading}"
        cells[heading] = text
    return cells


def _round_length(length_m: float | None) -> float | None:
    return None if length_m is None else round(length_m, 2)


MATCH_HEADINGS = tuple(format_finding(EMPTY_FINDING))
RESERVED_HEADINGS = frozenset([*MATCH_HEADINGS, *(column.heading for column in COLUMNS)])


def write_matches(directory: Path, findings: Sequence[Finding]) -> None:
    """Write `findings` to the `matches.csv` in `directory`, if that survey has references."""
    if not (directory / REFERENCES_FILE_NAME).exists():
        return
    rows = list(map(format_finding, findings))
    path = directory / MATCHES_FILE_NAME
    try:
        write_table(path, _list_headings(rows), rows)
    except PermissionError:  # on Windows, a spreadsheet application locks the file that it has open
        logger.warning("%s is in use, so it is not updated. Close it and repeat the command.", path)


def _list_headings(rows: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys([*MATCH_HEADINGS, *(heading for row in rows for heading in row)]))


def update_matches(directory: Path, register: Register) -> None:
    """Derive the findings of `register` from the references in `directory`, and write them with `write_matches`."""
    write_matches(directory, derive_findings(register, read_references(directory)))


def read_finding_properties(directory: Path, register: Register) -> dict[int, dict[str, Any]]:
    """Return, by vessel id, the cells of each finding that the register lacks. All have the same keys."""
    findings = derive_findings(register, read_references(directory))
    rows = [format_finding(finding) for finding in findings if finding.vessel_id is not None]
    headings = [heading for heading in _list_headings(rows) if heading not in REGISTER_HEADINGS]
    return {row["id"]: {heading: row.get(heading) for heading in headings} for row in rows}
