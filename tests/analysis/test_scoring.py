"""Tests of `shipdet score` and of the prediction readers."""

import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from shipdet.cli import app

# Two classes. The tug is found by the lower of two detections, and the barge by its only one.
EXPECTED_MAP50 = (0.5 + 1) / 2
PREDICTIONS = [  # image stem, class index, score, (left, top, width, height)
    ("007", 0, 0.9, (120, 60, 40, 10)),
    ("007", 0, 0.8, (20, 20, 40, 10)),
    ("港 b", 1, 0.7, (100, 40, 60, 20)),
]
CLASS_NAMES = ["tug", "Ore Barge"]
IMAGE_SIZE = (200, 100)


def run_score(*arguments, exit_code=0):
    result = CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def to_corners(left, top, width, height):
    return [left, top, left + width, top, left + width, top + height, left, top + height]


def format_yolo_box(left, top, width, height):
    return " ".join(map(str, np.divide([left + width / 2, top + height / 2, width, height], IMAGE_SIZE * 2)))


def append_line(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")


@pytest.fixture
def dataset(tmp_path):
    """A YOLO data set whose training split repeats the stem of a test image."""
    root = tmp_path / "data"
    for split, (stem, class_index, _, bbox) in [("train", PREDICTIONS[0]), *(("test", row) for row in PREDICTIONS[1:])]:
        append_line(root / "labels" / split / f"{stem}.txt", f"{class_index} {format_yolo_box(*bbox)}")
        (root / "images" / split).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", IMAGE_SIZE).save(root / "images" / split / f"{stem}.png")
    append_line(root / "classes.txt", "\n".join(CLASS_NAMES))
    return root


@pytest.fixture
def sources(tmp_path):
    """PREDICTIONS in each format."""
    results = []
    for stem, class_index, score, bbox in PREDICTIONS:
        append_line(tmp_path / "yolo" / f"{stem}.txt", f"{class_index} {format_yolo_box(*bbox)} {score}")
        corners = " ".join(map(str, to_corners(*bbox)))
        append_line(tmp_path / "dota" / f"Task1_{['tug', 'ore-barge'][class_index]}.txt", f"{stem} {score} {corners}")
        image_id = int(stem) if stem.isdecimal() else stem
        results.append({"image_id": image_id, "category_id": class_index + 1, "bbox": bbox, "score": score})
    (tmp_path / "results.json").write_text(json.dumps(results))
    return [tmp_path / name for name in ("yolo", "dota", "results.json")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_format_gives_the_hand_computed_score(dataset, sources, encoding):
    for path in [*sources[0].iterdir(), *sources[1].iterdir(), sources[2]]:
        path.write_text(f"\n{path.read_text(encoding='utf-8')}\n", encoding=encoding, newline="\r\n")
    records = run_score(dataset, *sources, "--json")
    assert [record["mAP50"] for record in records] == pytest.approx([EXPECTED_MAP50] * 3)
    assert [record["mAP50_95"] for record in records] == pytest.approx([EXPECTED_MAP50] * 3)
    assert {(record["split"], record["images"], record["protocol"]) for record in records} == {("test", 2, "coco")}


def test_table_names_its_protocol(dataset, sources):
    assert "VOC07 (11-point AP" in run_score(dataset, sources[0], "--protocol", "voc07")


def test_missing_prediction_file_counts_as_misses(dataset, sources):
    (sources[0] / "港 b.txt").unlink()
    (record,) = run_score(dataset, sources[0], "--json")
    assert record["mAP50"] == pytest.approx(0.25)
    assert record["images_without_detections"] == 1


@pytest.mark.parametrize(("split", "image_count"), [("valid", 1), ("test", 2)])
def test_coco_ids_that_splits_reuse_select_the_predicted_split(tmp_path, split, image_count):
    documents = {}
    for name, count in (("train", 3), ("valid", 1), ("test", 2)):
        images = [{"id": index, "file_name": f"{name}{index}.png"} for index in range(count)]
        boxes = [{"image_id": index, "category_id": 1, "bbox": [50 * count, 9, 30, 20]} for index in range(count)]
        documents[name] = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "tug"}]}
        append_line(tmp_path / "data" / name / "_annotations.coco.json", json.dumps(documents[name]))
        for image in images:
            Image.new("RGB", IMAGE_SIZE).save(tmp_path / "data" / name / image["file_name"])
    append_line(tmp_path / "results.json", json.dumps([box | {"score": 1} for box in documents[split]["annotations"]]))
    (record,) = run_score(tmp_path / "data", tmp_path / "results.json", "--json")
    assert (record["images"], record["mAP50"]) == (image_count, pytest.approx(1))


