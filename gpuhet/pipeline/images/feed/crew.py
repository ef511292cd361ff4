"""The workers of an image run, started when the first image has to be read."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gpuhet.backend.ahead import compiling_ahead, import_ahead
from gpuhet.backend.threads import thread_count
from gpuhet.pipeline.workers import Workers

if TYPE_CHECKING:
    from gpuhet.pipeline.images.feed.batches import Feed

# What follows the measuring, and takes long to import.
LATER_MODULES = (
    "gpuhet.analysis.subpopulations.fit",
    "gpuhet.analysis.states.find",
    "gpuhet.analysis.effects.compare",
    "gpuhet.analysis.s3.score",
    "gpuhet.analysis.subtypes.find",
    "gpuhet.report.page",
)
# A worker needs the GIL for a moment between kernels. By default it would wait 5 ms each time
# for a thread that imports or parses, which is longer than most kernels run.
SWITCH_SECONDS = 1e-4


class ImageWorkers(ExitStack):
    """A block within which images are read. Compiling and importing go on beside the workers."""

    def __init__(self, start: Callable[[], Workers], root: Path) -> None:
        super().__init__()
        self._start, self._root = start, root

    @cached_property
    def workers(self) -> Workers:
        from gpuhet.features.rehearsals import IMAGE_REHEARSALS

        workers = self._start()
        self.callback(workers.release_memory)
        if workers.local:
            self.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(SWITCH_SECONDS)
        if workers.local and workers.device == "cpu":
            self.enter_context(compiling_ahead(*IMAGE_REHEARSALS))
        return workers

    @cached_property
    def feed(self) -> "Feed":
        from gpuhet.pipeline.images.feed.batches import Feed
        from gpuhet.pipeline.images.feed.budget import ImageCache

        workers = self.workers
        decoded = ImageCache(workers.threads) if workers.local else None
        return Feed(self._root, workers.device, workers.threads, decoded)

    def import_later_modules(self) -> None:
        """Begin on a thread, which has ended when the block has. One core would gain nothing."""
        if thread_count() > 1:
            self.callback(import_ahead(*LATER_MODULES).join)
