"""From a cell table to each marker's subpopulations (Steininger et al. 2015)."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.kmeans import KMeansMethod, check_kmeans_method
from gpuhet.analysis.subpopulations.census import Census
from gpuhet.analysis.subpopulations.labelling import Labeller, is_stained
from gpuhet.analysis.subpopulations.model import (
    MAX_POPULATIONS,
    MAX_SUBPOPULATIONS,
    MarkerFit,
    SubpopulationModel,
    require_marker,
)
from gpuhet.analysis.subpopulations.samples import Samples, draw_samples
from gpuhet.analysis.subpopulations.selection import KS, BicRule, Selection, select_mixtures
from gpuhet.analysis.table import (
    Names,
    code_names,
    group_rows,
    numeric_column,
    optional_names,
    require_choice,
    require_columns,
    require_whole,
)
from gpuhet.backend.device import resolve_device
from gpuhet.backend.threads import parallel_map
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

Markers: TypeAlias = Sequence[str] | Mapping[str, Hashable | Sequence[Hashable]]

MIN_CELLS = 20  # with fewer, each fraction of a profile is uncertain by more than a tenth
OUTLIERS = 0.002  # of the cells: a smaller component is no subpopulation
MAX_FEATURES = 16  # of one marker: a full covariance then has 136 entries per component


def _marker_columns(
    cells: pd.DataFrame, markers: Markers | None, taken: set[Any]
) -> dict[str, tuple[Hashable, ...]]:
    if markers is None:
        markers = [name for name in measurement_columns(cells) if name not in taken]
    if not isinstance(markers, Mapping):
        markers = {name: name for name in ([markers] if isinstance(markers, str) else markers)}
    if not markers:
        raise InputError("There is no marker to fit: name some numeric columns in markers.")
    chosen = {}
    for marker, given in markers.items():
        columns = tuple(dict.fromkeys(given if pd.api.types.is_list_like(given) else [given]))  # type: ignore[arg-type]
        if not 1 <= len(columns) <= MAX_FEATURES:
            raise InputError(
                f"Marker {marker!r} needs 1 to {MAX_FEATURES} columns, not {len(columns)}."
            )
        require_columns(cells, columns, "marker")
        chosen[marker] = columns
    return chosen


def _fixed_counts(given: int | Mapping[str, int] | None, markers: Sequence[str]) -> dict[str, int]:
    if given is None:
        return {}
    fixed = dict(given) if isinstance(given, Mapping) else dict.fromkeys(markers, given)
    for marker, k in fixed.items():
        require_marker(marker, markers, "markers")
        require_whole("n_subpopulations", k, 2, MAX_SUBPOPULATIONS)
    return {marker: int(k) for marker, k in fixed.items()}


def _sample(
    marker: str,
    columns: Sequence[NDArray[Any]],
    populations: Names,
    groups: Sequence[NDArray[np.intp]],
    min_cells: int,
    **options: Any,
) -> tuple[Samples | None, list[str]]:
    """A marker's samples, or None if it is unusable, and what there is to say of its cells."""
    notes, stained = [], is_stained(columns)
    if not stained.all():
        groups = [rows[stained[rows]] for rows in groups]
        if infinite := int(np.logical_or.reduce([np.isinf(column) for column in columns]).sum()):
            notes.append(
                f"{infinite:,} cells with an infinite {marker!r} count as not stained for it."
            )
    sizes = dict(zip(populations.names, map(len, groups), strict=True))
    if max(sizes.values()) < min_cells:
        return None, [
            f"Marker {marker!r} is set aside: no population has {min_cells} cells with a value."
        ]
    if few := [name for name, size in sizes.items() if 0 < size < min_cells]:
        notes.append(
            f"Left out of {marker!r}, with under {min_cells} cells: population {listed(few)}."
        )
    samples = draw_samples(columns, [rows for rows in groups if len(rows) >= min_cells], **options)
    if not np.ptp(samples.held_out, axis=1).any():
        return None, [f"Marker {marker!r} is set aside: it is constant."]
    return samples, notes


