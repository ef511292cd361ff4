"""Saved labels show exactly the cells of the results that they lie beside."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import gpuhet
from gpuhet.io.images.fields import Field
from gpuhet.pipeline import job
from gpuhet.pipeline.images.masks.saved import SavedLabels, pack_labels, publish_labels
from gpuhet.store.folder import Store
from tests.support.labels import assert_labels_match, saved_labels
from tests.support.panels import assert_same_results


@pytest.fixture(scope="module")
def labelled(finished, tmp_path_factory):
    """A finished run for which labels were asked afterwards."""
    experiment = finished.copy(tmp_path_factory.mktemp("labelled"))
    experiment.run(save_labels=True)
    return experiment


def files(experiment):
    return {path: path.stat().st_mtime_ns for path in experiment.out.glob("labels/*/*")}


def test_asking_afterwards_adds_every_fields_labels_and_changes_no_result(labelled, finished):
    assert len(files(labelled)) == 2 * len(gpuhet.open_results(finished.out).fields)
    assert_labels_match(labelled.out)
    assert_same_results(labelled.out, finished.out)
    path = labelled.out / "labels/P1/A01_s1_cells.tif"
    assert path.stat().st_size < 256 * 256 / 4
    with Image.open(path) as image:  # libtiff's reader
        np.testing.assert_array_equal(image, tifffile.imread(path))


def test_the_public_stages_on_saved_labels_give_the_table_exactly(labelled):
    diameter = gpuhet.open_results(labelled.out).settings["diameter"]
    assert not any(flat is not None for flat in Store(labelled.out).source().flat_fields.values())
    flat = {
        marker: gpuhet.flatten_background(
            tifffile.imread(labelled.image(channel=channel)), diameter=diameter, device="cpu"
        )
        for channel, marker in enumerate(["DNA", "A", "B"], 1)
    }
    nuclei, bodies = saved_labels(labelled.out, "P1", "A01", 1)
    expected = gpuhet.measure(
        flat, nuclei, bodies, diameter=diameter, nuclear_stain="DNA", device="cpu"
    )
    cells = gpuhet.read_cells(labelled.out, raw=True, excluded=True)
    cells = cells.query("plate == 'P1' and well == 'A01' and site == 1").reset_index()
    pd.testing.assert_frame_equal(cells[expected.columns], expected, check_exact=True)


def test_only_missing_or_damaged_labels_are_written_again(labelled, tmp_path, reads):
    experiment = labelled.copy(tmp_path)
    before = files(experiment)
    (experiment.out / "labels/P1/A01_s2_nuclei.tif").unlink()
    cut = experiment.out / "labels/P2/A02_s1_cells.tif"
    cut.write_bytes(cut.read_bytes()[:-50])
    experiment.run(save_labels=True)
    assert sorted(reads) == [("P1", "A01", 2), ("P2", "A02", 1)]
    assert len(files(experiment).items() - before.items()) == 4
    assert_labels_match(experiment.out)


def test_labels_never_lie_beside_other_cells(labelled, tmp_path, monkeypatch):
    experiment = labelled.copy(tmp_path)
    stale = {experiment.out / f"labels/P1/A01_s1_{kind}.tif" for kind in ("nuclei", "cells")}
    others = files(experiment).keys() - stale
    tifffile.imwrite(experiment.image(), tifffile.imread(experiment.image())[::-1])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(job, "analyse", lambda *_: 1 / 0)
        experiment.run(save_labels=True)
    assert files(experiment).keys() == others  # the results are still the old ones
    experiment.run(save_labels=True)
    assert_labels_match(experiment.out)

    mine = experiment.out / "labels/P1/A01_s1_cells copy.tif"
    shutil.copy(experiment.out / "labels/P1/A01_s1_cells.tif", mine)
    experiment.run(cell_distance=3)
    assert list(files(experiment)) == [mine]


def test_archived_fields_get_a_note(experiment):
    for channel in (1, 2, 3):
        experiment.image(channel=channel).unlink()
    notes = experiment.run(save_labels=True).notes
    assert any(note.startswith("No labels were saved for 1 fields") for note in notes)
    assert not list(experiment.out.glob("labels/P1/A01_s1_*"))
    assert list(experiment.out.glob("labels/P1/A01_s2_*"))


def test_a_variant_takes_the_labels_along(labelled, tmp_path, reads):
    gpuhet.run(labelled.out, out=tmp_path / "variant", report=False, progress=False)
    assert not reads
    assert_labels_match(tmp_path / "variant")


def test_other_peoples_files_are_neither_overwritten_nor_replaced_as_input(labelled, tmp_path):
    experiment = labelled.copy(tmp_path)
    edited = experiment.out / "labels/P1/A01_s1_cells.tif"
    tifffile.imwrite(edited, tifffile.imread(edited) // 2)
    before = files(experiment)
    with pytest.raises(gpuhet.InputError, match=r"A01_s1_cells\.tif.*did not write"):
        experiment.run(save_labels=True, cell_distance=3)
    with pytest.raises(gpuhet.InputError, match="cannot be the input too"):
        pattern = "{plate}/{well}_s{site}_nuclei.tif"
        experiment.run(labels=experiment.out / "labels", nuclei_labels=pattern)
    assert files(experiment) == before


def test_labels_among_the_images_are_not_taken_for_images(tmp_path):
    for well in ("A01", "A02"):
        image = gpuhet.simulate_field(30, shape=(192, 192)).images["DNA"]
        tifffile.imwrite(tmp_path / f"{well}_s1_dna.tif", image)
    options = {"pattern": "**/{well}_s{site}_{channel}.tif", "nuclei": "dna", "device": "cpu"}
    options |= {"out": tmp_path, "save_labels": True, "report": False, "progress": False}
    first, second = (gpuhet.run(tmp_path, **options) for _ in range(2))
    assert len(list(tmp_path.glob("labels/*/*"))) == 4
    pd.testing.assert_frame_equal(first.fields, second.fields)


def test_any_name_stays_inside_the_folder_and_apart_from_the_others(tmp_path):
    names = ["..", "../up", "/root", "a/b", "a_b", "a\\b", "A", "a", "NUL", ".x", "é" * 200, "C:"]
    field = Field("P1", "A01", 1, 1, ())
    fields = [replace(field, plate=name, well=name) for name in names]
    fields += [field, replace(field, time=2)]
    store = Store(tmp_path / "results")
    labels = SavedLabels(store, fields)
    for index, entry in enumerate(fields):
        image = np.full((4, 4), 70_000 + index)
        labels.add(entry.key, [pack_labels(image)] * 2, ("shard", index))
    publish_labels(store)
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent.parent for path in written} == {store.folder / "labels"}
    assert len({str(path).casefold() for path in written}) == 2 * len(fields)
    last = tifffile.imread(store.folder / "labels/P1/A01_s1_t2_cells.tif")
    assert last.dtype == np.uint32 and last.min() == 70_000 + len(fields) - 1
