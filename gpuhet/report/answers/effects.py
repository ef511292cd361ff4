"""What differs from the controls: the first few findings, in words."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, DISCOVERY, STATE_SHARE
from gpuhet.report.answers.answer import Answer
from gpuhet.report.answers.doses import assay_quality
from gpuhet.report.facts import control_names, replication
from gpuhet.report.ranking import findings_of, population_doses
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import agreeing, counted, listed, probability

MAX_DESCRIBED = 3  # populations, or the findings of one
MAX_CONTEXTS = 5  # that each have their best population in the headline
MANY = 12  # populations that differ: with more, the headline gives one finding of each
THRESHOLD = f"q < {DISCOVERY}"


class Changes:
    """Words the findings. A treatment *raises* a marker, but a class only *is higher* in it."""

    def __init__(self, effects: Effects, words: Vocabulary) -> None:
        self.effects, self.words, self.treated = effects, words, words.compared != "class"
        self.findings = findings_of(effects)
        self.ranked = effects.ranked_populations()

    @cached_property
    def _places(self) -> Any:
        """By population, its rows of the shifts."""
        return self.effects.shifts.groupby("population", observed=True).indices

    @cached_property
    def _estimates(self) -> dict[tuple[Any, ...], Any]:
        """By population, feature and state, each finding's row of the shifts or the abundances."""
        effects, keys = self.effects, ["population", "feature", "state"]
        counted_as = np.where(effects.abundances["state"] == ALL, CELL_COUNT, STATE_SHARE)
        wanted, estimates = self.findings[keys].astype(object), {}
        for table in (effects.shifts, effects.abundances.assign(feature=counted_as)):
            table = table[table["population"].isin(wanted["population"])]
            for row in table.astype(dict.fromkeys(keys, object)).merge(wanted).itertuples():
                estimates[row.population, row.feature, row.state] = row
        return estimates

    def phrase(self, finding: Any) -> str:
        """As "raises pS6 in the cell state “CD20+” (+2.5 SD)"."""
        feature, rises = finding.feature, finding.effect > 0
        if feature == CELL_COUNT:
            return f"has {2**finding.effect:.0%} of the controls' cells"
        if feature == STATE_SHARE:
            row = self._estimates[finding.population, feature, finding.state]
            name = self.effects.state_names[finding.state]
            more = "more" if rises else "fewer"
            return f"has {more} cells in “{name}” ({row.share:.0%} against {row.control_share:.0%})"
        if self.treated:
            overall: dict[Any, float] = {}
            if feature in self.words.measured:
                shifts = self.effects.shifts.iloc[self._places[finding.population]]
                overall = shifts[shifts["state"] == ALL].set_index("feature")["effect"].to_dict()
            change = self.words.change(feature, rises=rises, others=overall)
        else:
            change = f"is {'higher' if rises else 'lower'} in {self.words.feature(feature)}"
        if finding.state != ALL:
            change += f" in the cell state “{self.effects.state_names[finding.state]}”"
        return f"{change} ({finding.effect:+.1f} SD)"

    def sentence(self, population: str, count: int = MAX_DESCRIBED) -> str:
        """A population's first findings; "" if it has none."""
        first = self.findings[self.findings["population"] == population].head(count)
        return f"{population} {listed(map(self.phrase, first.itertuples()))}." if len(first) else ""

    def _best(self, names: pd.Index) -> list[str]:
        """The first few that have findings; with contexts, the first of each."""
        table = self.ranked.loc[names[names.isin(self.findings["population"])]]
        if "context" in table and 1 < table["context"].nunique() <= MAX_CONTEXTS and len(table) > 4:
            return list(table.drop_duplicates("context").sort_values("context").index)
        return list(table.index[: MAX_DESCRIBED + (len(table) == MAX_DESCRIBED + 1)])

    def _verdict(self, changed: pd.Index) -> str:
        names, controls = list(self.ranked.index), control_names(self.effects)
        of_all = f"{len(changed):,} of the {counted(len(names), self.words.compared)}"
        if self.effects.is_screen:
            groups = self.ranked["phenotype"].nunique()
            kinds = f", in {counted(groups, 'phenotype')}" * (len(changed) > 1)
            return (
                f"{of_all} {agreeing(changed, 'is a hit', 'are hits')} against {controls}{kinds}."
            )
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

    def sentences(self) -> list[str]:
        """The headline, and then the details."""
        table = self.ranked
        differs = table["hit"] if self.effects.is_screen else table["q_value"] < DISCOVERY
        told = table.index[differs | table["q_value"].isna().all()]
        best, each = self._best(told), 1 if len(told) > MANY else MAX_DESCRIBED
        headline = [self._verdict(table.index[differs]), *_retrieval(self.effects)]
        headline += [self.sentence(name, 1 if self.effects.is_screen else each) for name in best]
        if len(toxic := table.index[table["toxic"]].difference(best) if "toxic" in table else []):
            headline.append(f"Toxic, with over half of the cells lost: {listed(toxic, 3)}.")
        if faults := self.effects.faults:
            headline.append(f"Faults of the plates, which are no hits: {listed(faults, 3)}.")
        return [" ".join(headline), *_interactions(self.effects, self.words)]

    def evidence(self, finding: Any) -> str:
        """How sure a finding is, and what moves with it."""
        row = self._estimates[finding.population, finding.feature, finding.state]
        parts = []
        if finding.feature not in (CELL_COUNT, STATE_SHARE) and pd.notna(row.low):
            parts.append(f"its 95% interval is {row.low:+.1f} to {row.high:+.1f} SD")
        if pd.notna(row.q_value):
            parts.append(probability("q", row.q_value))
        if getattr(row, "replicates", 0) > 1:
            parts.append(f"{row.agreeing} of {row.replicates} replicates agree")
        text = f"{finding.population} {self.phrase(finding)}{': ' * bool(parts)}{listed(parts)}."
        if row.reason:
            text += f" Note that {row.reason}."
        if also := listed(map(self.words.feature, finding.also), 4):
            text += f" Moving with it: {also}."
        return text


