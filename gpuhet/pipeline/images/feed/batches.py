"""From files to batches on the device: decode into the device's buffers, upload, and work."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import get_backend
from gpuhet.backend.threads import parallel_map
from gpuhet.io.images.fields import Field
from gpuhet.pipeline.images.feed.budget import Decoded, Images, room_for
from gpuhet.pipeline.images.stages import load_field

T = TypeVar("T")
R = TypeVar("R")

# Takes the items of a batch, and their (field, y, x) device arrays by channel.
Work = Callable[[Backend, Sequence[T], dict[str, Array]], R]


@dataclass(frozen=True, eq=False)
class Feed:
    """Where a worker's images come from, and where they go."""

    root: Path
    device: str
    threads: int = 1  # of the worker's process
    decoded: Decoded | None = None  # for workers in the calling process

    def load(self, field: Field, channels: Sequence[str], *, keep: bool = False) -> Images:
        """Decode the channels that have not been yet. `keep` them if they will be needed again."""
        images = self.decoded.take(field.key, channels) if self.decoded else {}
        if missing := [channel for channel in channels if channel not in images]:
            images |= load_field(self.root, field, missing)
        if len({image.shape for image in images.values()}) > 1:
            images = load_field(self.root, field, channels)  # whose error gives the sizes
        if keep and self.decoded:
            self.decoded.keep(field.key, images)
        return {channel: images[channel] for channel in channels}

    def run(
        self,
        items: Iterable[T],
        load: Callable[[T], Images | None],
        work: Work[T, R],
        *,
        most: int | None = None,
    ) -> list[R]:
        """Work on batches of the items that `load` has images for, with `most` items in each."""
        backend, queue, answers = get_backend(self.device), _Queue(items, load), []
        while (pixels := queue.next_pixels()) is not None:
            size = min(backend.batch_size(pixels), len(queue), most or len(queue))
            with room_for(backend, size * pixels, self.threads):
                answers += _within_memory(backend, work, *queue.take(backend, size))
        return answers


def _form(images: Images) -> list[Any]:
    """What the fields of a batch have in common."""
    return [(channel, image.shape, image.dtype) for channel, image in images.items()]


class _Queue(Generic[T]):
    """The items that are not in a batch yet."""

    def __init__(self, items: Iterable[T], load: Callable[[T], Images | None]) -> None:
        self._load = load
        self._waiting: deque[tuple[T, Images | None]] = deque((item, None) for item in items)

    def __len__(self) -> int:
        return len(self._waiting)

    def next_pixels(self) -> int | None:
        """The pixels of the next item that can be read, over its channels; None at the end."""
        while self._waiting:
            item, images = self._waiting.popleft()
            if images := images or self._load(item):
                self._waiting.appendleft((item, images))
                return sum(image.size for image in images.values())
        return None

    def take(self, backend: Backend, size: int) -> tuple[list[T], Images]:
        """Decode the next items side by side. Those that are unlike the first go back to wait."""
        entries = [self._waiting.popleft() for _ in range(size)]
        form = _form(entries[0][1] or {})
        buffers = {c: backend.staging((size, *shape), dtype) for c, shape, dtype in form}
        unlike: dict[int, tuple[T, Images]] = {}

        def fill(row: int) -> bool:
            item, images = entries[row]
            images = images or self._load(item)
            if images and _form(images) != form:
                unlike[row] = item, images
            if not images or row in unlike:
                return False
            for channel, image in images.items():
                buffers[channel][row] = image
            return True

        rows = [row for row, filled in enumerate(parallel_map(fill, range(size))) if filled]
        self._waiting.extendleft(unlike[row] for row in sorted(unlike, reverse=True))
        if len(rows) < size:
            for buffer in buffers.values():
                buffer[: len(rows)] = buffer[rows]
        return [entries[row][0] for row in rows], {c: b[: len(rows)] for c, b in buffers.items()}


def _within_memory(
    backend: Backend, work: Work[T, R], items: Sequence[T], buffers: Images
) -> list[R]:
    """Work on a batch, in halves if the device runs out of memory."""
    try:
        return [
            work(backend, items, dict(zip(buffers, backend.upload(*buffers.values()), strict=True)))
        ]
    except MemoryError:  # CuPy's OutOfMemoryError is one
        if len(items) == 1:
            raise
    answers = []
    for half in (slice(len(items) // 2), slice(len(items) // 2, None)):
        part = {channel: buffer[half] for channel, buffer in buffers.items()}
        answers += _within_memory(backend, work, items[half], part)
    return answers
