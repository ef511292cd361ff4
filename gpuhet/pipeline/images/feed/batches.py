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
from gpuhet.pipeline.images.feed.budget import ImageCache, Images, check_fits, room_for, too_large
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
    decoded: ImageCache | None = None  # for workers in the calling process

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
        while first := queue.peek():
            check_fits(backend, first)
            pixels = sum(image.size for image in first.values())
            del first  # the queue drops it once it is in the batch
            size = min(backend.batch_size(pixels), len(queue), most or len(queue))
            with room_for(backend, size * pixels, self.threads):
                done, crowded_out = _in_parts(backend, work, queue.take(backend, size))
            answers += done
            for batch in crowded_out:  # other threads' batches may have held the memory
                with room_for(backend, pixels, self.threads, alone=True):
                    done, failed = _in_parts(backend, work, batch)
                if failed:
                    raise too_large(backend, batch.buffers)
                answers += done
        return answers


@dataclass(frozen=True)
class _Batch(Generic[T]):
    """Some items, and their (field, y, x) host arrays by channel."""

    items: Sequence[T]
    buffers: Images

    def __getitem__(self, rows: slice) -> "_Batch[T]":
        return _Batch(self.items[rows], {c: buffer[rows] for c, buffer in self.buffers.items()})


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

    def peek(self) -> Images | None:
        """The images of the next item that can be read; None at the end."""
        while self._waiting:
            item, images = self._waiting.popleft()
            if images := images or self._load(item):
                self._waiting.appendleft((item, images))
                return images
        return None

    def take(self, backend: Backend, size: int) -> _Batch[T]:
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
        return _Batch([entries[row][0] for row in rows], buffers)[: len(rows)]


def _work_on(backend: Backend, work: Work[T, R], batch: _Batch[T]) -> R:
    with backend.own_stream():
        arrays = backend.upload(*batch.buffers.values())
        return work(backend, batch.items, dict(zip(batch.buffers, arrays, strict=True)))


def _in_parts(
    backend: Backend, work: Work[T, R], batch: _Batch[T]
) -> tuple[list[R], list[_Batch[T]]]:
    """Work on a batch, in halves if memory runs out. Also give the single items that do not fit."""
    answers, crowded_out, parts = [], [], [batch]
    while parts:
        part = parts.pop()
        try:
            answers.append(_work_on(backend, work, part))
        except MemoryError:  # CuPy's OutOfMemoryError is one
            if half := len(part.items) // 2:
                parts += [part[half:], part[:half]]
            else:
                crowded_out.append(part)
    return answers, crowded_out
