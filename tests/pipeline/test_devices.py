"""A worker's task, and the whole run, on the GPU."""

import gc
import shutil
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuhet
from gpuhet.backend.device import get_backend
from gpuhet.features.dictionary import FAMILIES
from gpuhet.io.images.listing import find_images
from gpuhet.pipeline import job
from gpuhet.pipeline.images import measuring
from gpuhet.pipeline.images.feed import batches
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.survey import Pending
from gpuhet.simulation.files import PATTERN
from gpuhet.store.shards import read_shard
from tests.support.panels import TINY, Experiment

pytestmark = pytest.mark.gpu

RECIPE = Recipe({"1": "DNA", "2": "A"}, (), 16.0, 80.0, 0.0, {}, ("A",), None, FAMILIES)
RATIO = "FKHR_nucleus_over_cytoplasm"


def make_task(panel, count, device):
    fields = find_images(panel.folder, pattern=PATTERN).fields[:count]
    pending = tuple(Pending(field, ()) for field in fields)
    return measuring.Task(batches.Feed(panel.folder, device), pending, RECIPE, save_labels=True)


def test_a_task_gives_the_same_shard_on_each_device(panel, tmp_path):
    for device in ("cuda", "cpu"):
        (tmp_path / device).write_bytes(measuring.measure_task(make_task(panel, 2, device)).shard)
    for part in ("label", "on_edge", "values", "texture", "histograms", "thumbnails", "outlines"):
        found, expected = (read_shard(tmp_path / device, part)[0] for device in ("cuda", "cpu"))
        assert np.isclose(found, expected, 1e-3, 1e-3, equal_nan=True).mean() > 0.99, part


def test_a_batch_ends_without_waiting_for_the_next_ones_kernels(panel, emulator, monkeypatch):
    backend = type(get_backend("cuda"))
    turn, next_batch = backend.turn, []

    @contextmanager
    def followed(self):
        with turn(self):
            yield
        next_batch.append(emulator.stream(0).record())

    monkeypatch.setattr(backend, "turn", followed)
    assert measuring.measure_task(make_task(panel, 1, "cuda")).fields
    assert [event.happened for event in next_batch] == [False]


def test_little_of_the_arithmetic_is_in_float64(panel, emulator):
    """Most cards do it 32 or 64 times more slowly."""
    measuring.measure_task(make_task(panel, 1, "cuda"))
    single, double = sum(emulator.float_operations.values())
    assert 0 < double < single / 32


def test_wells_of_bbbc013_go_from_files_to_the_cpus_report(data, tmp_path):
    (images := tmp_path / "images").mkdir()
    for path in (data / "bbbc013/images").glob("*-[AB]-??.tif"):
        if path.stem.endswith(("01", "05", "08", "12")):
            shutil.copy(path, images)
    found, expected = (
        gpuhet.run(
            images,
            out=tmp_path / device,
            platemap=data / "bbbc013/platemap.csv",
            pattern="Channel{channel}-*-{row}-{column}.tif",
            channels={1: "FKHR", 2: "DNA"},
            controls="negative",
            positives="positive",
            progress=False,
            device=device,
        )
        for device in ("cuda", "cpu")
    )
    assert found.provenance["device"] == "cuda"
    assert "FKHR" in (found.path / "report.html").read_text()
    assert found.fields["cells"].equals(expected.fields["cells"])
    cells = [gpuhet.read_cells(one.path, raw=True) for one in (found, expected)]
    alike = np.isclose(*(c.select_dtypes("floating") for c in cells), 1e-3, 1e-3, equal_nan=True)
    assert alike.all(axis=1).mean() > 0.99
    assert found.effects.z_prime[RATIO] == pytest.approx(expected.effects.z_prime[RATIO], abs=1e-3)
    shifts = [one.effects.shifts.select_dtypes("floating") for one in (found, expected)]
    np.testing.assert_allclose(*shifts, rtol=0.01, atol=0.01)
    np.testing.assert_allclose(found.s3.scores, expected.s3.scores, atol=0.1)
    assert found.subtypes.groups.equals(expected.subtypes.groups)


@pytest.fixture(scope="module")
def few_fields(tmp_path_factory):
    design = replace(TINY, n_populations=3, staining_sets=(("A",),), markers={"A": "x"}, n_plates=1)
    folder = tmp_path_factory.mktemp("few")
    gpuhet.simulate_panel(folder / "images", replace(design, cells_per_field=25))
    return Experiment(folder)


def test_a_run_stays_on_the_callers_card(few_fields, emulator, tmp_path, monkeypatch):
    import cupy

    monkeypatch.setattr(job, "analyse", lambda *_: 1 / 0)  # test_device.py has JAX's part
    with cupy.cuda.Device(1), pytest.raises(ZeroDivisionError):
        few_fields.run(out=tmp_path, device="cuda", workers=2, diameter=16, features=["intensity"])
    assert emulator.cards_used == {1}


def test_a_small_card_gives_the_same_cells_and_leaves_its_memory_to_the_analyses(
    few_fields, emulator, tmp_path, monkeypatch
):
    analyse, held = job.analyse, []

    def in_use():
        return emulator.capacity - emulator.memGetInfo()[0], len(emulator.pinned)

    def watched(*arguments):
        held.append(in_use())
        analyse(*arguments)

    gc.collect()
    job.release_memory("cuda")
    before = in_use()  # the tracebacks of earlier tests may hold arrays
    monkeypatch.setattr(job, "analyse", watched)
    few_fields.run(out=tmp_path / "large", device="cuda", workers=4, diameter=16)
    # One of these fields needs about 3 MB, with the least scratch.
    emulator.capacity = before[0] + (4 << 20)
    few_fields.run(out=tmp_path / "small", device="cuda", workers=4, diameter=16)
    assert len(held) == 2 and (np.array(held) <= before).all()
    cells = (gpuhet.read_cells(tmp_path / card, raw=True) for card in ("small", "large"))
    pd.testing.assert_frame_equal(*cells, check_exact=True)


def test_the_reference_from_cucim_finds_and_measures_the_nuclei():
    import cupy

    from benchmarks.reference import rapids

    field = gpuhet.simulate_field(20, shape=(160, 160), diameter=16, touching=0)
    table = rapids.measure_images({m: image[None] for m, image in field.images.items()}, 16)
    assert len(table) == pytest.approx(field.nuclei.max(), rel=0.2)
    assert table.shape[1] > 2 * 324
    images = {m: cupy.asarray(image, np.float32) for m, image in field.images.items()}
    columns = rapids.region_columns(images, cupy.asarray(field.nuclei), cupy.asarray(field.bodies))
    assert columns["area"].tolist() == np.bincount(field.nuclei.ravel())[1:].tolist()
