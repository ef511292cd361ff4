"""Interpolate a coarse grid, such as a background or a flat field, back to pixels."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.image.interpolation import widen_rows


class GridPlaces(NamedTuple):
    """Where each pixel along one axis lies among the centres of a coarse grid."""

    before: Array  # uint32: the centre before it
    weights: Array  # float32: how far beyond that, in spacings of the grid


@lru_cache(maxsize=16)
def grid_places(length: int, spacing: float, last: int) -> GridPlaces:
    """Place `length` pixels, on the host. Those beyond centre `last` are all placed from it."""
    places = (np.arange(length) + 0.5) / spacing - 0.5
    before = np.clip(places, 0, last).astype(np.uint32)
    return GridPlaces(before, (places - before).astype(np.float32))


def widen(backend: Backend, batch: Array, columns: GridPlaces) -> Array:
    """Interpolate a float32 batch along x."""
    rows = batch.reshape(-1, batch.shape[2])
    wide = backend.xp.empty((len(rows), len(columns.before)), np.float32)
    backend.launch(widen_rows, len(rows), rows, *map(backend.to_device, columns), wide)
    return wide.reshape(*batch.shape[:2], -1)
