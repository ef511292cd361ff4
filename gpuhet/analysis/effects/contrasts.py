"""Each population against the controls: its features, states and number of cells; and Z'."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from gpuhet.analysis.arrays import Codes, Floats
from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.design import Replicates, combine
from gpuhet.analysis.effects.linear import MAX_ALIASING, fit_by_pattern, indicator
from gpuhet.analysis.effects.result import ALL
from gpuhet.analysis.effects.summaries import Summaries
from gpuhet.core.names import listed

PSEUDO_COUNT = 0.5  # cells, so that a count of zero has a logarithm
FEW_CELLS = 5  # below this, replicates can agree by chance far better than counting allows
NO_CELLS, NO_CONTROL_CELLS, CONFOUNDED, NO_REPLICATES, NO_SPREAD = range(1, 6)


class Contrasts(NamedTuple):
    """Differences from the controls, each shaped (populations, ...)."""

    effect: Floats
    margin: Floats  # half of the interval
    p_value: Floats
    reason: NDArray[np.int8]  # 0, or why a figure is missing


@dataclass(frozen=True)
class Comparison:
    """Who is compared. A treatment is one population at one dose; the controls are pooled."""

    design: Replicates
    names: list[str]  # the populations that are not controls
    groups: Codes  # of each replicate: 0 for the controls, then 1 + its place in `names`
    treatments: Codes  # of each replicate

    @classmethod
    def of(cls, design: Replicates, dosings: Codes) -> "Comparison":
        """Set up the comparison, given a number for each replicate's compound and dose."""
        populations = design.text("population")
        treated = populations[~design.among(design.controls)]
        names = list(dict.fromkeys(treated)) if design.controls else []
        groups = pd.Index(names, dtype=object).get_indexer(populations) + 1
        return cls(design, names, groups, combine(groups, dosings))

    def total(self, values: NDArray[Any]) -> Floats:
        """Add up the replicates' values: first the controls', then each population's."""
        return np.asarray(indicator(self.groups, len(self.names) + 1) @ values)

    def reasons(self, codes: NDArray[np.int8]) -> Any:
        """Put the codes of `Contrasts.reason` into words."""
        blocks = " and ".join(self.design.block) or "block"
        words = [
            "",
            "it has too few cells with this measurement",
            "the controls have too few cells with this measurement",
            f"it is confounded with its {blocks}, which it shares with no control",
            "there are no replicates to judge it by",
            "the replicates are identical",
        ]
        return pd.Categorical.from_codes(codes.ravel(), words)

    def contrast(self, outcomes: NDArray[Any], cells: Codes, cell_variance: Floats) -> Contrasts:
        """Compare (outcomes, replicates) values; the result is (populations, outcomes)."""
        shape = (len(self.names), len(outcomes))
        effect, margin, p_value = (np.full(shape, np.nan) for _ in range(3))
        reason = np.full(shape, NO_CELLS, np.int8)
        group_of = self.groups[np.unique(self.treatments, return_index=True)[1]]
        blocks = self.design.block_codes()
        fits = fit_by_pattern(outcomes, cells, cell_variance, self.treatments, blocks)
        for columns, _, _, fit in fits if self.names else ():
            # A population of several doses is the plain mean of them.
            present = fit.weight > 0
            sizes = np.bincount(group_of, present, shape[0] + 1)
            share = present / np.maximum(sizes, 1)[group_of]
            average = indicator(group_of, shape[0] + 1, share)
            levels, loadings, aliasing = (
                (means := average @ values)[1:] - means[0]
                for values in (fit.levels, fit.loadings, fit.aliasing)
            )
            # The variance of each difference, in units of the residual variance.
            unscaled = average @ (share / np.where(present, fit.weight, 1))
            unscaled = unscaled[1:] + unscaled[0] + np.square(loadings).sum(axis=1)
            why = np.select(
                [sizes[1:] == 0, sizes[:1] == 0, (np.abs(aliasing) > MAX_ALIASING).any(axis=1)],
                [NO_CELLS, NO_CONTROL_CELLS, CONFOUNDED],
            )[:, None]
            levels = np.where(why == 0, levels, np.nan)
            variance, freedom = inference.moderate(fit.variance, fit.residuals, fit.freedom)
            judged = variance > inference.MIN_VARIANCE
            error = np.sqrt(unscaled[:, None] * np.where(judged & (why == 0), variance, np.nan))
            effect[:, columns] = levels
            margin[:, columns] = special.stdtrit(freedom, inference.UPPER) * error
            p_value[:, columns] = 2 * special.stdtr(freedom, -np.abs(levels / error))
            unjudged = NO_SPREAD if fit.freedom else NO_REPLICATES
            reason[:, columns] = np.where(why > 0, why, np.where(judged, 0, unjudged))
        return Contrasts(effect, margin, p_value, reason)

    def table(self, contrasts: Contrasts, effect: str, **axes: Sequence[Any]) -> pd.DataFrame:
        """List contrasts shaped (populations, *axes), a row for each."""
        axes = {"population": self.names, **axes}
        places = np.indices(contrasts.effect.shape, np.int32).reshape(len(axes), -1)
        columns = {
            name: pd.Categorical.from_codes(codes, pd.Index(values, dtype=object))
            for (name, values), codes in zip(axes.items(), places, strict=True)
        }
        effects, margin, p_value = (values.ravel() for values in contrasts[:3])
        columns |= {effect: effects, "low": effects - margin, "high": effects + margin}
        columns |= {"p_value": p_value, "q_value": q_values(p_value)}
        return pd.DataFrame(columns | {"reason": self.reasons(contrasts.reason)}, copy=False)


