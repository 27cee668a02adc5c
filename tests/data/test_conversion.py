import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from shipdet.annotations.reader import open_dataset
from shipdet.cli import app
from shipdet.geometry.boxes import to_corners

TARGET_FORMATS = ["yolo", "voc", "coco", "dota", "anylabeling"]
CLASS_NAMES = ["tug", "no", "=渔船 <b>&", "never seen"]
IMAGE_SIZE = (640, 360)


def run_convert(source, destination, label_format, expected_exit_code=0):
    result = CliRunner().invoke(
        app, ["convert", str(source), str(destination), "--to", label_format], catch_exceptions=False
    )
    assert result.exit_code == expected_exit_code, result.output
    return result.output


def write_source_dataset(root, rng, oriented=True, splits="train: images/train\nval: images/val\ntest: images/test"):
    """Write a YOLO dataset with file names repeated across splits, out-of-image corners and non-rectangular quads."""
    for image_index, name in enumerate(
        ["train/a.JPG", "train/码头/b.1.png", "train/none.jpg", "val/a.JPG", "test/c.jpg"]
    ):
        box_count = 6 * ("none" not in name)
        boxes = np.column_stack(
            [
                rng.uniform(0, IMAGE_SIZE, (box_count, 2)),
                rng.uniform(0.5, 90, (box_count, 2)),
                rng.normal(size=box_count),
            ]
        )
        quads = to_corners(boxes) + rng.normal(size=(box_count, 4, 2)) * (np.arange(box_count) % 2)[:, None, None]
        points = quads if oriented else boxes[:, :4].reshape(-1, 2, 2)
        image_path, label_path = root / "images" / name, (root / "labels" / name).with_suffix(".txt")
        for path in (image_path, label_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", IMAGE_SIZE, image_index * 50).save(image_path)
        label_path.write_text(
            "".join(
                f"{box_index % 3} {' '.join(map(str, box_points.ravel()))}\n"
                for box_index, box_points in enumerate(points / IMAGE_SIZE)
            )
        )
    (root / "data.yaml").write_text(f"names: {json.dumps(CLASS_NAMES)}\n{splits}")
    return root


def assert_datasets_equal(expected, actual, compare_splits=True):
    expected, actual = open_dataset(expected), open_dataset(actual)
    assert not actual.diagnostics.errors and not actual.diagnostics.warnings
    assert expected.collection.class_names == actual.collection.class_names
    samples_by_bytes = {sample.image.read_bytes(): sample for sample in actual.labels}
    assert len(samples_by_bytes) == len(actual.labels) == len(expected.labels)
    for sample, labels in expected.labels.items():
        actual_sample = samples_by_bytes[sample.image.read_bytes()]
        assert (actual_sample.image.name, actual_sample.classes.tolist()) == (
            sample.image.name,
            sample.classes.tolist(),
        )
        for label, actual_label in zip(labels, actual.labels[actual_sample], strict=True):
            assert np.linalg.norm(label.corners[:, None] - actual_label.corners, axis=2).min(axis=1).max() < 0.1
    if compare_splits:
        expected_splits = {
            name: {samples_by_bytes[sample.image.read_bytes()] for sample in split_samples}
            for name, split_samples in expected.collection.predefined_splits.items()
        }
        assert expected_splits == {
            name: set(split_samples) for name, split_samples in actual.collection.predefined_splits.items()
        }


@pytest.mark.parametrize("oriented", [True, False])
def test_conversion_preserves_names_classes_splits_and_corners(tmp_path, rng, oriented):
    source = write_source_dataset(tmp_path / "港口", rng, oriented)
    for first_format in TARGET_FORMATS:
        run_convert(source, tmp_path / first_format, first_format)
        assert_datasets_equal(source, tmp_path / first_format)
    for first_format, second_format in itertools.permutations(TARGET_FORMATS, 2):
        run_convert(tmp_path / first_format, tmp_path / f"{first_format}-{second_format}", second_format)
        assert_datasets_equal(source, tmp_path / f"{first_format}-{second_format}")
    for first_format in TARGET_FORMATS[1:]:
        lines = (tmp_path / f"{first_format}-yolo/labels/train/a.txt").read_text().splitlines()
        assert {len(line.split()) for line in lines} == {9 if oriented else 5}


@pytest.mark.parametrize("to", TARGET_FORMATS)
def test_overlapping_splits_are_preserved_or_reported(tmp_path, rng, to):
    splits = "train: images/train\nval: [images/val, images/test]\ntest: images/test"
    output = run_convert(source := write_source_dataset(tmp_path / "in", rng, splits=splits), tmp_path / "out", to)
    assert_datasets_equal(source, tmp_path / "out", compare_splits=to in ("yolo", "voc", "coco"))
    assert ("of val are only in test (1)" in output) == (to in ("dota", "anylabeling"))


@pytest.mark.parametrize(
    ("to", "loss"),
    [
        ("yolo", "difficult"),
        ("voc", "no angles"),
        ("coco", "no angles"),
        ("dota", "no spaces"),
        ("anylabeling", "Poly"),
    ],
)
def test_lossy_conversion_is_reported(tmp_path, to, loss):
    (source := tmp_path / "in").mkdir()
    Image.new("L", IMAGE_SIZE).save(source / "a.png")
    hull = {"label": "a tug", "points": [[0, 5], [9, 0], [40, 9], [38, 19], [7, 12]], "difficult": True}
    (source / "a.json").write_text(json.dumps({"shapes": [hull, hull | {"shape_type": "line"}]}))
    output = run_convert(source, tmp_path / "out", to)
    assert loss in output and "Polygons" in output and "a.png: line 'a tug'" in output
    ((label,),) = open_dataset(tmp_path / "out").labels.values()
    assert label.difficult == (to != "yolo")


def test_coco_output_is_readable_by_pycocotools(tmp_path, rng):
    run_convert(write_source_dataset(tmp_path / "in", rng), tmp_path / "out", "coco")
    coco = COCO(tmp_path / "out/annotations/instances_train.json")
    assert [record["name"] for record in coco.loadCats(coco.getCatIds())] == CLASS_NAMES and len(coco.anns) == 12
    assert all((tmp_path / "out/images" / image["file_name"]).is_file() for image in coco.imgs.values())
    largest = max(coco.anns.values(), key=lambda annotation: annotation["area"])
    rows, columns = np.nonzero(coco.annToMask(largest))
    assert largest["bbox"] == pytest.approx([columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)], abs=3)


