"""For each population, a short ranked list of *different* changes.

Shifts, lost cells and changed shares are put on one scale, that of the cells' standard deviation.
Features that move together are one finding, led by the one that is easiest to read.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.effects.samples import SampledCells
from gpuhet.analysis.effects.summaries import (
    ALL,
    CELL_COUNT,
    DISCOVERY,
    STATE_SHARE,
    counting_margin,
)
from gpuhet.analysis.scale import off_scale
from gpuhet.analysis.table import numeric_column

MAX_FINDINGS = 8  # of one population
MAX_POPULATIONS = 1000  # that get findings: the best
SAMPLED_VALUES = 1_000_000  # show which features go together, but of at least ...
MIN_SAMPLED_CELLS = 1000
MIN_FOR_TAILS = 100  # of those cells on each side, to compare their distributions
TAILS = np.arange(1, 10) / 10
TOGETHER = 0.6  # the rank correlation from which two features are one finding
NEARLY = 0.5  # of a finding's size: a feature that is easier to read may lead it
IN_ALL_CELLS = 0.75  # of its size in the best state: a shift is then one of all cells
LARGE_CHANGE = 0.2  # of a feature's level; a smaller change counts in proportion
APART = 3.0  # a larger shift parts nearly all cells from the controls, and counts for little more
DEFINING = 0.5  # the correlation from which a state is another name for a feature's level
MIN_CELLS = 10  # that a change of share must amount to
SHARE_TO_SD = 1.25  # Cohen's h of a share near one half, as the shift that would cause it
HALVING_TO_SD = 1.5  # half the cells lost ranks with a shift of this size
USUAL_COUNTS = 0.25  # log2: without replicates, wells are taken to differ so in their cells


@dataclass(frozen=True)
class Meanings:
    """What is known of the features. Arrays have an entry for each."""

    difficulty: Floats  # of reading: a finding's size is divided by 1 plus this
    least: Floats  # the smallest change that counts in full, in the feature's units
    # Features with the same number from 0 are one statistic of different stains, and rise
    # together with a well's staining or focus. -1 for others.
    statistics: Any

    @classmethod
    def unknown(cls, count: int) -> "Meanings":
        return cls(np.zeros(count), np.zeros(count), np.full(count, -1))


class Change(NamedTuple):
    size: float
    feature: str
    state: Any
    effect: float
    q_value: float
    also: tuple[str, ...] = ()


class CellRanks:
    """The ranks of a sample of the cells, in each feature."""

    def __init__(
        self, cells: pd.DataFrame, sampled: SampledCells, features: Sequence[str], states: Any
    ) -> None:
        """`states` holds each cell's, if they were found in the features."""
        size = max(SAMPLED_VALUES // len(features), MIN_SAMPLED_CELLS)
        rows = np.flatnonzero(sampled.of_cell >= 0)
        rows = rows[:: len(rows) // min(size, 20 * MIN_SAMPLED_CELLS) + 1]
        values = pd.DataFrame(
            {i: numeric_column(cells, name)[rows] for i, name in enumerate(features)}
        )
        self.ranks = values.rank(pct=True).to_numpy(np.float32).T  # (features, cells)
        centred = np.nan_to_num(self.ranks - 0.5)
        self._units = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
        self._states = None if states is None else states[rows]
        labels = sampled.design.labels.iloc[sampled.of_cell[rows]].reset_index(drop=True)
        self._cells, self._contexts = (
            labels.groupby("compared").indices,
            labels["context"].to_numpy(),
        )
        self._control = labels["control"].to_numpy(bool)

    def correlations(self, feature: int) -> Floats:
        return np.asarray(self._units @ self._units[feature])

    def restates(self, share: Change, feature: int, sign: float) -> bool:
        """Whether a change of share is what a feature's rise or fall amounts to."""
        if self._states is None or share.feature != STATE_SHARE:
            return False
        member = (self._states == share.state) - np.mean(self._states == share.state)
        correlation = self._units[feature] @ member / max(np.linalg.norm(member), 1e-9)
        return bool(correlation * sign * np.sign(share.effect) >= DEFINING)

    def tail_shifts(self, population: str) -> Floats:
        """By feature, the largest change in the share of cells beyond any level, as a shift.

        Where some cells are positive and others not, their spread hides a change of the mean.
        """
        treated = self._cells.get(population, [])
        if len(treated) < MIN_FOR_TAILS:
            return np.zeros(len(self.ranks))
        controls = self._control & (self._contexts == self._contexts[treated[0]])
        if controls.sum() < MIN_FOR_TAILS:
            return np.zeros(len(self.ranks))
        shares = []
        for ranks in (self.ranks[:, treated], self.ranks[:, controls]):
            counts = np.array([(ranks > level).sum(axis=1) for level in TAILS])
            shares.append(counts / np.maximum(np.isfinite(ranks).sum(axis=1), 1))
        return np.asarray(_as_shift(*shares).max(axis=0))


def rank_findings(
    shifts: pd.DataFrame,
    abundances: pd.DataFrame,
    hits: pd.Series,
    ranks: CellRanks,
    scales: pd.DataFrame,
    meanings: Meanings,
    doubtful_states: Collection[int],
) -> pd.DataFrame:
    """`Effects.findings`, of the populations that index `hits`. `doubtful_states` lead nothing."""
    features, rows = scales.index.to_numpy(object), []
    of_shifts = shifts.groupby("population", observed=True).indices
    of_numbers = abundances.groupby("population", observed=True).indices
    for name, is_hit in hits.head(MAX_POPULATIONS).items():
        own = shifts.iloc[of_shifts[name]]
        effect, q_value = (
            own[c].to_numpy().reshape(len(features), -1) for c in ("effect", "q_value")
        )
        shown = _is_shown(own)
        if is_hit and not shown.any():  # its features show it together, and none alone
            shown = own["p_value"].to_numpy() < DISCOVERY
        sizes = _sizes(own, scales, meanings, ranks.tail_shifts(name)) * shown.reshape(effect.shape)
        sizes[:, [1 + state for state in doubtful_states if 1 + state < sizes.shape[1]]] = 0
        size = sizes.max(axis=1)
        state = np.where(sizes[:, 0] >= IN_ALL_CELLS * size, 0, sizes.argmax(axis=1))
        sign = np.sign(effect[np.arange(len(features)), state])
        changes = _changes_in_number(abundances.iloc[of_numbers.get(name, [])], doubtful_states)
        left = size > 0
        for _ in range(min(2 * MAX_FINDINGS, left.sum())):
            if not left[first := int(np.argmax(size * left))]:
                break
            together = left & (ranks.correlations(first) * sign * sign[first] >= TOGETHER)
            together[first] = True
            members = np.flatnonzero(together)[np.argsort(-size[together], kind="stable")]
            near = members[size[members] >= NEARLY * size[first]]
            lead = near[meanings.difficulty[near].argmin()]
            changes = [
                change
                for change in changes
                if NEARLY * change.size > size[first]
                or not ranks.restates(change, lead, sign[lead])
            ]
            changes.append(
                Change(
                    size[first] / (1 + meanings.difficulty[lead]),
                    features[lead],
                    int(state[lead]) - 1 if state[lead] else ALL,
                    effect[lead, state[lead]],
                    q_value[lead, state[lead]],
                    tuple(features[members[members != lead]]),
                )
            )
            left &= ~together
        changes.sort(key=lambda change: -change.size)
        rows += [(name, rank, *one[1:]) for rank, one in enumerate(changes[:MAX_FINDINGS], 1)]
    table = pd.DataFrame(rows, columns=["population", "rank", *Change._fields[1:]], dtype=object)
    return table.astype({"rank": int, "effect": float, "q_value": float})


def _as_shift(first: Any, second: Any) -> Any:
    """How far apart two shares are, by Cohen's h."""
    return SHARE_TO_SD * 2 * np.abs(np.arcsin(np.sqrt(first)) - np.arcsin(np.sqrt(second)))


def _is_shown(table: pd.DataFrame) -> Mask:
    """A finding, or a change that there are no replicates to test."""
    return ~(table["q_value"].to_numpy() >= DISCOVERY)  # type: ignore[no-any-return]


def _sizes(shifts: pd.DataFrame, scales: pd.DataFrame, meanings: Meanings, tails: Floats) -> Floats:
    """(features, 1 + states): the size of each of one population's shifts, less its doubt."""
    effect, low, high, cells = (
        shifts[column].to_numpy(float).reshape(len(scales), -1)
        for column in ("effect", "low", "high", "cells")
    )
    untested = np.isnan(low)
    sizes = np.abs(effect)
    sizes[:, 0] = np.clip(tails, sizes[:, 0], 2 * sizes[:, 0])
    sizes -= np.where(untested, 3 / np.sqrt(np.maximum(cells, 1)), (high - low) / 4)
    sizes = np.minimum(sizes, APART) + np.log10(np.maximum(sizes / APART, 1)) / 4

    cofactor, centre, sd = scales.to_numpy().T[:, :, None]
    before, after = off_scale(centre, cofactor), off_scale(centre + sd * effect, cofactor)
    change, level = np.abs(after - before), np.maximum(np.abs(before), np.abs(after)) + 1e-300
    sizes *= np.minimum(change / np.maximum(LARGE_CHANGE * level, meanings.least[:, None]), 1)
    if untested[:, 0].all():  # then what all stains share may be the well's own
        ratios = pd.Series(np.sign(effect[:, 0]) * change[:, 0] / level[:, 0])
        groups = ratios.groupby(meanings.statistics)
        lowest, highest, count = (groups.transform(how) for how in ("min", "max", "count"))
        is_shared = (lowest * highest > 0) & (count > 1) & (meanings.statistics >= 0)
        shared = np.minimum(lowest.abs(), highest.abs()) / ratios.abs()
        sizes *= 1 - shared.where(is_shared, 0).to_numpy()[:, None]
    return np.asarray(np.nan_to_num(sizes).clip(0))


def _changes_in_number(rows: pd.DataFrame, doubtful_states: Collection[int]) -> list[Change]:
    """One population's change in cells, and the largest rise and fall among its states' shares."""
    changes = []
    cells = rows["cells"].to_numpy()[(rows["state"] != ALL).to_numpy()].sum()
    for row in rows[_is_shown(rows) & rows["log2_ratio"].notna()].itertuples():
        if row.state == ALL:
            doubt = (row.high - row.low) / 4
            if np.isnan(doubt):
                doubt = max(USUAL_COUNTS, counting_margin(row.cells, row.log2_ratio))
            size, feature = HALVING_TO_SD * (abs(row.log2_ratio) - doubt), CELL_COUNT
        else:
            counts = abs(row.share - row.control_share) * cells >= MIN_CELLS
            size = _as_shift(row.share, row.control_share) * (
                counts and row.state not in doubtful_states
            )
            feature = STATE_SHARE
        changes.append(Change(size, feature, row.state, row.log2_ratio, row.q_value))
    changes.sort(key=lambda change: change.size)
    return list({(c.feature, c.effect > 0): c for c in changes if c.size > 0}.values())
