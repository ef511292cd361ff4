"""Roles come from the table's structure, and the planted answers follow from them."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import gpuhet
from gpuhet.cli import main
from tests.support.designs import WELLS, noise, shared, with_cells


def experiment(response, *, repeats=3, seed=0, **factors):
    """Every combination of the factors in wells at random. `response` moves the feature f0."""
    rng = np.random.default_rng(seed)
    wells = pd.DataFrame(list(product(*factors.values())) * repeats, columns=list(factors))
    wells["well"] = rng.permutation(WELLS)[: len(wells)]
    means = noise(wells, rng)
    means[:, 0] += wells.eval(response)
    return with_cells(wells, means, rng)


def compare(cells, **options):
    return gpuhet.compare_to_controls(cells, **{"controls": "DMSO", "transform": "none"} | options)


def found(effects):
    rows = effects.shifts.query("q_value < 0.05 and abs(effect) > 0.6")
    return set(zip(rows["population"], rows["feature"], strict=True))


@pytest.mark.parametrize(
    ("line", "drug"), [("cell line", "compound"), ("u", "v"), ("population", "v")]
)
def test_each_cell_line_has_its_own_controls_and_effects(line, drug):
    response = "3 * (a == 'B') + 2 * (b == 'x') * (a == 'A') + 2 * (b == 'y')"
    cells = experiment(response, a="AB", b=["DMSO", "x", "y", "z"])
    effects = compare(cells.rename(columns={"a": line, "b": drug}))
    assert effects.design.roles.to_dict() == {line: "context", drug: "treatment", "well": "unit"}
    assert found(effects) == {("x / A", "f0"), ("y / A", "f0"), ("y / B", "f0")}
    assert effects.populations.loc["x / B", ["treatment", "context"]].tolist() == ["x", "B"]
    differing = effects.interactions.query("q_value < 0.05")
    assert differing[["treatment", "feature"]].to_numpy().tolist() == [["x", "f0"]]
    between = effects.contrast("y", "x").query("feature == 'f0'").set_index("population")
    assert between["effect"].to_dict() == pytest.approx({"y / A": 0, "y / B": 2}, abs=0.4)


@pytest.mark.parametrize(("column", "name"), [("hours", "x t24"), ("Zeit", "x / 24")])
def test_a_time_course_is_answered_for_each_time(column, name):
    cells = experiment("t / 10 + 2 * (t == 24) * (b == 'x')", t=[0, 6, 24], b=["DMSO", "x"])
    cells = cells.astype({"t": int}).rename(columns={"t": column})
    assert found(compare(cells)) == {(name, "f0")}


def test_one_dish_over_time_takes_its_first_time_as_the_control():
    cells = experiment("2 * (time == 3)", time=[1, 2, 3], repeats=1).assign(well="A01")
    shifts = compare(cells, controls="time=1").shifts.query("feature == 'f0'")
    assert shifts.set_index("population")["effect"].to_dict() == pytest.approx(
        {"t2": 0, "t3": 2}, abs=0.6
    )


def test_guides_are_their_genes_replicates():
    rng = np.random.default_rng(0)
    genes = ["DMSO"] * 3 + [f"g{i}" for i in range(20)]
    rows = [(gene, f"{gene}.{i}.{n}") for i, gene in enumerate(genes) for n in range(4)]
    wells = pd.DataFrame(rows, columns=["target", "reagent"]).assign(
        well=rng.permutation(WELLS)[:92]
    )
    wells = pd.concat([wells.assign(plate=plate) for plate in "PQR"], ignore_index=True)
    means = noise(wells, rng) + shared(wells, ["reagent"], rng, 0.1)
    true = wells["target"].isin([f"g{i}" for i in range(8)])
    means[:, 0] += 1.5 * true + 3 * (~true & wells["reagent"].str.match(r"g.*\.0$"))
    effects = compare(with_cells(wells, means, rng), population="target")
    assert effects.design.roles["reagent"] == "unit"
    assert found(effects) == {(f"g{i}", "f0") for i in range(8)}
    assert effects.shifts.loc[0, ["agreeing", "replicates"]].tolist() == [4, 4]
    assert len(effects.replicate_values("f0")) == 92


def test_a_second_treatment_is_not_pooled():
    cells = experiment(
        "2 * (b == 'x') * (light == 'on')", b=["DMSO", "x", "y"], light=["on", "off"]
    )
    cells = cells.query("b != 'DMSO' or light == 'off'")
    assert found(compare(cells)) == {("x on", "f0")}


def test_doses_are_known_by_their_values():
    cells = experiment("amount / 5", amount=[0, 1, 3, 10])
    cells = cells.assign(b=np.where(cells["amount"] == 0, "DMSO", "x")).astype({"amount": int})
    assert list(compare(cells).populations.index) == ["x 1", "x 3", "x 10"]


def test_settings_overrule_the_structure_and_the_design_says_what_is_pooled():
    cells = experiment("2 * (b == 'x')", donor="pqr", b=["DMSO", "x"])
    cells["remark"] = np.where(cells["well"] == cells["well"].iloc[-1], "bubble", "")
    assert "Pooled over 'remark'" in compare(cells).design.describe()
    assert compare(cells).design.roles["donor"] == "block"
    assert list(compare(cells, within="donor").populations.index) == ["x / p", "x / q", "x / r"]
    assert compare(cells, block="none").populations["replicates"].item() == 3


def test_two_columns_of_populations_both_count_and_the_design_is_stated(tmp_path, capsys):
    experiment("2 * (b == 'x')", a="AB", b=["DMSO", "x"]).to_csv(
        tmp_path / "cells.csv", index=False
    )
    options = [str(tmp_path / "cells.csv"), "--population=a", "--population=b", "--control=DMSO"]
    for command in ("init", "run"):
        assert main([command, *options, "--marker=f0", "--out", str(tmp_path / command)]) == 0
        assert "apart for each 'a'" in capsys.readouterr().out
    results = gpuhet.open_results(tmp_path / "run")
    assert list(results.effects.populations.index) == ["x / A", "x / B"]
    assert "apart for each" in (results.path / "report.html").read_text()
    assert results.effects.contrast("DMSO", "x")["effect"].min() < -1


def test_a_single_sample_needs_no_population_column(tmp_path):
    cells = pd.DataFrame(np.random.default_rng(0).lognormal(size=(500, 2)), columns=["a", "b"])
    results = gpuhet.run(cells, out=tmp_path, report=False, progress=False)
    assert results.populations["cells"].to_dict() == {"all": 500}


def test_tubes_that_all_claim_one_well_are_replicates():
    cells = experiment("2 * (b == 'x')", b=["DMSO", "x"])
    effects = compare(cells.assign(file=cells["well"], well="A01"))
    assert effects.populations["replicates"].item() == 3 and found(effects) == {("x", "f0")}


def test_the_populations_of_a_class_are_its_replicates():
    cells = experiment("0", b=["DMSO", "p", "q", "r", "s", "t", "u"])
    cells["kind"] = cells["b"].map(dict(zip("pqrstu", "MMMNNN", strict=True))).fillna("none")
    cells["f0"] += 2 * (cells["b"] == "p") + 3 * (cells["kind"] == "N")
    first = compare(cells).contrast("N", "M").iloc[0]
    assert first["replicates"] == 3 and first["low"] < 2.33 < first["high"] > 3.3
