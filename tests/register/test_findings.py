import csv
import math
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from openpyxl import Workbook
from typer.testing import CliRunner

from shipdet.cli import app
from shipdet.errors import InputError
from shipdet.geometry.geodesy import Origin
from shipdet.io.images import write_image
from shipdet.register.columns import round_fields
from shipdet.register.findings import Finding, derive_findings, describe_finding
from shipdet.register.license_check import judge_length
from shipdet.register.records import Keyframe, RecordingMetadata, SurveyMetadata, VesselMeasurement, VesselObservation
from shipdet.register.references import REFERENCES_FILE_NAME, read_references
from shipdet.register.statuses import Reason, Status
from shipdet.register.storage import Register, save_register
from shipdet.register.vessel_lists import UNRELIABLE_SCALE_FLAGS, ListedVessel, read_license_list
from shipdet.survey.calibration.assumptions import ScaleFlag
from shipdet.survey.matching.reference_import import import_references
from shipdet.survey.measurement.keyframes import create_keyframe

ORIGIN = Origin(43.5, 16.4)
START_TIME_UTC = datetime(2026, 5, 4, 9, 30)
RECORDING = RecordingMetadata(name="a.mp4", start_time="2026-05-04T11:30:00", start_s=0)
MMSI = 238000001


def create_vessel(x=0.0, y=0.0, length_m=20.0, angle_rad=0.0, time_s=10.0, source="a.mp4", **fields):
    latitude, longitude = ORIGIN.to_geodetic(np.array([x, y]))
    observation = VesselObservation(source=source, frame_index=0, time_s=time_s, corners=[(0, 0)] * 4)
    sizes = {"length_m": length_m, "length_low_m": length_m / 1.04, "length_high_m": length_m * 1.04}
    pose = {"latitude": latitude, "longitude": longitude, "box": (x, y, length_m, length_m / 4, angle_rad)}
    return round_fields(sizes | pose | {"beam_m": length_m / 4, "observations": [observation]} | fields)


def save_survey(directory, vessels, east_m=500, **fields):
    footprint = [(-500, -500), (east_m, -500), (east_m, 500), (-500, 500)]
    keyframe = Keyframe(
        source="a.mp4", frame_index=0, time_s=0, size=(8, 8), homography=np.eye(3).tolist(), footprint=footprint
    )
    metadata = SurveyMetadata(
        sources=["a.mp4"], videos=[], model="overhead", class_names=["tug"], metric=True, origin=tuple(ORIGIN),
        seconds=120, path=[(0, 0)], notes=[], problems=[], recordings=[RECORDING], keyframes=[keyframe],
        vessels=[VesselMeasurement(id=index, class_name="tug", **vessel) for index, vessel in enumerate(vessels, 1)],
    )  # fmt: skip
    register = Register(replace(metadata, **fields))
    save_register(directory, register)
    return register


def match_survey(directory, register, **files):
    import_references(directory, register, **files)
    return derive_findings(register, read_references(directory))


@pytest.fixture
def match_licenses(tmp_path):
    def match_vessels(vessels, rows):
        (tmp_path / "licenses.csv").write_text(f"Hull No.,Length\n{rows}", encoding="utf-8")
        findings = match_survey(tmp_path, save_survey(tmp_path, vessels), licenses=tmp_path / "licenses.csv")
        return [finding.status for finding in findings]

    return match_vessels


def format_target(mmsi, x, y, *, speed_m_s=0.0, heading=511, length=0, delays_s=range(-600, 601, 60), antenna=",,,"):
    """Return CSV rows of a target that is at (x, y) at the survey's start, and moves east."""
    rows = []
    for delay_s in delays_s:
        latitude, longitude = ORIGIN.to_geodetic(np.array([x + speed_m_s * delay_s, y]))
        time = START_TIME_UTC + timedelta(seconds=delay_s)
        rows.append(f"{mmsi},{time},{latitude},{longitude},{speed_m_s / 0.51444},90,{heading},{length},{antenna}\n")
    return "".join(rows)


@pytest.fixture
def match_ais(tmp_path):
    def match_vessels(vessels, *targets, utc_offset_h=2, **fields):
        (tmp_path / "ais.csv").write_text("MMSI,Timestamp,Lat,Lon,SOG,COG,Heading,Length,A,B,C,D\n" + "".join(targets))
        register = save_survey(tmp_path, vessels, **fields)
        findings = match_survey(tmp_path, register, ais=tmp_path / "ais.csv", utc_offset_h=utc_offset_h)
        return [(finding.status, finding.mmsi) for finding in findings]

    return match_vessels


@pytest.fixture
def match_previous(tmp_path):
    def match_vessels(vessels, earlier_vessels, east_m=500, earlier_east_m=500):
        save_survey(tmp_path / "earlier", earlier_vessels, earlier_east_m)
        return match_survey(tmp_path, save_survey(tmp_path, vessels, east_m), previous=tmp_path / "earlier")

    return match_vessels