def compare_populations(
    comparison: Comparison, summaries: Summaries, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the tables `shifts`, `abundances` and `populations` of `Effects`."""
    names = comparison.names
    by_state = zip(summaries.means, summaries.cells, summaries.cell_variance, strict=True)
    shifts = _stack([comparison.contrast(*state) for state in by_state], len(names))
    states = [ALL, *range(len(summaries.means) - 1)]
    abundances, abundance_table = _abundances(comparison, summaries.cells[1:])
    populations = _population_table(comparison, shifts, abundances)
    untested = populations["p_value"].isna()
    for reason, group in populations[untested].groupby("reason"):
        notes.append(f"Cannot tell whether {listed(group.index)} changed: {reason}.")
    if np.count_nonzero(comparison.groups == 0) == 1 and not untested.all():
        notes.append(
            "The controls have one replicate. It is taken to vary as the treated ones do, and "
            "every effect shares its error."
        )
    shift_table = comparison.table(shifts, "effect", feature=summaries.features, state=states)
    return shift_table, abundance_table, populations


def _abundances(comparison: Comparison, counts: Codes) -> tuple[Contrasts, pd.DataFrame]:
    """Compare the cells per field, and the states' odds, given (states, replicates) `counts`."""
    design = comparison.design
    parts = [_state_odds(comparison, count, counts.sum(axis=0)) for count in counts]
    states: list[int | str] = list(range(len(counts)))
    totals = comparison.total(counts.T)
    with np.errstate(invalid="ignore"):
        shares = totals / totals.sum(axis=1, keepdims=True)
    if design.fields is not None:
        density = np.log2((design.cells + PSEUDO_COUNT) / design.fields)
        contrasts = comparison.contrast(density[None], design.cells, np.zeros(1))
        parts.insert(0, _allow_for_counting(comparison, contrasts, design.cells))
        states.insert(0, ALL)
        shares = np.c_[np.ones(len(shares)), shares]
    abundances = _stack(parts, len(comparison.names))
    table = comparison.table(abundances, "log2_ratio", state=states)
    control_shares = np.tile(shares[0], len(comparison.names))
    return abundances, table.assign(share=shares[1:].ravel(), control_share=control_shares)


def _population_table(
    comparison: Comparison, shifts: Contrasts, abundances: Contrasts
) -> pd.DataFrame:
    design, (count, features, states) = comparison.design, shifts.effect.shape
    overall = shifts.effect[:, :, 0]
    measured = np.isfinite(overall).sum(axis=1)
    tests = shifts.p_value.reshape(count, features * states)
    p_value = inference.any_effect(np.c_[tests, abundances.p_value])
    reasons = comparison.reasons(np.isnan(p_value) * shifts.reason[:, :, 0].max(axis=1))
    return pd.DataFrame(
        {
            "distance": np.sqrt(
                np.nansum(overall**2, axis=1) / np.where(measured, measured, np.nan)
            ),
            "p_value": p_value,
            "q_value": q_values(p_value),
            "replicates": comparison.total(np.ones(len(design)))[1:].astype(int),
            "cells": comparison.total(design.cells)[1:].astype(int),
            "reason": np.asarray(reasons, object),
        },
        pd.Index(comparison.names, object, name="population"),
    )


def _stack(parts: list[Contrasts], populations: int) -> Contrasts:
    """Join contrasts along a new last axis."""
    if not parts:
        empty = np.empty((populations, 0))
        return Contrasts(empty, empty, empty, empty.astype(np.int8))
    return Contrasts(*(np.stack(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def _state_odds(comparison: Comparison, count: Codes, cells: Codes) -> Contrasts:
    """Compare a state's log odds. The pseudo-count draws small replicates to the usual share."""
    share = (count.sum() + PSEUDO_COUNT) / (cells.sum() + 2 * PSEUDO_COUNT)
    added = PSEUDO_COUNT / min(share, 1 - share)
    odds = np.log2((count + added * share) / (cells - count + added * (1 - share)))
    odds[cells == 0] = np.nan
    variance = np.array([1 / (share * (1 - share) * np.log(2) ** 2)])
    contrasts = comparison.contrast(odds[None], cells, variance)
    rarer = np.where(cells > 0, np.minimum(count, cells - count), np.nan)
    return _allow_for_counting(comparison, contrasts, rarer)


def _allow_for_counting(
    comparison: Comparison, contrasts: Contrasts, counts: NDArray[Any]
) -> Contrasts:
    """Claim no more precision for one log2 ratio than the replicates' small `counts` allow."""
    effect, margin, p_value, reason = Contrasts._make(values[:, 0] for values in contrasts)
    present = ~np.isnan(counts)
    counting = comparison.total(np.where(counts < FEW_CELLS, 1 / (counts + PSEUDO_COUNT), 0))
    counting /= np.maximum(comparison.total(present.astype(float)), 1) ** 2
    error = np.sqrt(counting[1:] + counting[0]) / np.log(2) + np.finfo(float).eps
    counting_margin = special.ndtri(inference.UPPER) * error
    counting_p = 2 * special.ndtr(-np.abs(effect) / error)
    # Replicates that all lack a state have no spread, and then counting is all there is to go by.
    counted = (reason == NO_SPREAD) & (counting[1:] + counting[0] > 0)
    return Contrasts(
        effect,
        np.where(counted, counting_margin, np.maximum(margin, counting_margin)),
        np.where(counted, counting_p, np.maximum(p_value, counting_p)),
        reason * ~counted,
    )


def z_prime(design: Replicates, summaries: Summaries, notes: list[str]) -> pd.Series:
    """Z' (Zhang et al. 1999) of the replicates' means: the median over the plates."""
    if not design.positives:
        return pd.Series([], pd.Index([], object, name="feature"), float, "z_prime")
    means = pd.DataFrame(summaries.means[0].T, columns=summaries.scales.index, dtype=float)
    sides = (design.among(design.controls), design.among(design.positives))
    for plates in (design.text("plate"), np.zeros(len(design))):  # pooled, if no plate has both
        negative, positive = (means[side].groupby(plates[side]) for side in sides)
        window = (positive.mean() - negative.mean()).abs()
        scores = (1 - 3 * (positive.std() + negative.std()) / window.where(window > 0)).median()
        if scores.notna().any():
            break
    else:
        notes.append("There is no Z': it needs two replicates of both kinds of control.")
    return scores.rename("z_prime")
