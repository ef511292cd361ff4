"""What differs from the controls: the first few findings, in words."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, DISCOVERY
from gpuhet.analysis.states.result import States
from gpuhet.report.answers.actions import action
from gpuhet.report.answers.answer import Answer
from gpuhet.report.answers.doses import assay_quality
from gpuhet.report.facts import control_names, replication
from gpuhet.report.ranking import population_doses, ranked_shifts
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import agreeing, counted, listed, percent, plural, probability

MAX_DESCRIBED = 3  # populations, or the findings of one; a single population gets one more
MAX_CONTEXTS = 5  # that each have their best population in the headline
MANY = 12  # populations that differ: with more, the headline gives one finding of each
MAX_BETWEEN = 8  # findings between two classes
COLUMNS = ["subject", "population", "rank", "feature", "state", "effect", "low", "high", "q_value"]
COLUMNS += ["reason", "agreeing", "replicates", "share", "control_share", "also"]
THRESHOLD = f"q < {DISCOVERY}"


def _between(effects: Effects) -> Iterator[dict[Any, Any]]:
    """Like the findings: in what a few classes, or treatments, differ from each other."""
    design = effects.design
    if design is None or len(effects.curves) or len(set(design.label("context"))) > 1:
        return
    column = design.text(design.classes) if design.classes else design.label("compared")
    names = [name for name in pd.unique(column[~design.control]) if name]
    for second, first in combinations(names, 2) if len(names) <= MAX_DESCRIBED else ():
        prefix = f"{design.classes}=" if design.classes else ""
        shifts = ranked_shifts(effects.contrast(prefix + first, prefix + second))
        shifts = shifts[shifts["significant"]]
        shifts = shifts.iloc[np.argsort((shifts["state"] != ALL).to_numpy(), kind="stable")]
        about = {"population": first, "subject": f"Compared with {second}, {first}", "also": ()}
        rows = shifts.drop_duplicates("feature").head(MAX_BETWEEN).to_dict("records")
        yield from (row | about | {"rank": rank} for rank, row in enumerate(rows, 1))


def _is_shift_with_interval(finding: Any) -> bool:
    """Whether a finding is a change of level, not of a count or share, and has an interval."""
    return bool(finding.feature != CELL_COUNT and pd.isna(finding.share) and pd.notna(finding.low))


class Changes:
    """Words the findings. A treatment *raises* a marker, but a class only *is higher* in it.

    The `subject` of a finding is its population, or "Compared with A, B" between two others.
    """

    def __init__(self, effects: Effects, words: Vocabulary, states: States | None = None) -> None:
        self.effects, self.words = effects, words
        self._sliced = states is not None and states.is_one_cloud  # any shift changes their shares
        self._samples = effects.replicates.groupby("population").indices
        rows = effects.findings.assign(subject=effects.findings["population"]).to_dict("records")
        self.findings = pd.DataFrame([*rows, *_between(effects)], columns=COLUMNS)
        self.ranked = table = effects.ranked_populations()
        self.differs = table["hit"] if effects.is_screen else table["q_value"] < DISCOVERY

    def phrase(self, finding: Any, last_state: Any = ALL) -> str:
        """As "raises pS6 in the cell state “CD20+” (+2.5 SD)". `last_state` has just been named."""
        effects, feature, rises = self.effects, finding.feature, finding.effect > 0
        state = "" if finding.state == ALL else f"“{effects.state_names[finding.state]}”"
        if feature == CELL_COUNT:
            return f"has {2**finding.effect:.0%} as many cells as the controls"
        if pd.notna(finding.share):
            kind = f"in {state}" if state else f"that are high in {self.words.feature(feature)}"
            shares = f"{percent(finding.share)} against {percent(finding.control_share)}"
            more = "more" if finding.share > finding.control_share else "fewer"
            return f"has {more} cells {kind} ({shares})"
        change = f"is {'higher' if rises else 'lower'} in {self.words.feature(feature)}"
        if finding.subject == finding.population and self.words.compared != "class":
            change = action(effects, self.words, feature, rises, self._samples[finding.population])
        if state:
            change += " there" if finding.state == last_state else f" in the cell state {state}"
        return f"{change} ({finding.effect:+.1f} SD)"

    def sentence(self, subject: str, count: int = MAX_DESCRIBED) -> str:
        """A subject's first findings."""
        first = self.findings[self.findings["subject"] == subject].head(count)
        rows = list(first.itertuples())
        told = f"{subject} {listed(map(self.phrase, rows, [ALL, *first['state']]))}."
        if mixed := [self.words.feature(row.feature) for row in rows if self._is_from_shares(row)]:
            told += f" For {listed(mixed)}, that is mostly a change in the states' shares."
        return told

    def _best(self, names: pd.Index) -> list[str]:
        """The first few that have findings; with contexts, the first of each."""
        table = self.ranked.loc[names[names.isin(self.findings["subject"])]]
        if 1 < table["context"].nunique() <= MAX_CONTEXTS and len(table) > 4:
            return list(table.drop_duplicates("context").sort_values("context").index)
        return list(table.index[: MAX_DESCRIBED + (len(table) == MAX_DESCRIBED + 1)])

    def _verdict(self) -> str:
        names, controls = list(self.ranked.index), control_names(self.effects)
        changed = self.ranked.index[self.differs]
        of_all = f"{len(changed):,} of the {counted(len(names), self.words.compared)}"
        if self.effects.is_screen:
            kinds = f", in {counted(self.ranked['phenotype'].nunique(), 'phenotype')}"
            verb = agreeing(changed, "is a hit", "are hits")
            return f"{of_all} {verb} against {controls}{kinds * (len(changed) > 1)}."
        if self.ranked["q_value"].isna().all():
            reason = self.ranked["reason"].iloc[0]
            return f"The differences from {controls} cannot be tested: {reason}."
        if not len(changed):
            subject = names[0] + " is not" if len(names) == 1 else f"None of {listed(names, 4)} is"
            return f"{subject} shown to differ from {controls} ({THRESHOLD})."
        subject = listed(changed) if len(changed) == len(names) <= MAX_DESCRIBED else of_all
        single = (self.ranked["replicates"][changed] == 1).all()
        unconfirmed = ", unconfirmed by any replicate" * bool(single)
        verb = agreeing(changed, "differs", "differ")
        return f"{subject} {verb} from {controls} ({THRESHOLD}{unconfirmed})."

    def headline(self) -> str:
        """The verdict, and the first findings of the first populations."""
        table, effects = self.ranked, self.effects
        told = table.index[self.differs | table["q_value"].isna().all()]
        each = MAX_DESCRIBED + (len(table) == 1) - (len(told) > MAX_DESCRIBED)
        each = 1 if len(told) > MANY or effects.is_screen else each
        best = self._best(told)
        sentences = [self._verdict(), *(self.sentence(name, each) for name in best)]
        if len(best) == len(table) == 1 and effects.block:
            shown = self.findings.head(each)
            agree, total = shown["agreeing"].min(), shown["replicates"].max()
            unit, block = replication(effects, self.words)
            units = plural(block if total == effects.replicates["block"].nunique() else unit)
            how_many = "all" if agree == total else f"at least {agree} of"
            sentences += [f"Each change shows in {how_many} {total} {units}."] if total > 1 else []
        if toxic := listed(table.index[table["toxic"]].difference(best), 3):
            sentences.append(f"Toxic or arresting, with under half as many cells: {toxic}.")
        if faults := listed(effects.faults, 3):
            sentences.append(f"Faults of the plates, which are no hits: {faults}.")
        return " ".join(sentences)

    @cached_property
    def _within_states(self) -> dict[Any, float]:
        """By population and feature, the effects within the states, averaged over the cells."""
        rows = self.effects.shifts[self.effects.shifts["state"] != ALL].dropna(subset="effect")
        sums = rows.assign(effect=rows["effect"] * rows["cells"])
        sums = sums.groupby(["population", "feature"], observed=True)[["effect", "cells"]].sum()
        return dict((sums["effect"] / sums["cells"]).items())

    def _is_from_shares(self, finding: Any) -> bool:
        """Whether a shift of all cells is less than half as large within the states."""
        if not (_is_shift_with_interval(finding) and finding.state == ALL and self.effects.design):
            return False
        within = self._within_states.get((finding.subject, finding.feature), np.nan)
        return bool(within / finding.effect < 0.5) and not self._sliced

    def evidence(self, finding: Any) -> str:
        """How sure a finding is, and what moves with it."""
        parts = []
        if _is_shift_with_interval(finding):
            parts.append(f"its 95% interval is {finding.low:+.1f} to {finding.high:+.1f} SD")
        if pd.notna(finding.q_value):
            parts.append(probability("q", finding.q_value))
        if finding.replicates > 1:
            parts.append(f"{finding.agreeing} of {finding.replicates} replicates move that way")
        text = f"{finding.subject} {finding.phrase}{': ' * bool(parts)}{listed(parts)}."
        if self._is_from_shares(finding):
            within = self._within_states[finding.subject, finding.feature]
            text += f" Within the states it averages {within:+.1f} SD, so it comes mostly from"
            text += " a change in their shares."
        if finding.reason:
            text += f" Note that {finding.reason}."
        if also := listed(map(self.words.feature, finding.also), 4):
            text += f" Moving with it: {also}."
        return text


