"""A worker's task, and the whole run, on each device."""

import pkgutil
import shutil
from importlib import import_module

import numpy as np
import pytest

import gpuhet
import gpuhet_kernels
from gpuhet.features.dictionary import FAMILIES
from gpuhet.image.corrections.background import remove_background
from gpuhet.image.corrections.illumination import GRID, divide_light, summarise_lighting
from gpuhet.image.labels import match_cells, renumber
from gpuhet.image.nuclei.find import estimate_diameter
from gpuhet.io.images.listing import find_images
from gpuhet.pipeline.images import measuring
from gpuhet.pipeline.images.feed import batches
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.survey import Pending
from gpuhet.simulation.files import PATTERN
from gpuhet.store.shards import read_shard
from gpuhet_kernels.compiler.dialect import Kernel

RECIPE = Recipe({"1": "DNA", "2": "A"}, (), 16.0, 80.0, 0.0, {}, ("A",), None, FAMILIES)


def make_task(panel, count):
    fields = find_images(panel.folder, pattern=PATTERN).fields[:count]
    pending = tuple(Pending(field, ()) for field in fields)
    return measuring.Task(batches.Feed(panel.folder, "cpu"), pending, RECIPE, save_labels=True)


def test_a_task_gives_the_same_shard_on_each_backend(panel, backend, monkeypatch, tmp_path):
    task = make_task(panel, 4)
    (tmp_path / "expected.h5").write_bytes(measuring.measure_task(task).shard)
    monkeypatch.setattr(batches, "get_backend", lambda _: backend)
    (tmp_path / "found.h5").write_bytes(measuring.measure_task(task).shard)
    for part in ("label", "on_edge", "values", "texture", "histograms", "thumbnails", "outlines"):
        found, expected = (read_shard(tmp_path / f"{n}.h5", part)[0] for n in ("found", "expected"))
        assert np.isclose(found, expected, 1e-3, 1e-3, equal_nan=True).mean() > 0.99, part


@pytest.mark.gpu
def test_a_run_on_the_gpu_agrees_with_one_on_the_cpu(experiment, finished):
    shutil.rmtree(experiment.out)
    found, expected = experiment.run(device="cuda"), gpuhet.open_results(finished.out)
    assert found.provenance["device"] == "cuda"
    np.testing.assert_allclose(found.fields["cells"], expected.fields["cells"], atol=1)
    np.testing.assert_allclose(found.gains.gains, expected.gains.gains, rtol=0.01)
    np.testing.assert_allclose(found.s3.scores, expected.s3.scores, atol=0.1)
    assert found.subtypes.groups.equals(expected.subtypes.groups)


@pytest.mark.cuda_compile
def test_the_stages_use_every_kernel_and_each_compiles_for_the_gpu(panel, monkeypatch):
    pytest.importorskip("cupy")
    from tests.support.nvrtc import COMPILED
    from tests.support.standin import StandInBackend

    backend = StandInBackend()
    monkeypatch.setattr(batches, "get_backend", lambda _: backend)
    measuring.measure_task(make_task(panel, 1))
    field = gpuhet.simulate_field(touching=0.6)
    dna, labels = (backend.to_device(a[None]) for a in (field.images["DNA"], field.nuclei))
    estimate_diameter(backend, dna.astype(np.float32))
    remove_background(backend, dna, 10, grey_level=1)
    summarise_lighting(backend, dna, 16)
    divide_light(backend, dna, np.r_[dna.shape[1:], 0, np.ones(GRID**2)].astype("f4"))
    match_cells(backend, renumber(backend, labels), labels)

    names = (
        module.name for module in pkgutil.walk_packages(gpuhet_kernels.__path__, "gpuhet_kernels.")
    )
    found = (vars(import_module(name)).values() for name in names)
    kernels = {value for values in found for value in values if isinstance(value, Kernel)}
    assert sorted(kernel.body.__name__ for kernel in kernels - COMPILED) == []
