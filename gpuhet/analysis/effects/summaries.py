"""From the cells' totals to a mean score for each sample, state and feature."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.effects.samples import SampledCells
from gpuhet.analysis.linear import indicator
from gpuhet.analysis.scale import FEW, STRAY_SHARE
from gpuhet.analysis.totals import COUNT, Totals
from gpuhet.backend.threads import parallel_map
from gpuhet.core.names import listed

ALL = "all"  # in place of a state's number: every cell
CELL_COUNT = "cell_count"  # in place of a feature: the number of cells
STATE_SHARE = "state_share"  # likewise: the share of the cells that are in a state
PSEUDO_COUNT = 0.5  # cells, so that a count of zero has a logarithm
DISCOVERY = 0.05  # a q-value below this is a finding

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
    totals: Totals,
    features: Sequence[str],
    sampled: SampledCells,
    reference: Mask,
    notes: list[str],
) -> tuple[Summaries, Floats]:
    """Summarise each sample, in standard deviations of the `reference` samples' cells.

    The (features, samples) means in the table's own units are given too.
    """
    tally, count, used = totals.tally, len(sampled.design), sampled.of_row >= 0
    cells = np.zeros((count, totals.cells.shape[1]), np.intp)
    np.add.at(cells, sampled.of_row[used], totals.cells[used])
    cells[:, 0] = cells.sum(axis=1)
    if tally.shape[0] <= tally.n_states:
        notes.append("In an experiment of this size, the states are compared only in their shares.")
    places = tally.scale.index.get_indexer(features)
    by_sample, strays = _by_sample(totals, sampled, cells[:, 0])
    chosen = partial(np.take, indices=places, axis=-1)
    counts, sums, squares, measured = parallel_map(chosen, np.moveaxis(by_sample, -1, 0))
    del by_sample

    with np.errstate(invalid="ignore", divide="ignore"):  # arrays are (states, samples, features)
        mean = sums / counts
        scatter = np.nan_to_num(squares - sums * mean)
        scatter[scatter < ROUNDING * squares] = 0
        freedom = np.maximum(counts - 1, 0)
        pooled = scatter.sum(axis=1) / freedom.sum(axis=1)
        stained = counts[0] > 0
        basis = stained & (reference[:, None] | ~stained[reference].any(axis=0))
        centre = mean[0].sum(axis=0, where=basis) / basis.sum(axis=0)
        variance = scatter[0].sum(axis=0, where=basis) / freedom[0].sum(axis=0, where=basis)
        # A feature may be constant in the controls, or within every sample.
        between = np.square(mean[0] - centre).sum(axis=0, where=stained) / stained.sum(axis=0)
        variances = [variance, pooled[0], between]
        sd = np.sqrt(np.select([v > ROUNDING * centre**2 for v in variances], variances, np.nan))
        raw_means = (measured[0] / counts[0]).T
    mean[1:][counts[1:] < MIN_CELLS_IN_STATE] = np.nan
    means = ((mean - centre) / sd).transpose(0, 2, 1).astype(np.float32, order="C")

    scales = tally.scale.iloc[places][["cofactor"]].assign(centre=centre, sd=sd)
    if constant := list(scales.index[np.isnan(sd)]):
        notes.append(f"Constant or empty, and so not compared: {listed(constant)}.")
    if (strays := strays[places]).any():
        notes.append(
            f"The effects leave out stray values that lie far beyond all others: "
            f"{strays.sum():,}, in {listed(scales.index[strays > 0], 4)}."
        )
    summaries = Summaries(
        tuple(features), means, pooled / sd**2, cells.T.copy(), sampled.fields, scales
    )
    return summaries, raw_means


def _by_sample(totals: Totals, sampled: SampledCells, cells: Codes) -> tuple[Floats, Codes]:
    """(1 + states, samples, features, 4) totals without strays, and each feature's strays."""
    (n_parts, n_groups), n_features = totals.tally.shape, totals.sums.shape[1]
    of_group = np.full(n_groups, -1)
    np.maximum.at(of_group, totals.tally.group, sampled.of_row)
    # An extra, last sample collects the groups that belong to no sample, and is dropped below.
    size = len(cells) + 1
    of_bin = (np.arange(n_parts)[:, None] * size + of_group % size).ravel()
    sums = indicator(of_bin, n_parts * size) @ totals.sums.reshape(len(of_bin), -1)
    sums = sums.reshape(-1, n_features, 4)

    bins, features, beyond = totals.extremes
    sample = of_bin[bins] % size
    pair = np.unique(sample * n_features + features, return_inverse=True)[1]
    in_sample = np.bincount(pair, beyond[:, COUNT])[pair]
    stray = (in_sample <= FEW) & (in_sample < STRAY_SHARE * np.append(cells, 0)[sample])
    np.add.at(sums, (of_bin[bins[~stray]], features[~stray]), beyond[~stray])
    sums = sums.reshape(n_parts, size, n_features, 4)[:, :-1]
    for of_state in sums[1:]:
        sums[0] += of_state
    return sums, np.bincount(features[stray], beyond[stray, COUNT], n_features).astype(int)
