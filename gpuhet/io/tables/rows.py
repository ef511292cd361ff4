"""What text files and spreadsheets share: a header somewhere near the top, and untidy rows."""

import re
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuhet.core.errors import EmptyFileError, InputError
from gpuhet.core.names import check_unique, fold, header_name
from gpuhet.core.numbers import MISSING, is_number
from gpuhet.core.wells import normalise_well
from gpuhet.io.tables.numbers import Style, numbers_or_names
from gpuhet.io.tables.table import ArrowColumn, Columns, Reading, distinct, is_text, length
from gpuhet.io.tables.text import misfit

Row = Sequence[str]

_SUMMARY = re.compile(
    r"(?:grand |sub)?totals?|sum|mean|average|median|s\.?d\.?|std ?dev|min(?:imum)?|max(?:imum)?"
)
_FOOTER_ROWS = 10  # how many of the last rows may be summaries or remarks


class Header(NamedTuple):
    """Where a table starts, and what its columns are called."""

    row: int
    names: list[str]  # "" for a column that is empty and has no name
    anchor: str  # the first column that is never blank, by which empty rows are told
    objects: tuple[str, ...] = ()  # from the upper of CellProfiler's two header rows


def filled(row: Row) -> list[str]:
    """Return the cells of a row that are not blank."""
    return [text for cell in row if (text := cell.strip())]


