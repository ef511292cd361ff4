import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control
from sklearn.metrics import mutual_info_score

import gpuhet
from gpuhet import InputError, s3
from gpuhet.analysis.s3 import nulls, permuter

MARKERS = {"A": "x", "B": "x", "C": "y", "D": "y", "E": "z", "flat": None}
SIMULATED = gpuhet.simulate_cells(
    24, 500, markers=MARKERS, staining_sets=[["A", "C", "flat"], ["B", "D", "E"]]
)


def between(table):
    return table.to_numpy()[~np.eye(len(table), dtype=bool)]


def profiles(seed, n=12, k=3):
    return pd.DataFrame(np.random.default_rng(seed).dirichlet(np.ones(k), n))


@pytest.fixture(scope="module")
def model():
    return gpuhet.fit_subpopulations(SIMULATED.cells)


@pytest.fixture(scope="module")
def result(model):
    return s3(model)


@pytest.mark.parametrize(("name", "least"), [("lcc", 0.92), ("cp", 0.89)])
def test_the_papers_data(data, name, least, device):
    def read(part):
        return pd.read_csv(data / f"steininger2015/{name}_{part}.csv", index_col=0)

    given = {
        m: t.set_index("population")
        for m, t in read("two_state_profiles").groupby("marker", sort=False)
    }
    found = s3(given, device=device)
    np.testing.assert_allclose(found.divergence, read("two_state_divergence"), atol=1e-5)
    assert np.sqrt(np.mean(between(found.scores - read("two_state_s3")) ** 2)) <= 0.025
    assert np.corrcoef(between(found.scores), between(read("s3_published")))[0, 1] >= least
    assert found.stderr.max(axis=None) <= 0.02
    assert found.informative.isna().all()


def test_s3_follows_mutual_information_in_leukaemia(data):
    cells = gpuhet.read_cells(data / "tables/ball_good2018_cytof.parquet")
    fitted = gpuhet.fit_subpopulations(
        cells, markers=list(cells.median(numeric_only=True).nlargest(12).index)
    )
    bits = gpuhet.mutual_information(fitted, cells)
    assert np.corrcoef(between(s3(fitted).symmetric), between(bits))[0, 1] >= 0.85


def test_planted_relations_come_back_across_staining_sets(result):
    related = between(SIMULATED.truth.related)
    assert between(result.scores)[related].min() > 0.85
    assert between(result.scores)[~related].max() < 0.3
    assert between(result.q_values)[related].max() < 0.05
    np.testing.assert_allclose(
        between(result.q_values), false_discovery_control(between(result.p_values))
    )
    np.testing.assert_allclose(result.transfer("A", "B"), np.eye(3)[::-1], atol=0.08)


def test_only_the_flat_marker_is_not_informative(result):
    assert result.informative.to_dict() == {
        m: pathway is not None for m, pathway in MARKERS.items()
    }


def test_identical_replicates_score_as_one():
    given = {seed: profiles(seed).to_numpy() for seed in range(3)}
    tenfold = {name: np.stack([values] * 10) for name, values in given.items()}
    pd.testing.assert_frame_equal(s3(tenfold).scores, s3(given).scores)


def test_the_stated_error_is_the_spread_between_seeds():
    given = {"a": profiles(0, 20), "b": (profiles(0, 20) + profiles(1, 20)) / 2}
    runs = [s3(given, seed=seed) for seed in range(40)]
    stated = np.mean([run.stderr.loc["a", "b"] for run in runs])
    assert 0.5 < np.std([run.scores.loc["a", "b"] for run in runs]) / stated < 1.4


@pytest.mark.parametrize("replicates", [1, 10])
def test_rough_solves_give_the_answers_of_exact_ones(replicates, monkeypatch, device):
    rng = np.random.default_rng(replicates)
    shared = rng.dirichlet(np.full(5, 0.4), 14)
    given = {}
    for name, part in {"a": 1, "b": 0.7, "c": 0.3, "d": 0}.items():
        mean = part * shared + (1 - part) * rng.dirichlet(np.full(5, 0.4), 14)
        given[name] = rng.multinomial(500, mean, (replicates, 14)) / 500
    shares = []
    quick = s3(given, permutations=500, device=device, progress=shares.append)
    monkeypatch.setattr(nulls, "MAX_ROUGH_ERROR", 0)
    exact = s3(given, permutations=500, device=device)
    assert 0 < (quick.scores - exact.scores).abs().max(axis=None) < 0.02
    pd.testing.assert_frame_equal(quick.p_values, exact.p_values)
    np.testing.assert_allclose(quick.divergence, exact.divergence, rtol=0.02)
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1


def test_pooling_agrees_with_the_papers_average(model):
    given = {m: model.fits[m].profiles.fractions[:3] for m in "ABC"}
    pooled, paper = (
        s3(given, pooling=way, permutations=9000).scores for way in ("pooled", "paper")
    )
    np.testing.assert_allclose(pooled, paper, atol=0.02)


