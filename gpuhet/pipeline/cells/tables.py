"""The cells of a run on a cell table, from the store's copy of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.table import Names, code_names, number_combinations, numeric_column
from gpuhet.io.images.fields import DEFAULT_PLATE
from gpuhet.pipeline.cells.base import CellColumns, Cells
from gpuhet.store.shards import read_table_shards, table_shard_columns

DISPLACED = "population_in_table"  # a table's own population, where another column names them


def number_samples(table: pd.DataFrame, columns: Sequence[str]) -> NDArray[np.int32]:
    """Number the distinct combinations of `columns`, in the order of their first rows."""
    return number_combinations((code_names(table[column]) for column in columns), len(table))


def first_rows(sample: NDArray[np.int32]) -> NDArray[np.intp]:
    """Where each of the numbers from `number_samples` first stands."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(sample), prepend=-1))


@dataclass(frozen=True, kw_only=True)
class TableCells(Cells):
    shards: tuple[str, ...]
    sample_columns: tuple[str, ...]
    population_column: str

    @property
    def _paths(self) -> list[Path]:
        return [self.store.shard_path(name) for name in self.shards]

    @cached_property
    def _stored(self) -> list[str]:
        return table_shard_columns(self._paths)

    def columns(self, *, raw: bool = False) -> list[str]:
        displaced = self.population_column != "population" and "population" in self._stored
        return list(dict.fromkeys([*self._stored, *self.samples, *[DISPLACED] * displaced]))

    def plates(self, sample: NDArray[np.int32]) -> Names:
        """Each cell's plate, given its sample. A table that names none is one plate."""
        coded = code_names(self.samples.get("plate", pd.Series(DEFAULT_PLATE, self.samples.index)))
        return Names(coded.names, coded.codes[sample])

    def _rows(self, columns: Sequence[str], *, raw: bool, excluded: bool) -> CellColumns:
        names = {name: name if name in self._stored else "population" for name in columns}
        table = read_table_shards(self._paths, [*names.values(), *self.sample_columns])
        sample = number_samples(table, self.sample_columns)
        kept = self.analysed[sample]
        rows = slice(None) if excluded or kept.all() else kept
        gains = None if raw else self.gains
        plates = self.plates(sample) if gains else None
        values = {}
        for name, stored in names.items():
            if gains is not None and plates is not None and name in gains.gains:
                values[name] = gains.apply(name, numeric_column(table, stored), plates)[rows]
            else:
                values[name] = table[stored].array[rows]
            if stored == name != "population":
                del table[name]  # so that a large table is never in memory twice
        return CellColumns(values, sample[rows], ~kept if excluded else None)
