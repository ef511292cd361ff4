"""Compiled code is rebuilt when its file is damaged, untrusted or out of date."""

import importlib
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from gpuhet.backend import cache, kernels
from gpuhet.backend.device import get_backend
from gpuhet.backend.programs import Program
from gpuhet_kernels.compiler import lowering, sources
from gpuhet_kernels.compiler.dialect import kernel

posix = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs Unix permissions")


@kernel
def square(i, out):
    out[i] = i * i


def squares(numbers):
    return numbers * numbers


def run_kernel():
    kernels._loaded.pop((square, ((np.dtype(np.int64), 1, True),)), None)
    out = np.empty(4, np.int64)
    get_backend("cpu").launch(square, 4, out)
    return out.tolist()


def run_program():
    return Program(squares)(np.arange(4), device="cpu").tolist()


@pytest.fixture(params=[run_kernel, run_program])
def run(request):
    """Get a piece of compiled code as a new process would, and check its answer."""

    def checked():
        assert request.param() == [0, 1, 4, 9]

    return checked


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHET_CACHE", str(tmp_path / "cache"))
    return cache.cache_folder()


@pytest.fixture
def entry(run, folder):
    run()
    (path,) = folder.iterdir()
    return path


def test_a_whole_file_is_used_and_not_written_again(run, entry):
    before = entry.stat().st_ino
    run()
    assert entry.stat().st_ino == before


@pytest.mark.parametrize("damage", ["empty", "cut short", "one bit", "not ours"])
def test_a_damaged_file_is_rebuilt(run, entry, damage):
    whole = entry.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    damaged = {"empty": b"", "cut short": whole[:-40], "one bit": flipped}
    entry.write_bytes(damaged.get(damage, pickle.dumps([1, 2, 3])))
    assert cache.read_entry(entry.name) is None
    run()
    assert cache.read_entry(entry.name)


def test_one_file_cannot_stand_in_for_another(folder):
    cache.write_entry("first", b"code")
    (folder / "first").rename(folder / "second")
    assert cache.read_entry("second") is None


@posix
@pytest.mark.parametrize("mode", [0o720, 0o702, 0o1777])
@pytest.mark.parametrize("shared", ["file", "folder"])
def test_what_other_users_may_write_is_never_loaded(run, entry, shared, mode):
    cache.write_entry(entry.name, b"this would raise or crash if it were loaded")
    (entry if shared == "file" else entry.parent).chmod(mode)
    run()
    assert ("other users may write" in cache.why_no_cache()) == (shared == "folder")


@posix
def test_another_users_folder_is_neither_read_nor_written(folder, monkeypatch):
    cache.write_entry("theirs", b"code")
    monkeypatch.setattr(cache, "_USER", os.getuid() + 1)
    folder = folder.rename(cache.cache_folder())
    cache.write_entry("ours", b"code")
    assert cache.read_entry("theirs") is None
    assert [path.name for path in folder.iterdir()] == ["theirs"]


def test_with_nowhere_to_write_code_is_compiled_in_memory(run, tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # nobody, root included, can make a folder inside it
    monkeypatch.setenv("GPUHET_CACHE", str(tmp_path / "file" / "cache"))
    run()
    assert "cannot be written" in cache.why_no_cache()


def test_a_kernel_that_needs_numba_to_run_is_refused():
    @kernel
    def speak(i):
        print(i)

    with pytest.raises(TypeError, match="outside the dialect"):
        lowering.compile_kernel(speak, "speak", [])


def test_a_new_process_runs_stored_code_without_numba_and_finds_lapack(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, jax, numpy as np\n"
        "from gpuhet.backend.device import get_backend\n"
        "from gpuhet.backend.programs import program\n"
        "from gpuhet_kernels.compiler.dialect import kernel\n"
        "@kernel\n"
        "def angle(i, out):\n"
        "    out[i, i] = np.arctan2(i + 1.0, 0.0)\n"
        "out = np.zeros((2, 2))\n"
        "get_backend('cpu').launch(angle, 2, out)\n"
        "inverse = program(lambda a: jax.numpy.linalg.inv(a))(out, device='cpu')\n"
        "print(round(2 / inverse[1, 1], 4), 'numba' in sys.modules)\n"
    )
    for compiles in (True, False):
        output = subprocess.check_output([sys.executable, script], text=True)
        assert output.split() == ["3.1416", str(compiles)]


@pytest.mark.parametrize(
    ("imports", "expression"),
    [
        ("from gpuhet_example.tuned import SCALE", "SCALE[0]"),
        ("from gpuhet_example import (\n    tuned,\n)", "tuned.SCALE[0]"),
        ("from gpuhet_example.relay import Tuning", "Tuning().scale"),
    ],
)
def test_a_program_follows_the_constants_and_records_that_it_imports(
    tmp_path, monkeypatch, imports, expression
):
    package = tmp_path / "gpuhet_example"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "relay.py").write_text("from gpuhet_example.tuned import Tuning\n")
    (package / "work.py").write_text(f"{imports}\ndef scaled(x):\n    return x * {expression}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for scale in (2, 3):
        (package / "tuned.py").write_text(
            f"from typing import NamedTuple\nSCALE = ({scale},)\n"
            f"class Tuning(NamedTuple):\n    scale: int = {scale}\n"
        )
        sources._read.cache_clear()
        sources.source_digest.cache_clear()
        program = Program(importlib.import_module("gpuhet_example.work").scaled)
        for name in [name for name in sys.modules if name.startswith("gpuhet_example")]:
            del sys.modules[name]
        assert program(np.ones(1), device="cpu") == scale


def test_a_function_that_has_moved_gets_a_new_entry():
    def function():
        pass

    before = cache.entry_name(function)
    function.__module__ = "elsewhere"  # a stored program names its module's classes
    assert cache.entry_name(function) != before


def test_a_cache_that_cannot_be_reached_is_empty(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHET_CACHE", str(tmp_path))
    assert cache.is_empty()
    cache.write_entry("name", b"code")
    assert not cache.is_empty()

    def forbidden(*_, **__):
        raise PermissionError(13, "Permission denied")

    for method in ("mkdir", "stat", "iterdir"):
        monkeypatch.setattr(type(tmp_path), method, forbidden)
    empty = cache.is_empty()
    monkeypatch.undo()
    assert empty
