"""States, as found: what is saved, reported and applied to new cells."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Rows, blocks
from gpuhet.analysis.scale import on_scale
from gpuhet.analysis.states.boundaries import Boundaries, Labels, Partition, Reals
from gpuhet.analysis.states.counts import count_cells, find_confined
from gpuhet.analysis.states.gaussians import DRAWS, Gaussians
from gpuhet.analysis.states.incomplete import label_incomplete
from gpuhet.analysis.table import code_names, numeric_column, populations_or_one, require_columns
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError, did_you_mean

CHUNK_VALUES = 1 << 20  # cells x markers labelled at once, which bounds the memory

_empty = partial(np.empty, 0)


def read_values(columns: Sequence[NDArray[Any]], rows: Rows | slice, cofactors: Reals) -> Reals:
    """Some rows as (markers, n) float32: asinh(x / c), or x itself where c is NaN."""
    with np.errstate(over="ignore"):  # such a value counts as missing
        return on_scale(np.array([column[rows] for column in columns], np.float32), cofactors)


@dataclass(frozen=True, repr=False, kw_only=True)
class States:
    """Kinds of cell over many markers. As found, they are numbered from 0, from common to rare."""

    names: tuple[str, ...]
    levels: pd.DataFrame  # state x marker: medians, in the table's units
    scaled_levels: pd.DataFrame  # the same, transformed, as z-scores among the cells
    counts: pd.DataFrame  # population x state: numbers of cells
    population: str  # the column that names the populations
    continuum: tuple[int, ...] = ()  # the states that have no valley towards some other state
    is_one_cloud: bool = False  # whether they are all slices of a single cloud
    confined: dict[int, str] = field(default_factory=dict)  # state -> its one batch or sample
    column: str | None = None  # the column of the user's own labels, if the states are those
    # For each state as it was found: its name then, and its number since `rename`.
    renamed_from: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...]
    seed: int
    device: str

    cofactors: Reals  # (markers,): c in asinh(x / c); NaN where a marker is not transformed
    origin: Reals  # (markers,) and ...
    axes: Reals  # ... (markers, d), which take transformed values to the space of the rest
    spread: Reals = field(default_factory=_empty)  # (markers,): standard deviations
    mixture: Gaussians | None = None  # None in format 2, and for the user's own labels
    slopes: Reals = field(default_factory=_empty)  # these two are those of a `Partition` ...
    intercepts: Reals = field(default_factory=_empty)
    centres: Reals = field(default_factory=_empty)  # ... and these three format 2's `Boundaries`
    normals: Reals = field(default_factory=_empty)
    offsets: Reals = field(default_factory=_empty)

    def __repr__(self) -> str:
        shares = self.counts.sum() / max(self.counts.to_numpy().sum(), 1)
        lines = (
            f"{state:>3}  {shares.iloc[state]:6.1%}  {name}"
            + (f"  [nearly all in {self.confined[state]}]" if state in self.confined else "")
            for state, name in enumerate(self.names)
        )
        kind = "slices of a single cloud" if self.is_one_cloud else "states"
        title = f"States({self.n_states} {kind} over {len(self.markers)} markers)"
        return "\n".join([title, *lines, *self.notes])

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.names)

    @property
    def markers(self) -> tuple[Hashable, ...]:
        """The columns that the states were found in, or are described by."""
        return tuple(self.levels.columns)

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        """The columns that `assign` reads."""
        return self.markers if self.column is None else (self.column,)

    @property
    def found_as(self) -> dict[str, int]:
        """In the order in which the states were found: each one's name then, and its number now."""
        return self.renamed_from or {name: state for state, name in enumerate(self.names)}

    @property
    def profiles(self) -> pd.DataFrame:
        """Population x state: the share of each population's cells in each state."""
        return self.counts.div(self.counts.sum(axis=1), axis=0)

    @takes_anndata
    def assign(self, cells: pd.DataFrame) -> pd.Series:
        """Each cell's state number, or NA where its label or missing markers leave that open."""
        labels = self._label(cells)
        return pd.Series(pd.arrays.IntegerArray(labels, labels < 0), cells.index, name="state")

    @takes_anndata
    def apply(
        self, cells: pd.DataFrame, *, population: str | None = None, unusual: Collection[str] = ()
    ) -> "States":
        """The same states, with the counts and profiles of the populations in `cells`.

        A state that is nearly all in the `unusual` populations is marked in `confined`.
        """
        population = self.population if population is None else population
        return self.counted(cells, self._label(cells), population, unusual)

    def counted(
        self,
        cells: pd.DataFrame,
        labels: Labels,
        population: str,
        unusual: Collection[str],
        weights: Any = None,
    ) -> "States":
        """`apply`, for rows whose state numbers are known, and which stand for `weights` cells."""
        counts = count_cells(labels, populations_or_one(cells, population), self.n_states, weights)
        confined = find_confined(cells, labels, counts, unusual, weights)
        return replace(self, counts=counts, population=population, confined=confined)

    def number(self, state: int | str) -> int:
        """The number of a state that is given by its name or its number."""
        known = {str(number): number for number in range(self.n_states)}
        known |= {name: number for number, name in enumerate(self.names)}
        if str(state) not in known:
            raise InputError(
                f"There is no state {state!r}: the states are numbered from 0 to "
                f"{self.n_states - 1}.{did_you_mean(str(state), self.names)}"
            )
        return known[str(state)]

    def rename(self, names: Mapping[Any, str]) -> "States":
        """New states, in which those of the given numbers or names are called otherwise.

        States that come to have one name are merged, and later ones move up to fill the gap. The
        levels of a merged state are the mean of its parts', weighted by their cells.
        """
        if not isinstance(names, Mapping):
            raise InputError(f"names must map states to names, as {{3: 'B cells'}}, not {names!r}.")
        called = list(self.names)
        for state, name in names.items():
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"The new name of state {state!r} must be text, not {name!r}.")
            called[self.number(state)] = name.strip()
        numbers, distinct = pd.factorize(pd.Index(called))
        index = pd.RangeIndex(len(distinct), name="state")
        members = numbers[:, None] == index.to_numpy()  # (before, after)
        weights = members * (self.counts.sum().to_numpy()[:, None] + 1e-9)

        def merged(levels: pd.DataFrame) -> pd.DataFrame:
            known = weights.T @ levels.notna().to_numpy()
            means = pd.DataFrame(weights.T @ levels.fillna(0).to_numpy(), index, levels.columns)
            return means / known

        continuum = sorted({int(numbers[state]) for state in self.continuum})
        places = pd.Series([self.confined.get(state) for state in range(self.n_states)])
        return replace(
            self,
            names=tuple(distinct),
            levels=merged(self.levels),
            scaled_levels=merged(self.scaled_levels),
            counts=pd.DataFrame(self.counts.to_numpy() @ members, self.counts.index, index),
            continuum=tuple(continuum) if len(continuum) > 1 else (),
            confined={
                state: parts.iloc[0]
                for state in index
                if (parts := places[numbers == state]).notna().all() and parts.nunique() == 1
            },
            renamed_from={name: int(numbers[state]) for name, state in self.found_as.items()},
        )

    def _label(self, cells: pd.DataFrame) -> Labels:
        """Each cell's state number, or -1."""
        require_columns(cells, self.inputs, "marker" if self.column is None else "state")
        if self.column is not None:
            given = code_names(cells[self.column])
            numbers = [self.found_as.get(name, -1) for name in given.names]
            return np.array([*numbers, -1], np.int16)[given.codes]
        columns = [numeric_column(cells, marker) for marker in self.markers]
        regions = self.mixture or Boundaries(self.centres, self.normals, self.offsets)
        partition = Partition(regions, self.slopes, self.intercepts)
        origin, axes = self.origin.astype(np.float32), self.axes.astype(np.float32)
        numbers_now = np.array([*self.found_as.values(), -1], np.int16)
        labels = np.empty(len(cells), np.int16)
        step = CHUNK_VALUES // max(len(columns), len(self.intercepts), len(self.slopes))

        def label(chunk: slice) -> None:
            values = read_values(columns, chunk, self.cofactors)
            values -= origin[:, None]
            incomplete = np.flatnonzero(~np.isfinite(values).all(0))
            present = values[:, incomplete].T
            values[:, incomplete] = 0
            found = partition.label(values.T @ axes)
            found[incomplete] = -1
            if self.mixture is not None:
                of_z_scores = self.axes * self.spread[:, None]
                for rows in blocks(len(incomplete), max(4 * step // DRAWS, 1)):
                    found[incomplete[rows]] = label_incomplete(
                        present[rows] / self.spread, of_z_scores, self.mixture, partition
                    )
            labels[chunk] = numbers_now[found]

        parallel_map(label, blocks(len(cells), step))
        return labels
