"""Coarser copies of a batch, for work whose scale is the cell's and not the pixel's."""

import math

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.blocks import average_rows, resize_rows, sample_rows


def _empty_blocks(backend: Backend, batch: Array, block: int, dtype: type) -> Array:
    n_fields, height, width = batch.shape
    return backend.xp.empty((n_fields, math.ceil(height / block), math.ceil(width / block)), dtype)


def block_means(backend: Backend, batch: Array, block: int) -> Array:
    """The float32 mean of each square of `block` pixels a side."""
    means = _empty_blocks(backend, batch, block, np.float32)
    sums = Scratch((means.shape[2] * block,), np.float32)
    backend.launch(average_rows, len(means) * means.shape[1], batch, block, means, sums)
    return means


def block_labels(backend: Backend, labels: Array, block: int) -> Array:
    """The label at the centre of each such square."""
    samples = _empty_blocks(backend, labels, block, np.int32)
    backend.launch(sample_rows, len(samples) * samples.shape[1], labels, block, samples)
    return samples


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
