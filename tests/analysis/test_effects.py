"""Effects against controls: known answers, statsmodels and SciPy, designs, and real studies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.compare import compare_to_controls
from gpuhet.analysis.linear import LinearModel
from gpuhet.analysis.states.find import find_states
from gpuhet.core.errors import InputError


def simulate(wells, *, cells=60, features=("a",), noise=0.2, seed=0):
    """Cells of unit spread about each well's `level`, which wells miss by `noise`."""
    rng = np.random.default_rng(seed)
    wells = pd.DataFrame(wells)
    rows = np.repeat(np.arange(len(wells)), cells)
    values = rng.normal(size=(len(rows), len(features)))
    values += rng.normal(0, noise, (len(wells), len(features)))[rows]
    table = wells.iloc[rows].reset_index(drop=True)
    values += np.asarray(table.pop("level") if "level" in table else 0.0).reshape(-1, 1)
    return pd.concat([table, pd.DataFrame(values, columns=list(features))], axis=1)


def plate(levels, replicates=4, name="p1", offset=0.0):
    return [
        {"plate": name, "well": f"{population}{i}", "population": population, "level": x + offset}
        for population, x in levels.items()
        for i in range(replicates)
    ]


def compare(cells, **options):
    return compare_to_controls(cells, **{"controls": ["DMSO"], "transform": "none"} | options)


def test_shifts_match_statsmodels_on_unbalanced_plates(device):
    smf = pytest.importorskip("statsmodels.formula.api")
    wells = plate({"DMSO": 0, "x": 1, "y": 0}, 3) + plate({"DMSO": 0, "x": 1}, 2, "p2", 3)
    cells = simulate(wells + plate({"DMSO": 0, "z": -1}, 2, "p3", -2))
    effects = compare(cells, device=device)
    means = cells.groupby(["plate", "well", "population"])["a"].mean().reset_index()
    fit = smf.ols("a ~ population + plate", means).fit()
    terms = [f"population[T.{name}]" for name in "xyz"]
    sd = np.sqrt(cells.query("population == 'DMSO'").groupby(["plate", "well"])["a"].var().mean())
    shifts = effects.shifts
    np.testing.assert_allclose(shifts["effect"] * sd, fit.params[terms], rtol=1e-4)
    np.testing.assert_allclose(shifts[["low", "high"]] * sd, fit.conf_int().loc[terms], rtol=1e-4)
    np.testing.assert_allclose(shifts["p_value"], fit.pvalues[terms], rtol=1e-4)
    np.testing.assert_allclose(shifts["q_value"], stats.false_discovery_control(shifts["p_value"]))
    assert effects.populations["replicates"].tolist() == [5, 3, 2]
    assert (effects.replicate, effects.block) == (("plate", "well"), ("plate",))


def test_weights_and_two_kinds_of_block_match_statsmodels():
    smf = pytest.importorskip("statsmodels.formula.api")
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 4, (60, 3)), columns=["t", "p", "d"])
    table["y"], weights = rng.normal(size=60), rng.uniform(0.2, 2, 60)
    t, p, d, y = (table[column].to_numpy() for column in table)
    table["x"] = rng.random(60)
    model = LinearModel(t, [p, d], weights, table[["x"]].to_numpy())
    ours = model.fit(y[:, None])
    theirs = smf.wls("y ~ C(t) + C(p) + C(d) + x", table, weights=weights).fit()
    spread = 1 / model.weight[1] + 1 / model.weight[0] + np.sum(np.diff(model.loadings[:2].T) ** 2)
    assert model.freedom == theirs.df_resid
    assert ours.levels[1, 0] - ours.levels[0, 0] == pytest.approx(theirs.params["C(t)[T.1]"])
    assert np.sqrt(spread * model.variance(ours)[0]) == pytest.approx(theirs.bse["C(t)[T.1]"])
    hat = theirs.model.wexog @ np.linalg.pinv(theirs.model.wexog)
    np.testing.assert_allclose(model.row_freedom, 1 - np.diag(hat))


def test_moderation_recovers_its_prior_and_learns_nothing_from_copies():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(4, 5000)) * np.sqrt(10 / rng.chisquare(10, 5000))
    freedom = inference.moderate((residuals**2).mean(axis=0), residuals, 4).freedom
    assert freedom == pytest.approx(14, abs=2)
    copies = np.tile(residuals[:, :1], 50)
    assert inference.moderate((copies**2).mean(axis=0), copies, 4)[1] == pytest.approx(4)


