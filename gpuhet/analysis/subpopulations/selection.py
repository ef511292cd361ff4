"""Model selection: replicate mixtures for every k, and the k that BIC asks for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from gpuhet.analysis.kmeans import KMeansMethod, fit_kmeans
from gpuhet.analysis.subpopulations.em import Fits, fit_mixtures
from gpuhet.analysis.subpopulations.mixtures import Floats, Mixtures
from gpuhet.analysis.subpopulations.samples import REPLICATES, Samples
from gpuhet.backend.threads import parallel_map

BicRule: TypeAlias = Literal["range", "paper"]

KS = tuple(range(2, 11))
BIC_SLACK = 0.05
START_ITERATIONS = 8  # of k-means: EM does the rest
STUCK = 0.03  # log-likelihood per cell below the best replicate; sampling explains a fifth of it
MARKERS_AT_ONCE = 48  # bounds the memory of the stacked samples


class Selection(NamedTuple):
    mixtures: Mixtures
    two_states: Mixtures  # the best replicate with k = 2
    bic: pd.Series


def choose_k(bic: pd.Series, rule: BicRule) -> int:
    """The smallest k whose BIC is within 5% of the lowest: 5% of the range, or of the value."""
    slack = BIC_SLACK * (bic.max() - bic.min() if rule == "range" else abs(bic.min()))
    return int(bic.index[bic <= bic.min() + slack][0])


def _starts(
    samples: Samples, ks: Sequence[int], method: KMeansMethod, seed: int, device: str
) -> Floats:
    points, weights = samples.points, samples.shares
    if (bins := samples.bins) is not None:
        weights = bins[:, 0]
        points = bins[:, 1 : points.shape[1] + 1] / np.maximum(weights[:, None], 1e-300)
    centres = fit_kmeans(
        points.swapaxes(1, 2),
        ks,
        rng=np.random.default_rng(seed),
        weights=weights,
        method=method,
        max_iterations=START_ITERATIONS,
        device=device,
    )
    return centres.astype(float)


def _mixtures(samples: Samples, fits: Fits, place: int, k: int) -> Mixtures:
    """The replicates of one k in transformed units: the best first, and dim to bright.

    One that is stuck in a poor local optimum gives its place to a copy of another.
    """
    order = np.argsort(fits.means[:, place, :k].sum(2), axis=1, kind="stable")
    replicates = np.arange(REPLICATES)[:, None]
    weights, means, covariances = (part[replicates, place, order] for part in fits[:3])
    means = means * samples.spread + samples.centre
    covariances = covariances * np.outer(samples.spread, samples.spread)
    likelihoods = Mixtures(weights, means, covariances).log_density(samples.held_out).mean(1)
    best = np.argsort(-likelihoods, kind="stable")
    best = np.resize(best[likelihoods[best] >= likelihoods.max() - STUCK], REPLICATES)
    return Mixtures(weights[best], means[best], covariances[best])


def _select(
    samples: Samples, fits: Fits, ks: Sequence[int], k: int | None, rule: BicRule
) -> Selection:
    d, n = len(samples.centre), samples.distinct_cells
    # Replicates differ in their samples, so each is measured from its own best k.
    tops = fits.log_likelihood.max(1, keepdims=True)
    losses = tops - fits.log_likelihood
    typical = losses.mean(0, where=losses <= losses.min(0) + STUCK)
    likelihoods = tops.mean() - typical - np.log(samples.spread).sum()
    parameters = np.array(ks) * (1 + d + d * (d + 1) // 2) - 1
    bic = pd.Series(
        parameters * np.log(n) - 2 * n * likelihoods, pd.Index(ks, name="k"), name="bic"
    )
    k = k or choose_k(bic, rule)
    chosen = _mixtures(samples, fits, ks.index(k), k)
    return Selection(chosen, (chosen if k == 2 else _mixtures(samples, fits, 0, 2)).best(), bic)


def select_mixtures(
    samples: Mapping[str, Samples],
    fixed: Mapping[str, int],
    *,
    rule: BicRule,
    kmeans: KMeansMethod,
    seed: int,
    device: str,
) -> dict[str, Selection]:
    """Fit every marker. Those with the same number of features and of components go together."""
    batches: dict[tuple[int, int | None], list[str]] = defaultdict(list)
    for marker, own in samples.items():
        batches[len(own.centre), fixed.get(marker)].append(marker)

    def select(batch: Sequence[Samples], k: int | None) -> list[Selection]:
        ks = KS if k is None else tuple(sorted({2, k}))
        starts = parallel_map(lambda own: _starts(own, ks, kmeans, seed, device), batch)
        bins = [own.bins for own in batch if own.bins is not None]
        fits = fit_mixtures(
            np.concatenate(bins) if bins else None,
            np.concatenate([own.points for own in batch]),
            np.concatenate([own.shares for own in batch]),
            np.concatenate(starts),
            ks,
            device=device,
        )
        parts = zip(*(np.split(part, len(batch)) for part in fits), strict=True)
        return parallel_map(
            lambda pair: _select(pair[0], Fits(*pair[1]), ks, k, rule),
            zip(batch, parts, strict=True),
        )

    found: dict[str, Selection] = {}
    for (_, k), markers in batches.items():
        for start in range(0, len(markers), MARKERS_AT_ONCE):
            names = markers[start : start + MARKERS_AT_ONCE]
            found.update(zip(names, select([samples[name] for name in names], k), strict=True))
    return found
