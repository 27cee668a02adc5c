"""Label files are generated from each tool's conventions, with shapely as an independent reference for rotation."""

import json
import math
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_masks
from shapely import MultiPoint, affinity, box

from shipdet.annotations.reader import open_dataset, read_dataset
from shipdet.errors import InputError
from shipdet.geometry.boxes import to_corners
from shipdet.io.images import read_image

WIDTH, HEIGHT = 200, 100
BOX = (90.0, 50.0, 80.0, 20.0, 25.0)  # cx, cy, width, height, clockwise angle in degrees
CLASS_NAME = "渔船 1"
STALE_PATH = "D:\\旧的\\港口\\船 (1).JPG"


def compute_corners(cx, cy, w, h, angle_deg):
    ring = affinity.rotate(box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2), angle_deg, (cx, cy)).exterior
    return np.roll(np.array(ring.coords[:4]), 1, axis=0)  # starts at the top-left corner before rotation


def format_tags(**fields):
    return "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in fields.items())


def format_values(values):
    return " ".join(map(str, np.ravel(values).tolist()))


def voc(content, size=(WIDTH, HEIGHT)):
    header = format_tags(path=STALE_PATH, size=format_tags(width=size[0], height=size[1]))
    return '<?xml version="1.0"?>\n' + format_tags(
        annotation=header + format_tags(object=format_tags(name=CLASS_NAME) + content)
    )


def labelme(shape_type, points, size=(WIDTH, HEIGHT)):
    shape = {"label": CLASS_NAME, "shape_type": shape_type, "points": np.array(points).tolist(), "direction": 1.0}
    return format_json({"shapes": [shape], "imagePath": STALE_PATH, "imageWidth": size[0], "imageHeight": size[1]})


def coco(size=(WIDTH, HEIGHT), **fields):
    image = {"id": 0, "file_name": STALE_PATH, "width": size[0], "height": size[1]}
    annotation = {"image_id": 0, "category_id": 7, **fields}
    return format_json({"images": [image], "annotations": [annotation], "categories": [{"id": 7, "name": CLASS_NAME}]})


def cvat(shape, size=(WIDTH, HEIGHT)):
    return format_tags(annotations=f'<image name="{STALE_PATH}" width="{size[0]}" height="{size[1]}">\n{shape}</image>')


def studio(*values, size=(WIDTH, HEIGHT)):
    results = [{"id": "a", "original_width": size[0], "original_height": size[1], "value": value} for value in values]
    image = "/data/upload/3/0a1b2c3d-%E8%88%B9_1.JPG"
    return format_json([{"data": {"photo": image}, "annotations": [{"result": results}]}])


def format_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False)


