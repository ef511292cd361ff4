"""Hits, phenotypes, retrieval and findings: planted answers, and real screens."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, average_precision_score, roc_auc_score

import gpuhet
from benchmarks.screens import judge, simulate
from gpuhet.analysis.effects.screen.retrieval import retrieve_classes
from gpuhet.analysis.effects.screen.whitening import Whitening
from tests.support import designs

SMALL = {"plates": 3, "features": 60, "cells": 60}


def screened(seed, controls):
    cells, truth = simulate(seed, **SMALL)
    kept = {"all": cells["well"].notna(), "one": cells["well"] == "H01", "none": False}[controls]
    cells = cells[(cells["compound"] != "DMSO") | kept]
    return gpuhet.compare_to_controls(cells, controls=() if controls == "none" else "DMSO"), truth


@pytest.mark.parametrize("controls", ["all", "one", "none"])
def test_a_screens_hits_are_found_and_grouped_and_its_bad_row_is_named(controls):
    screens = [screened(seed, controls) for seed in range(3)]
    precision, recall = np.mean([judge(e.populations["hit"], truth) for e, truth in screens], 0)
    assert precision >= 0.9 and recall >= 0.93
    effects, truth = screens[0]
    table = effects.populations.join(truth, how="inner")
    hits = table.query("hit and mechanism >= 0")
    assert adjusted_rand_score(hits["mechanism"], hits["phenotype"]) >= 0.85
    assert (truth["mechanism"][hits["nearest"]].to_numpy() == hits["mechanism"]).mean() >= 0.9
    assert table.query("left < 0.35")["toxic"].all()
    assert table.query("left == 1")["toxic"].mean() < 0.003  # a well of 60 may have 30 by chance
    assert effects.faults == ("row F of P2",)
    assert set(hits.index) <= set(effects.findings["population"])


def test_a_screen_with_no_active_compound_seldom_has_a_hit():
    screens = (
        simulate(seed, plates=2, features=30, cells=30, hits=0, toxic=0) for seed in range(10)
    )
    hits = [
        gpuhet.compare_to_controls(s.cells, controls="DMSO").populations["hit"] for s in screens
    ]
    assert sum(one.any() for one in hits) <= 1


def test_a_run_writes_its_hits_in_order_and_leaves_out_the_analyses_of_panels(tmp_path):
    cells, truth = simulate(1, plates=2, features=20, cells=30, hits=12, toxic=12)
    results = gpuhet.run(cells, out=tmp_path, controls="DMSO", progress=False)
    assert results.s3 is None and results.subtypes is None and results.states is not None
    assert any("--analysis" in note for note in results.notes)
    hits = pd.read_csv(tmp_path / "hits.csv", index_col="population")
    assert (truth["mechanism"][hits.index[:3]] >= 0).all() and hits["changes"][:3].notna().all()
    assert hits["toxic"].is_monotonic_increasing and hits["toxic"].any()
    assert "are hits against DMSO" in repr(results)
    only = gpuhet.run(tmp_path, analyses=["effects"], report=False, progress=False)
    assert only.states is None and len(only.effects.populations) == len(truth)


def test_whitening_makes_correlated_noise_alike_in_all_directions():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(5000, 6)) + rng.normal(size=(5000, 1))
    white = Whitening.of(noise * [1, 1e-6, 1, 1e6, 1, 1])(noise * [1, 1e-6, 1, 1e6, 1, 1])
    np.testing.assert_allclose(np.cov(white.T), np.eye(6), atol=0.12)


def test_mean_average_precision_is_scikit_learns():
    rng = np.random.default_rng(0)
    classes, compounds = np.repeat(list("abc"), 8).astype(object), np.arange(24) // 2
    signatures = rng.normal(size=(24, 5)) + 3 * np.outer(classes == "a", np.eye(5)[0])
    table = retrieve_classes(signatures, classes, compounds, 0)
    units = signatures / np.linalg.norm(signatures, axis=1, keepdims=True)
    each = [
        average_precision_score(classes[others] == classes[i], units[others] @ units[i])
        for i, others in enumerate(compounds[:, None] != compounds)
    ]
    expected = pd.Series(each).groupby(classes).mean()
    np.testing.assert_allclose(table["mean_average_precision"][expected.index], expected)
    assert table["p_value"].idxmin() == "a" and table["p_value"]["a"] < 0.01


def test_findings_are_different_changes_and_lost_cells_rank_among_them():
    rng = np.random.default_rng(0)
    wells = designs.triplicates(rng, treatments=2)
    cells = designs.with_cells(wells, designs.noise(wells, rng, 0.05), rng, cells=200)
    treated = cells["compound"] == "c0"
    cells["f0"] += 3 * treated
    cells["f1"] = cells["f0"] + 0.4 * cells["f1"]  # the same change again
    cells["f2"] += 1.0 * treated
    cells["f3"] += 1000 + 4 * treated  # large beside the cells' spread, and nothing in its units
    cells = cells[~treated | (rng.random(len(cells)) < 0.4)]
    findings = gpuhet.compare_to_controls(cells, controls="DMSO", transform="none").findings
    first = findings.query("population == 'c0'").head(3)
    assert first["feature"].tolist() == ["f0", "cell_count", "f2"]
    assert first["also"].iloc[0] == ("f1",) and first["rank"].tolist() == [1, 2, 3]


def test_positive_cells_are_counted_as_a_whole_and_their_background_is_no_finding():
    rng = np.random.default_rng(0)
    wells = designs.triplicates(rng, treatments=2)
    cells = designs.with_cells(wells, designs.noise(wells, rng, 0.02), rng, cells=400)
    arrested, dimmed = (cells["compound"] == name for name in ("c0", "c1"))
    positive = rng.random(len(cells)) < np.where(arrested, 0.05, 0.3)
    background = rng.lognormal(np.where(dimmed, 1, 3), 0.3)
    cells["EdU"] = np.where(positive, rng.lognormal(8, 0.6, len(cells)), background)
    cells["f0"] += 5 * rng.integers(2, size=len(cells))  # which divides the positive cells
    states = gpuhet.find_states(cells, markers=["EdU", "f0"])
    effects = gpuhet.compare_to_controls(cells, controls="DMSO", states=states)
    assert (states.levels["EdU"] > 100).sum() > 1
    first = effects.findings.query("population == 'c0'").iloc[0]
    assert (first["feature"], first["agreeing"]) == ("EdU", 3)
    assert first["share"] == pytest.approx(positive[arrested].mean(), abs=0.002)
    assert first["control_share"] == pytest.approx(0.3, abs=0.02)
    assert first["low"] < np.log2(0.05 / 0.95 * 0.7 / 0.3) < first["high"]
    assert effects.marker_shares.query("q_value < 0.05")["population"].tolist() == ["c0"]

    cells["f1"] += 0.3 * dimmed
    effects = gpuhet.compare_to_controls(cells, controls="DMSO", states=states, transform="none")
    assert effects.findings.query("population == 'c1'")["feature"].iloc[0] == "f1"


def test_a_plate_that_is_mostly_filler_still_has_a_bulk():
    cells, truth = simulate(0, plates=3, features=20, cells=30, hits=90, toxic=0, bad_row=False)
    cells = cells[cells["compound"] != "DMSO"].astype({"compound": str})
    idle = cells["compound"].map(truth["mechanism"]) < 0
    named = gpuhet.compare_to_controls(cells).populations["hit"]
    cells.loc[idle & (cells["plate"] == "P3"), "compound"] = "filler"
    effects = gpuhet.compare_to_controls(cells)
    last = effects.populations.loc[cells.query("plate == 'P3'")["compound"].unique(), "hit"]
    assert not effects.faults and last.sum() >= named[last.index.drop("filler")].sum() - 1 > 15
    wells = effects.replicates.query("population == 'filler'")
    assert wells["score"].median() == pytest.approx(1, abs=0.15)
    assert wells["raw_score"].median() > wells["score"].median()


def test_bbbc021s_mechanisms_are_retrieved_from_its_wells(data, tmp_path):
    folder = data / "studies/bbbc021"
    options = {"platemap": folder / "platemap.csv", "controls": "DMSO", "classes": "moa"}
    results = gpuhet.run(
        folder / "profiles.parquet", out=tmp_path, analyses="effects", progress=False, **options
    )
    assert "632 wells" in repr(results)
    table, moa = (
        results.effects.populations,
        results.well_profiles.groupby("population")["moa"].first(),
    )
    assert len(table) == 103
    assert (moa[table.index].to_numpy() == moa[table["nearest"]].to_numpy()).mean() >= 0.91
    hits = table[table["hit"]]
    assert adjusted_rand_score(moa[hits.index], hits["phenotype"]) >= 0.8
    assert (results.effects.retrieval["q_value"] < 0.05).sum() >= 9


def test_ingleses_active_compounds_are_ranked_first_without_controls(data):
    wells = pd.read_parquet(data / "studies/inglese2006_qhts.parquet").query("dose_step == 12")
    score = gpuhet.compare_to_controls(wells, features=["signal"]).populations["score"]
    assert roc_auc_score(wells.groupby("treatment")["hit"].first()[score.index], score) >= 0.9


def test_boutros_published_hits_are_among_the_first(data):
    wells = pd.read_parquet(data / "studies/boutros2004_rnai.parquet")
    published = pd.read_csv(data / "studies/boutros2004_published_scores.csv.gz")
    ranked = gpuhet.compare_to_controls(wells, controls="negative").ranked_populations()
    assert published.query("score_2003 > 3")["treatment"].isin(ranked.index[:500]).sum() >= 235
