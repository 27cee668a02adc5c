import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from shipdet.annotations.reader import open_dataset, read_dataset
from shipdet.data.conversion import convert_dataset
from shipdet.data.validation.html_report import write_validation_report
from shipdet.data.validation.statistics import format_dataset_summary
from shipdet.data.validation.validator import validate_dataset
from shipdet.geometry.boxes import Detections, to_xyxy
from shipdet.metrics.evaluation import evaluate_detections

OBJECT_XYXY = [10, 10, 50, 30]
REGION_XYXY = [100, 40, 180, 90]
DOTA_OBJECT = "10 10 50 10 50 30 10 30 ship 0\n"
DOTA_REGION = "100 40 180 40 180 90 100 90 ship 1\n"


def make_voc_files(*objects):
    elements = "".join(
        f"<object><name>ship</name><difficult>{difficult}</difficult><bndbox><xmin>{left + 1}</xmin>"
        f"<ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for (left, top, right, bottom), difficult in objects
    )
    return {"a.xml": f"<annotation>{elements}</annotation>"}


def make_hrsc_files():
    elements = "".join(
        f"<HRSC_Object><difficult>{difficult}</difficult><mbox_cx>{x}</mbox_cx><mbox_cy>{y}</mbox_cy>"
        f"<mbox_w>{width}</mbox_w><mbox_h>{height}</mbox_h><mbox_ang>0</mbox_ang></HRSC_Object>"
        for x, y, width, height, difficult in [(140, 65, 80, 50, 1), (30, 20, 40, 20, 0)]
    )
    return {"a.xml": f"<HRSC_Image><HRSC_Objects>{elements}</HRSC_Objects></HRSC_Image>"}


def make_cvat_files():
    boxes = "".join(
        f'<box label="ship" xtl="{left}" ytl="{top}" xbr="{right}" ybr="{bottom}">'
        f'<attribute name="difficult">{difficult}</attribute></box>'
        for (left, top, right, bottom), difficult in [(REGION_XYXY, "true"), (OBJECT_XYXY, "false")]
    )
    return {"annotations.xml": f'<annotations><image name="a.jpg">{boxes}</image></annotations>'}


def make_anylabeling_files(**region_fields):
    shape = {"label": "ship", "shape_type": "rectangle", "points": [[10, 10], [50, 30]], "difficult": False}
    return {"a.json": json.dumps({"shapes": [shape | {"points": [[100, 40], [180, 90]]} | region_fields, shape]})}


def make_coco_files(**region_fields):
    annotation = {"image_id": 1, "category_id": 1, "iscrowd": 0}
    content = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [annotation | region_fields, annotation | {"bbox": [10, 10, 40, 20], "ignore": 0}],
    }
    return {"annotations.json": json.dumps(content)}


def encode_region_mask():
    mask = np.zeros((100, 200), np.uint8, order="F")
    mask[40:60, 100:130] = 1
    mask[70:90, 150:180] = 1
    return {"size": [100, 200], "counts": coco_mask.encode(mask)["counts"].decode()}


LABEL_FILES = {
    "voc": make_voc_files((REGION_XYXY, 1), (OBJECT_XYXY, 0)),
    "hrsc": make_hrsc_files(),
    "dota": {"a.txt": DOTA_REGION + DOTA_OBJECT},
    "dota-truncated": {"a.txt": DOTA_REGION.replace("ship 1", "ship 2") + DOTA_OBJECT},
    "cvat": make_cvat_files(),
    "anylabeling": make_anylabeling_files(difficult=True),
    "labelme-flag": make_anylabeling_files(flags={"difficult": True}),
    "labelme-class": make_anylabeling_files(label="__ignore__"),
    "coco-ignore": make_coco_files(ignore=1, bbox=[100, 40, 80, 50]),
    "coco-attribute": make_coco_files(attributes={"difficult": True}, bbox=[100, 40, 80, 50]),
    "crowd-bbox": make_coco_files(iscrowd=1, bbox=[100, 40, 80, 50]),
    "crowd-polygon": make_coco_files(iscrowd=1, segmentation=[[100, 40, 130, 40, 180, 80, 180, 90, 150, 90]]),
    "crowd-rle": make_coco_files(iscrowd=1, segmentation=encode_region_mask()),
}


def assert_object_and_region(directory):
    (sample,) = read_dataset(directory).samples
    assert to_xyxy(sample.boxes) == pytest.approx(np.array([OBJECT_XYXY]), abs=1e-3)
    assert to_xyxy(sample.ignored_boxes) == pytest.approx(np.array([REGION_XYXY]), abs=1e-3)
    assert len(sample.classes) == 1


