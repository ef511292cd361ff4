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
from gpuhet.pipeline.cells.gate import parse_gates
from gpuhet.store import codec
from gpuhet.store.folder import Store

if TYPE_CHECKING:
    from gpuhet.analysis.normalise.result import PlateGains
    from gpuhet.analysis.pca import Pca

SAMPLE = "_sample"  # a column that `read` gives on request: each cell's row of `samples`
EXCLUDED = "excluded"
HELD_VALUES = 1 << 26  # cells x columns: 270 MB. Of more, a draw is held and the rest streamed
CHUNKS_IN_HELD = 4


def held_cells(n_columns: int) -> int:
    """Never so few that the store could not give a part of a column."""
    return max(HELD_VALUES // max(n_columns, 1), codec.LONG_TABLE)


def chunk_cells(n_columns: int) -> int:
    return held_cells(n_columns) // CHUNKS_IN_HELD


@dataclass(frozen=True)
class CellColumns:
    """Some columns of the cells."""

    columns: dict[str, Any]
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
    only: Rows | None = None  # of a chunk in a draw: which of all its cells, in their order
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
        gates = parse_gates(self.where, self.columns()) if self.where and self.only is None else ()
        gated = [gate.column for gate in gates]
        table, left_out = self._table([*columns, *(() if raw else gated)], raw, excluded)
        passes = np.ones(len(table), bool)
        judged = self._table(gated, False, excluded)[0] if raw and gates else table
        for gate in gates:
            passes &= gate.passes(judged)
        chosen = {name: table[name].array for name in columns}
        if left_out is not None:
            chosen[EXCLUDED] = left_out | ~passes
        elif not passes.all():
            chosen = {name: values[passes] for name, values in chosen.items()}
        return pd.DataFrame(chosen, copy=False)

    def _table(
        self, columns: Sequence[str], raw: bool, excluded: bool
    ) -> tuple[pd.DataFrame, Mask | None]:
        measured = [c for c in dict.fromkeys(columns) if c not in self.samples and c != SAMPLE]
        rows = self._rows(measured, raw=raw, excluded=excluded)
        named = {c: self.per_cell(c, rows.sample) for c in columns if c in self.samples}
        return pd.DataFrame(rows.columns | named | {SAMPLE: rows.sample}, copy=False), rows.left_out

    def per_cell(self, column: str, sample: NDArray[np.int32], *, as_names: bool = False) -> Any:
        """Give each cell its sample's value."""
        if self.samples[column].dtype.kind in "biuf" and not as_names:
            return self.samples[column].array.take(sample)
        if column not in self._coded:
            coded = code_names(self.samples[column])
            self._coded[column] = pd.Categorical.from_codes(coded.codes, list(coded.names))
        return self._coded[column].take(sample)


def stack(frames: list[pd.DataFrame], order: Rows | None = None) -> pd.DataFrame:
    """Put chunks end to end, and their rows in some `order`."""
    if len(frames) == 1 and order is None:
        return frames[0]
    pieces = {name: [frame[name] for frame in frames] for name in frames[0]}
    frames.clear()  # so that a column's pieces are freed once it is whole
    whole = ((name, pd.concat(pieces.pop(name), ignore_index=True).array) for name in list(pieces))
    return pd.DataFrame({n: v if order is None else v.take(order) for n, v in whole}, copy=False)
