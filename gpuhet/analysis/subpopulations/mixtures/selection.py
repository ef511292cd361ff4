"""Model selection: replicate mixtures for every k, and the k that BIC asks for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.kmeans import KMeansMethod, fit_kmeans
from gpuhet.analysis.subpopulations.mixtures.em import Fits, fit_mixtures
from gpuhet.analysis.subpopulations.mixtures.gaussians import Mixtures
from gpuhet.analysis.subpopulations.mixtures.samples import HALVINGS, REPLICATES, MarkerSamples
from gpuhet.backend.threads import parallel_map

BicRule: TypeAlias = Literal["range", "paper"]

KS = tuple(range(2, 11))
BIC_SLACK = 0.05
CELLS_PER_PARAMETER = 5  # with fewer, a component shrinks onto a few cells and BIC believes it
START_ITERATIONS = 8  # of k-means: EM does the rest
START_BINS = 128  # for k-means, whatever the number of features, so that one program is compiled
STUCK = 0.03  # log-likelihood per cell below the best replicate; sampling explains a fifth of it
MARKERS_AT_ONCE = 48  # bounds the memory of the stacked samples


class Selection(NamedTuple):
    mixtures: Mixtures
    two_states: Mixtures  # the best replicate with two subpopulations
    bic: pd.Series


def choose_k(bic: pd.Series, rule: BicRule) -> int:
    """The smallest k whose BIC is within 5% of the lowest: 5% of the range, or of the value."""
    slack = BIC_SLACK * (bic.max() - bic.min() if rule == "range" else abs(bic.min()))
    return int(bic.index[bic <= bic.min() + slack][0])


def _starts(
    samples: MarkerSamples, ks: Sequence[int], method: KMeansMethod, seed: int, device: str
) -> Floats:
    d = len(samples.centre)
    sums = samples.bins[:, : d + 1].reshape(REPLICATES, d + 1, START_BINS, -1).sum(3)
    weights, points = sums[:, 0], np.zeros((REPLICATES, max(HALVINGS), START_BINS))
    points[:, :d] = sums[:, 1:] / np.maximum(weights[:, None], 1e-300)
    centres = fit_kmeans(
        points.swapaxes(1, 2),
        ks,
        rng=np.random.default_rng(seed),
        weights=weights,
        method=method,
        max_iterations=START_ITERATIONS,
        device=device,
    )
    return centres[..., :d].astype(float)


def _mixtures(
    samples: MarkerSamples, fits: Fits, place: int, size: int, *, merge: bool
) -> Mixtures:
    """The replicates of `size` components in transformed units: the best first, dim to bright.

    One that is stuck in a poor local optimum gives its place to a copy of another. So, to `merge`
    the negative components, does one that has more or fewer of them than most have.
    """
    weights, standard, covariances = (part[:, place, :size] for part in fits[:3])
    means = standard * samples.spread + samples.centre
    covariances = covariances * np.outer(samples.spread, samples.spread)
    likelihoods = Mixtures(weights, means, covariances).log_density(samples.held_out).mean(1)
    best = np.argsort(-likelihoods, kind="stable")
    best = best[likelihoods[best] >= likelihoods.max() - STUCK]

    is_negative = np.zeros(weights.shape, bool)
    if merge and samples.ceiling is not None:
        is_negative = (means <= samples.ceiling).all(2)
    # Where every component is negative, the brightest stands for the cells above the ceiling.
    counts = np.minimum(is_negative.sum(1), size - 1)
    negative = int(np.bincount(counts[best]).argmax())
    best = np.resize(best[counts[best] == negative], REPLICATES)
    chosen = best[:, None], np.lexsort([standard.sum(2), ~is_negative])[best]
    ceiling = samples.ceiling if negative else None
    return Mixtures(weights[chosen], means[chosen], covariances[chosen], negative, ceiling)


def _select(
    samples: MarkerSamples, fits: Fits, ks: Sequence[int], k: int | None, rule: BicRule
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
    if k is None:
        size = choose_k(bic[(parameters * CELLS_PER_PARAMETER <= n) | (bic.index == 2)], rule)
        chosen = _mixtures(samples, fits, ks.index(size), size, merge=True)
    else:  # the negative peak may take several components, so k subpopulations may need more
        larger = (_mixtures(samples, fits, i, n, merge=True) for i, n in enumerate(ks) if n >= k)
        chosen = next((mixtures for mixtures in larger if mixtures.k == k), None) or _mixtures(
            samples, fits, ks.index(k), k, merge=False
        )
    two_states = chosen if chosen.k == 2 else _mixtures(samples, fits, 0, 2, merge=True)
    return Selection(chosen, two_states.best(), bic)


def select_mixtures(
    samples: Mapping[str, MarkerSamples],
    fixed: Mapping[str, int],
    *,
    rule: BicRule,
    kmeans: KMeansMethod,
    seed: int,
    device: str,
    progress: Callable[[float], None] | None = None,
) -> dict[str, Selection]:
    """Fit every marker. Those with the same number of features and of components go together."""
    batches: dict[tuple[int, tuple[int, ...]], list[str]] = defaultdict(list)
    for marker, drawn in samples.items():
        k = fixed.get(marker)
        every_k = k is None or (drawn.ceiling is not None and k in KS)
        batches[len(drawn.centre), KS if every_k else tuple(sorted({2, k or 2}))].append(marker)

    def select(markers: Sequence[str], ks: Sequence[int]) -> list[Selection]:
        batch = [samples[marker] for marker in markers]
        starts = parallel_map(lambda drawn: _starts(drawn, ks, kmeans, seed, device), batch)
        fits = fit_mixtures(
            np.concatenate([drawn.bins for drawn in batch]),
            np.concatenate([drawn.fine_bins for drawn in batch]),
            np.concatenate(starts),
            ks,
            device=device,
        )
        parts = map(Fits._make, zip(*(np.split(part, len(batch)) for part in fits), strict=True))
        by_marker = dict(zip(markers, parts, strict=True))
        return parallel_map(
            lambda m: _select(samples[m], by_marker[m], ks, fixed.get(m), rule), markers
        )

    selected: dict[str, Selection] = {}
    for (_, ks), markers in batches.items():
        for span in blocks(len(markers), MARKERS_AT_ONCE):
            selected.update(zip(markers[span], select(markers[span], ks), strict=True))
            if progress:
                progress(len(selected) / len(samples))
    return selected
