"""Excel and OpenDocument workbooks."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gpuhet.core.errors import EmptyFileError, InputError
from gpuhet.core.names import as_name
from gpuhet.io.tables.numbers import Style
from gpuhet.io.tables.rows import find_header, numeric_in, tidy_columns
from gpuhet.io.tables.table import Columns, Reading, Table, from_values, places
from gpuhet.io.tables.text import HEAD_LINES

_MAX_CELLS = 100_000_000  # a sheet is held as Python objects, at about 32 bytes each

Sheet = list[list[Any]]


def read_sheets(path: Path, *, merged_across: bool) -> dict[str, Sheet]:
    """Return the rows of each visible sheet that has any.

    A merged cell's value is copied down its rows, and with `merged_across` along its columns too.
    """
    sheets = {}
    with CalamineWorkbook.from_path(path) as workbook:
        for entry in workbook.sheets_metadata:
            if entry.typ != SheetTypeEnum.WorkSheet or entry.visible != SheetVisibleEnum.Visible:
                continue
            merges = path.suffix.lower() != ".ods"  # calamine reads none from OpenDocument
            sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=merges)
            if sheet.end is None:
                continue
            if (sheet.end[0] + 1) * (sheet.end[1] + 1) > _MAX_CELLS:
                raise InputError(
                    f"sheet {entry.name!r} has over {_MAX_CELLS:,} cells. Use Parquet."
                )
            rows = sheets[entry.name] = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
                span = slice(left, (right if merged_across else left) + 1)
                for row in rows[top : bottom + 1]:
                    row[span] = rows[top][left : left + 1] * len(row[span])
    if not sheets:
        raise EmptyFileError("it is empty.")
    return sheets


def open_tables(path: Path, reading: Reading) -> dict[str, Table]:
    """Open a workbook's sheets, by name. The name is "" where there is only one."""
    sheets = read_sheets(path, merged_across=False)
    if len(sheets) == 1:
        return {"": _open_sheet(sheets.popitem()[1], reading)}
    tables = {}
    for name, rows in sheets.items():
        try:
            tables[name] = _open_sheet(rows, reading)
        except InputError as error:
            reading.skipped[path, name] = str(error).removesuffix(".")
    return tables


def _open_sheet(rows: Sheet, reading: Reading) -> Table:
    head = [list(map(as_name, row)) for row in rows[:HEAD_LINES]]
    header = find_header(head)
    body = rows[header.row + 1 :]

    def read(wanted: list[str]) -> Columns:
        at = places(header.names, [*wanted, header.anchor])
        columns = {
            name: from_values([row[place] for row in body], text=reading.keeps_text(name))
            for name, place in at.items()
        }
        columns = tidy_columns(columns, header, Style(), reading)
        return {name: _whole_if_possible(column) for name, column in columns.items()}

    return Table([*filter(None, header.names)], read, numeric_in(header, head[header.row + 1 :]))


def _whole_if_possible(column: Any) -> Any:
    """A workbook stores every number as a float."""
    with suppress(pa.ArrowInvalid):
        if column.type == pa.float64() and not column.null_count:
            return column.cast(pa.int64())
    return column
