"""Give each block to the seed that it has the cheapest path to."""

import math

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.bodies import watershed as kernels


def flood(
    backend: Backend, relief: Array, margins: Array, seeds: Array, reach: int, discount: float
) -> tuple[Array, Array]:
    """Return each block's label, and its path to that seed inside a border of at least one block.

    A path has at most `reach` steps, all on blocks with a margin above 0. It costs its length plus
    its changes of `relief`, less the `discount` on descents.
    """
    xp = backend.xp
    n_fields, rows, columns = relief.shape
    stride = math.ceil((columns + 2) / kernels.CHUNK) * kernels.CHUNK
    shape = n_fields, rows + 2, stride
    heights = xp.full(shape, kernels.CLIFF, np.int32)
    rounds = xp.full((2, heights.size), kernels.NO_PATH, np.int32)
    start = relief, margins, seeds, discount, heights, rounds[0].reshape(shape)
    backend.launch(kernels.seed_rows, n_fields * rows, *start)
    heights, n_chunks = heights.reshape(-1), (heights.size - 2 * stride) // kernels.CHUNK
    changes = xp.zeros((2, heights.size // kernels.CHUNK + 2), np.int32)
    changes[0] = kernels.ANY
    for step in range(reach):
        backend.launch(kernels.relax_chunks, n_chunks, heights, stride, step % 2, rounds, changes)
    paths, owners = rounds[reach % 2].reshape(shape), xp.empty_like(seeds)
    backend.launch(kernels.claim_rows, n_fields * rows, paths, seeds, reach, owners)
    return owners, paths
