"""From a cell table to the points that the consensus clusters: usable, z-scored and ranked.

Every population weighs the same in the z-scores, and cells and populations are ranked by their
values. So the points do not depend on names, row order, units or the number of cells.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.table import Names, Rows, group_rows, list_names, numeric_column
from gpuhet.backend.threads import parallel_map
from gpuhet.errors import InputError

Columns: TypeAlias = Sequence[NDArray[np.floating[Any]]]
Floats: TypeAlias = NDArray[np.float64]

MIN_PRESENT = 0.6  # share of each population's cells; two staining sets give each marker a half
CLIP = 6.0  # SDs: beyond it a few wild values would take clusters, and flatten their feature
CLIP_ROUNDS = 20  # each shrinks a lone outlier's pull about 20-fold or more
CLIP_SETTLED = 0.9  # stop clipping again once the SD keeps this share of its size
CONSTANT = 1e-12  # an SD below this share of the mean is rounding error
DUPLICATE = 0.99999  # |correlation| of one measurement in two units
PIECE_VALUES = 1 << 17  # a block of cells that stays in a core's cache
POOL_VALUES = 1 << 25  # float32: 128 MB of cells to draw from, however large the table


@dataclass(frozen=True)
class Morphometry:
    """The cells to draw from. Populations are in an order that their values alone decide."""

    populations: list[str]
    features: list[str]
    rows: list[Rows]  # each population's usable rows of the table
    points: NDArray[np.float32]  # (pool, features), z-scored
    ranked: Rows  # (pool,): rows of `points`, by population and then by the sum of the z-scores
    pool_sizes: Rows  # (populations,)
    means: Floats  # (populations, features), in the table's units
    z_means: Floats  # (populations, features), of the clipped z-scores
    z_variances: Floats
    notes: list[str]


def build_morphometry(
    cells: pd.DataFrame,
    features: Sequence[Hashable],
    populations: Names,
    wells: NDArray[np.integer[Any]] | None,
    *,
    min_cells: int,
    sample_size: int,
) -> Morphometry:
    """Set aside what cannot be used, saying so in the notes, and z-score the rest."""
    notes: list[str] = []
    columns = {str(name): numeric_column(cells, name) for name in features}
    gappy = {name for name, values in columns.items() if not np.isfinite(values).all()}
    groups = _measured_rows(columns, gappy, populations, min_cells, notes=[])
    shared = _shared_features(columns, gappy, list(groups.values()), wells, min_cells, notes)
    columns = {name: columns[name] for name in shared}
    groups = _measured_rows(columns, gappy, populations, min_cells, notes=notes)

    pieces = _Pieces(list(groups.values()), len(columns))
    means, centre, scale, z_means, z_variances = _scale_features(list(columns.values()), pieces)
    names, varies = np.array(shared, object), scale > 0
    if not varies.any():
        raise InputError(f"No feature varies between cells: {list_names(names)}.")
    if not varies.all():
        notes.append(f"Constant features were left out: {list_names(names[~varies])}.")
    used = np.flatnonzero(varies)
    sizes = np.array([len(rows) for rows in groups.values()])
    pool_sizes = np.minimum(sizes, max(POOL_VALUES // (len(used) * len(sizes)), sample_size))
    points, ranks = _pool_cells(
        [columns[name] for name in names[used]], pieces, centre[used], scale[used], pool_sizes
    )
    if filled := [name for name in names[used] if name in gappy]:
        _fill_gaps(points, ranks, [i for i, name in enumerate(names[used]) if name in gappy])
        notes.append(
            f"Some values of {list_names(filled)} are missing or infinite. Each was replaced by "
            "that of a similar cell of the same population."
        )
    if copies := _duplicates(points):
        pairs = [f"{names[used[copy]]} = {names[used[first]]}" for copy, first in copies.items()]
        notes.append(f"Duplicate features count once: {list_names(pairs)}.")
        kept = [names[index] for place, index in enumerate(used) if place not in copies]
        # Starting again keeps the copies out of the ranking too, so that they change nothing.
        again = build_morphometry(
            cells, kept, populations, wells, min_cells=min_cells, sample_size=sample_size
        )
        again.notes[:] = notes
        return again

    order = np.argsort(z_means[:, used].sum(1), kind="stable")
    return Morphometry(
        populations=np.array(list(groups), object)[order].tolist(),
        features=names[used].tolist(),
        rows=[pieces.groups[index] for index in order],
        points=points,
        ranked=np.concatenate([ranks[index] for index in order]),
        pool_sizes=pool_sizes[order],
        means=means[order][:, used],
        z_means=z_means[order][:, used],
        z_variances=z_variances[order][:, used],
        notes=notes,
    )
