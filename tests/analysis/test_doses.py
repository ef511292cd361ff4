"""Dose response: reading doses, Hill curves against SciPy, verdicts, and graded or all-or-none."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from gpuhet.analysis.effects.compare import compare_to_controls
from gpuhet.analysis.effects.doses.amounts import in_one_unit, read_doses
from gpuhet.store.codec import open_record, record_bytes

DOSES = (0, 0.3, 1, 3, 10, 30, 100, 300)


def hill(dose, ec50=10.0, slope=1.5, baseline=0.0, plateau=3.0):
    return plateau + (baseline - plateau) / (1 + (dose / ec50) ** slope)


def titrate(response=hill, doses=DOSES, *, wells=3, cells=40, features=1, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    well = np.repeat(np.arange(len(doses) * wells), cells)
    dose = np.array(doses, float)[well // wells]
    values = rng.normal(size=(len(well), features)) + response(dose)[:, None]
    values += rng.normal(0, noise, (well[-1] + 1, features))[well]
    table = pd.DataFrame(values).add_prefix("f")
    design = {"well": well, "population": [f"drug {d:g}" for d in dose], "dose": dose}
    return pd.concat([table, pd.DataFrame(design | {"compound": "drug"})], axis=1)


def curves(cells, **options):
    return compare_to_controls(cells, transform="none", **options).curves


@pytest.mark.parametrize(
    ("texts", "amounts", "unit"),
    [
        (["0", "10 nM", "100nM", "1 uM", "0.01 mM"], [0, 10, 100, 1000, 10000], "nM"),
        (["1 \u00b5M", "2 \u03bcM", "3 \u00b5M", "4 umol/L", "5e-6 M"], [1, 2, 3, 4, 5], "\u00b5M"),
        (["1,5", "0,125", "1,250", "10"], [1.5, 0.125, 1.25, 10], ""),
        (["0.5", "1,250", "10 000", "1,000,000"], [0.5, 1250, 1e4, 1e6], ""),
        (["DMSO", "100", "1,000", ""], [0, 100, 1000, np.nan], ""),
        (["1 ng/ml", "2 ng/ml", "1 mg/L"], [1, 2, 1000], "ng/ml"),
    ],
)
def test_doses_are_read_as_typed(texts, amounts, unit):
    read, common, problem = in_one_unit(read_doses(texts, [""] * len(texts)))
    np.testing.assert_allclose(read, amounts)
    assert (common, problem) == (unit, "")


@pytest.mark.parametrize(
    "texts", [["1 nM", "1 ng/ml"], ["1 nM", "5"], ["10", "1,250"], ["-6", "-5"], ["high"], ["1:10"]]
)
def test_unclear_doses_are_not_guessed(texts):
    assert in_one_unit(read_doses(texts, [""] * len(texts)))[2]


def test_curves_and_their_intervals_match_scipy(device):
    cells = titrate(features=4)
    effects = compare_to_controls(cells, transform="none", device=device)
    wells = cells.groupby("well").mean(numeric_only=True)
    for row in effects.curves.itertuples():
        x, y = wells["dose"].to_numpy(), wells[row.feature].to_numpy()
        best = optimize.curve_fit(hill, x, y, [10, 1, 0, 3])[0]
        assert [row.ec50, row.hill] == pytest.approx(best[:2], rel=1e-3)
        fitted = effects.in_table_units(row.feature, effects.curve("drug", row.feature, x))
        np.testing.assert_allclose(fitted, hill(x, *best), atol=1e-3)
        least = np.sum((y - fitted) ** 2)
        for end in (row.low, row.high):
            fit = optimize.least_squares(
                lambda p, e, x, y: hill(x, e, *p) - y, best[1:], args=(end, x, y)
            )
            assert (2 * fit.cost / least - 1) * 20 == pytest.approx(stats.f.ppf(0.95, 1, 20), 0.03)


@pytest.mark.parametrize(("wells", "slope", "plateau"), [(3, 1, 3), (1, 1.5, -5), (2, 3, 2)])
def test_ec50_intervals_cover_the_truth(wells, slope, plateau):
    cells = titrate(lambda d: hill(d, 7, slope, 0, plateau), wells=wells, features=700)
    fits = curves(cells).dropna(subset="ec50")
    assert len(fits) > 630
    assert 0.92 < ((fits["low"] < 7) & (fits["high"] > 7)).mean() < 0.98


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"response": lambda d: 0 * d}, "flat"),
        ({"response": lambda d: hill(d, 1.5) - hill(d, 80)}, "bell-shaped"),
        ({"response": lambda d: hill(d, 1) - 0.6 * hill(d, 100, 3)}, "bell-shaped"),
        ({"response": lambda d: d / 100}, "does not level off"),
        ({"response": lambda d: hill(d, 0.03)}, "below the lowest dose"),
        ({"doses": (0, 1, 10, 100)}, "4 doses"),
        ({"doses": (1, 5, 20, 100), "wells": 1}, "too few replicates"),
    ],
)
def test_curves_without_an_ec50_say_why(options, reason):
    fits = curves(titrate(**options, features=20))
    assert fits["ec50"].isna().all() and (fits["response"] == "cannot tell").all()
    assert fits["reason"].str.contains(reason).mean() >= 0.9


def relabel(cells, style):
    dose = cells["dose"]
    large = dose >= 100
    if style == "typed":
        text = [f"{d / 1000:g} uM" if d >= 100 else f"{d:g}nM".replace(".", ",") for d in dose]
        return cells.assign(dose=text)
    if style == "unit column":
        cells = cells.assign(dose=dose.mask(large, dose / 1000), Units=np.where(large, "uM", "nM"))
        return cells.rename(columns={"dose": "Concentration", "compound": "Drug"})
    cells = cells.rename(columns={"dose": "Metadata_Dose (nM)"})
    if style == "named populations":
        return cells.drop(columns="compound")
    if style == "one population":
        return cells.drop(columns="compound").assign(population="drug")
    cells.loc[dose == 0, ["population", "compound", "Metadata_Dose (nM)"]] = "DMSO", "DMSO", 0.1
    return cells


@pytest.mark.parametrize(
    "style",
    ["typed", "unit column", "named populations", "one population", "control's dose", "vehicle"],
)
def test_ways_of_writing_a_design_give_one_curve(style):
    cells = titrate()
    controls = ["DMSO"] if style == "control's dose" else []
    (row,) = curves(relabel(cells, style), controls=controls).itertuples()
    assert (row.series, row.unit) == ("drug", "nM")
    assert row.ec50 == pytest.approx(curves(cells)["ec50"][0], rel=1e-4)


@pytest.mark.parametrize("column", ["population", "Cell line"])
def test_each_cell_line_gets_its_curve(column):
    lines = [
        titrate(lambda d, e=ec50: hill(d, e) + e / 10).assign(**{column: name, "plate": name})
        for name, ec50 in (("A", 3), ("B", 30))
    ]
    fits = curves(pd.concat(lines)).set_index("series")["ec50"]
    assert fits.to_dict() == pytest.approx({"drug / A": 3, "drug / B": 30}, rel=0.25)


def test_plates_are_levelled_by_what_they_share_or_else_confound_the_doses():
    cells = titrate(wells=4)
    second = np.where(cells["dose"] == 0, cells["well"] % 2, cells["dose"] > 5)
    plated = cells.assign(plate=second, f0=cells["f0"] + 5 * second)
    assert curves(plated)["ec50"][0] == pytest.approx(10, rel=0.25)
    assert "confounded" in curves(plated[plated["dose"] > 0])["reason"][0]


def test_a_screen_at_one_dose_has_no_curves():
    cells = titrate().assign(dose=10, compound=lambda table: table["population"])
    assert curves(cells, controls=["drug 0"]).empty


def test_lost_cells_have_a_curve():
    cells = titrate(lambda d: 0 * d, cells=400)
    wells = cells.drop_duplicates("well").assign(fields=1)
    alive = np.random.default_rng(0).random(len(cells)) < hill(cells["dose"], 10, 2, 0.8, 0)
    fits = curves(cells[alive], wells=wells).set_index("feature")
    assert fits.loc["cell_count", ["ec50", "plateau"]].tolist() == pytest.approx([10, -1], rel=0.1)


@pytest.mark.parametrize("size", [1.5, -4])
@pytest.mark.parametrize("kind", ["graded", "all-or-none"])
def test_graded_and_all_or_none_are_told_apart(kind, size):
    cells = titrate(lambda d: 0 * d, wells=4, cells=200, features=40, noise=0.05)
    share = hill(cells["dose"].to_numpy()[:, None], plateau=1)
    if kind == "all-or-none":
        share = np.random.default_rng(1).random((len(cells), 40)) < share
    cells.iloc[:, :40] += size * share
    responses = curves(cells)["response"]
    assert set(responses) <= {kind, "cannot tell"} and (responses == kind).mean() > 0.75


@pytest.mark.parametrize(("size", "sensitive"), [(4, 0.6), (-4, 0.6), (3, 1)])
def test_cells_that_resist_the_highest_dose_are_not_counted_as_responding(size, sensitive):
    cells = titrate(lambda d: 0 * d, wells=4, cells=400, features=2, noise=0.02)
    share = sensitive * hill(cells["dose"], plateau=1)
    cells["f0"] += size * (np.random.default_rng(1).random(len(cells)) < share)
    cells["f1"] += size * share
    all_or_none, graded = curves(cells)["responding"]
    assert all_or_none == pytest.approx(sensitive, abs=0.05) and np.isnan(graded)


def test_a_positive_control_of_dose_zero_is_no_part_of_the_curve():
    cells = titrate()
    positive = titrate(lambda d: d + 3, doses=[0]).assign(population="full", compound="full")
    both = pd.concat([cells, positive.assign(well=positive["well"] + 100)])
    fit, alone = curves(both, positives=["full"]), curves(cells)
    assert fit["ec50"][0] == pytest.approx(alone["ec50"][0], rel=0.01)


def test_effects_are_stored_whole(tmp_path):
    cells = titrate()
    for table in (cells, cells.drop(columns="dose")):
        effects = compare_to_controls(table, controls=["drug 0"], labels=cells.index % 2)
        (tmp_path / "effects.h5").write_bytes(record_bytes("effects", effects=effects))
        with open_record(tmp_path / "effects.h5", "effects") as record:
            stored = record.read("effects")
        for name, value in vars(effects).items():
            if isinstance(value, pd.DataFrame):
                pd.testing.assert_frame_equal(
                    getattr(stored, name), value, check_index_type=False, check_categorical=False
                )


def test_an_unnamed_positive_control_without_a_dose_is_not_untreated():
    drug = titrate(doses=DOSES[1:])
    others = [
        titrate(lambda dose, level=level: dose + level, doses=(0,), seed=seed).assign(
            compound=name, population=name, well=lambda wells, seed=seed: wells["well"] + 100 * seed
        )
        for seed, (name, level) in enumerate({"DMSO": 0, "insulin": 3}.items(), start=1)
    ]
    with_vehicle, with_both = (curves(pd.concat([drug, *others[:n]])) for n in (1, 2))
    assert with_both["ec50"].item() == pytest.approx(with_vehicle["ec50"].item(), rel=0.02)
    assert with_both["ec50"].item() == pytest.approx(10, rel=0.2)


def induction(rng, potencies, *, features=150, graded=True):
    """A 20-fold induction with an EC50 of 10, shifted by (plates, features) logs."""
    parts = []
    for plate, shifts in enumerate(potencies):
        cells = titrate(lambda d: 0 * d, wells=2, features=features, seed=rng.integers(1 << 30))
        share = hill(cells["dose"].to_numpy()[:, None], 10 * np.exp(shifts), plateau=1)
        share = share if graded else rng.random(share.shape) < share
        cells.iloc[:, :features] = 100 * (1 + 19 * share) * np.exp(0.3 * cells.iloc[:, :features])
        parts.append(cells.assign(plate=plate))
    return compare_to_controls(pd.concat(parts)).curves.dropna(subset="ec50")


@pytest.mark.parametrize("graded", [True, False])
def test_an_ec50_is_the_midpoint_in_the_measured_units(graded):
    fits = induction(np.random.default_rng(0), np.zeros((1, 150)), graded=graded)
    assert fits["ec50"].median() == pytest.approx(10, rel=0.04)
    assert len(fits) > 140 and fits.eval("low < 10 < high").mean() >= 0.9


def test_an_ec50s_interval_holds_the_variation_between_plates():
    rng = np.random.default_rng(0)
    fits = induction(rng, rng.normal(0, 0.5, (3, 150)))
    assert len(fits) > 140 and fits.eval("low < 10 < high").mean() >= 0.9


def test_a_few_percent_or_a_step_is_no_ec50():
    small = titrate(lambda d: 100 + hill(d, plateau=0.6), cells=400, noise=0.01)
    assert "few percent" in curves(small)["reason"].item()
    assert curves(titrate(lambda d: 3.0 * (d > 5), features=20))["hill"].max() < 10
