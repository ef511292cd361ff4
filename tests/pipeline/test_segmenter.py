"""The user's own function outlines the cells, and a results folder can never make it run."""

import functools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import gpuhet
from gpuhet.cli import main
from gpuhet.pipeline.images.masks.fingerprint import fingerprint
from tests.support.labels import assert_labels_match, saved_labels
from tests.support.panels import Experiment

QUIET = {"report": False, "progress": False}
MODULE = """
from pathlib import Path
import numpy as np

Path(__file__).with_name("imported").touch()
SIDE = {side}

def squares(images):
    y, x = np.indices(images["DNA"].shape)
    return (y % 32 < SIDE) * (x % 32 < SIDE) * (y // 32 * 1000 + x // 32 + 100_000)
"""


def squares(shape, side):
    y, x = np.indices(shape)
    return (y % 32 < side) * (x % 32 < side) * (y // 32 * 8 + x // 32 + 1)


@pytest.fixture(scope="module")
def small(panel, tmp_path_factory):
    """The first site of each well of one plate, not yet run."""
    experiment = Experiment(tmp_path_factory.mktemp("small"))
    shutil.copytree(panel.folder, experiment.images)
    for plate, well, site in panel.fields.query("plate != 'P1' or site > 1").to_numpy()[:, :3]:
        for channel in (1, 2, 3):
            experiment.image(plate, well, site, channel).unlink(missing_ok=True)
    return experiment


@pytest.fixture
def named(small, tmp_path, monkeypatch):
    """A finished run whose segmenter is in the working folder."""
    experiment = small.copy(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "mine.py").write_text(MODULE.format(side=10))
    assert main(experiment.arguments("--segmenter", "mine:squares", "--no-quality")) == 0
    return experiment


def areas(out, column="nucleus_area"):
    return set(gpuhet.read_cells(out, [column], excluded=True)[column])


def test_a_pair_gives_nuclei_and_cells_and_each_field_is_outlined_once(small, tmp_path):
    experiment, calls = small.copy(tmp_path), []

    def outline(images):
        calls.append(sorted(images))
        shape = images["DNA"].shape
        images["DNA"][:] = 0  # its own copy
        return squares(shape, 10) * 3, squares(shape, 20).astype(np.float32)

    for _ in range(2):
        results = experiment.run(segmenter=outline, save_labels=True, quality=False)
    assert len(calls) == len(results.fields)
    assert ["A", "B", "DNA"] in calls
    assert areas(experiment.out) == {100} and areas(experiment.out, "cell_area") == {400}
    assert max(areas(experiment.out, "DNA_nucleus_mean")) > 0
    assert_labels_match(experiment.out)
    nuclei, _ = saved_labels(experiment.out, "P1", "A01", 1)
    np.testing.assert_array_equal(nuclei, squares(nuclei.shape, 10) * 3)


def test_whole_cells_alone_get_gpuhets_nuclei(small, panel, tmp_path):
    experiment, truth = small.copy(tmp_path), panel.render("P1", "A01", 1)
    experiment.run(segmenter=lambda _: (None, truth.bodies), save_labels=True, quality=False)
    nuclei, cells = saved_labels(experiment.out, "P1", "A01", 1)
    assert np.mean((cells > 0) == (truth.bodies > 0)) > 0.97
    assert np.mean((nuclei > 0) == (truth.nuclei > 0)) > 0.97
    assert_labels_match(experiment.out)


def test_an_edited_module_measures_again(named, reads):
    named.run(segmenter="mine:squares", quality=False)
    assert not reads and areas(named.out) == {100}
    (named.folder / "mine.py").write_text(MODULE.format(side=12))
    named.run(segmenter="mine:squares", quality=False)
    assert areas(named.out) == {144}


def test_a_results_folder_never_imports_its_segmenter(named, small, tmp_path):
    del sys.modules["mine"]
    (tmp_path / "imported").unlink()
    gpuhet.open_results(named.out)
    gpuhet.run(named.out, seed=1, **QUIET)
    gpuhet.run(named.out, out=tmp_path / "variant", **QUIET)
    gpuhet.run(named.out / "settings.toml", out=named.out, **QUIET)
    (named.out / "store/results.h5").write_bytes(b"damaged")
    assert gpuhet.run(named.out, **QUIET).settings["segmenter"] == "mine:squares"
    assert areas(named.out) == areas(tmp_path / "variant") == {100}
    new = {"out": tmp_path / "new", **QUIET}
    for attempt in (
        lambda: gpuhet.run(named.out, diameter=20, **QUIET),
        lambda: gpuhet.run(named.out, save_labels=True, **QUIET),
        lambda: gpuhet.run(named.out / "settings.toml", **new),
        lambda: small.run(reference=named.out, **new),
        lambda: gpuhet.preview(named.out),
    ):
        with pytest.raises(gpuhet.InputError, match="Name the segmenter again"):
            attempt()
    assert not (tmp_path / "imported").exists()
    gpuhet.run(named.out, segmenter="mine:squares", save_labels=True, **QUIET)
    assert_labels_match(named.out)


@pytest.mark.parametrize("place", ["out/settings (1).toml", "settings.toml", "experiment.toml"])
def test_saved_settings_run_no_code_wherever_they_go(named, tmp_path, place):
    del sys.modules["mine"]
    (tmp_path / "imported").unlink()
    copy = shutil.copy(named.out / "settings.toml", tmp_path / place.replace("out", named.out.name))
    new = {"out": tmp_path / "new", **QUIET}
    for attempt in (
        lambda: gpuhet.run(copy, **new),
        lambda: gpuhet.preview(copy),
        lambda: gpuhet.run(**gpuhet.open_results(named.out).settings, **new),
    ):
        with pytest.raises(gpuhet.InputError, match="Name the segmenter again"):
            attempt()
    assert not (tmp_path / "imported").exists()
    gpuhet.run(copy, segmenter="mine:squares", **new)
    assert areas(tmp_path / "new") == {100}


def test_the_preview_shows_the_segmenters_outlines(small, tmp_path, monkeypatch):
    pictures = []
    module = sys.modules[gpuhet.preview.__module__]
    monkeypatch.setattr(module, "write_preview", lambda shown, *_: pictures.extend(shown))
    keywords = small.keywords | {"out": tmp_path, "fields": 1}
    gpuhet.preview(small.images, segmenter=lambda i: squares(i["DNA"].shape, 9) * 5, **keywords)
    assert pictures[0].title.endswith(": 64 cells")


@pytest.mark.parametrize(
    ("segmenter", "words"),
    [
        # The plates are measured side by side, so either may fail first.
        (lambda images: images["GFP"], r"failed on the field P[12]/\w+/1, with KeyError: 'GFP'"),
        (lambda images: np.ones((9, 9), int), r"shaped \(9, 9\), not \(256, 256\)"),
        (lambda images: images["DNA"] > 500, "boolean mask"),
        (lambda images: 255 * (images["DNA"] > 500), "a mask of 0 and 255"),
        (lambda images: (None, images["DNA"]), "its image of cells .* an image and not labels"),
        (lambda images: None, "returned nothing"),
        (lambda images: (images["DNA"], [], []), "returned 3 things"),
        ("no_such_module:f", "cannot be loaded: ModuleNotFoundError"),
        ("math:pi", "is not a function"),
        ("cellpose", "'module:function'"),
    ],
)
def test_a_faulty_segmenter_stops_the_run_and_says_why(small, tmp_path, segmenter, words):
    with pytest.raises(gpuhet.InputError, match=words):
        small.run(out=tmp_path, segmenter=segmenter, diameter=16, illumination=False)


NOTEBOOK = """
import dataclasses, functools, numpy as np
LIMITS, KERNEL = {"low": 1}, np.ones(3)
@functools.cache
def helper(size=2): return size + 3
@dataclasses.dataclass
class Model:
    level: float
    def __call__(self, images): return [x * 4 for x in images if x in {"a", "b", "c"}]
def make(gain):
    return lambda images, extra: model(images) + gain + helper() + LIMITS["low"] + KERNEL
model = Model(5)
function = functools.partial(make(6), extra=7)
"""


@functools.cache
def notebook_key(source):
    names = {"__name__": __name__}
    exec(source, names)
    return fingerprint(names["function"])


@pytest.mark.parametrize("old", [": 1", "ones", "=2", "+ 3", "* 4", "(5", "(6", "=7"])
def test_the_key_follows_code_constants_helpers_and_arguments(old):
    new = "zeros" if old == "ones" else old + "0"
    assert notebook_key(NOTEBOOK.replace(old, new)) != notebook_key(NOTEBOOK)
    assert notebook_key("# a remark\n" + NOTEBOOK) == notebook_key(NOTEBOOK)


def test_the_key_is_the_same_in_every_process():
    program = f"{NOTEBOOK}from {fingerprint.__module__} import fingerprint as f; print(f(function))"
    keys = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | seed)
        for seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    }
    assert len(keys) == 1
