"""Whether known classes and batches differ, and which states the cells are in."""

import pandas as pd

from gpuhet.analysis.states.result import States
from gpuhet.analysis.subpopulations.variation import MIN_PLATE_SHARE
from gpuhet.analysis.subtypes.result import SIGNIFICANCE, ClassAgreement, Subtypes
from gpuhet.report.answers.answer import Answer
from gpuhet.report.subjects import classes_of, plate_words
from gpuhet.report.wording import chance, counted, listed
from gpuhet.store.findings import Findings

MAX_STATES_NAMED = 3


def _differs(agreement: ClassAgreement | None) -> bool:
    p_value = agreement.explained_p_value if agreement else None
    return p_value is not None and p_value <= SIGNIFICANCE


def _excess(agreement: ClassAgreement) -> float:
    return (agreement.explained or 0) - (agreement.explained_by_chance or 0)


def _explains(agreement: ClassAgreement) -> str:
    """As "31% (3% by chance; p < 0.001)"."""
    assert agreement.explained_p_value is not None
    evidence = chance("p", agreement.explained_p_value)
    return f"{agreement.explained:.0%} ({agreement.explained_by_chance:.0%} by chance; {evidence})"


def _variance_shares(levels: pd.DataFrame, labels: pd.Index) -> tuple[float, float]:
    """The share of the variance between rows that `labels` explain, and its excess on chance."""
    levels, labels = levels[labels.notna()], labels.dropna()
    means = levels.groupby(labels.to_numpy()).transform("mean")
    share = float(means.var().sum() / (levels.var().sum() or 1))
    return share, share - (labels.nunique() - 1) / max(len(labels) - 1, 1)


def _as_measured(results: Findings, named: str) -> str:
    """What normalisation took out, if the plates stood out more than the classes before it."""
    classes = classes_of(results)
    levels = results.pictures.raw_levels if results.pictures else None
    if classes is None or levels is None:
        return ""
    plates, populations = (levels.index.get_level_values(name) for name in ("plate", "population"))
    by_plate, by_class = (_variance_shares(levels, s) for s in (plates, populations.map(classes)))
    if by_plate[1] <= max(by_class[1], 0):
        return ""
    one, several = plate_words(results)
    return (
        f"As measured, the {several} differ more than {named} do: {one} accounts for "
        f"{by_plate[0]:.0%} of the variation in marker levels, and class for {by_class[0]:.0%}. "
    )


def classes_and_plates(results: Findings, subtypes: Subtypes) -> Answer | None:
    """None where there are no known classes and the plates do not stand out."""
    classes, plates = subtypes.agreement, subtypes.plate_agreement
    one, several = plate_words(results)
    rule = (
        "The percentages are shares of the variation between populations. A difference counts at "
        f"p of {SIGNIFICANCE} or less, against labels dealt at random."
    )
    normalised = results.gains is not None and bool(results.gains.changed.any(axis=None))
    remedy = (
        f"Normalising to the controls did not remove the whole difference between the {several}."
        if normalised
        else f"The {several} are not normalised. Name controls in every {one} with --control."
    )
    if classes is None or classes.explained is None:
        if plates is None or not _differs(plates):
            return None
        headline = f"The {several} differ: they explain {_explains(plates)} of the variation."
        large = _excess(plates) >= MIN_PLATE_SHARE
        return Answer("classes", f"Do the {several} differ?", headline, (remedy,), rule, large)

    named = f"the classes ({listed(classes.table.columns, 4)})"
    question = f"Do the known classes (“{results.settings.get('classes')}”) differ?"
    before = _as_measured(results, named)
    controls = listed(results.settings.get("controls", ()), 3) or "the controls"
    after = f"{before}With the {several} aligned on {controls}, the" if normalised else "The"
    named = "the classes" if before else named
    details = []
    if plates is not None and _differs(plates) and _excess(plates) > _excess(classes):
        headline = (
            f"{after} {several}{' still' * normalised} differ more than {named} do: {one} explains "
            f"{_explains(plates)} of the variation, and class {_explains(classes)}."
        )
        details.append(f"So a difference between the classes may be hidden. {remedy}")
    else:
        verdict = "differ" if _differs(classes) else "are not shown to differ"
        headline = (
            f"{after} {named.removeprefix('the ')} {verdict}: they explain {_explains(classes)} of "
            "the variation."
        )
        if _differs(classes) and classes.table.shape[1] > 2:
            details.append(
                "That means that some classes differ, and not that every pair does. To test two "
                "of them, leave the others out with --exclude-population."
            )
        if plates is not None and _differs(plates):
            headline += f" The {several} {'still ' * normalised}explain {_explains(plates)}."
        elif plates is not None and plates.explained is not None:
            details.append(f"The {several} are not shown to differ: {_explains(plates)}.")
    return Answer("classes", question, headline, tuple(details), rule)


def cell_states(states: States, leading: bool) -> Answer:
    """How many kinds of cell there are, and the commonest."""
    shares = states.profiles.mean().sort_values(ascending=False).head(MAX_STATES_NAMED)
    commonest = listed(f"“{states.names[state]}” ({shares[state]:.0%})" for state in shares.index)
    count, parts = states.n_states, len(states.continuum)
    details = []
    if count == 1:
        headline = "The cells are all in one state."
    elif parts == count:
        headline = f"The cells were divided into {count} states, which run into each other."
    else:
        headline = f"The cells fall into {count} states."
        details += [f"{parts} of them are parts of a continuum, with no gap between."] * bool(parts)
    if count > 1:
        headline += (
            f" {'They are' if count <= MAX_STATES_NAMED else 'The commonest are'} {commonest}."
        )
    names = (states.names[state] for state in shares.index)
    if unmarked := [n for n in names if n.endswith("-") and "+" not in n and " mid" not in n]:
        details.append(
            f"No marker is high in “{unmarked[0]}”. Those may be cells that the panel does not "
            "stain, or debris."
        )
    rule = (
        f"A state is a kind of cell, found over {counted(len(states.markers), 'measurement')} at "
        "once and named by those that set it apart. Shares are means over the populations."
    )
    question = "Which kinds of cell are there?"
    return Answer("states", question, headline, tuple(details), rule, leading and count > 1)