@pytest.mark.parametrize(
    ("fields", "rows", "expected"),
    [
        ({}, "ab 101,20", "compliant"),
        ({}, "AB-101,18", "oversize"),
        ({}, "AB-101,59 ft", "oversize"),
        ({}, "AB-101,24", "undersize"),
        ({}, "AB-101,0", "inconclusive"),
        ({}, "AB-101,18\nAB-101,18", "oversize"),
        ({}, "AB-101,18\nAB-101,20", "ambiguous"),
        ({}, "CD-777,20", "unlicensed"),
        ({}, "AB-102,12", "ambiguous"),
        ({}, "AB-1O1,12", "ambiguous"),
        ({}, "ZX-AB-101,12", "ambiguous"),
        ({}, "0101,12", "ambiguous"),
        ({"hull_number_reading": ""}, "AB-101,12", "inconclusive"),
        ({"length_low_m": 17, "length_high_m": 23.5}, "AB-101,18", "inconclusive"),
        ({"scale_flags": "oblique view"}, "AB-101,12", "inconclusive"),
        ({"confidence": 0.3}, "AB-101,12", "inconclusive"),
        ({"scale_flags": "lens not calibrated"}, "AB-101,12", "oversize"),
    ],
)
def test_license_status(match_licenses, fields, rows, expected):
    assert match_licenses([create_vessel(**{"hull_number_reading": "AB-101"} | fields)], rows) == [expected]


def test_repeated_hull_number_is_ambiguous(match_licenses):
    vessels = [create_vessel(x, hull_number_reading="AB-1") for x in (0, 50)]
    assert match_licenses(vessels, "AB-1,12") == ["ambiguous"] * 2


def test_list_of_another_harbor_accuses_no_vessel(match_licenses):
    vessels = [create_vessel(50 * index, hull_number_reading=f"AB-{index}") for index in range(5)]
    assert match_licenses(vessels, "CD-777,12") == ["inconclusive"] * 5


def test_license_list_in_unstated_feet_is_refused(match_licenses, tmp_path):
    with pytest.raises(InputError, match="in feet"):
        match_licenses([create_vessel(x, hull_number_reading=f"AB-{x}") for x in (0, 50)], "AB-0,66\nAB-50,65")
    assert not (tmp_path / REFERENCES_FILE_NAME).exists()


def test_oblique_version_1_survey_accuses_no_vessel(tmp_path):
    (tmp_path / "licenses.csv").write_text("hull_number,length\nAB-1,12\n")
    register = save_survey(tmp_path, [create_vessel(hull_number_reading="AB-1", pitch_deg=-50)], recordings=[])
    assert match_survey(tmp_path, register, licenses=tmp_path / "licenses.csv")[0].status == "inconclusive"


def test_unreliable_flags_are_scale_flags():
    assert set(UNRELIABLE_SCALE_FLAGS) <= set(ScaleFlag)


@pytest.mark.parametrize(("ratio", "low", "high"), [(1, 0, 0.005), (1.1, 0.9, 1)])
def test_flagging_rate(rng, ratio, low, high):
    lengths_m = 20 * ratio * np.exp(rng.normal(0, 0.04 / 1.96, 20_000))
    vessels = (ListedVessel(length_m=m, length_low_m=m / 1.0408, length_high_m=m * 1.0408) for m in lengths_m.tolist())
    assert low <= np.mean([judge_length(vessel, 20) is Reason.TOO_LONG for vessel in vessels]) <= high


def test_mapped_headings_replace_recognized_ones(tmp_path):
    (tmp_path / "a.csv").write_text("序号,编号,Hull,Plate,Length,Size (ft),Lat\n1,7,steel,AB-1,n/a,50,quay 3\n", "gbk")
    (entry,) = read_license_list(tmp_path / "a.csv", {"hull_number": "plate", "length": "Size (ft)"})
    assert (entry.hull_number, entry.length_m) == ("AB-1", pytest.approx(15.24))
    assert entry.attributes == {"序号": "1", "编号": "7", "Hull": "steel", "Length": "n/a", "Lat": "quay 3"}


def test_every_reason_has_a_valid_template():
    finding = Finding(1, "AB-1", 0, 0, 20, (), licensed_length_m=18, mmsi=MMSI, previous_id=2, distance_m=3)
    assert all(describe_finding(finding._replace(reasons=(reason,))).endswith(".") for reason in Reason)
    assert {reason.status for reason in Reason} == set(Status)


def test_target_is_interpolated_to_each_vessels_time(match_ais):
    vessels = [create_vessel(150, time_s=30), create_vessel(150, 3, time_s=100), create_vessel(-100, 200)]
    statuses = match_ais(vessels, format_target(MMSI, 0, 0, speed_m_s=5, length=20))
    assert statuses == [("compliant", MMSI), ("no_ais", None), ("no_ais", None)]


