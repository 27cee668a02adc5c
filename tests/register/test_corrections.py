import json
from dataclasses import replace

import numpy as np
import pytest
import shapely

from shipdet.errors import InputError
from shipdet.geometry.boxes import to_corners
from shipdet.geometry.geodesy import Origin
from shipdet.register.comparison import compare_registers
from shipdet.register.geojson import build_geometry, write_vessel_geojson
from shipdet.register.html_report import write_report
from shipdet.register.length_classes import classify_length
from shipdet.register.records import VesselRecord
from shipdet.register.storage import lock_survey_directory, read_register, save_register


def test_corrected_length_updates_every_derived_value(survey_directory, edit_table):
    register = edit_table(lambda rows: rows[0].update(length_m="11.2"))
    record = register.records[0]
    assert (record.length_low_m, record.length_high_m, record.length_class) == (None, None, "under 12 m")
    assert (record.measured_length_m, record.corrected, record.beam_low_m) == (20, "length_m", 3.8)
    assert shapely.Polygon(record.outline).bounds == pytest.approx((34.4, -2, 45.6, 2))
    (correction,) = read_register(survey_directory).corrections
    assert (correction.reviewer, correction.vessel_id, correction.values) == ("reviewer", 1, {"length_m": 11.2})


def test_restoring_the_measured_length_restores_its_interval(survey_directory, edit_table):
    expected = read_register(survey_directory).records
    edit_table(lambda rows: rows[0].update(length_m="11.2", length_low_m="11", length_high_m="12.1"))
    assert read_register(survey_directory).records[0].near_class_limit == "yes"
    assert edit_table(lambda rows: rows[0].update(length_m="20")).records == expected


def test_compare_applies_edits_that_are_not_logged_yet(survey_directory, edit_table):
    edit_table(lambda rows: rows[0].update(length_m="19.2"), save=False)
    (survey_directory / "licenses.csv").write_text("id,length_m\n1,18.9\n")
    assert compare_registers(survey_directory / "vessels.csv", survey_directory / "licenses.csv").rows[0].flag == ""


def test_edited_position_moves_the_outline(edit_table):
    outline = edit_table(lambda rows: rows[0].update(latitude="43.5009")).records[0].outline
    assert np.mean(outline, axis=0) == pytest.approx((40, -100), abs=0.05)


def test_rejected_id_is_not_reused_and_can_be_restored(edit_table):
    deleted_rows = []
    edit_table(lambda rows: deleted_rows.append(rows.pop()))
    added = edit_table(lambda rows: rows.append({"class": "TUG", "length_m": "30 ft"})).records[-1]
    assert (added.id, added.class_name, added.length_m, added.corrected) == (4, "tug", 9.14, "added")
    register = edit_table(lambda rows: rows.extend(deleted_rows))
    assert [record.id for record in register.records] == [1, 2, 3, 4]
    assert [correction.action for correction in register.corrections] == ["reject", "add", "restore"]


def test_rejecting_a_vessel_clears_its_duplicate_flag(edit_table):
    assert edit_table(lambda rows: rows.pop(0)).records[-1].suspected_duplicate_of is None