def _interactions(effects: Effects, words: Vocabulary) -> list[str]:
    if effects.interactions.empty or effects.interactions["q_value"].isna().all():
        return []
    rows = effects.interactions[effects.interactions["q_value"] < DISCOVERY].sort_values("p_value")
    assert effects.design is not None
    contexts = listed(effects.design.columns("context", "time"))
    if rows.empty:
        return [f"No effect is shown to depend on {contexts}."]
    parts = (
        f"{name} ({listed(map(words.feature, features), 2)})"
        for name, features in rows.groupby("treatment", sort=False)["feature"]
    )
    return [f"Effects that depend on {contexts}: {listed(parts, 4)}."]


def _retrieval(effects: Effects) -> list[str]:
    if effects.retrieval.empty or (table := effects.retrieval.dropna()).empty:
        return []
    return [
        f"The signatures retrieve {(table['q_value'] < DISCOVERY).sum()} of {len(table)} known "
        f"classes ({THRESHOLD}), with a mean average precision of "
        f"{table['mean_average_precision'].mean():.2f} ({table['by_chance'].mean():.2f} by chance)."
    ]


def between_classes(effects: Effects, words: Vocabulary) -> list[str]:
    """In what a few classes, or treatments, differ from each other."""
    if (
        (design := effects.design) is None
        or len(effects.curves)
        or len(set(design.label("context"))) > 1
    ):
        return []
    column = design.text(design.classes) if design.classes else design.label("compared")
    names = [name for name in pd.unique(column[~design.control]) if name]
    sentences = []
    for second, first in combinations(names, 2) if len(names) <= MAX_DESCRIBED else ():
        prefix = f"{design.classes}=" if design.classes else ""
        shifts = effects.contrast(prefix + first, prefix + second)
        found = shifts[shifts["q_value"] < DISCOVERY]
        found = found.iloc[(found["state"] != ALL).mul(2).add(found["p_value"]).argsort()]
        found = found.drop_duplicates("feature")
        parts = [
            f"{level} in {listed(map(words.feature, features), 4)}"
            for level, sign in (("higher", 1), ("lower", -1))
            if len(features := found["feature"][found["effect"] * sign > 0])
        ]
        if parts:
            sentences.append(f"Against {second}, {first} is {'; and '.join(parts)}.")
    return sentences


def changes(effects: Effects, words: Vocabulary) -> Answer:
    """Each population against the controls. Where all are doses of some series, the curves lead."""
    headline, *details = Changes(effects, words).sentences()
    if effects.design and not effects.design.classes:  # or they are part of the classes' answer
        headline = " ".join([headline, *between_classes(effects, words)[:1]])
    if effects.curves.empty:
        details += assay_quality(effects, None, words)
    unit, block = replication(effects, words)
    rule = (
        "Effects are in standard deviations (SD) of the control cells, and q is the false "
        "discovery rate. Features that move together are one finding. "
        f"Each {unit} is a replicate"
        + (f", and comparisons are within each {block}." if block else ".")
    )
    if effects.is_screen:
        rule += (
            " A hit lies far from the bulk of the wells, once position and density are allowed for."
        )
    undosed = set(effects.populations.index) - {*population_doses(effects), *effects.positives}
    question = "Which are the hits?" if effects.is_screen else "What differs from the controls?"
    leading = not effects.curves["ec50"].count() or bool(undosed) or not effects.retrieval.empty
    return Answer("effects", question, headline, details, rule, leading=leading)
