"""Which populations belong together."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuhet.analysis.subtypes.plates import FOLLOWS_INDEX, FOLLOWS_P
from gpuhet.analysis.subtypes.result import SIGNIFICANCE, STRONG, Subtypes
from gpuhet.report.answers.answer import Answer
from gpuhet.report.facts import flagged
from gpuhet.report.ranking import population_doses
from gpuhet.report.vocabulary import FAMILIES, Vocabulary
from gpuhet.report.wording import counted, dosage, listed, probability, rounded
from gpuhet.store.findings import Findings

FIRM = 0.8  # the share of resamplings from which a population is firmly in its group
MAX_GROUPS_NAMED = 8
MAX_FEATURES_NAMED = 3
CLEAR_DIFFERENCE = 0.5  # SDs between cells
PLAIN = ("intensity", "shape", "spots")  # the families of features that are easy to picture


def _members(names: pd.Index, doses: pd.DataFrame) -> str:
    """The names, with each unbroken run of a series' doses as a range."""
    ranges = []
    for series, steps in doses.groupby("series"):
        inside = np.flatnonzero(steps.index.isin(names))
        if len(inside) > 2 and np.ptp(inside) == len(inside) - 1:
            low, high = steps["dose"].iloc[inside[[0, -1]]]
            ranges.append(f"{series} {rounded(low, 4)} to {dosage(high, steps['unit'].iloc[0])}")
            names = names.difference(steps.index, sort=False)
    return listed([*names, *ranges] if len(names) < MAX_GROUPS_NAMED else [*ranges, *names])


def _along_doses(results: Findings, groups: pd.Series, doses: pd.DataFrame) -> str:
    """Says so if each series starts in the controls' group, and leaves it for good."""
    negative, positive = (set(groups.filter(flagged(results, r))) for r in ("control", "positive"))
    given = groups.filter(doses.index)
    apart = (~given.isin(negative)).groupby(doses["series"])
    leaves = apart.is_monotonic_increasing & apart.last() & ~apart.first()
    if len(negative) != 1 or given.empty or not leaves.all():
        return ""
    with_positive = set(given.groupby(doses["series"]).last()) == positive
    high = "with the positive" if with_positive else "apart from it"
    return f" Low doses group with the negative control, and high doses {high}."


def _basis(results: Findings, subtypes: Subtypes, words: Vocabulary) -> str:
    """The features that the groups rest on."""
    features, total = subtypes.features, counted(len(subtypes.features), "feature")
    families = results.features["family"].reindex(list(features)).dropna().unique()
    if len(features) > 6 and set(families) - {"table"}:
        return f"{total} of {listed(dict.fromkeys(FAMILIES.get(f, f) for f in families))}"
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
            f"The {total} form a gradient, and gather at {subtypes.n_groups} "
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


def _details(subtypes: Subtypes, doses: pd.DataFrame, words: Vocabulary) -> Iterator[str]:
    # A clear difference in a level or a shape says more than a larger one in a texture.
    table = subtypes.differences
    obscure = [name for name, known in words.measured.items() if known.family not in PLAIN]
    later = table["feature"].isin(obscure) | (table["effect_size"].abs() < CLEAR_DIFFERENCE)
    table = pd.concat([table[~later], table[later]])
    for group, members in list(subtypes.groups.groupby(subtypes.groups))[:MAX_GROUPS_NAMED]:
        traits = listed(
            f"{'high' if trait.effect_size > 0 else 'low'} {words.feature(trait.feature)}"
            for trait in table[table["group"] == group].head(2).itertuples()
        )
        title = f"Group {group} ({traits})" if traits else f"Group {group}"
        yield f"{title}: {_members(members.index, doses)}."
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
    details, restates, tested = [], [], subtypes.p_value is not None
    if subtypes.n_groups > 1:
        doses = population_doses(results.effects)
        headline += _along_doses(results, subtypes.groups, doses)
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
