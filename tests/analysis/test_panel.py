import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import gpuhet
from gpuhet import InputError, suggest_panel
from gpuhet.analysis.scale import find_cofactor
from gpuhet.store.migration import upgrade_findings

MARKERS = {"A": "x", "B": "x", "C": "y", "D": "y", "E": "z", "flat": None}
MIXED = gpuhet.simulate_cells(
    24, 500, markers=MARKERS, staining_sets=[["A", "C", "D", "flat"], ["B", "E"]]
).cells
MIXED["D"] = 1e5 / MIXED["C"] * np.random.default_rng(0).lognormal(0, 0.2, len(MIXED))
HIGH_IN_EVERYTHING = ["UPN10", "UPN22", "UPN35", "UPN45"]


def score(cells, columns=None, **fields):
    """A quick S3 result, from a split at the median, for markers that the cells will judge."""
    columns = columns or {name: (name,) for name in cells if name not in ("population", "plate")}
    profiles = {
        marker: pd.crosstab(cells["population"], cells[first] > cells[first].median(), normalize=0)
        for marker, (first, *_) in columns.items()
    }
    return replace(gpuhet.s3(profiles, permutations=2), columns=columns, **fields)


def advise(result, **options):
    """The advice, whose parts must follow one rule."""
    panel = suggest_panel(result, **options)
    table = panel.coverage
    assert tuple(table.index) == result.markers
    assert set(table["verdict"]) <= {"keep", "drop"}
    assert panel.markers == list(table.index[table["verdict"] == "keep"])
    assert set(table["stand_in"].dropna()) <= set(panel.markers)
    if "size" not in options:
        dropped = table.drop(panel.markers)
        assert ((dropped["r2"] >= 0.8) | (dropped["low"] > 0.5)).all()
    return panel


