"""A table that is too large for memory is streamed, and gives the answers of one that is held."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuhet
from benchmarks.screens import simulate
from gpuhet.io.tables import read
from gpuhet.pipeline import outputs
from gpuhet.pipeline.cells import tables
from gpuhet.store import codec

FIXTURES = Path(__file__).parents[1] / "fixtures"
OPTIONS = {
    "controls": "DMSO",
    "progress": False,
    "where": "f7 > 8",
    "exclude_populations": "c00003",
}


@pytest.fixture
def path(tmp_path):
    cells = simulate(0, plates=2, features=10, cells=40, hits=12, toxic=12).cells
    cells["weight"] = np.sqrt(cells["compound"].cat.codes + 2.0)  # of the compound, not of a cell
    cells.to_parquet(tmp_path / "cells.parquet")
    return tmp_path / "cells.parquet"


def count_as_large(monkeypatch):
    monkeypatch.setattr(read, "SPILLED_BYTES", 0)
    monkeypatch.setattr(tables, "HELD_VALUES", 100_000)
    monkeypatch.setattr(codec, "LONG_TABLE", 1000)


def test_every_cell_counts_in_the_effects_and_the_states(path, tmp_path, monkeypatch):
    held = gpuhet.run(path, out=tmp_path / "held", analyses="effects", report=False, **OPTIONS)
    count_as_large(monkeypatch)
    streamed = gpuhet.run(path, out=tmp_path / "streamed", analyses="effects", **OPTIONS)
    assert len(list(streamed.path.glob("store/shards/*.h5"))) == 7
    pd.testing.assert_frame_equal(streamed.effects.shifts, held.effects.shifts)
    pd.testing.assert_frame_equal(streamed.well_profiles, held.well_profiles, check_like=True)

    path.unlink()
    again = gpuhet.run(streamed.path, analyses=["states", "effects"], progress=False)
    cells = gpuhet.read_cells(again.path)
    expected = gpuhet.read_cells(held.path)
    pd.testing.assert_frame_equal(cells[expected.columns], expected)
    assert again.states.counts.sum().tolist() == np.bincount(cells["state"]).tolist()


def test_a_refused_run_leaves_no_part_of_the_table_behind(path, tmp_path, monkeypatch):
    count_as_large(monkeypatch)
    with pytest.raises(gpuhet.InputError, match="water"):
        gpuhet.run(path, out=tmp_path / "results", controls="water", progress=False)
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("kind", ["images", "table"])
@pytest.mark.parametrize("excluded", [False, True])
def test_the_cells_of_some_wells_or_populations_are_read(kind, excluded):
    read_cells = partial(gpuhet.read_cells, FIXTURES / "v2" / kind, excluded=excluded)
    every = read_cells()
    plate, well, population = every[["plate", "well", "population"]].iloc[-1]
    for options, query in [
        ({"wells": well}, "well == @well"),
        ({"wells": [f"{plate}/{well}"]}, "well == @well and plate == @plate"),
        ({"populations": [population]}, "population == @population"),
    ]:
        expected = every.query(query).reset_index(drop=True)
        pd.testing.assert_frame_equal(read_cells(**options), expected)
    with pytest.raises(gpuhet.InputError, match="no well 'Z99'"):
        read_cells(wells=["Z99"])


def test_a_screens_states_file_does_not_repeat_the_medians(path, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_REPEATED_LEVELS", 1000)
    results = gpuhet.run(path, out=tmp_path / "results", analyses="states", report=False, **OPTIONS)
    written = pd.read_csv(results.path / "states.csv")
    assert written["cells"].sum() == results.populations["cells"].sum()
    assert written.filter(like="median").empty
