"""Load and call a kernel's machine code. This needs LLVM but not Numba, which is slow to start.

The code is one C function of `(start, stop, words)`. Each argument takes a 64-bit word: a scalar's
value, or the address of an array's C structure, where the code finds its data, shape and strides.
"""

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm

from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.compiler.sources import source_digest

COMPILER_DIGEST = source_digest(str(Path(__file__).with_name("lowering.py")))
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
_LOADING = threading.Lock()
_HEADER = object.__basicsize__  # bytes of a Python object before its type's fields
_CACHE_LINE = 64  # bytes
_SCALAR_FORMATS = {"f": "d", "i": "q", "u": "q", "b": "?7x"}  # by the dtype's kind

# An argument's dtype, its number of axes (None for a scalar), and whether it is C-contiguous.
ArgumentType = tuple[np.dtype[Any], int | None, bool]


class Processor(NamedTuple):
    """What machine code is made for."""

    triple: str
    name: str
    features: str


@cache
def processor() -> Processor:
    """This machine's processor."""
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def target_machine() -> Any:
    """LLVM's code generator for this machine's processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = processor()
    target = llvm.Target.from_triple(triple)
    reloc = "static" if target.name.startswith("x86") else "default"  # as a JIT needs it
    return target.create_target_machine(name, features, opt=3, reloc=reloc, jit=True)


@cache
def _engine() -> Any:
    machine, empty = target_machine(), llvm.parse_assembly("")
    empty.triple = processor().triple
    return llvm.create_mcjit_compiler(empty, machine)


def argument_type(value: Any) -> ArgumentType:
    """What a kernel's code depends on, of one of its arguments."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous
    if isinstance(value, Scratch):
        return np.dtype(value.dtype), len(value.shape), True
    return np.dtype(type(value)), None, True


def _allocate(scratch: Scratch) -> Any:
    """Start it on a cache line, so that its packs do not straddle two."""
    room = (np.zeros if scratch.zeroed else np.empty)(scratch.nbytes + _CACHE_LINE, np.uint8)
    return np.ndarray(scratch.shape, scratch.dtype, room, -room.ctypes.data % _CACHE_LINE)


class MachineCode:
    """A kernel that is ready to run on arguments of the given types."""

    def __init__(self, code: bytes, symbol: str, types: Sequence[ArgumentType]) -> None:
        with _LOADING:
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self._function = _PROTOTYPE(engine.get_function_address(symbol))
        self._symbol = symbol
        formats = (_SCALAR_FORMATS[dtype.kind] if axes is None else "P" for dtype, axes, _ in types)
        self._words = struct.Struct("".join(formats))

    def __call__(self, start: int, stop: int, args: Sequence[Any]) -> None:
        """Run items `start` to `stop - 1` with private scratch space, releasing the GIL."""
        args = [_allocate(a) if isinstance(a, Scratch) else a for a in args]
        words = [id(a) + _HEADER if isinstance(a, np.ndarray) else a for a in args]
        if self._function(start, stop, self._words.pack(*words)):
            raise RuntimeError(f"The kernel {self._symbol} raised an exception.")
