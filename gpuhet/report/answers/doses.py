"""At what dose each compound acts, and how its cells respond."""

from typing import Any

import pandas as pd

from gpuhet.analysis.effects.result import CELL_COUNT, DISCOVERY, Effects
from gpuhet.report.answers.answer import Answer
from gpuhet.report.ranking import leading_curves
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import dosage, listed, rounded

MAX_SERIES_NAMED = 4
GOOD_ASSAY = 0.5  # Z', as screeners use it
MANNER = {"graded": "gradually", "all-or-none": "all-or-none"}  # by `response`
MEANING = {
    "graded": "Gradually means that at a middle dose every cell responds in part.",
    "all-or-none": "All-or-none means that at a middle dose only some cells respond, but fully.",
}


def _actions(effects: Effects, fitted: list[Any], words: Vocabulary) -> list[str]:
    """A sentence for the series that act alike."""
    by_action: dict[tuple[str, bool, str], list[Any]] = {}
    for curve in fitted:
        key = curve.feature, curve.plateau > curve.baseline, curve.response
        by_action.setdefault(key, []).append(curve)
    sentences = []
    for (feature, rises, response), alike in by_action.items():
        several = len(alike) > 1
        given = effects.doses[effects.doses["series"] == alike[0].series]
        scores = effects.summaries.iloc[given["replicate"]].groupby(given["dose"].to_numpy()).mean()
        others = (scores.iloc[-1] - scores.iloc[0]).to_dict() if len(scores) else {}
        action = words.change(feature, rises=rises, others=others, several=several)
        if response in MANNER:
            action += f", {MANNER[response]}"
        if response == "graded":
            action += " (cells respond by degrees)"
        ec50s = listed(
            dosage(curve.ec50, curve.unit, 2) + (f" for {curve.series}" if several else "")
            for curve in alike
        )
        sentences.append(f"{listed(curve.series for curve in alike)} {action}: EC50 {ec50s}.")
    return sentences


def _headline(effects: Effects, fitted: list[Any], unfitted: list[Any], words: Vocabulary) -> str:
    sentences = _actions(effects, fitted[:MAX_SERIES_NAMED], words)
    by_reason: dict[str, list[str]] = {}
    for curve in unfitted:
        by_reason.setdefault(curve.reason, []).append(curve.series)
    reasons = list(by_reason.items())
    if (total := len(fitted) + len(unfitted)) > MAX_SERIES_NAMED:
        clearest = " The clearest:" if len(fitted) > MAX_SERIES_NAMED else ""
        sentences.insert(0, f"{len(fitted):,} of the {total:,} dose series give an EC50.{clearest}")
        reasons = [] if fitted else [max(reasons, key=lambda item: len(item[1]))]
    for reason, series in reasons:
        each = "for each, " if len(series) > 1 else ""
        sentences.append(f"There is no EC50 for {listed(series, 4)}: {each}{reason}.")
    return " ".join(sentences)


def curve_in_words(effects: Effects, curve: Any, words: Vocabulary) -> str:
    """One row of `effects.curves`."""
    feature = words.the_feature(curve.feature)
    if pd.isna(curve.ec50):
        return f"{curve.series} has no EC50 in {feature}: {curve.reason}."
    start, end = effects.in_table_units(curve.feature, [curve.baseline, curve.plateau])
    sentence = (
        f"{curve.series} takes {feature} from {rounded(start)} to {rounded(end)}, with an EC50 of "
        f"{dosage(curve.ec50, curve.unit, 3)} (95% interval {rounded(curve.low, 3)} to "
        f"{rounded(curve.high, 3)})."
    )
    if pd.notna(responding := getattr(curve, "responding", None)):
        share = f"about {responding:.0%} or more"
        return f"{sentence} Cells respond all-or-none, and {share} of them do at the highest dose."
    if curve.response in MANNER:
        return f"{sentence} Cells respond {MANNER[curve.response]}."
    if curve.feature == CELL_COUNT:
        return sentence
    return f"{sentence} Whether cells respond gradually cannot be told: {curve.response_reason}."


def assay_quality(effects: Effects, feature: str | None, words: Vocabulary) -> list[str]:
    """Z' of a feature, or of the best one."""
    scores = effects.z_prime.dropna()
    if scores.empty:
        return []
    chosen = feature if feature in scores else scores.idxmax()
    verdict = "separates" if scores[chosen] >= GOOD_ASSAY else "does not separate"
    return [
        f"The assay {verdict} its negative and positive controls well: Z' is "
        f"{scores[chosen]:z.2f} in {words.the_feature(str(chosen))}, and {GOOD_ASSAY} or more is "
        "good."
    ]


def dose_response(effects: Effects, words: Vocabulary) -> Answer:
    """The leading curve of each series."""
    leading: list[Any] = list(leading_curves(effects).itertuples())
    fitted = [curve for curve in leading if pd.notna(curve.ec50)]
    headline = _headline(
        effects, fitted, [curve for curve in leading if pd.isna(curve.ec50)], words
    )
    named = fitted[:MAX_SERIES_NAMED]

    counts: Any = effects.curves[effects.curves["feature"] == CELL_COUNT].itertuples()
    told = {curve.Index for curve in named}
    if toxic := [c for c in counts if c.plateau < c.baseline and c.Index not in told]:
        ec50s = (f"{c.series} (EC50 {dosage(c.ec50, c.unit, 2)})" for c in toxic)
        headline += f" Cells are lost with rising doses of {listed(ec50s, MAX_SERIES_NAMED)}."
    details = [
        curve_in_words(effects, curve, words) for curve in named if len(leading) <= MAX_SERIES_NAMED
    ]
    details += assay_quality(effects, named[0].feature if named else None, words)
    responses = {curve.response for curve in named}
    rule = [
        "An EC50 is the dose of half the full response. It is given where the curve beats a flat "
        f"line (false discovery rate q < {DISCOVERY}) and levels off within the doses.",
        *(meaning for response, meaning in MEANING.items() if response in responses),
    ]
    question = "What do the compounds do, and at what dose?"
    return Answer("doses", question, headline, details, " ".join(rule))
