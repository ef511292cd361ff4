"""What the treatments changed."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.design.result import UNIT, Design
from gpuhet.analysis.design.structure import combine, first_of_each
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, DISCOVERY, STATE_SHARE, Summaries
from gpuhet.analysis.scale import off_scale, on_scale
from gpuhet.core.errors import InputError
from gpuhet.core.names import match_column

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, repr=False)
class Effects:
    """Effects against the controls, and dose response. Intervals are at 95%.

    A feature's *score* is its distance from the controls' mean on the transformed scale, in
    standard deviations of the control cells. The score of `cell_count` is the change in cells per
    field as a share of the controls', so -1 means that all are lost. Where a figure is missing
    or unconfirmed, the row's `reason` says why; otherwise `reason` is empty.
    """

    # population, feature, state ("all" or its number), effect (a difference of scores), low, high,
    # p_value, q_value, reason, cells, and agreeing: how many of its replicates move the same way.
    # The controls have no rows.
    shifts: pd.DataFrame
    # Likewise, with no feature, and with log2_ratio for the effect; and share, control_share.
    # The ratio is of a state's odds, and for the state "all" of the cells per field.
    abundances: pd.DataFrame
    # By population: distance (the root mean square of its effects in all cells), p_value, q_value,
    # replicates, cells, reason, treatment, context; and score (the length of its signature), hit,
    # toxic, phenotype (a number for hits that are alike) and nearest (of another compound).
    populations: pd.DataFrame
    # series, feature, ec50, low, high, hill, response ("graded", "all-or-none", "cannot tell"),
    # unit (of the doses), baseline and plateau (scores), p_value and q_value (against a flat line),
    # reason (for no EC50), response_reason, graded_error, all_or_none_error, responding (if
    # all-or-none, the share of the cells that respond to the highest dose).
    curves: pd.DataFrame
    z_prime: pd.Series  # by feature; empty without positive controls
    # A row for each well or sample: name, population, role ("control", "positive" or ""), block,
    # cells, fields (NaN where the number of cells means nothing), odd (unlike its replicates).
    # In a screen also score and raw_score, which is not corrected for position or density.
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
    # treatment, feature, p_value, q_value: whether its effect differs between contexts or times.
    interactions: pd.DataFrame = field(default_factory=pd.DataFrame)
    # Like `abundances`, by feature: the positive cells of markers that have two peaks.
    marker_shares: pd.DataFrame = field(default_factory=pd.DataFrame)
    # population, rank (from 1), feature (also "cell_count" or "state_share"), state, also (the
    # features that move with it), and the figures of its row in one of the tables above. Where
    # it has a `share`, the effect is that row's log2 ratio, as it is for "cell_count".
    # In a screen, only hits and toxic populations have findings.
    findings: pd.DataFrame = field(default_factory=pd.DataFrame)
    # Population x component: corrected and whitened, so that cosines compare them.
    signatures: pd.DataFrame = field(default_factory=pd.DataFrame)
    # By known class: populations, mean_average_precision, by_chance, p_value, q_value.
    retrieval: pd.DataFrame = field(default_factory=pd.DataFrame)
    is_screen: bool = False  # whether the bulk of each plate showed its position effects and noise
    faults: tuple[str, ...] = ()  # a screen's bad rows, columns and plates
    # These two have the rows of `replicates`. Stores of format 2 lack them.
    design: Design | None = None
    sample_means: Summaries | None = None
    curves_on_scores: bool = True  # as in format 2; otherwise they are in the table's units

    def in_table_units(self, feature: str, scores: ArrayLike) -> NDArray[Any]:
        """Turn a feature's scores back into the units of the cell table."""
        cofactor, centre, sd = self.scales.loc[feature, ["cofactor", "centre", "sd"]]
        return off_scale(centre + sd * np.asarray(scores, float), cofactor)

    def curve(self, series: str, feature: str, doses: ArrayLike) -> NDArray[Any]:
        """The fitted scores at `doses`; NaN for a curve that has no EC50."""
        fit = self.curves.set_index(["series", "feature"]).loc[series, feature]
        return self.scores_on_curve(feature, fit, doses)

    def scores_on_curve(self, feature: str, fit: Any, doses: ArrayLike) -> NDArray[Any]:
        """Likewise, given a row of `curves`."""
        left = 1 / (1 + (np.asarray(doses, float) / fit.ec50) ** fit.hill)
        if self.curves_on_scores:
            return np.asarray(fit.plateau + (fit.baseline - fit.plateau) * left)
        baseline, plateau = self.in_table_units(feature, [fit.baseline, fit.plateau])
        cofactor, centre, sd = self.scales.loc[feature, ["cofactor", "centre", "sd"]]
        values = on_scale(np.atleast_1d(plateau + (baseline - plateau) * left), cofactor)
        return np.asarray((values.reshape(left.shape) - centre) / sd)

    def ranked_populations(self) -> pd.DataFrame:
        """`populations`: the hits by their score, then the others, and the toxic ones last."""
        table = self.populations
        if "score" not in table:  # as format 2 stored them
            keys = -table["distance"].fillna(0), ~(table["q_value"] < DISCOVERY)
            return table.iloc[np.lexsort(keys)]
        return table.iloc[np.lexsort((-table["score"], ~table["hit"], table["toxic"]))]

    def contrast(self, first: object, second: object) -> pd.DataFrame:
        """Like `shifts`, for `first` against `second`: populations, classes or COLUMN=VALUE."""
        from gpuhet.analysis.effects.pairs import contrast

        return contrast(*self._samples(), first, second)

    def replicate_values(self, feature: str, state: int | str | None = None) -> pd.DataFrame:
        """A row for each replicate in each state, or in one, before any offset is taken out.

        The columns are replicate, population, treatment, context, control, block, state, cells,
        score, and value: that score in the table's units. A screen adds the `corrected` value.
        The value of "cell_count" is the cells per field, and that of "state_share" the share.
        """
        summaries, (table, units) = self._samples()[1], self._replicate_table
        cells = summaries.cells
        counts: dict[str, Any] = {STATE_SHARE: range(len(self.state_names))}
        counts |= {} if summaries.fields is None else {CELL_COUNT: [ALL]}
        feature = match_column(feature, [*summaries.features, *counts], where="the features")
        states = list(counts.get(feature, [ALL, *range(len(summaries.means) - 1)]))
        if state not in (None, *states) or not states:
            raise InputError(f"{feature!r} was not compared in the state {state!r}.")
        if state is None:
            parts = (self.replicate_values(feature, one) for one in states)
            return pd.concat(parts, ignore_index=True)

        def mean(values: Any) -> Any:
            present = np.bincount(units, np.isfinite(values))
            return np.bincount(units, np.nan_to_num(values)) / np.where(present, present, np.nan)

        layer = 0 if state == ALL else 1 + int(state)
        table = table.assign(state=state, cells=np.bincount(units, cells[layer]).astype(int))
        if feature in counts:
            whole: Any = summaries.fields if feature == CELL_COUNT else cells[1:].sum(axis=0)
            return table.assign(
                score=np.nan, value=mean(cells[layer] / np.where(whole, whole, np.nan))
            )
        table["score"] = mean(summaries.means[layer, summaries.features.index(feature)])
        table["value"] = self.in_table_units(feature, table["score"])
        if self.is_screen and not layer:
            table["corrected"] = self.in_table_units(feature, mean(self.summaries[feature]))
        return table

    @cached_property
    def _replicate_table(self) -> tuple[pd.DataFrame, Codes]:
        """What describes each replicate, and each sample's row in it."""
        design = self._samples()[0]
        names, units = design.names(UNIT), design.units()
        table = design.labels[["compared", "treatment", "context", "control"]]
        table = table.rename(columns={"compared": "population"})
        table.insert(0, "replicate", np.where(names == "", self.replicates["name"], names))
        blocks = (
            self.replicates["block"]
            .astype(object)
            .iloc[first_of_each(combine(units, self.replicates["block"]))]
        )
        blocks = (blocks + ", ").groupby(units[blocks.index]).sum().str[:-2]
        return table.iloc[first_of_each(units)].reset_index(drop=True).assign(block=blocks), units

    def _samples(self) -> tuple[Design, Summaries]:
        if self.design is None or self.sample_means is None:
            raise InputError(
                "These results were stored without their samples' means. Analyse them again: "
                "gpuhet run DIR."
            )
        return self.design, self.sample_means

    def __repr__(self) -> str:
        changed = (self.populations["q_value"] < DISCOVERY).sum()
        head = (
            f"Effects: {changed} of {len(self.populations)} populations differ from the controls; "
            f"{self.curves['ec50'].count()} of {len(self.curves)} dose curves have an EC50"
        )
        return "\n".join([head, *([self.design.describe()] if self.design else []), *self.notes])
