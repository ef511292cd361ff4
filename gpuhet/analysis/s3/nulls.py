"""Permutation nulls of the transfer divergence, which grow until they are precise enough.

Two control variates make a few hundred shuffles enough. A quadratic statistic, whose null is known
exactly, shows how these shuffles differ from all. And though every problem is solved roughly, a
sample is solved exactly, which measures the rough solver's bias.
"""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.s3.interior_point import TOLERANCE, Solution
from gpuhet.analysis.s3.quadratic import Side, permutation_moments
from gpuhet.analysis.s3.rough import CHUNK

Pooling: TypeAlias = Literal["pooled", "paper"]
Places: TypeAlias = NDArray[np.intp]

FLAT = 10 * TOLERANCE  # bits: a null that spreads less than this is the solver's rounding
FEWEST_OBSERVED, FEWEST_SHUFFLES = 4, 6  # that are solved exactly: enough to show their own error
LEAST_EXACT_SHARE = 1 / 500  # of the shuffles
OBSERVED_PER_SHUFFLE = 1 / 100  # exact solves, so that their error shrinks along with the rest
# The share that reaches a given error soonest is about this times the rough solver's error.
EXACT_SHARE_PER_ERROR = 0.5
# In standard deviations of the null. With a larger error, every problem is solved exactly.
MAX_ROUGH_ERROR = 0.3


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


def replicates(places: Any, n_sources: int, n_targets: int) -> tuple[Any, Any]:
    """The source's and the target's replicate in a null's problems. Any run takes them in turn."""
    turn, source = divmod(places, n_sources)
    return source, (source + turn) % n_targets


class Null:
    """The divergences of one source and target, observed and with the target shuffled.

    The first `n_pairs` problems are as observed, and each later one has a shuffle of its own.
    """

    def __init__(self, source: Side, target: Side, pooling: Pooling) -> None:
        self.source, self.target, self.pooling = source, target, pooling
        self.n_sources, self.n_targets = len(source.fractions), len(target.fractions)
        self.n_pairs = self.n_sources * self.n_targets
        self.rough, self.quadratic = np.empty((2, 0))
        self.exact = np.empty(0)  # NaN where only solved roughly
        self.matrix = np.empty([side.fractions.shape[2] for side in (source, target)])  # problem 0
        self.uncertified = False

    @property
    def count(self) -> int:
        """The number of shuffles so far."""
        return len(self.rough) - self.n_pairs

    def lengthen(self, count: int) -> range:
        """Make room for at least `count` shuffles, and return where each new batch starts."""
        self._forget()
        step = CHUNK * self.n_sources
        starts = range(len(self.rough), self.n_pairs + max(count, 2 * self.n_pairs), step)
        blank = np.full(len(starts) * step, np.nan)
        self.rough, self.exact = np.append(self.rough, blank), np.append(self.exact, blank)
        self.quadratic = np.append(self.quadratic, blank)
        return starts

    def _forget(self, *, only_exact: bool = False) -> None:
        """Drop what was worked out from the divergences, which have changed."""
        for name in ("estimate", "_correction", *["_shuffled"] * (not only_exact)):
            self.__dict__.pop(name, None)

    def keep_exact(self, places: Places, solved: Solution) -> None:
        """Take the answers to `to_solve_exactly`."""
        failed = ~np.isfinite(solved.divergence)
        self.exact[places] = np.where(failed, self.rough[places], solved.divergence)
        self.uncertified |= not solved.gap.max() <= TOLERANCE
        if places[0] == 0:
            self.matrix[:] = solved.matrix[0, *map(slice, self.matrix.shape)]
        self._forget(only_exact=bool(np.isnan(self.exact).any()))

    @property
    def _n_sampled(self) -> int:
        """How many shuffles were solved exactly. They are the first."""
        return int(np.count_nonzero(~np.isnan(self.exact[self.n_pairs :])))

    def to_solve_exactly(self) -> Places:
        """The unsolved problems of a sample, which grows with the error that it shows."""
        error = math.sqrt(self._correction.error) if self._n_sampled else 0
        share = LEAST_EXACT_SHARE + EXACT_SHARE_PER_ERROR * error
        observed = max(FEWEST_OBSERVED, int(self.count * OBSERVED_PER_SHUFFLE))
        if error > MAX_ROUGH_ERROR:
            observed, share = self.n_pairs, 1
        if self.source is self.target:  # the first problems fit perfectly, unlike the rest
            observed = self.n_pairs
        shuffles = self.n_pairs + np.arange(max(FEWEST_SHUFFLES, int(self.count * share)))
        places = np.append(np.arange(min(observed, self.n_pairs)), shuffles)
        return np.asarray(places[np.isnan(self.exact[places])])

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
        mean, variance = permutation_moments(self.source, self.target)
        pairs = replicates(np.arange(self.n_pairs), self.n_sources, self.n_targets)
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
