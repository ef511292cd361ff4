"""Which of an experiment's effects and dose curves are shown first."""

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import DISCOVERY, Effects
from gpuhet.core.names import natural_key

COMPARABLE = 0.5  # of the log p-value of a series' clearest curve


def ranked_curves(effects: Effects) -> pd.DataFrame:
    """The rows of `effects.curves`, series by series, each with its leading curve first.

    Curves with an EC50 go first. Of a series' clear curves, that feature leads which is clearest
    over all the series, so that compounds of one action are shown on one axis.
    """
    curves = effects.curves
    clarity = -np.log10(curves["p_value"].astype(float).clip(1e-300)).fillna(0)
    fitted = clarity.where(curves["ec50"].notna(), 0)
    best = fitted.groupby(curves["series"]).transform("max")
    overall = fitted.groupby(curves["feature"]).transform("sum")
    keys = {
        "best": best,
        "best_open": clarity.groupby(curves["series"]).transform("max"),
        "series": -pd.factorize(curves["series"])[0],
        "overall": overall.where((fitted > 0) & (fitted >= COMPARABLE * best), 0),
        "fitted": fitted,
        "clarity": clarity,
    }
    return curves.loc[pd.DataFrame(keys).sort_values(list(keys), ascending=False).index]


def leading_curves(effects: Effects) -> pd.DataFrame:
    """The leading curve of each series, the clearest first."""
    return ranked_curves(effects).drop_duplicates("series")


def ranked_shifts(effects: Effects) -> pd.DataFrame:
    """The rows of `effects.shifts` that have an effect: the findings first, then by size.

    The size is that of the interval's nearer end, so that a rare state does not lead by its noise.
    """
    shifts = effects.shifts[effects.shifts["effect"].notna()]
    size = shifts["effect"].abs() - ((shifts["high"] - shifts["low"]) / 2).fillna(0)
    shifts = shifts.assign(significant=shifts["q_value"] < DISCOVERY)
    return shifts.iloc[np.lexsort((-size, ~shifts["significant"]))]


def ranked_populations(effects: Effects) -> list[str]:
    """The compared populations: those that differ first, the furthest from the controls leading."""
    table = effects.populations
    order = np.lexsort((-table["distance"].fillna(0), ~(table["q_value"] < DISCOVERY)))
    return list(table.index[order])


def population_doses(effects: Effects | None) -> pd.DataFrame:
    """The series, dose and unit of each population that is one dose of one series, in order."""
    if effects is None or effects.doses.empty:
        return pd.DataFrame(columns=["series", "dose", "unit"])
    given = effects.doses.join(effects.replicates[["population", "role"]], on="replicate")
    given = given[given["role"] == ""][["population", "series", "dose", "unit"]].drop_duplicates()
    given = given.drop_duplicates("population", keep=False).set_index("population")
    return given.sort_values(["series", "dose"])


def in_dose_order(names: list[str], effects: Effects | None) -> list[str]:
    """Populations by name, but the controls first, each series by dose, and the positives last."""
    places = {name: (1, i) for i, name in enumerate(population_doses(effects).index)}
    if effects is not None:
        places |= dict.fromkeys(effects.controls, (0, 0)) | dict.fromkeys(effects.positives, (3, 0))
    return sorted(names, key=lambda name: (places.get(name, (2, 0)), natural_key(name)))
