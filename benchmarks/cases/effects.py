"""Effects and dose curves of a 384-well plate, beside a loop over statsmodels and SciPy."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import Case
from gpuhet.analysis.effects.compare import compare_to_controls

CORES = 1
FEATURES, SAMPLED_FEATURES, CELLS_PER_WELL = 1000, 25, 200
COMPOUNDS, DOSES, REPLICATES, CONTROLS = 22, 3.0 ** np.arange(8), 2, 32
RESPONDING = 0.3  # of the pairs of compound and feature


def hill(dose, midpoint, slope, baseline, plateau):
    return plateau + (baseline - plateau) / (1 + (dose / np.exp(midpoint)) ** slope)


def screen():
    rng = np.random.default_rng(0)
    compound = np.r_[np.repeat(np.arange(COMPOUNDS), len(DOSES) * REPLICATES), [-1] * CONTROLS]
    dose = np.r_[np.tile(np.repeat(DOSES, REPLICATES), COMPOUNDS), [0] * CONTROLS]
    shape = (FEATURES, COMPOUNDS)
    plateau = rng.choice([-2, 2], shape) * (rng.random(shape) < RESPONDING)
    levels = hill(dose, rng.uniform(2, 5, shape)[:, compound], 1.5, 0, plateau[:, compound])
    levels += rng.normal(10, 0.1, levels.shape)
    well = np.repeat(np.arange(len(dose)), CELLS_PER_WELL)
    values = rng.standard_normal((FEATURES, len(well)), np.float32)
    values += levels.astype(np.float32)[:, well]
    names = np.where(compound < 0, "DMSO", [f"drug{c}" for c in compound])
    populations = [f"{name} {d:g}" if d else name for name, d in zip(names, dose, strict=True)]
    design = pd.DataFrame({"compound": names, "population": populations}, dtype="category")
    design = design.assign(dose=dose).iloc[well].reset_index(names="well")
    return pd.concat([design, pd.DataFrame(values.T).add_prefix("f")], axis=1)


def loop(cells, features):
    """A linear model for each feature, and a curve for each compound and feature."""
    import statsmodels.api as sm
    from scipy import optimize

    wells = cells.drop_duplicates("well").set_index("well")
    means = np.arcsinh(cells[features] / 10).groupby(cells["well"]).mean()
    measured = cells[features].groupby(cells["well"]).mean()  # an EC50 is in these units
    terms = sm.add_constant(pd.get_dummies(wells["population"], dtype=float).drop(columns="DMSO"))
    doses = wells["dose"].to_numpy()
    series = {c: wells["compound"].isin([c, "DMSO"]).to_numpy() for c in set(wells["compound"])}
    del series["DMSO"]
    effects, ec50s = {}, {}
    for feature in features:
        fit = sm.OLS(means[feature], terms).fit()
        effects[feature] = fit.conf_int().assign(effect=fit.params, p=fit.pvalues)["effect"]
        for compound, rows in series.items():
            x, y = doses[rows], measured[feature].to_numpy(float)[rows]
            start = [np.log(np.median(DOSES)), 1, y[x == 0].mean(), y[x == x.max()].mean()]
            with warnings.catch_warnings(action="ignore"):
                try:
                    found = optimize.curve_fit(hill, x, y, start, sigma=np.hypot(y, 10))[0]
                    ec50s[compound, feature] = np.exp(found[0])
                except RuntimeError:
                    continue
    return pd.DataFrame(effects).stack(), pd.Series(ec50s).rename_axis(["series", "feature"])


def agree(ours, theirs):
    effects, ec50s = theirs
    shifts = ours.shifts.set_index(["population", "feature"])["effect"].astype(float)
    shifts = shifts * ours.scales["sd"].to_numpy()[ours.shifts["feature"].cat.codes]
    error = (shifts.reindex(effects.index) - effects).abs().max()
    ratios = np.log(ours.curves.set_index(["series", "feature"])["ec50"] / ec50s).dropna().abs()
    assert error < 1e-5 and ratios.quantile(0.95) < 0.01, (error, ratios.quantile(0.95))
    return f"effects within {error:.0e}; {(ratios < 0.01).mean():.0%} of EC50s within 1%"


def cases(device):
    cells = screen()
    yield Case(
        "effects and dose curves",
        f"384 wells, {FEATURES:,} features",
        "statsmodels and SciPy",
        partial(compare_to_controls, cells, controls=["DMSO"], cofactor=10, device=device),
        partial(loop, cells, [f"f{i}" for i in range(SAMPLED_FEATURES)]),
        agree,
        reference_share=SAMPLED_FEATURES / FEATURES,
        work=(COMPOUNDS * FEATURES, "curves"),
    )
