"""Plain gains from the controls: from their pixels' histograms, or from their cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.normalise.controls import describe_unscaled
from gpuhet.analysis.normalise.medians import (
    Controls,
    Distribution,
    distribution_of,
    mostly_unlit,
    scale_plates,
    weigh_by_light,
)
from gpuhet.analysis.normalise.result import PlateGains
from gpuhet.analysis.table import (
    Names,
    code_names,
    numeric_column,
    require_columns,
    rows_by_code,
)
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, natural_key
from gpuhet.image.summaries.bins import bin_values


def gains_from_histograms(
    pooled: Mapping[tuple[str, str], Mapping[str, NDArray[Any]]],
    stained: Iterable[tuple[str, str]],
    *,
    cells: Mapping[tuple[str, str], Mapping[str, int]],
    reference: PlateGains | None = None,
) -> PlateGains:
    """Gains from the controls' `cell_histograms`, summed by (plate, marker) and population.

    Args:
        stained: Every (plate, marker) that has cells, with or without controls.
        cells: The controls' numbers of cells, keyed alike. A plate with too few is not scaled.
        reference: An earlier run's, to whose control levels the plates are brought.
    """
    values = bin_values()
    markers: dict[str, Controls] = {}
    for plate, marker in stained:
        markers.setdefault(marker, {})[plate] = {
            name: Distribution(
                values[counts > 0],
                counts[counts > 0].astype(np.float64),
                cells[plate, marker][name],
            )
            for name, counts in pooled.get((plate, marker), {}).items()
            if counts.any()
        }
    if reference is not None and reference.lit is not None:
        lit = reference.lit
    else:
        lit = tuple(marker for marker, plates in markers.items() if mostly_unlit(plates))
    weighed = [(m, weigh_by_light(plates) if m in lit else plates) for m, plates in markers.items()]
    plates = sorted({plate for plates in markers.values() for plate in plates}, key=natural_key)
    return replace(_plate_gains(weighed, plates, reference), lit=lit)


def gains_from_cells(
    cells: pd.DataFrame,
    columns: Sequence[str],
    *,
    plate: str,
    population: str,
    controls: Iterable[str],
) -> PlateGains:
    """Gains for each of `columns`, from the median of the cells of the `controls` populations."""
    require_columns(cells, [plate], "plate")
    require_columns(cells, [population], "population")
    require_columns(cells, columns, "marker")
    populations = code_names(cells[population])
    is_control = np.zeros(len(populations.names) + 1, bool)  # the last is for unnamed cells
    for name in map(as_name, controls):
        if name not in populations.names:
            hint = did_you_mean(name, populations.names)
            raise InputError(f"The control {name!r} is not in column {population!r}.{hint}")
        is_control[populations.names.index(name)] = True
    chosen = np.flatnonzero(is_control[populations.codes])
    return gains_from_rows(cells, columns, chosen, code_names(cells[plate]), populations, None)


def gains_from_rows(
    cells: pd.DataFrame,
    columns: Sequence[str],
    chosen: NDArray[np.intp],
    plates: Names,
    populations: Names,
    reference: PlateGains | None,
) -> PlateGains:
    """Gains from the medians of the `chosen` rows, which all have a population."""
    rows = {}
    by_plate = rows_by_code(plates.codes[chosen], len(plates.names))
    for name, places in zip(plates.names, by_plate, strict=True):
        codes = populations.codes[chosen[places]]
        rows[name] = {populations.names[c]: chosen[places[codes == c]] for c in np.unique(codes)}

    def read(column: str) -> Controls:
        values, by_plate = numeric_column(cells, column), {}
        for code, (name, groups) in enumerate(rows.items()):
            parts = {control: distribution_of(values[at]) for control, at in groups.items()}
            parts = {control: part for control, part in parts.items() if part.cells}
            if parts or not np.isnan(values[plates.codes == code]).all():
                by_plate[name] = parts
        return by_plate

    return _plate_gains(((column, read(column)) for column in columns), plates.names, reference)


def _plate_gains(
    markers: Iterable[tuple[str, Controls]], plates: Sequence[str], reference: PlateGains | None
) -> PlateGains:
    scalings, unscaled, any_controls = {}, {}, False
    for marker, by_plate in markers:
        targets = None if reference is None else reference.control_levels(marker)
        scalings[marker] = scale_plates(by_plate, targets)
        any_controls |= any(by_plate.values())
        if len(by_plate) > 1 or reference is not None:
            unscaled[marker] = scalings[marker].unscaled
    left_out, notes = describe_unscaled(unscaled, any_controls)
    index = pd.Index(plates, name="plate")
    return PlateGains(
        gains=pd.DataFrame({m: s.gains for m, s in scalings.items()}, index, dtype=float).fillna(1),
        medians=pd.DataFrame({m: s.medians for m, s in scalings.items()}, index, dtype=float),
        notes=notes,
        left_out=left_out,
        levels=pd.DataFrame({m: s.levels for m, s in scalings.items()}, dtype=float),
    )
