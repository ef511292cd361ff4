"""CSV and TSV, which is also what Harmony, Columbus and CellProfiler write."""

import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuhet.core.columns import is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_roles, tidy
from gpuhet.io.tables import cellprofiler
from gpuhet.io.tables.numbers import MISSING, Style, decimal_mark, is_number
from gpuhet.io.tables.rows import Header, Row, filled, find_header, numeric_in, tidy_columns
from gpuhet.io.tables.table import (
    NAMES,
    Columns,
    Reading,
    Table,
    distinct,
    is_text,
    places,
    renamed,
    with_constants,
)
from gpuhet.io.tables.text import (
    HEAD_LINES,
    decode,
    encoding_notes,
    find_delimiter,
    misfit,
    open_bytes,
    read_head,
    split_rows,
)

_SAMPLED_CELLS = 600  # looked at to choose the columns' types, in at least ...
_SAMPLED_ROWS = 4  # ... this many rows
_BLOCK_BYTES_PER_COLUMN = 1 << 13  # so that a wide table is not parsed a few rows at a time
_BATCH_ROWS = 20_000
# Excel leaves out empty last columns for 16 rows at a time. Fewer short rows are damage.
_MIN_SHORT_ROWS = 16


class _Dialect(NamedTuple):
    encoding: str
    delimiter: str
    lines: int  # down to the end of the header
    header: Header
    style: Style
    sample: list[Row]  # the first rows of data
    regular: bool  # whether pyarrow would split the lines as the csv module does


def open_table(path: Path, reading: Reading) -> Table:
    """Open a text table."""
    text, encoding = decode(read_head(path))
    dialect, titles = _find_dialect(text, encoding)
    header = dialect.header

    def read(wanted: list[str]) -> Columns:
        at = places(header.names, dict.fromkeys([*wanted, header.anchor]))
        columns = _read_regular(path, dialect, at, reading) if dialect.regular else None
        if columns is None:
            columns = _read_irregular(path, dialect, at, reading)
        for name, column in columns.items():
            _check_quotes(name, column, dialect)
        return tidy_columns(columns, header, dialect.style, reading)

    for note in encoding_notes(path, encoding):
        reading.note(note)
    table = Table([name for name in header.names if name], read, numeric_in(header, dialect.sample))
    if header.objects:
        return cellprofiler.side_by_side(table, header.objects, reading)
    return _harmony(table, titles) if ["[Data]"] in titles else table


