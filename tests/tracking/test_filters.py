import numpy as np
import pytest

from shipdet.tracking import filters


def test_batched_kalman_filters_match_matrix_form(rng):
    filter_states = filters.create_kalman_states(np.array([1.0, -4.0]), 2, 3)
    states = np.array([[1.0, 0], [-4, 0]])
    covariance = np.diag([4.0, 9])
    for step, (interval_s, *measurements) in enumerate(rng.uniform(0.1, 2, (20, 3))):
        transition = np.array([[1, interval_s], [0, 1]])
        process_noise = 0.25 * np.array([[interval_s**3 / 3, interval_s**2 / 2], [interval_s**2 / 2, interval_s]])
        states = states @ transition.T
        covariance = transition @ covariance @ transition.T + process_noise
        measured_index = step % 2
        gain = covariance[measured_index] / (covariance[measured_index, measured_index] + 0.49)
        states += np.outer(measurements - states[:, measured_index], gain)
        covariance -= np.outer(gain, covariance[measured_index])

        filters.predict_kalman(filter_states, interval_s, 0.5)
        innovations = measurements - filter_states["rate" if measured_index else "value"]
        filters.update_kalman(filter_states, innovations, 0.7, measures_rate=bool(measured_index))
    expected = [[*state, *covariance[0], covariance[1, 1]] for state in states]
    np.testing.assert_allclose(filter_states.tolist(), expected)


def test_history_is_thinned_and_keeps_both_ends():
    histories = np.zeros((1, 4))
    lengths = np.zeros(1, int)
    for value in range(5):
        filters.append_to_history(histories, lengths, np.array([value]))
    assert histories[0, : lengths[0]].tolist() == [0, 2, 3, 4]


def test_fitted_velocities_match_polyfit_and_are_zero_if_insignificant(rng):
    histories = rng.normal(0, 0.1, (3, 12, 3))
    histories[..., 0] = np.arange(12)
    histories[:2, :, 1] += 3 * np.arange(12)
    velocities = filters.fit_significant_velocities(histories, np.array([3, 11, 11]), 8, np.ones(3))
    expected = [np.polyfit(samples[:, 0], samples[:, 1:], 1)[0] for samples in (histories[0, :3], histories[1, 3:11])]
    np.testing.assert_allclose(velocities, [*expected, [0, 0]])


def test_position_smoother_uses_linear_weights_without_lag():
    windows = np.zeros((1, 3, filters.POSITION_WINDOW_SIZE))
    positions = [
        filters.smooth_positions(
            windows, np.array([time_s + 1]), time_s, np.array([[x, 2 * time_s]]), np.array([[0, 2]])
        )
        for time_s, x in enumerate([99, 0, 0, 0, 0, 15])
    ]
    assert positions[1][0] == pytest.approx([33, 2])
    assert positions[5][0] == pytest.approx([5, 10])


def test_angle_smoother_unwraps_and_limits_changes():
    windows = np.zeros((1, filters.ANGLE_WINDOW_SIZE))
    for sample_count, angle_deg in enumerate((89, -89, 89, 0, 89, -89), 1):
        (angle_rad,) = filters.smooth_angles(windows, np.array([sample_count]), np.radians([angle_deg]))
    assert np.degrees(angle_rad) == pytest.approx(np.average([91, 89, 79, 89, 91], weights=[1, 3, 4, 3, 1]))


def test_size_lock_rejects_outliers_then_locks_and_unlocks():
    states = np.zeros(1, filters.SIZE_LOCK_STATE)
    sizes = [
        filters.smooth_sizes(states, np.array([sample_count]), np.array([size])).item()
        for sample_count, size in enumerate([20.0, 20.4, 19.6, 35.0] * 5 + [22.0] * 30 + [40.0] * 30, 1)
    ]
    assert sizes[:2] == pytest.approx([20, 20.1])
    assert len(set(sizes[20:50])) == 1
    assert sizes[49] == pytest.approx(20.2, abs=0.3)
    assert sizes[-1] > 35
