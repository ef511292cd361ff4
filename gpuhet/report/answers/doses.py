"""At what dose each compound acts, and how its cells respond."""

from typing import Any

import pandas as pd

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import CELL_COUNT, DISCOVERY
from gpuhet.report.answers.actions import action
from gpuhet.report.answers.answer import Answer
from gpuhet.report.ranking import leading_curves
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import dosage, listed, rounded

MAX_SERIES_NAMED = 4  # with more, the headline counts them ...
MAX_CLEAREST = 2  # ... and names so many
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
        highest = given["replicate"][given["dose"] == given["dose"].max()].to_numpy()
        manner = f", {MANNER[response]}" if response in MANNER else ""
        manner += " (cells respond by degrees)" * (response == "graded")
        does = action(effects, words, feature, rises, highest, "" if several else "s") + manner
        ec50s = listed(
            dosage(curve.ec50, curve.unit, 2) + (f" for {curve.series}" if several else "")
            for curve in alike
        )
        sentences.append(f"{listed(curve.series for curve in alike)} {does}: EC50 {ec50s}.")
    return sentences


def _without_ec50(unfitted: pd.DataFrame) -> list[str]:
    """A sentence for each reason, the commonest first."""
    lots = sorted(unfitted.groupby("reason")["series"], key=lambda lot: -len(lot[1]))
    return [
        f"There is no EC50 for {listed(series, 4)}: {'for each, ' * (len(series) > 1)}{reason}."
        for reason, series in lots
    ]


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
    if pd.notna(curve.responding):
        share = f"about {curve.responding:.0%} or more"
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
    leading = leading_curves(effects)
    fitted, few = leading.dropna(subset="ec50"), len(leading) <= MAX_SERIES_NAMED
    named: list[Any] = list(fitted.head(MAX_SERIES_NAMED if few else MAX_CLEAREST).itertuples())
    sentences = _actions(effects, named, words)
    reasons = _without_ec50(leading.drop(fitted.index))
    if few:
        sentences += reasons
    else:
        sentences = sentences or reasons[:1]
        clearest = " The clearest:" * (len(fitted) > len(named))
        sentences.insert(
            0, f"{len(fitted):,} of the {len(leading):,} dose series give an EC50.{clearest}"
        )
    counts: Any = effects.curves[effects.curves["feature"] == CELL_COUNT].itertuples()
    told = {curve.Index for curve in named}
    if toxic := [c for c in counts if c.plateau < c.baseline and c.Index not in told]:
        ec50s = (f"{c.series} (EC50 {dosage(c.ec50, c.unit, 2)})" for c in toxic)
        sentences.append(f"Cells are lost with rising doses of {listed(ec50s, MAX_SERIES_NAMED)}.")
    details = [curve_in_words(effects, curve, words) for curve in named if few]
    details += assay_quality(effects, named[0].feature if named else None, words)
    responses = {curve.response for curve in named}
    rule = [
        "An EC50 is the dose of half the full response. It is given where the curve beats a flat "
        f"line (false discovery rate q < {DISCOVERY}) and levels off within the doses.",
        *(meaning for response, meaning in MEANING.items() if response in responses),
    ]
    question = "What do the compounds do, and at what dose?"
    return Answer("doses", question, " ".join(sentences), details, " ".join(rule))
