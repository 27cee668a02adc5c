import numpy as np
import pytest
from PIL import Image

from shipdet import InputError
from shipdet.data.augmentation.pipeline import Augmentation
from shipdet.data.loading.batch import Batch
from shipdet.data.loading.datasets import ResizedImages, SampleKey, TrainingDataset
from shipdet.data.sources import read_several

LABELS = {"nadir": "0 0.2 0.3 0.7 0.4 0.68 0.5 0.18 0.4\n", "shore": "0 0.5 0.5 0.5 0.25\n"}


def read_sources(root, partly_labeled):
    for source, text in LABELS.items():
        (root / source).mkdir()
        Image.new("RGB", (64, 64)).save(root / source / "a.png")
        (root / source / "a.txt").write_text(text)
        (root / source / "classes.txt").write_text("ship\n")
    return read_several(str(root), list(LABELS), "", ["ship"], partly_labeled, validate=False).samples


def test_batch_reflects_partial_labels_and_repeats(tmp_path):
    images = ResizedImages(read_sources(tmp_path, ["shore"]), 64, True, 0)
    dataset = TrainingDataset(images, Augmentation(True), 1, repeats={"shore": 2})
    targets = Batch.from_examples([dataset[SampleKey(0, 0, index)] for index in range(len(dataset))]).targets
    assert targets.has_angles.tolist() == [True, False, False]
    assert targets.ignored_image_indices.tolist() == [1, 2]
    np.testing.assert_allclose(targets.ignored_boxes, [[32, 32, 64, 64, 0]] * 2)


def test_unknown_partly_labeled_source_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="harbor"):
        read_sources(tmp_path, ["harbor"])
