"""Expectation-maximisation of many Gaussian mixtures at once.

A *bin* holds some cells' `quadratic_terms`, summed. A log density is linear in those, and so are
the M step's statistics, so a step is two small matrix products and a softmax whatever the number
of cells. All the cells of a bin share their responsibilities, which makes each step maximise a
lower bound on the likelihood (Verbeek, Nunnink and Vlassis 2006). A lone cell is a bin too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpuhet.analysis.algebra import apply, invert, largest, total
from gpuhet.analysis.subpopulations.mixtures import Floats, blocks
from gpuhet.backend.programs import program
from gpuhet.backend.threads import parallel_map

TOLERANCE = 1e-5  # log-likelihood per cell; a looser stop lets spare components pass for real ones
MAX_STEPS = 1000
VARIANCE_FLOOR = 1e-6  # of the data's variance: tied values would otherwise have infinite density
# Per call: samples, and values of k, which are padded to the largest. A GPU wants all at once.
CALL_SIZES = {"cpu": (10, 3), "cuda": (120, 9)}
_ABSENT = -1e30  # the log weight of an empty component


class Fits(NamedTuple):
    """Mixtures in standard units, by (sample, value of k). Slots past a fit's k have no weight."""

    weights: Any  # (..., slots)
    means: Any  # (..., slots, features)
    covariances: Any  # (..., slots, features, features)
    log_likelihood: Any  # (...), per cell


def _maximise(sums: jax.Array, d: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Weights (k,), means (d, k) and covariances (d, d, k) from (terms, k) statistics."""
    first, second = np.triu_indices(d)
    moments = sums / jnp.maximum(sums[0], 1e-300)
    means = moments[1 : d + 1]
    place = np.zeros((d, d), int)
    place[first, second] = place[second, first] = d + 1 + np.arange(len(first))
    squares = jnp.array([[moments[term] for term in row] for row in place])
    floor = VARIANCE_FLOOR * np.eye(d)[..., None]
    return sums[0], means, squares - means[:, None] * means + floor


def _coefficients(sums: jax.Array, d: int) -> jax.Array:
    """Each weighted log density in `quadratic_terms`, as (terms, k)."""
    weights, means, covariances = _maximise(sums, d)
    precisions, pivots = invert(covariances)
    linear = apply(precisions, means)
    volume = total(jnp.log(2 * np.pi * pivots))
    constant = jnp.log(weights) - (volume + total(linear * means)) / 2
    pairs = zip(*np.triu_indices(d), strict=True)
    squares = [precisions[i, j] * (-0.5 if i == j else -1) for i, j in pairs]
    return jnp.stack([jnp.where(weights > 1e-12, constant, _ABSENT), *linear, *squares])


def _expect(coefficients: jax.Array, terms: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Relative densities (k, bins), their sums, and the log densities, of (terms, bins) means."""
    scores = total(own[:, None] * term for own, term in zip(coefficients, terms, strict=True))
    top = largest(scores)
    relative = jax.lax.optimization_barrier(jnp.exp(jnp.maximum(scores - top, -100)))
    sums = total(relative)
    return relative, sums, top + jnp.log(sums)


def _fit_one(bins: jax.Array, cells: jax.Array, centres: jax.Array, k: jax.Array) -> Fits:
    """`bins` and `cells` are (terms, n), and their first rows sum to one."""
    slots, d = centres.shape
    terms, used = bins / jnp.maximum(bins[0], 1e-300), jnp.arange(slots) < k

    def step(state: Any) -> Any:
        sums, bound, _, steps = state
        relative, norms, log_density = _expect(_coefficients(sums, d), terms)
        new_bound = (bins[0] * log_density).sum()
        return ((bins / norms)[:, None] * relative).sum(2), new_bound, new_bound - bound, steps + 1

    distances = ((terms[1 : d + 1] - centres[..., None]) ** 2).sum(1)
    nearest = jnp.where(used[:, None], distances, jnp.inf).argmin(0)
    start = bins @ (nearest[:, None] == jnp.arange(slots))
    sums = jax.lax.while_loop(
        lambda state: (state[2] > TOLERANCE) & (state[3] < MAX_STEPS),
        step,
        (start, -jnp.inf, jnp.inf, 0),
    )[0]
    log_density = _expect(_coefficients(sums, d), cells / jnp.maximum(cells[0], 1e-300))[2]
    weights, means, covariances = _maximise(sums, d)
    return Fits(weights, means.T, covariances.transpose(2, 0, 1), (cells[0] * log_density).sum())


@program
def _fit(bins: Any, points: Any, shares: Any, centres: Any, ks: Any, *, at_once: bool) -> Any:
    def each(function: Any, items: Any) -> Any:
        return jax.vmap(function)(items) if at_once else jax.lax.map(function, items)

    def fit_sample(sample: Any) -> Any:
        bins, points, shares, centres = sample
        first, second = np.triu_indices(len(points))
        squares = [points[i] * points[j] for i, j in zip(first, second, strict=True)]
        cells = shares * jnp.stack([jnp.ones_like(shares), *points, *squares])
        return each(
            lambda own: _fit_one(cells if bins is None else bins, cells, *own), (centres, ks)
        )

    return each(fit_sample, (bins, points, shares, centres))


def fit_mixtures(
    bins: Floats | None,
    points: Floats,
    shares: Floats,
    centres: Floats,
    ks: Sequence[int],
    *,
    device: str,
) -> Fits:
    """Fit each sample with each of the ascending `ks`, from (samples, ks, max k, d) `centres`.

    `points` (samples, d, n) are standardised, and their `shares` (samples, n) sum to one. `bins`
    (samples, terms, bins) summarise them for the iteration; None iterates on the points.
    """
    most_samples, most_ks = CALL_SIZES[device]
    if bins is None or len(points) <= CALL_SIZES["cpu"][0]:
        most_samples = CALL_SIZES["cpu"][0]
    shape, d = centres.shape[:3], centres.shape[3]
    fits = Fits(
        np.zeros(shape), np.zeros((*shape, d)), np.zeros((*shape, d, d)), np.zeros(shape[:2])
    )

    def call(part: tuple[slice, slice]) -> None:
        span, own = part
        count, slots = len(points[span]), ks[own][-1]
        rows = span.start + np.arange(most_samples) % count  # repeats pad the call to one shape
        found = _fit(
            None if bins is None else bins[rows],
            points[rows],
            shares[rows],
            centres[rows, own, :slots],
            np.array(ks[own]),
            device=device,
            at_once=device != "cpu",
        )
        for whole, piece in zip(fits, found, strict=True):
            whole[span, own, *map(slice, piece.shape[2:])] = piece[:count]

    spans, kinds = blocks(len(points), most_samples), list(blocks(len(ks), most_ks))
    parallel_map(call, [(span, own) for span in spans for own in reversed(kinds)])
    return fits
