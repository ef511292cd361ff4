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
from gpuhet.analysis.s3.quadratic import Side, Strata, prepare_side
from gpuhet.analysis.s3.result import Subset
from gpuhet.analysis.strata import MIN_POPULATIONS, stratify
from gpuhet.analysis.subpopulations.model import Profiles

MAX_ERROR = 0.02
FIRST_PERMUTATIONS = 200  # enough to tell how many more are needed
MAX_PERMUTATIONS = 100_000
SELF_SHARE = 1 / 8  # of a score's error variance, allowed to each self term: many pairs share those
MARGIN = 1.1  # on the permutations that seem needed, which saves most pairs a further round
NULLS_AT_ONCE = 512  # enough to fill the solvers' batches; progress is told after each lot
ROUND_SHARE = 0.6  # of the work that is left, a round of permutations does about this much


@dataclass(frozen=True)
class Pair:
    """A source and a target, on the populations that they share."""

    cross: Null
    selves: tuple[Null, Null]
    entangled: bool  # with the plates, so that the shuffles could not stay within them

    @property
    def _scale(self) -> float:
        return sum(null.estimate.z for null in self.selves) / 2

    @property
    def score(self) -> float:
        """S3. Two markers that no shuffle changes have nothing in common to find."""
        if self.cross is self.selves[0]:
            return 1.0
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
    wanted: Sequence[Subset],
    *,
    pooling: Pooling,
    within_plates: bool,
    best_only: bool = False,
) -> dict[Subset, Pair]:
    """The `wanted` pairs that have enough populations. Pairs share their nulls where they can.

    A stratum is the populations that are on the same plates, for both markers.
    """

    @cache
    def select(marker: str, names: tuple[str, ...]) -> tuple[Floats, tuple[object, ...]]:
        chosen = profiles[marker].select(names)
        plates = chosen.plates if within_plates and chosen.plates else ((),) * len(names)
        return _distinct(chosen.fractions[: 1 if best_only else None]), plates

    @cache
    def strata_of(*plates: tuple[object, ...]) -> tuple[Strata, bool]:
        return stratify(list(zip(*plates, strict=True)))

    @cache
    def side(marker: str, names: tuple[str, ...], strata: Strata) -> Side:
        return prepare_side(select(marker, names)[0], strata)

    null = cache(lambda source, target: Null(source, target, pooling))
    pairs = {}
    for a, b, names in wanted:
        if len(names) >= MIN_POPULATIONS:
            strata, entangled = strata_of(select(a, names)[1], select(b, names)[1])
            source, target = side(a, names, strata), side(b, names, strata)
            selves = null(source, source), null(target, target)
            pairs[a, b, names] = Pair(null(source, target), selves, entangled)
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


def permute(
    pairs: Sequence[Pair],
    permuter: Permuter,
    *,
    max_error: float = MAX_ERROR,
    permutations: int | None,
    progress: Callable[[float], None] | None = None,
) -> None:
    """Fill the pairs' nulls: with a fixed number of `permutations`, or to within `max_error`."""
    nulls = [null for pair in pairs for null in (*pair.selves, pair.cross)]
    counts = dict.fromkeys(nulls, permutations or FIRST_PERMUTATIONS)
    left = 1.0
    while counts:
        nulls = list(counts)
        for span in blocks(len(nulls), NULLS_AT_ONCE):
            lot = nulls[span]
            permuter.fill({null: counts[null] for null in lot})
            permuter.certify(lot)
            if progress:
                progress(1 - left * (1 - ROUND_SHARE * (span.start + len(lot)) / len(nulls)))
        if permutations:
            break
        left *= 1 - ROUND_SHARE
        counts = _needed(pairs, max_error)
    if progress:
        progress(1.0)