@pytest.mark.parametrize("plates", [1, 4])
def test_unrelated_markers_are_significant_one_time_in_twenty(plates):
    markers = {f"m{i}": f"p{i}" for i in range(30)}
    cells = gpuhet.simulate_cells(32, 300, markers=markers, n_plates=plates, plate_gain=0.7).cells
    fitted = gpuhet.fit_subpopulations(cells, n_subpopulations=3)
    assert 0.025 < (between(s3(fitted).p_values) < 0.05).mean() < 0.08
    if plates > 1:
        assert (
            between(s3(fitted, within_plates=False, permutations=200).p_values) < 0.05
        ).mean() > 0.3


def test_one_related_pair_among_many_markers_passes_the_false_discovery_rate():
    given = {f"m{seed}": profiles(seed, 20) for seed in range(16)}
    found = s3(given | {"twin": 0.9 * given["m0"] + 0.1 * profiles(99, 20)}, permutations=2)
    assert found.q_values.at["m0", "twin"] < 0.05
    assert (between(found.q_values) < 0.05).mean() < 0.02


def test_plates_of_three_populations_still_give_a_p_value():
    cells = gpuhet.simulate_cells(18, 300, markers={"A": "x", "B": "x"}, n_plates=6).cells
    found = s3(gpuhet.fit_subpopulations(cells, n_subpopulations=3))
    assert between(found.p_values).max() < 0.01 and not found.notes


def test_one_population_on_each_plate_is_reported():
    cells = gpuhet.simulate_cells(8, markers={"A": "x", "B": "x"}, n_plates=8).cells
    found = s3(gpuhet.fit_subpopulations(cells))
    assert found.scores.loc["A", "B"] > 0.8
    assert "cannot be told apart" in " ".join(found.notes)


def test_the_control_marker_shows_the_noise_ceiling():
    sets = [["DNA", "A"], ["DNA", "B"]]
    cells = gpuhet.simulate_cells(
        20, 400, markers={"DNA": "z", "A": "x", "B": "y"}, staining_sets=sets
    ).cells
    cells["set"] = cells["A"].isna()
    found = s3(gpuhet.fit_subpopulations(cells, control_marker="DNA", staining_set="set"))
    assert found.control_scores.shape == (2, 2)
    assert 0.9 < found.noise_ceiling < 1.05


def test_extension_solves_only_the_new_pairs(model, result, monkeypatch):
    old = gpuhet.fit_subpopulations(SIMULATED.cells, markers=list("ABCD"))
    earlier, new = s3(old), gpuhet.fit_subpopulations(SIMULATED.cells, markers=["E"], extend=old)
    filled, fill = set(), permuter.Permuter.fill
    monkeypatch.setattr(
        permuter.Permuter, "fill", lambda self, counts: (filled.update(counts), fill(self, counts))
    )
    extended = s3(new, extend=earlier)
    assert len(filled) <= 8 + 5  # eight new pairs and five self terms
    pd.testing.assert_frame_equal(extended.scores.iloc[:4, :4], earlier.scores)
    np.testing.assert_allclose(extended.scores, result.scores.iloc[:5, :5], atol=0.04)
    pd.testing.assert_frame_equal(extended.transfer("A", "B"), earlier.transfer("A", "B"))


def test_pairs_use_the_populations_that_they_share_and_gaps_are_named():
    whole = profiles(0, 20)
    given = {
        "early": whole[:12],
        "late": whole[10:],
        "all": whole[::-1],
        "few": whole[:3],
        "even": whole * 0 + 1 / 3,
    }
    found = s3(given)
    assert found.markers == ("early", "late", "all", "even")
    assert found.scores.loc["all", ["early", "late", "even"]].tolist() == pytest.approx(
        [1, 1, 0], abs=0.04
    )
    assert found.n_populations.loc["early", "late"] == 2
    assert found.scores.isna().sum().sum() == 2
    for words in ("'few'", "'early with late'", "differ in 'even'"):
        assert words in " ".join(found.notes)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": profiles(0, 3), "b": profiles(1, 3)}, "needs 4 populations"),
        ({"a": profiles(0), "b": profiles(1) * 2}, "'b'.*sum to one"),
        ({"a": profiles(0).to_numpy(), "b": profiles(1, 9).to_numpy()}, "cannot be matched"),
        (profiles(0), "not a DataFrame"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        s3(given)


def test_mutual_information_is_scikit_learns_and_weighs_populations_equally():
    cells = gpuhet.simulate_cells(8, markers=MARKERS, staining_sets=[["A", "B", "C"], ["D"]]).cells
    fitted = gpuhet.fit_subpopulations(cells, markers=list("ABCD"))
    bits, labels = (
        gpuhet.mutual_information(fitted, cells),
        fitted.assign(cells)[["A", "B", "C"]].dropna(),
    )
    for other in "ABC":
        assert bits.loc["A", other] == pytest.approx(
            mutual_info_score(labels["A"], labels[other]) / np.log(2), abs=0.01
        )
    assert bits["D"].isna().tolist() == [True, True, True, False]
    lopsided = pd.concat([cells, *[cells[cells["population"] == "line01"]] * 9])
    pd.testing.assert_frame_equal(gpuhet.mutual_information(fitted, lopsided), bits, atol=1e-6)
