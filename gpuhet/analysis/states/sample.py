"""The cells that states are fitted to: which markers, which rows, and on which axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.pca import fit_pca, moments
from gpuhet.analysis.scale import noise_level
from gpuhet.analysis.states.boundaries import Floats
from gpuhet.analysis.table import Names, Rows, draw_equally, group_rows
from gpuhet.backend.device import get_backend

MIN_CELLS = 20
SAMPLE_CELLS = 100_000  # holds 100 cells of a state of 0.1%
MAX_AXES = 48  # more markers than this are reduced ...
COMPONENTS = 24  # ... to at most this many principal components
STRAYS = 10  # cells at each end of a marker that are too few for a state, however far out
NOISE_BLUR = 1.5  # in noise levels: finer structure about zero is the counting, not the cells
STEP_BLUR = 0.6  # in steps between rounded values: enough to smooth their comb
LEAST_BLUR = 0.05  # in standard deviations


def stained_together(columns: Sequence[NDArray[Any]]) -> tuple[list[int], NDArray[np.bool_]]:
    """Choose the columns to use, and mark the cells that have all of them.

    Columns are added from the most complete on. The choice is where markers x cells² peaks, so a
    marker may cost half the share of the cells that it adds to the markers.
    """
    present = [np.count_nonzero(np.isfinite(column)) for column in columns]
    complete = np.ones(len(columns[0]), bool)
    chosen: list[int] = []
    best_score, best = 0, (chosen.copy(), complete)
    for index in sorted(range(len(columns)), key=lambda index: -present[index]):
        whole = present[index] == len(complete)
        remaining = complete if whole else complete & np.isfinite(columns[index])
        count = int(np.count_nonzero(remaining))
        if count >= MIN_CELLS:
            chosen.append(index)
            complete = remaining
            if len(chosen) * count**2 >= best_score:
                best_score, best = len(chosen) * count**2, (sorted(chosen), complete)
    return best


def draw_cells(
    columns: Sequence[NDArray[Any]], populations: Names, complete: NDArray[np.bool_], seed: int
) -> Rows:
    """Up to `SAMPLE_CELLS` distinct rows, shared out equally among the populations that have them.

    Rows are ranked by a sum of their values, so the draw depends on neither row order nor units.
    """
    ranks = np.zeros(len(complete))
    with np.errstate(invalid="ignore"):
        for index, column in enumerate(columns):
            values = column if complete.all() else column[complete]
            size = max(float(values.max()), -float(values.min())) or 1.0
            ranks += column * np.float64(np.sqrt(index + np.pi) / size)
    groups = [rows[np.argsort(ranks[rows])] for rows in group_rows(populations, complete)]
    groups = sorted((rows for rows in groups if len(rows)), key=len)
    drawn, room = [], SAMPLE_CELLS
    for index, rows in enumerate(groups):
        share = room // (len(groups) - index)
        if len(rows) > share:
            rows = rows[np.unique(draw_equally([np.arange(len(rows))], share, seed=seed))]
        drawn.append(rows)
        room -= len(rows)
    rows = np.concatenate(drawn)
    return np.asarray(rows[np.argsort(ranks[rows])])


@dataclass(frozen=True)
class Space:
    """The axes of the search: a point is `(transformed values - origin) @ axes`."""

    origin: Floats  # (markers,)
    axes: Floats  # (markers, d)
    blur: Floats  # (d, d): the covariance of detail that is too fine to tell states apart
    points: Floats  # (n, d), float32
    rows: Rows  # (n,): the place of each point in the sample, which strays have left


def _blur(ordered: Floats) -> float:
    """The finest scale that means something in one marker's sorted, transformed values."""
    steps = np.diff(ordered)
    ends = np.flatnonzero(steps)
    if len(ends) < 2:
        return 0.0
    ties = np.diff(ends, prepend=-1, append=len(steps))
    step = np.average(steps[ends], weights=np.minimum(ties[1:], ties[:-1]))
    return max(NOISE_BLUR * noise_level(ordered), STEP_BLUR * float(step))


def find_space(values: Floats, device: str) -> Space:
    """Standardise (markers, n) transformed values, and reduce them where the markers are many."""
    ordered = np.sort(values, axis=1)
    strays = min(STRAYS, values.shape[1] // 100)
    low, high = ordered[:, [strays]], ordered[:, [-1 - strays]]
    reach = np.where(high > low, (high - low) / 2, np.inf)
    rows = np.flatnonzero(((values >= low - reach) & (values <= high + reach)).all(0))
    values = values.take(rows, 1)
    origin, spread = values.mean(1, dtype=float), values.std(1, dtype=float)
    blur = np.array([_blur(marker) for marker in ordered]).clip(LEAST_BLUR * spread)
    axes = np.diag(1 / np.where(spread > 0, spread, 1))
    if len(values) > MAX_AXES:
        pca = fit_pca(moments(get_backend(device), values.T), max_components=COMPONENTS)
        axes = (pca.components / pca.scale).T
    points = (values.T - origin.astype(np.float32)) @ axes.astype(np.float32)
    return Space(
        origin, axes, (axes.T * blur**2) @ axes + 1e-6 * np.eye(axes.shape[1]), points, rows
    )
