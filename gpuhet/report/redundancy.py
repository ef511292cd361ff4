"""What the S3 scores allow one to say about dropping a marker."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.panel.advice import Panel
from gpuhet.analysis.s3.result import S3Result

MAX_Q_VALUE = 0.05  # of many pairs some score high by chance, so the rate over all of them counts
ERRORS = 2  # Monte Carlo errors by which a score must clear the bar, whatever the seed

KEEP = "Keep"
NUCLEAR = "Keep: finds the nuclei"
REDUNDANT = "Could be dropped"
BORDERLINE = "Borderline"
UNCOVERED = "No stand-in"
UNKNOWN = "Cannot tell"
VERDICTS = (KEEP, NUCLEAR, UNCOVERED, BORDERLINE, REDUNDANT, UNKNOWN)


def usable_markers(result: S3Result) -> NDArray[np.bool_]:
    """The markers whose scores mean something: all but those known to be uninformative."""
    return np.asarray(result.informative.to_numpy(bool, na_value=True))


def stands_in(result: S3Result, min_score: float) -> NDArray[np.bool_]:
    """Source x target: whether the source predicts the target well, and beyond doubt."""
    usable = usable_markers(result)
    high = (result.scores - ERRORS * result.stderr).to_numpy() >= min_score
    beyond_chance = result.q_values.to_numpy() <= MAX_Q_VALUE
    return np.asarray(
        high & beyond_chance & np.outer(usable, usable) & ~np.eye(len(usable), dtype=bool)
    )


def chance_scatter(result: S3Result) -> float:
    """How far from 0 chance takes the score of unrelated markers: two SDs, for a typical pair.

    A score is z over the mean of the two markers' own z, and by chance z has an SD of 1.
    """
    return 2 / float(np.nanmedian(np.diag(result.z)[usable_markers(result)]))


def verdicts(result: S3Result, panel: Panel) -> pd.DataFrame:
    """`Panel.coverage` with a `verdict` for each marker, and its stand-in's `q` and `reverse` S3.

    A marker that the panel covers is only borderline unless its stand-in is beyond doubt.
    """
    table, names = panel.coverage, result.scores.index
    status = table["status"].to_numpy()
    sources, targets = names.get_indexer(table["stand_in"]), names.get_indexer(table.index)
    sure = stands_in(result, panel.min_score)[sources, targets]
    cases = {
        KEEP: status == "in panel",
        NUCLEAR: table.index == result.control_marker,
        UNKNOWN: status == "not informative",
        UNCOVERED: status == "not covered",
        REDUNDANT: sure,
    }
    other = (sources >= 0) & (sources != targets)
    table = table.assign(
        verdict=np.select(list(cases.values()), list(cases), BORDERLINE),
        has_stand_in=other,
        q=np.where(other, result.q_values.to_numpy()[sources, targets], np.nan),
        reverse=np.where(other, result.scores.to_numpy()[targets, sources], np.nan),
    )
    return table.sort_values(
        "verdict", key=lambda column: column.map(VERDICTS.index), kind="stable"
    )
