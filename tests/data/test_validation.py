import re
import shutil

import numpy as np
import pytest
from shapely import Polygon
from typer.testing import CliRunner

from shipdet.annotations.samples import Sample
from shipdet.cli import app
from shipdet.data import duplicates
from shipdet.data.sources import read_root
from shipdet.data.validation.label_checks import find_duplicate_boxes, find_similar_names
from shipdet.errors import InputError
from shipdet.geometry.boxes import to_corners
from shipdet.io.images import read_image, write_image
from shipdet.utils.logging import configure_logging

UNSAFE_CLASS_NAME = "=拖船 <img src=x>"
QUAD = "0.2 0.2 0.6 0.25 0.6 0.35 0.2 0.3"
EXPECTED_WARNINGS = [
    "Label files without an image, excluded (1): labels/lost.txt",
    "treated as background (1): images/00002.jpg",
    "Empty boxes, with no area in the image, excluded (1): images/00001.jpg",
    "Duplicate boxes, kept (1): images/00001.jpg: 'tanker' and 'tankers'",
    "a pixel across or less, kept (1): images/00001.jpg",
    "Boxes outside their image, kept (1): images/00001.jpg",
    "Near-identical class names, not merged (1): 'tanker' and 'tankers'",
    "copies of one file (1): images/00003.jpg and images/00004.jpg",
    "test with a near-duplicate in train, which inflates their scores (1): images/00019.jpg and images/00000.jpg",
]


@pytest.fixture
def flawed_dataset(synthetic_dataset, tmp_path):
    root = shutil.copytree(synthetic_dataset, tmp_path / "港口 <1>")
    (root / "classes.txt").write_text(f"tanker\ntankers\n{UNSAFE_CLASS_NAME}\n", encoding="utf-8")
    (root / "labels/lost.txt").write_text(f"0 {QUAD}")
    (root / "labels/00001.txt").write_text(
        f"0 {QUAD}\n1 {QUAD}\n2 0.5 0.5 0 0\n2 0.9 0.9 0.001 0.1\n2 1.1 0 1.3 0 1.3 0.1 1.1 0.1"
    )
    (root / "labels/00002.txt").unlink()
    shutil.copy(root / "images/00003.jpg", root / "images/00004.jpg")
    write_image(root / "images/00019.jpg", read_image(root / "images/00000.jpg") // 2)
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "ImageSets/Main/train.txt").write_text("\n".join(f"{index:05d}" for index in range(15)))
    (root / "ImageSets/Main/test.txt").write_text("\n".join(f"{index:05d}" for index in range(15, 20)))
    return root


