"""Coarser copies of a batch, for work whose scale is the cell's and not the pixel's."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.blocks import average_rows, sample_rows


def _empty_blocks(backend: Backend, batch: Array, block: int, dtype: type) -> Array:
    n_fields, height, width = batch.shape
    return backend.xp.empty((n_fields, -(-height // block), -(-width // block)), dtype)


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
