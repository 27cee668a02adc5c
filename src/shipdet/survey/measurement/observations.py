"""Selection and refinement of the best fully visible observations of each plane track."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, Detections, Size, canonicalize_boxes, to_corners
from shipdet.geometry.camera import Camera
from shipdet.geometry.similarity import compute_norms
from shipdet.inference.refinement import (
    CROP_CONTEXT,
    CROP_SIZE,
    DEFAULT_PASS_COUNT,
    RefinerNetwork,
    extract_box_crops,
    refine_detections,
)
from shipdet.io.images import encode_jpeg
from shipdet.survey.components import MIN_MEASURING_DEPRESSION_DEG
from shipdet.survey.measurement.observation_store import FramePose, Observation, ObservationStore
from shipdet.tracking.tracker import CONFIRMATION_SCORE, Tracker, compute_track_boxes
from shipdet.visualization.boxes import draw_outlines

MAX_OBSERVATION_COUNT = 3  # per track
MIN_OBSERVATION_INTERVAL_S = 0.35  # observations closer in time have correlated errors
CROWDED_TRACK_COUNT = 30  # above this count, the refiner dominates the run time
MIN_QUALITY_RATIO = 1.25  # the quality ratio by which a new observation must exceed the worst stored one
EDGE_MARGIN_FRACTION = 0.02  # of the box length; it is added to `EDGE_MARGIN_PX`
EDGE_MARGIN_PX = 2
MIN_EXPECTED_CLEARANCE = 0.05  # box lengths from the frame's edge, for a vessel to be expected in a frame
THUMBNAIL_CONTEXT = 1.3
THUMBNAIL_WIDTH_PX = 240
OUTLINE_COLOR = (255, 221, 0)


def compute_edge_clearance(corners: Array, image_size: Size) -> Array:
    """Return the distance (n,) of each box from the frame's edge, in box lengths, less the edge margin.

    `corners` (n, 4, 2) and `image_size` are in pixels. A negative value means that the vessel may be truncated.
    """
    length_px = compute_norms(corners[:, 1:3] - corners[:, :2]).max(axis=1)
    edge_distance_px = np.minimum(corners, image_size - corners).min(axis=(1, 2))
    return (edge_distance_px - EDGE_MARGIN_PX) / np.maximum(length_px, 1e-6) - EDGE_MARGIN_FRACTION


def has_measurable_depression(camera: Camera, corners: Array) -> Array:
    """Return whether each box (n, 4, 2) is far enough below the horizon to be measured."""
    depressions_deg = camera.compute_depression_deg(corners.mean(axis=1))
    return (depressions_deg >= MIN_MEASURING_DEPRESSION_DEG) & (camera.to_ground_boxes(corners)[:, 3] > 0)


def is_detection_expected(camera: Camera, corners: Array) -> Array:
    """Return whether a vessel at each of `corners` (n, 4, 2) would give a measurable detection."""
    is_inside = compute_edge_clearance(corners, camera.lens.size) > MIN_EXPECTED_CLEARANCE
    return is_inside & has_measurable_depression(camera, corners)


class PlaneObserver:
    """Adds observations of the tracks of `tracker` to `store`, and passes refined boxes back to the tracker."""

    def __init__(self, tracker: Tracker, store: ObservationStore) -> None:
        self._tracker = tracker
        self._store = store

    def observe_tracks(
        self,
        image: Array,
        pose: FramePose,
        camera: Camera,
        local_camera: Camera,
        tracks: Array,
        detections: Detections,
        refiner: RefinerNetwork | None,
    ) -> None:
        """Add this frame to each of `tracks` for which it ranks among the best `MAX_OBSERVATION_COUNT`.

        `detections` has one row per track, on the plane of `camera`. `local_camera` has the altimeter's height, and
        is stored with the observation.
        """
        # A single detection with a low score is usually a false positive.
        is_plausible = tracks["hit_count"] >= min(2, self._tracker.options.min_hit_count)
        if refiner:
            is_plausible |= detections.scores >= CONFIRMATION_SCORE
        qualities = _compute_qualities(detections.boxes, camera) * np.sqrt(detections.scores)
        track_ids = tracks["id"].tolist()
        rows = [
            row
            for row in np.flatnonzero(is_plausible).tolist()
            if _should_observe(self._store.get_observations(track_ids[row]), pose.time_s, qualities[row])
        ]
        if not rows:
            return
        selected = detections[np.array(rows)]
        if refiner:
            # Crops are sampled on the water plane, so the refiner gets a nadir view at any camera tilt.
            extract_crops = partial(extract_box_crops, image, to_image=camera.to_image)
            is_crowded = is_plausible.sum() > CROWDED_TRACK_COUNT
            selected = self._refine_boxes(refiner, extract_crops, tracks.take(rows), selected, is_crowded)
        boxes = canonicalize_boxes(selected.boxes)
        corners = camera.to_image(to_corners(boxes))
        visible_indices = np.flatnonzero(compute_edge_clearance(corners, camera.lens.size) >= 0)
        for index in visible_indices.tolist():
            observation = Observation(
                source_index=pose.source_index,
                frame_index=pose.frame_index,
                time_s=pose.time_s,
                camera=local_camera,
                corners=corners[index].copy(),
                box=boxes[index].copy(),
                score=float(selected.scores[index]),
                quality=float(qualities[rows[index]]),
            )
            self._add_observation(track_ids[rows[index]], observation, image)
        if refiner:
            observed_ids = tracks["id"][rows][visible_indices]
            self._correct_tracks(observed_ids, boxes[visible_indices], selected.scores[visible_indices])

    def _add_observation(self, track_id: int, observation: Observation, image: Array) -> None:
        self._store.add_observation(track_id, observation, MAX_OBSERVATION_COUNT)
        if observation.quality > MIN_QUALITY_RATIO * self._store.get_thumbnail_quality(track_id):
            self._store.set_thumbnail(track_id, observation.quality, encode_thumbnail(image, observation.corners))

    def _correct_tracks(self, track_ids: Array, boxes: Array, scores: Array) -> None:
        """Give the tracker the positions of `boxes`, with the median size of each track's observations."""
        weights = np.empty(len(track_ids))
        for row, track_id in enumerate(track_ids.tolist()):
            observations = self._store.get_observations(track_id)
            boxes[row, 2:4] = [statistics.median(item.box[column] for item in observations) for column in (2, 3)]
            weights[row] = 1 / len(observations)
        self._tracker.apply_refinement(track_ids, boxes, scores, weights)

    def _refine_boxes(
        self,
        refiner: RefinerNetwork,
        extract_crops: Callable[[Array], Array],
        tracks: Array,
        detections: Detections,
        is_crowded: bool,
    ) -> Detections:
        """Refine one detection per track, in one batch for each number of earlier observations.

        A track's first observation gets the passes with which the model's size errors were measured. A later one
        continues from the track's refined box, with two more passes, or one if `is_crowded`.
        """
        counts = np.array([len(self._store.get_observations(track_id)) for track_id in tracks["id"].tolist()])
        boxes = np.where(counts[:, None] > 0, compute_track_boxes(tracks), detections.boxes)
        scores = detections.scores.copy()
        continuation_pass_count = 1 if is_crowded else 2
        for count in np.unique(counts).tolist():
            mask = counts == count
            refined = refine_detections(
                extract_crops,
                Detections(boxes[mask], detections.classes[mask], scores[mask]),
                refiner,
                oriented=True,
                passes=continuation_pass_count if count else DEFAULT_PASS_COUNT,
                mirrored=count == 2,
            )
            boxes[mask] = refined.boxes
            scores[mask] = refined.scores
        return replace(detections, boxes=boxes, scores=scores)