def test_added_columns_and_marks_reach_every_output(survey_directory, edit_table):
    register = edit_table(lambda rows: rows[0].update({"Hull No.": "=辽<b>7", "Notes": "", "length_m": "11.2"}))
    write_report(survey_directory, register)
    write_vessel_geojson(survey_directory, register)
    features = json.loads((survey_directory / "vessels.geojson").read_bytes())["features"]
    assert [feature["properties"]["Hull No."] for feature in features] == ["=辽<b>7", None, None]
    page = (survey_directory / "report.html").read_text(encoding="utf-8")
    for text in ("=辽&lt;b&gt;7", "Corrected: length_m", "Measured: 20.0", "Corrected by reviewer", "May be"):
        assert text in page
    assert "Hull No.,Notes" in (survey_directory / "vessels.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        *(({"length_m": value}, "length_m is") for value in ("-5", "0", "1e20", "long")),
        ({"latitude": "16.4", "longitude": "43.5"}, "swapped"),
        ({"latitude": ""}, "both latitude and longitude"),
        ({"class": ""}, "class is empty"),
        ({"id": "1.5"}, "positive integer"),
        ({"id": "101"}, "those of id 1"),
        ({"": "note"}, "no heading"),
    ],
)
def test_invalid_edit_names_its_line(edit_table, cells, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        edit_table(lambda rows: rows[0].update(cells))


@pytest.mark.parametrize("columns", [["tracks"], ["latitude", "longitude"], ["beam_m"]])
def test_renumbered_rows_are_rejected(edit_table, columns):
    def renumber_rows(rows):
        selected_columns = ["class", "length_m", *columns]
        rows[:] = [{"id": index} | {key: row[key] for key in selected_columns} for index, row in enumerate(rows[1:], 1)]

    with pytest.raises(InputError, match="those of id 2"):
        edit_table(renumber_rows)


def test_interrupted_log_write_is_completed(survey_directory, edit_table):
    register = edit_table(lambda rows: rows[0].update(length_m="19.5"), save=False)
    (survey_directory / "corrections.jsonl").write_text('{"action": "ed')
    save_register(survey_directory, read_register(survey_directory))
    assert read_register(survey_directory).records == register.records


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n", b"\r"])
def test_log_that_an_editor_saved_loses_no_entry(survey_directory, edit_table, line_ending):
    edit_table(lambda rows: (rows[0].update(length_m="19.5"), rows.pop()))
    path = survey_directory / "corrections.jsonl"
    path.write_bytes(line_ending.join(path.read_bytes().splitlines()))
    edit_table(lambda rows: rows[1].update(length_m="13"))
    assert [entry.vessel_id for entry in read_register(survey_directory).corrections] == [3, 1, 2]


def test_table_that_cannot_be_replaced_is_logged_once(survey_directory, edit_table, monkeypatch):
    def deny_write(*_):
        raise PermissionError

    monkeypatch.setattr("shipdet.register.storage.write_vessel_table", deny_write)
    register = edit_table(lambda rows: (rows[1].update(length_m="12.3"), rows.pop(0)))
    assert read_register(survey_directory).corrections == register.corrections


def test_random_edits_round_trip_with_consistent_derived_values(survey_directory, edit_table, rng):
    def edit_randomly(rows):
        row = rows[rng.integers(len(rows))]
        match rng.integers(5):
            case 0 if len(rows) > 1:
                rows.remove(row)
            case 1:
                rows.append({"class": "barge", "length_m": round(rng.uniform(3, 40), 2)})
            case 2:
                row["note"] = rng.choice(["", "-a", "b; c"])
            case _:
                row[rng.choice(["length_m", "beam_m", "length_low_m"])] = round(rng.uniform(3, 40), 2)
        expected_lengths[:] = [float(row["length_m"]) for row in rows]

    expected_lengths = []
    measurements = read_register(survey_directory).metadata.vessels
    for _ in range(40):
        register = edit_table(edit_randomly)
        assert [record.length_m for record in register.records] == expected_lengths
        for record in register.records:
            assert record.length_class == classify_length(record.length_m)
            assert (record.length_low_m or 0) <= record.length_m <= (record.length_high_m or np.inf)
        reopened = read_register(survey_directory)
        assert not reopened.pending_corrections
        assert reopened.records == register.records
        assert reopened.metadata.vessels == measurements


def test_lock_excludes_a_second_writer_and_removes_only_temporary_files(tmp_path):
    for name in (".0123456789ab.mp4", ".notes.txt"):
        (tmp_path / name).touch()
    with lock_survey_directory(tmp_path), pytest.raises(InputError, match="Another shipdet command"):
        lock_survey_directory(tmp_path).__enter__()
    assert not (tmp_path / ".0123456789ab.mp4").exists()
    assert (tmp_path / ".notes.txt").exists()


def test_outline_is_cut_at_the_antimeridian(rng):
    record = VesselRecord(id=1, class_name="tug")
    for longitude in [180, -180, *rng.uniform(179.99998, 180, 20)]:
        corners = to_corners(np.array([[0, 0, 20, 5, rng.uniform(-3, 3)]]))[0]
        record = replace(record, outline=corners.tolist())
        geometry = shapely.geometry.shape(build_geometry(record, Origin(-16.8, longitude)))
        expected = shapely.geometry.shape(build_geometry(record, Origin(-16.8, 0)))
        assert geometry.is_valid
        assert [part.exterior.is_ccw for part in geometry.geoms] == [True, True]
        assert geometry.area == pytest.approx(expected.area, rel=1e-3, abs=0)
