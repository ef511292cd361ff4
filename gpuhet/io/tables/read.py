"""Read tables of cells, from one file or many, in any of the formats that people have."""

import difflib
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from gpuhet.core.columns import is_measurement, may_be_design
from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import bare, find_column, fold, listed, match_column
from gpuhet.io.tables.frames import to_frame, with_account
from gpuhet.io.tables.memory import tidy_table
from gpuhet.io.tables.parts import TYPED_BY_PEOPLE, Part, Source, find_parts, format_of, stem
from gpuhet.io.tables.repeats import refuse_repeats
from gpuhet.io.tables.roles import ROLES, settle_time, with_roles
from gpuhet.io.tables.table import (
    Columns,
    Reading,
    Table,
    constant,
    distinct,
    length,
    renamed,
    with_constants,
)

__all__ = ["read_table", "table_files", "tidy_table"]

PREVIEW_ROWS = 200  # of each file: enough to tell a table of cells from a plate map


def read_table(
    source: Source,
    columns: Iterable[str] | None = None,
    *,
    text: Iterable[str] = (),
    measured: Iterable[str] | None = None,
    only_measured: bool = False,
    compensate: bool = True,
) -> pd.DataFrame:
    """Read the cells in a file, a folder, a glob or a list of those.

    Whatever a table calls them, its plates, wells (as ``A01``), sites and populations are given as
    ``plate``, ``well``, ``site`` and ``population``. Names are categoricals of text, as are the
    columns in `text`. Only `columns` are read, if given; their case and spacing need not be exact.
    Stray text is an error in the `measured` columns: by default, in any measurement.
    ``attrs["notes"]`` says what was assumed or left out.
    """
    strict = None if measured is None else frozenset(map(bare, measured))
    reading = Reading(frozenset(map(bare, _listed(text))), measured=strict, compensate=compensate)
    return _read(source, columns, reading, only_measured)


def table_files(source: Source) -> list[Path]:
    """Return the files that `read_table` takes cells or their metadata from."""
    parts = find_parts(source, Reading(rows=PREVIEW_ROWS))
    return list(dict.fromkeys(file for part in parts for file in part.files))


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(map(str, names)))


def _read(
    source: Source, columns: Iterable[str] | None, reading: Reading, only_measured: bool
) -> pd.DataFrame:
    parts = find_parts(source, reading)
    labels = _labels(parts)
    tables = _spelled_alike(_described(parts, labels, reading))
    available = list(dict.fromkeys(name for table in tables for name in table.columns))
    # Wells that recur from file to file are on other plates, which only their values show.
    unnamed_plates = len(parts) > 1 and "well" in available and "plate" not in available
    if unnamed_plates:
        available.insert(0, "plate")
    where = parts[0].name if len(parts) == 1 else f"{parts[0].name} or the other tables"
    asked = {name: name for name in available}
    if columns is not None:
        asked = {name: match_column(name, available, where=where) for name in _listed(columns)}
        if len(set(asked.values())) < len(asked) or not asked:
            raise InputError(f"columns must name each column once, not [{listed(asked)}].")
    elif only_measured and reading.measured is not None:
        unneeded = _unneeded(tables, reading)
        asked = {name: name for name in available if name not in unneeded}
    needed = set(asked.values())
    if unnamed_plates := unnamed_plates and "plate" in needed:
        needed |= {"well", "site"}

    read: dict[str, Columns] = {}
    for part, table in zip(parts, tables, strict=True):
        with naming(part.name):
            wanted = [name for name in dict.fromkeys(table.columns) if name in needed]
            read[part.name] = table.read(wanted or table.columns[-1:])
    rows = [length(table) for table in read.values()]
    if not sum(rows):
        raise InputError(f"{parts[0].name} has a header, but no rows.")
    if unnamed_plates and _wells_recur(list(read.values())):
        for table_read, label, count in zip(read.values(), labels, rows, strict=True):
            table_read["plate"] = constant(label, count)
        reading.note("The same wells are in several files, so each file was taken for a plate.")

    found = {name for table in read.values() for name in table}
    for name in asked if columns is not None else ():
        match_column(name, found, where=where)
    asked = {name: column for name, column in asked.items() if column in found}
    if partial := [c for c in asked.values() if any(c not in t for t in read.values())]:
        measured = [name for name in partial if is_measurement(name)]
        if measured or "population" in partial:
            reading.note(f"Only some of the tables have {listed(measured or ['population'])}.")
    cells = to_frame(list(asked.values()), read, rows, reading)
    if list(asked) != list(asked.values()):
        cells.columns = list(asked)
    if columns is None:
        if len(parts) > 1 and format_of(parts[0].files[0]) in TYPED_BY_PEOPLE:
            refuse_repeats(cells, dict(zip(read, rows, strict=True)))
        settle_time(cells, reading, cytometer=format_of(parts[0].files[0]) == "fcs")
    files = {label: str(part.files[0]) for label, part in zip(labels, parts, strict=True)}
    by_file = any("was taken for one population" in note for note in reading.notes)
    return with_account(cells, reading, files, population_from_files=by_file)


