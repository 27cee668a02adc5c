import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from shipdet import Detector, InputError
from shipdet.annotations.formats.yolo import read_labels
from shipdet.annotations.reader import read_dataset
from shipdet.cli import app
from shipdet.inference.prelabeling import PrelabelLocation
from shipdet.inference.runner import run_prediction
from shipdet.inference.writers import ResultWriter, open_result_writer
from shipdet.io.discovery import make_output_stems
from shipdet.io.images import read_image, write_image
from shipdet.io.video import Frame, Video, open_video_writer

VESSEL_BOX = [120, 100, 150, 40, 0.5]
IMAGE_SIZE = (400, 300)
# The transform from the displayed image to the stored image, for each EXIF orientation.
INVERSE_EXIF_TRANSFORMS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).transpose(1, 0, 2),
    8: lambda image: np.rot90(image, -1),
}


def read_boxes_csv(output_directory):
    return pd.read_csv(output_directory / "boxes.csv")


def test_prediction_writes_csv_row_annotated_image_and_label_file(make_detector, render_boxes, tmp_path):
    write_image(tmp_path / "@港.png", render_boxes(VESSEL_BOX, IMAGE_SIZE))
    (outcome,) = run_prediction(make_detector(), tmp_path / "@港.png", tmp_path / "out", labels=True)
    assert (outcome.box_count, outcome.error) == (1, None)
    (row,) = read_boxes_csv(tmp_path / "out").to_dict("records")
    assert (row["file"], row["class"]) == ("'@港.png", "'=渔船")  # escaped spreadsheet formulas
    assert [row[key] for key in ("cx", "cy", "w", "h", "angle_deg")] == pytest.approx(
        [120, 100, 150, 40, 28.6], abs=2.5
    )
    assert read_image(tmp_path / "out/pictures/@港.jpg").shape == (300, 400, 3)
    line, confidence = (tmp_path / "out/labels/@港.txt").read_text().rsplit(" ", 1)
    (tmp_path / "label.txt").write_text(line)
    np.testing.assert_allclose(read_labels(tmp_path / "label.txt", IMAGE_SIZE)[0].box, VESSEL_BOX, atol=2.5)
    assert float(confidence) == pytest.approx(row["confidence"], abs=1e-4)


def test_boxes_are_invariant_to_exif_orientation(make_detector, render_boxes, tmp_path):
    for orientation, transform in INVERSE_EXIF_TRANSFORMS.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(transform(render_boxes(VESSEL_BOX, IMAGE_SIZE))).save(
            tmp_path / f"{orientation}.JPG", exif=exif, quality=95
        )
    run_prediction(make_detector(), tmp_path, tmp_path / "out", pictures=False)
    np.testing.assert_allclose(
        read_boxes_csv(tmp_path / "out")[["cx", "cy", "angle_deg"]], [[120, 100, 28.6]] * 8, atol=1.5
    )


def test_output_stems_disambiguate_colliding_names():
    names = ["day/a.jpg", "night/a.jpg", "b.jpg", "b.png", "b.jpg.png", "day/c.jpg", "D.jpg", "d.jpg"]
    assert list(make_output_stems(names).values()) == [
        "day/a",
        "night/a",
        "b.jpg",
        "b.png",
        "b.jpg-2",
        "c",
        "D.jpg",
        "d.jpg-2",
    ]


