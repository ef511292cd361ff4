"""The consensus of Han et al.: draw cells, cluster them, and compare the populations' shares."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import vq
from scipy.special import kolmogorov

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.kmeans import (
    KMeansMethod,
    Ks,
    cuml_centres,
    draw_seeds,
    find_centres,
    nearest_centres,
)
from gpuhet.analysis.subtypes.morphometry import Morphometry
from gpuhet.backend.programs import program
from gpuhet.backend.threads import parallel_map, thread_count

Distance: TypeAlias = Literal["jensen-shannon", "kolmogorov-smirnov"]
Counts: TypeAlias = NDArray[np.intp]  # (iterations, n, clusters, populations)

FITTED_CELLS = 1 << 13  # place a few centres well; any further cells of a draw are only assigned
TOLERANCE = 1e-3  # of k-means: ten times tighter moves the consensus far less than the seed does
GPU_BATCH_VALUES = 1 << 25  # float32 per call: fills a GPU, and leaves other calls to overlap
GPU_BATCH = 25  # iterations per call
PROGRESS_STEPS = 5


def _padded(size: int) -> int:
    """Round up to one of four sizes per doubling, so that similar tables share compiled code."""
    step = max(1 << max(size.bit_length() - 3, 0), 4)
    return math.ceil(size / step) * step


@program
def _cluster(points: Any, weights: Any, uniforms: Any, *, ks: Ks) -> Any:
    def labels(points: Any, uniforms: Any) -> Any:
        fitted = points[:FITTED_CELLS], weights[:FITTED_CELLS]
        centres = find_centres(*fitted, ks, uniforms, tolerance=TOLERANCE)
        return nearest_centres(points, centres, ks).astype(jnp.int8)

    if len(points) == 1:  # without the selects that a batch of loops needs
        return labels(points[0], uniforms[0])[None]
    return jax.vmap(labels)(points, uniforms)


def count_clusters(
    cells: Morphometry,
    ks: Sequence[int],
    *,
    iterations: int,
    sample_size: int,
    method: KMeansMethod,
    seed: int,
    device: str,
    progress: Callable[[float], None] | None = None,
) -> Counts:
    """Count each population's drawn cells in each cluster, for every iteration and n."""
    n_populations, n_features = len(cells.sizes), cells.points.shape[1]
    n_drawn = n_populations * sample_size
    shape = _padded(n_drawn), _padded(n_features)
    weights = (np.arange(shape[0]) < n_drawn).astype(np.float32)

    def draw(iteration: int, out: NDArray[np.float32]) -> np.random.Generator:
        # One cell from each of `sample_size` equal stretches of a population. The populations take
        # turns and the stretches are shuffled, so any block of the draw is a fair sample.
        rng = np.random.default_rng([seed, iteration])
        stretches = rng.permuted(np.tile(np.arange(sample_size), (n_populations, 1)), axis=1).T
        places = (stretches + rng.random(stretches.shape)) * (cells.sizes / sample_size)
        picks = cells.starts + np.minimum(places.astype(np.intp), cells.sizes - 1)
        out[:n_drawn, :n_features] = cells.points.take(picks.ravel(), axis=0)
        return rng

    fitting = GPU_BATCH_VALUES // (shape[0] * shape[1])
    batch = (
        1 if device == "cpu" or method == "cuml" else max(min(fitting, GPU_BATCH, iterations), 1)
    )

    def cluster(first: int) -> Counts:
        points = np.zeros((batch, *shape), np.float32)
        rngs = [draw(first + i, out) for i, out in enumerate(points)]
        if method == "cuml":
            problems = cuml_centres(points[0, :FITTED_CELLS], weights[:FITTED_CELLS], ks, rngs[0])
            labels = np.array([vq(points[0], centres)[0] for centres in problems])
        else:
            seeds = np.concatenate([draw_seeds(rng, 1, ks) for rng in rngs])
            labels = _cluster(points, weights, seeds, device=device, ks=tuple(ks))
        turns = labels[..., :n_drawn].reshape(-1, len(ks), sample_size, n_populations)
        return np.stack([(turns == slot).sum(2, np.int32) for slot in range(max(ks))], 2)

    firsts, counts = range(0, iterations, batch), list[Counts]()
    for span in blocks(len(firsts), max(len(firsts) // PROGRESS_STEPS, 4 * thread_count())):
        counts += (map if method == "cuml" else parallel_map)(cluster, firsts[span])
        if progress:
            progress(len(counts) / len(firsts))
    return np.concatenate(counts)[:iterations]


def mean_distances(counts: Counts, distance: Distance, n_cells: NDArray[np.intp]) -> Floats:
    """Average the distances between populations over the iterations of one n.

    `counts` is (iterations, clusters, populations). `n_cells` is how many distinct cells each
    population has in a draw, which the Kolmogorov-Smirnov test needs.
    """
    by_population = np.ascontiguousarray(counts.transpose(2, 1, 0), np.intp)
    size = int(counts[0, :, 0].sum())

    if distance == "jensen-shannon":
        shares = np.arange(2 * size + 1) / (2 * size)  # all that a mean of two draws can have
        bits = -shares * np.log2(np.maximum(shares, shares[1]))
        halves = bits[2 * by_population].sum(1) / 2

        def to_later(i: int) -> Floats:
            mixed = bits.take(by_population[i] + by_population[i + 1 :]).sum(1)
            return np.asarray(np.sqrt((mixed - halves[i] - halves[i + 1 :]).clip(0, 1)).mean(1))
    else:
        cdfs = by_population.cumsum(1) / size

        def to_later(i: int) -> Floats:
            statistic = np.abs(cdfs[i] - cdfs[i + 1 :]).max(1)
            effective = 1 / (1 / n_cells[i] + 1 / n_cells[i + 1 :, None])
            return np.asarray(1 - kolmogorov(np.sqrt(effective) * statistic).mean(1))

    upper = np.zeros((len(n_cells),) * 2)
    for i in range(len(upper) - 1):
        upper[i, i + 1 :] = to_later(i)
    return upper + upper.T


def sampling_variance(ks: Sequence[int]) -> float:
    """The squared mean Jensen-Shannon distance of a sample from its population, times its cells."""
    return float(np.mean(np.sqrt(np.subtract(ks, 1))) ** 2 / (8 * np.log(2)))
