"""Give every table the same names for plate, well, site and population."""

import re

import numpy as np
import pyarrow as pa

from gpuhet.core.names import as_typed, find_roles, fold
from gpuhet.core.wells import normalise_well, well_name
from gpuhet.io.images import layouts
from gpuhet.io.tables.table import Column, Columns, Reading, Table, coded, distinct, renamed

ROLES = ("plate", "well", "site", "population")
# In an export for pycytominer, gpuhet is the feature group: Nuclei_gpuhet_DNA_nucleus_mean.
EXPORTED_GROUP = "gpuhet"
_EXPORTED = re.compile(rf"(?:Cells|Nuclei|Cytoplasm)_{EXPORTED_GROUP}_")
_IMAGE_FILE = re.compile(r"(?:Image_)?FileName_")


def with_roles(table: Table, reading: Reading) -> Table:
    """Add the roles that a table's columns play. Those columns stay, unless only case differs."""
    table = _as_before_export(table)
    roles = find_roles(table.columns)
    inputs = {role: [roles[role]] for role in ROLES if role in roles}
    image_file = next(filter(_IMAGE_FILE.match, table.columns), None)
    if "well" not in inputs and {"row", "column"} <= roles.keys():
        inputs["well"] = [roles["row"], roles["column"]]
    elif "well" not in inputs and image_file:
        inputs = {role: [image_file] for role in ROLES[:3]} | inputs
    replaced = {roles[role] for role in ROLES if fold(roles.get(role)) == role}

    def read(wanted: list[str]) -> Columns:
        columns = table.read(list(dict.fromkeys(c for n in wanted for c in inputs.get(n, [n]))))
        for role in (name for name in wanted if name in inputs):
            given = [columns[name] for name in inputs[role]]
            if inputs[role] == [image_file]:
                column = _from_file_names(role, given[0])
            elif role == "well":
                column = _wells(given[0]) if len(given) == 1 else _wells_at(*given)
            else:
                column = given[0]
            if column is not None:
                columns[role] = column
        if "population" in wanted and fold(roles.get("population", "population")) != "population":
            reading.note(f"The column population is a copy of {roles['population']!r}.")
        return columns

    others = [name for name in table.columns if name not in replaced]
    return Table([*(role for role in ROLES if role in inputs), *others], read)


def _as_before_export(table: Table) -> Table:
    if not any(map(_EXPORTED.match, table.columns)):
        return table
    names = {
        _EXPORTED.sub("", name, 1)
        if _EXPORTED.match(name)
        else name.removeprefix("Metadata_"): name
        for name in table.columns
    }
    return renamed(table, names) if len(names) == len(table.columns) else table


def _wells(column: Column) -> Column:
    """Spell wells as A01. Other names, such as a sample's, stay as they are."""
    codes, texts = distinct(column)
    return coded(codes, [normalise_well(as_typed(text)) or text for text in texts.to_pylist()])


def _wells_at(row: Column, column: Column) -> Column | None:
    """Return the wells at rows and columns; None if they are off any plate, as pixels would be."""
    (row_codes, rows), (column_codes, columns) = distinct(row), distinct(column)
    if not all(well_name(r, "1") for r in rows.to_pylist() if r) or not len(rows):
        return None
    if not all(well_name("A", c) for c in columns.to_pylist() if c) or not len(columns):
        return None
    wells = [well_name(r, c) or "" for r in rows.to_pylist() for c in columns.to_pylist()]
    known = (row_codes >= 0) & (column_codes >= 0)
    return coded(np.where(known, row_codes * len(columns) + column_codes, -1), wells)


def _from_file_names(role: str, column: Column) -> Column | None:
    """Read a role from the names of the images, if they all follow an instrument's layout."""
    codes, files = distinct(column)
    match = layouts.layout_matcher()
    values = []
    for file in files.to_pylist():
        parts = found[1] if (found := match(file)) else {}
        if not (value := layouts.well_of(parts) if role == "well" else parts.get(role)):
            return None
        values.append(value)
    if role != "site":
        return coded(codes, values)
    return pa.chunked_array([pa.array(map(int, values)).take(pa.array(codes, mask=codes < 0))])
