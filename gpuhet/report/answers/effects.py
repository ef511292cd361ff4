"""What differs from the controls."""

import re
from typing import Any

import pandas as pd

from gpuhet.analysis.effects.result import ALL, DISCOVERY, Effects
from gpuhet.report.answers.answer import Answer
from gpuhet.report.answers.doses import assay_quality
from gpuhet.report.ranking import population_doses, ranked_populations, ranked_shifts
from gpuhet.report.subjects import FeatureNames
from gpuhet.report.wording import agreeing, chance, counted, listed

MAX_DESCRIBED = 3  # populations
NEARLY = 0.6  # of the largest effect: states that respond this much are named with it
THRESHOLD = f"q < {DISCOVERY}"


def _where(shifts: pd.DataFrame, effects: Effects) -> str:
    """The cells of the first shift: by what they share, if several states respond as much."""
    top = shifts.iloc[0]
    same = shifts[shifts["significant"] & (shifts["feature"] == top["feature"])]
    states = list(same["state"][same["effect"] / top["effect"] >= NEARLY])
    if top["state"] == ALL:
        return ""
    terms = [re.findall(r"(?<!\S)\S+\+(?!\S)", effects.state_names[s]) for s in states if s != ALL]
    if len(terms) > 1 and (shared := [t for t in terms[0] if all(t in other for other in terms)]):
        return f" in {' '.join(shared)} cells"
    return f" in the cell state “{effects.state_names[top['state']]}”"


def _strongest(shifts: pd.DataFrame, effects: Effects, names: FeatureNames) -> str:
    """As "raises pS6 in CD20+ cells (+2.4 SD)", for the first of one population's shifts."""
    top = shifts.iloc[0]
    change = names.change(top["feature"], top["effect"] > 0)
    return f"{change}{_where(shifts, effects)} ({top['effect']:+.1f} SD)"


def _abundance(row: Any, effects: Effects) -> str:
    name = effects.state_names[row.state]
    return f"“{name}” ({row.share:.1%} against {row.control_share:.1%})"


def _one(name: str, shifts: pd.DataFrame, effects: Effects, names: FeatureNames) -> list[str]:
    """How one population differs: a headline, and its details."""
    controls = listed(effects.controls, 3)
    changed = shifts[shifts["significant"]].drop_duplicates("feature")
    states = effects.abundances.sort_values("p_value")
    states = states[(states["population"] == name) & (states["q_value"] < DISCOVERY)]
    moved = [_abundance(row, effects) for row in states.itertuples() if row.state != ALL]
    shares = [f"States with another share of the cells in {name}: {listed(moved, 2)}."]
    shares = shares if moved else []
    if changed.empty:
        return [f"{name} differs from {controls} ({THRESHOLD}), but in no one feature.", *shares]
    sizes = [f"{names(row.feature)} ({row.effect:+.1f})" for row in changed.itertuples()]
    top, large = changed.iloc[0], int((changed["effect"].abs() >= 1).sum())
    headline = (
        f"Against {controls}, {name} changes {len(changed)} of the "
        f"{counted(effects.shifts['feature'].nunique(), 'feature')} ({THRESHOLD})"
        + (f", {large or 'none'} of them by 1 SD or more" if len(changed) > 1 else "")
        + f". Most of all it {_strongest(shifts, effects, names)}"
        + (f"; next come {listed(sizes[1:4])}." if len(sizes) > 2 else ".")
    )
    interval = (
        f"The effect of {name} on {names(top['feature'])} has a 95% interval of {top['low']:+.1f} "
        f"to {top['high']:+.1f} SD ({chance('q', top['q_value'])})."
    )
    smaller = [f"Smaller effects of {name}, in SD: {listed(sizes[4:])}."] if sizes[4:] else []
    return [headline, interval, *smaller, *shares]


def _wording(effects: Effects, names: FeatureNames) -> list[str]:
    """The headline, and then the details."""
    table, controls = effects.populations, listed(effects.controls, 3)
    shifts, order = ranked_shifts(effects), ranked_populations(effects)
    changed = order[: (table["q_value"] < DISCOVERY).sum()]

    def of(name: str) -> pd.DataFrame:
        return shifts[shifts["population"] == name]

    if table["q_value"].isna().all():
        headline = (
            f"Whether {listed(order, 4)} {agreeing(order, 'differs', 'differ')} from {controls} "
            f"cannot be tested: {table['reason'].iloc[0]}."
        )
        if len(shifts := shifts[shifts["state"] == ALL]):
            name = shifts["population"].iloc[0]
            headline += (
                f" Untested, the largest effect: {name} {_strongest(of(name), effects, names)}."
            )
        return [headline]
    if not changed:
        subject = order[0] + " is not" if len(order) == 1 else f"None of {listed(order, 4)} is"
        return [f"{subject} shown to differ from {controls} ({THRESHOLD})."]
    if len(changed) == 1 and len(order) <= MAX_DESCRIBED:
        headline, *details = _one(changed[0], of(changed[0]), effects, names)
        if rest := [name for name in order[1:] if pd.notna(table["q_value"][name])]:
            headline += f" {listed(rest)} {agreeing(rest, 'is', 'are')} not shown to differ."
        return [headline, *details]
    described = changed[:MAX_DESCRIBED]
    strongest = [
        f"{name} {_strongest(rows, effects, names)}"
        for name in described
        if (rows := of(name))["significant"].any()
    ]
    subject = (
        listed(changed)
        if changed == order == described
        else f"{len(changed):,} of the {len(order):,} populations"
    )
    headline = f"{subject} {agreeing(changed, 'differs', 'differ')} from {controls} ({THRESHOLD})."
    if strongest:
        headline += f" Most of all, {'; '.join(strongest)}."
    if len(order) <= MAX_DESCRIBED:
        return [
            headline,
            *(s for name in described for s in _one(name, of(name), effects, names)[1:]),
        ]
    return [headline, f"Those that differ, the furthest first: {listed(changed, 12)}."]


def _lost_cells(effects: Effects) -> str:
    counts = effects.abundances
    lost = counts[(counts["state"] == ALL) & (counts["q_value"] < DISCOVERY)]
    lost = lost[lost["log2_ratio"] < 0].sort_values("log2_ratio")
    left = [f"{row.population} ({2**row.log2_ratio:.0%})" for row in lost.itertuples()]
    return f" Fewer cells than in the controls are left in {listed(left, 4)}." if left else ""


def changes(effects: Effects, names: FeatureNames) -> Answer:
    """Each population against the controls. Where all are doses of some series, the curves lead."""
    headline, *details = _wording(effects, names)
    undosed = set(effects.populations.index) - {
        *population_doses(effects).index,
        *effects.positives,
    }
    headline += _lost_cells(effects)
    details += assay_quality(effects, None, names) if effects.curves.empty else []
    unit = effects.replicate[-1] if effects.replicate else "population"
    pairing = f", and comparisons are within each {listed(effects.block)}" * bool(effects.block)
    rule = (
        "Effects are in standard deviations (SD) of the control cells, and q is the false "
        f"discovery rate. Each {unit} is a replicate{pairing}."
    )
    leading = effects.curves.empty or bool(undosed)
    return Answer(
        "effects", "What differs from the controls?", headline, tuple(details), rule, leading
    )
