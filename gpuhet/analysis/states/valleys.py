"""Valleys in the density of cells along a direction, for many directions at once."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuhet.analysis.states.boundaries import Reals

BINS = 128
BANDWIDTHS = np.array([0.7, 1.1, 1.7, 2.6, 4.0, 6.0, 9.0])  # in bins: narrow gaps and wide saddles
# The root of a Poisson count has variance 1/4, and 1 / (4 sqrt 2) under a kernel of height 1.
ROOT_ERROR = (2 / (4 * 2**0.5)) ** 0.5  # of the difference between two such roots
DIMENSION_COST = 0.5  # squared standard errors that fitting a direction gains by chance, per axis


class Valleys(NamedTuple):
    """The deepest valley of each histogram."""

    depth: Reals  # as a share of the lower peak, less what chance could give; no valley below 0
    place: Reals  # from 0 at the histogram's start to 1 at its end
    floor: Reals  # the density there, as a share of the lower peak
    evidence: Reals  # in standard errors


def histograms(places: Reals) -> Reals:
    """Count (directions, n) places into `BINS` bins from 0 to 1. Those outside are left out."""
    bins = (places * BINS + 1).clip(0, BINS + 1).astype(np.intp)
    bins += np.arange(len(places))[:, None] * (BINS + 2)
    counts = np.bincount(bins.ravel(), minlength=len(places) * (BINS + 2))
    return counts.reshape(len(places), BINS + 2)[:, 1:-1].astype(np.float32)


@cache
def _kernels() -> Reals:
    """Gaussians of height 1, as (bins x bandwidths, bins). The floor avoids slow subnormals."""
    gaps = np.arange(BINS)[:, None, None] - np.arange(BINS)
    kernels = np.exp(np.maximum(-((gaps / BANDWIDTHS[:, None]) ** 2) / 2, -60))
    return np.asarray(kernels.reshape(-1, BINS), np.float32)


def deepest_valleys(
    counts: Reals,
    resolution: Reals,
    dimensions: int,
    standard_errors: float,
    within: tuple[float, float] = (0, 1),
) -> Valleys:
    """Look for a valley in each (directions, bins) histogram, at every bandwidth.

    `resolution` is the least bandwidth of each, as a share of its length. `dimensions` is the
    number of axes over which its direction was chosen. Depths are less that many `standard_errors`,
    and only the stretch `within` may hold a valley.
    """
    density = (_kernels() @ counts.T).reshape(BINS, len(BANDWIDTHS), -1)
    # Between two bandwidths, blend them, so that the resolution has no steps.
    least = np.interp(resolution * BINS, BANDWIDTHS, np.arange(len(BANDWIDTHS)))
    finer = least.astype(np.intp).clip(max=len(BANDWIDTHS) - 2)
    blend, each = (least - finer).astype(np.float32), np.arange(len(counts))
    finest = density[:, finer, each] * (1 - blend) + density[:, finer + 1, each] * blend
    density = np.where(np.arange(len(BANDWIDTHS))[:, None] <= least, finest[:, None], density)

    left = np.maximum.accumulate(density)
    right = np.maximum.accumulate(density[::-1])[::-1]
    inside = slice(*(round(end * BINS) for end in within))
    shape = ((inside.stop - inside.start) * len(BANDWIDTHS), len(counts))
    floors = np.sqrt(density[inside]).reshape(shape)
    peaks = np.sqrt(np.minimum(left, right)[inside].clip(1e-9)).reshape(shape)
    chance = ROOT_ERROR * (standard_errors**2 + DIMENSION_COST * dimensions) ** 0.5
    depths = 1 - ((floors + np.float64(chance)) / peaks) ** 2
    evidence = (peaks - floors) / ROOT_ERROR
    # Where no valley is beyond chance, the likeliest one is still a place to look further.
    best = np.where(depths.max(0) > 0, depths.argmax(0), evidence.argmax(0))
    place = (inside.start + best // len(BANDWIDTHS) + 0.5) / BINS
    return Valleys(depths.max(0), place, (floors / peaks)[best, each] ** 2, evidence.max(0))
