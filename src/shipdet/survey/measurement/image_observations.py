"""Scoring the detections of image tracks with the refiner, on crops in image coordinates."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, Detections, canonicalize_boxes, fit_boxes_to_corners, to_corners, to_xyxy
from shipdet.geometry.camera import Camera
from shipdet.inference.refinement import RefinerNetwork, extract_box_crops, refine_detections
from shipdet.io.images import encode_jpeg
from shipdet.survey.components import NoSizeReason
from shipdet.survey.measurement.image_track_merging import PROMINENT_FRAME_FRACTION
from shipdet.survey.measurement.observation_store import FramePose, Observation, ObservationStore
from shipdet.survey.measurement.observations import (
    MAX_OBSERVATION_COUNT,
    MIN_OBSERVATION_INTERVAL_S,
    MIN_QUALITY_RATIO,
    OUTLINE_COLOR,
    THUMBNAIL_CONTEXT,
    THUMBNAIL_WIDTH_PX,
    compute_edge_clearance,
    has_measurable_depression,
)
from shipdet.survey.measurement.track_store import ImageTrackEvidence
from shipdet.visualization.boxes import draw_outlines

INTERVAL_PER_AGE = 0.15  # an older track is scored less often
MAX_INTERVAL_S = 2.0
TRUNCATED_QUALITY_FACTOR = 0.2
THUMBNAIL_SIZE_PX = np.array([THUMBNAIL_WIDTH_PX, 2 * THUMBNAIL_WIDTH_PX // 3])


def classify_detections(camera: Camera, corners: Array) -> list[NoSizeReason | None]:
    """Return why each box (n, 4, 2) cannot be measured. None if it can, or if it is a small box at the frame's edge."""
    is_prominent = fit_boxes_to_corners(corners)[:, 2] >= PROMINENT_FRAME_FRACTION * max(camera.lens.size)
    is_truncated = is_prominent & (compute_edge_clearance(corners, camera.lens.size) < 0)
    return [
        NoSizeReason.TOO_OBLIQUE if not is_measurable else NoSizeReason.TRUNCATED if truncated else None
        for is_measurable, truncated in zip(has_measurable_depression(camera, corners), is_truncated, strict=True)
    ]


def is_scoring_due(evidence: ImageTrackEvidence, first_s: float, time_s: float) -> bool:
    """Return whether an image track that started at `first_s` should be scored at `time_s`."""
    interval_s = min(MIN_OBSERVATION_INTERVAL_S + INTERVAL_PER_AGE * (time_s - first_s), MAX_INTERVAL_S)
    return time_s - evidence.scored_s >= interval_s


def score_image_tracks(
    image: Array,
    pose: FramePose,
    tracks: Sequence[tuple[ImageTrackEvidence, NoSizeReason]],
    detections: Detections,
    refiner: RefinerNetwork | None,
    store: ObservationStore,
) -> None:
    """Add a score to each of `tracks`, and update its best observations. `detections` has one row per track."""
    image_size = image.shape[1], image.shape[0]
    is_fully_visible = (compute_edge_clearance(to_corners(detections.boxes), image_size) >= 0).tolist()
    if refiner:
        detections = refine_detections(partial(extract_box_crops, image), detections, refiner, oriented=True, passes=2)
    boxes = canonicalize_boxes(detections.boxes)
    corners = to_corners(boxes)
    for row, (evidence, reason) in enumerate(tracks):
        score = float(detections.scores[row])
        length_px = float(boxes[row, 2])
        evidence.scores.append(score)
        evidence.scored_s = pose.time_s
        evidence.was_fully_visible |= is_fully_visible[row]
        evidence.max_frame_fraction = max(evidence.max_frame_fraction, length_px / max(image_size))
        quality = score * length_px * (1 if is_fully_visible[row] else TRUNCATED_QUALITY_FACTOR)
        thumbnail_quality = store.get_thumbnail_quality(evidence.track_id)
        if len(evidence.scores) == 1 or quality > MIN_QUALITY_RATIO * thumbnail_quality:
            store.set_thumbnail(evidence.track_id, quality, _encode_thumbnail(image, boxes[row]))
            evidence.no_size_reason = reason
        else:
            quality = min(quality, thumbnail_quality)  # the thumbnail's observation stays first
        observation = Observation(*pose, corners[row].copy(), boxes[row].copy(), score, quality)
        store.add_observation(evidence.track_id, observation, MAX_OBSERVATION_COUNT)


def _encode_thumbnail(image: Array, box: Array) -> bytes:
    """Return a JPEG of `box` and its surroundings. It is not rotated, so that the horizon stays horizontal."""
    xyxy = to_xyxy(box[None])[0]
    scale = (THUMBNAIL_SIZE_PX / (xyxy[2:] - xyxy[:2])).min() / THUMBNAIL_CONTEXT
    offset = THUMBNAIL_SIZE_PX / 2 - scale * box[:2]
    thumbnail = cv2.warpAffine(image, np.column_stack([scale * np.eye(2), offset]), THUMBNAIL_SIZE_PX.tolist())
    draw_outlines(thumbnail, to_corners(box[None]) * scale + offset, [OUTLINE_COLOR], [""])
    return encode_jpeg(thumbnail)