def build_dialect_files(rotated_box, size=(WIDTH, HEIGHT)):
    """Map each dialect to (file name, text). For per-image formats, the file name is only the suffix."""
    cx, cy, w, h, angle_deg = rotated_box
    quad, angle_rad = compute_corners(*rotated_box), math.radians(angle_deg)
    polygon = np.vstack([quad[:1], quad[:2].mean(axis=0, keepdims=True), quad[1:]])
    box_attributes = {
        "xtl": cx - w / 2,
        "ytl": cy - h / 2,
        "xbr": cx + w / 2,
        "ybr": cy + h / 2,
        "rotation": angle_deg % 360,
    }
    box_attributes = " ".join(f'{key}="{value}"' for key, value in box_attributes.items())
    x, y = quad[0] / (WIDTH, HEIGHT) * 100
    percent_box = {"x": x, "y": y, "width": w / WIDTH * 100, "height": h / HEIGHT * 100, "rotation": angle_deg % 360}
    dior_tags = [
        f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
    ]
    ssdd_tags = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
    bndbox = format_tags(bndbox=format_tags(xmin=cx - w / 2 + 1, ymin=cy - h / 2 + 1, xmax=cx + w / 2, ymax=cy + h / 2))
    hrsc = format_tags(HRSC_Object=format_tags(mbox_cx=cx, mbox_cy=cy, mbox_w=w, mbox_h=h, mbox_ang=angle_rad))
    points = ";".join(f"{x},{y}" for x, y in polygon)
    return {
        "rolabelimg": (
            ".xml",
            voc(format_tags(robndbox=format_tags(cx=cx, cy=cy, w=w, h=h, angle=angle_rad % math.pi)), size),
        ),
        "dior": (
            ".xml",
            voc(format_tags(robndbox=format_tags(**dict(zip(dior_tags, quad.ravel(), strict=True)))), size),
        ),
        "ssdd": (
            ".xml",
            voc(format_tags(rotated_bndbox=format_tags(**dict(zip(ssdd_tags, quad.ravel(), strict=True)))), size),
        ),
        "web labelme": (
            ".xml",
            voc(format_tags(polygon="".join(format_tags(pt=format_tags(x=x, y=y)) for x, y in polygon)), size),
        ),
        "cvat as voc": (
            ".xml",
            voc(bndbox + format_tags(attributes=format_tags(attribute=format_tags(name="rotation", value=angle_deg)))),
        ),
        "hrsc": (
            ".xml",
            format_tags(HRSC_Image=format_tags(Img_SizeWidth=size[0], Img_SizeHeight=size[1], HRSC_Objects=hrsc)),
        ),
        "dota": (".txt", f"imagesource:GoogleEarth\ngsd:null\n{format_values(quad)} {CLASS_NAME} 0\n"),
        "dota without a header": (".txt", f"{format_values(quad)} {CLASS_NAME} 0\n"),
        "yolo obb": (".txt", f"0 {format_values(quad / (WIDTH, HEIGHT))}\n"),
        "yolo polygon": (".txt", f"0 {format_values(polygon / (WIDTH, HEIGHT))}\n"),
        "anylabeling": (".json", labelme("rotation", quad, size)),
        "labelme": (".json", labelme("oriented_rectangle", quad, size)),
        "labelme polygon": (".json", labelme("polygon", polygon, size)),
        "coco": ("set.json", coco(size, bbox=[0, 0, 9, 9], segmentation=[polygon.ravel().tolist()])),
        "cvat as coco": (
            "set.json",
            coco(size, bbox=[cx - w / 2, cy - h / 2, w, h], attributes={"rotation": angle_deg}),
        ),
        "cvat": ("annotations.xml", cvat(f'<box label="{CLASS_NAME}" {box_attributes}/>', size)),
        "cvat polygon": ("annotations.xml", cvat(f'<polygon label="{CLASS_NAME}" points="{points}"/>', size)),
        "cvat ellipse": (
            "annotations.xml",
            cvat(
                f'<ellipse label="{CLASS_NAME}" cx="{cx}" cy="{cy}" rx="{w / 2}" ry="{h / 2}" rotation="{angle_deg}"/>',
                size,
            ),
        ),
        "studio": ("project.json", studio(percent_box | {"rectanglelabels": [CLASS_NAME]}, size=size)),
        "studio in two results": (
            "project.json",
            studio(percent_box, percent_box | {"labels": [CLASS_NAME]}, size=size),
        ),
        "studio polygon": (
            "project.json",
            studio({"points": (polygon / (2, 1)).tolist(), "polygonlabels": [CLASS_NAME]}),
        ),
        "studio min": (
            "project.json",
            format_json(
                [
                    {
                        "image": STALE_PATH,
                        "label": [percent_box | {"rectanglelabels": [CLASS_NAME], "original_width": size[0]}],
                    }
                ]
            ),
        ),
    }


DIALECTS = list(build_dialect_files(BOX))
TEXT_VARIANTS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: re.sub(r"(?<!船) ", "\t", text),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
}


@pytest.fixture
def read_label_file(make, tmp_path):
    root = make(tmp_path / "渔港", {"images/船 (1).JPG": None, "classes.txt": CLASS_NAME})

    def write_and_read(name, text):
        return read_dataset(make(root, {f"labels/船 (1){name}" if name[0] == "." else name: text}))

    return write_and_read


@pytest.mark.parametrize("kind", DIALECTS)
def test_random_boxes_round_trip_including_outside_image(read_label_file, rng, corner_gap, kind):
    for _ in range(15):
        rotated_box = (
            *rng.uniform(0, (WIDTH, HEIGHT)).tolist(),
            *rng.uniform(3, 90, 2).tolist(),
            rng.uniform(-360, 360),
        )
        collection = read_label_file(*build_dialect_files(rotated_box)[kind])
        assert collection.class_names == ["ship" if kind == "hrsc" else CLASS_NAME]
        assert corner_gap(to_corners(collection.samples[0].boxes), [compute_corners(*rotated_box)]) < 0.01


@pytest.mark.parametrize("kind", DIALECTS)
def test_text_variants_and_zero_image_size_give_same_box(read_label_file, kind):
    name, text = build_dialect_files(BOX)[kind]
    for variant in [
        build_dialect_files(BOX, (0, 0))[kind][1],
        *(transform(text) for transform in TEXT_VARIANTS.values()),
    ]:
        np.testing.assert_allclose(
            read_label_file(name, variant).samples[0].boxes, [[*BOX[:4], math.radians(25)]], atol=1e-3
        )


