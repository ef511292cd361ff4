"""Which of an experiment's effects, dose curves and markers are shown first."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import DISCOVERY
from gpuhet.analysis.subpopulations.model import SubpopulationModel
from gpuhet.core.names import natural_key

COMPARABLE = 0.5  # of the log p-value of a series' clearest curve
VAGUE = 10  # if an EC50's interval spans more than this factor, its clarity is divided by it


def leading_features(effects: Effects) -> pd.Series:
    """By feature, the largest first: a weight for how often it leads a population's findings."""
    weights = (1 / effects.findings["rank"] ** 2).groupby(effects.findings["feature"]).sum()
    return weights.sort_values(ascending=False, kind="stable")


def ranked_curves(effects: Effects) -> pd.DataFrame:
    """The rows of `effects.curves`, series by series, each with its leading curve first.

    Curves with an EC50 go first. Of those, that feature leads which leads the findings, or else is
    clearest over all the series, so that compounds of one action are shown on one axis.
    """
    curves = effects.curves
    series, features = curves["series"], curves["feature"]
    clarity = -np.log10(curves["p_value"].fillna(1).clip(1e-300))
    vague = curves["high"] > VAGUE * curves["low"]
    fitted = clarity * curves["ec50"].notna() / np.where(vague, VAGUE, 1)
    best, best_fitted = (values.groupby(series).transform("max") for values in (clarity, fitted))
    clear = (fitted > 0) & (fitted >= COMPARABLE * best_fitted)
    overall = fitted.groupby(features).transform("sum") * clear
    leads = (fitted > 0) * features.map(leading_features(effects)).fillna(0)
    overall += leads * overall.sum()
    keys = [best_fitted, best, -pd.factorize(series)[0], overall, fitted, clarity]
    return curves.iloc[np.lexsort(-np.array(keys[::-1], float))]


def leading_curves(effects: Effects) -> pd.DataFrame:
    """The leading curve of each series, the clearest first."""
    return ranked_curves(effects).drop_duplicates("series")


def ranked_shifts(shifts: pd.DataFrame) -> pd.DataFrame:
    """The rows that have an effect: those that are `significant` first, then by size.

    The size is that of the interval's nearer end, so that a rare state does not lead by its noise.
    """
    effect, low, high, q_value = shifts[["effect", "low", "high", "q_value"]].to_numpy(float).T
    size, significant = np.abs(effect) - np.nan_to_num((high - low) / 2), q_value < DISCOVERY
    order = np.lexsort((-size, ~significant))
    return shifts.assign(significant=significant).iloc[order[~np.isnan(effect[order])]]


def ranked_markers(model: SubpopulationModel) -> list[str]:
    """The markers, first those in whose subpopulations the populations differ most."""

    def rank(marker: str) -> tuple[bool, float]:
        fit = model.fits[marker]
        below = fit.profiles.fractions[0].cumsum(axis=1)  # (populations, k), from dim to bright
        return fit.little_signal, -float(below.std(axis=0).max())

    return sorted(model.fits, key=rank)


def population_doses(effects: Effects | None) -> pd.DataFrame:
    """The series, dose and unit of each population that is one dose of one, in that order."""
    columns = ["series", "dose", "unit"]
    if effects is None or effects.doses.empty:
        return pd.DataFrame(columns=columns)
    given = effects.doses.join(effects.replicates[["population", "role"]], on="replicate")
    steps = given.loc[given["role"] == "", [*columns, "population"]].drop_duplicates()
    steps = steps.drop_duplicates("population", keep=False)
    return steps.set_index("population").sort_values(columns)


def in_dose_order(names: Iterable[str], effects: Effects | None) -> list[str]:
    """Populations by name, but the controls first, each series by dose, and the positives last."""
    places = {name: (1, place) for place, name in enumerate(population_doses(effects).index)}
    if effects is not None:
        places |= dict.fromkeys(effects.controls, (0, 0)) | dict.fromkeys(effects.positives, (3, 0))
    return sorted(names, key=lambda name: (places.get(name, (2, 0)), natural_key(name)))
