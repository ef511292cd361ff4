"""From the Arrow columns of one or many tables to a DataFrame, with at most one copy of each."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuhet.core.columns import NO_MARKERS, is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.names import as_typed, doubts_about, listed, natural_key
from gpuhet.io.tables.table import NAMES, ArrowColumn, Columns, Reading, coded, distinct, is_text

_MAX_CATEGORIES = 20_000  # more distinct texts than this identify cells, and stay plain text
_RELEASED_ROWS = 2_000_000  # from here on, each column's pieces are returned to the system at once
_MAX_BLOCKS = 100  # pandas warns when a column is added to a frame of more separate arrays ...
_MAX_JOINED_VALUES = 1 << 25  # ... so those are joined, where the copy is small


def to_frame(
    names: list[str], tables: dict[str, Columns], rows: list[int], reading: Reading
) -> pd.DataFrame:
    """Stack tables, which are emptied on the way. A column that a table lacks is missing there."""
    data = {}
    in_use: set[int] = set()
    for name in names:
        pieces = {label: columns.pop(name, None) for label, columns in tables.items()}
        column = _stacked(name, pieces, rows, reading)
        del pieces
        data[name] = _names(name, column, reading) if is_text(column) else _values(column, in_use)
        if sum(rows) > _RELEASED_ROWS:
            del column
            pa.default_memory_pool().release_unused()
    join = len(names) > _MAX_BLOCKS and len(names) * sum(rows) < _MAX_JOINED_VALUES
    return pd.DataFrame(data, copy=join)


def finish_frame(
    cells: pd.DataFrame,
    reading: Reading,
    skipped: list[tuple[str, str]],
    files: dict[str, str],
    *,
    population_from_files: bool,
) -> pd.DataFrame:
    """Drop the roles that are blank throughout, and record in `attrs` how the cells were read."""
    for role in ("plate", "population"):  # empty from Harmony, if no Cell Type was entered
        if role in cells and len(cells.columns) > 1 and not len(cells[role].cat.categories):
            del cells[role]
    for doubt in doubts_about(map(str, cells.columns.drop("time", errors="ignore")), "the header"):
        reading.note(doubt)
    cells.attrs = {
        "notes": tuple(
            note.replace("{}", listed(dict.fromkeys(subjects), 4), 1) if subjects else note
            for note, subjects in reading.notes.items()
        ),
        "skipped": tuple(skipped),
        "files": files,
        "population_from_files": population_from_files,
    } | ({NO_MARKERS: reading.no_markers} if reading.no_markers else {})
    if reading.layer:
        cells.attrs["layer"] = (reading.layer, tuple(dict.fromkeys(reading.layer_columns)))
    return cells


def _stacked(
    name: str, pieces: dict[str, ArrowColumn], rows: list[int], reading: Reading
) -> ArrowColumn:
    kinds = {
        label: piece.type
        for label, piece in pieces.items()
        if piece is not None and piece.null_count < len(piece)
    }
    texts = [label for label in kinds if is_text(pieces[label])]
    if texts and len(texts) < len(kinds) and is_measurement(name) and not reading.keeps_text(name):
        numbers = next(label for label in kinds if label not in texts)
        raise InputError(f"Column {name!r} holds numbers in {numbers}, but text in {texts[0]}.")
    types = {k.value_type if pa.types.is_dictionary(k) else k for k in kinds.values()}
    kind = types.pop() if len(types) == 1 else pa.float64()
    unlike_dates = len(types) > 1 and any(map(pa.types.is_temporal, types))  # in several units
    is_plain_text = {*kinds.values()} == {pa.large_string()}
    if reading.keeps_text(name) or unlike_dates or (texts and not is_plain_text):
        kind = NAMES
    elif pa.types.is_decimal(kind) or kind == pa.float16():
        kind = pa.float64()
    chunks = []
    for (label, piece), count in zip(pieces.items(), rows, strict=True):
        if label not in kinds:
            chunks.append(pa.nulls(count, kind))
        else:
            recoded = kind == NAMES != piece.type
            chunks += (coded(*distinct(piece)) if recoded else piece.cast(kind, safe=False)).chunks
    return pa.chunked_array(chunks, kind)


def _names(name: str, column: ArrowColumn, reading: Reading) -> Any:
    """Return text as a categorical in natural order, in which only a blank is missing."""
    if column.type != NAMES:
        return pd.arrays.ArrowStringArray(column)
    codes, texts = distinct(column)
    if len(texts) > _MAX_CATEGORIES and not reading.keeps_text(name):
        plain = coded(codes, pc.utf8_trim_whitespace(texts))
        return pd.arrays.ArrowStringArray(plain.cast(pa.large_string()))
    used = np.zeros(len(texts) + 1, bool)
    used[codes] = True
    tidied = [as_typed(t or "") if u else "" for t, u in zip(texts.to_pylist(), used, strict=False)]
    categories = sorted(set(tidied) - {""}, key=natural_key)
    if name not in ("well", "file") and (reading.keeps_text(name) or is_measurement(name)):
        for doubt in doubts_about(categories, f"the column {name!r}"):
            reading.note(doubt)
    place = {text: code for code, text in enumerate(categories)}
    recode = np.array([*(place.get(text, -1) for text in tidied), -1])
    recode = recode.astype(np.min_scalar_type(-len(categories) - 2))
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype=str))
    return pd.Categorical.from_codes(recode[codes], dtype=dtype, validate=False)


def _values(column: ArrowColumn, in_use: set[int]) -> Any:
    """Return an array that can be written to. `in_use` has the buffers already given out."""
    kind = column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return column.to_pandas().array
    if column.num_chunks == 1 and not column.null_count and len(column):
        chunk = column.chunk(0)
        buffer = chunk.buffers()[1]
        if buffer.is_mutable and buffer.address not in in_use:
            in_use.add(buffer.address)
            start = chunk.offset * kind.byte_width
            return np.frombuffer(buffer, kind.to_pandas_dtype(), len(chunk), start)
    return np.require(column.to_numpy(), requirements="W")
