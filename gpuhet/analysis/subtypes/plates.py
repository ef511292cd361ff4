"""Which plates the populations are on, and whether groups merely follow them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.subtypes.agreement import rand_test
from gpuhet.analysis.table import Names
from gpuhet.core.notes import Note

FOLLOWS_P = 0.01
FOLLOWS_INDEX = 0.7  # adjusted Rand: enough by itself, in a panel too small to reach `FOLLOWS_P`


@dataclass(frozen=True)
class Placement:
    """Where the populations are."""

    codes: NDArray[np.intp]  # (populations,): their sets of plates, or -1 for all of the plates
    names: list[str]  # (populations,): the same in words, which are empty for all of the plates
    bridge_cells: float  # of the populations that are on every plate, per plate; inf with none


def place_populations(plates: Names, rows: list[Rows]) -> Placement:
    """Find the plates of each population, given its rows."""
    bins = len(plates.names) + 1
    counts = np.array([np.bincount(plates.codes[cells] + 1, minlength=bins)[1:] for cells in rows])
    used, counts = np.array(plates.names, object)[counts.any(0)], counts[:, counts.any(0)]
    everywhere = counts.all(1)
    codes = np.unique(counts > 0, axis=0, return_inverse=True)[1].ravel()
    bridge = counts[everywhere].sum(0).min() if everywhere.any() and counts.size else np.inf
    names = ["" if row.all() else " + ".join(used[row > 0]) for row in counts]
    return Placement(np.where(everywhere, -1, codes), names, float(bridge))


def plate_notes(placement: Placement, labels: NDArray[np.intp], seed: int) -> list[str]:
    """Say so if the groups coincide with plates."""
    placed = placement.codes >= 0
    plates, groups = placement.codes[placed], labels[placed]
    if len(set(plates)) < 2 or len(set(groups)) < 2:
        return []
    if len(set(plates)) == len(plates):
        return ["Each population has its own plates, so plate and group cannot be told apart."]
    index, p_value = rand_test(groups, plates, seed)
    if p_value > FOLLOWS_P and index < FOLLOWS_INDEX:
        return []
    return [
        Note(
            f"The groups coincide with plates (adjusted Rand index {index:.2f}, p = {p_value:.2g}), "
            "so they may be a plate effect. Normalising to controls on every plate would remove "
            "one.",
            "groups follow plates",
        )
    ]
