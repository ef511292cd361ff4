"""A run on a cell table."""

import numpy as np
import pandas as pd
import pytest

import gpuhet
from gpuhet.analysis.scale import find_scale
from gpuhet.cli import main
from tests.support.panels import QUIET


@pytest.fixture(scope="module")
def cells():
    markers = {"A": "x", "B": "x", "C": "y"}
    return gpuhet.simulate_cells(
        10, 200, markers=markers, n_plates=2, plate_gain=0.4, n_controls=1
    ).cells


@pytest.fixture
def table(cells, tmp_path):
    plain = cells[["population", "A", "B", "C"]].rename(columns={"population": "line"})
    names = {name: f"{i:03}" for i, name in enumerate(plain["line"].unique())}
    plain = plain.assign(line=plain["line"].map(names), ObjectNumber=range(len(plain)))
    plain.to_csv(tmp_path / "cells.csv", index=False)
    return tmp_path / "cells.csv"


def test_the_command_gives_what_the_functions_give(table, tmp_path):
    arguments = ["--population", "line", "--marker", "A", "--marker", "B", "--device", "cpu"]
    assert main(["run", str(table), "--out", str(tmp_path / "out"), *arguments]) == 0
    results, cells = gpuhet.open_results(tmp_path / "out"), gpuhet.read_cells(table)
    cofactor = find_scale(cells, ["A", "B"], "asinh", None)["cofactor"].to_dict()
    options = {"population": "line", "cofactor": cofactor, "device": "cpu"}
    model = gpuhet.fit_subpopulations(cells, markers=["A", "B"], **options)
    np.testing.assert_array_equal(results.s3.scores, gpuhet.s3(model, device="cpu").scores)
    assert results.model.profiles("A").index[0] == "000"
    assert gpuhet.read_cells(tmp_path / "out")["population"].tolist() == cells["line"].tolist()
    assert (tmp_path / "out" / "report.html").exists()


def test_identifiers_are_not_markers_and_the_population_is_asked_for(table, tmp_path):
    cells = gpuhet.read_cells(table)
    with pytest.raises(gpuhet.InputError, match=r"--population.*'line', 'half'"):
        gpuhet.run(
            cells.assign(half=np.where(cells.index < 450, "a", "b")), out=tmp_path / "out", **QUIET
        )
    assert not (tmp_path / "out").exists()
    assert gpuhet.run(table, out=tmp_path / "out", population="Line", **QUIET).model.markers == (
        "A",
        "B",
        "C",
    )


def test_plates_are_normalised_to_their_controls(cells, tmp_path):
    cells.to_parquet(tmp_path / "cells.parquet")
    gpuhet.run(tmp_path / "cells.parquet", out=tmp_path / "out", **QUIET)
    for raw, spread in ((True, lambda ratio: ratio > 1.5), (False, lambda ratio: ratio < 1.03)):
        stored = gpuhet.read_cells(tmp_path / "out", ["plate", "control", "A"], raw=raw)
        medians = stored[stored["control"]].groupby("plate")["A"].median()
        assert spread(medians.max() / medians.min())


def test_a_plate_map_names_a_tables_wells(cells, tmp_path):
    cells[["plate", "well", "A", "B"]].to_parquet(tmp_path / "cells.parquet")
    cells[["plate", "well", "population"]].drop_duplicates().to_csv(
        tmp_path / "map.csv", index=False
    )
    options = {"out": tmp_path / "out", **QUIET}
    gpuhet.run(tmp_path / "cells.parquet", platemap=tmp_path / "map.csv", **options)
    assert (
        gpuhet.read_cells(tmp_path / "out")["population"].tolist() == cells["population"].tolist()
    )
    by_well = gpuhet.run(tmp_path / "cells.parquet", **options)
    assert len(by_well.populations) == len(cells.groupby(["plate", "well"], observed=True))


