"""The replicates' scores for the curves: less their blocks' offsets, and with cell counts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.effects.design import Replicates, combine
from gpuhet.analysis.effects.doses.series import DoseSeries
from gpuhet.analysis.effects.linear import fit_by_pattern
from gpuhet.analysis.effects.result import CELL_COUNT
from gpuhet.analysis.effects.summaries import Summaries


class AdjustedScores(NamedTuple):
    """The last feature is `CELL_COUNT`, where the number of cells means something."""

    values: Floats  # (replicates, features); NaN where a replicate lacks the feature
    weights: Floats  # likewise, but 0 there
    scales: pd.DataFrame  # see `Effects.scales`
    treatments: Codes  # of each replicate: those that the offsets were fitted with


def adjust_scores(
    design: Replicates,
    summaries: Summaries,
    series: Sequence[DoseSeries],
    dosings: Codes,
    reference: Mask,
) -> AdjustedScores:
    """Fit treatment plus block, and take out the offsets, which average 0 in the `reference`."""
    # Within a series, the dose says what was given, whatever the populations are called.
    names = np.where(design.among(design.controls), "", design.text("population"))
    for index, one in enumerate(series):
        names[one.replicates] = np.where(one.doses > 0, f"\0{index}", "")
    treatments, blocks = combine(names, dosings, design.text("line")), design.block_codes()

    def adjust(means: NDArray[Any], cell_variance: Floats) -> tuple[Floats, Floats]:
        values, weights = np.full(means.T.shape, np.nan), np.zeros(means.T.shape)
        fits = fit_by_pattern(means, design.cells, cell_variance, treatments, blocks)
        for columns, rows, weight, fit in fits:
            basis = reference[rows] if reference[rows].any() else slice(None)
            offsets = fit.offsets - fit.offsets[basis].mean(axis=0)
            values[np.ix_(rows, columns)] = means[np.ix_(columns, rows)].T - offsets
            weights[np.ix_(rows, columns)] = weight[:, None]
        return values, weights

    values, weights = adjust(summaries.means[0], summaries.cell_variance[0])
    scales = summaries.scales.copy()
    if design.fields is not None and CELL_COUNT not in scales.index:
        density = design.cells / design.fields
        usual = density[reference].mean() or density.mean()
        counts, count_weights = adjust(density[None] / usual - 1, np.zeros(1))
        values, weights = np.c_[values, counts], np.c_[weights, count_weights]
        scales.loc[CELL_COUNT] = np.nan, usual, usual
    return AdjustedScores(values, weights, scales, treatments)