def run_check(root, output_path, expected_exit_code=0):
    result = CliRunner().invoke(app, ["check", str(root), "--out", str(output_path)], catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.output


def test_check_reports_all_warnings_and_writes_self_contained_html(flawed_dataset, tmp_path):
    output, html = run_check(flawed_dataset, tmp_path / "a.html"), (tmp_path / "a.html").read_text(encoding="utf-8")
    assert [warning for warning in EXPECTED_WARNINGS if warning not in output] == []
    tanker_count = sum(
        line[0] == "0" for path in flawed_dataset.glob("labels/0*") for line in path.read_text().splitlines()
    )
    assert "Images: 20, 1 without ships" in output and re.search(rf"tanker +\d+ +{tanker_count} ", output)
    assert "拖船 &lt;img" in html and "<img" not in html and not re.search(r"https?:|<script", html)
    assert html.count("data:image/jpeg") == 20 + 1 + 2 and html.count("<polygon") > tanker_count
    assert "is there already" in run_check(flawed_dataset, tmp_path / "a.html", expected_exit_code=1)


def test_all_invalid_files_are_reported_and_prevent_training(flawed_dataset, tmp_path):
    (image := flawed_dataset / "images/00005.jpg").write_bytes(image.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"00005\.jpg: the image is damaged"):
        read_root(str(flawed_dataset), "")
    (flawed_dataset / "images/00006.jpg").write_bytes(b"")
    (flawed_dataset / "labels/00007.txt").write_text("0 0.5")
    output, html = (
        run_check(flawed_dataset, tmp_path / "out", expected_exit_code=1),
        (tmp_path / "out/check.html").read_text(encoding="utf-8"),
    )
    assert all(name in output and name in html for name in ("00005.jpg: ", "00006.jpg: ", "00007.txt, line 1"))


def test_training_validation_reports_warnings_and_caches_image_checks(flawed_dataset, capsys, monkeypatch):
    configure_logging()
    first = read_root(str(flawed_dataset), "")
    output = capsys.readouterr().out
    assert [warning for warning in EXPECTED_WARNINGS if warning not in output] == []
    monkeypatch.setattr(duplicates, "read_grayscale_image", lambda *_: pytest.fail("an image was opened again"))
    read_root(str(flawed_dataset), "")
    assert capsys.readouterr().out == output
    shutil.copy(flawed_dataset / "images/00008.jpg", flawed_dataset / "images/00009.jpg")
    second = read_root(str(flawed_dataset), "", validate=False)
    assert [sample.boxes.tolist() for sample in second.samples] == [sample.boxes.tolist() for sample in first.samples]
    monkeypatch.undo()
    read_root(str(flawed_dataset), "")
    assert "copies of one file (2)" in capsys.readouterr().out


def test_similar_names_match_typos_but_not_numbered_or_short_names():
    names = [
        "fishing boat",
        "fishingboat",
        "ferry",
        "frery",
        "type 1",
        "type 2",
        "渔船",
        "货船",
        "tug",
        "yacht",
    ]
    assert find_similar_names(names) == [("fishing boat", "fishingboat"), ("ferry", "frery")]


def test_duplicate_boxes_match_shapely_reference(rng, random_boxes):
    samples, expected = [], set()
    for index in range(30):
        boxes = random_boxes(8)
        boxes = np.vstack([boxes, boxes[:3] + rng.normal(size=(3, 5)) * (1, 1, 1, 1, 0.01) * rng.choice([0, 0.3, 2])])
        samples.append(Sample(str(index), None, (100, 100), boxes, np.zeros(11, int)))
        polygons = list(map(Polygon, to_corners(boxes)))
        ious = {
            (a, b): (polygons[a] & polygons[b]).area / (polygons[a] | polygons[b]).area
            for b in range(11)
            for a in range(b)
        }
        expected |= {(str(index), *pair) for pair, iou in ious.items() if iou > 0.9}
    assert {(sample.name, *rows) for sample, rows in find_duplicate_boxes(samples)} == expected and len(expected) > 30


@pytest.fixture
def synthetic_samples(rng, monkeypatch):
    """600 shuffled samples with mock signatures: 200 scenes with 3 views each. Only consecutive views are similar."""
    first, second = np.linalg.qr(rng.normal(size=(576, 400)))[0].T.reshape(2, 200, -1)
    views = np.vstack([first * np.cos(angle_rad) + second * np.sin(angle_rad) for angle_rad in (0, 0.15, 0.3)])
    samples = [Sample(str(index), None, (1, 1), None, None) for index in rng.permutation(600)]
    monkeypatch.setattr(
        duplicates, "compute_sample_signatures", lambda sample: (views[int(sample.name)], views[int(sample.name), :128])
    )
    return samples, {sample: sample.name for sample in samples}


@pytest.mark.parametrize("uses_buckets", [False, True])
def test_groups_are_transitive_and_cross_split_matches_are_not(synthetic_samples, monkeypatch, uses_buckets):
    samples, digests = synthetic_samples
    monkeypatch.setattr(duplicates, "BLOCK_ROW_COUNT", 32)
    if uses_buckets:
        monkeypatch.setattr(duplicates, "MAX_EXHAUSTIVE_COUNT", 0)
        monkeypatch.setattr(duplicates, "MAX_BUCKET_SIZE", 40)
    groups = duplicates.group_near_duplicates(samples, digests)
    assert sorted(sorted(int(sample.name) for sample in group) for group in groups) == [
        [n, n + 200, n + 400] for n in range(200)
    ]
    train, test = ([sample for sample in samples if (int(sample.name) < 200) == is_train] for is_train in (True, False))
    matches = duplicates.find_cross_split_duplicates(train, test, digests)
    assert {int(sample.name): int(match.name) for sample, match in matches.items()} == {n + 200: n for n in range(200)}
