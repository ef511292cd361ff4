"""SQLite, as CellProfiler's ExportToDatabase and cytominer-database write it, or with one table."""

import re
import sqlite3
from contextlib import closing
from itertools import compress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from gpuhet.core.errors import InputError
from gpuhet.core.names import header_name, listed
from gpuhet.io.tables import cellprofiler
from gpuhet.io.tables.table import ArrowColumn, Columns, Reading, Table, from_values, places

_BATCH_VALUES = 1 << 18  # held as Python objects at a time


def _connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(read_only_uri(path.resolve()), uri=True))


def read_only_uri(path: PurePath) -> str:
    """Return SQLite's name for a file. It refuses a host, so a share's server goes in the path."""
    text = path.as_posix()
    return f"file://{'' if text.startswith('/') else '/'}{quote(text, safe='/:')}?mode=ro"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def open_table(path: Path, reading: Reading) -> Table:
    """Open a database as one table of cells."""
    with _connect(path) as database:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        stored = [name for (name,) in database.execute(query)]
        tables = {name: _open(path, database, name, reading) for name in stored}
    if len(tables) == 1:
        return next(iter(tables.values()))
    # Tables are called <prefix>Per_<objects>, or just <objects>.
    keyed = {name: table for name, table in tables.items() if "ImageNumber" in table.columns}
    short = {re.sub("^.*?Per_", "", name): table for name, table in keyed.items()}
    if len(short) < len(keyed):
        raise InputError(f"it holds several experiments, in the tables {listed(keyed)}.")
    image = next((table for name, table in short.items() if name.lower() == "image"), None)
    objects = {name: table for name, table in short.items() if cellprofiler.holds_objects(table)}
    if not objects:
        raise InputError(f"none of its tables ({listed(tables)}) holds CellProfiler's objects.")
    if list(objects) == ["Object"]:
        matches = (re.fullmatch("(.+)_Number_Object_Number", c) for c in objects["Object"].columns)
        names = [match[1] for match in matches if match]
        cells = cellprofiler.side_by_side(objects["Object"], names, reading)
    else:
        cells = cellprofiler.join_objects(objects, reading)
    return cellprofiler.with_images(cells, image) if image else cells


def _open(path: Path, database: sqlite3.Connection, table: str, reading: Reading) -> Table:
    first = database.execute(f"SELECT * FROM {_quoted(table)} LIMIT 1")
    stored = [description[0] for description in first.description]
    names = [header_name(name) for name in stored]
    numeric = compress(names, (isinstance(v, int | float) for v in first.fetchone() or ()))

    def read(wanted: list[str]) -> Columns:
        at = places(names, wanted)
        selected = ", ".join(_quoted(stored[place]) for place in at.values())
        chunks: dict[str, list[Any]] = {name: [] for name in at}
        with _connect(path) as connection:
            cursor = connection.execute(f"SELECT {selected} FROM {_quoted(table)}")
            while rows := cursor.fetchmany(max(1, _BATCH_VALUES // len(at))):
                for name, values in zip(at, zip(*rows, strict=True), strict=True):
                    chunks[name] += from_values(values, text=reading.keeps_text(name)).chunks
        return {name: _column(arrays) for name, arrays in chunks.items()}

    return Table(names, read, frozenset(numeric))


def _column(arrays: list[Any]) -> ArrowColumn:
    """SQLite types each value and not each column, so batches may differ."""
    kinds = {array.type for array in arrays}
    kind = next((k for k in (pa.string(), pa.float64(), pa.int64()) if k in kinds), pa.float64())
    return pa.chunked_array([array.cast(kind, safe=False) for array in arrays], kind)
