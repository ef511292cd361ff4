"""Give every table the same names for plate, well, site, time and population."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuhet.core.columns import has_levels
from gpuhet.core.names import as_typed, column_key, find_roles, fold, holds_names
from gpuhet.core.wells import are_wells, normalise_well, well_name
from gpuhet.io.images import layouts
from gpuhet.io.tables.table import ArrowColumn, Columns, Reading, Table, coded, distinct

ROLES = ("plate", "well", "site", "time", "population")
# In an export for pycytominer, gpuhet is the feature group: Nuclei_gpuhet_DNA_nucleus_mean.
EXPORTED_GROUP = "gpuhet"
_EXPORTED = re.compile(rf"(?:Cells|Nuclei|Cytoplasm)_{EXPORTED_GROUP}_")
_IMAGE_FILE = re.compile(r"(?:Image_)?FileName_")
_TIME = re.compile(r"time(?:s|sec|min|h|hrs?|hours?|d|days?)?")
_OF_CYTOMETER = re.compile(r"fsc|ssc|eventlength|celllength")


def with_roles(table: Table, reading: Reading) -> Table:
    """Add the roles that a table's columns play. Those columns stay, unless only case differs."""
    table = table.renamed(names_before_export(table.columns))
    roles = find_roles(table.columns)
    inputs = {role: [roles[role]] for role in ROLES if role in roles}
    image_file = next(filter(_IMAGE_FILE.match, table.columns), None)
    if "well" not in inputs and "row" in roles:
        inputs["well"] = [roles["row"], roles["column"]]
    elif "well" not in inputs and image_file:
        inputs = {role: [image_file] for role in ROLES[:3]} | inputs
    if "time" in table.columns:  # only its values tell what it is
        inputs.pop("time", None)
    replaced = {roles[role] for role in ROLES if fold(roles.get(role)) == role}

    def read(wanted: list[str]) -> Columns:
        columns = table.read([column for name in wanted for column in inputs.get(name, [name])])
        for role in (name for name in wanted if name in inputs):
            column, *others = (columns[name] for name in inputs[role])
            if inputs[role] == [image_file]:
                column = _from_file_names(role, column)
            elif role == "well":
                column = _wells_at(column, *others) if others else _wells(column)
            if column is not None:
                columns[role] = column
        if "population" in wanted and fold(roles.get("population", "population")) != "population":
            reading.note(f"The column population is a copy of {roles['population']!r}.")
        return columns

    others = [name for name in table.columns if name not in replaced]
    return Table([*(role for role in ROLES if role in inputs), *others], read, table.numeric)


def settle_wells(cells: pd.DataFrame, reading: Reading) -> None:
    """Where no column is called ``well``, take one that holds wells."""
    for name, dtype in () if "well" in cells else cells.dtypes.items():
        if dtype == "category" and not holds_names(name) and are_wells(name, dtype.categories):
            wells = cells[name].map(normalise_well, na_action="ignore").astype("category")
            cells.insert(int("plate" in cells), "well", wells)
            reading.note(f"Wells were taken from the column {name!r}.")
            return


def settle_time(cells: pd.DataFrame, reading: Reading, *, cytometer: bool = False) -> None:
    """Leave a column ``time`` only if it holds an experiment's time points, and not a clock."""
    names = {name: column_key(name) for name in cells.columns if isinstance(name, str)}
    cytometer = cytometer or any(map(_OF_CYTOMETER.match, names.values()))

    def holds_time_points(name: str) -> bool:
        is_clock = cytometer and fold(name) == "time" and cells[name].dtype.kind in "fiu"
        return not is_clock and (cells[name].dtype == "category" or has_levels(cells[name]))

    time_point = find_roles(names).get("time")
    if "time" in names:
        if (time_point and cells["time"].equals(cells[time_point])) or holds_time_points("time"):
            return
        clock = "Time" if "Time" not in names else "event time"
        cells.columns = cells.columns.where(cells.columns != "time", clock)
        reading.note(f"The column time is a clock and not a time point, so is called {clock!r}.")
        del names["time"]
    candidates = (name for name in names if _TIME.fullmatch(names[name]))
    if source := time_point or next(filter(holds_time_points, candidates), None):
        cells.insert(sum(role in names for role in ROLES[:3]), "time", cells[source])


def names_before_export(columns: list[str]) -> dict[str, str]:
    """Return each column by the name that it had before gpuhet exported it for pycytominer."""
    if any(map(_EXPORTED.match, columns)):
        names = {_EXPORTED.sub("", name, 1).removeprefix("Metadata_"): name for name in columns}
        if len(names) == len(columns):
            return names
    return {name: name for name in columns}


def _wells(column: ArrowColumn) -> ArrowColumn:
    """Spell wells as A01. Other names, such as a sample's, stay as they are."""
    codes, texts = distinct(column)
    return coded(codes, [normalise_well(as_typed(text)) or text for text in texts.to_pylist()])


def _wells_at(row: ArrowColumn, column: ArrowColumn) -> ArrowColumn | None:
    """Return the wells at rows and columns; None if they are off any plate, as pixels would be."""
    (row_codes, rows), (column_codes, columns) = distinct(row), distinct(column)
    if not all(well_name(r, "1") for r in rows.to_pylist() if r) or not len(rows):
        return None
    if not all(well_name("A", c) for c in columns.to_pylist() if c) or not len(columns):
        return None
    wells = [well_name(r, c) or "" for r in rows.to_pylist() for c in columns.to_pylist()]
    known = (row_codes >= 0) & (column_codes >= 0)
    return coded(np.where(known, row_codes * len(columns) + column_codes, -1), wells)


def _from_file_names(role: str, column: ArrowColumn) -> ArrowColumn | None:
    """Read a role from the names of the images, if they all follow an instrument's layout."""
    codes, files = distinct(column)
    match = layouts.layout_matcher()
    values = []
    for file in files.to_pylist():
        parts = matched[1] if (matched := match(file)) else {}
        if not (value := layouts.well_of(parts) if role == "well" else parts.get(role)):
            return None
        values.append(value)
    column = coded(codes, values)
    return column.cast(pa.int64()) if role == "site" else column
