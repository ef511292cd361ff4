"""The samples that a marker's mixtures are fitted to: drawn, transformed and binned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.subpopulations.labelling import to_fitted_units
from gpuhet.analysis.subpopulations.mixtures import Floats, quadratic_terms
from gpuhet.analysis.table import Rows, draw_equally, order_by_value

SAMPLE_CELLS = 10_000  # as in Steininger et al., as is the number of replicates
REPLICATES = 10
# By the number of features: the bins of a sample, and the grids to try for them, finest first.
# In more features bins would be too coarse, and the cells are used as they are.
BINS = {1: (256, (256,)), 2: (512, (64, 48, 40, 34, 30, 26, 22))}
HISTOGRAM_BINS = 80
TAIL = 1e-3  # the share of cells at each end that may not stretch a grid or a histogram


@dataclass(frozen=True)
class Samples:
    """Equal draws from the populations: one for each replicate, and one to choose among them."""

    scales: Floats | None  # c in asinh(x / c)
    centre: Floats  # (features,) and ...
    spread: Floats  # ... (features,), which standardise the transformed values
    points: Floats  # (replicates, features, SAMPLE_CELLS), standardised
    shares: Floats  # (replicates, SAMPLE_CELLS): each point's weight; padding has none
    bins: Floats | None  # (replicates, terms, bins)
    held_out: Floats  # (features, n), transformed
    distinct_cells: int  # in one draw, in which a small population repeats its cells

    def histograms(self) -> tuple[Floats, Floats]:
        """The edges and densities of each transformed feature."""
        edges, densities = [], []
        for values in self.held_out:
            low, high = _range(np.sort(values))
            margin = 0.03 * (high - low) or 0.5
            counts, own = np.histogram(values, HISTOGRAM_BINS, (low - margin, high + margin))
            edges.append(own)
            densities.append(counts / len(values) / (own[1] - own[0]))
        return np.array(edges), np.array(densities)


def _range(ordered: Floats) -> tuple[float, float]:
    cut = int(TAIL * len(ordered))
    low, high = ordered[cut], ordered[-1 - cut]
    return (low, high) if low < high else (ordered[0], ordered[-1])


def _places(values: Floats) -> Floats:
    """Positions from 0 to 1, half by rank, to resolve peaks and ties, and half by value."""
    order = np.argsort(values)
    ordered = values[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    counts = np.diff(starts, append=len(values))
    low, high = _range(ordered)
    linear = ((ordered - low) / (high - low or 1)).clip(0, 1)
    places = np.empty(len(values))
    places[order] = (np.repeat((starts + counts / 2) / len(values), counts) + linear) / 2
    return places


def _bin(points: Floats) -> Floats:
    """Sum the quadratic terms of (features, n) points on the finest grid that fits the bins."""
    size, grids = BINS[len(points)]
    places = np.array([_places(values) for values in points])
    for grid in grids:
        cells = np.ravel_multi_index(tuple((places * grid).astype(np.intp)), (grid,) * len(points))
        occupied = np.bincount(cells) > 0
        if occupied.sum() <= size:
            break
    cells = (occupied.cumsum() - 1)[cells]
    return np.array([np.bincount(cells, term, size) for term in quadratic_terms(points)]) / len(
        cells
    )


def draw_samples(
    columns: Sequence[NDArray[Any]], groups: Sequence[Rows], *, transform: str, seed: int
) -> Samples:
    """Draw from the `groups` of rows, in which every column is finite."""
    size = max(SAMPLE_CELLS // len(groups), 1)
    ordered = [order_by_value(rows, columns) for rows in groups]
    rows = draw_equally(ordered, size, seed=seed, draws=REPLICATES + 1).reshape(REPLICATES + 1, -1)
    values, n = np.array([column[rows.ravel()] for column in columns], float), rows.shape[1]
    scales = None
    if transform == "asinh":
        sizes = [np.abs(own[:n][own[:n] != 0]) for own in values]
        scales = np.array([np.median(own) if len(own) else 1.0 for own in sizes])
    values = to_fitted_units(values, scales)
    centre, spread = values.mean(1), np.where(np.ptp(values, axis=1) > 0, values.std(1), 1)
    standard = (values[:, n:] - centre[:, None]) / spread[:, None]
    points = np.zeros((REPLICATES, len(columns), SAMPLE_CELLS))
    points[..., :n] = standard.reshape(len(columns), REPLICATES, n).swapaxes(0, 1)
    return Samples(
        scales=scales,
        centre=centre,
        spread=spread,
        points=points,
        shares=np.tile((np.arange(SAMPLE_CELLS) < n) / n, (REPLICATES, 1)),
        bins=np.array([_bin(own[:, :n]) for own in points]) if len(columns) in BINS else None,
        held_out=values[:, :n],
        distinct_cells=sum(min(len(own), size) for own in groups),
    )