def _find_dialect(text: str, encoding: str) -> tuple[_Dialect, list[list[str]]]:
    """Find how a table is written, and the lines above its header."""
    delimiter = find_delimiter(text)
    reader = split_rows(text, delimiter)
    numbered = [(row, reader.line_num) for row in islice(reader, HEAD_LINES)]
    rows = [row for row, _ in numbered]
    header = find_header(rows)
    width = len(header.names)
    body = [row for row in rows[header.row + 1 :] if any(row)]
    if len(body) > 1 and all(len(row) == width + 1 and row[-1] for row in body):
        labels = [row[0] for row in body]
        if all(map(str.isdecimal, labels)) and len(set(labels)) == len(labels):
            # R writes row numbers without a header for them.
            header, width = header._replace(names=["Unnamed: 0", *header.names]), width + 1
    sample = [row for row in body if len(row) >= width]
    del sample[max(_SAMPLED_ROWS, _SAMPLED_CELLS // width) :]
    mark = decimal_mark(islice((cell.strip() for row in sample for cell in row), _SAMPLED_CELLS))
    regular = delimiter != " " and f'{delimiter} "' not in text
    style = Style(mark, delimiter == ";")
    dialect = _Dialect(encoding, delimiter, numbered[header.row][1], header, style, sample, regular)
    return dialect, [filled(row) for row in rows[: header.row]]


def _column_type(name: str, cells: list[str], style: Style, reading: Reading) -> Any:
    """Choose how a column is first read; None lets pyarrow try numbers, and fall to text."""
    if reading.keeps_text(name):
        return NAMES
    values = {cell.strip() for cell in cells}.difference(MISSING)
    if not values:
        return None if is_measurement(name) else NAMES
    if all(map(str.isdecimal, values)):
        # A few whole numbers may be names, such as 001, which only the whole column shows.
        padded = any(value[0] == "0" and len(value) > 1 for value in values)
        return NAMES if padded or 2 * len(values) < len(cells) else None
    if any(map(is_number, values)):
        doubtful = style.semicolons or any("." in value for value in values)
        return NAMES if doubtful and not style.mark else None
    # Text that differs in every row, such as an identifier, gains nothing from being coded.
    unique = len(values) == len(cells) > 2 * _SAMPLED_ROWS and not is_measurement(name)
    return pa.large_string() if unique else NAMES


def _read_regular(
    path: Path, dialect: _Dialect, at: dict[str, int], reading: Reading
) -> Columns | None:
    """Read with pyarrow. None if some row does not fit the header."""
    types = {
        str(place): _column_type(
            name, [row[place] for row in dialect.sample], dialect.style, reading
        )
        for name, place in at.items()
    }
    width = len(dialect.header.names)
    if dialect.sample and not any(dialect.sample[0][width:]):
        width = len(dialect.sample[0])  # the rows end in a delimiter
        types |= {str(place): pa.null() for place in range(len(dialect.header.names), width)}
    options = (
        csv.ReadOptions(
            skip_rows=dialect.lines,
            column_names=[str(place) for place in range(width)],
            encoding=dialect.encoding,
            block_size=max(1 << 20, _BLOCK_BYTES_PER_COLUMN * width),
        ),
        csv.ParseOptions(delimiter=dialect.delimiter),
        csv.ConvertOptions(
            column_types={place: kind for place, kind in types.items() if kind is not None},
            include_columns=list(types),
            null_values=list(MISSING),
            decimal_point=dialect.style.mark or ".",
        ),
    )
    try:
        with open_bytes(path) as stream:
            table = csv.read_csv(stream, *options)
    except pa.ArrowInvalid:
        return None
    columns = dict(zip(at, table.columns, strict=False))
    return None if any(pa.types.is_binary(c.type) for c in columns.values()) else columns


def _read_irregular(path: Path, dialect: _Dialect, at: dict[str, int], reading: Reading) -> Columns:
    """Read line by line, as text: slower, but it knows which line is at fault."""
    with open_bytes(path) as stream:
        text, encoding = decode(stream.read())
    for note in encoding_notes(path, encoding):
        reading.note(note)
    reader = split_rows(text, dialect.delimiter)
    width = len(dialect.header.names)
    needed = max(place for place, name in enumerate(dialect.header.names) if name) + 1
    short: list[tuple[int, Row]] = []

    def fitted(row: list[str]) -> list[str] | None:
        cells = filled(row) if len(row) != width else row
        if reader.line_num <= dialect.lines or not cells:
            return None
        if len(row) == 1 < needed and (row[0].startswith("#") or " " in cells[0]):
            reading.note(f"Line {reader.line_num:,} of {path.name} is a remark, and was left out.")
            return None
        if filled(row[width:]):
            raise misfit(reader.line_num, row, needed, dialect.delimiter)
        if len(row) < needed:
            short.append((reader.line_num, row))
        return row + [""] * (width - len(row))

    rows = filter(None, map(fitted, reader))
    chunks: dict[str, list[Any]] = {name: [] for name in at}
    while batch := list(islice(rows, _BATCH_ROWS)):
        for name, place in at.items():
            chunks[name].append(pa.array([row[place] for row in batch], pa.string()))
    if len(short) >= _MIN_SHORT_ROWS:
        reading.note(f"{len(short):,} rows of {path.name} end early; the rest was taken as empty.")
    elif short:
        raise misfit(*short[0], needed, dialect.delimiter)
    return {name: pa.chunked_array(arrays, pa.string()) for name, arrays in chunks.items()}


def _check_quotes(name: str, column: Any, dialect: _Dialect) -> None:
    """A quote that is never closed swallows the rows after it, up to the next one."""
    if not is_text(column):
        return
    texts = distinct(column)[1] if column.type == NAMES else column
    inside = min(len(dialect.header.names) - 1, 2)
    row = rf"[\r\n](?:[^\r\n]*{re.escape(dialect.delimiter)}){{{inside}}}"
    if len(swallowed := texts.filter(pc.match_substring_regex(texts, row))):
        start = swallowed[0].as_py().splitlines()[0][:60]
        raise InputError(f"in column {name!r}, the quote before {start!r} is not closed.")


def _harmony(table: Table, titles: list[list[str]]) -> Table:
    """Harmony names the plate above the table, and calls a cell line its Cell Type."""
    roles = find_roles(table.columns)
    if "Cell Type" in table.columns and "population" not in roles:
        table = renamed(table, {"population": "Cell Type"} | {name: name for name in table.columns})
    plates = [tidy(cells[1]) for cells in titles if len(cells) == 2 and cells[0] == "Plate Name"]
    return with_constants(table, {"plate": plates[0]} if plates and "plate" not in roles else {})
