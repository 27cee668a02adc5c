import hashlib
import io
import json
import shutil
import string
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import rasterio
import shapely

from shipdet.annotations.reader import read_dataset
from shipdet.register.columns import EDITABLE_COLUMNS
from shipdet.register.findings import Finding
from shipdet.register.statuses import Reason, Status
from shipdet.review.evidence import list_views, render_view
from shipdet.review.translations import load_messages


@pytest.fixture
def oversize_vessel(client):
    vessel = client.post_edit("update", 1, hull_number="A-1", notes="<script>alert(1)</script>")["vessels"][0]
    licenses = f"hull_number,length_m\nA-1,{vessel['length_m'] / 2}\n"
    response = client.post("references", data={"licenses": (io.BytesIO(licenses.encode()), "许可.csv")})
    assert response.status_code == 200, response.json
    return vessel


def test_findings_follow_edits(client, oversize_vessel):
    assessment = client.get("assessment").json
    assert assessment["queue"][0][0] == 1
    assert assessment["findings"]["1"]["label"] == "Longer than its license"
    client.post_edit("update", 1, length_m=oversize_vessel["length_m"] / 2)
    assert client.get("assessment").json["findings"]["1"]["label"] == "Compliant"


@pytest.mark.parametrize(("language", "finding"), [("en", "Longer than its license"), ("zh", "超出部分大于测量误差")])
def test_report_has_findings_digests_and_escaped_text(client, review_flight, oversize_vessel, language, finding):
    html = Path(client.write_export("report", language=language, harbor="<b>Port")).read_text(encoding="utf-8")
    assert finding in html
    assert hashlib.sha256((review_flight / "flight.MP4").read_bytes()).hexdigest() in html
    assert "&lt;b&gt;Port" in html
    assert "<script>" not in html


def test_catalogs_are_complete():
    english, chinese = map(load_messages, ("en", "zh"))
    for section in ("report", "fields", "actions", "statuses", "length_classes"):
        assert english[section].keys() == chinese[section].keys()
    assert english["fields"].keys() >= EDITABLE_COLUMNS.keys() - {"latitude", "longitude"}
    assert english["statuses"].keys() == set(Status)
    assert chinese["reasons"].keys() == set(Reason.__members__)
    names = {name for text in chinese["reasons"].values() for _, name, *_ in string.Formatter().parse(text) if name}
    assert names <= set(Finding._fields)


def test_workbook_keeps_formulas_as_text(client, oversize_vessel):
    client.post_edit("update", 1, notes="=1+1")
    workbook = openpyxl.load_workbook(client.write_export("workbook"))
    assert workbook.sheetnames == ["Vessels", "Findings", "Corrections"]
    cells = {heading.value: cell for heading, cell in zip(workbook["Vessels"][1], workbook["Vessels"][2], strict=True)}
    assert (cells["notes"].value, cells["notes"].data_type) == ("=1+1", "s")
    assert cells["length_m"].value == oversize_vessel["length_m"]


def test_geotiff_shows_each_vessel_at_its_coordinates(client):
    survey = client.open_survey()
    records = [record for record in survey.session.read_snapshot().listed_records if not record.speed_m_s]
    expected = [render_view(list_views(record, survey.mosaic)[0], survey.mosaic)[240, 480] for record in records]
    with rasterio.open(client.write_export("mosaic")) as raster:
        assert raster.crs.to_epsg() == 4326
        colors = np.array(list(raster.sample((record.longitude, record.latitude) for record in records)), float)
    assert np.median(np.abs(colors[:, :3] - expected).mean(axis=1)) < 15


def read_shapes(path):
    """Return the frame index, the polygon and the difficult flag of each exported shape."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".json")]
        return [
            (int(name[-11:-5]), shapely.Polygon(shape["points"]), shape["difficult"])
            for name in names
            for shape in json.loads(archive.read(name))["shapes"]
        ]


def test_labels_of_reviewed_survey_match_ground_truth(client, review_flight):
    client.post_edit("confirm", *client.read_vessels())
    truth = pd.read_csv(review_flight / "boxes.csv").set_index("frame").filter(regex=r"^[xy]\d$")
    ious = []
    for frame_index, polygon, is_ignored in read_shapes(client.write_export("labels")):
        if not is_ignored:
            boxes = shapely.polygons(truth.loc[[frame_index]].to_numpy().reshape(-1, 4, 2))
            ious.append(max(polygon.intersection(box).area / polygon.union(box).area for box in boxes))
    assert len(ious) >= 10
    assert min(ious) > 0.7


def test_labels_ignore_unreviewed_vessels_and_omit_rejected_ones(client, tmp_path):
    assert "Confirm or reject" in client.post("exports", json={"kind": "labels"}).json["error"]
    client.post_edit("confirm", 1)
    shapes = read_shapes(client.write_export("labels"))
    labels = [(frame_index, polygon) for frame_index, polygon, is_ignored in shapes if not is_ignored]
    assert len(labels) == len({frame_index for frame_index, *_ in shapes})
    shutil.unpack_archive(client.write_export("labels"), tmp_path / "labels")
    for sample in read_dataset(tmp_path / "labels").samples:
        assert len(sample.boxes) == 1
        assert len(sample.ignored_boxes) > 0
    client.post_edit("reject", 1)
    shapes = read_shapes(client.write_export("labels"))
    assert all(is_ignored for *_, is_ignored in shapes)
    for frame_index, label in labels:
        assert not any(polygon.contains(label.centroid) for index, polygon, _ in shapes if index == frame_index)
