"""Small facts about a run, which several answers, charts and sections need."""

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.s3.result import S3Result
from gpuhet.core.names import find_column
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, listed
from gpuhet.store.findings import Findings


def census(results: Findings, words: Vocabulary) -> str:
    """As "48,600 cells of 54 patients"."""
    cells = results.populations["cells"]
    return f"{counted(int(cells.sum()), words.row)} of {counted(len(cells), words.population)}"


def classes_of(results: Findings) -> pd.Series | None:
    """Each population's known class, where the results have those."""
    name, rows = results.settings.get("classes"), results.well_profiles
    if not name or rows is None or not (column := find_column(name, list(map(str, rows)))):
        return None
    classes = rows[column].groupby(rows["population"].astype(str)).first()
    return classes.dropna().astype(str)


def flagged(results: Findings, column: str) -> list[str]:
    """The populations that are a "control", "positive" or "unusual"."""
    return list(results.populations.index[results.populations[column].astype(bool)])


def lost_fields(results: Findings) -> pd.DataFrame:
    """The fields that were excluded, or that failed."""
    return results.fields[results.fields["status"] != "ok"]


def normalised(results: Findings) -> bool:
    """Whether normalisation changed any value."""
    return results.gains is not None and bool(results.gains.changed.any(axis=None))


def control_names(effects: Effects) -> str:
    """The controls, without their contexts."""
    design, names = effects.design, list(effects.controls)
    if design and design.control.any() and set(names) <= set(design.label("compared")):
        names = pd.unique(design.label("treatment")[design.control])
    return listed(names, 3)


def controls_of(effects: Effects, population: str) -> pd.Series:
    """The names of the controls that a population is compared with."""
    if effects.design is None:
        return pd.Series(effects.controls)
    labels, context = effects.design.labels, effects.populations["context"][population]
    return labels["compared"][labels["control"] & (labels["context"] == context)]


def has_comparisons(results: Findings) -> bool:
    """Whether there are effects against controls, or of doses. With only classes there are none."""
    effects = results.effects
    return effects is not None and bool(len(effects.populations) or len(effects.curves))


def replication(effects: Effects, words: Vocabulary) -> tuple[str, str]:
    """What a replicate is, and what replicates are compared within, if anything."""
    unit = (effects.replicate or ("population",))[-1]
    return words.population if unit == "population" else unit, listed(effects.block)


def antibodies(panel: Panel) -> pd.DataFrame:
    """The rows of `Panel.coverage` that a panel could do without."""
    return panel.coverage[panel.coverage["reason"] != verdicts.NOT_AN_ANTIBODY]


def stained_apart(results: Findings) -> bool:
    """Whether S3 judged some pair, for want of cells that have both markers."""
    information, panel = results.mutual_information, results.panel
    if information is None or panel is None or panel.variance_kept is None:
        return True
    return bool(np.triu(information.isna().to_numpy(), 1).any())


def usable_markers(result: S3Result) -> Mask:
    """The markers whose scores mean something: all but those known to be uninformative."""
    return np.asarray(result.informative.to_numpy(bool, na_value=True))


def stain_of(features: pd.DataFrame, column: object, stains: list[str]) -> str:
    """Which of the `stains` shows a feature: its own, or else the first, which is the nuclear."""
    marker = features["marker"].get(column)
    return marker if isinstance(marker, str) and marker in stains else stains[0]
