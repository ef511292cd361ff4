"""Which columns are measured, which are read, and what roles they play."""

import tracemalloc
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pandas as pd
import pytest

from gpuhet import InputError
from gpuhet.core.columns import is_panel_candidate, measurement_columns, set_aside
from gpuhet.io.tables.dataframe import tidy_table
from gpuhet.io.tables.formats.sqlite import read_only_uri
from gpuhet.io.tables.read import read_table

ROWS = 200


def noise(names):
    values = np.random.default_rng(0).lognormal(3, 1, (ROWS, len(names)))
    return pd.DataFrame(values, columns=names)


def test_bookkeeping_is_set_aside_and_biology_is_not():
    markers = ["ID2", "PARP", "H2A.X", "Lamin A", "CD3", "c-Myc", "TOP2A", "CX3CR1", "x1", "Area"]
    markers += ["Nuclei_Children_Foci_Count", "Ca concentration", "Core", "Division time", "PCA3"]
    markers += ["Width", "Cell_length", "Intensity at edge", "FSC-A", "HDR-GFP", "Lifetime"]
    reasons = {
        "an identifier": ["Nr", "#", "Field of View", "Z-plane", "ObjectNumber", "Core ID"],
        "a position or direction": ["xpos", "y_pixel", "cx", "Top", "Location_Center_X", "X [µm]"],
        "a time": ["Timestep", "Time [s]", "TIME", "Event Time"],
        "the cytometer's own record": ["HDR-T", "HDR-CE", "Offset", "beadDist"],
        "a flag": ["on_border", "Cells_TouchesEdge"],
        "an embedding or a cluster": ["tSNE1", "UMAP_2", "X_umap_1", "PC1", "PC_2", "leiden_0.5"],
        "part of the design": ["Concentration", "dose_uM", "Drug conc"],
    }
    expected = {name: reason for reason, names in reasons.items() for name in names}
    cells = noise([*markers, *expected])
    assert set_aside(cells) == expected
    assert measurement_columns(cells) == markers


