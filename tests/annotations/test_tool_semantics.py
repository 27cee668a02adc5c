"""Grouped polygons, pose labels, multi-task exports and partly labeled directories."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from shipdet.annotations.formats import anylabeling
from shipdet.annotations.reader import open_dataset, read_dataset
from shipdet.annotations.shapes import Label
from shipdet.data.conversion import convert_dataset
from shipdet.data.duplicates import group_near_duplicates
from shipdet.data.run_samples import apply_label_rules, remap_to_model_classes, restore_run_collection
from shipdet.data.sources import read_several
from shipdet.errors import InputError
from shipdet.geometry.boxes import Detections, to_xyxy
from shipdet.metrics.matching import FALSE_POSITIVE, IGNORED, assign_detections

BOW = [[10, 40], [80, 40], [80, 60], [10, 60]]
STERN = [[100, 40], [180, 40], [180, 60], [100, 60]]
VERSION_1_RUN = SimpleNamespace(job={"format_version": 1})


def write_image(path, size=(200, 100)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path)


def read_extents(root):
    return [to_xyxy(sample.boxes).round(2).tolist() for sample in read_dataset(root).samples]


def write_labelme(root, group_ids):
    write_image(root / "a.png")
    shapes = [
        {"label": "tug", "group_id": group_id, "points": points}
        for group_id, points in zip(group_ids, (BOW, STERN), strict=True)
    ]
    (root / "a.json").write_text(json.dumps({"shapes": shapes}))


def test_labelme_group_is_one_object_except_in_version_1(tmp_path):
    write_labelme(tmp_path, (0, 0))
    assert read_extents(tmp_path) == [[[10, 40, 180, 60]]]
    assert len(restore_run_collection(VERSION_1_RUN, read_dataset(tmp_path)).samples[0].boxes) == 2
    assert len(apply_label_rules(VERSION_1_RUN, read_dataset(tmp_path)).samples[0].boxes) == 1  # as other data


@pytest.mark.parametrize("group_ids", [(None, None), (1, 2)])
def test_labelme_polygons_without_common_group_stay_separate(tmp_path, group_ids):
    write_labelme(tmp_path, group_ids)
    assert read_extents(tmp_path) == [[[10, 40, 80, 60], [100, 40, 180, 60]]]


@pytest.mark.parametrize(("group_id", "expected_count"), [(3, 1), (0, 2)])
def test_cvat_group_is_one_object(tmp_path, group_id, expected_count):
    write_image(tmp_path / "a.png")
    outlines = [";".join(f"{x},{y}" for x, y in points) for points in (BOW, STERN)]
    polygons = "".join(f'<polygon label="tug" group_id="{group_id}" points="{outline}"/>' for outline in outlines)
    (tmp_path / "annotations.xml").write_text(f'<annotations><image name="a.png">{polygons}</image></annotations>')
    assert len(read_extents(tmp_path)[0]) == expected_count


def test_cvat_tracks_use_the_resolution_of_their_task(tmp_path):
    tasks = tracks = ""
    for index, width in enumerate((200, 400)):
        write_image(tmp_path / f"frame_{index:06d}.png", (width, width))
        size = f"<original_size><width>{width}</width><height>{width}</height></original_size>"
        tasks += f"<task><id>{index}</id>{size}</task>"
        box = f'<box frame="{index}" xtl="10" ytl="10" xbr="90" ybr="30"/>'
        tracks += f'<track label="tug" task_id="{index}">{box}</track>'
    metadata = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
    (tmp_path / "annotations.xml").write_text(f"<annotations>{metadata}{tracks}</annotations>")
    assert read_extents(tmp_path) == [[[10, 10, 90, 30]]] * 2


def test_label_studio_json_min_uses_the_latest_annotation(tmp_path):
    write_image(tmp_path / "a.png")
    region = {"y": 20, "width": 30, "height": 20, "rectanglelabels": ["tug"], "original_width": 200}
    rows = [
        {"id": 1, "image": "a.png", "label": [region | {"x": x}], "updated_at": date}
        for x, date in ((25, "2026-03-02"), (10, "2026-03-01"))
    ]
    (tmp_path / "export.json").write_text(json.dumps(rows))
    assert read_extents(tmp_path) == [[[50, 20, 110, 40]]]


@pytest.mark.parametrize(("shape", "keypoints"), [([2, 2], "0.3 0.5 0.7 0.5"), ([1, 3], "0.3 0.5 2")])
def test_yolo_pose_line_gives_its_box(tmp_path, shape, keypoints):
    write_image(tmp_path / "a.png")
    (tmp_path / "data.yaml").write_text(f"kpt_shape: {shape}\nnames: [tug]\n")
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.4 0.2 {keypoints}\n")
    assert read_extents(tmp_path) == [[[60, 40, 140, 60]]]
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.4 0.2 {keypoints} 0.1 0.1\n")
    with pytest.raises(InputError, match="kpt_shape"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("labeled_count", "expected_count"), [(6, 6), (17, 17), (18, 20)])
def test_partly_labeled_directory_has_no_implicit_background(tmp_path, labeled_count, expected_count):
    root = tmp_path / "source"
    for index in range(20):
        write_image(root / "train" / f"{index}.png")
    for index in range(labeled_count):
        (root / "train" / f"{index}.txt").write_text("0 0.5 0.5 0.4 0.2\n")
    dataset = open_dataset(root)
    assert len(dataset.collection.predefined_splits["train"]) == expected_count
    assert len(apply_label_rules(VERSION_1_RUN, dataset.collection).samples) == expected_count  # as other data
    assert len(restore_run_collection(VERSION_1_RUN, dataset.collection).samples) == 20
    combined = read_several(str(tmp_path), ["source"], "", ["ship"], validate=False)
    assert len(combined.predefined_splits["train"]) == expected_count
    assert len(restore_run_collection(VERSION_1_RUN, combined).predefined_splits["train"]) == 20
    convert_dataset(dataset, tmp_path / "converted", "yolo")
    assert len(read_dataset(tmp_path / "converted").samples) == expected_count


def test_class_map_merges_listed_classes_and_drops_the_others(tmp_path):
    write_image(tmp_path / "a.png")
    rows = [f"10 40 80 40 80 60 10 60 {name}\n" for name in ("Ship 0", "plane 0", "plane 1", "tug 0", "ship 1")]
    (tmp_path / "a.txt").write_text("".join(rows))
    collection = read_dataset(tmp_path, class_map={"ship": "vessel", "tug": "vessel"})
    assert collection.class_names == ["vessel"]
    assert collection.samples[0].classes.tolist() == [0, 0]
    assert len(collection.samples[0].ignored_boxes) == 1
    with pytest.raises(InputError, match="no class of class_map"):
        read_dataset(tmp_path, class_map={"barge": "vessel"})


def test_ignored_region_excludes_only_detections_of_its_class(tmp_path):
    write_image(tmp_path / "a.png")
    rows = ["10 40 80 40 80 60 10 60 barge 1", "100 40 180 40 180 60 100 60 tug 0"]
    (tmp_path / "a.txt").write_text("\n".join(rows))
    (sample,) = read_dataset(tmp_path).samples
    detections = Detections(np.array([[45.0, 50, 70, 20, 0]] * 2), np.array([0, 1]), np.array([0.9, 0.8]))
    assert assign_detections(detections, sample, False).outcomes[:, 0].tolist() == [IGNORED, FALSE_POSITIVE]
    (remapped,) = remap_to_model_classes([sample], ["barge", "tug"], ["tug", "barge"])
    assert assign_detections(detections, remapped, False).outcomes[:, 0].tolist() == [FALSE_POSITIVE, IGNORED]


@pytest.mark.parametrize("box_count", [0, 1])
def test_prelabels_are_flagged_until_an_editor_saves_them(tmp_path, box_count):
    write_image(tmp_path / "b.png")
    labels = [Label("tug", np.array([45.0, 50, 70, 20, 0]))]
    (tmp_path / "b.json").write_text(anylabeling.format_labels(labels, "b.png", (200, 100)))
    write_image(tmp_path / "a.png")
    text = anylabeling.format_labels(labels[:box_count], "a.png", (200, 100), [0.9] * box_count)
    (tmp_path / "a.json").write_text(text, newline="")
    (category,) = open_dataset(tmp_path).diagnostics.warnings
    assert "Pre-labeled" in category
    assert [sample.is_prelabeled for sample in read_dataset(tmp_path).samples] == [True, False]
    (tmp_path / "a.json").write_text(json.dumps(json.loads(text), indent=2))
    assert not open_dataset(tmp_path).diagnostics.warnings


def test_conversion_counts_dropped_attributes(tmp_path):
    write_image(tmp_path / "source/frame_000000.png")
    box = '<box frame="0" occluded="0" xtl="10" ytl="10" xbr="90" ybr="30"><attribute name="mmsi">1</attribute></box>'
    (tmp_path / "source/a.xml").write_text(f'<annotations><track id="0" label="tug">{box}</track></annotations>')
    losses = convert_dataset(open_dataset(tmp_path / "source"), tmp_path / "converted", "yolo")
    assert [category.split("'")[1] for category in losses.warnings] == ["mmsi", "track_id"]


def test_mirrored_and_rotated_copies_are_grouped(tmp_path):
    rng = np.random.default_rng(0)
    for name in "ab":
        image = Image.fromarray(rng.integers(0, 255, (12, 16, 3), np.uint8)).resize((160, 120))
        for index, copy in enumerate([image, *map(image.transpose, Image.Transpose)]):
            copy.save(tmp_path / f"{name}{index}.jpg")
            (tmp_path / f"{name}{index}.txt").write_text("0 0.5 0.5 0.4 0.2\n")
    samples = read_dataset(tmp_path).samples
    groups = group_near_duplicates(samples, {sample: sample.name for sample in samples})
    assert ["".join(sample.name[0] for sample in group) for group in groups] == ["a" * 8, "b" * 8]


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-8-sig"])
def test_class_list_in_a_windows_encoding(tmp_path, encoding):
    write_image(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.4 0.2\n")
    (tmp_path / "classes.txt").write_bytes("拖船\r\n渔船\r\n".encode(encoding))
    assert read_dataset(tmp_path).class_names == ["拖船", "渔船"]


def test_full_width_class_name_is_the_same_class(tmp_path):
    write_image(tmp_path / "a.png")
    full_width_name = "".join(chr(ord(letter) + 0xFEE0) for letter in "tug")
    labels = [Label(name, np.array([x, 50.0, 70, 20, 0])) for name, x in (("tug", 45), (full_width_name, 145))]
    (tmp_path / "a.json").write_text(anylabeling.format_labels(labels, "a.png", (200, 100)), encoding="utf-8")
    assert read_dataset(tmp_path).samples[0].classes.tolist() == [0, 0]
