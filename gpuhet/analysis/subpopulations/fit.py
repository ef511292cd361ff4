"""From a cell table to each marker's subpopulations (Steininger et al. 2015)."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.kmeans import KMeansMethod, check_kmeans_method
from gpuhet.analysis.options import require_choice, require_whole
from gpuhet.analysis.pca import Pca
from gpuhet.analysis.scale import Cofactor, Transform, differ, fixed_cofactors
from gpuhet.analysis.subpopulations.channels import (
    MAX_COLUMNS,
    MAX_DIMENSIONS,
    fit_projection,
    project_columns,
)
from gpuhet.analysis.subpopulations.mixtures.samples import (
    Drawn,
    MarkerSamples,
    find_scales,
    make_samples,
)
from gpuhet.analysis.subpopulations.mixtures.selection import KS, BicRule, select_mixtures
from gpuhet.analysis.subpopulations.model import (
    MAX_SUBPOPULATIONS,
    MarkerFit,
    SubpopulationModel,
    require_marker,
)
from gpuhet.analysis.subpopulations.profiling import MIN_CELLS, Profiler, signal_notes
from gpuhet.analysis.table import numeric_column, require_columns
from gpuhet.backend.device import resolve_device
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

Markers: TypeAlias = Sequence[str] | Mapping[str, Hashable | Sequence[Hashable]]

OUTLIERS = 0.002  # of the cells: a smaller component is no subpopulation


class _Prepared(NamedTuple):
    samples: MarkerSamples
    drawn: Drawn
    scales: Floats | None
    projection: Pca | None
    projection_scales: Floats | None
    scores: list[NDArray[Any]] | None  # of all the cells, under the projection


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
        if not 1 <= len(columns) <= MAX_COLUMNS:
            raise InputError(
                f"Marker {marker!r} needs 1 to {MAX_COLUMNS:,} columns, not {len(columns):,}."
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


def _prepare(
    marker: str,
    columns: list[NDArray[Any]],
    cofactors: list[float | None] | None,
    profiler: Profiler,
) -> _Prepared | None:
    """A marker's samples, or None if it is unusable. `cofactors` are as for `find_scales`."""
    projection = projection_scales = scores = None
    if len(columns) > MAX_DIMENSIONS:
        if not (reduced := fit_projection(columns, profiler.groups, cofactors, profiler.seed)):
            profiler.set_aside(marker, "it is constant")
            return None
        (projection, projection_scales), cofactors = reduced, None
        columns = scores = project_columns(columns, *reduced)
    if (drawn := profiler.draw(marker, columns)) is None:
        return None
    if not differ(drawn.values.min((1, 2, 3)), drawn.values.max((1, 2, 3))).any():
        profiler.set_aside(marker, "it is constant")
        return None
    scales = find_scales(drawn.values[:, 0], cofactors)
    samples = make_samples(drawn, scales)
    return _Prepared(samples, drawn, scales, projection, projection_scales, scores)


