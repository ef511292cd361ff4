import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import gpuhet
from gpuhet import InputError, subtype
from gpuhet.analysis import kmeans
from gpuhet.analysis.subtypes import consensus

SIMULATED = gpuhet.simulate_cells(15, 400, n_features=6, n_groups=3)
CELLS, TRUTH = SIMULATED.cells, SIMULATED.truth.groups


def panel(seed, **options):
    return gpuhet.simulate_cells(41, 600, n_features=10, seed=seed, **options)


def recovers(found, truth):
    return (
        found.n_groups == truth.nunique()
        and adjusted_rand_score(truth, found.groups[truth.index]) >= 0.95
    )


@pytest.fixture(scope="module")
def found():
    return subtype(CELLS)


@pytest.mark.parametrize("n_groups", [2, 3, 4])
def test_planted_groups_of_overlapping_cells_come_back(n_groups):
    made = [panel(seed, n_groups=n_groups, separation=1.5, spread=0.1) for seed in range(10)]
    assert sum(recovers(subtype(one.cells), one.truth.groups) for one in made) >= 9


@pytest.mark.parametrize(
    "options",
    [
        {"spread": 0},
        {"spread": 0.3},
        {"spread": 0.02, "gradient": 2},
        {"spread": 0.05, "gradient": 8},
    ],
    ids=["identical", "cloud", "gradient", "long gradient"],
)
def test_a_panel_without_groups_is_one_group(options):
    assert sum(subtype(panel(seed, **options).cells).n_groups == 1 for seed in range(10)) >= 9


def test_each_device_finds_the_groups(device):
    assert recovers(subtype(CELLS, device=device), TRUTH)


def test_names_order_units_and_sizes_change_no_group(found):
    changed = pd.concat([CELLS, *[CELLS[CELLS["population"] == "line04"]] * 9]).sample(
        frac=1, random_state=0
    )
    changed["feature_02"] = changed["feature_02"] * 1e4 + 5
    changed["population"] = changed["population"].astype(str).str[::-1]
    groups = subtype(changed).groups.rename(lambda name: name[::-1])
    assert adjusted_rand_score(found.groups, groups[found.groups.index]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_plate_gains_make_no_groups_once_controls_are_named(seed):
    markers = dict.fromkeys("ABC")
    made = gpuhet.simulate_cells(
        30, markers=markers, n_plates=3, plate_gain=0.5, n_controls=2, seed=seed
    )
    assert subtype(made.cells, controls=made.truth.controls).n_groups == 1
    assert "plate" in " ".join(subtype(made.cells).notes)


def test_the_distance_is_scipys():
    counts = np.random.default_rng(0).multinomial(500, [0.2, 0.3, 0.5], (7, 4)).swapaxes(1, 2)
    distances = consensus.mean_distances(counts, "jensen-shannon", np.full(4, 500))
    assert distances[1, 3] == pytest.approx(
        jensenshannon(counts[..., 1], counts[..., 3], 2, axis=1).mean()
    )


def test_the_papers_distance_and_an_estimator_like_cumls(monkeypatch):
    assert recovers(subtype(CELLS, distance="kolmogorov-smirnov", n_groups=3), TRUTH)
    monkeypatch.setattr(kmeans, "_cuml_kmeans", lambda: KMeans)
    assert recovers(subtype(CELLS, kmeans="cuml", iterations=10), TRUTH)


def test_the_feature_that_sets_a_group_apart_is_named_with_its_size():
    cells = gpuhet.simulate_cells(12, 400, n_features=6, spread=0.03).cells
    cells.loc[cells["population"].isin(["line01", "line02", "line03", "line04"]), "feature_05"] += 2
    result = subtype(cells)
    first = result.differences.query("group == 2").iloc[0]
    assert (first["feature"], first["effect_size"]) == ("feature_05", pytest.approx(2, abs=0.15))
    assert result.firmness.min() > 0.95


def test_agreement_with_classes_and_between_conditions(found):
    classes = (
        TRUTH.astype(str)
        .mask(TRUTH.index == "line01", "unknown")
        .mask(TRUTH.index == "line02", "3")
    )
    agreement = gpuhet.compare_classes(found, classes)
    assert agreement.adjusted_rand == pytest.approx(
        adjusted_rand_score(classes[1:], found.groups[1:])
    )
    assert (agreement.left_out, agreement.mismatched) == (("line01",), ("line02",))
    assert agreement.p_value < 0.01
    assert gpuhet.compare_subtypes(found, subtype(CELLS, seed=1)).adjusted_rand == 1


def test_what_cannot_be_used_is_set_aside_and_named():
    cells = CELLS.drop(CELLS.index[CELLS["population"] == "line15"][3:])
    cells = cells.assign(
        constant=1.0,
        copy=cells["feature_01"] * 3,
        partial=cells["feature_02"].where(cells["population"] == "line01"),
    )
    cells.loc[cells.index[::50], "feature_03"] = np.nan
    result = subtype(cells)
    assert recovers(result, TRUTH.drop("line15"))
    for word in ("constant", "copy", "partial", "feature_03", "line15"):
        assert word in " ".join(result.notes)


@pytest.mark.parametrize("count", [2, 3])
def test_too_few_populations_to_test_is_said(count):
    result = subtype(CELLS[CELLS["population"].isin(TRUTH.index[:count])])
    assert (result.n_groups, result.p_value) == (1, None)
    assert result.notes


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (CELLS[:400], {}, "at least 2 populations"),
        (CELLS, {"features": ["feature_1"]}, "Did you mean"),
        (CELLS, {"n_groups": 16}, "n_groups"),
        (CELLS.assign(same=1), {"features": ["same"]}, "No feature varies"),
    ],
)
def test_bad_input_is_named(cells, options, message):
    with pytest.raises(InputError, match=message):
        subtype(cells, **options)
