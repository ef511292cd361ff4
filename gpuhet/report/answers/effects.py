"""What differs from the controls."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from gpuhet.analysis.effects.result import ALL, DISCOVERY, Effects
from gpuhet.report.answers.answer import Answer
from gpuhet.report.answers.doses import assay_quality
from gpuhet.report.facts import control_names, replication
from gpuhet.report.ranking import population_doses, ranked_populations, ranked_shifts
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import agreeing, counted, listed, probability

MAX_DESCRIBED = 3  # populations, or the features of one
NEARLY = 0.6  # of the largest effect: states that respond this much are named with it
THRESHOLD = f"q < {DISCOVERY}"


class _Comparison:
    """Words one comparison. A treatment *raises* a marker, but a class only *is higher* in it."""

    def __init__(self, effects: Effects, words: Vocabulary) -> None:
        self.effects, self.words, self.treated = effects, words, words.compared != "class"
        self.shifts, self.order = ranked_shifts(effects), ranked_populations(effects)
        self.controls = control_names(effects)

    def _findings(self, population: str) -> list[list[Any]]:
        """The significant shifts of each feature, the largest first."""
        by_feature: dict[str, list[Any]] = {}
        shifts = self.shifts[self.shifts["significant"] & (self.shifts["population"] == population)]
        for shift in shifts.itertuples():
            by_feature.setdefault(str(shift.feature), []).append(shift)
        return list(by_feature.values())

    def _cells(self, shifts: Sequence[Any]) -> str:
        """Where a feature moves most. States that respond alike are named by what they share."""
        largest, names = shifts[0], self.effects.state_names
        if largest.state == ALL:
            return ""
        states = [s.state for s in shifts if s.state != ALL and s.effect / largest.effect >= NEARLY]
        terms = [re.findall(r"(?<!\S)\S+\+(?!\S)", names[state]) for state in states]
        if len(terms) > 1 and (shared := [t for t in terms[0] if all(t in its for its in terms)]):
            return f" in {' '.join(shared)} cells"
        return f" in the cell state “{names[largest.state]}”"

    def _action(self, shifts: Sequence[Any], *, several: bool = False) -> str:
        """As "raises pS6 in CD20+ cells", for the shifts of one feature."""
        feature, rises = shifts[0].feature, shifts[0].effect > 0
        if self.treated:
            change = self.words.change(feature, rises=rises, several=several)
        else:
            verb, level = "are" if several else "is", "higher" if rises else "lower"
            change = f"{verb} {level} in {self.words.feature(feature)}"
        return change + self._cells(shifts)

    def _shares(self, population: str) -> list[str]:
        rows = self.effects.abundances
        rows = rows[(rows["population"] == population) & (rows["q_value"] < DISCOVERY)]
        moved = [
            f"“{self.effects.state_names[row.state]}” ({row.share:.1%} against "
            f"{row.control_share:.1%})"
            for row in rows.sort_values("p_value").itertuples()
            if row.state != ALL
        ]
        return [f"States whose share differs in {population}: {listed(moved, 2)}."] if moved else []

    def _one(self, name: str) -> list[str]:
        """How one population differs: a headline, and its details."""
        if not (findings := self._findings(name)):
            headline = f"{name} differs from {self.controls} ({THRESHOLD}), but in no one feature."
            return [headline, *self._shares(name)]
        largest = [shifts[0] for shifts in findings]
        first, verb = largest[0], "changes" if self.treated else "differs in"
        count = f"{len(largest)} of the "
        count += f"{counted(self.effects.shifts['feature'].nunique(), 'feature')} ({THRESHOLD})"
        if len(largest) > 1:
            large = sum(abs(shift.effect) >= 1 for shift in largest)
            count += f", {large or 'none'} of them by 1 SD or more"
        headline = (
            f"Against {self.controls}, {name} {verb} "
            f"{count}. Most of all it "
            f"{self._action(findings[0])} ("
            f"{first.effect:+.1f} SD)."
        )
        if others := findings[1:MAX_DESCRIBED]:
            actions = (f"{self._action(shifts)} ({shifts[0].effect:+.1f} SD)" for shifts in others)
            headline += f" It also {' and '.join(actions)}."
        details = [
            f"The largest effect of {name} has a 95% interval of {first.low:+.1f} to "
            f"{first.high:+.1f} SD ({probability('q', first.q_value)})."
        ]
        if largest[MAX_DESCRIBED:]:
            for level, sign in (("Higher", 1), ("Lower", -1)):
                moved = [self.words.feature(s.feature) for s in largest if s.effect * sign > 0]
                details += [f"{level} in {name}: {listed(moved, 6)}."] if moved else []
        return [headline, *details, *self._shares(name)]

    def _untested(self) -> str:
        headline = (
            f"Whether {listed(self.order, 4)} {agreeing(self.order, 'differs', 'differ')} from "
            f"{self.controls} cannot be tested: {self.effects.populations['reason'].iloc[0]}."
        )
        for shift in self.shifts[self.shifts["state"] == ALL].head(1).itertuples():
            headline += (
                f" The largest difference, untested: {shift.population} {self._action([shift])} "
                f"({shift.effect:+.1f} SD)."
            )
        return headline

    def _several(self, changed: list[str]) -> list[str]:
        described = changed[:MAX_DESCRIBED]
        subject = f"{len(changed):,} of the {counted(len(self.order), self.words.compared)}"
        headline = (
            f"{listed(changed) if self.order == described else subject} "
            f"{agreeing(changed, 'differs', 'differ')} from {self.controls} ({THRESHOLD})."
        )
        by_action: dict[str, list[list[Any]]] = {}
        for name in described:
            for shifts in self._findings(name)[:1]:
                by_action.setdefault(self._action(shifts), []).append(shifts)
        if strongest := [
            f"{listed(shifts[0].population for shifts in alike)} "
            f"{self._action(alike[0], several=len(alike) > 1)} "
            f"({listed(f'{shifts[0].effect:+.1f}' for shifts in alike)} SD)"
            for alike in by_action.values()
        ]:
            headline += f" Most of all, {'; '.join(strongest)}."
        if len(self.order) > MAX_DESCRIBED:
            return [headline, f"Those that differ, the furthest first: {listed(changed, 12)}."]
        return [headline, *(" ".join(self._one(name)) for name in described)]

    def sentences(self) -> list[str]:
        """The headline, and then the details."""
        order, q_values = self.order, self.effects.populations["q_value"]
        changed = order[: (q_values < DISCOVERY).sum()]
        if q_values.isna().all():
            return [self._untested()]
        if not changed:
            subject = order[0] + " is not" if len(order) == 1 else f"None of {listed(order, 4)} is"
            return [f"{subject} shown to differ from {self.controls} ({THRESHOLD})."]
        if len(changed) > 1 or len(order) > MAX_DESCRIBED:
            return self._several(changed)
        headline, *details = self._one(changed[0])
        if rest := [name for name in order[1:] if pd.notna(q_values[name])]:
            headline += f" {listed(rest)} {agreeing(rest, 'is', 'are')} not shown to differ."
        return [headline, *details]


def _lost_cells(effects: Effects) -> str:
    counts = effects.abundances
    fewer = (counts["state"] == ALL) & (counts["q_value"] < DISCOVERY) & (counts["log2_ratio"] < 0)
    if not fewer.any():
        return ""
    rows = counts[fewer].sort_values("log2_ratio").itertuples()
    left = listed((f"{row.population} ({2**row.log2_ratio:.0%})" for row in rows), 4)
    return f" Fewer cells than in the controls are left in {left}."


def changes(effects: Effects, words: Vocabulary) -> Answer:
    """Each population against the controls. Where all are doses of some series, the curves lead."""
    headline, *details = _Comparison(effects, words).sentences()
    if effects.curves.empty:
        details += assay_quality(effects, None, words)
    unit, block = replication(effects, words)
    rule = (
        "Effects are in standard deviations (SD) of the control cells, and q is the false "
        "discovery rate. A feature counts if it moves in all cells or in one state, and is ranked "
        f"by the end of its interval that is nearer zero. Each {unit} is a replicate"
        + (f", and comparisons are within each {block}." if block else ".")
    )
    undosed = set(effects.populations.index) - {*population_doses(effects), *effects.positives}
    return Answer(
        "effects",
        "What differs from the controls?",
        headline + _lost_cells(effects),
        details,
        rule,
        leading=not effects.curves["ec50"].count() or bool(undosed),
    )
