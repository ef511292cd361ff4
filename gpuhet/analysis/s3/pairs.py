"""Score pairs of markers, permuting each until its Monte Carlo error is small enough."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.s3.nulls import Null, Pooling
from gpuhet.analysis.s3.permuter import Permuter
from gpuhet.analysis.s3.quadratic import Side, prepare_side
from gpuhet.analysis.s3.strata import Strata, shared_strata
from gpuhet.analysis.strata import MIN_POPULATIONS
from gpuhet.analysis.subpopulations.model import Profiles

FIRST_PERMUTATIONS = 200  # enough to tell how many more are needed
MAX_PERMUTATIONS = 100_000
SELF_SHARE = 1 / 8  # of a score's error variance, allowed to each self term: many pairs share those
MARGIN = 1.1  # on the permutations that seem needed, which saves most pairs a further round
# A p-value is permuted until this many shuffles fit as well as the truth (Besag and Clifford 1991),
# or until it can be small enough to pass a false discovery rate of 0.05 twice over.
EXCEEDANCES = 50
FIRST_TEST_PERMUTATIONS, TEST_PERMUTATIONS = 127, 1023
TEST_BUDGET = 400_000  # shared by the tests of over 20 markers, as far as the rate allows
SMALLEST_RATE = 0.025
NULLS_AT_ONCE = 512  # enough to fill the solvers' batches; progress is told after each lot
ROUND_SHARE = 0.6  # of the work that is left, a round of permutations does about this much


@dataclass(frozen=True)
class Pair:
    """A source and a target, on the populations that they share."""

    cross: Null
    selves: tuple[Null, Null]
    test: Null  # the best replicates alone: a p-value pooled over replicates would be conservative
    entangled: bool  # with the plates, so that the shuffles could not stay within them

    @property
    def _scale(self) -> float:
        return sum(null.estimate.z for null in self.selves) / 2

    @property
    def score(self) -> float:
        """S3. Two markers that no shuffle changes have nothing in common to find."""
        return self.cross.estimate.z / self._scale if self._scale > 0 else 0.0

    @property
    def variances(self) -> list[float]:
        """What the cross term and each self term add to the score's Monte Carlo variance."""
        if self._scale <= 0 or self.cross is self.selves[0]:
            return [0, 0, 0]
        shares = (1, self.score**2 / 4, self.score**2 / 4)
        nulls = (self.cross, *self.selves)
        return [
            s * n.estimate.variance / self._scale**2 for s, n in zip(shares, nulls, strict=True)
        ]


def _distinct(replicates: Floats) -> Floats:
    """The fewest replicates that hold each distinct one in the same proportion."""
    _, first, counts = np.unique(replicates, axis=0, return_index=True, return_counts=True)
    return replicates[np.sort(np.repeat(first, counts // np.gcd.reduce(counts)))]


def make_pairs(
    profiles: Mapping[str, Profiles],
    wanted: Sequence[tuple[str, str]],
    *,
    pooling: Pooling,
    within_plates: bool,
) -> dict[tuple[str, str], Pair]:
    """The `wanted` pairs that share enough populations. Pairs share their nulls where they can."""

    @cache
    def fractions(marker: str, strata: Strata, best: bool) -> Floats:
        row = {name: row for row, name in enumerate(profiles[marker].populations)}
        replicates = profiles[marker].fractions[: 1 if best else None]
        return np.ascontiguousarray(
            _distinct(replicates[:, [row[name] for name in strata.populations]])
        )

    @cache
    def side(marker: str, strata: Strata, best: bool) -> Side:
        return prepare_side(fractions(marker, strata, best), strata)

    @cache
    def null(source: str, target: str, strata: Strata, best: bool) -> Null:
        if (
            best
            and len(fractions(source, strata, False)) == len(fractions(target, strata, False)) == 1
        ):
            return null(source, target, strata, False)
        sources, targets = fractions(source, strata, best), fractions(target, strata, best)
        sides = side(source, strata, best), side(target, strata, best)
        return Null(sources, targets, sides, strata, pooling)

    pairs = {}
    for a, b in wanted:
        strata, entangled = shared_strata(profiles[a], profiles[b], within_plates=within_plates)
        if len(strata.populations) >= MIN_POPULATIONS:
            selves = null(a, a, strata, False), null(b, b, strata, False)
            pairs[a, b] = Pair(
                null(a, b, strata, False), selves, null(a, b, strata, True), entangled
            )
    return pairs


def _needed(pairs: Sequence[Pair], max_error: float) -> dict[Null, int]:
    """How many shuffles each null should have, of those that hold a score back."""
    needed: dict[Null, int] = defaultdict(int)
    for pair in pairs:
        cross, *selves = (variance / max_error**2 for variance in pair.variances)
        if cross + sum(selves) <= 1:
            continue
        left = 1 - sum(min(term, SELF_SHARE) for term in selves)
        excesses = (cross / left, *(term / SELF_SHARE for term in selves))
        for null, excess in zip((pair.cross, *pair.selves), excesses, strict=True):
            if excess > 1 and null.count < MAX_PERMUTATIONS:
                count = min(math.ceil(null.count * excess * MARGIN), MAX_PERMUTATIONS)
                needed[null] = max(needed[null], count)
    return needed


def _undecided(tests: Sequence[Null], n_tests: int) -> dict[Null, int]:
    small = [null for null in tests if null.exceedances < EXCEEDANCES]
    share = min(TEST_PERMUTATIONS, TEST_BUDGET / max(n_tests, 1))
    enough = min(max(share, n_tests / SMALLEST_RATE / max(len(small), 1)), MAX_PERMUTATIONS)
    return {
        null: math.ceil(min(MARGIN * EXCEEDANCES / null.p_value, 16 * null.count, enough))
        for null in small
        if null.count < enough
    }


def permute(
    pairs: Sequence[Pair],
    permuter: Permuter,
    *,
    max_error: float,
    permutations: int | None,
    p_values: bool = True,
    progress: Callable[[float], None] | None = None,
) -> None:
    """Fill the pairs' nulls: with a fixed number of `permutations`, or to within `max_error`."""
    scored = [null for pair in pairs for null in (*pair.selves, pair.cross)]
    for null in scored:
        null.scored = True
    cross_of = {pair.test: pair.cross for pair in pairs if p_values}
    # Scores come first, since their exact solves show how far a test can trust its rough ones.
    counts = dict.fromkeys(scored, permutations or FIRST_PERMUTATIONS)
    counts |= {
        test: permutations or FIRST_TEST_PERMUTATIONS for test in cross_of if not test.scored
    }
    others = [pair.test for pair in pairs if p_values and pair.cross is not pair.selves[0]]
    left = 1.0
    while counts:
        nulls = list(counts)
        for span in blocks(len(nulls), NULLS_AT_ONCE):
            lot = nulls[span]
            permuter.fill({null: counts[null] for null in lot})
            permuter.certify({null: null.sample() for null in lot})
            permuter.certify({null: null.untrusted() for null in lot})
            tests = [null for null in lot if null in cross_of]
            while permuter.certify({t: t.doubtful(cross_of[t].largest_bias) for t in tests}):
                pass  # an exact solve can show a larger bias, which puts more shuffles in doubt
            if progress:
                progress(1 - left * (1 - ROUND_SHARE * (span.start + len(lot)) / len(nulls)))
        if permutations:
            break
        left *= 1 - ROUND_SHARE
        counts = _needed(pairs, max_error)
        for null, count in _undecided(others, len(others)).items():
            counts[null] = max(counts.get(null, 0), count)
    if progress:
        progress(1.0)
