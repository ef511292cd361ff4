"""A table that is too large for memory is streamed, and gives the answers of one that is held."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import gpuhet
from benchmarks.screens import simulate
from gpuhet.io.tables import read
from gpuhet.io.tables.formats import parquet
from gpuhet.io.tables.guess import repeats
from gpuhet.pipeline import outputs
from gpuhet.pipeline.analyses import study
from gpuhet.pipeline.cells import base
from gpuhet.pipeline.cells.draw import draw_cells
from gpuhet.store import codec

FIXTURES = Path(__file__).parents[1] / "fixtures"
OPTIONS = {
    "controls": "DMSO",
    "progress": False,
    "where": "f7 > 8",
    "exclude_populations": "c00003",
}


STREAMED = {"analyses": ["states", "effects"], "report": False, **OPTIONS}


def small_limits(set_limit, batch=60_000):
    set_limit(read, "LARGE_VALUES", 0)
    set_limit(parquet, "BATCH_VALUES", batch)
    set_limit(base, "HELD_VALUES", 200_000)
    set_limit(codec, "LONG_TABLE", 1000)


def count_as_large(monkeypatch, **sizes):
    small_limits(monkeypatch.setattr, **sizes)


@pytest.fixture(scope="module")
def cells():
    cells = simulate(0, plates=2, features=10, cells=40, hits=12, toxic=12).cells
    cells["weight"] = np.sqrt(cells["compound"].cat.codes + 2.0)  # of the compound, not of a cell
    cells["ObjectNumber"] = cells.groupby(["plate", "well"], observed=True).cumcount() + 1
    cells["well"] = cells["well"].cat.rename_categories(lambda well: f"{well[0]}{int(well[1:])}")
    cells.loc[cells["plate"] == "P2", "f5"] *= 1.5  # so that it is normalised
    cells.loc[7, "f8"], cells.loc[8:20, "f9"] = 1e9, np.nan
    return cells


@pytest.fixture
def path(cells, tmp_path):
    cells.to_parquet(tmp_path / "cells.parquet")
    return tmp_path / "cells.parquet"


@pytest.fixture(scope="module")
def streamed(cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("streamed")
    cells.to_parquet(folder / "cells.parquet")
    with pytest.MonkeyPatch.context() as monkeypatch:
        count_as_large(monkeypatch)
        return gpuhet.run(folder / "cells.parquet", out=folder / "out", device="cpu", **STREAMED)


def assert_same(results, expected):
    same = partial(pd.testing.assert_frame_equal, rtol=1e-5, atol=1e-6)
    same(results.effects.shifts, expected.effects.shifts)
    same(results.effects.populations, expected.effects.populations)
    same(results.well_profiles[expected.well_profiles.columns], expected.well_profiles)
    if expected.states:
        same(results.states.counts, expected.states.counts)


def test_every_cell_counts_in_the_effects_and_the_states(path, tmp_path, monkeypatch):
    # The scale and the gains come from a draw, so here they are fixed.
    options = {"analyses": "effects", "cofactor": 5, "normalisation": "none", **OPTIONS}
    held = gpuhet.run(path, out=tmp_path / "held", report=False, **options)
    count_as_large(monkeypatch)
    streamed = gpuhet.run(path, out=tmp_path / "streamed", **options)
    assert len(list(streamed.path.glob("store/shards/*.arrow"))) > 5
    assert_same(streamed, held)
    assert streamed.notes == held.notes
    assert streamed.set_aside == held.set_aside

    path.unlink()
    again = gpuhet.run(streamed.path, analyses=["states", "effects"], progress=False)
    cells = gpuhet.read_cells(again.path)
    expected = gpuhet.read_cells(held.path)
    pd.testing.assert_frame_equal(cells[expected.columns], expected)
    assert again.states.counts.sum().tolist() == np.bincount(cells["state"].dropna()).tolist()


def test_a_streamed_table_is_normalised_and_averaged(streamed):
    assert streamed.gains.changed["f5"].all()
    means = gpuhet.read_cells(streamed.path).groupby(["plate", "well"])[["f5", "f8", "f9"]].mean()
    profiles = streamed.well_profiles.set_index(["plate", "well"]).loc[means.index, means.columns]
    np.testing.assert_allclose(profiles, means, rtol=1e-5)


@pytest.mark.parametrize("change", ["order", "shards", "files", "memory", "workers", "dask"])
def test_nothing_depends_on_how_the_cells_come(change, cells, streamed, path, monkeypatch):
    count_as_large(monkeypatch, batch=170_000 if change == "shards" else 60_000)
    source, options = path, {"out": path.parent / "out", "device": "cpu", **STREAMED}
    if change == "order":
        cells.sample(frac=1, random_state=0).to_parquet(path, index=False)
    if change == "files":
        source = [path.with_name(f"{plate}.parquet") for plate in ("P2", "P1")]
        for file in source:
            cells[cells["plate"] == file.stem].to_parquet(file, index=False)
    if change == "memory":
        source = cells
    if change == "dask":
        from distributed import Client

        with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
            return assert_same(gpuhet.run(source, client=client, **options), streamed)
    workers = 1 if change == "workers" else None
    assert_same(gpuhet.run(source, workers=workers, **options), streamed)


def test_a_gate_on_a_name_that_some_chunks_lack(cells, path, monkeypatch):
    count_as_large(monkeypatch)
    blas = threadpool_info()
    options = {"analyses": "effects", "report": False, "progress": False, "where": "plate != P2"}
    results = gpuhet.run(path, out=path.parent / "out", controls="DMSO", **options)
    assert len(gpuhet.read_cells(results.path)) == (cells["plate"] != "P2").sum()
    assert all(library in threadpool_info() for library in blas)


@pytest.mark.parametrize("repeat", ["subset", "channels"])
def test_cells_that_stand_twice_are_refused(repeat, cells, path, monkeypatch):
    count_as_large(monkeypatch)
    monkeypatch.setattr(repeats, "COMPARED_ROWS", 1000)
    if repeat == "subset":
        source = [path, path.with_name("live.parquet")]
        cells[cells["f1"] > cells["f1"].median()].to_parquet(source[1], index=False)
    else:
        source = path
        pd.concat(cells.assign(channel=name) for name in ("DNA", "GFP")).to_parquet(path)
    with pytest.raises(gpuhet.InputError, match="would be counted"):
        gpuhet.run(source, out=path.parent / "out", **STREAMED)


def test_the_draw_of_a_sparse_table_is_fair(tmp_path, monkeypatch):
    rng, names = np.random.default_rng(0), [f"g{i}" for i in range(120)]
    counts = rng.poisson(3, (20_000, 120)) * (rng.random((20_000, 120)) < 0.08)
    table = pd.DataFrame(counts, columns=names, dtype="f4").assign(population="a")
    draws = []
    monkeypatch.setattr(study, "draw_cells", lambda *a: draws.append(draw_cells(*a)) or draws[-1])
    count_as_large(monkeypatch)
    gpuhet.run(table, out=tmp_path, analyses="states", n_states=2, report=False, progress=False)
    drawn = draws[0].read(names)
    assert len(drawn) == pytest.approx(base.held_cells(120) / 4, rel=0.2)
    assert drawn[names[::10]].mean().mean() == pytest.approx(counts.mean(), rel=0.2)


@pytest.mark.gpu
def test_the_pass_gives_the_same_on_a_gpu(cells, tmp_path, monkeypatch):
    count_as_large(monkeypatch)
    options = {"analyses": "effects", "report": False, **OPTIONS}
    cells.query("plate == 'P1'").to_parquet(path := tmp_path / "cells.parquet", index=False)
    runs = (gpuhet.run(path, out=tmp_path / d, device=d, **options) for d in ("cuda", "cpu"))
    assert_same(*runs)


KILLED = """
import os, sys, gpuhet
from pkgutil import resolve_name
from tests.pipeline import test_large_tables as test
test.small_limits(setattr)
owner, name = sys.argv[2].rsplit(".", 1)
real, calls = getattr(resolve_name(owner), name), iter(range(int(sys.argv[3])))
def dying(*args, **options):
    return os._exit(9) if next(calls, None) is None else real(*args, **options)
