"""Markers that were stained in the same cells: how well some predict others, cell by cell.

A marker is `width` variables: its transformed column, or the principal components of its columns,
padded with zeros. All that is kept of the cells is their moments, in folds of populations. The
matrices are small and change in size at every step, so this is NumPy and compiles nothing.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, Mask, Rows
from gpuhet.analysis.pca import fit_components
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.scale import find_cofactor, on_scale
from gpuhet.analysis.strata import MIN_POPULATIONS
from gpuhet.analysis.table import (
    Names,
    numeric_column,
    optional_names,
    require_columns,
    sample_rows,
)
from gpuhet.backend.threads import parallel_map

Columns = tuple[Hashable, ...]  # of one marker

SAMPLE_CELLS = 100_000  # in all: R2 then errs by the choice of populations, not of cells
SAMPLE_VALUES = 1 << 24  # so a table of thousands of columns gives fewer cells
MIN_SAMPLE = 100  # cells per population, however many populations there are
MIN_CELLS = 10  # that a population must have in a staining set, to count for it
FOLDS = 10
MAX_SETS = 64  # patterns of stained markers that are looked at, commonest first
MORE_CELLS = 1.25  # times its cells, which make a part of a staining set a set of its own
MAX_COMPONENTS = 40  # of one marker
MAX_VARIABLES = 400  # of all markers
RIDGE = 1e-9  # of the mean variance: lets duplicate and padded variables be solved for


@dataclass(frozen=True)
class StainingSet:
    """Markers that share cells, and those cells' moments with every population weighing 1."""

    markers: Rows
    # Each (folds, 1 + variables, 1 + variables), with a constant first: of the typical
    # populations, and then of all if some are unusual.
    moments: list[Floats]
    covariance: Floats  # (variables, variables), of the typical populations

    @property
    def width(self) -> int:
        """The variables of each marker."""
        return len(self.covariance) // len(self.markers)

    def variables(self, chosen: Mask) -> Rows:
        """The places of the variables of the `chosen` among all markers."""
        return np.flatnonzero(chosen[self.markers].repeat(self.width))

    def by_marker(self, values: Floats) -> Floats:
        """Sum the last axis over each marker's variables."""
        return np.asarray(values.reshape(*values.shape[:-1], -1, self.width).sum(-1))

    def _solve(self, matrices: Floats, right: Floats) -> Floats:
        ridge = RIDGE * (self.covariance.diagonal().mean() or 1)
        return np.asarray(np.linalg.solve(matrices + ridge * np.eye(matrices.shape[-1]), right))

    def _r2(self, residual: Floats, total: Floats) -> Floats:
        """By marker, from its variables' residual and total variances."""
        residual, total = self.by_marker(residual), self.by_marker(total)
        return np.asarray(1 - np.divide(residual, total, np.ones_like(residual), where=total > 0))

    def held_out_r2(self, predictors: Mask) -> Floats:
        """Each marker's R2 in held-out populations: the lower, with the unusual or without."""
        used = np.r_[0, 1 + self.variables(predictors)]
        r2 = []
        for test in self.moments:
            whole = test.sum(0)
            train = (whole[used] - test[:, used]) / whole[0, 0]
            slopes = self._solve(train[:, :, used], train)
            errors = slopes * (test[:, used][:, :, used] @ slopes - 2 * test[:, used])
            variances = whole.diagonal() - whole[0] ** 2 / whole[0, 0]
            r2.append(self._r2((whole.diagonal() + errors.sum((0, 1)))[1:], variances[1:]))
        return np.asarray(np.min(r2, axis=0))

    def r2_with_each(self, predictors: Mask) -> Floats:
        """Each column's R2 once the row's marker joins `predictors`; in a last row, none does."""
        used, n = self.variables(predictors), len(self.markers)
        rows = self.covariance[used]
        residual = self.covariance - rows.T @ self._solve(rows[:, used], rows)
        rows = residual.reshape(n, self.width, -1)
        squares = residual.reshape(n, self.width, n, self.width)[np.arange(n), :, np.arange(n)]
        gains = (rows * self._solve(squares, rows)).sum(1)
        gains[predictors[self.markers]] = 0
        unexplained = residual.diagonal() - np.vstack([gains, np.zeros(len(residual))])
        return self._r2(unexplained, self.covariance.diagonal()).clip(0, 1)


@dataclass(frozen=True)
class Costained:
    """What the cells say of all markers. Without cells there are no sets."""

    sets: list[StainingSet]
    held: Floats  # (markers,): the share of a marker's variance that its variables hold

    @property
    def together(self) -> Mask:
        """(markers, markers): were the two stained in the same cells?"""
        together = np.zeros((len(self.held),) * 2, bool)
        for staining in self.sets:
            together[np.ix_(staining.markers, staining.markers)] = True
        return together

    @property
    def variances(self) -> Floats:
        """Each marker's variance between the cells of the typical populations."""
        variances = np.zeros(len(self.held))
        for staining in reversed(self.sets):
            variances[staining.markers] = staining.by_marker(staining.covariance.diagonal())
        return variances

    def correlation(self, first: int, second: int) -> float:
        """Of two co-stained markers' first variables, which rise with their brightness."""
        staining = next(s for s in self.sets if first in s.markers and second in s.markers)
        places = np.searchsorted(staining.markers, [first, second]) * staining.width
        (a, both), (_, b) = staining.covariance[np.ix_(places, places)]
        return float(both / np.sqrt(a * b))

    def held_out_r2(self, predictors: Mask) -> Floats:
        """Each marker's R2 in its best staining set; NaN if none of `predictors` is in one."""
        r2 = np.full(len(self.held), np.nan)
        for staining in self.sets:
            if predictors[staining.markers].any():
                r2[staining.markers] = np.fmax(
                    r2[staining.markers], staining.held_out_r2(predictors)
                )
        return np.asarray(r2 * self.held)