def test_predictions_in_subdirectories_are_scored(tmp_path):
    for name, line in (("a/x", "0 0.2 0.5 0.1 0.1"), ("b/x", "0 0.5 0.5 0.1 0.1"), ("y", "0 0.8 0.5 0.1 0.1")):
        append_line(tmp_path / f"data/photos/{name}.txt", line)
        Image.new("RGB", IMAGE_SIZE).save(tmp_path / f"data/photos/{name}.png")
        append_line(tmp_path / f"results/labels/{name}.txt", f"{line} 0.9")
    assert run_score(tmp_path / "data", tmp_path / "results", "--json")[0]["mAP50"] == pytest.approx(1)


def test_coco_ids_are_those_of_the_annotations(tmp_path):
    image_ids = {"007": 12, "港 b": 7}  # the id 7 is not the image 007
    category_ids = [9, 4]
    boxes = [
        {"image_id": image_ids[stem], "category_id": category_ids[class_index], "bbox": bbox, "score": score}
        for stem, class_index, score, bbox in PREDICTIONS
    ]
    annotations = {
        "images": [
            {"id": index, "file_name": f"{stem}.png", "width": 200, "height": 100} for stem, index in image_ids.items()
        ],
        "categories": [{"id": index, "name": name} for index, name in zip(category_ids, CLASS_NAMES, strict=True)],
        "annotations": [box | {"id": index} for index, box in enumerate(boxes[1:], 1)],
    }
    append_line(tmp_path / "data/annotations.json", json.dumps(annotations))
    for stem in image_ids:
        Image.new("RGB", IMAGE_SIZE).save(tmp_path / "data" / f"{stem}.png")
    append_line(tmp_path / "results.json", json.dumps(boxes))
    assert run_score(tmp_path / "data", tmp_path / "results.json", "--json")[0]["mAP50"] == pytest.approx(
        EXPECTED_MAP50
    )


def test_run_predictions_reproduce_the_recorded_oriented_scores(make_run, tmp_path):
    run, _ = make_run(tmp_path, "seed=0", 3)
    (record,) = run_score(run.directory, run.directory / "labels", "--json")
    assert {key: record[key] for key in run.result["test"]} == pytest.approx(run.result["test"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("007.txt", "0 0.5 0.5 0.1 0.1", "line 1: expected a class, a box or corners, and a score"),
        ("007.txt", "0 50 50 10 10 0.9", "not pixels"),
        ("007.txt", "2 0.5 0.5 0.1 0.1 0.9", "from 0 to 1"),
        ("007.txt", "0 0.5 nan 0.1 0.1 0.9", "not all finite numbers"),
        ("other.txt", "0 0.5 0.5 0.1 0.1 0.9", "none of its images"),
        ("Task1_plane.txt", "007 0.9 0 0 9 0 9 9 0 9", "none of its classes"),
        ("a.json", '{"annotations": []}', "must be an array"),
        ("a.json", '[{"image_id": 7, "category_id": 2, "bbox": [0, 0, 9, 9]}]', "'score' is missing"),
        ("a.json", '[{"image_id": 7, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 1}]', "from 0 or from 1"),
    ],
)
def test_invalid_predictions_are_refused_with_the_cause(dataset, tmp_path, name, content, message):
    append_line(tmp_path / "invalid" / name, content)
    assert message in run_score(dataset, tmp_path / "invalid" / name, exit_code=1)


def test_corrupted_predictions_never_raise_an_unexpected_error(dataset, sources, rng):
    for path in [sources[0] / "007.txt", sources[1] / "Task1_tug.txt", sources[2]]:
        original = path.read_bytes()
        for _ in range(15):
            content = bytearray(original)
            for index in rng.integers(len(content), size=2):
                content[index] = rng.choice(list(b'09-e. \n[]"x'))
            path.write_bytes(content)
            result = CliRunner().invoke(app, ["score", str(dataset), str(path)])
            assert result.exception is None or isinstance(result.exception, SystemExit), content


@pytest.mark.parametrize(("class_name", "expected_map50"), [("tug", 0.5), ("ore barge", 1), ("ore barge=tug", 0)])
def test_class_option_selects_and_renames_labels(dataset, sources, class_name, expected_map50):
    (record,) = run_score(dataset, sources[1], "--class", class_name, "--json")
    assert record["mAP50"] == pytest.approx(expected_map50)
