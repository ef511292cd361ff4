"""The GPU in use, and CuPy's memory on it. Importing this does not import CuPy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# As of the last choice of the device "cuda", so that work on the CPU never calls CUDA.
chosen_card: ContextVar[int] = ContextVar("gpuhet_card", default=0)


def current_card() -> int:
    """The number of this thread's GPU, as `cupy.cuda.Device` sets it."""
    import cupy

    return int(cupy.cuda.Device().id)


def on_this_card(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` use the caller's GPU on another thread, where CUDA would give it card 0."""
    if not (card := chosen_card.get()):
        return function

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        import cupy

        with cupy.cuda.Device(card):
            return function(*args, **kwargs)

    return call


def release_memory(device: str) -> None:
    """Give back what CuPy's pools keep for reuse, since JAX cannot have it otherwise."""
    if device == "cuda":
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


@contextmanager
def keeping_allocator() -> Iterator[None]:
    """Importing cuML has CuPy allocate through RMM, without a pool. Undo that."""
    if find_spec("cupy") is None:
        yield
        return
    import cupy

    allocator = cupy.cuda.get_allocator()
    try:
        yield
    finally:
        cupy.cuda.set_allocator(allocator)
