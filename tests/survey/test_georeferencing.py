import numpy as np
import pytest
from scipy.signal import detrend

from shipdet.survey.measurement import georeferencing
from shipdet.survey.measurement.georeferencing import estimate_georeference
from shipdet.survey.measurement.smoothing import detrend_piecewise
from shipdet.survey.measurement.visual_odometry import CameraPoseSample


def estimate_from_paths(times_s, plane_path, gps_path, yaw_deg=0, compass_yaw_deg=0):
    pose_samples = [
        CameraPoseSample(time_s, position, yaw_deg, 1, True, gps_position, compass_yaw_deg)
        for time_s, position, gps_position in zip(times_s, plane_path, gps_path, strict=True)
    ]
    return estimate_georeference(pose_samples, is_video=True)


def compute_max_error(georeference, plane_point, expected_point):
    points = georeference.interpolate_transform(georeference.times_s).transform_points(plane_point)
    return np.linalg.norm(points - expected_point, axis=1).max()


@pytest.mark.parametrize("compass_yaw_deg", [3, np.nan])
def test_georeference_estimates_delay_and_heading(compass_yaw_deg):
    def compute_path(times_s):
        return np.column_stack([60 * np.sin(0.2 * times_s), 20 * np.cos(0.5 * times_s)])

    def transform_to_plane(points):
        return (points - (5, 0)) @ [[np.cos(0.7), -np.sin(0.7)], [np.sin(0.7), np.cos(0.7)]]

    times_s = np.arange(0, 40, 0.25)
    plane_path = transform_to_plane(compute_path(times_s))
    gps_path = compute_path(times_s - 0.3)
    georeference = estimate_from_paths(times_s, plane_path, gps_path, np.degrees(-0.7), compass_yaw_deg)
    assert georeference.delay_s == pytest.approx(0.3, abs=0.03)
    assert compute_max_error(georeference, transform_to_plane(np.array([50, 70])), (50, 70)) < 0.4


def test_georeference_ignores_held_telemetry_at_both_ends():
    def compute_path(times_s):
        return np.column_stack([30 * np.sin(0.3 * times_s), 20 * np.cos(0.5 * times_s)])

    times_s = np.arange(0, 20, 0.25)
    georeference = estimate_from_paths(times_s, compute_path(times_s), compute_path(times_s.clip(0.4, 19.4)))
    assert compute_max_error(georeference, np.array([50, 70]), (50, 70)) < 0.2


def test_scale_std_matches_the_errors_under_gps_drift(rng):
    times_s = np.arange(0, 20, 0.5)
    path = np.column_stack([6 * times_s, 0 * times_s])
    correlations = np.exp(-np.abs(times_s - times_s[:, None]) / georeferencing.GPS_DRIFT.time_constant_s)
    drifts = georeferencing.GPS_DRIFT.std * np.linalg.cholesky(correlations) @ rng.normal(size=(200, len(times_s), 2))
    normalized_errors = []
    for drift in drifts:
        samples = [
            CameraPoseSample(*row, 0, 1, True, gps, 0)
            for *row, gps in zip(times_s, path / 1.1, path + drift, strict=True)
        ]
        scale, relative_std = georeferencing.estimate_scale(georeferencing.FlightSegment(samples, is_video=True))
        normalized_errors.append(np.log(scale / 1.1) / relative_std)
    assert 0.6 < np.sqrt(np.mean(np.square(normalized_errors))) < 1.1


def test_hover_gives_no_scale():
    georeference = estimate_from_paths(np.arange(0, 20, 0.25), np.zeros((80, 2)), np.zeros((80, 2)))
    assert (georeference.scale, georeference.scale_std) == (None, None)


def test_piecewise_detrending_matches_scipy(rng):
    values = rng.normal(size=60).cumsum()
    np.testing.assert_allclose(detrend_piecewise(values, 20), detrend(values, bp=[20, 40]), atol=1e-9)
