"""States that the user steers, and AnnData in and out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import gpuhet
from gpuhet.analysis.states import find

QUIET = {"progress": False, "report": False}
MARKERS = ["CD3", "CD4", "CD20"]
KINDS = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1]])


def blood(n=3600):
    """Three kinds of cell in twelve samples. The drug doubles the signal in the third kind."""
    rng = np.random.default_rng(0)
    kind, sample = rng.choice(3, n, p=[0.5, 0.3, 0.2]), np.arange(n) % 12
    cells = pd.DataFrame(np.exp(3 + 3 * KINDS[kind] + rng.normal(0, 0.3, (n, 3))), columns=MARKERS)
    return cells.assign(
        signal=rng.lognormal(4, 0.3, n) * np.where((kind == 2) & (sample >= 6), 2, 1),
        population=np.where(sample >= 6, "drug", "DMSO"),
        well=[f"B{number + 1:02}" for number in sample],
        cell_type=np.array(["helper", "killer", "B"])[kind],
    )


@pytest.fixture
def adata():
    anndata, cells = pytest.importorskip("anndata"), blood()
    cells.index = [f"cell-{number}" for number in range(len(cells), 0, -1)]
    data = anndata.AnnData(cells.iloc[:, :4], cells.iloc[:, 4:], uns={"panel": "blood"})
    data.layers["counts"] = np.round(data.X)
    data.obsm["X_pca"] = np.log(data.X[:, :3]) - 4
    return data


def test_the_users_labels_reach_the_effects_the_export_and_the_report(tmp_path):
    cells = blood()
    results = gpuhet.run(cells, out=tmp_path, controls="DMSO", states="cell_type", progress=False)
    assert results.states.names == ("helper", "killer", "B")
    largest = results.effects.shifts.sort_values("effect").iloc[-1]
    assert (largest["feature"], int(largest["state"])) == ("signal", 2)
    assert gpuhet.read_cells(tmp_path)["state_name"].equals(cells["cell_type"])
    assert "puts the cells in 3 states" in (tmp_path / "report.html").read_text()
    with pytest.raises(gpuhet.InputError, match="not both"):
        gpuhet.run(tmp_path, n_states=2)
    assert gpuhet.run(tmp_path, states=None, n_states=2, **QUIET).states.n_states == 2


def test_naming_finds_no_states_again_and_a_name_never_passes_to_other_cells(tmp_path, monkeypatch):
    found = gpuhet.run(blood(), out=tmp_path, controls="DMSO", state_markers=MARKERS, **QUIET)
    with monkeypatch.context() as patch:
        patch.setattr(find, "find_states", None)
        for _ in range(2):  # the numbers are always those of the states as they were found
            named = gpuhet.run(tmp_path, state_names={0: "T", 1: "T", 2: "B"}, **QUIET)
            assert named.states.names == named.effects.state_names == ("T", "B")
        with pytest.raises(gpuhet.InputError, match="no state '3'"):
            gpuhet.run(tmp_path, state_names=["3=NK"], **QUIET)
    assert list(named.states.counts.sum()) == list(
        found.states.counts.sum().groupby([0, 0, 1]).sum()
    )
    assert list(pd.read_csv(tmp_path / "states.csv")["found_as"][:2]) == ["0 1", "2"]
    applied = gpuhet.run(blood(1200), out=tmp_path / "next", reference=tmp_path, **QUIET)
    assert applied.states.names == ("T", "B")
    other = gpuhet.run(tmp_path, state_markers="signal", **QUIET)
    assert not {"T", "B"} & set(other.states.names) and "passed over" in " ".join(other.notes)


@pytest.mark.parametrize("in_memory", [True, False])
def test_anndata_comes_back_whole(adata, in_memory, tmp_path):
    import anndata

    adata.copy().write_h5ad(tmp_path / "in.h5ad")
    source = adata if in_memory else tmp_path / "in.h5ad"
    gpuhet.run(source, out=tmp_path / "r", where="CD20 < 100", states="cell_type", **QUIET)
    assert adata.obs["well"].dtype == object  # the user's own is as it was
    gpuhet.run(tmp_path / "r", out=tmp_path / "variant", state_names={"killer": "CD8"}, **QUIET)
    back = anndata.read_h5ad(gpuhet.export_cells(tmp_path / "variant", tmp_path / "out.h5ad"))
    kept = adata[adata.X[:, 2] < 100]
    assert back.obs_names.equals(kept.obs_names) and back.uns == adata.uns
    for part in (lambda a: a.X, lambda a: a.layers["counts"], lambda a: a.obsm["X_pca"]):
        np.testing.assert_array_equal(part(back), part(kept))
    assert back.obs[kept.obs.columns].astype(str).equals(kept.obs)
    assert list(back.obs["state_name"]) == list(kept.obs["cell_type"].replace("killer", "CD8"))


def test_an_embedding_or_a_layer_can_be_the_features(adata, tmp_path):
    adata.obs["depth"] = np.random.default_rng(0).random(len(adata))
    results = gpuhet.run(adata, out=tmp_path, layer="X_pca", **QUIET)
    assert results.states.markers == ("X_pca_1", "X_pca_2", "X_pca_3")
    assert gpuhet.run(tmp_path, seed=1, **QUIET).states.markers == results.states.markers
    assert adjusted_rand_score(adata.obs["cell_type"], gpuhet.read_cells(tmp_path)["state"]) > 0.99
    counts = gpuhet.read_cells(adata, layer="counts")
    assert counts[adata.var_names].equals(adata.to_df("counts"))
    for source, layer, message in ((adata, "umap", "'X_pca', 'counts'"), (blood(), "x", "AnnData")):
        with pytest.raises(gpuhet.InputError, match=message):
            gpuhet.run(source, out=tmp_path / "other", layer=layer, **QUIET)


def test_without_x_the_only_layer_is_read_and_several_are_refused(adata, tmp_path):
    adata.X = None
    gpuhet.write_cells(adata, tmp_path / "one.h5ad")
    np.testing.assert_array_equal(
        gpuhet.read_cells(tmp_path / "one.h5ad")["CD4"], adata.layers["counts"][:, 1]
    )
    assert gpuhet.find_states(adata, markers=MARKERS).n_states == 3
    adata.layers["scaled"] = adata.layers["counts"] / 2
    for read in (gpuhet.read_cells, gpuhet.find_states):
        with pytest.raises(gpuhet.InputError, match="'counts', 'scaled'"):
            read(adata)


def test_every_function_takes_anndata_for_its_cells(adata):
    table = pd.concat([adata.obs, adata.to_df()], axis=1)
    states, model = gpuhet.find_states(adata), gpuhet.fit_subpopulations(adata, markers=MARKERS[:2])
    for function in (
        states.assign,
        model.assign,
        lambda cells: states.apply(cells).counts,
        lambda cells: gpuhet.apply_model(model, cells).profiles_table(),
        lambda cells: gpuhet.mutual_information(model, cells=cells),
        lambda cells: gpuhet.subtype(cells, population="well").groups,
        lambda cells: gpuhet.find_unusual(cells, markers=MARKERS, population="well"),
        lambda cells: gpuhet.compare_to_controls(cells, controls="DMSO", states=states).shifts,
    ):
        assert pd.DataFrame(function(adata)).equals(pd.DataFrame(function(table)))
    assert states.assign(adata).index.equals(adata.obs_names)


@pytest.mark.parametrize("kind", ["table", "images"])
def test_states_of_format_2_assign_as_they_did_and_can_be_merged(kind):
    folder = Path(__file__).parents[1] / "fixtures/v2" / kind
    states, cells = gpuhet.open_results(folder).states, gpuhet.read_cells(folder)
    pd.testing.assert_frame_equal(states.apply(cells).counts, states.counts)
    assert states.rename({0: "a", 1: "a"}).assign(cells).nunique() == states.n_states - 1


@pytest.mark.parametrize("own", [False, True])
def test_the_phases_of_the_cell_cycle_are_states_and_both_arrests_change_their_shares(
    own, data, tmp_path
):
    markers = ["integrated_int_DAPI_norm", "intensity_mean_EdU_nucleus_norm"]
    results = gpuhet.run(
        data / "studies/rpe1_three_plates.parquet",
        out=tmp_path,
        population="condition",
        controls="NT",
        markers=markers,
        states="cell_cycle" if own else None,
        **QUIET,
    )
    cells = gpuhet.read_cells(tmp_path)
    assert adjusted_rand_score(cells["cell_cycle"], cells["state"]) >= 0.85
    state = pd.crosstab(cells["cell_cycle"], cells["state"]).idxmax(axis=1)
    changes = results.effects.abundances.astype({"state": str}).set_index(["population", "state"])
    for name, phase, sign in (("CCNA2", "G2/M", 1), ("CDK4", "S", -1)):
        change = changes.loc[name, str(state[phase])]
        assert sign * change["log2_ratio"] > 1 and change["q_value"] < 0.05
