from dataclasses import replace

import numpy as np
import pytest

from shipdet.geometry.camera import Camera, Lens
from shipdet.survey.measurement.duplicates import find_suspected_duplicates
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.observation_store import FramePose, Observation
from shipdet.survey.measurement.track_merging import count_vessels
from shipdet.survey.measurement.track_store import FinishedTrack

CAMERA = Camera(Lens((800, 450), 600), 100)  # it covers 133 by 75 m


def create_georeference(camera_velocity=(0, 0), is_georeferenced=False):
    times_s = np.array([0, 99])
    path = np.outer(times_s, camera_velocity)
    return Georeference(times_s, path, path, np.ones(2), np.zeros(2), is_georeferenced)


IDENTITY_GEOREFERENCE = create_georeference()


def create_eastbound_track(track_id, start_s, end_s, speed, length=8, angle=0, start_x=0):
    times_s = np.arange(start_s, end_s + 0.1, 0.5)
    box = np.array([start_x + speed * start_s, 0, length, length / 3, angle])
    observations = [Observation(0, 0, start_s, CAMERA, np.zeros((4, 2)), box, score=1, quality=1)]
    history = np.column_stack([times_s, start_x + speed * times_s, 0 * times_s])
    hit_count = len(times_s)
    return FinishedTrack(
        track_id, start_s, end_s, hit_count, hit_count, np.ones(1), np.zeros((6, 3)), history, observations
    )


def create_moored_track(track_id, start_s, x, length=8):
    return create_eastbound_track(track_id, start_s, start_s + 3, 0, length, np.pi / 2, x)


@pytest.mark.parametrize(("angle", "speed", "expected_speed"), [(0, 0.8, 0.8), (np.pi / 2, 0.8, 0), (np.pi / 2, 3, 3)])
def test_slow_lateral_motion_gives_zero_velocity(angle, speed, expected_speed):
    (vessel,) = count_vessels([create_eastbound_track(1, 0, 8, speed, angle=angle)], IDENTITY_GEOREFERENCE)
    assert vessel.velocity == pytest.approx([expected_speed, 0])


@pytest.mark.parametrize(("flow_speed", "expected_speed"), [(0.05, 0), (1.9, 2)])
def test_speed_requires_agreement_with_optical_flow(flow_speed, expected_speed):
    track = create_eastbound_track(1, 0, 8, 2)._replace(flow_velocity=np.array([flow_speed, 0]))
    (vessel,) = count_vessels([track], IDENTITY_GEOREFERENCE)
    assert vessel.velocity == pytest.approx([expected_speed, 0])


@pytest.mark.parametrize(("camera_velocity", "expected_speed"), [((-15, 0), 0), ((0, 15), 0.5)])
def test_parallax_of_superstructure_is_not_a_speed(camera_velocity, expected_speed):
    """From 100 m, a point 3.2 m above the water moves at 0.5 m/s against a camera that flies at 15 m/s."""
    georeference = create_georeference(camera_velocity, is_georeferenced=True)
    (vessel,) = count_vessels([create_eastbound_track(1, 0, 24, 0.5, length=24)], georeference)
    assert vessel.velocity == pytest.approx([expected_speed, 0])


@pytest.mark.parametrize(
    ("yaw_rate_rad_s", "speed", "expected_speed"), [(0, 0.45, 0.45), (0.15, 0.45, 0), (0.15, 1, 1)]
)
def test_slow_drift_under_a_turning_camera_is_not_a_speed(yaw_rate_rad_s, speed, expected_speed):
    """The vessel is 100 m from the camera, and its boxes drift by 3.6 m while the camera pans over 120 m."""
    georeference = replace(IDENTITY_GEOREFERENCE, yaws_rad=yaw_rate_rad_s * IDENTITY_GEOREFERENCE.times_s)
    (vessel,) = count_vessels([create_eastbound_track(1, 0, 8, speed, length=5, start_x=100)], georeference)
    assert vessel.velocity == pytest.approx([expected_speed, 0])