@pytest.mark.parametrize("replicates", [2, 6])
def test_intervals_cover_the_truth_in_wells_of_unequal_size(replicates):
    wells = plate({"DMSO": 0, "x": 0.5}, replicates) + plate({"DMSO": 0, "x": 0.5}, 1, "p2", 2)
    sizes = np.geomspace(8, 400, len(wells)).astype(int)[
        np.random.default_rng(0).permutation(len(wells))
    ]
    effects = compare(simulate(wells, cells=sizes, features=[f"f{i}" for i in range(1000)]))
    truth = 0.5 / effects.scales["sd"].to_numpy()[:-1]
    assert 0.92 < ((effects.shifts["low"] < truth) & (truth < effects.shifts["high"])).mean() < 0.98


@pytest.mark.parametrize("donor", ["patient", "Donor ID", "Metadata_Subject"])
def test_donors_pair_their_samples(donor):
    samples = [
        {donor: i, "condition": name, "sample": f"{i}{name}", "level": 3 * np.sin(i) + shift}
        for i in range(6)
        for name, shift in (("DMSO", 0), ("x", 0.6))
    ]
    cells = simulate(samples)
    means = cells.groupby([donor, "condition"])["a"].mean().unstack()
    (p_value,) = compare(cells, population="condition").shifts["p_value"]
    assert p_value == pytest.approx(stats.ttest_rel(means["x"], means["DMSO"]).pvalue, rel=1e-4)
    (p_value,) = compare(cells, population="condition", block="none").shifts["p_value"]
    assert p_value == pytest.approx(stats.ttest_ind(means["x"], means["DMSO"]).pvalue, rel=1e-4)


def test_more_wells_of_a_donor_who_got_one_treatment_are_not_replicates():
    wells = [
        {"mouse": i, "well": f"{i}-{j}", "population": "x" if i % 2 else "DMSO", "level": np.sin(i)}
        for i in range(6)
        for j in range(4)
    ]
    assert compare(simulate(wells)).populations.loc["x", "replicates"] == 3


def test_a_well_that_holds_several_populations_pairs_them():
    wells = [
        {"plate": "p", "well": f"A{i}", "population": name, "level": 3 * np.sin(i) + shift}
        for i in range(6)
        for name, shift in (("DMSO", 0), ("x", 0.8))
    ]
    assert compare(simulate(wells)).shifts["p_value"][0] < 0.01


@pytest.mark.parametrize("column", ["Replicate", "batch"])
def test_a_repeated_plate_is_a_block_under_any_name(column):
    wells = [w for i in range(4) for w in plate({"DMSO": 0, "x": 1}, 1, f"p{i}", 3 * i)]
    cells = simulate(wells)
    renamed = compare(cells.rename(columns={"plate": column}))
    np.testing.assert_allclose(renamed.shifts["p_value"], compare(cells).shifts["p_value"])


def test_a_table_cut_to_size_tells_nothing_of_lost_cells():
    cells = simulate(plate({"DMSO": 0}, 8) + plate({"x": 0}, 2), cells=np.arange(200, 210))
    assert len(compare(cells).abundances) == 1
    assert compare(cells.groupby("population").sample(300, random_state=0)).abundances.empty
    assert compare(cells.groupby("well").head(200)).abundances.empty


@pytest.mark.parametrize(
    "controls", [[203, 203, 190, 199], [200, 200, 190, 199], [200, 200, 200, 200]]
)
def test_wells_that_tie_do_not_hide_lost_cells(controls):
    effects = compare(simulate(plate({"DMSO": 0, "x": 0}), cells=[*controls, 52, 47, 50, 49]))
    assert effects.abundances["log2_ratio"].tolist() == [pytest.approx(-2, abs=0.05)]
    assert effects.populations.loc["x", "q_value"] < 1e-4


def test_cells_are_never_replicates():
    cells = simulate(
        [{"population": "DMSO", "level": 0}, {"population": "x", "level": 1}], cells=500
    )
    cells["sample"] = np.arange(len(cells))
    effects = compare(cells)
    (row,) = effects.shifts.itertuples()
    assert 0.5 < row.effect < 1.5 and np.isnan([row.low, row.p_value, row.q_value]).all()
    assert "is replicated" in row.reason and "is replicated" in effects.notes[-1]
    with pytest.raises(InputError, match="cells are not replicates"):
        compare(cells, replicate="sample")


