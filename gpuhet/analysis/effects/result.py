"""What the treatments changed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike, NDArray

ALL = "all"  # in place of a state's number: every cell
CELL_COUNT = "cell_count"  # the feature of the curves that counts cells
DISCOVERY = 0.05  # a q-value below this is a finding


@dataclass(frozen=True, repr=False)
class Effects:
    """Effects against the controls, and dose response. Intervals are at 95%.

    A feature's *score* is its distance from the controls' mean on the transformed scale, in
    standard deviations of the control cells. The score of `cell_count` is the change in cells per
    field as a share of the controls', so -1 means that all are lost. Where a figure is missing,
    the row's `reason` says why; otherwise `reason` is empty.
    """

    # population, feature, state ("all" or its number), effect (a difference of scores), low, high,
    # p_value, q_value, reason. The controls have no rows.
    shifts: pd.DataFrame
    # population, state, log2_ratio, low, high, p_value, q_value, reason, share, control_share.
    # The ratio is of a state's odds, and for the state "all" of the cells per field.
    abundances: pd.DataFrame
    # By population: distance (the root mean square of its effects in all cells), p_value, q_value,
    # replicates, cells, reason.
    populations: pd.DataFrame
    # series, feature, ec50, low, high, hill, response ("graded", "all-or-none", "cannot tell"),
    # unit (of the doses), baseline and plateau (scores), p_value and q_value (against a flat line),
    # reason (for no EC50), response_reason, graded_error, all_or_none_error, responding (if
    # all-or-none, the share of the cells that respond to the highest dose).
    curves: pd.DataFrame
    z_prime: pd.Series  # by feature; empty without positive controls
    # A row for each replicate: name, population, role ("control", "positive" or ""), block, cells,
    # fields (NaN where the number of cells means nothing).
    replicates: pd.DataFrame
    summaries: pd.DataFrame  # replicate x feature: its mean score, less its block's offset
    doses: pd.DataFrame  # the replicates of each curve: series, replicate (its row), dose, unit
    # For the leading curves, the quantiles of the cells' scores: (series, feature, dose) x level.
    quantiles: pd.DataFrame
    scales: pd.DataFrame  # by feature: cofactor (NaN if not transformed), centre, sd
    controls: tuple[str, ...]
    positives: tuple[str, ...]
    replicate: tuple[str, ...]  # the columns that tell replicates apart
    block: tuple[str, ...]  # the columns that pair them
    state_names: tuple[str, ...]
    seed: int
    device: str
    notes: tuple[str, ...]

    def in_table_units(self, feature: str, scores: ArrayLike) -> NDArray[Any]:
        """Turn a feature's scores back into the units of the cell table."""
        cofactor, centre, sd = self.scales.loc[feature, ["cofactor", "centre", "sd"]]
        values = centre + sd * np.asarray(scores, float)
        return np.asarray(values if np.isnan(cofactor) else cofactor * np.sinh(values))

    def curve(self, series: str, feature: str, doses: ArrayLike) -> NDArray[Any]:
        """The fitted scores at `doses`; NaN for a curve that has no EC50."""
        fit = self.curves.set_index(["series", "feature"]).loc[series, feature]
        odds = (np.asarray(doses, float) / fit["ec50"]) ** fit["hill"]
        return np.asarray(fit["plateau"] + (fit["baseline"] - fit["plateau"]) / (1 + odds))

    def __repr__(self) -> str:
        changed = (self.populations["q_value"] < DISCOVERY).sum()
        head = (
            f"Effects: {changed} of {len(self.populations)} populations differ from the controls; "
            f"{self.curves['ec50'].count()} of {len(self.curves)} dose curves have an EC50"
        )
        return "\n".join([head, *self.notes])
