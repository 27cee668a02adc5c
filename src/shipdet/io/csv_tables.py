"""Reading of CSV and xlsx tables as people save them, and writing of CSV files for spreadsheet applications."""

import csv
import io
import math
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from shipdet.errors import InputError, check_file_size, wrap_read_errors
from shipdet.io.text import decode_text
from shipdet.utils.files import escape_spreadsheet_formula, write_atomically

MAX_BYTES = 2**26
MAX_UNCOMPRESSED_BYTES = 2**28  # of the members of an xlsx archive
MAX_LINES = 2**20  # the row limit of spreadsheet applications
MAX_COLUMNS = 1024  # of an xlsx sheet; later columns are not read
MAX_TITLE_LINES = 20
SEPARATORS = ",;\t|"
XLSX_SIGNATURE = b"PK\x03\x04"
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
MISSING_VALUES = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "/", "n/a", "na", "#n/a", "nan", "null", "unknown", "无")
DECIMAL = re.compile(r"[-+]?\d{1,20}([.,])\d{1,20}")
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # the separator may be a decimal or thousands one
QUANTITY = re.compile(r"([-+]?(?:\d{1,20}[.,]?\d{0,20}|[.,]\d{1,20})(?:e[-+]?\d{1,2})?)(?![\d.,]) ?(.*)")

type RowWriter = Callable[[Iterable[Iterable[object]]], None]


@dataclass(frozen=True)
class TableRow:
    """One row of a table.

    Attributes:
        location: The file and line number, for error messages.
        cells: The text of each cell, by column name.
        headings: The table's headings as written, by column name.
        decimal_separators: The decimal separators that the table's other numbers allow.
        title: The text above the table's header.
    """

    location: str
    cells: dict[str, str]
    headings: dict[str, str]
    decimal_separators: str = ".,"
    title: str = ""

    def get_text(self, column: str) -> str:
        """Return the cell in `column` with Unicode and whitespace normalized and formula escaping removed."""
        return _unescape_formula(" ".join(unicodedata.normalize("NFC", self.cells.get(column, "")).split()))

    def parse_quantity(self, column: str) -> tuple[float, str]:
        """Return the number in `column`, or NaN if the cell is empty, and the lowercase text that follows it.

        A comma or a period is the decimal separator. Raises `InputError` if it could be a thousands separator.
        """
        cell = unicodedata.normalize("NFKC", self.get_text(column)).casefold()  # NFKC maps full-width digits to ASCII
        if cell in MISSING_VALUES:
            return math.nan, ""
        if not (quantity := QUANTITY.fullmatch(cell.replace("\N{MINUS SIGN}", "-"))):
            raise self.make_error(column, "which is not a number")
        digits, suffix = quantity.groups()
        if (match := AMBIGUOUS_NUMBER.fullmatch(digits)) and match[1] not in self.decimal_separators:
            raise self.make_error(column, "which may have a thousands separator. Write it without one")
        return float(digits.replace(",", ".")), suffix

    def parse_number(self, column: str) -> float:
        """Return the number in `column`, which must have no unit, or NaN if the cell is empty."""
        value, suffix = self.parse_quantity(column)
        if suffix:
            raise self.make_error(column, "which is not a number")
        return value

    def make_error(self, column: str, reason: str) -> InputError:
        """Return an error that names this row, `column` and its cell, followed by `reason`."""
        heading = self.headings.get(column, column)
        return InputError(f"{self.location}: {heading} is '{self.get_text(column)[:80]}', {reason}.")


class _Sheet(NamedTuple):
    name: str  # the prefix of each row's location
    title: str
    headings: list[str]
    rows: list[tuple[int, list[str]]]  # the line number and cells of each row after the header
    separator: str = ","


def normalize_column_name(heading: str) -> str:
    """Normalize a column heading, for example `Length (m)` to `length_m`."""
    text = unicodedata.normalize("NFKC", heading).casefold().strip()
    return "_".join(re.findall(r"[^\W_]+", text)) or text


