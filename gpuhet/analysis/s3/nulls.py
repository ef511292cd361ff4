"""Permutation nulls of the transfer divergence, which grow until they are precise enough.

Two control variates make a few hundred shuffles enough. A quadratic statistic, whose null is known
exactly, shows how these shuffles differ from all. And though every problem is solved roughly, a
sample is solved exactly, which measures the rough solver's bias.
"""

import math
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.s3.interior_point import TOLERANCE
from gpuhet.analysis.s3.quadratic import Side, permutation_moments
from gpuhet.analysis.s3.rough import CHUNK
from gpuhet.analysis.s3.strata import Strata

Pooling: TypeAlias = Literal["pooled", "paper"]
Places: TypeAlias = NDArray[np.intp]

FLAT = 10 * TOLERANCE  # bits: a null that spreads less than this is the solver's rounding
ROUNDING = 1e-6  # bits per population: more than single precision loses in a rough divergence
FEWEST_EXACT = 10  # of the observed problems, and of the shuffles
LEAST_EXACT_SHARE = 1 / 500  # of the shuffles
OBSERVED_PER_SHUFFLE = 1 / 100  # exact solves, so that their error shrinks along with the rest
# The share that reaches a given error soonest is about this times the rough solver's error.
EXACT_SHARE_PER_ERROR = 0.5
# In standard deviations of the null. With a larger error, every problem is solved exactly.
MAX_ROUGH_ERROR = 0.3
DOUBT = 2  # times the largest bias seen: a shuffle this near the truth may fit as well


class Estimate(NamedTuple):
    z: float
    variance: float  # of z, from the finite number of permutations and of exact solves


class Shuffled(NamedTuple):
    """The shuffles' divergences, by the pair of replicates that they have."""

    means: Floats  # (pairs,)
    variances: Floats
    pair: Places  # (shuffles,)
    deviations: Floats  # of each from its pair's sample mean
    # What each adds to the error of the mean and the variance, once the quadratic is allowed for.
    mean_errors: Floats
    variance_errors: Floats


class Correction(NamedTuple):
    """From the rough shuffles' mean and spread to the exact ones'."""

    bias: float  # bits, of the mean
    stretch: float  # of the variance
    error: float  # the share of the exact variance that the rough divergences do not explain


