"""Errors that match the design: null experiments find nothing, and intervals cover the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpuhet import compare_to_controls
from tests.support import designs
from tests.support.designs import NULL_DESIGNS, with_cells

RUNS = 80


def compare(wells, means, rng, **options):
    cells = with_cells(wells, means, rng)
    return compare_to_controls(cells, controls="DMSO", transform="none", **options)


@pytest.mark.parametrize("design", NULL_DESIGNS)
def test_null_experiments_seldom_have_a_finding(design):
    found, covered = 0, []
    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        effects = compare(*NULL_DESIGNS[design](rng), rng)
        found += min(effects.shifts["q_value"].min(), effects.populations["q_value"].min()) < 0.05
        covered.append(effects.shifts.eval("low < 0 < high").mean())
    assert found / RUNS <= (0.2 if design == "all vary more" else 0.1)
    assert np.mean(covered) >= 0.9


def test_the_plain_design_keeps_its_power():
    found = 0
    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        wells, means = designs.plain(rng)
        means[wells["compound"] == "c0", 0] += 0.5
        found += compare(wells, means, rng).shifts["q_value"][0] < 0.05
    assert found / RUNS >= 0.6  # a model with one variance for all finds 77%


def test_several_wells_of_each_donor_give_the_paired_test_of_the_donors():
    rng = np.random.default_rng(0)
    wells, means = designs.in_blocks(rng, "donor", 6, 3, 0.5, 1)
    wells["well"] = "tube " + wells["well"]
    cells = with_cells(wells, means[:, :1] + designs.treated(wells), rng)
    donors = cells.groupby(["donor", "compound"], observed=True)["f0"].mean().unstack()
    (shift,) = compare_to_controls(cells, controls="DMSO", transform="none").shifts.itertuples()
    assert shift.p_value == pytest.approx(
        stats.ttest_rel(donors["c0"], donors["DMSO"]).pvalue, 1e-3
    )
    assert (shift.cells, shift.replicates) == (18 * 60, 18)


def test_a_well_that_is_unlike_its_replicates_is_named():
    rng = np.random.default_rng(0)
    wells, means = designs.one_bad_well(rng, 1)
    effects = compare(wells, means, rng)
    assert effects.replicates.query("odd")["name"].tolist() == [wells["well"][12]]
    assert any(wells["well"][12] in note for note in effects.notes)


def test_position_that_the_layout_cannot_tell_is_said():
    rng = np.random.default_rng(0)
    wells = pd.DataFrame({"well": designs.WELLS[12:36], "compound": np.repeat(["DMSO", "x"], 12)})
    notes = compare(wells, designs.noise(wells, rng) + designs.treated(wells), rng).notes
    assert any("cannot tell the effects of 'x' from a trend down" in note for note in notes)


@pytest.mark.parametrize("transform", ["asinh", "none"])
@pytest.mark.parametrize("value", [1e30, -9999])
def test_one_extreme_cell_changes_no_effect(transform, value):
    rng = np.random.default_rng(0)
    wells, means = designs.plain(rng)
    cells = with_cells(wells, 10 + means + designs.treated(wells), rng)
    clean = compare_to_controls(cells, controls="DMSO", transform=transform).shifts
    cells.loc[[5, len(cells) - 1], "f0"] = value
    spoilt = compare_to_controls(cells, controls="DMSO", transform=transform).shifts
    np.testing.assert_allclose(spoilt["effect"], clean["effect"], atol=0.03)


def test_a_handful_of_cells_in_a_state_shows_nothing():
    rng = np.random.default_rng(0)
    cells = with_cells(*designs.plain(rng), rng)
    rare = cells.index % 60 < 3
    cells.loc[rare & (cells["compound"] == "c0"), "f0"] += 4
    shifts = compare_to_controls(cells, controls="DMSO", labels=rare.astype(int)).shifts
    assert shifts.query("state == 1")["effect"].isna().all()


def test_effects_without_replicates_are_marked_unconfirmed():
    rng = np.random.default_rng(0)
    wells, means = designs.plain(rng)
    shifts = compare(wells[:32], means[:32], rng).shifts
    assert shifts["effect"].notna().all() and shifts["reason"].str.endswith("unconfirmed").all()
