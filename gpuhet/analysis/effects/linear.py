"""Weighted least squares of treatment plus block, for many outcomes at once.

Outcomes that the same replicates have share one small system of equations, so the work is a few
matrix products, on the host: less than it would take to compile a program or move the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuhet.analysis.arrays import Codes, Floats

SINGULAR = 1e-9  # of the total weight: an eigenvalue below this is a block that nothing links
MAX_ALIASING = 1e-6  # treatments whose `aliasing` differs by less can be compared
# Replicates differ by at least this share of a typical one's sampling variance, so that no
# replicate outweighs the others just for its number of cells.
MIN_BETWEEN = 0.25


@dataclass(frozen=True)
class LinearFit:
    """A fit to the replicates that have the outcomes."""

    levels: Floats  # (treatments, outcomes), with the blocks' offsets taken out
    offsets: Floats  # (replicates, outcomes): what its blocks add to each replicate
    residuals: Floats  # (replicates, outcomes), times the root of the weight
    freedom: int  # the residuals' degrees of freedom
    weight: Floats  # (treatments,), 0 for one that is absent
    # The covariance of the levels is diag(1 / weight) + loadings @ loadings.T, in units of the
    # residual variance.
    loadings: Floats
    # (treatments, any): how each level depends on the offsets that cannot be estimated. Treatments
    # that the blocks link have equal rows.
    aliasing: Floats

    @property
    def variance(self) -> Floats:
        """Each outcome's residual variance at weight 1; NaN without replicates."""
        return np.asarray(np.square(self.residuals).sum(axis=0) / (self.freedom or np.nan))


def indicator(codes: Codes, count: int, values: Any = 1.0) -> Any:
    """A sparse (count, len(codes)) matrix, with each column's value in the row of its code."""
    entries = np.broadcast_to(values, codes.shape).astype(float)
    return sparse.csc_array((entries, codes, np.arange(len(codes) + 1)), (count, len(codes)))


def fit_linear(
    outcomes: Floats, weights: Floats, treatments: Codes, n_treatments: int, blocks: Sequence[Codes]
) -> LinearFit:
    """Fit (replicates, outcomes) values. The treatments are absorbed, so thousands cost little."""
    weight = np.bincount(treatments, weights, n_treatments).astype(float)
    average = indicator(treatments, n_treatments, weights / weight[treatments])
    levels = average @ outcomes
    offsets = np.zeros_like(outcomes)
    loadings = aliasing = np.zeros((n_treatments, 0))
    if blocks:
        member = sparse.vstack([indicator(codes, codes.max() + 1) for codes in blocks]).tocsr()
        weighted = member.multiply(weights).tocsr()
        shares = (average @ member.T).toarray()  # (treatments, blocks)
        information = (weighted @ member.T).toarray() - shares.T @ (weight[:, None] * shares)
        values, vectors = np.linalg.eigh(information)
        known = values > SINGULAR * weights.sum()
        root = vectors[:, known] / np.sqrt(values[known])
        effects = root @ (root.T @ (weighted @ (outcomes - levels[treatments])))
        levels, offsets = levels - shares @ effects, member.T @ effects
        loadings, aliasing = shares @ root, shares @ vectors[:, ~known]
    residuals = (outcomes - offsets - levels[treatments]) * np.sqrt(weights)[:, None]
    freedom = len(outcomes) - np.count_nonzero(weight) - loadings.shape[1]
    return LinearFit(levels, offsets, residuals, int(freedom), weight, loadings, aliasing)


def fit_by_pattern(
    outcomes: NDArray[Any],
    cells: NDArray[Any],
    cell_variance: Floats,
    treatments: Codes,
    blocks: Sequence[Codes],
) -> Iterator[tuple[Codes, Codes, Floats, LinearFit]]:
    """Fit (outcomes, replicates) values with gaps: yields (outcomes, replicates, weights, fit).

    A replicate's variance is taken as `cell_variance * (between + 1 / cells)`, with `between`
    from an unweighted fit. Weights are 1 for a typical replicate.
    """
    present = np.isfinite(outcomes)
    patterns: dict[bytes, list[int]] = {}
    for index, pattern in enumerate(np.packbits(present, axis=1)):
        patterns.setdefault(pattern.tobytes(), []).append(index)
    for columns in map(np.array, patterns.values()):
        rows = np.flatnonzero(present[columns[0]])
        if not len(rows):
            continue
        values = np.ascontiguousarray(outcomes[np.ix_(columns, rows)].T, float)
        layout = (treatments[rows], int(treatments.max()) + 1, [codes[rows] for codes in blocks])
        weights = np.ones(len(rows))
        fit = fit_linear(values, weights, *layout)
        varying = cell_variance[columns] > 0
        if fit.freedom and varying.any() and np.ptp(cells[rows]):
            sampling = 1 / cells[rows]
            total = np.median(fit.variance[varying] / cell_variance[columns][varying])
            between = max(total - sampling.mean(), MIN_BETWEEN * np.median(sampling))
            weights = (between + np.median(sampling)) / (between + sampling)
            fit = fit_linear(values, weights, *layout)
        yield columns, rows, weights, fit
