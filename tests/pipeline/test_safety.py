"""Stored cells may be the only copy, and users' own files are never overwritten."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpuhet
from gpuhet.cli import main
from tests.support.panels import QUIET, TINY, assert_same_results, small_table


def shards(out):
    return sorted((out / "store" / "shards").iterdir())


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


def scribble(path):
    """Damage that leaves the file's size, and an HDF5 file's header, as they were."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = b"\x7f" * 64
    path.write_bytes(content)


DAMAGE = {"cut short": lambda path: os.truncate(path, 1000), "scribbled on": scribble}


@pytest.fixture
def table(tmp_path):
    small_table().to_csv(tmp_path / "cells.csv", index=False)
    gpuhet.run(tmp_path / "cells.csv", out=tmp_path / "out", **QUIET)
    return tmp_path / "cells.csv"


@pytest.mark.parametrize("damage", [*DAMAGE, "gone"])
def test_a_shard_that_cannot_be_read_stops_a_run_without_its_images(experiment, finished, damage):
    experiment.run()
    for plate in ("P1", "P2"):
        shutil.rmtree(experiment.images / plate)
    shard = shards(experiment.out)[0]
    whole = shard.read_bytes()
    DAMAGE.get(damage, os.unlink)(shard)
    before = snapshot(experiment.out)
    with pytest.raises(gpuhet.InputError, match=f"cannot be read.*{shard.name}"):
        experiment.run(seed=1)
    assert snapshot(experiment.out) == before
    shard.write_bytes(whole)
    experiment.run()
    assert_same_results(experiment.out, finished.out)


def test_a_field_whose_image_is_damaged_for_a_while_keeps_its_cells(experiment, finished, reads):
    path = experiment.image(channel=2)
    kept = shutil.copy2(path, experiment.folder / "kept")
    path.write_bytes(b"not an image")
    assert (experiment.run().fields["status"] == "failed").sum() == 1
    shutil.copy2(kept, path)
    reads.clear()
    experiment.run()
    assert not reads
    assert_same_results(experiment.out, finished.out)


@pytest.mark.parametrize("name", ["store/results.h5", "store/source.h5", "s3.csv"])
def test_a_damaged_file_of_an_image_run_is_made_again(experiment, finished, name):
    experiment.run()
    os.truncate(experiment.out / name, 40)
    gpuhet.run(experiment.out, **QUIET)
    assert_same_results(experiment.out, finished.out)


def test_damaged_results_cost_no_cell_whose_source_has_gone(experiment, finished, table):
    experiment.run()
    shutil.rmtree(experiment.images / "P1")
    os.truncate(experiment.out / "store/results.h5", 40)
    experiment.run()
    assert_same_results(experiment.out, finished.out)

    out, cells = table.parent / "out", gpuhet.read_cells(table.parent / "out")
    table.unlink()
    os.truncate(out / "store/results.h5", 40)
    gpuhet.run(out, **QUIET)
    pd.testing.assert_frame_equal(gpuhet.read_cells(out), cells)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_copy_of_a_table_is_made_again_or_left_alone(table, damage):
    out, cells = table.parent / "out", gpuhet.read_cells(table.parent / "out")
    DAMAGE[damage](shards(out)[0])
    gpuhet.run(table, out=out, **QUIET)
    pd.testing.assert_frame_equal(gpuhet.read_cells(out), cells)
    DAMAGE[damage](shards(out)[0])
    table.unlink()
    before = snapshot(out)
    with pytest.raises(gpuhet.InputError, match="copy of it cannot be read"):
        gpuhet.run(out, **QUIET)
    assert snapshot(out) == before


def test_an_unrelated_table_does_not_replace_the_only_copy(table):
    out, other = table.parent / "out", table.parent / "elsewhere" / table.name
    other.parent.mkdir()
    small_table(seed=1).to_csv(other, index=False)
    renamed = table.rename(table.with_name("renamed.csv"))
    for source in (other, small_table(seed=1)):
        with pytest.raises(gpuhet.InputError, match="only copy"):
            gpuhet.run(source, out=out, **QUIET)
    gpuhet.run(renamed, out=out, **QUIET)
    renamed.unlink()
    gpuhet.run(other, out=out, drop_missing=True, **QUIET)
    np.testing.assert_allclose(gpuhet.read_cells(out)["A"], small_table(seed=1)["A"], rtol=1e-6)


def test_one_lost_file_of_several_keeps_its_cells(tmp_path):
    cells = small_table()
    (tmp_path / "in").mkdir()
    for name, rows in cells.groupby("population"):
        rows.to_csv(tmp_path / "in" / f"{name}.csv", index=False)
    gpuhet.run(tmp_path / "in", out=tmp_path / "out", **QUIET)
    (tmp_path / "in" / f"{name}.csv").unlink()
    results = gpuhet.run(tmp_path / "in", out=tmp_path / "out", **QUIET)
    assert results.populations["cells"].sum() == len(cells)
    assert any(f"{name}.csv" in note for note in results.notes)


def test_an_export_overwrites_nothing_of_the_run(table, capsys):
    out, before = table.parent / "out", snapshot(table.parent)
    (table.parent / "link.csv").symlink_to(table)
    for target in (table, table.parent / "link.csv", out / "s3.csv"):
        assert main(["export", str(out), str(target)]) == 2
        assert "the run's own files" in capsys.readouterr().err
    assert before.items() <= snapshot(table.parent).items()


