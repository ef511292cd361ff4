"""A rough solve of the transfer problem, about twenty times cheaper than the certified one.

It takes a few multiplicative steps in single precision. Every step keeps T
row-stochastic, so the divergence that it reaches is never below the minimum, rounding aside.
"""

import math

import jax
import jax.numpy as jnp

from gpuhet.analysis.algebra import total
from gpuhet.backend.programs import program

# On real profiles these leave an error of about 0.03 standard deviations of a permutation null.
EXTRA_STEPS, MOST_STEPS = 2, 10  # beyond one step for each subpopulation; and in all
RELAXATION = 2.3  # the power of the gradient; at 1 and without momentum, a step is one of EM
MOMENTUM = 0.6
LONGEST_STEP = 3.0  # in the logits of T: keeps one step from emptying an entry for good

_TINY = 1e-18  # stands in for zero, in padding and in empty subpopulations


def _divergences(source: jax.Array, targets: jax.Array) -> jax.Array:
    """Bits, for a (populations, k1) source and (populations, k2, batch) targets."""
    n, k1 = source.shape
    # Without the barrier XLA folds the transpose into each product, and takes a slower routine.
    flipped = jax.lax.optimization_barrier(source.T)

    def ratios(matrix: jax.Array) -> jax.Array:
        return targets / ((source @ matrix.reshape(k1, -1)).reshape(targets.shape) + _TINY)

    def per_row_sum(values: jax.Array) -> jax.Array:
        return 1 / (total(values[:, column, None] for column in range(values.shape[1])) + _TINY)

    def step(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        matrix, move = state
        gradient = (flipped @ ratios(matrix).reshape(n, -1)).reshape(matrix.shape)
        gain = jnp.log(gradient * per_row_sum(gradient * matrix) + _TINY)
        move = jnp.clip(MOMENTUM * move + RELAXATION * gain, -LONGEST_STEP, LONGEST_STEP)
        matrix *= jnp.exp(move)
        return matrix * per_row_sum(matrix), move

    mean = targets.sum(0, keepdims=True)
    start = jnp.broadcast_to(mean * per_row_sum(mean), (k1, *targets.shape[1:]))
    matrix, _ = jax.lax.fori_loop(
        0, min(k1 + EXTRA_STEPS, MOST_STEPS), step, (start, jnp.zeros_like(start))
    )
    return (targets * jnp.log(ratios(matrix) + _TINY)).sum((0, 1)) / math.log(2)


@program
def rough_divergences(
    sources: jax.Array, profiles: jax.Array, rows: jax.Array, *, at_once: bool
) -> jax.Array:
    """Solve chunks of problems that share a source; the answer is (chunks, batch).

    `sources` is (chunks, populations, k1) and `profiles` (chunks, any, k2). A problem's target is
    the `rows` of its chunk's profiles, which are (chunks, populations, batch).
    """

    def solve(chunk: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        source, table, picks = chunk
        return _divergences(source, table.at[picks].get(mode="clip").swapaxes(1, 2))

    chunks = sources, profiles, rows
    return jnp.asarray(jax.vmap(solve)(chunks) if at_once else jax.lax.map(solve, chunks))
