"""The charts that compare markers: all pairs by S3, and one pair in detail."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from gpuhet.analysis.panel.apart import MAX_Q_VALUE
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import SubpopulationModel
from gpuhet.report.drawing import colours, plots
from gpuhet.report.drawing.chart import Chart, Curve, Points
from gpuhet.report.drawing.layout import colour_scale, extent, name_axis, number_axis, row_axis
from gpuhet.report.facts import usable_markers
from gpuhet.report.vocabulary import Vocabulary

Shown: TypeAlias = Literal["scores", "stderr", "z"]
SHOWN: dict[Shown, tuple[str, int]] = {  # a label, and decimals
    "scores": ("S3 score", 2),
    "stderr": ("Monte Carlo error of S3", 3),
    "z": ("z of S3 (SDs from chance)", 1),
}
SOURCE, TARGET = "Predicting marker (source)", "Predicted marker (target)"
Q_VALUE = "q (false discovery rate)"
MIN_CORRELATED = 6  # pairs, below which a correlation says nothing
SIDE = 270


def _clustered_order(result: S3Result) -> list[int]:
    """The markers' places, with like next to like, and last those that cannot be judged."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    usable = usable_markers(result)
    order = np.flatnonzero(usable)
    if len(order) > 2:
        alike = np.nan_to_num(result.symmetric.to_numpy()[np.ix_(order, order)])
        distances = (1 - alike[np.triu_indices(len(order), 1)]).clip(0)
        order = order[leaves_list(linkage(distances, "average", optimal_ordering=True))]
    return [*order.tolist(), *np.flatnonzero(~usable).tolist()]


def matrix(result: S3Result, shown: Shown = "scores") -> Chart:
    """The clustered heat map of one of `SHOWN`. A dot marks the pairs that are beyond chance."""
    order, (label, decimals) = _clustered_order(result), SHOWN[shown]
    names, usable = result.scores.index[order], usable_markers(result)[order]
    tables = {heading: getattr(result, name) for name, (heading, _) in SHOWN.items()}
    tables |= {Q_VALUE: result.q_values, "Compared across": result.n_populations}
    tables = {name: table.to_numpy(float)[np.ix_(order, order)] for name, table in tables.items()}
    values = np.where(np.outer(usable, usable), tables.pop(label), np.nan)
    related = np.isfinite(values) & (tables[Q_VALUE] <= MAX_Q_VALUE)
    np.fill_diagonal(related, False)
    title = "S3: markers that vary together between samples" if shown == "scores" else label
    axes = name_axis(TARGET, names, 44), row_axis(SOURCE, names, 44 if len(names) < 9 else 24)
    scale = colour_scale(label, (0, 1) if shown == "scores" else extent(values.clip(0), 0))
    dots = {(f"Beyond chance (q ≤ {MAX_Q_VALUE})", colours.ORANGE): related}
    return plots.heat_map(title, *axes, values, scale, decimals=decimals, dots=dots, details=tables)


def against_information(result: S3Result, information: pd.DataFrame) -> Chart | None:
    """S3 against mutual information, or None if no informative markers were stained together."""
    names, usable = result.scores.index, usable_markers(result)
    bits = information.reindex(index=names, columns=names).to_numpy(float)
    scores = result.symmetric.to_numpy()
    first, second = np.nonzero(np.triu(np.isfinite(bits + scores) & np.outer(usable, usable), 1))
    if not len(first):
        return None
    x, y = bits[first, second], scores[first, second]
    title, label = "Pairs that were stained together", "Mutual information in single cells (bits)"
    if len(x) >= MIN_CORRELATED and np.ptp(x) and np.ptp(y):
        title += f" (r = {np.corrcoef(x, y)[0, 1]:.2f})"
    across = number_axis(label, extent(x, 0, margin=0.05), 380)
    up = number_axis("S3 score, mean of both directions", extent(y, 0, 1, margin=0.05), 260)
    pairs = names[first] + " and " + names[second]
    return Chart(title, across, up, plots.named_dots(across, up, x, y, pairs, radius=3))


def _names(result: S3Result, marker: str, model: SubpopulationModel | None) -> Sequence[object]:
    """Of a marker's subpopulations, which without the model are numbered."""
    return model.fits[marker].names if model else range(result.profiles[marker].fractions.shape[2])


def predicted(result: S3Result, source: str, target: str, model: Any, words: Vocabulary) -> Chart:
    """Each population's shares in `target`, against those that follow from `source`."""
    given, wanted = (result.profiles[marker] for marker in (source, target))
    y, transfer = 100 * wanted.fractions[0], 100 * result.matrix(source, target)
    shares = dict(zip(given.populations, given.fractions[0] @ transfer, strict=True))
    unknown, (rows, kinds) = np.full(y.shape[1], np.nan), np.indices(y.shape).reshape(2, -1)
    x = np.concatenate([shares.get(name, unknown) for name in wanted.populations])
    dots = Points(x, y.ravel(), "", np.array(wanted.populations, object)[rows], 3.2, kinds=kinds)
    up = number_axis(f"Observed share in {target} (%)", extent(y, 0, margin=0.04), SIDE)
    across = replace(up, label=f"Share predicted from {source} (%)")
    diagonal = Curve(
        np.array([up.low, up.high]), np.array([up.low, up.high]), colours.GREY, "guide"
    )
    title = f"{target} in each {words.population}, as predicted from {source}"
    return Chart(
        title, across, up, (diagonal, dots), colours.in_order(_names(result, target, model))
    )


def transfer(result: S3Result, source: str, target: str, model: Any) -> Chart:
    """Where the cells of each subpopulation of `source` are inferred to be in `target`."""
    values, title = 100 * result.matrix(source, target), f"Transfer matrix, {source} to {target}"
    pitch = min(48, SIDE / max(values.shape))
    across = name_axis(f"Subpopulation of {target}", _names(result, target, model), pitch)
    down = row_axis(f"Subpopulation of {source}", _names(result, source, model), pitch)
    scale = colour_scale("Share of the row's cells (%)", (0, 100))
    return plots.heat_map(title, across, down, values, scale, decimals=0)


def two_states(result: S3Result, source: str, target: str, words: Vocabulary) -> Chart:
    """Each population's share of cells in the upper of two subpopulations, in both markers."""
    x, y = (100 * result.two_state[marker].to_numpy(float) for marker in (source, target))
    across = number_axis(f"Cells in the upper part of {source} (%)", extent(x, margin=0.06), SIDE)
    up = number_axis(f"Cells in the upper part of {target} (%)", extent(y, margin=0.06), SIDE)
    marks = plots.named_dots(across, up, x, y, result.two_state.index)
    return Chart(f"{source} and {target} in the {words.populations}", across, up, marks)
