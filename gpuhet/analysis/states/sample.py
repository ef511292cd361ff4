"""The cells that states are fitted to: which markers, which rows, and on which scale."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Mask, Rows
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.scale import Cofactor, Transform, differ, find_cofactor, fixed_cofactors
from gpuhet.analysis.states.boundaries import Reals
from gpuhet.analysis.states.result import read_values
from gpuhet.analysis.table import (
    Names,
    draw_equally,
    group_rows,
    numeric_column,
    populations_or_one,
)
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

MIN_CELLS = 20
SAMPLE_CELLS = 100_000  # holds 100 cells of a state of 0.1%
SAMPLE_VALUES = 20_000_000  # cells x markers, which bounds the memory for thousands of columns


class DrawnCells(NamedTuple):
    """Cells drawn from a table, in random order."""

    markers: list[Hashable]
    cofactors: Reals  # (markers,); NaN where a marker is not transformed
    values: Reals  # (markers, n), transformed
    rows: Rows  # (n,), of the table
    populations: Names  # of the n cells
    named: int  # the cells of the table that have a population ...
    incomplete: int  # ... and those of them that lack one of the markers
    notes: list[str]


def _has_value(column: NDArray[Any]) -> Mask:
    """Numbers past the range of float32 are some program's mark for a missing value."""
    return np.asarray(np.abs(column) <= np.finfo(np.float32).max)


def _varies(column: NDArray[Any]) -> bool:
    finite = _has_value(column)
    values = column if finite.all() else column[finite]
    return len(values) > 0 and bool(differ(values.min(), values.max()))


def _stained_together(columns: Sequence[NDArray[Any]], named: Mask) -> tuple[list[int], Mask]:
    """Choose the columns to use, and mark the `named` cells that have all of them.

    Columns are added from the most complete on. The choice is where markers x (whole cells x cells
    with the last marker)² peaks: scattered gaps cost less than a marker that a whole plate lacks.
    """
    present = [np.count_nonzero(_has_value(column)) for column in columns]
    complete = named
    chosen: list[int] = []
    best_score, best = 0, (chosen.copy(), complete)
    for index in sorted(range(len(columns)), key=lambda index: -present[index]):
        whole = present[index] == len(complete)
        remaining = complete if whole else complete & _has_value(columns[index])
        count = int(np.count_nonzero(remaining))
        if count >= MIN_CELLS:
            chosen.append(index)
            complete = remaining
            score = len(chosen) * (count * int(present[index])) ** 2
            if score >= best_score:
                best_score, best = score, (sorted(chosen), complete)
    return best


def _draw_rows(
    columns: Sequence[NDArray[Any]], populations: Names, complete: Mask, seed: int
) -> Rows:
    """Up to `SAMPLE_CELLS` distinct rows in random order, shared equally among the populations.

    Rows are ranked by a sum of their values, so the draw depends on neither row order nor units.
    """
    ranks, everywhere = np.zeros(len(complete)), complete.all()
    with np.errstate(invalid="ignore"):
        for index, column in enumerate(columns):
            values = column if everywhere else column[complete]
            size = max(float(values.max()), -float(values.min())) or 1.0
            ranks += column * np.float64(np.sqrt(index + np.pi) / size)
    groups = [rows[np.argsort(ranks[rows])] for rows in group_rows(populations, complete)]
    groups = sorted((rows for rows in groups if len(rows)), key=len)
    places = cache(lambda size, share: np.unique(draw_equally([np.arange(size)], share, seed=seed)))
    drawn, room = [], min(SAMPLE_CELLS, SAMPLE_VALUES // len(columns))
    for index, rows in enumerate(groups):
        share = max(room // (len(groups) - index), 1)
        if len(rows) > share:
            rows = np.sort(rows[places(len(rows), share)])
        drawn.append(rows)
        room -= len(rows)
    rows = np.concatenate(drawn)
    return np.random.default_rng(seed).permutation(rows[np.argsort(ranks[rows])])


def draw_sample(
    cells: pd.DataFrame,
    markers: Sequence[Hashable],
    population: str,
    *,
    transform: Transform,
    cofactor: Cofactor,
    seed: int,
) -> DrawnCells:
    """Draw and transform cells, without the markers that are constant or that many cells lack."""
    require_whole("seed", seed, 0)
    fixed = fixed_cofactors(cells, transform, cofactor)
    populations = populations_or_one(cells, population)
    columns = {marker: numeric_column(cells, marker) for marker in markers}
    varying = [marker for marker in markers if _varies(columns[marker])]
    chosen, complete = _stained_together([columns[m] for m in varying], populations.codes >= 0)
    if not chosen:
        raise InputError(
            f"States need {MIN_CELLS} cells with values that differ, "
            f"and none of {listed(markers)} has them."
        )
    kept = [varying[index] for index in chosen]
    rows = _draw_rows([columns[marker] for marker in kept], populations, complete, seed)
    raw = [columns[marker][rows] for marker in kept]
    cofactors = np.array([fixed.get(m) or find_cofactor(v) for m, v in zip(kept, raw, strict=True)])

    notes = []
    if constant := sorted(set(markers) - set(varying), key=markers.index):
        notes.append(f"Left out of the states, as constant or empty: {listed(constant)}.")
    if sparse := sorted(set(varying) - set(kept), key=markers.index):
        notes.append(
            f"Left out of the states, as too few cells have them beside the other markers: "
            f"{listed(sparse)}."
        )
    named = int(np.count_nonzero(populations.codes >= 0))
    values = read_values(raw, slice(None), cofactors)
    drawn = Names(populations.names, populations.codes[rows])
    return DrawnCells(kept, cofactors, values, rows, drawn, named, named - complete.sum(), notes)
