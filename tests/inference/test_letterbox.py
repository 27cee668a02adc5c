import numpy as np
import pytest

from shipdet.inference.letterbox import Letterbox, compute_input_size
from shipdet.inference.postprocessing import Decoder
from shipdet.io.images import resize_long_side


def test_input_size_is_minimal():
    assert compute_input_size([(1920, 1080), (960, 540)], 640) == (640, 384)
    assert compute_input_size([(1920, 1080), (540, 960)], 416) == (416, 416)


@pytest.mark.parametrize("size", [(1920, 1080), (333, 777), (100, 61)])
def test_letterboxed_box_aligns_with_pixels_and_round_trips(size):
    image = np.zeros((size[1], size[0], 3), np.uint8)
    image[20:50, 30:90, 0] = 255
    box = np.array([[60, 35, 60, 30, 0.3]])
    letterbox = Letterbox.fit(size, 320)
    padded = letterbox.pad_image(resize_long_side(image, 320)).astype(float)
    red_weights = padded[..., 0] - padded[..., 1]
    rows, columns = np.indices(red_weights.shape) + 0.5
    input_box = letterbox.to_input(box)
    np.testing.assert_allclose(
        input_box[0, :2], [np.average(axis, weights=red_weights) for axis in (columns, rows)], atol=0.1
    )
    assert input_box[0, 4] == 0.3
    np.testing.assert_allclose(letterbox.to_image(input_box), box)


def test_decoder_applies_threshold_and_nms_in_image_coordinates():
    boxes = np.array([[50, 50, 10, 40, 0], [51, 50, 10, 40, 0], [20, 40, 8, 8, 0]], np.float32)
    scores = np.array([[0.1, 0.6], [0.1, 0.9], [0.2, 0.1]], np.float32)
    detections = Decoder(oriented=True, confidence=0.25)(boxes, scores, Letterbox((200, 100), 100, (100, 100)))
    np.testing.assert_allclose(detections.boxes, [[102, 50, 80, 20, -np.pi / 2]])
    assert detections.classes.tolist() == [1]
