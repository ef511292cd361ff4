"""Which populations belong together."""

from collections.abc import Iterator

import pandas as pd

from gpuhet.analysis.subtypes.plates import FOLLOWS_INDEX, FOLLOWS_P
from gpuhet.analysis.subtypes.result import SIGNIFICANCE, STRONG, Subtypes
from gpuhet.report.answers.answer import Answer
from gpuhet.report.facts import flagged
from gpuhet.report.ranking import DoseStep, population_doses
from gpuhet.report.vocabulary import Vocabulary, family_name
from gpuhet.report.wording import counted, dosage, listed, probability, rounded
from gpuhet.store.findings import Findings

FIRM = 0.8  # the share of resamplings from which a population is firmly in its group
MAX_GROUPS_NAMED = 8
MAX_FEATURES_NAMED = 3
CLEAR_DIFFERENCE = 0.5  # SDs between cells


def _by_series(doses: dict[str, DoseStep]) -> list[list[str]]:
    """The populations of each series, from the lowest dose to the highest."""
    series: dict[str, list[str]] = {}
    for name, step in doses.items():
        series.setdefault(step.series, []).append(name)
    return list(series.values())


def _members(names: list[str], doses: dict[str, DoseStep]) -> str:
    """The names, with each unbroken run of a series' doses as a range."""
    ranges, rest = [], dict.fromkeys(names)
    for series in _by_series(doses):
        inside = [place for place, name in enumerate(series) if name in rest]
        if len(inside) > 2 and inside[-1] - inside[0] == len(inside) - 1:
            first, last = doses[series[inside[0]]], doses[series[inside[-1]]]
            ranges.append(
                f"{first.series} {rounded(first.dose, 4)} to {dosage(last.dose, last.unit)}"
            )
            for place in inside:
                del rest[series[place]]
    return listed([*rest, *ranges] if len(rest) < MAX_GROUPS_NAMED else [*ranges, *rest])


def _along_doses(results: Findings, subtypes: Subtypes, doses: dict[str, DoseStep]) -> str:
    """Says so if each series starts in the controls' group, and leaves it for good."""
    groups = subtypes.groups.to_dict()
    negative, positive = (
        {groups[name] for name in flagged(results, role) if name in groups}
        for role in ("control", "positive")
    )
    series = _by_series({name: step for name, step in doses.items() if name in groups})
    if len(negative) != 1 or not series:
        return ""
    for names in series:
        apart = [groups[name] not in negative for name in names]
        if apart[0] or not apart[-1] or apart != sorted(apart):
            return ""
    with_positive = {groups[names[-1]] for names in series} == positive
    high = "with the positive" if with_positive else "apart from it"
    return f" Low doses group with the negative control, and high doses {high}."


def _basis(results: Findings, subtypes: Subtypes, words: Vocabulary) -> str:
    """The features that the groups rest on."""
    features, total = subtypes.features, counted(len(subtypes.features), "feature")
    families = results.features["family"].reindex(list(features)).dropna().unique()
    if len(features) > 6 and set(families) - {"table"}:
        return f"{total} of {listed(dict.fromkeys(map(family_name, families)))}"
    if len(features) > 6 and results.model and set(features) == set(results.model.markers):
        return f"all {len(features)} markers"
    return f"{total}: {listed(map(words.feature, features), 5)}"


def _headline(subtypes: Subtypes, words: Vocabulary, *, requested: bool) -> str:
    p_value, total = subtypes.p_value, counted(len(subtypes.groups), words.population)
    evidence = "too few to test" if p_value is None else probability("p", p_value)
    if requested:
        return (
            f"The {total} were put into {counted(subtypes.n_groups, 'group')}, as requested "
            f"(evidence for any groups: {evidence})."
        )
    if p_value is None:
        return f"Whether there are groups cannot be tested with {total}."
    if subtypes.gradient and subtypes.n_groups > 1:
        return (
            f"The {total} form a gradient with no clear gap. They gather at {subtypes.n_groups} "
            f"places along it ({evidence}), which are given as groups."
        )
    if subtypes.gradient:
        return f"The {total} form a gradient: no gap parts them into distinct groups."
    if subtypes.n_groups == 1:
        if unusual := len(subtypes.unusual):
            total = counted(len(subtypes.groups) - unusual, f"typical {words.population}")
        blind = "Without looking at their classes, no" if subtypes.agreement else "No"
        return f"{blind} distinct groups were found among the {total} ({evidence})."
    return (
        f"The {total} fall into {subtypes.n_groups} groups, on {subtypes.strength} evidence "
        f"({evidence})."
    )


