"""Packs: one float32 for each of `width()` consecutive places, for team kernels.

A row of a nucleus is too short for LLVM's loop vectoriser, which also keeps no sums in registers
across an inner loop over filter taps. So the object kernels name their vectors. On the CPU a pack
is a SIMD vector of 8 or 16, with the instructions in `intrinsics.py`. On the GPU it is one value in
each lane of the warp, and the Python bodies below are what runs::

    running = splat(0)
    for x in range(0, n, width()):
        running += where(below(n - x), read(pixels, x), splat(0))
    out[item] = total(running)

Packs take `+`, `-`, `*` and `/`, with each other or with a float32, and `np.abs` and `np.sqrt`.
A mask is a pack of zeros and ones. Every lane must reach each `total`, `highest`, `lowest` and
`first`.
"""

from typing import Any

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, max_lanes, min_lanes, sum_lanes

Pack = Any
WIDEST = 32  # on any device: what `load` and `store` may overrun a row by


def width() -> int:
    """The number of places in a pack."""
    return lanes()


def splat(value: Any) -> Pack:
    """`value` in every place."""
    return np.float32(value)


def places() -> Pack:
    """0, 1, 2, ..."""
    return np.float32(lane())


def load(row: Array, start: int) -> Pack:
    """The values from `start` on, of a 1-D float32 array that has room for them all."""
    return row[start + lane()]


def store(row: Array, start: int, pack: Pack) -> None:
    """Write from `start` on, into a 1-D float32 array that has room for a whole pack."""
    row[start + lane()] = pack


def store_inside(row: Array, start: int, mask: Pack, pack: Pack) -> None:
    """`store` only the places inside a mask, which alone need to lie in the array."""
    if mask != np.float32(0):
        row[start + lane()] = pack


def read(row: Array, start: int) -> Pack:
    """The pixels from `start` on, of a 1-D unsigned or float32 array; zeros past its end."""
    at = start + lane()
    return np.float32(row[at]) if at < row.shape[0] else np.float32(0)


def prefetch(row: Array, start: int) -> None:
    """Have a CPU fetch a place that will be read soon. It may lie outside the array."""


def holds(row: Array, start: int, label: int) -> Pack:
    """A mask of where a 1-D int32 array, from `start` on, holds `label`; 0 lies past its end."""
    at = start + lane()
    return np.float32(row[at] == label if at < row.shape[0] else label == 0)


def equals(pack: Pack, value: int) -> Pack:
    """A mask of where a pack has `value`."""
    return np.float32(pack == np.float32(value))


def exceeds(a: Pack, b: Pack) -> Pack:
    """A mask of where `a` is greater than `b`."""
    return np.float32(a > b)


def below(count: int) -> Pack:
    """A mask of the first `count` places."""
    return np.float32(lane() < count)


def both(a: Pack, b: Pack) -> Pack:
    """The intersection of two masks."""
    return a * b


def others(mask: Pack) -> Pack:
    """The complement of a mask."""
    return np.float32(1) - mask


def where(mask: Pack, a: Pack, b: Pack) -> Pack:
    """`a` inside the mask and `b` outside."""
    return a if mask != np.float32(0) else b


def larger(a: Pack, b: Pack) -> Pack:
    """The maximum of two packs or two floats. Unlike `max` it takes no care of NaN, so is quick."""
    return a if a > b else b


def smaller(a: Pack, b: Pack) -> Pack:
    """The minimum, likewise."""
    return a if a < b else b


def total(pack: Pack) -> Any:
    """The sum over the places."""
    return sum_lanes(pack)


def highest(pack: Pack) -> Any:
    """The maximum over the places."""
    return max_lanes(pack)


def lowest(pack: Pack) -> Any:
    """The minimum over the places."""
    return min_lanes(pack)


def first(mask: Pack) -> Any:
    """The first place inside a mask, or `width()` if it is empty."""
    return np.int64(min_lanes(np.int32(lane() if mask != np.float32(0) else lanes())))