def linear(n_markers=7, seed=0):
    """Ten populations, whose markers are noisy blends of three factors."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(3000, 3)) + rng.normal(0, 0.5, (10, 3)).repeat(300, 0)
    values = factors @ rng.normal(size=(3, n_markers)) + rng.normal(0, 0.7, (3000, n_markers))
    return pd.DataFrame(values).add_prefix("m").assign(population=np.arange(10).repeat(300))


def share_kept(covariance, kept):
    rows = covariance.loc[list(kept)]
    return np.trace(rows.T @ np.linalg.solve(rows[list(kept)], rows)) / np.trace(covariance)


@pytest.fixture(scope="module")
def mixed():
    return gpuhet.s3(gpuhet.fit_subpopulations(MIXED, n_subpopulations=3))


def test_cells_judge_what_was_stained_together_and_s3_the_rest(mixed):
    panel = advise(mixed, cells=MIXED, keep=["A", "C"])
    assert panel.coverage["reason"].to_dict() == {
        "A": "requested",
        "B": "predicted across populations",
        "C": "requested",
        "D": "predicted cell by cell",
        "E": "no stand-in",
        "flat": "cannot tell",
    }
    b, d = panel.coverage.loc["B"], panel.coverage.loc["D"]
    assert (b["stand_in"], d["stand_in"]) == ("A", "C")
    assert np.isnan(b["r2"])
    assert 0.8 < b["low"] < b["s3"] < b["high"] < 1.2
    assert sorted(map(sorted, panel.pairs[["source", "target"]].values)) == [["A", "B"], ["C", "D"]]
    assert panel.pairs["inverse"].all()  # the simulator reverses a pathway's second marker, B


@pytest.mark.parametrize("cells", [MIXED, None], ids=["cells", "S3 alone"])
def test_a_panel_of_a_size_takes_one_marker_of_each_pathway(mixed, cells):
    panel = advise(mixed, cells=cells, size=3)
    assert sorted(MARKERS[marker] for marker in panel.markers) == ["x", "y", "z"]
    assert panel.coverage.at["flat", "reason"] == "no room"
    assert len(advise(mixed, cells=cells).markers) == 4


def test_what_is_no_antibody_stays_and_stands_in_for_nothing(mixed):
    panel = advise(mixed, cells=MIXED, size=3, not_antibodies=["A", "C"])
    assert panel.markers == ["A", "B", "C", "D", "E"]
    assert panel.pairs.empty


def test_r2_is_scikit_learns_and_the_panel_is_the_best_of_its_size():
    cells = linear()
    values = cells.drop(columns="population")
    result = score(cells, cofactors=dict.fromkeys(values, np.nan))
    panel = advise(result, cells=cells, size=3)
    for marker in values.columns.drop(panel.markers):
        predicted = cross_val_predict(
            LinearRegression(),
            values[panel.markers],
            values[marker],
            groups=cells["population"],
            cv=LeaveOneGroupOut(),
        )
        assert panel.coverage.at[marker, "r2"] == pytest.approx(r2_score(values[marker], predicted))
    best = max(share_kept(values.cov(), kept) for kept in combinations(values, 3))
    assert panel.variance_kept == pytest.approx(best) == panel.variance_by_size[3]
    assert panel.variance_by_size.is_monotonic_increasing
    assert panel.variance_by_size[7] == pytest.approx(1)
    lopsided = pd.concat([cells, *[cells[:300]] * 9]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(advise(result, cells=lopsided, size=3).coverage, panel.coverage)


@pytest.mark.parametrize("cause", ["plate", "unusual"])
def test_plates_and_unusual_populations_make_no_marker_replaceable(cause):
    rng, populations = np.random.default_rng(0), np.arange(20).repeat(100)
    bright = populations % (2 if cause == "plate" else 7) == 0
    cells = pd.DataFrame(np.exp(rng.normal(5 + 3 * bright[:, None], 0.3, (2000, 8))))
    cells = cells.add_prefix("m").assign(population=populations)
    cells["plate"] = bright if cause == "plate" else 1
    result = score(cells)
    assert len(advise(result, cells=cells).markers) == 8
    assert len(advise(result, cells=cells, plate=None, unusual=()).markers) == 1


def test_a_marker_of_several_columns_goes_only_if_most_of_it_is_predicted():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3000, 6)) + rng.normal(0, 0.5, (10, 6)).repeat(300, 0)
    made_of = {"DNA": [0, 1, 2], "like": [0, 1, 2], "part": [2, 3, 4, 5]}
    cells = pd.DataFrame({"population": np.arange(10).repeat(300)})
    for marker, chosen in made_of.items():
        for column in range(4):
            noise = rng.normal(0, 0.2, 3000)
            cells[f"{marker}_{column}"] = factors[:, chosen[column % len(chosen)]] + noise
    markers = {marker: list(cells.filter(like=marker)) for marker in made_of}
    panel = advise(score(cells, markers, control_marker="DNA"), cells=cells)
    assert panel.coverage["reason"].tolist() == [
        "finds the nuclei",
        "predicted cell by cell",
        "no stand-in",
    ]
    assert panel.coverage["r2"][1:].tolist() == pytest.approx([0.93, 0.23], abs=0.05)


def twins(n_pairs=3):
    """Markers a0 and b0, a1 and b1 and so on, each pair being one factor with a little noise."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3000, n_pairs)) + rng.normal(0, 0.5, (10, n_pairs)).repeat(300, 0)
    sides = [pd.DataFrame(rng.normal(factors, 0.1)).add_prefix(side) for side in "ab"]
    return pd.concat(sides, axis=1).assign(population=np.arange(10).repeat(300))


def test_one_marker_of_each_finding_stays():
    cells = twins()
    result = score(cells)
    first, second, third = advise(result, cells=cells).coverage.query("verdict == 'drop'").index
    findings = [{first}, {"a0", "b0"}, {"a1", "b1"}, {"a2", "b2"}, set()]
    panel = advise(result, cells=cells, findings=iter(findings))
    assert len(panel.markers) == 3
    assert panel.coverage.at[first, "reason"] == "shows a finding"
    assert len(advise(result, cells=cells, findings=[["a0"], ["b0"]]).markers) == 4
    assert advise(result, cells=cells, size=1, findings=[[second]]).markers == [second]
    small = advise(result, cells=cells, size=1, findings=[[second], [third]])
    assert "loses the findings" in " ".join(small.notes)
    scatter = advise(result, cells=cells, findings=[["a0", "a1"]], not_antibodies=["a0"])
    assert "shows a finding" not in set(scatter.coverage["reason"])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [None, 2])
def test_the_curve_passes_through_the_advised_panel(seed, size):
    cells = linear(seed=seed)
    values = cells.drop(columns="population")
    result = score(cells, cofactors=dict.fromkeys(values, np.nan))
    panel = advise(result, cells=cells, size=size, findings=[["m0"]])
    assert panel.variance_kept == pytest.approx(share_kept(values.cov(), panel.markers))
    assert panel.variance_by_size[len(panel.markers)] == panel.variance_kept
    assert panel.variance_by_size.is_monotonic_increasing


