"""Whether known classes and batches differ, and which states the cells are in."""

from typing import Any

import pandas as pd

from gpuhet.analysis.normalise.batches import VariationShare, share_of_distances, share_of_levels
from gpuhet.analysis.states.names import LOW_IN_ALL
from gpuhet.analysis.states.result import States
from gpuhet.analysis.subtypes.result import SIGNIFICANCE
from gpuhet.report.answers.answer import Answer
from gpuhet.report.facts import classes_of, normalised
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, listed, percent, probability
from gpuhet.store.findings import Findings

MAX_STATES_NAMED = 3
MOSTLY = 0.7  # of a state's cells, in one of more than ...
FEW_POPULATIONS = 3  # ... this many populations


def _explains(share: VariationShare) -> str:
    """As "31% (3% by chance; p < 0.001)"."""
    assert share.p_value is not None
    evidence = probability("p", share.p_value)
    return f"{share.explained:.0%} ({share.by_chance:.0%} by chance; {evidence})"


def _rule(words: Vocabulary) -> str:
    return (
        f"The percentages are shares of the variation between {words.populations}. A difference "
        f"counts at p of {SIGNIFICANCE} or less, against labels dealt at random."
    )


def _remedy(results: Findings, words: Vocabulary) -> str:
    if normalised(results):
        return f"Normalising did not remove the whole difference between the {words.plates}."
    return (
        f"The {words.plates} are not normalised. Name controls in every {words.plate} with "
        "--control."
    )


def _as_measured(results: Findings, words: Vocabulary, classes: str) -> str:
    """What normalisation took out, if the plates stood out more than the classes before it."""
    levels = results.pictures.raw_levels if results.pictures else None
    if levels is None or (known := classes_of(results)) is None:
        return ""
    by_plate = share_of_levels(levels, levels.index.get_level_values("plate"))
    by_class = share_of_levels(levels, levels.index.get_level_values("population").map(known))
    if not by_plate.outweighs(by_class):
        return ""
    return (
        f"As measured, the {words.plates} differ more than the {classes} do: {words.plate} "
        f"accounts for {by_plate.explained:.0%} of the variation in marker levels, and class for "
        f"{by_class.explained:.0%}. "
    )


def _pairs(pairs: pd.DataFrame | None) -> str:
    """Which of several classes differ from which."""
    if pairs is None:
        return (
            "That means that some classes differ, and not that every pair does. To test two of "
            "them, leave the others out with --exclude-population."
        )
    by_verdict: dict[str, list[str]] = {}
    rows: Any = pairs.sort_values("q_value").itertuples()
    for pair in rows:
        names = f"{pair.first} against {pair.second}"
        if pd.isna(pair.q_value):
            by_verdict.setdefault("Too few to test", []).append(names)
        else:
            verdict = "Pairs that differ" if pair.q_value <= SIGNIFICANCE else "Not shown to differ"
            by_verdict.setdefault(verdict, []).append(f"{names} ({probability('q', pair.q_value)})")
    return " ".join(f"{verdict}: {listed(names)}." for verdict, names in by_verdict.items())


def plates(results: Findings, words: Vocabulary) -> Answer | None:
    """That the plates differ, or None if they are not shown to."""
    share = share_of_distances(results.subtypes.plate_agreement if results.subtypes else None)
    if share is None or not share.significant:
        return None
    return Answer(
        "classes",
        f"Do the {words.plates} differ?",
        f"The {words.plates} differ: they explain {_explains(share)} of the variation.",
        [_remedy(results, words)],
        _rule(words),
        leading=share.matters,
        restates=["no controls"] if share.matters else [],
    )


