"""Solve the problems of many permutation nulls in a few large batches."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.s3.interior_point import TOLERANCE, Solution
from gpuhet.analysis.s3.nulls import Null, Places
from gpuhet.analysis.s3.rough import CHUNK, rough_divergences
from gpuhet.analysis.s3.strata import Strata
from gpuhet.analysis.s3.transfer import (
    PADDED_SUBPOPULATIONS,
    UNSHARED_CHUNK,
    padded_shape,
    solve_chunks,
)
from gpuhet.analysis.strata import shuffle_within
from gpuhet.backend.threads import parallel_map

Shape: TypeAlias = tuple[int, int]  # populations and subpopulations, padded
Problems: TypeAlias = tuple[Null, Places]

# Per call of the rough solver, at most: chunks, and entries of their targets.
ROUGH_LIMITS = {"cpu": (64, 1 << 20), "cuda": (4096, 1 << 25)}
ROUGH_SUBPOPULATIONS = (4, *PADDED_SUBPOPULATIONS)  # it compiles quickly, so it has more shapes
KNOWN_ROWS = 1 << 24  # 64 MB of row numbers are kept for the next null
PADDED_REPLICATES = 10  # the targets' replicates are padded to a multiple of this


def _pack(parts: Iterable[Problems]) -> list[list[Problems]]:
    """Cut and join the nulls' problems into full chunks."""
    chunks: list[list[Problems]] = []
    room = 0
    for null, places in parts:
        while len(places):
            if not room:
                chunks.append([])
                room = UNSHARED_CHUNK
            taken, places = places[:room], places[room:]
            chunks[-1].append((null, taken))
            room -= len(taken)
    return chunks


class Permuter:
    """Fills many nulls at once, from one stream of shuffles for each set of strata."""

    def __init__(self, *, most_populations: int, seed: int, device: str) -> None:
        self.most_populations, self.seed, self.device = most_populations, seed, device
        self._shuffles: dict[Strata, NDArray[np.int16]] = {}

    def _shape(self, null: Null, sizes: Sequence[int]) -> Shape:
        k = max(null.source.shape[2], null.target.shape[2])
        return padded_shape(self.most_populations, k, sizes)

    def _target_rows(self, null: Null, places: Places) -> Places:
        """(problems, populations): rows of the target, with its replicates one below another."""
        n = null.target.shape[1]
        orders = self._shuffles[null.strata][places]
        orders[places < null.n_pairs] = np.arange(n)
        return np.asarray(orders + null.replicates(places)[1][:, None] * n)

    def fill(self, counts: Mapping[Null, int]) -> None:
        """Bring each null up to at least its count of shuffles, solved roughly."""
        by_shape: dict[Shape, list[tuple[Null, int]]] = defaultdict(list)
        needed: dict[Strata, int] = defaultdict(int)
        for null, count in counts.items():
            by_shape[self._shape(null, ROUGH_SUBPOPULATIONS)] += [
                (null, start + replicate)
                for start in null.lengthen(count)
                for replicate in range(len(null.source))
            ]
            needed[null.strata] = max(needed[null.strata], len(null.rough))
        self._shuffles = {
            strata: known
            if len(known := self._shuffles.get(strata, np.empty(0, np.int16))) >= size
            else shuffle_within(strata.codes, size, self.seed)
            for strata, size in needed.items()
        }
        for shape, chunks in by_shape.items():
            self._solve_roughly(chunks, shape)

    def _solve_roughly(self, chunks: list[tuple[Null, int]], shape: Shape) -> None:
        """Each chunk is a null and its first problem; the others have the same source replicate."""
        (n, k), (most_chunks, most_entries) = shape, ROUGH_LIMITS[self.device]
        per_call = min(max(most_entries // (CHUNK * n * k), 1), most_chunks)
        replicates = max((len(null.target) for null, _ in chunks), default=1)
        n_rows = math.ceil(replicates / PADDED_REPLICATES) * PADDED_REPLICATES * n

        # Nulls with the same strata and numbers of replicates take their targets' rows alike.
        known: dict[tuple[Strata, int, int, int], Places] = {}

        def chunk_rows(null: Null, places: Places) -> Places:
            key = (null.strata, len(null.source), len(null.target), places[0])
            if (rows := known.get(key)) is None:
                rows = self._target_rows(null, places).T.astype(np.int32, order="C")
                if len(known) * rows.size < KNOWN_ROWS:
                    known[key] = rows
            return rows

        def call(span: slice) -> None:
            sources = np.zeros((per_call, 3, n, k), np.float32)
            profiles = np.zeros((per_call, n_rows + 1, k), np.float32)
            rows = np.full((per_call, n, CHUNK), n_rows, np.int32)  # the last row is for padding
            problems = [
                (null, first + len(null.source) * np.arange(CHUNK)) for null, first in chunks[span]
            ]
            for slot, (null, places) in enumerate(problems):
                source = null.sides[0].sources[places[0] % len(null.source)]
                target = null.target.reshape(-1, null.target.shape[2])
                sources[slot, :, : source.shape[1], : source.shape[2]] = source
                profiles[slot, : len(target), : target.shape[1]] = target
                rows[slot, : source.shape[1]] = chunk_rows(null, places)
            solved = rough_divergences(
                sources, profiles, rows, device=self.device, at_once=self.device != "cpu"
            )
            for (null, places), answers in zip(problems, solved, strict=False):
                null.rough[places], null.quadratic[places] = answers

        parallel_map(call, blocks(len(chunks), per_call))

    def certify(self, problems: Mapping[Null, Places]) -> bool:
        """Solve these problems, of nulls that were just filled, exactly. Were there any?"""
        by_shape: dict[Shape, list[Problems]] = defaultdict(list)
        for null, places in problems.items():
            if len(places):
                null.forget()
                by_shape[self._shape(null, PADDED_SUBPOPULATIONS)].append((null, places))
        for shape, parts in by_shape.items():
            self._solve_exactly(_pack(parts), shape)
        return bool(by_shape)

    def _solve_exactly(self, chunks: list[list[Problems]], shape: Shape) -> None:
        def load(chunk: list[Problems]) -> tuple[Floats, Floats]:
            sources, targets = np.zeros((2, UNSHARED_CHUNK, *shape))
            start = 0
            for null, places in chunk:
                (_, n, k1), k2 = null.source.shape, null.target.shape[2]
                span, rows = slice(start, start + len(places)), self._target_rows(null, places)
                sources[span, :n, :k1] = null.source[null.replicates(places)[0]]
                targets[span, :n, :k2] = null.target.reshape(-1, k2)[rows]
                start = span.stop
            return sources, targets

        failures: list[Null] = []

        def keep(chunk: list[Problems], solved: Solution) -> None:
            start = 0
            for null, places in chunk:
                span = slice(start, start + len(places))
                null.exact[places] = solved.divergence[span]
                if places[0] == 0:
                    null.matrix[:] = solved.matrix[*map(slice, null.matrix.shape), start]
                if not solved.gap[span].max() <= TOLERANCE:
                    failures.append(null)
                start = span.stop

        solve_chunks(chunks, load, keep, shape=shape, shared=False, device=self.device)
        for null in failures:
            null.uncertified += 1
