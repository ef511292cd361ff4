"""The GPU's primitives: cupyx.jit kernels, and CuPy."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np
import numpy.typing as npt
from cupyx.scipy import ndimage

from gpuhet.backend.base import Array, Backend, R, T, gaussian_radius
from gpuhet_kernels.compiler.cuda import WARP, compile_kernel
from gpuhet_kernels.compiler.dialect import Kernel, Scratch

BLOCK = 128  # threads
RESIDENT_THREADS = 1 << 18  # what a large GPU runs at once; more workers need only more scratch
SCRATCH_BYTES = 1 << 30  # per launch
BYTES_PER_PIXEL = 64  # a generous peak over the image stages
BATCH_PIXELS = 1 << 27  # fills a large GPU, and keeps indices within 32 bits


@contextmanager
def _copying() -> Iterator[Any]:
    """A stream for copies, which start after the work queued so far and have ended with the block.

    Allocate before it: the pool may hand out memory that queued kernels still use.
    """
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.wait_event(cupy.cuda.get_current_stream().record())
    try:
        yield stream
    finally:
        stream.synchronize()


class CudaBackend(Backend):
    name = "cuda"
    xp = cupy

    def to_device(self, array: Any) -> Array:
        return cupy.asarray(array, order="C")

    def to_host(self, array: Array) -> npt.NDArray[Any]:
        return np.asarray(cupy.asnumpy(array))

    def staging(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        if not math.prod(shape):  # CuPy's pool has no buffer for no bytes
            return np.empty(shape, dtype)
        return np.asarray(cupyx.empty_pinned(shape, dtype))

    def upload(self, *arrays: npt.NDArray[Any]) -> list[Array]:
        targets = [cupy.empty(array.shape, array.dtype) for array in arrays]
        with _copying() as stream:
            for array, target in zip(arrays, targets, strict=True):
                target.set(array, stream=stream)
        return targets

    def download(self, *arrays: Array) -> list[npt.NDArray[Any]]:
        sources = [cupy.ascontiguousarray(array) for array in arrays]
        targets = [self.staging(source.shape, source.dtype) for source in sources]
        with _copying() as stream:
            for source, target in zip(sources, targets, strict=True):
                if source.size:
                    source.get(stream=stream, out=target, blocking=False)
        return targets

    def launch(self, kernel: Kernel, n_items: int, *args: Any) -> None:
        if n_items == 0:
            return
        lanes = WARP if kernel.team else 1
        scratch = tuple(isinstance(a, Scratch) for a in args)
        workers = min(int(n_items), (1 << 30) // lanes)
        if any(scratch):
            sizes = (
                math.prod(a.shape) * np.dtype(a.dtype).itemsize
                for a in args
                if isinstance(a, Scratch)
            )
            fitting = SCRATCH_BYTES // max(sum(sizes), 1)
            workers = max(min(workers, RESIDENT_THREADS // lanes, fitting), 1)
        arrays = (
            cupy.empty((workers, *a.shape), a.dtype) if isinstance(a, Scratch) else a for a in args
        )
        blocks = math.ceil(workers * lanes / BLOCK)
        compile_kernel(kernel, scratch)((blocks,), (BLOCK,), (int(n_items), workers, *arrays))

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return [function(item) for item in items]

    def batch_size(self, pixels: int) -> int:
        free = cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
        return max(min(int(free) // (2 * BYTES_PER_PIXEL), BATCH_PIXELS) // pixels, 1)

    def gaussian(self, batch: Array, sigma: float) -> Array:
        offsets = np.arange(-gaussian_radius(sigma), gaussian_radius(sigma) + 1)
        weights = np.exp(-0.5 * (offsets / sigma) ** 2)
        taps = cupy.asarray(weights / weights.sum(), np.float32)
        return ndimage.correlate1d(ndimage.correlate1d(batch, taps, axis=1), taps, axis=2)