def test_real_dota_labels_round_trip(real_data_directory, tmp_path):
    source = real_data_directory / "dota"
    for label_format in ("anylabeling", "voc", "coco", "dota"):
        run_convert(source, source := tmp_path / label_format, label_format)
    for path in (real_data_directory / "dota/labelTxt").iterdir():
        assert (source / "labelTxt" / path.name).read_text().splitlines() == path.read_text().splitlines()[2:]


def test_invalid_destination_or_labels_write_no_output(tmp_path, rng):
    source = write_source_dataset(tmp_path / "in", rng)
    assert "is there already" in run_convert(source, source / "labels", "voc", expected_exit_code=1)
    assert "is inside" in run_convert(source, source / "new", "voc", expected_exit_code=1)
    (tmp_path / "empty").mkdir()
    run_convert(source, tmp_path / "empty", "voc")
    (source / "labels/val/a.txt").write_text("0 1")
    assert "a.txt, line 1" in run_convert(source, tmp_path / "out", "voc", expected_exit_code=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "in"]


def test_convert_and_check_run_without_torch_on_ascii_terminal(tmp_path, rng):
    write_source_dataset(tmp_path / "in", rng)
    script = "import sys\nfrom shipdet.cli import app\nfor line in ('convert in out --to coco', 'check out'):\n"
    script += "    app(line.split(), standalone_mode=False)\nassert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True
    )
    assert len(list(tmp_path.glob("runs/check/*/check.html"))) == 1
