"""Linear algebra on many tiny matrices in JAX, with the batch on the last axes.

Library routines take one matrix at a time. These run along the batch, so they vectorise.
"""

import operator
from collections.abc import Iterable
from functools import reduce

import jax
import jax.numpy as jnp


def total(terms: Iterable[jax.Array]) -> jax.Array:
    """Add a few arrays, or an array's rows. Unlike a reduction, this fuses with its neighbours."""
    return reduce(operator.add, terms)


def largest(terms: Iterable[jax.Array]) -> jax.Array:
    """The element-wise maximum of a few arrays, or of an array's rows."""
    return reduce(jnp.maximum, terms)


def row_sums(matrices: jax.Array) -> jax.Array:
    """Of (k1, k2, ...) matrices, shaped (k1, 1, ...)."""
    return total(matrices[:, column, None] for column in range(matrices.shape[1]))


def apply(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    """Multiply (k, k, ...) matrices by (k, ...) vectors."""
    return total(matrices[:, column] * vectors[column] for column in range(len(vectors)))


def invert(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Invert positive definite (k, k, ...) matrices by Gauss-Jordan elimination.

    Returns the inverses, and the (k, ...) pivots, whose product is the determinant.
    """
    places = jnp.arange(len(matrices)).reshape(-1, *[1] * (matrices.ndim - 2))

    def eliminate(a: jax.Array, pivot: jax.Array) -> tuple[jax.Array, jax.Array]:
        here = places == pivot
        row = jnp.where(here, 1, a[pivot]) * (1 / a[pivot, pivot])
        rest = jnp.where(here, 0, a) - a[:, pivot, None] * row
        return jnp.where(here[:, None], row, rest), a[pivot, pivot]

    return jax.lax.scan(eliminate, matrices, jnp.arange(len(matrices)), unroll=len(matrices) < 3)


def solve(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    """Solve positive definite (k, k, ...) systems by elimination and back-substitution.

    Unlike a product with the inverse, this leaves a small residual however poor their condition.
    """
    k = len(matrices)
    places = jnp.arange(k).reshape(-1, *[1] * (matrices.ndim - 2))

    def eliminate(a: jax.Array, pivot: jax.Array) -> tuple[jax.Array, None]:
        row = a[pivot] * (1 / a[pivot, pivot])
        below = a - jnp.where(places > pivot, a[:, pivot], 0)[:, None] * row
        return jnp.where((places == pivot)[:, None], row, below), None

    augmented = jnp.concatenate([matrices, vectors[:, None]], axis=1)
    upper = jax.lax.scan(eliminate, augmented, jnp.arange(k))[0]

    def substitute(x: jax.Array, pivot: jax.Array) -> tuple[jax.Array, None]:
        return x - jnp.where(places < pivot, upper[:, pivot], 0) * x[pivot], None

    return jax.lax.scan(substitute, upper[:, k], jnp.arange(k - 1, 0, -1))[0]
