import subprocess
import sys

import numpy as np
import pytest

from gpuhet.backend import ahead, cache
from gpuhet.backend.threads import limit_threads
from gpuhet.features import rehearsals
from gpuhet.features.measure import measure
from gpuhet_kernels.compiler import lowering

SOURCE = """\
import numpy as np
from gpuhet.backend.device import get_backend
from gpuhet_kernels.compiler.dialect import kernel

@kernel
def count(i, out):
    out[i] = i

def rehearse():
    out = np.empty(3)
    get_backend("cpu").launch(count, 3, out)
    return out.tolist()
"""


@pytest.fixture
def rehearse(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHET_CACHE", str(tmp_path / "cache"))
    (tmp_path / "rehearsed.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("rehearsed").rehearse
    del sys.modules["rehearsed"]


@pytest.fixture
def started(monkeypatch):
    processes, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: processes.append(start(*a, **k)) or processes[-1]
    )
    return processes


def test_another_process_compiles_for_this_one_and_only_once(rehearse, started, monkeypatch):
    monkeypatch.delattr(lowering, "compile_kernel")
    with limit_threads(2):
        with ahead.compiling_ahead(rehearse):
            assert started[0].wait() == 0
            assert rehearse() == [0, 1, 2]
        with ahead.compiling_ahead(rehearse):
            assert len(started) == 1


def test_no_process_outlives_the_block(rehearse, started):
    with limit_threads(2), pytest.raises(KeyError), ahead.compiling_ahead(rehearse):
        raise KeyError
    assert started[0].returncode is not None


def test_none_is_started_without_a_spare_core_or_a_cache(rehearse, started, monkeypatch):
    with limit_threads(1), ahead.compiling_ahead(rehearse):
        monkeypatch.setenv("GPUHET_CACHE", __file__)
        assert cache.why_no_cache()
    with limit_threads(2), ahead.compiling_ahead(rehearse):
        assert not started


def test_the_rehearsals_launch_every_feature_kernel_with_the_types_of_a_run(monkeypatch):
    from gpuhet.backend import cpu
    from gpuhet_kernels.compiler.cpu import argument_type

    launched, load = set(), cpu.machine_code

    def record(kernel, args):
        launched.add((kernel, *map(argument_type, args)))
        return load(kernel, args)

    monkeypatch.setattr(cpu, "machine_code", record)
    for rehearsal in rehearsals.IMAGE_REHEARSALS:
        rehearsal()
    rehearsed = set(launched)
    labels = np.arange(4, dtype=np.int32).reshape(2, 2).repeat(20, 0).repeat(20, 1)
    measure({"a": np.float32(labels), "b": np.float32(-labels)}, labels, labels, device="cpu")
    assert launched == rehearsed


def test_a_module_is_imported_on_another_thread(rehearse):
    del sys.modules["rehearsed"]
    ahead.import_ahead("rehearsed", "no_such_module").join()
    assert "rehearsed" in sys.modules
