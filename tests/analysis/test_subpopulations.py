import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import gpuhet
from gpuhet import InputError, fit_subpopulations
from gpuhet.analysis import kmeans
from gpuhet.analysis.subpopulations.selection import choose_k

SIMULATED = gpuhet.simulate_cells(12, 900, markers={"A": "x", "B": "y", "flat": None})
CELLS = SIMULATED.cells


@pytest.fixture(scope="module")
def model():
    return fit_subpopulations(CELLS, markers={"A": "A", "flat": "flat", "AB": ["A", "B"]})


@pytest.mark.parametrize("k", [2, 3, 4])
def test_the_planted_subpopulations_come_back(k, device):
    made = gpuhet.simulate_cells(20, 600, markers={"A": "x"}, n_states=k, seed=k)
    found = fit_subpopulations(made.cells, device=device)
    assert found.n_subpopulations == {"A": k}
    assert (found.assign(made.cells)["A"] == made.states["A"]).mean() > 0.96
    np.testing.assert_allclose(found.profiles("A"), made.truth.profiles["A"], atol=0.08)


@pytest.mark.parametrize(
    "columns", [["HLA-DR"], ["PAX5"], ["CD19", "CD10"], ["CD38", "CD45", "CD24"]]
)
def test_the_likelihood_is_as_high_as_scikit_learns(data, columns):
    cells = gpuhet.read_cells(data / "tables/ball_good2018_cytof.parquet")
    found = fit_subpopulations(cells, markers={"m": columns}, n_subpopulations=5)
    points = found.fits["m"].transform(cells[columns].to_numpy().T).T
    theirs = GaussianMixture(5, random_state=0).fit(points[::5]).score(points)
    assert found.log_likelihood(cells)["m"] >= theirs - 0.005


@pytest.mark.parametrize("marker", ["A", "AB"])
def test_densities_labels_and_profiles_are_those_of_the_mixture(model, marker):
    fit = model.fits[marker]
    points = np.arcsinh(CELLS[list(fit.columns)].to_numpy(float) / fit.scales)
    parts = zip(
        *(p[0] for p in (fit.mixtures.weights, fit.mixtures.means, fit.mixtures.covariances)),
        strict=True,
    )
    densities = np.array([w * multivariate_normal(m, c).pdf(points) for w, m, c in parts])
    labels = model.assign(CELLS)[marker]
    assert model.log_likelihood(CELLS)[marker] == pytest.approx(np.log(densities.sum(0)).mean())
    assert (labels == densities.argmax(0)).mean() > 0.9999
    expected = pd.crosstab(CELLS["population"], labels, normalize="index")
    np.testing.assert_allclose(model.profiles(marker), expected)


def test_units_and_row_order_change_nothing(model):
    changed = CELLS.sample(frac=1, random_state=0).assign(
        A=lambda t: t["A"] * 4096.0, B=lambda t: t["B"] / 64
    )
    again = fit_subpopulations(changed, markers={"A": "A", "AB": ["A", "B"]})
    for marker in again.markers:
        np.testing.assert_allclose(again.profiles(marker), model.profiles(marker), atol=2e-3)


def test_the_papers_rule_depends_on_the_units_and_ours_does_not():
    bic = pd.Series([1000.0, 500, 420, 400, 405], range(2, 7))
    assert [choose_k(bic + shift, "range") for shift in (0, 1e5)] == [4, 4]
    assert [choose_k(bic + shift, "paper") for shift in (0, 1e5)] == [4, 2]


def test_ties_and_saturation_are_ordinary():
    cells = CELLS.assign(A=CELLS["A"].clip(150, 650) - 150, B=(CELLS["B"] > 200).astype(int))
    found = fit_subpopulations(cells, markers={"A": "A", "B": "B", "AB": ["A", "B"]})
    assert np.isfinite(found.log_likelihood(cells)).all()
    assert found.n_subpopulations["B"] == 2
    assert found.assign(cells)["B"].tolist() == cells["B"].tolist()


def test_what_cannot_be_used_is_set_aside_and_named():
    cells = CELLS.drop(CELLS.index[CELLS["population"] == "line03"][4:]).assign(
        constant=7.0, empty=np.nan
    )
    cells.loc[cells.index[:9], "A"] = np.inf
    found = fit_subpopulations(cells, markers=["constant", "A", "empty"])
    assert found.markers == ("A",)
    assert "line03" not in found.profiles("A").index
    assert found.assign(cells)["A"].isna().sum() == 9
    for word in ("'constant'", "'empty'", "'line03'", "9 cells with an infinite"):
        assert word in " ".join(found.notes)


@pytest.mark.parametrize("well_noise", [0, 0.25])
@pytest.mark.parametrize("seed", range(3))
def test_only_markers_in_which_populations_differ_are_informative(seed, well_noise):
    markers = {"real": "x", "flat": None, "responder": None}
    cells = gpuhet.simulate_cells(
        60, 150, markers=markers, n_wells=3, n_plates=3, plate_gain=0.5, seed=seed
    ).cells
    wells = cells.groupby(["plate", "well"], observed=True).ngroup()
    cells["flat"] *= np.exp(np.random.default_rng(seed).normal(0, well_noise, 180))[wells]
    cells["responder"] *= np.where(cells["population"] == "line07", 8, 1)
    fits = fit_subpopulations(cells).fits
    assert {m: fit.profiles.informative for m, fit in fits.items()} == {
        "real": True,
        "flat": False,
        "responder": True,
    }


def test_a_saved_model_applies_to_new_cells_and_takes_a_new_marker(model, tmp_path):
    gpuhet.save_model(model, tmp_path / "panel.h5")
    loaded = gpuhet.load_model(tmp_path / "panel.h5")
    pd.testing.assert_frame_equal(loaded.assign(CELLS[::7]), model.assign(CELLS)[::7])
    extended = fit_subpopulations(CELLS[["population", "B"]], markers=["B"], extend=loaded)
    assert extended.markers == (*model.markers, "B")
    pd.testing.assert_frame_equal(extended.profiles("A"), model.profiles("A"))


def test_starts_from_an_estimator_like_cumls(model, monkeypatch):
    monkeypatch.setattr(kmeans, "_cuml_kmeans", lambda: KMeans)
    found = fit_subpopulations(CELLS, markers=["A"], kmeans="cuml")
    np.testing.assert_allclose(found.profiles("A"), model.profiles("A"), atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"markers": ["falt"]}, "Did you mean 'flat'"),
        ({"markers": ["well"]}, "'well' must hold numbers"),
        ({"markers": []}, "no marker"),
        ({"population": "line"}, "'line'"),
        ({"n_subpopulations": 1}, "n_subpopulations"),
        ({"transform": "log"}, "'log'"),
        ({"min_cells": 10_000}, "No marker can be fitted"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        fit_subpopulations(CELLS, **options)
