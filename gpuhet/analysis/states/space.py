"""The axes on which states are sought, scaled so that the same blur suits each of them."""

from dataclasses import dataclass

import numpy as np

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.pca import fit_components
from gpuhet.analysis.scale import COFACTOR_IN_NOISE, noise_level
from gpuhet.analysis.states.boundaries import Reals

MAX_AXES = 48  # more markers than this are reduced ...
COMPONENTS = 24  # ... to at most this many principal components
STRAYS = 10  # cells at each end of a marker that are too few for a state, however far out
BLUR = 0.3  # in standard deviations of a marker: finer detail makes no state
COUNTING_BLUR = 2.75  # in noise levels: stray counts in negative cells reach about twice as far
STEP_BLUR = 0.6  # in steps between rounded values: enough to smooth their comb
SPIKE_HEIGHT = 1.8  # cells at or just below zero for each one just above, where counts are heaped
SPIKE_WIDTH = 0.2  # of a marker's highest values, at most


@dataclass(frozen=True)
class Space:
    """A sample on the axes of the search: a point is `(transformed values - origin) @ axes`."""

    origin: Reals  # (markers,)
    spread: Reals  # (markers,): standard deviations
    resolution: Reals  # (markers,): the blur, in transformed units
    axes: Reals  # (markers, d)
    kept: Mask  # of the cells that were given: n of them
    values: Reals  # (markers, n), transformed
    points: Reals  # (n, d), float32


def _typical_step(ordered: Reals) -> float:
    """The gap between neighbouring values that cells share, as counts do. Two values have none."""
    steps = np.diff(ordered)
    ends = np.flatnonzero(steps)
    if len(ends) < 2:
        return 0.0
    ties = np.diff(ends, prepend=-1, append=len(steps))
    return float(np.average(steps[ends], weights=np.minimum(ties[1:], ties[:-1])))


def _counting_noise(ordered: Reals, transformed: Mask) -> Reals:
    """The noise that stray counts add to each marker; zeros unless the table is of counts.

    Mass cytometry heaps its zero counts at zero or just below it, and the negative cells with a
    few counts are no kind of cell. The negative peak of flow cytometry has no such spike.
    """
    noise = np.array([noise_level(marker) for marker in ordered])
    noise[(noise == 0) & transformed] = 1 / COFACTOR_IN_NOISE  # what a cofactor makes of noise
    negative = (ordered <= 0).mean(1)
    spikes = []
    for marker, level in zip(ordered, noise, strict=True):
        below, above = np.diff(np.searchsorted(marker, [-level, 0, level], "right"))
        top = marker[int(0.995 * len(marker))]
        spikes.append(below > SPIKE_HEIGHT * above and level < SPIKE_WIDTH * top)
    is_counts = np.average(spikes, weights=negative + 1e-9) >= 0.5 and negative.mean() > 0.05
    return np.asarray(is_counts * noise * np.sqrt(np.minimum(2 * negative, 1)))


def find_space(values: Reals, cofactors: Reals) -> Space:
    """Scale (markers, n) transformed values, and reduce them where the markers are many.

    Strays, which lie far beyond all other cells in some marker, are left out.
    """
    ordered = np.sort(values, axis=1)
    strays = min(STRAYS, values.shape[1] // 100)
    low, high = ordered[:, [strays]], ordered[:, [-1 - strays]]
    reach = np.where(high > low, (high - low) / 2, np.inf)
    kept = ((values >= low - reach) & (values <= high + reach)).all(0)
    kept |= kept.mean() <= 0.5
    values = values.compress(kept, 1)
    origin, spread = values.mean(1, dtype=float), values.std(1, dtype=float)
    spread[spread == 0] = 1
    steps = np.array([_typical_step(marker) for marker in ordered])
    noise = _counting_noise(ordered, ~np.isnan(cofactors))
    resolution = np.hypot(BLUR * spread, np.maximum(COUNTING_BLUR * noise, STEP_BLUR * steps))
    axes = np.diag(BLUR / resolution)
    if len(values) > MAX_AXES:
        scaled = values.T * (BLUR / resolution).astype(np.float32)
        pca = fit_components(values, COMPONENTS)
        # Each component counts as one marker, but the weak ones, which are mostly noise, for less.
        variances = (scaled @ pca.components.T.astype(np.float32)).var(0, dtype=float)
        axes = axes @ pca.components.T / np.sqrt(variances.clip(variances.mean()))
    points = (values.T - origin.astype(np.float32)) @ axes.astype(np.float32)
    return Space(origin, spread, resolution, axes, kept, values, points)
