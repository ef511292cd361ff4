import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import gpuhet
from gpuhet import InputError, fit_subpopulations
from gpuhet.analysis import kmeans
from gpuhet.analysis.subpopulations.channels import channel_markers
from gpuhet.analysis.subpopulations.mixtures.selection import choose_k
from gpuhet.analysis.subpopulations.naming import level_names, name_by_level
from gpuhet.analysis.subpopulations.profiling import apply_model

SIMULATED = gpuhet.simulate_cells(12, 900, markers={"A": "x", "B": "y", "flat": None})
CELLS = SIMULATED.cells


@pytest.fixture(scope="module")
def model():
    return fit_subpopulations(CELLS, markers={"A": "A", "flat": "flat", "AB": ["A", "B"]})


@pytest.mark.parametrize("k", [2, 3, 4])
def test_the_planted_subpopulations_come_back(k, device):
    made = gpuhet.simulate_cells(20, 600, markers={"A": "x"}, n_states=k, seed=k)
    fitted = fit_subpopulations(made.cells, device=device)
    assert fitted.n_subpopulations == {"A": k}
    assert (fitted.assign(made.cells)["A"] == made.states["A"]).mean() > 0.96
    np.testing.assert_allclose(fitted.profiles("A"), made.truth.profiles["A"], atol=0.08)


@pytest.mark.parametrize(
    "columns", [["HLA-DR"], ["PAX5"], ["CD19", "CD10"], ["CD38", "CD45", "CD24"]]
)
def test_the_likelihood_is_as_high_as_scikit_learns(data, columns):
    cells = gpuhet.read_cells(data / "tables/ball_good2018_cytof.parquet")
    fitted = fit_subpopulations(cells, markers={"m": columns}, n_subpopulations=5)
    points = fitted.fits["m"].transform(cells[columns].to_numpy().T).T
    theirs = GaussianMixture(5, random_state=0).fit(points[::5]).score(points)
    assert fitted.log_likelihood(cells)["m"] >= theirs - 0.005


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
    fitted = fit_subpopulations(cells, markers={"A": "A", "B": "B", "AB": ["A", "B"]})
    assert np.isfinite(fitted.log_likelihood(cells)).all()
    assert fitted.n_subpopulations["B"] == 2
    assert fitted.assign(cells)["B"].tolist() == cells["B"].tolist()


def test_what_cannot_be_used_is_set_aside_and_named():
    cells = CELLS.drop(CELLS.index[CELLS["population"] == "line03"][4:]).assign(
        constant=7.0, empty=np.nan
    )
    cells.loc[cells.index[:9], "A"] = np.inf
    fitted = fit_subpopulations(cells, markers=["constant", "A", "empty"])
    assert fitted.markers == ("A",)
    assert "line03" not in fitted.profiles("A").index
    assert fitted.assign(cells)["A"].isna().sum() == 9
    for word in ("'constant'", "'empty'", "'line03'", "9 cells with an infinite"):
        assert word in " ".join(fitted.notes)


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


def test_a_column_that_differs_only_by_rounding_is_constant():
    rounded = np.where(np.arange(len(CELLS)) % 3, 1.0, 1 + 2e-16)
    cells = CELLS.assign(rounded=rounded, single=np.where(rounded > 1, np.float32(0.99999994), 1))
    cells["rare"] = np.where(np.arange(len(cells)) % 2500, rounded, 0.5)
    markers = {name: name for name in ("rounded", "single", "rare")} | {"pair": ["A", "rounded"]}
    fitted = fit_subpopulations(cells, markers=markers)
    assert fitted.markers == ("rare", "pair") and " ".join(fitted.notes).count("is constant") == 2
    assert fitted.fits["pair"].profiles.informative


