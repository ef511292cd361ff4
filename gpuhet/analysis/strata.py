"""Strata of populations that share their plates, within which a permutation test shuffles."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_POPULATIONS = 4  # three have only six orders, so no p-value could be below 0.05
MIN_ORDERS = math.factorial(MIN_POPULATIONS)


def stratify(plates: Sequence[Hashable]) -> tuple[tuple[int, ...], bool]:
    """Number the strata, given each population's plates, and say if those are too entangled to use.

    They are where few populations could move, and then all are in one stratum.
    """
    numbers: dict[Hashable, int] = {}
    strata = tuple(numbers.setdefault(key, len(numbers)) for key in plates)
    sizes = Counter(strata).values()
    orders = math.prod(math.factorial(min(size, MIN_POPULATIONS)) for size in sizes)
    movable = sum(size for size in sizes if size > 1)
    if len(numbers) > 1 and (orders < MIN_ORDERS or 2 * movable < len(strata)):
        return (0,) * len(strata), True
    return strata, False


def shuffle_within(strata: ArrayLike, count: int, seed: int) -> NDArray[np.int16]:
    """(count, populations) orders within strata. A larger count starts with the same ones."""
    codes = np.asarray(strata)
    keys = np.random.default_rng(seed).random((count, len(codes))) + codes
    orders = np.empty(keys.shape, np.int16)
    orders[:, np.argsort(codes, kind="stable")] = np.argsort(keys, axis=1)
    return orders
