"""Each marker's subpopulations, as fitted: what is saved, reported and applied to new cells."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.pca import Pca
from gpuhet.analysis.subpopulations.channels import project_columns
from gpuhet.analysis.subpopulations.mixtures.gaussians import Mixtures
from gpuhet.analysis.subpopulations.mixtures.labelling import (
    CHUNK,
    Labeller,
    is_stained,
    stack_rows,
    to_fitted_units,
    to_raw_units,
)
from gpuhet.analysis.subpopulations.naming import name_by_column, name_by_level
from gpuhet.analysis.subpopulations.shifts import (
    ADVICE,
    check_scale,
    names_or_one,
    plate_samples,
    plate_shifts,
    rescale,
)
from gpuhet.analysis.table import numeric_column, optional_names, require_columns
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, listed

MAX_SUBPOPULATIONS = 32
MAX_PROFILES = 10_000  # of one marker: one for each population


def require_marker(marker: object, markers: Iterable[str], holder: str) -> None:
    """Check that `marker` is one of those in `holder`, such as "the model"."""
    if marker not in (markers := tuple(markers)):
        raise InputError(
            f"There is no marker {marker!r} in {holder}.{did_you_mean(marker, markers)}"
        )


@dataclass(frozen=True, repr=False)
class Profiles:
    """How the populations are made up of one marker's subpopulations, under each replicate fit."""

    populations: tuple[str, ...]
    fractions: Floats  # (replicates, populations, k), the best replicate first
    cells: NDArray[np.int64] | None = None  # (populations,)
    plates: tuple[tuple[str, ...], ...] | None = None  # those that each population is on
    informative: bool | None = None  # None where the noise is unknown
    variation: float | None = None  # between populations, as a multiple of the noise
    little_signal: bool = False  # nearly all cells of the typical population are negative
    plate_effect: bool = False  # the plates differ in the marker, which can lower its S3 scores

    def __repr__(self) -> str:
        return "Profiles({} replicates, {} populations, k={})".format(*self.fractions.shape)

    def shared_with(self, other: "Profiles") -> tuple[str, ...]:
        """The populations that both have."""
        return tuple(filter(set(other.populations).__contains__, self.populations))

    def select(self, names: Sequence[str]) -> "Profiles":
        """The fractions and plates of some of the populations."""
        row_of = {name: row for row, name in enumerate(self.populations)}
        rows = [row_of[name] for name in names]
        plates = self.plates and tuple(self.plates[row] for row in rows)
        return Profiles(tuple(names), self.fractions[:, rows], plates=plates)

    def table(self) -> pd.DataFrame:
        """The best replicate, as population x subpopulation."""
        return pd.DataFrame(
            self.fractions[0].copy(),
            pd.Index(self.populations, name="population"),
            pd.RangeIndex(self.fractions.shape[2], name="subpopulation"),
        )