def test_one_control_on_each_of_two_plates_does_not_hide_a_hundredfold_difference():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        names = ["control", *"abcd", "control", *"efgh"]
        levels = np.array([10, 1, 10, 30, 100] * 2) * rng.lognormal(0, 0.2, 10)
        cells = pd.DataFrame({"population": names, "plate": np.arange(10) // 5, "A": levels})
        cells = cells.loc[cells.index.repeat(1000)]
        cells["A"] *= rng.lognormal(0, 0.4, len(cells))
        assert fit_subpopulations(cells).fits["A"].profiles.informative, seed


@pytest.mark.parametrize("controls", [0, 1])
def test_a_marker_in_which_plates_differ_is_flagged(controls):
    markers = {"A": "x", "B": "y"}
    cells = gpuhet.simulate_cells(16, 400, markers=markers, n_plates=2, n_controls=controls).cells
    cells["B"] *= np.where(cells["plate"] == cells["plate"].iloc[0], 1, 1.8)
    fits = fit_subpopulations(cells).fits
    assert {m: fit.profiles.plate_effect for m, fit in fits.items()} == {"A": False, "B": True}


def test_subpopulations_are_named(model):
    assert model.fits["A"].names == ("low", "medium", "high")
    assert model.profiles_table()["name"].tolist()[:4] == ["low", "medium", "high", "low"]
    assert all(len(set(level_names(k))) == k for k in range(1, 33))
    rng, kinds = np.random.default_rng(0), np.arange(6000) % 3
    values = np.array([[100, 300], [300, 100], [3000, 1000]])[kinds] * rng.lognormal(
        0, 0.1, (6000, 2)
    )
    cells = pd.DataFrame(values, columns=["G_nucleus_mean", "G_cytoplasm_mean"])
    cells["population"] = "one"
    fitted = fit_subpopulations(cells, markers={"G": list(cells)[:2]})
    named = np.array(fitted.fits["G"].names)[fitted.assign(cells)["G"].to_numpy(int)]
    assert (named == np.array(["cytoplasmic", "nuclear, low", "nuclear, high"])[kinds]).all()


def test_a_nuclear_stain_is_graded_by_its_level_in_the_nucleus():
    columns = ["G_nucleus_mean", "G_cytoplasm_mean"]
    centres = np.array([[900.0, 100], [500, 300], [100, 400]])
    assert name_by_level(columns, centres) == ["nuclear, high", "nuclear, low", "cytoplasmic"]
    assert name_by_level(columns, centres[:2]) == ["high", "low"]


def test_a_plate_of_another_gain_is_refused_or_rescaled_by_its_controls(model):
    expected, brighter = model.assign(CELLS), CELLS.assign(A=CELLS["A"] * 1.7)
    with pytest.raises(InputError, match=r"'A' is 1.7 times as bright.*controls="):
        model.assign(brighter)
    assert (model.assign(brighter, check=False)["A"] == expected["A"]).mean() < 0.9
    rescaled = model.assign(brighter, controls=["line01", "line02"])
    assert ((rescaled == expected).mean() > 0.97).all()
    with pytest.warns(UserWarning, match="outside the range"):
        model.assign(CELLS[["A"]] * 1.7, markers=["A"])
    with pytest.warns(UserWarning, match="times as bright"):
        model.assign(brighter[brighter["population"] == "line01"])
    with pytest.raises(InputError, match="'DMSO' was not fitted"):
        model.assign(brighter, controls="DMSO")
    with pytest.raises(InputError, match="too few control cells"):
        model.assign(brighter[brighter["population"] != "line01"], controls="line01")


@pytest.mark.filterwarnings("error")
def test_treated_or_gated_cells_are_assigned_without_complaint(model):
    treated = CELLS.assign(A=CELLS["A"] * np.where(CELLS["population"] == "line03", 5, 1))
    assert model.assign(treated)["A"][treated["population"] == "line03"].min() > 0
    model.assign(gpuhet.simulate_cells(5, markers={"A": "x"}).cells[["A"]], markers=["A"])
    gated = CELLS[CELLS["A"] > CELLS["A"].median()]
    assert model.assign(gated).equals(model.assign(CELLS).loc[gated.index])


def test_new_populations_are_profiled_under_an_earlier_model(model):
    same = apply_model(model, CELLS)
    pd.testing.assert_frame_equal(same.profiles_table(), model.profiles_table())
    pd.testing.assert_frame_equal(same.fits["AB"].two_state, model.fits["AB"].two_state)
    new = CELLS[["A"]].assign(population=np.where(CELLS["A"] > 300, "bright", "dim"))
    applied = apply_model(model, new)
    assert applied.markers == ("A",) and "lacks 'B'" in " ".join(applied.notes)
    expected = pd.crosstab(new["population"], model.assign(CELLS)["A"], normalize="index")
    np.testing.assert_allclose(applied.profiles("A"), expected)


def test_a_marker_of_hundreds_of_columns(tmp_path):
    rng, n = np.random.default_rng(0), 6000
    kinds = rng.integers(3, size=n)
    values = np.exp(0.3 * (rng.normal(size=(3, 200))[kinds] + rng.normal(size=(n, 200))))
    values[rng.random(values.shape) < 0.01] = np.nan
    values[rng.random(values.shape) < 1e-4] = 1e9
    values[:, 0], values[:, 1], values[:10] = np.nan, 1, np.nan
    cells = pd.DataFrame(values).add_prefix("DNA_").assign(population=np.arange(n) % 6)
    fitted = fit_subpopulations(cells[:5000], markers={"DNA": list(cells)[:200]})
    gpuhet.save_model(fitted, tmp_path / "model.h5")
    loaded = gpuhet.load_model(tmp_path / "model.h5")
    assert loaded.fits["DNA"].features == ("PC1", "PC2", "PC3", "PC4")
    assert len(set(loaded.fits["DNA"].names)) == loaded.fits["DNA"].k == 3
    labels = loaded.assign(cells)["DNA"]
    assert labels.isna().sum() == 10
    assert pd.crosstab(kinds[5000:], labels[5000:].to_numpy()).max().sum() >= 995


def test_cellprofilers_columns_are_grouped_by_channel():
    channels = {
        "DNA": ["Cells_Intensity_MeanIntensity_DNA", "Nuclei_Texture_Correlation_DNA_3_00_256"],
        "DNA_corr": ["Intensity_MADIntensity_DNA_corr", "Cells_Granularity_12_DNA_corr"],
        "ER": ["Cells_Intensity_MaxIntensityEdge_ER", "Cells_RadialDistribution_FracAtD_ER_1of4"],
    }
    others = ["Cells_Correlation_K_DNA_ER", "Cells_Location_MaxIntensity_X_ER", "AreaShape_Area"]
    others += ["Image_Intensity_MeanIntensity_DNA", "Image_FileName_DNA", 7]
    assert channel_markers([*others, *(c for cs in channels.values() for c in cs)]) == channels
    assert channel_markers(["DNA_nucleus_mean", "CD3", "Nuclei - Intensity DAPI Mean"]) == {}


def test_starts_from_an_estimator_like_cumls(model, monkeypatch):
    monkeypatch.setattr(kmeans, "_cuml_kmeans", lambda: KMeans)
    fitted = fit_subpopulations(CELLS, markers=["A"], kmeans="cuml")
    np.testing.assert_allclose(fitted.profiles("A"), model.profiles("A"), atol=0.01)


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