@takes_anndata
def fit_subpopulations(
    cells: pd.DataFrame,
    *,
    markers: Markers | None = None,
    population: str = "population",
    plate: str | None = "plate",
    well: str | None = "well",
    n_subpopulations: int | Mapping[str, int] | None = None,
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
    bic_rule: BicRule = "range",
    min_cells: int = MIN_CELLS,
    control_marker: str | None = None,
    staining_set: str | None = None,
    kmeans: KMeansMethod = "batched",
    extend: SubpopulationModel | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Callable[[float], None] | None = None,
) -> SubpopulationModel:
    """Fit Gaussian mixtures to each marker, and profile the populations by their components.

    A marker or a population that cannot be used is set aside, and named in the model's `notes`.

    Args:
        cells: One row per cell. NaN means that the cell was not stained for that marker.
        markers: Columns, or a mapping from a marker's name to its columns. By default, every
            numeric column that is a measurement. A marker of more than four columns is reduced to
            four principal components.
        population, plate, well: The columns of those names. The last two are used where they
            exist: wells show the noise, and populations are compared within their plates.
        n_subpopulations: Fixes k, for all markers or by marker. By default BIC chooses 2 to 10.
        transform: "asinh" fits asinh(x / c), and makes one subpopulation of the negative cells.
        cofactor: c, for all columns or by column. By default it is five times the noise about zero
            or, in a column without such noise, the median of the non-zero |x|.
        bic_rule: The smallest k within 5% of the BIC's "range", or of its lowest value ("paper").
        min_cells: A population with fewer stained cells is left out of a marker.
        control_marker, staining_set: A marker that is in every set, and the column that names the
            sets. `s3` scores it between them, which shows the experiment's noise.
        kmeans: Whose k-means starts the mixtures: "batched" or "cuml".
        extend: A model whose markers are kept as they are, beside those fitted here.
        progress: Is called with the share of the markers that have been fitted.
    """
    device = resolve_device(device)
    require_columns(cells, [population], "population")
    require_choice("bic_rule", bic_rule, ("range", "paper"))
    require_whole("seed", seed, 0)
    check_kmeans_method(kmeans)
    given = fixed_cofactors(cells, transform, cofactor)
    if extend is not None and not isinstance(extend, SubpopulationModel):
        raise InputError(f"extend must be a fitted model, not a {type(extend).__name__}.")
    kept = extend.fits if extend else {}
    fitted = [column for fit in kept.values() for column in fit.columns]
    names = _marker_columns(cells, markers, {population, plate, well, staining_set, *fitted})
    fixed = _fixed_counts(n_subpopulations, list(names))
    profiler = Profiler(cells, population, plate, well, staining_set, min_cells, seed)

    def read(marker: str) -> list[NDArray[Any]]:
        return [numeric_column(cells, column) for column in names[marker]]

    def prepare(marker: str) -> _Prepared | None:
        cofactors = list(map(given.get, names[marker])) if transform == "asinh" else None
        return _prepare(marker, read(marker), cofactors, profiler)

    outcomes = zip(names, parallel_map(prepare, names), strict=True)
    prepared = {marker: ready for marker, ready in outcomes if ready}
    remarks = profiler.notes(names)
    if not prepared:
        raise InputError("No marker can be fitted. " + " ".join(remarks[:5]))
    samples = {marker: ready.samples for marker, ready in prepared.items()}
    selected = select_mixtures(
        samples, fixed, rule=bic_rule, kmeans=kmeans, seed=seed, device=device, progress=progress
    )

    def describe(marker: str) -> MarkerFit:
        ready, selection = prepared[marker], selected[marker]
        return MarkerFit(
            columns=names[marker],
            scales=ready.scales,
            mixtures=selection.mixtures,
            bic=selection.bic,
            two_state_mixture=selection.two_states,
            projection=ready.projection,
            projection_scales=ready.projection_scales,
            **profiler.describe(
                ready.scores or read(marker),
                ready.drawn,
                selection.mixtures,
                selection.two_states,
                ready.scales,
                additive=ready.projection is not None,
                by_set=marker == control_marker,
            ),
        )

    fits = dict(zip(prepared, parallel_map(describe, prepared), strict=True))
    if capped := [m for m, fit in fits.items() if fit.k == KS[-1] and m not in fixed]:
        remarks.append(f"BIC chose the most subpopulations tried, {KS[-1]}, for {listed(capped)}.")
    if wasted := [m for m in fits if m in fixed and fits[m].mixtures.weights.min() < OUTLIERS]:
        remarks.append(
            f"A few outlying cells take up one of the subpopulations of {listed(wasted)}. "
            "Remove them, or let BIC choose the number."
        )
    notes = [*(extend.notes if extend else ()), *remarks, *signal_notes(fits)]
    control_marker = control_marker or (extend.control_marker if extend else None)
    return SubpopulationModel(
        fits=kept | fits,
        population=population,
        control_marker=control_marker if control_marker in kept | fits else None,
        notes=tuple(dict.fromkeys(notes)),
        seed=int(seed),
        device=device,
    )
