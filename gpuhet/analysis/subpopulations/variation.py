"""Do the populations, or the plates, differ in a marker by more than its noise would make them?"""

import numpy as np
from scipy.special import fdtrc

from gpuhet.analysis.arrays import Codes, Floats
from gpuhet.analysis.linear import LinearModel
from gpuhet.analysis.normalise.controls import MIN_CELLS
from gpuhet.analysis.normalise.shrinkage import TwoWayLayout
from gpuhet.analysis.normalise.wells import well_weights

MIN_VARIATION = 2  # times the noise
MAX_P_VALUE = 0.01
MIN_WELL_CELLS = 5  # fewer say nothing of the noise between wells
PRIOR_REPLICATES = 3  # what the noise of sampling cells counts for, beside the replicate wells
PLATE_P_VALUE = 0.05
MIN_PLATE_SHARE = 0.1  # of the populations' variance: a smaller plate effect hardly lowers S3
_KNOWN = 1e6  # degrees of freedom of a noise that is known, not estimated


def _pool(values: Floats, groups: Codes) -> Floats:
    """Sum the rows of each group."""
    return np.transpose([np.bincount(groups, column) for column in values.T])


def _residuals(counts: Floats, groups: Codes) -> Floats:
    """Anscombe's residuals from each group's make-up. Sampling cells gives them a variance of 1."""
    pooled = _pool(counts, groups)[groups]
    expected = pooled * (counts.sum(1) / pooled.sum(1))[:, None]
    return np.asarray(2 * (np.sqrt(counts + 3 / 8) - np.sqrt(expected + 3 / 8)))


def _well_noise(counts: Floats, populations: Codes, plates: Codes) -> tuple[float, float, float]:
    """The variance that a well adds per cell, the dimensions it spans, and its replicates."""
    free = counts.shape[1] - 1
    usable = counts.sum(1) >= MIN_WELL_CELLS
    usable &= np.bincount(populations, usable)[populations] > 1
    if not usable.any():
        return 0, free, _KNOWN
    counts = counts[usable]
    populations, plates = (
        np.unique(c[usable], return_inverse=True)[1] for c in (populations, plates)
    )
    residuals, replicates = _residuals(counts, populations), len(counts) - populations.max() - 1
    if 0 < 2 * plates.max() <= replicates:  # what a plate shares is no noise between its wells
        model = LinearModel(populations, [plates])
        residuals, replicates = model.fit(residuals).residuals, model.freedom
    # One pair of wells says little of the noise, so it is shrunk toward that of sampling cells.
    covariance = residuals.T @ residuals + PRIOR_REPLICATES * (np.eye(free + 1) - 1 / (free + 1))
    replicates += PRIOR_REPLICATES
    covariance /= replicates
    excess = np.trace(covariance) / free - 1
    if excess <= 0:
        return 0, free, _KNOWN
    # A well's gain moves its cells along one direction, so Greenhouse and Geisser's count applies.
    dimensions = np.trace(covariance) ** 2 / (covariance**2).sum()
    return excess / counts.sum(1).mean(), dimensions, replicates


def population_variation(
    counts: Floats, populations: Codes, plates: Codes, strata: Codes
) -> tuple[bool, float]:
    """Whether the populations differ, and their variation as a multiple of the noise.

    `counts` is (wells, k), and `populations` and `plates` say where each well belongs. Populations
    are compared within their `strata`.
    """
    counts = counts[:, counts.any(0)]
    free, peers = counts.shape[1] - 1, np.bincount(strata)[strata]
    comparisons = len(strata) - strata.max() - 1
    if not free or not comparisons:
        return False, 0.0
    excess, dimensions, replicates = _well_noise(counts, populations, plates)
    sizes = counts.sum(1)
    noise = 1 + excess * np.bincount(populations, sizes**2) / np.bincount(populations, sizes)
    each = (_residuals(_pool(counts, populations), strata) ** 2).sum(1) / free / noise
    variation = float(each.sum() / comparisons)
    overall = fdtrc(comparisons * dimensions, replicates * dimensions, variation)
    # One strong responder among many would drown in the mean.
    strongest = (each * peers / np.maximum(peers - 1, 1)).max() / MIN_VARIATION
    alone = len(strata) * fdtrc(dimensions, replicates * dimensions, strongest)
    differ = (variation >= MIN_VARIATION and overall < MAX_P_VALUE) or alone < MAX_P_VALUE
    return bool(differ), variation


def plates_differ(counts: Floats, populations: Codes, plates: Codes) -> bool:
    """Whether the plates shift the (wells, k) counts enough to blur what the populations show.

    Plates that share populations are compared in those. Others are compared as wholes.
    """
    usable = (counts.sum(1) >= MIN_CELLS) & (plates >= 0)
    if len(np.unique(plates[usable])) < 2:
        return False
    populations, plates = (
        np.unique(c[usable], return_inverse=True)[1] for c in (populations, plates)
    )
    sizes, free = counts[usable].sum(1), max(counts.any(0).sum() - 1, 1)
    roots = np.sqrt(counts[usable] / sizes[:, None])  # one cell gives each a variance of a quarter
    layout = TwoWayLayout(plates, populations, well_weights(sizes), None)
    effects, levels = layout.fit(roots)
    least = MIN_PLATE_SHARE * levels.var(0).sum()
    shifted = layout.comparisons and effects.var(0).sum() > least
    if shifted and layout.test(roots, free / 4, min(free, 2))[0] < PLATE_P_VALUE:
        return True
    if not layout.sets.any():
        return False
    sets = layout.sets[layout.table.argmax(0)]
    wholes = TwoWayLayout(sets, np.zeros_like(sets), np.ones(len(sets)), None)
    sampling = free / 4 / layout.table.sum(0).min()
    shifted = wholes.fit(levels)[0].var(0).sum() > least
    return bool(shifted and wholes.test(levels, sampling, min(free, 2))[0] < PLATE_P_VALUE)
