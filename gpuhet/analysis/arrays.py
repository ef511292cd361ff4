"""The kinds of array that the analyses pass about, and a way to take them a block at a time."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuhet.backend.threads import parallel_map

Floats: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = NDArray[np.intp]  # row numbers of a table
Codes: TypeAlias = NDArray[np.intp]  # each item's group, numbered from 0
Mask: TypeAlias = NDArray[np.bool_]

BLOCK_VALUES = 1 << 18  # at a time, so that they stay in a processor's cache


def blocks(count: int, size: int) -> Iterator[slice]:
    """Cut `count` items into slices of `size`."""
    return (slice(start, start + size) for start in range(0, count, size))


def by_columns(function: Callable[..., NDArray[Any]], *arrays: NDArray[Any]) -> NDArray[Any]:
    """Apply a function that treats each place on the last axis alone: in blocks, on all cores."""
    spans = blocks(arrays[0].shape[-1] or 1, max(BLOCK_VALUES // max(1, *map(len, arrays)), 8))
    return np.concatenate(
        parallel_map(lambda at: function(*(a[..., at] for a in arrays)), spans), -1
    )
