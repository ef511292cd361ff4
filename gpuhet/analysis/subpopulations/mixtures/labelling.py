"""From a marker's raw values to subpopulations, a chunk of cells at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Rows, blocks
from gpuhet.analysis.scale import on_scale
from gpuhet.analysis.subpopulations.mixtures.gaussians import Labels, Mixtures

CHUNK = 1 << 16  # cells: bounds the memory, and keeps repeated passes in a core's cache


def stack_rows(columns: Sequence[NDArray[Any]], rows: Rows | slice) -> NDArray[Any]:
    """Some rows of a marker's columns, shaped (columns, rows)."""
    return np.stack([column[rows] for column in columns])


def is_stained(values: Sequence[NDArray[Any]] | NDArray[Any]) -> NDArray[np.bool_]:
    """Which cells have a finite value in every one of a marker's columns."""
    stained = np.isfinite(values[0])
    for column in values[1:]:
        stained &= np.isfinite(column)
    return np.asarray(stained)


def to_fitted_units(values: NDArray[Any], scales: Floats | None) -> Floats:
    """asinh(x / c) of (columns, ...) values, or the values as they are without scales."""
    values = np.asarray(values, float)
    return values if scales is None else on_scale(values, scales)


def to_raw_units(values: NDArray[Any], scales: Floats | None) -> Floats:
    """The inverse of `to_fitted_units`."""
    return np.asarray(values if scales is None else (np.sinh(values).T * scales).T, float)


class Labeller:
    """Labels raw values under every replicate of a marker's mixtures.

    In one column, the labels change only at a few cuts. Comparing raw values with those gives the
    same answer as the densities do, for all replicates at once and with no transform.
    """

    def __init__(self, mixtures: Mixtures, scales: Floats | None) -> None:
        self.mixtures, self.scales = mixtures, scales
        if mixtures.means.shape[2] == 1:
            cuts, self._between = mixtures.intervals()
            with np.errstate(over="ignore"):  # a cut past every float is never crossed
                self._cuts = to_raw_units(cuts[None], scales)[0]

    def _intervals(self, values: NDArray[Any]) -> NDArray[Any]:
        crossed = np.zeros(len(values), np.min_scalar_type(len(self._cuts)))
        with np.errstate(over="ignore"):
            cuts = self._cuts.astype(values.dtype)
        for cut in cuts:  # vectorised comparisons beat a binary search's missed branches
            crossed += (values > cut).view(np.uint8)
        return crossed

    def label(self, columns: Sequence[NDArray[Any]]) -> Labels:
        """The (replicates, cells) subpopulations, or -1 for a cell that was not stained."""
        labels = np.empty((len(self.mixtures.weights), len(columns[0])), np.int8)
        for chunk in blocks(labels.shape[1], CHUNK):
            stained = is_stained(values := stack_rows(columns, chunk))
            labels[:, chunk] = np.where(stained, self._label(np.where(stained, values, 0)), -1)
        return labels

    def _label(self, values: NDArray[Any]) -> Labels:
        if len(values) == 1:
            return np.asarray(self._between.take(self._intervals(values[0]), axis=1))
        return self.mixtures.label(to_fitted_units(values, self.scales))

    def count(self, values: NDArray[Any], groups: NDArray[Any], n_groups: int) -> Floats:
        """Count the stained cells of each group by subpopulation: (replicates, groups, k)."""

        def tally(labels: NDArray[Any], size: int) -> NDArray[np.intp]:
            places = groups * np.intp(size) + labels
            return np.bincount(places, minlength=n_groups * size).reshape(n_groups, size)

        if not (stained := is_stained(values)).all():
            values, groups = values[:, stained], groups[stained]
        k = self.mixtures.k
        if len(values) == 1:
            by_interval = tally(self._intervals(values[0]), len(self._cuts) + 1)
            return np.asarray(by_interval @ np.eye(k)[self._between])
        return np.array([tally(labels, k) for labels in self._label(values)], float)