@pytest.mark.parametrize("name", ["platemap.csv", "P1/A01_s1_ch1.tif"])
@pytest.mark.parametrize("simulated_before", [False, True])
def test_a_simulation_overwrites_only_simulations(tmp_path, name, simulated_before):
    if simulated_before:
        gpuhet.simulate_panel(tmp_path, TINY)
        gpuhet.simulate_panel(tmp_path, TINY, seed=1)
    (tmp_path / "P1").mkdir(exist_ok=True)
    (tmp_path / name).write_text("real")
    before = snapshot(tmp_path)
    with pytest.raises(gpuhet.InputError, match="not from an earlier simulation"):
        gpuhet.simulate_panel(tmp_path, TINY)
    assert snapshot(tmp_path) == before


def test_a_mistyped_plate_map_is_not_replaced_by_the_stored_one(experiment):
    experiment.run()
    with pytest.raises(gpuhet.InputError, match="does not exist"):
        experiment.run(platemap=experiment.folder / "platemap.csv")
    (experiment.images / "platemap.csv").unlink()
    assert any("stored copy" in note for note in experiment.run().notes)


def test_renamed_images_are_counted_once(experiment, panel):
    for path in experiment.images.glob("P1/A01_s2_*"):
        path.rename(path.with_name(path.name.replace("_s2_", "_s7_")))
    fields = experiment.run().fields
    assert len(fields) == len(panel.fields)
    assert fields.query("plate == 'P1' and well == 'A01'")["site"].tolist() == [1, 7]


def swap(first, second):
    """Exchange two files' contents, and leave their sizes and times as they are."""
    contents = first.read_bytes(), second.read_bytes()
    assert len(contents[0]) == len(contents[1])
    for path, content in zip((second, first), contents, strict=True):
        stat = path.stat()
        path.write_bytes(content)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_swapped_files_of_equal_size_and_time_are_seen(experiment, reads, tmp_path):
    swap(experiment.image(channel=2), experiment.image(channel=3))
    experiment.run()
    assert reads == [("P1", "A01", 1)]

    (folder := tmp_path / "tables").mkdir()
    for level in (1, 2, 3, 4):
        values = np.random.default_rng(level).uniform(level, level + 1, (100, 2))
        pd.DataFrame(values, columns=["A", "B"]).to_csv(
            folder / f"{level}.csv", index=False, float_format="%.4f"
        )
    gpuhet.run(folder, out=tmp_path / "out", **QUIET)
    swap(folder / "1.csv", folder / "4.csv")
    gpuhet.run(folder, out=tmp_path / "out", **QUIET)
    assert gpuhet.read_cells(tmp_path / "out").query("population == '1'")["A"].min() >= 4


def test_a_corrected_plate_map_gives_what_a_fresh_run_gives(experiment, finished):
    path = experiment.images / "platemap.csv"
    right = path.read_text()
    path.write_text(right.replace("channel_1,channel_2", "channel_2,channel_1"))
    shutil.rmtree(experiment.out)
    experiment.run()
    path.write_text(right)
    experiment.run()
    assert_same_results(experiment.out, finished.out)


def test_images_at_another_magnification_give_what_a_fresh_run_gives(experiment, tmp_path):
    before = experiment.run().settings["diameter"]
    for path in experiment.images.glob("P*/*.tif"):
        tifffile.imwrite(path, tifffile.imread(path)[:160, :160].repeat(2, 0).repeat(2, 1))
    assert experiment.run().settings["diameter"] == pytest.approx(2 * before, rel=0.1)
    experiment.run(out=tmp_path / "fresh")
    assert_same_results(experiment.out, tmp_path / "fresh")


def test_the_report_holds_no_local_path(experiment, table):
    experiment.run(report=True, reference=None)
    gpuhet.run(table, out=table.parent / "out", **QUIET | {"report": True})
    for out in (experiment.out, table.parent / "out"):
        assert table.parent.name not in (out / "report.html").read_text()


def test_a_refused_run_leaves_the_stored_table_as_it_was(tmp_path):
    cells = small_table()
    gpuhet.run(cells, out=tmp_path, **QUIET)
    before = snapshot(tmp_path)
    with pytest.raises(gpuhet.InputError, match="none passes"):
        gpuhet.run(cells.iloc[::5], out=tmp_path, where="A < 0", **QUIET)
    assert snapshot(tmp_path) == before


def test_a_project_that_was_moved_keeps_its_source(table, tmp_path_factory):
    moved = shutil.move(table.parent, tmp_path_factory.mktemp("moved") / "project")
    with pytest.raises(gpuhet.InputError, match="the run's own files"):
        gpuhet.export_cells(moved / "out", moved / table.name)
    assert not any("has gone" in note for note in gpuhet.run(moved / "out", **QUIET).notes)


def test_other_images_do_not_take_the_place_of_archived_ones(experiment, finished):
    pattern = "{plate}/{well}_s{site}_ch{channel}.*"
    experiment.run(pattern=pattern)
    for channel in (1, 2, 3):
        path = experiment.image(channel=channel)
        tifffile.imwrite(path.with_suffix(".tiff"), tifffile.imread(path)[::-1])
        path.unlink()
    with pytest.raises(gpuhet.InputError, match="is of the same field as"):
        experiment.run(pattern=pattern)
    assert_same_results(experiment.out, finished.out)
