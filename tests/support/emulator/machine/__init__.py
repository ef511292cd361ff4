"""Build and load the C of this folder, and that of translated kernels."""

import ctypes
import hashlib
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

HERE = Path(__file__).parent
CACHE = HERE.parents[3] / ".pytest_cache" / "emulator"

# As the enums in C have them.
FAULTS = (
    "out of bounds",
    "read of unwritten memory",
    "race",
    "lanes diverged",
    "misaligned",
    "trap",
)
UNUSED, UNWRITTEN, WRITTEN = range(3)

GCC = (
    *("gcc", "-shared", "-fPIC", "-fno-plt", "-Wl,-Bsymbolic", f"-I{HERE}", "-mfma", "-w"),
    # Integers wrap and floats round just where PTX says.
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"),
)


def cached_library(identity, write_source, *options):
    """The path of a library. If it is not there yet, it is built from `write_source(path)`."""
    digest = hashlib.sha256(repr((identity, GCC, options)).encode()).hexdigest()
    path = CACHE / f"{digest[:20]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            draft = path.with_suffix(".draft")
            command = [*GCC, *options, "-o", draft, "-xc", "-", "-lm"]
            subprocess.run(command, input=write_source(path), text=True, check=True)
            draft.replace(path)
    return path


@cache
def machine():
    """The machine's library. Its calls keep the GIL, and kernels find its names when they load."""
    source = "\n".join(f'#include "{path.name}"' for path in sorted(HERE.glob("*.c")))
    identity = [path.read_text() for path in sorted(HERE.glob("*.[ch]"))]
    path = cached_library(identity, lambda _: source, "-O2", "-frounding-math")
    library = ctypes.PyDLL(path, ctypes.RTLD_GLOBAL)
    for name, count in {"on_device": 1, "map": 1, "unmap": 2, "mark": 3, "copy": 3}.items():
        getattr(library, name).argtypes = [ctypes.c_uint64] * count
    library.map.restype = ctypes.c_uint64
    return library


def take_counters(name, count):
    """The values of one of the machine's arrays, which starts again from zeros."""
    counters = (ctypes.c_uint64 * count).in_dll(machine(), name)
    values = list(counters)
    ctypes.memset(counters, 0, ctypes.sizeof(counters))
    return values


def take_faults():
    """Each kind of fault since the last call, with its count and its first line of PTX."""
    counts, lines = (take_counters(name, len(FAULTS)) for name in ("fault_counts", "fault_lines"))
    return [fault for fault in zip(FAULTS, counts, lines, strict=True) if fault[1]]


def view(address, shape, dtype):
    """Memory of either kind as a NumPy array, without any check."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)
