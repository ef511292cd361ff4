import numpy as np
import pandas as pd
import pytest

from gpuhet import InputError, fit_subpopulations
from gpuhet.analysis.scale import find_cofactor, noise_level, on_scale


def flow(*, centre=0.0, positive=(0.05, 0.6), seed=0, gain=1.0):
    """Compensated flow: a peak of negative cells with a noise of 40, and bright cells."""
    rng, populations = np.random.default_rng(seed), np.arange(12).repeat(800)
    stained = rng.random(len(populations)) < np.linspace(*positive, 12)[populations]
    values = rng.normal(40 * centre, 40, len(stained))
    values += stained * rng.lognormal(np.log(2500), 0.5, len(stained))
    return pd.DataFrame({"population": populations, "A": gain * values}), stained


def test_the_cofactor_is_five_noise_levels_or_else_the_median():
    values = flow()[0]["A"].to_numpy()
    assert noise_level(values) == pytest.approx(40, rel=0.05)
    assert find_cofactor(values) == 5 * noise_level(values)
    assert find_cofactor(np.array([0, 0, 0, 1, 2, 9, np.nan])) == 2
    assert find_cofactor(np.zeros(3)) == 1


@pytest.mark.parametrize("fixed", [None, 3])
@pytest.mark.parametrize("centre", [-0.5, 0, 1, 2.1])
def test_a_negative_peak_is_one_subpopulation(centre, fixed, device):
    cells, stained = flow(centre=centre)
    model = fit_subpopulations(cells, n_subpopulations=fixed, device=device)
    fit, labels = model.fits["A"], model.assign(cells)["A"]
    assert (labels[~stained] == 0).mean() >= 0.95 and (labels[stained] > 0).mean() >= 0.99
    assert fit.names[0] == "negative" and not fit.little_signal and fit.k == (fixed or fit.k)
    expected = pd.crosstab(cells["population"], labels, normalize="index")
    np.testing.assert_allclose(model.profiles("A")[0], expected[0])
    x = np.linspace(-4, 8, 2000)
    assert fit.density(x).shape == (fit.k, 2000)
    assert np.trapezoid(fit.density(x).sum(0), x) == pytest.approx(1, abs=1e-3)


def test_cells_that_are_negative_in_both_columns_are_one_subpopulation():
    (cells, first), (other, second) = flow(), flow(seed=1, gain=3)
    cells["B"] = other["A"]
    labels = fit_subpopulations(cells, markers={"m": ["A", "B"]}).assign(cells)["m"]
    assert (labels[~first & ~second] == 0).mean() >= 0.95 and (labels[first] > 0).mean() > 0.99


@pytest.mark.parametrize("positive", [0, 0.002, 0.02])
def test_a_nearly_empty_marker_has_little_signal_and_is_kept(positive):
    cells, stained = flow(positive=(positive, positive))
    model = fit_subpopulations(cells)
    assert model.fits["A"].little_signal and model.fits["A"].profiles.little_signal
    assert "Little signal in 'A'" in model.notes[0]
    assert ((model.assign(cells)["A"] > 0) == stained).mean() > 0.99


@pytest.mark.parametrize("kind", ["z-score", "skewed z-score", "two modes", "all negative"])
def test_a_signed_feature_is_not_taken_for_noise(kind):
    rng, populations = np.random.default_rng(0), np.arange(12).repeat(800)
    effect, noise = np.linspace(-1, 1, 12)[populations], rng.normal(size=len(populations))
    skewed = np.exp(0.5 * noise + 0.25 * effect)
    values = {
        "z-score": noise + 0.4 * effect,
        "skewed z-score": (skewed - skewed.mean()) / skewed.std(),
        "two modes": 0.5 * noise + np.sign(rng.normal(effect)),
        "all negative": -skewed,
    }[kind]
    fit = fit_subpopulations(pd.DataFrame({"population": populations, "A": values})).fits["A"]
    assert "negative" not in fit.names and not fit.little_signal and fit.profiles.informative


def test_the_cofactor_can_be_given():
    cells = flow()[0].assign(B=lambda table: table["A"])
    fits = fit_subpopulations(cells, cofactor={"B": 150}).fits
    assert fits["B"].scales == [150] and fits["A"].scales == pytest.approx([200], rel=0.06)
    assert fit_subpopulations(cells, markers=["A"], cofactor=5).fits["A"].scales == [5]
    for cofactor, message in [(0, "above zero"), ("5", "above zero"), ({"b": 1}, "'b'")]:
        with pytest.raises(InputError, match=message):
            fit_subpopulations(cells, cofactor=cofactor)


def test_real_negative_peaks_stay_whole_and_cd3_is_nearly_empty(data):
    cells = pd.read_parquet(data / "tables/ball_good2018_cytof.parquet")
    model = fit_subpopulations(cells, markers=["CD3", "CD19", "CD34", "pS6", "Ki67"])
    assert [marker for marker, fit in model.fits.items() if fit.little_signal] == ["CD3"]
    for marker, labels in model.assign(cells).items():
        assert (labels[cells[marker] < 1.5] == 0).all() and (labels[cells[marker] > 30] > 0).all()


@pytest.mark.parametrize(("kind", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-12)])
def test_the_scale_is_numpys_arcsinh(kind, tolerance, backend):
    rng, cofactors = np.random.default_rng(0), np.array([1, np.nan, 150])
    values = (rng.normal(size=(3, 5000)) * 10 ** rng.uniform(-9, 12, 5000)).astype(kind)
    values[:, :5] = 0, np.nan, np.inf, -np.inf, np.finfo(kind).max
    scaled = backend.to_host(on_scale(backend.to_device(values), cofactors, backend.name))
    expected = np.arcsinh(values / cofactors[:, None])
    expected[1] = values[1]
    assert scaled.dtype == kind
    np.testing.assert_allclose(scaled, expected, rtol=tolerance)
