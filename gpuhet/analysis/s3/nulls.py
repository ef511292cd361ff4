"""Permutation nulls of the transfer divergence, which grow until they are precise enough."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.s3.interior_point import TOLERANCE, Solution
from gpuhet.analysis.s3.permutations import Design
from gpuhet.analysis.s3.transfer import CHUNK, padded_shape, solve_chunks
from gpuhet.analysis.subpopulations.mixtures import Floats

Pooling: TypeAlias = Literal["pooled", "paper"]

FLAT = 10 * TOLERANCE  # bits: a null that spreads less than this is the solver's rounding


class Estimate(NamedTuple):
    z: float
    variance: float  # of z, from the finite number of permutations


class Null:
    """The divergences of one source and target, observed and with the target shuffled.

    Row r of `divergences` is source replicate r. Its columns take the target's replicates in
    turn: first each as observed, then shuffled, with a different shuffle in every place.
    """

    def __init__(self, source: Floats, target: Floats, design: Design, pooling: Pooling) -> None:
        self.source, self.target, self.design, self.pooling = source, target, design, pooling
        self.divergences = np.empty((len(source), 0))
        self.matrix = np.empty((source.shape[2], target.shape[2]))  # of the first replicates
        self.uncertified = 0

    @property
    def count(self) -> int:
        """The number of shuffles so far."""
        return self.divergences[:, len(self.target) :].size

    @property
    def observed(self) -> Floats:
        """The divergence of each pair of replicates."""
        return self.divergences[:, : len(self.target)]

    @property
    def exceedances(self) -> int:
        """How many shuffles fit as well as the truth, for a null of one replicate pair."""
        return int((self.divergences[0, 1:] <= self.divergences[0, 0] + 2 * TOLERANCE).sum())

    @property
    def p_value(self) -> float:
        """The permutation p-value, for a null of one replicate pair."""
        return (self.exceedances + 1) / (self.count + 1)

    @cached_property
    def estimate(self) -> Estimate:
        """The z-score, averaged over the replicate pairs."""
        shuffled = self.divergences[:, len(self.target) :]
        pair = np.arange(shuffled.shape[1]) % len(self.target)
        members = (pair[:, None] == np.arange(len(self.target))).astype(float)
        sizes = members.sum(0)
        means = shuffled @ members / sizes
        deviations = (shuffled - means[:, pair]) * np.sqrt(sizes / (sizes - 1))[pair]
        variances = deviations**2 @ members / sizes
        if self.pooling == "pooled":
            variances = np.full_like(variances, variances.mean())
        scales = np.where(variances > FLAT**2, np.maximum(variances, FLAT**2) ** -0.5, 0)
        z = float(((means - self.observed) * scales).mean())
        u = deviations * scales[:, pair]
        return Estimate(z, float(np.var(u - z * (u * u - 1) / 2) / u.size))

    def lengthen(self, count: int) -> range:
        """Make room for at least `count` shuffles, and return where each new chunk starts."""
        rows, before = self.divergences.shape
        columns = len(self.target) + max(math.ceil(count / rows), 2 * len(self.target))
        starts = range(before, columns, CHUNK)
        self.divergences = np.hstack([self.divergences, np.empty((rows, len(starts) * CHUNK))])
        self.__dict__.pop("estimate", None)
        return starts


_Chunk: TypeAlias = tuple[Null, int, int]  # its source replicate, and its first column


class Permuter:
    """Fills many nulls at once, from one stream of shuffles per design."""

    def __init__(self, *, most_populations: int, seed: int, device: str) -> None:
        self.most_populations, self.seed, self.device = most_populations, seed, device

    def fill(self, counts: Mapping[Null, int]) -> None:
        """Bring each null up to at least its count of shuffles."""
        by_shape: dict[tuple[int, int], list[_Chunk]] = defaultdict(list)
        needed: dict[Design, int] = defaultdict(int)
        for null, count in counts.items():
            k = max(null.source.shape[2], null.target.shape[2])
            by_shape[padded_shape(self.most_populations, k)] += [
                (null, row, start)
                for start in null.lengthen(count)
                for row in range(len(null.source))
            ]
            needed[null.design] = max(needed[null.design], null.divergences.size)
        shuffles = {design: design.shuffles(size, self.seed) for design, size in needed.items()}

        def load(chunk: _Chunk) -> tuple[Floats, Floats]:
            null, row, start = chunk
            (replicates, n, k), stride = null.target.shape, len(null.source)
            own = shuffles[null.design][start * stride + row :: stride][:CHUNK]
            rows: NDArray[np.intp] = own.astype(np.intp)
            rows[: max(replicates - start, 0)] = np.arange(n)
            rows += np.arange(start, start + CHUNK)[:, None] % replicates * n
            return null.source[row], null.target.reshape(-1, k).take(rows, axis=0)

        failures: list[Null] = []

        def keep(chunk: _Chunk, solved: Solution) -> None:
            null, row, start = chunk
            null.divergences[row, start : start + CHUNK] = solved.divergence
            if row == start == 0:
                null.matrix[:] = solved.matrix[*map(slice, null.matrix.shape), 0]
            if not solved.gap.max() <= TOLERANCE:
                failures.append(null)

        for shape, chunks in by_shape.items():
            solve_chunks(chunks, load, keep, shape=shape, device=self.device)
        for null in failures:
            null.uncertified += 1
