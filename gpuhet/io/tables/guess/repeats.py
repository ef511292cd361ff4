"""Refuse rows that hold the same cells: copies, gated exports, second evaluations and channels."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.core.columns import POSITION, has_levels, is_measurement, reason_by_name
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_roles
from gpuhet.io.tables.files import Part
from gpuhet.io.tables.guess.side_tables import cell_number, channel_column

COMPARED_COLUMNS = 4
COMPARED_ROWS = 50_000  # beyond this, rows are sampled by their value, alike in every table
MIN_ROWS = 20  # fewer could agree by chance
FIRST_ROWS = 40  # whose order by value marks a table, whatever its scale
MIN_SHARE = 0.9  # of a table's rows, to count as distinct or as repeated
_SCRAMBLE = 2_654_435_761  # multiplying by 2^32 over the golden ratio spreads any bits evenly

Repeats = Iterator[tuple[int, int, str]]  # two tables, and what they share


def compared_rows(values: Any, total: int) -> Any:
    """Which rows are compared, of `total` in all the tables, given their first measurement."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    if (stride := 1 + total // COMPARED_ROWS) == 1:
        return np.ones(len(bits), bool)
    return (bits > 0) & (bits * np.uint32(_SCRAMBLE) <= (2**32 - 1) // stride)


def refuse_repeats(cells: pd.DataFrame, parts: list[Part], rows: list[int], total: int) -> None:
    """Check `cells`: the columns that all `parts` have, end to end, with `rows` rows of each.

    They may be an excerpt of `total` rows, which has all their `compared_rows`.
    """
    numeric = [name for name, dtype in cells.dtypes.items() if dtype.kind in "fiu"]
    measured = list(filter(is_measurement, numeric))[:COMPARED_COLUMNS]
    placing = [name for name in numeric if reason_by_name(name) == POSITION][:COMPARED_COLUMNS]
    placing += filter(None, [cell_number(numeric)])
    table = np.repeat(np.arange(len(rows), dtype=np.int32), rows)
    for first, second, evidence in chain(
        _copies(cells, parts, rows, measured[:1], placing),
        _same_values(cells, parts, table, measured, total) if measured else (),
        _same_fields(cells, parts, table),
    ):
        raise InputError(
            f"{evidence} are in both {parts[first].name} and {parts[second].name}, and would be "
            "counted twice. Name the table or the folder to read. If the cells differ, say so in "
            "a column such as plate or time."
        )


def sum_cell_numbers(cells: pd.DataFrame) -> list[pd.Series]:
    """By channel, a sum that marks its cells' numbers; nothing if the rows name no channel."""
    channel, number = channel_column(list(cells)), cell_number(list(cells))
    if not (channel and number):
        return []
    numbers = pd.Series(_hashes(cells[[number]]), cells.index, name=number)
    return [numbers.groupby(cells[channel], observed=True).sum()]


def refuse_rows_by_channel(sums: list[pd.Series]) -> None:
    """Refuse a row for each cell and channel, given `sum_cell_numbers` of each batch of rows."""
    whole = pd.concat(sums).groupby(level=0, observed=True).sum() if sums else pd.Series()
    if len(whole) > 1 and whole.nunique() == 1:
        raise InputError(
            f"Each {whole.name!r} has a row for each {whole.index.name!r}, and would be counted as "
            "several cells. Give each channel a column of its own, in one row for each cell."
        )


def _copies(
    cells: pd.DataFrame, parts: list[Part], rows: list[int], measured: list[str], placing: list[str]
) -> Repeats:
    """Find cells at the same places, or one table in two formats or scales under a like name."""
    plates = cells.get("plate") if "plate" in find_roles(parts[0].table.columns) else None
    columns = {name: cells[name].to_numpy() for name in (*measured, *placing)}
    alike: dict[object, list[int]] = {}
    placed: dict[object, int] = {}
    for number, (part, count, end) in enumerate(zip(parts, rows, np.cumsum(rows), strict=True)):
        alike.setdefault((part.files[0].parent, part.title, part.sheet), []).append(number)
        for name, column in columns.items():
            values = column[end - count : end][:FIRST_ROWS]
            ranks = np.argsort(values, kind="stable")
            if (abs(np.diff(ranks)) > 1).sum() < MIN_ROWS or len(set(values)) < MIN_ROWS:
                continue  # sorted or mostly tied
            if name in measured:
                plate = None if plates is None else plates.iloc[end - 1]
                alike.setdefault((count, ranks.tobytes(), plate), []).append(number)
            elif (first := placed.setdefault((count, name, values.tobytes()), number)) != number:
                yield first, number, f"Cells of the same {name!r}"
    for numbers in alike.values():
        names = sorted((f"{parts[n].title} {parts[n].sheet}".strip(), n) for n in numbers)
        for (name, first), (longer, second) in pairwise(names):
            if longer.startswith(name) and not longer[len(name) :][:1].isalnum():
                yield first, second, "The same cells, in several formats or scales,"


def _same_values(
    cells: pd.DataFrame, parts: list[Part], table: Any, measured: list[str], total: int
) -> Repeats:
    """Find a table most of whose rows are in another."""
    stride = 1 + total // COMPARED_ROWS
    sampled = np.flatnonzero(compared_rows(cells[measured[0]].to_numpy(np.float32), total))
    # People paste rows under the wrong name. A program's names are believed.
    typed = parts[0].format in ("delimited", "excel")
    stated = [] if typed else list(find_roles(parts[0].table.columns))
    keys = _distinct_rows(cells.take(sampled).filter([*measured, *stated]), table[sampled])
    sizes = np.bincount(table[sampled], minlength=len(parts))
    # Coarse values recur anywhere, so only tables whose own rows differ can tell.
    distinct = np.bincount(keys["table"], minlength=len(sizes))
    informative = (distinct >= MIN_SHARE * sizes) & (sizes >= MIN_ROWS)
    for (first, second), count in _shared(keys[informative[keys["table"]]]):
        if count >= MIN_SHARE * min(sizes[first], sizes[second]):
            yield first, second, f"{'About ' * (stride > 1)}{count * stride:,} cells"


def _same_fields(cells: pd.DataFrame, parts: list[Part], table: Any) -> Repeats:
    """Find two tables of one well of one plate that number the same cells, or measure apart."""
    field = [role for role in ("plate", "well", "site") if role in cells]
    if field[:2] != ["plate", "well"] or _distinct_rows(cells[field], table)["row"].is_unique:
        return
    # Any column of the design, such as a day or a replicate, may tell the fields apart.
    others = (c for c in cells if cells[c].dtype.kind not in "fiu" or not is_measurement(c))
    field += [name for name in others if name not in ("file", *field) and has_levels(cells[name])]
    for (first, second), _ in _shared(_distinct_rows(cells[field], table)):
        if parts[first].measurements.isdisjoint(parts[second].measurements):
            yield first, second, "Cells of the same wells"
    if "site" in cells and (number := cell_number(list(cells))):
        for (first, second), count in _shared(_distinct_rows(cells[[*field, number]], table)):
            yield first, second, f"{count:,} cells of the same fields"


def _hashes(frame: pd.DataFrame) -> Any:
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _distinct_rows(frame: pd.DataFrame, table: Any) -> pd.DataFrame:
    return pd.DataFrame({"table": table, "row": _hashes(frame)}).drop_duplicates()


def _shared(keys: pd.DataFrame) -> Any:
    """Count the rows that two tables share, by the first table that has the row and a later one."""
    keys = keys.assign(first=keys.groupby("row", sort=False)["table"].transform("first"))
    return keys[keys["first"] != keys["table"]].value_counts(["first", "table"]).items()
