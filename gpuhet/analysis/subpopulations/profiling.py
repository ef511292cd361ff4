"""Profile a table's populations under a marker's mixtures, new or of an earlier model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.subpopulations.census import Census
from gpuhet.analysis.subpopulations.mixtures.gaussians import Mixtures
from gpuhet.analysis.subpopulations.mixtures.labelling import Labeller, is_stained, to_fitted_units
from gpuhet.analysis.subpopulations.mixtures.negatives import has_little_signal
from gpuhet.analysis.subpopulations.mixtures.samples import draw_rows, histograms
from gpuhet.analysis.subpopulations.model import MAX_PROFILES, MarkerFit, SubpopulationModel
from gpuhet.analysis.subpopulations.shifts import (
    plate_samples,
    plate_shifts,
    quantiles_of,
)
from gpuhet.analysis.table import code_names, group_rows, optional_names, require_columns
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.core.notes import Note

MIN_CELLS = 20  # with fewer, each fraction of a profile is uncertain by more than a tenth


class Drawn(NamedTuple):
    """What is kept of a marker's equal draws from the populations, in the table's units."""

    first: Floats  # (features, populations, size): one draw
    quantiles: Floats  # (populations, features, levels), of all the draws
    distinct_cells: int  # in one draw


class Profiler:
    """A table's populations, wells and plates."""

    def __init__(
        self,
        cells: pd.DataFrame,
        population: str,
        plate: str | None,
        well: str | None,
        staining_set: str | None,
        min_cells: int,
        seed: int,
    ) -> None:
        self.min_cells, self.seed = min_cells, seed
        self.populations = code_names(cells[population])
        if not 1 <= len(self.populations.names) <= MAX_PROFILES:
            raise InputError(
                f"Column {population!r} names {len(self.populations.names):,} populations; "
                f"there must be 1 to {MAX_PROFILES:,}."
            )
        plates = optional_names(cells, plate, "plate")
        self.census = Census(
            self.populations,
            plates,
            optional_names(cells, well, "well"),
            optional_names(cells, staining_set, "staining set"),
        )
        self.groups = group_rows(self.populations)
        self._samples = []
        if plates is not None and len(plates.names) > 1:
            self._samples = plate_samples(self.populations, self.groups, plates)
        unnamed = len(cells) - sum(map(len, self.groups))
        self.notes = [f"{unnamed:,} cells with no {population!r} are left out."] if unnamed else []

    def draw(
        self, marker: str, columns: Sequence[NDArray[Any]]
    ) -> tuple[Floats, Drawn | None, list[str]]:
        """(features, draws, populations, size) values, None for too few cells, and notes."""
        notes, stained, groups, least = [], is_stained(columns), self.groups, self.min_cells
        if not stained.all():
            groups = [rows[stained[rows]] for rows in groups]
            if infinite := int(np.logical_or.reduce([np.isinf(c) for c in columns]).sum()):
                notes.append(
                    f"{infinite:,} cells with an infinite {marker!r} count as not stained for it."
                )
        sizes = dict(zip(self.populations.names, map(len, groups), strict=True))
        if max(sizes.values()) < least:
            note = f"Marker {marker!r} is set aside: no population has {least} cells with a value."
            return np.empty(0), None, [note]
        if few := [name for name, size in sizes.items() if 0 < size < least]:
            notes.append(
                f"Left out of {marker!r}, with under {least} cells: population {listed(few)}."
            )
        groups = [rows for rows in groups if len(rows) >= least]
        rows = draw_rows(columns, groups, self.seed)
        values = np.array([column[rows] for column in columns], float)
        by_population = values.transpose(2, 0, 1, 3).reshape(len(groups), len(columns), -1)
        distinct = sum(min(len(group), rows.shape[2]) for group in groups)
        return values, Drawn(values[:, 0].copy(), quantiles_of(by_population), distinct), notes

    def describe(
        self,
        columns: Sequence[NDArray[Any]],
        drawn: Drawn,
        mixtures: Mixtures,
        two_states: Mixtures | None,
        scales: Floats | None,
        *,
        additive: bool,
        by_set: bool,
    ) -> dict[str, Any]:
        """The fields of a `MarkerFit` that depend on the cells."""
        census, least = self.census, self.min_cells
        counts = census.count(columns, Labeller(mixtures, scales))
        if two_states is None:  # the dimmer half of the subpopulations, and the brighter
            halves = np.arange(mixtures.k) >= mixtures.k / 2
            two_counts = counts[:1] @ np.eye(2)[halves.astype(int)]
        else:
            two_counts = census.count(columns, Labeller(two_states, scales))
        profiles, two_state = census.profiles(counts, least), census.profiles(two_counts, least)
        assert profiles is not None and two_state is not None  # or nothing would have been drawn
        sets = enumerate(census.sets.names if by_set and census.sets else ())
        per_set = {name: census.profiles(counts, least, code) for code, name in sets}

        transformed = to_fitted_units(drawn.first.reshape(len(columns), -1), scales)
        edges, histogram = histograms(transformed)
        little_signal = has_little_signal(transformed.reshape(drawn.first.shape), mixtures.ceiling)
        fitted = dict(zip(profiles.populations, drawn.quantiles, strict=True))
        plates = plate_shifts(columns, self._samples, fitted, additive).values()
        shifts = [np.zeros(len(columns)), *(plate.sizes for plate in plates)]
        return {
            "histogram_edges": edges,
            "histogram": histogram,
            "profiles": replace(profiles, little_signal=little_signal),
            "two_state": two_state.table().set_axis(["dim", "bright"], axis=1),
            "staining_sets": {name: of_set for name, of_set in per_set.items() if of_set},
            "little_signal": little_signal,
            "quantiles": drawn.quantiles,
            "plate_spread": np.abs(shifts).max(0),
        }