def test_target_is_extrapolated_after_its_last_report(match_ais):
    target = format_target(MMSI, 0, 0, speed_m_s=5, delays_s=[-20])
    assert match_ais([create_vessel(150, time_s=30)], target) == [("compliant", MMSI)]


def test_pause_between_recordings_is_part_of_the_time(match_ais):
    recordings = [RECORDING, RecordingMetadata(name="b.mp4", start_time="2026-05-04T11:35:00", start_s=60)]
    vessels = [create_vessel(2 * 310, time_s=70, source="b.mp4")]
    assert match_ais(vessels, format_target(MMSI, 0, 0, speed_m_s=2), recordings=recordings) == [("compliant", MMSI)]


def test_size_outweighs_a_small_distance(match_ais):
    vessels = [create_vessel(0, 0, 12), create_vessel(0, 6, 30)]
    targets = [format_target(MMSI, 0, 2, length=30), format_target(MMSI + 1, 0, 4, length=12)]
    assert match_ais(vessels, *targets) == [("compliant", MMSI + 1), ("compliant", MMSI)]


def test_heading_separates_equal_vessels(match_ais):
    vessels = [create_vessel(-4, 0, angle_rad=0), create_vessel(0, 4, angle_rad=math.pi / 2)]
    assert match_ais(vessels, format_target(MMSI, 0, 0, heading=180)) == [("no_ais", None), ("compliant", MMSI)]


@pytest.mark.parametrize("fields", [{"length": 200, "heading": 270, "antenna": "180,20,25,25"}, {"length": 200}, {}])
def test_antenna_at_the_stern_matches_its_ship(match_ais, fields):
    assert match_ais([create_vessel(length_m=200)], format_target(MMSI, 80, 0, **fields)) == [("compliant", MMSI)]


def test_target_between_equal_vessels_accuses_neither(match_ais):
    vessels = [create_vessel(0, 0), create_vessel(0, 6)]
    assert match_ais(vessels, format_target(MMSI, 0, 2, length=20)) == [("ambiguous", None)] * 2


@pytest.mark.parametrize(
    ("target", "utc_offset_h", "expected"),
    [
        (format_target(MMSI, 300, 0), 2, "no_ais"),
        (format_target(MMSI, 300, 0), 1, "not_covered"),
        (format_target(MMSI, 4000, 0), 2, "not_covered"),
        (format_target(MMSI, 300, 0, delays_s=range(-900, -60, 60)), 2, "not_covered"),
        (format_target(MMSI, 300, 0, delays_s=[-1700, -1200, 1200, 1700]), 2, "not_covered"),
        (format_target(MMSI, 300, 0, delays_s=[0, 30]), 2, "not_covered"),
        ("", 2, "not_covered"),
    ],
    ids=["covered", "wrong offset", "distant", "ends early", "outage", "too short", "empty"],
)
def test_no_ais_needs_a_log_that_covers_the_survey(match_ais, target, utc_offset_h, expected):
    assert match_ais([create_vessel()], target, utc_offset_h=utc_offset_h) == [(expected, None)]


@pytest.mark.parametrize("fields", [{"confidence": 0.3}, {"suspected_duplicate_of": 9}])
def test_doubtful_detection_is_never_no_ais(match_ais, fields):
    assert match_ais([create_vessel(**fields)], format_target(MMSI, 300, 0)) == [("inconclusive", None)]


def test_utc_offset_is_never_guessed(match_ais):
    target = format_target(MMSI, 0, 0)
    recordings = [replace(RECORDING, start_time_utc="2026-05-04T09:30:00+00:00")]
    with pytest.raises(InputError, match="--utc-offset"):
        match_ais([create_vessel()], target, utc_offset_h=None)
    with pytest.raises(InputError, match=r"a\.mp4 states 2"):
        match_ais([create_vessel()], target, utc_offset_h=3, recordings=recordings)
    assert match_ais([create_vessel()], target, utc_offset_h=None, recordings=recordings) == [("compliant", MMSI)]


def test_gps_error_larger_than_a_berth_changes_nothing(match_previous, rng):
    points = np.array([(x, y) for x in range(-150, 150, 30) for y in range(0, 120, 4)], float)
    lengths_m = rng.uniform(9, 13, len(points))
    shifted_points = points @ np.array([[1, 0.01], [-0.01, 1]]) + (3, -6) + rng.normal(0, 0.3, points.shape)
    vessels, earlier_vessels = (
        [
            create_vessel(*point, length_m * rng.normal(1, 0.02))
            for point, length_m in zip(group, lengths_m, strict=True)
        ]
        for group in (points, shifted_points)
    )
    findings = match_previous(vessels[:40] + vessels[41:], earlier_vessels[:-1])
    assert [finding.previous_id for finding in findings] == [*range(1, 41), *range(42, 300), None, 41]
    assert [finding.status for finding in findings] == ["compliant"] * 298 + ["new", "missing"]


