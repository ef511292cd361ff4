"""The axes on which states are sought, and the finest detail that means something on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.pca import fit_pca, moments
from gpuhet.analysis.scale import noise_level
from gpuhet.analysis.states.boundaries import Reals
from gpuhet.backend.device import get_backend

MAX_AXES = 48  # more markers than this are reduced ...
COMPONENTS = 24  # ... to at most this many principal components
STRAYS = 10  # cells at each end of a marker that are too few for a state, however far out
SPIKE_HEIGHT = 1.8  # cells just below zero for each one just above, where zero counts are heaped
SPIKE_WIDTH = 0.2  # of a marker's highest values, at most
NOISE_BLUR = 1.5  # in noise levels: finer structure about zero is the counting, not the cells
STRAY_BLUR = 3.5  # in noise levels: stray counts in negative cells reach about twice as far
STEP_BLUR = 0.6  # in steps between rounded values: enough to smooth their comb
LEAST_BLUR = 0.05  # in standard deviations


@dataclass(frozen=True)
class Space:
    """A sample on the axes of the search: a point is `(transformed values - origin) @ axes`."""

    origin: Reals  # (markers,)
    spread: Reals  # (markers,): standard deviations
    axes: Reals  # (markers, d)
    valley_resolution: Reals  # (markers,): detail finer than this makes no valley
    continuum_resolution: Reals  # likewise, no part of a continuum
    values: Reals  # (markers, n), transformed
    points: Reals  # (n, d), float32
    populations: NDArray[np.int32]  # (n,)

    def blur(self, widths: Reals) -> Reals:
        """The (d, d) covariance of noise that has these standard deviations in the markers."""
        return np.asarray((self.axes.T * widths**2) @ self.axes + 1e-6 * np.eye(self.axes.shape[1]))


def _typical_step(ordered: Reals) -> float:
    """The gap between neighbouring values that cells share, as counts do. Two values have none."""
    steps = np.diff(ordered)
    ends = np.flatnonzero(steps)
    if len(ends) < 2:
        return 0.0
    ties = np.diff(ends, prepend=-1, append=len(steps))
    return float(np.average(steps[ends], weights=np.minimum(ties[1:], ties[:-1])))


def _counting_noise(ordered: Reals) -> Reals:
    """Each marker's noise level if the table is of counts spread about zero, and otherwise zeros.

    Mass cytometry heaps its zero counts just below zero, in a spike that has a valley beside it
    and is no kind of cell. The negative peak of flow cytometry, or of centred values, is one.
    """
    noise = np.array([noise_level(marker) for marker in ordered])
    spikes = []
    for marker, level in zip(ordered[noise > 0], noise[noise > 0], strict=True):
        below, above = np.diff(np.searchsorted(marker, [-level, 0, level]))
        top = marker[int(0.995 * len(marker))]
        spikes.append(below > SPIKE_HEIGHT * above and level < SPIKE_WIDTH * top)
    return noise if 2 * sum(spikes) >= len(spikes) else np.zeros_like(noise)


def find_space(values: Reals, populations: NDArray[np.int32], device: str) -> Space:
    """Standardise (markers, n) transformed values, and reduce them where the markers are many.

    Strays, which lie far beyond all other cells in some marker, are left out.
    """
    ordered = np.sort(values, axis=1)
    strays = min(STRAYS, values.shape[1] // 100)
    low, high = ordered[:, [strays]], ordered[:, [-1 - strays]]
    reach = np.where(high > low, (high - low) / 2, np.inf)
    near = ((values >= low - reach) & (values <= high + reach)).all(0)
    if near.mean() > 0.5:
        values, populations = values.compress(near, 1), populations[near]
    origin, spread = values.mean(1, dtype=float), values.std(1, dtype=float)
    noise = _counting_noise(ordered)
    steps = np.array([_typical_step(marker) for marker in ordered])
    resolution = np.max([NOISE_BLUR * noise, STEP_BLUR * steps, LEAST_BLUR * spread], axis=0)
    negative_cells = np.minimum(2 * (values < 0).mean(1), 1)
    coarser = np.maximum(STRAY_BLUR * noise * np.sqrt(negative_cells), resolution)
    spread[spread == 0] = 1
    axes = np.diag(1 / spread)
    if len(values) > MAX_AXES:
        pca = fit_pca(moments(get_backend(device), values.T), max_components=COMPONENTS)
        axes = (pca.components / pca.scale).T
    points = (values.T - origin.astype(np.float32)) @ axes.astype(np.float32)
    return Space(origin, spread, axes, resolution, coarser, values, points, populations)
