from dataclasses import replace

import cv2
import numpy as np
import pytest

from shipdet.geometry.boxes import fit_min_area_box, to_corners
from shipdet.inference.backends import ModelInfo
from shipdet.inference.detector import Detector

MAX_BLOB_COUNT = 128


class WhiteBlobBackend:
    """A fake backend that detects white blobs of at least 12 pixels in length. Longer blobs get lower scores."""

    info = ModelInfo("white hulls", ["=渔船", "tug"], True, 320, 400, 0.25, 0.5, refiner=False)

    def predict_batch(self, images):
        boxes = np.zeros((len(images), MAX_BLOB_COUNT, 5))
        for image, image_boxes in zip(images, boxes, strict=True):
            mask = (image[..., 0] > 128).astype(np.uint8)
            for index, contour in enumerate(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]):
                image_boxes[index] = fit_min_area_box(contour[:, 0] + 0.5)
        is_detected = boxes[..., 2:3] >= 12
        boxes += (0, 0, 0.5, 0.5, 0)
        return boxes, is_detected * (0.9 - boxes[..., 2:3] / 1000) * (1, 0.6)


@pytest.fixture
def make_detector():
    """A factory for a `Detector` that runs `WhiteBlobBackend`. `info` overrides fields of its metadata."""

    def create_detector(info=None, **settings):
        backend = WhiteBlobBackend()
        backend.info = replace(backend.info, **(info or {}))
        return Detector(backend, **settings)

    return create_detector


@pytest.fixture
def render_boxes():
    """A function that renders `boxes` in white on a dark image of `size`."""

    def render_image(boxes, size):
        image = np.full((size[1], size[0], 3), 30, np.uint8)
        for corners in to_corners(np.array(boxes, float).reshape(-1, 5)):
            cv2.fillConvexPoly(image, np.rint((corners - 0.5) * 16).astype(np.int32), (255, 255, 255), shift=4)
        return image

    return render_image
