"""The charts that compare markers: the S3 matrix, one pair, and mutual information."""

from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from gpuhet.analysis.panel.apart import MAX_Q_VALUE
from gpuhet.analysis.s3.result import S3Result
from gpuhet.report.charts import colours
from gpuhet.report.charts.chart import (
    Axis,
    Chart,
    Grid,
    Numbers,
    Points,
    colour_scale,
    extent,
    name_axis,
    number_axis,
    pitch_for,
    texts,
)
from gpuhet.report.charts.marker_charts import subpopulation_names
from gpuhet.report.redundancy import usable_markers

Shown: TypeAlias = Literal["scores", "stderr", "z"]
SHOWN: dict[Shown, str] = {
    "scores": "S3 score",
    "stderr": "Monte Carlo error of S3",
    "z": "z (SDs from shuffled populations)",
}
WRITTEN_PITCH = 32  # the smallest cell that holds a number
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


def matrix(result: S3Result, shown: Shown = "scores") -> Chart:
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
    pitch = pitch_for(len(order), 52, max(640, 13 * min(len(order), 64)))
    written = pitch >= WRITTEN_PITCH
    corner = 0.33 * written
    scale = colour_scale(SHOWN[shown], (0, 1) if shown == "scores" else extent(values.clip(0), 0))
    legend = [(f"Beyond chance (q ≤ {MAX_Q_VALUE})", colours.ORANGE)] * bool(len(rows))
    legend += [("Cannot tell", colours.PALE)] * bool(np.isnan(values).any())
    return Chart(
        "How well each marker predicts each other",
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


class Pairs:
    """The charts of any pair of markers. They share their parts, so that a page can hold all."""

    def __init__(self, result: S3Result) -> None:
        self._result = result
        self._scale = colour_scale("Share of the row's cells (%)", (0, 100))

    @cached_property
    def _states(self) -> dict[str, tuple[Axis, Axis]]:
        """Each marker's subpopulations, across and down."""
        sizes = {marker: p.fractions.shape[2] for marker, p in self._result.profiles.items()}
        pitch = pitch_for(max(sizes.values()), 56, 290)
        return {
            marker: (
                name_axis(f"Subpopulation of {marker}", range(k), pitch),
                name_axis(f"Subpopulation of {marker}", subpopulation_names(k), pitch, down=True),
            )
            for marker, k in sizes.items()
        }

    @cached_property
    def _bright(self) -> dict[str, tuple[Axis, Numbers]]:
        table = 100 * self._result.two_state
        return {
            marker: (number_axis(f"Cells bright in {marker} (%)", extent(v, margin=0.06), 290), v)
            for marker, v in zip(table.columns, table.to_numpy(float).T, strict=True)
        }

    @cached_property
    def _populations(self) -> Numbers:
        return texts(self._result.two_state.index)

    def transfer(self, source: str, target: str) -> Chart:
        """Where the cells of each subpopulation of `source` are inferred to be in `target`."""
        across, down = self._states[target][0], self._states[source][1]
        values = 100 * self._result.matrix(source, target)
        fits = across.length / len(across.names) >= 24
        return Chart(
            "Transfer matrix", across, down, (Grid(values, self._scale, 0 if fits else None),)
        )

    def two_states(self, source: str, target: str) -> Chart:
        """Each population's bright share in the two markers."""
        (across, x), (up, y) = self._bright[source], self._bright[target]
        return Chart("Populations", across, up, (Points(x, y, colours.BLUE, self._populations),))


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
    return Chart(
        title,
        number_axis("Mutual information in single cells (bits)", extent(x, 0, margin=0.05), 380),
        number_axis("S3 score, mean of both directions", extent(y, 0, 1, margin=0.05), 260),
        (Points(x, y, colours.BLUE, pairs, 4 if len(x) < 100 else 2.8),),
    )