def _unneeded(tables: list[Table], reading: Reading) -> set[str]:
    """Return the measurements that were not named. A misspelt name keeps its nearest column."""
    numeric = {name: bare(name) for table in tables for name in table.numeric}
    present = {bare(name) for table in tables for name in table.columns}
    named = set(reading.measured or ())
    for name in named - present:
        named.update(difflib.get_close_matches(name, present, n=1))
    return {
        name
        for name in numeric
        if numeric[name] not in named
        and is_measurement(name)
        and not (reading.keeps_text(name) or may_be_design(name))
    }


def _labels(parts: list[Part]) -> list[str]:
    """Name each part by as little of its path as tells it from the others."""
    paths = [part.files[0].absolute() for part in parts]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    folders = [path.parent.relative_to(root).as_posix() for path in paths]
    stems = [
        "/".join(filter(None, (stem(path) if len(set(paths)) > 1 else "", part.sheet)))
        or stem(path)
        for path, part in zip(paths, parts, strict=True)
    ]
    for labels in (stems, folders):
        if len(set(labels)) == len(parts):
            return labels
    return [f"{folder}/{name}" for folder, name in zip(folders, stems, strict=True)]


def _described(parts: list[Part], labels: list[str], reading: Reading) -> list[Table]:
    """Add the roles, and what the files' paths say."""
    tables = []
    for part in parts:
        # A partitioned Parquet data set keeps some columns in its folders' names.
        folders = part.files[0].parent.parts if format_of(part.files[0]) == "parquet" else ()
        pairs = [unquote(folder).split("=", 1) for folder in folders if "=" in folder]
        constants = {key: value for key, value in pairs if key not in part.table.columns}
        tables.append(with_roles(with_constants(part.table, constants), reading))
    named = [p.name for p, t in zip(parts, tables, strict=True) if "population" in t.columns]
    for number, (part, label) in enumerate(zip(parts, labels, strict=True)):
        columns = tables[number].columns
        constants = {}
        by_file = len(parts) > 1 and not named and "well" not in columns
        if "population" not in columns and (by_file or format_of(part.files[0]) == "fcs"):
            constants["population"] = label
            reading.note(f"Each {'sheet' if part.sheet else 'file'} was taken for one population.")
        elif named and not {"population", "well"}.intersection(columns):
            raise InputError(
                f"{named[0]} has a column of populations, but {part.name} has none. Add it, or "
                "name only the tables of cells."
            )
        if len(parts) > 1 and find_column("file", columns) is None:
            constants["file"] = label
        table = with_constants(tables[number], constants)
        in_order = sorted(table.columns, key=lambda name: (*ROLES, name).index(name))
        tables[number] = table._replace(columns=in_order)
    return tables


def _spelled_alike(tables: list[Table]) -> list[Table]:
    """Give a column one spelling in all tables, where they differ only in case or spacing."""
    if len({tuple(table.columns) for table in tables}) == 1:
        return tables
    spelling: dict[str, str] = {}
    alike = []
    for table in tables:
        uses = Counter(map(fold, table.columns))
        names = {
            spelling.setdefault(fold(name), name) if uses[fold(name)] == 1 else name: name
            for name in table.columns
        }
        alike.append(renamed(table, names))
    return alike


def _wells_recur(tables: list[Columns]) -> bool:
    """Whether some well, and its site where there are sites, is in more than one table."""
    seen: set[tuple[str, ...]] = set()
    for table in tables:
        keys = [distinct(table[role]) for role in ("well", "site") if role in table]
        if "well" not in table:
            continue
        pairs = pd.DataFrame(dict(enumerate(codes for codes, _ in keys))).drop_duplicates()
        texts = [[*values.to_pylist(), ""] for _, values in keys]
        fields = {tuple(t[c] for t, c in zip(texts, row, strict=True)) for row in pairs.to_numpy()}
        if not seen.isdisjoint(fields):
            return True
        seen |= fields
    return False
