"""The files that are written for spreadsheets and other tools."""

import numpy as np
import pandas as pd
import pytest

import gpuhet
from gpuhet.io import export
from gpuhet.pipeline.cells import base
from gpuhet.store import codec


def test_results_keep_their_text_and_their_smallest_numbers(tmp_path):
    table = pd.DataFrame(
        {
            "=name": pd.Categorical(["=1+1", 'a "b", c', None]),
            "note": ["001", "two\nlines", "Zürich"],
            "q_value": [1e-300, np.nan, -0.1],
            "small": np.float32([1e-40, 0.1, np.inf]),
            "hit": [True, False, True],
            "state": pd.array([1, None, -3]),
        }
    )
    export.write_csv(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text("utf-8") == (
        "\ufeff'=name,note,q_value,small,hit,state\n"
        "'=1+1,001,1e-300,1e-40,True,1\n"
        '"a ""b"", c","two\nlines",,0.1,False,\n'
        ",Zürich,-0.1,inf,True,-3\n"
    )
    export.write_csv(table[:0], tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text("utf-8-sig") == "'=name,note,q_value,small,hit,state\n"


def test_a_column_of_names_may_be_empty_in_the_first_chunk(tmp_path):
    chunks = [pd.DataFrame({"line": [name], "A": [1.5]}) for name in (None, "MCF7")]
    export.write_chunks(chunks, tmp_path / "t.parquet", ["A"])
    assert pd.read_parquet(tmp_path / "t.parquet")["Metadata_line"].dropna().tolist() == ["MCF7"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    cells = gpuhet.simulate_cells(markers={"A": "x", "B": "x"}, n_features=2).cells
    cells = cells.sort_values("population").groupby("population", observed=True).head(150)
    first = list(cells["population"].unique()[:4])  # so that a whole chunk is left out
    options = {"analyses": ["subpopulations", "states"], "markers": ["A", "B"], "report": False}
    out = tmp_path_factory.mktemp("results")
    return gpuhet.run(cells, out=out, exclude_populations=first, progress=False, **options)


@pytest.mark.parametrize("excluded", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_cells_are_exported_a_chunk_at_a_time(results, tmp_path, monkeypatch, suffix, excluded):
    read = getattr(pd, f"read_{suffix}")
    whole = gpuhet.export_cells(results.path, tmp_path / f"whole.{suffix}", excluded=excluded)
    monkeypatch.setattr(base, "HELD_VALUES", 1)
    monkeypatch.setattr(codec, "LONG_TABLE", 500)
    sizes, convert = [], export._arrow
    monkeypatch.setattr(export, "_arrow", lambda f, n: sizes.append(len(f)) or convert(f, n))
    parts = gpuhet.export_cells(results.path, tmp_path / f"parts.{suffix}", excluded=excluded)
    pd.testing.assert_frame_equal(read(parts), read(whole))
    assert max(sizes) <= 500 < sum(sizes) == len(gpuhet.read_cells(results.path, excluded=excluded))
