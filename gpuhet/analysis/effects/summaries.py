"""Reduce the cells to a mean for each replicate, state and feature, one column at a time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Mask, blocks
from gpuhet.analysis.effects.design import Replicates
from gpuhet.analysis.scale import find_cofactor, on_scale
from gpuhet.analysis.table import numeric_column
from gpuhet.backend.threads import parallel_map

SCALE_VALUES = 2_000_000  # read to set the cofactors, over all the features ...
MIN_SCALE_CELLS = 4000  # ... but at least this many of each
CHUNK = 1 << 15  # cells at a time: their temporary arrays stay in the processor's cache
MIN_CELLS_IN_STATE = 3  # fewer in a replicate may all be strays from another state
ROUNDING = 1e-12  # a variance below this share of the mean square is rounding error


@dataclass(frozen=True)
class Summaries:
    """The replicates' mean scores. Along the axis of states, all cells come first."""

    features: tuple[str, ...]
    means: NDArray[np.float32]  # (1 + states, features, replicates); NaN without cells
    cells: NDArray[np.intp]  # (1 + states, replicates)
    cell_variance: Floats  # (1 + states, features): of the scores, within a replicate
    scales: pd.DataFrame  # by feature: cofactor, centre, sd; the last is NaN for a constant


def summarise(
    cells: pd.DataFrame,
    features: Sequence[str],
    design: Replicates,
    reference: Mask,
    labels: NDArray[Any] | None,
    n_states: int,
    cofactors: Mapping[Hashable, float],
) -> Summaries:
    """Summarise each replicate, in standard deviations of the `reference` replicates' cells.

    `labels` holds each cell's state, or -1. A feature that is not in `cofactors` gets its own.
    """
    # The first bin along each axis takes the cells that have no state, or no replicate.
    shape = (n_states + 1, len(design) + 1)
    bins = design.of_cell.astype(np.intp) + 1
    if labels is not None:
        bins += (labels.astype(np.intp) + 1) * shape[1]
    size = shape[0] * shape[1]
    all_counts = np.bincount(bins, minlength=size)
    step = max(CHUNK, 4 * size)
    stride = max(1, len(cells) // max(SCALE_VALUES // len(features), MIN_SCALE_CELLS))
    means = np.empty((shape[0], len(features), len(design)), np.float32)
    cell_variance = np.empty((shape[0], len(features)))
    scales = np.empty((len(features), 3))

    def by_state(totals: NDArray[Any]) -> NDArray[Any]:
        table = totals.reshape(shape)[:, 1:]
        return np.vstack([table.sum(axis=0), table[1:]])

    def summarise_feature(index: int) -> None:
        column = numeric_column(cells, features[index])
        cofactor = cofactors.get(features[index]) or find_cofactor(column[::stride])
        counts, sums, squares = all_counts.copy(), np.zeros(size), np.zeros(size)
        for chunk in blocks(len(column), step):
            where = bins[chunk]
            values = on_scale(column[chunk], cofactor).astype(np.float64)
            if (missing := ~np.isfinite(values)).any():
                values[missing] = 0
                counts -= np.bincount(where[missing], minlength=size)
            sums += np.bincount(where, values, size)
            squares += np.bincount(where, np.square(values, out=values), size)
        counts, sums, squares = by_state(counts), by_state(sums), by_state(squares)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = sums / counts
            scatter = np.nan_to_num(squares - sums * mean)
            scatter[scatter < ROUNDING * squares] = 0
            freedom = np.maximum(counts - 1, 0)
            pooled = scatter.sum(axis=1) / freedom.sum(axis=1)
            stained = counts[0] > 0
            basis = reference & stained if (reference & stained).any() else stained
            centre = mean[0, basis].sum() / basis.sum()
            # A feature may be constant in the controls, or within every replicate.
            between = np.square(mean[0, stained] - centre).sum() / stained.sum()
            variances = (scatter[0, basis].sum() / freedom[0, basis].sum(), pooled[0], between)
            sd = np.sqrt(next((v for v in variances if v > ROUNDING * centre**2), np.nan))
        mean[1:][counts[1:] < MIN_CELLS_IN_STATE] = np.nan
        means[:, index] = (mean - centre) / sd
        cell_variance[:, index] = pooled / sd**2
        scales[index] = cofactor, centre, sd

    parallel_map(summarise_feature, range(len(features)))
    table = pd.DataFrame(scales, pd.Index(features, name="feature"), ["cofactor", "centre", "sd"])
    return Summaries(tuple(features), means, by_state(all_counts), cell_variance, table)
