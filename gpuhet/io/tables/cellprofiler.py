"""Join CellProfiler's tables of nuclei, cells, cytoplasm and images into one row per cell.

Objects are matched through their Parent columns, never by position: a nucleus whose cell was
discarded shifts every number after it.
"""

import re
from collections.abc import Sequence

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.io.tables.table import Columns, Reading, Table, key_index, length, renamed, take_rows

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
    owner = {column: name for name in (*tables, main) for column in tables[name].columns}
    keys = [key for key in _IMAGE_KEYS if key in tables[main].columns]
    number = {
        name: next(column for column in table.columns if _NUMBER.fullmatch(column))
        for name, table in tables.items()
    }

    def link(name: str) -> tuple[str, str]:
        """The column of the main table, and the column of the other, that hold the same number."""
        if (parent := f"{main}_Parent_{name}") in owner:
            return parent, number[name]
        child = f"{name}_Parent_{main}"
        return number[main], child if child in owner else number[name]

    def read(wanted: list[str]) -> Columns:
        asked = {name: [column for column in wanted if owner[column] == name] for name in tables}
        others = [name for name in tables if name != main and asked[name]]
        links = [link(name)[0] for name in others]
        cells = _numbered(tables[main], [*asked[main], *keys, *links], number[main])
        for name in others:
            main_key, other_key = link(name)
            other = _numbered(tables[name], [*asked[name], *keys], other_key)
            left, right = key_index(cells, [*keys, main_key]), key_index(other, [*keys, other_key])
            by_number = (main_key, other_key) == (number[main], number[name])
            if not right.is_unique or (by_number and not left.equals(right)):
                reading.note(f"{name} do not go one to one with {main}, so were left out.")
                reading.dropped.update(asked[name])
                continue
            cells |= take_rows({column: other[column] for column in asked[name]}, right, left)
        return cells

    numeric = frozenset(column for table in tables.values() for column in table.numeric)
    return Table(list(dict.fromkeys([*tables[main].columns, *owner])), read, numeric)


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
    keys = [key for key in _IMAGE_KEYS if key in cells.columns and key in images.columns]
    of_cells = set(cells.columns)
    added = [name for name in images.columns if _OF_IMAGE.match(name) and name not in of_cells]

    def read(wanted: list[str]) -> Columns:
        columns = cells.read(list(dict.fromkeys([*(c for c in wanted if c in of_cells), *keys])))
        if asked := [name for name in wanted if name not in of_cells]:
            image = images.read([*asked, *keys])
            index = key_index(image, keys)
            if not index.is_unique:
                raise InputError("its table of images has the same ImageNumber twice.")
            columns |= take_rows(
                {name: image[name] for name in asked}, index, key_index(columns, keys)
            )
        return columns

    return Table([*added, *cells.columns], read, cells.numeric)


def _prefixed(objects: str, table: Table) -> Table:
    def name(column: str) -> str:
        shared = column in _IMAGE_KEYS or _OF_IMAGE.match(column) or column.startswith("Image_")
        return column if shared or column.startswith(f"{objects}_") else f"{objects}_{column}"

    # An object's own number comes first, as the row's ObjectNumber may be another object's.
    columns = sorted(table.columns, key=lambda column: not column.endswith("Number_Object_Number"))
    keys_first = sorted(columns, key=lambda column: column not in _IMAGE_KEYS)
    return renamed(table, {name(column): column for column in keys_first})


def _numbered(table: Table, wanted: list[str], number: str) -> Columns:
    """Read the rows that have a number: 0 is for no parent, and a blank for no object."""
    columns = table.read(list(dict.fromkeys([*wanted, number])))
    if not length(columns):
        return columns
    keep = columns[number].to_numpy().astype(np.float64) > 0
    return columns if keep.all() else {name: c.filter(keep) for name, c in columns.items()}
