"""Read an experiment's design: a plate map, a table of barcodes, or a sample sheet."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.table import code_names
from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import as_name, as_typed, column_key, doubts_about, fold, listed
from gpuhet.core.numbers import MISSING, decimal_mark
from gpuhet.experiment.grids import Entry, Sheets
from gpuhet.experiment.lists import MAP_COLUMN, barcode_entries, sheet_entries
from gpuhet.io import sources
from gpuhet.io.images.fields import channel_id
from gpuhet.io.tables import text
from gpuhet.io.tables.numbers import Style, design_numbers

CHANNEL = "channel_"
_CHANNEL = re.compile(r"ch(?:annel)?[-_ ]*(\d+)|channel[-_ ]+(.+)", re.IGNORECASE)
_DOSE = re.compile(r"dose|conc", re.IGNORECASE)
_YES = frozenset({"yes", "y", "true", "t", "1", "x", "control", "ctrl", "✓", "ja", "oui", "wahr"})
_NO = frozenset({"", "no", "n", "false", "f", "0", "-", "na", "n/a", "nein", "non", "falsch"})
_MAX_BYTES = 1 << 26  # hundreds of 1,536-well plates


def read_platemap(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a plate map or a sample sheet, from a text file or a workbook.

    A plate map gives a row for each well, with ``plate`` if it is given and ``well`` (as ``A01``).
    A table of barcodes is followed to its plate maps. A sample sheet gives a row for each file,
    with ``file`` as it was typed. The other columns keep their names, of which ``channel_<id>``
    hold markers and ``control`` is true or false. Names are text, and only a blank is missing.
    """
    file = sources.existing(path)
    notes: list[str] = []
    delimiters: set[str] = set()
    read_sheets = partial(_sheets, delimiters=delimiters, notes=notes)
    with naming(path):
        sheets = read_sheets(file)
        entries = _follow_barcodes(file, sheets, read_sheets) or sheet_entries(sheets)
        platemap = make_platemap(entries, semicolons=";" in delimiters)
    for name, values in platemap.items():
        if values.dtype == object and name != "well":
            notes += doubts_about(values.dropna(), f"the column {name!r} of {file.name}")
    platemap.attrs["notes"] = tuple(dict.fromkeys(notes))
    return platemap


def _follow_barcodes(path: Path, sheets: Sheets, read: Callable[[Path], Sheets]) -> list[Entry]:
    """Return the wells of every plate in a table of barcodes; none if there is no such table.

    A plate's map is the sheet of that name, or else the file in or below the table's folder.
    """
    plates = [plate for rows in sheets.values() for plate in barcode_entries(rows)]
    if not plates:
        return []
    files = defaultdict(list)
    for prefix, names in sources.walk(path.parent):
        for file in (path.parent / prefix / name for name in names or ()):
            if file.suffix.lower() in (*sources.TEXT_SUFFIXES, *sources.EXCEL_SUFFIXES):
                for name in (file.stem, file.name, prefix + file.name):
                    files[fold(name)].append(file)
    maps = {}
    for name in dict.fromkeys(name for name, _ in plates):
        candidates = list(dict.fromkeys(files[fold(name.replace("\\", "/"))]))
        if name not in sheets and len(candidates) != 1:
            relative = (file.relative_to(path.parent).as_posix() for file in candidates)
            cause = f"could be any of {listed(relative)}" if candidates else "was not found"
            raise InputError(
                f"the plate map {name!r} {cause}. Keep one file of that name in this table's "
                "folder, or in a folder below it."
            )
        with naming(f"the plate map {name!r}"):
            drawn = {"": sheets[name]} if name in sheets else read(candidates[0])
            maps[name] = sheet_entries(drawn)
        if len({entry.get("plate") for entry in maps[name]}) > 1 or "well" not in maps[name][0]:
            raise InputError(f"the plate map {name!r} must describe the wells of one plate.")
    # A well's own value goes before its plate's, but the barcode is the plate's name.
    return [
        {"plate": "", "well": ""}
        | plate
        | {c: value for c, value in well.items() if not MAP_COLUMN.fullmatch(column_key(c))}
        | {"plate": plate["plate"]}
        for name, plate in plates
        for well in maps[name]
    ]


def _sheets(path: Path, delimiters: set[str], notes: list[str]) -> Sheets:
    """Return the cells of each sheet as tidy text. A text file adds to `delimiters`."""
    if path.is_dir() or path.stat().st_size > _MAX_BYTES:
        raise InputError(f"a plate map is a CSV or Excel file of at most {_MAX_BYTES >> 20} MB.")
    if path.suffix.lower() not in sources.EXCEL_SUFFIXES:
        rows, delimiter = text.read_rows(path, _MAX_BYTES, notes)
        delimiters.add(delimiter)
        return {"": rows}
    from gpuhet.io.tables.formats import excel

    workbook = excel.read_sheets(path, merged_across=True)
    names = workbook if len(workbook) > 1 else [""]
    typed = ([[as_typed(as_name(c)) for c in row] for row in rows] for rows in workbook.values())
    return dict(zip(names, typed, strict=True))


def _column_name(name: str) -> str:
    if match := _CHANNEL.fullmatch(name):
        return CHANNEL + channel_id(match[1] or match[2])
    if column_key(name) in ("control", "controls", "iscontrol"):
        return "control"
    return "population" if column_key(name) == "population" else name


def make_platemap(entries: list[Entry], *, semicolons: bool = False) -> pd.DataFrame:
    """Give entries of text the columns and types that `read_platemap` describes."""
    names = {name: _column_name(name) for name in {n: None for entry in entries for n in entry}}
    rows: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        key = tuple(entry.get(name, "") for name in ("plate", "well", "file"))
        merged = rows.setdefault(key, {})
        for name, value in entry.items():
            if merged.setdefault(names[name], value) != value:
                raise InputError(
                    f"{'file' if key[2] else 'well'} {' '.join(filter(None, key))} is given twice, "
                    f"with {merged[names[name]]!r} and {value!r} as its {names[name]}. Remove one, "
                    "or add a column called plate."
                )
    columns = {name: [row.get(name, "") for row in rows.values()] for name in names.values()}
    for name in ("plate", "well", "file"):
        if not any(columns.get(name, ())):
            columns.pop(name, None)
    unplaced = [well for plate, well, file in rows if not plate and not file]
    if unplaced and "plate" in columns:
        raise InputError(f"no plate is given for the wells {listed(unplaced)}.")
    style = Style(decimal_mark(v for values in columns.values() for v in set(values)), semicolons)
    return pd.DataFrame({name: _typed(name, values, style) for name, values in columns.items()})


def _typed(name: str, values: list[str], style: Style) -> Any:
    """Return a column as numbers only if no name is lost by it."""
    if name == "control":
        return control_flags(pd.Series(values))
    if _DOSE.search(name):
        values = ["" if value in MISSING else value for value in values]
    numbers = None if name.startswith(CHANNEL) else design_numbers(name, values, style)
    if numbers is not None:
        return np.array(numbers.to_numpy())
    return pd.Series([value or None for value in values], dtype=object)


def control_flags(values: pd.Series) -> NDArray[np.bool_]:
    """Return whether each value of a control column says yes. A blank says no."""
    coded = code_names(values)
    if unknown := [name for name in coded.names if fold(name) not in _YES | _NO]:
        raise InputError(
            f"The control column holds {listed(unknown)}. Write yes for the wells that plates are "
            "normalised to, and leave the others empty; or rename the column."
        )
    return np.array([*(fold(name) in _YES for name in coded.names), False])[coded.codes]
