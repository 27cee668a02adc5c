import cv2
import numpy as np
import pytest
import safetensors.numpy

from shipdet import Detector, InputError, pretrained
from shipdet.annotations.reader import read_dataset
from shipdet.config import compose_config
from shipdet.export.sources import load_weights_source
from shipdet.geometry.boxes import scale_boxes
from shipdet.geometry.iou import compute_ioa_matrix, compute_iou_matrix
from shipdet.inference.refinement import extract_box_crops
from shipdet.io.images import read_image

# This tile's label file is empty, but it shows a marina of over 100 boats. The region is (cx, cy, w, h, radians).
UNLABELED_REGIONS = {("smallcraft", "04293"): [[190, 422, 300, 180, 0]]}


def test_pretrained_files_fit_in_20_mb():
    files = [
        pretrained.resolve_model_path(name, suffix)
        for name in pretrained.MODEL_NAMES
        for suffix in (".onnx", ".safetensors")
    ]
    assert sum(path.stat().st_size for path in files) < 20e6


def test_pretrained_class_names():
    assert (Detector().class_names, Detector().info.oriented) == (["ship"], True)
    assert Detector("shore").class_names == compose_config("data=seaships").data.source.class_names


def test_relative_path_is_not_a_pretrained_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="shore"):
        Detector("./shore")


@pytest.mark.parametrize(
    ("dataset_name", "model_name", "scale", "min_recall", "min_precision"),
    [
        ("hrsc2016", "overhead", 1.4, 0.89, 0.67),
        ("smallcraft", "overhead", 1, 0.53, 0.94),
        ("seaships", "shore", 2, 0.97, 0.91),
    ],
)
def test_pretrained_recall_and_precision_at_source_resolution(
    real_data_directory, dataset_name, model_name, scale, min_recall, min_precision
):
    detector = Detector(model_name)
    label_count = detection_count = true_positive_count = 0
    for sample in read_dataset(real_data_directory / dataset_name).predefined_splits["test"][::7]:
        detections = detector(cv2.resize(read_image(sample.image), None, fx=scale, fy=scale))
        if regions := UNLABELED_REGIONS.get((dataset_name, sample.image.stem)):
            detections = detections[compute_ioa_matrix(detections.boxes, np.array(regions, float)).max(axis=1) < 0.5]
        iou = compute_iou_matrix(scale_boxes(sample.boxes, scale), detections.boxes)
        true_positive_count += (iou.max(axis=1, initial=0) > 0.5).sum()
        label_count += len(sample.boxes)
        detection_count += len(detections.boxes)
    assert true_positive_count / label_count >= min_recall
    assert true_positive_count / detection_count >= min_precision  # HRSC2016 leaves its small craft unlabeled


def test_quantization_does_not_bias_refined_lengths(real_data_directory):
    source = load_weights_source(
        pretrained.resolve_model_path("overhead", ".safetensors"), real_data_directory / "smallcraft"
    )
    crops = np.concatenate(
        [extract_box_crops(read_image(sample.image), sample.boxes[:4]) for sample in source.validation_samples[::10]]
    )
    differences = Detector().backend.refine_crops(crops) - source.network.eval().refine(crops)
    assert abs(differences[:, 2].mean()) < 0.005  # the log ratio of the length


def test_overhead_has_at_most_3_million_parameters():
    weights = safetensors.numpy.load_file(pretrained.resolve_model_path("overhead", ".safetensors"))
    assert sum(value.size for value in weights.values()) <= 3e6
