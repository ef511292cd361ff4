import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.spatial.distance import jensenshannon
from scipy.stats import f_oneway, permutation_test
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, r2_score

import gpuhet
from gpuhet import InputError, subtype
from gpuhet.analysis import kmeans
from gpuhet.analysis.subtypes import consensus
from gpuhet.analysis.subtypes.permanova import permanova

SIMULATED = gpuhet.simulate_cells(15, 400, n_features=6, n_groups=3)
CELLS, TRUTH = SIMULATED.cells, SIMULATED.truth.groups


ITERATIONS = 25  # a quarter of the default, which keeps seventy simulations quick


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
    assert (
        sum(recovers(subtype(one.cells, iterations=ITERATIONS), one.truth.groups) for one in made)
        >= 9
    )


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
    found = (subtype(panel(seed, **options).cells, iterations=ITERATIONS) for seed in range(10))
    assert sum(subtypes.n_groups == 1 for subtypes in found) >= 9


def at_places(places, seed=0):
    """Populations "0", "1" and so on, of normal cells around the rows of `places`."""
    values = np.random.default_rng(seed).normal(np.repeat(places, 400, axis=0))
    cells = pd.DataFrame(values).add_prefix("f").assign(population=np.arange(len(values)) // 400)
    return subtype(cells, iterations=ITERATIONS, transform="none")


def series(n_series=3, n_steps=10):
    """Each series starts untreated, and moves its own feature by even steps."""
    return np.kron(np.eye(n_series), np.linspace(0, 2, n_steps)[:, None])


@pytest.mark.parametrize("seed", range(3))
def test_series_that_branch_from_the_untreated_are_one_gradient(seed):
    result = at_places(series(), seed)
    assert result.p_value < 0.05  # it is no even cloud
    assert (result.n_groups, result.gradient, result.strength) == (1, True, "none")


def test_a_group_beside_a_gradient_is_found_and_the_gradient_stays_whole():
    result = at_places(np.vstack([series(), np.full((5, 3), -1.0)]))
    assert list(result.groups) == [1] * 30 + [2] * 5
    assert (result.gradient, result.strength) == (False, "strong")
    assert is_valid_linkage(result.linkage)
    assert result.groups[list(result.order)].diff().ne(0).sum() == 2


def test_the_plateaus_of_a_response_are_the_ends_of_a_gradient():
    response = np.tile(1 / (1 + np.exp(-np.linspace(-6, 6, 12))), 3)
    result = at_places(np.outer(response, [1, 0.5, 0]))
    assert (result.n_groups, result.gradient) == (2, True)
    assert result.groups[response < 0.1].nunique() == result.groups[response > 0.9].nunique() == 1


def test_groups_come_back_from_more_features_than_are_clustered():
    places = np.zeros((12, 300))
    places[:4, 200:240] = 0.5
    result = at_places(places)
    assert list(result.groups) == [2] * 4 + [1] * 8
    assert result.differences.query("group == 2")["feature"][:40].str[1:].astype(int).min() == 200


def test_only_the_features_that_are_clustered_count_toward_the_limit_of_a_draw():
    cells = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3000))).add_prefix("f")
    cells["population"] = np.arange(40) % 2
    assert len(subtype(cells, sample_size=100_000, iterations=1).features) == 3000
    with pytest.raises(InputError, match="Lower sample_size"):
        subtype(cells, sample_size=10_000_000)


def test_the_times_of_the_untreated_construct_are_not_spread_among_groups(data):
    cells = pd.read_parquet(data / "studies/lun2017_cytof.parquet")
    cells["population"] = cells["construct"] + " " + cells.pop("time").astype(str)
    untreated = cells["population"][cells["construct"] == "FLAG"].unique()
    result = subtype(cells, plate="batch", controls=untreated, iterations=ITERATIONS)
    assert result.groups[untreated].nunique() == 1
    assert (result.groups.groupby(lambda name: name.split()[0]).nunique() == 1).all()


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


def test_inactive_compounds_are_one_group_though_one_plate_holds_the_active_ones():
    wells = pd.DataFrame({"population": range(48), "plate": np.repeat(["A", "B"], 24)})
    cells = wells.loc[wells.index.repeat(100)].reset_index(drop=True)
    noise = np.random.default_rng(0).normal(size=(len(cells), 3))
    cells[["u", "v", "w"]] = noise + (cells[["population"]] < 8).to_numpy()
    result = subtype(cells, iterations=10, sample_size=100, transform="none")
    assert list(result.groups) == [2] * 8 + [1] * 40


