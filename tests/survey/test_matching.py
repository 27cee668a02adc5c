import pandas as pd
import pytest

# YOLO-LFVM's Table 4: id, then the actual and measured length, and the actual and measured beam.
TABLE_4 = [
    (1, 36.5, 35.0, 6.3, 6.2), (2, 41.3, 41.6, 6.7, 6.9), (4, 36.8, 35.5, 6.2, 6.1), (5, 41.5, 42.0, 7.5, 7.2),
    (13, 19.8, 20.6, 4.8, 4.6), (14, 28.9, 30.8, 8.9, 9.3), (15, 19.6, 19.0, 4.6, 4.4), (17, 43.9, 45.6, 7.6, 7.4),
    (19, 8.9, 8.7, 2.7, 2.6), (20, 42.0, 41.7, 6.0, 6.9),
]  # fmt: skip
REFERENCE_CSV = "id,length_m,beam_m\n" + "".join(f"{row[0]},{row[1]},{row[3]}\n" for row in TABLE_4)


@pytest.fixture
def run_compare(shipdet, tmp_path):
    def compare_with_reference(reference_csv, status=0):
        (tmp_path / "vessels.csv").write_text(
            "id,length_m,beam_m\n" + "".join(f"{row[0]},{row[2]},{row[4]}\n" for row in TABLE_4)
        )
        (tmp_path / "卷尺.CSV").write_bytes(
            reference_csv if isinstance(reference_csv, bytes) else reference_csv.encode()
        )
        return shipdet("compare", tmp_path / "vessels.csv", tmp_path / "卷尺.CSV", status=status)

    return compare_with_reference


@pytest.mark.parametrize(
    "tape",
    [
        REFERENCE_CSV,
        REFERENCE_CSV.encode("utf-16"),
        REFERENCE_CSV.replace("id,length_m,beam_m", "序号,船长(米),型宽（米）").encode("gbk"),
        REFERENCE_CSV + "Grand total,319.2,61.3\n",
        "\ufeff" + REFERENCE_CSV.replace("\n", "\r\n") + ",,\r\n",
        "sep=;\nTape, May\n\n" + REFERENCE_CSV.replace(",", ";").replace(".", ","),
        REFERENCE_CSV.replace(",", "\t").upper(),
        REFERENCE_CSV.replace("36.5", "３６．５") + "Total:,319.2,61.3\n",
        REFERENCE_CSV.replace("id,length_m,beam_m", "No., Length (m), Breadth")
        .replace("\n1", "\nID1")
        .replace(".5,", ".5 m,"),
    ],
)
def test_compare_reproduces_published_table_4(run_compare, tape):
    output = run_compare(tape)
    assert "Mean length error: 3.01%" in output
    assert "Mean beam error: 4.45%" in output
    assert "New: 0. Missing: 0." in output


@pytest.mark.parametrize(
    ("tape", "message"),
    [
        (REFERENCE_CSV.replace("36.5", "36,5"), "line 2: more cells"),
        (REFERENCE_CSV.replace("36.5", "36 cubits"), "line 2: length_m is '36 cubits'"),
        (REFERENCE_CSV.replace("\n2,", "\n1,"), "repeated"),
        (REFERENCE_CSV.replace("8.9,2.7", "-1,2.7"), "line 10"),
        ("", "no line names"),
    ],
)
def test_compare_reports_invalid_reference_csv(run_compare, tape, message):
    output = run_compare(tape, status=1)
    assert "卷尺.CSV" in output
    assert message in output


def test_compare_matches_license_register_by_position(shipdet, surveyed, tmp_path):
    licenses = pd.read_csv(surveyed / "vessels.csv")[["id", "length_m", "latitude", "longitude"]]
    licenses["id"] = "=LIC-" + licenses.id.astype(str)
    licenses.loc[0, "latitude"] += 0.01  # no position match: one `new` and one `missing` row
    licenses.loc[1, "length_m"] *= 0.9
    licenses.loc[2, "length_m"] *= 0.99  # within the interval
    licenses[::-1].to_csv(tmp_path / "licenses.csv", index=False)
    shipdet("compare", surveyed / "vessels.csv", tmp_path / "licenses.csv", "--out", tmp_path / "out.csv")
    flagged = (
        pd.read_csv(tmp_path / "out.csv")
        .dropna(subset="flag")
        .fillna({"id": 0, "reference_id": ""})[["id", "reference_id", "flag"]]
    )
    # The flight is oblique, so its lengths are upper bounds, and cannot prove that a vessel is oversize.
    assert flagged.values.tolist() == [[1, "", "new"], [2, "'=LIC-2", "inconclusive"], [0, "'=LIC-1", "missing"]]

    vessels = pd.read_csv(surveyed / "vessels.csv").assign(scale_flags="", pitch_deg=-90)
    vessels.to_csv(tmp_path / "nadir.csv", index=False)
    shipdet("compare", tmp_path / "nadir.csv", tmp_path / "licenses.csv", "--out", tmp_path / "nadir-out.csv")
    assert pd.read_csv(tmp_path / "nadir-out.csv").flag.dropna().tolist() == ["new", "oversize", "missing"]
