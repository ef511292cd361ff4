"""A quadratic stand-in for the transfer divergence, whose permutation moments are known exactly.

It is |X'Y|^2, summed over all entries, with X the source's profiles whitened and Y the roots of
the target's. To second order, that is half of what the source saves of the divergence.
Kazi-Aoual et al. (1995) give its mean and variance over all shuffles of Y's rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.s3.rough import ridge_weights

Strata: TypeAlias = tuple[int, ...]  # each population's stratum, within which it is shuffled

# A transfer matrix cannot be negative, so it makes little of a direction in which the source
# hardly varies. A ridge does likewise. This one follows the divergence best on real panels.
RIDGE = 2.0
SMALLEST_STRATUM = 4  # the variance's formula needs as many; smaller strata take no part
TINY = 1e-18  # stands in for the share of an empty subpopulation


class Sums(NamedTuple):
    """Of V V', for the rows V of each stratum. Each is (replicates, strata)."""

    trace: Floats
    squares: Floats  # of all entries, less the part that the trace accounts for
    diagonal: Floats  # the squared deviations of the diagonal from its mean
    overlaps: Floats  # (replicates, pairs of strata): the trace of the product of their V'V


@dataclass(frozen=True, eq=False)
class Side:
    """What a null needs of one marker, as the source and as the target."""

    strata: Strata
    fractions: Floats  # (replicates, populations, k)
    sources: Floats  # (replicates, 3, populations, k), for the rough solver; X is the last
    as_source: Sums
    as_target: Sums
    sizes: Floats  # of the strata that take part


def _sums(values: Floats, members: Floats) -> Sums:
    sizes, norms = members.sum(1), (values**2).sum(2)
    trace = norms @ members.T
    products = (values[..., None] * values[:, :, None]).reshape(*norms.shape, -1)
    grams = members @ products
    overlaps = grams @ grams.mT
    squares = overlaps.diagonal(axis1=1, axis2=2) - trace**2 / (sizes - 1)
    first, second = np.triu_indices(len(sizes), 1)
    scaled = overlaps[:, first, second] / np.sqrt((sizes[first] - 1) * (sizes[second] - 1))
    return Sums(trace, squares, norms**2 @ members.T - trace**2 / sizes, scaled)


def _members(strata: Strata, smallest: int) -> Floats:
    """(strata, populations) indicators, of the strata that are large enough."""
    members = np.unique(strata)[:, None] == np.array(strata)
    return np.asarray(members[members.sum(1) >= smallest], float)


def standardise(fractions: Floats, strata: Strata, smallest: int) -> tuple[Floats, Floats]:
    """X and Y of (replicates, populations, k) profiles. Each stratum is centred on its own."""
    members = _members(strata, smallest)

    def centre(values: Floats) -> Floats:
        means = members @ values / members.sum(1, keepdims=True)
        return np.asarray(values * members.sum(0)[:, None] - members.T @ means)

    scaled = centre(fractions) / np.sqrt(fractions.mean(1, keepdims=True) + TINY)
    variances, axes = np.linalg.eigh(scaled.mT @ scaled)
    return scaled @ axes / np.sqrt(variances + RIDGE)[:, None], centre(np.sqrt(fractions))


def prepare_side(fractions: Floats, strata: Strata) -> Side:
    """From a marker's (replicates, populations, k) profiles."""
    members = _members(strata, SMALLEST_STRATUM)
    whitened, roots = standardise(fractions, strata, SMALLEST_STRATUM)
    sources = np.stack([fractions, ridge_weights(fractions), whitened], axis=1)
    sums = _sums(whitened, members), _sums(roots, members)
    return Side(strata, fractions, sources, *sums, members.sum(1))


def permutation_moments(source: Side, target: Side) -> tuple[Floats, Floats]:
    """The statistic's mean and variance over all shuffles, each (source's, target's replicates)."""
    x, y, n = source.as_source, target.as_target, source.sizes
    mean = x.trace / (n - 1) @ y.trace.T
    # Within a stratum, the diagonal of V V' and the rest of it add uncorrelated terms.
    x_rest, y_rest = (sums.squares - n / (n - 2) * sums.diagonal for sums in (x, y))
    variance = (
        x.diagonal * (n / (n - 2)) ** 2 / (n - 1) @ y.diagonal.T
        + 2 * x_rest / (n * (n - 3)) @ y_rest.T
        + 4 * x.overlaps @ y.overlaps.T
    )
    return mean, np.maximum(variance, 0)