def find_header(rows: Sequence[Row]) -> Header:
    """Find the header among a table's first rows, below any titles."""
    cells = {number: texts for number, row in enumerate(rows) if (texts := filled(row))}
    if not cells:
        raise EmptyFileError("it is empty.")
    width = statistics.median_high([len(texts) for texts in cells.values()][len(cells) // 2 :])
    wide = [number for number, texts in cells.items() if 2 * len(texts) > width]
    start = wide[0]
    for upper, lower in pairwise(wide):
        if not _is_title(cells[upper], cells[lower], apart=lower > upper + 1):
            break
        start = lower
    body = [rows[number] for number in cells if number > start]
    _check_is_header(rows[start], body)

    names = [header_name(cell) for cell in rows[start]]
    names[0] = names[0].removeprefix("# ")  # as NumPy writes it
    labels = {row[0] for row in body if len(row) == len(names) + 1 and row[-1]}
    if 1 < len(body) == len(labels) and "".join(labels).isdecimal():
        names.insert(0, "")  # R writes row numbers without a header for them
    objects: tuple[str, ...] = ()
    if "ImageNumber" in names and start and cells.get(start - 1, [""])[0] == "Image":
        above = [header_name(cell) for cell in rows[start - 1]]
        objects = tuple(name for name in dict.fromkeys(above) if name not in ("", "Image"))
        names = [f"{a}_{b}" if a in objects else b for a, b in zip(above, names, strict=True)]
    for place, name in enumerate(names):
        if not name and any(filled(row[place : place + 1]) for row in body):
            names[place] = f"Unnamed: {place}"
    full = (
        name
        for place, name in enumerate(names)
        if name and all(filled(row[place : place + 1]) for row in body)
    )
    return Header(start, names, next(full, None) or next(filter(None, names)), objects)


def _is_title(upper: list[str], lower: list[str], *, apart: bool) -> bool:
    """Whether the row below makes a better header than this one."""
    words = sum(not is_number(text) and text not in MISSING for text in lower)
    if words < len(lower) and (words <= sum(not is_number(text) for text in upper) or not apart):
        return upper[0].startswith("#") and lower[0].startswith("#")
    return (
        len(set(lower)) > len(set(upper))
        or (apart and len(lower) >= len(upper))
        or upper[0].startswith("#")
        or upper[0].endswith(":")
        or any(map(is_number, upper))
    )


def _check_is_header(row: Row, body: list[Row]) -> None:
    texts = filled(row)
    numbers = [text for text in texts if is_number(text)]
    counted = numbers == [str(number) for number in range(len(numbers))]
    repeats = bool(body) and row[0].strip() != "" and row[0] == body[0][0]
    if not counted and (repeats or len(numbers) == len(texts) or not "".join(numbers).isdecimal()):
        raise InputError(
            f"it has no header row: it starts with {', '.join(texts[:4])}. Name each column."
        )


def numeric_in(header: Header, rows: Sequence[Row]) -> frozenset[str]:
    """Return the columns that have a number in some of `rows`."""
    return frozenset(
        name
        for place, name in enumerate(header.names)
        if any(is_number(row[place].strip()) for row in rows)
    )


def tidy_columns(columns: Columns, header: Header, style: Style, reading: Reading) -> Columns:
    """Drop the rows that are not cells, then read numbers where text holds them."""
    unwanted = _not_cells(columns, header.anchor, reading)
    if unwanted.any():
        keep = pa.array(~unwanted)
        columns = {name: column.filter(keep) for name, column in columns.items()}
    for name, column in columns.items():
        if is_text(column) and not reading.keeps_text(name) and column.type != pa.large_string():
            columns[name] = numbers_or_names(name, column, style, reading)
    return columns


def _holds(column: ArrowColumn, *texts: str) -> NDArray[np.bool_]:
    """Which rows are missing or hold one of `texts`."""
    if not is_text(column):
        return np.asarray(column.is_null().to_numpy())
    if not pa.types.is_dictionary(column.type):
        return np.asarray(pc.is_in(pc.utf8_trim_whitespace(column), pa.array(texts)).to_numpy())
    codes, values = distinct(column)
    matching = pc.is_in(pc.utf8_trim_whitespace(values), pa.array(texts)).to_numpy(False)
    return np.append(matching, True)[codes] if matching.any() else codes < 0


def _not_cells(columns: Columns, anchor: str, reading: Reading) -> NDArray[np.bool_]:
    """Mark empty rows, the header where it is repeated, and summaries or remarks at the end."""
    unwanted = _holds(columns[anchor], "", "-", anchor, f"\ufeff{anchor}")
    for name, column in columns.items():
        if not unwanted.any():
            break
        unwanted &= _holds(column, "", "-", name, f"\ufeff{name}")
    if not is_text(columns[anchor]):
        return unwanted
    rows = length(columns)
    for row in range(rows - 1, max(rows - 1 - _FOOTER_ROWS, 0), -1):
        if unwanted[row]:
            continue
        label = (columns[anchor][row].as_py() or "").strip()
        others = (column[row].as_py() for name, column in columns.items() if name != anchor)
        remark = " " in label and len(columns) > 1 and all(v in (None, "") for v in others)
        summary = _SUMMARY.fullmatch(fold(label).removesuffix(":"))
        if not (remark or summary) or (_holds(columns[anchor], label) & ~unwanted).sum() > 1:
            break
        unwanted[row] = True
        reading.note(f"The row {label!r} at the end of the table is not a cell, and was left out.")
    return unwanted


def records(rows: Sequence[Row], start: int) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield a design's rows below its header, with their line numbers, and no remarks or totals."""
    header = [header_name(cell) for cell in rows[start]]
    names = list(filter(None, header))
    check_unique(names)
    for line, row in enumerate(rows[start + 1 :], start + 2):
        texts = filled(row)
        if not any(map(str.isalnum, "".join(texts))) or texts == filled(rows[start]):
            continue
        if any(row[len(header) :]):
            raise misfit(line, row, len(header))
        label, *figures = texts
        totals = _SUMMARY.fullmatch(fold(label)) and figures and all(map(is_number, figures))
        if totals and not any(map(any, rows[line:])):
            return
        if len(set(texts)) == 1 < len(names) and _is_remark(label):
            continue
        cells = {name: cell for name, cell in zip(header, row, strict=False) if name}
        yield line, dict.fromkeys(names, "") | cells


def _is_remark(text: str) -> bool:
    names_a_sample = normalise_well(text) or re.search(r"\.\w{3,7}$", text)
    return text[0] == "#" or (" " in text and not names_a_sample)