def _traits(differences: pd.DataFrame) -> pd.DataFrame:
    """The feature that most sets a group apart, and another: a level or shape, if one is clear."""
    rest = differences.iloc[1:]
    obscure = rest["feature"].astype(str).str.contains("_radial_|_texture_")
    plain = ~obscure & (rest["effect_size"].abs() >= CLEAR_DIFFERENCE)
    return pd.concat([differences.head(1), rest[plain], rest[~plain]]).head(2)


def _details(subtypes: Subtypes, doses: dict[str, DoseStep], words: Vocabulary) -> Iterator[str]:
    for group, members in list(subtypes.groups.groupby(subtypes.groups))[:MAX_GROUPS_NAMED]:
        strongest = _traits(subtypes.differences[subtypes.differences["group"] == group])
        traits = listed(
            f"{'high' if trait.effect_size > 0 else 'low'} {words.feature(trait.feature)}"
            for trait in strongest.itertuples()
        )
        title = f"Group {group} ({traits})" if traits else f"Group {group}"
        yield f"{title}: {_members(list(members.index), doses)}."
    if len(loose := subtypes.firmness.index[subtypes.firmness < FIRM]):
        yield f"In their group in under {FIRM:.0%} of the resamplings: {listed(loose)}."
    if (agreement := subtypes.agreement) is not None and not agreement.table.empty:
        if agreement.p_value > SIGNIFICANCE:
            verdict = "are not shown to follow"
        else:
            verdict = "match" if agreement.adjusted_rand == 1 else "partly follow"
        yield (
            f"The groups {verdict} the known classes (adjusted Rand index "
            f"{agreement.adjusted_rand:z.2f}, {probability('p', agreement.p_value)})."
        )


def grouping(results: Findings, subtypes: Subtypes, words: Vocabulary, *, leading: bool) -> Answer:
    """The groups, or with none what the populations differ in by degrees."""
    headline = _headline(subtypes, words, requested=results.settings.get("n_groups") is not None)
    details, restates, tested = [], ["too few to group"], subtypes.p_value is not None
    if subtypes.n_groups > 1:
        doses = population_doses(results.effects)
        headline += _along_doses(results, subtypes, doses)
        if (plates := subtypes.plate_agreement) is not None and plates.p_value <= FOLLOWS_P:
            follow = "partly follow" if plates.adjusted_rand < FOLLOWS_INDEX else "follow"
            headline += (
                f" They {follow} the {words.plates} ({probability('p', plates.p_value)}), so they "
                f"may be a {words.plate} effect."
            )
            restates.append("groups follow plates")
        details = list(_details(subtypes, doses, words))
    elif tested and subtypes.axis_features is not None:
        traits = listed(map(words.feature, subtypes.axis_features.index[:MAX_FEATURES_NAMED]))
        headline += f" They differ by degrees, most in {traits}."
        details = [f"That one trend accounts for {subtypes.axis_share:.0%} of their differences."]
    rule = (
        f"Groups count at p of {SIGNIFICANCE} or less against a spread with no gaps, and strongly "
        f"at {STRONG}. Those that run into each other are one. "
        f"They rest on {_basis(results, subtypes, words)}."
    )
    return Answer(
        "groups",
        f"Which {words.populations} group together?",
        headline,
        details,
        rule if tested else "",
        leading=subtypes.n_groups > 1 or (leading and tested),
        restates=restates,
    )
