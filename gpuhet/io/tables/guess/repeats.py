"""Refuse stacked tables that hold the same cells: copies, gated exports and second evaluations."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.core.columns import has_levels, is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_roles
from gpuhet.io.tables.files import Part
from gpuhet.io.tables.guess.side_tables import cell_number, measurements

COMPARED_COLUMNS = 4
COMPARED_ROWS = 50_000  # beyond this, rows are sampled by their value, alike in every table
MIN_ROWS = 20  # fewer could agree by chance
RANKED_ROWS = 40  # whose order by value marks a table, whatever its scale
MIN_SHARE = 0.9  # of a table's rows, to count as distinct or as repeated
_SCRAMBLE = 2_654_435_761  # multiplying by 2^32 over the golden ratio spreads any bits evenly


class _StackedTables(NamedTuple):
    cells: pd.DataFrame  # the columns that every table has
    parts: list[Part]
    table: NDArray[np.int32]  # of each row
    measured: list[str]


class _Repeat(NamedTuple):
    first: int
    second: int
    evidence: str


def refuse_repeats(cells: pd.DataFrame, parts: list[Part], rows: list[int]) -> None:
    """Check `cells`: the columns that all `parts` have, end to end, with `rows` rows of each."""
    measured = [c for c, dtype in cells.dtypes.items() if dtype.kind in "fiu" and is_measurement(c)]
    table = np.repeat(np.arange(len(rows), dtype=np.int32), rows)
    stack = _StackedTables(cells, parts, table, measured[:COMPARED_COLUMNS])
    if repeat := _same_name(stack, rows) or _same_values(stack) or _same_fields(stack):
        raise InputError(
            f"{repeat.evidence} are in both {parts[repeat.first].name} and "
            f"{parts[repeat.second].name}, and would be counted twice. Name the table or the "
            "folder to read. If the cells differ, say so in a column such as plate or time."
        )


def _same_name(stack: _StackedTables, rows: list[int]) -> _Repeat | None:
    """Find one table in two formats, or rescaled: cells.csv and cells_normalised.csv."""
    parts, ends = stack.parts, np.cumsum(rows)
    values = stack.cells[stack.measured[0]].to_numpy() if stack.measured else np.zeros(0)
    plates = stack.cells.get("plate") if "plate" in find_roles(parts[0].table.columns) else None
    alike: dict[object, list[int]] = {}
    for number, (part, count, end) in enumerate(zip(parts, rows, ends, strict=True)):
        alike.setdefault((part.files[0].parent, part.title, part.sheet), []).append(number)
        ranks = np.argsort(values[end - count : end][:RANKED_ROWS], kind="stable")
        if (abs(np.diff(ranks)) > 1).sum() >= MIN_ROWS:  # neither sorted nor mostly tied
            plate = None if plates is None else plates.iloc[end - 1]
            alike.setdefault((count, ranks.tobytes(), plate), []).append(number)
    for numbers in alike.values():
        names = sorted((f"{parts[n].title} {parts[n].sheet}".strip(), n) for n in numbers)
        for (name, first), (longer, second) in pairwise(names):
            if longer.startswith(name) and not longer[len(name) :][:1].isalnum():
                return _Repeat(first, second, "The same cells, in several formats or scales,")
    return None


def _same_values(stack: _StackedTables) -> _Repeat | None:
    """Find a table most of whose rows are in another."""
    if not stack.measured:
        return None
    stride = 1 + len(stack.cells) // COMPARED_ROWS
    bits = stack.cells[stack.measured[0]].to_numpy(np.float32).view(np.uint32)
    sampled = np.flatnonzero(bits * np.uint32(_SCRAMBLE) <= (2**32 - 1) // stride)
    # People paste rows under the wrong name. A program's names are believed.
    typed = stack.parts[0].format in ("delimited", "excel")
    stated = [] if typed else list(find_roles(stack.parts[0].table.columns))
    values = stack.cells.take(sampled).filter([*stack.measured, *stated])
    keys = pd.DataFrame({"table": stack.table[sampled], "row": _hashes(values)})
    sizes = np.bincount(keys["table"], minlength=len(stack.parts))
    keys = keys.drop_duplicates()
    # Coarse values recur anywhere, so only tables whose own rows differ can tell.
    distinct = np.bincount(keys["table"], minlength=len(sizes))
    informative = (distinct >= MIN_SHARE * sizes) & (sizes >= MIN_ROWS)
    for (first, second), count in _shared(keys[informative[keys["table"]]]).items():
        if count >= MIN_SHARE * min(sizes[first], sizes[second]):
            return _Repeat(first, second, f"{'About ' * (stride > 1)}{count * stride:,} cells")
    return None


def _same_fields(stack: _StackedTables) -> _Repeat | None:
    """Find two tables of one well of one plate that number the same cells, or measure apart."""
    cells, parts = stack.cells, stack.parts
    if not {"plate", "well"} <= set(cells):
        return None
    field = [role for role in ("plate", "well", "site") if role in cells]
    if not cells[field].assign(table=stack.table).drop_duplicates().duplicated(field).any():
        return None
    # Any column of the design, such as a day or a replicate, may tell the fields apart.
    others = (c for c in cells if cells[c].dtype.kind not in "fiu" or not is_measurement(c))
    field += [name for name in others if name != "file" and has_levels(cells[name])]

    def shared(keys: list[str]) -> Any:
        rows = _hashes(cells[list(dict.fromkeys(keys))])
        return _shared(pd.DataFrame({"table": stack.table, "row": rows}).drop_duplicates()).items()

    for (first, second), _ in shared(field):
        if measurements(parts[first]).isdisjoint(measurements(parts[second])):
            return _Repeat(first, second, "Cells of the same wells")
    number = cell_number(list(cells))
    for (first, second), count in shared([*field, number]) if number and "site" in cells else ():
        return _Repeat(first, second, f"{count:,} cells of the same fields")
    return None


def _hashes(frame: pd.DataFrame) -> Any:
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _shared(keys: pd.DataFrame) -> pd.Series:
    """Count the rows that two tables share, by the first table that has the row and a later one."""
    keys = keys.assign(first=keys.groupby("row", sort=False)["table"].transform("first"))
    return keys[keys["first"] != keys["table"]].value_counts(["first", "table"])
