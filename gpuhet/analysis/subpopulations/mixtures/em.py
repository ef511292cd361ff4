"""Expectation-maximisation of many Gaussian mixtures at once.

A *bin* holds some cells' `quadratic_terms`, summed. A log density is linear in those, and so are
the M step's statistics, so a step is two small matrix products and a softmax whatever the number
of cells. All the cells of a bin share their responsibilities, which makes each step maximise a
lower bound on the likelihood (Verbeek, Nunnink and Vlassis 2006). The steps gather momentum, which
is dropped whenever it lowers the bound (O'Donoghue and Candes 2015).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpuhet.analysis.algebra import apply, invert, largest, total
from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.backend.programs import program
from gpuhet.backend.threads import parallel_map

TOLERANCE = 1e-5  # log-likelihood per cell; a looser stop lets spare components pass for real ones
MAX_STEPS = 1000
VARIANCE_FLOOR = 1e-6  # of the data's variance: tied values would otherwise have infinite density
PACE = 0.25  # each step of a run with momentum is worth this many more plain ones
SAMPLES_PER_CALL = {"cpu": 5, "cuda": 120}  # a GPU wants all at once, and cores want a share each
FUSED_TERMS = 6  # up to this many, a sum of products is quicker than a matrix product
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
    if len(terms) > FUSED_TERMS:
        scores = coefficients.T @ terms
    else:
        scores = total(row[:, None] * term for row, term in zip(coefficients, terms, strict=True))
    top = largest(scores)
    # The scores need 64 bits, as they are differences of large squares. Their exponentials do not.
    relative = jnp.exp(jnp.maximum(scores - top, -60).astype(jnp.float32))
    relative = jax.lax.optimization_barrier(relative)
    sums = total(relative)
    return relative, sums, top + jnp.log(sums)


class _EmState(NamedTuple):
    trial: jax.Array  # (terms, slots): the statistics to step from
    sums: jax.Array  # (terms, slots): those after the last step that gained
    bound: Any  # on the log-likelihood per cell
    run: Any  # steps since the momentum was last dropped
    steps: Any
    moving: Any


def _fit_one(bins: jax.Array, cells: jax.Array, centres: jax.Array, k: jax.Array) -> Fits:
    """`bins` and `cells` are (terms, n), and their first rows sum to one."""
    slots, d = centres.shape
    terms, used = bins / jnp.maximum(bins[0], 1e-300), jnp.arange(slots) < k

    def step(state: _EmState) -> _EmState:
        relative, norms, log_density = _expect(_coefficients(state.trial, d), terms)
        bound = (bins[0] * log_density).sum()
        gain = bound - state.bound
        # A leap that loses, or that makes a variance negative, is dropped for a plain step.
        kept = (gain >= 0) | (state.run <= 1)
        sums = jnp.where(kept, (bins / norms) @ relative.T.astype(bins.dtype), state.sums)
        run = jnp.where(kept, state.run + 1, 1)
        trial = sums + (run - 1) / (run + 2) * (sums - state.sums)
        trial = jnp.where(trial[0] > sums[0] / 2, trial, sums)  # no component is emptied by a leap
        slow = kept & ~(gain > TOLERANCE * (1 + PACE * state.run))
        bound = jnp.where(kept, bound, -jnp.inf)
        return _EmState(trial, sums, bound, run, state.steps + 1, ~slow & (state.steps < MAX_STEPS))

    distances = ((terms[1 : d + 1] - centres[..., None]) ** 2).sum(1)
    nearest = jnp.where(used[:, None], distances, jnp.inf).argmin(0)
    start = bins @ (nearest[:, None] == jnp.arange(slots))
    first = _EmState(start, start, -jnp.inf, 0, 0, True)
    sums = jax.lax.while_loop(lambda state: state.moving, step, first).sums
    log_density = _expect(_coefficients(sums, d), cells / jnp.maximum(cells[0], 1e-300))[2]
    weights, means, covariances = _maximise(sums, d)
    return Fits(weights, means.T, covariances.transpose(2, 0, 1), (cells[0] * log_density).sum())


@program
def _fit(bins: Any, cells: Any, centres: Any, ks: Any, *, at_once: bool) -> Any:
    def each(function: Any, items: Any) -> Any:
        return jax.vmap(function)(items) if at_once else jax.lax.map(function, items)

    def fit_sample(sample: Any) -> Any:
        bins, cells, centres = sample
        return each(lambda start: _fit_one(bins, cells, *start), (centres, ks))

    return each(fit_sample, (bins, cells, centres))


def fit_mixtures(
    bins: Floats, cells: Floats, centres: Floats, ks: Sequence[int], *, device: str
) -> Fits:
    """Fit each sample with each of `ks`, from (samples, ks, max k, d) `centres`.

    The iteration is on the (samples, terms, n) `bins`. The finer `cells` give the likelihood.
    """
    size = SAMPLES_PER_CALL[device if len(bins) > SAMPLES_PER_CALL["cpu"] else "cpu"]

    def call(span: slice) -> list[Floats]:
        count = len(bins[span])
        rows = span.start + np.arange(size) % count  # repeats pad the call to one shape
        arrays = bins[rows], cells[rows], centres[rows], np.array(ks)
        return [part[:count] for part in _fit(*arrays, device=device, at_once=device != "cpu")]

    parts = parallel_map(call, blocks(len(bins), size))
    return Fits._make(map(np.concatenate, zip(*parts, strict=True)))
