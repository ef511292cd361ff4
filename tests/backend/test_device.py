"""Choosing the device: what is installed for it, which card, and whose memory."""

import sys
import warnings
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest

from gpuhet.analysis import kmeans
from gpuhet.backend import device
from gpuhet.backend.programs import jax_device, program
from gpuhet.backend.threads import limit_threads, parallel_map
from gpuhet.core.errors import InputError


def module(name, **contents):
    return SimpleNamespace(__spec__=ModuleSpec(name, None), **contents)


@pytest.fixture
def installed(monkeypatch):
    """A machine with a GPU, and the modules of a whole installation for a test to spoil."""
    cuda = module(
        "cupy.cuda",
        cublas=None,
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        Device=lambda: SimpleNamespace(id=0),
    )
    modules = {
        "cupy": module("cupy", __version__="14.2.0", is_available=lambda: True, cuda=cuda),
        "cupy.cuda": cuda,
        "cuda.pathfinder": module("cuda.pathfinder", find_nvidia_header_directory=lambda _: "/"),
        "cucim": module("cucim"),
        "jax_plugins": module("jax_plugins"),
    }
    for name, contents in modules.items():
        monkeypatch.setitem(sys.modules, name, contents)
    monkeypatch.setattr(device, "has_driver", lambda: True)
    device.why_no_gpu.cache_clear()
    yield modules
    device.why_no_gpu.cache_clear()


def unloadable():
    raise RuntimeError("libnvrtc.so.13\n  was not found")


SPOILED = {
    "CuPy 13.6.0 is older than 14.2": lambda m: setattr(m["cupy"], "__version__", "13.6.0"),
    "lacks cuCIM": lambda _: sys.modules.update(cucim=None),
    "lacks JAX's CUDA plugin": lambda _: sys.modules.update(jax_plugins=None),
    "lacks CUDA's headers": lambda m: vars(m["cuda.pathfinder"]).update(
        find_nvidia_header_directory=lambda _: None
    ),
    "cublas": lambda m: delattr(m["cupy.cuda"], "cublas"),
    "libnvrtc.so.13 was not": lambda m: setattr(m["cupy.cuda"].nvrtc, "getVersion", unloadable),
}


@pytest.mark.parametrize("cause", SPOILED)
def test_an_old_or_incomplete_installation_is_told_once_what_to_install(installed, cause):
    SPOILED[cause](installed)
    advice = rf"{cause}.*pip install 'gpuhet\[cuda13\]'"
    with pytest.raises(InputError, match=advice):
        device.resolve_device("cuda")
    with pytest.warns(UserWarning, match=advice) as said:
        assert [device.resolve_device("auto") for _ in range(2)] == ["cpu", "cpu"]
    assert len(said) == 1


@pytest.mark.parametrize(("has_card", "chosen"), [(True, "cuda"), (False, "cpu")])
def test_nothing_is_said_of_a_whole_installation_or_without_a_card(installed, has_card, chosen):
    installed["cupy"].is_available = lambda: has_card
    with warnings.catch_warnings(action="error"):
        assert device.resolve_device("auto") == chosen


@pytest.mark.gpu
def test_importing_cuml_leaves_cupy_its_pool(tmp_path, monkeypatch):
    import cupy

    (tmp_path / "cuml").mkdir()
    (tmp_path / "cuml/__init__.py").write_text("import cupy\ncupy.cuda.set_allocator(None)")
    (tmp_path / "cuml/cluster.py").write_text("KMeans = None")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("cuml", "cuml.cluster"):  # both are as they were after the test
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
    allocator = cupy.cuda.get_allocator()
    kmeans.check_kmeans_method("cuml")
    assert cupy.cuda.get_allocator() == allocator


@program
def doubled(values):
    return 2 * values


@pytest.mark.gpu
def test_cupys_pools_are_emptied_for_a_program():
    backend = device.get_backend("cuda")
    backend.download(backend.xp.zeros(1 << 20))
    pool, pinned = backend.xp.get_default_memory_pool(), backend.xp.get_default_pinned_memory_pool()
    assert pool.free_bytes() >= 8 << 20
    assert doubled(np.ones(1), device="cuda") == 2
    assert (pool.free_bytes(), pinned.n_free_blocks()) == (0, 0)


@pytest.mark.gpu
def test_jax_uses_the_callers_card_on_every_thread(emulator):
    import cupy

    for card in (1, 0):
        with cupy.cuda.Device(card), limit_threads(2):
            chosen = [device.resolve_device("cuda")] * 2
            assert [target.id for target in parallel_map(jax_device, chosen)] == [card] * 2
            assert doubled(np.ones(1), device="cuda") == 2