def _interactions(effects: Effects, words: Vocabulary) -> list[str]:
    if effects.design is None or not effects.interactions["q_value"].count():
        return []
    rows = effects.interactions[effects.interactions["q_value"] < DISCOVERY].sort_values("p_value")
    contexts = listed(effects.design.columns("context", "time"))
    if rows.empty:
        return [f"No effect is shown to depend on {contexts}."]
    parts = (
        f"{name} ({listed(map(words.feature, features), 2)})"
        for name, features in rows.groupby("treatment", sort=False)["feature"]
    )
    return [f"Effects that depend on {contexts}: {listed(parts, 4)}."]


def likeness(effects: Effects, words: Vocabulary) -> Answer | None:
    """Whether the treatments of a known class, such as a mechanism, change cells alike."""
    if effects.design is None or (table := effects.retrieval.dropna()).empty:
        return None
    alike = int((table["q_value"] < DISCOVERY).sum())
    headline = (
        f"In {alike} of {len(table)} classes, different treatments "
        f"of the class look more alike than chance ({THRESHOLD}). The mean average precision is "
        f"{table['mean_average_precision'].mean():.2f}, where 1 is perfect and chance gives "
        f"{table['by_chance'].mean():.2f}. Doses of one compound do not count as a match."
    )
    question = f"Do {words.populations} of one class (“{effects.design.classes}”) look alike?"
    return Answer("effects", question, headline, leading=alike > 0)


