import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans

from gpuhet import InputError
from gpuhet.analysis.normalise.gains import gains_from_cells, gains_from_histograms
from gpuhet.analysis.normalise.result import PlateGains, _pieces, follow
from gpuhet.analysis.normalise.tables import normalise_to_controls
from gpuhet.analysis.table import Names, code_names
from gpuhet.backend.device import get_backend
from gpuhet.image.summaries.bins import bin_values
from gpuhet.store.codec import open_record, record_bytes

METHODS = ["quantiles", "gain"]
EFFECTS = {
    "none": lambda x: x,
    "gain": lambda x: 2.5 * x,
    "offset": lambda x: x + 120,
    "both": lambda x: 0.6 * x + 150,
    "curve": lambda x: 100 * (x / 100) ** 1.5,
}


def plates(effect="none", *, wells=4, noise=0.05, cells=300, columns=1, seed=0):
    """Two plates with controls, wells like them that are held out, and bright treated wells."""
    rng, parts = np.random.default_rng(seed), []
    for plate in ("p1", "p2"):
        for population, count, level in (("DMSO", wells, 100), ("held", 4, 100), ("drug", 1, 2000)):
            for well in range(count):
                bright = 1 + 2 * (rng.random((cells, columns)) < 0.3)
                values = level * bright * rng.lognormal(0, 0.3, (cells, columns))
                values *= rng.lognormal(0, noise, columns)
                part = pd.DataFrame(EFFECTS[effect](values) if plate == "p2" else values)
                names = {"plate": plate, "well": f"{population}{well}", "population": population}
                parts.append(part.add_prefix("x").assign(**names, control=population == "DMSO"))
    return pd.concat(parts, ignore_index=True)


def normalised(cells, columns=("x0",), **options):
    gains, names = normalise_to_controls(cells, columns, **options), code_names(cells["plate"])
    return cells.assign(**{c: gains.apply(c, cells[c].to_numpy(), names) for c in columns}), gains


def gap(cells, population, columns=("x0",)):
    """By column, the mean distance between the two plates' log quantiles."""
    chosen = cells[cells["population"] == population]
    first, second = (
        np.quantile(part[list(columns)], np.linspace(0.05, 0.95, 19), axis=0)
        for _, part in chosen.groupby("plate")
    )
    return np.abs(np.log(first / second)).mean(0)


@pytest.mark.parametrize("wells", [1, 2, 8])
@pytest.mark.parametrize("effect", EFFECTS)
def test_held_out_controls_become_alike_and_never_less_so(effect, wells):
    cells, columns = plates(effect, wells=wells, columns=40), [f"x{i}" for i in range(40)]
    after, gains = normalised(cells, columns)
    before, after = gap(cells, "held", columns), gap(after, "held", columns)
    if effect == "none":
        assert gains.changed.any().mean() <= 0.1
        assert after.mean() <= before.mean() + 0.01
    else:
        assert after.mean() < min({1: 0.15, 2: 0.1, 8: 0.075}[wells], 0.8 * before.mean())


@pytest.mark.parametrize("effect", ["gain", "offset", "both"])
def test_cells_far_brighter_than_the_controls_are_corrected_too(effect):
    cells = plates(effect, wells=8, noise=0, cells=2000)
    assert gap(normalised(cells)[0], "drug") < 0.04


@pytest.mark.parametrize("centre", [0, 15])
def test_controls_that_are_only_noise_lend_no_gain_to_stained_cells(centre):
    cells, rng = plates(), np.random.default_rng(0)
    noise = rng.normal(centre, 30, len(cells)) * np.where(cells["plate"] == "p2", 2, 1)
    after = normalised(cells.assign(x0=np.where(cells["population"] == "drug", 5000, noise)))[0]
    np.testing.assert_allclose(after.query("population == 'drug'")["x0"], 5000, rtol=0.02)
    assert np.ptp(after.query("population == 'held'").groupby("plate")["x0"].std()) < 6


def test_two_unlike_controls_are_both_aligned():
    cells = plates("both", noise=0, cells=1000)
    after = normalised(cells.assign(control=cells["population"] != "held"))[0]
    assert gap(after, "held") < 0.04 and gap(after, "drug") < 0.04


