"""For each population, a short ranked list of *different* changes.

Shifts, lost cells and changed shares are put on one scale, that of the cells' standard deviation.
Features that move together are one finding, led by the one that is easiest to read.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, DISCOVERY, STATE_SHARE
from gpuhet.analysis.scale import off_scale, on_scale
from gpuhet.analysis.table import numeric_column

COLUMNS = ("population", "rank", "feature", "state", "effect", "q_value", "also")
MAX_FINDINGS = 8  # of one population
MAX_POPULATIONS = 2000  # that get findings: the best
SAMPLED_CELLS = 5000  # show which features go together
TOGETHER = 0.6  # the correlation from which two features are one finding
NEARLY = 0.5  # of a finding's size: a feature that is easier to read, or all cells, may lead it
LARGE_CHANGE = 0.2  # of a feature's level; a smaller change counts in proportion
MIN_CELLS = 10  # that a change of share must amount to
SHARE_TO_SD = 1.25  # Cohen's h of a share near one half, as the shift that would cause it
HALVING_TO_SD = 1.5  # half the cells lost ranks with a shift of this size
USUAL_COUNTS = 0.4  # log2: wells differ by this much in their numbers of cells


@dataclass(frozen=True)
class Meanings:
    """What is known of the features. Arrays have an entry for each."""

    ease: Any  # of reading: 0 for the easiest
    least: Floats  # the smallest change that counts in full, in the feature's units
    # Features with the same number from 0 are one statistic of different stains, and rise
    # together with a well's staining or focus. -1 for others.
    statistics: Any

    @classmethod
    def unknown(cls, count: int) -> "Meanings":
        return cls(np.zeros(count, int), np.zeros(count), np.full(count, -1))


def rank_findings(
    shifts: pd.DataFrame,
    abundances: pd.DataFrame,
    populations: Sequence[str],
    cells: pd.DataFrame,
    scales: pd.DataFrame,
    meanings: Meanings,
    doubtful_states: Collection[int],
) -> pd.DataFrame:
    """`Effects.findings`, of the `populations`. The `doubtful_states` lead nothing."""
    features, rows = scales.index.to_numpy(object), []
    sample = cells.iloc[:: len(cells) // SAMPLED_CELLS + 1]
    points = np.array(
        [on_scale(numeric_column(sample, f), c) for f, c in scales["cofactor"].items()]
    )
    # By rank, so that no tail decides; and from all cells, so that a shared response counts too.
    points = pd.DataFrame(points.T).rank().to_numpy(np.float32).T
    points = np.nan_to_num(
        points
        - np.nan_to_num(points).sum(1, keepdims=True)
        / np.maximum(np.isfinite(points).sum(1, keepdims=True), 1)
    )
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
    correlations: dict[int, Floats] = {}

    by_shifts, by_numbers = (
        t.groupby("population", observed=True).indices for t in (shifts, abundances)
    )
    for name in populations[:MAX_POPULATIONS]:
        own = shifts.iloc[by_shifts[name]]
        effect, q_value = (
            own[c].to_numpy().reshape(len(features), -1) for c in ("effect", "q_value")
        )
        sizes = _sizes(own, scales, meanings)
        sizes[:, [1 + state for state in doubtful_states if 1 + state < sizes.shape[1]]] = 0
        state = np.where(
            sizes[:, 0] >= (1 + NEARLY) / 2 * sizes.max(axis=1), 0, sizes.argmax(axis=1)
        )
        size, sign = sizes.max(axis=1), np.sign(effect[np.arange(len(features)), state])
        changes = _changes_in_number(abundances.iloc[by_numbers.get(name, [])], doubtful_states)
        left = size > 0
        for _ in range(MAX_FINDINGS):
            if not left.any():
                break
            first = int(np.argmax(size * left))
            if first not in correlations:
                correlations[first] = points @ points[first]
            together = left & (correlations[first] * sign * sign[first] >= TOGETHER)
            together[first] = True
            members = np.flatnonzero(together)
            members = members[np.argsort(-size[members], kind="stable")]
            near = members[size[members] >= NEARLY * size[first]]
            lead = near[meanings.ease[near].argmin()]
            where, also = (lead, state[lead]), tuple(features[members[members != lead]])
            found = (
                features[lead],
                state[lead] - 1 if state[lead] else ALL,
                effect[where],
                q_value[where],
            )
            changes.append((size[first] / (1 + meanings.ease[lead]), *found, also))
            left &= ~together
        changes.sort(key=lambda change: -change[0])
        rows += [(name, rank, *one[1:]) for rank, one in enumerate(changes[:MAX_FINDINGS], 1)]
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(
        {"rank": int, "effect": float, "q_value": float}
    )


def _is_shown(table: pd.DataFrame) -> Mask:
    """A finding, or a change that there are no replicates to test."""
    return np.asarray(~(table["q_value"] >= DISCOVERY))


def _sizes(shifts: pd.DataFrame, scales: pd.DataFrame, meanings: Meanings) -> Floats:
    """(features, 1 + states): how large each of one population's shifts surely is."""
    shape = len(scales), -1
    effect, low, high = (shifts[c].to_numpy().reshape(shape) for c in ("effect", "low", "high"))
    untested = np.isnan(low)
    by_counting = 2 / np.sqrt(np.maximum(shifts["cells"].to_numpy().reshape(shape), 1))
    sizes = np.abs(effect) - np.where(untested, 2 * by_counting, (high - low) / 2)
    cofactor, centre, sd = scales.to_numpy().T[:, :, None]
    before, after = off_scale(centre, cofactor), off_scale(centre + sd * effect, cofactor)
    change, level = np.abs(after - before), np.maximum(np.abs(before), np.abs(after))
    sizes *= np.minimum(
        change / np.maximum(LARGE_CHANGE * level, meanings.least[:, None] + 1e-300), 1
    )
    if untested[:, 0].all():  # then what all stains share may be the well's own
        ratios = pd.Series(np.sign(effect[:, 0]) * change[:, 0] / level[:, 0])
        groups = ratios.groupby(np.where(meanings.statistics >= 0, meanings.statistics, np.nan))
        lowest, highest, count = (groups.transform(how) for how in ("min", "max", "count"))
        shared = np.where(
            (lowest * highest > 0) & (count > 1), np.fmin(lowest.abs(), highest.abs()), 0
        )
        sizes *= (1 - np.nan_to_num(shared / ratios.abs()))[:, None]
    return np.nan_to_num(sizes * _is_shown(shifts).reshape(shape)).clip(0)


def _changes_in_number(
    rows: pd.DataFrame, doubtful_states: Collection[int]
) -> list[tuple[Any, ...]]:
    """One population's lost cells, and the largest rise and fall among its states' shares."""
    changes: dict[Any, tuple[Any, ...]] = {}
    cells = rows["cells"][rows["state"] != ALL].sum()
    for row in rows[_is_shown(rows) & rows["log2_ratio"].notna()].itertuples():
        if row.state == ALL:
            surely = abs(row.log2_ratio) - np.nan_to_num((row.high - row.low) / 2, nan=USUAL_COUNTS)
            size, kind = HALVING_TO_SD * surely, CELL_COUNT
        else:
            moved = abs(row.share - row.control_share) * cells
            size = (
                SHARE_TO_SD
                * 2
                * abs(np.diff(np.arcsin(np.sqrt([row.share, row.control_share])))[0])
            )
            size, kind = (
                size * (moved >= MIN_CELLS and row.state not in doubtful_states),
                STATE_SHARE,
            )
        key = kind, row.log2_ratio > 0
        if size > changes.get(key, (0,))[0]:
            changes[key] = size, kind, row.state, row.log2_ratio, row.q_value, ()
    return list(changes.values())
