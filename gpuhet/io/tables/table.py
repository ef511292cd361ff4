"""The one shape in which every table format is opened."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpuhet.core.names import as_name, check_unique, column_key, holds_names
from gpuhet.core.numbers import MISSING

ArrowColumn = Any  # a pyarrow ChunkedArray
Columns = dict[str, ArrowColumn]
NAMES = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class Reading:
    """What a reader is asked for, and where it leaves its notes."""

    text: frozenset[str] = frozenset()  # columns to keep as text, spelled by `column_key`
    # The only columns that must hold numbers, spelled by `column_key`; None for all measurements.
    measured: frozenset[str] | None = None
    compensate: bool = True  # whether an FCS file's spillover matrix is applied
    layer: str | None = None  # of AnnData, in the place of X
    layer_columns: list[str] = field(default_factory=list)  # those that it was found to have
    notes: dict[str, list[str]] = field(default_factory=dict)  # each with its files
    skipped: dict[tuple[Path, str], str] = field(default_factory=dict)  # why, by file and sheet
    dropped: set[str] = field(default_factory=set)  # columns of objects that are not one to a cell
    no_markers: dict[str, str] = field(default_factory=dict)  # what a file says these columns are
    # While a large Parquet file is streamed, its table reads only from its current batch of rows.
    batches: dict[Path, Any] = field(default_factory=dict)

    def note(self, sentence: str, file: str = "") -> None:
        """Record something that was assumed, once. A ``{}`` stands for the files it is true of."""
        self.notes.setdefault(sentence, []).extend([file] if file else [])

    def keeps_text(self, column: str) -> bool:
        """Whether a column holds names, even if they all look like numbers."""
        return holds_names(column) or column_key(column) in self.text


class Table(NamedTuple):
    """A table whose header has been read."""

    columns: list[str]
    read: Callable[[list[str]], Columns]  # returns at least the columns asked for
    numeric: frozenset[str] = frozenset()  # the columns that are known to hold numbers
    detectors: tuple[tuple[str, str], ...] = ()  # of a cytometer, each with its column

    def renamed(self, names: Mapping[str, str]) -> Table:
        """The table under other column names, given the old name for each new one."""

        def read(wanted: list[str]) -> Columns:
            columns = self.read([names[name] for name in wanted])
            return {name: columns[names[name]] for name in wanted if names[name] in columns}

        numeric = frozenset(new for new, old in names.items() if old in self.numeric)
        return Table(list(names), read, numeric)

    def with_constants(self, constants: Mapping[str, str]) -> Table:
        """The table with further columns that hold one name each, unless that is blank."""
        constants = {column: name for column, name in constants.items() if name}

        def read(wanted: list[str]) -> Columns:
            columns = self.read([c for c in wanted if c not in constants] or self.columns[:1])
            return columns | {c: constant(name, length(columns)) for c, name in constants.items()}

        return Table([*constants, *self.columns], read, self.numeric) if constants else self

    def joined(
        self, other: Table, keys: Mapping[str, str], fits: Callable[[Any, Any], bool]
    ) -> Table:
        """Add the columns of `other`, from the rows that have the same `keys`, or else blanks.

        `keys` gives the other table's name for each. The columns are left out unless `fits` accepts
        the two tables' `key_index`.
        """
        added = frozenset(other.columns).difference(self.columns)

        def read(wanted: list[str]) -> Columns:
            asked = [name for name in wanted if name in added]
            if not asked:
                return self.read(wanted)
            columns = self.read([*(name for name in wanted if name not in added), *keys])
            more = other.read([*asked, *keys.values()])
            left, right = key_index(columns, [*keys]), key_index(more, [*keys.values()])
            if not fits(left, right):
                return columns
            if left.equals(right):
                return columns | {name: more[name] for name in asked}
            rows = right.get_indexer(left)
            return columns | {name: picked(more[name], rows) for name in asked}

        columns = [*self.columns, *(name for name in other.columns if name in added)]
        return Table(columns, read, self.numeric | (other.numeric & added))


def places(names: list[str], wanted: Iterable[str]) -> dict[str, int]:
    """Return where each wanted column is. A name that stands twice is refused only if wanted."""
    place_of = {name: place for place, name in enumerate(names)}
    chosen = {name: place_of[name] for name in wanted}
    check_unique(name for name in names if name in chosen)
    return chosen


def length(columns: Columns) -> int:
    """The number of rows."""
    return len(next(iter(columns.values()), ()))


def from_pandas(values: pd.Series) -> ArrowColumn:
    """Convert a column. Lists and objects of several types, such as 231 and "MCF7", become text."""
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        column = pa.array(values, from_pandas=True)
        kind = getattr(column.type, "value_type", column.type)
        if not pa.types.is_nested(column.type) and not isinstance(kind, pa.BaseExtensionType):
            return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return from_pandas(values.astype(object).map(as_name, na_action="ignore"))


def from_values(values: Sequence[Any], *, text: bool) -> ArrowColumn:
    """Return a column of values that each have their own type, as in a workbook or a database."""
    kinds = set(map(type, values)) - {type(None)}
    if str in kinds and not text:
        numbers = [None if value in MISSING else value for value in values]
        if (others := set(map(type, numbers)) - {type(None)}) and others <= {float, int}:
            values, kinds = numbers, others
    if text or not (kinds <= {float, int} or kinds == {bool}):
        return pa.chunked_array([["" if v is None else as_name(v) for v in values]], pa.string())
    return pa.chunked_array([values], pa.float64() if float in kinds or not kinds else None)


def coded(codes: NDArray[Any], names: Any) -> ArrowColumn:
    """Return the column of names that `codes` pick; -1 is for a missing one."""
    indices = pa.array(codes.astype(np.int32, copy=False), mask=codes < 0)
    dictionary = names if isinstance(names, pa.Array) else pa.array(names, pa.string())
    return pa.chunked_array([pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)])


def picked(values: Any, codes: NDArray[Any]) -> ArrowColumn:
    """Return the plain column of the `values` that `codes` pick; -1 is for a missing one."""
    return pa.chunked_array(values.take(pa.array(codes, mask=codes < 0)))


def constant(name: str, rows: int) -> ArrowColumn:
    """Return a column that holds one name."""
    return coded(np.zeros(rows, np.int32), [name])


def is_text(column: ArrowColumn) -> bool:
    """Whether a column holds text, coded or plain."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def distinct(column: ArrowColumn) -> tuple[NDArray[np.int32], Any]:
    """Return each row's code, -1 if missing, and the distinct values as an Arrow array of text."""
    if pa.types.is_null(column.type) or not len(column):
        return np.full(len(column), -1, np.int32), pa.array([], pa.string())
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    whole = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
    indices = whole.indices.cast(pa.int32())
    codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    if is_text(column):
        return codes, whole.dictionary.cast(pa.string())
    values = whole.dictionary.to_pylist()
    return codes, pa.array(["" if v is None or v != v else as_name(v) for v in values], pa.string())


def key_index(columns: Columns, keys: list[str]) -> Any:
    """Return a pandas MultiIndex of each row's values in the columns `keys`."""
    return pd.MultiIndex.from_arrays(
        [columns[key].to_pandas() for key in keys], names=[None] * len(keys)
    )