def between(changes: Changes) -> Answer | None:
    """How a few classes, or treatments, differ from each other."""
    subjects = changes.findings.query("subject != population")["subject"].unique()
    if not len(subjects) or (design := changes.effects.design) is None:
        return None
    nouns = plural("class" if design.classes else changes.words.compared)
    each = MAX_DESCRIBED if len(subjects) == 1 else 1
    headline = " ".join(changes.sentence(subject, each) for subject in subjects)
    section = "effects" if len(changes.ranked) else "classes"
    question = f"How do the {nouns} differ from each other?"
    return Answer(section, question, headline, leading=section == "effects" or each > 1)


def against_controls(changes: Changes) -> Answer:
    """Each population against the controls. Where all are doses of some series, the curves lead."""
    effects, words = changes.effects, changes.words
    details, rest = _interactions(effects, words), changes.ranked.index[~changes.differs]
    if 0 < len(rest) < changes.differs.sum():
        details.append(f"Not shown to differ: {listed(rest, MANY)}.")
    if effects.curves.empty:
        details += assay_quality(effects, None, words)
    unit, block = replication(effects, words)
    rule = (
        f"Effects are in standard deviations (SD) of the control {words.row}s, and q is the false "
        "discovery rate. Features that move together are one finding. The score is the size of "
        f"all effects together, against the noise. Each {unit} is a replicate"
        + (f", and comparisons are within each {block}." if block else ".")
    )
    if effects.is_screen:
        rule += " A hit is far from the bulk of the wells, allowing for position and density."
    undosed = changes.ranked.index.difference(population_doses(effects).index)
    undosed = undosed.difference(list(effects.positives))
    question = "Which are the hits?" if effects.is_screen else "What differs from the controls?"
    leading = not effects.curves["ec50"].count() or len(undosed) > 0 or not effects.retrieval.empty
    return Answer("effects", question, changes.headline(), details, rule, leading=leading)
