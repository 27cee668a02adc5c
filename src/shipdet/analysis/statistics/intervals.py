"""95% Student's t confidence intervals for a difference, from one or more variance components."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from shipdet.geometry.boxes import Array

CONFIDENCE_LEVEL = 0.95


class VarianceComponent(NamedTuple):
    """One independent component of the variance of an estimate."""

    variance: float  # of an estimate
    degrees_of_freedom: float  # degrees of freedom of the variance estimate


class Interval(NamedTuple):
    """A difference and its confidence limits, which are NaN if unknown."""

    difference: float
    low: float = math.nan
    high: float = math.nan


def compute_t_interval(difference: float, *components: VarianceComponent) -> Interval:
    """Return the interval for the summed independent `components`, with Welch-Satterthwaite degrees of freedom."""
    variance = sum(component.variance for component in components)
    if variance == 0:
        return Interval(difference, difference, difference)
    degrees_of_freedom = 1 / sum(
        (component.variance / variance) ** 2 / component.degrees_of_freedom for component in components
    )
    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)) * math.sqrt(variance)
    return Interval(difference, difference - margin, difference + margin)


def estimate_variance_of_mean(values: Array) -> VarianceComponent:
    """Estimate the variance of the mean of `values`."""
    return VarianceComponent(float(np.var(values, ddof=1)) / len(values), len(values) - 1)


def estimate_bootstrap_variance(replicates: Array, unit_count: float) -> VarianceComponent:
    """Estimate the variance from bootstrap `replicates` over `unit_count` independent units.

    The bootstrap variance is biased by a factor of (unit_count - 1) / unit_count, which is corrected.
    """
    replicates = replicates[np.isfinite(replicates)]
    return VarianceComponent(
        float(np.var(replicates, ddof=1)) * unit_count / (unit_count - 1) if len(replicates) > 1 else math.nan,
        unit_count - 1,
    )


def compute_paired_interval(values: Array, baseline: Array) -> Interval:
    """Return the paired t interval for the mean of `values - baseline`."""
    return compute_t_interval(float(np.mean(values - baseline)), estimate_variance_of_mean(values - baseline))


def compute_welch_interval(values: Array, baseline: Array) -> Interval:
    """Return Welch's t interval for the difference between the means of `values` and `baseline`."""
    return compute_t_interval(
        float(np.mean(values) - np.mean(baseline)),
        estimate_variance_of_mean(values),
        estimate_variance_of_mean(baseline),
    )
