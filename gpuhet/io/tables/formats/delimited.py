"""CSV and TSV, which is also what Harmony, Columbus and CellProfiler write."""

import re
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuhet.core.columns import is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_roles, tidy
from gpuhet.core.numbers import MISSING, decimal_mark, is_number
from gpuhet.io.tables import cellprofiler, text
from gpuhet.io.tables.numbers import Style
from gpuhet.io.tables.rows import Header, Row, filled, find_header, numeric_in, tidy_columns
from gpuhet.io.tables.table import (
    NAMES,
    ArrowColumn,
    Columns,
    Reading,
    Table,
    coded,
    distinct,
    is_text,
    places,
    renamed,
    with_constants,
)

_SAMPLED_CELLS = 600  # looked at to choose the columns' types, in at least ...
_SAMPLED_ROWS = 4  # ... this many rows
_BLOCK_BYTES_PER_COLUMN = 1 << 13  # so that a wide table is not parsed a few rows at a time
# Excel leaves out empty last columns for 16 rows at a time. Fewer short rows are damage.
_MIN_SHORT_ROWS = 16


@dataclass(frozen=True)
class _File:
    """How a table is written, as its first lines show."""

    path: Path
    encoding: str
    delimiter: str
    lines: int  # down to the end of the header
    header: Header
    width: int  # more than the header's, if the rows end in a delimiter
    padded: bool  # with spaces, between its columns or before its quotes
    wrapped: bool  # whether values have line breaks
    reading: Reading

    def parse(self, types: dict[str, Any], mark: str, mended: dict[str, str]) -> Any:
        """Read the columns at the places in `types`, with the `mended` text for some lines."""
        misfits: list[str] = []

        def put_aside(row: Any) -> str:
            misfits.append(row.text)
            return "skip"

        edited = self.padded or bool(mended)
        layout = csv.ReadOptions(
            skip_rows=self.lines,
            column_names=[str(place) for place in range(self.width)],
            encoding="utf-8" if edited else self.encoding,
            block_size=max(1 << 20, _BLOCK_BYTES_PER_COLUMN * self.width),
        )
        splitting = csv.ParseOptions(
            delimiter=self.delimiter, newlines_in_values=self.wrapped, invalid_row_handler=put_aside
        )
        conversion = csv.ConvertOptions(
            column_types={place: kind for place, kind in types.items() if kind is not None},
            include_columns=list(types),
            null_values=list(MISSING),
            decimal_point=mark,
            check_utf8=False,
        )
        lines = (mended.get(line, line) for line in self.all_lines()) if edited else None
        with BytesIO("\n".join(lines).encode()) if lines else text.open_bytes(self.path) as stream:
            table = csv.read_csv(stream, layout, splitting, conversion)
        if (evened := self.evened(misfits)) and mended:
            raise InputError(f"a quote is not closed in the line {next(iter(evened))[:60]!r}.")
        return self.parse(types, mark, evened) if evened else table

    def all_lines(self) -> list[str]:
        with text.open_bytes(self.path) as stream:
            whole = text.decode(stream.read(), self.path, self.reading.note)[0]
        if self.padded:
            whole = re.sub(rf'("[^"]*")|(?<={re.escape(self.delimiter)}) +', r"\1", whole)
        return re.split(r" *(?:\r\n?|\n) *" if self.padded else r"\r\n?|\n", whole)

    def evened(self, misfits: list[str]) -> dict[str, str]:
        """Give lines the right number of delimiters, unless they are empty, remarks or damaged."""
        needed = max(place for place, name in enumerate(self.header.names) if name) + 1
        evened, short = {}, []
        for line in misfits:
            row: Row = next(text.split_rows(line, self.delimiter), [])
            if filled(row[len(self.header.names) :]):
                self.refuse(line, row, needed)
            if len(row) == 1 < needed and (row[0].startswith("#") or " " in row[0].strip()):
                self.reading.note(f"The line {line[:60]!r} is a remark, and was left out.")
            elif filled(row):
                short += [(line, row)] * (len(row) < needed)
                gaps = self.width - len(row)
                evened[line] = line + self.delimiter * gaps if gaps > 0 else line[:gaps]
        if len(short) >= _MIN_SHORT_ROWS:
            self.reading.note("Rows of {} end early; the rest was taken as empty.", self.path.name)
        elif short:
            self.refuse(*short[0], needed)
        return evened

    def refuse(self, line: str, row: Row, width: int) -> NoReturn:
        number = self.all_lines().index(re.split(r"[\r\n]", line)[0], self.lines) + 1
        raise text.misfit(number, row, width, self.delimiter)

    def checked(self, name: str, column: ArrowColumn) -> ArrowColumn:
        """Decode what the first lines gave no sign of, and refuse a quote that is not closed."""
        if not is_text(column):
            return column
        texts = distinct(column)[1] if column.type == NAMES else column
        if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
            codes, texts = distinct(column)
            written = b"\x1e".join(texts.cast(pa.binary()).to_pylist())
            texts = pa.array(text.decode(written, self.path, self.reading.note)[0].split("\x1e"))
            column = coded(codes, texts)
        inside = min(len(self.header.names) - 1, 2)
        row = rf"[\r\n](?:[^\r\n]*{re.escape(self.delimiter)}){{{inside}}}"
        if len(swallowed := texts.filter(pc.match_substring_regex(texts, row))):
            start = swallowed[0].as_py().splitlines()[0][:60]
            raise InputError(f"in column {name!r}, the quote before {start!r} is not closed.")
        return column


