"""Permutation p-values of pairs of markers, from the quadratic stand-in for the divergence.

Only the best replicates are used, since a p-value pooled over replicates would be conservative.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.s3.nulls import Null
from gpuhet.analysis.s3.quadratic import Side, standardise
from gpuhet.analysis.strata import shuffle_within
from gpuhet.backend.threads import parallel_map

SHUFFLES = 1023  # in each round
MAX_ROUNDS = 100
# A pair gets more rounds until this many shuffles fit as well as the truth (Besag and Clifford
# 1991), or until its p-value can be small enough to pass a false discovery rate of 0.05 twice over.
EXCEEDANCES, SMALLEST_RATE = 20, 0.025
TIE = 1e-9  # statistics that differ by less are the same
BLOCK_VALUES = 1 << 16  # of shuffled targets, which then stay in a core's cache


def _statistics(sources: Sequence[Floats], target: Floats, orders: np.ndarray) -> Floats:
    """|X'Y|^2 of each source X, with the target's rows in each order: (sources, orders)."""
    stacked, starts = np.hstack(sources).T, np.cumsum([0, *(x.shape[1] for x in sources[:-1])])
    spans = blocks(len(orders), max(BLOCK_VALUES // target.size, 1))
    products = (stacked @ target.T.take(orders[span].T, axis=1) for span in spans)
    squares = np.hstack([np.einsum("kij,kij->ij", part, part) for part in products])
    return np.asarray(np.add.reduceat(squares, starts))


def p_values(nulls: Sequence[Null], seed: int) -> Floats:
    """For each, the share of the shuffles that its source explains as well as the true target."""
    whitened = cache(lambda side: standardise(side.fractions[:1], side.strata, 1)[0][0])
    exceedances, shuffles = np.zeros((2, len(nulls)))
    different = np.array([null.source is not null.target for null in nulls], bool)
    undecided, first_seed = np.ones(len(nulls), bool), seed * MAX_ROUNDS

    def test(job: tuple[Side, list[int], np.ndarray]) -> None:
        target, places, orders = job
        sources = [whitened(nulls[place].source) for place in places]
        found = _statistics(sources, np.sqrt(target.fractions[0]), orders)
        exceedances[places] += (found[:, 1:] >= found[:, :1] - TIE).sum(1)
        shuffles[places] += SHUFFLES

    for turn in range(MAX_ROUNDS):
        by_target = defaultdict(list)
        for place in np.flatnonzero(undecided).tolist():
            by_target[nulls[place].target].append(place)
        orders = {  # the first is the true one
            strata: np.r_[[range(len(strata))], shuffle_within(strata, SHUFFLES, first_seed + turn)]
            for strata in {target.strata for target in by_target}
        }
        parallel_map(test, [(t, places, orders[t.strata]) for t, places in by_target.items()])
        undecided &= different & (exceedances < EXCEEDANCES)
        unmatched = max(np.count_nonzero(undecided & (exceedances == 0)), 1)
        if not undecided.any() or different.sum() / unmatched / shuffles.max() <= SMALLEST_RATE:
            break
    return np.asarray((exceedances + 1) / (shuffles + 1))
