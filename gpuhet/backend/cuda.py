"""The GPU's primitives: cupyx.jit kernels, CuPy and cuCIM."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import cupy
import cupyx
import numpy as np
import numpy.typing as npt
from cucim.skimage import filters

from gpuhet.backend.base import GAUSSIAN_REACH, Array, Backend, R, T
from gpuhet_kernels.compiler.cuda import WARP, compile_kernel
from gpuhet_kernels.compiler.dialect import Kernel, Scratch, without_records

BLOCK = 128  # threads
RESIDENT_THREADS = 1 << 18  # what a large GPU runs at once; more workers need only more scratch
BATCH_PIXELS = 1 << 27  # fills a large GPU, and keeps indices within 32 bits
SCRATCH_BYTES = 1 << 30  # at most, for a launch
BYTES_PER_PIXEL = 64  # a generous peak over the image stages, without their scratch
# Of the memory that is free at the time. The rest is for the batches that come and go meanwhile.
BATCH_SHARE = 1 / 2
SCRATCH_SHARE = 1 / 4

_TURN = threading.Lock()
_LAUNCHING = threading.Lock()  # a first launch parses source, which is not safe on two threads
# By card. CuPy's pool keeps the memory of each stream apart, so streams are used again.
_idle_streams: defaultdict[int, list[Any]] = defaultdict(list)


def _free_bytes() -> int:
    """What the card and CuPy's pool can still give, within any limit that is set on the pool."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return int(min(free, (pool.get_limit() or math.inf) - pool.used_bytes()))


def _as_single(argument: Any) -> Any:
    """What a kernel that is `single_on_gpu` gets for an argument."""
    if getattr(argument, "dtype", int) != np.float64:
        return argument
    if isinstance(argument, Scratch):
        return replace(argument, dtype=np.float32)
    return argument.astype(np.float32)


def _allocate(scratch: Scratch, workers: int) -> Array:
    return (cupy.zeros if scratch.zeroed else cupy.empty)((workers, *scratch.shape), scratch.dtype)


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
        stream = cupy.cuda.get_current_stream()
        targets = [cupy.empty(array.shape, array.dtype) for array in arrays]
        for array, target in zip(arrays, targets, strict=True):
            target.set(array, stream=stream)
        stream.synchronize()
        return targets

    def download(self, *arrays: Array) -> list[npt.NDArray[Any]]:
        sources = [cupy.ascontiguousarray(array) for array in arrays]
        targets = [self.staging(source.shape, source.dtype) for source in sources]
        for source, target in zip(sources, targets, strict=True):
            if source.size:
                source.get(out=target, blocking=False)
        cupy.cuda.get_current_stream().synchronize()
        return targets

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        idle = _idle_streams[cupy.cuda.Device().id]
        try:
            stream = idle.pop()
        except IndexError:
            stream = cupy.cuda.Stream(non_blocking=True)
        try:
            with stream:
                yield
        finally:
            stream.synchronize()
            idle.append(stream)

    @contextmanager
    def turn(self) -> Iterator[None]:
        # All turns use one stream, and so the same part of the pool.
        own, shared = cupy.cuda.get_current_stream(), cupy.cuda.Stream.null
        with _TURN, shared:
            shared.wait_event(own.record())
            try:
                yield
            finally:
                own.wait_event(shared.record())

    def launch(self, kernel: Kernel, n_items: int, *arguments: Any) -> None:
        if n_items == 0:
            return
        args = [_as_single(a) if kernel.single else a for a in without_records(arguments)]
        lanes = WARP if kernel.team else 1
        is_scratch = tuple(isinstance(a, Scratch) for a in args)
        workers = min(int(n_items), (1 << 30) // lanes)
        if any(is_scratch):
            room = min(int(SCRATCH_SHARE * _free_bytes()), SCRATCH_BYTES)
            fitting = room // max(sum(a.nbytes for a in args if isinstance(a, Scratch)), 1)
            workers = max(min(workers, RESIDENT_THREADS // lanes, fitting), 1)
        arrays = (_allocate(a, workers) if isinstance(a, Scratch) else a for a in args)
        blocks = math.ceil(workers * lanes / BLOCK)
        arguments = int(n_items), workers, *arrays
        with _LAUNCHING:
            compile_kernel(kernel, is_scratch)((blocks,), (BLOCK,), arguments)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return [function(item) for item in items]

    def batch_size(self, pixels: int) -> int:
        fitting = int(BATCH_SHARE * _free_bytes()) // BYTES_PER_PIXEL
        return max(min(fitting, BATCH_PIXELS) // pixels, 1)

    def gaussian(self, batch: Array, sigma: float) -> Array:
        return filters.gaussian(
            batch, sigma, mode="reflect", truncate=GAUSSIAN_REACH, channel_axis=0
        )
