"""Count the states' cells, and find the states that are really one batch, plate or sample."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.states.boundaries import Labels
from gpuhet.analysis.table import Names, code_names

CONFINED = 0.9  # of a state's cells, if every batch or sample had the same number of cells
MIN_CELLS = 50  # of a batch or sample: a smaller one may lack a state by chance
MIN_SAMPLES = 4  # among fewer, one sample may well be a whole arm of the study
BATCHES = ("batch", "plate")
SAMPLES = ("sample", "file", "well")


def count_cells(labels: Labels, groups: Names, n_states: int, weights: Any = None) -> pd.DataFrame:
    """Group x state counts, without the groups that have no labelled cell. No state is -1."""
    places = (groups.codes + 1) * np.int64(n_states + 1) + (labels + 1)
    shape = (len(groups.names) + 1, n_states + 1)
    counts = pd.DataFrame(
        np.bincount(places, weights, shape[0] * shape[1]).astype(int).reshape(shape)[1:, 1:],
        pd.Index(groups.names, name="population"),
        pd.RangeIndex(n_states, name="state"),
    )
    return counts[counts.sum(axis=1) > 0]


def _sources(counts: pd.DataFrame) -> pd.DataFrame:
    """Where each state's cells would come from, if the groups were of one size."""
    counts = counts[counts.sum(axis=1) >= MIN_CELLS]
    shares = counts.div(counts.sum(axis=1), axis=0)
    return (shares / shares.sum()).fillna(0)


def find_confined(
    cells: pd.DataFrame,
    labels: Labels,
    counts: pd.DataFrame,
    unusual: Collection[str],
    weights: Any,
) -> dict[int, str]:
    """Say where nearly all of a state's cells are, as "plate P2", for the states that have a place.

    `counts` are those of the populations, of which some may be `unusual`.
    """
    places: dict[int, str] = {}
    for column in (name for name in (*BATCHES, *SAMPLES) if name in cells):
        sources = _sources(count_cells(labels, code_names(cells[column]), counts.shape[1], weights))
        if len(sources) >= (2 if column in BATCHES else MIN_SAMPLES):
            for state in np.flatnonzero(sources.max() >= CONFINED).tolist():
                places.setdefault(state, f"{column} {sources[state].idxmax()}")
    sources = _sources(counts)
    for state in np.flatnonzero(sources[sources.index.isin(unusual)].sum() >= CONFINED).tolist():
        places.setdefault(state, "the unusual samples")
    return dict(sorted(places.items()))