def signal_notes(fits: Mapping[str, MarkerFit]) -> list[str]:
    """Name the markers that have little signal."""
    faint = [marker for marker, fit in fits.items() if fit.little_signal]
    note = Note(
        f"Little signal in {listed(faint)}: in most populations, nearly all cells are negative.",
        "little signal",
    )
    return [note] if faint else []


@takes_anndata
def apply_model(
    model: SubpopulationModel,
    cells: pd.DataFrame,
    *,
    markers: Sequence[str] | None = None,
    population: str = "population",
    plate: str | None = "plate",
    well: str | None = "well",
    min_cells: int = MIN_CELLS,
    staining_set: str | None = None,
) -> SubpopulationModel:
    """Profile new populations under an earlier model's subpopulations, which stay as they are.

    The cells must be on the model's scale. Markers whose columns the table lacks are set aside.
    The options are those of `fit_subpopulations`.
    """
    if not isinstance(model, SubpopulationModel):
        raise InputError(f"apply_model takes a fitted model, not a {type(model).__name__}.")
    require_columns(cells, [population], "population")
    require_whole("min_cells", min_cells, 1)
    profiler = Profiler(cells, population, plate, well, staining_set, min_cells, model.seed)
    earlier = model.select(markers)

    def profile(marker: str) -> tuple[MarkerFit | None, list[str]]:
        fit = earlier[marker]
        if absent := [column for column in fit.columns if column not in cells]:
            return None, [f"Marker {marker!r} is set aside: the table lacks {listed(absent)}."]
        columns = fit.read(cells)
        _, drawn, notes = profiler.draw(marker, columns)
        if drawn is None:
            return None, notes
        fields = profiler.describe(
            columns,
            drawn,
            fit.mixtures,
            fit.two_state_mixture,
            fit.scales,
            additive=fit.projection is not None,
            by_set=marker == model.control_marker,
        )
        return replace(fit, **fields), notes

    outcomes = dict(zip(earlier, parallel_map(profile, earlier), strict=True))
    remarks = [note for _, notes in outcomes.values() for note in notes]
    fits = {marker: fit for marker, (fit, _) in outcomes.items() if fit is not None}
    if not fits:
        raise InputError("No marker of the model can be used. " + " ".join(remarks[:5]))
    return replace(
        model,
        fits=fits,
        population=population,
        control_marker=model.control_marker if model.control_marker in fits else None,
        notes=(*profiler.notes, *remarks, *signal_notes(fits)),
    )