def test_columns_of_image_features_keep_their_bounds_and_their_order():
    cells, rng = plates(wells=6), np.random.default_rng(1)
    second, n = (cells["plate"] == "p2").to_numpy(), len(cells)
    cells["solidity"] = rng.beta(np.where(second, 30, 12), np.where(cells["control"], 2, 0.7))
    cells["correlation"] = np.tanh(rng.normal(np.where(second, 0.6, -0.2), 0.8))
    cells["information"] = -rng.lognormal(np.where(second, 1.0, 0.2), 0.3)
    cells["score"] = rng.normal(np.where(second, 1.5, 0), 1)
    cells["sparse"] = rng.lognormal(np.where(second, 1, 0), 0.5) * (rng.random(n) < 0.5)
    cells["children"] = rng.poisson(np.where(second, 0.5, 0.4))
    cells["constant"], cells["empty"] = 3.0, np.nan
    cells.loc[::17, "score"] = np.nan
    varied = ["solidity", "correlation", "information", "score", "sparse"]
    after, gains = normalised(cells, [*varied, "children", "constant", "empty"])
    assert after["solidity"].between(0, 1).all() and after["correlation"].between(-1, 1).all()
    assert (after["sparse"] == 0).equals(cells["sparse"] == 0)
    assert after["score"].isna().equals(cells["score"].isna())
    assert not gains.changed[["children", "constant", "empty"]].any(axis=None)
    for column in varied:
        means = after[after["control"]].groupby("plate")[column].mean()
        assert abs(means.diff().iloc[1]) < 0.1 * after[column].std(), column
        order = cells[second].sort_values(column).index
        assert after.loc[order, column].dropna().is_monotonic_increasing, column


@pytest.mark.parametrize("method", METHODS)
def test_a_plate_whose_channel_was_off_does_not_rescale_the_others(method):
    cells = plates()
    cells["x0"] *= cells["plate"] == "p1"
    after, gains = normalised(cells, method=method)
    assert after.equals(cells) and "p2" in gains.unnormalised["x0"]
    assert normalised(cells.assign(plate=None), method=method)[0]["x0"].equals(cells["x0"])


def test_a_control_well_that_missed_its_stain_is_passed_over():
    cells = plates("gain", wells=6, noise=0.02)
    cells.loc[(cells["plate"] == "p2") & (cells["well"] == "DMSO0"), "x0"] /= 50
    assert gap(normalised(cells)[0], "held") < 0.05


@pytest.mark.parametrize("method", METHODS)
def test_a_plate_with_too_few_control_cells_is_not_normalised(method):
    cells = plates(wells=1)
    control = cells.index[cells["control"] & (cells["plate"] == "p2")]
    cells.loc[control, "x0"] *= 10
    after, gains = normalised(cells.drop(control[2:]), method=method)
    assert after["x0"].equals(cells["x0"].drop(control[2:]))
    assert gains.unnormalised == {"x0": ("p2",)}
    assert "too few control cells" in gains.notes[0] and "'p2'" in gains.notes[0]


@pytest.mark.parametrize("method", METHODS)
def test_plates_are_linked_through_the_controls_that_they_share(method):
    rng = np.random.default_rng(0)
    layout = {"p1": ("a", 1), "p2": ("ab", 2), "p3": ("b", 4), "p4": ("c", 8)}
    cells = pd.concat(
        pd.DataFrame({"x0": gain * level * rng.lognormal(0, 0.2, 2000)}).assign(
            plate=plate, population=name, control=True
        )
        for plate, (names, gain) in layout.items()
        for name, level in zip("abc", (10, 70, 30), strict=True)
        if name in names
    )
    gains = normalise_to_controls(cells, ["x0"], method=method)
    factors = gains.gains["x0"].to_numpy()
    np.testing.assert_allclose(factors[:3] / factors[0], [1, 1 / 2, 1 / 4], rtol=0.04)
    assert factors[3] == 1 and gains.unnormalised == {"x0": ("p4",)}


@pytest.mark.parametrize("method", METHODS)
def test_a_new_plate_is_brought_to_a_stored_reference(method, tmp_path):
    cells = plates("gain", noise=0.02)
    first, second = (part for _, part in cells.groupby("plate"))
    kept, reference = normalised(first, method=method)
    assert kept.equals(first) and not reference.notes
    (tmp_path / "gains.h5").write_bytes(record_bytes("gains", gains=reference))
    with open_record(tmp_path / "gains.h5", "gains") as record:
        reference = record.read("gains")
    brought, gains = normalised(second, reference=reference)
    assert gap(pd.concat([first, brought]), "held") < 0.07 and not gains.unnormalised
    stranger = normalised(second.replace({"population": {"DMSO": "water"}}), reference=reference)[1]
    assert stranger.unnormalised == {"x0": ("p2",)} and not stranger.changed.any(axis=None)


