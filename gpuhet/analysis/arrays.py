"""The kinds of array that the analyses pass about, and a way to take them a block at a time."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = NDArray[np.intp]  # row numbers of a table
Codes: TypeAlias = NDArray[np.intp]  # each item's group, numbered from 0
Mask: TypeAlias = NDArray[np.bool_]


def blocks(count: int, size: int) -> Iterator[slice]:
    """Cut `count` items into slices of `size`."""
    return (slice(start, start + size) for start in range(0, count, size))
