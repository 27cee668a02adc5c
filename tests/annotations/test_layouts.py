"""Directory layouts used by annotation tools and public datasets."""

import json

import pytest

from shipdet.annotations.reader import open_dataset, read_dataset
from shipdet.errors import InputError

OTHER_FORMATS_WARNING = "Other formats in the directory, not read"
YOLO = "0 0.4 0.3 0.4 0.2\n"
DOTA = "40 20 120 25 120 45 40 40 ship 0\n"
BOX = "<mbox_cx>80</mbox_cx><mbox_cy>30</mbox_cy><mbox_w>80</mbox_w><mbox_h>20</mbox_h><mbox_ang>0.1</mbox_ang>"
HRSC = f"<HRSC_Image><HRSC_Object>{BOX}</HRSC_Object></HRSC_Image>"


def coco(*names, left=40):
    categories = [{"id": 0, "name": "boats", "supercategory": "none"}]  # Roboflow's parent category
    categories += [
        {"id": category_id, "name": name, "supercategory": "boats"} for category_id, name in ((10, "ferry"), (2, "tug"))
    ]
    return json.dumps(
        {
            "categories": categories,
            "images": [{"id": image_id, "file_name": name} for image_id, name in enumerate(names)],
            "annotations": [
                {"image_id": image_id, "category_id": 2, "bbox": [left, 20, 80, 20]} for image_id in range(len(names))
            ],
        }
    )


def cvat(**subsets):
    shape = '<box label="tug" xtl="40" ytl="20" xbr="120" ybr="40"/>'
    images = "".join(f'<image name="{name}" subset="{subset}">{shape}</image>' for subset, name in subsets.items())
    return f"<annotations>{images}</annotations>"


LAYOUTS = {
    "roboflow yolo": {
        "set/data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [tug, ferry]",
        "set/README.roboflow.txt": "Exported on 1 May",
        "set/train/images/a.jpg": None,
        "set/train/labels/a.txt": YOLO,
        "set/valid/images/a.jpg": None,
        "set/valid/labels/a.txt": YOLO,
    },
    "roboflow coco": {
        "train/a.jpg": None,
        "train/_annotations.coco.json": coco("a.jpg"),
        "valid/a.jpg": None,
        "valid/_annotations.coco.json": coco("a.jpg", left=50),
    },
    "coco": {
        "train2017/a.jpg": None,
        "val2017/a.jpg": None,
        "annotations/instances_train2017.json": coco("a.jpg"),
        "annotations/instances_val2017.json": coco("a.jpg", left=50),
    },
    "cvat project": {
        "images/Train/a.jpg": None,
        "images/Validation/a.jpg": None,
        "annotations.xml": cvat(Train="a.jpg", Validation="a.jpg"),
    },
    "dota": {
        "train/images/a.png": None,
        "train/labelTxt-v1.5/DOTA-v1.5_train/a.txt": DOTA,
        "val/images/a.png": None,
        "val/labelTxt-v1.5/DOTA-v1.5_val/a.txt": DOTA,
    },
    "hrsc": {
        **{f"FullDataSet/AllImages/{name}.bmp": None for name in ("train1", "val1", "bare")},
        **{f"FullDataSet/Annotations/{name}.xml": HRSC for name in ("train1", "val1")},
        "FullDataSet/Annotations/bare.xml": "<HRSC_Image><Annotated>0</Annotated></HRSC_Image>",
        "FullDataSet/LandMask/train1.png": None,
        "Train/AllImages/train1.bmp": None,
        "Train/Annotations/train1.xml": HRSC,
        "ImageSets/train.txt": "train1",
        "ImageSets/val.txt": "val1",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_has_its_image_and_box(make, tmp_path, layout):
    collection = read_dataset(make(tmp_path, LAYOUTS[layout]))
    assert [len(sample.boxes) for sample in collection.samples] == [1, 1]
    assert sorted(collection.predefined_splits) == ["train", "val"]
    for name, (sample,) in collection.predefined_splits.items():
        assert name in sample.name.lower()
    if "coco" in layout or "yolo" in layout:
        assert collection.class_names == ["tug", "ferry"]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"labels/a.txt": YOLO, "labelTxt/a.txt": DOTA}, ("dota", "yolo")),
        ({"labels/a.txt": YOLO, "annotations/all.json": coco("a.jpg")}, ("coco", "yolo")),
        ({"annotations.xml": cvat(default="a.jpg"), "from_hrsc/a.xml": HRSC}, ("cvat", "hrsc")),
    ],
)
def test_ambiguous_dataset_requires_explicit_label_format(make, tmp_path, files, names):
    root = make(tmp_path, {"images/a.jpg": None} | files)
    with pytest.raises(InputError, match="both {} and {} labels, such as".format(*names)):
        read_dataset(root)
    for name, other_name in (names, names[::-1]):
        dataset = open_dataset(root, label_format=name.upper())
        assert len(dataset.collection.samples[0].boxes) == 1 and dataset.diagnostics.warnings[OTHER_FORMATS_WARNING][
            0
        ].startswith(other_name)
    with pytest.raises(InputError, match="'kitti' is not one of"):
        read_dataset(root, label_format="kitti")