def test_single_wells_are_judged_by_the_controls_and_one_control_by_the_treated():
    screen = compare(simulate(plate({"DMSO": 0}, 12) + plate({"hit": 2, "miss": 0}, 1)))
    assert (screen.populations["q_value"] < 0.05).to_dict() == {"hit": True, "miss": False}
    lone = compare(simulate(plate({"DMSO": 0}, 1) + plate({"hit": 3}, 5)))
    assert lone.populations.loc["hit", "q_value"] < 0.05 and "one replicate" in lone.notes[-1]


def test_a_treatment_confounded_with_its_plate_cannot_be_told():
    effects = compare(simulate(plate({"DMSO": 0, "x": 1}) + plate({"y": 0}, 4, "p2", 3)))
    x, y = effects.shifts.itertuples()
    assert x.q_value < 0.05 and x.reason == ""
    assert np.isnan([y.effect, y.p_value]).all() and "confounded with its plate" in y.reason


def test_separate_staining_sets_give_what_each_gives_alone():
    cells = simulate(plate({"DMSO": 0, "x": 1, "y": 1}, 6), features="ab")
    first = cells["well"].str[-1] < "3"
    cells.loc[~first, "a"] = cells.loc[first | (cells["population"] == "y"), "b"] = np.nan
    cells["constant"], cells["empty"] = 0.1, np.nan
    effects = compare(cells)
    shifts = effects.shifts.set_index(["feature", "population"])
    alone = compare(cells[first], features=["a"]).shifts
    np.testing.assert_allclose(shifts.loc["a", "p_value"], alone["p_value"], rtol=1e-5)
    assert "too few cells" in shifts.loc[("b", "y"), "reason"]
    assert "'constant', 'empty'" in effects.notes[0]


def test_states_have_their_own_shifts_and_shares():
    rng = np.random.default_rng(0)
    cells = simulate(plate({"DMSO": 0, "x": 0}, 6), cells=500, noise=0.02)
    treated, draw = cells["population"] == "x", rng.random(len(cells))
    labels = np.select([draw < np.where(treated, 0.4, 0.2), (draw > 0.9) & ~treated], [1, 2], 0)
    cells["a"] += 2 * (treated & (labels == 1))
    effects = compare(cells, labels=pd.array(labels, "Int8"))
    shifts, abundances = effects.shifts.set_index("state"), effects.abundances.set_index("state")
    assert shifts["effect"].tolist()[:3] == pytest.approx([0.8, 0, 2], abs=0.15)
    assert "too few cells" in shifts.loc[2, "reason"]
    assert abundances.loc[1, "low"] < np.log2((0.4 / 0.6) / (0.2 / 0.8)) < abundances.loc[1, "high"]
    assert abundances.loc[2, "q_value"] < 0.001 and abundances.loc[2, "share"] == 0
    assert "all" not in abundances.index  # every well was cut to one size


def test_states_label_the_cells_themselves():
    cells = simulate(plate({"DMSO": 0, "x": 0}), cells=300, features="abc")
    cells.loc[::3, ["a", "b"]] += 10
    cells.loc[(cells["a"] > 5) & (cells["population"] == "x"), "c"] += 3
    states = find_states(cells, markers=["a", "b"])
    effects = compare(cells, features=["c"], states=states)
    assert effects.state_names == states.names
    assert effects.shifts.set_index("state")["effect"].idxmax() == states.levels["a"].idxmax()


def test_small_wells_do_not_seem_to_lack_a_rare_state():
    cells = simulate(plate({"DMSO": 0, "x": 0}, 6), cells=[3000] * 6 + [20] * 6)
    labels = (np.arange(len(cells)) % 200 == 0) & (cells["population"] == "DMSO")
    assert compare(cells, labels=labels.astype(int)).abundances["p_value"].iloc[-1] > 0.05


def test_lost_cells_are_counted_by_field_and_in_empty_wells():
    wells = pd.DataFrame(plate({"DMSO": 0, "half": 0, "more fields": 0, "dead": 0}))
    sizes = np.random.default_rng(0).poisson(np.repeat([400, 200, 800, 0], 4))
    listing = wells.assign(fields=np.repeat([2, 2, 4, 2], 4))
    effects = compare(simulate(wells, cells=sizes), wells=listing)
    ratios = effects.abundances.set_index("population")["log2_ratio"]
    assert ratios[["half", "more fields"]].tolist() == pytest.approx([-1, 0], abs=0.15)
    assert ratios["dead"] < -8 and effects.populations.loc["dead", "q_value"] < 1e-6
    assert effects.populations.loc["dead", "cells"] == 0


