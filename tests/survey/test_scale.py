"""Tests of the scale from parallax, on simulated tracks without video."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from shipdet import InputError
from shipdet.geometry.boxes import to_corners
from shipdet.geometry.camera import Camera, Lens
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import Telemetry, TelemetrySample
from shipdet.survey.calibration.camera_calibration import resolve_calibration
from shipdet.survey.calibration.camera_correction import NO_DECK_OFFSET, CameraCorrection
from shipdet.survey.calibration.lenses import LensSelector
from shipdet.survey.measurement.dimensions import estimate_vessel_size
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.observation_store import FramePose, Observation
from shipdet.survey.measurement.scale.fusion import fuse_scale
from shipdet.survey.measurement.scale.hull_samples import collect_hull_samples
from shipdet.survey.measurement.track_merging import Vessel
from shipdet.survey.measurement.track_store import FinishedTrack
from shipdet.survey.measurement.visual_odometry import CameraPoseSample
from shipdet.survey.options import ScaleOptions
from shipdet.survey.pipeline.focal_calibration import FocalLengthFit

NOMINAL_LENS = Lens((1920, 1080), 1440)  # the default profile's
ALTITUDE_M = 95
LENGTH_M = 15
BOX_STDS = (0.005, 0.01)


def simulate_survey(
    seed=0,
    *,
    focal_ratio=1.1,
    takeoff_height_m=5,
    pitch_deg=-90,
    speed_m_s=8,
    interval_s=1,
    gps_drift_m=0.21,
    swing_m_s=0.1,
    current_m_s=(0, 0),
    outlier_count=0,
    surface_scale=None,
    is_round_trip=False,
    hull_count=14,
    center_std_m=0.1,
    gps_jitter_m=0,
):
    """Fly east for 24 s over hulls with decks of 0.5 to 4 m. Return the fused calibration and the vessels."""
    rng = np.random.default_rng(seed)
    times_s = np.arange(0, 24.1, interval_s)
    path_m = np.outer(12 - 2 * np.abs(times_s - 12) if is_round_trip else times_s - 12, (speed_m_s, 0))
    gps_path_m = path_m + rng.normal(0, gps_drift_m * math.sqrt(interval_s), path_m.shape).cumsum(axis=0)
    gps_path_m += np.random.default_rng([seed, 1]).normal(0, gps_jitter_m, path_m.shape)
    cameras = [Camera(NOMINAL_LENS, ALTITUDE_M, pitch_deg, position=tuple(position)) for position in gps_path_m]
    true_lens = replace(NOMINAL_LENS, focal_px=NOMINAL_LENS.focal_px * focal_ratio)
    georeference = Georeference(times_s, gps_path_m, gps_path_m, np.ones(len(times_s)), 0 * times_s, True)
    georeference = replace(georeference, scale=surface_scale, scale_std=0.01)
    is_video = interval_s <= 1
    tracks = []
    vessels = []
    for hull_index in range(hull_count):
        center_m = rng.uniform(-1, 1, 2) * (5 * speed_m_s + 30, 18) + cameras[0].look_at_offset
        velocity_m_s = rng.normal(0, swing_m_s, 2) + current_m_s + (2 * (hull_index < outlier_count), 0)
        height_m = ALTITUDE_M + takeoff_height_m - rng.uniform(0.5, 4)
        observations = []
        for index, (time_s, camera) in enumerate(zip(times_s, cameras, strict=True)):
            true_camera = Camera(true_lens, height_m, pitch_deg, position=tuple(path_m[index]))
            position_m = center_m + velocity_m_s * (time_s - 12) + rng.normal(0, center_std_m, 2)
            corners = true_camera.to_image(to_corners(np.array([[*position_m, LENGTH_M, 4, hull_index]])))
            if ((corners > 0) & (corners < NOMINAL_LENS.size)).all():
                box = camera.to_ground_boxes(corners)[0]
                observations.append(Observation(0, index, time_s, camera, corners[0], box, 1, 1))
        if observations:
            history = np.array([[item.time_s, *item.box[:2]] for item in observations])
            track = FinishedTrack(hull_index, *history[[0, -1], 0], 9, 9, np.ones(1), None, history, observations[:3])
            tracks.append(track)
            vessels.append(replace(Vessel.from_tracks([track], georeference), is_moving=False))
    poses = [FramePose(0, index, times_s[index], camera) for index, camera in enumerate(cameras)]
    pose_samples = [
        CameraPoseSample(pose.time_s, gps, 0, 1, True, gps, 0) for pose, gps in zip(poses, gps_path_m, strict=True)
    ]
    samples = collect_hull_samples(vessels, tracks, poses, pose_samples, georeference, is_video)
    telemetry = Telemetry([TelemetrySample(0, height_m=ALTITUDE_M, yaw=0, pitch=pitch_deg, roll=0)])
    recording = Recording(path=Path(), size=NOMINAL_LENS.size, has_gimbal_angles=True, focal_35mm=24)
    calibration = resolve_calibration(ScaleOptions(), telemetry, [recording], LensSelector())
    return fuse_scale(calibration, vessels, samples, georeference), vessels


def compute_errors_and_stds(calibration, vessels):
    """Return the log error of each length, and its predicted standard deviation."""
    correction = calibration.correction or calibration.uncertainty.build_prior(ALTITUDE_M)
    other_stds = np.hypot(calibration.uncertainty.scale, BOX_STDS)
    measurements = [
        estimate_vessel_size(
            vessel.observations, correction, calibration.deck_offsets.get(index, NO_DECK_OFFSET), other_stds
        )
        for index, vessel in enumerate(vessels)
    ]
    return np.array([(math.log(item.size[0] / LENGTH_M), item.relative_std[0]) for item in measurements]).T


def test_intervals_match_the_errors_under_gps_drift_and_swing():
    surveys = [
        simulate_survey(seed, focal_ratio=(0.9, 1.1)[seed % 2], pitch_deg=(-90, -60)[seed // 2 % 2])
        for seed in range(12)
    ]
    errors, stds = np.hstack([compute_errors_and_stds(*survey) for survey in surveys])
    assert np.abs(errors).mean() < 0.02
    assert 0.6 < np.sqrt(np.mean(np.square(errors / stds))) < 1.15
    assert np.median(stds) < 0.02


@pytest.mark.parametrize(
    "conditions",
    [{"takeoff_height_m": 40}, {"outlier_count": 2}, {"interval_s": 3}, {"pitch_deg": -50, "focal_ratio": 0.9}],
    ids=["cliff", "moving hulls", "photos", "oblique"],
)
def test_scale_is_recovered(conditions):
    errors, _ = compute_errors_and_stds(*simulate_survey(gps_drift_m=0, swing_m_s=0, center_std_m=0, **conditions))
    assert abs(errors.mean()) < 0.005


def test_gps_jitter_and_swing_do_not_bias_the_scale_of_many_precise_hulls():
    simulate = partial(simulate_survey, speed_m_s=2, center_std_m=0, gps_drift_m=0)
    expected, _ = simulate(swing_m_s=0)
    actual, _ = simulate(hull_count=60, swing_m_s=0.1, gps_jitter_m=0.15, interval_s=0.5)
    np.testing.assert_allclose(actual.flight_correction.mean[:2], expected.flight_correction.mean[:2], atol=0.01)


def test_deck_heights_reduce_the_scatter_of_lengths():
    calibration, vessels = simulate_survey(gps_drift_m=0, swing_m_s=0)
    errors, _ = compute_errors_and_stds(calibration, vessels)
    common_deck_errors, _ = compute_errors_and_stds(replace(calibration, deck_offsets={}), vessels)
    assert errors.std() < 0.7 * common_deck_errors.std()


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"speed_m_s": 0}, "not a hover"),
        ({"current_m_s": (0.5, 0.5), "speed_m_s": 4, "is_round_trip": True}, "drift together"),
        ({"current_m_s": (1, 0), "surface_scale": 1}, "drift together"),
    ],
    ids=["hover", "current on a round trip", "current along the path"],
)
def test_flight_without_a_baseline_falls_back_to_the_profile(conditions, message):
    calibration, _ = simulate_survey(focal_ratio=1, takeoff_height_m=2, **conditions)
    assert calibration.correction is None
    assert message in " ".join(calibration.notes)


def test_intervals_cover_a_weak_current_along_the_path():
    survey = simulate_survey(focal_ratio=1, takeoff_height_m=2, gps_drift_m=0, current_m_s=(0.4, 0), surface_scale=1)
    errors, stds = compute_errors_and_stds(*survey)
    assert 0.03 < errors.mean() < 1.96 * stds.min()


@pytest.mark.parametrize("speed_m_s", [0, 8])
def test_each_known_length_narrows_the_focal_length(speed_m_s):
    calibration, vessels = simulate_survey(speed_m_s=speed_m_s, takeoff_height_m=2)
    focal_fit = FocalLengthFit(calibration, vessels, (0.05, 0.08))
    results = [focal_fit.fit_focal_length(dict.fromkeys(range(1, count + 1), LENGTH_M)) for count in (1, 2, 8)]
    log_ratios, stds = np.transpose(results)
    assert (np.diff([calibration.uncertainty.focal, *stds]) < 0).all()
    assert log_ratios[-1] == pytest.approx(math.log(1.1), abs=stds[-1])


def test_contradictory_known_lengths_are_rejected():
    focal_fit = FocalLengthFit(*simulate_survey(speed_m_s=0, focal_ratio=1), BOX_STDS)
    with pytest.raises(InputError, match="vessels 2 and 1 give scales that differ"):
        focal_fit.check_known_lengths({1: LENGTH_M, 2: 1.15 * LENGTH_M})


def test_replacing_the_prior_equals_measuring_with_the_new_prior(rng):
    priors = [CameraCorrection.from_stds(rng.uniform(0.1, 2, 4), 100) for _ in range(2)]
    gradient = rng.normal(size=4)
    old_posterior, expected = (prior.add_measurement(gradient, 0.3, 0.2) for prior in priors)
    actual = old_posterior.replace_prior(*priors)
    np.testing.assert_allclose(actual.mean, expected.mean)
    np.testing.assert_allclose(actual.covariance, expected.covariance, atol=1e-12)
