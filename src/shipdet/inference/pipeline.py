"""The inference pipeline on batches: preprocess, predict, postprocess and refine.

Validation runs the network itself, because it also computes losses, and passes the outputs to `postprocess_batch`.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shipdet.geometry.boxes import Array, Detections, Size
from shipdet.inference.backends import InferenceBackend
from shipdet.inference.letterbox import Letterbox
from shipdet.inference.postprocessing import Decoder
from shipdet.inference.refinement import RefinerNetwork, refine_image_detections
from shipdet.io.images import resize_long_side

MAX_BATCH_PIXELS = 2**24  # of letterboxed images that are in memory at once


def detect_batch(
    backend: InferenceBackend, decoder: Decoder, images: Sequence[Array], long_sides_px: Sequence[int]
) -> list[Detections]:
    """Return the unrefined detections in each of the RGB `images`, resized to its entry in `long_sides_px`.

    Only images with the same input size share a batch, so an image's result does not depend on the other images.
    """
    letterboxes = [
        Letterbox.fit((image.shape[1], image.shape[0]), long_side_px)
        for image, long_side_px in zip(images, long_sides_px, strict=True)
    ]
    indices_by_size: dict[Size, list[int]] = defaultdict(list)
    for index, letterbox in enumerate(letterboxes):
        indices_by_size[letterbox.input_size].append(index)
    detections: dict[int, Detections] = {}
    for (width, height), indices in indices_by_size.items():
        batch_size = max(MAX_BATCH_PIXELS // (width * height), 1)
        for start in range(0, len(indices), batch_size):
            batch_indices = indices[start : start + batch_size]
            inputs = [
                letterboxes[index].pad_image(resize_long_side(images[index], long_sides_px[index]))
                for index in batch_indices
            ]
            for index, boxes, scores in zip(batch_indices, *backend.predict_batch(np.stack(inputs)), strict=True):
                detections[index] = decoder(boxes, scores, letterboxes[index])
    return [detections[index] for index in range(len(images))]


def refine_batch(
    decoder: Decoder,
    images: Sequence[Array],
    candidates: Sequence[Detections],
    refiner: RefinerNetwork,
    stop_early: bool = False,
    round_crops: bool = False,
) -> list[Detections]:
    """Refine each image's `candidates`, from `decoder.for_refinement()`, on the full-resolution RGB `images`.

    `stop_early` and `round_crops` are passed to `refine_image_detections`.
    """
    refined = refine_image_detections(images, candidates, refiner, decoder.oriented, stop_early, round_crops)
    # Boxes may have converged to the same vessel. `max_detections` was applied to each window, so it is not repeated.
    return [
        decoder.apply_nms(detections[detections.scores >= decoder.confidence], (image.shape[1], image.shape[0]))
        for image, detections in zip(images, refined, strict=True)
    ]


def postprocess_batch(
    decoder: Decoder,
    boxes: Array,
    scores: Array,
    letterboxes: Sequence[Letterbox],
    images: Sequence[Array | None],
    refiner: RefinerNetwork | None,
    round_crops: bool = False,
) -> list[Detections]:
    """Convert a network's dense outputs to each image's final detections, in image coordinates.

    Args:
        decoder: The thresholds.
        boxes: The boxes (batch, n, 5) in input coordinates. Rows beyond `len(letterboxes)` are padding.
        scores: The scores (batch, n, classes).
        letterboxes: The transform of each image.
        images: The full-resolution RGB images. Without them, or without `refiner`, the boxes are not refined.
        refiner: The refiner network, if there is one.
        round_crops: Whether the boxes of the refiner's crops are rounded.
    """
    outputs = list(zip(boxes, scores, letterboxes, strict=False))
    available_images = [image for image in images if image is not None]
    if refiner is None or not available_images:
        return [decoder(*image_outputs) for image_outputs in outputs]
    candidate_decoder = decoder.for_refinement()
    candidates = [candidate_decoder(*image_outputs) for image_outputs in outputs]
    return refine_batch(decoder, available_images, candidates, refiner, round_crops=round_crops)
