"""Postprocessing of a network's dense outputs into the detections of one image."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shipdet.geometry.boxes import Array, Detections, Size, canonicalize_boxes
from shipdet.geometry.nms import apply_nms
from shipdet.geometry.transforms import clip_axis_aligned_boxes
from shipdet.inference.letterbox import Letterbox
from shipdet.inference.refinement import MIN_REFINER_SCORE, SCORE_EXPONENT


@dataclass(frozen=True)
class Decoder:
    """Applies the score threshold `confidence`, and non-maximum suppression at the IoU threshold `overlap`."""

    oriented: bool
    confidence: float = 0.001
    overlap: float = 0.5
    max_candidates: int = 10_000
    max_detections: int = 1000
    class_agnostic: bool = False  # whether a box also suppresses boxes of other classes
    box_voting: bool = False  # whether a box is averaged with those that it suppresses

    def __call__(self, boxes: Array, scores: Array, letterbox: Letterbox) -> Detections:
        """Convert `boxes` (n, 5) in input coordinates and `scores` (n, classes) to detections in image coordinates."""
        box_indices, classes = np.nonzero(scores >= self.confidence)
        top_indices = np.argsort(-scores[box_indices, classes], kind="stable")[: self.max_candidates]
        box_indices, classes = box_indices[top_indices], classes[top_indices]
        image_boxes = letterbox.to_image(boxes[box_indices].astype(np.float64))
        candidates = Detections(image_boxes, classes, scores[box_indices, classes])
        return self.apply_nms(candidates, letterbox.image_size, self.max_detections)

    def for_refinement(self) -> Self:
        """Return the decoder of a refiner's candidates. Its threshold is lower, as refinement can increase a score."""
        min_input_score = max(self.confidence ** (1 / SCORE_EXPONENT), MIN_REFINER_SCORE)
        return replace(self, confidence=min(self.confidence, min_input_score))

    def apply_nms(self, detections: Detections, image_size: Size, max_detections: int | None = None) -> Detections:
        """Canonicalize or clip the boxes, drop empty ones, and apply non-maximum suppression."""
        if self.oriented:
            boxes = canonicalize_boxes(detections.boxes)
        else:
            boxes = clip_axis_aligned_boxes(detections.boxes, (0, 0, *image_size))
        candidates = replace(detections, boxes=boxes)[boxes[:, 2:4].min(axis=1) > 0]
        return apply_nms(candidates, self.overlap, max_detections or len(boxes), self.class_agnostic, self.box_voting)