def test_the_gain_is_the_ratio_of_medians_and_applies_without_the_newer_fields():
    cells = plates("gain")
    gains = gains_from_cells(
        cells, ["x0"], plate="plate", population="population", controls=["DMSO"]
    )
    medians = cells[cells["control"]].groupby("plate")["x0"].median()
    np.testing.assert_allclose(gains.gains["x0"], medians.mean() / medians, rtol=1e-6)
    plain = PlateGains(gains.gains, gains.medians)
    names = code_names(pd.Series(["p2", "other", None, "p1"]))
    scaled = plain.apply("x0", np.ones(4, np.float32), names)
    assert (
        scaled.tolist() == np.float32([gains.gains.iat[1, 0], 1, 1, gains.gains.iat[0, 0]]).tolist()
    )
    again = normalise_to_controls(cells[cells["plate"] == "p2"], ["x0"], reference=plain)
    assert again.gains.at["p2", "x0"] == pytest.approx(gains.gains.at["p2", "x0"])


def test_gains_of_images():
    def pixels(level):
        logs = np.log(np.maximum(bin_values(), 1e-30) / level)
        return {"DMSO": np.rint(1e5 * np.exp(-8 * logs**2)).astype(int)}

    pooled = {("p1", "A"): pixels(100), ("p2", "A"): pixels(400), ("p3", "A"): pixels(3000)}
    counts = {key: {"DMSO": n} for key, n in zip(pooled, (500, 400, 2), strict=True)}
    gains = gains_from_histograms(pooled, pooled, cells=counts)
    np.testing.assert_allclose(gains.gains["A"], [2.5, 0.625, 1], rtol=0.01)
    assert gains.unnormalised == {"A": ("p3",)}
    new = {("p9", "A"): pixels(1600)}
    later = gains_from_histograms(new, new, cells={("p9", "A"): {"DMSO": 500}}, reference=gains)
    assert later.gains.at["p9", "A"] == pytest.approx(250 / 1600, rel=0.03)


def test_no_controls_and_bad_input():
    cells = plates()
    for method in METHODS:
        gains = normalise_to_controls(cells.assign(control=False), ["x0"], method=method)
        assert "not normalised" in gains.notes[0] and gains.unnormalised == {"x0": ("p1", "p2")}
    with pytest.raises(InputError, match="'well' must be True"):
        normalise_to_controls(cells, ["x0"], control="well")


def explained(distances, classes):
    """PERMANOVA's share of the squared distances, and its p-value."""

    def share(codes):
        same = codes[:, None] == codes
        return 1 - (distances**2 * same / same.sum(1)).sum() / (distances**2).mean(1).sum()

    codes, rng = pd.factorize(classes)[0], np.random.default_rng(0)
    null = [share(rng.permutation(codes)) for _ in range(999)]
    return share(codes), (1 + np.sum(np.array(null) >= share(codes))) / 1000


def test_two_batches_of_mass_cytometry_normalised_to_the_healthy_donors(data):
    cells = pd.read_parquet(data / "tables/krieg2018_two_batches_cytof.parquet")
    columns = list(cells.select_dtypes("floating"))
    cells = cells.rename(columns={"batch": "plate", "sample": "population"})
    cells["control"] = cells["group"] == "HD"
    after = normalised(cells, columns)[0]
    points = np.arcsinh(after[columns].to_numpy() / 5)
    labels = KMeans(20, n_init=1, random_state=0).fit(points[::10]).predict(points)
    counts = pd.crosstab(cells["population"], labels)
    counts = counts[counts.sum(axis=1) > 200]
    distances = squareform(pdist(counts, "jensenshannon"))
    samples = cells.groupby("population", observed=True).first().loc[counts.index]
    assert explained(distances, samples["plate"])[0] <= 0.4
    assert explained(distances, samples["group"])[1] < 0.01

    held = ["Data23_HD2", "Data23_HD4", "Data29_HD7", "Data29_HD9"]
    cells["control"] &= ~cells["population"].isin(held)

    def apart(table):
        levels = np.linspace(0.05, 0.95, 19)
        curves = [np.quantile(table[table["population"] == s][columns], levels, 0) for s in held]
        curves = np.arcsinh(np.array(curves) / 5)
        return np.abs(curves[:2, None] - curves[2:]).mean()

    assert apart(normalised(cells, columns)[0]) < 0.8 * apart(cells)


def test_knots_are_followed_as_numpy_interpolates(device):
    rng, backend = np.random.default_rng(0), get_backend(device)
    knots, values = np.sort(rng.normal(size=(1, 2, 28))), rng.normal(0, 2, 500)
    knots[0, :, 5] = knots[0, :, 4]
    (before, after), pieces = knots[0], _pieces(knots, np.array([3.0]))
    out = follow(backend, backend.to_device(values), Names(("1",), np.zeros(500, np.int32)), pieces)
    expected = np.interp(values, before, after) + 3 * (values - values.clip(*before[[0, -1]]))
    np.testing.assert_allclose(backend.to_host(out), expected)
