"""From a cell table to its states."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from gpuhet.analysis.scale import find_cofactor
from gpuhet.analysis.states.boundaries import members
from gpuhet.analysis.states.names import name_states
from gpuhet.analysis.states.partition import search
from gpuhet.analysis.states.result import States, read_values
from gpuhet.analysis.states.sample import MIN_CELLS, draw_cells, find_space, stained_together
from gpuhet.analysis.table import (
    code_names,
    numeric_column,
    require_choice,
    require_columns,
    require_whole,
)
from gpuhet.backend.device import resolve_device
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed


def find_states(
    cells: pd.DataFrame,
    *,
    markers: Sequence[Hashable] | None = None,
    population: str = "population",
    transform: Literal["asinh", "none"] = "asinh",
    cofactor: float | Mapping[str, float] | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Callable[[float], None] | None = None,
) -> States:
    """Find the kinds of cell over many markers at once, with no number to choose."""
    device = resolve_device(device)
    require_columns(cells, [population], "population")
    require_choice("transform", transform, ("asinh", "none"))
    require_whole("seed", seed, 0)
    report = progress or (lambda share: None)
    if markers is None:
        markers = [name for name in measurement_columns(cells) if name != population]
    markers = list(dict.fromkeys([markers] if isinstance(markers, str) else markers))
    require_columns(cells, markers, "marker")
    if not markers:
        raise InputError("States need at least one marker.")
    columns = [numeric_column(cells, marker) for marker in markers]
    populations = code_names(cells[population])
    chosen, complete = stained_together(columns)
    if not chosen:
        raise InputError(f"States need {MIN_CELLS} cells with a value of {listed(markers)}.")
    markers, columns = [markers[i] for i in chosen], [columns[i] for i in chosen]
    rows = draw_cells(columns, populations, complete, seed)
    raw = np.array([column[rows] for column in columns], np.float32)
    given = cofactor if isinstance(cofactor, Mapping) else dict.fromkeys(markers, cofactor)
    cofactors = np.array(
        [given.get(m) or find_cofactor(v) for m, v in zip(markers, raw, strict=True)]
    )
    if transform == "none":
        cofactors[:] = np.nan
    values = read_values(list(raw), slice(None), cofactors)
    space = find_space(values, populations.codes[rows], device)
    partition, in_continuum = search(space, seed, device, report)
    groups = members(partition.label(space.points), len(in_continuum))
    medians = np.array([np.median(space.values[:, g], axis=1) for g in groups], float)
    levels = np.where(
        np.isnan(cofactors), medians, np.sinh(medians * ~np.isnan(cofactors)) * cofactors
    )
    scaled = (medians - space.origin) / space.values.std(1).clip(1e-30)
    index = pd.RangeIndex(len(groups), name="state")
    states = States(
        name_states(markers, scaled, np.bincount(partition.label(space.points))),
        pd.DataFrame(levels, index, pd.Index(markers, name="marker")),
        pd.DataFrame(scaled, index, pd.Index(markers, name="marker")),
        pd.DataFrame(),
        population,
        cofactors,
        space.origin,
        space.axes,
        *partition.boundaries,
        *partition[1:],
        tuple(np.flatnonzero(in_continuum).tolist()),
        (),
        int(seed),
        device,
    ).apply(cells)
    report(1.0)
    return states
