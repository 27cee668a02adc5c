"""Each variant's difference from the baseline, with its confidence interval and significance."""

import math
from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from shipdet.analysis.runs.metrics import SIZE_ERROR_METRICS
from shipdet.analysis.statistics import intervals
from shipdet.analysis.statistics.bootstrap import compute_effective_sample_size
from shipdet.analysis.statistics.intervals import Interval, estimate_bootstrap_variance, estimate_variance_of_mean
from shipdet.analysis.sweep import SMOKE_TEST_STATUS, Sweep
from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.runs.directory import Run

# Effective numbers of near-duplicate groups in the test split. With 10, a 95% interval can cover only 83%.
MIN_INTERVAL_GROUP_COUNT = 10
MIN_VERDICT_GROUP_COUNT = 30


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    NOT_SIGNIFICANT = "within noise"
    TOO_FEW_GROUPS = "too few test images"
    TOO_FEW_SEEDS = "too few seeds"
    NO_INTERVAL = "no interval"
    SMOKE_TEST = SMOKE_TEST_STATUS


class Difference(NamedTuple):
    """The difference in one metric between a variant and the baseline."""

    variant: str
    metric: str
    interval: Interval
    is_paired: bool  # whether the variant and the baseline were scored on the same test images
    split_count: int  # the number of distinct test sets; 1 means a bootstrap over images
    verdict: Verdict
    interval_error: str  # the reason why there is no interval, or ""

    @property
    def method(self) -> str:
        if self.interval_error:
            return ""
        pairing = "paired" if self.is_paired else "unpaired"
        return f"{pairing}, {self.split_count} splits" if self.split_count > 1 else f"{pairing}, bootstrap"


def compare_with_baseline(sweep: Sweep) -> list[Difference]:
    """Compare each variant with the baseline on every metric that both have."""
    differences = []
    for variant in (name for name in sweep.finished if name != sweep.baseline):
        for metric in sweep.headings:
            arms = [_group_runs_by_test_set(sweep, name, metric) for name in (variant, sweep.baseline)]
            if all(arms):
                differences.append(_compute_difference(sweep, variant, metric, arms))
    return differences


def _group_runs_by_test_set(sweep: Sweep, variant: str, metric: str) -> dict[str, list[Run]]:
    """Runs that share their test images are replicates of training, even if their `data.split_seed` differs."""
    runs_by_digest = defaultdict(list)
    for run in sweep.finished[variant]:
        if metric in sweep.metrics_by_run[run]:
            runs_by_digest[sweep.test_set_digests[run]].append(run)
    return runs_by_digest


def _compute_difference(sweep: Sweep, variant: str, metric: str, arms: list[dict[str, list[Run]]]) -> Difference:
    """`arms` has the variant's and the baseline's runs, each by test set."""
    shared_digests = [digest for digest in arms[0] if digest in arms[1]]
    is_paired = bool(shared_digests)
    runs_by_split = [[arm[digest] for digest in shared_digests or arm] for arm in arms]
    means = [np.array([_get_metric_values(sweep, runs, metric).mean() for runs in arm]) for arm in runs_by_split]
    split_count = min(map(len, means))
    group_count = math.inf
    error_message = ""
    if split_count > 1:
        interval = intervals.compute_paired_interval(*means) if is_paired else intervals.compute_welch_interval(*means)
    else:
        interval = Interval(float(means[0][0] - means[1][0]))
        try:
            components, group_count = _estimate_variances(sweep, [arm[0] for arm in runs_by_split], metric, is_paired)
            interval = intervals.compute_t_interval(interval.difference, *components)
        except InputError as error:
            error_message = str(error)
    covers_training = split_count > 1 or all(len(arm[0]) > 1 for arm in runs_by_split)
    verdict = _select_verdict(sweep, metric, interval, group_count, covers_training)
    return Difference(variant, metric, interval, is_paired, split_count, verdict, error_message)


def _get_metric_values(sweep: Sweep, runs: list[Run], metric: str) -> Array:
    return np.array([sweep.metrics_by_run[run][metric] for run in runs])


def _estimate_variances(
    sweep: Sweep, arms: list[list[Run]], metric: str, is_paired: bool
) -> tuple[list[intervals.VarianceComponent], float]:
    """Return the variance components on one split, and the smaller of the arms' effective group counts.

    The components are the sampling of test images, and training for each arm that has several runs.
    """
    name, weather = sweep.weather.get(metric, (metric, None))
    cache = sweep.prediction_cache
    replicates = []
    group_counts = []
    for runs in arms:
        group_indices = cache.get_test_groups(arms[1][0] if is_paired else runs[0])
        group_count = compute_effective_sample_size(group_indices)
        if group_count < MIN_INTERVAL_GROUP_COUNT:
            raise InputError(
                f"A bootstrap needs {MIN_INTERVAL_GROUP_COUNT} independent test images, "
                f"and these {len(group_indices)} count as {group_count:.1f}."
            )
        replicates.append(np.mean([cache.resample_metrics(run, weather, group_indices)[name] for run in runs], axis=0))
        group_counts.append(group_count)
    if is_paired:
        components = [estimate_bootstrap_variance(replicates[0] - replicates[1], group_counts[0])]
    else:
        components = list(map(estimate_bootstrap_variance, replicates, group_counts))
    components += [estimate_variance_of_mean(_get_metric_values(sweep, runs, metric)) for runs in arms if len(runs) > 1]
    return components, min(group_counts)


def _select_verdict(
    sweep: Sweep, metric: str, interval: Interval, group_count: float, covers_training: bool
) -> Verdict:
    """`covers_training` is whether `interval` includes the variance between training runs of both variants."""
    if sweep.status == SMOKE_TEST_STATUS:
        return Verdict.SMOKE_TEST
    if math.isnan(interval.low):
        return Verdict.NO_INTERVAL
    if group_count < MIN_VERDICT_GROUP_COUNT:
        return Verdict.TOO_FEW_GROUPS
    if interval.low <= 0 <= interval.high:
        return Verdict.NOT_SIGNIFICANT
    if not covers_training:  # the omitted variance could widen the interval to include 0
        return Verdict.TOO_FEW_SEEDS
    is_lower_better = metric in SIZE_ERROR_METRICS
    return Verdict.BETTER if (interval.difference < 0) == is_lower_better else Verdict.WORSE
