"""Thrust's sorts and cuBLAS's matrix product come precompiled, so NumPy does their work."""

import sys
from functools import wraps
from types import ModuleType

import cupy
import numpy as np
import scipy.sparse.linalg
from cupy_backends.cuda import libs

from tests.support.emulator.driver import DRIVER
from tests.support.emulator.machine import WRITTEN, machine, view

CUBLAS_TYPES = {0: np.float32, 1: np.float64}
CUBLAS_CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_GEMM_DEFAULT_TENSOR_OP": 99,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_PEDANTIC": 69,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_64F_PEDANTIC": 71,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
}


def _queued(work):
    """Have `work` wait its turn on the current stream, as a kernel does."""

    @wraps(work)
    def launch(*arguments):
        DRIVER.launches[work.__name__] += 1
        DRIVER.stream(cupy.cuda.get_current_stream().ptr).add(lambda: work(*arguments))

    return launch


def _write(address, values):
    view(address, values.shape, values.dtype)[:] = values
    machine().mark(address, values.nbytes, WRITTEN)


@_queued
def sort(dtype, data, _keys, shape, descending=False):
    assert not descending
    view(data, tuple(shape), dtype).sort(kind="stable")


@_queued
def argsort(dtype, order, data, _keys, shape, descending=False):
    assert not descending
    _write(order, view(data, tuple(shape), dtype).argsort(kind="stable"))


@_queued
def lexsort(dtype, order, keys, n_keys, length):
    _write(order, np.lexsort(view(keys, (n_keys, length), dtype)))


def gemm(_handle, flip_a, flip_b, m, n, k, alpha, a, kind, lda, b, _kind, ldb, beta, c, *rest):
    """c = a b, with all three stored column by column."""
    dtype = CUBLAS_TYPES[kind]
    assert (view(alpha, (), dtype), view(beta, (), dtype), rest[1]) == (1, 0, m)

    def matrix(address, rows, columns, pitch, flipped):
        if flipped:
            return matrix(address, columns, rows, pitch, False).T
        return view(address, (columns, pitch), dtype)[:, :rows].T

    def product():
        _write(c, (matrix(a, m, k, lda, flip_a) @ matrix(b, k, n, ldb, flip_b)).T)

    _queued(product)()


def replace_libraries():
    vars(cupy.cuda.thrust).update(sort=sort, argsort=argsort, lexsort=lexsort)
    cublas = libs.cublas = sys.modules[f"{libs.__name__}.cublas"] = ModuleType("cublas")
    vars(cublas).update(CUBLAS_CONSTANTS, gemmEx=gemm, create=lambda: 1)
    for name in ("destroy", "setStream", "setPointerMode", "setMathMode"):
        setattr(cublas, name, lambda *_: None)
    cublas.getPointerMode = cublas.getMathMode = lambda *_: 0
    # cuCIM's segmentation imports cuSPARSE's solvers, for its random walker alone.
    sys.modules["cupyx.scipy.sparse.linalg"] = scipy.sparse.linalg
