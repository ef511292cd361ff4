"""Compile kernels for an H100 with no GPU at hand."""

import hashlib
from functools import cache
from pathlib import Path
from unittest import mock

import cupy
import numpy as np
from cuda.core import Program, ProgramOptions
from cuda.pathfinder import find_nvidia_header_directory
from cupyx.jit import _compile, _cuda_typerules, _cuda_types

from gpuhet_kernels.compiler.cuda import compile_kernel
from gpuhet_kernels.compiler.dialect import Scratch

HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")  # as CuPy prepends them
COMPILED = set()
CUBINS = Path(__file__).parents[2] / ".pytest_cache" / "sm90"


def _type(value):
    if isinstance(value, Scratch):
        return _cuda_types.CArray(value.dtype, len(value.shape) + 1, True, True)
    if isinstance(value, np.ndarray):
        return _cuda_types.CArray(value.dtype, value.ndim, True, True)
    return _cuda_typerules.get_ctype_from_scalar("numpy", value)


@cache
def _cubin(raw, types):
    attributes = ['extern "C"', "__global__"]
    with mock.patch("cupy._core._full_mask", return_value=0xFFFFFFFF):  # it asks the device
        result = _compile.transpile(raw._func, attributes, "numpy", types, _cuda_types.void)
    include = Path(cupy.__file__).parent / "_core" / "include"
    folders = [include, *(include / "cupy" / "_cccl" / n for n in ("cub", "thrust", "libcudacxx"))]
    options = ProgramOptions(
        arch="sm_90",
        std="c++17",
        include_path=[*map(str, folders), find_nvidia_header_directory("cudart")],
        define_macro=["CUPY_JIT_MODE", "CUB_DISABLE_BF16_SUPPORT"],
        device_as_default_execution_space=True,
    )
    source = "".join(f'#include "cupy/{name}"\n' for name in HEADERS) + result.code
    path = CUBINS / f"{raw._func.__name__}-{hashlib.sha256(source.encode()).hexdigest()[:16]}.cubin"
    if not path.exists():
        CUBINS.mkdir(parents=True, exist_ok=True)
        path.write_bytes(Program(source, code_type="c++", options=options).compile("cubin").code)
    return path


def compile_for_sm90(kernel, args):
    """Return the cubin file of `kernel` for arguments like `args`."""
    raw = compile_kernel(kernel, tuple(isinstance(a, Scratch) for a in args))
    cubin = _cubin(raw, tuple(_type(a) for a in (1, 1, *args)))
    COMPILED.add(kernel)
    return cubin
