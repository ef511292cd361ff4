"""Run tasks on local threads or on a Dask cluster, through one interface."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from gpuhet.backend.card import on_this_card, release_memory
from gpuhet.backend.device import resolve_device
from gpuhet.backend.threads import limit_threads, thread_count
from gpuhet.core.errors import InputError, require

T = TypeVar("T")
R = TypeVar("R")

CONNECT_SECONDS = 20


def _alone(function: Callable[[T], R], task: T) -> R:
    """Run a task on this one thread: the other cores have tasks of their own."""
    import cv2

    cv2.setNumThreads(1)
    with limit_threads(1):
        return function(task)


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: Callable[[], int]  # threads, which a cluster may gain or lose
    device: str  # resolved where the workers are
    threads: int  # in each of their processes
    local: bool  # whether that process is this one
    client: Any = None  # Dask's, if it is not

    def release_memory(self) -> None:
        """A cluster's worker may share its GPU with this process's analyses."""
        if self.client and self.device == "cuda":
            self.client.run(release_memory, self.device, on_error="ignore")

    def unordered(self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[tuple[T, R]]:
        """Yield each task with its result as it ends. Few wait at a time, so memory is bounded."""
        tasks = iter(tasks)
        function = on_this_card(function) if self.local else function
        running: dict[Future[R], T] = {}
        try:
            while True:
                for task in islice(tasks, max(2 * self.count() - len(running), 0)):
                    running[self.executor.submit(_alone, function, task)] = task
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()


@contextmanager
def open_workers(device: str, scheduler: str | None, client: Any) -> Iterator[Workers]:
    """Workers of `client`, or of the scheduler at that address, or else this process's threads."""
    with ExitStack() as stack:
        if client is None and scheduler is None:
            import cv2
            from threadpoolctl import threadpool_info, threadpool_limits

            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            # Within another limit, this one would end later, and bring that limit back for good.
            if any(library["num_threads"] > 1 for library in threadpool_info()):
                stack.enter_context(threadpool_limits(1))
            threads = thread_count()
            pool = stack.enter_context(ThreadPoolExecutor(threads, "gpuhet-wells"))
            yield Workers(pool, lambda: threads, resolve_device(device), threads, local=True)
            return
        if client is None:
            distributed = require("distributed", "dask")
            try:
                client = distributed.Client(
                    scheduler, timeout=CONNECT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
            stack.enter_context(client)
        elif not hasattr(client, "get_executor"):
            raise InputError(f"client must be a Dask Client, not a {type(client).__name__}.")
        executor = client.get_executor(pure=False)
        their_device = executor.submit(resolve_device, device).result()
        yield Workers(
            executor,
            lambda: max(sum(client.nthreads().values()), 1),
            their_device,
            threads=max(client.nthreads().values(), default=1),
            local=False,
            client=client,
        )