def known_classes(results: Findings, words: Vocabulary) -> Answer | None:
    """Whether the classes differ, and whether the plates differ more. None without classes."""
    if (subtypes := results.subtypes) is None or (agreement := subtypes.agreement) is None:
        return None
    if (by_class := share_of_distances(agreement)) is None:
        return None
    by_plate = share_of_distances(subtypes.plate_agreement)
    classes = f"classes ({listed(agreement.table.columns, 4)})"
    opening, still, details, restates = "The", "", [], []
    if normalised(results):
        controls = listed(results.settings.get("controls", ()), 3) or "the controls"
        before = _as_measured(results, words, classes)
        opening, still = f"{before}With the {words.plates} aligned on {controls}, the", " still"
        classes = "classes" if before else classes

    if by_plate is not None and by_plate.outweighs(by_class):
        headline = (
            f"{opening} {words.plates}{still} differ more than the {classes} do: {words.plate} "
            f"explains {_explains(by_plate)} of the variation, and class {_explains(by_class)}."
        )
        details = [f"So a difference between the classes may be hidden. {_remedy(results, words)}"]
        restates = ["no controls"]
    else:
        verdict = "differ" if by_class.significant else "are not shown to differ"
        headline = (
            f"{opening} {classes} {verdict}: they explain {_explains(by_class)} of the variation."
        )
        if by_class.significant and agreement.table.shape[1] > 2:
            details.append(_pairs(agreement.pairs))
        if by_plate is not None and by_plate.significant:
            headline += f" The {words.plates}{still} explain {_explains(by_plate)}."
        elif by_plate is not None:
            details.append(f"The {words.plates} are not shown to differ: {_explains(by_plate)}.")
    question = f"Do the known classes (“{results.settings.get('classes')}”) differ?"
    return Answer("classes", question, headline, details, _rule(words), restates=restates)


def _share_in_words(states: States, state: int) -> str:
    """As "“CD3+ CD4+” (26%)"."""
    name, shares = states.names[state], states.profiles[state].dropna()
    where = ""
    if state in states.confined:
        where = f", nearly all in {states.confined[state]}"
    elif len(shares) > FEW_POPULATIONS and shares.max() > MOSTLY * shares.sum():
        where = f", mostly in {shares.idxmax()}"
    return f"“{name}” ({percent(shares.mean())}{where})"


def cell_states(states: States, words: Vocabulary, *, leading: bool) -> Answer:
    """How many kinds of cell there are, and the commonest."""
    shares = states.profiles.mean().sort_values(ascending=False).head(MAX_STATES_NAMED)
    names = [states.names[state] for state in shares.index]
    commonest = listed(_share_in_words(states, state) for state in shares.index)
    count, in_continuum = states.n_states, len(states.continuum)
    which = f"{'They are' if count <= MAX_STATES_NAMED else 'The commonest are'} {commonest}."
    details = []
    if count == 1:
        headline = "The cells are all in one state."
    elif states.column is not None:
        headline = f"The column “{states.column}” puts the cells in {count} states. {which}"
    elif states.is_one_cloud:
        headline = f"The cells form a single cloud, which was cut into {count} slices. {which}"
    elif in_continuum == count:
        headline = f"The cells were divided into {count} states, which run into each other. {which}"
    else:
        headline = f"The cells fall into {count} states. {which}"
        if in_continuum:
            details.append(f"{in_continuum} of the states run into others, with no gap between.")
    for place in dict.fromkeys(states.confined.values()):
        there = [f"“{states.names[s]}”" for s, own in states.confined.items() if own == place]
        details.append(f"Found almost only in {place}, so perhaps an artefact: {listed(there, 3)}.")
    if any(name.startswith(LOW_IN_ALL) for name in names):
        details.append(f"Cells that are {LOW_IN_ALL} may be debris, or a kind that is not stained.")
    rule = f"Shares are means over the {words.populations}."
    if states.column is None:
        rule = (
            f"A state is a kind of cell, found over {counted(len(states.markers), 'measurement')} "
            f"at once and named by those that set it apart. {rule}"
        )
    leading = leading and count > 1 and not states.is_one_cloud
    return Answer("states", "Which kinds of cell are there?", headline, details, rule, leading)
