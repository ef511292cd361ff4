"""Tell a plate's effect from the noise between wells, and say how much of it to believe."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from gpuhet.analysis.arrays import Codes, Floats
from gpuhet.analysis.linear import LinearModel
from gpuhet.analysis.normalise.controls import link_plates

_KNOWN = 1e6  # degrees of freedom of a noise that is known, not estimated


class PlateTest(NamedTuple):
    """Whether the plates differ."""

    p_value: float
    reliability: Floats  # (plates,): the share of each one's effect that is not noise


def sum_by(codes: Codes, values: Floats, size: int) -> Floats:
    """Add up the rows of (wells, n) values that have the same code: (size, n)."""
    n = values.shape[1]
    places = (codes[:, None] * n + np.arange(n)).ravel()
    return np.asarray(np.bincount(places, values.ravel(), size * n), float).reshape(size, n)


@lru_cache(maxsize=8)  # most columns of a table have the same wells
def _model(plates: bytes, populations: bytes, weights: bytes) -> LinearModel:
    plate, population = (np.frombuffer(codes).astype(np.intp) for codes in (plates, populations))
    return LinearModel(population, [plate], np.frombuffer(weights))


class TwoWayLayout:
    """The `LinearModel` of well = plate + population + noise, with a test of the plates.

    The effects of linked plates average zero, or are counted from the plate `anchor`.
    """

    def __init__(
        self, plates: Codes, populations: Codes, weights: Floats, anchor: int | None
    ) -> None:
        self.plates, self.populations, self.weights = plates, populations, weights
        self.table = np.zeros((plates.max() + 1, populations.max() + 1))
        np.add.at(self.table, (plates, populations), weights)
        self.sets = link_plates(self.table > 0)
        self.comparisons = len(self.sets) - self.sets.max() - 1
        self._model = model = _model(
            *(np.asarray(a, float).tobytes() for a in (plates, populations, weights))
        )
        self._origin = np.eye(len(self.sets))
        if anchor is not None:
            self._origin[self.sets == self.sets[anchor], anchor] -= 1
        self._variances = np.square(self._origin @ model.root).sum(1)
        self.fixed = self._variances < 1e-9 / weights.sum()  # the anchor, and unlinked plates
        self.groups = np.unique(plates * self.table.shape[1] + populations, return_inverse=True)[1]

    def means(self, codes: Codes, values: Floats) -> Floats:
        """The weighted mean of the (wells, n) values that have each code."""
        totals = np.bincount(codes, self.weights)
        return sum_by(codes, values * self.weights[:, None], len(totals)) / totals[:, None]

    def fit(self, values: Floats) -> tuple[Floats, Floats]:
        """The parts of the plates and of the populations in (wells, n) values."""
        effects = self._origin @ self._model.fit(values).coefficients
        return effects, self.means(self.populations, values - effects[self.plates])

    def test(self, values: Floats, sampling: float, dimensions: int = 1) -> PlateTest:
        """An F test of the plates' effects.

        `sampling` is the summed variance that one cell would give the (wells, n) values.
        """
        effects, levels = self.fit(values)
        freedom = len(values) - self.groups.max() - 1
        if freedom:
            residuals = values - self.means(self.groups, values)[self.groups]
        else:  # no replicates on one plate, but there may be several controls
            residuals = values - effects[self.plates] - levels[self.populations]
            freedom = len(values) - len(levels) - self.comparisons
        # The noise of sampling cells counts as one more replicate, and nearly as a floor.
        noise = (self.weights @ (residuals**2).sum(1) + sampling) / (freedom + 1)
        noise = max(noise, sampling / 2, 1e-20)
        ratio = (effects * (self._model.information @ effects)).sum() / self.comparisons / noise
        degrees = self.comparisons * dimensions, (freedom + 1) * dimensions if freedom else _KNOWN
        errors, squares = noise * self._variances, (effects**2).sum(1)
        # One odd plate among many keeps its own size, where the plates' variance would dilute it.
        expected = np.maximum(max((squares - errors).mean(), 0) + errors, squares)
        reliability = 1 - errors / np.maximum(expected, 1e-300)
        return PlateTest(float(fdtrc(*degrees, max(ratio, 0))), reliability)
