"""From a cell table to its states."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from gpuhet.analysis.kmeans import fit_kmeans
from gpuhet.analysis.scale import find_cofactor
from gpuhet.analysis.states.boundaries import Floats, members
from gpuhet.analysis.states.names import name_states
from gpuhet.analysis.states.result import States, read_values
from gpuhet.analysis.states.sample import MIN_CELLS, draw_cells, find_space, stained_together
from gpuhet.analysis.states.search import search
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

LANDMARK_CELLS = 16_384
LANDMARK_KS = (8, 24, 32)


def _landmarks(points: Floats, seed: int, device: str) -> Floats:
    """The centres of several k-means fits. Cells and axes are padded, so few shapes compile."""
    rng = np.random.default_rng(seed)
    d = points.shape[1]
    padded = np.zeros((1, LANDMARK_CELLS, 16 if d <= 16 else 48), np.float32)
    padded[0, :, :d] = points[np.resize(rng.permutation(len(points)), LANDMARK_CELLS)]
    centres = fit_kmeans(padded, LANDMARK_KS, rng=rng, max_iterations=3, device=device)[0]
    return np.concatenate([own[:k, :d] for own, k in zip(centres, LANDMARK_KS, strict=True)])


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
    space = find_space(values, device)
    boundaries = search(space.points, _landmarks(space.points, seed, device), space.blur, report)
    sizes = np.bincount(boundaries.label(space.points))
    boundaries = boundaries.take(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)])
    groups = [
        space.rows[g] for g in members(boundaries.label(space.points), len(boundaries.centres))
    ]
    levels = np.array([np.median(raw[:, g], axis=1) for g in groups], float)
    scaled = (read_values(list(levels.T), slice(None), cofactors).T - space.origin) / values.std(
        1
    ).clip(1e-30)
    index = pd.RangeIndex(len(groups), name="state")
    states = States(
        name_states(markers, scaled, None),
        pd.DataFrame(levels, index, pd.Index(markers, name="marker")),
        pd.DataFrame(scaled, index, pd.Index(markers, name="marker")),
        pd.DataFrame(),
        population,
        cofactors,
        space.origin,
        space.axes,
        *boundaries,
        (),
        (),
        int(seed),
        device,
    ).apply(cells)
    report(1.0)
    return states
