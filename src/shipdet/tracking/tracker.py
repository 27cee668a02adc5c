"""A multi-object tracker on a plane. Thresholds are in box lengths, so units can be meters or stabilized pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from shipdet.geometry.boxes import Array, Detections, wrap_angle
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.geometry.similarity import compute_norms, rotate_vectors
from shipdet.tracking import appearance, filters
from shipdet.tracking.assignment import solve_assignment
from shipdet.tracking.base import BaseTracker

TIMEOUT_S = 3.0
TENTATIVE_TIMEOUT_S = 1.1  # an unconfirmed track ends after this time without a detection
START_SCORE = 0.25  # a detection with a lower score can update a track but not start one
CONFIRMATION_SCORE = 0.5  # a refined score that confirms a track from one detection
# Standard deviations, in box lengths, seconds and radians.
POSITION_STD = 0.05
INITIAL_SPEED_STD = 0.5
ACCELERATION_STD = 0.05
ANGLE_STD_RAD = 0.06
INITIAL_TURN_RATE_STD = 0.1
ANGULAR_ACCELERATION_STD = 0.05
LOG_SIZE_STD = 0.25
DESCRIPTOR_STD = 0.12
SPEED_NOISE_FRACTION = 0.5  # additional standard deviation of the velocity change in one second, relative to speed
FLOW_RELATIVE_STD = 0.15  # of the measured speed
GATING_THRESHOLD = 16.0  # the maximum squared Mahalanobis distance of a match
RECOVERY_IOU = 0.3  # vessels in adjacent berths have a much lower IoU
MIN_DESCRIPTOR_WEIGHT = 0.1  # of a detection in its track's descriptor
VELOCITY_WINDOW_SIZE = 8
MAX_HISTORY_LENGTH = 32  # positions stored per track, regardless of its age


@dataclass(frozen=True, kw_only=True)
class TrackerOptions:
    class_count: int = 1
    min_hit_count: int = 3  # detections that confirm a track
    timeout_s: float = TIMEOUT_S  # a confirmed track ends after this time without a detection
    initial_speed_std: float = INITIAL_SPEED_STD  # in box lengths per second
    acceleration_std: float = ACCELERATION_STD  # of the change of that speed in one second
    use_kalman: bool = True
    use_appearance: bool = True
    smooth_positions: bool = True
    smooth_angles: bool = True
    lock_sizes: bool = True


class FlowVelocities(NamedTuple):
    """The velocities of detections on the plane, measured by optical flow."""

    velocities: Array  # (n, 2), NaN where optical flow failed
    stds: Array  # (n,)


def create_track_dtype(class_count: int) -> np.dtype:
    """Return the structured type of a track's state."""
    fields = [
        ("id", int),
        ("first_s", float),
        ("last_s", float),  # of the last detection
        ("hit_count", int),  # frames with a detection
        ("expected_hit_count", int),  # frames in which one was expected
        ("is_confirmed", bool),
        ("class_score_sums", float, (class_count,)),
        ("descriptor", float, appearance.DESCRIPTOR_SHAPE),
        ("box", float, 5),  # smoothed, without `refiner_offset`
        ("refiner_offset", float, 2),
        ("position_filters", filters.KALMAN_STATE, 2),
        ("angle_filter", filters.KALMAN_STATE),
        ("fitted_velocity", float, 2),
        ("history", float, (MAX_HISTORY_LENGTH, 3)),  # time, x and y of detections
        ("history_length", int),
        ("flow_velocity_sum", float, 2),
        ("flow_speed_sum", float),
        ("flow_count", int),
        ("position_window", float, (3, filters.POSITION_WINDOW_SIZE)),
        ("angle_window", float, filters.ANGLE_WINDOW_SIZE),
        ("size_locks", filters.SIZE_LOCK_STATE, 2),
    ]
    return np.dtype(fields, align=True)


def compute_track_boxes(tracks: Array) -> Array:
    """Return the smoothed boxes (n, 5) of `tracks` (n,), with the refiner's position correction."""
    boxes = tracks["box"].copy()
    boxes[:, :2] += tracks["refiner_offset"]
    return boxes


