"""CuPy's own memory pool, on a card that can run out, with exact bounds for each array."""

import cupy

from tests.support.emulator.driver import DRIVER
from tests.support.emulator.machine import UNUSED, UNWRITTEN, machine

GUARD_BYTES = 256  # at least this many unused bytes follow each array
OUT_OF_MEMORY = 2  # CUDA's status


class _Lease:
    """A block of the pool. As there, it changes hands in the order of its stream's work."""

    def __init__(self, size):
        self.block = cupy.get_default_memory_pool().malloc(size + GUARD_BYTES)
        stream, address = DRIVER.stream(cupy.cuda.get_current_stream().ptr), self.block.ptr
        stream.add(lambda: machine().mark(address, size, UNWRITTEN))
        self._end = lambda: stream.add(lambda: machine().mark(address, size, UNUSED))

    def __del__(self):
        if hasattr(self, "_end"):
            self._end()


def _allocate(size):
    lease = _Lease(size)
    memory = cupy.cuda.UnownedMemory(lease.block.ptr, size, lease, DRIVER.getDevice())
    return cupy.cuda.MemoryPointer(memory, 0)


def _malloc(size):
    """The driver cannot raise through CuPy's C, so the card's limit is kept here."""
    if size > DRIVER.memGetInfo()[0]:
        raise cupy.cuda.runtime.CUDARuntimeError(OUT_OF_MEMORY)
    return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)


def replace_allocator():
    cupy._default_memory_pool = cupy.cuda.MemoryPool(_malloc)
    cupy.cuda.set_allocator(_allocate)