class Null:
    """The divergences of one source and target, observed and with the target shuffled.

    With R source replicates, problem i has source replicate i % R and target replicate
    i % R + i // R, counted round. So any run of problems takes both sides' replicates in turn.
    The first `n_pairs` are as observed, and each later one has a shuffle of its own.
    """

    def __init__(
        self,
        source: Floats,
        target: Floats,
        sides: tuple[Side, Side],
        strata: Strata,
        pooling: Pooling,
    ) -> None:
        self.source, self.target, self.strata, self.pooling = source, target, strata, pooling
        self.n_pairs = len(source) * len(target)
        self.sides = sides
        self.rough, self.quadratic = np.empty((2, 0))
        self.exact = np.empty(0)  # NaN where only solved roughly
        self.matrix = np.empty((source.shape[2], target.shape[2]))  # of the first replicates
        self.uncertified = 0
        self.scored = False  # is its z wanted, or only its p-value?
        self._n_sampled = FEWEST_EXACT  # the first shuffles, which are solved exactly

    def replicates(self, places: Places) -> tuple[Places, Places]:
        """The source's and the target's replicate in each of these problems."""
        turn, source = np.divmod(places, len(self.source))
        return source, (source + turn) % len(self.target)

    @property
    def count(self) -> int:
        """The number of shuffles so far."""
        return len(self.rough) - self.n_pairs

    def lengthen(self, count: int) -> range:
        """Make room for at least `count` shuffles, and return where each new batch starts."""
        error = math.sqrt(self._correction.error) if self.scored and len(self.rough) else 0
        share = LEAST_EXACT_SHARE + EXACT_SHARE_PER_ERROR * min(error, MAX_ROUGH_ERROR)
        self._n_sampled = max(self._n_sampled, int(count * share))
        self.forget()
        step = CHUNK * len(self.source)
        starts = range(len(self.rough), self.n_pairs + max(count, 2 * self.n_pairs), step)
        blank = np.full(len(starts) * step, np.nan)
        self.rough, self.exact = np.append(self.rough, blank), np.append(self.exact, blank)
        self.quadratic = np.append(self.quadratic, blank)
        return starts

    def forget(self) -> None:
        """Drop what was worked out from the divergences, which are about to change."""
        for name in ("estimate", "_shuffled", "_correction"):
            self.__dict__.pop(name, None)

    def _unsolved(self, places: Places) -> Places:
        return places[np.isnan(self.exact[places])]

    def sample(self) -> Places:
        """The problems to solve exactly next: observed ones, and shuffles if z is wanted."""
        observed = max(FEWEST_EXACT, int(self.count * OBSERVED_PER_SHUFFLE))
        if self.source is self.target:  # the first problems fit perfectly, unlike the rest
            observed = self.n_pairs
        shuffles = self.n_pairs + np.arange(self._n_sampled * self.scored)
        return self._unsolved(np.append(np.arange(min(observed, self.n_pairs)), shuffles))

    def untrusted(self) -> Places:
        """Every problem that is left, if the sample shows that the rough solver fails here."""
        failed = self.scored and self._correction.error > MAX_ROUGH_ERROR**2
        return self._unsolved(np.arange(len(self.rough) * failed))

    @property
    def largest_bias(self) -> float:
        """The most that a rough divergence of a shuffle was found to be too high."""
        return float(np.fmax.reduce((self.rough - self.exact)[self.n_pairs :], initial=0))

    def doubtful(self, bias: float) -> Places:
        """The shuffles that the p-value turns on, given the largest `bias` in a like null."""
        rounding = 2 * TOLERANCE + ROUNDING * self.source.shape[1]
        above = self.rough - self.exact[0]
        reach = DOUBT * max(bias, self.largest_bias) + rounding
        return self._unsolved(np.flatnonzero((above > -rounding) & (above <= reach)))

    @property
    def exceedances(self) -> int:
        """How many shuffles fit as well as the truth, for a null of one replicate pair."""
        best = np.where(np.isnan(self.exact), self.rough, self.exact)
        return int((best[1:] <= best[0] + 2 * TOLERANCE).sum())

    @property
    def p_value(self) -> float:
        """The permutation p-value, for a null of one replicate pair."""
        return (self.exceedances + 1) / (self.count + 1)

    @property
    def _observed_biases(self) -> Floats:
        biases = self.rough[: self.n_pairs] - self.exact[: self.n_pairs]
        return np.asarray(biases[~np.isnan(biases)])

    @property
    def observed(self) -> Floats:
        """The divergence of each pair of replicates."""
        rough, exact = self.rough[: self.n_pairs], self.exact[: self.n_pairs]
        return np.where(np.isnan(exact), np.maximum(rough - self._observed_biases.mean(), 0), exact)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """The quadratic's exact mean and variance, in each pair of replicates."""
        mean, variance = permutation_moments(*self.sides)
        pairs = self.replicates(np.arange(self.n_pairs))
        return mean[pairs], variance[pairs]

    @cached_property
    def _shuffled(self) -> Shuffled:
        """Regress the divergences on the quadratic, so that only the residuals are sampled."""
        divergences = (self.rough if np.isnan(self.exact).any() else self.exact)[self.n_pairs :]
        pair = np.arange(self.count) % self.n_pairs
        sizes = np.bincount(pair)

        def centre(values: Floats) -> tuple[Floats, Floats]:
            means = np.bincount(pair, values) / sizes
            return means, (values - means[pair]) * np.sqrt(sizes / (sizes - 1))[pair]

        true_means, true_variances = self._moments
        means, deviations = centre(divergences)
        sampled_means, x = centre(self.quadratic[self.n_pairs :])
        varies = x @ x > len(x) * (FLAT * true_means.mean()) ** 2 and true_variances.any()
        slope = deviations @ x / (x @ x) if varies else 0.0
        residuals = deviations - slope * x
        # The slope's error counts for more if these shuffles spread less than all do.
        reach = true_variances.mean() * len(x) / (x @ x) if varies else 0.0
        return Shuffled(
            means - slope * (sampled_means - true_means),
            slope**2 * true_variances + np.bincount(pair, residuals**2) / sizes,
            pair,
            deviations,
            residuals,
            residuals * (residuals + 2 * reach * slope * x),
        )

    @cached_property
    def _correction(self) -> Correction:
        """Regress the sampled shuffles' biases on their rough deviations."""
        if not np.isnan(self.exact).any():
            return Correction(0, 1, 0)
        size, deviations = self._n_sampled, self._shuffled.deviations
        variance = max(self._shuffled.variances.mean(), FLAT**2)
        biases = (self.rough - self.exact)[self.n_pairs :][:size]
        centred = deviations[:size] - deviations[:size].mean()
        if centred.var() <= FLAT**2:
            return Correction(0, 1, math.inf)
        slope = centred @ biases / (centred @ centred)
        unexplained = (biases - slope * centred).var(ddof=2)
        exact_variance = (1 - slope) ** 2 * variance + unexplained
        error = unexplained / exact_variance if exact_variance > FLAT**2 else math.inf
        bias = biases.mean() - slope * deviations[:size].mean()
        return Correction(bias, exact_variance / variance, error)

    @cached_property
    def estimate(self) -> Estimate:
        """The z-score, averaged over the replicate pairs."""
        means, variances, pair, _, mean_errors, variance_errors = self._shuffled
        bias, stretch, error = self._correction
        if self.pooling == "pooled":
            variances = np.full_like(variances, variances.mean())
        variances = variances * stretch
        scales = np.where(variances > FLAT**2, np.maximum(variances, FLAT**2) ** -0.5, 0)
        z = float(((means - bias - self.observed) * scales).mean())
        scale = scales[pair] * math.sqrt(stretch)
        errors = scale * (mean_errors - z * scale * variance_errors / 2)
        variance = errors.var() / (self.count - self.n_pairs)
        # The regression's intercept errs in the null's mean, and its slope in the spread.
        variance += error * (1 + z * z) / (self._n_sampled - 3)
        if len(biases := self._observed_biases) < self.n_pairs:
            variance += biases.var(ddof=1) * scales.mean() ** 2 / len(biases)
        return Estimate(z, float(variance))
