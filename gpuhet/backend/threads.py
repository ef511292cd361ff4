"""The one thread pool that all CPU work shares."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from gpuhet.backend.card import on_this_card

T = TypeVar("T")
R = TypeVar("R")

_limit: ContextVar[int | None] = ContextVar("gpuhet_threads", default=None)


def available_cores() -> int:
    """The cores that this process may use, as a scheduler's CPU affinity sets them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """How many threads the calling code may spread its work over."""
    return _limit.get() or available_cores()


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Keep the calling thread's work to `count` threads, or to every available core for None."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


@cache
def _pool(count: int, _process: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(count, "gpuhet", initializer=_limit.set, initargs=(1,))


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` on the pool. Work that it starts in turn stays on its own thread."""
    items = list(items)
    if thread_count() == 1 or len(items) < 2:
        return [function(item) for item in items]
    return list(_pool(thread_count(), os.getpid()).map(on_this_card(function), items))
