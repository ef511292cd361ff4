"""From the rows of a design to the samples that are compared: wells, or tubes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.design.result import BLOCK, Design
from gpuhet.analysis.design.structure import combine, count_within, first_of_each, levels_of
from gpuhet.analysis.table import code_names
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_roles, listed

MAX_BLOCKS = 5000  # their equations take 200 MB


@dataclass(frozen=True)
class SampledCells:
    """Arrays have an entry for each sample of the design, except the two `of_`."""

    design: Design
    of_cell: NDArray[np.int32]  # (cells,), -1 for a cell in no sample
    of_row: NDArray[np.int32]  # likewise, for the rows that the samples were gathered from
    fields: Floats | None  # None where the number of cells means nothing


def gather_samples(
    design: Design,
    row_of_cell: NDArray[np.int32],
    counted: Mask | None,
    fields: Floats | None,
    cells: NDArray[np.intp] | None = None,
) -> SampledCells:
    """Join the rows that are one sample, such as the fields of a well.

    Rows that are `counted` belong to their samples even without cells, with so many `fields`.
    `cells` is each row's number of cells, where `row_of_cell` has only a draw of them.
    """
    cells = np.bincount(row_of_cell, minlength=len(design)) if cells is None else cells
    used = (design.label("compared") != "") & (
        (cells > 0) | (False if counted is None else counted)
    )
    if not used.any():
        raise InputError("No cell belongs to a population.")
    # In natural order, so that nothing depends on the order of the cells.
    keys = [design.labels["compared"], *(design.samples[c] for c in design.sample_key)]
    order = np.lexsort([code_names(key).codes for key in reversed(keys)])
    order = order[used[order]]
    codes = combine(*(key.to_numpy()[order] for key in keys))
    sample_of_row = np.full(len(design), -1, np.int32)
    sample_of_row[order] = codes
    samples = design.take(order[first_of_each(codes)])
    if sum(block.max() + 1 for block in samples.blocks()) > MAX_BLOCKS:
        raise InputError(
            f"{listed(design.columns(BLOCK))} gives over {MAX_BLOCKS:,} blocks; name another block."
        )

    totals: Any = None
    if fields is not None or design.wells:
        site = find_roles(design.samples).get("site")
        places = levels_of(design.samples, [site] if site else [])[order]
        first = first_of_each(combine(codes, places))
        totals = np.bincount(codes[first], None if fields is None else fields[order][first])
        populations = combine(samples.label("compared"))
        if fields is None and _is_cut(np.bincount(codes, cells[order]), totals, populations):
            totals = None
    return SampledCells(
        samples, sample_of_row[row_of_cell], sample_of_row, None if totals is None else totals * 1.0
    )


def _is_cut(cells: NDArray[Any], fields: Floats, populations: Codes) -> bool:
    """Whether the table has one number of cells for each well, or for populations of unlike size.

    Wells that are merely capped at some number still show a loss, if less than there was.
    """
    totals, sizes = np.bincount(populations, cells), np.bincount(populations, fields)
    full = totals == totals.max()
    unlike = (count_within(full, sizes)[full] > 1).any()
    return bool(not np.ptp(cells) or (unlike and 2 * full.sum() >= len(full)))


def with_empty_wells(
    rows: pd.DataFrame, wells: pd.DataFrame, fields: NDArray[Any]
) -> tuple[pd.DataFrame, Floats]:
    """Add the `wells` that have no cells to the `rows` that have, and give each its fields."""
    roles = find_roles(rows)
    place = [roles[role] for role in ("plate", "well", "row", "column") if role in roles]
    if not roles.keys() & {"well", "row"} or not {*place} <= {*wells}:
        raise InputError("wells needs the cell table's plate and well columns, and 'fields'.")
    place += [roles["time"]] if roles.get("time") in wells else []
    keys, known = (pd.MultiIndex.from_frame(table[place]) for table in (wells, rows))
    if missing := ["/".join(key) for key in known[~known.isin(keys)].unique()]:
        raise InputError(f"wells gives no fields for {listed(missing)}, which have cells.")
    rows = rows.drop(columns=roles.get("site", []))
    empty = wells[~keys.isin(known)].reindex(columns=rows.columns, fill_value="")
    rows = pd.concat([rows, empty], ignore_index=True)
    totals = wells[place].assign(fields=fields).groupby(place, as_index=False).sum()
    return rows, rows[place].merge(totals, how="left")["fields"].to_numpy(float)
