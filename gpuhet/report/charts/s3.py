"""The charts that compare markers: the S3 matrix, and mutual information."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from gpuhet.analysis.panel.apart import MAX_Q_VALUE
from gpuhet.analysis.s3.result import S3Result
from gpuhet.report.answers.markers import usable_markers
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Grid, Numbers, Points, texts
from gpuhet.report.drawing.layout import (
    WRITTEN_PITCH,
    colour_scale,
    dot_labels,
    extent,
    name_axis,
    number_axis,
    pitch_for,
)

Shown: TypeAlias = Literal["scores", "stderr", "z"]
SHOWN: dict[Shown, str] = {
    "scores": "S3 score",
    "stderr": "Monte Carlo error of S3",
    "z": "z (SDs from shuffled populations)",
}
MIN_CORRELATED = 6  # pairs, below which a correlation says nothing


def clustered_order(result: S3Result) -> list[int]:
    """The markers' places, with like next to like, and last those that cannot be judged."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    usable = usable_markers(result)
    order = np.flatnonzero(usable)
    if len(order) > 2:
        alike = np.nan_to_num(result.symmetric.to_numpy()[np.ix_(order, order)])
        distances = (1 - alike[np.triu_indices(len(order), 1)]).clip(0)
        order = order[leaves_list(linkage(distances, "average", optimal_ordering=True))]
    return [*order.tolist(), *np.flatnonzero(~usable).tolist()]


def matrix(result: S3Result, shown: Shown = "scores", room: float = 600) -> Chart:
    """The clustered heat map. A dot marks the pairs that are beyond chance."""
    order = clustered_order(result)
    names, usable = result.scores.index[order], usable_markers(result)[order]

    def ordered(table: pd.DataFrame) -> Numbers:
        return np.asarray(table.to_numpy(float)[np.ix_(order, order)])

    tables = {"scores": result.scores, "stderr": result.stderr, "z": result.z}
    details = {SHOWN[name]: ordered(tables[name]) for name in SHOWN}
    details["q (false discovery rate)"] = q_values = ordered(result.q_values)
    details["Populations"] = ordered(result.n_populations)
    values = np.where(np.outer(usable, usable), details.pop(SHOWN[shown]), np.nan)
    rows, columns = np.nonzero(
        (q_values <= MAX_Q_VALUE) & np.isfinite(values) & ~np.eye(len(order), dtype=bool)
    )
    pitch = pitch_for(len(order), 52, max(room, 13 * min(len(order), 64)))
    written = pitch >= WRITTEN_PITCH
    corner = 0.33 * written
    scale = colour_scale(SHOWN[shown], (0, 1) if shown == "scores" else extent(values.clip(0), 0))
    legend = [(f"Beyond chance (q ≤ {MAX_Q_VALUE})", colours.ORANGE)] * bool(len(rows))
    legend += [("Cannot tell", colours.PALE)] * bool(np.isnan(values).any())
    return Chart(
        f"How well each marker predicts each other: {SHOWN[shown]}",
        name_axis("Predicted marker (target)", names, pitch),
        name_axis("Predicting marker (source)", names, pitch, down=True),
        (
            Grid(
                values,
                scale,
                {"scores": 2, "stderr": 3, "z": 1}[shown] if written else None,
                details,
            ),
            Points(columns + corner, rows - corner, colours.ORANGE, radius=3.2 if written else 2.4),
        ),
        tuple(legend),
    )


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