def test_revisit_does_not_join_neighbors_against_the_consensus_shift():
    # Each pass misses one of the last two berths.
    first_pass = [create_moored_track(1 + index, 0, 3 * index) for index in (0, 1, 2, 3, 4, 5)]
    second_pass = [create_moored_track(11 + index, 30, 3 * index) for index in (0, 1, 2, 3, 4, 6)]
    vessels = count_vessels(first_pass + second_pass, IDENTITY_GEOREFERENCE)
    assert sorted(vessel.box[0] for vessel in vessels) == pytest.approx([0, 3, 6, 9, 12, 15, 18])


@pytest.mark.parametrize(("end_s", "score", "expected_count"), [(0, 0.4, 0), (0, 0.6, 1), (0.5, 0.4, 1)])
def test_single_detection_requires_a_high_score(end_s, score, expected_count):
    track = create_eastbound_track(1, 0, end_s, 0)
    track = track._replace(observations=[track.observations[0]._replace(score=score)])
    assert len(count_vessels([track], IDENTITY_GEOREFERENCE)) == expected_count


@pytest.mark.parametrize(("end_s", "detection_score", "expected_count"), [(4, 0.7, 1), (4, 0.4, 0), (1, 0.7, 0)])
def test_low_refined_score_requires_many_confident_detections(end_s, detection_score, expected_count):
    track = create_eastbound_track(1, 0, end_s, 0)
    track = track._replace(
        observations=[track.observations[0]._replace(score=0.2)],
        class_score_sums=np.array([detection_score * track.hit_count]),
    )
    assert len(count_vessels([track], IDENTITY_GEOREFERENCE)) == expected_count


def test_short_track_of_slow_vessel_merges_with_later_track():
    short_track = create_eastbound_track(1, 0, 2, 2, length=25)
    later_track = create_eastbound_track(2, 20, 30, 2, length=25)
    assert not count_vessels([short_track], IDENTITY_GEOREFERENCE)[0].is_moving
    (vessel,) = count_vessels([short_track, later_track], IDENTITY_GEOREFERENCE)
    assert vessel.velocity == pytest.approx([2, 0])


def find_duplicates(tracks, camera_xs, georeference=IDENTITY_GEOREFERENCE):
    """`camera_xs` holds the camera's position in two passes, at 0 s and at 30 s. Tracks are not merged."""
    poses = [
        FramePose(0, 0, start_s + offset_s, replace(CAMERA, position=(x, 0)))
        for start_s, x in zip((0, 30), camera_xs, strict=True)
        for offset_s in range(4)
    ]
    return find_suspected_duplicates(count_vessels(tracks, georeference, merge_revisits=False), georeference, poses)


@pytest.mark.parametrize(("later_length", "expected"), [(8.2, {1: 0}), (12, {})])
def test_vessel_that_changes_berth_is_a_suspected_duplicate(later_length, expected):
    tracks = [create_moored_track(1, 0, -30), create_moored_track(2, 30, 30, later_length)]
    assert find_duplicates(tracks, (0, 0)) == expected


@pytest.mark.parametrize(("unregistered_times_s", "expected"), [((), {}), ((30,), {1: 0})])
def test_similar_vessel_elsewhere_is_suspected_only_if_the_camera_pose_was_lost(unregistered_times_s, expected):
    tracks = [create_moored_track(1, 0, 0), create_moored_track(2, 30, 500)]
    georeference = replace(IDENTITY_GEOREFERENCE, unregistered_times_s=unregistered_times_s)
    assert find_duplicates(tracks, (0, 500), georeference) == expected


@pytest.mark.parametrize(("later_start_s", "expected"), [(1, {}), (30, {1: 0})])
def test_adjacent_rows_are_suspected_unless_tracked_together(later_start_s, expected):
    tracks = [create_moored_track(1, 0, 0), create_moored_track(2, later_start_s, 3)]
    assert find_duplicates(tracks, (500, 500)) == expected
