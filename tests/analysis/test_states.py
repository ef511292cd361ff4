import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from gpuhet.analysis.states import sample
from gpuhet.analysis.states.find import find_states
from gpuhet.analysis.states.markers import choose_state_markers
from gpuhet.analysis.states.names import name_states
from gpuhet.analysis.states.result import read_values
from gpuhet.core.errors import InputError
from gpuhet.store.codec import open_record, record_bytes

MARKERS = ["CD3", "CD4", "CD8", "CD19", "CD14", "CD56"]
KINDS = np.array(
    [
        [1, 1, 0, 0, 0, 0],
        [1, 0, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 0],
        [0, 1, 0, 0, 1, 0],
        [0, 0, 1, 0, 0, 1],
    ]
)
SHARES = (0.45, 0.3, 0.15, 0.095, 0.005)


def simulate(n=12_000, shares=SHARES, seed=0):
    """Five kinds of cell with skewed noise, in two populations."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(len(shares), n, p=shares)
    values = 100 * np.exp(2 * KINDS[truth] + rng.gamma(4, 0.15, (n, len(MARKERS))))
    cells = pd.DataFrame(values, columns=MARKERS)
    return cells.assign(population=rng.choice(["control", "treated"], n)), truth


def mean_f1(truth, labels):
    """Over the classes of 20 cells or more. Cells of no class count for nothing."""
    shared = pd.crosstab(np.asarray(truth), np.asarray(labels, int)).to_numpy()
    f1 = (2 * shared / (shared.sum(0) + shared.sum(1, keepdims=True)))[shared.sum(1) >= 20]
    return f1[linear_sum_assignment(f1, maximize=True)].sum() / len(f1)


@pytest.fixture(scope="module")
def fitted():
    cells, truth = simulate()
    return cells, truth, find_states(cells, device="cpu")


@pytest.mark.parametrize("seed", range(5))
def test_skewed_states_are_found_whole_with_one_of_half_a_percent(seed, device):
    cells, truth = simulate(seed=seed)
    states = find_states(cells, seed=seed, device=device)
    assert states.n_states == 5 and states.continuum == ()
    assert mean_f1(truth, states.assign(cells)) >= 0.97


def test_levels_profiles_and_names_are_those_of_the_assigned_cells(fitted):
    cells, _, states = fitted
    labels = states.assign(cells)
    np.testing.assert_allclose(states.levels, cells[MARKERS].groupby(labels).median(), rtol=0.01)
    shares = pd.crosstab(cells["population"], labels, normalize="index")
    np.testing.assert_allclose(states.profiles, shares)
    positives = [{term[:-1] for term in name.split() if term[-1] == "+"} for name in states.names]
    assert positives == [set(np.array(MARKERS)[kind == 1]) for kind in KINDS]


@pytest.mark.parametrize("centre", [0, 1.5])
def test_a_negative_peak_about_zero_or_centred_values_hide_no_state(centre, device):
    cells, truth = simulate()
    cells[MARKERS] = np.log(cells[MARKERS] / 100) * 2 - 1.2 - centre
    assert mean_f1(truth, find_states(cells, device=device).assign(cells)) >= 0.97


def test_a_rare_state_between_common_ones_is_gathered(device):
    rng = np.random.default_rng(0)
    truth = rng.choice(7, 12_000, p=[0.995 / 6] * 6 + [0.005])
    centres = np.r_[6.5 * np.eye(6), np.zeros((1, 6))]
    values = (centres[truth] + rng.normal(size=(12_000, 6))) @ np.linalg.qr(rng.random((6, 6)))[0]
    cells = pd.DataFrame(values, columns=MARKERS).assign(population="a")
    assert mean_f1(truth, find_states(cells, device=device).assign(cells)) > 0.97


def test_many_small_states_are_all_found(device):
    rng = np.random.default_rng(0)
    truth = rng.integers(30, size=9000)
    values = rng.normal(0, 3, (30, 14))[truth] + rng.normal(size=(9000, 14))
    cells = pd.DataFrame(values).assign(population="a")
    states = find_states(cells, markers=range(14), transform="none", device=device)
    assert mean_f1(truth, states.assign(cells)) > 0.98


def test_neither_row_order_nor_units_matter(monkeypatch, device):
    monkeypatch.setattr(sample, "SAMPLE_CELLS", 5000)
    cells, _ = simulate()
    other = cells.sample(frac=1, random_state=1)
    other[MARKERS] *= [1e-4, 7, 1e3, 1, 0.3, 1e5]
    states, other_states = (find_states(table, device=device) for table in (cells, other))
    assert states.names == other_states.names
    assert states.assign(cells).equals(other_states.assign(other).sort_index())


def test_a_cloud_without_valleys_is_cut_along_its_main_axis(device):
    rng = np.random.default_rng(0)
    size = rng.normal(size=3000)
    cells = pd.DataFrame(
        {name: 10 + size + rng.normal(0, 0.3, 3000) for name in ("cell_area", "nucleus_area")}
    ).assign(population="a")
    states = find_states(cells, device=device)
    assert states.continuum == (0, 1, 2) and states.is_one_cloud
    assert {name.split()[0] for name in states.names} == {"low", "mid", "high"}
    assert adjusted_rand_score(pd.qcut(size, 3).codes, states.assign(cells)) > 0.6


def test_whole_counts_and_stray_cells_make_no_states(device):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=6000)
    cells = pd.DataFrame(rng.poisson(1 + 30 * KINDS[truth]).astype(float), columns=MARKERS)
    cells.iloc[:3, 0] = 1e9
    for transform in ("asinh", "none"):
        states = find_states(cells.assign(population="a"), transform=transform, device=device)
        assert states.n_states == 3 and mean_f1(truth, states.assign(cells)) > 0.99


def test_hundreds_of_columns_go_through_principal_components(device):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 2000, p=[0.6, 0.35, 0.05])
    values = 20 + rng.normal(0, 0.7, (3, 300))[truth] + rng.normal(size=(2000, 300))
    cells = pd.DataFrame(values).add_prefix("Cells_Texture_").assign(population="a")
    states = find_states(cells, device=device)
    assert states.levels.shape == (3, 300) and mean_f1(truth, states.assign(cells)) > 0.99
    lacking = cells.assign(**dict.fromkeys(cells.columns[:100], np.nan))
    assert (states.assign(lacking) == states.assign(cells)).fillna(False).mean() > 0.99


def test_markers_stained_apart_are_left_out(device):
    cells, _ = simulate(4000)
    cells = cells.assign(A=cells["CD3"][:2000], B=cells["CD4"][2000:], flat=1.0)
    states = find_states(cells, device=device)
    assert list(states.markers) == MARKERS
    assert all(word in " ".join(states.notes) for word in ("'A', 'B'", "'flat'"))


def test_a_cell_that_lacks_markers_has_a_state_only_where_the_others_decide_it(fitted, device):
    cells, truth, states = fitted
    whole = states.assign(cells)
    # Only CD4 and CD8 tell the two kinds of T cell apart.
    lacking = states.assign(cells.assign(CD4=np.nan, CD8=1e300))
    assert lacking[truth < 2].isna().mean() > 0.97
    assert (lacking == whole).fillna(False)[truth >= 2].mean() > 0.97
    assert states.assign(cells[:5].assign(**dict.fromkeys(MARKERS, np.inf))).isna().all()

    holed = cells.copy()
    holed[MARKERS] = cells[MARKERS].mask(np.random.default_rng(0).random((len(cells), 6)) < 0.03)
    again = find_states(holed, device=device)
    labels = again.assign(holed)
    assert again.markers == states.markers and "lack some" in again.notes[0]
    assert labels.isna().mean() < 0.01
    assert mean_f1(truth[labels.notna()], labels.dropna()) > 0.97
    assert labels[::-1].equals(again.assign(holed[::-1]))


@pytest.mark.parametrize("n_states", [1, 2, 4, 5, 6, 12])
def test_the_number_of_states_can_be_fixed(fitted, n_states, device):
    cells, truth, _ = fitted
    labels = find_states(cells, n_states=n_states, device=device).assign(cells)
    assert labels.nunique() == n_states
    # Fewer states join whole kinds, and more states divide them.
    table = pd.crosstab(truth, labels).to_numpy()
    assert table.max(int(n_states < 5)).sum() > 0.98 * len(cells)


def test_one_name_merges_states(fitted):
    cells, _, states = fitted
    merged = states.rename({0: "T cells", states.names[1]: "T cells", 3: "monocytes"})
    assert merged.names == ("T cells", states.names[2], "monocytes", states.names[4])
    assert merged.assign(cells).equals((states.assign(cells) - 1).clip(0))
    pd.testing.assert_frame_equal(merged.counts, merged.apply(cells).counts)
    again = merged.rename({2: "T cells"})
    assert list(again.found_as.values()) == [0, 0, 1, 0, 2] and states.n_states == 5
    for names, message in (({9: "x"}, "no state 9"), ({0: ""}, "must be text"), ("B", "must map")):
        with pytest.raises(InputError, match=message):
            states.rename(names)


def test_a_column_of_labels_gives_the_states():
    cells, truth = simulate(3000)
    cells["gate"] = pd.Series(truth).map({0: 7, 1: 3, 2: 5, 3: 5})
    states = find_states(cells, labels="gate")
    assert states.names == ("7", "3", "5") and list(states.markers) == MARKERS
    assert list(states.assign(cells).isna()) == list(truth == 4)
    np.testing.assert_allclose(
        states.levels, cells.groupby("gate")[MARKERS].median().loc[[7, 3, 5]], rtol=1e-4
    )
    assert states.rename({"3": "7"}).assign(cells).max() == 1


@pytest.mark.parametrize("draw", ["normal", "lognormal", "poisson", "uniform"])
def test_noise_is_a_single_cloud_with_no_positive_cells(draw, device):
    cells = pd.DataFrame(getattr(np.random.default_rng(0), draw)(size=(6000, 6)), columns=MARKERS)
    states = find_states(cells, device=device)
    assert states.is_one_cloud and "slices" in repr(states)
    assert not any("+" in name for name in states.names)


def test_a_skewed_continuum_in_many_markers_is_a_single_cloud(device):
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(6000, 3)) @ rng.normal(0, 0.5, (3, 14)) + rng.normal(0, 0.3, (6000, 14))
    states = find_states(pd.DataFrame(np.exp(logs)).add_prefix("CD"), device=device)
    assert states.is_one_cloud and "+" not in "".join(states.names)


def test_a_batch_with_a_brighter_background_is_marked_and_is_not_positive(device):
    cells, _ = simulate(6000, shares=(0, 0, 0.5, 0.5, 0))
    cells["batch"] = np.repeat(["first", "second"], 3000)
    cells.loc[3000:, "CD3"] *= 10
    states = find_states(cells, device=device)
    assert sorted(states.confined.values()) == ["batch first"] * 2 + ["batch second"] * 2
    assert "CD3+" not in " ".join(states.names) and "CD19+" in " ".join(states.names)
    unusual = states.apply(
        cells.rename(columns={"batch": "donor"}), population="donor", unusual=["second"]
    )
    assert list(unusual.confined.values()) == ["the unusual samples"] * 2


def test_states_apply_to_new_cells_that_lack_some_of_them(fitted):
    cells, _ = simulate(2000, shares=(0, 0, 0.8, 0.2, 0), seed=9)
    applied = fitted[2].apply(cells.assign(line="new"), population="line")
    assert applied.names == fitted[2].names
    np.testing.assert_allclose(applied.profiles.loc["new"], [0, 0, 0.8, 0.2, 0], atol=0.03)


def test_assigning_takes_little_memory_beside_the_table(fitted):
    cells, _, states = fitted
    many = pd.DataFrame(np.tile(cells[MARKERS].to_numpy(), (200, 1)), columns=MARKERS)
    tracemalloc.start()
    labels = states.assign(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (labels.to_numpy(int).reshape(200, -1) == states.assign(cells).to_numpy(int)).all()
    assert peak < many.memory_usage().sum() / 2


@pytest.mark.parametrize("n", [20, 45, 200])
@pytest.mark.parametrize("markers", [["CD3"], MARKERS])
def test_few_cells_or_one_marker_still_give_states(n, markers):
    cells, shares = simulate(n)[0], []
    states = find_states(cells, markers=markers, cofactor=150, progress=shares.append)
    assert len(set(states.names)) == states.n_states > 1 and states.counts.sum().min() > 0
    assert (states.cofactors == 150).all() and shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"markers": ["CD33"]}, "no marker column 'CD33'"),
        ({"markers": []}, "at least one marker"),
        ({"markers": ["population"]}, "must hold numbers"),
        ({"markers": ["flat"]}, "values that differ"),
        ({"population": "line"}, "no population column"),
        ({"transform": "log"}, "transform must be"),
        ({"cofactor": 0}, "above zero"),
        ({"transform": "none", "cofactor": 5}, "cannot go with"),
        ({"n_states": 0}, "n_states must be"),
        ({"n_states": 2, "labels": "population"}, "not both"),
        ({"labels": "gate"}, "no state column 'gate'"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        find_states(simulate(100)[0].assign(flat=1), **options)


def test_the_transform_is_asinh():
    x = np.array([-3e7, -40, -0.01, 0, 0.3, 5, 1e15, np.nan, np.inf])
    values = read_values([x, x], slice(None), np.array([5, np.nan]))
    np.testing.assert_allclose(values, [np.arcsinh(x / 5), x], rtol=1e-6, atol=2e-7)


def test_names_are_distinct_however_alike_the_states():
    levels = np.array([[2, 0.1], [2, -0.1], [-1, 0], [-1, 0]])
    names = name_states(["CD4", "CD8"], levels, levels > 1)
    assert names[:2] == ("CD4+ (CD8 higher)", "CD4+ (CD8 lower)") and len(set(names)) == 4


def test_a_name_starts_with_what_the_state_has_or_says_that_it_has_nothing():
    levels = np.array([[0.2, -1, -1], [-1.5, -1, -1], [0.5, 2, -1], [0.5, -1, 2]])
    assert name_states(["CD45", "CD3", "CD20"], levels, levels > 0)[:2] == (
        "CD45+ CD3- CD20-",
        "low in all markers",
    )
    sizes = name_states(["area", "length", "width"], levels, levels > 0)
    assert sizes[1] == "below average in all measurements"


def test_states_that_are_high_in_the_same_marker_are_ranked_by_it():
    names = name_states(["area"], np.array([[-0.5], [3], [1], [5]]), np.ones((4, 1), bool))
    assert names == ("low area", *(f"high area (area level {rank} of 3)" for rank in (2, 1, 3)))


def test_a_response_is_no_state_marker_but_a_change_of_abundance_is(device):
    control, _ = simulate(6000)
    treated, truth = simulate(6000, shares=(0.2, 0.2, 0.4, 0.195, 0.005), seed=1)
    cells = pd.concat([control.assign(population="c"), treated.assign(population="t")])
    noise = np.random.default_rng(0).lognormal(0, 0.4, (2, 12_000))
    cells["CD69"] = noise[0] * np.r_[np.ones(6000), np.where(truth == 2, 10, 1)]
    cells["pERK"] = noise[1]  # a name counts for nothing
    cells["flat"] = 1.0  # no treatment moves it; `find_states` names it as constant
    chosen = choose_state_markers(cells, controls=["c"], device=device)
    assert list(chosen) == [*MARKERS, "pERK", "flat"]
    # In one kind of cell, the response is all there is to see.
    b_cells = cells[cells["CD19"] > 700]
    assert "CD69" in choose_state_markers(b_cells, controls=["c"], device=device)


def test_stored_states_assign_the_same(fitted, tmp_path):
    cells, _, states = fitted
    (tmp_path / "states.h5").write_bytes(record_bytes("test", states=states))
    with open_record(tmp_path / "states.h5", "test") as record:
        stored = record.read("states")
    assert stored.names == states.names and stored.profiles.equals(states.profiles)
    assert stored.assign(cells).equals(states.assign(cells))


def test_the_result_loads_without_jax():
    code = "import sys, gpuhet.analysis.states.result; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "least"), [("tables/hipc_t_cells_gated", 0.65), ("studies/samusik_gated", 0.75)]
)
def test_states_match_the_gates(name, least, data, device):
    cells = pd.read_parquet(data / f"{name}.parquet")
    found = (find_states(cells, seed=seed, device=device).assign(cells) for seed in range(5))
    assert np.mean([mean_f1(cells["gate"], labels) for labels in found]) >= least


def test_the_two_batches_have_no_t_cells(data, device):
    cells = pd.read_parquet(data / "tables/krieg2018_two_batches_cytof.parquet")
    states = find_states(cells, population="group", device=device)
    names = " ".join(states.names)
    assert "CD3+" not in names and "CD19+" not in names and "CD14+" in names
    assert set(states.confined.values()) == {"batch Data23", "batch Data29"}


def test_blood_has_its_main_cell_types_in_both_arms_whatever_the_seed(data, device):
    cells = pd.read_parquet(data / "tables/bodenmiller2012_bcrxl_cytof.parquet")
    options = {"population": "condition", "device": device}
    markers = choose_state_markers(cells, controls=["Reference"], **options)
    assert "pS6" not in markers and sum(not marker.startswith("p") for marker in markers) == 10
    states, again = (find_states(cells, markers=markers, seed=s, **options) for s in (0, 1))
    assert adjusted_rand_score(states.assign(cells), again.assign(cells)) >= 0.9
    renamed = cells.rename(
        columns={m: f"z{99 - i}" for i, m in enumerate(cells.select_dtypes("number"))}
    )
    markers_renamed = choose_state_markers(renamed, controls=["Reference"], **options)
    labels = find_states(renamed, markers=markers_renamed, **options).assign(renamed)
    assert labels.equals(states.assign(cells))
    shared = states.levels[states.profiles.min() > 0.01]
    for gate in (
        "CD20 > 50 and IgM > 10 and CD3 < 10",
        "CD3 > 40 and CD4 > 40",
        "CD3 > 40 and CD4 < 5",
        "CD7 > 40 and CD3 < 10",
        "CD14 > 3 and CD33 > 3 and `HLA-DR` > 20 and CD20 < 5",
    ):
        assert len(shared.query(gate)), gate