def _components(values: Floats, width: int) -> tuple[Floats, float]:
    """(columns, cells) as (cells, `width`) variables, and the share of the variance they hold.

    Columns have the same say, and the variables' variances add up to that of the average column.
    """
    scores, held = values[:1], 1.0
    if len(values) > 1 and len((pca := fit_components(values, width)).components):
        varies = pca.components.any(0)
        size = np.sqrt((pca.scale[varies] ** 2).mean() / varies.sum())
        signs = np.where(pca.components[:, [varies.argmax()]] < 0, -1, 1)  # to rise with the first
        scores, held = pca.scores(values) * signs * size, float(pca.explained.sum())
    return np.pad(scores.T, ((0, 0), (0, width - len(scores)))), held


def _staining_sets(stained: Mask) -> list[tuple[Rows, Rows]]:
    """The markers and the cells of each staining set, from (cells, markers) booleans."""
    packed = np.packbits(stained, axis=1)
    _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}"), True, return_counts=True)
    patterns = stained[first[np.argsort(-counts, kind="stable")[:MAX_SETS]]]
    sets: list[tuple[Mask, Rows]] = []
    for pattern in patterns[np.argsort(-patterns.sum(1), kind="stable")]:
        rows = np.flatnonzero(stained[:, pattern].all(1))
        wider = [len(cells) for markers, cells in sets if markers[pattern].all()]
        if pattern.any() and len(rows) > MORE_CELLS * max(wider, default=0):
            sets.append((pattern, rows))
    return [(np.flatnonzero(pattern), rows) for pattern, rows in sets]


def _summarise(
    markers: Rows, values: Floats, populations: Rows, plates: Rows, unusual: Mask
) -> StainingSet | None:
    """A staining set from its cells' (cells, variables); None with too few populations."""
    sizes = np.bincount(populations, minlength=len(unusual))
    typical = (sizes >= MIN_CELLS) & ~unusual
    if typical.sum() < MIN_POPULATIONS:
        return None
    moments = []
    for counted in [typical, sizes >= MIN_CELLS][: 1 + unusual.any()]:
        weights = (counted / np.maximum(sizes, 1))[populations]
        # What a plate shares would make unrelated markers agree.
        sums = pd.DataFrame(values * weights[:, None]).groupby(plates).sum().to_numpy()
        totals = np.bincount(plates, weights)[:, None]
        centred = values - (sums / np.where(totals > 0, totals, 1))[plates]
        table = np.column_stack([np.ones(len(values)), centred]) * np.sqrt(weights)[:, None]
        n_folds = min(FOLDS, counted.sum())
        folds = (counted.cumsum() % n_folds)[populations]
        parts = (table[folds == fold] for fold in range(n_folds))
        moments.append(np.array([part.T @ part for part in parts]))
    return StainingSet(markers, moments, moments[0].sum(0)[1:, 1:] / typical.sum())


def whole_stains(columns: Sequence[Columns], stains: Iterable[Iterable[Hashable]]) -> list[Columns]:
    """Add to each marker's columns the rest of its stain's, unless other markers share it."""
    whole = list(columns)
    for stain in map(dict.fromkeys, stains):
        owners = [marker for marker, names in enumerate(columns) if stain.keys() & names]
        if len(owners) == 1:
            whole[owners[0]] = tuple(dict.fromkeys([*whole[owners[0]], *stain]))
    return whole


def read_costained(
    cells: pd.DataFrame,
    result: S3Result,
    columns: Sequence[Columns],
    populations: Names,
    unusual: Mask,
    plate: str | None,
) -> Costained:
    """Summarise each marker's `columns` in a sample of the cells. `unusual` is by population."""
    require_columns(cells, [column for names in columns for column in names], "marker")
    most = min(SAMPLE_CELLS, SAMPLE_VALUES // sum(map(len, columns)))
    rows = sample_rows(populations, max(most // len(unusual), MIN_SAMPLE), result.seed)
    width = max(min(max(map(len, columns)), MAX_COMPONENTS, MAX_VARIABLES // len(columns)), 1)

    def read(column: Hashable) -> Floats:
        values = numeric_column(cells, column)[rows].astype(float)
        return on_scale(values, (result.cofactors or {}).get(column) or find_cofactor(values))

    def reduce(names: Sequence[Hashable]) -> tuple[Floats, float]:
        return _components(np.array([read(column) for column in names]), width)

    variables, held = zip(*parallel_map(reduce, columns), strict=True)
    values = np.stack(variables, axis=1)  # (cells, markers, width)
    plates = optional_names(cells, plate, "plate")
    plate_codes = np.zeros(len(rows), np.intp) if plates is None else plates.codes[rows]
    sets = [
        _summarise(
            members,
            values[stained][:, members].reshape(len(stained), -1),
            populations.codes[rows[stained]].astype(np.intp),
            np.unique(plate_codes[stained], return_inverse=True)[1],
            unusual,
        )
        for members, stained in _staining_sets(np.isfinite(values[:, :, 0]))
    ]
    return Costained([staining for staining in sets if staining], np.array(held))