@pytest.mark.parametrize("kind", DIALECTS)
def test_corrupted_labels_parse_or_raise_input_error(read_label_file, mangle, kind):
    name, text = build_dialect_files(BOX)[kind]
    outcomes = Counter()
    for _ in range(60):
        try:
            for sample in read_label_file(name, mangle(text.encode())).samples:
                assert np.isfinite(sample.boxes).all() and (sample.boxes[:, 2:4] > 0).all()
        except InputError as error:
            outcomes["refused"] += "渔港" in str(error)
    assert outcomes["refused"] > 10


@pytest.mark.parametrize("kind", [kind for kind in DIALECTS if build_dialect_files(BOX)[kind][0].endswith(".json")])
def test_mistyped_json_values_parse_or_raise_input_error(read_label_file, kind):
    def generate_mutations(value):
        yield from (None, [], {}, "x", -1, [[]])
        for key in value if isinstance(value, dict) else range(len(value[:1])) if isinstance(value, list) else ():
            for mutated_child in generate_mutations(value[key]):
                copy = value.copy()
                copy[key] = mutated_child
                yield copy

    name, text = build_dialect_files(BOX)[kind]
    error_count = 0
    for document in generate_mutations(json.loads(text)):
        try:
            assert all(
                np.isfinite(sample.boxes).all() for sample in read_label_file(name, json.dumps(document)).samples
            )
        except InputError:
            error_count += 1
    assert error_count > 10


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["rolabelimg", "yolo obb", "anylabeling", "coco"])
def test_labels_align_with_pixels_for_every_exif_orientation(read_label_file, tmp_path, kind, orientation):
    rotated_box = (50.0, 30.0, 60.0, 20.0, 1e-6)
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[20:40, 20:80] = 255
    stored_image = Image.fromarray(pixels)
    stored_image.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # the inverse orientation
    stored_image = ImageOps.exif_transpose(stored_image)
    stored_image.getexif()[0x0112] = orientation
    stored_image.save(tmp_path / "渔港/images/船 (1).JPG", exif=stored_image.getexif())
    (sample,) = read_label_file(*build_dialect_files(rotated_box)[kind]).samples
    rows, columns = np.nonzero(read_image(sample.image)[..., 0] > 128)
    assert sample.size == (WIDTH, HEIGHT)
    np.testing.assert_allclose(sample.boxes[0, :2], [columns.mean() + 0.5, rows.mean() + 0.5], atol=0.1)


@pytest.mark.parametrize("kind", ["coco", "compressed coco", "cvat"])
def test_mask_converts_to_minimum_area_rectangle(read_label_file, rng, kind):
    for trial in range(20):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for x, y, w, h in rng.integers(1, 90, (3, 4)):
            mask[y : y + h, x : x + w] = 1
        if trial % 2:  # add runs that wrap across lines
            mask[(slice(30, 33), slice(None)) if kind == "cvat" else (slice(None), slice(30, 33))] = 1
        flat_mask = np.pad(mask.ravel("C" if kind == "cvat" else "F"), 1)
        run_lengths = np.diff([0, *np.flatnonzero(np.diff(flat_mask))]).tolist()
        if kind == "cvat":
            shape = (
                f'<mask label="a" rle="{str(run_lengths)[1:-1]}" left="0" top="0" width="{WIDTH}" height="{HEIGHT}"/>'
            )
            collection = read_label_file("annotations.xml", cvat(shape))
        else:
            counts = run_lengths if kind == "coco" else coco_masks.encode(np.asfortranarray(mask))["counts"].decode()
            collection = read_label_file("set.json", coco(segmentation={"size": [HEIGHT, WIDTH], "counts": counts}))
        pixel_corners = np.argwhere(mask)[:, None, ::-1] + [(0, 0), (0, 1), (1, 0), (1, 1)]
        pixel_corners = np.unique(pixel_corners.reshape(-1, 2) @ [1, 1j])
        expected = MultiPoint(np.column_stack([pixel_corners.real, pixel_corners.imag])).minimum_rotated_rectangle
        assert collection.samples[0].boxes[0, 2:4].prod() == pytest.approx(expected.area, rel=1e-4)


def test_cvat_video_tracks_are_assigned_to_frames(make, tmp_path):
    boxes = "".join(
        f'<box frame="{frame}" outside="{frame // 2}" xtl="{frame}" ytl="0" xbr="50" ybr="20"/>' for frame in range(3)
    )
    files = {f"images/frame_00000{frame}.PNG": None for frame in range(3)}
    root = make(tmp_path, files | {"annotations.xml": format_tags(annotations=f'<track label="tug">{boxes}</track>')})
    assert [sample.boxes[:, 2].tolist() for sample in read_dataset(root).samples] == [[50], [49], []]


