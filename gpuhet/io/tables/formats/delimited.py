"""CSV and TSV, which is also what Harmony, Columbus and CellProfiler write."""

import csv
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO, StringIO
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from gpuhet.core.columns import is_measurement
from gpuhet.core.names import find_roles, tidy
from gpuhet.core.numbers import MISSING, decimal_mark, is_number
from gpuhet.io.tables import cellprofiler, text
from gpuhet.io.tables.numbers import Style
from gpuhet.io.tables.rows import Row, filled, find_header, numeric_in, tidy_columns
from gpuhet.io.tables.table import NAMES, ArrowColumn, Columns, Reading, Table, is_text, places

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
    names: list[str]
    width: int  # more than the names, if the rows end in a delimiter
    padded: bool  # with spaces, between its columns or before its quotes
    reading: Reading

    def parse(self, types: dict[int, Any], mark: str) -> list[ArrowColumn]:
        """Read the columns at some places: as the file is, or else once it is made regular."""
        types = types | dict.fromkeys(range(len(self.names), self.width), pa.null())
        conversion = ConvertOptions(
            column_types={str(place): kind for place, kind in types.items() if kind is not None},
            include_columns=list(map(str, types)),
            null_values=list(MISSING),
            decimal_point=mark,
        )

        def read(stream: Any, splitting: Any, **layout: Any) -> list[ArrowColumn]:
            layout["column_names"] = list(map(str, range(self.width)))
            layout["block_size"] = max(1 << 20, _BLOCK_BYTES_PER_COLUMN * self.width)
            return list(read_csv(stream, ReadOptions(**layout), splitting, conversion).columns)

        if not self.padded:
            splitting = ParseOptions(
                delimiter=self.delimiter, invalid_row_handler=self._skip_remark
            )
            with suppress(pa.ArrowInvalid), text.open_bytes(self.path) as stream:
                columns = read(stream, splitting, skip_rows=self.lines, encoding=self.encoding)
                if all(map(_is_regular, columns)):
                    return columns
        with text.open_bytes(self.path) as stream:
            whole, encoding = text.decode(stream.read(), self.path, self.reading.note)
        if encoding != self.encoding:  # the first lines had no accents
            return replace(self, encoding=encoding).parse(types, mark)
        return read(BytesIO(self._regular(whole)), ParseOptions(newlines_in_values=True))

    def _skip_remark(self, line: Any) -> str:
        is_skipped = self._holds_no_values(next(text.split_rows(line.text, self.delimiter), []))
        return "skip" if is_skipped else "error"

    def _holds_no_values(self, row: Row) -> bool:
        alone = len(row) == 1 < len(self.names) and len(row[0].splitlines()) == 1
        if alone and (row[0].startswith("#") or " " in row[0].strip()):
            self.reading.note(f"The line {row[0][:60]!r} is a remark, and was left out.")
            return True
        return not any(map(str.strip, row))

    def _regular(self, whole: str) -> bytes:
        """The rows below the header as plain CSV in UTF-8, all of one width."""
        needed = max(place for place, name in enumerate(self.names) if name) + 1
        writer, short = csv.writer(regular := StringIO()), list[Exception]()
        for line, row in text.numbered_rows(whole, self.delimiter):
            if line <= self.lines or self._holds_no_values(row):
                continue
            if filled(row[len(self.names) :]):
                raise text.misfit(line, row, needed, self.delimiter)
            if len(row) < needed and len(short) < _MIN_SHORT_ROWS:
                short.append(text.misfit(line, row, needed, self.delimiter))
            writer.writerow((row + [""] * self.width)[: self.width])
        if len(short) == _MIN_SHORT_ROWS:
            self.reading.note("Rows of {} end early; the rest was taken as empty.", self.path.name)
        elif short:
            raise short[0]
        return regular.getvalue().encode() or b"\n"


def _is_regular(column: ArrowColumn) -> bool:
    """Bytes are text in another encoding, and a line break may be from a quote left open."""
    if not is_text(column):
        return bool(column.type != pa.binary())
    texts = (getattr(chunk, "dictionary", chunk) for chunk in column.chunks)
    return not any(pc.match_substring_regex(chunk, r"[\r\n]").true_count for chunk in texts)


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
    top = numbered[header.row][1]
    file = _File(path, encoding, delimiter, top, header.names, width, padded, reading)

    def read(wanted: list[str]) -> Columns:
        at = places(header.names, [*wanted, header.anchor])
        if not body and len(rows) < text.HEAD_LINES:
            return {name: pa.chunked_array([], pa.string()) for name in at}
        types = {
            place: _column_type(name, [row[place] for row in sample], style, reading)
            for name, place in at.items()
        }
        columns = dict(zip(at, file.parse(types, style.mark or "."), strict=False))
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
        table = table.renamed({"population": "Cell Type"} | {name: name for name in table.columns})
    plates = [tidy(cells[1]) for cells in titles if len(cells) == 2 and cells[0] == "Plate Name"]
    return table.with_constants({"plate": plates[0]} if plates and "plate" not in roles else {})