def open_table(path: Path, reading: Reading) -> Table:
    """Open a text table."""
    head, encoding = text.decode(text.read_head(path), path, reading.note)
    delimiter = text.find_delimiter(head)
    reader = text.split_rows(head, delimiter)
    numbered = [(row, reader.line_num) for row in islice(reader, text.HEAD_LINES)]
    rows = [row for row, _ in numbered]
    header = find_header(rows)
    body = [row for row in rows[header.row + 1 :] if any(row)]
    width = len(header.names)
    sample = [r for r in body if len(r) >= width][: max(_SAMPLED_ROWS, _SAMPLED_CELLS // width)]
    width = len(sample[0]) if sample and not any(sample[0][width:]) else width
    cells = islice((cell.strip() for row in sample for cell in row), _SAMPLED_CELLS)
    style = Style(decimal_mark(cells), delimiter == ";")
    padded = delimiter == " " or f'{delimiter} "' in head
    top, wrapped = numbered[header.row][1], reader.line_num > len(rows)
    file = _File(path, encoding, delimiter, top, header, width, padded, wrapped, reading)

    def read(wanted: list[str]) -> Columns:
        at = places(header.names, [*wanted, header.anchor])
        if not body and len(rows) < text.HEAD_LINES:
            return {name: pa.chunked_array([], pa.string()) for name in at}
        types = {
            str(place): _column_type(name, [row[place] for row in sample], style, reading)
            for name, place in at.items()
        }
        types |= {str(place): pa.null() for place in range(len(header.names), width)}
        parsed = zip(at, file.parse(types, style.mark or ".", {}).columns, strict=False)
        columns = {name: file.checked(name, column) for name, column in parsed}
        return tidy_columns(columns, header, style, reading)

    table = Table([*filter(None, header.names)], read, numeric_in(header, sample))
    if header.objects:
        return cellprofiler.side_by_side(table, header.objects, reading)
    titles = list(map(filled, rows[: header.row]))
    return _harmony(table, titles) if ["[Data]"] in titles else table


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


def _harmony(table: Table, titles: list[list[str]]) -> Table:
    """Harmony names the plate above the table, and calls a cell line its Cell Type."""
    roles = find_roles(table.columns)
    if "Cell Type" in table.columns and "population" not in roles:
        table = renamed(table, {"population": "Cell Type"} | {name: name for name in table.columns})
    plates = [tidy(cells[1]) for cells in titles if len(cells) == 2 and cells[0] == "Plate Name"]
    return with_constants(table, {"plate": plates[0]} if plates and "plate" not in roles else {})