@pytest.mark.parametrize("same_texture", [True, False])
def test_stains_of_one_brightness_stay_if_their_textures_differ(same_texture):
    made = twins()
    cells = made[["population"]].assign(
        Cells_Intensity_MeanIntensity_ER=made["a0"],
        Cells_Intensity_MeanIntensity_Mito=made["b0"],
        Cells_Texture_Entropy_ER_3=made["a1"],
        Cells_Texture_Entropy_Mito_3=made["b1" if same_texture else "b2"],
    )
    markers = {name: (f"Cells_Intensity_MeanIntensity_{name}",) for name in ("ER", "Mito")}
    panel = advise(score(cells, markers), cells=cells)
    assert len(panel.markers) == (1 if same_texture else 2)
    assert panel.pairs["r2"].item() > 0.95


def test_a_score_that_rests_on_two_populations_replaces_nothing():
    rng = np.random.default_rng(0)
    bright = rng.uniform(0.05, 0.15, (2, 24))
    bright[:, :2] = 0.9
    result = gpuhet.s3({m: np.c_[1 - b, b] for m, b in zip("ab", bright, strict=True)})
    assert result.scores.at["a", "b"] > 0.9
    assert advise(result).markers == ["a", "b"]


def test_mek_and_raf_go_together(data):
    cells = gpuhet.read_cells(data / "tables/sachs2005_flow.csv.gz")
    panel = advise(score(cells), cells=cells)
    first = panel.pairs.iloc[0]
    assert {first["source"], first["target"]} == {"mek", "raf"}
    assert first["mutual"]
    assert not first["inverse"]
    assert {"mek", "raf"} <= set(panel.markers)  # going together is not being replaceable


@pytest.fixture(scope="module")
def leukaemia(data):
    return gpuhet.read_cells(data / "tables/ball_good2018_cytof.parquet")


def test_few_leukaemia_markers_can_go_and_twelve_keep_what_greedy_selection_keeps(leukaemia):
    result = score(leukaemia)
    panel = advise(result, cells=leukaemia)
    assert list(panel.unusual) == HIGH_IN_EVERYTHING
    assert len(panel.markers) >= 32
    assert {"CD3", "CD19", "pAKT", "pSTAT5"} <= set(panel.markers)
    assert "CD3" not in {*panel.coverage["stand_in"], *panel.pairs["source"]}
    values = leukaemia.drop(columns="population").apply(lambda v: v / find_cofactor(v.to_numpy()))
    covariance, greedy = np.arcsinh(values).cov(), []
    for _ in range(12):
        others = covariance.index.drop(greedy)
        greedy.append(max(others, key=lambda marker: share_kept(covariance, [*greedy, marker])))
    twelve = advise(result, cells=leukaemia, size=12).markers
    assert share_kept(covariance, twelve) >= 0.98 * share_kept(covariance, greedy)


def test_leukaemia_markers_that_are_stained_apart_do_not_stand_in_for_each_other(leukaemia):
    markers = ["CD3", "pAKT", "pSTAT5", "CD19"]
    given = np.random.default_rng(0).integers(4, size=(len(leukaemia), 1)) == np.arange(4)
    cells = leukaemia[markers].where(given).assign(population=leukaemia["population"])
    panel = advise(gpuhet.s3(gpuhet.fit_subpopulations(cells, n_subpopulations=3)), cells=cells)
    assert panel.markers == markers
    assert panel.pairs.empty
    assert panel.coverage["r2"].isna().all()


@pytest.mark.parametrize("kind", ["images", "table"])
def test_a_panel_of_format_1_gets_verdicts(kind, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/v1" / kind, tmp_path / kind)
    results = gpuhet.open_results(folder)
    panel = upgrade_findings(results).panel
    assert panel.markers == list(panel.coverage.index[panel.coverage["verdict"] == "keep"])
    assert set(panel.markers) >= set(results.panel.markers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["AA"]}, "no marker 'AA'"),
        ({"keep": ["A", "B"], "size": 1}, "cannot keep"),
        ({"cells": MIXED.drop(columns="C")}, "no marker column 'C'"),
        ({"findings": [["A", "AA"]]}, "no marker 'AA'"),
        ({"unusual": ["line99"]}, "'line99'"),
    ],
)
def test_bad_input_is_named(mixed, options, message):
    with pytest.raises(InputError, match=message):
        suggest_panel(mixed, **options)
