"""Which of an experiment's effects, dose curves and markers are shown first."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import DISCOVERY, Effects
from gpuhet.analysis.subpopulations.model import SubpopulationModel
from gpuhet.core.names import natural_key

COMPARABLE = 0.5  # of the log p-value of a series' clearest curve


class DoseStep(NamedTuple):
    """One dose of one series."""

    series: str
    dose: float
    unit: str


def ranked_curves(effects: Effects) -> pd.DataFrame:
    """The rows of `effects.curves`, series by series, each with its leading curve first.

    Curves with an EC50 go first. Of those, that feature leads which leads the findings, or else is
    clearest over all the series, so that compounds of one action are shown on one axis.
    """
    curves = effects.curves
    series, features = (pd.factorize(curves[name])[0] for name in ("series", "feature"))
    clarity = -np.log10(np.nan_to_num(curves["p_value"].to_numpy(float), nan=1).clip(1e-300))
    fitted = np.where(curves["ec50"].notna(), clarity, 0)
    best, best_fitted = np.zeros((2, len(curves)))  # by series
    np.maximum.at(best, series, clarity)
    np.maximum.at(best_fitted, series, fitted)
    clear = (fitted > 0) & (fitted >= COMPARABLE * best_fitted[series])
    # The feature that leads the findings leads the curves.
    findings = findings_of(effects)
    leads = (1 / findings["rank"] ** 2).groupby(findings["feature"]).sum()
    overall = np.where(clear, np.bincount(features, fitted)[features], 0)
    overall += (fitted > 0) * curves["feature"].map(leads).fillna(0).to_numpy() * overall.sum()
    keys = np.array([best_fitted[series], best[series], -series, overall, fitted, clarity])
    return curves.iloc[np.lexsort(-keys[::-1])]


def leading_curves(effects: Effects) -> pd.DataFrame:
    """The leading curve of each series, the clearest first."""
    return ranked_curves(effects).drop_duplicates("series")


def ranked_shifts(effects: Effects) -> pd.DataFrame:
    """The rows of `effects.shifts` that have an effect: the findings first, then by size.

    The size is that of the interval's nearer end, so that a rare state does not lead by its noise.
    """
    shifts = effects.shifts
    effect, low, high, q_value = shifts[["effect", "low", "high", "q_value"]].to_numpy(float).T
    size, significant = np.abs(effect) - np.nan_to_num((high - low) / 2), q_value < DISCOVERY
    order = np.lexsort((-size, ~significant))
    return shifts.assign(significant=significant).iloc[order[~np.isnan(effect[order])]]


def findings_of(effects: Effects) -> pd.DataFrame:
    """`effects.findings`. Format 2 stored none, and there each feature's largest shift is one."""
    if effects.design is not None:
        return effects.findings
    shifts = ranked_shifts(effects).drop_duplicates(["population", "feature"])
    shifts = shifts[~(shifts["q_value"] >= DISCOVERY)].astype({"feature": object})
    return shifts.assign(rank=shifts.groupby("population", observed=True).cumcount() + 1, also="")


def ranked_populations(effects: Effects) -> list[str]:
    """The compared populations: the hits first, the furthest from the controls leading."""
    return list(effects.ranked_populations().index)


def ranked_markers(model: SubpopulationModel) -> list[str]:
    """The markers, first those in whose subpopulations the populations differ most."""

    def rank(marker: str) -> tuple[bool, float]:
        fit = model.fits[marker]
        below = fit.profiles.fractions[0].cumsum(axis=1)  # (populations, k), from dim to bright
        return fit.little_signal, -float(below.std(axis=0).max())

    return sorted(model.fits, key=rank)


def population_doses(effects: Effects | None) -> dict[str, DoseStep]:
    """Each population that is one dose of one series, series by series in the order of doses."""
    if effects is None or effects.doses.empty:
        return {}
    names, roles = (effects.replicates[name].tolist() for name in ("population", "role"))
    columns = (effects.doses[name].tolist() for name in ("replicate", *DoseStep._fields))
    given = {
        (DoseStep(*step), names[row]) for row, *step in zip(*columns, strict=True) if not roles[row]
    }
    steps = Counter(name for _, name in given)
    return {name: step for step, name in sorted(given) if steps[name] == 1}


def in_dose_order(names: Iterable[str], effects: Effects | None) -> list[str]:
    """Populations by name, but the controls first, each series by dose, and the positives last."""
    places = {name: (1, place) for place, name in enumerate(population_doses(effects))}
    if effects is not None:
        places |= dict.fromkeys(effects.controls, (0, 0)) | dict.fromkeys(effects.positives, (3, 0))
    return sorted(names, key=lambda name: (places.get(name, (2, 0)), natural_key(name)))
