"""Variances from few replicates, Student's t, and p-values for many tests at once."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.linear import LinearModel

UPPER = 0.975  # the upper end of a 95% interval
MIN_FEATURES = 3  # fewer say nothing about how variances differ
MIN_VARIANCE = 1e-12  # below this, replicates are copies of each other
SAMPLED_FEATURES = 200  # enough to tell how strongly features go together
WILD = 5.0  # robust standard deviations: a residual beyond this says nothing of the usual noise
MIN_ROBUST = 12  # degrees of freedom, to know a robust standard deviation
QUARTILE = 0.1015  # the lower one, of the square of a standard normal variable
ROBUST_STEPS = 4
MUCH_FREEDOM = 1000


class Noise(NamedTuple):
    """The outcomes' variances between replicates."""

    variance: Floats
    freedom: float
    independent: float  # how many unrelated outcomes would say as much as these


def pooled_noise(model: LinearModel, residuals: Floats) -> Noise:
    """The variances of (rows, outcomes) residuals, which a failed well does not inflate."""
    if not model.freedom:
        return Noise(np.full(residuals.shape[1], np.nan), 0, 1)
    rows = np.flatnonzero(model.row_freedom > 0)
    rows = rows[np.argsort(model.treatments[rows], kind="stable")]
    residuals, row_freedom = residuals[rows], model.row_freedom[rows]
    squares = np.square(residuals)
    variance = squares.sum(axis=0) / model.freedom
    if model.freedom >= MIN_ROBUST:
        # Without its most deviant row, a treatment's sum of squares falls by `worst`.
        starts = np.unique(model.treatments[rows], return_index=True)[1]
        totals = np.add.reduceat(squares, starts)
        squares /= row_freedom[:, None]
        worst = np.minimum(np.maximum.reduceat(squares, starts), totals)
        freedom = np.add.reduceat(row_freedom, starts)[:, None]
        lost = np.minimum(freedom, 1)
        typical = np.quantile(squares[:: math.ceil(len(rows) / 2000)], 0.25, axis=0) / QUARTILE
        if (kept := (freedom - lost).sum()) >= MIN_ROBUST:
            typical = np.minimum(typical, (totals - worst).sum(axis=0) / kept)
        for _ in range(ROBUST_STEPS):  # from too low an estimate upwards
            wild = (worst > WILD**2 * typical) & (typical > MIN_VARIANCE)
            left = np.maximum(model.freedom - (wild * lost).sum(axis=0), 1)
            typical = (totals - wild * worst).sum(axis=0) / left
        variance = np.where(typical > MIN_VARIANCE, typical, variance)
    return moderate(variance, residuals, model.freedom)


def moderate(variance: Floats, residuals: Floats, freedom: int) -> Noise:
    """Shrink the features' variances toward each other (Smyth 2004).

    Smyth's estimate assumes independent features. Those of a cell go together, and copies of a
    feature say nothing new about its variance, so the prior counts only what is independent.
    """
    varying = np.flatnonzero(variance > MIN_VARIANCE)
    if len(varying) < MIN_FEATURES or freedom < 2:
        return Noise(variance, freedom, 1)
    sample = residuals[:, varying[:: math.ceil(len(varying) / SAMPLED_FEATURES)]]
    sample = sample / np.linalg.norm(sample, axis=0)
    count = sample.shape[1]
    squared_correlation = (np.square(sample.T @ sample).sum() - count) / (count * (count - 1))
    shared = np.clip((freedom * squared_correlation - 1) / (freedom - 1), 0, 1)
    independent = 1 / (shared + (1 - shared) / len(varying))

    logs = np.log(variance[varying]) - special.digamma(freedom / 2) + np.log(freedom / 2)
    excess = logs.var(ddof=1) - (1 - shared) * special.polygamma(1, freedom / 2)
    half = np.interp(excess, *_trigamma())
    prior = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    prior_freedom = float(min(2 * half, freedom * (independent - 1)))
    moderated = (prior_freedom * prior + freedom * variance) / (prior_freedom + freedom)
    moderated = np.where(variance > MIN_VARIANCE, moderated, variance)
    return Noise(moderated, freedom + prior_freedom, float(independent))


@cache
def _trigamma() -> tuple[Floats, Floats]:
    """Its values, rising, and their arguments: it is inverted by interpolation."""
    halves = np.geomspace(1e5, 1e-2, 400)
    return special.polygamma(1, halves), halves


@cache
def _t_table() -> tuple[Floats, Floats]:
    inverses = np.linspace(1e-9, 1, 2001)
    return inverses, special.stdtrit(1 / inverses, UPPER)


def margin(variance: Any, freedom: Any) -> Any:
    """Half of a 95% interval. Student's quantile is interpolated, since a screen needs millions."""
    return np.interp(1 / np.maximum(freedom, 1), *_t_table()) * np.sqrt(variance)


def p_value(effect: Any, variance: Any, freedom: Any) -> Any:
    """Two-sided, by Student's t, or with much freedom by Hill's (1970) far quicker normal form."""
    squares = np.square(effect) / variance
    if np.any(freedom < MUCH_FREEDOM):
        return 2 * special.stdtr(freedom, -np.sqrt(squares))
    freedom = np.minimum(freedom, 1e9)
    return special.erfc(np.sqrt((freedom - 0.5) * np.log1p(squares / freedom) / 2))


def joint_freedom(first: Any, first_freedom: Any, second: Any, second_freedom: Any) -> Any:
    """The degrees of freedom of a sum of two variances (Satterthwaite 1946)."""
    return (first + second) ** 2 / (first**2 / first_freedom + second**2 / second_freedom)


def any_effect(p_values: Floats) -> Floats:
    """Simes' p-value for each row: that none of its tests has an effect. NaN if it has no test."""
    tests = np.count_nonzero(~np.isnan(p_values), axis=1)[:, None]
    rates = np.sort(p_values, axis=1) * tests / np.arange(1, p_values.shape[1] + 1)
    return np.asarray(np.fmin.reduce(rates, axis=1, initial=np.nan))
