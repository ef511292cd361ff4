"""Many k-means problems at once: every point set of a batch, for every number of clusters.

Problems of one set share its points, so a Lloyd step for all of them is two matrix products, with
their centres one below another. All randomness is drawn on the host.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from gpuhet.backend.card import keeping_allocator
from gpuhet.backend.programs import program
from gpuhet.core.errors import InputError

KMeansMethod: TypeAlias = Literal["batched", "cuml"]
Ks: TypeAlias = tuple[int, ...]  # each problem's number of clusters, a constant of the program

BLOCK = 1024  # points: a step on this many stays in a core's cache, and already places 10 centres
BLOCK_STEPS = 40  # about what Lloyd's method needs on overlapping clusters
SETTLING_STEPS = 10  # the last block steps, which are pooled to average out their sampling noise
TRIALS = 3  # candidates per k-means++ centre; keeping the best one passes over lone outliers
TOLERANCE = 1e-4  # stop once a step gains less than this share of the points' sum of squares
MAX_ITERATIONS = 100
MAX_UNROLLED = 32  # centres: a longer unrolled search takes seconds to compile


def check_kmeans_method(method: str) -> None:
    """Refuse an unknown method, or "cuml" where cuML is not installed."""
    if method not in get_args(KMeansMethod):
        raise InputError(f"kmeans must be 'batched' or 'cuml', not {method!r}.")
    if method == "cuml":
        _cuml_kmeans()


def _cuml_kmeans() -> Any:
    try:
        with keeping_allocator():
            from cuml.cluster import KMeans
    except ImportError as error:
        raise InputError(
            f"kmeans='cuml' needs RAPIDS cuML, which could not be imported ({error}). Install "
            "gpuhet's cuml12 or cuml13 extra, or use kmeans='batched', which runs on both the CPU "
            "and the GPU."
        ) from error
    return KMeans


def draw_seeds(rng: np.random.Generator, n_sets: int, ks: Sequence[int]) -> npt.NDArray[np.float32]:
    """Draw the uniforms that k-means++ consumes, shaped (sets, problems, max k, trials)."""
    return rng.random((n_sets, len(ks), max(ks), TRIALS), np.float32)


def _seed_centres(points: jax.Array, weights: jax.Array, uniforms: jax.Array) -> jax.Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007). Returns (problems, max k, d)."""
    n_problems = len(uniforms)
    norms = (points**2).sum(1)
    problems = jnp.arange(n_problems)

    def add_centre(nearest: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        is_first, draws = step  # (), (problems, trials)
        mass = jnp.cumsum(weights * jnp.where(is_first, 1, nearest), axis=1)
        # 1 - u lies in (0, 1], so a point without mass is never taken.
        picks = (mass[:, None] < ((1 - draws) * mass[:, -1:])[..., None]).sum(2, dtype=jnp.int32)
        distances = norms[picks][..., None] + norms - 2 * points[picks] @ points.T
        closer = jnp.minimum(nearest[:, None], jnp.maximum(distances, 0))  # (problems, trials, n)
        best = jnp.where(is_first, 0, (closer * weights).sum(2).argmin(1))
        return closer[problems, best], points[picks[problems, best]]

    far = jnp.full((n_problems, len(points)), jnp.inf, points.dtype)
    steps = (jnp.arange(uniforms.shape[1]) == 0, uniforms.swapaxes(0, 1))
    return jax.lax.scan(add_centre, far, steps)[1].swapaxes(0, 1)


def _slots(ks: Ks) -> tuple[npt.NDArray[np.intp], ...]:
    """The problem that each of the stacked centres belongs to, and its number there."""
    return np.nonzero(np.arange(max(ks)) < np.array(ks)[:, None])


def _nearest(scores: jax.Array) -> jax.Array:
    """The row of each column's lowest score. XLA's argmin over a short axis does not vectorise."""
    if len(scores) > MAX_UNROLLED:
        numbers = jnp.arange(len(scores), dtype=jnp.int32)[:, None]
        return jnp.where(scores == scores.min(0), numbers, len(scores) - 1).min(0)
    best, labels = scores[0], jnp.zeros(scores.shape[1], jnp.int32)
    for row in range(1, len(scores)):
        labels = jnp.where(scores[row] < best, row, labels)
        best = jnp.minimum(best, scores[row])
    return labels


def _labels(points: jax.Array, stacked: jax.Array, ks: Ks) -> jax.Array:
    scores = (stacked**2).sum(1, keepdims=True) / 2 - stacked @ points.T
    labels = jnp.stack([_nearest(part) for part in jnp.split(scores, np.cumsum(ks)[:-1])])
    # The barrier stops XLA from repeating the search for each use of its result.
    return jnp.asarray(jax.lax.optimization_barrier(labels))


def nearest_centres(points: jax.Array, centres: jax.Array, ks: Ks) -> jax.Array:
    """Label (n, d) points by (problems, max k, d) centres. Returns int32 (problems, n)."""
    return _labels(points, centres[_slots(ks)], ks)


def _cluster_sums(
    points: jax.Array, weights: jax.Array, stacked: jax.Array, ks: Ks
) -> tuple[jax.Array, jax.Array]:
    """The weighted sum (centres, d) and weight (centres, 1) of each cluster."""
    problems, numbers = _slots(ks)
    labels = _labels(points, stacked, ks)[problems]
    members = jnp.where(labels == numbers[:, None].astype(np.int32), weights, 0)
    return members @ points, members.sum(1, keepdims=True)


def _means(sums: jax.Array, sizes: jax.Array, centres: jax.Array) -> jax.Array:
    return jnp.where(sizes > 0, sums / sizes, centres)  # an empty cluster stays where it is


def _approach(points: jax.Array, weights: jax.Array, centres: jax.Array, ks: Ks) -> Any:
    """Take Lloyd's early steps on one block of points after another.

    Each block is new to the centres, so unlike a fixed subsample it is not overfitted, and a step
    on it makes nearly the progress of a step on all the points.
    """

    def step(index: jax.Array, state: Any) -> Any:
        centres, pooled_sums, pooled_sizes = state
        start = index % (len(points) // BLOCK) * BLOCK
        block = (jax.lax.dynamic_slice_in_dim(a, start, BLOCK) for a in (points, weights))
        sums, sizes = _cluster_sums(next(block), next(block), centres, ks)
        pooling = index > BLOCK_STEPS - SETTLING_STEPS
        sums, sizes = sums + pooling * pooled_sums, sizes + pooling * pooled_sizes
        return _means(sums, sizes, centres), sums, sizes

    empty = jnp.zeros_like(centres)
    return jax.lax.fori_loop(0, BLOCK_STEPS, step, (centres, empty, empty[..., :1]))[0]


def find_centres(
    points: jax.Array,
    weights: jax.Array,
    ks: Ks,
    uniforms: jax.Array,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> jax.Array:
    """Cluster one set of points for each k of `ks`; a pure function, to trace inside a program.

    `points` (n, d) are float32 and near the origin. Beyond `BLOCK` of them they must be in random
    order, with those of zero weight last. `uniforms` is one set's part of `draw_seeds`. Returns
    (problems, max k, d), in which the slots past a problem's k repeat its first centre.
    """
    problems, numbers = _slots(ks)
    centres = _seed_centres(points[: 2 * BLOCK], weights[: 2 * BLOCK], uniforms)[problems, numbers]
    if len(points) >= 2 * BLOCK:
        centres = _approach(points, weights, centres, ks)
    sample, masses = points[: 2 * BLOCK], weights[: 2 * BLOCK]
    variance = masses @ ((sample - masses @ sample / masses.sum()) ** 2).sum(1) / masses.sum()
    negligible = tolerance * variance * weights.sum()

    def step(state: Any) -> Any:
        centres, moving, iteration = state
        sums, sizes = _cluster_sums(points, weights, centres, ks)
        # A problem that has stopped stays put, so its answer does not depend on its batch-mates.
        moved = jnp.where(moving[problems, None], _means(sums, sizes, centres), centres)
        gains = jnp.zeros(len(ks)).at[problems].add((sizes * (moved - centres) ** 2).sum(1))
        return moved, gains > negligible, iteration + 1

    centres = jax.lax.while_loop(
        lambda state: state[1].any() & (state[2] < max_iterations),
        step,
        (centres, jnp.ones(len(ks), bool), 0),
    )[0]
    places = np.repeat(np.flatnonzero(numbers == 0)[:, None], max(ks), axis=1)
    places[problems, numbers] += numbers
    return jnp.asarray(centres[places])


@program
def _fit(points: Any, weights: Any, uniforms: Any, *, ks: Ks, max_iterations: int) -> Any:
    return jax.vmap(lambda p, w, u: find_centres(p, w, ks, u, max_iterations=max_iterations))(
        points, weights, uniforms
    )


def cuml_centres(
    points: npt.NDArray[np.float32],
    weights: npt.NDArray[np.float32],
    ks: Sequence[int],
    rng: np.random.Generator,
    max_iterations: int = MAX_ITERATIONS,
) -> npt.NDArray[np.float32]:
    """`find_centres` by cuML's KMeans, which fits one problem per call."""
    estimator = _cuml_kmeans()
    points, weights = points[weights > 0], weights[weights > 0]
    # KMeans refuses more clusters than points. Distinct points have distinct sums, bar accidents.
    distinct = len(np.unique(points @ rng.standard_normal(points.shape[1])))
    centres = np.empty((len(ks), max(ks), points.shape[1]), np.float32)
    for slots, k in zip(centres, ks, strict=True):
        fit = estimator(
            n_clusters=min(int(k), distinct),
            n_init=1,
            max_iter=max_iterations,
            random_state=int(rng.integers(2**31)),
        ).fit(points, sample_weight=weights)
        fitted = np.asarray(fit.cluster_centers_)  # NumPy in, so cuML answers in NumPy
        slots[:] = fitted[0]
        slots[: len(fitted)] = fitted
    return centres


def fit_kmeans(
    points: npt.NDArray[np.floating[Any]],
    ks: Sequence[int],
    *,
    rng: np.random.Generator,
    weights: npt.NDArray[Any] | None = None,
    method: KMeansMethod = "batched",
    max_iterations: int = MAX_ITERATIONS,
    device: str,
) -> npt.NDArray[np.float32]:
    """Cluster each of the (sets, n, d) `points` once for each entry of `ks`, which may repeat.

    The columns must be centred and on a common scale. `weights` (sets, n) may be zero, for padding.
    Returns the centres, (sets, len(ks), max(ks), d). Slots past a problem's k repeat its first
    centre, so the first nearest centre is always a real one. With fewer distinct points than k,
    the spare centres are repeats too.
    """
    sets = np.asarray(points, np.float32)
    masses = np.asarray(np.ones(sets.shape[:2]) if weights is None else weights, np.float32)
    if method == "cuml":
        problems = zip(sets, masses, strict=True)
        return np.stack([cuml_centres(*one, ks, rng, max_iterations) for one in problems])
    if sets.shape[1] > BLOCK:
        order = np.argsort(rng.random(masses.shape) + (masses == 0), axis=1)
        rows = np.arange(len(sets))[:, None]
        sets, masses = sets[rows, order], masses[rows, order]
    uniforms = draw_seeds(rng, len(sets), ks)
    return np.asarray(
        _fit(sets, masses, uniforms, device=device, ks=tuple(ks), max_iterations=max_iterations)
    )
