import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from shipdet.annotations.formats import anylabeling, yolo
from shipdet.annotations.reader import read_dataset
from shipdet.errors import InputError
from shipdet.geometry.boxes import canonicalize_boxes, to_corners
from shipdet.io.images import read_image, read_image_size
from shipdet.utils.logging import exit_on_input_error

VOC = """<annotation>
<size><width>200</width><height>100</height></size>
<object><name>tug</name>
<bndbox><xmin>41</xmin><ymin>21</ymin><xmax>120</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""
SHAPE = {"label": "tug", "shape_type": "rectangle", "points": [[40, 20], [120, 40]]}
# The same box, (80, 30, 80, 20, 0), in each format.
LABELS = {
    "voc": ("Annotations/a.xml", VOC),
    "yolo": ("labels/a.txt", "0 0.4 0.3 0.4 0.2\n"),
    "yolo-obb": ("labels/a.txt", "0 0.2 0.2 0.6 0.2 0.6 0.4 0.2 0.4\n"),
    "anylabeling": ("images/a.json", json.dumps({"shapes": [SHAPE], "imageWidth": 200, "imageHeight": 100}, indent=1)),
}
TEXT_VARIANTS = {
    "plain": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
}


def test_class_names_are_normalized_and_empty_names_rejected(make, tmp_path):
    make(tmp_path, {"a.png": None, "a.txt": LABELS["yolo"][1], "classes.txt": "fishing\xa0 boat\n"})
    assert read_dataset(tmp_path).class_names == ["fishing boat"]
    assert read_dataset(make(tmp_path, {"classes.txt": "pe\u0302che\n"})).class_names == ["pêche"]
    with pytest.raises(InputError, match="class 1 has an empty name"):
        read_dataset(make(tmp_path, {"data.yaml": "names:\n  0: tug\n  1:\n"}))


@pytest.mark.parametrize("saved_as", TEXT_VARIANTS)
@pytest.mark.parametrize("kind", LABELS)
def test_every_format_and_text_variant_gives_same_box(make, tmp_path, kind, saved_as):
    name, text = LABELS[kind]
    files = {"images/A.JPG": None, name: TEXT_VARIANTS[saved_as](text), "classes.txt": TEXT_VARIANTS[saved_as]("tug\n")}
    collection = read_dataset(make(tmp_path / "渔港", files))
    assert collection.class_names == ["tug"]
    np.testing.assert_allclose(collection.samples[0].boxes, [[80, 30, 80, 20, 0]], atol=1e-4)


@pytest.mark.parametrize("oriented", [True, False])
def test_yolo_files_round_trip(tmp_path, random_boxes, oriented):
    boxes = random_boxes(50, oriented=oriented) + np.array([50, 50, 0, 0, 0])
    (tmp_path / "a.txt").write_text(yolo.format_labels(boxes, np.arange(50), (1920, 1080), oriented))
    labels = yolo.read_labels(tmp_path / "a.txt", (1920, 1080))
    assert [label.class_name for label in labels] == [str(index) for index in range(50)]
    np.testing.assert_allclose(
        [label.box for label in labels], canonicalize_boxes(boxes) if oriented else boxes, atol=1e-3
    )


def test_anylabeling_direction_is_not_applied_to_rotated_points(tmp_path, random_boxes):
    boxes = canonicalize_boxes(random_boxes(30))
    shapes = [
        {"label": "渔船", "shape_type": "rotation", "points": corners.tolist(), "direction": 1.0}
        for corners in to_corners(boxes)
    ]
    (tmp_path / "a.json").write_text(json.dumps({"shapes": shapes}, ensure_ascii=False), encoding="utf-8")
    labels = anylabeling.read_labels(tmp_path / "a.json", (200, 200))
    assert {label.class_name for label in labels} == {"渔船"}
    np.testing.assert_allclose([label.box for label in labels], boxes, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "0 0.5 0.5 0.1", "line 1: expected a class and 4 coordinates"),
        ("a.txt", "\n0 80 30 80 20", "line 2: coordinates must be fractions"),
        ("a.txt", "3 0.5 0.5 0.1 0.1", "class 3"),
        ("a.txt", "0 nan 0.5 0.1 0.1", "not all finite numbers"),
        ("a.txt", "0 0.5 0.5 0.1 0.1".encode("utf-16"), "not UTF-8"),
        ("a.xml", VOC[:-20], "line"),
        ("a.xml", VOC.replace("<xmin>41</xmin>", ""), "no bndbox/xmin"),
        ("a.xml", VOC.replace("tug", "ferry"), "'ferry' is not one of"),
        ("a.xml", VOC.replace("<height>100", "<height>400"), "rotated or cropped"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "XML entities"),
        ("a.json", "[1]", "shapes"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", json.dumps({"shapes": [SHAPE | {"points": [[1, 2]]}]}), "too few points"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_label_error_names_file_and_cause(make, tmp_path, name, text, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_dataset(make(tmp_path, {"a.jpg": None, name: text}), ["tug"])


def test_labels_scale_to_resized_image_and_ignore_zero_size(make, tmp_path):
    double_size_xml = VOC.replace("200", "400").replace("100", "200")
    zero_size_xml = VOC.replace("200", "0").replace("100", "0")
    first, second = read_dataset(
        make(tmp_path, {"a.png": None, "a.xml": double_size_xml, "b.png": None, "b.xml": zero_size_xml})
    ).samples
    np.testing.assert_allclose([first.boxes[0], second.boxes[0]], [[40, 15, 40, 10, 0], [80, 30, 80, 20, 0]])


def test_explicit_class_names_set_order_case_insensitively(make, tmp_path):
    root = make(tmp_path, {"a.jpg": None, "a.xml": VOC.replace("tug", "Fishing_Boat")})
    assert read_dataset(root, ["tug", "fishing boat"]).samples[0].classes.tolist() == [1]


def test_two_formats_require_explicit_label_format(make, tmp_path):
    root = make(tmp_path, {"images/a.jpg": None, **dict([LABELS["voc"], LABELS["yolo"]])})
    with pytest.raises(InputError, match="both voc and yolo"):
        read_dataset(root)
    assert read_dataset(root, label_format="voc").class_names == ["tug"]


def test_skipped_data_is_reported(make, tmp_path, capsys):
    line = LABELS["yolo"][1]
    files = {"a.jpg": None, "a.txt": line + "0 0.5 0.5 0 0", "empty.jpg": None, "lost.txt": line, "new/b.jpg": None}
    with exit_on_input_error():
        collection = read_dataset(make(tmp_path, files))
    messages = capsys.readouterr().out.splitlines()
    assert [(sample.name, len(sample.boxes)) for sample in collection.samples] == [("a.jpg", 1), ("empty.jpg", 0)]
    for expected in (
        "excluded (1): lost.txt",
        "excluded (1): new/b.jpg",
        "as background (1): empty.jpg",
        "Empty boxes",
    ):
        assert any(expected in message for message in messages), messages


@pytest.mark.parametrize(
    ("pattern", "extra"),
    [
        ("{role}/{split}/{stem}", {}),
        ("{split}/{role}/{stem}", {"data.yaml": "names: [tug]\ntrain: ../train/images\nval: D:\\x\\valid\\images"}),
        ("{role}/{stem}", {"ImageSets/Main/train.txt": "a\r\nabsent\r\n", "ImageSets/Main/val.txt": "b.jpg"}),
        ("{role}/{stem}", {"ImageSets/Main/trainval.txt": "a\nb", "ImageSets/Main/val.txt": "b"}),
        (
            "{role}/{stem}",
            {
                "set.yml": "names: {0: tug}\ntrain: t.txt\nval: [v.txt]",
                "t.txt": "./images/a.jpg",
                "v.txt": "/old/images/b.jpg",
            },
        ),
    ],
)
def test_predefined_splits_are_detected(make, tmp_path, pattern, extra):
    files = dict(extra)
    for split, stem in (("train", "a"), ("valid", "b")):
        files[pattern.format(role="images", split=split, stem=stem) + ".jpg"] = None
        files[pattern.format(role="labels", split=split, stem=stem) + ".txt"] = LABELS["yolo"][1]
    splits = read_dataset(make(tmp_path, files)).predefined_splits
    assert {name: [sample.image.stem for sample in samples] for name, samples in splits.items()} == {
        "train": ["a"],
        "val": ["b"],
    }


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_image_size_and_pixels_match_for_every_exif_orientation(tmp_path, orientation, suffix):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16, 0] = 255
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    image.save(path := tmp_path / f"a.{suffix}", exif=image.getexif())
    expected = ImageOps.exif_transpose(image)
    assert read_image_size(path) == expected.size
    assert np.abs(read_image(path) - np.asarray(expected, float)).mean() < 5


def test_corrupt_image_error_names_file(make, tmp_path):
    with pytest.raises(InputError, match=r"a\.jpg"):
        read_dataset(make(tmp_path, {"a.jpg": "not a picture", "a.xml": VOC}))


@pytest.mark.parametrize(("name", "images", "ships"), [("seaships", 897, 1008), ("hrsc2016", 665, 1868)])
def test_real_datasets_give_expected_image_and_box_counts(real_data_directory, name, images, ships):
    samples = read_dataset(real_data_directory / name).samples
    assert (len(samples), sum(len(sample.boxes) for sample in samples)) == (images, ships)
