"""Join CellProfiler's tables of nuclei, cells, cytoplasm and images into one row per cell.

Objects are matched through their Parent columns, never by position: a nucleus whose cell was
discarded shifts every number after it.
"""

import re
from collections.abc import Sequence
from typing import Any

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.io.tables.table import Columns, Reading, Table

_IMAGE_KEYS = ("TableNumber", "ImageNumber")
_OF_IMAGE = re.compile(r"(?:Image_)?(?:Metadata|FileName)_")
_NUMBER = re.compile(r"(?:.+_)?(?:ObjectNumber|Number_Object_Number)")
# The best objects to be the rows, by name: Cells, FilteredCells but not FociInCells, then nuclei.
_CELLS = [
    re.compile(form.format(word))
    for word in ("(?:[Cc]ells?|CELLS?)", "(?:[Nn]ucle(?:i|us)|NUCLEI)")
    for form in ("{}", "(?!.*(?:In|Per|_in|_per|Micro)_?{0}$)(?:.*_|.*(?=[A-Z])){0}")
]


def holds_objects(table: Table) -> bool:
    """Whether a table is one of CellProfiler's with a row per object."""
    return "ImageNumber" in table.columns and any(map(_NUMBER.fullmatch, table.columns))


def main_objects(objects: dict[str, Table], empty: Sequence[str] = ()) -> str:
    """Return the objects that are the cells. `empty` names others, of which none were found."""
    names = [*objects, *empty]
    if named := [name for form in _CELLS for name in names if form.fullmatch(name)]:
        return named[0]
    roots = [
        name
        for name, table in objects.items()
        if not any(c.endswith(f"Parent_{other}") for c in table.columns for other in objects)
    ]
    if len(roots) != 1:
        raise InputError(
            f"which of {listed(roots or objects)} are the cells cannot be told. Name that table "
            "alone, or call its objects Cells."
        )
    return roots[0]


def join_objects(objects: dict[str, Table], reading: Reading) -> Table:
    """Join tables of objects. Each measurement is named <objects>_<measurement>."""
    tables = {name: _prefixed(name, table) for name, table in objects.items()}
    main = main_objects(objects)
    cells = _numbered(tables[main], _number(tables[main]))
    for name, table in tables.items():
        if name != main:
            cells = _with_objects(cells, main, table, name, reading)
    return cells


def _with_objects(cells: Table, main: str, other: Table, name: str, reading: Reading) -> Table:
    """Join by a Parent column of either table, or else by the objects' numbers."""
    parent, child = f"{main}_Parent_{name}", f"{name}_Parent_{main}"
    numbers = left, right = _number(cells), _number(other)
    if parent in cells.columns:
        left = parent
    elif child in other.columns:
        right = child

    def one_to_one(of_cells: Any, of_other: Any) -> bool:
        if of_other.is_unique and ((left, right) != numbers or of_cells.equals(of_other)):
            return True
        reading.note(f"{name} do not go one to one with {main}, so were left out.")
        reading.dropped.update(set(other.columns).difference(cells.columns))
        return False

    keys = {key: key for key in _IMAGE_KEYS if key in cells.columns} | {left: right}
    return cells.joined(_numbered(other, right), keys, one_to_one)


def side_by_side(table: Table, objects: Sequence[str], reading: Reading) -> Table:
    """Put right a table whose rows hold the nucleus and the cell that merely have one number."""
    longest_first = sorted(objects, key=len, reverse=True)
    owner = {
        column: next((name for name in longest_first if column.startswith(f"{name}_")), None)
        for column in table.columns
    }
    tables = {
        name: table._replace(columns=[c for c in table.columns if owner[c] in (name, None)])
        for name in objects
    }
    numbered = all(f"{name}_Number_Object_Number" in owner for name in objects)
    return join_objects(tables, reading) if numbered and len(objects) > 1 else table


def with_images(cells: Table, images: Table) -> Table:
    """Give each cell its image's metadata and file names."""
    keys = {key: key for key in _IMAGE_KEYS if key in cells.columns and key in images.columns}
    added = [name for name in images.columns if _OF_IMAGE.match(name) and name not in cells.columns]

    def once_each(_: Any, of_images: Any) -> bool:
        if not of_images.is_unique:
            raise InputError("its table of images has the same ImageNumber twice.")
        return True

    table = cells.joined(Table(added, images.read), keys, once_each)
    return table._replace(columns=[*added, *cells.columns])


def _number(table: Table) -> str:
    return next(filter(_NUMBER.fullmatch, table.columns))


def _prefixed(objects: str, table: Table) -> Table:
    def name(column: str) -> str:
        shared = column in _IMAGE_KEYS or _OF_IMAGE.match(column) or column.startswith("Image_")
        return column if shared or column.startswith(f"{objects}_") else f"{objects}_{column}"

    # An object's own number comes first, as the row's ObjectNumber may be another object's.
    columns = sorted(table.columns, key=lambda column: not column.endswith("Number_Object_Number"))
    keys_first = sorted(columns, key=lambda column: column not in _IMAGE_KEYS)
    return table.renamed({name(column): column for column in keys_first})


def _numbered(table: Table, number: str) -> Table:
    """Keep the rows that have a number: 0 is for no parent, and a blank for no object."""

    def read(wanted: list[str]) -> Columns:
        columns = table.read([*wanted, number])
        keep = columns[number].to_numpy().astype(float) > 0
        return columns if keep.all() else {name: c.filter(keep) for name, c in columns.items()}

    return table._replace(read=read)
