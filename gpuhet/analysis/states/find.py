"""From a cell table to its states."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.options import require_whole
from gpuhet.analysis.scale import Cofactor, Transform, off_scale
from gpuhet.analysis.states.boundaries import Reals
from gpuhet.analysis.states.counts import BATCHES
from gpuhet.analysis.states.divide import divide
from gpuhet.analysis.states.mixture import CENTRES
from gpuhet.analysis.states.names import find_positive, name_states
from gpuhet.analysis.states.result import States, read_values
from gpuhet.analysis.states.sample import DrawnCells, draw_sample
from gpuhet.analysis.states.space import Space, find_space
from gpuhet.analysis.table import (
    choose_columns,
    code_names,
    group_rows,
    number_combinations,
    numeric_column,
    require_columns,
    rows_by_code,
)
from gpuhet.backend.device import resolve_device
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError

MAX_LABELS = 200  # of the user's own: an atlas has about 100 types


@takes_anndata
def find_states(
    cells: pd.DataFrame,
    *,
    markers: Sequence[Hashable] | None = None,
    n_states: int | None = None,
    labels: str | None = None,
    population: str = "population",
    unusual: Collection[str] = (),
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
    seed: int = 0,
    device: str = "auto",
    progress: Callable[[float], None] | None = None,
) -> States:
    """Find the kinds of cell over many markers at once, or describe the user's own.

    States are fitted to at most 100,000 cells, drawn equally from the populations, and then every
    cell is counted. A marker that cannot be used is set aside, and named in the result's `notes`.

    Args:
        cells: One row per cell. NaN means that the cell was not stained for that marker.
        markers: Columns. By default, every numeric column that is a measurement.
        n_states: Fixes the number of states. By default the cells decide it.
        labels: A column of labels, such as gates or phases, which are taken as the states.
        population: The column that names the populations. Without it, all cells are one.
        unusual: Populations to mark a state for, if it is nearly all in them.
        transform: "asinh" works on asinh(x / c), and "none" on the values as they are.
        cofactor: Fixes c, for all columns or by column. By default each column's noise sets it.
        progress: Called with the share of the work that is done.
    """
    device = resolve_device(device)
    report = progress or (lambda share: None)
    require_columns(cells, [] if labels is None else [labels], "state")
    if n_states is not None:
        require_whole("n_states", n_states, 1, 2 * CENTRES)
        if labels is not None:
            raise InputError("Give either a column of states or n_states, not both.")
    markers = choose_columns(cells, markers, "marker", [population, labels])
    sample = draw_sample(
        cells, markers, population, transform=transform, cofactor=cofactor, seed=seed
    )
    space = find_space(sample.values, sample.cofactors)
    report(0.2)
    if labels is None:
        medians, fields = _fit(cells, sample, space, n_states, seed, device)
    else:
        medians, fields = _describe(cells, sample, labels)
    report(0.8)

    axes = (pd.RangeIndex(len(medians), name="state"), pd.Index(sample.markers, name="marker"))
    states = States(
        levels=pd.DataFrame(off_scale(medians, sample.cofactors), *axes),
        scaled_levels=pd.DataFrame((medians - space.origin) / space.spread, *axes),
        counts=pd.DataFrame(),
        population=population,
        cofactors=sample.cofactors,
        origin=space.origin,
        spread=space.spread,
        axes=space.axes,
        notes=(),
        seed=int(seed),
        device=device,
        **fields,
    ).apply(cells, unusual=unusual)
    report(1.0)
    return replace(states, notes=_notes(states, sample))


def _fit(
    cells: pd.DataFrame,
    sample: DrawnCells,
    space: Space,
    n_states: int | None,
    seed: int,
    device: str,
) -> tuple[Reals, dict[str, Any]]:
    """The transformed medians of the states that are found, and their other fields."""
    populations = sample.populations.codes[space.kept].astype(np.intp)
    partition, mixture, clouds = divide(space.points, populations, n_states, seed, device)
    if n_states not in (None, len(clouds)):
        raise InputError(f"The cells have too few distinct values for {n_states} states.")
    labels = partition.label(space.points)
    groups = rows_by_code(labels, len(clouds))
    medians = np.array([np.median(space.values.take(rows, 1), axis=1) for rows in groups], float)

    batches = [code_names(cells[name].iloc[sample.rows]) for name in BATCHES if name in cells]
    samples = number_combinations([sample.populations, *batches], len(sample.rows))[space.kept]
    positive = find_positive(space, medians, labels, clouds, samples.astype(np.intp))
    return medians, {
        "names": name_states(sample.markers, (medians - space.origin) / space.spread, positive),
        "continuum": tuple(np.flatnonzero(np.bincount(clouds)[clouds] > 1).tolist()),
        "is_one_cloud": len(clouds) > 1 and len(set(clouds)) == 1,
        "mixture": mixture,
        "slopes": partition.slopes,
        "intercepts": partition.intercepts,
    }


def _describe(cells: pd.DataFrame, sample: DrawnCells, column: str) -> tuple[Reals, dict[str, Any]]:
    """Likewise for the labels in a column, with the medians of all of their cells."""
    given = code_names(cells[column])
    if not 0 < len(given.names) <= MAX_LABELS:
        raise InputError(
            f"Column {column!r} has {len(given.names):,} different labels, and states need from 1 "
            f"to {MAX_LABELS}."
        )
    groups = dict(zip(given.names, group_rows(given), strict=True))
    names = tuple(sorted(groups, key=lambda name: -len(groups[name])))
    columns = [numeric_column(cells, marker) for marker in sample.markers]
    values = (read_values(columns, groups[name], sample.cofactors) for name in names)
    medians = [pd.DataFrame(part.T).where(np.isfinite(part.T)).median() for part in values]
    return np.array(medians, float), {"names": names, "column": column}


def _notes(states: States, sample: DrawnCells) -> tuple[str, ...]:
    undecided = sample.named - int(states.counts.to_numpy().sum())
    if states.column is not None:
        return (f"{undecided:,} cells have no label in {states.column!r}.",) if undecided else ()
    if not sample.incomplete:
        return tuple(sample.notes)
    note = (
        f"{sample.incomplete:,} cells lack some of the states' markers. The other markers decide "
        f"the state of {sample.incomplete - undecided:,}. The rest count in no share."
    )
    return (*sample.notes, note)
