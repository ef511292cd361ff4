"""The transfer problem: minimise sum KL(Q || P T) over row-stochastic T, for a batch at once.

A primal-dual interior-point Newton method on the row logits of T. Arrays keep the batch on their
last axis: P is (populations, k1, batch); Q is (populations, k2, batch); T and its duals Z are
(k1, k2, batch). Zero rows and columns are allowed in P and Q, so problems can be padded to one
shape.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpuhet.analysis.algebra import apply, invert, largest, row_sums, solve, total

TOLERANCE = 1e-6  # bits: the certified distance to the optimum
MAX_STEPS = 100  # twice what the hardest problems tried have needed
# The first steps are bold: they cut the barrier fast, and stop each entry of T at the boundary on
# its own. That certifies most problems. The rest go on by the textbook's rules, which are safe.
BOLD_STEPS = 9
BOLD_CENTRING, SAFE_CENTRING = 0.01, 0.1  # the share of the barrier that a step aims to keep
BOLD_REACH, SAFE_REACH = 0.95, 0.99  # the share of the way to the boundary that it may go
START_DUALS = 0.03  # of the starting gap, which far overstates the distance to the optimum
RIDGE = 1e-8  # of a matrix's diagonal: keeps rank-deficient profiles solvable
UNROLLED_TERMS = 64  # a longer sum, written out, would be slow to compile

_STOP = 0.99 * TOLERANCE * math.log(2)  # nats, with room for rounding in a user's own check
_NOTHING = 1e-30  # an entry of T that is zero, but can be divided by
_TINY = 1e-150  # stands in for a prediction of zero; its inverse can still be squared


class Solution(NamedTuple):
    matrix: Any  # (k1, k2, batch)
    divergence: Any  # (batch,), bits
    gap: Any  # (batch,), bits


class _State(NamedTuple):
    matrix: jax.Array
    duals: jax.Array
    reciprocal: jax.Array  # 1 / PT
    gradient: jax.Array  # G = P'(Q / PT): of the log-likelihood, which is minus the divergence
    gap: jax.Array
    steps: Any


def _multiply(left: jax.Array, right: jax.Array) -> jax.Array:
    """The product of (m, n, batch) with (n, k2, batch), shaped (m, k2, batch)."""
    if len(right) > UNROLLED_TERMS:
        return (left[:, :, None] * right).sum(1)
    return total(left[:, term, None] * right[term] for term in range(len(right)))


def _normalise(matrix: jax.Array) -> jax.Array:
    return matrix * (1 / row_sums(matrix))


def _once(values: jax.Array) -> jax.Array:
    """Stop XLA from working `values` out afresh for each use, with different rounding.

    Rank-deficient profiles magnify that until rows no longer sum to one. The CPU's compiler drops
    optimisation barriers before it fuses, but it repeats nothing as costly as a root.
    """
    return jnp.square(jax.lax.optimization_barrier(jnp.sqrt(values)))


def _newton_direction(hessian: jax.Array, force: jax.Array) -> jax.Array:
    """Solve with one (k1, k1) block per column of T, keeping its row sums by a Schur complement."""
    inverses = invert(hessian)[0]
    free = apply(inverses, force)
    schur = total(inverses[:, :, column] for column in range(force.shape[1]))
    return free - apply(inverses, solve(schur, row_sums(free)[:, 0])[:, None])


def minimise(source: jax.Array, target: jax.Array) -> Solution:
    """Solve a batch; a pure function, to trace inside a program."""
    k1, (_, k2, batch) = source.shape[1], target.shape
    diagonal = np.eye(k1)[:, :, None, None]
    first, second = np.triu_indices(k1)
    mirror = np.zeros((k1, k1), np.int32)
    mirror[first, second] = mirror[second, first] = np.arange(len(first))
    # Without the barrier XLA folds the transpose into each product, and takes a slower routine.
    flipped = jax.lax.optimization_barrier(source.swapaxes(0, 1))
    products = flipped[first] * flipped[second]
    totals = target.sum(0, keepdims=True)
    occupied = totals > 0  # an empty target subpopulation gets nothing, and takes no part

    def evaluate(matrix: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        reciprocal = 1 / (_multiply(source, matrix) + _TINY)
        gradient = _multiply(flipped, target * reciprocal)
        best = largest(gradient[:, column] for column in range(k2))
        return reciprocal, gradient, total(best - row_sums(matrix * gradient)[:, 0])

    def step(state: _State) -> _State:
        matrix, duals, reciprocal, gradient, gap, steps = state
        bold = steps < BOLD_STEPS
        kept = jnp.where(bold, BOLD_CENTRING, SAFE_CENTRING) * total(row_sums(matrix * duals))
        barrier = jnp.maximum(kept, _STOP / 2) / (k1 * k2) / matrix  # mu / T
        curvature = _multiply(products, target * reciprocal**2)[mirror]
        hessian = curvature * (1 + RIDGE * diagonal) + diagonal * (duals / matrix)
        force = gradient + barrier
        move = _newton_direction(hessian, force - row_sums(matrix * force))
        # The logits of T move by log1p(growth), which needs no logarithm to apply.
        growth = jnp.where(occupied, move / matrix - row_sums(move), 0)

        reach = jnp.where(bold, BOLD_REACH, SAFE_REACH)
        steepest = largest(largest(-growth))
        length = jnp.where(bold, 1, reach / jnp.maximum(reach, steepest))
        moved = _once(matrix * (1 + jnp.maximum(length * growth, -reach)))
        duals = jnp.maximum(barrier - duals * growth, (1 - reach) * duals)
        # A certified problem stays put, so its answer does not depend on its batch-mates.
        matrix = jnp.where(gap > _STOP, _normalise(moved), matrix)
        return _State(matrix, duals, *evaluate(matrix), steps + 1)

    typical = jnp.where(occupied, 0.9 * _normalise(totals) + 0.1 / k2, _NOTHING)
    start = jnp.broadcast_to(_normalise(typical), (k1, k2, batch))
    reciprocal, gradient, gap = evaluate(start)
    end = jax.lax.while_loop(
        lambda state: (state.gap > _STOP).any() & (state.steps < MAX_STEPS),
        step,
        _State(start, START_DUALS * gap / (k1 * k2 * start), reciprocal, gradient, gap, 0),
    )
    divergence = (target * jnp.log(target * end.reciprocal + _TINY)).sum((0, 1))
    return Solution(end.matrix, jnp.maximum(divergence, 0) / math.log(2), end.gap / math.log(2))