def test_the_distance_is_scipys():
    counts = np.random.default_rng(0).multinomial(500, [0.2, 0.3, 0.5], (7, 4)).swapaxes(1, 2)
    distances = consensus.mean_distances(counts, "jensen-shannon", np.full(4, 500))
    assert distances[1, 3] == pytest.approx(
        jensenshannon(counts[..., 1], counts[..., 3], 2, axis=1).mean()
    )


def test_the_papers_distance_and_an_estimator_like_cumls(monkeypatch, device):
    assert recovers(subtype(CELLS, distance="kolmogorov-smirnov", n_groups=3), TRUTH)
    monkeypatch.setattr(kmeans, "_cuml_kmeans", lambda: KMeans)
    assert recovers(subtype(CELLS, kmeans="cuml", iterations=10, device=device), TRUTH)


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


def test_the_share_that_classes_explain_is_that_of_an_analysis_of_variance():
    points = np.random.default_rng(0).normal(size=9) + np.arange(9) // 3
    classes, distances = np.arange(9) // 3, np.abs(points[:, None] - points)
    result = permanova(distances, classes, np.zeros(9, int), 0)
    assert result.explained == pytest.approx(
        r2_score(points, points.reshape(3, 3).mean(1)[classes])
    )
    exact = permutation_test(
        points.reshape(3, 3),
        lambda *parts, axis: f_oneway(*parts, axis=axis)[0],
        alternative="greater",
    )
    assert result.p_value == pytest.approx(exact.pvalue, abs=0.02)
    assert permanova(distances, classes, classes, 0).p_value == 1


def test_one_group_still_has_a_best_split_a_main_axis_and_classes():
    cells = gpuhet.simulate_cells(15, 400, n_features=6, spread=0.02).cells
    rank = cells["population"].cat.codes
    cells["feature_05"] += rank / 7
    cells["half"] = rank < 7
    shares = []
    result = subtype(cells, classes="half", progress=shares.append)
    assert (result.n_groups, result.strength, shares[-1]) == (1, "none", 1)
    assert result.best_split.iloc[0] != result.best_split.iloc[-1]
    assert (
        result.split_differences.at[0, "feature"] == result.axis_features.index[0] == "feature_05"
    )
    assert result.axis_features["effect_size"].iloc[0] == pytest.approx(1.6, abs=0.15)
    assert np.corrcoef(result.main_axis, np.arange(15))[0, 1] > 0.98
    assert result.agreement.explained > 0.6
    assert result.agreement.explained_p_value < 0.01


@pytest.mark.parametrize("n_groups", [1, 2])
def test_unusual_populations_make_no_group_and_spoil_none(n_groups):
    made = gpuhet.simulate_cells(24, 400, n_features=10, n_groups=n_groups, seed=1)
    cells, high = made.cells, ["line01", "line02", "line03"]
    cells.loc[cells["population"].isin(high), "feature_01":] += 2.5
    result = subtype(cells)
    assert (list(result.unusual), result.n_groups) == (high, n_groups)
    assert recovers(result, made.truth.groups.drop(high))
    assert is_valid_linkage(result.linkage)
    assert result.groups[list(result.order)].diff().ne(0).sum() == n_groups
    assert subtype(cells, unusual=()).n_groups > 1


def test_leukaemias_groups_are_made_by_four_samples(data):
    result = subtype(pd.read_parquet(data / "tables/ball_good2018_cytof.parquet"))
    assert (result.n_groups, result.unusual) == (1, ("UPN10", "UPN22", "UPN35", "UPN45"))


def test_two_batches_differ_more_than_the_clinical_groups(data):
    cells = pd.read_parquet(data / "tables/krieg2018_two_batches_cytof.parquet")
    result = subtype(cells, population="sample", plate="batch", classes="group")
    assert result.plate_agreement.explained > 0.5 > 0.3 > result.agreement.explained


def test_the_scale_shows_more_of_a_stimulation_than_raw_counts_do(data):
    cells = pd.read_parquet(data / "tables/bodenmiller2012_bcrxl_cytof.parquet")
    signals = [name for name in cells.select_dtypes("number") if name.startswith("p")]
    raw, scaled = (
        subtype(cells, features=signals, population="sample", classes="condition", transform=way)
        for way in ("none", "asinh")
    )
    assert raw.agreement.explained < 0.3 < 0.4 < scaled.agreement.explained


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
        (CELLS, {"cofactor": 0}, "cofactor"),
        (CELLS, {"n_groups": 16}, "n_groups"),
        (CELLS.assign(same=1), {"features": ["same"]}, "No feature varies"),
    ],
)
def test_bad_input_is_named(cells, options, message):
    with pytest.raises(InputError, match=message):
        subtype(cells, **options)
