"""Which populations belong together."""

import pandas as pd

from gpuhet.analysis.subtypes.plates import FOLLOWS_INDEX, FOLLOWS_P
from gpuhet.analysis.subtypes.result import SIGNIFICANCE, STRONG, Subtypes
from gpuhet.report.answers.answer import Answer
from gpuhet.report.ranking import population_doses
from gpuhet.report.subjects import FeatureNames, flagged, plate_words
from gpuhet.report.wording import chance, counted, dosage, listed, rounded
from gpuhet.store.findings import Findings

FIRM = 0.8  # the share of resamplings from which a population is firmly in its group
MAX_GROUPS_NAMED = 8
MAX_FEATURES_NAMED = 3


def _members(names: pd.Index, doses: pd.DataFrame) -> str:
    """The names, with each unbroken run of a series' doses as a range."""
    parts, rest = [], list(names)
    for series, steps in doses.groupby("series"):
        inside = steps.index.isin(names).nonzero()[0]
        if len(inside) > 2 and inside[-1] - inside[0] == len(inside) - 1:
            first, last = steps.iloc[inside[0]], steps.iloc[inside[-1]]
            parts.append(
                f"{series} {rounded(first['dose'], 4)} to {dosage(last['dose'], last['unit'])}"
            )
            rest = [name for name in rest if name not in steps.index]
    return listed([*rest, *parts] if len(rest) < MAX_GROUPS_NAMED else [*parts, *rest])


def _along_doses(results: Findings, groups: pd.Series, doses: pd.DataFrame) -> str:
    """Says so if each series starts in the controls' group, and leaves it for good."""
    negative, positive = ({*groups.filter(flagged(results, c))} for c in ("control", "positive"))
    steps = groups.filter(doses.index).groupby(doses["series"])
    if len(negative) != 1 or not len(steps) or {*steps.first()} != negative:
        return ""
    with_controls = groups.filter(doses.index).isin(negative).groupby(doses["series"])
    if with_controls.last().any() or not with_controls.is_monotonic_decreasing.all():
        return ""
    high = "with the positive" if {*steps.last()} == positive else "apart from it"
    return f" Low doses group with the negative control, and high doses {high}."


def _basis(results: Findings, subtypes: Subtypes, names: FeatureNames) -> str:
    features = subtypes.features
    families = results.features["family"].reindex(list(features)).dropna()
    if len(features) <= 6 or (families == "table").all():
        return f"{counted(len(features), 'feature')}: {listed(map(names, features), 5)}"
    kinds = families.replace({"radial": "radial distribution"}).str.replace(
        r"texture.*", "texture", regex=True
    )
    return f"{counted(len(features), 'feature')} of {listed(kinds.unique())}"


def _headline(subtypes: Subtypes, requested: bool) -> str:
    p_value, total = subtypes.p_value, counted(len(subtypes.groups), "population")
    evidence = "too few to test" if p_value is None else chance("p", p_value)
    if requested:
        return (
            f"The {total} were put into {counted(subtypes.n_groups, 'group')}, as requested "
            f"(evidence for any groups: {evidence})."
        )
    if p_value is None:
        return f"Whether there are groups cannot be tested with {total}."
    if subtypes.n_groups == 1:
        return f"No distinct groups were found among the {total} ({evidence})."
    return (
        f"The {total} fall into {subtypes.n_groups} groups, on {subtypes.strength} evidence "
        f"({evidence})."
    )


def _of_groups(subtypes: Subtypes, doses: pd.DataFrame, names: FeatureNames) -> list[str]:
    details = []
    for group, members in list(subtypes.groups.groupby(subtypes.groups))[:MAX_GROUPS_NAMED]:
        traits = subtypes.differences[subtypes.differences["group"] == group].head(2)
        apart = [
            f"{'high' if trait.effect_size > 0 else 'low'} {names(trait.feature)}"
            for trait in traits.itertuples()
        ]
        details.append(
            f"Group {group}{f' ({listed(apart)})' * bool(apart)}: {_members(members.index, doses)}."
        )
    if len(loose := subtypes.firmness.index[subtypes.firmness < FIRM]):
        details.append(f"In their group in under {FIRM:.0%} of the resamplings: {listed(loose)}.")
    if (agreement := subtypes.agreement) is not None and not agreement.table.empty:
        if agreement.p_value > SIGNIFICANCE:
            verdict = "are not shown to follow"
        else:
            verdict = "match" if agreement.adjusted_rand == 1 else "partly follow"
        details.append(
            f"The groups {verdict} the known classes (adjusted Rand index "
            f"{agreement.adjusted_rand:z.2f}, {chance('p', agreement.p_value)})."
        )
    return details


def grouping(results: Findings, subtypes: Subtypes, names: FeatureNames, leading: bool) -> Answer:
    """The groups, or with none what the populations differ in by degrees."""
    headline = _headline(subtypes, results.settings.get("n_groups") is not None)
    doses, details = population_doses(results.effects), []
    if subtypes.n_groups > 1:
        headline += _along_doses(results, subtypes.groups, doses)
        if (plates := subtypes.plate_agreement) is not None and plates.p_value <= FOLLOWS_P:
            one, several = plate_words(results)
            headline += (
                f" They {'partly ' if plates.adjusted_rand < FOLLOWS_INDEX else ''}follow the "
                f"{several} ({chance('p', plates.p_value)}), so they may be a {one} effect."
            )
        details = _of_groups(subtypes, doses, names)
    elif subtypes.p_value is not None and subtypes.axis_features is not None:
        traits = listed(map(names, subtypes.axis_features.index[:MAX_FEATURES_NAMED]))
        headline += f" They differ by degrees, most in {traits}."
        details = [f"That one direction holds {subtypes.axis_share:.0%} of their variation."]
    rule = (
        f"Groups count at p of {SIGNIFICANCE} or less against one continuous cloud, and strongly "
        f"at {STRONG}. They rest on {_basis(results, subtypes, names)}."
    )
    rule = "" if subtypes.p_value is None else rule
    leading = subtypes.n_groups > 1 or (leading and subtypes.p_value is not None)
    question = "Which populations group together?"
    return Answer("groups", question, headline, tuple(details), rule, leading)
