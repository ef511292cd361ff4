"""Gaussians that share one covariance: the likeliest for a cell, and draws of missing values."""

from typing import NamedTuple

import numpy as np

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.states.boundaries import Labels, Reals

APART = 6.0  # standard deviations: components so far apart are never pooled, nor one cloud
DRAWS = 20  # of the values that a cell lacks


def nearest_centre(points: Reals, centres: Reals) -> Codes:
    """The row of the (k, d) centres that is nearest to each of (n, d) points."""
    return np.asarray((points @ centres.T - (centres**2).sum(1) / 2).argmax(1))


class Gaussians(NamedTuple):
    """A mixture."""

    means: Reals  # (k, d)
    shares: Reals  # (k,)
    covariance: Reals  # (d, d)

    def _scores(self) -> tuple[Reals, Reals]:
        """The slopes and intercepts of the log densities, less the term that they share."""
        slopes = np.linalg.solve(self.covariance, self.means.T).T
        return slopes, np.log(self.shares) - (slopes * self.means).sum(1) / 2

    def chances(self, points: Reals) -> Reals:
        """(n, k): the chance that each of (n, d) points comes from each component."""
        slopes, intercepts = self._scores()
        scores = points @ slopes.T + intercepts
        odds = np.exp(scores - scores.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def label(self, points: Reals) -> Labels:
        """The likeliest component of each of (n, d) points."""
        slopes, intercepts = (part.astype(points.dtype) for part in self._scores())
        scores = points @ slopes.T
        scores += intercepts
        return np.asarray(scores.argmax(1), np.int16)

    def separations(self) -> Reals:
        """(k, k): the distances between the means, in standard deviations."""
        steps = self.means[:, None] - self.means
        return np.asarray(np.sqrt(((steps @ np.linalg.inv(self.covariance)) * steps).sum(2)))

    def complete(self, seen: Reals, view: Reals, noise: Reals) -> Reals:
        """Draw (n, DRAWS, d) points that could have given `seen = point @ view + noise`.

        `noise` is a covariance. Every row takes the same random numbers, so the draws for a cell
        do not depend on the other cells.
        """
        spread = view.T @ self.covariance @ view + noise
        chances = Gaussians(self.means @ view, self.shares, spread).chances(seen)
        quantiles = (np.arange(DRAWS) + 0.5) / DRAWS
        components = (chances.cumsum(1)[:, None] < quantiles[:, None]).sum(2)
        rng = np.random.default_rng(0)
        scatter, errors = (
            rng.standard_normal((DRAWS, len(view))) @ np.linalg.cholesky(covariance).T
            for covariance in (self.covariance, noise)
        )
        # Matheron's rule: move a free draw by its regression on what it would have shown.
        gain = np.linalg.solve(spread, view.T @ self.covariance)
        residuals = np.eye(len(view)) - view @ gain
        free = (self.means @ residuals)[components] + scatter @ residuals - errors @ gain
        return np.asarray(free + (seen @ gain)[:, None])
