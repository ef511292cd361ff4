"""The wells that normalise a table, and their quantiles in any column."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import default_rng
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.normalise.controls import MIN_CELLS, enough_cells
from gpuhet.analysis.normalise.quantiles import LEVELS
from gpuhet.analysis.table import Names, rows_by_code

WELL_NOISE = 1000  # cells: wells differ at least as samples of this size do, so more add little
MAX_WELL_CELLS = 4096  # are read from a well, and ...
MAX_CELLS = 1 << 19  # ... about this many in all
WANTED_REPLICATES = 8  # with fewer among the controls, other populations' wells show the noise
MAX_OTHERS = 24  # of those other populations
STRAY = 6  # times the usual distance from its replicates: the well has failed
MIN_PEERS = 4  # replicates, to know which one strays


def well_weights(cells: NDArray[Any]) -> Floats:
    """How well wells of so many cells are known, in cells."""
    return np.asarray(1 / (1 / cells + 1 / WELL_NOISE))


class WellQuantiles(NamedTuple):
    """One column, in the wells that can be used."""

    plates: Codes
    populations: Codes
    is_control: Mask
    weights: Floats
    quantiles: Floats  # (wells, levels)


class ControlWells:
    """The control wells and, if those have few replicates, some replicate wells of the others."""

    def __init__(
        self, plates: Names, wells: Names | None, populations: Names, control: Mask
    ) -> None:
        # A well's group is its plate, its population, and in the last bit whether it is a control.
        keys = (plates.codes * np.int64(len(populations.names)) + populations.codes) * 2 + control
        keys[(plates.codes < 0) | (populations.codes < 0)] = -1
        stride = len(wells.names) + 1 if wells else 1
        codes, distinct = pd.factorize(keys * stride + (wells.codes + 1) if wells else keys)
        del keys
        table = pd.DataFrame({"group": distinct // stride, "cells": np.bincount(codes)})
        table = table.iloc[np.argsort(distinct)].query("group >= 0")
        is_control, large = table["group"] % 2 == 1, table["cells"] >= MIN_CELLS
        chosen = table[is_control]
        if table["group"][is_control & large].duplicated().sum() < WANTED_REPLICATES:
            others = table[~is_control & large]
            repeated = others["group"][others["group"].duplicated()].unique()
            repeated = repeated[:: math.ceil(len(repeated) / MAX_OTHERS) or 1]
            replicates = others[others["group"].isin(repeated)].groupby("group").head(MIN_PEERS)
            chosen = pd.concat([chosen, replicates])
        # Where most of a control's wells are too small for quantiles, those wells count as one.
        sparse = chosen.groupby("group")["cells"].transform("median") < MIN_CELLS
        units, first = pd.factorize(np.where(sparse, -1 - chosen["group"], chosen.index))
        unit_of = np.full(len(distinct), -1, np.int32)
        unit_of[chosen.index] = units
        self._groups = chosen["group"].groupby(units).first().to_numpy(np.intp)
        self.is_control = self._groups % 2 == 1
        self.plates, self.populations = np.divmod(self._groups // 2, len(populations.names) or 1)

        rows = rows_by_code(unit_of[codes], len(first))
        most = int(np.clip(MAX_CELLS // max(len(rows), 1), 256, MAX_WELL_CELLS))
        sizes = np.array([min(len(of_well), most) for of_well in rows], int)
        self._rows = np.zeros((len(rows), sizes.max(initial=1)), np.intp)
        for places, of_well, n in zip(self._rows, rows, sizes, strict=True):
            # At random, since a regular step could fall in with the order of the rows.
            places[:n] = of_well if n == len(of_well) else default_rng(0).choice(of_well, n, False)
        self._padding = np.arange(self._rows.shape[1]) >= sizes[:, None]

    def measure(self, column: NDArray[Any]) -> tuple[WellQuantiles, Codes]:
        """The usable wells, and the plates that have any control cell with a value."""
        values = column[self._rows]
        missing = self._padding | ~np.isfinite(values)
        values[missing] = np.nan
        values.sort(axis=1)
        counts = values.shape[1] - missing.sum(1)
        usable = counts >= MIN_CELLS
        usable[self.is_control] &= enough_cells(counts[self.is_control])
        usable &= np.isin(self.plates, self.plates[usable & self.is_control])
        wells, n = np.flatnonzero(usable), counts[usable, None]
        places = (LEVELS * n - 0.5).clip(0, n - 1)
        below, above = (values[wells[:, None], f(places).astype(int)] for f in (np.floor, np.ceil))
        quantiles = below + places % 1 * (above - below)
        weights = well_weights(n[:, 0])
        kept = ~_strays(quantiles, weights, self._groups[wells])
        wells = wells[kept]
        measured = WellQuantiles(
            self.plates[wells],
            self.populations[wells],
            self.is_control[wells],
            weights[kept],
            quantiles[kept],
        )
        return measured, np.unique(self.plates[self.is_control & (counts > 0)])


def _strays(quantiles: Floats, weights: Floats, groups: Codes) -> Mask:
    """The wells that lie far from their replicates, as one that missed its stain does."""
    distances = np.full(len(groups), np.nan)
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes[sizes >= MIN_PEERS]):
        members = order[starts[sizes == size, None] + np.arange(size)]  # (groups, size)
        ordered = np.sort(quantiles[members].transpose(0, 2, 1))
        usual = ordered[..., [(size - 1) // 2, size // 2]].mean(2)[:, None]  # the median, quickly
        spread = usual.std(2)
        distances[members] = np.abs(quantiles[members] - usual).mean(2)
        distances[members] /= np.where(spread > 0, spread, np.nan)
    distances *= np.sqrt(weights)
    if np.isnan(distances).all():
        return np.zeros(len(groups), bool)
    strays = distances > STRAY * max(float(np.nanmedian(distances)), 1)
    return np.asarray(strays & np.isin(groups, groups[~strays]))
