"""Fitted Gaussian mixtures: their density, and the component that each cell belongs to.

This is NumPy on the host, where the cells are: a cell costs less to label than to send to a GPU.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks

Labels = NDArray[np.int8]

BLOCK = 4096  # cells: their scores under every component stay in a core's cache


def quadratic_terms(points: Floats) -> Floats:
    """1, x and the upper triangle of x x' for (d, n) points: a log density is linear in these."""
    first, second = np.triu_indices(len(points))
    return np.concatenate([np.ones((1, points.shape[1])), points, points[first] * points[second]])


@dataclass(frozen=True, repr=False)
class Mixtures:
    """Replicate fits of one size. The best comes first, and components run dim to bright.

    Each component is a subpopulation, but for the first `negative`, which are one together.
    """

    weights: Floats  # (replicates, components)
    means: Floats  # (replicates, components, features)
    covariances: Floats  # (replicates, components, features, features)
    negative: int = 0
    ceiling: Floats | None = None  # (features,): a cell below it in all is negative regardless

    def __repr__(self) -> str:
        return "Mixtures({} replicates, {} components, {} features)".format(*self.means.shape)

    @property
    def subpopulations(self) -> Labels:
        """The subpopulation of each component."""
        return (
            (np.arange(self.weights.shape[1]) - max(self.negative - 1, 0)).clip(0).astype(np.int8)
        )

    @property
    def k(self) -> int:
        """The number of subpopulations."""
        return int(self.subpopulations[-1]) + 1

    def merge(self, values: Floats) -> Floats:
        """Add up (components, n) values by subpopulation."""
        return np.asarray(np.eye(self.k)[self.subpopulations].T @ values)

    def best(self) -> "Mixtures":
        """The best replicate alone."""
        return replace(
            self, weights=self.weights[:1], means=self.means[:1], covariances=self.covariances[:1]
        )

    @cached_property
    def _origin(self) -> Floats:
        """The centre of the data. Expanding squares about it loses no precision to an offset."""
        return np.asarray(self.weights[0] @ self.means[0])

    @cached_property
    def _coefficients(self) -> Floats:
        """Each weighted log density in `quadratic_terms`: (components, replicates, terms)."""
        means = self.means - self._origin
        precisions = np.linalg.inv(self.covariances)
        linear = np.einsum("rkij,rkj->rki", precisions, means)
        log_weights = np.log(np.maximum(self.weights, np.finfo(float).tiny))
        log_volumes = np.linalg.slogdet(2 * np.pi * self.covariances)[1]
        constant = log_weights - (log_volumes + (linear * means).sum(2)) / 2
        first, second = np.triu_indices(means.shape[2])
        square = precisions[..., first, second] * np.where(first == second, -0.5, -1)
        return np.concatenate([constant[..., None], linear, square], axis=2).swapaxes(0, 1).copy()

    def _scores(self, points: Floats) -> Floats:
        """Weighted log densities of (features, n) points: (components, replicates, n)."""
        terms = quadratic_terms(points - self._origin[:, None])
        flat = self._coefficients.reshape(-1, len(terms)) @ terms
        return flat.reshape(*self._coefficients.shape[:2], -1)

    def log_density(self, points: Floats) -> Floats:
        """The log density of (features, n) points under each replicate: (replicates, n)."""
        out = np.empty((len(self.weights), points.shape[1]))
        for block in blocks(points.shape[1], BLOCK):
            scores = self._scores(points[:, block])
            top = scores.max(0)
            # As in the fit, the scores need 64 bits and their exponentials do not.
            relative = np.exp(np.maximum(scores - top, -60, dtype=np.float32))
            out[:, block] = top + np.log(relative.sum(0))
        return out

    def label(self, points: Floats) -> Labels:
        """The subpopulation of each (features, n) point's likeliest component: (replicates, n)."""
        out = np.zeros((len(self.weights), points.shape[1]), np.int8)
        for block in blocks(points.shape[1], BLOCK):
            scores, labels = self._scores(points[:, block]), out[:, block]
            top = scores[0]
            for component in range(1, len(scores)):  # several times as fast as argmax
                np.maximum(labels, (scores[component] > top) * np.int8(component), out=labels)
                np.maximum(top, scores[component], out=top)
        if self.ceiling is not None:
            out = self.subpopulations[out] * (points > self.ceiling[:, None]).any(0)
        return out

    def intervals(self) -> tuple[Floats, Labels]:
        """In one feature: where a label changes, and the (replicates, cuts + 1) labels between."""
        first, second = np.triu_indices(len(self._coefficients), 1)
        c, b, a = (self._coefficients[first] - self._coefficients[second]).reshape(-1, 3).T
        with np.errstate(all="ignore"):  # two components may meet once, or never
            half = -(b + np.copysign(np.sqrt(b * b - 4 * a * c), b)) / 2
            roots: NDArray[Any] = np.concatenate([half / a, c / half, [0]])
        cuts = np.unique(roots[np.isfinite(roots)] + self._origin)
        cuts = cuts if self.ceiling is None else np.union1d(cuts, self.ceiling)
        reach = np.abs(cuts).max() + np.sqrt(self.covariances.max())
        inside = np.r_[cuts[0] - reach, (cuts[1:] + cuts[:-1]) / 2, cuts[-1] + reach]
        labels = self.label(inside[None])
        changes = (labels[:, 1:] != labels[:, :-1]).any(0)
        return cuts[changes], labels[:, np.r_[True, changes]]
