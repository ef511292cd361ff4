"""What consensus subtyping found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray

    from gpuhet.analysis.subtypes.agreement import ClassAgreement


@dataclass(frozen=True, repr=False)
class Subtypes:
    """Groups of populations. Tables list the populations by name; `order` is the one to draw.

    *n* counts clusters of cells, and *g* groups of populations.
    """

    n_groups: int  # 1: the populations are one cloud, with no distinct groups
    groups: pd.Series  # population -> group, from 1, largest first
    firmness: pd.Series  # population -> the share of resamplings that put it in its group
    consensus: pd.DataFrame  # population x population, 1 = alike: the mean of `consensus_by_n`
    consensus_by_n: dict[int, pd.DataFrame]
    order: tuple[str, ...]  # the leaves of `linkage`, in which each group is one stretch
    linkage: NDArray[np.float64]  # Ward's, in SciPy's format, over the rows of `consensus`
    coordinates: pd.DataFrame  # population x (x, y): a map on which near means alike
    cdfs: pd.DataFrame  # consensus value x n: the share of pairs at or below it
    area_change: pd.Series  # n -> the relative change in the area under its CDF
    gap: pd.DataFrame  # g x (gap, sd, z), against one cloud; empty with too few populations
    p_value: float | None  # of the largest z; None with too few populations
    # One row per group and feature, strongest first within a group: group, feature, effect_size
    # (the group's mean minus the other populations', in SDs between cells), mean and other_mean
    # (in the table's units). Empty with one group.
    differences: pd.DataFrame
    agreement: ClassAgreement | None  # with the known classes, where some were given
    n_cells: pd.Series  # population -> its usable cells
    features: tuple[str, ...]  # as clustered
    distance: str
    seed: int
    device: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self.groups.value_counts()))
        found = "no distinct groups" if self.n_groups == 1 else f"{self.n_groups} groups ({sizes})"
        evidence = "" if self.p_value is None else f", p = {self.p_value:.2g}"
        head = f"Subtypes of {len(self.groups)} populations: {found}{evidence}"
        return "\n".join([head, *self.notes])