def test_unreadable_files_are_reported_and_skipped(make_detector, render_boxes, tmp_path):
    for name in ("day/a.jpg", "night/a.jpg"):
        write_image(tmp_path / name, render_boxes(VESSEL_BOX, IMAGE_SIZE))
    original_bytes = (tmp_path / "day/a.jpg").read_bytes()
    corrupt_files = {"empty.png": b"", "half.jpg": original_bytes[: len(original_bytes) // 2], "notes.mp4": b"notes"}
    corrupt_files["phone.HEIC"] = b"an unsupported format"
    corrupt_files["playlist.mp4"] = b"ffconcat version 1.0\nfile day/a.jpg\n"
    for name, content in corrupt_files.items():
        (tmp_path / name).write_bytes(content)
    run_prediction(make_detector(), tmp_path, tmp_path / "out", labels=True)
    assert set(pd.read_csv(tmp_path / "out/errors.csv").file) == set(corrupt_files)
    assert read_boxes_csv(tmp_path / "out").file.tolist() == ["day/a.jpg", "night/a.jpg"]
    assert len(list(tmp_path.glob("out/labels/*/a.txt"))) == len(list(tmp_path.glob("out/pictures/*/a.jpg"))) == 2


def test_existing_outputs_are_neither_overwritten_nor_used_as_inputs(make_detector, render_boxes, tmp_path):
    write_image(tmp_path / "a.jpg", render_boxes(VESSEL_BOX, IMAGE_SIZE))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("someone's work")
    with pytest.raises(InputError, match="labels is there already"):
        run_prediction(make_detector(), tmp_path, tmp_path, labels=True)
    run_prediction(make_detector(), tmp_path, tmp_path)
    with pytest.raises(InputError, match=r"boxes\.csv is there already"):
        run_prediction(make_detector(), tmp_path, tmp_path)
    assert len(run_prediction(make_detector(), tmp_path, tmp_path / "again")) == 1
    assert (tmp_path / "labels/a.txt").read_text() == "someone's work"
    with pytest.raises(InputError, match="Cannot write"):
        run_prediction(make_detector(), tmp_path, tmp_path / "a.jpg")


def interrupt_at_call(monkeypatch, owner, method_name, should_interrupt):
    """Raise KeyboardInterrupt after each call of the method whose arguments satisfy `should_interrupt`."""
    method = getattr(owner, method_name)

    def call_and_interrupt(*arguments):
        result = method(*arguments)
        if should_interrupt(*arguments):
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(owner, method_name, call_and_interrupt)


@pytest.mark.parametrize(
    ("owner", "method_name", "should_interrupt", "finished_count"),
    [
        (ResultWriter, "add_rows", lambda _, outcome, *__: outcome.name == "2.png", 2),
        (Path, "replace", lambda _, target: target.name == "pictures", 4),
    ],
)
def test_repeated_command_completes_an_interrupted_one(
    make_detector, render_boxes, tmp_path, monkeypatch, owner, method_name, should_interrupt, finished_count
):
    source = tmp_path / "photos"
    for index in range(4):
        write_image(source / f"{index}.png", render_boxes([100 + 20 * index, *VESSEL_BOX[1:]], IMAGE_SIZE))
    run_prediction(make_detector(), source, tmp_path / "expected", labels=True)
    with monkeypatch.context() as patch:
        interrupt_at_call(patch, owner, method_name, should_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_prediction(make_detector(), source, tmp_path / "out", labels=True)
    assert not (tmp_path / "out/boxes.csv").exists()
    loaded_paths = []
    interrupt_at_call(monkeypatch, Detector, "load_image", lambda _, path: loaded_paths.append(path))
    assert len(run_prediction(make_detector(), source, tmp_path / "out", labels=True)) == 4
    assert len(loaded_paths) == 4 - finished_count
    assert snapshot_directory(tmp_path / "out") == snapshot_directory(tmp_path / "expected")


def test_replaced_source_is_not_resumed(make_detector, render_boxes, tmp_path, monkeypatch):
    write_image(tmp_path / "a.png", render_boxes(VESSEL_BOX, IMAGE_SIZE))
    with monkeypatch.context() as patch:
        interrupt_at_call(patch, ResultWriter, "finish_file", lambda *_: True)
        with pytest.raises(KeyboardInterrupt):
            run_prediction(make_detector(), tmp_path / "a.png", tmp_path / "out")
    write_image(tmp_path / "a.png", render_boxes([], IMAGE_SIZE))
    run_prediction(make_detector(), tmp_path / "a.png", tmp_path / "out")
    assert read_boxes_csv(tmp_path / "out").empty


def test_concurrent_command_is_refused(make_detector, render_boxes, tmp_path):
    write_image(tmp_path / "a.png", render_boxes(VESSEL_BOX, IMAGE_SIZE))
    with open_result_writer(tmp_path / "out", [], "other job"), pytest.raises(InputError, match="Another command"):
        run_prediction(make_detector(), tmp_path / "a.png", tmp_path / "out")
    assert read_boxes_csv(tmp_path / "out").empty


def test_every_page_is_searched(make_detector, render_boxes, tmp_path):
    first, *others = (Image.fromarray(render_boxes([x, *VESSEL_BOX[1:]], IMAGE_SIZE)) for x in (100, 200, 300))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    run_prediction(make_detector(), tmp_path / "stack.tif", tmp_path / "out")
    np.testing.assert_allclose(read_boxes_csv(tmp_path / "out")[["frame", "cx"]], [[0, 100], [1, 200], [2, 300]], 0.01)
    assert len(list(tmp_path.glob("out/pictures/stack.tif/*.jpg"))) == 3


def test_variable_frame_rate_timestamps_are_preserved(make_detector, render_boxes, tmp_path):
    times_s = [0, 0.04, 0.08, 0.2, 0.24, 0.5]
    with open_video_writer(tmp_path / "航拍.MP4", Fraction(25)) as write_frame:
        for time_s in times_s:
            write_frame(Frame(render_boxes([100 + 200 * time_s, *VESSEL_BOX[1:]], IMAGE_SIZE), time_s))
    run_prediction(make_detector(), tmp_path / "航拍.MP4", tmp_path / "out", labels=True)
    rows = read_boxes_csv(tmp_path / "out")
    assert (rows.frame.tolist(), rows.time_s.tolist()) == (list(range(6)), times_s)
    np.testing.assert_allclose(rows.cx, 100 + 200 * rows.time_s, atol=1.5)
    assert [frame.time_s for frame in Video(tmp_path / "out/pictures/航拍.mp4")] == pytest.approx(times_s)
    assert len(list(tmp_path.glob("out/labels/航拍.MP4/00000?.txt"))) == 6


def encode_video(path, images, rotation=0):
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", 25, width=images[0].shape[1], height=images[0].shape[0])
        stream.set_display_rotation(rotation)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")))
        container.mux(stream.encode())


def test_video_display_rotation_is_applied(make_detector, render_boxes, tmp_path):
    # FFmpeg's rotation is counterclockwise.
    encode_video(tmp_path / "phone.mov", [np.rot90(render_boxes(VESSEL_BOX, IMAGE_SIZE))], rotation=-90)
    run_prediction(make_detector(), tmp_path / "phone.mov", tmp_path / "out")
    np.testing.assert_allclose(read_boxes_csv(tmp_path / "out")[["cx", "cy"]], [[120, 100]], atol=1.5)


def test_truncated_video_is_reported_and_decoded_frames_are_written(make_detector, render_boxes, rng, tmp_path):
    encode_video(
        tmp_path / "a.mp4",
        [render_boxes(VESSEL_BOX, IMAGE_SIZE) | rng.integers(0, 64, (300, 400, 1), np.uint8) for _ in range(30)],
    )
    original_bytes = (tmp_path / "a.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(original_bytes[: len(original_bytes) // 2])
    (outcome,) = run_prediction(make_detector(), tmp_path / "a.mp4", tmp_path / "out")
    assert "a.mp4" in outcome.error
    assert 5 < len(read_boxes_csv(tmp_path / "out")) < 25


@pytest.fixture
def photos(render_boxes, tmp_path):
    """Four images: two unlabeled, one with X-AnyLabeling labels, and one with Pascal VOC labels."""
    for name in ("港.JPG", "day/sea.png", "theirs.jpg", "voc.jpg"):
        write_image(tmp_path / "photos" / name, render_boxes([] if "sea" in name else VESSEL_BOX, IMAGE_SIZE))
    (tmp_path / "photos/theirs.JSON").write_text('{"shapes": []}')
    (tmp_path / "photos/voc.xml").write_text("<annotation></annotation>")
    return tmp_path / "photos"


def snapshot_directory(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def test_prelabels_are_written_only_for_unlabeled_images_and_are_readable(make_detector, photos, tmp_path):
    before = snapshot_directory(photos)
    outcomes = run_prediction(make_detector(), photos, tmp_path / "out", prelabels=PrelabelLocation.IN_PLACE)
    after = snapshot_directory(photos)
    assert sorted(outcome.is_prelabeled for outcome in outcomes) == [False, False, True, True]
    assert before.items() <= after.items()
    assert after.keys() - before.keys() == {"港.json", "day/sea.json"}
    content = json.loads(after["港.json"])
    (shape,) = content["shapes"]
    assert (content["imagePath"], content["imageData"], shape["shape_type"]) == ("港.JPG", None, "rotation")
    assert shape["direction"] == pytest.approx(0.5, abs=0.02)
    assert 0 < shape["score"] < 1
    collection = read_dataset(photos, label_format="anylabeling")
    assert collection.class_names == ["=渔船"]
    np.testing.assert_allclose(collection.samples[-1].boxes, [VESSEL_BOX], atol=2.5)
    (photos / "港.json").write_text("half saved")
    (second_outcome,) = run_prediction(
        make_detector(), photos / "港.JPG", tmp_path / "again", prelabels=PrelabelLocation.IN_PLACE
    )
    assert second_outcome.is_prelabeled is False
    assert (photos / "港.json").read_text() == "half saved"


def test_concurrently_saved_label_file_is_not_overwritten(make_detector, photos, tmp_path, monkeypatch):
    def save_label_and_read_image(path):
        path.with_suffix(".json").write_text("theirs")
        return read_image(path)

    monkeypatch.setattr("shipdet.inference.detector.read_image", save_label_and_read_image)
    outcomes = run_prediction(make_detector(), photos, tmp_path / "out", prelabels=PrelabelLocation.IN_PLACE)
    assert {outcome.is_prelabeled for outcome in outcomes} == {False}
    assert (photos / "港.json").read_text() == "theirs"


def test_prelabels_are_written_next_to_copies_in_output_directory(photos, tmp_path):
    before = snapshot_directory(photos)
    result = CliRunner().invoke(app, ["detect", str(photos), "--format", "anylabeling", "--out", str(tmp_path / "out")])
    copies = snapshot_directory(tmp_path / "out/labels")
    assert "Pre-labeled: 3. Already labeled, and unchanged: 1" in result.output
    assert snapshot_directory(photos) == before
    assert len(copies) == 8
    assert copies["港.JPG"] == before["港.JPG"]
    assert copies["theirs.json"] == before["theirs.JSON"]
