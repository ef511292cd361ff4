"""The transfer matrix between two markers' profiles, with a certificate of its accuracy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.s3.interior_point import TOLERANCE, Solution, minimise
from gpuhet.analysis.s3.profiles import as_fractions
from gpuhet.backend.device import resolve_device
from gpuhet.backend.programs import program
from gpuhet.backend.threads import parallel_map
from gpuhet.core.errors import InputError

T = TypeVar("T")

CHUNK = 64  # problems that share a source and are solved together; they fit a core's cache
UNSHARED_CHUNK = 32  # likewise, where each has its own source
# Problems are padded to these sizes, so that a run compiles few programs.
PADDED_SUBPOPULATIONS = (3, 5, 7, 10, 16, 32)
PADDED_POPULATIONS = (16, 36, *(size << power for power in range(3, 12) for size in (5, 6, 7, 8)))
# Per call, at most: chunks, and entries of their largest array. A GPU needs more to be busy.
CALL_LIMITS = {"cpu": (8, 1 << 18), "cuda": (256, 1 << 23)}


@dataclass(frozen=True, repr=False)
class Transfer:
    """Solved transfer problems. Each array leads with the batch's shape."""

    matrix: Floats  # (..., k1, k2): the chance of each target subpopulation, given the source's
    divergence: Floats  # bits, summed over the populations
    gap: Floats  # bits: the divergence is at most this far above the true minimum
    converged: NDArray[np.bool_]  # is the gap at most 1e-6?

    def __repr__(self) -> str:
        return (
            f"Transfer(shape {self.matrix.shape}, largest gap {self.gap.max(initial=0):.1e} bits)"
        )


def padded_shape(
    n_populations: int, k: int, sizes: Sequence[int] = PADDED_SUBPOPULATIONS
) -> tuple[int, int]:
    """The (populations, subpopulations) at which a problem is solved."""
    return (
        min(size for size in PADDED_POPULATIONS if size >= n_populations),
        min(size for size in sizes if size >= k),
    )


@program
def _solve(sources: jax.Array, targets: jax.Array, *, at_once: bool) -> Any:
    def solve(chunk: tuple[jax.Array, jax.Array]) -> Solution:
        return minimise(*(a.transpose(1, 2, 0) if a.ndim == 3 else a for a in chunk))

    return (
        jax.vmap(solve)((sources, targets)) if at_once else jax.lax.map(solve, (sources, targets))
    )


def solve_chunks(
    chunks: Sequence[T],
    load: Callable[[T], tuple[Floats, Floats]],
    keep: Callable[[T, Solution], None],
    *,
    shape: tuple[int, int],
    shared: bool = True,
    device: str,
) -> None:
    """Solve any number of chunks of valid problems, holding only a few in memory.

    `load` gives a chunk's source, (populations, k1) if `shared` and otherwise one per problem, and
    its (problems, populations, k2) targets. `keep` takes their padded answers, batch last. Both
    are called from several threads.
    """
    width, (n, k) = CHUNK if shared else UNSHARED_CHUNK, shape
    most_chunks, most_entries = CALL_LIMITS[device]
    per_call = min(max(most_entries // (width * k * max(n, k * k)), 1), most_chunks)

    def call(span: slice) -> None:
        targets = np.zeros((per_call, width, n, k))
        sources = np.zeros((per_call, n, k) if shared else targets.shape)
        for place, chunk in enumerate(chunks[span]):
            for padded, values in zip((sources, targets), load(chunk), strict=True):
                padded[place][tuple(map(slice, values.shape))] = values
        solved = _solve(sources, targets, device=device, at_once=device != "cpu")
        for chunk, *parts in zip(chunks[span], *solved, strict=False):
            keep(chunk, Solution(*parts))

    parallel_map(call, blocks(len(chunks), per_call))


def _align(source: pd.DataFrame, target: pd.DataFrame) -> pd.DataFrame:
    """The target's rows in the source's order."""
    if source.index.equals(target.index):
        return target
    if target.index.has_duplicates or len(source.index.symmetric_difference(target.index)):
        raise InputError("source and target are tables, so they must list the same populations.")
    return target.loc[source.index]


def solve_transfer(source: ArrayLike, target: ArrayLike, *, device: str = "auto") -> Transfer:
    """Find the row-stochastic T for which `source @ T` best predicts `target`.

    T minimises the sum over populations of KL(target || source @ T) (Steininger et al. 2015). The
    profiles are shaped (..., populations, k1) and (..., populations, k2), and their leading axes
    broadcast. Two DataFrames are matched by their index. Problems that share a source by
    broadcasting are solved faster. Where several matrices fit equally well, one of them is given.
    """
    device = resolve_device(device)
    if isinstance(source, pd.DataFrame) and isinstance(target, pd.DataFrame):
        target = _align(source, target)
    sources, targets = as_fractions(source, "source"), as_fractions(target, "target")
    (n, k1), k2 = sources.shape[-2:], targets.shape[-1]
    mismatch = f"source {sources.shape} and target {targets.shape}"
    if targets.shape[-2] != n:
        raise InputError(f"The shapes of {mismatch} give different numbers of populations.")
    try:
        source_of, target_of = np.broadcast_arrays(
            *(np.arange(math.prod(a.shape[:-2])).reshape(a.shape[:-2]) for a in (sources, targets))
        )
    except ValueError:
        raise InputError(f"The leading axes of {mismatch} do not broadcast.") from None
    batch, source_of, target_of = source_of.shape, source_of.ravel(), target_of.ravel()
    sources, targets = sources.reshape(-1, n, k1), targets.reshape(-1, n, k2)

    count = len(source_of)
    shared = len(sources) == 1 or count > len(sources) * CHUNK // 2
    groups = np.argsort(source_of, kind="stable").reshape(len(sources) if shared else 1, -1)
    width = CHUNK if shared else UNSHARED_CHUNK
    chunks = [group[span] for group in groups for span in blocks(len(group), width)]
    matrix, divergence, gap = np.empty((count, k1, k2)), np.empty(count), np.empty(count)

    def load(problems: NDArray[np.intp]) -> tuple[Floats, Floats]:
        return sources[source_of[problems[0] if shared else problems]], targets[target_of[problems]]

    def keep(problems: NDArray[np.intp], solved: Solution) -> None:
        used = len(problems)
        matrix[problems] = solved.matrix[:k1, :k2, :used].transpose(2, 0, 1)
        divergence[problems], gap[problems] = solved.divergence[:used], solved.gap[:used]

    shape = padded_shape(n, max(k1, k2))
    solve_chunks(chunks, load, keep, shape=shape, shared=shared, device=device)
    gaps = np.maximum(gap, 0).reshape(batch)
    matrices = matrix.reshape(*batch, k1, k2)
    return Transfer(matrices, divergence.reshape(batch), gaps, gaps <= TOLERANCE)
