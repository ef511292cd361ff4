"""Compile kernels for the CPU with Numba."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numba

from gpuhet_kernels.compiler.dialect import NUMBA_OPTIONS, Kernel


def _loop(start: int, stop: int, args: tuple[Any, ...]) -> None:
    for item in range(start, stop):
        body(item, *args)  # type: ignore[name-defined]  # noqa: F821  (bound by compile_kernel)


def _sources(module: ModuleType, found: dict[str, str]) -> dict[str, str]:
    """Collect the source of `module` and of the kernel modules that it takes functions from."""
    if module.__name__ not in found:
        found[module.__name__] = inspect.getsource(module)
        for value in vars(module).values():
            if inspect.isfunction(value) and value.__module__.startswith("gpuhet_kernels."):
                _sources(sys.modules[value.__module__], found)
    return found


@cache
def compile_kernel(kernel: Kernel) -> Callable[[int, int, tuple[Any, ...]], None]:
    """Return `run(start, stop, args)`, which releases the GIL and is cached on disk."""
    # Numba watches only the file of the outermost function, so the rest goes into its name.
    module = sys.modules[kernel.body.__module__]
    constants = {name: value for name, value in vars(module).items() if type(value) in (int, float)}
    digest = hashlib.sha256(repr((_sources(module, {}), constants)).encode()).hexdigest()[:12]
    loop = FunctionType(_loop.__code__, {"__name__": __name__, "body": kernel.body})
    loop.__qualname__ = f"{kernel.body.__name__}_{digest}"
    compiled: Callable[..., None] = numba.njit(nogil=True, cache=True, **NUMBA_OPTIONS)(loop)
    return compiled
