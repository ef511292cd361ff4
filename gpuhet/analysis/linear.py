"""The one model of plates and other blocks: value = treatment + blocks' offsets + noise.

It is fitted by weighted least squares, to many outcomes at once. The treatments are absorbed, so
thousands cost little: the work is a few matrix products on the host, which is less than it would
take to compile a program or move the data.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuhet.analysis.arrays import Codes, Floats, blocks

SINGULAR = 1e-9  # of the total weight: an eigenvalue below this is a block that nothing links
MAX_ALIASING = 1e-6  # treatments whose `aliasing` differs by less can be compared
CHUNK = 2048  # rows at a time, where each takes a number for every block


class LinearFit(NamedTuple):
    """The last axis of each array is the outcomes."""

    levels: Floats  # by treatment, with the offsets taken out
    coefficients: Floats  # by term: the levels of each block in turn, and then the covariates
    offsets: Floats  # by row: what the terms add to it
    residuals: Floats  # by row, times the root of its weight


def indicator(codes: Codes, count: int, values: Any = 1.0) -> Any:
    """A sparse (count, len(codes)) matrix, with each column's value in the row of its code."""
    entries = np.broadcast_to(values, codes.shape).astype(float)
    return sparse.csc_array((entries, codes, np.arange(len(codes) + 1)), (count, len(codes)))


class LinearModel:
    """A layout of rows, such as wells. `covariates` is (rows, any), as places on the plate are."""

    def __init__(
        self,
        treatments: Codes,
        factors: Sequence[Codes] = (),
        weights: Floats | None = None,
        covariates: Floats | None = None,
    ) -> None:
        self.treatments = treatments
        self.weights = weights = np.ones(len(treatments)) if weights is None else weights
        self.weight = np.bincount(treatments, weights)  # by treatment; 0 for one that is absent
        self._average = indicator(treatments, len(self.weight), weights / self.weight[treatments])
        columns = np.empty((len(treatments), 0)) if covariates is None else covariates
        terms = [indicator(codes, codes.max() + 1) for codes in factors]
        self._terms = sparse.vstack([*terms, sparse.csr_array(columns.T)]).tocsr()
        self._weighted = self._terms.multiply(weights).tocsr()
        self._shares = shares = (self._average @ self._terms.T).toarray()  # (treatments, terms)
        self.information = (self._weighted @ self._terms.T).toarray()
        self.information -= shares.T @ (self.weight[:, None] * shares)
        values, vectors = np.linalg.eigh(self.information)
        known = values > SINGULAR * weights.sum()
        # In units of the residual variance, the coefficients' covariance is root @ root.T, and the
        # levels' is diag(1 / weight) + loadings @ loadings.T.
        self.root = vectors[:, known] / np.sqrt(values[known])
        self.loadings = shares @ self.root
        # How each level depends on the offsets that cannot be estimated. Treatments that the
        # blocks link have equal rows.
        self.aliasing = shares @ vectors[:, ~known]
        self.freedom = int(len(treatments) - np.count_nonzero(self.weight) - known.sum())

    def fit(self, outcomes: Floats) -> LinearFit:
        """Fit (rows, outcomes) values."""
        levels = self._average @ outcomes
        residuals = outcomes - levels[self.treatments]
        coefficients = self.root @ (self.root.T @ (self._weighted @ residuals))
        levels -= self._shares @ coefficients
        offsets = self._terms.T @ coefficients
        np.subtract(outcomes, offsets, out=residuals)
        residuals -= levels[self.treatments]
        residuals *= np.sqrt(self.weights)[:, None]
        return LinearFit(levels, coefficients, offsets, residuals)

    def variance(self, fit: LinearFit) -> Floats:
        """Each outcome's residual variance at weight 1; NaN without replicates."""
        squares = np.einsum("ij,ij->j", fit.residuals, fit.residuals)
        return np.asarray(squares / (self.freedom or np.nan))

    @cached_property
    def row_freedom(self) -> Floats:
        """One less each row's leverage: the share of its noise that shows in its residual."""
        leverage, terms = 1 / self.weight[self.treatments], self._terms.T.tocsr()
        for rows in blocks(len(leverage), CHUNK):
            apart = terms[rows] @ self.root - self.loadings[self.treatments[rows]]
            leverage[rows] += np.square(apart).sum(axis=1)
        freedom = 1 - self.weights * leverage
        return np.where(freedom > MAX_ALIASING, freedom, 0)
