"""The charts that compare markers: the S3 matrix, and mutual information."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from gpuhet.analysis.panel.apart import MAX_Q_VALUE
from gpuhet.analysis.s3.result import S3Result
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Grid, Points, texts
from gpuhet.report.drawing.layout import (
    WRITTEN_PITCH,
    colour_scale,
    dot_labels,
    extent,
    name_axis,
    number_axis,
    pitch_for,
)
from gpuhet.report.facts import usable_markers

Shown: TypeAlias = Literal["scores", "stderr", "z"]
SHOWN: dict[Shown, str] = {
    "scores": "S3 score",
    "stderr": "Monte Carlo error of S3",
    "z": "z of S3 (SDs from chance)",
}
DECIMALS = {"scores": 2, "stderr": 3, "z": 1}
SOURCE, TARGET = "Predicting marker (source)", "Predicted marker (target)"
Q_VALUE = "q (false discovery rate)"
MIN_CORRELATED = 6  # pairs, below which a correlation says nothing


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
    order = _clustered_order(result)
    names, usable = result.scores.index[order], usable_markers(result)[order]
    tables = {label: getattr(result, name) for name, label in SHOWN.items()}
    tables |= {Q_VALUE: result.q_values, "Compared across": result.n_populations}
    tables = {label: table.to_numpy(float)[np.ix_(order, order)] for label, table in tables.items()}
    judged = np.outer(usable, usable) & np.isfinite(tables[SHOWN["scores"]])
    rows, columns = np.nonzero(judged & (tables[Q_VALUE] <= MAX_Q_VALUE))
    rows, columns = rows[rows != columns], columns[rows != columns]

    pitch = pitch_for(len(order), 52, max(600, 13 * min(len(order), 64)))
    written = pitch >= WRITTEN_PITCH
    corner, radius = (0.33, 3.2) if written else (0, 2.4)
    dots = Points(columns + corner, rows - corner, colours.ORANGE, radius=radius)
    legend = [(f"Beyond chance (q ≤ {MAX_Q_VALUE})", colours.ORANGE)] if len(rows) else []
    legend += [] if judged.all() else [("Cannot tell", colours.PALE)]
    across = name_axis(TARGET, names, pitch)
    down = name_axis(SOURCE, names, pitch, down=True)
    label = SHOWN[shown]
    values = np.where(judged, tables.pop(label), np.nan)
    scale = colour_scale(label, (0, 1) if shown == "scores" else extent(values.clip(0), 0))
    grid = Grid(values, scale, DECIMALS[shown] if written else None, tables)
    title = "S3: markers that vary together between samples" if shown == "scores" else label
    return Chart(title, across, down, (grid, dots), tuple(legend))


def against_information(result: S3Result, information: pd.DataFrame) -> Chart | None:
    """S3 against mutual information, or None if no informative markers were stained together."""
    names, usable = result.scores.index, usable_markers(result)
    bits = information.reindex(index=names, columns=names).to_numpy(float)
    scores = result.symmetric.to_numpy()
    first, second = np.nonzero(np.triu(np.isfinite(bits + scores) & np.outer(usable, usable), 1))
    if not len(first):
        return None
    x, y = bits[first, second], scores[first, second]
    title = "Pairs that were stained together"
    if len(x) >= MIN_CORRELATED and np.ptp(x) and np.ptp(y):
        title += f" (r = {np.corrcoef(x, y)[0, 1]:.2f})"
    pairs = texts(f"{a} and {b}" for a, b in zip(names[first], names[second], strict=True))
    across = number_axis(
        "Mutual information in single cells (bits)", extent(x, 0, margin=0.05), 380
    )
    up = number_axis("S3 score, mean of both directions", extent(y, 0, 1, margin=0.05), 260)
    dots = Points(x, y, colours.BLUE, pairs, 4 if len(x) < 100 else 2.8)
    return Chart(title, across, up, (dots, dot_labels(across, up, x, y, pairs)))
