"""The one interface to a run's cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Mask, Rows
from gpuhet.analysis.table import code_names
from gpuhet.backend.threads import parallel_map
from gpuhet.pipeline.cells.gate import parse_gates
from gpuhet.store import codec
from gpuhet.store.folder import Store

if TYPE_CHECKING:
    from gpuhet.analysis.normalise.result import PlateGains
    from gpuhet.analysis.pca import Pca

Arrays = dict[str, Any]  # columns by name

SAMPLE = "_sample"  # a column that `read` gives on request: each cell's row of `samples`
EXCLUDED = "excluded"
HELD_VALUES = 1 << 27  # cells x columns: 540 MB. Of more, a draw is held and the rest streamed
CHUNKS_IN_HELD = 8


def held_cells(n_columns: int) -> int:
    """How many cells fit in memory: at least `LONG_TABLE`, as shorter tables are read whole."""
    return max(HELD_VALUES // max(n_columns, 1), codec.LONG_TABLE)


def chunk_cells(n_columns: int) -> int:
    return held_cells(n_columns) // CHUNKS_IN_HELD


@dataclass(frozen=True)
class CellColumns:
    """Some columns of the cells."""

    columns: Arrays
    sample: NDArray[np.int32]  # each cell's row of `Cells.samples`
    left_out: Mask | None  # None where only the analysed cells were read


@dataclass(frozen=True, kw_only=True)
class Cells(ABC):
    """The stored cells, and what turns them into those that are analysed."""

    store: Store
    samples: pd.DataFrame  # for each sample, the columns that its cells are given
    analysed: Mask  # for each sample
    features: pd.DataFrame  # the dictionary of the measured columns
    where: Sequence[str] = ()
    gains: PlateGains | None = None
    texture: dict[str, Pca] = field(default_factory=dict)
    only: Rows | None = None  # in a draw: the rows to read, counted among all the chunk's cells
    _coded: dict[str, Any] = field(default_factory=dict)  # `samples` as names, shared by chunks

    @abstractmethod
    def columns(self, *, raw: bool = False) -> list[str]:
        """The columns that `read` can give, in the cell table's order."""

    @abstractmethod
    def _rows(self, columns: Sequence[str], *, raw: bool, excluded: bool) -> CellColumns:
        """Read columns that `samples` does not have."""

    @abstractmethod
    def chunks(self, n_columns: int) -> list[Cells]:
        """The cells in order: in one chunk if so many columns fit in memory, or else in several."""

    def read(
        self, columns: Sequence[str], *, raw: bool = False, excluded: bool = False
    ) -> pd.DataFrame:
        """The cells as analysed, or before normalisation if `raw`. Names are categorical.

        With `excluded`, all cells are given, and a column of that name flags those left out.
        """
        return pd.DataFrame(self.arrays(columns, raw=raw, excluded=excluded), copy=False)

    def arrays(self, columns: Sequence[str], *, raw: bool, excluded: bool = False) -> Arrays:
        """`read`, without the cost of a DataFrame."""
        gates = parse_gates(self.where, self.columns()) if self.where and self.only is None else ()
        arrays, left_out = self._with_names(columns, raw, excluded)
        passes: Any = np.True_
        if gates:
            gated, _ = self._with_names([gate.column for gate in gates], False, excluded)
            passes = np.all([gate.passes(pd.DataFrame(gated, copy=False)) for gate in gates], 0)
        if left_out is not None:
            return arrays | {EXCLUDED: left_out | ~passes}
        return arrays if passes.all() else {name: values[passes] for name, values in arrays.items()}

    def _with_names(
        self, columns: Sequence[str], raw: bool, excluded: bool
    ) -> tuple[Arrays, Mask | None]:
        given = {*self.samples, SAMPLE}
        measured = [name for name in dict.fromkeys(columns) if name not in given]
        rows = self._rows(measured, raw=raw, excluded=excluded)
        known = rows.columns | {SAMPLE: rows.sample}
        known |= {c: self.per_cell(c, rows.sample) for c in columns if c in given and c != SAMPLE}
        return {name: known[name] for name in columns}, rows.left_out

    def per_cell(self, column: str, sample: NDArray[np.int32], *, as_names: bool = False) -> Any:
        """Give each cell its sample's value."""
        if self.samples[column].dtype.kind in "biuf" and not as_names:
            return self.samples[column].array.take(sample)
        if column not in self._coded:
            coded = code_names(self.samples[column])
            self._coded[column] = pd.Categorical.from_codes(coded.codes, list(coded.names))
        return self._coded[column].take(sample)


def stack(chunks: list[Arrays], order: Rows | None = None) -> Arrays:
    """Put chunks end to end, and their rows in some `order`. They are emptied on the way."""
    if len(chunks) == 1 and order is None:
        return chunks[0]

    def whole(name: str) -> Any:
        pieces = [chunk.pop(name) for chunk in chunks]
        if all(isinstance(piece, np.ndarray) for piece in pieces):
            values = np.concatenate(pieces)
        else:
            values = pd.concat(map(pd.Series, pieces)).array
        return values if order is None else values.take(order)

    names = list(chunks[0])
    return dict(zip(names, parallel_map(whole, names), strict=True))
