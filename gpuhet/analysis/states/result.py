"""States, as found: what is saved, reported and applied to new cells."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Rows, blocks
from gpuhet.analysis.scale import on_scale
from gpuhet.analysis.states.boundaries import Boundaries, Partition, Reals
from gpuhet.analysis.table import Names, code_names, numeric_column, require_columns
from gpuhet.backend.threads import parallel_map

CHUNK_VALUES = 1 << 20  # cells x markers labelled at once, which bounds the memory


def read_values(columns: Sequence[NDArray[Any]], rows: Rows | slice, cofactors: Reals) -> Reals:
    """Some rows as (markers, n) float32: asinh(x / c), or x itself where c is NaN."""
    with np.errstate(over="ignore"):  # such a value counts as missing
        values = np.array([column[rows] for column in columns], np.float32)
    for marker, cofactor in zip(values, cofactors, strict=True):
        marker[:] = on_scale(marker, cofactor)
    return values


def _count_cells(labels: pd.Series, populations: Names, n_states: int) -> pd.DataFrame:
    """Population x state counts, without the populations that have no labelled cell."""
    states = labels.to_numpy(np.int16, na_value=-1)
    places = (populations.codes + 1) * np.int32(n_states + 1) + (states + 1)
    shape = (len(populations.names) + 1, n_states + 1)
    counts = pd.DataFrame(
        np.bincount(places, minlength=shape[0] * shape[1]).reshape(shape)[1:, 1:],
        pd.Index(populations.names, name="population"),
        pd.RangeIndex(n_states, name="state"),
    )
    return counts[counts.sum(axis=1) > 0]


@dataclass(frozen=True, repr=False)
class States:
    """Kinds of cell over many markers, numbered from 0, from common to rare."""

    names: tuple[str, ...]
    levels: pd.DataFrame  # state x marker: medians, in the table's units
    scaled_levels: pd.DataFrame  # the same, transformed, as z-scores among the cells
    counts: pd.DataFrame  # population x state: numbers of cells
    population: str  # the column that names the populations
    cofactors: Reals  # (markers,): c in asinh(x / c); NaN where a marker is not transformed
    origin: Reals  # (markers,) and ...
    axes: Reals  # ... (markers, d), which take transformed values to the space of the rest
    centres: Reals  # these five are the arrays of a `Partition`
    normals: Reals
    offsets: Reals
    slopes: Reals
    intercepts: Reals
    continuum: tuple[int, ...]  # the states that are parts of a continuum, and do not stand apart
    notes: tuple[str, ...]
    seed: int
    device: str

    def __repr__(self) -> str:
        shares = self.counts.sum() / max(self.counts.to_numpy().sum(), 1)
        lines = (f"{i:>3}  {shares.iloc[i]:6.1%}  {name}" for i, name in enumerate(self.names))
        title = f"States({self.n_states} states over {len(self.markers)} markers)"
        return "\n".join([title, *lines, *self.notes])

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.names)

    @property
    def markers(self) -> tuple[Hashable, ...]:
        """The columns that a cell needs to have a state."""
        return tuple(self.levels.columns)

    @property
    def profiles(self) -> pd.DataFrame:
        """Population x state: the share of each population's cells in each state."""
        return self.counts.div(self.counts.sum(axis=1), axis=0)

    def assign(self, cells: pd.DataFrame) -> pd.Series:
        """Each cell's state number, or NA where the cell lacks one of the markers."""
        require_columns(cells, self.markers, "marker")
        columns = [numeric_column(cells, marker) for marker in self.markers]
        boundaries = Boundaries(self.centres, self.normals, self.offsets)
        partition = Partition(boundaries, self.slopes, self.intercepts)
        origin, axes = self.origin.astype(np.float32), self.axes.astype(np.float32)
        labels, missing = np.empty(len(cells), np.int8), np.empty(len(cells), bool)
        step = CHUNK_VALUES // max(len(columns), self.n_states)

        def label(chunk: slice) -> None:
            values = read_values(columns, chunk, self.cofactors)
            missing[chunk] = ~np.isfinite(values).all(0)
            values[:, missing[chunk]] = 0
            values -= origin[:, None]
            labels[chunk] = partition.label(values.T @ axes)

        parallel_map(label, blocks(len(cells), step))
        return pd.Series(pd.arrays.IntegerArray(labels, missing), cells.index, name="state")

    def apply(self, cells: pd.DataFrame, *, population: str | None = None) -> "States":
        """The same states, with the counts and profiles of the populations in `cells`."""
        population = self.population if population is None else population
        require_columns(cells, [population], "population")
        counts = _count_cells(self.assign(cells), code_names(cells[population]), self.n_states)
        return replace(self, counts=counts, population=population)
