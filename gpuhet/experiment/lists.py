"""Designs that are lists: a row for each well, for each file, or for each plate."""

import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import product, zip_longest

from gpuhet.core.errors import InputError
from gpuhet.core.names import (
    column_key,
    find_roles,
    fold,
    header_name,
    holds_names,
    listed,
)
from gpuhet.core.wells import are_wells, normalise_well, well_name
from gpuhet.experiment.grids import Entry, Rows, Sheets, find_grids, grid_entries
from gpuhet.io.sources import FILE_SUFFIXES
from gpuhet.io.tables.rows import records

_FILE = re.compile(r"(?:fcs|csv|data|image)?file(?:name|path)?s?|fcs(?:name)?|path|fil")
# These stand for the file only where nothing else says what a row is about.
_SAMPLE = re.compile(r"(?:sample|image|tube)(?:name|id)?")
_TOP_ROWS = 10  # below these, no header is sought by the values
MAP_COLUMN = re.compile(r"(?:plate)?(?:map|layout)(?:name|id|file|filename)?")


def sheet_entries(sheets: Sheets) -> list[Entry]:
    """Return an entry for each well or file that the sheets list, or else draw as a plate."""
    lists = _lists(sheets, _well_columns)
    grids = [] if lists else [g for name, rows in sheets.items() for g in find_grids(name, rows)]
    if not lists and not grids:
        sheets = {name: _named_by_values(rows) for name, rows in sheets.items()}
        kinds = (partial(_column, _FILE), _well_columns, partial(_column, _SAMPLE))
        lists = next(filter(None, (_lists(sheets, is_header) for is_header in kinds)), {})
    entries = _sheets_as_plates(lists) if lists else grid_entries(grids)
    if not entries:
        first = next((row for rows in sheets.values() for row in rows if any(row)), [])
        raise InputError(
            "no wells or files were found in it. A plate map has a column called well (or row and "
            "column), or is a grid with 1, 2, 3 along the top and A, B, C down the side. A sample "
            "sheet has a column called file. "
            + (f"It starts with {listed(filter(None, first), 6)}." if first else "It is empty.")
        )
    return entries


def barcode_entries(rows: Rows) -> list[tuple[str, Entry]]:
    """Return the name of each plate's map, and its other columns; none for other sheets."""

    def plate_column(header: list[str]) -> str | None:
        return find_roles([*header, "well"]).get("plate")  # here, a lone "barcode" is a plate's

    start = _header_row(rows, lambda row: plate_column(row) and _column(MAP_COLUMN, row))
    if start is None or any(map(_well_columns, rows)):
        return []
    plates = []
    for line, entry in records(rows, start):
        plate = entry.pop(plate_column([*entry]) or "")
        name = entry.pop(_column(MAP_COLUMN, [*entry]))
        if not (plate and name):
            raise InputError(f"line {line} needs both a plate and the name of its plate map.")
        plates.append((name, {"plate": plate} | entry))
    return plates


def _column(kind: re.Pattern[str], header: list[str]) -> str:
    return next((name for name in header if kind.fullmatch(column_key(name))), "")


def _named_by_values(rows: Rows) -> Rows:
    """Call a column "well" or "file" if that is what it holds, whatever its header."""
    body = [number for number, row in enumerate(rows) if sum(map(bool, row)) > 1]
    for (role, holds), top in product(
        (("file", _are_files), ("well", are_wells)), body[:_TOP_ROWS]
    ):
        below = zip_longest(*(rows[number] for number in body if number > top), fillvalue="")
        for place, (name, cells) in enumerate(zip(rows[top], below, strict=False)):
            is_header = cells[0] and not (holds("well", [name]) or holds_names(name))
            if is_header and holds(name, {*cells} - {""}) and not _column(_FILE, rows[top]):
                header = [*rows[top][:place], role, *rows[top][place + 1 :]]
                return [*rows[:top], header, *rows[top + 1 :]]
    return rows


def _are_files(_: str, texts: Collection[str]) -> bool:
    return all(text.lower().endswith(FILE_SUFFIXES) for text in texts)


def _well_columns(header: list[str]) -> list[str]:
    """Return the column that names the wells, or those of their rows and columns."""
    roles = find_roles(header)
    return [roles[role] for role in ("well", "row", "column") if role in roles]


def _header_row(rows: Rows, is_header: Callable[[list[str]], object]) -> int | None:
    """Return the row that heads a list. A title such as "File: map.csv" is narrower than it."""
    headers = [number for number, row in enumerate(rows) if is_header(row)]
    start = max(headers, key=lambda number: sum(map(bool, rows[number])), default=None)
    if start is not None and sum(map(bool, rows[headers[0]])) > 2:
        start = headers[0]
    return None if start is None or any(find_grids("", rows[start : start + 2])) else start


def _lists(sheets: Sheets, is_header: Callable[[list[str]], object]) -> dict[str, list[Entry]]:
    starts = {name: _header_row(rows, is_header) for name, rows in sheets.items()}
    lists = {name: _entries(sheets[name], row) for name, row in starts.items() if row is not None}
    return {name: entries for name, entries in lists.items() if entries}


def _entries(rows: Rows, start: int) -> list[Entry]:
    header = [header_name(cell) for cell in rows[start]]
    well_columns, file_column = _well_columns(header), _column(_FILE, header)
    plate_column = find_roles(header).get("plate")
    entries = []
    for line, entry in records(rows, start):
        typed = ", ".join(filter(None, entry.values()))
        place = {"plate": entry.pop(plate_column)} if plate_column else {}
        if file_column:
            place["file"] = entry.pop(file_column)
        elif not well_columns:
            place["file"] = entry[_column(_SAMPLE, header)]
        if given := [entry.pop(name) for name in well_columns]:
            place["well"] = _well(given) or ""
            if not place["well"] and (any(given) or not place.get("file")):
                raise InputError(
                    f"line {line}: {' '.join(given).strip() or typed!r} is not a well. "
                    "Write wells as A01, or give row and column, from A01 up to AF48."
                )
        elif not place["file"]:
            raise InputError(f"line {line} ({typed}) names no file.")
        entries.append(place | entry)
    return entries


def _well(given: list[str]) -> str | None:
    """Return the well from its name, its row and column, or all three."""
    named = normalise_well(given[0]) if len(given) != 2 else None
    placed = well_name(*given[-2:]) if len(given) > 1 else None
    if named and placed and named != placed:
        raise InputError(f"well {given[0]} is said to be in row {given[1]}, column {given[2]}.")
    return named or placed


def _sheets_as_plates(lists: dict[str, list[Entry]]) -> list[Entry]:
    """Join sheets. If they have the same columns and wells, and name no plate, each is a plate."""
    entries = [entry for sheet in lists.values() for entry in sheet]
    alike = len({frozenset(map(fold, sheet[0])) for sheet in lists.values()}) == 1
    wells = [entry["well"] for entry in entries if entry.get("well")]
    if len(lists) > 1 and alike and len(set(wells)) < len(wells) and "plate" not in entries[0]:
        return [{"plate": name} | entry for name, sheet in lists.items() for entry in sheet]
    return entries
