"""Which markers tell the same story, and which of them a panel needs."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.panel.selection import MIN_R2
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import SubpopulationModel
from gpuhet.report.answers.answer import Answer
from gpuhet.report.wording import agreeing, counted, listed
from gpuhet.store.findings import Findings

MAX_PAIRS_NAMED = 4
FEW = 0.25  # of the markers


def usable_markers(result: S3Result) -> NDArray[np.bool_]:
    """The markers whose scores mean something: all but those known to be uninformative."""
    return np.asarray(result.informative.to_numpy(bool, na_value=True))


def _chance_scatter(result: S3Result) -> float:
    """How far from 0 chance takes the score of unrelated markers: two SDs, for a typical pair.

    A score is z over the mean of the two markers' own z, and by chance z has an SD of 1.
    """
    return 2 / float(np.nanmedian(np.diag(result.z)[usable_markers(result)]))


def pair_in_words(pair: Any) -> str:
    """A row of `Panel.pairs`, as "mek and raf (R² 0.76)"."""
    figure = f"R² {pair.r2:.2f}" if pair.costained else f"S3 {pair.s3:.2f}"
    inverse = ", inversely: one is high where the other is low" * bool(pair.inverse)
    return f"{pair.source} and {pair.target} ({figure}{inverse})"


def stained_apart(results: Findings) -> bool:
    """Whether S3 judged some pair, for want of cells that have both markers."""
    information, panel = results.mutual_information, results.panel
    if information is None or panel is None or panel.variance_kept is None:
        return True
    return bool(np.triu(information.isna().to_numpy(), 1).any())


def _antibodies(panel: Panel) -> pd.DataFrame:
    return panel.coverage[panel.coverage["reason"] != verdicts.NOT_AN_ANTIBODY]


def _thresholds(panel: Panel, apart: bool) -> str:
    limits = [f"R² {MIN_R2}"] if panel.variance_kept is not None else []
    limits += [f"S3 {panel.min_score}"] if apart else []
    return f"{' or '.join(limits)} or more"


def redundancy(result: S3Result, panel: Panel, apart: bool, leading: bool) -> Answer:
    """The pairs of markers that go together."""
    question = "Which markers go together?"
    if len(antibodies := _antibodies(panel)) < 2:
        headline = (
            f"There is no pair to judge, as the panel has one marker ({antibodies.index[0]})."
        )
        return Answer("markers", question, headline, leading=False)
    pairs = [pair_in_words(pair) for pair in panel.pairs.itertuples()]
    headline = f"No one marker alone is shown to predict another ({_thresholds(panel, apart)})."
    if pairs:
        rest = f"; and {len(pairs) - MAX_PAIRS_NAMED} more pairs" * (
            len(pairs) > MAX_PAIRS_NAMED + 1
        )
        headline = (
            f"These markers go together: {'; '.join(pairs[: MAX_PAIRS_NAMED + (not rest)])}{rest}."
        )
    rule, details = [], []
    if panel.variance_kept is not None:
        rule.append(
            "R² is the share of one marker's variance that another predicts in the same cells, in "
            f"populations that were held out. A pair goes together from {MIN_R2}."
        )
    if apart:
        rule.append(
            f"Markers that were stained apart go together from an S3 score of {panel.min_score}: "
            "it is about 0 for unrelated markers, and 1 for a marker and itself."
        )
        if usable_markers(result).sum() > 1:
            details.append(
                f"With {counted(len(result.two_state), 'population')}, chance alone moves an S3 "
                f"score by about ±{_chance_scatter(result):.2f}, so a low score does not prove "
                "that two markers are independent."
            )
    if (ceiling := result.noise_ceiling) is not None:
        details.append(
            f"Repeated stainings of {result.control_marker} agree at {ceiling:.2f}, which shows "
            "what this experiment's noise leaves of 1."
        )
    details += ["That markers go together does not show that one acts on the other."] * bool(pairs)
    return Answer("markers", question, headline, tuple(details), " ".join(rule), leading)


def _stand_in(name: str, row: pd.Series) -> str:
    if row["reason"] == verdicts.BY_S3:
        return f"{row['stand_in']} stands in for {name} across populations (S3 {row['s3']:.2f})."
    return (
        f"The kept markers recover {row['r2']:.0%} of the variance of {name} between cells "
        f"(R² {row['r2']:.2f}); {row['stand_in']} contributes most."
    )


def panel_advice(panel: Panel, size: int | None, apart: bool, leading: bool) -> Answer | None:
    """Which markers can go. None where there is no choice."""
    if len(table := _antibodies(panel)) < 2:
        return None
    dropped = table[table["verdict"] == verdicts.DROP]
    replaced = dropped[dropped["reason"] != verdicts.NO_ROOM]
    kept, total = table.index.difference(dropped.index, sort=False), len(table)
    limits = _thresholds(panel, apart)
    details = [_stand_in(str(name), row) for name, row in replaced.head(6).iterrows()]
    if size is not None and len(dropped):
        headline = f"The best panel of {len(kept)} of the {total} markers is {listed(kept, 12)}."
        if len(missed := dropped.index.difference(replaced.index, sort=False)):
            headline += f" It has no stand-in for {listed(missed)}."
    elif len(dropped):
        lead = "Few markers can go: only " if len(dropped) <= FEW * total else ""
        headline = (
            f"{lead}{len(dropped)} of the {total} markers ({listed(dropped.index)}) "
            f"{agreeing(dropped, 'is', 'are')} predicted by the others ({limits})"
            f"{'' if lead else ', and can go'}."
        )
    else:
        headline = f"No marker can go: none of the {total} is predicted by the others ({limits})."
    if len(dropped) and panel.variance_kept is not None:
        headline += f" The panel of {len(kept)} keeps {panel.variance_kept:.0%} of the variance."
    rule = "R² is the share of a marker's variance that the kept markers together predict. "
    rule = rule if panel.variance_kept is not None else ""
    if len(dropped):
        rule += "The advice holds for populations and conditions like these. --keep-marker keeps a "
        rule += "marker that you need for another reason."
    return Answer("panel", "Which markers can go?", headline, tuple(details), rule.strip(), leading)


def subpopulations(model: SubpopulationModel, leading: bool) -> Answer:
    """How many subpopulations each marker has."""
    sizes = (
        f"{fit.k} in {marker}" + f" ({listed(fit.names)})" * (len(model.fits) <= 3)
        for marker, fit in model.fits.items()
    )
    rule = (
        "A subpopulation is one component of a mixture fitted to a marker in all the populations. "
        "It describes a distribution, and need not be a cell type."
    )
    headline = f"Subpopulations: {listed(sizes)}."
    return Answer(
        "subpopulations", "How does each marker divide the cells?", headline, (), rule, leading
    )
