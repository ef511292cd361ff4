"""The tables of `Effects` that follow from the contrasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gpuhet.analysis.arrays import Codes, Floats
from gpuhet.analysis.design.result import Design
from gpuhet.analysis.design.structure import combine, count_within, first_of_each
from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.contrasts import UNCONFIRMED, Contrasts
from gpuhet.analysis.effects.estimates import Estimates
from gpuhet.analysis.effects.positive import distinct_markers
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, DISCOVERY, Summaries
from gpuhet.analysis.linear import indicator
from gpuhet.core.names import listed

SHARES = ("share", "control_share")
BEYOND_POSITION = 2.0  # standard deviations of the cells: no place on a plate does as much


@dataclass(frozen=True)
class Tables:
    """See `Effects`."""

    shifts: pd.DataFrame
    abundances: pd.DataFrame
    marker_shares: pd.DataFrame
    populations: pd.DataFrame
    interactions: pd.DataFrame


def shift_table(contrasts: Contrasts, estimates: Estimates) -> tuple[pd.DataFrame, Floats]:
    """`Effects.shifts`, and each population's p-values as they count."""
    summaries = contrasts.summaries
    count, present = len(summaries.means), np.asarray(np.isfinite(summaries.means).any(axis=1))
    axes = {"feature": summaries.features, "state": [ALL, *range(count - 1)]}
    return contrasts.table(estimates, "effect", summaries.cells[:count], present, **axes)


def _count_table(
    contrasts: Contrasts, estimates: Estimates, counts: Codes, **axis: list[Any]
) -> tuple[pd.DataFrame, Floats]:
    """Likewise for ratios of (kinds, samples) `counts`. A well with no cells counts, for `ALL`."""
    cells = contrasts.summaries.cells
    is_all = np.array([kind == ALL for kind in axis.get("state", [None] * len(counts))], bool)
    present = is_all[:, None] | (cells[0] > 0)
    table, tests = contrasts.table(estimates, "log2_ratio", counts, present, **axis)
    totals = contrasts.total(cells[1:].sum(axis=0)[:, None])
    for name, part, total in zip(SHARES, contrasts.total(counts.T), totals, strict=True):
        table[name] = np.where(is_all, 1, part / np.where(total > 0, total, np.nan)).ravel()
    return table, tests


def tabulate(contrasts: Contrasts, positive: pd.DataFrame, notes: list[str]) -> Tables:
    """Make every comparison. `positive` is state x marker: see `find_positive_states`."""
    design, summaries = contrasts.design, contrasts.summaries
    by_state, numbers = contrasts.shifts(), contrasts.cell_counts()
    shifts, shift_tests = shift_table(contrasts, by_state)

    in_states, counted = summaries.cells[1:], numbers.effect.shape[1]
    markers = distinct_markers(positive, in_states.sum(axis=1)).T
    in_markers = markers.to_numpy(np.intp).reshape(len(markers), len(in_states)) @ in_states
    shares = contrasts.shares(np.r_[in_states, in_markers])
    abundances, state_tests = _count_table(
        contrasts,
        Estimates.join(np.hstack, [numbers, shares.map(lambda a: a[:, : len(in_states)])]),
        summaries.cells[1 - counted :],
        state=[ALL] * counted + [*range(len(in_states))],
    )
    marker_shares, marker_tests = _count_table(
        contrasts,
        shares.map(lambda a: a[:, len(in_states) :]),
        in_markers,
        feature=[*markers.index],
    )

    overall = by_state.map(lambda array: array[..., 0])
    measured = np.isfinite(overall.effect).sum(axis=1)
    squares = np.nansum(overall.effect**2, axis=1) / np.where(measured, measured, np.nan)
    p_value = inference.any_effect(np.c_[shift_tests, state_tests, marker_tests])
    replicates = contrasts.replicates(np.ones(len(design), bool))
    reason = np.where(
        np.isnan(p_value), overall.reason.max(axis=1), UNCONFIRMED * (replicates == 1)
    )
    populations = pd.DataFrame(
        {
            "distance": np.sqrt(squares),
            "p_value": p_value,
            "q_value": q_values(p_value),
            "replicates": replicates,
            "cells": contrasts.total(summaries.cells[0])[0].astype(int),
            "reason": np.asarray(contrasts.reasons(reason), object),
            "treatment": contrasts.of_populations(design.label("treatment")),
            "context": contrasts.of_populations(design.label("context")),
        },
        pd.Index(contrasts.names, object, name="population"),
    )

    small = np.fmax.reduce(np.abs(overall.effect), axis=1) < BEYOND_POSITION
    notes += contrasts.position_notes(small & (populations["q_value"].to_numpy() < DISCOVERY))
    for why, group in populations[np.isnan(p_value)].groupby("reason"):
        notes.append(f"The changes in {listed(group.index)} cannot be tested: {why}.")
    controls = len(set(contrasts.layout.units[design.control]))
    if controls == 1 and not np.isnan(p_value).all():
        notes.append(
            "The controls have one replicate. It is taken to vary as the treated ones do, and "
            "every effect shares its error."
        )
    features = [*summaries.features, *[CELL_COUNT] * counted]
    interactions = _interactions(populations, [overall, numbers], features)
    return Tables(shifts, abundances, marker_shares, populations, interactions)


