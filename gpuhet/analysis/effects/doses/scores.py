"""The replicates' scores for the curves: less their blocks' offsets, and with cell counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.design.result import Design
from gpuhet.analysis.design.structure import combine
from gpuhet.analysis.effects.doses.series import DoseSeries
from gpuhet.analysis.effects.layout import Layout, by_pattern
from gpuhet.analysis.effects.summaries import CELL_COUNT, Summaries
from gpuhet.analysis.scale import on_scale


class AdjustedScores(NamedTuple):
    """The last feature is `CELL_COUNT`, where the number of cells means something."""

    values: Floats  # (samples, features); NaN where a sample lacks the feature
    offsets: Floats  # likewise: what was taken out
    weights: Floats  # likewise, but 0 there
    scales: pd.DataFrame  # see `Effects.scales`
    treatments: Codes  # of each sample: those that the offsets were fitted with


def adjust_scores(
    design: Design,
    summaries: Summaries,
    raw_means: Floats | None,
    series: Sequence[DoseSeries],
    dosings: Codes,
    reference: Mask,
) -> AdjustedScores:
    """Fit treatment plus block, and take out the offsets, which average 0 in the `reference`.

    Given `raw_means`, the scores are those of the means in the table's units. The mean of the
    cells' own scores is not linear in the share of the cells that respond.
    """
    # Within a series, the dose says what was given, whatever the populations are called.
    names = np.where(design.control, "", design.label("compared"))
    for index, one in enumerate(series):
        names[one.replicates] = np.where(one.doses > 0, f"\0{index}", "")
    treatments, cells = combine(names, dosings, design.label("context")), summaries.cells[0]
    whole = Layout(treatments, dosings, design.blocks(), treatments, np.empty((len(design), 0)))
    means, cell_variance, scales = summaries.means[0], summaries.cell_variance[0], summaries.scales
    if raw_means is not None:
        parts = zip(raw_means, scales.to_numpy(), strict=True)
        means = np.array([(on_scale(raw, c) - centre) / sd for raw, (c, centre, sd) in parts])
    if summaries.fields is not None and CELL_COUNT not in scales.index:
        density = cells / summaries.fields
        usual = density[reference].mean() or density.mean()
        means, cell_variance = np.vstack([means, density / usual - 1]), np.r_[cell_variance, 0]
        scales = scales.copy()
        scales.loc[CELL_COUNT] = np.nan, usual, usual

    offsets, weights = np.zeros((2, *means.T.shape))
    is_count = scales.index == CELL_COUNT
    for kind in map(np.flatnonzero, (~is_count, is_count)):
        for columns, rows, values in by_pattern(means[kind]):
            layout, where = whole.take(rows), np.ix_(rows, kind[columns])
            weight = layout.weigh(values, cells[rows], cell_variance[kind[columns]])
            fitted = layout.model(weight).fit(values).offsets
            basis = reference[rows] if reference[rows].any() else slice(None)
            offsets[where], weights[where] = fitted - fitted[basis].mean(axis=0), weight[:, None]
    return AdjustedScores(means.T - offsets, offsets, weights, scales, treatments)
