"""Reduce the cells to a mean for each sample, state and feature, one column at a time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Mask, blocks
from gpuhet.analysis.effects.samples import SampledCells
from gpuhet.analysis.scale import find_cofactor, off_scale, on_scale
from gpuhet.analysis.table import ReadColumn
from gpuhet.backend.threads import parallel_map
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

ALL = "all"  # in place of a state's number: every cell
CELL_COUNT = "cell_count"  # in place of a feature: the number of cells
STATE_SHARE = "state_share"  # likewise: the share of the cells that are in a state
PSEUDO_COUNT = 0.5  # cells, so that a count of zero has a logarithm
DISCOVERY = 0.05  # a q-value below this is a finding

MAX_MEANS = 500_000_000  # samples x features: 2 GB
MAX_MEANS_IN_STATES = 5_000_000  # with more, the states are compared only in their shares
FEW = 3  # so many extreme values in a sample are strays, if they are also under ...
STRAY_SHARE = 0.1  # ... this share of its cells
SCALE_VALUES = 2_000_000  # read to set the cofactors, over all the features ...
MIN_SCALE_CELLS = 4000  # ... but at least this many of each
CHUNK = 1 << 15  # cells at a time: their temporary arrays stay in the processor's cache
MIN_CELLS_IN_STATE = 3  # fewer in a replicate may all be strays from another state
ROUNDING = 1e-12  # a variance below this share of the mean square is rounding error


@dataclass(frozen=True)
class Summaries:
    """The samples' mean scores. Along the axis of states, all cells come first."""

    features: tuple[str, ...]
    means: NDArray[np.float32]  # (1 + states, features, samples), or only that of all cells
    cell_variance: Floats  # of the scores within a sample: shaped likewise, less the last axis
    cells: NDArray[np.intp]  # (1 + states, samples)
    fields: Floats | None  # (samples,); None where the number of cells means nothing
    scales: pd.DataFrame  # by feature: cofactor, centre, sd; the last is NaN for a constant


def counting_margin(cells: Any, log2_ratio: Any) -> Any:
    """The log2 ratio that counting alone could give `cells` and their controls, one time in 20."""
    both = (cells + PSEUDO_COUNT) * (1 + 2.0**-log2_ratio)
    return 2 * np.sqrt(4 / both) / np.log(2)


def summarise(
    read: ReadColumn,
    features: Sequence[str],
    sampled: SampledCells,
    reference: Mask,
    labels: NDArray[Any] | None,
    n_states: int,
    cofactors: Mapping[Hashable, float],
    raw: bool,
    notes: list[str],
) -> tuple[Summaries, Floats | None]:
    """Summarise each sample, in standard deviations of the `reference` samples' cells.

    `labels` holds each cell's state, or -1. A feature that is not in `cofactors` gets its own.
    With `raw`, the (features, samples) means in the table's own units are given too.
    """
    count = len(sampled.design)
    if count * len(features) > MAX_MEANS:
        raise InputError(
            f"{count:,} samples and {len(features):,} features make over {MAX_MEANS:,} means. "
            "Name fewer features."
        )

    def by_state(totals: NDArray[Any]) -> NDArray[Any]:
        # The first bin along each axis takes the cells that have no state, or no sample.
        table = totals.reshape(-1, count + 1)[:, 1:]
        return np.vstack([table.sum(axis=0), table[1:]])

    sample = sampled.of_cell.astype(np.intp) + 1
    bins = sample if labels is None else sample + (labels.astype(np.intp) + 1) * (count + 1)
    all_counts = state_counts = np.bincount(bins, minlength=(n_states + 1) * (count + 1))
    sample_counts = np.bincount(sample, minlength=count + 1)
    if count * len(features) * n_states > MAX_MEANS_IN_STATES:
        notes.append("In an experiment of this size, the states are compared only in their shares.")
        bins, all_counts, n_states = sample, sample_counts, 0
    size = len(all_counts)
    step = max(CHUNK, 4 * size)
    stride = max(1, len(sample) // max(SCALE_VALUES // len(features), MIN_SCALE_CELLS))
    means = np.empty((n_states + 1, len(features), count), np.float32)
    cell_variance = np.empty((n_states + 1, len(features)))
    raw_means = np.empty((len(features), count)) if raw else None
    scales, strays = np.empty((len(features), 3)), np.zeros(len(features), int)

    def summarise_feature(index: int) -> None:
        column = read(features[index])
        cofactor = cofactors.get(features[index]) or find_cofactor(column[::stride])
        extreme = _extreme_rows(column, column[::stride], cofactor)
        in_sample = np.bincount(sample[extreme], minlength=count + 1)
        few = (in_sample <= FEW) & (in_sample < STRAY_SHARE * sample_counts)
        if len(extreme := extreme[few[sample[extreme]]]):
            column = column.copy()
            column[extreme], strays[index] = np.nan, len(extreme)
        counts, (sums, squares, raw_sums) = all_counts.copy(), np.zeros((3, size))
        for chunk in blocks(len(column), step):
            where = bins[chunk]
            values = on_scale(column[chunk], cofactor).astype(np.float64)
            if (missing := ~np.isfinite(values)).any():
                values[missing] = 0
                counts -= np.bincount(where[missing], minlength=size)
            sums += np.bincount(where, values, size)
            squares += np.bincount(where, np.square(values, out=values), size)
            if raw:
                raw_sums += np.bincount(where, np.where(missing, 0, column[chunk]), size)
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
            # A feature may be constant in the controls, or within every sample.
            between = np.square(mean[0, stained] - centre).sum() / stained.sum()
            variances = (scatter[0, basis].sum() / freedom[0, basis].sum(), pooled[0], between)
            sd = np.sqrt(next((v for v in variances if v > ROUNDING * centre**2), np.nan))
            if raw_means is not None:
                raw_means[index] = by_state(raw_sums)[0] / counts[0]
        mean[1:][counts[1:] < MIN_CELLS_IN_STATE] = np.nan
        means[:, index] = (mean - centre) / sd
        cell_variance[:, index] = pooled / sd**2
        scales[index] = cofactor, centre, sd

    parallel_map(summarise_feature, range(len(features)))
    table = pd.DataFrame(scales, pd.Index(features, name="feature"), ["cofactor", "centre", "sd"])
    if constant := list(table.index[table["sd"].isna()]):
        notes.append(f"Constant or empty, and so not compared: {listed(constant)}.")
    if strays.any():
        notes.append(
            f"The effects leave out stray values that lie far beyond all others: "
            f"{strays.sum():,}, in {listed(table.index[strays > 0], 4)}."
        )
    cells_in = by_state(state_counts)
    return Summaries(
        tuple(features), means, cell_variance, cells_in, sampled.fields, table
    ), raw_means


def _extreme_rows(column: NDArray[Any], sample: NDArray[Any], cofactor: float) -> NDArray[np.intp]:
    """The rows that lie beyond the range of nearly all of a `sample`, by as much again."""
    sample = sample[np.isfinite(sample)]
    ends = max(FEW, len(sample) // 1000)
    if len(sample) < ends / STRAY_SHARE:
        return np.empty(0, np.intp)
    low, high = on_scale(
        np.partition(sample, [ends, -1 - ends])[[ends, -1 - ends]].astype(float), cofactor
    )
    low, high = off_scale(np.array([2 * low - high, 2 * high - low]), cofactor)
    if low == high or not (np.fmin.reduce(column) < low or np.fmax.reduce(column) > high):
        return np.empty(0, np.intp)
    return np.flatnonzero(((column < low) | (column > high)) & np.isfinite(column))
