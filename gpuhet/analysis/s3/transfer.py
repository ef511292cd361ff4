"""The transfer matrix between two markers' profiles, with a certificate of its accuracy."""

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

CHUNK = 32  # problems that are solved together; they fit a core's cache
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
        solved = minimise(*(profiles.transpose(1, 2, 0) for profiles in chunk))
        return solved._replace(matrix=solved.matrix.transpose(2, 0, 1))

    chunks = sources, targets
    return jax.vmap(solve)(chunks) if at_once else jax.lax.map(solve, chunks)


def solve_problems(
    problems: Sequence[T],
    load: Callable[[T], tuple[Floats, Floats]],
    shape: tuple[int, int],
    device: str,
) -> Solution:
    """Solve any number of valid problems, holding the profiles of only a few in memory.

    `load` gives a problem's source and target, and is called from several threads. The answers are
    padded to the `shape`, and lead with the problems.
    """
    (n, k), (most_chunks, most_entries) = shape, CALL_LIMITS[device]
    per_call = CHUNK * min(max(most_entries // (CHUNK * k * max(n, k * k)), 1), most_chunks)
    answers = Solution(np.empty((len(problems), k, k)), *np.empty((2, len(problems))))

    def call(span: slice) -> None:
        sides = np.zeros((2, per_call, n, k))
        for slot, problem in enumerate(problems[span]):
            for padded, values in zip(sides, load(problem), strict=True):
                padded[slot, : len(values), : values.shape[1]] = values
        solved = _solve(*sides.reshape(2, -1, CHUNK, n, k), device=device, at_once=device != "cpu")
        for answer, part in zip(answers, solved, strict=True):
            answer[span] = part.reshape(per_call, *part.shape[2:])[: len(answer[span])]

    parallel_map(call, blocks(len(problems), per_call))
    return answers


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
    broadcast. Two DataFrames are matched by their index. Where several matrices fit equally well,
    one of them is given.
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
        batch = np.broadcast_shapes(sources.shape[:-2], targets.shape[:-2])
    except ValueError:
        raise InputError(f"The leading axes of {mismatch} do not broadcast.") from None
    sources, targets = (np.broadcast_to(a, batch + a.shape[-2:]) for a in (sources, targets))
    matrix, divergence, gap = solve_problems(
        list(np.ndindex(batch)),
        lambda place: (sources[place], targets[place]),
        padded_shape(n, max(k1, k2)),
        device,
    )
    gaps = np.maximum(gap, 0).reshape(batch)
    matrices = matrix[:, :k1, :k2].reshape(*batch, k1, k2)
    return Transfer(matrices, divergence.reshape(batch), gaps, gaps <= TOLERANCE)
