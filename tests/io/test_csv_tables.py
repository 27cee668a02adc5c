import csv
import io
import math

import openpyxl
import pytest

from shipdet.errors import InputError
from shipdet.io.csv_tables import open_csv_writer, read_table, write_table

TABLE = 'id,class,Length (m)\n1,fishing boat,12.5\n2,"渔船, 大",1204.25\n'


def build_workbook(sheet_count=1):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Cover sheet"])
    for _ in range(sheet_count):
        sheet = workbook.create_sheet()
        for row in (["Title"], [], ["class", "Length (m)"], ["fishing boat", 12.5], [], ["渔船, 大", "1204.25"]):
            sheet.append(row)
        sheet["B4"].number_format = '0.0" ft"'
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def corrupt_bytes(content, rng):
    """Replace up to three short spans of `content` with syntax characters or random bytes."""
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content))
        replacements = [b"", b'"', b",", b";", b"\n", b"\0", b"e99", b"9" * 400, rng.bytes(2)]
        content = content[:start] + replacements[rng.integers(9)] + content[start + rng.integers(3) :]
    return content


def write_and_read_rows(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(row.get_text("class"), row.parse_quantity("length_m")[0]) for row in read_table(path, ["length_m"])]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffHarbour register\r\n\r\n" + TABLE.replace("\n", "\r\n,,\r\n"),
        "ID;Class;LENGTH_M\n1;fishing\xa0boat;12,5 m\n2;渔船, 大;1204,25",
        "id\tclass\tlength_m\t\n1\t fishing  boat\t１２.５\n2\t渔船, 大\t1204.25\t",
        TABLE.replace("\n", "\r"),
        TABLE.replace("Length (m)", '"Length\n（m）"'),
        TABLE.replace("\n2,", "\nid,class,Length (m)\n2,"),
        *(TABLE.encode(encoding) for encoding in ("gbk", "utf-16", "utf-16-be", "utf-32")),
        pytest.param(build_workbook(), id="xlsx"),
    ],
)
def test_spreadsheet_csv_variants_give_same_rows(tmp_path, text):
    assert write_and_read_rows(tmp_path / "a.csv", text) == [("fishing boat", 12.5), ("渔船, 大", 1204.25)]


@pytest.mark.parametrize("text", ['length_m,beam\n"1,500",2', "length_m;beam\n1.500;2,5", "length_m;beam\n1,500;2.5"])
def test_possible_thousands_separator_is_rejected(tmp_path, text):
    with pytest.raises(InputError, match=r"line 2: length_m is '1.500'.*thousands"):
        write_and_read_rows(tmp_path / "a.csv", text)


@pytest.mark.parametrize("text", ["length_m\n1.500", "length_m;beam\n1,500;2,5", 'length_m,beam\n"1,500","2,5"'])
def test_three_decimals_parse_with_consistent_decimal_separator(tmp_path, text):
    assert write_and_read_rows(tmp_path / "a.csv", text) == [("", 1.5)]


def test_text_cells_round_trip_with_formulas_escaped(tmp_path, rng):
    names = ["".join(rng.choice(list('=+-@",;|渔a'), rng.integers(1, 6))) for _ in range(200)]
    write_table(
        path := tmp_path / "a.csv", ["class", "length_m"], [{"class": name, "length_m": -1.5} for name in names]
    )
    assert write_and_read_rows(path, path.read_bytes()) == [(name, -1.5) for name in names]
    assert not any(row[0][0] in "=+-@" for row in csv.reader(path.read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize(
    ("content", "trial_count"), [(TABLE.encode(), 200), (build_workbook(), 60)], ids=["csv", "xlsx"]
)
def test_corrupted_tables_parse_or_raise_input_error(tmp_path, rng, content, trial_count):
    messages = []
    for _ in range(trial_count):
        try:
            rows = write_and_read_rows(tmp_path / "a.csv", corrupt_bytes(content, rng))
        except InputError as error:
            messages.append(str(error))
        else:
            assert not any(math.isinf(length) for _, length in rows)
    assert len(messages) > trial_count / 10
    assert all("a.csv" in message for message in messages)


def test_xlsx_number_format_gives_the_unit(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(build_workbook())
    assert read_table(tmp_path / "a.xlsx", ["length_m"])[0].parse_quantity("length_m") == (12.5, "ft")


def test_workbook_with_two_tables_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Sheet1, Sheet2"):
        write_and_read_rows(tmp_path / "a.xlsx", build_workbook(sheet_count=2))


def test_streamed_file_appears_only_on_success(tmp_path):
    with open_csv_writer(tmp_path / "a.csv", ["name", "x"], bom=False, line_ending="\n") as write_rows:
        write_rows([["=a", -1.5], [None, math.nan]])
        assert not (tmp_path / "a.csv").exists()
    assert (tmp_path / "a.csv").read_bytes() == b"name,x\n'=a,-1.5\n,\n"
