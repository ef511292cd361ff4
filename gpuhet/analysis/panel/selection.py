"""Choose the markers that keep the most of a panel's variance, and find those that can go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.panel.apart import StainedApart
from gpuhet.analysis.panel.costained import Costained

MIN_R2 = 0.5  # the kept markers must predict most of a marker's variance, for it to go
UNCONFIRMED = 0.5  # the most that an S3 counts for unless it was shown to stand in
UNINFORMATIVE = 0.1  # the weight, in choosing, of a marker in which the populations do not differ
BETTER = 1e-9  # of the variance: a swap must gain more than rounding does
FLOOR = 1e-6  # of the largest variance: even a marker without any is worth a free place


@dataclass(frozen=True)
class Evidence:
    """All that is known of which markers predict which."""

    costained: Costained
    apart: StainedApart
    predictors: Mask  # the markers that may stand in for others
    informative: Mask

    @cached_property
    def variances(self) -> Floats:
        """Each marker's share of the variance; equal shares without cells."""
        variances = self.costained.variances
        variances = np.maximum(variances, FLOOR * variances.max() or 1)
        return np.asarray(variances / variances.sum())

    @cached_property
    def _weights(self) -> Floats:
        return self.variances * np.where(self.informative, 1, UNINFORMATIVE)

    @cached_property
    def _from_scores(self) -> Floats:
        """Source x target: the share of the target that S3 says is kept."""
        most = np.where(self.apart.stands_in, 1, UNCONFIRMED * self.apart.significant)
        return np.asarray(np.nan_to_num(self.apart.scores).clip(0, most) + np.eye(len(most)))

    def _kept_with_each(self, kept: Mask) -> Floats:
        """(markers, markers): the share of the column that is kept once the row joins `kept`."""
        shares = np.maximum(self._from_scores, self._from_scores[kept].max(0, initial=0))
        for staining in self.costained.sets:
            r2 = staining.r2_with_each(kept & self.predictors)
            rows = np.full(len(kept), -1)
            rows[staining.markers] = np.arange(len(staining.markers))
            rows[~self.predictors] = -1
            shares[:, staining.markers] = np.maximum(shares[:, staining.markers], r2[rows])
        return np.asarray(shares)

    def variance_kept(self, kept: Mask) -> float:
        """The share of all markers' variance that these hold or predict."""
        return float(self._kept_with_each(kept)[kept.argmax()] @ self.variances)

    def _worth_with_each(self, kept: Mask) -> Floats:
        return np.where(kept, -np.inf, self._kept_with_each(kept) @ self._weights)

    def rank(self, fixed: Mask) -> list[int]:
        """The other markers, each being the one that adds most to those before it."""
        kept, order = fixed.copy(), []
        while not kept.all():
            order.append(int(self._worth_with_each(kept).argmax()))
            kept[order[-1]] = True
        return order

    def swap(self, kept: Mask, fixed: Mask) -> Mask:
        """Give each marker's place to the best one for it, until none changes."""
        kept, changed = kept.copy(), True
        while changed:
            changed = False
            for marker in np.flatnonzero(kept & ~fixed):
                kept[marker] = False
                worth = self._worth_with_each(kept)
                better = worth.max() > worth[marker] + BETTER
                kept[worth.argmax() if better else marker] = True
                changed |= better
        return kept

    def replaced(self, kept: Mask) -> tuple[Mask, Mask]:
        """Which markers the `kept` stand in for: cell by cell, and by S3."""
        r2 = self.costained.held_out_r2(kept & self.predictors)
        return r2 >= MIN_R2, np.asarray(self.apart.stands_in[kept].any(0))

    def prune(self, order: list[int]) -> Mask:
        """Drop markers from the end of `order`, where all that are dropped stay replaced."""
        kept = np.ones(len(self.predictors), bool)
        for marker in reversed(order):
            kept[marker] = False
            by_cells, by_scores = self.replaced(kept)
            kept[marker] = not (kept | by_cells | by_scores).all()
        return kept
