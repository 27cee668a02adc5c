import json
import zipfile
from dataclasses import replace

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
from typer.testing import CliRunner

from shipdet.cli import app
from shipdet.errors import InputError
from shipdet.register.corrections import Correction
from shipdet.register.geojson import compute_heading_deg
from shipdet.register.gis_files import write_gis_files
from shipdet.register.length_classes import classify_length, parse_length_limits
from shipdet.register.records import RecordingMetadata, VesselRecord
from shipdet.register.storage import Register, read_metadata
from shipdet.register.zone_files import read_zones
from shipdet.survey.measurement.keyframes import create_keyframe

GEOD = pyproj.Geod(ellps="WGS84")
# The fixture's vessels are at longitudes 16.40049, 16.40099 and 16.40148.
ZONES = {
    ("北港", "harbor"): shapely.box(16.4, 43.499, 16.4012, 43.501),
    ("Berth 4", "berth"): shapely.box(16.4008, 43.4995, 16.4011, 43.5005),
    ("Yard", "Land"): shapely.box(16.4012, 43.499, 16.402, 43.501),
}


def write_zones(path, crs="EPSG:4326", **options):
    transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    polygons = shapely.transform(list(ZONES.values()), transformer.transform, interleaved=False)
    columns = list(np.array(list(ZONES), object).T)
    options |= {"driver": "LIBKML"} if path.suffix == ".kml" else {}
    pyogrio.raw.write(
        path, shapely.to_wkb(polygons), columns, ["Name", "TYPE"], geometry_type="Polygon", crs=crs, **options
    )
    return path


def read_layer(path, layer):
    info, _, geometries, columns = pyogrio.raw.read(path, layer=layer)
    return shapely.from_wkb(geometries), {
        name: list(column) for name, column in zip(info["fields"], columns, strict=True)
    }


@pytest.mark.parametrize("longitude", [16.4, 179.9993])
@pytest.mark.parametrize("name", ["vessels.gpkg", "vessels.kml"])
def test_layers_read_back_with_their_geodesic_sizes(survey_directory, name, longitude):
    metadata = replace(
        read_metadata(survey_directory),
        origin=(43.5, longitude),
        path=[(0, 0), (120, 50)],
        recordings=[RecordingMetadata(name="a.mp4", start_time="2024-05-23T17:36:01")],
        keyframes=[create_keyframe("a.mp4", 0, 0, (200, 100), np.eye(3))],
    )
    write_gis_files(survey_directory, Register(metadata))
    outlines, columns = read_layer(survey_directory / name, "vessels")
    areas_m2 = [GEOD.geometry_area_perimeter(outline)[0] for outline in outlines]
    assert areas_m2 == pytest.approx([80, 48.8, 120], rel=0.001)
    assert list(map(float, columns["length_m"])) == [20, 12.2, 30]
    assert list(map(int, columns["heading_deg"])) == [90] * 3
    assert columns["survey_date"] == ["2024-05-23"] * 3
    (path,), path_columns = read_layer(survey_directory / name, "flight_path")
    assert GEOD.geometry_length(path) == pytest.approx(130, abs=0.01)
    assert path_columns["survey_id"] == columns["survey_id"][:1]
    (coverage,), _ = read_layer(survey_directory / name, "area_covered")
    assert GEOD.geometry_area_perimeter(coverage)[0] == pytest.approx(20_000, rel=0.001)


def test_added_columns_and_vessels_reach_both_files(survey_directory, edit_table):
    def edit_rows(rows):
        rows[0].update({"FID": "辽<b>7&", "Survey_ID": "mine"})
        rows.append({"class": "tug", "latitude": "43.5001", "longitude": "16.4"})

    write_gis_files(survey_directory, edit_table(edit_rows))
    outlines, columns = read_layer(survey_directory / "vessels.gpkg", "vessels")
    assert columns["FID_"] == ["辽<b>7&", None, None, None]
    assert np.isnan(columns["length_m"][3])
    assert outlines[3] is None
    assert read_layer(survey_directory / "vessels.gpkg", "positions")[0][3] == shapely.Point(16.4, 43.5001)
    _, columns = read_layer(survey_directory / "vessels.kml", "vessels")
    assert "辽&lt;b&gt;7&amp;" in columns["description"][0]


def test_survey_without_vessels_has_an_empty_layer(survey_directory):
    write_gis_files(survey_directory, Register(replace(read_metadata(survey_directory), vessels=[])))
    assert read_layer(survey_directory / "vessels.gpkg", "vessels")[1]["length_m"] == []


