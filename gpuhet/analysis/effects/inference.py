"""Moderated variances (Smyth 2004), and p-values for many tests at once."""

import math

import numpy as np
from scipy import special

from gpuhet.analysis.arrays import Floats

UPPER = 0.975  # the upper end of a 95% interval
MIN_FEATURES = 3  # fewer say nothing about how variances differ
MIN_VARIANCE = 1e-12  # below this, replicates are copies of each other
SAMPLED_FEATURES = 200  # enough to tell how strongly features go together


def moderate(variance: Floats, residuals: Floats, freedom: int) -> tuple[Floats, float]:
    """Shrink the features' variances toward each other; return them and their degrees of freedom.

    Smyth's estimate assumes independent features. Those of a cell go together, and copies of a
    feature say nothing new about its variance, so the prior counts only what is independent.
    """
    varying = np.flatnonzero(variance > MIN_VARIANCE)
    if len(varying) < MIN_FEATURES or freedom < 2:
        return variance, freedom
    sample = residuals[:, varying[:: math.ceil(len(varying) / SAMPLED_FEATURES)]]
    sample = sample / np.linalg.norm(sample, axis=0)
    count = sample.shape[1]
    squared_correlation = (np.square(sample.T @ sample).sum() - count) / (count * (count - 1))
    shared = np.clip((freedom * squared_correlation - 1) / (freedom - 1), 0, 1)
    independent = 1 / (shared + (1 - shared) / len(varying))

    logs = np.log(variance[varying]) - special.digamma(freedom / 2) + np.log(freedom / 2)
    excess = logs.var(ddof=1) - (1 - shared) * special.polygamma(1, freedom / 2)
    halves = np.geomspace(1e5, 1e-2, 400)  # trigamma is inverted by interpolation
    half = np.interp(excess, special.polygamma(1, halves), halves)
    prior = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    prior_freedom = float(min(2 * half, freedom * (independent - 1)))
    moderated = (prior_freedom * prior + freedom * variance) / (prior_freedom + freedom)
    return np.where(variance > MIN_VARIANCE, moderated, variance), freedom + prior_freedom


def any_effect(p_values: Floats) -> Floats:
    """Simes' p-value for each row: that none of its tests has an effect. NaN if it has no test."""
    tests = np.count_nonzero(~np.isnan(p_values), axis=1)[:, None]
    rates = np.sort(p_values, axis=1) * tests / np.arange(1, p_values.shape[1] + 1)
    return np.asarray(np.fmin.reduce(rates, axis=1, initial=np.nan))
