"""Whether batches, or plates, account for more of the variation than known classes do."""

from typing import NamedTuple

import pandas as pd

from gpuhet.analysis.subpopulations.variation import MIN_PLATE_SHARE
from gpuhet.analysis.subtypes.result import SIGNIFICANCE, ClassAgreement


class VariationShare(NamedTuple):
    """The share of the variation between populations that some labels explain."""

    explained: float
    by_chance: float  # what labels dealt at random would explain
    p_value: float | None = None

    @property
    def excess(self) -> float:
        return self.explained - self.by_chance

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value <= SIGNIFICANCE

    @property
    def matters(self) -> bool:
        """Whether batches that explain this much can distort the other answers."""
        return self.excess >= MIN_PLATE_SHARE

    def outweighs(self, other: "VariationShare") -> bool:
        """Whether these labels explain more beyond chance. Untested, the share must be large."""
        shown = self.matters if self.p_value is None else self.significant
        return shown and self.excess > other.excess


def share_of_distances(agreement: ClassAgreement | None) -> VariationShare | None:
    """What the PERMANOVA of an agreement found, if it has one."""
    if agreement is None or agreement.explained is None or agreement.explained_by_chance is None:
        return None
    return VariationShare(
        agreement.explained, agreement.explained_by_chance, agreement.explained_p_value
    )


def share_of_levels(levels: pd.DataFrame, labels: pd.Index) -> VariationShare:
    """The share of the variance between the rows of `levels` that their `labels` explain."""
    levels, labels = levels[labels.notna()], labels.dropna()
    means = levels.groupby(labels.to_numpy()).transform("mean")
    explained = float(means.var().sum() / (levels.var().sum() or 1))
    return VariationShare(explained, (labels.nunique() - 1) / max(len(labels) - 1, 1))
