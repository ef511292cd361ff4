"""Coarser copies of a batch, for work whose scale is the cell's and not the pixel's."""

import math

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.blocks import average_rows, resize_rows


def block_means(backend: Backend, batch: Array, block: int) -> Array:
    """The float32 mean of each square of `block` pixels a side."""
    rows, columns = (math.ceil(length / block) for length in batch.shape[1:])
    means = backend.xp.empty((len(batch), rows, columns), np.float32)
    sums = Scratch((columns * block,), np.float32)
    backend.launch(average_rows, len(batch) * rows, batch, block, means, sums)
    return means


def block_labels(backend: Backend, labels: Array, block: int) -> Array:
    """The label at the centre of each such square."""
    for axis in (1, 2):
        centres = backend.xp.arange(block // 2, labels.shape[axis] + block // 2, block)
        labels = labels.take(centres.clip(0, labels.shape[axis] - 1), axis=axis)
    return labels


def sample_tiles(backend: Backend, batch: Array, per_side: int, size: int) -> Array:
    """Square tiles that spread evenly over each field, as float32 shaped (field, y, x, tile)."""
    rows, columns = (
        np.arange(min(size, n))[:, None] + max(n - size, 0) * np.arange(per_side) // (per_side - 1)
        for n in batch.shape[1:]
    )
    places = rows[:, None, :, None] * batch.shape[2] + columns[:, None]
    places = backend.to_device(places.reshape(len(rows), len(columns), -1))
    return batch.reshape(len(batch), -1).take(places, axis=1).astype(np.float32, copy=False)


def shrink(backend: Backend, batch: Array, factor: float) -> Array:
    """Reduce a batch by area averaging, to float32 fields of at least 2 x 2 pixels."""
    n_fields, height, width = batch.shape
    shape = (n_fields, max(round(height / factor), 2), max(round(width / factor), 2))
    if shape == batch.shape:
        return batch.astype(np.float32, copy=False)
    out = backend.xp.empty(shape, np.float32)
    bounds = np.arange(shape[2] + 1) * (width / shape[2])
    firsts = bounds[:-1].astype(np.uint32)
    sides = firsts + np.arange(math.ceil(bounds[1]) + 2)[:, None]
    shares = np.diff(np.clip(sides, bounds[:-1], bounds[1:]), axis=0).astype(np.float32)
    tables = backend.to_device(firsts), backend.to_device(shares)
    line = Scratch((width + len(shares),), np.float32)
    backend.launch(resize_rows, n_fields * shape[1], batch, *tables, line, out)
    return out
