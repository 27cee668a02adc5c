"""Tests of the predicted error of a refined length."""

from types import SimpleNamespace

import pytest

from shipdet.survey.measurement.box_errors import predict_box_stds, predict_length_std


@pytest.mark.parametrize(
    ("model_std", "score", "length_m", "expected"),
    [
        pytest.param(0.06, 0.65, 10, 0.06, id="typical"),
        pytest.param(0.06, 0.65, 80, 0.03, id="long"),
        pytest.param(0.06, 0.475, 10, 0.135, id="low score"),
        pytest.param(0.06, 1, 10, 0.024, id="lower limit"),
        pytest.param(0.06, 0, 10, 0.18, id="upper limit"),
        pytest.param(0.02, 0.65, 80, 0.02, id="accurate model"),
    ],
)
def test_length_std_follows_the_score_and_the_length(model_std, score, length_m, expected):
    assert predict_length_std(model_std, score, length_m) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("is_fine_tuned", "score", "expected"), [(False, 1, 0.024), (True, 1, 0.06), (True, 0.475, 0.135)]
)
def test_high_score_of_a_fine_tuned_model_does_not_narrow_the_interval(is_fine_tuned, score, expected):
    source = SimpleNamespace(size_stds=(0.06, 0.1), refiner=object(), is_fine_tuned=is_fine_tuned)
    assert predict_box_stds(source, score, 10) == pytest.approx((expected, 0.1))