def test_label_studio_uses_latest_annotation_and_skips_canceled_tasks(make, tmp_path):
    def make_annotation(name, **fields):
        value = {"x": 10, "y": 10, "width": 20, "height": 20, "rectanglelabels": [name]}
        return {"result": [{"value": value}, {"type": "relation"}], **fields}

    completed = [make_annotation("new", updated_at="2026-02"), make_annotation("old", updated_at="2026-01")]
    tasks = {"a": completed, "b": [make_annotation("new", was_cancelled=True)], "c": [{"result": []}]}
    tasks = [
        {"data": {"image": f"/data/local-files/?d=x%5C{key}.jpg"}, "annotations": annotations}
        for key, annotations in tasks.items()
    ]
    dataset = open_dataset(
        make(tmp_path, {"a.jpg": None, "b.jpg": None, "c.jpg": None, "export.json": format_json(tasks)})
    )
    assert dataset.collection.class_names == ["new"]
    assert [(sample.name, len(sample.boxes)) for sample in dataset.collection.samples] == [("a.jpg", 1), ("c.jpg", 0)]
    assert sorted(dataset.diagnostics.warnings.values()) == [["a.jpg: earlier annotation 'old'"], ["b.jpg"]]


@pytest.mark.parametrize(
    ("file", "images", "label_format", "boxes", "warnings"),
    [
        ("coco/labelme_export.json", {"JPEGImages/2011_000003": (500, 338)}, "coco", 3, 2),
        ("coco/xanylabeling_export.json", {"000000000009": (640, 480)}, "coco", 3, 3),
        ("coco/dota_as_coco.json", {"P0126": (455, 387)}, "coco", 1, 9),
        ("cvat/datumaro_train.xml", {"img0": (8, 8), "img1": (10, 10)}, "cvat", 1, 5),
        ("dota/P2304_header.txt", (1024, 1024), "dota", 11, 0),
        ("dota/P2805_crop_noheader.txt", (1024, 1024), "dota", 4, 0),
        ("hrsc/100000002.xml", (1146, 818), "hrsc", 1, 1),
        ("labelme/primitives.json", (560, 450), "anylabeling", 5, 3),
        ("labelme/polygon_2011_000025.json", (500, 375), "anylabeling", 3, 0),
        ("labelstudio/data_obb.json", {"image1": (597, 768), "image2": (433, 768)}, "labelstudio", 24, 1),
        ("labelstudio/data_polygons.json", {"000000000025": (640, 426)}, "labelstudio", 1, 0),
        ("rolabelimg/demo.xml", (512, 290), "voc", 4, 0),
        ("rolabelimg/dior_r_00006.xml", (800, 800), "voc", 2, 0),
        ("rolabelimg/rcenternet_001.xml", (958, 808), "voc", 1, 0),
        ("xanylabeling/cat_dog.json", (1440, 810), "anylabeling", 2, 0),
    ],
)
def test_real_tool_exports_give_expected_counts(
    make, real_data_directory, tmp_path, file, images, label_format, boxes, warnings
):
    path = shutil.copy(real_data_directory / "label-formats" / file, tmp_path / file.split("/")[1])
    images = images if isinstance(images, dict) else {path.stem: images}
    dataset = open_dataset(make(tmp_path, {f"{name}.jpg": size for name, size in images.items()}))
    assert (dataset.label_format, dataset.diagnostics.errors) == (label_format, [])
    ignored_count = int(file in ("coco/dota_as_coco.json", "dota/P2304_header.txt"))  # each has a difficult object
    assert sum(len(sample.boxes) for sample in dataset.collection.samples) == boxes - ignored_count
    assert sum(len(sample.ignored_boxes) for sample in dataset.collection.samples) == ignored_count
    assert sum(map(len, dataset.diagnostics.warnings.values())) == warnings
    assert "_background_" not in dataset.collection.class_names


def test_hrsc_and_rolabelimg_labels_of_same_ship_agree(make, real_data_directory, tmp_path):
    boxes = []
    for file in ("hrsc/100000002.xml", "rolabelimg/demo4.xml"):
        root = make(
            tmp_path, {"a.png": (1146, 818), "a.xml": (real_data_directory / "label-formats" / file).read_bytes()}
        )
        boxes.append(read_dataset(root).samples[0].boxes[0])
    assert (np.abs(boxes[0] - boxes[1]) < (10, 10, 10, 20, 0.03)).all()
