"""What differs from the controls."""

import re

import pandas as pd

from gpuhet.analysis.effects.result import ALL, DISCOVERY, Effects
from gpuhet.report.answers.answer import Answer
from gpuhet.report.answers.doses import assay_quality
from gpuhet.report.ranking import population_doses, ranked_populations, ranked_shifts
from gpuhet.report.subjects import FeatureNames, replication
from gpuhet.report.wording import agreeing, chance, counted, listed
from gpuhet.store.findings import Findings

MAX_DESCRIBED = 3  # populations
NEARLY = 0.6  # of the largest effect: states that respond this much are named with it
THRESHOLD = f"q < {DISCOVERY}"


class _Sentences:
    """Words one comparison. A treatment *raises* a marker, but a class only *is higher* in it."""

    def __init__(self, effects: Effects, names: FeatureNames, *, treated: bool) -> None:
        self.effects, self.names, self.treated = effects, names, treated
        self.shifts, self.order = ranked_shifts(effects), ranked_populations(effects)
        self.controls = listed(effects.controls, 3)

    def _of(self, population: str) -> pd.DataFrame:
        return self.shifts[self.shifts["population"] == population]

    def _where(self, shifts: pd.DataFrame) -> str:
        """The cells of the first shift: by what they share, if several states respond as much."""
        top, state_names = shifts.iloc[0], self.effects.state_names
        if top["state"] == ALL:
            return ""
        same = shifts[shifts["significant"] & (shifts["feature"] == top["feature"])]
        states = [s for s in same["state"][same["effect"] / top["effect"] >= NEARLY] if s != ALL]
        terms = [re.findall(r"(?<!\S)\S+\+(?!\S)", state_names[state]) for state in states]
        if len(terms) > 1 and (shared := [t for t in terms[0] if all(t in its for its in terms)]):
            return f" in {' '.join(shared)} cells"
        return f" in the cell state “{state_names[top['state']]}”"

    def _strongest(self, shifts: pd.DataFrame) -> str:
        """As "raises pS6 in CD20+ cells (+2.4 SD)", for the first of one population's shifts."""
        feature, effect = shifts.iloc[0][["feature", "effect"]]
        if self.treated:
            change = self.names.change(feature, effect > 0)
        else:
            change = f"is {'higher' if effect > 0 else 'lower'} in {self.names(feature)}"
        return f"{change}{self._where(shifts)} ({effect:+.1f} SD)"

    def _shares(self, population: str) -> list[str]:
        rows = self.effects.abundances.sort_values("p_value")
        rows = rows[(rows["population"] == population) & (rows["q_value"] < DISCOVERY)]
        moved = [
            f"“{self.effects.state_names[row.state]}” ({row.share:.1%} against "
            f"{row.control_share:.1%})"
            for row in rows[rows["state"] != ALL].itertuples()
        ]
        return [f"States whose share differs in {population}: {listed(moved, 2)}."] if moved else []

    def _one(self, name: str) -> list[str]:
        """How one population differs: a headline, and its details."""
        shifts = self._of(name)
        changed = shifts[shifts["significant"]].drop_duplicates("feature")
        if changed.empty:
            headline = f"{name} differs from {self.controls} ({THRESHOLD}), but in no one feature."
            return [headline, *self._shares(name)]
        # Each feature's largest shift, in its own cells, which need not be those of the first.
        rows = [shifts[shifts["feature"] == feature] for feature in changed["feature"]]
        sizes = [
            f"{self.names(of.iloc[0]['feature'])}{self._where(of)} ({of.iloc[0]['effect']:+.1f})"
            for of in rows
        ]
        top, large = changed.iloc[0], int((changed["effect"].abs() >= 1).sum())
        features = counted(self.effects.shifts["feature"].nunique(), "feature")
        headline = (
            f"Against {self.controls}, {name} {'changes' if self.treated else 'differs in'} "
            f"{len(changed)} of the {features} ({THRESHOLD})"
            + (f", {large or 'none'} of them by 1 SD or more" if len(changed) > 1 else "")
            + f". Most of all it {self._strongest(shifts)}"
            + "."
            + f" It also {' and '.join(map(self._strongest, rows[1:3]))}." * (len(rows) > 1)
        )
        interval = (
            f"The largest effect of {name} has a 95% interval of "
            f"{top['low']:+.1f} to {top['high']:+.1f} SD ({chance('q', top['q_value'])})."
        )
        smaller = (
            [f"Further effects of {name}, in SD: {listed(sizes[3:], 4)}."] if sizes[3:] else []
        )
        return [headline, interval, *smaller, *self._shares(name)]

    def _untested(self) -> str:
        headline = (
            f"Whether {listed(self.order, 4)} {agreeing(self.order, 'differs', 'differ')} from "
            f"{self.controls} cannot be tested: {self.effects.populations['reason'].iloc[0]}."
        )
        if len(shifts := self.shifts[self.shifts["state"] == ALL]):
            name = shifts["population"].iloc[0]
            headline += f" The largest difference, untested: {name} {self._strongest(shifts[:1])}."
        return headline

    def _several(self, changed: list[str]) -> list[str]:
        described = changed[:MAX_DESCRIBED]
        strongest = [
            f"{name} {self._strongest(shifts)}"
            for name in described
            if (shifts := self._of(name))["significant"].any()
        ]
        subject = f"{len(changed):,} of the {len(self.order):,} populations"
        headline = (
            f"{listed(changed) if self.order == described else subject} "
            f"{agreeing(changed, 'differs', 'differ')} from {self.controls} ({THRESHOLD})."
        )
        if strongest:
            headline += f" Most of all, {'; '.join(strongest)}."
        if len(self.order) > MAX_DESCRIBED:
            return [headline, f"Those that differ, the furthest first: {listed(changed, 12)}."]
        return [headline, *(sentence for name in described for sentence in self._one(name))]

    def all(self) -> list[str]:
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
    lost = counts[(counts["state"] == ALL) & (counts["q_value"] < DISCOVERY)]
    lost = lost[lost["log2_ratio"] < 0].sort_values("log2_ratio")
    left = [f"{row.population} ({2**row.log2_ratio:.0%})" for row in lost.itertuples()]
    return f" Fewer cells than in the controls are left in {listed(left, 4)}." if left else ""


def changes(results: Findings, effects: Effects, names: FeatureNames) -> Answer:
    """Each population against the controls. Where all are doses of some series, the curves lead."""
    compared = effects.populations.index
    treated = not results.settings.get("classes") or compared[0] in results.populations.index
    headline, *details = _Sentences(effects, names, treated=treated).all()
    details += assay_quality(effects, None, names) if effects.curves.empty else []
    unit, block = replication(results)
    rule = (
        "Effects are in standard deviations (SD) of the control cells, and q is the false "
        f"discovery rate. Each {unit} is a replicate"
        + (f", and comparisons are within each {block}." if block else ".")
    )
    undosed = set(compared) - {*population_doses(effects).index, *effects.positives}
    return Answer(
        "effects",
        "What differs from the controls?",
        headline + _lost_cells(effects),
        tuple(details),
        rule,
        leading=not effects.curves["ec50"].count() or bool(undosed),
    )
