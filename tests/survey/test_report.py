import json
import re
import shutil
import subprocess

import pandas as pd
import pytest

INJECTION_CLASS_NAME = "=拖船 <img src=x onerror=document.title='run'>"
SORT_SCRIPT = """<script>
const lengths = () => [...document.querySelectorAll("tbody tr")].map(row => parseFloat(row.cells[3].textContent));
const head = document.querySelectorAll("th")[3], seen = [];
for (const _ of [1, 2]) { head.click(); seen.push(lengths()); }
const widths = () => [...document.images].map(image => image.naturalWidth);
addEventListener("load", () => document.title = JSON.stringify([...seen, widths()]));
</script>"""


@pytest.fixture
def corrected_survey(shipdet, surveyed, tmp_path):
    """Survey with an edited register, saved as a spreadsheet does in a decimal-comma locale."""
    directory = shutil.copytree(surveyed, tmp_path / "survey")
    vessels = pd.read_csv(directory / "vessels.csv").drop(index=2)
    vessels.loc[0, "class"] = INJECTION_CLASS_NAME
    vessels.to_csv(
        directory / "vessels.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )
    shipdet("report", directory)
    return directory, vessels


def test_report_regenerates_outputs_from_corrected_register(corrected_survey, surveyed):
    directory, vessels = corrected_survey
    html = (directory / "report.html").read_text()
    features = json.loads((directory / "vessels.geojson").read_text())["features"]
    assert [feature["id"] for feature in features] == list(vessels.id)
    assert features[0]["properties"]["class"] == INJECTION_CLASS_NAME
    assert f'id="total">{len(vessels)}<' in html
    assert 'id="vessel-3"' not in html
    assert "拖船 &lt;img" in html
    assert "<img src=x" not in html
    assert not re.search(r"https?:", html)
    assert (directory / "annotated.mp4").read_bytes() != (surveyed / "annotated.mp4").read_bytes()


def test_html_report_sorts_and_loads_thumbnails_in_chromium(corrected_survey, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    directory, vessels = corrected_survey
    (tmp_path / "alone.html").write_text((directory / "report.html").read_text() + SORT_SCRIPT)
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "alone.html").as_uri()]
    html = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    ascending, descending, widths = json.loads(re.search("<title>(.*?)</title>", html)[1])
    assert ascending == descending[::-1] == pytest.approx(sorted(vessels.length_m), abs=0.051)
    assert widths == [240] * len(vessels)


@pytest.mark.parametrize(
    ("old", "new", "message"), [("\n2,", "\n1,", "line 3: the id '1'"), ("length_m", "size", "length_m")]
)
def test_invalid_register_leaves_report_unchanged(shipdet, surveyed, tmp_path, old, new, message):
    directory = shutil.copytree(surveyed, tmp_path / "survey")
    (directory / "vessels.csv").write_text((directory / "vessels.csv").read_text().replace(old, new, 1))
    assert message in shipdet("report", directory, status=1)
    assert (directory / "report.html").read_bytes() == (surveyed / "report.html").read_bytes()
