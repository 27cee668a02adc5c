import numpy as np
import pytest
from scipy import stats

from shipdet.analysis.statistics import intervals
from shipdet.analysis.statistics.bootstrap import (
    compute_bootstrap_metrics,
    compute_effective_sample_size,
    sample_bootstrap_weights,
)
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD
from shipdet.metrics.evaluation import compute_detection_metrics
from shipdet.metrics.matching import (
    FALSE_POSITIVE,
    IGNORED,
    IOU_THRESHOLDS,
    MatchResults,
    concatenate_matches,
)

CLASS_NAMES = ["tug", "trawler"]


def simulate_scene(rng, model_qualities, frame_count=1):
    """Return match results for `frame_count` copies of one image, per model quality. Difficulty is shared by models."""
    ship_count = rng.integers(0, 5)
    classes, detectability = rng.choice(2, ship_count, p=[0.7, 0.3]), rng.normal() + rng.normal(size=ship_count)
    match_results = []
    for model_quality in model_qualities:
        quality, spurious_count = detectability + model_quality + rng.normal(0, 0.7, ship_count), rng.integers(3)
        iou = np.append(0.7 + 0.12 * quality, np.zeros(spurious_count))
        confidence = np.append(stats.norm.cdf(quality / 2), rng.uniform(0, 0.6, spurious_count))
        rows = np.column_stack(
            [confidence, np.append(classes, rng.integers(2, size=spurious_count)), iou[:, None] >= IOU_THRESHOLDS]
        )
        size_errors = np.abs(1 - iou[(iou >= 0.5) & (confidence >= CONFIDENCE_THRESHOLD), None]) * [0.1, 0.2, 3]
        match_results.append([MatchResults(rows, size_errors, np.bincount(classes, minlength=2))] * frame_count)
    return match_results


def score_matches(match_results):
    return compute_detection_metrics(concatenate_matches(match_results), CLASS_NAMES, with_size_errors=True)


@pytest.mark.parametrize("count", [2, 3, 10])
def test_t_intervals_match_scipy(rng, count):
    first, second, third = rng.normal(size=count), rng.normal(size=count), rng.normal(0, 3, count + 2)
    assert intervals.compute_paired_interval(first, second)[1:] == pytest.approx(
        stats.ttest_rel(first, second).confidence_interval()
    )
    welch_interval = stats.ttest_ind(first, third, equal_var=False).confidence_interval()
    assert intervals.compute_welch_interval(first, third) == pytest.approx(
        (first.mean() - third.mean(), *welch_interval)
    )
    assert intervals.compute_paired_interval(first, first) == (0, 0, 0)


@pytest.mark.parametrize(("images", "ignored_fraction"), [(3, 0), (30, 0), (30, 0.4)])
def test_weighted_resample_matches_explicit_resample(rng, images, ignored_fraction):
    match_results, group_indices = [simulate_scene(rng, [0])[0][0] for _ in range(images)], np.arange(images) * 2 // 3
    for outcomes in (image.rows[:, 2:] for image in match_results if ignored_fraction):
        outcomes[(outcomes == FALSE_POSITIVE) & (rng.random(outcomes.shape) < ignored_fraction)] = IGNORED
    weights = sample_bootstrap_weights(group_indices.max() + 1, rng, 130)
    resampled = compute_bootstrap_metrics(match_results, group_indices, weights)
    assert len(resampled) == 6
    for resample_index in range(0, 130, 7):
        repeated_matches = [
            matches
            for matches, group in zip(match_results, group_indices, strict=True)
            for _ in range(int(weights[group, resample_index]))
        ]
        expected = score_matches(repeated_matches)
        assert {key: values[resample_index] for key, values in resampled.items()} == pytest.approx(
            {key: expected.get(key, np.nan) for key in resampled}, nan_ok=True
        )


def test_metrics_are_zero_in_every_resample_without_predictions(rng):
    match_results = [MatchResults(np.zeros((0, 12)), np.zeros((0, 3)), np.array([1, 0]))] * 6
    resampled = compute_bootstrap_metrics(match_results, np.arange(6), sample_bootstrap_weights(6, rng, 5))
    assert list(resampled) == ["precision", "recall", "mAP50", "mAP50_95"]
    assert not np.any([*resampled.values()])


def test_bootstrap_standard_error_matches_scipy(rng):
    better, worse = (
        [frames[0] for frames in arm] for arm in zip(*(simulate_scene(rng, [0.4, 0]) for _ in range(50)), strict=True)
    )

    def compute_gain(indices):
        return (
            score_matches([better[i] for i in indices])["mAP50_95"]
            - score_matches([worse[i] for i in indices])["mAP50_95"]
        )

    expected = stats.bootstrap(
        [np.arange(50)], compute_gain, vectorized=False, n_resamples=300, method="basic", rng=rng
    )
    weights = sample_bootstrap_weights(50, rng)
    first, second = (compute_bootstrap_metrics(arm, np.arange(50), weights)["mAP50_95"] for arm in (better, worse))
    assert np.std(first - second) == pytest.approx(expected.standard_error, rel=0.12)


def test_interval_coverage_requires_resampling_by_group(rng):
    """Each test set has 30 scenes of 4 identical frames, sampled from a population with a known mAP difference."""
    population = [simulate_scene(rng, [0.4, 0], frame_count=4) for _ in range(3000)]

    def split_by_model(scenes):
        return [[frame for model_frames in scenes for frame in model_frames[arm]] for arm in (0, 1)]

    true_gain = np.subtract(*(score_matches(arm[::4])["mAP50_95"] for arm in split_by_model(population)))
    covered = {"scenes": [], "frames": []}
    for _ in range(120):
        test_arms = split_by_model([population[index] for index in rng.choice(len(population), 30)])
        gain = np.subtract(*(score_matches(arm)["mAP50_95"] for arm in test_arms))
        for unit, group_indices in {"scenes": np.arange(120) // 4, "frames": np.arange(120)}.items():
            weights = sample_bootstrap_weights(group_indices.max() + 1, rng, 60)
            replicates = np.subtract(
                *(compute_bootstrap_metrics(arm, group_indices, weights)["mAP50_95"] for arm in test_arms)
            )
            _, low, high = intervals.compute_t_interval(
                gain, intervals.estimate_bootstrap_variance(replicates, compute_effective_sample_size(group_indices))
            )
            covered[unit].append(low <= true_gain <= high)
    assert 0.9 <= np.mean(covered["scenes"]) <= 0.995
    assert np.mean(covered["frames"]) < 0.8


def test_dominant_group_reduces_effective_sample_size():
    assert compute_effective_sample_size(np.repeat(np.arange(7), 3)) == 7
    assert compute_effective_sample_size(np.array([0] * 90 + list(range(1, 11)))) == pytest.approx(10_000 / 8110)
