"""Whether known classes and batches differ, and which states the cells are in."""

from typing import Any

import pandas as pd

from gpuhet.analysis.normalise.batches import VariationShare, share_of_distances, share_of_levels
from gpuhet.analysis.states.result import States
from gpuhet.analysis.subtypes.result import SIGNIFICANCE
from gpuhet.report.answers.answer import Answer
from gpuhet.report.facts import classes_of, normalised
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, listed, percent, plural, probability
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


def _as_measured(results: Findings, words: Vocabulary) -> str:
    """What normalisation took out of the marker levels, if that was much."""
    pictures, known = results.pictures, classes_of(results)
    if pictures is None or (raw := pictures.raw_levels) is None or pictures.levels is None:
        return ""
    plates, others = map(raw.index.get_level_values, ("plate", "population"))
    noun, others = (words.population, others) if known is None else ("class", others.map(known))
    by_plate, by_other = share_of_levels(raw, plates), share_of_levels(raw, others)
    if not by_plate.matters:
        return ""
    after = share_of_levels(pictures.levels, plates)
    than = f" more than the {plural(noun)} do" * by_plate.outweighs(by_other)
    controls = listed(results.settings.get("controls", ()), 3) or "the controls"
    return (
        f"As measured, the {words.plates} differ{than}: {words.plate} accounts for "
        f"{by_plate.explained:.0%} of the variation in marker levels. Aligned on {controls}, as in "
        f"all the answers, it accounts for {after.explained:.0%} ({after.by_chance:.0%} by chance)."
    )


def plates(results: Findings, words: Vocabulary) -> Answer | None:
    """That the plates differ, or did until they were normalised. None if neither is shown."""
    subtypes, headline = results.subtypes, _as_measured(results, words)
    question = f"Do the {words.plates} differ?"
    share = share_of_distances(subtypes.plate_agreement if subtypes else None)
    if subtypes is None or share is None or not share.significant:
        routine = words.plate == "plate"  # plates always differ, and have controls for that
        return Answer("quality", question, headline, leading=not routine) if headline else None
    by_class = share_of_distances(subtypes.agreement)
    leads = bool(headline or by_class or share.matters)
    than = " more than the classes do" if by_class and share.outweighs(by_class) else ""
    details = [f"The {words.plates} may hide a difference between the classes."] if than else []
    if normalised(results):
        headline += f" The {words.plates} still differ{than} in their kinds of cell"
    else:
        headline = f"The {words.plates} differ{than}"
        details.append(
            f"To align the {words.plates}, name controls in every {words.plate} with --control."
        )
    headline += f": they explain {_explains(share)} of the variation."
    restates = ["no controls"] * leads
    return Answer("classes", question, headline.strip(), details, _rule(words), leads, restates)


def known_classes(results: Findings, words: Vocabulary) -> Answer | None:
    """Whether the classes differ. None without classes."""
    agreement = results.subtypes.agreement if results.subtypes else None
    if agreement is None or (share := share_of_distances(agreement)) is None:
        return None
    verdict = "differ" if share.significant else "are not shown to differ"
    headline = (
        f"The classes ({listed(agreement.table.columns, 4)}) {verdict}: they explain "
        f"{_explains(share)} of the variation."
    )
    several = agreement.table.shape[1] > 2
    details = [_pairs(agreement.pairs)] if share.significant and several else []
    question = f"Do the known classes (“{results.settings.get('classes')}”) differ?"
    return Answer("classes", question, headline, details, _rule(words))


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
    if (confined := len(states.confined)) > 1:
        headline += f" {confined} lie almost wholly in one batch or sample, and may be artefacts."
    for place in dict.fromkeys(states.confined.values()):
        there = [f"“{states.names[s]}”" for s, at in states.confined.items() if at == place]
        details.append(f"Found almost only in {place}, so perhaps an artefact: {listed(there, 3)}.")
    dim = states.scaled_levels.max(axis=1)[shares.index] < 0
    if count > 1 and dim.any() and not words.measured:  # in images, each has a nucleus
        names = listed(f"“{states.names[state]}”" for state in shares.index[dim])
        headline += f" Below average in everything, so perhaps debris or unstained: {names}."
    rule = f"Shares are means over the {words.populations}."
    if states.column is None:
        rule = (
            f"A state is a kind of cell, found over {counted(len(states.markers), 'measurement')} "
            f"at once and named by those that set it apart. {rule}"
        )
    leading = leading and count > 1 and not states.is_one_cloud
    return Answer("states", "Which kinds of cell are there?", headline, details, rule, leading)
