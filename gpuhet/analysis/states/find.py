"""From a cell table to its states."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.scale import Cofactor, Transform
from gpuhet.analysis.states.names import name_states
from gpuhet.analysis.states.result import States
from gpuhet.analysis.states.sample import draw_sample
from gpuhet.analysis.states.search import search
from gpuhet.analysis.states.space import find_space
from gpuhet.analysis.table import choose_columns, require_columns, rows_by_code
from gpuhet.backend.device import resolve_device


def find_states(
    cells: pd.DataFrame,
    *,
    markers: Sequence[Hashable] | None = None,
    population: str = "population",
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
    seed: int = 0,
    device: str = "auto",
    progress: Callable[[float], None] | None = None,
) -> States:
    """Find the kinds of cell over many markers at once, with no number to choose.

    States are fitted to at most 100,000 cells, drawn equally from the populations, and then every
    cell is counted. A marker that cannot be used is set aside, and named in the result's `notes`.

    Args:
        cells: One row per cell. NaN means that the cell was not stained for that marker.
        markers: Columns. By default, every numeric column that is a measurement.
        population: The column that names the populations. One population is enough.
        transform: "asinh" works on asinh(x / c), and "none" on the values as they are.
        cofactor: Fixes c, for all columns or by column. By default each column's noise sets it.
        progress: Called with the share of the work that is done.
    """
    device = resolve_device(device)
    report = progress or (lambda share: None)
    require_columns(cells, [population], "population")
    markers = choose_columns(cells, markers, "marker", [population])
    sample = draw_sample(
        cells, markers, population, transform=transform, cofactor=cofactor, seed=seed
    )
    space = find_space(sample.values, sample.populations.codes, device)
    report(0.2)
    partition, in_continuum = search(space, seed, device, report)
    report(0.8)

    groups = rows_by_code(partition.label(space.points), len(in_continuum))
    medians = np.array([np.median(space.values.take(rows, 1), axis=1) for rows in groups], float)
    scaled = (medians - space.origin) / space.spread
    levels, transformed = medians.copy(), ~np.isnan(sample.cofactors)
    levels[:, transformed] = np.sinh(medians[:, transformed]) * sample.cofactors[transformed]
    labels = (pd.RangeIndex(len(groups), name="state"), pd.Index(sample.markers, name="marker"))
    states = States(
        names=name_states(sample.markers, scaled),
        levels=pd.DataFrame(levels, *labels),
        scaled_levels=pd.DataFrame(scaled, *labels),
        counts=pd.DataFrame(),
        population=population,
        cofactors=sample.cofactors,
        origin=space.origin,
        axes=space.axes,
        centres=partition.boundaries.centres,
        normals=partition.boundaries.normals,
        offsets=partition.boundaries.offsets,
        slopes=partition.slopes,
        intercepts=partition.intercepts,
        continuum=tuple(np.flatnonzero(in_continuum).tolist()),
        notes=tuple(sample.notes),
        seed=int(seed),
        device=device,
    ).apply(cells)
    report(1.0)
    return states