def compute_track_velocities(tracks: Array) -> Array:
    """Return the velocities (n, 2) of `tracks` (n,), or 0 if not significant, which keeps a moored vessel's box still.

    The Kalman filter's process noise is too high to resolve a low speed, so the fallback is a line fit.
    """
    rates = tracks["position_filters"]["rate"]
    is_significant = np.vecdot(rates, rates) > 4 * tracks["position_filters"]["rate_variance"][:, 0]
    return np.where(is_significant[:, None], rates, tracks["fitted_velocity"])


class Tracker(BaseTracker):
    """Associates detections with tracks, and starts, confirms and ends tracks. Only its methods change their state.

    New tracks take their ids from `track_ids`, which must be positive and ascending. The fields of `tracks` are those
    of `create_track_dtype`.
    """

    def __init__(self, options: TrackerOptions, track_ids: Iterator[int] | None = None) -> None:
        super().__init__(create_track_dtype(options.class_count))
        self.options = options
        self._track_ids = track_ids or count(1)

    def advance_to(self, time_s: float) -> None:
        """End the tracks that have timed out, and predict the others to `time_s`."""
        timeouts_s = np.where(self._tracks["is_confirmed"], self.options.timeout_s, TENTATIVE_TIMEOUT_S)
        self._end_tracks(time_s - self._tracks["last_s"] > timeouts_s)
        tracks = self._tracks
        interval_s = time_s - self._time_s
        velocities = compute_track_velocities(tracks)
        acceleration_stds = self.options.acceleration_std * _get_long_sides(tracks)
        acceleration_stds += SPEED_NOISE_FRACTION * compute_norms(velocities)
        filters.predict_kalman(tracks["position_filters"], interval_s, acceleration_stds[:, None])
        filters.predict_kalman(tracks["angle_filter"], interval_s, ANGULAR_ACCELERATION_STD)
        tracks["box"][:, :2] += velocities * interval_s
        self._time_s = time_s

    def update(
        self,
        time_s: float,
        detections: Detections,
        descriptors: Array | None = None,
        flow: FlowVelocities | None = None,
    ) -> tuple[Array, Array]:
        """Update the tracks with one frame.

        Args:
            time_s: The frame's timestamp.
            detections: The n fully visible boxes, on the plane.
            descriptors: Their appearance descriptors (n, CELL_COUNT, 3).
            flow: Their optical flow velocities.

        Returns:
            Copies of the updated and new tracks (m,), and the indices (m,) of their detections.
        """
        self.advance_to(time_s)
        cost_matches = self._match_by_cost(detections, descriptors if self.options.use_appearance else None)
        iou_matches = self._match_by_iou(detections, *cost_matches)
        self._inflate_covariances(iou_matches[0])
        matches = np.hstack([cost_matches, iou_matches])
        new_indices = np.setdiff1d(np.flatnonzero(detections.scores >= START_SCORE), matches[1])
        new_rows = self._start_tracks(detections.boxes[new_indices])
        rows, indices = np.hstack([matches, (new_rows, new_indices)])

        tracks = self._tracks.take(rows)
        self._apply_detections(tracks, detections[indices])
        if descriptors is not None:
            weights = np.maximum(1 / tracks["hit_count"], MIN_DESCRIPTOR_WEIGHT)
            tracks["descriptor"] = appearance.blend_descriptors(tracks["descriptor"], descriptors[indices], weights)
        self._smooth_boxes(tracks, detections.boxes[indices])
        if flow:
            self._apply_flow(tracks, flow.velocities[indices], flow.stds[indices])
        self._tracks.put(rows, tracks)
        return tracks, indices

    def apply_refinement(self, track_ids: Array, boxes: Array, scores: Array, weights: Array) -> None:
        """Correct the positions and lock the sizes of active tracks, from `boxes` more accurate than detections.

        `weights` (n,) are those of the new positions in the mean correction. One of `scores` (n,) can confirm its
        track, because a long ship may be fully visible in only one frame.
        """
        tracks = self._tracks
        rows = np.searchsorted(tracks["id"], track_ids)
        tracks["is_confirmed"][rows] |= scores >= CONFIRMATION_SCORE
        tracks["size_locks"]["value"][rows] = boxes[:, 2:4]
        tracks["size_locks"]["is_locked"][rows] = True
        if self.options.smooth_positions:
            residuals = boxes[:, :2] - compute_track_boxes(tracks)[rows, :2]
            tracks["refiner_offset"][rows] += weights[:, None] * residuals

    def count_expected_hits(self, is_expected: Array) -> None:
        """Count the current frame for the tracks that it updated, and for those that `is_expected` (n,) selects."""
        self._tracks["expected_hit_count"] += is_expected | (self._tracks["last_s"] == self._time_s)

    def _start_tracks(self, boxes: Array) -> Array:
        """Append a track without detections for each of `boxes` (n, 5), and return their rows."""
        tracks = np.zeros(len(boxes), self._tracks.dtype)
        tracks["id"] = [next(self._track_ids) for _ in boxes]
        tracks["first_s"] = self._time_s
        tracks["box"] = boxes
        long_sides = _get_long_sides(tracks)[:, None]
        tracks["position_filters"] = filters.create_kalman_states(
            boxes[:, :2], POSITION_STD * long_sides, self.options.initial_speed_std * long_sides
        )
        tracks["angle_filter"] = filters.create_kalman_states(boxes[:, 4], ANGLE_STD_RAD, INITIAL_TURN_RATE_STD)
        return self._append_tracks(tracks)

    def _inflate_covariances(self, rows: Array) -> None:
        """Add the initial position and velocity variances to the tracks at `rows`, after an IoU-only match."""
        long_sides = _get_long_sides(self._tracks)[rows, None]
        self._tracks["position_filters"]["variance"][rows] += (POSITION_STD * long_sides) ** 2
        self._tracks["position_filters"]["rate_variance"][rows] += (self.options.initial_speed_std * long_sides) ** 2

    def _apply_detections(self, tracks: Array, detections: Detections) -> None:
        """Update the Kalman filters, the counters and the history of `tracks`, with one detection each."""
        positions = detections.boxes[:, :2]
        position_stds = POSITION_STD * _get_long_sides(tracks)[:, None]
        angle_innovations = wrap_angle(detections.boxes[:, 4] - tracks["angle_filter"]["value"])
        samples = np.column_stack([np.full(len(tracks), self._time_s), positions])
        filters.append_to_history(tracks["history"], tracks["history_length"], samples)
        if self.options.use_kalman:
            std_factors = np.where(tracks["hit_count"] > 0, 1, np.inf)  # a new track already holds its detection
            innovations = positions - tracks["position_filters"]["value"]
            filters.update_kalman(tracks["position_filters"], innovations, position_stds * std_factors[:, None])
            filters.update_kalman(tracks["angle_filter"], angle_innovations, ANGLE_STD_RAD * std_factors)
            tracks["fitted_velocity"] = filters.fit_significant_velocities(
                tracks["history"], tracks["history_length"], VELOCITY_WINDOW_SIZE, position_stds[:, 0]
            )
        else:
            angles_rad = tracks["angle_filter"]["value"] + angle_innovations
            tracks["position_filters"] = filters.create_kalman_states(positions, position_stds, 0)
            tracks["angle_filter"] = filters.create_kalman_states(angles_rad, ANGLE_STD_RAD, 0)
        tracks["last_s"] = self._time_s
        tracks["hit_count"] += 1
        tracks["is_confirmed"] |= tracks["hit_count"] >= self.options.min_hit_count
        tracks["class_score_sums"][np.arange(len(tracks)), detections.classes] += detections.scores

    def _smooth_boxes(self, tracks: Array, boxes: Array) -> None:
        hit_counts = tracks["hit_count"]
        tracks["box"] = boxes
        if self.options.smooth_positions:
            tracks["box"][:, :2] = filters.smooth_positions(
                tracks["position_window"], hit_counts, self._time_s, boxes[:, :2], compute_track_velocities(tracks)
            )
        if self.options.smooth_angles:
            tracks["box"][:, 4] = filters.smooth_angles(tracks["angle_window"], hit_counts, boxes[:, 4])
        if self.options.lock_sizes:
            for column, size_locks in enumerate(tracks["size_locks"].T, 2):
                tracks["box"][:, column] = filters.smooth_sizes(size_locks, hit_counts, boxes[:, column])

    def _apply_flow(self, tracks: Array, velocities: Array, stds: Array) -> None:
        """Update the velocities from optical flow, which keeps a moored vessel's gate from reaching its neighbors."""
        has_flow = np.isfinite(velocities[:, 0])
        velocities = np.where(has_flow[:, None], velocities, 0)
        speeds = compute_norms(velocities)
        tracks["flow_velocity_sum"] += velocities
        tracks["flow_speed_sum"] += speeds
        tracks["flow_count"] += has_flow
        if self.options.use_kalman:
            total_stds = np.where(has_flow, stds + FLOW_RELATIVE_STD * speeds, np.inf)
            innovations = velocities - tracks["position_filters"]["rate"]
            filters.update_kalman(tracks["position_filters"], innovations, total_stds[:, None], measures_rate=True)

    def _match_by_iou(self, detections: Detections, matched_rows: Array, matched_indices: Array) -> tuple[Array, Array]:
        """Match the remaining tracks and detections by IoU.

        A vessel that turns or accelerates can leave its track's gate while it still overlaps the predicted box.
        """
        rows = np.delete(np.arange(len(self._tracks)), matched_rows)
        indices = np.delete(np.arange(len(detections.scores)), matched_indices)
        ious = compute_iou_matrix(_get_predicted_boxes(self._tracks)[rows], detections.boxes[indices], RECOVERY_IOU)
        selected_rows, selected_indices = solve_assignment(ious * (ious > RECOVERY_IOU))
        return rows[selected_rows], indices[selected_indices]

    def _match_by_cost(self, detections: Detections, descriptors: Array | None) -> tuple[Array, Array]:
        """Return the maximum-likelihood track rows and detection indices. A lower position variance has priority."""
        tracks = self._tracks
        boxes = _get_predicted_boxes(tracks)
        variances = tracks["position_filters"]["variance"][:, 0]
        search_radii = boxes[:, 2:4].mean(axis=1) + math.sqrt(GATING_THRESHOLD) * np.sqrt(variances)
        rows, indices = np.nonzero(cdist(boxes[:, :2], detections.boxes[:, :2]) < search_radii[:, None])

        # From here, arrays have one row per candidate pair.
        boxes = boxes[rows]
        detected_boxes = detections.boxes[indices]
        lengths, beams, angles_rad = boxes[:, 2:].T
        offsets = rotate_vectors(detected_boxes[:, :2] - boxes[:, :2], -angles_rad)
        # Vessels move along their long axis. An isotropic gate would allow identity switches in a row of vessels.
        longitudinal_variances = variances[rows] + (0.1 * lengths) ** 2
        lateral_variances = variances[rows] * np.minimum(beams / lengths, 1) + (0.12 * beams) ** 2
        costs = offsets[:, 0] ** 2 / longitudinal_variances + offsets[:, 1] ** 2 / lateral_variances
        costs += np.square(np.log(detected_boxes[:, 2:4] / boxes[:, 2:4]) / LOG_SIZE_STD).sum(axis=1)
        elongations = (1 - beams / lengths).clip(0)  # the angle of a near-square box is unreliable
        angle_variances = tracks["angle_filter"]["variance"][rows] + 0.03
        costs += (elongations * wrap_angle(detected_boxes[:, 4] - angles_rad)) ** 2 / angle_variances
        if descriptors is not None:
            distances = appearance.compute_descriptor_distance(tracks["descriptor"][rows], descriptors[indices])
            costs += np.minimum(distances / DESCRIPTOR_STD, 2.5) ** 2
        penalties = np.log(longitudinal_variances * lateral_variances / (0.012 * lengths * beams) ** 2)
        penalties += 2 * ~tracks["is_confirmed"][rows]
        pair_affinities = np.maximum(GATING_THRESHOLD - costs - penalties + 4 * detections.scores[indices], 0.1)

        affinities = np.zeros((len(tracks), len(detections.scores)))
        affinities[rows, indices] = np.where(costs < GATING_THRESHOLD, pair_affinities, 0)
        return solve_assignment(affinities)


def _get_long_sides(tracks: Array) -> Array:
    return tracks["box"][:, 2:4].max(axis=1)


def _get_predicted_boxes(tracks: Array) -> Array:
    positions = tracks["position_filters"]["value"]
    return np.column_stack([positions, tracks["box"][:, 2:4], tracks["angle_filter"]["value"]])
