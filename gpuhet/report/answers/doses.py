"""At what dose each compound acts, and how its cells respond."""

from typing import Any

import pandas as pd

from gpuhet.analysis.effects.result import CELL_COUNT, DISCOVERY, Effects
from gpuhet.report.answers.answer import Answer
from gpuhet.report.ranking import leading_curves
from gpuhet.report.subjects import FeatureNames
from gpuhet.report.wording import dosage, listed, rounded

MAX_SERIES_NAMED = 4
GOOD_ASSAY = 0.5  # Z', as screeners use it
MANNER = {"graded": ", gradually (cells respond by degrees)", "all-or-none": ", all-or-none"}
MEANING = {
    "graded": "Gradually means that at a middle dose every cell responds in part.",
    "all-or-none": "All-or-none means that at a middle dose only some cells respond, but fully.",
}


def _actions(fitted: pd.DataFrame, names: FeatureNames) -> list[str]:
    """A sentence for the series that act alike."""
    rises = (fitted["plateau"] > fitted["baseline"]).rename("rises")
    sentences = []
    for (feature, up, response), alike in fitted.groupby(
        ["feature", rises, "response"], sort=False
    ):
        several = len(alike) > 1
        ec50s = [
            dosage(curve.ec50, curve.unit, 2) + f" for {curve.series}" * several
            for curve in alike.itertuples()
        ]
        action = names.change(str(feature), bool(up), several) + MANNER.get(str(response), "")
        sentences.append(f"{listed(alike['series'])} {action}: EC50 {listed(ec50s)}.")
    return sentences


def _headline(leading: pd.DataFrame, names: FeatureNames) -> str:
    fitted, unfitted = leading[leading["ec50"].notna()], leading[leading["ec50"].isna()]
    sentences = _actions(fitted.head(MAX_SERIES_NAMED), names)
    if len(leading) > MAX_SERIES_NAMED:
        count = f"{len(fitted):,} of the {len(leading):,} dose series give an EC50."
        if sentences:
            return " ".join(
                [count, *["The clearest:"] * (len(fitted) > MAX_SERIES_NAMED), *sentences]
            )
        sentences, unfitted = [count], unfitted[unfitted["reason"] == unfitted["reason"].mode()[0]]
    for reason, alike in unfitted.groupby("reason", sort=False):
        each = "for each, " if len(alike) > 1 else ""
        sentences.append(f"There is no EC50 for {listed(alike['series'], 4)}: {each}{reason}.")
    return " ".join(sentences)


def curve_in_words(effects: Effects, curve: Any, names: FeatureNames) -> str:
    """One row of `effects.curves`."""
    if pd.isna(curve.ec50):
        return f"{curve.series} has no EC50 in {names(curve.feature)}: {curve.reason}."
    start, end = effects.in_table_units(curve.feature, [curve.baseline, curve.plateau])
    interval = f"{rounded(curve.low, 3)} to {rounded(curve.high, 3)}"
    manner = {
        "graded": "Cells respond gradually.",
        "all-or-none": "Cells respond all-or-none.",
    }.get(curve.response, "")
    if not manner and curve.feature != CELL_COUNT:
        manner = f"Whether cells respond gradually cannot be told: {curve.response_reason}."
    return (
        f"{curve.series} takes {names(curve.feature)} from {rounded(start)} to {rounded(end)}, "
        f"with an EC50 of {dosage(curve.ec50, curve.unit, 3)} (95% interval {interval}). {manner}"
    ).strip()


def assay_quality(effects: Effects, feature: str | None, names: FeatureNames) -> list[str]:
    """Z' of a feature, or of the best one."""
    scores = effects.z_prime.dropna()
    if scores.empty:
        return []
    chosen = feature if feature in scores else scores.idxmax()
    verdict = "separates" if scores[chosen] >= GOOD_ASSAY else "does not separate"
    return [
        f"The assay {verdict} its negative and positive controls well: Z' is "
        f"{scores[chosen]:z.2f} in {names(chosen)}, and {GOOD_ASSAY} or more is good."
    ]


def dose_response(effects: Effects, names: FeatureNames) -> Answer:
    """The leading curve of each series."""
    leading = leading_curves(effects)
    fitted = leading[leading["ec50"].notna()].head(MAX_SERIES_NAMED)
    details = [curve_in_words(effects, curve, names) for curve in fitted.itertuples()]
    details += assay_quality(effects, next(iter(fitted["feature"]), None), names)
    counts = effects.curves[effects.curves["feature"] == CELL_COUNT]
    headline = _headline(leading, names)
    counts = counts.drop(index=fitted.index, errors="ignore")  # which the headline has already
    if len(toxic := counts[counts["plateau"] < counts["baseline"]]):
        ec50s = (f"{c.series} (EC50 {dosage(c.ec50, c.unit, 2)})" for c in toxic.itertuples())
        headline += f" Cells are lost with rising doses of {listed(ec50s, MAX_SERIES_NAMED)}."
    rule = [
        "An EC50 is the dose of half the full response. It is given where the curve beats a flat "
        f"line (false discovery rate q < {DISCOVERY}) and levels off within the doses.",
        *(words for response, words in MEANING.items() if response in set(fitted["response"])),
    ]
    question = "What do the compounds do, and at what dose?"
    return Answer("doses", question, headline, tuple(details), " ".join(rule))