def test_a_changed_table_replaces_its_copy_and_a_lost_one_is_remembered(table, tmp_path):
    options = {"out": tmp_path / "out", "population": "line", **QUIET}
    gpuhet.run(table, **options)
    pd.read_csv(table, dtype=str).iloc[::2].to_csv(table, index=False)
    expected = gpuhet.run(table, **options).s3.scores
    assert len(list((tmp_path / "out" / "store" / "shards").iterdir())) == 1
    table.unlink()
    results = gpuhet.run(tmp_path / "out", panel_size=1, **QUIET)
    pd.testing.assert_frame_equal(results.s3.scores, expected)
    assert "stored copy" in results.notes[0]


def test_awkward_names_stay_text(cells, tmp_path):
    names = ["<script>alert(1)</script>", "$x_1^$", "a/b", "=1+1"]
    awkward = (
        cells[["population", "A", "B", "C"]].assign(D=cells["A"] * 2).astype({"population": str})
    )
    awkward = awkward.set_axis(["population", *names], axis=1)
    awkward["population"] = awkward["population"].replace(awkward["population"].unique()[:4], names)
    awkward.to_parquet(tmp_path / "cells.parquet")
    gpuhet.run(tmp_path / "cells.parquet", out=tmp_path / "out", **QUIET | {"report": True})
    results = gpuhet.open_results(tmp_path / "out")
    assert list(results.s3.scores.index) == names
    assert set(names) <= set(results.subtypes.groups.index)
    for path in (tmp_path / "out").glob("*.csv"):
        texts = pd.read_csv(path, header=None, dtype=str, keep_default_na=False).stack()
        assert not texts.str.startswith("=").any(), path.name
    assert "<script>alert" not in (tmp_path / "out" / "report.html").read_text()


def test_three_populations_get_profiles_and_a_reason_for_the_rest(cells, tmp_path):
    few = cells[cells["population"].isin(cells["population"].unique()[:3])]
    few[["population", "A", "B"]].to_csv(tmp_path / "few.csv", index=False)
    results = gpuhet.run(tmp_path / "few.csv", out=tmp_path / "out", **QUIET)
    assert results.s3 is None
    assert any("no S3 scores" in note and "populations" in note for note in results.notes)
    assert len(results.model.profiles("A")) == 3


def test_image_settings_are_refused(table, tmp_path):
    with pytest.raises(gpuhet.InputError, match="diameter is a setting for images"):
        gpuhet.run(table, out=tmp_path / "out", diameter=20)


def test_results_beside_the_tables_are_not_read_as_cells(cells, tmp_path):
    for plate, own in cells.groupby("plate", observed=True):
        own.to_csv(tmp_path / f"{plate}.csv", index=False)
    for seed in (0, 1):
        results = gpuhet.run(tmp_path, out=tmp_path, seed=seed, **QUIET)
        assert results.populations["cells"].sum() == len(cells)


def test_a_file_that_appears_under_an_outputs_name_is_not_lost(table, tmp_path):
    options = {"out": tmp_path / "out", "population": "line", **QUIET}
    gpuhet.run(table, **options)
    (tmp_path / "out/report.html").write_text("mine")
    with pytest.raises(gpuhet.InputError, match=r"report\.html would be overwritten"):
        gpuhet.run(table, seed=1, **options)
    with pytest.raises(gpuhet.InputError, match=r"report\.html would be overwritten"):
        gpuhet.write_report(tmp_path / "out")
    assert (tmp_path / "out/report.html").read_text() == "mine"


def test_named_markers_may_have_any_name_and_other_columns_any_content(cells, tmp_path):
    remarks = ["lost", *np.linspace(0, 1, len(cells) - 1)]
    cells.rename(columns={"B": "CD4=y"}).assign(C=remarks).to_csv(tmp_path / "t.csv")
    results = gpuhet.run(tmp_path / "t.csv", out=tmp_path / "out", markers=["A", "CD4=y"], **QUIET)
    assert list(results.model.markers) == ["A", "CD4=y"]
    with pytest.raises(gpuhet.InputError, match="'lost'"):
        gpuhet.run(tmp_path / "t.csv", out=tmp_path / "out", markers=["A", "C"], **QUIET)