@dataclass(frozen=True, repr=False)
class MarkerFit:
    """One marker's mixtures, and what they say of the populations."""

    columns: tuple[Hashable, ...]
    scales: Floats | None  # c in asinh(x / c), per column; None where nothing is transformed
    mixtures: Mixtures  # in transformed units
    bic: pd.Series  # by k, averaged over the replicates
    histogram_edges: Floats  # (features, bins + 1), in transformed units
    histogram: Floats  # (features, bins): the density of the fitted sample
    profiles: Profiles
    two_state: pd.DataFrame  # population x (dim, bright), under `two_state_mixture`
    staining_sets: dict[str, Profiles]  # of the control marker only
    little_signal: bool = False  # nearly all cells of the typical population are negative
    two_state_mixture: Mixtures | None = None
    # A marker of many columns: its features are their principal components, and `scales` is None.
    projection: Pca | None = None
    projection_scales: Floats | None = None  # c of each column, before the projection
    quantiles: Floats | None = None  # (populations, features, levels) of the fitted cells
    plate_spread: Floats | None = None  # (features,): the largest log gain of a fitted plate

    def __repr__(self) -> str:
        return f"MarkerFit({self.k} subpopulations in {listed(self.columns)})"

    @property
    def k(self) -> int:
        """The number of subpopulations."""
        return self.mixtures.k

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The axes of the mixtures: the columns, or "PC1", "PC2" and so on."""
        if self.projection is None:
            return self.columns
        return tuple(f"PC{n + 1}" for n in range(len(self.projection.components)))

    @property
    def names(self) -> tuple[str, ...]:
        """A distinct name for each subpopulation, such as "negative", "high" or "nuclear"."""
        first = self.mixtures.negative
        centres = self.untransform(self.mixtures.means[0, first:].T).T
        if self.projection is not None:
            return tuple(name_by_column(self.columns, centres @ self.projection.components))
        return ("negative",) * bool(first) + tuple(name_by_level(self.columns, centres))

    def transform(self, values: NDArray[Any]) -> Floats:
        """Take (features, n) values from the table's units to the mixtures'."""
        return to_fitted_units(values, self.scales)

    def untransform(self, values: NDArray[Any]) -> Floats:
        """Take (features, n) values from the mixtures' units to the table's."""
        return to_raw_units(values, self.scales)

    def density(self, x: NDArray[Any], feature: int = 0) -> Floats:
        """Each subpopulation's share of the density along one transformed feature: (k, len(x))."""
        means = self.mixtures.means[0, :, feature, None]
        variances = self.mixtures.covariances[0, :, feature, feature, None]
        bells = np.exp(-((x - means) ** 2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
        return self.mixtures.merge(self.mixtures.weights[0, :, None] * bells)

    def read(self, cells: pd.DataFrame) -> list[NDArray[Any]]:
        """This marker's `features` of a cell table."""
        require_columns(cells, self.columns, "marker")
        columns = [numeric_column(cells, column) for column in self.columns]
        if self.projection is None:
            return columns
        return project_columns(columns, self.projection, self.projection_scales)

    def fitted_quantiles(self) -> dict[str, Floats]:
        """By population, the (features, levels) quantiles of the fitted cells, if known."""
        if self.quantiles is None:
            return {}
        return dict(zip(self.profiles.populations, self.quantiles, strict=True))


@dataclass(frozen=True, repr=False)
class SubpopulationModel:
    """The subpopulations of a panel of markers."""

    fits: dict[str, MarkerFit]
    population: str  # the column that names the populations
    control_marker: str | None
    notes: tuple[str, ...]
    seed: int
    device: str

    def __repr__(self) -> str:
        sizes = ", ".join(f"{marker}: {k}" for marker, k in self.n_subpopulations.items())
        return "\n".join([f"SubpopulationModel({sizes})", *self.notes])

    @property
    def markers(self) -> tuple[str, ...]:
        """The markers that were fitted."""
        return tuple(self.fits)

    @property
    def n_subpopulations(self) -> dict[str, int]:
        """Each marker's number of subpopulations."""
        return {marker: fit.k for marker, fit in self.fits.items()}

    def select(self, markers: str | Sequence[str] | None) -> dict[str, MarkerFit]:
        """The fits of some markers, or of all for None."""
        names = (
            self.markers if markers is None else [markers] if isinstance(markers, str) else markers
        )
        for marker in names:
            require_marker(marker, self.fits, "the model")
        return {marker: self.fits[marker] for marker in names}

    def profiles(self, marker: str) -> pd.DataFrame:
        """Each population's fractions of the subpopulations, under the best replicate."""
        return self.select([marker])[marker].profiles.table()

    def profiles_table(self) -> pd.DataFrame:
        """Every profile, as rows of marker, population, subpopulation, fraction, cells and name.

        `cells` is the population's count for the marker, of which `fraction` is a share.
        """
        parts = []
        for marker, fit in self.fits.items():
            part = fit.profiles.table().stack().rename("fraction").reset_index()
            part.insert(0, "marker", marker)
            counts = np.asarray(fit.profiles.cells).repeat(fit.k)
            parts.append(part.assign(cells=counts, name=fit.names * len(fit.profiles.populations)))
        return pd.concat(parts, ignore_index=True)

    @takes_anndata
    def assign(
        self,
        cells: pd.DataFrame,
        *,
        markers: Sequence[str] | None = None,
        controls: str | Sequence[str] | None = None,
        plate: str | None = "plate",
        well: str | None = "well",
        check: bool = True,
    ) -> pd.DataFrame:
        """Each cell's most probable subpopulation, from dim (0) to bright; NA where unstained.

        Args:
            controls: Populations that were fitted and are on each new plate too. The plate is
                rescaled so that they match.
            plate, well: The columns of those names, used where they exist.
            check: Without `controls`, refuse a plate on which the populations that were fitted are
                all brighter or all dimmer now, and warn of one that lies outside the fitted range.
        """
        fits = self.select(markers)
        names = [] if controls is None else [controls] if isinstance(controls, str) else [*controls]
        require_columns(cells, [self.population] if names else [], "population")
        roles = {
            "population": self.population if self.population in cells else None,
            "plate": plate,
        }
        places = {
            role: names_or_one(optional_names(cells, column, role), len(cells))
            for role, column in roles.items()
            if names or check
        }
        if names and (wells := optional_names(cells, well, "well")):
            places["well"] = wells
        samples = plate_samples(*places.values()) if check and not names else []
        doubts: dict[str, list[str]] = {}

        def label(marker: str) -> Any:
            fit = fits[marker]
            columns, fitted = fit.read(cells), fit.fitted_quantiles()
            if names:
                sizes = zip(fit.profiles.populations, np.asarray(fit.profiles.cells), strict=True)
                columns = rescale(
                    marker, columns, places, [*map(as_name, names)], fitted, dict(sizes)
                )
            elif samples and fitted:
                additive = fit.projection is not None
                shifts = plate_shifts(columns, samples, fitted, additive)
                doubts[marker] = check_scale(marker, shifts, fit.plate_spread, additive)
            labels = Labeller(fit.mixtures.best(), fit.scales).label(columns)[0]
            return pd.arrays.IntegerArray(labels, labels < 0)

        assigned = dict(zip(fits, parallel_map(label, fits), strict=True))
        if doubtful := [doubt for marker in fits for doubt in doubts.get(marker, ())]:
            warnings.warn(f"{' '.join(doubtful[:3])} {ADVICE}", stacklevel=2)
        return pd.DataFrame(assigned, cells.index, copy=False)

    @takes_anndata
    def log_likelihood(
        self, cells: pd.DataFrame, *, markers: Sequence[str] | None = None
    ) -> pd.Series:
        """Per marker, the mean log density of its transformed columns; NaN if no cell has it."""

        def average(fit: MarkerFit) -> float:
            columns, best = fit.read(cells), fit.mixtures.best()
            total, count = 0.0, 0
            for chunk in blocks(len(cells), CHUNK):
                values = stack_rows(columns, chunk)
                densities = best.log_density(fit.transform(values[:, is_stained(values)]))
                total, count = total + densities.sum(), count + densities.size
            return total / count if count else np.nan

        fits = self.select(markers)
        index = pd.Index(fits, name="marker")
        return pd.Series(parallel_map(average, fits.values()), index, name="log_likelihood")
