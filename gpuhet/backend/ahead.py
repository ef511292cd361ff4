"""Compile and import what a job will need, while it gets on with its first steps."""

import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from gpuhet.backend.cache import entry_name, read_entry, why_no_cache, write_entry
from gpuhet.backend.kernels import compiler_identity
from gpuhet.backend.threads import thread_count
from gpuhet_kernels.compiler.sources import source_digest

Rehearsal = Callable[[], object]


def _receipt(rehearsal: Rehearsal) -> str:
    """The cache's name for the fact that a rehearsal has run."""
    digest = source_digest(rehearsal.__code__.co_filename)
    return entry_name(rehearsal, digest, compiler_identity())


@contextmanager
def compiling_ahead(*rehearsals: Rehearsal) -> Iterator[None]:
    """Have other processes fill the cache, since Numba compiles one kernel at a time.

    A rehearsal is a module's function that runs some stages on a tiny input. Give first those that
    the caller will need last, so that they meet in the middle. Nothing is started once they have
    all run on this machine, or without a spare core or a cache. The processes end with the block.
    """
    due = [f"{r.__module__}:{r.__name__}" for r in rehearsals if read_entry(_receipt(r)) is None]
    count = min(len(due), thread_count() - 1)
    helpers = []
    try:
        for first in range(count if count and not why_no_cache() else 0):
            # They import from where this process does. What goes wrong there will go wrong here.
            with suppress(OSError):
                helpers.append(
                    subprocess.Popen(
                        [sys.executable, "-P", "-m", __name__, *due[first::count]],
                        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                    )
                )
        yield
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()


def import_ahead(*modules: str) -> threading.Thread:
    """Import modules on another thread. That pays while kernels, which release the GIL, run."""

    def import_all() -> None:
        with suppress(Exception):  # the import that needs the module will raise it again
            for module in modules:
                import_module(module)

    thread = threading.Thread(target=import_all, name="gpuhet imports")
    thread.start()
    return thread


if __name__ == "__main__":
    for name in sys.argv[1:]:
        rehearsal = pkgutil.resolve_name(name)
        rehearsal()
        write_entry(_receipt(rehearsal), b"")
