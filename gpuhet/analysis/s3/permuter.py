"""Solve the problems of many permutation nulls in a few large batches."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.s3.interior_point import Solution
from gpuhet.analysis.s3.nulls import Null, replicates
from gpuhet.analysis.s3.quadratic import Strata
from gpuhet.analysis.s3.rough import CHUNK, rough_divergences
from gpuhet.analysis.s3.transfer import PADDED_SUBPOPULATIONS, padded_shape, solve_problems
from gpuhet.analysis.strata import shuffle_within
from gpuhet.analysis.subpopulations.model import Profiles
from gpuhet.backend.threads import parallel_map

Shape: TypeAlias = tuple[int, int]  # populations and subpopulations, padded
Problem: TypeAlias = tuple[Null, int]

# Per call of the rough solver, at most: chunks, and entries of their targets.
ROUGH_LIMITS = {"cpu": (64, 1 << 20), "cuda": (4096, 1 << 25)}
ROUGH_SUBPOPULATIONS = (4, *PADDED_SUBPOPULATIONS)  # it compiles quickly, so it has more shapes
FEW_MARKERS = 5  # these get one shape, as compiling another would take longer than all their solves
KNOWN_ROWS = 1 << 24  # 64 MB of row numbers are kept for the next null
PADDED_REPLICATES = 10  # the targets' replicates are padded to a multiple of this


class Permuter:
    """Fills many nulls at once, from one stream of shuffles for each set of strata."""

    def __init__(self, markers: Mapping[str, Profiles], *, seed: int, device: str) -> None:
        _, self.most_populations, k = np.max([m.fractions.shape for m in markers.values()], axis=0)
        self.least_k = k if len(markers) <= FEW_MARKERS else 0
        self.seed, self.device = seed, device
        self._shuffles: dict[Strata, NDArray[np.int16]] = {}

    def _by_shape(
        self, problems: Mapping[Null, Iterable[int]], sizes: Sequence[int]
    ) -> dict[Shape, list[Problem]]:
        by_shape: dict[Shape, list[Problem]] = defaultdict(list)
        for null, places in problems.items():
            shape = padded_shape(
                self.most_populations, max(self.least_k, *null.matrix.shape), sizes
            )
            by_shape[shape] += [(null, place) for place in places]
        return by_shape

    def fill(self, counts: Mapping[Null, int]) -> None:
        """Bring each null up to at least its count of shuffles, solved roughly."""
        firsts: dict[Null, list[int]] = {}
        needed: dict[Strata, int] = defaultdict(int)
        for null, count in counts.items():
            starts = null.lengthen(count)
            firsts[null] = [start + source for start in starts for source in range(null.n_sources)]
            needed[null.source.strata] = max(needed[null.source.strata], len(null.rough))
        self._shuffles = {
            strata: shuffle_within(strata, size, self.seed) for strata, size in needed.items()
        }
        for shape, chunks in self._by_shape(firsts, ROUGH_SUBPOPULATIONS).items():
            self._solve_roughly(chunks, shape)

    def _solve_roughly(self, chunks: list[Problem], shape: Shape) -> None:
        """Each chunk is given by its first problem; the others have the same source replicate."""
        (n, k), (most_chunks, most_entries) = shape, ROUGH_LIMITS[self.device]
        per_call = min(max(most_entries // (CHUNK * n * k), 1), most_chunks)
        most_targets = max((null.n_targets for null, _ in chunks), default=1)
        n_rows = math.ceil(most_targets / PADDED_REPLICATES) * PADDED_REPLICATES * n

        @lru_cache(KNOWN_ROWS // (CHUNK * n))
        def target_rows(
            strata: Strata, n_sources: int, n_targets: int, first: int
        ) -> NDArray[np.int32]:
            """(populations, CHUNK): rows of the target, with its replicates one below another."""
            places = first + n_sources * np.arange(CHUNK)
            orders = self._shuffles[strata][places]
            orders[places < n_sources * n_targets] = np.arange(len(strata))
            rows = orders.T + replicates(places, n_sources, n_targets)[1] * len(strata)
            return np.ascontiguousarray(rows, np.int32)

        def call(span: slice) -> None:
            sources = np.zeros((per_call, 3, n, k), np.float32)
            profiles = np.zeros((per_call, n_rows + 1, k), np.float32)
            rows = np.full((per_call, n, CHUNK), n_rows, np.int32)  # the last row is for padding
            for slot, (null, first) in enumerate(chunks[span]):
                strata, (k1, k2) = null.source.strata, null.matrix.shape
                target = null.target.fractions.reshape(-1, k2)
                sources[slot, :, : len(strata), :k1] = null.source.sources[first % null.n_sources]
                profiles[slot, : len(target), :k2] = target
                rows[slot, : len(strata)] = target_rows(
                    strata, null.n_sources, null.n_targets, first
                )
            solved = rough_divergences(
                sources, profiles, rows, device=self.device, at_once=self.device != "cpu"
            )
            for (null, first), answers in zip(chunks[span], solved, strict=False):
                places = slice(first, first + null.n_sources * CHUNK, null.n_sources)
                null.rough[places], null.quadratic[places] = answers

        parallel_map(call, blocks(len(chunks), per_call))

    def _load(self, problem: Problem) -> tuple[Floats, Floats]:
        null, place = problem
        source, target = replicates(place, null.n_sources, null.n_targets)
        order = slice(None) if place < null.n_pairs else self._shuffles[null.source.strata][place]
        return null.source.fractions[source], null.target.fractions[target, order]

    def certify(self, nulls: Sequence[Null]) -> None:
        """Solve exactly as much as each of these nulls asks for. They were just filled."""
        while wanted := {null: places for null in nulls if len(places := null.to_solve_exactly())}:
            for shape, problems in self._by_shape(wanted, PADDED_SUBPOPULATIONS).items():
                solved = solve_problems(problems, self._load, shape, self.device)
                start = 0
                for null in dict.fromkeys(null for null, _ in problems):
                    span = slice(start, start + len(wanted[null]))
                    null.keep_exact(wanted[null], Solution(*(part[span] for part in solved)))
                    start = span.stop
            nulls = list(wanted)