def test_z_prime_is_the_textbooks():
    cells = simulate(plate({"DMSO": 0, "max": 8}, 8))
    means = cells.groupby(["population", "well"])["a"].mean().groupby("population")
    expected = 1 - 3 * means.std().sum() / np.ptp(means.mean())
    assert compare(cells, positives=["MAX"]).z_prime["a"] == pytest.approx(expected, rel=1e-5)


def test_order_and_units_do_not_matter():
    cells = simulate(plate({"DMSO": 5, "x": 6}), cells=np.arange(50, 58), features="abc")
    other = cells.sample(frac=1, random_state=0).assign(a=cells["a"] * 1e-9)
    first, second = (compare(table, transform="asinh") for table in (cells, other))
    pd.testing.assert_frame_equal(first.shifts, second.shifts, rtol=1e-4)
    centre = np.sinh(np.arcsinh(cells.query("population == 'DMSO'")["a"] / 5).mean()) * 5
    given = compare(cells, transform="asinh", cofactor=5)
    assert given.in_table_units("a", 0) == pytest.approx(centre, rel=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": ["DMS0"]}, "Did you mean 'DMSO'"),
        ({"positives": ["DMSO"]}, "both a control and a positive"),
        ({"block": "donor"}, "no block column 'donor'"),
        ({"dose": "amount"}, "no dose column 'amount'"),
        ({"features": ["well"]}, "must hold numbers"),
        ({"labels": [0, 1]}, "each row"),
        ({"transform": "asinh", "cofactor": 0}, "cofactor"),
        ({"wells": pd.DataFrame({"plate": ["p1"], "well": "x0", "fields": 1})}, "no fields for"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        compare(simulate(plate({"DMSO": 0, "x": 1})), **options)


def test_bcrxl_raises_ps6_in_b_cells_most(data):
    cells = pd.read_parquet(data / "tables/bodenmiller2012_bcrxl_cytof.parquet")
    gates = [(cells["CD20"] > 15) & (cells["CD3"] < 5), cells["CD3"] > 10, cells["CD33"] > 5]
    labels = np.select(gates, [0, 1, 2], 3)  # B cells, T cells, monocytes, the rest
    effects = compare_to_controls(
        cells, population="condition", controls="Reference", labels=labels
    )
    largest = effects.shifts.loc[effects.shifts["effect"].idxmax()]
    assert (largest["feature"], largest["state"], effects.block) == ("pS6", 0, ("patient",))
    assert largest["q_value"] < 1e-4


def test_random_arms_of_patients_seldom_differ(data):
    cells = pd.read_parquet(data / "tables/ball_good2018_cytof.parquet").iloc[::4].copy()
    cells["patient"] = cells.pop("population").astype("category")
    rng, discoveries = np.random.default_rng(0), 0
    for _ in range(100):
        cells["population"] = rng.permutation(54)[cells["patient"].cat.codes] % 2
        discoveries += (compare_to_controls(cells, controls=[0]).shifts["q_value"] < 0.05).any()
    assert discoveries <= 10


def test_p_values_with_much_freedom_are_students():
    ratios = np.array([0, 0.5, 2, 5, 12])
    expected = 2 * stats.t.sf(ratios, 1000)
    np.testing.assert_allclose(inference.p_value(ratios, 1, 1000), expected, rtol=1e-3)


def test_replicates_give_their_numbers_of_cells_and_their_shares():
    sizes = {"A01": 40, "A02": 60, "A03": 20, "A04": 30}
    cells = pd.DataFrame({"well": np.repeat(list(sizes), list(sizes.values()))})
    cells["compound"] = np.where(cells["well"] < "A03", "DMSO", "drug")
    cells["size"] = np.random.default_rng(0).normal(size=len(cells))
    labels = (cells.groupby("well").cumcount() < 10).astype(int)
    effects = compare_to_controls(cells, controls="DMSO", labels=labels)
    assert effects.replicate_values("cell_count")["value"].tolist() == list(sizes.values())
    shares = effects.replicate_values("state_share", 1)
    np.testing.assert_allclose(shares["value"], [10 / size for size in sizes.values()])
    assert shares["control"].tolist() == [True, True, False, False]
    with pytest.raises(InputError, match="state 2"):
        effects.replicate_values("size", 2)
