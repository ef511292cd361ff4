"""A worker's task, and the whole run, on each device."""

import shutil

import numpy as np
import pytest

import gpuhet
from gpuhet.io.listing import find_images
from gpuhet.io.panels import PATTERN
from gpuhet.io.shards import read_shard
from gpuhet.pipeline import measuring
from gpuhet.pipeline.recipe import Recipe


def test_a_task_gives_the_same_shard_on_each_backend(panel, backend, monkeypatch, tmp_path):
    fields = find_images(panel.folder, pattern=PATTERN).fields[:4]
    families = ("intensity", "shape", "radial", "texture")
    recipe = Recipe({"1": "DNA", "2": "A"}, (), 16.0, 80.0, 0.0, {}, ("A",), None, families)
    task = measuring.Task(panel.folder, tuple((field, ()) for field in fields), recipe, "cpu")
    (tmp_path / "expected.h5").write_bytes(measuring.measure_task(task).shard)
    monkeypatch.setattr(measuring, "get_backend", lambda _: backend)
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
