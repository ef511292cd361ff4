"""The samples that a marker's mixtures are fitted to: drawn, transformed and binned."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Rows
from gpuhet.analysis.scale import differ, find_cofactor
from gpuhet.analysis.subpopulations.mixtures.gaussians import quadratic_terms
from gpuhet.analysis.subpopulations.mixtures.labelling import stack_rows, to_fitted_units
from gpuhet.analysis.subpopulations.mixtures.negatives import negative_ceiling
from gpuhet.analysis.table import draw_equally, order_by_value

SAMPLE_CELLS = 10_000  # as in Steininger et al., as is the number of replicates
REPLICATES = 10
# By the number of features: how often a sample is halved into bins for EM, and for the likelihood.
HALVINGS = {1: (7, 10), 2: (9, 12), 3: (10, 13), 4: (11, 13)}
HISTOGRAM_BINS = 80
TAIL = 1e-3  # the share of cells at each end that may not stretch a histogram


class Drawn(NamedTuple):
    """Equal draws from the populations: one to choose among the replicates, and one for each."""

    values: Floats  # (features, draws, populations, size), in the table's units
    distinct_cells: int  # in one draw, in which a small population repeats its cells


class MarkerSamples(NamedTuple):
    """What the mixtures are fitted to."""

    centre: Floats  # (features,) and ...
    spread: Floats  # ... (features,), which standardise the transformed values
    bins: Floats  # (replicates, terms, bins), standardised
    fine_bins: Floats  # the same, with a few cells in each
    held_out: Floats  # (features, n), transformed
    ceiling: Floats | None  # (features,), transformed: cells below it in all are negative
    distinct_cells: int


def draw_cells(columns: Sequence[NDArray[Any]], groups: Sequence[Rows], seed: int) -> Drawn:
    """Draw from the `groups` of rows, in which every column is finite."""
    ordered = [order_by_value(rows, columns) for rows in groups]
    size = max(SAMPLE_CELLS // len(groups), 1)
    rows = draw_equally(ordered, size, seed=seed, draws=REPLICATES + 1)
    distinct = sum(min(len(group), size) for group in groups)
    return Drawn(stack_rows(columns, rows).astype(float), distinct)


def find_scales(values: Floats, given: Sequence[float | None] | None) -> Floats | None:
    """The cofactors of (features, ...) values, but for those `given`. None transforms nothing."""
    if given is None:
        return None
    return np.array([c or find_cofactor(v.ravel()) for c, v in zip(given, values, strict=True)])


def make_samples(drawn: Drawn, scales: Floats | None) -> MarkerSamples:
    """Transform and bin the draws."""
    d, draws = drawn.values.shape[:2]
    ceiling = None
    if scales is not None:
        ceiling = to_fitted_units(np.array([*map(negative_ceiling, drawn.values[:, 0])]), scales)
    values = to_fitted_units(drawn.values.reshape(d, -1), scales)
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
        ceiling=None if ceiling is None or np.isnan(ceiling).any() else ceiling,
        distinct_cells=drawn.distinct_cells,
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
