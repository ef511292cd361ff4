"""For each population, a short ranked list of *different* changes.

Shifts, lost cells and changed shares are put on one scale, that of the cells' standard deviation.
Features that move together are one finding, led by the one that is easiest to read.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.effects.contrasts import Contrasts
from gpuhet.analysis.effects.summaries import (
    ALL,
    CELL_COUNT,
    DISCOVERY,
    STATE_SHARE,
    counting_margin,
)
from gpuhet.analysis.effects.tables import SHARES, Tables
from gpuhet.analysis.scale import off_scale
from gpuhet.analysis.states.result import States
from gpuhet.analysis.table import numeric_column

COLUMNS = ["population", "feature", "state", "effect", "low", "high", "q_value", "reason"]
COLUMNS += ["agreeing", "replicates", *SHARES]
MAX_FINDINGS = 8  # of one population
MAX_POPULATIONS = 1000  # that get findings: the best
SAMPLED_VALUES = 1_000_000  # show which features go together, within these ...
SAMPLED_CELLS = (1000, 20_000)  # ... numbers of cells
TOGETHER = 0.6  # the rank correlation from which two features are one finding
IN_ALL_CELLS = 0.75  # of its size in the best state: a shift is then one of all cells
LARGE_CHANGE = 0.2  # of a feature's level; a smaller change counts in proportion
APART = 3.0  # a larger shift parts nearly all cells from the controls, and counts for little more
DEFINING = 0.5  # the z-score from which a state is another name for a feature's level ...
FAR_LARGER = 2.0  # ... unless the change of its share is so many times the feature's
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


def rank_findings(
    contrasts: Contrasts,
    tables: Tables,
    hits: pd.Series,
    cells: pd.DataFrame,
    states: States | None,
    positive: pd.DataFrame,
    meanings: Meanings,
) -> pd.DataFrame:
    """`Effects.findings`, of the populations that index `hits`. `positive` is state x marker."""
    hits, features = hits.head(MAX_POPULATIONS), contrasts.summaries.scales.index
    trusted = np.ones(len(contrasts.summaries.cells), bool)  # all cells, and then each state
    levels = np.zeros((len(trusted) - 1, len(features)))
    negative = pd.Series(0.0, features)
    if states is not None:
        # Slices of one cloud lead nothing, and nor does a state that is really one batch.
        trusted[1:] = [not (states.is_one_cloud or s in states.confined) for s in states.counts]
        # The background of the negative cells is small beside the level of the positive ones.
        peaks = states.levels[positive.columns].where(positive).min().abs().reindex(features)
        meanings = replace(meanings, least=np.fmax(meanings.least, LARGE_CHANGE * peaks.to_numpy()))
        negative.update(1 - positive.mul(states.profiles.mean(), axis=0).sum())
        if not states.column:
            levels = states.scaled_levels.reindex(columns=features).to_numpy(float)
    parts = _shifts(contrasts, tables, hits, trusted, meanings), *_counts(tables, hits, trusted)
    changes = pd.concat(parts)
    changes = changes.sort_values("size", ascending=False, kind="stable", ignore_index=True)

    scores, names = _rank_scores(cells, negative), features.to_numpy(object)
    correlations = cache(lambda feature: scores @ scores[feature])
    size, sign = changes["size"].to_numpy(), np.sign(changes["effect"].to_numpy(float))
    feature, state = features.get_indexer(changes["feature"]), changes["state"].to_numpy()
    of_populations, rows, also = changes.groupby("population").indices, [], []
    for own in (of_populations[name] for name in hits.index if name in of_populations):
        left, kept = own[feature[own] >= 0], dict.fromkeys(own[feature[own] < 0], ())
        for _ in range(MAX_FINDINGS):
            if not len(left):
                break
            lead = left[0]
            together = correlations(feature[lead])[feature[left]] * sign[left] * sign[lead]
            together = (together >= TOGETHER) | (feature[left] == feature[lead])
            members, left = left[together], left[~together]
            implied = levels[:, feature[members]] * sign[members]
            for share in [row for row in kept if feature[row] < 0 and state[row] != ALL]:
                restates = (implied[state[share]] * sign[share] >= DEFINING).any()
                if restates and size[share] < FAR_LARGER * size[lead]:
                    del kept[share]
            if state[lead] != ALL:  # what changes only in other cells does not move with it
                members = members[state[members] == state[lead]]
            kept[lead] = tuple(dict.fromkeys(names[feature[members]]))[1:]
        rows += sorted(kept)[:MAX_FINDINGS]
        also += [kept[row] for row in sorted(kept)[:MAX_FINDINGS]]
    findings = changes.iloc[rows][COLUMNS].reset_index(drop=True)
    findings.insert(1, "rank", findings.groupby("population").cumcount() + 1)
    return findings.assign(also=pd.Series(also, dtype=object))


def _rank_scores(cells: pd.DataFrame, negative: pd.Series) -> Floats:
    """(features, some cells): centred ranks of length 1, whose products are rank correlations.

    By feature, a share of the cells is `negative`. Their order is noise, so they are tied.
    """
    step = len(cells) // int(np.clip(SAMPLED_VALUES / len(negative), *SAMPLED_CELLS)) + 1
    values = np.array([numeric_column(cells, name)[::step] for name in negative.index])
    ranks = pd.DataFrame(values.T).rank(pct=True)
    ranks = ranks.mask(ranks <= negative.to_numpy(), 0)
    scores = np.nan_to_num((ranks - ranks.mean()).to_numpy(np.float32).T)
    return np.asarray(scores / np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-9))


def _saturated(sizes: Any) -> Any:
    return np.minimum(sizes, APART) + np.log10(np.maximum(sizes / APART, 1)) / 4


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes("category"), object))


def _shifts(
    contrasts: Contrasts, tables: Tables, hits: pd.Series, trusted: Mask, meanings: Meanings
) -> pd.DataFrame:
    """Rows of the shifts, with their `size`: at most one for each population and feature."""
    summaries, populations = contrasts.summaries, tables.populations.index
    grid = np.arange(len(tables.shifts)).reshape(len(populations), *summaries.means.shape[1::-1])
    rows = grid[populations.get_indexer(hits.index)]  # (populations, features, 1 + states)
    effect, low, high, p_value, q_value, cells = (
        tables.shifts[name].to_numpy()[rows]
        for name in ("effect", "low", "high", "p_value", "q_value", "cells")
    )
    doubt = np.where(np.isnan(low), 3 / np.sqrt(cells.clip(1)), (high - low) / 4)
    sizes = _saturated(np.abs(effect) - doubt) * trusted[: len(summaries.means)]

    cofactor, centre, sd = summaries.scales.to_numpy().T[:, :, None]
    in_controls = np.ma.masked_invalid(summaries.means[..., contrasts.design.control])
    centre = centre + sd * in_controls.mean(axis=2).filled(0).T
    before, after = off_scale(centre, cofactor), off_scale(centre + sd * effect, cofactor)
    change, level = after - before, np.maximum(np.abs(before), np.abs(after)) + 1e-300
    sizes *= np.minimum(abs(change) / np.maximum(LARGE_CHANGE * level, meanings.least[:, None]), 1)

    # Without replicates, what all stains share may be the well's own.
    statistics, untested = meanings.statistics, np.isnan(low[..., :1]).all(axis=1, keepdims=True)
    for statistic in np.flatnonzero(np.bincount(statistics[statistics >= 0]) > 1):
        ratios = (untested * change[..., :1] / level[..., :1])[:, statistics == statistic]
        shared = np.fmax(np.fmin.reduce(ratios, axis=1), -np.fmax.reduce(ratios, axis=1)).clip(0)
        sizes[:, statistics == statistic] *= 1 - shared[:, None] / (abs(ratios) + 1e-300)

    # A hit's features may show it together, and none alone.
    shown = ~(q_value >= DISCOVERY) & (sizes > 0)
    jointly = hits.to_numpy() & ~shown.any(axis=(1, 2))
    shown[jointly] = (p_value < DISCOVERY)[jointly]
    sizes = np.where(shown, sizes, 0) / (1 + meanings.difficulty[:, None])
    size = sizes.max(axis=2)
    state = np.where(sizes[..., 0] >= IN_ALL_CELLS * size, 0, sizes.argmax(axis=2))
    return _as_text(tables.shifts.iloc[(rows[..., 0] + state)[size > 0]]).assign(
        size=size[size > 0]
    )


def _counts(tables: Tables, hits: pd.Series, trusted: Mask) -> list[pd.DataFrame]:
    """Likewise the cells lost, the largest rise and fall among the states, and positive cells."""

    def sized(table: pd.DataFrame) -> pd.DataFrame:
        table = table[table["population"].isin(hits.index) & ~(table["q_value"] >= DISCOVERY)]
        table = _as_text(table.rename(columns={"log2_ratio": "effect"}).dropna(subset="effect"))
        share, control = (table[name] for name in SHARES)
        enough = (
            abs(share - control) * table["population"].map(tables.populations["cells"]) >= MIN_CELLS
        )
        cohens_h = 2 * abs(np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(control)))
        return table.assign(size=_saturated(SHARE_TO_SD * cohens_h * enough))

    numbers, markers = sized(tables.abundances), sized(tables.marker_shares).assign(state=ALL)
    lost = numbers[numbers["state"] == ALL].drop(columns=[*SHARES])
    untested = np.maximum(USUAL_COUNTS, counting_margin(lost["cells"], lost["effect"]))
    doubt = ((lost["high"] - lost["low"]) / 4).fillna(untested)
    lost = lost.assign(size=_saturated(HALVING_TO_SD * (abs(lost["effect"]) - doubt)))
    shares = numbers[numbers["state"].isin(np.flatnonzero(trusted[1:]))].sort_values("size")
    shares = shares.groupby(["population", shares["effect"] > 0]).tail(1)
    # Where the mean moves further than the share accounts for, the change is a plain shift.
    shifts = tables.shifts[tables.shifts["feature"].isin(markers["feature"])]
    shifts = _as_text(shifts[shifts["population"].isin(markers["population"])])
    keys = ["population", "feature", "state"]
    moved = markers[keys].merge(shifts, how="left")["effect"].abs().to_numpy()
    markers = markers[markers["size"] >= IN_ALL_CELLS * moved]
    parts = lost.assign(feature=CELL_COUNT), shares.assign(feature=STATE_SHARE), markers
    return [part[part["size"] > 0] for part in parts]
