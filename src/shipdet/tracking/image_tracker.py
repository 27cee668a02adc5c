"""Tracking in image coordinates, which needs neither a camera pose nor a rigid background.

It covers the detections that cannot be projected onto the water plane, and links the plane tracks of one vessel.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from shipdet.geometry.boxes import Array, Detections, from_xyxy, to_corners, to_xyxy
from shipdet.geometry.iou import compute_intersection_over_smaller, compute_paired_iou
from shipdet.geometry.similarity import compute_norms, rotate_vectors
from shipdet.tracking import appearance
from shipdet.tracking.assignment import solve_assignment
from shipdet.tracking.base import BaseTracker
from shipdet.tracking.box_flow import compute_box_flow
from shipdet.tracking.camera_motion import Thumbnail
from shipdet.tracking.filters import append_to_history
from shipdet.tracking.tracker import START_SCORE, TENTATIVE_TIMEOUT_S

TIMEOUT_S = 4.0  # without a detection or optical flow
FLOW_TIMEOUT_S = 12.0  # without a detection, while optical flow succeeds
PHOTO_MAX_MISS_COUNT = 2
MIN_IOU = 0.25
SEARCH_RADIUS = 0.5  # box lengths
SEARCH_RADIUS_PER_S = 2.0
MAX_SEARCH_RADIUS = 3.0
MAX_LATERAL_WEIGHT = 3.0
MAX_SIZE_RATIO = 2.0
MAX_DESCRIPTOR_DISTANCE = 0.3
MIN_DESCRIPTOR_WEIGHT = 0.3  # of a detection in its track's descriptor
MIN_CONTAINED_FRACTION = 0.7  # of the smaller box's area
MIN_PART_AREA_RATIO = 0.08  # a smaller box inside another is a separate vessel in front of it
MAX_HISTORY_LENGTH = 8

type BoxTransform = Callable[[Array], Array]

HISTORY_SAMPLE = np.dtype([("frame_index", int), ("box", float, 5)])


def create_image_track_dtype(class_count: int) -> np.dtype:
    """Return the structured type of an image track's state.

    `box` and `background_box` are two predictions, which are equal while optical flow succeeds. Without flow, `box`
    continues at constant image velocity, as a followed vessel does, and `background_box` moves with the background,
    as a moored vessel does.
    """
    fields = [
        ("id", int),
        ("segment_index", int),  # incremented at each reset
        ("first_s", float),
        ("last_s", float),  # of the last detection
        ("located_s", float),  # of the last detection, or the end of the unbroken optical flow that follows it
        ("box", float, 5),
        ("background_box", float, 5),
        ("velocity_px_s", float, 2),
        ("descriptor", float, appearance.DESCRIPTOR_SHAPE),
        ("hit_count", int),
        ("miss_count", int),  # searched frames without a detection, before the last detection
        ("pending_miss_count", int),  # since the last detection
        ("is_isolated", bool),  # whether the last detection had no other within one box length
        ("isolated_hit_count", int),
        ("class_score_sums", float, (class_count,)),
        ("history", HISTORY_SAMPLE, MAX_HISTORY_LENGTH),
        ("history_length", int),
    ]
    return np.dtype(fields, align=True)


class ImageTracker(BaseTracker):
    """Call `predict_boxes` for every sampled frame, then `update` if that frame was searched.

    With `is_photo_sequence`, frames are too far apart for a velocity or a timeout in seconds.

    Attributes:
        nested_counts: By track id, the number of frames in which its box was nested with that of each other track id.
            The caller removes the entries of ended tracks.
    """

    def __init__(self, class_count: int, is_photo_sequence: bool) -> None:
        super().__init__(create_image_track_dtype(class_count))
        self.nested_counts: dict[int, Counter[int]] = defaultdict(Counter)
        self._is_photo_sequence = is_photo_sequence
        self._next_id = 1
        self._segment_index = 0

    def reset(self) -> None:
        """End all tracks, and start a new segment."""
        super().reset()
        self._segment_index += 1

    def predict_boxes(
        self, time_s: float, background: BoxTransform | None, thumbnails: tuple[Thumbnail, Thumbnail] | None
    ) -> None:
        """`background` moves stationary boxes from the previous frame to this one; `thumbnails` are those frames."""
        previous_s = self._time_s
        self._time_s = time_s
        self._end_tracks(self._find_expired_tracks())
        tracks = self._tracks
        if not len(tracks):
            return
        boxes = tracks["box"]
        velocity_shifts = tracks["velocity_px_s"] * (time_s - previous_s)
        flow_shifts = np.full((len(tracks), 2), np.nan)
        # After a failure the box may lie on the background, so flow is not used until the next detection.
        is_located = tracks["located_s"] == previous_s
        if background:
            tracks["background_box"] = background(tracks["background_box"])
        if thumbnails:
            background_shifts = tracks["background_box"][:, :2] - boxes[:, :2]
            initial_shifts = background_shifts[is_located], velocity_shifts[is_located]
            flow_shifts[is_located] = compute_box_flow(*thumbnails, to_corners(boxes[is_located]), initial_shifts)
        has_flow = np.isfinite(flow_shifts[:, 0])
        boxes[:, :2] += np.where(has_flow[:, None], flow_shifts, velocity_shifts)
        if self._is_photo_sequence:
            boxes[~has_flow] = tracks["background_box"][~has_flow]
        tracks["background_box"][has_flow] = boxes[has_flow]
        tracks["velocity_px_s"][has_flow] = flow_shifts[has_flow] / max(time_s - previous_s, 1e-3)
        tracks["located_s"][has_flow] = time_s

    def update(self, frame_index: int, detections: Detections, descriptors: Array) -> tuple[Array, Array]:
        """Associate canonical boxes in image pixels with the tracks.

        Returns:
            Copies of the updated and new tracks (m,), and the indices (m,) of their detections.
        """
        matches = self._match_detections(detections, descriptors)
        self._tracks["pending_miss_count"][np.delete(np.arange(len(self._tracks)), matches[0])] += 1
        new_indices = np.setdiff1d(np.flatnonzero(detections.scores >= START_SCORE), matches[1])
        new_rows = self._start_tracks(descriptors[new_indices])
        rows, indices = np.hstack([matches, (new_rows, new_indices)])

        tracks = self._tracks.take(rows)
        self._apply_detections(tracks, frame_index, detections[indices])
        weights = np.maximum(1 / tracks["hit_count"], MIN_DESCRIPTOR_WEIGHT)
        tracks["descriptor"] = appearance.blend_descriptors(tracks["descriptor"], descriptors[indices], weights)
        self._record_neighbors(tracks)
        self._tracks.put(rows, tracks)
        return tracks, indices

    def _find_expired_tracks(self) -> Array:
        tracks = self._tracks
        if self._is_photo_sequence:
            return tracks["pending_miss_count"] >= PHOTO_MAX_MISS_COUNT
        undetected_s = self._time_s - tracks["last_s"]
        is_lost = (self._time_s - tracks["located_s"] > TIMEOUT_S) | (undetected_s > FLOW_TIMEOUT_S)
        return np.where(tracks["hit_count"] < 2, undetected_s > TENTATIVE_TIMEOUT_S, is_lost)

    def _start_tracks(self, descriptors: Array) -> Array:
        """Append a track without detections for each of `descriptors`, and return their rows."""
        tracks = np.zeros(len(descriptors), self._tracks.dtype)
        tracks["id"] = self._next_id + np.arange(len(tracks))
        tracks["segment_index"] = self._segment_index
        tracks["first_s"] = self._time_s
        tracks["last_s"] = self._time_s
        tracks["descriptor"] = descriptors
        self._next_id += len(tracks)
        return self._append_tracks(tracks)

    def _apply_detections(self, tracks: Array, frame_index: int, detections: Detections) -> None:
        rows = np.arange(len(tracks))
        intervals_s = self._time_s - tracks["last_s"][:, None]
        displacements_px = detections.boxes[:, :2] - tracks["history"]["box"][rows, tracks["history_length"] - 1, :2]
        np.divide(displacements_px, intervals_s, out=tracks["velocity_px_s"], where=intervals_s > 0)
        tracks["last_s"] = self._time_s
        tracks["located_s"] = self._time_s
        tracks["box"] = detections.boxes
        tracks["background_box"] = detections.boxes
        tracks["hit_count"] += 1
        tracks["miss_count"] += tracks["pending_miss_count"]
        tracks["pending_miss_count"] = 0
        tracks["class_score_sums"][rows, detections.classes] += detections.scores
        samples = np.empty(len(tracks), HISTORY_SAMPLE)
        samples["frame_index"] = frame_index
        samples["box"] = detections.boxes
        append_to_history(tracks["history"], tracks["history_length"], samples)

    def _match_detections(self, detections: Detections, descriptors: Array) -> tuple[Array, Array]:
        """Maximize the summed affinity. Overlap has priority; proximity serves tracks without optical flow."""
        tracks = self._tracks
        ious = _compute_mean_ious(tracks["box"], detections.boxes)
        has_two_predictions = (tracks["box"] != tracks["background_box"]).any(axis=1)
        background_ious = _compute_mean_ious(tracks["background_box"][has_two_predictions], detections.boxes)
        ious[has_two_predictions] = np.maximum(ious[has_two_predictions], background_ious)
        affinities = np.where(ious >= MIN_IOU, ious, MIN_IOU * self._compute_proximities(detections, descriptors))
        # If two tracks cover one vessel, the longer one takes the detection and the other expires.
        affinities *= 1 + np.minimum(tracks["hit_count"], 10)[:, None] / 10
        affinities *= 0.5 + detections.scores
        return solve_assignment(affinities)

    def _compute_proximities(self, detections: Detections, descriptors: Array) -> Array:
        """Return proximities (n, m) from 0 to 1 between the tracks without optical flow and similar detections."""
        tracks = self._tracks
        proximities = np.zeros((len(tracks), len(detections.scores)))
        if self._is_photo_sequence:
            return proximities
        unlocated_s = self._time_s - tracks["located_s"]
        radii_px = tracks["box"][:, 2] * np.minimum(
            SEARCH_RADIUS + SEARCH_RADIUS_PER_S * unlocated_s, MAX_SEARCH_RADIUS
        )
        radii_px[unlocated_s <= 0] = 0
        for boxes in (tracks["box"], tracks["background_box"]):
            rows, columns = np.nonzero(cdist(boxes[:, :2], detections.boxes[:, :2]) < radii_px[:, None])
            distances_px = compute_elliptic_distances(boxes[rows], detections.boxes[columns])
            proximities[rows, columns] = np.maximum(proximities[rows, columns], 1 - distances_px / radii_px[rows])
        rows, columns = np.nonzero(proximities)
        log_size_ratios = np.log(tracks["box"][rows, 2] / detections.boxes[columns, 2])
        descriptor_distances = appearance.compute_descriptor_distance(tracks["descriptor"][rows], descriptors[columns])
        proximities[rows, columns] *= np.abs(log_size_ratios) < math.log(MAX_SIZE_RATIO)
        proximities[rows, columns] *= descriptor_distances < MAX_DESCRIPTOR_DISTANCE
        return proximities

    def _record_neighbors(self, tracks: Array) -> None:
        """Update the isolation flags and the nested counts of `tracks`, which were detected in one frame."""
        boxes = tracks["box"]
        distances_px = cdist(boxes[:, :2], boxes[:, :2])
        np.fill_diagonal(distances_px, np.inf)
        rows, columns = np.nonzero(distances_px < np.maximum(boxes[:, 2:3], boxes[:, 2]))
        areas = boxes[:, 2] * boxes[:, 3]
        ious = compute_paired_iou(boxes[rows], boxes[columns])
        is_nested = compute_intersection_over_smaller(ious, areas[rows], areas[columns]) > MIN_CONTAINED_FRACTION
        is_nested &= np.abs(np.log(areas[rows] / areas[columns])) < -math.log(MIN_PART_AREA_RATIO)
        for track_id, other_id in tracks["id"][np.column_stack([rows, columns])[is_nested]].tolist():
            self.nested_counts[track_id][other_id] += 1
        is_neighbor = ~is_nested & (distances_px[rows, columns] < boxes[rows, 2])
        tracks["is_isolated"] = np.bincount(rows[is_neighbor], minlength=len(tracks)) == 0
        tracks["isolated_hit_count"] += tracks["is_isolated"]


def compute_elliptic_distances(first: Array, second: Array) -> Array:
    """Return the center distances (...) of paired boxes (..., 5), with lateral offsets weighted by `first`'s aspect.

    A vessel moves along its keel, so a box beside a track is more likely to be a neighbor than a box ahead of it.
    """
    offsets = rotate_vectors(second[..., :2] - first[..., :2], -first[..., 4])
    offsets[..., 1] *= np.minimum(first[..., 2] / first[..., 3], MAX_LATERAL_WEIGHT)
    return compute_norms(offsets)


def _compute_mean_ious(first: Array, second: Array) -> Array:
    """Average oriented and axis-aligned IoU (n, m), because the angle of a box is unstable in an oblique view."""
    first_bounds = from_xyxy(to_xyxy(first))
    second_bounds = from_xyxy(to_xyxy(second))
    max_offsets = (first_bounds[:, 2:4].max(axis=1, keepdims=True) + second_bounds[:, 2:4].max(axis=1)) / 2
    rows, columns = np.nonzero(cdist(first[:, :2], second[:, :2], "chebyshev") < max_offsets)
    ious = np.zeros((len(first), len(second)))
    ious[rows, columns] = compute_paired_iou(first[rows], second[columns]) / 2
    ious[rows, columns] += compute_paired_iou(first_bounds[rows], second_bounds[columns]) / 2
    return ious
