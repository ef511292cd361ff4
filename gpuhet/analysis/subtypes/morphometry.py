"""From a cell table to the points that the consensus clusters: usable, scaled and ranked.

Every population weighs the same in the z-scores, and cells and populations are ranked by their
values. So the points do not depend on names, row order, units or the number of cells.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Mask, Rows
from gpuhet.analysis.normalise.result import PlateGains
from gpuhet.analysis.pca import centre_and_sd, leading_axes, z_scores
from gpuhet.analysis.scale import find_cofactor, on_scale
from gpuhet.analysis.table import Names, evenly, group_rows, numeric_column, order_by_value
from gpuhet.backend.threads import parallel_map
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

Columns: TypeAlias = dict[Hashable, NDArray[Any]]

MIN_PRESENT = 0.6  # share of all cells; two staining sets give each of their markers a half
MIN_PRESENT_LOCALLY = 0.25  # share of each population's and each well's cells
RANKING_FEATURES = 4  # enough to tell cells apart, even by counts
SCALING_CELLS = 1 << 14  # give a feature's SD to about 1%, and the principal components
SCALING_VALUES = 1 << 23  # among thousands of features, an SD to 2% will do
DUPLICATE = 0.99999  # |correlation| of one measurement in two units
MAX_DIMENSIONS = 48  # a few k-means centres lie within the first few principal components
POOL_VALUES = 1 << 25  # float32: 128 MB of cells to draw from, however large the table
POOL_DRAWS = 16  # a population's pool holds at most this many draws; more would not change them


@dataclass(frozen=True)
class Morphometry:
    """The cells to draw from. Populations are in an order that their values alone decide."""

    populations: NDArray[np.object_]
    n_cells: Rows  # (populations,): the usable ones in the table
    starts: Rows  # (populations,): where each begins in `points`
    sizes: Rows  # (populations,): how many points it has
    means: Floats  # (populations, features), in the table's units
    z_means: Floats  # (populations, features), of the clipped z-scores
    z_variances: Floats
    points: NDArray[np.float32]  # (pool, z-scores or their components); by population, then value
    features: list[str]
    notes: list[str]

    def select(self, chosen: Mask | Rows) -> "Morphometry":
        """The same for some of the populations."""
        arrays = ("populations", "n_cells", "starts", "sizes", "means", "z_means", "z_variances")
        return replace(self, **{name: getattr(self, name)[chosen] for name in arrays})


def build_morphometry(
    cells: pd.DataFrame,
    features: Sequence[Hashable],
    populations: Names,
    plates: Names | None,
    wells: Callable[[], NDArray[Any]],
    gains: PlateGains | None,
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
    columns = {name: numeric_column(cells, name) for name in features}
    gappy = [name for name, values in columns.items() if not np.isfinite(values).all()]
    groups = _measured_rows(columns, gappy, populations, min_cells, notes)
    if gappy:
        columns = _shared_features(columns, gappy, groups, wells(), min_cells, notes)

    keys = [columns[name] for name in sorted(columns, key=set(gappy).__contains__)]
    rows = parallel_map(lambda r: order_by_value(r, keys[:RANKING_FEATURES]), groups.values())
    n_cells, affordable = np.array(list(map(len, rows))), POOL_VALUES // len(keys) // len(rows)
    sizes = np.minimum(n_cells, np.clip(affordable, sample_size, POOL_DRAWS * sample_size))
    starts, pooled = sizes.cumsum() - sizes, np.concatenate(list(map(evenly, rows, sizes)))

    def equal_places(total: float) -> Rows:
        """In the pool, at the same quantiles of each population: a larger one counts no more."""
        count, spans = math.ceil(total / len(rows)), map(np.arange, starts, starts + sizes)
        return np.concatenate([evenly(span, count) for span in spans])

    picks = equal_places(min(SCALING_CELLS, SCALING_VALUES / len(columns)))
    names, pooled_plates = list(columns), plates and Names(plates.names, plates.codes[pooled])
    scores = np.zeros((len(names), len(pooled)), np.float32)
    raw_scores = np.zeros((len(names), len(picks)), np.float32)
    statistics = np.zeros((3, len(rows), len(names)))  # means of the values, z and z squared

    def standardise(place: int) -> None:
        name = names[place]
        values = columns[name][pooled]
        if gains and pooled_plates:
            values = gains.apply(name, values, pooled_plates)
        if name in gappy:
            values = np.concatenate([_fill_gaps(part) for part in np.split(values, starts[1:])])
        sample = values[picks]
        scaled = on_scale(values, cofactors.get(name) or find_cofactor(sample))
        raw, (centre, sd) = centre_and_sd(sample), centre_and_sd(scaled[picks])
        if sd and raw[1]:
            scores[place], raw_scores[place] = z_scores(scaled, centre, sd), z_scores(sample, *raw)
            parts = values, scores[place], scores[place] ** 2
            statistics[..., place] = [np.add.reduceat(p, starts, dtype=float) for p in parts]

    parallel_map(standardise, range(len(names)))
    used = _distinct_features(names, raw_scores, notes)
    names, scores = list(compress(names, used)), scores if used.all() else scores[used]
    if filled := [name for name in names if name in gappy]:
        notes.append(
            f"Some values of {listed(filled)} are missing or infinite. Each was replaced by "
            "that of another cell of the same population."
        )
    if len(names) > MAX_DIMENSIONS:
        axes = leading_axes(scores.take(equal_places(SCALING_CELLS), axis=1), MAX_DIMENSIONS)[1]
        scores = axes.astype(np.float32) @ scores
    means, z_means, squares = statistics[..., used] / sizes[:, None]
    return Morphometry(
        populations=np.array(list(groups), object),
        n_cells=n_cells,
        starts=starts,
        sizes=sizes,
        means=means,
        z_means=z_means,
        z_variances=np.maximum(squares - z_means**2, 0),
        points=np.ascontiguousarray(scores.T),
        features=list(map(str, names)),
        notes=notes,
    ).select(np.argsort(z_means.sum(1), kind="stable"))


def _measured_rows(
    columns: Columns, gappy: list[Hashable], populations: Names, least: int, notes: list[str]
) -> dict[str, Rows]:
    """The rows that have a population and some value, for the populations with enough of them."""
    measured = np.full(len(populations.codes), len(gappy) < len(columns))
    for name in gappy:
        measured |= np.isfinite(columns[name])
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
    columns: Columns,
    gappy: list[Hashable],
    groups: dict[str, Rows],
    wells: NDArray[Any],
    min_cells: int,
    notes: list[str],
) -> Columns:
    """Keep the features that every population and every well was measured for."""
    rows = np.concatenate(list(groups.values()))
    sizes = np.array([len(group) for group in groups.values()])
    well_of = wells[rows]
    well_sizes = np.bincount(well_of)
    partial, lacking = [], np.zeros(len(groups), bool)
    for name in gappy:
        absent = ~np.isfinite(columns[name])[rows]
        present = 1 - np.add.reduceat(absent, sizes.cumsum() - sizes, dtype=np.intp) / sizes
        in_wells = well_sizes - np.bincount(well_of[absent], minlength=len(well_sizes))
        unstained = (in_wells < MIN_PRESENT_LOCALLY * well_sizes) & (well_sizes >= min_cells)
        if present.min() < MIN_PRESENT_LOCALLY or unstained.any() or present.mean() < MIN_PRESENT:
            partial.append(name)
            lacking |= present < MIN_PRESENT_LOCALLY
    where = f" (missing from {listed(compress(groups, lacking))})" if lacking.any() else ""
    if len(partial) == len(columns):
        raise InputError(
            f"Subtypes need a feature that all cells share, but each of {listed(partial)} was "
            f"measured in only some{where}. Pass the cells of one staining set, or add a feature "
            "such as the nuclear stain's."
        )
    if partial:
        notes.append(f"Features that only some cells have were left out: {listed(partial)}{where}.")
    return {name: values for name, values in columns.items() if name not in partial}


def _distinct_features(names: list[Hashable], scores: NDArray[Any], notes: list[str]) -> Mask:
    """Those that vary, and of each set that is one measurement in different units the first."""
    lengths = np.linalg.norm(scores, axis=1)
    varies = lengths > 0
    if not varies.any():
        raise InputError(f"No feature varies between cells: {listed(names)}.")
    if not varies.all():
        notes.append(
            f"Features that do not vary were left out: {listed(compress(names, ~varies))}."
        )
    unit = scores / np.where(varies, lengths, 1)[:, None]
    firsts = (np.abs(unit @ unit.T) > DUPLICATE).argmax(1)
    copied = varies & (firsts != np.arange(len(names)))
    if pairs := [f"{names[copy]} = {names[firsts[copy]]}" for copy in np.flatnonzero(copied)]:
        notes.append(f"Duplicate features count once: {listed(pairs)}.")
    return np.asarray(varies & ~copied)


def _fill_gaps(values: NDArray[Any]) -> NDArray[Any]:
    """Fill from the population's own values. Their mean would make a cluster of the gaps."""
    absent = ~np.isfinite(values)
    values[absent] = evenly(values[~absent], int(absent.sum()))
    return values
