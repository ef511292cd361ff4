"""Running again does just what is missing, and never loses or mixes results."""

import errno
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tifffile

import gpuhet
from gpuhet.cli import main
from gpuhet.store.folder import Store, open_store
from tests.support.panels import assert_same_results


def edit_platemap(experiment, change):
    path = experiment.images / "platemap.csv"
    change(pd.read_csv(path)).to_csv(path, index=False)


def test_a_rerun_with_nothing_to_do_rewrites_nothing(experiment, reads):
    experiment.run()
    before = (experiment.out / "s3.csv").stat().st_ino
    experiment.run(workers=1)
    assert (experiment.out / "s3.csv").stat().st_ino == before
    (experiment.out / "s3.csv").unlink()
    experiment.run()
    assert (experiment.out / "s3.csv").exists()
    assert not reads


def test_a_changed_or_added_image_is_all_that_is_read(experiment, reads):
    tifffile.imwrite(experiment.image(channel=2), tifffile.imread(experiment.image(channel=2)) // 2)
    for channel in (1, 2, 3):
        shutil.copy(
            experiment.image(site=2, channel=channel), experiment.image(site=3, channel=channel)
        )
    experiment.run()
    assert sorted(reads) == [("P1", "A01", 1), ("P1", "A01", 3)]
    cells = gpuhet.read_cells(experiment.out).query("plate == 'P1' and well == 'A01'")
    levels = cells.groupby("site")["A_cell_mean"].mean()
    assert levels[2] == levels[3]
    assert not cells.duplicated(["site", "label"]).any()


def test_an_unstained_channel_does_not_count(experiment, panel, reads):
    plate, well = panel.platemap.query("channel_3 == ''")[["plate", "well"]].iloc[0]
    experiment.image(plate, well, channel=3).write_bytes(b"")
    assert experiment.run().fields["status"].eq("ok").all()
    assert not reads


def test_analysis_settings_populations_and_controls_touch_no_image(experiment, reads):
    edit_platemap(experiment, lambda m: m.assign(population="new " + m["population"], control=""))
    results = experiment.run(seed=3, n_subpopulations=2, edge_cells=True, markers=["A", "C"])
    assert not reads
    assert results.gains is None
    assert any("not normalised" in note for note in results.notes)
    assert results.model.n_subpopulations == {"A": 2, "C": 2}
    cells = gpuhet.read_cells(experiment.out)
    assert cells["population"].str.startswith("new ").all()
    assert cells["on_edge"].any()


def test_a_setting_redoes_only_the_wells_that_depend_on_it(experiment, panel, reads):
    experiment.run(cytoplasm=["A", "C"])
    wells = panel.platemap.query("channel_3 == 'B'")[["plate", "well"]]
    assert {read[:2] for read in reads} == set(wells.itertuples(index=False, name=None))
    stored = Store(experiment.out).inspect(Store(experiment.out).finished()[1]).fields
    assert len(stored) == len(panel.fields)


def test_a_well_taken_out_of_the_plate_map_and_put_back_is_not_read(experiment, finished, reads):
    whole = (experiment.images / "platemap.csv").read_bytes()
    edit_platemap(experiment, lambda platemap: platemap.iloc[:-1])
    assert (experiment.run().fields["status"] == "excluded").sum() == 2
    (experiment.images / "platemap.csv").write_bytes(whole)
    experiment.run()
    assert not reads
    assert_same_results(experiment.out, finished.out)


@pytest.mark.parametrize("gone", ["one channel", "a plate", "every image", "the folder"])
def test_cells_outlive_their_images(experiment, finished, gone):
    experiment.run()
    if gone == "one channel":
        experiment.image(channel=2).unlink()
    for folder in {"a plate": ["P1"], "every image": ["P1", "P2"], "the folder": [""]}.get(
        gone, []
    ):
        shutil.rmtree(experiment.images / folder)
    assert any("Their cells are kept" in note for note in experiment.run().notes)
    assert_same_results(experiment.out, finished.out)
    with pytest.raises(gpuhet.InputError, match="need the images again"):
        experiment.run(diameter=20)
    assert_same_results(experiment.out, finished.out)


def test_only_drop_missing_forgets_cells(experiment):
    shutil.rmtree(experiment.images / "P2")
    assert set(experiment.run(drop_missing=True).fields["plate"]) == {"P1"}
    assert set(experiment.run().fields["plate"]) == {"P1"}


def test_a_renamed_plate_is_not_counted_twice(experiment, panel):
    (experiment.images / "P2").rename(experiment.images / "P9")
    edit_platemap(experiment, lambda platemap: platemap.replace({"plate": {"P2": "P9"}}))
    fields = experiment.run().fields
    assert set(fields["plate"]) == {"P1", "P9"}
    assert len(fields) == len(panel.fields)


def test_a_moved_folder_is_reanalysed_and_reported_without_its_images(
    experiment, finished, tmp_path
):
    experiment.run()
    moved = experiment.out.rename(tmp_path / "elsewhere")
    shutil.rmtree(experiment.images)
    assert main(["run", str(moved), "--n-subpopulations=2", "--no-report", "--device=cpu"]) == 0
    assert set(gpuhet.open_results(moved).model.n_subpopulations.values()) == {2}
    pd.testing.assert_frame_equal(gpuhet.read_cells(moved), gpuhet.read_cells(finished.out))
    assert main(["report", str(moved)]) == 0
    assert (moved / "report.html").stat().st_size > 10_000


def test_the_saved_settings_repeat_the_run(finished, tmp_path):
    gpuhet.run(finished.out / "settings.toml", out=tmp_path, report=False, progress=False)
    assert_same_results(tmp_path, finished.out)


def test_other_data_never_replace_stored_cells_unasked(experiment, finished, tmp_path):
    other = shutil.copytree(experiment.images, tmp_path / "other", copy_function=shutil.copy)
    with pytest.raises(gpuhet.InputError, match="cells of other images"):
        gpuhet.run(other, **experiment.keywords)
    gpuhet.read_cells(finished.out).to_parquet(tmp_path / "cells.parquet")
    with pytest.raises(gpuhet.InputError, match="measured in images"):
        gpuhet.run(tmp_path / "cells.parquet", out=experiment.out)
    assert_same_results(experiment.out, finished.out)


def test_a_shard_cut_short_is_made_again(experiment, finished, reads):
    shard = next((experiment.out / "store" / "shards").iterdir())
    os.truncate(shard, 1000)
    experiment.run()
    assert 0 < len(reads) < 16
    assert_same_results(experiment.out, finished.out)


def test_a_folder_in_use_is_refused(experiment):
    with open_store(experiment.out), pytest.raises(gpuhet.InputError, match="Another gpuhet run"):
        experiment.run()


def test_other_peoples_files_are_left_alone(experiment, tmp_path):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    for name in ("thesis.txt", "experiment.toml", "report.html"):
        (theirs / name).write_text("mine")
    with pytest.raises(gpuhet.InputError, match=r"report\.html would be overwritten"):
        experiment.run(out=theirs)
    (theirs / "report.html").rename(theirs / "old.html")
    experiment.run(out=theirs)
    assert {(theirs / n).read_text() for n in ("thesis.txt", "experiment.toml", "old.html")} == {
        "mine"
    }


@pytest.mark.parametrize(
    ("trouble", "status", "words"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1, "the disk is full"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_broken_off_run_leaves_the_old_results_and_resumes(
    experiment, finished, panel, reads, monkeypatch, capsys, trouble, status, words
):
    written, write_bytes = [], Path.write_bytes

    def failing(path, content):
        written.append(write_bytes(path, content[: 100 if len(written) == 3 else None]))
        if len(written) == 4:
            raise trouble

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", failing)
        assert main(experiment.arguments("--diameter=17")) == status
    message = capsys.readouterr().err
    assert words in message
    assert "resumes" in message
    assert_same_results(experiment.out, finished.out)
    reads.clear()
    assert experiment.run(diameter=17).settings["diameter"] == 17
    assert 0 < len(reads) < len(panel.fields)
    assert not list(experiment.out.rglob(".gpuhet-draft*"))