@pytest.mark.parametrize(
    ("angle_deg", "course_deg", "expected_deg"), [(0, None, 90), (-60, None, 30), (-60, 200, 210), (-85, 355, 5)]
)
def test_heading_follows_the_hull_and_the_course(angle_deg, course_deg, expected_deg):
    record = VesselRecord(id=1, class_name="tug", box=(0, 0, 9, 3, np.radians(angle_deg)), course_deg=course_deg)
    assert compute_heading_deg(record) == expected_deg


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.geojson", "EPSG:4326"), ("a.kml", "EPSG:4326"), ("a.gpkg", "EPSG:3857"), ("a.shp", "EPSG:32633")],
)
def test_zones_name_vessels_and_exclude_land(survey_directory, name, crs):
    metadata = replace(read_metadata(survey_directory), zones=read_zones(write_zones(survey_directory / name, crs)))
    assert [record.zone_name for record in Register(metadata).records] == ["北港", "北港 / Berth 4"]


def test_vessel_on_land_can_be_restored(survey_directory):
    metadata = replace(read_metadata(survey_directory), zones=read_zones(write_zones(survey_directory / "a.gpkg")))
    register = Register(metadata, [Correction(action="restore", vessel_id=3, reviewer="reviewer")])
    assert register.records[-1].zone_name == "Yard"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_zone_file_encoding_does_not_matter(tmp_path, encoding):
    expected = read_zones(write_zones(tmp_path / "a.geojson"))
    (tmp_path / "b.JSON").write_text((tmp_path / "a.geojson").read_text(encoding="utf-8"), encoding=encoding)
    assert read_zones(tmp_path / "b.JSON") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a valid .geojson file"),
        (json.dumps({"type": "Point", "coordinates": [16, 43]}), "contains no polygon"),
        (json.dumps({"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [["a"]]}}), "no valid geometry"),
        (shapely.to_geojson(shapely.box(36, 120, 36.1, 120.1)), "swapped or projected"),
    ],
)
def test_invalid_zone_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "a.geojson").write_text(content)
    with pytest.raises(InputError, match=message):
        read_zones(tmp_path / "a.geojson")


def test_length_limits_set_the_classes_and_their_flags(survey_directory):
    metadata = replace(read_metadata(survey_directory), length_limits_m=parse_length_limits("7.5, 15,20.5"))
    assert [(record.length_class, record.near_class_limit) for record in Register(metadata).records] == [
        ("15 to 20.5 m", "yes"),
        ("7.5 to 15 m", "no"),
        ("over 20.5 m", "no"),
    ]


def test_length_at_a_limit_has_the_class_whose_name_includes_it():
    assert [classify_length(12), classify_length(24), classify_length(9, [9])] == ["12 to 24 m"] * 2 + ["9 m and over"]


@pytest.mark.parametrize("text", ["", "24,12", "12,12", "0,12", "nan", "12,900", "12;24"])
def test_invalid_length_limits_are_refused(text):
    with pytest.raises(InputError, match="--length-classes"):
        parse_length_limits(text)


def test_report_command_replaces_zones_and_limits_without_logging_corrections(survey_directory):
    zones_path = write_zones(survey_directory / "zones.gpkg")
    for flags in (["--zones", str(zones_path), "--length-classes", "15"], []):
        assert CliRunner().invoke(app, ["report", str(survey_directory), *flags]).exit_code == 0
    _, columns = read_layer(survey_directory / "vessels.gpkg", "vessels")
    assert columns["length_class"] == ["15 m and over", "under 15 m"]
    assert columns["zone_name"] == ["北港", "北港 / Berth 4"]
    assert not (survey_directory / "corrections.jsonl").exists()


@pytest.mark.parametrize(("name", "archive_name", "encoding"), [("a.kml", "b.kmz", None), ("a.shp", "b.zip", "GBK")])
def test_archived_zones_keep_their_fields(tmp_path, name, archive_name, encoding):
    write_zones(tmp_path / name, encoding=encoding)
    (tmp_path / "a.cpg").unlink(missing_ok=True)
    with zipfile.ZipFile(tmp_path / archive_name, "w") as archive:
        for path in tmp_path.glob("a.*"):
            archive.write(path, f"port/{path.name}")
    zones = read_zones(tmp_path / archive_name)
    assert [(zone.name, zone.is_land) for zone in zones] == [("北港", False), ("Berth 4", False), ("Yard", True)]
