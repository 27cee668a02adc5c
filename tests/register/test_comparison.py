import contextlib

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from shipdet.errors import InputError
from shipdet.geometry.geodesy import Origin
from shipdet.register.comparison import compare_registers
from shipdet.register.matching import match_by_position
from shipdet.register.strategies import MatchingStrategy
from shipdet.register.vessel_lists import ListedVessel, read_vessel_list

SURVEY = "id,length_m,latitude,longitude\n1,20,43.5,16.4\n2,10,43.5002,16.4\n3,30,43.5004,16.4\n"
NUMBERED_SURVEY = "id,length_m,hull_number\n1,20,AB-1\n2,10,AB-2\n3,30,\n"


@pytest.fixture
def compare(tmp_path):
    def compare_tables(reference, survey=SURVEY, by=None):
        (tmp_path / "survey.csv").write_text(survey, encoding="utf-8")
        (tmp_path / "licenses.csv").write_text(reference, encoding="utf-8")
        rows = compare_registers(tmp_path / "survey.csv", tmp_path / "licenses.csv", by and MatchingStrategy(by)).rows
        return [(row.id, row.reference_id, row.flag) for row in rows]

    return compare_tables


@pytest.mark.parametrize(
    "table",
    [
        "Length,Beam,Unit\n50,10,ft",
        "Length,Beam\n(ft),m\n50,3.048",
        "id,length_m,beam_m,lat,lon\n1,15.24,3.048,43,16\nTotal,15.24,3.048,43,16",
        "LOA (feet),Beam [ft]\n50,10",
        "Length in feet,Breadth (cm)\n50,304.8",
        "Length,Beam\n50 ft,10'",
        "Length,Beam\n49 ft 12 in,9′ 12″",
        "All sizes in feet\nLength,Beam\n50,10",
        "Length (ft),Length (m),Beam (ft)\n50,15.24,10",
        "船长(英尺),型宽(米),单位\n50,3.048,渔业公司",
        "船长,总长,型宽\n14,15.24米,3.048",
    ],
)
def test_units_are_converted_to_meters(tmp_path, table):
    (tmp_path / "a.csv").write_text(table, encoding="utf-8")
    (vessel,) = read_vessel_list(tmp_path / "a.csv")
    assert (vessel.length_m, vessel.beam_m) == pytest.approx((15.24, 3.048))


@pytest.mark.parametrize(
    "coordinates",
    ["-16.5,-120.26", "16.5 S,120.26°W", "16°30'S,120°15′36″ W", "16 30 00 S,120 15.6 W", "-120.26,-16.5"],
)
def test_coordinate_notations(tmp_path, coordinates):
    (tmp_path / "a.csv").write_text(f"Length,Lat,Lon (deg)\n5,{coordinates}", encoding="utf-8")
    assert read_vessel_list(tmp_path / "a.csv")[0].position == pytest.approx((-16.5, -120.26))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("id,length,lat,lon\n1,30,43.5004,16.4\n2,12,,\n", "line 3 has no latitude.*--by place"),
        ("id,length,lat,lon\n1,30,43.5004,16.4\n2,12,0,0\n", "line 3 has no latitude"),
        ("id,hull_number,length\n1,AB-2,10\n", "by hull number"),
        ("No.,Name,Length\n1,Alpha,10\n", "serial numbers"),
        ("id,length\n1,10\n2,30\n3,20\n", "unrelated lengths"),
        ("id,length\n1,65\n2,33\n3,98\n", "in feet"),
        ("id,length_m,unit\n1,65,ft\n", "the unit is 'ft'"),
        ("id,length,unit\n1,65,cubit\n", "unit is 'cubit'"),
    ],
)
def test_ambiguous_reference_is_rejected(compare, reference, message):
    with pytest.raises(InputError, match=message):
        compare(reference)


def test_rows_without_coordinates_are_not_missing(compare):
    rows = compare("name,length,lat,lon\nA,30,43.5004,16.4\nB,12,,\n,0,43.6,16.4\n", by="place")
    assert rows[2:] == [("3", "A", ""), ("", "B", "unidentified"), ("", "line 4", "missing")]


def test_swapped_coordinates_are_restored(compare):
    assert compare("id,length,lat,lon\n7,15,16.4,43.5\n")[0] == ("1", "7", "oversize")


def test_hull_numbers_take_precedence_over_serial_numbers(compare):
    rows = compare("id,Hull No.,length\n1,ab 2,10\n2,ＡＢ１,20\n", NUMBERED_SURVEY)
    assert rows == [("1", "2", ""), ("2", "1", ""), ("3", "", "unidentified")]


@pytest.mark.parametrize(
    ("reference", "survey", "by"),
    [
        ("id,length,lat,lon\n7,12,43.50001,16.4\n8,13,43.49999,16.4\n", SURVEY, None),
        ("id,hull_number,length\n7,AB-1,20\n8,AB-1,12\n", NUMBERED_SURVEY, None),
        ("id,hull_number,length\n1,AB-2,10\n", NUMBERED_SURVEY, "id"),
    ],
)
def test_doubtful_match_is_never_oversize(compare, reference, survey, by):
    rows = compare(reference, survey, by)
    assert {flag for vessel_id, reference_id, flag in rows if vessel_id == "1" or reference_id} == {"ambiguous"}


def test_unreliable_size_is_never_oversize(compare):
    survey = "id,length_m,scale_flags\n1,20,deck height assumed; oblique view\n2,20,deck height assumed\n"
    assert [flag for *_, flag in compare("id,length\n1,12\n2,12\n", survey)] == ["inconclusive", "oversize"]


def test_two_vessels_at_one_licensed_berth_are_not_new(compare):
    survey = "id,length_m,lat,lon\n1,20,43.50001,16.4\n2,19,43.49999,16.4\n"
    assert [flag for *_, flag in compare("id,length,lat,lon\n7,12,43.5,16.4\n", survey)] == ["ambiguous"] * 2


def test_position_matching_equals_dense_optimal_assignment(rng):
    origin = Origin(43.5, 16.4)
    for _ in range(30):
        points = rng.uniform(0, 25, (2, 10, 2))
        surveyed, references = (
            [ListedVessel(length_m=10, position=origin.to_geodetic(point)) for point in group] for group in points
        )
        distances_m = np.linalg.norm(points[0][:, None] - points[1], axis=2)
        costs = np.where(distances_m <= 5, distances_m, 10)  # an unmatched vessel costs twice the radius
        matches = [match for match in match_by_position(surveyed, references) if not match.is_alternative]
        total = sum(costs[match[:2]] for match in matches) + 10 * (10 - len(matches))
        assert total == pytest.approx(costs[linear_sum_assignment(costs)].sum(), abs=1e-3)


def test_random_cells_parse_or_raise_input_error(tmp_path, rng):
    tokens = ["12", "0", "-", ".", "5", "e9", " ", "ft", "'", "″", "°", "N", "米", "²", "٣", "合计"]
    vessels = []
    for _ in range(300):
        cells = ["1", "12", "3", "43", "16"]
        cells[rng.integers(5)] = "".join(rng.choice(tokens, rng.integers(4)))
        (tmp_path / "a.csv").write_text("id,length,beam,lat,lon\n" + ",".join(cells), encoding="utf-8")
        with contextlib.suppress(InputError):
            vessels += read_vessel_list(tmp_path / "a.csv")
    assert 50 < len(vessels) < 300
    assert all(vessel.length_m is None or 0 < vessel.length_m <= 500 for vessel in vessels)
