"""Markers that were stained apart: does a high S3 hold for other populations like these?"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.s3.result import S3Result, Subset
from gpuhet.analysis.unusual import MAX_SHARE

MAX_Q_VALUE = 0.05  # of many pairs some score high by chance, so the rate over all of them counts
LOW_END = 5 / 7  # of `min_score`, which the interval must stay above: 0.5 by default
WITHOUT_EXTREMES = 6 / 7  # likewise 0.6, as a narrower range of populations lowers any score
CONFIDENCE = 0.9
FOLDS, REPEATS = 4, 6  # each of 24 resamplings leaves out a quarter of the populations
# A pair's three nulls share their shuffles, so these add only about 0.02 to a high score's error.
PERMUTATIONS = 511
MAX_SOURCES = 4  # that are checked for one marker, so that the work grows with the markers alone


@dataclass(frozen=True)
class StainedApart:
    """What S3 says of the markers that share no cells. Arrays are source x target."""

    scores: Floats  # the lower of S3 with the unusual populations and without; NaN if together
    low: Floats  # the interval; NaN but for the candidates
    high: Floats
    significant: Mask  # both are informative, the source can stand in, and S3 is beyond chance
    stands_in: Mask


def _scores(result: S3Result, subsets: Sequence[Subset], *, quick: bool) -> Floats:
    """S3 on some of the populations; NaN on too few. If `quick`, of the best replicates alone."""
    # These load JAX, which opening a stored panel does not need.
    from gpuhet.analysis.s3.pairs import make_pairs, permute
    from gpuhet.analysis.s3.permuter import Permuter

    pairs = make_pairs(
        result.profiles,
        subsets,
        pooling="pooled",
        within_plates=result.within_plates,
        best_only=quick,
    )
    permute(
        list(pairs.values()),
        Permuter(result.profiles, seed=result.seed, device="cpu"),
        permutations=PERMUTATIONS if quick else None,
    )
    return np.array([pairs[key].score if key in pairs else np.nan for key in subsets])


def _margins_of_error(result: S3Result, subsets: Sequence[Subset]) -> Floats:
    """Half the width of each score's interval, by a jackknife over folds of the populations.

    The bootstrap would not do: a repeated population is fitted for free, which raises the score.
    """
    resampled = []
    for source, target, names in subsets:
        rng = np.random.default_rng([result.seed, len(names)])
        for _ in range(REPEATS):
            folds = rng.permutation(len(names)) % FOLDS
            resampled += [
                (source, target, tuple(names[i] for i in np.flatnonzero(folds != fold)))
                for fold in range(FOLDS)
            ]
    scores = _scores(result, resampled, quick=True).reshape(-1, REPEATS, FOLDS)
    errors = np.sqrt((FOLDS - 1) * scores.var(2).mean(1))
    freedom = [len(names) - 1 for *_, names in subsets]
    return np.asarray(stdtrit(freedom, (1 + CONFIDENCE) / 2) * errors)


def shared_populations(result: S3Result, a: str, b: str, unusual: Collection[str]) -> Subset:
    """A pair of markers with the typical populations that have both."""
    shared = result.profiles[a].shared_with(result.profiles[b])
    return a, b, tuple(name for name in shared if name not in unusual)


def _without_extremes(result: S3Result, subset: Subset) -> Subset:
    """Leave out the fifth of the populations that lie furthest from the median in both markers.

    Unusual populations can only be recognised in many markers, but they make any two agree.
    """
    source, target, names = subset
    distances = np.ones(len(names))
    for marker in (source, target):
        roots = np.sqrt(result.profiles[marker].select(names).fractions[0])
        distances *= np.linalg.norm(roots - np.median(roots, axis=0), axis=1)
    nearest = np.argsort(distances, kind="stable")[: len(names) - int(MAX_SHARE * len(names))]
    return source, target, tuple(names[row] for row in np.sort(nearest))


def brightness_correlation(result: S3Result, subset: Subset) -> float:
    """Across populations, of the mean rank of their cells' subpopulations from dim to bright."""
    *markers, names = subset
    fractions = [result.profiles[m].select(names).fractions[0] for m in markers]
    return float(np.corrcoef([f @ np.arange(f.shape[1]) for f in fractions])[0, 1])


def judge_apart(
    result: S3Result,
    markers: Sequence[str],
    *,
    together: Mask,
    predictors: Mask,
    kept: Mask,
    unusual: Collection[str],
    min_score: float,
) -> StainedApart:
    """Check the high scores. Sources that are `kept` anyway, or that predict many, come first."""
    places = np.ix_(*[result.scores.index.get_indexer(markers)] * 2)
    separate = ~together & ~np.eye(len(markers), dtype=bool)
    scores = np.where(separate, result.scores.to_numpy()[places], np.nan)
    informative = result.informative[list(markers)].to_numpy(bool, na_value=True)
    significant = separate & np.outer(informative & predictors, informative)
    if significant.any():
        significant &= result.q_values.to_numpy()[places] <= MAX_Q_VALUE
    candidates = significant & (scores >= min_score)
    order = np.lexsort([-np.where(candidates, scores, 0).sum(1), ~kept])
    candidates[order] &= candidates[order].cumsum(0) <= MAX_SOURCES

    margins, central = np.full((2, *scores.shape), np.nan)
    subsets = [
        shared_populations(result, markers[a], markers[b], unusual)
        for a, b in np.argwhere(candidates)
    ]
    if subsets:
        if unusual:
            scores[candidates] = np.minimum(
                scores[candidates], _scores(result, subsets, quick=False)
            )
        margins[candidates] = _margins_of_error(result, subsets)
        trimmed = [_without_extremes(result, subset) for subset in subsets]
        central[candidates] = _scores(result, trimmed, quick=True)
    stands_in = (scores >= min_score) & (scores - margins > LOW_END * min_score)
    stands_in &= central > WITHOUT_EXTREMES * min_score
    return StainedApart(scores, scores - margins, scores + margins, significant, stands_in)