@pytest.mark.parametrize("case", LABEL_FILES)
def test_flagged_objects_are_read_as_ignored_regions(tmp_path, make, case):
    assert_object_and_region(make(tmp_path, {"a.jpg": None} | LABEL_FILES[case]))
    assert "Boxes: 1, 0 oriented. Ignored regions: 1, in 1 of the images." in format_dataset_summary(
        open_dataset(tmp_path)
    )


@pytest.mark.parametrize("text", ["", DOTA_REGION, DOTA_REGION + DOTA_OBJECT])
def test_check_report_draws_ignored_regions(tmp_path, make, text):
    dataset = open_dataset(make(tmp_path / "data", {"a.jpg": None, "a.txt": text}))
    write_validation_report(tmp_path / "check.html", dataset, validate_dataset(dataset))
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    assert page.count("<title>ignored region</title>") == text.count("ship 1")


def test_ignored_region_class_may_be_undeclared(tmp_path, make):
    make(tmp_path, {"a.jpg": None, "a.txt": DOTA_REGION.replace("ship", "unreviewed") + DOTA_OBJECT})
    (sample,) = read_dataset(tmp_path, ["ship"]).samples
    assert to_xyxy(sample.ignored_boxes).tolist() == [REGION_XYXY]


def test_voc_difficult_object_is_neither_target_nor_background(tmp_path, make):
    """By descending score: the difficult object, background, the ordinary object. Precision is 1/2 at recall 1."""
    second_difficult = ([10, 60, 50, 80], 1)
    make(tmp_path, {"a.jpg": None} | make_voc_files((REGION_XYXY, 1), (OBJECT_XYXY, 0), second_difficult))
    (sample,) = read_dataset(tmp_path).samples
    boxes = np.array([[141, 65, 80, 50, 0], [80, 10, 20, 10, 0], [30, 20, 40, 20, 0]], float)
    detections = Detections(boxes, np.zeros(3, int), np.array([0.9, 0.8, 0.7]))
    scores = evaluate_detections([detections], [sample], ["ship"], oriented=False)
    assert [scores[name] for name in ("precision", "recall", "mAP50")] == [0.5, 1, 0.5]


@pytest.mark.parametrize("class_names", [None, ["ship"]])
@pytest.mark.parametrize("label_format", [None, "dota"])
@pytest.mark.parametrize(
    "texts_by_split",
    [
        {"train": [DOTA_OBJECT + DOTA_REGION, ""], "val": [""], "test": [DOTA_REGION, DOTA_OBJECT]},
        {"train": ["", DOTA_OBJECT]},
        {"test": ["", DOTA_OBJECT + DOTA_REGION]},
        {"train": [DOTA_REGION]},
        {"train": ["", ""]},
        {"val": [""], "test": [""]},
    ],
)
def test_dota_splits_may_be_absent_or_contain_only_background(
    tmp_path, make, texts_by_split, label_format, class_names
):
    for split, texts in texts_by_split.items():
        for index, text in enumerate(texts):
            make(tmp_path, {f"images/{split}/site/{index}.jpg": None, f"labels/{split}/site/{index}.txt": text})
    splits = read_dataset(tmp_path, class_names, label_format).predefined_splits
    assert splits.keys() == texts_by_split.keys()
    for split, texts in texts_by_split.items():
        assert [len(sample.boxes) for sample in splits[split]] == [text.count("ship 0") for text in texts]
        assert [len(sample.ignored_boxes) for sample in splits[split]] == [text.count("ship 1") for text in texts]


@pytest.mark.parametrize("target_format", ["voc", "coco", "dota", "anylabeling"])
@pytest.mark.parametrize("case", ["dota", "crowd-rle"])
def test_conversion_preserves_ignored_regions(tmp_path, make, case, target_format):
    source = make(tmp_path / "source", {"a.jpg": None} | LABEL_FILES[case])
    diagnostics = convert_dataset(open_dataset(source), tmp_path / "output", target_format)
    assert_object_and_region(tmp_path / "output")
    expects_warning = case == "crowd-rle" and target_format != "coco"
    assert any("became difficult boxes" in message for message in diagnostics.warnings) == expects_warning


@pytest.mark.parametrize(
    ("case", "expected_message", "expected_xyxy"),
    [
        ("dota", "difficult boxes became ordinary labels", [REGION_XYXY, OBJECT_XYXY]),
        ("crowd-rle", "crowds were omitted and are background", [OBJECT_XYXY]),
    ],
)
def test_conversion_to_yolo_reports_ignored_regions(tmp_path, make, case, expected_message, expected_xyxy):
    source = make(tmp_path / "source", {"a.jpg": None} | LABEL_FILES[case])
    (message,) = convert_dataset(open_dataset(source), tmp_path / "output", "yolo").warnings
    assert expected_message in message
    (sample,) = read_dataset(tmp_path / "output").samples
    assert to_xyxy(sample.boxes) == pytest.approx(np.array(expected_xyxy), abs=1e-3)
