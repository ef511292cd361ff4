"""The samples that a marker's mixtures are fitted to: drawn, transformed and binned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Rows
from gpuhet.analysis.scale import differ, find_cofactor
from gpuhet.analysis.subpopulations.mixtures.gaussians import quadratic_terms
from gpuhet.analysis.subpopulations.mixtures.labelling import to_fitted_units
from gpuhet.analysis.table import draw_equally, order_by_value

SAMPLE_CELLS = 10_000  # as in Steininger et al., as is the number of replicates
REPLICATES = 10
# By the number of features: how often a sample is halved into bins for EM, and for the likelihood.
HALVINGS = {1: (7, 10), 2: (9, 12), 3: (10, 13), 4: (11, 13)}
HISTOGRAM_BINS = 80
TAIL = 1e-3  # the share of cells at each end that may not stretch a histogram


@dataclass(frozen=True)
class MarkerSamples:
    """Equal draws from the populations: one for each replicate, and one to choose among them."""

    centre: Floats  # (features,) and ...
    spread: Floats  # ... (features,), which standardise the transformed values
    bins: Floats  # (replicates, terms, bins), standardised
    fine_bins: Floats  # the same, with a few cells in each
    held_out: Floats  # (features, n), transformed
    ceiling: Floats | None  # (features,), transformed: cells below it in all are negative
    distinct_cells: int  # in one draw, in which a small population repeats its cells


def draw_rows(columns: Sequence[NDArray[Any]], groups: Sequence[Rows], seed: int) -> Rows:
    """Draw from the `groups` of rows, in which every column is finite: (draws, groups, size)."""
    ordered = [order_by_value(rows, columns) for rows in groups]
    size = max(SAMPLE_CELLS // len(groups), 1)
    return draw_equally(ordered, size, seed=seed, draws=REPLICATES + 1)


def find_scales(values: Floats, given: Mapping[int, float]) -> Floats:
    """The cofactors of (features, ...) values, but for those `given` by place."""
    return np.array([given.get(i) or find_cofactor(v.ravel()) for i, v in enumerate(values)])


def make_samples(
    values: Floats, scales: Floats | None, ceiling: Floats | None, distinct_cells: int
) -> MarkerSamples:
    """Transform and bin (features, draws, groups, size) values."""
    d, draws = values.shape[:2]
    values = to_fitted_units(values.reshape(d, -1), scales)
    varies = differ(values.min(1), values.max(1))
    centre, spread = values.mean(1), np.where(varies, values.std(1), 1)
    standard = ((values - centre[:, None]) / spread[:, None]).reshape(d, draws, -1)
    bins, fine_bins = zip(*(_bin(standard[:, draw]) for draw in range(1, draws)), strict=True)
    return MarkerSamples(
        centre=centre,
        spread=spread,
        bins=np.array(bins),
        fine_bins=np.array(fine_bins),
        held_out=values[:, : standard.shape[2]].copy(),
        ceiling=None if ceiling is None else to_fitted_units(ceiling[:, None], scales)[:, 0],
        distinct_cells=distinct_cells,
    )


def _bin(points: Floats) -> tuple[Floats, Floats]:
    """Sum the quadratic terms of (features, n) points in coarse bins and in fine ones.

    Each bin is halved at its mean, across its widest feature. That isolates ties and outliers.
    """
    (d, n), (coarse, fine) = points.shape, HALVINGS[len(points)]
    bins, cells, squares = np.zeros(n, np.intp), np.arange(n), points**2
    for _ in range(fine):
        sizes = np.maximum(np.bincount(bins), 1)
        means = np.array([np.bincount(bins, values) for values in points]) / sizes
        if d == 1:
            above = points[0] > means[0][bins]
        else:
            variances = np.array([np.bincount(bins, row) for row in squares]) / sizes - means**2
            widest = variances.argmax(0)[bins]
            above = points[widest, cells] > means[widest, bins]
        bins = 2 * bins + above
    sums = np.array([np.bincount(bins, term, 2**fine) for term in quadratic_terms(points)]) / n
    return sums.reshape(len(sums), 2**coarse, -1).sum(2), sums


def histograms(transformed: Floats) -> tuple[Floats, Floats]:
    """The edges and densities of each of the (features, n) values."""
    edges, densities = [], []
    for values in np.sort(transformed):
        cut = int(TAIL * len(values))
        low, high = values[[cut, -1 - cut] if differ(values[cut], values[-1 - cut]) else [0, -1]]
        margin = 0.03 * (high - low) if differ(low, high) else max(0.5, 0.03 * abs(high))
        counts, bounds = np.histogram(values, HISTOGRAM_BINS, (low - margin, high + margin))
        edges.append(bounds)
        densities.append(counts / len(values) / (bounds[1] - bounds[0]))
    return np.array(edges), np.array(densities)
