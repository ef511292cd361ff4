"""The CPU's primitives: compiled kernels on the shared pool, and OpenCV."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from time import perf_counter
from typing import Any

import cv2
import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import GAUSSIAN_REACH, Array, Backend, R, T
from gpuhet.backend.kernels import machine_code
from gpuhet.backend.threads import parallel_map, thread_count
from gpuhet_kernels.compiler.dialect import Kernel, without_records

BATCH_PIXELS = 1 << 22  # spreads Python's share of a batch, during which other threads may wait
CHUNKS_PER_THREAD = 3  # evens out items of unequal cost
PROBE_SHARE = 16  # a launch times this fraction of its items to see whether threads would pay
THREADED_SECONDS = 3e-4  # about what waking the pool costs


class CpuBackend(Backend):
    name = "cpu"
    xp = np

    def to_device(self, array: Any) -> Array:
        return np.ascontiguousarray(array)

    def to_host(self, array: Array) -> npt.NDArray[Any]:
        return np.asarray(array)

    def launch(self, kernel: Kernel, n_items: int, *arguments: Any) -> None:
        args = without_records(arguments)
        run, n_items, threads = machine_code(kernel, args), int(n_items), thread_count()
        if threads == 1:
            return run(0, n_items, args)
        done, started = n_items // PROBE_SHARE, perf_counter()
        run(0, done, args)
        if done and (perf_counter() - started) * PROBE_SHARE < THREADED_SECONDS:
            return run(done, n_items, args)
        chunks = max(min(threads * CHUNKS_PER_THREAD, n_items - done), 1)
        edges = (done + (n_items - done) * i // chunks for i in range(chunks + 1))
        parallel_map(lambda span: run(span[0], span[1], args), pairwise(edges))

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return parallel_map(function, items)

    def batch_size(self, pixels: int) -> int:
        return max(BATCH_PIXELS // pixels, 1)

    def gaussian(self, batch: Array, sigma: float) -> Array:
        size = (2 * int(GAUSSIAN_REACH * sigma + 0.5) + 1,) * 2
        out = np.empty_like(batch)
        for field, smooth in zip(batch, out, strict=True):
            cv2.GaussianBlur(field, size, sigma, smooth, sigma, cv2.BORDER_REFLECT)
        return out
