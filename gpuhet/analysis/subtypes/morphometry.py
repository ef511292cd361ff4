"""From a cell table to the points that the consensus clusters: usable, scaled and ranked.

Every population weighs the same in the z-scores, and cells and populations are ranked by their
values. So the points do not depend on names, row order, units or the number of cells.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Rows
from gpuhet.analysis.pca import leading_axes
from gpuhet.analysis.scale import find_cofactor, on_scale
from gpuhet.analysis.table import Names, group_rows, numeric_column, order_by_value
from gpuhet.backend.threads import parallel_map
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

Column: TypeAlias = NDArray[np.floating[Any]]

MIN_PRESENT = 0.6  # share of all cells; two staining sets give each of their markers a half
MIN_PRESENT_LOCALLY = 0.25  # share of each population's and each well's cells
RANKING_FEATURES = 4  # enough to tell cells apart, even by counts
SCALING_CELLS = 1 << 14  # give a feature's SD to about 1%
SCALING_VALUES = 1 << 23  # among thousands of features, an SD to 2% will do
WILD = 1e3  # typical deviations: a first clip, which keeps sentinels such as 1e308 from overflowing
CLIP = 6.0  # SDs: beyond it a few wild values would take clusters, and flatten their feature
CLIP_SETTLED = 0.9  # stop clipping again once the SD keeps this share of its size
CLIP_ROUNDS = 20  # a feature that is nearly always zero never settles
ROUNDING = 4  # units in the last place, within which a feature is constant
DUPLICATE = 0.99999  # |correlation| of one measurement in two units
MAX_DIMENSIONS = 48  # a few k-means centres lie within the first few principal components
POOL_VALUES = 1 << 25  # float32: 128 MB of cells to draw from, however large the table


@dataclass(frozen=True)
class Morphometry:
    """The cells to draw from. Populations are in an order that their values alone decide."""

    populations: list[str]
    features: list[str]
    rows: list[Rows]  # each population's usable rows of the table
    points: NDArray[np.float32]  # (pool, z-scores or their components); by population, then value
    starts: Rows  # (populations,): where each begins in `points`
    sizes: Rows  # (populations,): how many points it has
    means: Floats  # (populations, features), in the table's units
    z_means: Floats  # (populations, features), of the clipped z-scores
    z_variances: Floats
    notes: list[str]

    def select(self, chosen: NDArray[np.bool_]) -> "Morphometry":
        """The same for some of the populations."""
        places = np.flatnonzero(chosen)
        arrays = ("starts", "sizes", "means", "z_means", "z_variances")
        return replace(
            self,
            populations=[self.populations[place] for place in places],
            rows=[self.rows[place] for place in places],
            **{name: getattr(self, name)[places] for name in arrays},
        )


@dataclass(frozen=True)
class PlateFactors:
    """What to multiply features by, on each plate."""

    plates: NDArray[np.int32]  # (rows,)
    factors: Mapping[str, Floats]  # feature -> (plates,)
    notes: tuple[str, ...]


def build_morphometry(
    cells: pd.DataFrame,
    features: Sequence[Hashable],
    populations: Names,
    wells: Callable[[], NDArray[np.integer[Any]] | None],
    gains: PlateFactors | None,
    *,
    min_cells: int,
    sample_size: int,
    cofactors: Mapping[Hashable, float],
) -> Morphometry:
    """Set aside what cannot be used, saying so in the notes, and transform and z-score the rest.

    `wells` numbers the rows' wells. It is called only if some values are missing. A feature
    that is not in `cofactors` gets its own.
    """
    notes = list(gains.notes) if gains else []
    columns = {str(name): numeric_column(cells, name) for name in features}
    ranges = parallel_map(lambda values: (values.min(), values.max()), columns.values())
    gappy = {
        name for name, ends in zip(columns, ranges, strict=True) if not np.isfinite(ends).all()
    }
    constant = [
        name
        for name, (low, high) in zip(columns, ranges, strict=True)
        if low == high and name not in gappy
    ]
    columns = _leave_out_constant(columns, constant)
    groups = _measured_rows(columns, gappy, populations, min_cells, notes)
    if gappy:
        columns = _shared_features(columns, gappy, groups, wells(), min_cells, notes)

    keys = [columns[name] for name in sorted(columns, key=gappy.__contains__)[:RANKING_FEATURES]]
    rows = parallel_map(lambda group: order_by_value(group, keys), groups.values())

    def read(name: str, picks: Rows) -> Column:
        values = columns[name][picks]
        if gains is not None:
            values *= gains.factors[name][gains.plates[picks]]
        return values

    # Rows at the same quantiles of each population, so that a larger one counts no more.
    each = math.ceil(min(SCALING_CELLS, SCALING_VALUES / len(columns)) / len(rows))
    picks = np.concatenate([_evenly(group, each) for group in rows])
    samples = {name: read(name, picks) for name in columns}
    scales = dict(zip(columns, parallel_map(_centre_and_sd, samples.values()), strict=True))
    constant += [name for name, (_, sd) in scales.items() if sd == 0]
    columns = _leave_out_constant(columns, constant)
    if constant:
        notes.append(f"Features that do not vary were left out: {listed(constant)}.")
    names = _distinct_features({n: _z_scores(samples[n], *scales[n]) for n in columns}, notes)
    if filled := [name for name in names if name in gappy]:
        notes.append(
            f"Some values of {listed(filled)} are missing or infinite. Each was replaced by "
            "that of another cell of the same population."
        )

    given = {str(name): cofactor for name, cofactor in cofactors.items()}
    most = max(POOL_VALUES // (len(names) * len(rows)), sample_size)
    sizes = np.array([min(len(group), most) for group in rows])
    starts = sizes.cumsum() - sizes
    pooled = np.concatenate([_evenly(group, size) for group, size in zip(rows, sizes, strict=True)])
    scores = np.empty((len(names), len(pooled)), np.float32)

    def pool(place: int) -> Floats:
        """Fill in a feature's z-scores, and give its mean, and theirs and their squares'."""
        name, values = names[place], read(names[place], pooled)
        if name in gappy:
            values = np.concatenate([_fill_gaps(part) for part in np.split(values, starts[1:])])
        cofactor = given.get(name) or find_cofactor(samples[name])
        centre, sd = _centre_and_sd(on_scale(samples[name], cofactor))
        if not sd:
            cofactor, (centre, sd) = np.nan, scales[name]
        scores[place] = _z_scores(on_scale(values, cofactor), centre, sd)
        parts = values, scores[place], scores[place] ** 2
        return np.array([np.add.reduceat(part, starts, dtype=float) / sizes for part in parts])

    means, z_means, squares = np.stack(parallel_map(pool, range(len(names))), axis=2)
    z_variances, points = np.maximum(squares - z_means**2, 0), scores.T
    if len(names) > MAX_DIMENSIONS:
        points = points @ leading_axes(points, (1 / sizes).repeat(sizes), MAX_DIMENSIONS)
    order = np.argsort(z_means.sum(1), kind="stable")
    return Morphometry(
        populations=np.array(list(groups), object)[order].tolist(),
        features=names,
        rows=[rows[index] for index in order],
        points=np.ascontiguousarray(points),
        starts=starts[order],
        sizes=sizes[order],
        means=means[order],
        z_means=z_means[order],
        z_variances=z_variances[order],
        notes=notes,
    )


def _evenly(items: NDArray[Any], count: int) -> NDArray[Any]:
    """The items in the middles of `count` equal stretches."""
    if count == len(items):
        return items
    return items[(2 * np.arange(count) + 1) * len(items) // (2 * count)]


def _leave_out_constant(columns: dict[str, Column], constant: list[str]) -> dict[str, Column]:
    varying = {name: values for name, values in columns.items() if name not in constant}
    if not varying:
        raise InputError(f"No feature varies between cells: {listed(constant)}.")
    return varying


def _measured_rows(
    columns: dict[str, Column], gappy: set[str], populations: Names, least: int, notes: list[str]
) -> dict[str, Rows]:
    """The rows that have a population and some value, for the populations with enough of them."""
    measured = None
    if gappy.issuperset(columns):
        measured = np.zeros(len(populations.codes), bool)
        for values in columns.values():
            measured |= np.isfinite(values)
    groups = dict(zip(populations.names, group_rows(populations, measured), strict=True))
    if lost := len(populations.codes) - sum(map(len, groups.values())):
        notes.append(f"{lost:,} cells without a population or any measurement were left out.")
    small = [name for name, rows in groups.items() if len(rows) < least]
    groups = {name: rows for name, rows in groups.items() if len(rows) >= least}
    if len(groups) < 2:
        enough = f"only {listed(groups)} has" if groups else "none has"
        too_few = f" These have fewer: {listed(small)}." if small else ""
        raise InputError(
            f"Subtypes need at least 2 populations of {least} measured cells (min_cells), "
            f"and {enough} as many.{too_few}"
        )
    if small:
        notes.append(
            f"Populations of fewer than {least} measured cells were left out: {listed(small)}."
        )
    return groups


def _shared_features(
    columns: dict[str, Column],
    gappy: set[str],
    groups: dict[str, Rows],
    wells: NDArray[np.integer[Any]] | None,
    min_cells: int,
    notes: list[str],
) -> dict[str, Column]:
    """Keep the features that every population and every well was measured for."""
    rows = np.concatenate(list(groups.values()))
    sizes = np.array([len(group) for group in groups.values()])
    well_of = np.zeros(len(rows), np.int8) if wells is None else wells[rows]
    well_sizes = np.bincount(well_of)

    def lacking(name: str) -> tuple[bool, NDArray[np.bool_]]:
        absent = ~np.isfinite(columns[name])[rows]
        present = sizes - np.add.reduceat(absent, sizes.cumsum() - sizes, dtype=np.intp)
        in_wells = well_sizes - np.bincount(well_of[absent], minlength=len(well_sizes))
        unstained = (in_wells < MIN_PRESENT_LOCALLY * well_sizes) & (well_sizes >= min_cells)
        without = present < MIN_PRESENT_LOCALLY * sizes
        rare = (present / sizes).mean() < MIN_PRESENT
        return bool(without.any() or unstained.any() or rare), without

    checked = [name for name in columns if name in gappy]
    verdicts = dict(zip(checked, parallel_map(lacking, checked), strict=True))
    partial = [name for name, (fails, _) in verdicts.items() if fails]
    if not partial:
        return columns
    without = np.array(list(groups))[np.any([verdicts[name][1] for name in partial], axis=0)]
    where = f" (missing from {listed(without)})" if len(without) else ""
    if len(partial) == len(columns):
        raise InputError(
            f"Subtypes need a feature that all cells share, but each of {listed(partial)} was "
            f"measured in only some{where}. Pass the cells of one staining set, or add a feature "
            "such as the nuclear stain's."
        )
    notes.append(f"Features that only some cells have were left out: {listed(partial)}{where}.")
    return {name: values for name, values in columns.items() if name not in partial}


def _centre_and_sd(sample: Column) -> tuple[float, float]:
    """The mean and SD of values that are clipped at `CLIP` SDs. The SD of a constant is 0."""
    values = np.sort(sample[np.isfinite(sample)]).astype(np.float64)
    median = values[len(values) // 2]
    deviations = np.sort(np.abs(values - median))
    deviations = deviations[deviations > ROUNDING * np.finfo(sample.dtype).eps * abs(median)]
    if len(deviations) == 0:
        return median, 0.0
    unit = deviations[len(deviations) // 2]
    values = np.clip(values - median, -WILD * unit, WILD * unit) / unit
    mean, sd = values.mean(), values.std()
    for _ in range(CLIP_ROUNDS):
        np.clip(values, mean - CLIP * sd, mean + CLIP * sd, out=values)
        mean, sd, before = values.mean(), values.std(), sd
        if sd >= CLIP_SETTLED * before:
            break
    return float(median + unit * mean), float(unit * sd)


def _z_scores(values: Column, centre: float, sd: float) -> Column:
    scores: Column = values.clip(centre - CLIP * sd, centre + CLIP * sd)
    scores -= centre
    scores /= sd
    return scores


def _distinct_features(scores: dict[str, Column], notes: list[str]) -> list[str]:
    """Keep the first of each set of features that are one measurement in different units."""
    names = list(scores)
    unit = np.array(list(scores.values()), np.float32)
    unit[np.isnan(unit)] = 0
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    firsts = (np.abs(unit @ unit.T) > DUPLICATE).argmax(1)
    copies = {name: names[first] for name, first in zip(names, firsts, strict=True)}
    if pairs := [f"{name} = {first}" for name, first in copies.items() if name != first]:
        notes.append(f"Duplicate features count once: {listed(pairs)}.")
    return [name for name, first in copies.items() if name == first]


def _fill_gaps(values: Column) -> Column:
    """Fill from the population's own values. Their mean would make a cluster of the gaps."""
    absent = ~np.isfinite(values)
    values[absent] = _evenly(values[~absent], int(absent.sum()))
    return values
