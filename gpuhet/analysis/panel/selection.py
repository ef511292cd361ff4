"""Choose the markers that keep the most of a panel's variance, and find those that can go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.panel.apart import StainedApart
from gpuhet.analysis.panel.costained import Costained

MIN_R2 = 0.8  # a marker can go only if little of it is lost
PAIR_R2 = 0.5  # two markers go together if one predicts most of the other
UNCONFIRMED = 0.5  # the most that an S3 counts for unless it was shown to stand in
UNINFORMATIVE = 0.1  # the weight, in choosing, of a marker in which the populations do not differ
BETTER = 1e-9  # of the variance: a swap must gain more than rounding does
FLOOR = 1e-6  # of the largest variance: even a marker without any is worth a free place


@dataclass(frozen=True)
class Evidence:
    """All that is known of which markers predict which."""

    costained: Costained  # in all that was measured of each marker
    levels: Costained  # in the columns that its subpopulations were fitted to
    apart: StainedApart
    predictors: Mask  # the markers that may stand in for others
    informative: Mask
    findings: Mask  # (findings, markers): the markers that show each

    def held_out_r2(self, sources: Mask) -> Floats:
        """How well the `sources` predict each marker: its level, or all of it if that is less."""
        r2 = self.costained.held_out_r2(sources & self.predictors)
        if self.levels is self.costained:
            return r2
        return np.minimum(r2, self.levels.held_out_r2(sources & self.predictors))

    def lost_findings(self, kept: Mask) -> Mask:
        """Which findings none of the `kept` shows."""
        return np.asarray(~(self.findings & kept).any(1))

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
            r2 *= self.costained.held[staining.markers]
            rows = np.full(len(kept), -1)
            rows[staining.markers] = np.arange(len(staining.markers))
            rows[~self.predictors] = -1
            shares[:, staining.markers] = np.maximum(shares[:, staining.markers], r2[rows])
        return np.asarray(shares)

    def variance_by_size(self, fixed: Mask, kept: Mask) -> pd.Series:
        """The share of all variance that is held or predicted as markers join, the `kept` first."""
        shares, panel = {}, fixed.copy()
        first = np.flatnonzero(fixed)[:1].tolist()
        for marker in first + self._rank(fixed, kept) + self._rank(kept, np.ones_like(kept)):
            panel[marker] = True
            shares[panel.sum()] = self._kept_with_each(panel)[marker] @ self.variances
        return pd.Series(shares, name="variance_kept").rename_axis("size")

    def _worth_with_each(self, kept: Mask) -> Floats:
        """A finding that a marker saves counts for more than all of the variance."""
        saved = self.findings[self.lost_findings(kept)].sum(0)
        return np.where(kept, -np.inf, saved + self._kept_with_each(kept) @ self._weights)

    def choose(self, fixed: Mask, size: int | None) -> Mask:
        """The best panel of a `size`, or without one all markers but those that can go."""
        order = self._rank(fixed, np.ones_like(fixed))
        if size is None:
            return self._prune(order)
        kept = fixed.copy()
        kept[order[: max(size - fixed.sum(), 0)]] = True
        return self._swap(kept, fixed)

    def _rank(self, fixed: Mask, among: Mask) -> list[int]:
        """The other markers `among` these, each the one that adds most to those before it."""
        kept, order = fixed.copy(), []
        while (among & ~kept).any():
            order.append(int(np.where(among, self._worth_with_each(kept), -np.inf).argmax()))
            kept[order[-1]] = True
        return order

    def _swap(self, kept: Mask, fixed: Mask) -> Mask:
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

    def _prune(self, order: list[int]) -> Mask:
        """Drop markers from the end of `order`, while all stay replaced and no finding is lost."""
        kept = np.ones(len(self.predictors), bool)
        for marker in reversed(order):
            kept[marker] = False
            replaced = (self.held_out_r2(kept) >= MIN_R2) | self.apart.stands_in[kept].any(0)
            kept[marker] = not (kept | replaced).all() or self.lost_findings(kept).any()
        return kept
