"""The cells of a run on a cell table, from the store's copy of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import blocks
from gpuhet.analysis.table import Names, code_names, number_combinations, numeric_column
from gpuhet.io.images.fields import DEFAULT_PLATE
from gpuhet.pipeline.cells.base import Arrays, CellColumns, Cells, chunk_cells, held_cells, stack
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents
from gpuhet.store.shards import OF_ROWS, read_row_shard, read_table_columns, table_shard_columns

DISPLACED = "population_in_table"  # a table's own population, where another column names them


def number_samples(
    table: pd.DataFrame, columns: Sequence[str], *, natural: bool = False
) -> NDArray[np.int32]:
    """Number the combinations of `columns`, by their first rows or in their `natural` order."""
    coded = [code_names(table[column]) for column in columns]
    sample = number_combinations(coded, len(table))
    if not (natural and coded):
        return sample
    first = first_rows(sample)
    order = np.lexsort([names.codes[first] for names in reversed(coded)])
    return np.argsort(order).astype(np.int32)[sample]


def first_rows(sample: NDArray[np.int32]) -> NDArray[np.intp]:
    """Where each of the numbers from `number_samples` first stands."""
    first = np.empty(sample.max(initial=-1) + 1, np.intp)
    first[sample[::-1]] = np.arange(len(sample))[::-1]
    return first


class StoredTable:
    """Shards of whole columns hold the table, or an excerpt if its cells are in row shards."""

    def __init__(self, store: Store, contents: Contents) -> None:
        paths = list(map(store.shard_path, contents.table_shards))
        self.row_shards = [path for path in paths if path.stem.endswith(OF_ROWS)]
        self.places = table_shard_columns(paths)
        self.names = list(contents.table_columns or self.places)
        self._sample_columns, self._natural = contents.sample_columns, contents.natural_order
        self._excerpt: dict[str, Any] = {}

    @cached_property
    def sample(self) -> NDArray[np.int32]:
        """The sample of each row of the table, or of its excerpt."""
        names = self._sample_columns or self.names[:1]
        table = pd.DataFrame(dict(read_table_columns(self.places, names, slice(None))), copy=False)
        return number_samples(table, self._sample_columns, natural=self._natural)

    def samples_in(self, part: Path | slice) -> NDArray[np.int32]:
        return self.sample[part if isinstance(part, slice) else read_row_shard(part, (), ...)[0]]

    def read(self, names: Sequence[str], part: Path | slice, rows: Any) -> dict[str, Any]:
        """Some `rows` of a row shard, or of a stretch of a table that has none."""
        if isinstance(part, slice):
            return {name: v[rows] for name, v in read_table_columns(self.places, names, part)}
        like, columns = read_row_shard(part, names, rows)
        for name in set(names).difference(columns):
            if name not in self.places:  # a measurement that this file lacked
                columns[name] = np.full(len(like), np.nan, np.float32)
                continue
            if name not in self._excerpt:
                self._excerpt.update(read_table_columns(self.places, [name], slice(None)))
            columns[name] = self._excerpt[name][like]
        return columns


@dataclass(frozen=True, kw_only=True)
class TableCells(Cells):
    table: StoredTable
    population_column: str
    part: Path | slice | None = None  # of a chunk: its row shard, or its stretch of rows

    def chunks(self, n_columns: int) -> list[Cells]:
        parts: Sequence[Path | slice] = self.table.row_shards
        if not parts and (count := len(self.table.sample)) > held_cells(n_columns):
            parts = list(blocks(count, chunk_cells(n_columns)))
        return [replace(self, part=part) for part in parts] or [self]

    def columns(self, *, raw: bool = False) -> list[str]:
        displaced = self.population_column != "population" and "population" in self.table.places
        return list(dict.fromkeys([*self.table.names, *self.samples, *[DISPLACED] * displaced]))

    def arrays(self, columns: Sequence[str], *, raw: bool, excluded: bool = False) -> Arrays:
        if self.part is None and self.table.row_shards:
            chunks = self.chunks(len(columns))
            return stack([chunk.arrays(columns, raw=raw, excluded=excluded) for chunk in chunks])
        return super().arrays(columns, raw=raw, excluded=excluded)

    def plates(self, sample: NDArray[np.int32]) -> Names:
        """Each cell's plate, given its sample. A table that names none is one plate."""
        if "plate" not in self.samples:
            return Names((DEFAULT_PLATE,), np.zeros(len(sample), np.int32))
        plates = self.per_cell("plate", sample, as_names=True)
        return Names(tuple(plates.categories), plates.codes.astype(np.int32))

    def _rows(self, columns: Sequence[str], *, raw: bool, excluded: bool) -> CellColumns:
        part, rows = self.part or slice(None), self.only
        sample = self.table.samples_in(part)
        if rows is None and not (excluded or (kept := self.analysed[sample]).all()):
            rows = np.flatnonzero(kept)
        chosen: Any = slice(None) if rows is None else rows
        sample = sample[chosen]
        names = ["population" if self._is_displaced(name) else name for name in columns]
        stored = self.table.read(names, part, chosen)
        values = {name: stored[key] for name, key in zip(columns, names, strict=True)}
        del stored
        if self.gains is not None and not raw:
            plates = self.plates(sample)
            for name in self.gains.gains.columns.intersection(columns):
                if not isinstance(numbers := values[name], np.ndarray):
                    numbers = numeric_column(pd.DataFrame({name: numbers}, copy=False), name)
                values[name] = self.gains.apply(name, numbers, plates)
        return CellColumns(values, sample, ~self.analysed[sample] if excluded else None)

    def _is_displaced(self, name: str) -> bool:
        return name == DISPLACED and name not in self.table.places
