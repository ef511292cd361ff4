"""The CPU's kernels, from memory, from the cache or from the compiler."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite

from gpuhet.backend.cache import entry_name, read_entry, write_entry
from gpuhet_kernels.compiler.cpu import (
    COMPILER_DIGEST,
    ArgumentType,
    MachineCode,
    argument_type,
    processor,
)
from gpuhet_kernels.compiler.dialect import Kernel

_loaded: dict[tuple[Kernel, tuple[ArgumentType, ...]], MachineCode] = {}
_LOCK = threading.Lock()


def machine_code(kernel: Kernel, args: Sequence[Any]) -> MachineCode:
    """A kernel's code for arguments like `args`."""
    key = (kernel, tuple(map(argument_type, args)))
    if code := _loaded.get(key):
        return code
    with _LOCK:
        if key not in _loaded:
            _loaded[key] = _load(*key)
    return _loaded[key]


def compiler_identity() -> tuple[Any, ...]:
    """All but its own source and arguments that a kernel's code depends on."""
    # Each release of Numba has its own of llvmlite, which is the quicker to ask.
    return COMPILER_DIGEST, llvmlite.__version__, os.environ.get("NUMBA_BOUNDSCHECK"), processor()


def _load(kernel: Kernel, types: tuple[ArgumentType, ...]) -> MachineCode:
    name = entry_name(kernel.body, kernel.digest, types, compiler_identity())
    code = read_entry(name)
    if code is None:
        from gpuhet_kernels.compiler.lowering import compile_kernel

        code = compile_kernel(kernel, name, types)
        write_entry(name, code)
    return MachineCode(code, name, types)