def test_values_decide_where_a_name_cannot():
    row = np.arange(ROWS)
    cells = noise(["CD3", "Width", "Cell_length", "Ir191Di"]).assign(
        **{"Zelle": row % 20, "Core": row // 25, "Dox concentration": row % 3 * 10},
        **{"Sort time": row**1.5, "Cells_Children_Cytoplasm_Count": 1},
        Manders=1 + row % 2 * 2e-16,
        Rare=row == ROWS - 1,
        Tiny=row % 7 * 1e-12,
    )
    assert measurement_columns(cells.astype(float)) == ["CD3", "Ir191Di", "Manders", "Rare", "Tiny"]
    assert [c for c, why in set_aside(cells).items() if why == "constant"] == ["Manders"]


def test_only_antibodies_are_candidates_for_a_panel():
    others = [
        "FSC-A",
        "SSC-B-H",
        "FS Lin",
        "DNA1",
        "191Ir_DNA1",
        "Ir193Di",
        "Hoechst33342",
        "7-AAD",
    ]
    others += ["Cisplatin_Viability", "Live/Dead", "L/D", "Zombie NIR-A", "195Pt", "140Ce", "beads"]
    others += ["BC1", "102Pd_BC1", "Pd104Di", "barcode 3", "190BCKG", "131Xe"]
    antibodies = ["CD45", "PD1", "PD-L1", "DNA-PKcs", "PI3K", "BCL2", "PB450-A", "CS", "BSCL2"]
    antibodies += ["Nd142Di", "195Pt_CD45", "FL2-A", "AF647", "Ki67", "LDHA"]
    assert list(filter(is_panel_candidate, others + antibodies)) == antibodies


@pytest.mark.parametrize(
    ("columns", "source"),
    [
        ({"Metadata_Timepoint": np.arange(ROWS)}, "Metadata_Timepoint"),
        ({"Time [h]": np.arange(ROWS) % 3 * 24}, "Time [h]"),
        ({"time": ["0 h", "24 h"] * (ROWS // 2)}, "time"),
        ({"Timepoint": np.arange(ROWS) % 2, "time": np.arange(ROWS) / 7}, "Timepoint"),
        ({"time": np.arange(ROWS) / 7}, None),
        ({"Time": np.arange(ROWS) // 50, "FSC-A": 1.5}, None),
    ],
)
def test_time_points_have_a_role_and_clocks_have_none(tmp_path, columns, source):
    frame = noise(["CD3"]).assign(**columns)
    frame.to_csv(tmp_path / "t.csv", index=False)
    for cells in (tidy_table(frame), read_table(tmp_path / "t.csv")):
        assert list(cells.get("time", [])) == list(frame.get(source, []))


def test_a_dataframe_is_tidied_as_its_file_is_without_a_copy(tmp_path):
    frame = noise(["CD3 ", "CD4"]).assign(
        Metadata_Well=["a1", "B2"] * 100, Line=[231, 7] * 100, cell_line=[" x", "y"] * 100, dose=2
    )
    frame = frame.set_index(pd.Index(["P1"] * ROWS, name="Plate"))
    before = frame.copy()
    frame.to_parquet(tmp_path / "t.parquet")
    cells = tidy_table(frame, text=["dose"])
    expected = read_table(tmp_path / "t.parquet", text=["dose"])
    pd.testing.assert_frame_equal(cells, expected, check_like=True)
    assert cells.iloc[0, :3].tolist() == ["P1", "A01", "x"]
    assert np.shares_memory(cells["CD4"], frame["CD4"])
    pd.testing.assert_frame_equal(frame, before)
    mixed = tidy_table(pd.DataFrame({"population": [231.0, "MCF7", None], "A": 1.5}))
    assert list(mixed["population"].cat.categories) == ["231", "MCF7"]
    with pytest.raises(InputError, match="several columns are named 'CD4'"):
        tidy_table(frame[["CD4", "CD4"]])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_only_the_named_measurements_are_read(tmp_path, suffix):
    frame = noise(["CD3", "CD4", "pERK", "dose"]).assign(substrate="glass", stim=1)
    getattr(frame, f"to_{suffix}".replace("xlsx", "excel"))(tmp_path / f"t.{suffix}", index=False)
    cells = read_table(tmp_path, text=["stim"], measured=["cd3", "pERKK"], spare=0)
    assert list(cells) == ["CD3", "pERK", "dose", "substrate", "stim"]


@pytest.mark.filterwarnings("ignore:Variable names")
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_sparse_matrix_is_never_made_dense_whole(tmp_path, layout):
    anndata, sparse = pytest.importorskip("anndata"), pytest.importorskip("scipy.sparse")
    rng, shape = np.random.default_rng(0), (300_000, 4000)
    places = rng.integers(shape[0], size=90_000), rng.integers(6, size=90_000)
    matrix = sparse.coo_matrix((rng.random(90_000, "f4"), places), shape).asformat(layout)
    var = pd.DataFrame(index=["DNA", "DNA-1", "DNA", "CD3", *(f"g{n}" for n in range(3996))])
    data = anndata.AnnData(matrix, var=var)
    data.obs["CD3"] = True
    data.write_h5ad(tmp_path / "t.h5ad")
    tracemalloc.start()
    cells = read_table(tmp_path / "t.h5ad", measured=["CD3", "DNA-2"], spare=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(cells) == ["CD3 (obs)", "DNA-2", "CD3"]
    np.testing.assert_array_equal(cells[["DNA-2", "CD3"]], matrix[:, 2:4].toarray())
    assert peak < 50e6
    with pytest.raises(InputError, match="Name the markers"):
        read_table(tmp_path / "t.h5ad")


def test_sqlite_is_given_no_host():
    share = PureWindowsPath(r"\\server\lab\run #1.db")
    assert read_only_uri(share) == "file:////server/lab/run%20%231.db?mode=ro"
    assert read_only_uri(PureWindowsPath(r"C:\a.db")) == "file:///C:/a.db?mode=ro"
    assert read_only_uri(PurePosixPath("/a/b?.db")) == "file:///a/b%3F.db?mode=ro"


@pytest.mark.parametrize("order", ["as measured", "shuffled"])
def test_positions_and_numbers_show_in_their_values(order):
    rng = np.random.default_rng(1)
    cells = noise(["CD3", "EdU label", "CD3_batch_corrected"]).assign(
        Area=rng.integers(100, 400, ROWS),
        ZFX=rng.poisson(1, ROWS) * rng.random(ROWS),
        ZFY=rng.poisson(1, ROWS) * rng.random(ROWS),
        Spots_per_sample=rng.poisson(40, ROWS),
    )
    others = {
        "Spalte": rng.integers(0, 2048, ROWS),
        "Zeile": rng.integers(0, 2048, ROWS),
        **{f"Atlas {axis} um": rng.normal(-900, 50, ROWS) for axis in "xyz"},
        **{f"{side} edge": rng.normal(500, 50, ROWS) for side in ("left", "top")},
        "Spur": rng.permutation(ROWS) + 1,
        "TrackObjects_Label_50": rng.geometric(0.05, ROWS),
        "File_scattered": rng.integers(1, 3, ROWS) + rng.normal(0, 0.1, ROWS),
        "_scvi_batch": rng.integers(0, 2, ROWS),
    }
    table = cells.assign(**others)
    table = table.sample(frac=1, random_state=0) if order == "shuffled" else table
    assert measurement_columns(table) == list(cells)


def test_markers_that_are_all_evenly_spread_are_no_positions():
    ranks = noise(["CD3", "CD4"]).rank() / 2
    assert measurement_columns(ranks) == ["CD3", "CD4"]


@pytest.mark.parametrize(
    ("header", "values", "wells"),
    [
        ("Wells", ["C3", "F10"], ["C03", "F10"]),
        ("Vertiefung", ["B02", "B03", "C02", "C03"], ["B02", "B03", "C02", "C03"]),
        ("Spender", ["D1", "D2", "D3", "D4"], []),
        ("Proband", ["C01", "C02", "P01", "P02"], []),
    ],
)
def test_wells_are_known_under_any_header(tmp_path, header, values, wells):
    frame = noise(["CD3"]).assign(**{header: values * (ROWS // len(values))})
    frame.to_parquet(tmp_path / "t.parquet")
    for cells in (tidy_table(frame), read_table(tmp_path / "t.parquet")):
        assert sorted(set(cells.get("well", []))) == wells
