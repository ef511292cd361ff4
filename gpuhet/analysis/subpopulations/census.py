"""Count a table's cells by well and subpopulation, and turn the counts into profiles."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.strata import stratify
from gpuhet.analysis.subpopulations.mixtures.labelling import (
    CHUNK,
    Labeller,
    stack_rows,
)
from gpuhet.analysis.subpopulations.model import Profiles
from gpuhet.analysis.subpopulations.variation import plates_differ, population_variation
from gpuhet.analysis.table import Names, number_combinations


class Census:
    """Sorts the rows into *wells*: cells that share population, plate, well and staining set."""

    def __init__(
        self, populations: Names, plates: Names | None, wells: Names | None, sets: Names | None
    ) -> None:
        self.populations, self.plates, self.sets = populations, plates, sets
        named = filter(None, (populations, plates, wells, sets))
        self.well_of = number_combinations(named, len(populations.codes))
        self.n_wells = int(self.well_of.max()) + 1

        def per_well(names: Names | None) -> NDArray[np.intp]:
            codes = np.full(self.n_wells, -1)
            if names is not None:
                codes[self.well_of] = names.codes
            return codes

        self.population_of, self.plate_of, self.set_of = map(per_well, (populations, plates, sets))

    def count(self, columns: Sequence[NDArray[Any]], labeller: Labeller) -> Floats:
        """The stained cells, as (replicates, wells, k)."""
        chunks = blocks(len(self.well_of), max(CHUNK, 64 * self.n_wells))
        parts = (
            labeller.count(stack_rows(columns, c), self.well_of[c], self.n_wells) for c in chunks
        )
        return reduce(np.add, parts)

    def profiles(
        self, counts: Floats, min_cells: int, staining_set: int | None = None
    ) -> Profiles | None:
        """The profiles of the populations with enough cells, or None if there are none."""
        sizes = counts[0].sum(1) * (self.population_of >= 0)
        if staining_set is not None:
            sizes *= self.set_of == staining_set
        enough = np.bincount(self.population_of + 1, sizes)[self.population_of + 1] >= min_cells
        if not (wells := enough & (sizes > 0)).any():
            return None
        counts, plates = counts[:, wells], self.plate_of[wells]
        present, populations = np.unique(self.population_of[wells], return_inverse=True)
        pooled = np.zeros((len(counts), len(present), counts.shape[2]))
        np.add.at(pooled.swapaxes(0, 1), populations, counts.swapaxes(0, 1))
        names = (*(self.plates.names if self.plates else ()), "")
        plates_of: list[list[str]] = [[] for _ in present]
        for population, plate in np.unique([populations, plates], axis=1).T:
            plates_of[population].append(names[plate])
        layout = tuple(map(tuple, plates_of))
        strata, entangled = stratify(layout)
        informative, variation = population_variation(
            counts[0], populations, plates * (not entangled), np.array(strata)
        )
        return Profiles(
            populations=tuple(self.populations.names[code] for code in present),
            fractions=pooled / pooled.sum(2, keepdims=True),
            cells=pooled[0].sum(1).astype(np.int64),
            plates=layout if self.plates else None,
            informative=informative,
            variation=variation,
            plate_effect=plates_differ(counts[0], populations, plates),
        )