def test_changes_are_reported_only_where_both_flew(match_previous):
    findings = match_previous([create_vessel(200)], [create_vessel(0, length_m=30)], earlier_east_m=205)
    assert [finding.status for finding in findings] == ["not_covered", "missing"]
    findings = match_previous([create_vessel(0)], [create_vessel(200, length_m=30)], east_m=100)
    assert [finding.status for finding in findings] == ["new", "not_covered"]


@pytest.mark.parametrize(
    ("hull_numbers", "x", "length_m", "expected"),
    [
        (("AB-1", "ab1"), 80, 24, ["moved"]),
        (("", ""), 80, 20, ["moved"]),
        (("", ""), 80, 24, ["new", "missing"]),
        (("AB-1", "CD-2"), 0, 20, ["new", "missing"]),
        (("", ""), 4, 10, ["ambiguous", "ambiguous"]),
    ],
)
def test_change_of_one_vessel(match_previous, hull_numbers, x, length_m, expected):
    vessel = create_vessel(x, 0, length_m, hull_number_reading=hull_numbers[0])
    findings = match_previous([vessel], [create_vessel(hull_number_reading=hull_numbers[1])])
    assert [finding.status for finding in findings] == expected


@pytest.mark.parametrize(
    ("is_present", "expected"), [(True, ["inconclusive", "compliant"]), (False, ["missing", "new"])]
)
def test_images_tell_a_missed_detection_from_a_change(tmp_path, rng, is_present, expected):
    homography = [(0.25, 0, -30), (0, 0.25, -30), (0, 0, 1)]
    keyframe = create_keyframe("a.png", 0, 0, (240, 240), np.array(homography))
    registers = {}
    for name, vessels in {"listed": [create_vessel(5, 10)], "unlisted": []}.items():
        image = rng.integers(30, 70, (240, 240, 3), np.uint8)
        if vessels or is_present:
            image[150:170, 100:180] = 220
            image[155:165, 120:140] = 90
        registers[name] = save_survey(tmp_path / name, vessels, sources=["a.png"], keyframes=[keyframe])
        write_image(tmp_path / name / "a.png", image)
    statuses = [
        match_survey(tmp_path / name, registers[name], previous=tmp_path / other_name)[0].status
        for name, other_name in [("unlisted", "listed"), ("listed", "unlisted")]
    ]
    assert statuses == expected


def test_empty_surveys_are_matched(match_previous, match_ais):
    assert [finding.status for finding in match_previous([], [create_vessel()])] == ["missing"]
    assert [finding.status for finding in match_previous([create_vessel()], [])] == ["new"]
    assert match_ais([], format_target(MMSI, 0, 0)) == []


def test_outputs_follow_corrections_after_the_license_file_is_gone(survey_directory, edit_table):
    def read_matches():
        return list(csv.DictReader((survey_directory / "matches.csv").read_text("utf-8-sig").splitlines()))

    workbook = Workbook()
    for row in (["船名号", "船长(米)", "Owner", "Status"], ["AB-1", 16, "+cmd", "valid"], ["AB-<i>", 12.2]):
        workbook.active.append(row)
    workbook.save(path := survey_directory / "licenses.xlsx")
    hull_numbers = ["ab 1", "", "AB-2"]
    edit_table(lambda rows: [row.update(hull_number=text) for row, text in zip(rows, hull_numbers, strict=True)])
    result = CliRunner().invoke(app, ["match", str(survey_directory), "--licenses", str(path)])
    assert result.exit_code == 0, result.output
    assert [row["status"] for row in read_matches()] == ["oversize", "inconclusive", "unlicensed"]
    assert (read_matches()[0]["Owner"], read_matches()[0]["listed_Status"]) == ("'+cmd", "valid")
    assert "licensed for 16.0 m" in (survey_directory / "report.html").read_text("utf-8")

    path.unlink()
    edit_table(lambda rows: (rows[0].update(length_m="16.1"), rows[2].update(hull_number="<i>X9")), save=False)
    assert CliRunner().invoke(app, ["report", str(survey_directory)]).exit_code == 0
    assert read_matches()[0]["status"] == "compliant"
    report = (survey_directory / "report.html").read_text("utf-8")
    assert "oversize" not in report
    assert "<i>" not in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "nothing to match"), (["--previous", "absent"], "not a survey"), (["--ais", "a.csv"], "no date and time")],
)
def test_invalid_command_names_the_cause(survey_directory, arguments, message):
    result = CliRunner().invoke(app, ["match", str(survey_directory), *arguments])
    assert result.exit_code != 0
    assert message in result.output