def fit_subpopulations(
    cells: pd.DataFrame,
    *,
    markers: Markers | None = None,
    population: str = "population",
    plate: str | None = "plate",
    well: str | None = "well",
    n_subpopulations: int | Mapping[str, int] | None = None,
    transform: Literal["asinh", "none"] = "asinh",
    bic_rule: BicRule = "range",
    min_cells: int = MIN_CELLS,
    control_marker: str | None = None,
    staining_set: str | None = None,
    kmeans: KMeansMethod = "batched",
    extend: SubpopulationModel | None = None,
    seed: int = 0,
    device: str = "auto",
) -> SubpopulationModel:
    """Fit Gaussian mixtures to each marker, and profile the populations by their components.

    A marker or a population that cannot be used is set aside, and named in the model's `notes`.

    Args:
        cells: One row per cell. NaN means that the cell was not stained for that marker.
        markers: Columns, or a mapping from a marker's name to its columns. By default, every
            numeric column that is a measurement.
        population, plate, well: The columns of those names. The last two are used where they
            exist: wells show the noise, and populations are compared within their plates.
        n_subpopulations: Fixes k, for all markers or by marker. By default BIC chooses 2 to 10.
        transform: "asinh" fits asinh(x / c), with c the median of the non-zero |x|.
        bic_rule: The smallest k within 5% of the BIC's "range", or of its lowest value ("paper").
        min_cells: A population with fewer stained cells is left out of a marker.
        control_marker, staining_set: A marker that is in every set, and the column that names the
            sets. `s3` scores it between them, which shows the experiment's noise.
        kmeans: Whose k-means starts the mixtures: "batched" or "cuml".
        extend: A model whose markers are kept as they are, beside those fitted here.
    """
    device = resolve_device(device)
    require_columns(cells, [population], "population")
    require_choice("transform", transform, ("asinh", "none"))
    require_choice("bic_rule", bic_rule, ("range", "paper"))
    require_whole("seed", seed, 0)
    require_whole("min_cells", min_cells, 1)
    check_kmeans_method(kmeans)
    if extend is not None and not isinstance(extend, SubpopulationModel):
        raise InputError(f"extend must be a fitted model, not a {type(extend).__name__}.")
    kept = extend.fits if extend else {}
    taken = {
        population,
        plate,
        well,
        staining_set,
        *(c for fit in kept.values() for c in fit.columns),
    }
    names = _marker_columns(cells, markers, taken)
    fixed = _fixed_counts(n_subpopulations, list(names))
    populations = code_names(cells[population])
    if not 1 <= len(populations.names) <= MAX_POPULATIONS:
        raise InputError(
            f"Column {population!r} names {len(populations.names):,} populations; "
            f"there must be 1 to {MAX_POPULATIONS:,}."
        )
    census = Census(
        populations,
        optional_names(cells, plate, "plate"),
        optional_names(cells, well, "well"),
        optional_names(cells, staining_set, "staining set"),
    )
    groups, notes = group_rows(populations), list(extend.notes if extend else ())
    if unnamed := len(cells) - sum(map(len, groups)):
        notes.append(f"{unnamed:,} cells with no {population!r} are left out.")

    def read(marker: str) -> list[NDArray[Any]]:
        return [numeric_column(cells, column) for column in names[marker]]

    drawn = parallel_map(
        lambda m: _sample(
            m, read(m), populations, groups, min_cells, transform=transform, seed=seed
        ),
        names,
    )
    remarks = [note for _, own in drawn for note in own]
    samples = {
        marker: own for marker, (own, _) in zip(names, drawn, strict=True) if own is not None
    }
    if not samples:
        raise InputError("No marker can be fitted. " + " ".join(remarks[:5]))
    selected = select_mixtures(
        samples, fixed, rule=bic_rule, kmeans=kmeans, seed=seed, device=device
    )

    def describe(marker: str) -> MarkerFit:
        by_set = marker == control_marker
        return _describe(
            names[marker],
            read(marker),
            samples[marker],
            selected[marker],
            census,
            min_cells,
            by_set,
        )

    fits = dict(zip(samples, parallel_map(describe, samples), strict=True))
    if capped := [m for m, fit in fits.items() if fit.k == KS[-1] and m not in fixed]:
        remarks.append(f"BIC chose the most subpopulations tried, {KS[-1]}, for {listed(capped)}.")
    if wasted := [m for m in fits if m in fixed and fits[m].mixtures.weights.min() < OUTLIERS]:
        remarks.append(
            f"A few outlying cells take up one of the subpopulations of {listed(wasted)}. "
            "Remove them, or let BIC choose the number."
        )
    control_marker = control_marker or (extend.control_marker if extend else None)
    return SubpopulationModel(
        fits=kept | fits,
        population=population,
        control_marker=control_marker if control_marker in kept | fits else None,
        notes=tuple(dict.fromkeys(notes + remarks)),
        seed=int(seed),
        device=device,
    )


def _describe(
    names: tuple[Hashable, ...],
    columns: Sequence[NDArray[Any]],
    samples: Samples,
    selection: Selection,
    census: Census,
    min_cells: int,
    by_set: bool,
) -> MarkerFit:
    counts = census.count(columns, Labeller(selection.mixtures, samples.scales))
    two_counts = census.count(columns, Labeller(selection.two_states, samples.scales))
    profiles, two_state = census.profiles(counts, min_cells), census.profiles(two_counts, min_cells)
    assert profiles is not None and two_state is not None  # or there would be no samples
    sets = enumerate(census.sets.names if by_set and census.sets else ())
    per_set = {name: census.profiles(counts, min_cells, code) for code, name in sets}
    edges, histogram = samples.histograms()
    return MarkerFit(
        columns=names,
        scales=samples.scales,
        mixtures=selection.mixtures,
        bic=selection.bic,
        histogram_edges=edges,
        histogram=histogram,
        profiles=profiles,
        two_state=two_state.table().set_axis(["dim", "bright"], axis=1),
        staining_sets={name: own for name, own in per_set.items() if own is not None},
    )