def test_unrelated_files_with_image_stem_are_not_detected_as_labels(make, tmp_path):
    files = {"a.jpg": None, "a.xml": HRSC, "a.txt": "seen from the pier", "a.json": '{"title": "a"}'}
    dataset = open_dataset(make(tmp_path, files))
    assert (dataset.label_format, dataset.diagnostics.errors) == (
        "hrsc",
        [],
    ) and OTHER_FORMATS_WARNING not in dataset.diagnostics.warnings


def test_missing_image_labels_are_not_assigned_to_same_named_image(make, tmp_path):
    dataset = open_dataset(
        make(tmp_path, {"night/a.jpg": None, "b.jpg": None, "x.json": coco("day/a.jpg", "night/a.jpg")})
    )
    assert [sample.name for sample in dataset.collection.samples] == ["night/a.jpg"]
    assert list(dataset.diagnostics.warnings.values()) == [["day/a.jpg in x.json"], ["b.jpg"]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"day/b.jpg": None, "night/b.jpg": None, "x.json": coco("b.jpg")}, "may be .*day.* or .*night"),
        ({"x.json": coco("a.jpg"), "y.json": coco("a.jpg", left=9)}, r"x\.json and .*y\.json both label"),
        ({"x.json": coco("a.jpg")[:-9]}, r"x\.json: not valid JSON"),
        ({"x.json": coco("a.jpg").encode("utf-16")}, r"x\.json: not UTF-8"),
        ({"x.json": coco("a.jpg").replace("80, 20", "80, 20, 0.5")}, r"x\.json, image a\.jpg: a bbox has 5 values"),
        ({"x.json": coco("b.jpg")}, r"b\.jpg in x\.json matches none"),
        ({"images/test/1.jpg": None, "labels/val/1.txt": YOLO}, r"1\.txt matches none"),
        ({"a.png": None, "a.txt": YOLO}, r"a\.jpg and .*a\.png would share"),
        ({"a.txt": YOLO[:-1] + " 0.9"}, "a confidence or an angle"),
        ({"a.txt": DOTA + "1 2 3 4 ship"}, "line 2: expected 8 coordinates"),
    ],
)
def test_ambiguous_or_invalid_labels_raise_input_error(make, tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(make(tmp_path, {"a.jpg": None} | files))


@pytest.mark.parametrize(
    "files",
    [
        {"obj.names": "fishing boat\r\n"},
        {"data.yaml": "\ufeffNames:\r\n\t0:\xa0fishing boat\r\n"},
        {"classes.txt": "\nfishing boat\n", "x/classes.txt": "ferry"},
    ],
)
def test_yolo_class_names_are_read_from_metadata_files(make, tmp_path, files):
    dataset = open_dataset(make(tmp_path, {"a.jpg": None, "a.txt": YOLO} | files))
    assert dataset.collection.class_names == ["fishing boat"]
    assert len(dataset.diagnostics.warnings) == len(files) - 1


def test_nfd_and_nfc_names_are_equivalent(make, tmp_path):
    files = {
        "be\u0301b.jpg": None,
        "b\xe9b.txt": DOTA.replace("ship", "p\xeache") + DOTA.replace("ship", "pe\u0302che"),
    }
    assert read_dataset(make(tmp_path, files)).samples[0].classes.tolist() == [0, 0]
