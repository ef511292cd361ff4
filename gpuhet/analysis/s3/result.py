"""The S3 scores of a panel of markers, with their uncertainty."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.subpopulations.model import Profiles, require_marker
from gpuhet.core.errors import InputError

Subset = tuple[str, str, tuple[str, ...]]  # source, target, and the populations to score them on


@dataclass(frozen=True, repr=False)
class S3Result:
    """How well each marker's profiles predict each other's. Tables are source x target."""

    scores: pd.DataFrame  # 0 for unrelated markers, 1 for a marker and itself
    stderr: pd.DataFrame  # the scores' Monte Carlo error
    z: pd.DataFrame
    p_values: pd.DataFrame
    divergence: pd.DataFrame  # bits, summed over populations and averaged over replicates
    permutations: pd.DataFrame  # how many lie behind each z
    n_populations: pd.DataFrame  # how many the pair shares
    informative: pd.Series  # do the populations differ in this marker? NA where noise is unknown
    control_marker: str | None
    control_scores: pd.DataFrame | None  # the control marker's S3 between staining sets
    profiles: dict[str, Profiles]
    # (sources, targets, k, k): the transfer matrices of the best replicates, padded with NaN
    matrices: Floats
    two_state: pd.DataFrame  # population x marker: the bright fraction under two subpopulations
    notes: tuple[str, ...]
    seed: int
    device: str
    # How the model read the cells, which panel advice reads again. None for profiles alone.
    columns: dict[str, tuple[Hashable, ...]] | None = None
    cofactors: dict[Hashable, float] | None = None  # by column; NaN if not transformed
    population: str = "population"
    within_plates: bool = True

    def __repr__(self) -> str:
        return "\n".join(["S3 scores:", repr(self.scores.round(2)), *self.notes])

    @property
    def markers(self) -> tuple[str, ...]:
        """The markers that were scored."""
        return tuple(self.scores.index)

    def marker_columns(self, marker: str) -> tuple[Hashable, ...]:
        """A marker's columns in the cell table: the model's, or else the one of its name."""
        return (self.columns or {}).get(marker, (marker,))

    @property
    def symmetric(self) -> pd.DataFrame:
        """The mean of each pair's two scores."""
        return (self.scores + self.scores.to_numpy().T) / 2

    @property
    def q_values(self) -> pd.DataFrame:
        """Benjamini and Hochberg's false discovery rates, over the pairs of different markers."""
        itself = np.eye(len(self.markers), dtype=bool)
        values = np.where(itself, self.p_values, q_values(self.p_values.mask(itself).to_numpy()))
        return pd.DataFrame(values, self.p_values.index, self.p_values.columns)

    @property
    def noise_ceiling(self) -> float | None:
        """The control marker's mean score between staining sets: what noise leaves of 1."""
        if self.control_scores is None:
            return None
        values = self.control_scores.to_numpy()
        return float(np.nanmean(values[~np.eye(len(values), dtype=bool)]))

    def pairs(self) -> pd.DataFrame:
        """One row per ordered pair of different markers, the highest score first."""
        tables = {
            "s3": self.scores,
            "symmetric": self.symmetric,
            "stderr": self.stderr,
            "z": self.z,
            "p_value": self.p_values,
            "q_value": self.q_values,
            "divergence": self.divergence,
            "populations": self.n_populations,
            "permutations": self.permutations,
        }
        sources, targets = np.nonzero(~np.eye(len(self.markers), dtype=bool))
        names, informative = self.scores.index, self.informative.array
        rows = pd.DataFrame(
            {"source": names[sources], "target": names[targets]}
            | {name: table.to_numpy()[sources, targets] for name, table in tables.items()}
            | {"informative": informative[sources] & informative[targets]}
        )
        return rows.sort_values("s3", ascending=False, kind="stable", ignore_index=True)

    def transfer(self, source: str, target: str) -> pd.DataFrame:
        """The chance that a cell of each source subpopulation (row) is in each of the target's."""
        for marker in (source, target):
            require_marker(marker, self.profiles, "the S3 result")
        matrix = self.matrix(source, target)
        if np.isnan(matrix).any():
            raise InputError(f"Markers {source!r} and {target!r} share too few populations.")
        index, columns = (
            pd.RangeIndex(k, name=m) for k, m in zip(matrix.shape, (source, target), strict=True)
        )
        return pd.DataFrame(matrix, index, columns, copy=True)

    def matrix(self, source: str, target: str) -> Floats:
        """`transfer` as a plain array, which is NaN for a pair with too few populations."""
        places = (self.scores.index.get_loc(marker) for marker in (source, target))
        sizes = (slice(self.profiles[marker].fractions.shape[2]) for marker in (source, target))
        return self.matrices[*places, *sizes]