def read_table(
    path: Path,
    required_columns: Sequence[str | tuple[str, ...]],
    get_column_name: Callable[[str], str] = normalize_column_name,
) -> list[TableRow]:
    """Return the nonempty rows of a CSV or xlsx file that follow its header.

    Args:
        path: The file. Its format, encoding and separator are detected from its content.
        required_columns: The header is the first line that has all of these columns. A tuple lists alternatives.
        get_column_name: Maps a heading to its column name.
    """
    alternatives = [(column,) if isinstance(column, str) else column for column in required_columns]

    def is_header(cells: Sequence[str]) -> bool:
        names = set(map(get_column_name, cells))
        return all(names.intersection(choices) for choices in alternatives)

    with wrap_read_errors(path, csv.Error):
        check_file_size(path, MAX_BYTES)
        content = path.read_bytes()
        if content.startswith(XLS_SIGNATURE):
            raise ValueError("an .xls or password-protected workbook. Save it as .xlsx or CSV, without a password.")
        read_sheet = _read_xlsx_sheet if content.startswith(XLSX_SIGNATURE) else _read_csv_sheet
        sheet = read_sheet(path, content, is_header)
    if sheet is None:
        raise InputError(f"{path}: no line names the columns {', '.join(choices[0] for choices in alternatives)}")
    return _build_rows(sheet, get_column_name)


def _read_csv_sheet(path: Path, content: bytes, is_header: Callable[[Sequence[str]], bool]) -> _Sheet | None:
    lines = list(islice(io.StringIO(decode_text(content), newline=None), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise ValueError(f"more than the limit of {MAX_LINES:,} lines")
    for header_index, line in enumerate(lines[:MAX_TITLE_LINES]):
        # A quoted heading may contain line breaks and other separators.
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            header_lines = lines[header_index : header_index + MAX_TITLE_LINES]
            if is_header(next(csv.reader(header_lines, delimiter=separator, skipinitialspace=True))):
                reader = csv.reader(lines[header_index:], delimiter=separator, skipinitialspace=True, strict=True)
                headings = next(reader)
                rows = [(header_index + reader.line_num, cells) for cells in reader]
                return _Sheet(f"{path}, line", "".join(lines[:header_index]), headings, rows, separator)
    return None


def _read_xlsx_sheet(path: Path, content: bytes, is_header: Callable[[Sequence[str]], bool]) -> _Sheet | None:
    from openpyxl import load_workbook  # slow to import

    sheets = {}
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).filelist) > MAX_UNCOMPRESSED_BYTES:
            raise ValueError(f"larger than the limit of {MAX_UNCOMPRESSED_BYTES // 2**20} MiB when uncompressed")
        with closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as workbook:
            for worksheet in workbook.worksheets:
                if worksheet.sheet_state != "visible":
                    continue
                worksheet.reset_dimensions()  # some applications store a wrong cell range
                cell_rows = islice(worksheet.iter_rows(), MAX_LINES)
                rows = enumerate((list(map(_format_xlsx_cell, cells[:MAX_COLUMNS])) for cells in cell_rows), 1)
                if sheet := _split_at_header(f"{path}, sheet {worksheet.title}, row", rows, is_header):
                    sheets[worksheet.title] = sheet
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, RuntimeError) as error:
        raise ValueError(f"not a valid xlsx workbook: {error}") from error
    if len(nonempty_titles := [title for title, sheet in sheets.items() if sheet.rows]) > 1:
        raise ValueError(f"the sheets {', '.join(nonempty_titles)} each have such a table. Keep one, or merge them.")
    return max(sheets.values(), key=lambda sheet: len(sheet.rows), default=None)


def _split_at_header(
    name: str, rows: Iterator[tuple[int, list[str]]], is_header: Callable[[Sequence[str]], bool]
) -> _Sheet | None:
    title_cells: list[str] = []
    for _, headings in islice(rows, MAX_TITLE_LINES):
        if is_header(headings):
            body = [(row_number, cells[: len(headings)]) for row_number, cells in rows if any(cells)]
            return _Sheet(name, " ".join(title_cells), headings, body)
        title_cells += headings
    return None


