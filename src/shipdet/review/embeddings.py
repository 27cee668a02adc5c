"""An appearance embedding of each vessel, from its stored thumbnail. It needs no network and no source file."""

from pathlib import Path

import cv2
import numpy as np

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.io.images import read_image
from shipdet.register.records import VesselMeasurement
from shipdet.register.storage import THUMBNAIL_DIRECTORY_NAME
from shipdet.survey.measurement.observations import THUMBNAIL_CONTEXT

HULL_SIZE_PX = (48, 12)
HULL_FRACTIONS = (0.92, 0.75)  # of the box's length and beam, which excludes the drawn outline and most of the water
SEGMENT_COUNT = 8  # along the keel
LAB_BIN_CENTERS = np.mgrid[30:231:5j, 108:149:3j, 103:154:3j].reshape(3, -1).T  # in OpenCV's 8-bit CIELAB
LAB_BIN_WIDTHS = np.array([30, 12, 15])


def compute_embedding(thumbnail: Array, beam_length_ratio: float) -> Array:
    """Return the embedding (d,) of the hull in the RGB `thumbnail`. It does not depend on which end is the bow.

    It consists of a color histogram, and of the mean colors along the keel, which locate the superstructure.
    """
    height, width = thumbnail.shape[:2]
    size_px = np.multiply(HULL_FRACTIONS, (1, beam_length_ratio)) * width / THUMBNAIL_CONTEXT
    patch = cv2.getRectSubPix(thumbnail, size_px.clip(1, (width, height)).astype(int).tolist(), (width / 2, height / 2))
    colors = cv2.cvtColor(cv2.resize(patch, HULL_SIZE_PX, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2LAB)
    offsets = (colors.reshape(-1, 1, 3) - LAB_BIN_CENTERS) / LAB_BIN_WIDTHS
    weights = np.exp(-0.5 * np.square(offsets).sum(axis=2))
    histogram = (weights / weights.sum(axis=1, keepdims=True)).mean(axis=0)
    profile = cv2.resize(colors, (SEGMENT_COUNT, 1), interpolation=cv2.INTER_AREA)[0] / 255
    first_half, second_half = profile[: SEGMENT_COUNT // 2], profile[::-1][: SEGMENT_COUNT // 2]
    symmetric_profile = np.stack([np.maximum(first_half, second_half), np.minimum(first_half, second_half)])
    return np.concatenate([np.sqrt(histogram), symmetric_profile.ravel()])


def read_embeddings(directory: Path, vessels: list[VesselMeasurement]) -> dict[int, Array]:
    """Return the embedding of each of `vessels` that has a measured box and a thumbnail in the survey, by id."""
    embeddings = {}
    for vessel in vessels:
        if not vessel.box or not vessel.box[2]:
            continue
        try:
            thumbnail = read_image(directory / THUMBNAIL_DIRECTORY_NAME / f"{vessel.id}.jpg")
        except InputError:  # its class is then suggested by size alone
            continue
        embeddings[vessel.id] = compute_embedding(thumbnail, vessel.box[3] / vessel.box[2])
    return embeddings
