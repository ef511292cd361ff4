"""What the threads of one process share: its memory, and the images already decoded."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy.typing as npt
import psutil

from gpuhet.backend.base import Backend
from gpuhet.backend.threads import limit_threads
from gpuhet.core.errors import InputError
from gpuhet.pipeline.images.survey import Key

Images = dict[str, npt.NDArray[Any]]  # one field's, by channel id

WORKING_BYTES = 1 << 28  # for each thread: what a field of 2,048 px and three channels takes
BYTES_PER_PIXEL = 20  # the image stages' usual peak on a CPU, for each pixel of each channel
# The range of that peak, from large sparse nuclei to small crowded ones: bytes for each pixel of
# the field, and for each pixel of each channel.
LEAST_BYTES, MOST_BYTES = (12, 8), (55, 10)
DECODED_BYTES = 1 << 27  # for each thread, of images that are kept from the estimates
BATCHES_PER_GPU = 3  # one is read and uploaded, one is computed, and one is downloaded


class FieldTooLargeError(InputError, MemoryError):
    """A single field does not fit in memory, so fewer workers would not help."""


def _need(images: Images, per_pixel: tuple[int, int]) -> int:
    height, width = next(iter(images.values())).shape[-2:]
    return int(height * width * (per_pixel[0] + per_pixel[1] * len(images)))


def too_large(backend: Backend, images: Images) -> FieldTooLargeError:
    """The error for a field like these, with what would help."""
    height, width = next(iter(images.values())).shape[-2:]
    least, most = (_need(images, rates) / 1e9 for rates in (LEAST_BYTES, MOST_BYTES))
    if backend.name == "cuda":
        lacking, remedy = "the GPU", "Use the device 'cpu'"
    else:
        lacking, remedy = "this job", "Give it more memory"
    return FieldTooLargeError(
        f"A field of {width:,} x {height:,} pixels in {len(images)} channel(s) needs {least:.2g} "
        f"to {most:.2g} GB, and {lacking} has too little. {remedy}, or cut the images into tiles."
    )


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's bytes of memory, or the fewer that a scheduler or a container allows."""
    limits, groups = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # versions 1 and 2
        for folder in (Path(f".{group}"), *Path(f".{group}").parents):
            with suppress(OSError, ValueError):  # no limit is no file, or the word "max"
                limits.append(
                    int((root / "sys/fs/cgroup" / controller / folder / name).read_text())
                )
    return int(min(limits))


def check_fits(backend: Backend, images: Images) -> None:
    """Refuse a field for which the system would kill the process, without a word."""
    if backend.name == "cpu" and _need(images, LEAST_BYTES) > memory_limit():
        raise too_large(backend, images)


class _MemoryBudget:
    """Hands out parts of a whole, in the order in which they are asked for."""

    def __init__(self) -> None:
        self._free = Fraction(1)
        self._queue, self._returned = threading.Lock(), threading.Condition()

    @contextmanager
    def take(self, share: Fraction) -> Iterator[None]:
        with self._queue, self._returned:
            self._returned.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            with self._returned:
                self._free += share
                self._returned.notify()


_MEMORY = _MemoryBudget()


@contextmanager
def room_for(backend: Backend, pixels: int, threads: int, *, alone: bool = False) -> Iterator[None]:
    """Wait until a batch fits beside those of the process's other `threads`, or is `alone`.

    A batch that keeps other threads waiting spreads its own work over their cores.
    """
    if alone:
        share = Fraction(1)
    elif backend.name == "cuda":
        share = Fraction(1, BATCHES_PER_GPU)
    else:
        share = Fraction(min(math.ceil(pixels * BYTES_PER_PIXEL / WORKING_BYTES), threads), threads)
    with _MEMORY.take(share), limit_threads(threads if share * threads > 1 else 1):
        yield


class ImageCache:
    """Images that an estimate has read, kept until they are measured, as far as memory allows."""

    def __init__(self, threads: int) -> None:
        self._room, self._lock = threads * DECODED_BYTES, threading.Lock()
        self._images: dict[tuple[Key, str], npt.NDArray[Any]] = {}

    def keep(self, field: Key, images: Images) -> None:
        with self._lock:
            for channel, image in images.items():
                if _held_bytes(image) <= self._room:
                    self._images[field, channel] = image
                    self._room -= _held_bytes(image)

    def take(self, field: Key, channels: Iterable[str]) -> Images:
        """Give up those of a field's channels that are here."""
        with self._lock:
            held = [channel for channel in channels if (field, channel) in self._images]
            images = {channel: self._images.pop((field, channel)) for channel in held}
            self._room += sum(map(_held_bytes, images.values()))
        return images


def _held_bytes(image: npt.NDArray[Any]) -> int:
    """A view keeps all the channels of its file alive."""
    return max(image.nbytes, getattr(image.base, "nbytes", 0))