def _format_xlsx_cell(cell: Any) -> str:
    """Return the text of an openpyxl `cell`, with the unit that a number format such as `0.0" ft"` appends."""
    if type(cell.value) not in (int, float):
        return "" if cell.value is None else str(cell.value)
    unit = re.search(r'[0#]\\? ?"([^"]+)"$', cell.number_format)
    return f"{cell.value:.15g}{unit[1] if unit else ''}"


def _build_rows(sheet: _Sheet, get_column_name: Callable[[str], str]) -> list[TableRow]:
    columns = [get_column_name(heading) for heading in sheet.headings]
    for name, count in Counter(columns).items():
        if name and count > 1:
            duplicates = [heading for heading in sheet.headings if get_column_name(heading) == name]
            raise InputError(f"{sheet.name.rpartition(',')[0]}: the columns {duplicates[:2]} both mean {name}")
    headings = {
        name: _unescape_formula(" ".join(heading.split()))
        for name, heading in zip(columns, sheet.headings, strict=True)
        if name
    }
    all_cells = (cell for _, cells in sheet.rows for cell in cells)
    decimal_separators = _infer_decimal_separators(all_cells, sheet.separator)
    rows = []
    for line_number, raw_cells in sheet.rows:
        location = f"{sheet.name} {line_number}"
        cells = [cell.strip() for cell in raw_cells]
        if any(cells[len(columns) :]):
            raise InputError(f"{location}: more cells than columns. Is a decimal comma unquoted?")
        if any(cells) and raw_cells != sheet.headings:  # a printed table repeats its header on each page
            cells_by_column = dict(zip(columns, cells, strict=False))
            rows.append(TableRow(location, cells_by_column, headings, decimal_separators, sheet.title))
    return rows


def _infer_decimal_separators(cells: Iterable[str], separator: str) -> str:
    """Return the decimal separators of the unambiguous numbers in `cells`, or else those other than `separator`."""
    observed = {
        match[1]
        for cell in map(str.strip, cells)
        if (match := DECIMAL.fullmatch(cell)) and not AMBIGUOUS_NUMBER.fullmatch(cell)
    }
    return "".join(observed or {".", ","} - {separator})


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape_spreadsheet_formula(cell[1:]) == cell else cell


def _format_csv_cell(value: object) -> object:
    """Format `value` for a spreadsheet: escape strings that would be parsed as formulas, and leave NaN empty."""
    if isinstance(value, str):
        return escape_spreadsheet_formula(value)
    return "" if value != value else value


def write_csv_rows(file: TextIO, rows: Iterable[Iterable[object]], line_ending: str = "\r\n") -> None:
    """Write `rows` to an open `file`. None and NaN are left empty. Pass numbers as numbers: strings are escaped."""
    csv.writer(file, lineterminator=line_ending).writerows(map(_format_csv_cell, row) for row in rows)


@contextmanager
def open_csv_writer(
    path: Path, columns: Sequence[str], *, bom: bool = True, line_ending: str = "\r\n"
) -> Iterator[RowWriter]:
    """Yield a function that appends rows to a UTF-8 CSV file, which appears at `path` only if the block succeeds.

    Args:
        path: The output file.
        columns: The header.
        bom: Whether to write a byte order mark, without which Excel decodes non-ASCII text incorrectly.
        line_ending: The row terminator.
    """
    encoding = "utf-8-sig" if bom else "utf-8"
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        write_rows = partial(write_csv_rows, file, line_ending=line_ending)
        write_rows([columns])
        yield write_rows


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write the `columns` of `rows` with `open_csv_writer`. Missing values are left empty."""
    with open_csv_writer(path, columns) as write_rows:
        write_rows(map(row.get, columns) for row in rows)
