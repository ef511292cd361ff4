"""A rough solve of the transfer problem, about thirty times cheaper than the certified one.

To second order the problem is least squares, which ADMM (Boyd et al. 2011) solves without another
look at the populations. A few multiplicative steps on the true divergence follow, all in single
precision. T stays row-stochastic, so the divergence is never below the minimum, rounding aside.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gpuhet.analysis.algebra import row_sums, total
from gpuhet.analysis.arrays import Floats
from gpuhet.backend.programs import program

CHUNK = 32  # problems that share a source
# On real profiles these leave an error of about 0.03 standard deviations of a permutation null.
ADMM_STEPS, MULTIPLICATIVE_STEPS = 8, 3
PENALTY = 0.7  # ADMM's, in units of the source's mean variance along an axis
LEAST_PENALTY = 1e-6  # for a source that does not vary
ADMM_RELAXATION = 1.7
FLOOR = 0.02  # of the target's mean share: a multiplicative step cannot move an entry of zero
RELAXATION = 2.0  # the power of the gradient; at 1 and without momentum, a step is one of EM
MOMENTUM = 0.4
LONGEST_STEP = 3.0  # in the logits of T: keeps one step from emptying an entry for good

_TINY = 1e-18  # stands in for zero, in padding and in empty subpopulations


def ridge_weights(source: Floats) -> Floats:
    """W, for which W'Q is the ridge regression of Q on (replicates, populations, k) profiles."""
    k, totals = source.shape[2], source.sum(1) + _TINY
    variance = ((source**2).sum(1) / totals).sum(1, keepdims=True) - 1
    ridge = np.maximum(PENALTY * variance / max(k - 1, 1), LEAST_PENALTY) * totals
    return np.linalg.solve(source.mT @ source + ridge[..., None] * np.eye(k), source.mT).mT


def _sums(weights: jax.Array, values: jax.Array) -> jax.Array:
    """Weighted sums over the first axis, (k1, k2, batch). XLA's own sums are slower."""
    # Without the barrier XLA folds the transpose into the product, and takes a slower routine.
    product = jax.lax.optimization_barrier(weights.T) @ values.reshape(len(values), -1)
    return jnp.reshape(product, (-1, *values.shape[1:]))


def _normalise(matrix: jax.Array) -> jax.Array:
    return matrix * (1 / (row_sums(matrix) + _TINY))


def _least_squares(
    source: jax.Array, weights: jax.Array, targets: jax.Array, mean: jax.Array
) -> jax.Array:
    """About the row-stochastic T with the least chi-squared distance, at the target's `mean`."""
    regression = _sums(weights, targets)
    shrinkage = jnp.eye(source.shape[1], dtype=source.dtype) - source.T @ weights

    def step(_: int, state: jax.Array) -> jax.Array:
        """The state's positive part is T, and its negative part the dual of T >= 0."""
        free = regression + _sums(shrinkage, jnp.abs(state))
        free -= mean * (row_sums(free) - 1)
        return state + ADMM_RELAXATION * (free - jnp.maximum(state, 0))

    state = jax.lax.fori_loop(0, ADMM_STEPS, step, jnp.broadcast_to(mean, regression.shape))
    return _normalise(jnp.maximum(state, FLOOR * mean))


def _solve(sources: jax.Array, targets: jax.Array) -> jax.Array:
    """The divergences in bits and the quadratics, of (populations, k2, batch) targets."""
    source, weights, whitened = sources
    ones = jnp.ones_like(source[:, :1])
    mean = _normalise(_sums(ones, targets))

    def ratios(matrix: jax.Array) -> jax.Array:
        predicted = jnp.reshape(source @ matrix.reshape(len(matrix), -1), targets.shape)
        return jnp.divide(targets, predicted + _TINY)

    def step(_: int, state: Any) -> Any:
        matrix, move = state
        gradient = _sums(source, ratios(matrix))
        gain = jnp.log(gradient * (1 / (row_sums(gradient * matrix) + _TINY)) + _TINY)
        move = jnp.clip(MOMENTUM * move + RELAXATION * gain, -LONGEST_STEP, LONGEST_STEP)
        return _normalise(matrix * jnp.exp(move)), move

    start = _least_squares(source, weights, targets, mean)
    matrix, _ = jax.lax.fori_loop(0, MULTIPLICATIVE_STEPS, step, (start, jnp.zeros_like(start)))
    divergence = total(_sums(ones, targets * jnp.log(ratios(matrix) + _TINY))[0]) / math.log(2)
    return jnp.stack([divergence, total(total(_sums(whitened, jnp.sqrt(targets)) ** 2))])


@program
def rough_divergences(
    sources: jax.Array, profiles: jax.Array, rows: jax.Array, *, at_once: bool
) -> jax.Array:
    """Solve chunks of problems that share a source: (chunks, divergence or quadratic, batch).

    `sources` is (chunks, 3, populations, k1): the profiles, their `ridge_weights`, and whitened.
    `profiles` is (chunks, any, k2). A problem's target is the `rows` of its chunk's profiles,
    which are (chunks, populations, batch).
    """

    def solve(chunk: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        source, table, picks = chunk
        return _solve(source, table.at[picks].get(mode="clip").swapaxes(1, 2))

    chunks = sources, profiles, rows
    return jnp.asarray(jax.vmap(solve)(chunks) if at_once else jax.lax.map(solve, chunks))
