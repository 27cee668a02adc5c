"""Seeded fuzzing of masks, tracks, groups, metadata and predictions. `test_dialects.py` fuzzes each box dialect."""

import json

import numpy as np
import pytest

from shipdet.annotations.predictions import read_prediction_source
from shipdet.annotations.reader import read_dataset
from shipdet.errors import InputError

TRIAL_COUNT = 80
IMAGE_NAME = "frame_000000.png"
YOLO_LABELS = {"frame_000000.txt": "0 0.5 0.5 0.4 0.2\n"}
VOC_OBJECT = (
    "<annotation><object><name>tug</name><difficult>0</difficult>"
    "<bndbox><xmin>11</xmin><ymin>11</ymin><xmax>90</xmax><ymax>30</ymax></bndbox></object></annotation>"
)
CVAT_TASK = "<task><id>3</id><original_size><width>200</width><height>100</height></original_size></task>"
CVAT_TRACK = '<track label="tug" task_id="3"><box frame="0" xtl="10" ytl="10" xbr="90" ybr="30"/></track>'
CVAT_MASK = '<mask label="tug" group_id="1" rle="1, 5, 2, 8" left="10" top="20" width="4" height="4"/>'
LABELME_PART = {"label": "tug", "group_id": 1, "points": [[10, 40], [80, 40], [80, 60]], "flags": {"ignore": False}}


def format_coco_mask(counts):
    annotation = {"image_id": 1, "category_id": 1, "segmentation": {"size": [100, 200], "counts": counts}}
    images = [{"id": 1, "file_name": IMAGE_NAME}]
    return json.dumps({"images": images, "categories": [{"id": 1, "name": "tug"}], "annotations": [annotation]})


DATASETS = {  # the first file is mutated
    "coco rle": {"set.json": format_coco_mask([1010, 20, 80, 20, 18870])},
    "coco compressed rle": {"set.json": format_coco_mask("bo0d0`200000^Vb0")},
    "cvat track": {"a.xml": f"<annotations><meta><tasks>{CVAT_TASK}</tasks></meta>{CVAT_TRACK}</annotations>"},
    "cvat masks": {"a.xml": f'<annotations><image name="{IMAGE_NAME}">{CVAT_MASK * 2}</image></annotations>'},
    "labelme group": {"frame_000000.json": json.dumps({"shapes": [LABELME_PART] * 2})},
    "voc box": {"frame_000000.xml": VOC_OBJECT},
    "voc split list": {"ImageSets/Main/train.txt": "frame_000000\n", "frame_000000.xml": VOC_OBJECT},
    "yolo box": YOLO_LABELS,
    "yolo pose": {"frame_000000.txt": "0 0.5 0.5 0.4 0.2 0.3 0.5 2\n", "data.yaml": "kpt_shape: [1, 3]\nnames: [tug]"},
    "yolo metadata": {"data.yaml": "train: [.]\nkpt_shape: [1, 3]\nnames:\n  0: tug\n  1: barge\n", **YOLO_LABELS},
    "yolo class list": {"classes.txt": "tug\nbarge\n", **YOLO_LABELS},
}
COCO_RESULT = {"image_id": "frame_000000", "category_id": 1, "score": 0.9, "bbox": [10, 10, 80, 20]}
PREDICTION_FILES = {
    "frame_000000.txt": "0 0.5 0.5 0.4 0.2 0.9\n0 0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3 0.8\n",
    "Task1_tug.txt": "frame_000000 0.9 10 10 90 10 90 30 10 30\n",
    "results.json": json.dumps([COCO_RESULT, COCO_RESULT | {"segmentation": [[10, 10, 90, 10, 90, 30]]}]),
}


@pytest.mark.parametrize("dataset_name", DATASETS)
def test_mutated_dataset_has_valid_boxes_or_raises_input_error(make, mangle, tmp_path, dataset_name):
    files = DATASETS[dataset_name]
    assert len(read_dataset(make(tmp_path, {IMAGE_NAME: None} | files)).samples[0].boxes) == 1
    file_name, text = next(iter(files.items()))
    for _ in range(TRIAL_COUNT):
        try:
            samples = read_dataset(make(tmp_path, {file_name: mangle(text.encode())})).samples
        except InputError as error:
            assert str(tmp_path) in str(error)
            continue
        for sample in samples:
            assert np.isfinite(sample.boxes).all()
            assert (sample.boxes[:, 2:4] > 0).all()


@pytest.mark.parametrize(("file_name", "text"), PREDICTION_FILES.items(), ids=list(PREDICTION_FILES))
def test_mutated_predictions_are_finite_or_raise_input_error(make, mangle, tmp_path, file_name, text):
    samples = read_dataset(make(tmp_path / "data", {IMAGE_NAME: None} | YOLO_LABELS)).samples
    path = make(tmp_path, {file_name: text}) / file_name
    assert len(read_prediction_source(path, samples, ["tug"])[0].boxes) > 0
    for _ in range(TRIAL_COUNT):
        make(tmp_path, {file_name: mangle(text.encode())})
        try:
            (detections,) = read_prediction_source(path, samples, ["tug"])
        except InputError as error:
            assert file_name in str(error)
            continue
        assert np.isfinite(detections.boxes).all()
        assert np.isfinite(detections.scores).all()
