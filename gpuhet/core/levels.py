"""Tell from a column's values whether it was set for whole samples or differs from cell to cell."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Codes = NDArray[np.intp]  # a number from 0 for each row

FIRST_LOOK = 1000  # rows: enough to rule out most columns without reading on
MAX_LEVELS = 500  # of one column, unless it is seen to be constant within the samples
MAX_NUMBERED = 12  # of more levels, sizes that differ only by chance are a measurement's
MIN_ROWS = 5  # of a typical level: fewer agree by chance
AMPLE_ROWS = 20  # of a typical level, to tell a distribution without a tail from one with a tail
RARE = 0.25  # of the levels' mean size: a smaller one may be the tail of a distribution
LONG_RUNS = 10  # times fewer changes from row to row than shuffled rows would have


@dataclass(frozen=True)
class Levels:
    """A column's distinct values in order, and each row's number among them: 0 if it has none."""

    codes: Codes
    values: NDArray[Any]

    @classmethod
    def of(cls, column: Any) -> "Levels":
        codes, values = pd.factorize(column, sort=column.dtype.kind in "fiu")
        return cls(codes + 1, np.asarray(values))

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.codes)[1:]

    @cached_property
    def are_counts(self) -> bool:
        """Whether they go up in equal steps of at most 1, as counts and grey levels do."""
        if self.values.dtype.kind not in "fiu":
            return False
        steps = np.diff(self.values.astype(float))
        return bool(np.median(steps) <= min(1, 1.01 * steps.min()))

    def have_tail(self) -> bool:
        """Whether levels thin out, as a measurement's do. Samples are of similar sizes."""
        rare = self.sizes < RARE * self.sizes.mean()
        if np.median(self.sizes) < MIN_ROWS or rare.sum() > np.ceil(len(rare) / 10):
            return True
        return self.are_counts and bool(rare[-1])

    def are_equal(self) -> bool:
        """Whether all hold the same number of rows, which chance seldom brings about."""
        return bool(np.ptp(self.sizes) == 0 and self.sizes[0] >= AMPLE_ROWS)

    def are_spaced(self) -> bool:
        """Whether they are numbers that no count gives, such as 0, 6 and 24."""
        numeric = self.values.dtype.kind in "fiu"
        return bool(numeric and not self.are_counts and self.sizes.min() >= AMPLE_ROWS)

    def are_numbered(self) -> bool:
        """Whether they number things: 1 to 8, or ``P1`` to ``P8``."""
        if np.median(self.sizes) < AMPLE_ROWS:
            return False
        if self.values.dtype.kind in "fiu":
            by_chance = len(self.values) > MAX_NUMBERED and self.sizes.var() < 3 * self.sizes.mean()
            return len(self.values) > 3 and bool(self.values[0] >= 1) and not by_chance
        return len({re.sub(r"[\d.]+", "0", str(value)) for value in self.values}) == 1

    def come_in_runs(self) -> bool:
        """Whether rows of one level stand together."""
        codes = self.codes[self.codes > 0]
        shuffled = len(codes) - (self.sizes**2).sum() / len(codes)
        return bool(LONG_RUNS * np.count_nonzero(np.diff(codes)) <= shuffled)

    def are_nested_in(self, outer: "Levels") -> bool:
        """Whether each level goes with only one of several others, as animals do with groups."""
        return len(outer.values) > 1 and is_constant_within(outer.codes, self.codes)


def comparable(column: pd.Series) -> NDArray[Any]:
    """Return a column's numbers, or numbers that stand for its text."""
    plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"
    return column.to_numpy() if plain else Levels.of(column).codes


def overview(cells: pd.DataFrame) -> pd.DataFrame:
    """Return rows from all over a table, so that its order hardly matters to what they show."""
    rows = np.random.default_rng(0).choice(len(cells), min(FIRST_LOOK, len(cells)), replace=False)
    return cells.take(rows)


def combine(columns: Iterable[Codes], rows: int) -> Codes:
    """Number the combinations of several columns' levels."""
    groups = np.zeros(rows, np.intp)
    for codes in columns:
        groups = pd.factorize(groups * (codes.max(initial=0) + 1) + codes)[0]
    return groups


