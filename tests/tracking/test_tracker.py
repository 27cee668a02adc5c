import math

import numpy as np
import pytest

from shipdet.geometry.boxes import Detections, canonicalize_boxes, wrap_angle
from shipdet.tracking.tracker import Tracker, TrackerOptions, compute_track_boxes, compute_track_velocities


def update_tracker(tracker, time_s, boxes):
    """Update `tracker` with `boxes`, and return the track id of each box."""
    boxes = canonicalize_boxes(np.array(boxes, float).reshape(-1, 5))
    tracks, indices = tracker.update(time_s, Detections(boxes, np.zeros(len(boxes), int), np.ones(len(boxes))))
    return tracks["id"][np.argsort(indices)].tolist()


def test_track_keeps_id_and_size_across_angle_wraparound():
    tracker = Tracker(TrackerOptions())
    track_ids = {update_tracker(tracker, index / 4, [index / 2, 0, 20, 5, 1.2 + index / 40])[0] for index in range(40)}
    (box,) = compute_track_boxes(tracker.tracks)
    assert track_ids == {1}
    assert box[2:4] == pytest.approx([20, 5])
    assert abs(wrap_angle(box[4] - 2.175)) < 0.06


def test_adjacent_tracks_keep_ids_with_noisy_and_missing_detections(rng):
    tracker = Tracker(TrackerOptions())
    track_id_by_vessel = {}
    for frame_index in range(60):
        vessel_indices = np.flatnonzero(rng.random(30) > 0.2 * (frame_index > 3))
        boxes = [
            rng.normal([3.2 * index, 0, 10, 3, np.pi / 2], [0.25, 0.4, 0.6, 0.25, 0.04]) for index in vessel_indices
        ]
        for vessel_index, track_id in zip(vessel_indices, update_tracker(tracker, frame_index / 4, boxes), strict=True):
            assert track_id_by_vessel.setdefault(vessel_index, track_id) == track_id


@pytest.mark.parametrize(
    ("gap_s", "options", "expected_id"),
    [(2.5, {}, 1), (3.5, {}, 2), (3.5, {"timeout_s": math.inf}, 1), (2.5, {"use_kalman": False}, 2)],
)
def test_moving_track_times_out_after_three_seconds(gap_s, options, expected_id):
    tracker = Tracker(TrackerOptions(**options))
    times_s = [*np.arange(-3, 0.1, 0.25), gap_s]
    track_ids = [update_tracker(tracker, time_s, [6 * time_s, 0, 12, 3, 0]) for time_s in times_s]
    assert track_ids[-2:] == [[1], [expected_id]]


def test_reset_returns_ended_tracks_once_and_does_not_reuse_ids():
    tracker = Tracker(TrackerOptions(min_hit_count=1))
    update_tracker(tracker, 0, [0, 0, 12, 3, 0])
    tracker.reset()
    assert update_tracker(tracker, 0.2, [0, 0, 12, 3, 0]) == [2]
    assert [track["id"] for track in tracker.pop_ended_tracks()] == [1]
    assert not tracker.pop_ended_tracks()


def test_track_keeps_id_in_fast_tight_turn():
    """An 8 m vessel at 16 knots on a circle of radius 25 m, detected at 2 Hz."""
    tracker = Tracker(TrackerOptions(min_hit_count=2))
    angles_rad = np.arange(40) / 2 * 8 / 25
    boxes = [[25 * np.cos(angle), 25 * np.sin(angle), 8, 2.5, angle + np.pi / 2] for angle in angles_rad]
    assert {update_tracker(tracker, frame_index / 2, box)[0] for frame_index, box in enumerate(boxes)} == {1}


def test_slow_track_has_no_lag_and_stationary_track_has_zero_velocity(rng):
    tracker = Tracker(TrackerOptions(min_hit_count=2))
    for frame_index in range(20):
        update_tracker(tracker, frame_index / 2, [[frame_index, 0, 30, 6, 0], [rng.normal(0, 0.6), 40, 30, 6, 0]])
    assert compute_track_boxes(tracker.tracks)[0, 0] == pytest.approx(19, abs=0.2)
    assert not compute_track_velocities(tracker.tracks)[1].any()


def test_refinement_confirms_a_track_and_corrects_its_box():
    tracker = Tracker(TrackerOptions())
    boxes = [[0, 0, 10, 3, 0], [0, 50, 10, 3, 0]]
    update_tracker(tracker, 0, boxes)
    tracker.apply_refinement(np.array([2]), np.array([[0.5, 50, 11, 3.2, 0]]), np.array([0.9]), np.ones(1))
    update_tracker(tracker, 0.5, boxes)
    assert tracker.tracks["is_confirmed"].tolist() == [False, True]
    np.testing.assert_allclose(compute_track_boxes(tracker.tracks), [boxes[0], [0.5, 50, 11, 3.2, 0]])


def test_track_states_are_read_only():
    tracker = Tracker(TrackerOptions())
    update_tracker(tracker, 0, [0, 0, 12, 3, 0])
    with pytest.raises(ValueError, match="read-only"):
        tracker.tracks["hit_count"] = 9
