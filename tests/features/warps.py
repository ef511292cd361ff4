"""A backend that runs the feature kernels as a GPU would: 32 lanes to an item.

Each lane is a thread that interprets the kernel's Python body, so that an overrun of an array
raises, and a read that no `sync()` protects, or of unwritten scratch, spoils the answer.
"""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import FunctionType

import numpy as np

from gpuhet.backend.cpu import CpuBackend
from gpuhet_kernels.compiler import dialect
from gpuhet_kernels.compiler.dialect import Scratch

LANES = 32


class WarpBackend(CpuBackend):
    def __init__(self):
        self._own, self._values = threading.local(), [None] * LANES
        self._barrier = threading.Barrier(LANES, timeout=60)
        self._intrinsics = {
            dialect.lane: lambda: self._own.lane,
            dialect.lanes: lambda: LANES,
            dialect.sync: self._barrier.wait,
            dialect.sum_lanes: lambda value: self._reduce(sum, value),
            dialect.min_lanes: lambda value: self._reduce(min, value),
            dialect.max_lanes: lambda value: self._reduce(max, value),
            dialect.tail: lambda row, start: row[start:],
        }
        self._translate = cache(self._rebind)

    def _reduce(self, combine, value):
        self._values[self._own.lane] = value
        self._barrier.wait()
        result = combine(self._values)
        self._barrier.wait()
        return result

    def _rebind(self, function):
        names = dict(function.__globals__)
        for name in names.keys() & function.__code__.co_names:
            if callable(names[name]) and names[name] in self._intrinsics:
                names[name] = self._intrinsics[names[name]]
            elif inspect.isfunction(names[name]):
                names[name] = self._translate(names[name])
        return FunctionType(function.__code__, names)

    def launch(self, kernel, n_items, *args):
        if not kernel.body.__name__.startswith(("measure_", "find_moments")):
            return super().launch(kernel, n_items, *args)
        body = self._translate(kernel.body)
        args = [np.full(a.shape, 99, a.dtype) if isinstance(a, Scratch) else a for a in args]

        def run(lane):
            self._own.lane = lane
            try:
                for item in range(n_items):
                    body(item, *args)
                    self._barrier.wait()
            except threading.BrokenBarrierError:
                pass  # another lane has the reason
            except Exception:
                self._barrier.abort()
                raise

        with ThreadPoolExecutor(LANES) as pool:
            list(pool.map(run, range(LANES)))
        assert not self._barrier.broken, "the lanes did not all reach a sync"
