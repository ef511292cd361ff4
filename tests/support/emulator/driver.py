"""The part of CUDA's runtime and driver that CuPy calls, under CuPy's names for it."""

import ctypes
import itertools
import math
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tests.support.emulator.machine import WRITTEN, machine, take_counters, take_faults, view
from tests.support.emulator.ptx import Module, load_module
from tests.support.emulator.streams import MACHINE, Stream

CARDS = 2
MEMORY = 1 << 32  # bytes on each card, unless a test sets `capacity`
MAX_THREADS = 1024  # in a block
MAX_PARAMETER_BYTES = 4096
OURS = "launch_"  # begins the names of gpuhet's kernels, the only ones that are checked for races

# CUDA's numbers.
PAGEABLE, PINNED, DEVICE = range(3)
NOT_READY = 600
LEGACY_STREAMS = (0, 1)
ATTRIBUTES = {
    1: MAX_THREADS,
    8: 48 << 10,  # shared memory for a block
    10: 32,  # the size of a warp
    16: 132,  # multiprocessors
    75: 9,  # compute capability 9.0
}


@dataclass(frozen=True)
class Function:
    module: Module
    name: str
    parameter_sizes: list[int]


class _Current(threading.local):
    card = 0


class Driver:
    """Tests may read what it has seen, and set its `capacity`."""

    def __init__(self):
        self.reset()
        self._faults = []
        self.allocations = {}  # by address: the card and the size
        self.pinned = {}  # by address: the array
        self._current = _Current()
        self._streams = defaultdict(Stream)  # by card and handle
        self._objects = {}  # events, modules and functions, by handle
        self._handles = itertools.count(16)

    def reset(self):
        self.capacity = MEMORY
        self.launches = Counter()  # by kernel
        self.float_operations = defaultdict(lambda: np.zeros(2, int))  # float32, float64
        self.cards_used = set()
        self.waits = 0  # of the host for a stream

    def take_faults(self):
        """Run all that is queued, and describe the faults since the last call."""
        self.deviceSynchronize()
        faults, self._faults = self._faults, []
        return faults

    def stream(self, handle):
        return self._streams[self.getDevice(), 0 if handle in LEGACY_STREAMS else handle]

    def _handle(self, value=None):
        handle = next(self._handles)
        self._objects[handle] = value
        return handle

    def _note_faults(self, where, path=None):
        for kind, count, line in take_faults():
            place = f", first at {path}:{line}" if path else ""
            self._faults.append(f"{kind} in {where}, {count} times{place}")

    def _ignore(self, *_):
        pass

    _ensure_context = funcSetAttribute = moduleUnload = streamDestroy = eventDestroy = _ignore

    # Cards

    def getDeviceCount(self):
        return CARDS

    def getDevice(self):
        return self._current.card

    def setDevice(self, card):
        self._current.card = card

    def ctxGetCurrent(self):
        return 1

    def runtimeGetVersion(self):
        return 13000

    ctxGetDevice, driverGetVersion = getDevice, runtimeGetVersion

    def deviceGetAttribute(self, attribute, _card):
        return ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, _card):
        return {"name": b"emulated H100", "warpSize": ATTRIBUTES[10]}

    def deviceSynchronize(self):
        for stream in list(self._streams.values()):
            stream.synchronise()

    # Streams and events

    def streamCreate(self, *_):
        return self._handle()

    streamCreateWithFlags = streamCreateWithPriority = streamCreate
    eventCreate = eventCreateWithFlags = streamCreate

    def streamIsCapturing(self, _stream):
        return 0

    def streamSynchronize(self, stream):
        self.waits += 1
        self.stream(stream).synchronise()

    def streamWaitEvent(self, stream, event, *_):
        self.stream(stream).add(self._objects[event].wait)

    def eventRecord(self, event, stream):
        self._objects[event] = self.stream(stream).record()

    def eventSynchronize(self, event):
        self.waits += 1
        self._objects[event].wait()

    def eventQuery(self, event):
        return 0 if self._objects[event].happened else NOT_READY

    # Memory

    def memGetInfo(self):
        sizes = (size for card, size in list(self.allocations.values()) if card == self.getDevice())
        return self.capacity - sum(sizes), self.capacity

    def malloc(self, size):
        address = machine().map(size)
        self.allocations[address] = self.getDevice(), size
        return address

    def free(self, address):
        self.deviceSynchronize()
        machine().unmap(address, self.allocations.pop(address)[1])

    def hostAlloc(self, size, _flags):
        array = np.full(size, 0xA5, np.uint8)
        self.pinned[array.ctypes.data] = array
        return array.ctypes.data

    def freeHost(self, address):
        self.deviceSynchronize()
        del self.pinned[address]

    def pointerGetMemoryType(self, address):
        if machine().on_device(address):
            return DEVICE
        spans = list(self.pinned.items())
        return PINNED if any(0 <= address - start < len(a) for start, a in spans) else PAGEABLE

    def memcpyAsync(self, target, source, size, _kind, stream):
        """Pageable memory is read at once, and has been written when the call returns."""
        is_staged = self.pointerGetMemoryType(source) == PAGEABLE
        staged = view(source, size, np.uint8).copy() if is_staged else None

        def copy():
            machine().copy(target, staged.ctypes.data if is_staged else source, size)
            self._note_faults("a copy")

        self.stream(stream).add(copy)
        if self.pointerGetMemoryType(target) == PAGEABLE:
            self.stream(stream).synchronise()

    def memcpy(self, target, source, size, kind):
        self.memcpyAsync(target, source, size, kind, 0)
        self.streamSynchronize(0)

    def memsetAsync(self, address, value, size, stream):
        def fill():
            ctypes.memset(address, value, size)
            machine().mark(address, size, WRITTEN)

        self.stream(stream).add(fill)

    def memset(self, address, value, size):
        self.memsetAsync(address, value, size, 0)

    # Kernels

    def moduleLoadData(self, image):
        with MACHINE:
            return self._handle(load_module(image.rstrip(b"\0").decode()))

    def moduleGetFunction(self, handle, name):
        module = self._objects[handle]
        return self._handle(Function(module, name, module.parameter_sizes(name)))

    def funcGetAttribute(self, attribute, _function):
        return MAX_THREADS if attribute == 0 else 0

    def launchKernel(self, handle, *arguments):
        function, grid, block = self._objects[handle], arguments[:3], arguments[3:6]
        _shared_bytes, stream, places, _extra = arguments[6:]
        name, sizes = function.name, function.parameter_sizes
        too_large = math.prod(block) > MAX_THREADS or grid[0] >= 1 << 31 or max(grid[1:]) >= 1 << 16
        if too_large or not all(grid + block) or sum(sizes) > MAX_PARAMETER_BYTES:
            self._faults.append(f"invalid launch of {name}: {grid} blocks of {block}")
            return
        self.launches[name] += 1
        self.cards_used.add(self.getDevice())
        addresses = view(places, len(sizes), np.uint64).tolist()
        values = [view(a, n, np.uint8).copy() for a, n in zip(addresses, sizes, strict=True)]

        def run():
            machine().launch(
                function.module.function(name),
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_uint32 * 3)(*grid),
                (ctypes.c_uint32 * 3)(*block),
                name.startswith(OURS),
            )
            self.float_operations[name] += take_counters("float_operations", 2)
            self._note_faults(name, function.module.path)

        self.stream(stream).add(run)


DRIVER = Driver()
