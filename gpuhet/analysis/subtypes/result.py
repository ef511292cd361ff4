"""What consensus subtyping found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray

SIGNIFICANCE = 0.05  # the p-value up to which groups are reported
STRONG = 0.01


@dataclass(frozen=True, repr=False)
class ClassAgreement:
    """Two partitions of the populations, side by side."""

    table: pd.DataFrame  # group x class: how many populations
    adjusted_rand: float  # 1 for the same partition, about 0 for unrelated ones
    p_value: float  # of so high an index, with the classes dealt to the populations at random
    mismatched: tuple[str, ...]  # populations outside their group's commonest class
    left_out: tuple[str, ...]  # populations that only one of the partitions has
    notes: tuple[str, ...]
    # The share of the squared distances between populations that the classes explain, which needs
    # no groups; its permutation p-value; and the share that random classes would explain.
    explained: float | None = None
    explained_p_value: float | None = None
    explained_by_chance: float | None = None
    # With three to six classes, the same test of each two: first, second, explained, p_value and
    # q_value, which is the false discovery rate over the pairs.
    pairs: pd.DataFrame | None = None

    def __repr__(self) -> str:
        head = f"Adjusted Rand index {self.adjusted_rand:.2f}, p = {self.p_value:.2g}"
        if self.explained is not None:
            head += f"; the classes explain {self.explained:.0%}, p = {self.explained_p_value:.2g}"
        return "\n".join([head, self.table.to_string(), *self.notes])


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
    # Populations that are high or low in nearly everything. The test for groups, the best split
    # and the main axis leave them out; where there are groups, each is in its nearest.
    unusual: tuple[str, ...] = ()
    # With one group: the two halves that differ most (population -> 1 or 2; NA if unusual), and
    # what sets them apart, as in `differences`. They are a description, and no finding.
    best_split: pd.Series | None = None
    split_differences: pd.DataFrame | None = None
    # The direction in which the populations differ most: their places along it, its share of the
    # squared distances, and by feature, strongest first, the correlation of the populations' means
    # with it and the effect_size from its lowest tenth to its highest, in SDs between cells.
    main_axis: pd.Series | None = None
    axis_share: float | None = None
    axis_features: pd.DataFrame | None = None
    plates: pd.Series | None = None  # population -> its plates; "" if it is on all of them
    plate_agreement: ClassAgreement | None = None  # with the plates, as `agreement` with classes
    transform: str = "none"
    # The populations are no even cloud, but no gap parts them. Any groups are where they gather.
    gradient: bool = False

    @property
    def strength(self) -> str:
        """Of the evidence for distinct groups: "strong", "moderate", "none" or "untested"."""
        if self.p_value is None:
            return "untested"
        if self.n_groups == 1 or self.gradient or self.p_value > SIGNIFICANCE:
            return "none"
        return "strong" if self.p_value <= STRONG else "moderate"

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self.groups.value_counts()))
        verdict = (
            "no distinct groups" if self.n_groups == 1 else f"{self.n_groups} groups ({sizes})"
        )
        verdict += " on moderate evidence" * (self.strength == "moderate")
        verdict += " along a gradient" * self.gradient
        evidence = "" if self.p_value is None else f", p = {self.p_value:.2g}"
        head = f"Subtypes of {len(self.groups)} populations: {verdict}{evidence}"
        return "\n".join([head, *self.notes])