def _should_observe(observations: Sequence[Observation], time_s: float, quality: float) -> bool:
    if len(observations) == MAX_OBSERVATION_COUNT and not quality > MIN_QUALITY_RATIO * observations[-1].quality:
        return False
    return all(time_s - observation.time_s >= MIN_OBSERVATION_INTERVAL_S for observation in observations)


def _compute_qualities(boxes: Array, camera: Camera) -> Array:
    """Return a quality (n,) that increases with resolution, depression angle and distance from the frame's edge."""
    depression_sines = camera.height / np.hypot(compute_norms(boxes[:, :2] - camera.position), camera.height)
    clearances = compute_edge_clearance(camera.to_image(to_corners(boxes)), camera.lens.size)
    context_fractions = np.nan_to_num(clearances / ((CROP_CONTEXT[0] - 1) / 2)).clip(0, 1)
    return camera.lens.focal_px / camera.height * depression_sines**2 * (0.4 + 0.6 * context_fractions)


def encode_thumbnail(image: Array, corners: Array) -> bytes:
    """Return a JPEG of the box at `corners` (4, 2), outlined and rotated so that its long axis is horizontal."""
    long_axis = corners[1] - corners[0]
    size_px = np.array([THUMBNAIL_WIDTH_PX, THUMBNAIL_WIDTH_PX * CROP_SIZE[1] // CROP_SIZE[0]])
    scale = THUMBNAIL_WIDTH_PX / THUMBNAIL_CONTEXT / (long_axis @ long_axis)
    linear = scale * np.array([long_axis, [-long_axis[1], long_axis[0]]])
    matrix = np.column_stack([linear, size_px / 2 - linear @ corners.mean(axis=0)])
    thumbnail = cv2.warpAffine(image, matrix, size_px.tolist())
    draw_outlines(thumbnail, (corners @ linear.T + matrix[:, 2])[None], [OUTLINE_COLOR], [""])
    return encode_jpeg(thumbnail)