def _interactions(
    populations: pd.DataFrame, parts: Sequence[Estimates], features: Sequence[str]
) -> pd.DataFrame:
    """Welch's (1951) test that a treatment's effect is the same in all of its contexts."""
    treatments = populations["treatment"].to_numpy(object)
    rows = np.flatnonzero(
        count_within(treatments, populations["context"]) > 1 if len(treatments) else []
    )
    codes = combine(treatments[rows])
    names = treatments[rows][first_of_each(codes)]
    effect, variance, freedom = (
        np.hstack([getattr(part, name)[rows] for part in parts])
        for name in ("effect", "variance", "freedom")
    )
    add, weights = indicator(codes, len(names)), np.nan_to_num(1 / variance)
    with np.errstate(invalid="ignore", divide="ignore"):
        count = add @ (weights > 0)
        shares = weights / (add @ weights)[codes]
        apart = np.nan_to_num(effect - (add @ np.nan_to_num(shares * effect))[codes])
        doubt = add @ np.where(weights > 0, (1 - shares) ** 2 / freedom, 0) / (count**2 - 1)
        ratio = add @ (weights * apart**2) / (count - 1) / (1 + 2 * (count - 2) * doubt)
        p_value = special.fdtrc(count - 1, np.minimum(1 / (3 * doubt), 1e6), ratio).ravel()
    return pd.DataFrame(
        {
            "treatment": np.repeat(names, len(features)),
            "feature": np.tile(np.array(features, object), len(names)),
            "p_value": p_value,
            "q_value": q_values(p_value),
        }
    )


def z_prime(design: Design, summaries: Summaries, notes: list[str]) -> pd.Series:
    """Z' (Zhang et al. 1999) of the samples' means: the median over the plates and contexts."""
    if not design.positive.any():
        return pd.Series([], pd.Index([], object, name="feature"), float, "z_prime")
    means = pd.DataFrame(summaries.means[0].T, columns=summaries.scales.index, dtype=float)
    contexts = combine(design.label("context"))
    by_plate = combine(contexts, *(design.text(column) for column in design.wells[:-1]))
    for plates in (by_plate, contexts):  # pooled, if no plate has both
        negative, positive = (
            means[s].groupby(plates[s]) for s in (design.control, design.positive)
        )
        window = (positive.mean() - negative.mean()).abs()
        scores = (1 - 3 * (positive.std() + negative.std()) / window.where(window > 0)).median()
        if scores.notna().any():
            break
    else:
        notes.append("There is no Z': it needs two replicates of both kinds of control.")
    return scores.rename("z_prime")
