"""Which markers tell the same story, and which of them a panel needs."""

from typing import Any

import numpy as np

from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.panel.selection import PAIR_R2
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import SubpopulationModel
from gpuhet.report.answers.answer import Answer
from gpuhet.report.facts import antibodies, usable_markers
from gpuhet.report.ranking import ranked_markers
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import agreeing, counted, listed

MAX_PAIRS_NAMED = 4
MAX_STAND_INS_NAMED = 3  # the table has all
FEW = 0.25  # of the markers


def _chance_scatter(result: S3Result) -> float:
    """How far from 0 chance takes the score of unrelated markers: two SDs, for a typical pair.

    A score is z over the mean of the two markers' own z, and by chance z has an SD of 1.
    """
    return 2 / float(np.nanmedian(np.diag(result.z)[usable_markers(result)]))


def pair_in_words(pair: Any) -> str:
    """A row of `Panel.pairs`, as "mek and raf (R² 0.76)"."""
    evidence = f"R² {pair.r2:.2f}" if pair.costained else f"S3 {pair.s3:.2f}"
    return f"{pair.source} and {pair.target} ({evidence}{', inversely' if pair.inverse else ''})"


def _thresholds(panel: Panel, r2: float, *, apart: bool) -> str:
    limits = [f"R² {r2}"] if panel.variance_kept is not None else []
    limits += [f"S3 {panel.min_score}"] if apart else []
    return f"{' or '.join(limits)} or more"


def redundancy(
    result: S3Result, panel: Panel, words: Vocabulary, *, apart: bool, leading: bool
) -> Answer:
    """The pairs of markers that go together. `apart` says that some were never co-stained."""
    question = "Which markers go together?"
    if len(markers := antibodies(panel).index) < 2:
        headline = f"No pair is judged, as only {markers[0]} counts as one of the panel's markers."
        return Answer("markers", question, headline, leading=False)
    pairs = [pair_in_words(pair) for pair in panel.pairs.itertuples()]
    if (named := len(pairs)) > MAX_PAIRS_NAMED + 1:
        named = MAX_PAIRS_NAMED
        pairs[named:] = [f"and {len(pairs) - named} more pairs"]
    if pairs:
        headline = f"These markers go together: {'; '.join(pairs)}."
        if panel.pairs["inverse"].head(named).any():
            headline += " Inversely means that one is high where the other is low."
    else:
        limits = _thresholds(panel, PAIR_R2, apart=apart)
        headline = f"No one marker alone is shown to predict another ({limits})."
    rule, details = [], []
    if panel.variance_kept is not None:
        rule.append(
            "R² is the share of one marker's variance that another predicts in the same cells, in "
            f"{words.populations} that were held out. A pair goes together from {PAIR_R2}."
        )
    if apart:
        rule.append(
            f"Markers that were stained apart go together from an S3 score of {panel.min_score}: "
            "it is about 0 for unrelated markers, and 1 for a marker and itself."
        )
    if apart and usable_markers(result).sum() > 1:
        details.append(
            f"With {counted(len(result.two_state), words.population)}, chance alone moves an S3 "
            f"score by about ±{_chance_scatter(result):.2f}, so a low score does not prove that "
            "two markers are independent."
        )
    if (ceiling := result.noise_ceiling) is not None:
        details.append(
            f"Repeated stainings of {result.control_marker} agree at {ceiling:.2f}, which shows "
            "what this experiment's noise leaves of 1."
        )
    if pairs:
        details.append("That markers go together does not show that one acts on the other.")
    restates = ["flat profiles"] if apart and leading else []  # among the cautions
    return Answer("markers", question, headline, details, " ".join(rule), leading, restates)


def _stand_in(row: Any, words: Vocabulary) -> str:
    if row.reason == verdicts.BY_S3:
        return (
            f"{row.stand_in} stands in for {row.Index} across {words.populations} "
            f"(S3 {row.s3:.2f})."
        )
    return (
        f"The kept markers recover {row.r2:.0%} of the variance of {row.Index} between cells "
        f"(R² {row.r2:.2f}); {row.stand_in} contributes most."
    )


def panel_advice(
    panel: Panel, words: Vocabulary, size: int | None, *, apart: bool, leading: bool
) -> Answer | None:
    """Which markers can go. None where there is no choice."""
    if (total := len(table := antibodies(panel))) < 2:
        return None
    dropped = table[table["verdict"] == verdicts.DROP]
    replaced = dropped[dropped["reason"] != verdicts.NO_ROOM]
    kept, limits = table.index.drop(dropped.index), _thresholds(panel, panel.min_r2, apart=apart)
    if dropped.empty and (table["reason"] == verdicts.SHOWS_FINDING).any():
        headline = (
            f"No marker can go: each of the {total} shows a finding, or is not predicted by the "
            f"others ({limits})."
        )
    elif dropped.empty:
        headline = f"No marker can go: none of the {total} is predicted by the others ({limits})."
    elif size is not None:
        headline = f"The best panel of {len(kept)} of the {total} markers is {listed(kept, 12)}."
        if len(missed := dropped.index.drop(replaced.index)):
            headline += f" It has no stand-in for {listed(missed)}."
    else:
        predicted = (
            f"{len(dropped)} of the {total} markers ({listed(dropped.index)}) "
            f"{agreeing(dropped, 'is', 'are')} predicted by the others ({limits})"
        )
        few = len(dropped) <= FEW * total
        headline = f"Few markers can go: only {predicted}." if few else f"{predicted}, and can go."
    rule = []
    if panel.variance_kept is not None:
        rule.append("R² is the share of a marker's variance that the kept ones together predict.")
        if len(dropped):
            headline += (
                f" The panel of {len(kept)} keeps {panel.variance_kept:.0%} of the variance."
            )
    if len(dropped):
        rule.append(
            f"The advice holds for {words.populations} like these. --keep-marker keeps a marker "
            "that you need for another reason."
        )
    details = [_stand_in(row, words) for row in replaced.head(MAX_STAND_INS_NAMED).itertuples()]
    return Answer("panel", "Which markers can go?", headline, details, " ".join(rule), leading)


def subpopulations(model: SubpopulationModel, words: Vocabulary, *, leading: bool) -> Answer:
    """How many subpopulations each marker has."""
    sizes = []
    for marker in ranked_markers(model):
        fit = model.fits[marker]
        names = f" ({'; '.join(fit.names)})" if len(model.fits) <= 3 else ""
        sizes.append(f"{fit.k} in {marker}{names}")
    rule = (
        "A subpopulation is one component of a mixture fitted to a marker in all the "
        f"{words.populations}. It describes a distribution, and need not be a cell type. The "
        f"markers in which the {words.populations} differ most are first."
    )
    question = "How does each marker divide the cells?"
    return Answer(
        "subpopulations", question, f"Subpopulations: {listed(sizes)}.", (), rule, leading
    )