setattr(resolve_name(owner), name, dying)
gpuhet.run(sys.argv[1], out=os.path.dirname(sys.argv[1]) + "/out", device="cpu", **test.STREAMED)
"""


def test_a_run_that_is_killed_in_any_pass_resumes(streamed, path, monkeypatch):
    passes = {
        "gpuhet.store.folder.write_row_shard": 3,
        "gpuhet.pipeline.cells.draw._hash_rows": 3,
        "gpuhet.analysis.totals.Totals.add": 3,
    }
    for step, calls in passes.items():
        command = [sys.executable, "-c", KILLED, path, step, str(calls)]
        assert subprocess.run(command, cwd=FIXTURES.parents[1], check=False).returncode == 9
    count_as_large(monkeypatch)
    resumed = gpuhet.run(path, out=path.parent / "out", device="cpu", **STREAMED)
    assert_same(resumed, streamed)
    left, expected = (list(r.path.glob("store/shards/*")) for r in (resumed, streamed))
    assert len(left) == len(expected)


def test_a_damaged_shard_is_copied_again(streamed, path, monkeypatch):
    count_as_large(monkeypatch)
    options = {"out": path.parent / "out", "device": "cpu", **STREAMED}
    shard = next(gpuhet.run(path, **options).path.glob("store/shards/*.arrow"))
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(gpuhet.InputError, match="damaged"):
        gpuhet.read_cells(options["out"])
    gpuhet.run(path, **options)
    pd.testing.assert_frame_equal(*map(gpuhet.read_cells, (options["out"], streamed.path)))


def test_a_plate_may_lack_a_measurement(cells, tmp_path, monkeypatch):
    count_as_large(monkeypatch)
    files = [tmp_path / f"{plate}.parquet" for plate in ("P1", "P2")]
    cells.query("plate == 'P1'").to_parquet(files[0], index=False)
    cells.query("plate == 'P2'").drop(columns="f6").to_parquet(files[1], index=False)
    gpuhet.run(files, out=tmp_path / "out", analyses="effects", report=False, **OPTIONS)
    read = gpuhet.read_cells(tmp_path / "out", ["plate", "f6"])
    assert (read["f6"].isna() == (read["plate"] == "P2")).all()


def test_a_small_table_gives_the_same_in_any_order(cells, tmp_path):
    wells = cells[cells["well"].str[0].isin(["A", "B"])].drop(columns="ObjectNumber")
    first, second = (
        gpuhet.run(table, out=tmp_path / str(n), controls="DMSO", progress=False, report=False)
        for n, table in enumerate((wells, wells.sample(frac=1, random_state=0)))
    )
    assert_same(second, first)
    pd.testing.assert_frame_equal(second.s3.scores, first.s3.scores)
    pd.testing.assert_frame_equal(second.pictures.cells, first.pictures.cells)


def test_cells_from_images_are_streamed_too(experiment, monkeypatch):
    held = experiment.run(normalisation="none", analyses="states")
    monkeypatch.setattr(base, "HELD_VALUES", 0)
    monkeypatch.setattr(codec, "LONG_TABLE", int(held.populations["cells"].sum()) // 2)
    streamed = experiment.run(normalisation="gain", analyses="states")
    cells = gpuhet.read_cells(streamed.path)
    assert streamed.states.counts.sum().tolist() == np.bincount(cells["state"].dropna()).tolist()
    means = cells.groupby(["plate", "well"])["nucleus_area"].mean()
    profiles = streamed.well_profiles.set_index(["plate", "well"])["nucleus_area"]
    np.testing.assert_allclose(profiles[means.index], means, rtol=1e-5)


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
    assert written["cells"].sum() == results.states.counts.to_numpy().sum()
    assert written.filter(like="median").empty


def test_an_export_keeps_fractions_that_only_a_later_file_has(cells, tmp_path, monkeypatch):
    count_as_large(monkeypatch)
    (folder := tmp_path / "plates").mkdir()
    for plate, part in cells.groupby("plate", observed=True):
        spots = np.random.default_rng(0).poisson(50, len(part))
        part.assign(spots=spots if plate == "P1" else spots + 0.5).to_parquet(
            folder / f"{plate}.parquet"
        )
    options = {"analyses": ["effects"], "report": False, "progress": False, "controls": "DMSO"}
    gpuhet.run(folder, out=tmp_path / "out", device="cpu", **options)
    gpuhet.export_cells(tmp_path / "out", tmp_path / "all.parquet", raw=True)
    exported = gpuhet.read_cells(tmp_path / "all.parquet")
    assert ((exported["spots"] % 1 == 0.5) == (exported["plate"] == "P2")).all()


def test_rows_and_columns_are_read_although_other_numbers_are_spared(cells, tmp_path, monkeypatch):
    count_as_large(monkeypatch)
    monkeypatch.setattr("gpuhet.pipeline.tables.copy.SPARE_COLUMNS", 2)
    wells = cells["well"].astype(str)
    places = {"Rows": wells.str[0].map(ord) - 64, "Columns": wells.str[1:].astype(int)}
    cells.drop(columns="well").assign(**places).to_parquet(tmp_path / "cells.parquet")
    options = {"analyses": ["effects"], "report": False, "progress": False, "controls": "DMSO"}
    results = gpuhet.run(tmp_path / "cells.parquet", out=tmp_path / "out", markers="f1", **options)
    assert len(results.effects.replicates) == len(cells.groupby(["plate", "well"], observed=True))
