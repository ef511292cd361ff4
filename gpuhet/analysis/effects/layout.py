"""The samples of one comparison as numbers: what each was given, where it lay, and its weight."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats
from gpuhet.analysis.design.structure import combine, first_of_each
from gpuhet.analysis.linear import LinearModel

# Replicates differ by at least this share of a typical one's sampling variance, so that no
# replicate outweighs the others just for its number of cells.
MIN_BETWEEN = 0.25


@dataclass(frozen=True)
class Layout:
    """Arrays have a row for each sample."""

    groups: Codes  # 0 for the controls, and from 1 the populations that are compared with them
    dosings: Codes  # a population of several doses is the plain mean of them
    blocks: list[Codes]
    units: Codes  # each sample's replicate
    places: Floats  # (samples, terms): see `position.py`

    def take(self, rows: Any) -> "Layout":
        """Some of the samples. The groups keep their numbers."""
        blocks = [codes for codes in (combine(codes[rows]) for codes in self.blocks) if codes.any()]
        return Layout(
            self.groups[rows], self.dosings[rows], blocks, self.units[rows], self.places[rows]
        )

    @property
    def treatments(self) -> Codes:
        return combine(self.groups, self.dosings)

    def model(self, weights: Floats | None = None, terms: Any = ()) -> LinearModel:
        """Treatment plus blocks, and some of the `terms` of position."""
        return LinearModel(self.treatments, self.blocks, weights, self.places[:, list(terms)])

    def merged(self, codes: Codes) -> "Layout":
        """A row for each level of `codes`, with the blocks that split none of them."""
        first = first_of_each(codes)
        whole = [block for block in self.blocks if (block[first][codes] == block).all()]
        return Layout(self.groups, self.dosings, whole, codes, self.places[:, :0]).take(first)

    def weigh(self, values: Floats, sizes: Any, inner_variance: Floats) -> Floats:
        """The weights of rows that are means of so many parts, such as cells; 1 for a typical row.

        A row's variance is taken as `inner_variance * (between + 1 / size)`, with `between` from
        an unweighted fit of the (rows, outcomes) `values`.
        """
        varying = inner_variance > 0
        if not varying.any() or not np.ptp(sizes) or not (model := self.model()).freedom:
            return np.ones(len(values))
        sampling = 1 / sizes
        total = np.median(model.variance(model.fit(values))[varying] / inner_variance[varying])
        between = max(total - sampling.mean(), MIN_BETWEEN * np.median(sampling))
        return np.asarray((between + np.median(sampling)) / (between + sampling))


def by_pattern(outcomes: NDArray[Any]) -> Iterator[tuple[Codes, Codes, Floats]]:
    """Split (outcomes, samples) values by their gaps: yields outcomes, samples and their values.

    Those values are (samples, outcomes). Outcomes that the same samples have share one model.
    """
    present = np.isfinite(outcomes)
    patterns: dict[bytes, list[int]] = {}
    for index, pattern in enumerate(np.packbits(present, axis=1)):
        patterns.setdefault(pattern.tobytes(), []).append(index)
    for columns in map(np.array, patterns.values()):
        if len(rows := np.flatnonzero(present[columns[0]])):
            yield columns, rows, np.ascontiguousarray(outcomes[np.ix_(columns, rows)].T, float)
