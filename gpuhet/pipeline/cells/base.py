"""The one interface to a run's cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.table import code_names, numeric_column
from gpuhet.pipeline.cells.gate import parse_gates
from gpuhet.store.folder import Store

if TYPE_CHECKING:
    from gpuhet.analysis.normalise.result import PlateGains
    from gpuhet.analysis.pca import Pca

SAMPLE = "_sample"  # a column that `read` gives on request: each cell's row of `samples`
EXCLUDED = "excluded"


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

    @abstractmethod
    def columns(self, *, raw: bool = False) -> list[str]:
        """The columns that `read` can give, in the cell table's order."""

    @abstractmethod
    def _rows(self, columns: Sequence[str], *, raw: bool, excluded: bool) -> CellColumns:
        """Read columns that `samples` does not have."""

    def column(self, name: str, *, raw: bool = False) -> NDArray[Any]:
        """One measurement of all the analysed cells."""
        return numeric_column(self.read([name], raw=raw), name)

    def chunks(self, n_columns: int) -> Iterator[Cells]:
        """The cells in order, in parts of which so many columns fit in memory."""
        yield self

    def drawn(self, n_columns: int) -> tuple[Cells, Mask | None]:
        """As many cells as may be held, and which of the analysed those are, unless all."""
        return self, None

    def read(
        self, columns: Sequence[str], *, raw: bool = False, excluded: bool = False
    ) -> pd.DataFrame:
        """The cells as analysed, or before normalisation if `raw`. Names are categorical.

        With `excluded`, all cells are given, and a column of that name flags those left out.
        """
        gates = parse_gates(self.where, self.columns()) if self.where else ()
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
        named = {c: per_cell(self.samples[c], rows.sample) for c in columns if c in self.samples}
        return pd.DataFrame(rows.columns | named | {SAMPLE: rows.sample}, copy=False), rows.left_out


def per_cell(values: pd.Series, sample: NDArray[np.int32]) -> Any:
    """Give each cell its sample's value."""
    if values.dtype.kind in "biuf":
        return values.array.take(sample)
    coded = code_names(values)
    return pd.Categorical.from_codes(coded.codes, list(coded.names)).take(sample)
