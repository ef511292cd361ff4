"""The one pass over the cells: counts, sums and squares by sample, state and feature.

These add up, so chunks of cells may be taken in any order, on any device or worker.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import BLOCK_VALUES, Codes, Floats, blocks
from gpuhet.analysis.linear import indicator
from gpuhet.analysis.scale import on_scale
from gpuhet.analysis.table import numeric_column
from gpuhet.backend.device import get_backend
from gpuhet.core.errors import InputError
from gpuhet_kernels.tables.totals import add_up

# The last axis of the totals. SUM and SQUARES are of transformed values, and MEASURED of raw ones.
COUNT, SUM, SQUARES, MEASURED = range(4)
MAX_MEANS = 500_000_000  # groups x features
MAX_MEANS_IN_STATES = 5_000_000  # with more, the states' cells are only counted


class Extremes(NamedTuple):
    """The totals of the values beyond the scale's usual range, where there are any."""

    bins: Codes
    features: Codes
    sums: Floats  # (any, 4)


class Chunk(NamedTuple):
    """The totals of some cells, for only those pairs and bins that the cells are in."""

    pairs: Codes  # of a row of the design and a state
    cells: NDArray[np.intp]
    bins: Codes
    sums: Floats  # (bins, features, 4)
    extremes: list[Extremes]


@dataclass(frozen=True)
class Tally:
    """What is added up. A *bin* is a group of the design's rows, such as a well, in one state."""

    scale: pd.DataFrame  # as `find_scale` gives it
    group: NDArray[np.integer[Any]]  # of each row of the design
    n_states: int

    @property
    def shape(self) -> tuple[int, int]:
        """The bins as (1 + states, groups). Row 0 has the cells with no state.

        Beyond `MAX_MEANS_IN_STATES` it is the only row, and has all the cells.
        """
        groups = int(self.group.max()) + 1
        in_states = groups * len(self.scale) * self.n_states <= MAX_MEANS_IN_STATES
        return 1 + self.n_states * in_states, groups

    def add_up(
        self, cells: pd.DataFrame, rows: NDArray[Any], labels: NDArray[Any] | None, device: str
    ) -> Chunk:
        """`rows` has each cell's row of the design, and `labels` its state or -1."""
        width, (n_parts, n_groups) = self.n_states + 1, self.shape
        pair, pairs = pd.factorize(rows * np.int64(width) + (0 if labels is None else labels + 1))
        bins, places = np.unique(
            pairs % width * (n_parts > 1) * n_groups + self.group[pairs // width],
            return_inverse=True,
        )
        place = places.astype(np.min_scalar_type(len(bins)))[pair]  # short keys sort fastest
        backend = get_backend(device)
        order = backend.to_device(np.argsort(place, kind="stable"))
        starts = backend.to_device(np.r_[0, np.bincount(place).cumsum()])
        scale, names = self.scale.to_numpy(), list(self.scale.index)
        sums, extremes = np.empty((len(bins), len(names), 4)), []

        def add_block(block: slice) -> None:
            values = backend.to_device(np.array([numeric_column(cells, n) for n in names[block]]))
            scaled = on_scale(values, scale[block, 0], device)
            limits = backend.to_device(scale[block, 1:])
            out = backend.xp.zeros((len(values), len(bins), 8))
            backend.launch(add_up, out.size // 8, values, scaled, order, starts, limits, out)
            usual, beyond = np.split(backend.to_host(out), 2, axis=2)
            sums[:, block] = usual.transpose(1, 0, 2)
            features, at = np.nonzero(beyond[..., COUNT])
            extremes.append(Extremes(bins[at], features + block.start, beyond[features, at]))

        if len(rows):
            backend.map(add_block, blocks(len(names), max(BLOCK_VALUES // len(rows), 1)))
        return Chunk(pairs, np.bincount(pair), bins, sums, extremes)


class Totals:
    """The sum of some chunks."""

    def __init__(self, tally: Tally) -> None:
        self.tally, (n_parts, n_groups), n_features = tally, tally.shape, len(tally.scale)
        if n_groups * n_features > MAX_MEANS:
            raise InputError(
                f"{n_groups:,} samples and {n_features:,} features make over {MAX_MEANS:,} means. "
                "Name fewer features."
            )
        self.cells = np.zeros((len(tally.group), tally.n_states + 1), np.intp)  # no state first
        self.sums = np.zeros((n_parts * n_groups, n_features, 4))  # of the usual values, by bin
        self._extremes = [Extremes(np.empty(0, np.intp), np.empty(0, np.intp), np.empty((0, 4)))]

    def add(self, chunk: Chunk) -> "Totals":
        self.cells.ravel()[chunk.pairs] += chunk.cells
        self.sums[chunk.bins] += chunk.sums
        self._extremes += chunk.extremes
        return self

    @property
    def extremes(self) -> Extremes:
        return Extremes._make(map(np.concatenate, zip(*self._extremes, strict=True)))

    def measured_means(self, merged: Codes) -> Floats:
        """(sets, features) means in the table's units, given each row's set of whole groups."""
        of_group = np.empty(self.tally.shape[1], np.intp)
        of_group[self.tally.group] = merged
        of_bin, extremes = np.tile(of_group, self.tally.shape[0]), self.extremes
        merge, totals = indicator(of_bin, merged.max() + 1), []
        for kind in (COUNT, MEASURED):
            totals.append(merge @ self.sums[..., kind])
            np.add.at(
                totals[-1], (of_bin[extremes.bins], extremes.features), extremes.sums[:, kind]
            )
        with np.errstate(invalid="ignore"):
            return np.asarray(totals[1] / totals[0])
