"""Profile a table's populations under a marker's mixtures, new or of an earlier model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.limits import check_limits
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.subpopulations.census import Census
from gpuhet.analysis.subpopulations.mixtures.gaussians import Mixtures
from gpuhet.analysis.subpopulations.mixtures.labelling import Labeller, is_stained, to_fitted_units
from gpuhet.analysis.subpopulations.mixtures.negatives import has_little_signal
from gpuhet.analysis.subpopulations.mixtures.samples import Drawn, draw_cells, histograms
from gpuhet.analysis.subpopulations.model import MAX_PROFILES, MarkerFit, SubpopulationModel
from gpuhet.analysis.subpopulations.shifts import (
    plate_samples,
    plate_shifts,
    quantiles_of,
)
from gpuhet.analysis.table import code_populations, group_rows, optional_names
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.core.notes import Note

MIN_CELLS = 20  # with fewer, each fraction of a profile is uncertain by more than a tenth


class Profiler:
    """A table's populations, wells and plates, and what there is to say of its markers."""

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
        require_whole("min_cells", min_cells, 1)
        self.min_cells, self.seed = min_cells, seed
        self.populations = code_populations(cells, population)
        check_limits(population, n_populations=len(self.populations.names), most=MAX_PROFILES)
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
            self._samples = plate_samples(self.populations, plates)
        unnamed = len(cells) - sum(map(len, self.groups))
        self._notes = [f"{unnamed:,} cells with no {population!r} are left out."] if unnamed else []
        self._notes_of: dict[str, list[str]] = defaultdict(list)  # markers are read side by side

    def set_aside(self, marker: str, reason: str) -> None:
        self._notes_of[marker].append(f"Marker {marker!r} is set aside: {reason}.")

    def notes(self, markers: Iterable[str]) -> list[str]:
        return [*self._notes, *(note for marker in markers for note in self._notes_of[marker])]

    def draw(self, marker: str, columns: Sequence[NDArray[Any]]) -> Drawn | None:
        """Equal draws from the populations that have enough stained cells, if any has."""
        stained, groups, least = is_stained(columns), self.groups, self.min_cells
        notes = self._notes_of[marker]
        if not stained.all():
            groups = [rows[stained[rows]] for rows in groups]
            if infinite := int(np.logical_or.reduce([np.isinf(c) for c in columns]).sum()):
                notes.append(
                    f"{infinite:,} cells with an infinite {marker!r} count as not stained for it."
                )
        sizes = dict(zip(self.populations.names, map(len, groups), strict=True))
        if max(sizes.values()) < least:
            self.set_aside(marker, f"no population has {least} cells with a value")
            return None
        if few := [name for name, size in sizes.items() if 0 < size < least]:
            notes.append(
                f"Left out of {marker!r}, with under {least} cells: population {listed(few)}."
            )
        return draw_cells(columns, [rows for rows in groups if len(rows) >= least], self.seed)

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

        first = to_fitted_units(drawn.values[:, 0], scales)
        edges, histogram = histograms(first.reshape(len(columns), -1))
        little_signal = has_little_signal(first, mixtures.ceiling)
        by_population = drawn.values.transpose(2, 0, 1, 3)
        quantiles = quantiles_of(by_population.reshape(*by_population.shape[:2], -1))
        fitted = dict(zip(profiles.populations, quantiles, strict=True))
        plates = plate_shifts(columns, self._samples, fitted, additive).values()
        shifts = [np.zeros(len(columns)), *(plate.sizes for plate in plates)]
        return {
            "histogram_edges": edges,
            "histogram": histogram,
            "profiles": replace(profiles, little_signal=little_signal),
            "two_state": two_state.table().set_axis(["dim", "bright"], axis=1),
            "staining_sets": {name: of_set for name, of_set in per_set.items() if of_set},
            "little_signal": little_signal,
            "quantiles": quantiles,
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
    profiler = Profiler(cells, population, plate, well, staining_set, min_cells, model.seed)
    earlier = model.select(markers)

    def profile(marker: str) -> MarkerFit | None:
        fit = earlier[marker]
        if absent := [column for column in fit.columns if column not in cells]:
            profiler.set_aside(marker, f"the table lacks {listed(absent)}")
            return None
        columns = fit.read(cells)
        if (drawn := profiler.draw(marker, columns)) is None:
            return None
        fields = profiler.describe(
            columns,
            drawn,
            fit.mixtures,
            fit.two_state_mixture,
            fit.scales,
            additive=fit.projection is not None,
            by_set=marker == model.control_marker,
        )
        return replace(fit, **fields)

    fits = {m: fit for m, fit in zip(earlier, parallel_map(profile, earlier), strict=True) if fit}
    if not fits:
        reasons = " ".join(profiler.notes(earlier)[:5])
        raise InputError(f"No marker of the model can be used. {reasons}")
    return replace(
        model,
        fits=fits,
        population=population,
        control_marker=model.control_marker if model.control_marker in fits else None,
        notes=(*profiler.notes(earlier), *signal_notes(fits)),
    )
