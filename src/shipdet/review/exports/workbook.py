"""The register, its findings and its correction log as an xlsx workbook."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from shipdet.register.columns import COLUMNS, format_record
from shipdet.register.findings import Finding
from shipdet.register.matches_table import format_finding
from shipdet.review.session import Snapshot
from shipdet.review.translations import describe_correction, load_messages
from shipdet.utils.files import write_atomically

MAX_COLUMN_WIDTH = 60  # in characters


def write_workbook(path: Path, snapshot: Snapshot, findings: Sequence[Finding]) -> None:
    """Write the sheets Vessels, Findings, if there are any, and Corrections."""
    workbook = Workbook(write_only=True)
    vessel_rows = [
        {"id": record.id, "confirmed": "yes" if record.is_confirmed else "no", **format_record(record)}
        for record in snapshot.listed_records
    ]
    _add_sheet(workbook, "Vessels", vessel_rows, ["id", "confirmed", *(column.heading for column in COLUMNS)])
    if findings:
        _add_sheet(workbook, "Findings", list(map(format_finding, findings)), [])
    log_rows = [
        {
            "time": entry.time.astimezone().isoformat(" ", "seconds"),
            "reviewer": entry.reviewer,
            "id": entry.vessel_id,
            "change": describe_correction(entry, load_messages("en")),
        }
        for entry in snapshot.log
    ]
    _add_sheet(workbook, "Corrections", log_rows, ["time", "reviewer", "id", "change"])
    with write_atomically(path) as temporary_path:
        workbook.save(temporary_path)


def _add_sheet(workbook: Workbook, title: str, rows: Sequence[Mapping[str, Any]], headings: Sequence[str]) -> None:
    sheet = workbook.create_sheet(title)
    headings = list(dict.fromkeys([*headings, *(heading for row in rows for heading in row)]))
    for column_number, heading in enumerate(headings, 1):
        width = max(len(str(value)) for value in (heading, *(row.get(heading) for row in rows)))
        sheet.column_dimensions[get_column_letter(column_number)].width = min(width + 4, MAX_COLUMN_WIDTH)
    sheet.freeze_panes = "B2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(headings))}{len(rows) + 1}"

    def create_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
        cell.data_type = "s"  # openpyxl would store text that starts with "=" as a formula
        return cell

    header = list(map(create_cell, headings))
    for cell in header:
        cell.font = Font(bold=True)
    sheet.append(header)
    for row in rows:
        sheet.append([create_cell(row.get(heading)) for heading in headings])