def is_constant_within(values: NDArray[Any], groups: NDArray[Any]) -> bool:
    """Whether all the rows of each group have one value, or are all missing."""
    for rows in (slice(FIRST_LOOK), slice(None)):
        of_group = np.empty(groups[rows].max(initial=0) + 1, values.dtype)
        of_group[groups[rows]] = values[rows]
        expected = of_group[groups[rows]]
        if ((expected != values[rows]) & ~(np.isnan(expected) & np.isnan(values[rows]))).any():
            return False
    return True


def is_set_for(column: pd.Series, groups: Codes) -> bool:
    """Whether a column is constant within groups, and more rows agree than would by chance."""
    if not is_constant_within(comparable(column), groups):
        return False
    codes = Levels.of(column).codes
    telling = groups[codes != np.bincount(codes).argmax()]  # a sparse count is mostly zeros
    return len(telling) >= MIN_ROWS * max(len(pd.unique(telling)), 2)


class Sampling:
    """The samples of a cell table, and the columns that describe them."""

    def __init__(
        self, cells: pd.DataFrame, known: Iterable[str], hint: Callable[[str], bool | None]
    ) -> None:
        """`known` columns tell samples apart. `hint` says whether a name suggests so, or denies it.

        Another column does so too if it looks planned, or is nested in one that does. The order
        of the rows counts only where nothing else tells a plan from a count or a label.
        """
        self.cells = cells
        self.keys = {name: Levels.of(cells[name]) for name in known if name in cells}
        wells = self.keys.get("well")
        wells = wells if wells and len(wells.values) > 1 else None
        self.few: dict[str, Levels] = {}
        self.numeric = [name for name, dtype in cells.dtypes.items() if dtype.kind in "fiu"]
        rows = overview(cells)
        self.text = [name for name in rows.columns.drop(self.numeric) if not rows[name].is_unique]
        look = np.sort(rows[self.numeric].to_numpy(float, na_value=np.nan), axis=0)
        distinct = 1 + (look[1:] > look[:-1]).sum(axis=0)
        self.distinct = dict(zip(self.numeric, distinct, strict=True))
        # Most columns need not be read on: they have many values, or are counts that thin out.
        thin = distinct * (look == look[-1]).mean(axis=0) < RARE**2
        thin &= (look[1:] == look[:-1] + 1).any(axis=0)
        varied = thin | (distinct > min(MAX_LEVELS, len(cells) / MIN_ROWS))
        doubtful = {*self.text, *compress(self.numeric, ~varied)}.difference(self.keys)
        for name in filter(doubtful.__contains__, cells.columns):
            levels = Levels.of(cells[name])
            if not wells and hint(name) and MIN_ROWS * len(levels.values) <= len(cells):
                self.keys[name] = levels
            elif 1 < len(levels.values) <= MAX_LEVELS and not levels.have_tail():
                self.few[name] = levels
        candidates = {
            name: levels
            for name, levels in self.few.items()
            if hint(name) is not False
            if not (wells and levels.are_nested_in(wells))  # a part of a well, such as an image
        }
        for name, levels in candidates.items():
            planned = levels.are_equal() or levels.are_spaced() or levels.come_in_runs()
            if planned or (not wells and levels.are_numbered()):
                self.keys[name] = levels
        for name, levels in candidates.items():
            if any(map(levels.are_nested_in, self.keys.values())):
                self.keys[name] = levels

    def descriptive(self) -> list[str]:
        """Return the numeric columns that were set for samples, or for the levels of text."""
        cells = self.cells
        text = (name for name in self.text if cells[name].dtype.kind == "O")
        labels = [self.keys.get(name) or Levels.of(cells[name]) for name in text]
        labels = [levels for levels in labels if MIN_ROWS * len(levels.values) <= len(cells)]
        samples = combine((levels.codes for levels in self.keys.values()), len(cells))
        groups = combine([samples, *(levels.codes for levels in labels)], len(cells))
        count = samples.max() + 1
        return [
            name
            for name in self.numeric
            if name in self.keys
            or (self.distinct[name] <= count and is_set_for(cells[name], samples))
            or (name in self.few and any(map(self.few[name].are_nested_in, labels)))
            or (name in self.few and is_set_for(cells[name], groups))
        ]
